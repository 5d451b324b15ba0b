//! Values that both config files hold: paths in the project, capability lists and flags.

use super::reader::Value;
use super::{Condition, VariantSpec};
use crate::capability::{Capability, Entry, Images, split_list};
use crate::error::{Diagnostic, Span};
use crate::util::plain_parts;

/// A capability list as it was declared, with the place of each entry.
#[derive(Clone, Debug)]
pub struct Declared {
    entries: Vec<DeclaredEntry>,
}

#[derive(Clone, Debug)]
struct DeclaredEntry {
    entry: Entry,
    span: Span,
}

impl Declared {
    /// The images that the list stands for.
    pub fn images(&self) -> Images {
        self.entries.iter().map(|declared| declared.entry).collect()
    }

    pub(crate) fn span_of(&self, capability: Capability) -> Option<&Span> {
        let same =
            |c: Capability| (c.device.canonical(), c.suffix) == (capability.device.canonical(), capability.suffix);
        self.entries.iter().find(|declared| same(declared.entry.capability)).map(|declared| &declared.span)
    }

    pub(super) fn read(value: &Value) -> Option<Self> {
        let mut entries = Vec::new();
        let mut tokens = 0;
        for item in value.items() {
            let text = item.text()?;
            for token in split_list(&text) {
                tokens += 1;
                match token.parse::<Entry>() {
                    Ok(entry) => entries.push(DeclaredEntry { entry, span: item.span() }),
                    Err(message) => item.report(Diagnostic::new(message)),
                }
            }
        }
        if tokens == 0 {
            return value.reject(
                Diagnostic::new("the capability list is empty").help("name a capability, or leave the key out"),
            );
        }
        Some(Self { entries })
    }
}

/// A path from the project's folder, with `/` between its parts and no `.` or `..`. The folder itself is `.`.
pub fn project_path(text: &str) -> Result<String, String> {
    let outside = || format!("`{text}` is outside the project; use a path from its folder, or link to it there");
    if text.starts_with(['/', '\\']) {
        return Err(outside());
    }
    if text.contains(char::is_control) {
        return Err(format!(
            "{text:?} holds a control character; write paths with `/`, since `\\` starts an escape in TOML"
        ));
    }
    let parts = plain_parts(text.split(['/', '\\'])).ok_or_else(outside)?;
    Ok(if parts.is_empty() { ".".to_owned() } else { parts.join("/") })
}

/// A compiler flag and where it was written.
#[derive(Clone, Debug)]
pub struct Flag {
    /// One argument, as the compiler gets it.
    pub text: String,
    pub(crate) span: Option<Span>,
    /// `None` if every variant gets it.
    pub(crate) condition: Option<Condition>,
}

/// The texts of those flags that a variant gets.
pub(crate) fn flags_for<'a>(flags: impl IntoIterator<Item = &'a Flag>, spec: &VariantSpec) -> Vec<String> {
    let holds = |flag: &&Flag| flag.condition.as_ref().is_none_or(|condition| condition.holds_for(spec));
    flags.into_iter().filter(holds).map(|flag| flag.text.clone()).collect()
}

impl From<String> for Flag {
    fn from(text: String) -> Self {
        Self { text, span: None, condition: None }
    }
}

/// Marks an item that CMake splits into several flags.
const CMAKE_SHELL: &str = "SHELL:";

/// Reads flags. An item of a list is one flag; a lone string, or an item after `SHELL:`, is split as a shell would.
pub(super) fn flags(value: Option<Value>) -> Vec<Flag> {
    let Some(value) = value else { return Vec::new() };
    let split = |text: &str| shlex::split(text).ok_or_else(|| format!("`{text}` has an unclosed quote"));
    let mut flags = Vec::new();
    for item in value.items() {
        let words = item.convert(|text| match text.strip_prefix(CMAKE_SHELL) {
            Some(line) => split(line),
            None if value.is_list() => Ok(vec![text.to_owned()]),
            None => split(text),
        });
        for text in words.into_iter().flatten().filter(|word| !word.is_empty()) {
            flags.push(Flag { span: Some(item.span()), ..text.into() });
        }
    }
    flags
}
