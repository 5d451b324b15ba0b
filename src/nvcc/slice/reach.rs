//! Decides which items are kept, by following names from the roots.
//!
//! Lookup is modelled loosely, and always errs towards keeping. Namespaces are known by their last name alone. A name
//! counts in every namespace that its qualifier or its surroundings could lead to, a call counts in all namespaces for
//! the sake of argument-dependent lookup, and any mention counts for the members of every class.

use rustc_hash::{FxHashMap, FxHashSet};

use super::items::{GLOBAL_SCOPE, Item, NEVER, TypeName, Unit, What};
use super::lex::{Name, implicit, word};

/// The names that kept code uses, in all passes together.
struct Live {
    anywhere: Vec<bool>,
    called: Vec<bool>,
    /// By (namespace, name).
    found_in: FxHashSet<(Name, Name)>,
    /// Classes that are kept, and namespaces that hold or are searched by something kept.
    in_use: Vec<bool>,
    is_class: Vec<bool>,
    /// By (namespace, name): true for a class, false for an alias.
    types: FxHashMap<(Name, Name), bool>,
    /// By (namespace, alias): the classes without which its type cannot exist.
    built_on: FxHashMap<(Name, Name), Vec<Name>>,
    suffixes: Vec<bool>,
    /// Names that must be declared for the text to parse, whether or not any overload could be chosen.
    must_exist: Vec<bool>,
    /// Names that are used where a class would have to be defined.
    complete: Vec<bool>,

    /// Classes that other types convert to.
    converts: Vec<bool>,
    /// Functions that are given a braced list, which can become any class.
    takes_braces: Vec<bool>,
    is_namespace: Vec<bool>,
    /// The namespaces that a search of another goes on to: through `using namespace`, an alias, or being inline.
    leads_to: FxHashMap<Name, Vec<Name>>,
}

impl Live {
    fn new(units: &[Unit], names: usize) -> Self {
        let none = || vec![false; names];
        let (found_in, leads_to, types, built_on) = Default::default();
        let mut live = Self {
            anywhere: none(),
            called: none(),
            found_in,
            in_use: none(),
            is_class: none(),
            types,
            built_on,
            suffixes: none(),
            must_exist: none(),
            complete: none(),
            converts: none(),
            takes_braces: none(),
            is_namespace: none(),
            leads_to,
        };
        // A class is in use only if it is kept. That does not hold for an alias, whose type has other names too.
        for (what, value) in [(What::Class, true), (What::Alias, false)] {
            let items = units.iter().flat_map(|unit| &unit.items).filter(|item| item.what == what);
            for (item, name) in items.flat_map(|item| item.names.iter().map(move |name| (item, *name))) {
                live.is_class[name as usize] = value;
                live.types.extend(item.owners.is_empty().then_some(((item.home(), name), value)));
            }
        }
        for unit in units {
            unit.items
                .iter()
                .filter(|item| item.converts)
                .flat_map(|item| &item.names)
                .for_each(|name| live.converts[*name as usize] = true);
            unit.namespaces.iter().for_each(|name| live.is_namespace[*name as usize] = true);
            unit.detours.iter().for_each(|(from, to)| live.leads_to.entry(*from).or_default().push(*to));
        }
        for item in units.iter().flat_map(|unit| &unit.items).filter(|item| !item.built_on.is_empty()) {
            let classes: Vec<_> = item
                .built_on
                .iter()
                .filter(|found| live.names_a_class(**found, item))
                .map(|found| found.name)
                .collect();
            live.built_on.extend(item.names.iter().map(|name| ((item.home(), *name), classes.clone())));
        }
        live.leads_to
            .values_mut()
            .for_each(|targets| *targets = targets.iter().copied().collect::<FxHashSet<_>>().into_iter().collect());
        for name in implicit() {
            live.called[name as usize] = true;
            live.anywhere[name as usize] = true;
            live.complete[name as usize] = true;

            live.find(word::STD, name);
        }
        live
    }

    fn find(&mut self, namespace: Name, name: Name) {
        let mut pending = Vec::new();
        let mut next = Some(namespace);
        while let Some(namespace) = next {
            if self.found_in.insert((namespace, name)) {
                self.in_use[namespace as usize] = true;
                pending.extend(self.leads_to.get(&namespace).into_iter().flatten());
            }
            next = pending.pop();
        }
    }

