//! Takes the names of folders out of a text that is compared, so that a project may move, as pip's does at each run.
//!
//! The IR names the file of each function, by the text's line markers. Only those are changed. `__FILE__` has already
//! become a string, so a path that device code holds still shows in the IR.

use memchr::memmem;
use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::nvcc::line_marker::{LineMarker, needs_no_escape};

/// The built-in functions that read the markers, and the names of equal length that replace them.
const BUILT_INS: [(&str, &str); 2] =
    [("__builtin_FILE", "__cukiln_FILE_"), ("__builtin_source_location", "__cukiln_source_location_")];

/// Absolute folders, each of which is named by its number in the list.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Relocation(Vec<String>);

fn placeholder(number: usize) -> String {
    format!("/.cukiln/{number}/")
}

impl Relocation {
    /// A folder whose name a marker would spell with escapes stays as it is.
    pub fn of<'a>(folders: impl Iterator<Item = &'a str>) -> Self {
        let folders = folders.filter(|folder| folder.starts_with('/') && needs_no_escape(folder));
        Self(folders.map(|folder| format!("{}/", folder.trim_end_matches('/'))).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The number of the innermost folder that holds a path.
    fn folder_of(&self, path: &[u8]) -> Option<usize> {
        let holding = (0..self.0.len()).rev().filter(|number| path.starts_with(self.0[*number].as_bytes()));
        holding.max_by_key(|number| self.0[*number].len())
    }

    pub fn holds(&self, path: &str) -> bool {
        self.folder_of(path.as_bytes()).is_some()
    }

    /// A path as the compared text names it.
    pub fn path(&self, path: &str) -> String {
        let relocated = |number| path.replacen(&self.0[number], &placeholder(number), 1);
        self.folder_of(path.as_bytes()).map_or_else(|| path.to_owned(), relocated)
    }

    /// Defines what replaces the [`BUILT_INS`].
    ///
    /// Each gives a hash of the real folders, and is no constant. So code that depends on one has another IR, or none.
    fn definitions(&self) -> String {
        let start = "inline __attribute__((device)) __attribute__((host)) const";
        let body = format!("() {{ return \"{}\"; }}", Digest::of_parts(&self.0));
        format!("{start} char* {}{body} {start} void* {}{body}\n", BUILT_INS[0].1, BUILT_INS[1].1)
    }

    /// A preprocessed text without the folders in its markers.
    pub fn text(&self, text: Vec<u8>) -> Vec<u8> {
        if self.is_empty() {
            return text;
        }
        let mut relocated = Vec::with_capacity(text.len());
        let mut copied = 0;
        for (span, marker) in LineMarker::all_in(&text) {
            if let Some(number) = self.folder_of(marker.path) {
                let start = span.start + marker.path_start;
                relocated.extend_from_slice(&text[copied..start]);
                relocated.extend_from_slice(placeholder(number).as_bytes());
                copied = start + self.0[number].len();
            }
        }
        relocated.extend_from_slice(&text[copied..]);

        for (built_in, replacement) in BUILT_INS {
            for at in Vec::from_iter(memmem::find_iter(&relocated, built_in)) {
                relocated[at..at + built_in.len()].copy_from_slice(replacement.as_bytes());
            }
        }
        // The first line names the source, and a further marker follows it.
        let second_line = memchr::memchr(b'\n', &relocated).map_or(0, |end| end + 1);
        relocated.splice(second_line..second_line, self.definitions().into_bytes());
        relocated
    }

    /// Puts the folders back into what `cicc` wrote or printed of such a text.
    pub fn undo(&self, text: &str) -> String {
        let restore = |text: String, (number, folder): (usize, &String)| text.replace(&placeholder(number), folder);
        self.0.iter().enumerate().fold(text.to_owned(), restore)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_markers_lose_their_folders_and_the_innermost_counts() {
        let relocation = Relocation::of(["/p/src", "inc", "/p/", "/p/src"].into_iter());
        let body = "# 1 \"/p/inc/a.h\" 1\nauto a = \"/p/inc/a.h\", b = R\"(\n# 1 \"/p/b\"\n)\";\n# 1 \"/p2/c.h\" 1\n";
        let text = String::from_utf8(relocation.text(format!("# 0 \"/p/src/k.cu\"\n{body}").into())).unwrap();
        let expected = body.replacen("/p/", "/.cukiln/1/", 1);
        assert_eq!(text, format!("# 0 \"/.cukiln/0/k.cu\"\n{}{expected}", relocation.definitions()));
        assert!(relocation.undo(&text).ends_with(body));
        assert_eq!(relocation.path("/p/src/k.cu"), "/.cukiln/0/k.cu");
    }
}
