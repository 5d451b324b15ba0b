//! Reads a declaration's name and parameters: what could choose it, and whether its body can go.

use std::ops::Range;

use super::Pass;
use super::declaration::{Declaration, after_angles, next};
use super::items::{GLOBAL_SCOPE, Item, TypeName, What};
use super::lex::Name;
use super::lex::word::*;
use super::walk::{Walker, has_attribute};

impl Walker<'_> {
    /// The class that each comma-separated type in the range is, points to or refers to.
    ///
    /// `keep` sees each type's tokens, and whether a template parameter is deduced from it.
    pub(super) fn classes_in(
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
    pub(super) fn qualified_name(&self, item: &mut Item, declaration: &Declaration, head: &[usize]) -> bool {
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
    pub(super) fn removable_body(&self, item: &mut Item, declaration: &Declaration, qualified: bool) {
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

    pub(super) fn function(&self, item: &mut Item, declaration: &Declaration, parameters: usize) {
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
            .find(|at| declaration.operator.is_some() || Some(*at) != head.last() && self.name(**at) != TILDE)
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
    pub(super) fn is_converting_constructor(&self, class: usize, declaration: &Declaration, parameters: usize) -> bool {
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
}