    /// Takes in an item's own text: not its removed body, nor its member functions.
    fn take_in(&mut self, unit: &Unit, index: usize) {
        let (item, tokens) = (&unit.items[index], &unit.tokens);
        let mut around: Vec<_> = item.namespaces.iter().copied().chain([GLOBAL_SCOPE]).collect();
        around.extend(item.tokens.clone().filter_map(|at| super::walk::nominated(tokens, at)));
        let members = unit.items[index + 1..]
            .iter()
            .take_while(|member| member.class == Some(index))
            .map(|member| member.tokens.clone());
        let reexports = item.what == What::Other && tokens[item.tokens.start].name == word::USING;
        let hiding = item.class.iter().flat_map(|class| &unit.items[*class].aliases).chain(&item.aliases);
        let (mut from, hiding): (_, FxHashMap<_, _>) = (item.tokens.start, hiding.rev().copied().collect());
        for gap in members
            .chain(item.body.iter().map(|(body, _)| body.clone()))
            .chain(std::iter::once(item.tokens.end..item.tokens.end))
        {
            for at in (from..gap.start).filter(|at| tokens[*at].name > word::USED || tokens[*at].is_word) {
                let name_at = |at: usize| tokens.get(at).map_or(word::OTHER, |token| token.name);
                let (name, after, declares) = (name_at(at), name_at(at + 1), item.declared_at == Some(at));
                let before = at.wrapping_sub(1 + usize::from(name_at(at.wrapping_sub(1)) == word::TEMPLATE));
                // `->` also stands before a result type, and `.` ends a `...`.
                let is_access = |sign: usize| {
                    name_at(sign.wrapping_sub(1)) != word::DOT
                        && (name_at(sign) == word::DOT || after == word::OPEN_PAREN)
                };
                self.anywhere[name as usize] = true;
                if name_at(before) != word::SCOPE && hiding.get(&name).is_some_and(|first| *first <= at) {
                    continue;
                }
                self.suffixes[name as usize] |= !tokens[at].is_word || name_at(before) == word::STRING;
                let open = if after == word::LESS {
                    super::declaration::after_angles(&tokens[..gap.start], at + 1)
                } else {
                    Some(at + 1)
                };
                let qualifier = (name_at(before) == word::SCOPE).then(|| name_at(before.wrapping_sub(1)));
                let unannounced =
                    unit.announced_at.get(&name).is_some_and(|first| first.is_none_or(|first| first > at))
                        && self.names_a_class(TypeName { name, qualifier }, item);
                self.must_exist[name as usize] |= !declares
                    && (qualifier.is_some_and(|qualifier| self.is_namespace[qualifier as usize])
                        || after == word::LESS);
                let bodiless = item.body.is_some() || tokens[item.tokens.end - 1].name == word::SEMICOLON;
                let behind_pointer = bodiless
                    && item.bare_parameters.contains(&at)
                    && open.is_some_and(|sign| matches!(name_at(sign), word::STAR | word::AMPERSAND));
                self.complete[name as usize] |=
                    !(item.shallow || declares || behind_pointer || reexports) || after == word::SCOPE || unannounced;
                if let Some(open) = open.filter(|open| name_at(*open) == word::OPEN_PAREN && !declares) {
                    let braced = |at: usize| {
                        name_at(at + 1) == word::OPEN_BRACE && matches!(name_at(at), word::OPEN_PAREN | word::COMMA)
                    };
                    self.takes_braces[name as usize] |= (open..tokens[open].partner as usize).any(braced);
                }
                match name_at(before) {
                    _ if declares && item.class.is_some() => {}
                    word::DOT | word::ARROW if after != word::SCOPE && is_access(before) => {}
                    word::SCOPE => {
                        let qualifier = name_at(before.wrapping_sub(1));
                        // `return ::name` looks like `Class::name`.
                        self.find(if self.is_namespace[qualifier as usize] { qualifier } else { GLOBAL_SCOPE }, name);
                    }
                    _ => {
                        around.iter().for_each(|namespace| self.find(*namespace, name));
                        self.called[name as usize] |= !declares && matches!(after, word::OPEN_PAREN | word::LESS);
                    }
                }
            }
            from = gap.end;
        }
        around.iter().for_each(|namespace| self.find(*namespace, word::OTHER));
        item.names
            .iter()
            .filter(|name| item.what == What::Class && (item.defines || !unit.announced_at.contains_key(name)))
            .for_each(|name| self.in_use[*name as usize] = true);
    }

