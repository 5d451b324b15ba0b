//! Finds the names that `__has_include` may have asked for. No compiler lists those, so the directives are read for them.
//!
//! Only two forms are followed: a name that is spelt out, and a macro that hands its one argument on. With any other,
//! this module says that it is not sure, and the preprocessor then runs at every build.

use std::collections::BTreeSet;

use rustc_hash::FxHashSet;

use super::c_directives::{c_directives, is_word_character, split_after_word};
use crate::util::strings;

/// The preprocessor's own operators that look for a file.
const OPERATORS: [&str; 3] = ["__has_include", "__has_include_next", "__has_embed"];
/// The directives in which a macro can be expanded or given a value.
const EXPANDING: [&str; 3] = ["if", "elif", "define"];
/// gcc defines these as `1`, beside names that start with an underscore.
const PREDEFINED: [&str; 2] = ["linux", "unix"];

/// The identifiers and numbers of a line, each with its offset.
fn words(line: &str) -> impl Iterator<Item = (usize, &str)> {
    let words = line.split(|c| !is_word_character(c)).filter(|word| !word.is_empty());
    words.map(move |word| (word.as_ptr().addr() - line.as_ptr().addr(), word))
}

/// The words of a line that are no part of a string or of a path, and so may be expanded or pasted.
fn tokens(line: &str) -> impl Iterator<Item = &str> {
    let mut counted = 0;
    let mut is_in_string = false;
    let is_token = move |(at, word): &(usize, &str)| {
        let between = &line[std::mem::replace(&mut counted, *at)..*at];
        is_in_string ^= (between.matches('"').count() - between.matches("\\\"").count()) % 2 == 1;
        // A quote may also be a character, so an operator's own name always counts.
        OPERATORS.contains(word)
            || !is_in_string && !between.ends_with('/') && !line[at + word.len()..].starts_with('/')
    };
    words(line).filter(is_token).map(|(_, word)| word)
}

/// The condition of an `#if` or `#elif`, or the value of a `#define`.
struct Expression {
    text: String,
    /// The macro that it is the value of.
    defines: Option<String>,
    /// The parameters of that macro.
    parameters: Vec<String>,
}

impl Expression {
    /// Reads what follows `#define`.
    fn of_definition(definition: &str) -> Self {
        let (name, rest) = split_after_word(definition);
        let (list, value) = rest.strip_prefix('(').and_then(|rest| rest.split_once(')')).unwrap_or(("", rest));
        let mut parameters: Vec<_> = words(list).map(|(_, word)| word.to_owned()).collect();
        if list.contains("...") {
            parameters.push("__VA_ARGS__".to_owned());
        }
        Self { text: value.to_owned(), defines: Some(name.to_owned()), parameters }
    }
}

/// What the directives of one file have to say on the files that are looked for.
#[derive(Default)]
pub(crate) struct Conditions {
    expressions: Vec<Expression>,
    /// Every word of those expressions, but for those of strings and paths.
    words: FxHashSet<String>,
    /// The macros that it defines without parameters, which would be expanded inside a `<name>`.
    plain_macros: FxHashSet<String>,
    /// An expression whose words would spell `__has_include` if a macro pasted them together.
    scattered: Option<String>,
    /// The names that its `#include` lines spell out.
    pub(super) included: Vec<String>,
}

impl Conditions {
    pub fn read(source: &[u8]) -> Self {
        let mut conditions = Self::default();
        for directive in c_directives(source) {
            let (name, rest) = directive.parts();
            if matches!(name, "include" | "include_next") {
                let spelt = rest.trim();
                conditions.included.extend(between(spelt, '"', '"').or(between(spelt, '<', '>')).map(String::from));
            }
            if !EXPANDING.contains(&name) {
                continue;
            }
            let expression = match name {
                "define" => Expression::of_definition(rest.trim_start()),
                _ => Expression { text: rest.to_owned(), defines: None, parameters: Vec::new() },
            };
            if expression.parameters.is_empty() {
                conditions.plain_macros.extend(expression.defines.clone());
            }
            let tokens: Vec<_> = tokens(&expression.text).collect();
            if tokens.concat().matches(OPERATORS[0]).count() > expression.text.matches(OPERATORS[0]).count() {
                conditions.scattered = Some(expression.text.trim().to_owned());
            }
            conditions.words.extend(strings(tokens));
            conditions.expressions.push(expression);
        }
        conditions
    }

