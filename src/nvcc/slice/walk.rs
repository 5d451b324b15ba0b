//! Walks namespaces and classes, and makes an item of each declaration.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Pass;
use super::declaration::{Declaration, after_angles, next};
use super::items::{GLOBAL_SCOPE, Item, NEVER, TypeName, Unit, What};
use super::lex::word::*;
use super::lex::{Kind, Lexed, Name, Origin, Token};

const MAX_DEPTH: usize = 100;

/// The state of one walk over a text.
pub(super) struct Walker<'a> {
    pub tokens: &'a [Token],
    pragma_starts: &'a FxHashMap<usize, u32>,
    pub pass: Pass,
    pub namespaces: Vec<Name>,
    /// Every namespace seen so far.
    pub known_namespaces: FxHashSet<Name>,
    detours: Vec<(Name, Name)>,
    /// Each with the namespace around it.
    pub inline_namespaces: FxHashSet<(Name, Name)>,
    pub items: Vec<Item>,
}

impl Unit {
    pub fn parse(lexed: Lexed, pass: Pass) -> Option<Self> {
        let Lexed { tokens, pragma_starts } = lexed;
        let mut walker = Walker {
            tokens: &tokens,
            pragma_starts: &pragma_starts,
            pass,
            namespaces: Vec::new(),
            known_namespaces: Default::default(),
            detours: Vec::new(),
            inline_namespaces: Default::default(),
            items: Vec::new(),
        };
        // Aliases may stand anywhere, even in a function.
        for (at, alias) in
            tokens.windows(3).enumerate().filter(|(_, three)| (three[0].name, three[2].name) == (NAMESPACE, ASSIGN))
        {
            walker.known_namespaces.insert(alias[1].name);
            walker.detours.extend(last_of_path(&tokens, at + 3).map(|target| (alias[1].name, target)));
        }
        walker.namespace(0..tokens.len(), 0)?;
        let classes = || {
            walker
                .items
                .iter()
                .rev()
                .filter(|item| item.what == What::Class)
                .filter_map(|item| Some((*item.names.first()?, item)))
        };
        let forward: FxHashMap<_, _> =
            classes().filter(|(_, item)| !item.defines).map(|(name, item)| (name, item.tokens.start)).collect();
        let announced_at =
            classes().filter(|(_, item)| item.defines).map(|(name, _)| (name, forward.get(&name).copied())).collect();
        Some(Self {
            announced_at,
            items: walker.items,
            namespaces: walker.known_namespaces,
            detours: walker.detours,
            tokens,
        })
    }
}

/// The `c` of `a::b::c`.
fn last_of_path(tokens: &[Token], start: usize) -> Option<Name> {
    Some(
        tokens
            .get(start..)?
            .iter()
            .take_while(|token| token.name == SCOPE || token.is_word && token.name != ATTRIBUTE)
            .last()?
            .name,
    )
}

/// The namespace of a `using namespace` that begins here.
pub(super) fn nominated(tokens: &[Token], at: usize) -> Option<Name> {
    (tokens[at].name == USING && tokens.get(at + 1)?.name == NAMESPACE).then(|| last_of_path(tokens, at + 2))?
}

/// Whether any `__attribute__((…))` in the tokens holds one of the names.
pub(super) fn has_attribute(tokens: &[Token], range: Range<usize>, names: &[Name]) -> bool {
    let inside = |at: usize| &tokens[at + 1..tokens.get(at + 1).map_or(0, |open| open.partner as usize).max(at + 1)];
    range
        .into_iter()
        .any(|at| tokens[at].name == ATTRIBUTE && inside(at).iter().any(|token| names.contains(&token.name)))
}

