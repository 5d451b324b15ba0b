//! What the preprocessor shows of a compile: the files that it read, and the project's own code after expansion.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;

use memchr::memmem;

use super::headers::{TENSOR, weight_of};
use super::names::OTHER_SPELLINGS;
use crate::advise::workbench::Compile;
use crate::nvcc::LineMarker;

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
    /// The folder that holds torch's headers.
    pub torch_headers: Option<PathBuf>,
    pub own_code: OwnCode,
}

impl Reading {
    /// Reads a text that has kept its `#include` lines.
    pub fn of(text: &[u8], compile: &Compile) -> Self {
        let mut reading = Self::default();
        let (mut own_files, caster) = (HashMap::new(), memmem::Finder::new("type_caster<"));
        let (mut path, mut own_file, mut number, mut last_in_source) = (&b""[..], None, 0u32, None);
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', text) {
            let line = &text[std::mem::replace(&mut start, end + 1)..end];
            if let Some(marker) = LineMarker::parse(line) {
                (path, number) = (marker.path, marker.line);
                own_file =
                    *own_files.entry(path).or_insert_with(|| reading.add_file(&marker.unescaped_path(), compile));
                continue;
            }
            number = number.saturating_add(1);
            reading.lines += usize::from(!line.is_empty());
            if caster.find(line).is_some() {
                reading.with_type_casters.insert(String::from_utf8_lossy(path).into_owned());
            }
            let Some(file) = own_file else { continue };
            let line = String::from_utf8_lossy(line);
            let Some(header) = line.strip_prefix("#include").and_then(header_name) else {
                reading.own_code.add(&line, number);
                continue;
            };
            if file == compile.source {
                last_in_source = Some(header.to_owned());
            }
            if reading.way_to_heavy.is_none() && weight_of(header).is_some() {
                reading.way_to_heavy.clone_from(&last_in_source);
            }
            reading.includes.push((file.to_owned(), header.to_owned()));
        }
        reading
    }

    /// Notes a file that was read, and gives its path in the project if a patch may change it.
    fn add_file<'a>(&mut self, path: &str, compile: &'a Compile) -> Option<&'a str> {
        self.has_python |= path.ends_with("/Python.h");
        if let Some(folder) = path.strip_suffix(TENSOR) {
            self.torch_headers = compile.real(folder).canonicalize().ok();
        }
        let own = compile.own_file(path);
        self.files.extend(own.map(String::from));
        own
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
