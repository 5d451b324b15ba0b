//! Finds where one declaration ends and what it declares, from its shape alone.

use std::ops::Range;

use super::lex::word::*;
use super::lex::{Name, Token};

/// The shape of a declaration. Positions are indices of tokens.
#[derive(Default)]
pub(super) struct Declaration {
    /// One past its last token.
    pub end: usize,
    /// Where it begins after any `template <…>`.
    pub start: usize,
    /// The tokens inside its `template <…>` heads.
    pub template_parameters: Vec<Range<usize>>,
    /// The words and operators outside all brackets, up to its parameters, initializer or body.
    pub head: Vec<usize>,
    /// `class`, `struct`, `union` or `enum`, and the `{` of its definition.
    pub key: Option<usize>,
    pub members: Option<usize>,
    pub operator: Option<usize>,
    /// The `(` of a function's parameters.
    pub parameters: Option<usize>,
    /// The `:` of a constructor's initializers, or else the `{` of a function's body.
    pub body: Option<usize>,
    /// The words that stand before a `,`, `=`, `[`, `{` or `;`: the names of variables and aliases.
    pub declarators: Vec<usize>,
    pub has_initializer: bool,
    /// Whether its shape was not understood.
    pub opaque: bool,
}

fn is_opener(name: Name) -> bool {
    matches!(name, OPEN_PAREN | OPEN_BRACKET | OPEN_BRACE)
}

/// The token after this one, or after the brackets that it opens.
pub(super) fn next(tokens: &[Token], at: usize) -> usize {
    if is_opener(tokens[at].name) { tokens[at].partner as usize + 1 } else { at + 1 }
}

/// The token after the `>` that closes the `<` at `open`.
pub(super) fn after_angles(tokens: &[Token], open: usize) -> Option<usize> {
    let (mut depth, mut at) = (1, open + 1);
    while depth > 0 {
        match tokens.get(at)?.name {
            SEMICOLON | CLOSE_PAREN | CLOSE_BRACKET | CLOSE_BRACE => return None,
            // Reached only if an earlier `<` was a comparison, which must not pair with a later declaration's `>`.
            OPEN_BRACE if tokens[at - 1].name == CLOSE_PAREN => return None,
            OPERATOR => at += 1,
            LESS if tokens[at - 1].is_word => depth += 1,
            GREATER => depth -= 1,
            _ => {}
        }
        at = next(tokens, at.min(tokens.len() - 1));
    }
    Some(at)
}

/// The token after a `requires` clause.
fn after_requires(tokens: &[Token], mut at: usize) -> Option<usize> {
    loop {
        at += 1;
        if tokens.get(at)?.name == REQUIRES {
            at += 1;
            at = if tokens.get(at)?.name == OPEN_PAREN { next(tokens, at) } else { at };
            tokens.get(at)?;
            at = next(tokens, at);
        } else if tokens[at].name == OPEN_PAREN {
            at = next(tokens, at);
        } else {
            loop {
                at += usize::from(tokens.get(at)?.name == SCOPE);
                at += usize::from(tokens.get(at)?.is_word);
                at = if tokens.get(at)?.name == LESS { after_angles(tokens, at)? } else { at };
                if tokens.get(at)?.name != SCOPE {
                    break;
                }
            }
        }
        // `&&` and `||` are the only operators of two characters that can follow here.
        let token = tokens.get(at)?;
        if token.is_word || token.end - token.start != 2 {
            return Some(at);
        }
    }
}

/// The `(` of the parameters after `operator`.
fn operator_parameters(tokens: &[Token], operator: usize) -> Option<usize> {
    let mut at = operator + 1;
    let conversion = tokens.get(at)?.is_word || tokens[at].name == SCOPE;
    at = if conversion { at } else { next(tokens, at) };
    loop {
        at = match tokens.get(at)?.name {
            OPEN_PAREN if tokens[at - 1].name != DECLTYPE => return Some(at),
            SEMICOLON | OPEN_BRACE | CLOSE_BRACE => return None,
            LESS if tokens[at - 1].is_word => after_angles(tokens, at)?,
            _ => next(tokens, at),
        };
    }
}

/// The `{` of a constructor's body, from the `:` of its initializers.
fn constructor_body(tokens: &[Token], mut at: usize) -> Option<usize> {
    loop {
        match tokens.get(at)?.name {
            OPEN_BRACE if !tokens[at - 1].is_word && tokens[at - 1].name != GREATER => return Some(at),
            SEMICOLON | CLOSE_BRACE => return None,
            _ => at = next(tokens, at),
        }
    }
}

impl Declaration {
    /// Reads the declaration at `start`, in a scope that ends at `limit`.
    pub fn read(tokens: &[Token], start: usize, limit: usize) -> Self {
        let mut declaration = Self { start, ..Self::default() };
        if declaration.scan(&tokens[..limit]).is_some() {
            return declaration;
        }
        // Whatever lies before the next `;` stays together, and is kept.
        let mut at = start;
        while at < limit && tokens[at].name != SEMICOLON {
            at = next(tokens, at);
        }
        Self { start, end: (at + 1).min(limit), opaque: true, ..Self::default() }
    }