impl Walker<'_> {
    pub fn name(&self, at: usize) -> Name {
        self.tokens.get(at).map_or(OTHER, |token| token.name)
    }

    fn innermost(&self) -> Name {
        self.namespaces.last().copied().unwrap_or(GLOBAL_SCOPE)
    }

    pub fn has(&self, range: Range<usize>, names: &[Name]) -> bool {
        self.tokens[range].iter().any(|token| names.contains(&token.name))
    }

    fn namespace(&mut self, range: Range<usize>, depth: usize) -> Option<()> {
        (depth < MAX_DEPTH).then_some(())?;
        let mut at = range.start;
        while at < range.end {
            let inline = self.name(at) == INLINE;
            let is_namespace = self.name(at + usize::from(inline)) == NAMESPACE;
            let is_linkage = (self.name(at), self.name(at + 1), self.name(at + 2)) == (EXTERN, STRING, OPEN_BRACE);
            let mut open = at;
            while (is_namespace || is_linkage) && open < range.end && !matches!(self.name(open), OPEN_BRACE | SEMICOLON)
            {
                open = next(self.tokens, open);
            }
            if open == at || open >= range.end || self.name(open) != OPEN_BRACE {
                at = self.declaration(at, range.end);
                continue;
            }
            let outer = self.namespaces.len();
            for at in (at + 1..open).filter(|at| self.tokens[*at].is_word && self.tokens[*at].name != ATTRIBUTE) {
                if matches!(self.name(at - 1), NAMESPACE | SCOPE | INLINE | CLOSE_PAREN | CLOSE_BRACKET)
                    && !matches!(self.name(at), NAMESPACE | INLINE)
                {
                    self.known_namespaces.insert(self.name(at));
                    // What an inline namespace holds is found in the one around it.
                    // It may be reopened without the keyword.
                    let place = (self.name(at), self.innermost());
                    if inline || self.name(at - 1) == INLINE || self.inline_namespaces.contains(&place) {
                        self.detours.extend(self.inline_namespaces.insert(place).then_some(place));
                    } else {
                        self.namespaces.push(self.name(at));
                    }
                }
            }
            at = next(self.tokens, open);
            self.namespace(open + 1..at - 1, depth + 1)?;
            self.namespaces.truncate(outer);
        }
        Some(())
    }

    /// An item that is kept unless a later rule says when.
    fn item(&self, start: usize, declaration: &Declaration) -> Item {
        let tokens = &self.tokens[start..declaration.end];
        let from = self.pragma_starts.get(&start).copied().unwrap_or(tokens[0].start);
        let is_template = declaration.template_parameters.iter().any(|range| !range.is_empty());
        let own = tokens.iter().any(|token| token.origin == Origin::Project);
        // Not for the host pass, where a missing definition could change which function is called without a witness to tell.
        let bare = declaration.parameters.filter(|_| !own && !is_template && self.pass == Pass::Device);
        let is_parameter = |range: &Range<usize>, at: usize| {
            matches!(self.name(at - 1), CLASS | TYPENAME)
                && (at + 1 == range.end || matches!(self.name(at + 1), COMMA | ASSIGN))
        };
        let parameters = declaration
            .template_parameters
            .iter()
            .flat_map(|range| range.clone().filter(|at| is_parameter(range, *at)));
        let enumerators = declaration.members.filter(|_| {
            declaration.key.is_some_and(|key| self.name(key) == ENUM && matches!(self.name(key + 1), CLASS | STRUCT))
        });
        let enumerators = enumerators.into_iter().flat_map(|open| open + 1..next(self.tokens, open)).filter(|at| {
            matches!(self.name(at - 1), OPEN_BRACE | COMMA) && matches!(self.name(at + 1), COMMA | CLOSE_BRACE | ASSIGN)
        });
        let aliases = parameters
            .chain(enumerators)
            .chain(declaration.parameter_names(self.tokens))
            .map(|at| (self.name(at), at))
            .collect();
        let bare_parameters = bare.map_or(0..0, |open| open..self.tokens[open].partner as usize);
        let root = own || declaration.opaque || tokens.iter().any(|token| token.pragma == Some(Kind::Unknown));
        Item {
            tokens: start..declaration.end,
            from,
            namespaces: self.namespaces.clone(),
            implicit: tokens[0].origin == Origin::Implicit,
            root,
            is_template,
            own,
            aliases,
            bare_parameters,
            defines: declaration.members.is_some(),
            ..Item::default()
        }
    }

    /// Adds the member functions of a class, and of the classes inside it, as items of their own.
    fn members(&mut self, class: usize, open: usize, in_template: bool, depth: usize) {
        let (mut at, close) = (open + 1, self.tokens[open].partner as usize);
        let mut hidden = false;
        while at < close {
            if matches!(self.name(at), PUBLIC | PRIVATE | PROTECTED) && self.name(at + 1) == COLON {
                hidden = self.name(at) != PUBLIC;
                at += 2;
                continue;
            }
            let declaration = Declaration::read(self.tokens, at, close);
            let mut item = Item { class: Some(class), what: What::Function, ..self.item(at, &declaration) };
            item.is_template |= in_template;
            at = declaration.end;
            match (declaration.members.zip(declaration.key), declaration.parameters) {
                (Some((open, key)), _) if self.name(key) != ENUM && depth < MAX_DEPTH => {
                    self.members(class, open, item.is_template, depth + 1)
                }
                (None, Some(parameters)) if !item.root => {
                    self.items[class].converts |=
                        depth == 0 && !hidden && self.is_converting_constructor(class, &declaration, parameters);
                    let signature = item.tokens.start..declaration.body.unwrap_or(declaration.end);
                    let has_result = declaration.head.iter().rev().skip(1).any(|at| self.name(*at) > USED)
                        || self.has(declaration.start..parameters, &[AUTO, DECLTYPE]);
                    // Constructors, destructors, operators, friends and virtual functions are used without being named.
                    if has_result
                        && declaration.operator.is_none()
                        && !self.has(signature, &[VIRTUAL, OVERRIDE, FINAL, FRIEND, TYPEDEF, TILDE, USED])
                    {
                        item.names.extend(declaration.head.last().map(|at| self.name(*at)));
                    }
                    item.declared_at = declaration.head.last().copied().filter(|_| {
                        declaration.operator.is_none() && !self.has(declaration.start..parameters, &[FRIEND])
                    });
                    // A friend that is defined here may be declared outside too, and be called by code that never names the class.
                    let defines_friend = self.pass == Pass::Host
                        && !item.is_template
                        && declaration.body.is_some()
                        && declaration.operator.is_none()
                        && self.has(declaration.start..parameters, &[FRIEND]);
                    let friend = declaration.head.last().filter(|_| defines_friend).map(|at| self.name(*at));
                    self.items[class].names.extend(friend);
                    // A class's own function is found first, and stops argument-dependent lookup.
                    let hiding = item.names.first().filter(|_| depth == 0).map(|name| (*name, open));
                    self.items[class].aliases.extend(hiding);
                    self.removable_body(&mut item, &declaration, false);
                    self.items.push(item);
                }
                (None, None) if depth == 0 && self.name(declaration.start) == USING && declaration.has_initializer => {
                    let alias = (self.name(declaration.start + 1), declaration.start + 1);
                    self.items[class].aliases.push(alias);
                }
                // It may inherit constructors, or be one that was not understood.
                _ => {
                    self.items[class].converts |=
                        item.root || self.name(declaration.start) == USING && !declaration.has_initializer
                }
            }
        }
    }

    /// Adds the item at `start`, and returns where the next begins.
    fn declaration(&mut self, start: usize, limit: usize) -> usize {
        self.detours.extend(nominated(self.tokens, start).map(|target| (self.innermost(), target)));
        let declaration = Declaration::read(self.tokens, start, limit);
        let mut item = self.item(start, &declaration);
        let head = &declaration.head;
        let has_word = |names: &[Name]| head.iter().any(|at| names.contains(&self.name(*at)));
        let declared = declaration.declarators.iter().map(|at| self.name(*at));
        // `template` without `<`: an explicit instantiation, which emits code unless it is `extern`.
        item.root |= has_word(&[TEMPLATE]) && !has_word(&[EXTERN]) || has_word(&[NAMESPACE]);
        let key = declaration.key.filter(|key| {
            declaration.members.is_some()
                || declaration.parameters.is_none() && head.iter().filter(|at| *at > key).count() == 1
        });
        if has_word(&[STATIC_ASSERT]) {
            item.names.push(NEVER);
        } else if let Some(key) = key {
            let name: Vec<_> = head
                .iter()
                .copied()
                .filter(|at| *at > key && !matches!(self.name(*at), FINAL | CLASS | STRUCT))
                .collect();
            self.qualified_name(&mut item, &declaration, &name);
            let declares_more = declaration.members.is_some() && !declaration.declarators.is_empty();
            item.what = if declares_more { What::Alias } else { What::Class };
            item.root |= declares_more && !has_word(&[TYPEDEF]);
            item.names.extend(declared);
            if let (Some(open), ENUM, false) =
                (declaration.members, self.name(key), matches!(self.name(key + 1), CLASS | STRUCT))
            {
                // An enumerator can bring its type into use without the type being named.
                item.what = What::Alias;
                item.names.extend(
                    (open + 1..next(self.tokens, open))
                        .filter(|at| self.tokens[*at].is_word && matches!(self.name(at - 1), OPEN_BRACE | COMMA))
                        .map(|at| self.name(at)),
                );
            }
        } else if let Some(parameters) = declaration.parameters {
            self.function(&mut item, &declaration, parameters);
            item.what = if has_word(&[TYPEDEF]) { What::Alias } else { item.what };
        } else {
            let is_alias = has_word(&[TYPEDEF]) || has_word(&[USING]) && declaration.has_initializer;
            item.what = if is_alias { What::Alias } else { What::Other };
            item.names.extend(declared);
            if let Some(open) = (declaration.start..declaration.end)
                .find(|at| self.name(*at) == LESS)
                .filter(|_| is_alias && has_word(&[USING]))
                && after_angles(self.tokens, open) == Some(declaration.end - 1)
            {
                // A trait such as `conditional_t<…>` need not give a type that holds its arguments.
                let is_trait = self.tokens[open - 1].is_trait;
                item.built_on = self.classes_in(open + 1..declaration.end - 2, &declaration, |_, _| !is_trait);
                let nested = open >= 4 && (self.name(open - 4), self.name(open - 2)) == (ASSIGN, SCOPE);
                item.built_on.extend(nested.then(|| TypeName { name: self.name(open - 3), qualifier: None }));
            }
            item.root |= item.names.is_empty() || has_word(&[USING]) && has_word(&[ENUM]);
            if !is_alias && !has_word(&[USING, CONCEPT]) {
                if declaration.declarators.len() == 1 && head.last() == declaration.declarators.last() {
                    self.qualified_name(&mut item, &declaration, head);
                }
                let on_device =
                    has_attribute(self.tokens, item.tokens.clone(), &[DEVICE, CONSTANT, SHARED, MANAGED, USED]);
                let initialized_at_load = self.pass == Pass::Host
                    && !has_word(&[CONSTEXPR])
                    && (!has_word(&[EXTERN]) || declaration.has_initializer);
                item.root |= !item.is_template && (on_device || initialized_at_load);
            }
        }
        let members = declaration
            .members
            .filter(|_| !item.root && !item.implicit && key.is_some_and(|key| self.name(key) != ENUM));
        item.converts =
            members.is_none() && declaration.members.is_some() && key.is_some_and(|key| self.name(key) != ENUM);
        let (index, is_template) = (self.items.len(), item.is_template);
        self.items.push(item);
        if let Some(open) = members {
            self.members(index, open, is_template, 0);
        }
        declaration.end
    }
}
