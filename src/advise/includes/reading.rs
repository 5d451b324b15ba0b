//! What the preprocessor shows of a compile: the files that it read, and the project's own code after expansion.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use memchr::memmem;

use super::headers::{TENSOR, weight_of};
use super::names::OTHER_SPELLINGS;
use crate::advise::workbench::Compile;
use crate::nvcc::LineMarker;

/// The C headers to which the C++ library adds overloads. Without `math.h`, `abs(0.5)` still compiles, and is 0.
const OVERLOADING: [&str; 2] = ["math.h", "stdlib.h"];

/// The header that the rest of an `#include` names.
pub(super) fn header_name(rest: &str) -> Option<&str> {
    let name = rest.trim_start().strip_prefix(['<', '"'])?;
    name.split_once(['>', '"']).map(|(name, _)| name)
}

/// The project's own code, in a form that neither moved lines nor respelt aliases change.
#[derive(Default)]
pub(super) struct OwnCode {
    /// A hash of all tokens but the numbers.
    shape: blake3::Hasher,
    /// Each number, with the line that it stands on.
    numbers: Vec<(i64, u32)>,
}

impl OwnCode {
    fn add(&mut self, text: &str, line: u32) {
        let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
        for piece in text.split_inclusive(|c| !is_word(c)) {
            let word = piece.trim_end_matches(|c| !is_word(c));
            if let Ok(number) = word.parse() {
                self.numbers.push((number, line));
            } else if !["torch", "at", "std"].contains(&word) {
                let other = OTHER_SPELLINGS.iter().find(|(alias, _)| *alias == word);
                self.shape.update(other.and_then(|(_, other)| other.rsplit(':').next()).unwrap_or(word).as_bytes());
            }
            self.shape.update(piece[word.len()..].trim().as_bytes());
        }
    }

    /// Whether the two differ in nothing but what `__LINE__` gives.
    pub fn equals(&self, other: &Self) -> bool {
        let is_same = |(&(a, a_line), &(b, b_line)): (&(i64, u32), &(i64, u32))| {
            a == b || a.wrapping_sub(b) == i64::from(a_line) - i64::from(b_line)
        };
        self.shape.finalize() == other.shape.finalize()
            && self.numbers.len() == other.numbers.len()
            && self.numbers.iter().zip(&other.numbers).all(is_same)
    }
}

/// What one preprocessed text holds.
#[derive(Default)]
pub(super) struct Reading {
    /// How many lines of code it has.
    pub lines: usize,
    /// The files that it read and that a patch may change.
    pub files: BTreeSet<String>,
    /// Each `#include` in those that was obeyed, as the file and the header, in order.
    pub includes: Vec<(String, String)>,
    /// The header whose `#include` in the source leads to the first heavy one.
    pub way_to_heavy: Option<String>,
    pub has_python: bool,
    /// The files that tell pybind11 how to convert some type.
    pub with_type_casters: BTreeSet<String>,
    /// The headers of [`OVERLOADING`] that it read.
    pub overloading: BTreeSet<&'static str>,
    /// Those among them that came with a heavy header, and that overload a name in the project's code.
    pub needed_overloading: BTreeSet<&'static str>,
    /// The folder that holds torch's headers.
    pub torch_headers: Option<PathBuf>,
    pub own_code: OwnCode,
}

/// What a file is to a compile.
#[derive(Clone, Copy, Default)]
struct Role<'a> {
    /// Whether it lies in the project, be it generated or in a submodule.
    is_in_project: bool,
    /// Its path there, if a patch may change it.
    own_path: Option<&'a str>,
    /// Which of [`OVERLOADING`] it is, if a heavy header may have brought it.
    overloading: Option<&'static str>,
}

impl Reading {
    /// Reads a text that has kept its `#include` lines.
    pub fn of(text: &[u8], compile: &Compile) -> Self {
        let mut reading = Self::default();
        let (mut roles, caster) = (HashMap::new(), memmem::Finder::new("type_caster<"));
        let (mut path, mut role, mut number, mut last_in_source) = (&b""[..], Role::default(), 0u32, None);
        let (mut overloaded, mut own_words) = (Vec::new(), HashSet::new());
        for line in text.split(|byte| *byte == b'\n') {
            if let Some(marker) = LineMarker::parse(line) {
                (path, number) = (marker.path, marker.line);
                role = *roles.entry(path).or_insert_with(|| reading.add_file(&marker.unescaped_path(), compile));
                continue;
            }
            number = number.saturating_add(1);
            reading.lines += usize::from(!line.is_empty());
            if caster.find(line).is_some() {
                reading.with_type_casters.insert(String::from_utf8_lossy(path).into_owned());
            }
            let imported = || line.trim_ascii().strip_prefix(b"using std::")?.strip_suffix(b";");
            overloaded.extend(role.overloading.and_then(|header| Some((header, imported()?))));
            if !role.is_in_project {
                continue;
            }
            let code = String::from_utf8_lossy(line);
            match (code.strip_prefix("#include").and_then(header_name), role.own_path) {
                (Some(header), Some(file)) => {
                    if file == compile.source {
                        last_in_source = Some(header.to_owned());
                    }
                    if reading.way_to_heavy.is_none() && weight_of(header).is_some() {
                        reading.way_to_heavy.clone_from(&last_in_source);
                    }
                    reading.includes.push((file.to_owned(), header.to_owned()));
                }
                (Some(_), None) => {}
                (None, _) => {
                    reading.own_code.add(&code, number);
                    own_words.extend(line.split(|byte| !byte.is_ascii_alphanumeric() && !b"_:".contains(byte)));
                }
            }
        }
        // A name that follows `std::` is one word with it, and does not count.
        let words: HashSet<_> = own_words
            .into_iter()
            .filter(|word| !word.starts_with(b"std::"))
            .flat_map(|word| word.split(|byte| *byte == b':'))
            .collect();
        let needed = overloaded.into_iter().filter(|(_, name)| words.contains(name));
        reading.needed_overloading = needed.map(|(header, _)| header).collect();
        reading
    }

    /// Notes a file that was read.
    fn add_file<'a>(&mut self, path: &str, compile: &'a Compile) -> Role<'a> {
        self.has_python |= path.ends_with("/Python.h");
        if let Some(folder) = path.strip_suffix(TENSOR) {
            self.torch_headers = compile.real(folder).canonicalize().ok();
        }
        let overloading =
            OVERLOADING.into_iter().find(|name| path.contains("/c++/") && Path::new(path).ends_with(name));
        self.overloading.extend(overloading);
        let is_after_heavy = self.includes.iter().any(|(_, header)| weight_of(header).is_some());
        let in_project = compile.in_project(path);
        let own_path = in_project.as_deref().and_then(|path| compile.files.editable(path));
        self.files.extend(own_path.map(String::from));
        Role { is_in_project: in_project.is_some(), own_path, overloading: overloading.filter(|_| is_after_heavy) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn own_code_may_differ_only_in_aliases_and_line_numbers() {
        let code = |text: &str, line| {
            let mut code = OwnCode::default();
            code.add(text, line);
            code
        };
        let before = code("torch::Tensor é = check(torch::kFloat32, 256, \"a.cu:\" \"12\");", 12);
        assert!(before.equals(&code("at::Tensor é = check(at::kFloat, 256, \"a.cu:\" \"14\");", 14)));
        assert!(!before.equals(&code("at::Tensor é = check(at::kDouble, 256, \"a.cu:\" \"14\");", 14)));
        assert!(!before.equals(&code("at::Tensor é = check(at::kFloat, 128, \"a.cu:\" \"14\");", 14)));
    }
}