    /// The names of a function's parameters, as far as they are plain to see.
    pub fn parameter_names(&self, tokens: &[Token]) -> Vec<usize> {
        // Without a body, the parentheses could hold a constructor's arguments, such as `a * b`.
        let sure = |at: usize| {
            tokens[at - 1].is_word && tokens[at - 1].name > USED
                || self.body.is_some() && matches!(tokens[at - 1].name, STAR | AMPERSAND | GREATER)
                || tokens[at - 1].name == AMPERSAND && tokens[at - 1].start == tokens[at - 2].end
        };
        let Some(open) = self.parameters else { return Vec::new() };
        let (mut names, mut at, close) = (Vec::new(), open + 1, tokens[open].partner as usize);
        while at < close && tokens[at].name != ASSIGN {
            names.extend(
                (tokens[at].is_word && matches!(tokens[at + 1].name, COMMA | CLOSE_PAREN | ASSIGN) && sure(at))
                    .then_some(at),
            );
            at = if tokens[at].name == LESS { after_angles(tokens, at).unwrap_or(close) } else { next(tokens, at) };
        }
        names
    }

    fn scan(&mut self, tokens: &[Token]) -> Option<()> {
        let (mut at, mut last_word, mut in_bases) = (self.start, None, false);
        loop {
            let (token, before) =
                (tokens.get(at)?, at.checked_sub(1).filter(|_| at > self.start).map(|before| tokens[before]));
            let in_function = self.parameters.is_some();
            at = match token.name {
                TEMPLATE if tokens.get(at + 1)?.name == LESS => {
                    // All that is noted of a declaration must lie after its start.
                    (!in_function && self.key.is_none()).then_some(())?;
                    let end = after_angles(tokens, at + 1)?;
                    self.template_parameters.push(at + 2..end - 1);
                    self.start = end;
                    end
                }
                REQUIRES => after_requires(tokens, at)?,
                ATTRIBUTE | ALIGNAS | DECLTYPE | NOEXCEPT | THROW | EXPLICIT | ASM | TYPEOF
                    if tokens.get(at + 1)?.name == OPEN_PAREN =>
                {
                    next(tokens, at + 1)
                }
                OPEN_BRACKET if tokens.get(at + 1)?.name == OPEN_BRACKET => next(tokens, at),
                LESS if before?.is_word => after_angles(tokens, at)?,
                OPERATOR if !in_function && tokens[self.start].name != USING => {
                    self.operator = Some(at);
                    self.parameters = Some(operator_parameters(tokens, at)?);
                    next(tokens, self.parameters?)
                }
                OPERATOR => return None,
                OPEN_PAREN if in_function => next(tokens, at),
                OPEN_PAREN => {
                    // Otherwise it declares a pointer to a function, or a name in parentheses.
                    let plain = before.is_some_and(|before| before.is_word || before.name == GREATER)
                        && !matches!(tokens.get(at + 1)?.name, STAR | AMPERSAND);
                    if !plain
                        || matches!(tokens.get(next(tokens, at))?.name, OPEN_PAREN | OPEN_BRACKET)
                            && tokens.get(next(tokens, at) + 1)?.name != OPEN_BRACKET
                    {
                        return self.scan_pointer(tokens, at);
                    }
                    self.parameters = Some(at);
                    next(tokens, at)
                }
                COLON | OPEN_BRACE if in_function => {
                    self.body = Some(at);
                    self.end = next(tokens, if token.name == COLON { constructor_body(tokens, at)? } else { at });
                    return tokens.get(self.end).is_none_or(|after| after.name != CATCH).then_some(());
                }
                TRY | CLOSE_BRACE => return None,
                COLON if self.key.is_some() && self.members.is_none() => {
                    in_bases = true;
                    at + 1
                }
                OPEN_BRACE if self.key.is_some() && self.members.is_none() => {
                    (self.members, last_word, in_bases) = (Some(at), None, false);
                    next(tokens, at)
                }
                ASSIGN => {
                    self.declarators.extend(last_word.take().filter(|_| !in_function));
                    self.has_initializer = true;
                    return self.scan_initializer(tokens, at + 1);
                }
                COMMA if in_function => return None,
                SEMICOLON | COMMA | OPEN_BRACKET | OPEN_BRACE if !in_bases || token.name == SEMICOLON => {
                    self.declarators.extend(last_word.take().filter(|_| !in_function));
                    self.has_initializer |= token.name == OPEN_BRACE;
                    if token.name == SEMICOLON {
                        self.end = at + 1;
                        return Some(());
                    }
                    next(tokens, at)
                }
                _ => {
                    if !in_function && !in_bases {
                        self.key = self.key.or(matches!(token.name, CLASS | STRUCT | UNION | ENUM).then_some(at));
                        self.head.extend(self.members.is_none().then_some(at));
                        last_word = if token.is_word { Some(at) } else { last_word };
                    }
                    next(tokens, at)
                }
            };
        }
    }

    /// Runs to the `;` after an initializer. A comma outside brackets may start another declarator, or be a template's.
    fn scan_initializer(&mut self, tokens: &[Token], mut at: usize) -> Option<()> {
        let single = !self.template_parameters.is_empty() || tokens[self.start].name == USING;
        while tokens.get(at)?.name != SEMICOLON {
            if tokens[at].name == COMMA && !single {
                self.declarators.extend((at + 1..tokens.len()).take(4).find(|at| tokens[*at].is_word));
            }
            at = next(tokens, at);
        }
        self.end = at + 1;
        Some(())
    }

    /// Only `typedef … (*name)(…);` is understood.
    fn scan_pointer(&mut self, tokens: &[Token], open: usize) -> Option<()> {
        self.head.iter().find(|at| tokens[**at].name == TYPEDEF)?;
        self.declarators.extend((open..next(tokens, open)).filter(|at| tokens[*at].is_word));
        self.scan_initializer(tokens, open)
    }
}
