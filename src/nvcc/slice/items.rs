//! Walks namespaces and classes, and says for each declaration what would make it matter.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Pass;
use super::declaration::{Declaration, after_angles, next};
use super::lex::word::*;
use super::lex::{Kind, Lexed, Name, Origin, Token};

const MAX_DEPTH: usize = 100;

/// Stands for the global namespace.
pub(super) const GLOBAL_SCOPE: Name = SCOPE;
/// A name that is never used, for an item that declares nothing.
pub(super) const NEVER: Name = CLOSE_BRACE;

/// A type's name, and the namespace that it was qualified with.
#[derive(Clone, Copy)]
pub(super) struct TypeName {
    pub name: Name,
    pub qualifier: Option<Name>,
}

/// What a declaration is, as far as reachability cares.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum What {
    Class,
    Alias,
    Function,
    Kernel,
    #[default]
    Other,
}

/// A declaration at namespace level, or a member function.
#[derive(Default)]
pub(super) struct Item {
    pub tokens: Range<usize>,
    /// The byte where it begins, with any pragma that binds to it.
    pub from: u32,
    /// The class at namespace level that it is a member of.
    pub class: Option<usize>,
    pub what: What,
    /// The namespaces around it, outermost first, without inline ones.
    pub namespaces: Vec<Name>,
    /// The token that gives a function its name.
    pub declared_at: Option<usize>,
    /// It matters once any of these is used, or always if there are none…
    pub names: Vec<Name>,
    /// …and the classes that it is defined outside of…
    pub owners: Vec<Name>,
    /// …and all of these that are classes, since no call or instantiation could choose it without them.
    pub types: Vec<TypeName>,
    /// The same, for classes that a conversion could produce if they allow one.
    pub operands: Vec<TypeName>,
    /// For an alias of `Template<Class>` or of `Class::Template<T>`, those classes.
    pub built_on: Vec<TypeName>,
    /// For an `operator""`, the suffix that calls it.
    pub suffix: Option<Name>,
    /// For a class: whether a value of another type can turn into it unasked.
    pub converts: bool,
    /// For a class: whether this is its definition.
    pub defines: bool,
    /// Its parameters, enumerators, member aliases and member functions, which hide outer names from the given token on.
    pub aliases: Vec<(Name, usize)>,
    /// A function's parameters. If it has no body, a pointer or a reference there needs no class to be defined.
    pub bare_parameters: Range<usize>,
    pub root: bool,
    pub is_template: bool,
    pub own: bool,
    /// It is always written out, but what it mentions counts only once it matters.
    pub implicit: bool,
    /// The body that may go, and what stands in for it.
    pub body: Option<(Range<usize>, &'static str)>,
    pub kept: bool,
    /// Whether it is an alias that kept code has so far used only behind a pointer or a reference.
    pub shallow: bool,
}

/// One pass of a file, cut into items.
pub(super) struct Unit {
    pub tokens: Vec<Token>,
    pub items: Vec<Item>,
    /// For each class that is defined, the token of its first declaration that is no definition.
    pub announced_at: FxHashMap<Name, Option<usize>>,
    pub namespaces: FxHashSet<Name>,
    /// Pairs of namespaces where a search of the first goes on to the second.
    pub detours: Vec<(Name, Name)>,
}

struct Walker<'a> {
    tokens: &'a [Token],
    pragma_starts: &'a FxHashMap<usize, u32>,
    pass: Pass,
    namespaces: Vec<Name>,
    /// Every namespace seen so far.
    known_namespaces: FxHashSet<Name>,
    detours: Vec<(Name, Name)>,
    /// Each with the namespace around it.
    inline_namespaces: FxHashSet<(Name, Name)>,
    items: Vec<Item>,
}

impl Item {
    /// The namespace that it is declared in.
    pub fn home(&self) -> Name {
        self.namespaces.last().copied().unwrap_or(GLOBAL_SCOPE)
    }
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
    fn name(&self, at: usize) -> Name {
        self.tokens.get(at).map_or(OTHER, |token| token.name)
    }

    fn innermost(&self) -> Name {
        self.namespaces.last().copied().unwrap_or(GLOBAL_SCOPE)
    }

