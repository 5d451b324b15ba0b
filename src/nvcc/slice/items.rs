//! Walks namespaces and classes, and says for each declaration what would make it matter.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::Pass;
use super::declaration::{Declaration, after_angles, next};
use super::lex::word::*;
use super::lex::{Kind, Lexed, Name, Origin, Token};

const MAX_DEPTH: usize = 100;
/// A name that never counts as mentioned, for an item that declares nothing.
pub(super) const NEVER: Name = CLOSE_BRACE;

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
    /// It matters once any of these is mentioned, or always if there are none…
    pub names: Vec<Name>,
    /// …and all of these: its namespaces, outermost first, and the class that it belongs to…
    pub scopes: Vec<Name>,
    /// …and all of these that are classes, since no call or instantiation could choose it without them.
    pub types: Vec<Name>,
    pub root: bool,
    pub is_template: bool,
    pub own: bool,
    /// The body that may go, and what stands in for it.
    pub body: Option<(Range<usize>, &'static str)>,
    pub kept: bool,
}

/// One pass of a file, cut into items.
pub(super) struct Unit {
    pub tokens: Vec<Token>,
    pub items: Vec<Item>,
}

struct Walker<'a> {
    tokens: &'a [Token],
    pragma_starts: &'a FxHashMap<usize, u32>,
    pass: Pass,
    namespaces: Vec<Name>,
    /// Every namespace seen so far.
    known_namespaces: rustc_hash::FxHashSet<Name>,
    items: Vec<Item>,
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
            items: Vec::new(),
        };
        walker.namespace(0..tokens.len(), 0)?;
        Some(Self { items: walker.items, tokens })
    }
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
                    // Nobody needs to name an inline namespace.
                    self.namespaces.extend((!inline && self.name(at - 1) != INLINE).then(|| self.tokens[at].name));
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
        let root = own
            || declaration.opaque
            || tokens.iter().any(|token| token.origin == Origin::Implicit || token.pragma == Some(Kind::Unknown));
        Item {
            tokens: start..declaration.end,
            from,
            scopes: self.namespaces.clone(),
            root,
            is_template,
            own,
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
    ) -> Vec<Name> {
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
            while at < range.end && !matches!(self.name(at), COMMA | LESS | ASSIGN) {
                at = next(self.tokens, at);
            }
            if at < range.end && self.name(at) != COMMA {
                return classes;
            }
            let deduced = (head + 1..after).any(|at| is_parameter(self.name(at)));
            if !is_parameter(self.name(head))
                && !self.has(after..at, &[SCOPE, OPEN_PAREN, OPEN_BRACE])
                && keep(start..at, deduced)
            {
                classes.push(self.name(head));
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
            item.scopes.extend((!self.known_namespaces.contains(&self.name(*owner))).then(|| self.name(*owner)));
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
        let Some(body) = declaration.body.filter(|_| self.pass == Pass::Device && !item.is_template && !item.root)
        else {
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
            is_constructor || qualified && item.names.first().is_some_and(|name| item.scopes.contains(name));
        match (is_constructor, qualified) {
            (false, _) => item.body = Some((body..declaration.end, "{for(;;);}")),
            (true, false) if self.name(declaration.end - 2) != OPEN_BRACE => {
                item.body = Some((body..declaration.end, ";"))
            }
            (true, _) => {}
        }
    }

    fn function(&self, item: &mut Item, declaration: &Declaration, parameters: usize) {
        let head = &declaration.head;
        let has_word = |names: &[Name]| head.iter().any(|at| names.contains(&self.name(*at)));
        item.root |= !self.qualified_name(item, declaration, head);
        if let Some(operator) = declaration.operator.filter(|operator| self.name(operator + 1) == STRING) {
            item.names.push(self.name(operator + 2));
        }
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
        let is_kernel = has_attribute(self.tokens, signature.clone(), &[GLOBAL]);
        item.what = if is_kernel { What::Kernel } else { What::Function };
        // These are compiled whether or not anything calls them.
        let emitted = !has_word(&[INLINE, STATIC, CONSTEXPR, CONSTEVAL]) && (self.pass == Pass::Host || on_device);
        item.root |= !item.is_template
            && declaration.body.is_some()
            && (is_kernel || emitted || has_attribute(self.tokens, signature, &[USED]));
        // `Type name(arguments);` may be a variable, whose constructor runs when the library is loaded.
        let maybe_variable = declaration.body.is_none()
            && !item.is_template
            && !has_word(&[EXTERN])
            && (has_word(&[STATIC, INLINE]) || self.name(parameters + 1) == STRING);
        item.root |= maybe_variable && (self.pass == Pass::Host || on_device);
        self.removable_body(item, declaration, qualified);
    }

    /// Adds the member functions of a class, and of the classes inside it, as items of their own.
    fn members(&mut self, class: usize, open: usize, in_template: bool, depth: usize) {
        let (mut at, close) = (open + 1, self.tokens[open].partner as usize);
        while at < close {
            if matches!(self.name(at), PUBLIC | PRIVATE | PROTECTED) && self.name(at + 1) == COLON {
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
                    self.removable_body(&mut item, &declaration, false);
                    self.items.push(item);
                }
                _ => {}
            }
        }
    }

    /// Adds the item at `start`, and returns where the next begins.
    fn declaration(&mut self, start: usize, limit: usize) -> usize {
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
            if let (Some(open), ENUM) = (declaration.members, self.name(key)) {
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
        let members = declaration.members.filter(|_| !item.root && key.is_some_and(|key| self.name(key) != ENUM));
        let (index, is_template) = (self.items.len(), item.is_template);
        self.items.push(item);
        if let Some(open) = members {
            self.members(index, open, is_template, 0);
        }
        declaration.end
    }
}