    /// Whether a name, where an item uses it, is a class's own and no alias.
    fn names_a_class(&self, TypeName { name, qualifier }: TypeName, item: &Item) -> bool {
        let nearest = match qualifier {
            Some(namespace) => self.types.get(&(namespace, name)),
            None => item.namespaces.iter().rev().find_map(|namespace| self.types.get(&(*namespace, name))),
        };
        nearest.copied().unwrap_or(self.is_class[name as usize])
    }

    fn is_complete(&self, item: &Item) -> bool {
        item.root || item.names.iter().any(|name| self.complete[*name as usize])
    }

    fn matters(&self, item: &Item) -> bool {
        let home = item.home();
        let is_member = item.class.is_some() || !item.owners.is_empty();
        let by_argument = |name: Name| {
            item.what != What::Class
                && item.what != What::Alias
                && self.called[name as usize]
                && self.in_use[home as usize]
        };
        let named = |name: &Name| {
            *name != NEVER
                && if is_member {
                    self.anywhere[*name as usize]
                } else {
                    self.found_in.contains(&(home, *name)) || by_argument(*name)
                }
        };
        let reachable =
            || if item.names.is_empty() { self.in_use[home as usize] } else { item.names.iter().any(named) };
        let owner_in_use = |name: &Name| {
            self.anywhere[*name as usize]
                && (self.in_use[*name as usize] || !self.names_a_class(TypeName { name: *name, qualifier: None }, item))
        };
        // `converted` says whether the value may come from a conversion, as an argument's can.
        let exists = |found: &TypeName, converted: bool| {
            let available = |class: &Name| self.in_use[*class as usize] || converted && self.converts[*class as usize];
            match self.built_on.get(&(found.qualifier.unwrap_or(home), found.name)) {
                Some(classes) => self.anywhere[found.name as usize] || classes.iter().all(available),
                None => available(&found.name) || !self.names_a_class(*found, item),
            }
        };
        let (may_exist, can_be_given) =
            (|found: &TypeName| exists(found, false), |found: &TypeName| exists(found, true));
        let callable = || {
            item.operands.iter().all(can_be_given) || item.names.iter().any(|name| self.takes_braces[*name as usize])
        };
        let suffix_used = item.suffix.is_none_or(|suffix| self.suffixes[suffix as usize]);
        let wanted = !item.defines || item.what != What::Class || self.is_complete(item);
        item.root
            || reachable()
                && wanted
                && suffix_used
                && callable()
                && item.owners.iter().all(owner_in_use)
                && item.types.iter().all(may_exist)
    }
}

/// Keeps what has come to matter in one pass, and says whether there was any.
fn sweep(unit: &mut Unit, live: &mut Live) -> bool {
    let mut grew = false;
    // Code refers to what stands before it, so going backwards settles most in one round.
    for index in (0..unit.items.len()).rev() {
        let item = &unit.items[index];
        let shallow = item.what == What::Alias && !item.defines && !live.is_complete(item);
        if item.shallow && !shallow
            || !item.kept && item.class.is_none_or(|class| unit.items[class].kept) && live.matters(item)
        {
            (unit.items[index].kept, unit.items[index].shallow, grew) = (true, shallow, true);
            live.take_in(unit, index);
        }
    }
    grew
}

/// Makes a root of the first overload of each function that must exist, if it would otherwise go.
fn spare_first_overloads(unit: &mut Unit, live: &Live) -> bool {
    let (mut seen, mut grew) = (FxHashSet::default(), false);
    for item in unit
        .items
        .iter_mut()
        .filter(|item| item.what == What::Function && item.class.is_none() && item.owners.is_empty())
    {
        let Some(place) = item.names.first().map(|name| (item.home(), *name)) else { continue };
        if live.must_exist[place.1 as usize] && live.found_in.contains(&place) && seen.insert(place) && !item.kept {
            (item.root, grew) = (true, true);
        }
    }
    grew
}

/// Sets `kept` on the items of all passes, with one set of live names.
pub(super) fn mark(units: &mut [Unit], names: usize) {
    let mut live = Live::new(units, names);
    while units.iter_mut().fold(false, |grew, unit| sweep(unit, &mut live) | grew)
        || units.iter_mut().fold(false, |grew, unit| spare_first_overloads(unit, &live) | grew)
    {}
}
