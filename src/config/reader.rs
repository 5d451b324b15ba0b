//! Reads TOML as people write it, keeping each value's place and collecting every mistake.
//!
//! serde would stop at the first mistake, and would turn `2.10` into the float 2.1.

use std::cell::RefCell;
use std::ops::Range;
use std::str::FromStr;
use std::sync::Arc;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::error::{Diagnostic, Error, ErrorKind, Result, SourceFile, Span, nearest, suggest};

const MAX_MISTAKES: usize = 100;

struct Context {
    file: Arc<SourceFile>,
    mistakes: RefCell<Vec<Diagnostic>>,
}

/// Parses a file and hands its top table to `read`. Fails if anything was reported meanwhile.
pub(super) fn read_document<T>(file: &Arc<SourceFile>, read: impl FnOnce(&Table) -> T) -> Result<T> {
    let context = Context { file: file.clone(), mistakes: RefCell::default() };
    let (root, errors) = DeTable::parse_recoverable(&file.text);
    let mut lines = std::collections::BTreeSet::new();
    for error in errors.iter().take(MAX_MISTAKES) {
        let span = context.span(error.span().unwrap_or(0..0));
        // One slip makes the parser stumble several times in its line.
        if lines.insert(file.text[..span.range.start].lines().count()) {
            let mut mistake = Diagnostic::new(format!("invalid TOML: {}", error.message())).at(&span, "");
            if error.message().contains("escape") {
                mistake = mistake.help("write paths with `/`, or in single quotes");
            }
            context.report(mistake);
        }
    }
    Error::unless_empty(ErrorKind::Input, context.mistakes.take())?;
    let value = read(&Table::new(&context, Some(root.get_ref()), String::new(), 0..0));
    Error::unless_empty(ErrorKind::Input, context.mistakes.take())?;
    Ok(value)
}

impl Context {
    fn span(&self, range: Range<usize>) -> Span {
        let text = &self.file.text;
        Span {
            file: self.file.clone(),
            range: text.floor_char_boundary(range.start)..text.ceil_char_boundary(range.end),
        }
    }

    fn report(&self, mistake: Diagnostic) {
        let mut mistakes = self.mistakes.borrow_mut();
        if mistakes.len() < MAX_MISTAKES {
            mistakes.push(mistake);
        }
    }
}

/// A table, perhaps absent. When it is dropped, the keys that nobody asked for are reported.
pub(super) struct Table<'a> {
    context: &'a Context,
    entries: Option<&'a DeTable<'a>>,
    path: String,
    range: Range<usize>,
    asked: RefCell<Vec<&'a str>>,
}

/// The value of one key.
pub(super) struct Value<'a> {
    context: &'a Context,
    value: &'a Spanned<DeValue<'a>>,
    path: String,
}

impl<'a> Table<'a> {
    fn new(context: &'a Context, entries: Option<&'a DeTable<'a>>, path: String, range: Range<usize>) -> Self {
        Self { context, entries, path, range, asked: RefCell::default() }
    }

    fn path_of(&self, key: &str) -> String {
        if self.path.is_empty() { key.to_owned() } else { format!("{}.{key}", self.path) }
    }

    pub fn exists(&self) -> bool {
        self.entries.is_some()
    }

    pub fn span(&self) -> Span {
        self.context.span(self.range.clone())
    }

    pub fn report(&self, mistake: Diagnostic) {
        self.context.report(mistake);
    }