    fn has(&self, range: Range<usize>, names: &[Name]) -> bool {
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

    /// The class that each comma-separated type in the range is, points to or refers to.
    ///
    /// `keep` sees each type's tokens, and whether a template parameter is deduced from it.
    fn classes_in(
        &self,
        range: Range<usize>,
        declaration: &Declaration,
        keep: impl Fn(Range<usize>, bool) -> bool,
    ) -> Vec<TypeName> {
        let is_parameter = |name: Name| {
            declaration.template_parameters.iter().any(|range| {
                range.clone().any(|at| {
                    self.name(at) == name
                        && self.tokens[at].is_word
                        && (at + 1 == range.end || matches!(self.name(at + 1), COMMA | ASSIGN))
                })
            })
        };
        let (mut classes, mut at) = (Vec::new(), range.start);
        while at < range.end {
            let start = at;
            while matches!(self.name(at), CONST | VOLATILE | SCOPE)
                || (self.known_namespaces.contains(&self.name(at)) && self.name(at + 1) == SCOPE)
            {
                at += 1;
            }
            let head = at;
            let after = if self.name(head + 1) == LESS { after_angles(self.tokens, head + 1) } else { Some(head + 1) };
            let Some(after) = after.filter(|after| *after <= range.end && self.tokens[head].is_word) else {
                return classes;
            };
            at = after;
            while at < range.end && !matches!(self.name(at), COMMA | ASSIGN) {
                at = if self.name(at) == LESS {
                    after_angles(self.tokens, at).unwrap_or(usize::MAX)
                } else {
                    next(self.tokens, at)
                };
            }
            if at > range.end || at < range.end && self.name(at) != COMMA {
                return classes;
            }
            let deduced = (head + 1..after).any(|at| is_parameter(self.name(at)));
            if !is_parameter(self.name(head))
                && !self.has(after..at, &[SCOPE, OPEN_PAREN, OPEN_BRACE, LESS])
                && keep(start..at, deduced)
            {
                let qualifier = (head > start && self.name(head - 1) == SCOPE)
                    .then(|| if head > start + 1 { self.name(head - 2) } else { GLOBAL_SCOPE });
                classes.push(TypeName { name: self.name(head), qualifier });
            }
            at += 1;
        }
        classes
    }

    /// Takes the declared name from the end of the head, with the classes that qualify it and its template arguments.
    fn qualified_name(&self, item: &mut Item, declaration: &Declaration, head: &[usize]) -> bool {
        let mut rest = head;
        if declaration.operator.is_none() {
            let Some((&name, before)) = head.split_last().filter(|(name, _)| self.tokens[**name].is_word) else {
                return false;
            };
            item.names.push(self.name(name));
            item.declared_at = Some(name);
            rest = before
                .strip_suffix(&[name.wrapping_sub(1)])
                .filter(|_| self.name(name.wrapping_sub(1)) == TILDE)
                .unwrap_or(before);
            self.template_arguments(item, declaration, name);
        }
        while let [before @ .., owner, scope] = rest
            && self.name(*scope) == SCOPE
            && self.tokens[*owner].is_word
        {
            // `Result ::name` has the same shape, and its result type need not be a scope; one that is spaced is kept.
            item.root |= self.tokens[*scope - 1].end != self.tokens[*scope].start
                && self.tokens[*scope].end == self.tokens[*scope + 1].start;
            if !self.known_namespaces.contains(&self.name(*owner)) {
                item.owners.push(self.name(*owner));
            } else if !self.inline_namespaces.iter().any(|(name, _)| *name == self.name(*owner)) {
                item.namespaces.insert(self.namespaces.len(), self.name(*owner));
            }
            self.template_arguments(item, declaration, *owner);
            rest = before;
        }
        true
    }

    fn template_arguments(&self, item: &mut Item, declaration: &Declaration, name: usize) {
        if let Some(end) = after_angles(self.tokens, name + 1).filter(|_| self.name(name + 1) == LESS) {
            item.types.extend(self.classes_in(name + 2..end - 1, declaration, |_, _| true));
        }
    }

    /// Marks a function's body for removal if device code cannot depend on it.
    fn removable_body(&self, item: &mut Item, declaration: &Declaration, qualified: bool) {
        let Some(body) = declaration.body.filter(|_| self.pass == Pass::Device && !item.root && !item.implicit) else {
            return;
        };
        let evaluated = self.has(item.tokens.start..body, &[CONSTEXPR, CONSTEVAL, AUTO])
            || has_attribute(self.tokens, item.tokens.clone(), &[DEVICE, GLOBAL]);
        // An empty constructor or destructor is allowed on a `__device__` variable, so those must stay empty.
        if evaluated || self.name(declaration.end - 2) == OPEN_BRACE && self.name(body) == OPEN_BRACE {
            return;
        }
        let is_constructor = self.name(body) == COLON
            || declaration.operator.is_none()
                && declaration.head.iter().all(|at| Some(at) == declaration.head.last() || self.name(*at) <= USED);
        let is_constructor =
            is_constructor || qualified && item.names.first().is_some_and(|name| item.owners.contains(name));
        let braces = (body..declaration.end)
            .find(|at| self.name(*at) == OPEN_BRACE && next(self.tokens, *at) == declaration.end)
            .unwrap_or(body);
        if is_constructor && !qualified && !item.is_template && declaration.end - braces > 2 {
            item.body = Some((body..declaration.end, ";"));
        } else if declaration.end - braces > 2 {
            item.body = Some((braces..declaration.end, "{for(;;);}"));
        }
    }

    /// Whether parentheses plainly hold parameters, with a type and a name side by side, and not a constructor's arguments.
    fn lists_parameters(&self, open: usize) -> bool {
        let inside = &self.tokens[open + 1..self.tokens[open].partner as usize];
        let first =
            inside.split(|token| matches!(token.name, COMMA | OPEN_PAREN | OPEN_BRACE)).next().unwrap_or_default();
        inside.is_empty() || first.windows(2).any(|pair| pair[0].is_word && pair[1].is_word)
    }

    fn function(&self, item: &mut Item, declaration: &Declaration, parameters: usize) {
        let head = &declaration.head;
        let has_word = |names: &[Name]| head.iter().any(|at| names.contains(&self.name(*at)));
        item.root |= !self.qualified_name(item, declaration, head);
        item.suffix = declaration
            .operator
            .filter(|operator| self.name(operator + 1) == STRING)
            .map(|operator| self.name(operator + 2));
        let signature = item.tokens.start..declaration.body.unwrap_or(declaration.end);
        let qualified = head
            .iter()
            .rev()
            .take(3)
            .skip_while(|at| declaration.operator.is_none() && (Some(*at) == head.last() || self.name(**at) == TILDE))
            .next()
            .is_some_and(|at| self.name(*at) == SCOPE);
        let on_device = has_word(&[CONSTEXPR]) || has_attribute(self.tokens, signature.clone(), &[DEVICE]);
        if !qualified {
            // An operator is not called by name, so one for the host goes if a class of its operands is unused.
            let loose = declaration.operator.is_some() && !on_device;
            let fixed = |range: Range<usize>, deduced| {
                loose
                    || deduced
                    || self.name(range.start) != CONST
                        && self.tokens[range.clone()]
                            .iter()
                            .any(|token| token.name == AMPERSAND && token.end - token.start == 1)
                        && !self.has(range, &[CONST])
            };
            item.types.extend(self.classes_in(
                parameters + 1..self.tokens[parameters].partner as usize,
                declaration,
                fixed,
            ));
        }
        if !qualified && !on_device {
            let by_value = |range: Range<usize>, _| !self.has(range, &[STAR]);
            item.operands =
                self.classes_in(parameters + 1..self.tokens[parameters].partner as usize, declaration, by_value);
        }
        let is_kernel = has_attribute(self.tokens, signature.clone(), &[GLOBAL]);
        item.what = if is_kernel { What::Kernel } else { What::Function };
        // These are compiled whether or not anything calls them.
        let emitted = !has_word(&[INLINE, STATIC, CONSTEXPR, CONSTEVAL]) && (self.pass == Pass::Host || on_device);
        item.root |= !item.is_template
            && declaration.body.is_some()
            && (is_kernel || emitted || has_attribute(self.tokens, signature, &[USED]));
        // `Type name(arguments);` may be a variable, whose constructor runs when the library is loaded.
        let maybe_variable = declaration.body.is_none()
            && declaration.operator.is_none()
            && !item.is_template
            && !has_word(&[EXTERN])
            && !self.lists_parameters(parameters)
            && (has_word(&[STATIC, INLINE]) || self.name(parameters + 1) == STRING);
        item.root |= maybe_variable && (self.pass == Pass::Host || on_device);
        self.removable_body(item, declaration, qualified);
    }

    /// Whether a member is a constructor that is not `explicit` and may take one argument of another type.
    fn is_converting_constructor(&self, class: usize, declaration: &Declaration, parameters: usize) -> bool {
        let (own_name, close) = (self.items[class].names.first().copied(), self.tokens[parameters].partner as usize);
        let is_explicit = declaration.head.iter().any(|at| self.name(*at) == EXPLICIT);
        if declaration.head.last().map(|at| self.name(*at)) != own_name
            || is_explicit
            || declaration.operator.is_some()
            || close == parameters + 1
        {
            return false;
        }
        let inside = &self.tokens[parameters + 1..close];
        let copies = inside.len() <= 4 && inside.iter().any(|token| Some(token.name) == own_name);
        // A comma between template arguments is no second parameter, so only the plain part of the list is judged.
        let mut plain = inside
            .split(|token| matches!(token.name, LESS | OPEN_PAREN | ASSIGN | DOT))
            .next()
            .unwrap_or_default()
            .split(|token| token.name == COMMA);
        !copies && plain.nth(2).is_none()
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