    /// Every name that stands in parentheses as a header's would, whichever macro it is given to.
    pub fn spelt_names(&self) -> impl Iterator<Item = &str> {
        let texts = self.expressions.iter().map(|expression| &*expression.text);
        let arguments = texts.flat_map(|text| text.match_indices('(').filter_map(|(at, _)| argument(&text[at..])));
        arguments.filter_map(|argument| between(argument, '"', '"').or(between(argument, '<', '>')))
    }
}

/// What stands in the parentheses that a text starts with, up to the first that closes.
fn argument(text: &str) -> Option<&str> {
    Some(text.trim_start().strip_prefix('(')?.split_once(')')?.0.trim())
}

fn between(text: &str, open: char, close: char) -> Option<&str> {
    text.strip_prefix(open)?.strip_suffix(close).filter(|name| !name.is_empty() && !name.contains(['"', '<', '>']))
}

/// Whether a text leaves the arguments of a macro open.
fn ends_inside_call(text: &str) -> bool {
    let mut open = Vec::new();
    for (at, parenthesis) in text.match_indices(['(', ')']) {
        match parenthesis {
            "(" => open.push(text[..at].trim_end().ends_with(|c| is_word_character(c) || c == ')')),
            _ => drop(open.pop()),
        }
    }
    open.contains(&true)
}

/// What a mention of an operator, or of a macro that stands for one, does.
enum Mention<'a> {
    /// It only asks whether the operator is defined.
    Test,
    LooksFor(&'a str),
    /// It makes the macro of this name stand for the operator.
    HandsOn(&'a str),
}

/// What the word between two offsets of an expression does. It is `None` if that is not sure.
fn mention<'a>(expression: &'a Expression, start: usize, end: usize, files: &[&Conditions]) -> Option<Mention<'a>> {
    let before = expression.text[..start].trim_end_matches(|c: char| c == '(' || c.is_whitespace());
    if words(before).last().is_some_and(|(_, word)| word == "defined") && before.ends_with("defined") {
        return Some(Mention::Test);
    }
    let argument = argument(&expression.text[end..])?;
    if expression.parameters == [argument] {
        return Some(Mention::HandsOn(expression.defines.as_deref()?));
    }
    let is_macro = |word: &str| {
        word.starts_with('_')
            || PREDEFINED.contains(&word)
            || expression.parameters.iter().any(|parameter| parameter == word)
            || files.iter().any(|file| file.plain_macros.contains(word))
    };
    // A `<name>` is read as it is spelt only where no macro has handled it. Anywhere else, its words are expanded.
    let is_as_spelt = expression.defines.is_none()
        && OPERATORS.contains(&&expression.text[start..end])
        && !ends_inside_call(&expression.text[..start]);
    let is_literal = |name: &&str| {
        is_as_spelt || !name.contains(char::is_whitespace) && !words(name).any(|(_, word)| is_macro(word))
    };
    let name = between(argument, '"', '"').or_else(|| between(argument, '<', '>').filter(is_literal))?;
    // No folder of the include path would show that such a file has appeared.
    (!name.starts_with('/')).then_some(Mention::LooksFor(name))
}

/// A word of the files that is more than half of an operator's name, so that `##` could make that name of it.
fn piece_of<'a>(operator: &'a str, files: &[&Conditions]) -> Option<&'a str> {
    let cuts = (1..operator.len()).filter_map(|at| operator.split_at_checked(at));
    let pieces = cuts.flat_map(|(head, tail)| [head, tail]).filter(|piece| 2 * piece.len() > operator.len());
    // The C++ library pastes names of its own from `__has_`.
    let mut pieces = pieces.filter(|piece| *piece != "__has_" && !OPERATORS.contains(piece));
    pieces.find(|piece| files.iter().any(|file| file.words.contains(*piece)))
}