    pub fn get(&self, key: &'a str) -> Option<Value<'a>> {
        self.asked.borrow_mut().push(key);
        Some(Value { context: self.context, value: self.entries?.get(key)?, path: self.path_of(key) })
    }

    pub fn require(&self, key: &'a str, example: &str) -> Option<Value<'a>> {
        let value = self.get(key);
        if value.is_none() {
            let message = format!("`{}` is missing", self.path_of(key));
            let help = format!("add a line like `{key} = {example}`");
            self.report(Diagnostic::new(message).at(&self.span(), "").help(help));
        }
        value
    }

    pub fn table(&self, key: &'a str) -> Table<'a> {
        self.get(key).map_or_else(|| Table::new(self.context, None, self.path_of(key), 0..0), |value| value.table())
    }

    pub fn text(&self, key: &'a str) -> Option<String> {
        self.get(key)?.text()
    }

    pub fn parse<T: FromStr<Err = String>>(&self, key: &'a str) -> Option<T> {
        self.get(key)?.parse()
    }

    pub fn items(&self, key: &'a str) -> Vec<Value<'a>> {
        self.get(key).map(|value| value.items()).unwrap_or_default()
    }

    pub fn texts(&self, key: &'a str) -> Vec<String> {
        self.items(key).iter().filter_map(Value::text).collect()
    }

    /// Every entry of a table whose keys the user chooses, in the order of their names.
    pub fn all(&self) -> Vec<(&'a str, Span, Value<'a>)> {
        let mut keys: Vec<_> = self.entries.into_iter().flat_map(|entries| entries.keys()).collect();
        keys.sort_by_key(|key| key.get_ref());
        let entry = |key: &'a Spanned<toml::de::DeString<'a>>| {
            Some((&**key.get_ref(), self.context.span(key.span()), self.get(key.get_ref())?))
        };
        keys.into_iter().filter_map(entry).collect()
    }
}

impl Drop for Table<'_> {
    fn drop(&mut self) {
        let mut asked = self.asked.take();
        asked.sort_unstable();
        asked.dedup();
        for key in self.entries.into_iter().flat_map(|entries| entries.keys()) {
            if asked.binary_search(&&**key.get_ref()).is_err() {
                let message = format!("unknown key `{}`", self.path_of(key.get_ref()));
                let span = self.context.span(key.span());
                let mut help = suggest(key.get_ref(), &asked);
                if key.get_ref() == "variants" && !asked.contains(&"variant") {
                    // TOML puts a key that is added at the end of a file into the last table.
                    help += "; a set of variants is named at the top of cukiln.toml, above the first table";
                } else if nearest(key.get_ref(), asked.iter().copied()).is_none() {
                    help += "; if the key is newer than this cukiln, update cukiln";
                }
                self.report(Diagnostic::new(message).at(&span, "").help(help));
            }
        }
    }
}

impl<'a> Value<'a> {
    pub fn span(&self) -> Span {
        self.context.span(self.value.span())
    }

    /// Reports a mistake at this value.
    pub fn report(&self, mistake: Diagnostic) {
        self.context.report(mistake.at(&self.span(), ""));
    }

    /// Reports a mistake at this value, and gives `None` in place of what it should have been.
    pub fn reject<T>(&self, mistake: Diagnostic) -> Option<T> {
        self.report(mistake);
        None
    }

    fn expected<T>(&self, what: &str) -> Option<T> {
        let found = self.value.get_ref().type_str();
        self.reject(Diagnostic::new(format!("`{}` must be {what}, but its type is {found}", self.path)))
    }

    pub fn is_table(&self) -> bool {
        self.value.get_ref().is_table()
    }

    pub fn is_list(&self) -> bool {
        self.value.get_ref().is_array()
    }

    pub fn table(&self) -> Table<'a> {
        let entries = self.value.get_ref().as_table().or_else(|| self.expected("a table"));
        Table::new(self.context, entries, self.path.clone(), self.value.span())
    }

    /// A string, or a number exactly as it was written.
    pub fn text(&self) -> Option<String> {
        match self.value.get_ref() {
            DeValue::String(text) if text.contains('\0') => {
                self.reject(Diagnostic::new(format!("`{}` holds a NUL character", self.path)))
            }
            DeValue::String(text) => Some(text.to_string()),
            DeValue::Integer(_) | DeValue::Float(_) => Some(self.context.file.text[self.value.span()].to_owned()),
            _ => self.expected("a string"),
        }
    }

    pub fn boolean(&self) -> Option<bool> {
        self.value.get_ref().as_bool().or_else(|| self.expected("`true` or `false`"))
    }

    pub fn convert<T>(&self, convert: impl FnOnce(&str) -> Result<T, String>) -> Option<T> {
        match convert(&self.text()?) {
            Ok(value) => Some(value),
            Err(message) => self.reject(Diagnostic::new(message)),
        }
    }

    pub fn parse<T: FromStr<Err = String>>(&self) -> Option<T> {
        self.convert(str::parse)
    }

    /// One of a fixed set of words, in any letter case.
    pub fn choice(&self, what: &str, choices: &[&'static str]) -> Option<&'static str> {
        let text = self.text()?;
        let found = choices.iter().copied().find(|choice| choice.eq_ignore_ascii_case(text.trim()));
        found.or_else(|| self.reject(Diagnostic::new(format!("unknown {what} `{text}`")).help(suggest(&text, choices))))
    }

    /// The items of a list. A single value counts as a list of one.
    pub fn items(&self) -> Vec<Value<'a>> {
        let item = |value| Value { context: self.context, value, path: self.path.clone() };
        match self.value.get_ref().as_array() {
            Some(items) => items.iter().map(item).collect(),
            None => vec![item(self.value)],
        }
    }
}
