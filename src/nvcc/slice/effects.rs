//! What a declaration does although no code names it, by itself or once it is instantiated.

use super::Pass;
use super::lex::Text;
use super::origin::Origin;
use super::parse::{Declaration, Kind};
use super::word::*;

impl Declaration {
    /// Whether this member is a friend function that code can use without the class.
    fn is_independent_friend(&self, text: &Text, class: &Self) -> bool {
        match self.kind {
            Kind::Unknown => text.has(&self.tokens, FRIEND) && text.has(&self.tokens, OPEN_PAREN),
            Kind::Function => self.is(FRIEND) && !class.name.is_some_and(|name| text.has(&self.parameters, name)),
            _ => false,
        }
    }

    /// Whether this member is a variable that is initialised when the library loads.
    fn is_initialised_at_load(&self, text: &Text) -> bool {
        match self.kind {
            Kind::Unknown => text.has(&self.tokens, STATIC) && text.has(&self.tokens, INLINE),
            kind => kind == Kind::Variable && self.is(INLINE) && !self.is(CONSTEXPR),
        }
    }

    /// Whether a test holds for any member, at any depth. It is given the member and its class.
    fn any_member(&self, test: &impl Fn(&Self, &Self) -> bool) -> bool {
        self.members.iter().any(|member| test(member, self) || member.any_member(test))
    }

    /// Whether it holds a kernel, or an attribute or a pragma that is not known to be harmless.
    fn is_marked(&self, text: &Text) -> bool {
        text.names(&self.tokens).any(|name| matches!(name, UNKNOWN_ATTRIBUTE | KERNEL_ATTRIBUTE))
    }

    /// Whether a declaration of a kind that otherwise only introduces a name does more than that.
    pub fn has_effect(&self, text: &Text, is_templated: bool) -> bool {
        let asserts = !is_templated && text.has(&self.tokens, STATIC_ASSERT);
        asserts
            || self.is_marked(text)
            || self.any_member(&|member, class| {
                member.is_initialised_at_load(text) || member.is_independent_friend(text, class)
            })
    }

    /// Whether a template that the parser could not tell from a variable may define one.
    fn may_define_variable(&self, text: &Text) -> bool {
        let end = self.tokens.end;
        match self.kind {
            Kind::Unknown if text.has(&self.tokens, STRUCT) && text.name(end.wrapping_sub(2)) == CLOSE_BRACE => false,
            Kind::Unknown => text.name(end - 1) == SEMICOLON && !text.has(&self.tokens, HOST_ATTRIBUTE),
            Kind::Variable if self.parameters.is_empty() => {
                !self.is(EXTERN) || self.name != Some(text.name(end - 2)) && text.name(end - 2) != GREATER
            }
            Kind::Variable => !text.has(&self.tokens, HOST_ATTRIBUTE) && !self.has_typed_parameter(text),
            _ => false,
        }
    }

    /// Whether its brackets hold a type parameter of its own, or end as in `(A<T> a)` or `(A<T>& a)`.
    fn has_typed_parameter(&self, text: &Text) -> bool {
        let head = &text.tokens[self.tokens.start..self.parameters.start];
        let is_type = |name| {
            head.windows(3).any(|three| {
                matches!(three[0].name, CLASS | SPECIFIER) && three[1].name == name && three[2].name != SCOPE
            })
        };
        let first = self.parameters.start + 1;
        let last = self.parameters.end - 2;
        let before_last = last - 1 - usize::from(matches!(text.name(last - 1), POINTER | AND));
        is_type(text.name(first)) && matches!(text.name(first + 1), COMMA | CLOSE_PAREN | POINTER | AND)
            || is_identifier(text.name(last)) && text.name(before_last) == GREATER
    }

    /// Whether it holds a template whose instantiation gives more than code that someone has to call.
    ///
    /// `is_declared` says whether a function of some name is declared beside it, for a friend to define.
    pub fn has_effect_when_instantiated(&self, text: &Text, pass: Pass, is_declared: impl Fn(Name) -> bool) -> bool {
        let is_variable = self.may_define_variable(text);
        let is_device_variable = is_variable && text.has(&self.tokens, DEVICE_ATTRIBUTE);
        let runs_at_load = is_variable && !self.is(CONSTEXPR)
            || self.kind == Kind::Unknown && self.is_initialised_at_load(text)
            || self.any_member(&|member, _| member.is_initialised_at_load(text));
        // The C++ library's own variables do nothing that a program can see.
        let is_standard = text.tokens[self.tokens.start].origin == Origin::Compiler;
        let defines_friend = self.any_member(&|member, class| {
            member.is_independent_friend(text, class) && member.body.is_some() && member.name.is_some_and(&is_declared)
        });
        is_device_variable
            || runs_at_load && pass == Pass::Host && !is_standard
            || defines_friend
            || self.is_marked(text)
    }

    /// Whether it is or holds a template, a generic lambda or a function with an `auto` parameter.
    pub fn is_generic(&self, text: &Text) -> bool {
        // For each open bracket, whether it may hold parameters.
        let mut brackets = Vec::new();
        for at in self.tokens.clone() {
            let before = text.name(at.wrapping_sub(1));
            match text.name(at) {
                TEMPLATE if text.name(at + 1) == LESS && text.name(at + 2) != GREATER => return true,
                AUTO if brackets.last() == Some(&true) => return true,
                // `a[i] < b` has the shape of `[&]<class T>`, but an index follows a name.
                OPEN_BRACKET
                    if text.name(text.next(at)) == LESS && !is_identifier(before) && before != CLOSE_BRACKET =>
                {
                    return true;
                }
                OPEN_PAREN => brackets.push(before != CONDITIONAL),
                OPEN_BRACE => brackets.push(false),
                CLOSE_PAREN | CLOSE_BRACE => _ = brackets.pop(),
                _ => {}
            }
        }
        false
    }
}