/// The names that each of the files of one compile may ask for.
///
/// If they could ask for others too, the error is the word or the expression that leaves it open.
pub(super) fn names_asked_for(files: &[&Conditions]) -> Result<Vec<BTreeSet<String>>, String> {
    if let Some(expression) = files.iter().find_map(|file| file.scattered.as_ref()) {
        return Err(expression.clone());
    }
    let mut names = vec![BTreeSet::new(); files.len()];
    let mut operators = Vec::from(OPERATORS);
    let mut next = 0;
    while let Some(&operator) = operators.get(next) {
        next += 1;
        if let Some(piece) = piece_of(operator, files) {
            return Err(piece.to_owned());
        }
        for (file, names) in files.iter().zip(&mut names).filter(|(file, _)| file.words.contains(operator)) {
            for expression in &file.expressions {
                for (at, _) in words(&expression.text).filter(|(_, word)| *word == operator) {
                    match mention(expression, at, at + operator.len(), files)
                        .ok_or_else(|| expression.text.trim().to_owned())?
                    {
                        Mention::LooksFor(name) => drop(names.insert(name.to_owned())),
                        Mention::HandsOn(wrapper) if !operators.contains(&wrapper) => operators.push(wrapper),
                        Mention::HandsOn(_) | Mention::Test => {}
                    }
                }
            }
        }
    }
    Ok(names)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::join;

    /// `|` parts the files.
    fn names(source: &str) -> Option<String> {
        let files: Vec<_> = source.split(" | ").map(|file| Conditions::read(file.as_bytes())).collect();
        Some(join(names_asked_for(&Vec::from_iter(&files)).ok()?.into_iter().flatten(), " "))
    }

    #[test]
    fn names_that_are_spelt_out_are_found() {
        for (source, expected) in [
            ("#if __has_include(\"a.h\") && __has_include_next ( <b/c.h> )", "a.h b/c.h"),
            ("#define a b\n#if (defined(X) && __has_include(<__a/a.h>))", "__a/a.h"),
            ("#define A f(\"\\\" #include it\")\n#define B /usr/include", ""),
            ("#include <a/*.h>\n#if __has_include(<b.h>)", "b.h"),
            ("#if 0\n#elif __has_\\\ninclude( /* \"no\" */ \\\n \"a.h\")", "a.h"),
            ("#define HAS(x) __has_include(x) | #define OWN(...) (HAS(__VA_ARGS__)) | #if OWN(\"a.h\")", "a.h"),
            ("#define HAS_A __has_include(<a.h>)\n#define a(x)\n#if HAS_A", "a.h"),
            ("#if defined(__has_include) || defined __has_include\n#endif // __has_include", ""),
            ("#ifndef __has_include\n#define __has_include(x) 0\n#define TRAIT(x) struct __has_##x", ""),
        ] {
            assert_eq!(names(source).as_deref(), Some(expected), "{source}");
        }
    }

    #[test]
    fn any_other_form_is_not_sure() {
        for source in [
            "#define NAME \"a.h\"\n#if __has_include(NAME)",
            "#define HAS(x) __has_include(#x)",
            "#define HAS(x) __has_include(<x.h>)",
            "#define HAS(x, y) __has_include(x)",
            "#define HAS __has_include",
            "#if PASTE(__has, _inc, lude)(\"a.h\")",
            "#if SAME(__has_include(<linux/a.h>))",
            "#define HAS(x) __has_include(x) | #if HAS(NAME)",
            "#define HAS(x) __has_include(x) | #if APPLY(HAS, \"a.h\")",
            "#define HAS(x) __has_include(x) | #define a b | #if HAS(<a.h>)",
            "#define HAS(what) __has_##what\n#if HAS(include)(\"a.h\")",
            "#if __has_include(\"/opt/a.h\")",
            "#if __has_include(\"a(1).h\")",
        ] {
            assert_eq!(names(source), None, "{source}");
        }
    }
}
