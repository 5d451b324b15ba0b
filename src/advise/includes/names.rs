//! The names that a file's code uses, and their respelling from `torch::` to `at::`.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};

/// A comment, a literal, a name in the namespace `torch` or `at`, or any other word.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let text =
        r#"//[^\n]*|/\*.*?\*/|\b(?:u8|[uUL])?R"[^(]{0,16}\(.*?\)[^"()]{0,16}"|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'"#;
    let names = r"\b(?<space>torch|at)[ \t]*::[ \t]*(?<name>\w+)|(?<word>\w+)";
    Regex::new(&format!("(?s-u){text}|{names}")).expect("the pattern is valid")
});

/// The names that `torch/types.h` defines for something that has another name elsewhere.
pub(super) const OTHER_SPELLINGS: [(&str, &str); 25] = [
    ("Dtype", "at::ScalarType"),
    ("kF16", "at::kHalf"),
    ("kF32", "at::kFloat"),
    ("kF64", "at::kDouble"),
    ("kFloat16", "at::kHalf"),
    ("kFloat32", "at::kFloat"),
    ("kFloat64", "at::kDouble"),
    ("kI16", "at::kShort"),
    ("kI32", "at::kInt"),
    ("kI64", "at::kLong"),
    ("kI8", "at::kChar"),
    ("kInt16", "at::kShort"),
    ("kInt32", "at::kInt"),
    ("kInt64", "at::kLong"),
    ("kInt8", "at::kChar"),
    ("kU16", "at::kUInt16"),
    ("kU32", "at::kUInt32"),
    ("kU64", "at::kUInt64"),
    ("kU8", "at::kByte"),
    ("kUInt16", "at::kUInt16"),
    ("kUInt32", "at::kUInt32"),
    ("kUInt64", "at::kUInt64"),
    ("kUInt8", "at::kByte"),
    ("nullopt", "std::nullopt"),
    ("optional", "std::optional"),
];

/// How an alias in the namespace `torch` is spelt without that namespace.
pub(super) fn spelling_of(alias: &str) -> String {
    let other = OTHER_SPELLINGS.iter().find(|(name, _)| *name == alias);
    other.map_or_else(|| format!("at::{alias}"), |(_, spelling)| (*spelling).to_owned())
}

/// The names in some code, outside its comments and literals.
#[derive(Clone, Default)]
pub(super) struct Names {
    /// Those that follow `torch::`.
    pub in_torch: BTreeSet<String>,
    /// Those that follow `at::`.
    pub in_at: BTreeSet<String>,
    /// All of them, with or without a namespace.
    pub words: BTreeSet<String>,
}

fn group(token: &Captures, name: &str) -> Option<String> {
    token.name(name).map(|found| String::from_utf8_lossy(found.as_bytes()).into_owned())
}

impl Names {
    pub fn of(text: &[u8]) -> Self {
        let mut names = Self::default();
        for token in TOKEN.captures_iter(text) {
            match group(&token, "space").as_deref() {
                Some("torch") => names.in_torch.extend(group(&token, "name")),
                Some(_) => names.in_at.extend(group(&token, "name")),
                None => {}
            }
            names.words.extend(group(&token, "name").or(group(&token, "word")));
        }
        names
    }

    pub fn add(&mut self, other: &Self) {
        self.in_torch.extend(other.in_torch.iter().cloned());
        self.in_at.extend(other.in_at.iter().cloned());
        self.words.extend(other.words.iter().cloned());
    }

    pub fn has_word_starting(&self, start: &str) -> bool {
        self.words.range(start.to_owned()..).next().is_some_and(|word| word.starts_with(start))
    }
}

/// A text in which each of the `aliases` in the namespace `torch` has its other spelling.
pub(super) fn without_aliases(text: &[u8], aliases: &BTreeSet<String>) -> Vec<u8> {
    let respell = |token: &Captures| match group(token, "space").zip(group(token, "name")) {
        Some((space, name)) if space == "torch" && aliases.contains(&name) => spelling_of(&name).into_bytes(),
        _ => token[0].to_vec(),
    };
    TOKEN.replace_all(text, respell).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_aliases_in_code_are_respelt() {
        let aliases = ["Tensor", "kFloat32"].map(String::from).into();
        let same = b"// torch::Tensor \xe9\r\n/* torch::Tensor */ f(\"\\\" torch::Tensor\", '\"', R\"x(\n\" torch::Tensor)x\");";
        let text =
            [same, &b"::torch::Tensor t = torch::empty(1'000, torch :: kFloat32); my_torch::Tensor u;"[..]].concat();
        let expected = [same, &b"::at::Tensor t = torch::empty(1'000, at::kFloat); my_torch::Tensor u;"[..]].concat();
        assert_eq!(without_aliases(&text, &aliases).escape_ascii().to_string(), expected.escape_ascii().to_string());
        assert_eq!(Vec::from_iter(Names::of(&text).in_torch), ["Tensor", "empty", "kFloat32"]);
    }
}
