//! Moves a project's text to the same physical lines, however long the framework's headers before it are.
//!
//! The IR names a lambda's type after its physical line in the preprocessed text, so a longer header of torch's would
//! change it. Empty lines before a line marker mean nothing to the compiler, because the marker sets the line anew.

use crate::nvcc::line_marker::{LineMarker, Move};

/// After a header of the framework, the text goes on at a multiple of this many lines. torch has under half as many.
const STRIDE: usize = 1 << 20;
/// The padding stops at this line. A text that needs more is compared as it then stands.
const MOST_LINES: usize = 64 * STRIDE;

/// The text with empty lines added wherever it goes on after a header from one of the framework's `folders`.
pub(super) fn padded(text: &[u8], folders: &[String]) -> Vec<u8> {
    let is_framework = |path: &[u8]| folders.iter().any(|folder| path.starts_with(folder.as_bytes()));
    let mut padded = Vec::with_capacity(text.len());
    let mut lines = 0;
    // How many files are open from the outermost header of the framework inwards.
    let mut depth = 0_usize;
    // Where the last marker starts in `padded`, if nothing but markers and empty lines have followed such a header.
    let mut gap = None;
    // A raw string may hold lines that look like markers, and must stay as it is.
    let mut directives = crate::run::c_directives(text).map(|directive| directive.span.start).peekable();
    let mut start = 0;
    for line in text.split_inclusive(|byte| *byte == b'\n') {
        while directives.next_if(|at| *at < start).is_some() {}
        match directives.next_if_eq(&start).and_then(|_| LineMarker::parse(line)) {
            Some(LineMarker { movement: Move::Enter, path, .. }) if depth > 0 || is_framework(path) => {
                depth += 1;
                gap = None;
            }
            Some(LineMarker { movement: Move::Leave, .. }) if depth > 0 => {
                depth -= 1;
                gap = (depth == 0).then_some(padded.len());
            }
            Some(_) => gap = gap.map(|_| padded.len()),
            None if line.trim_ascii().is_empty() => {}
            None => {
                if let Some(at) = gap.take().filter(|_| lines < MOST_LINES) {
                    let missing = STRIDE - lines % STRIDE;
                    padded.splice(at..at, vec![b'\n'; missing]);
                    lines += missing;
                }
            }
        }
        padded.extend_from_slice(line);
        lines += 1;
        start += line.len();
    }
    padded
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pad(text: &str) -> String {
        String::from_utf8(padded(text.as_bytes(), &["torch/".to_owned()])).unwrap()
    }

    #[test]
    fn the_text_after_a_framework_starts_on_one_line() {
        let short = "# 1 \"torch/a.h\" 1 3\nint a;\n# 2 \"k.cu\" 2\n\nint own;\n";
        let long = "# 1 \"torch/a.h\" 1 3\n# 1 \"std\" 1 3\nint s;\n# 2 \"torch/a.h\" 2 3\nint a;\n# 2 \"k.cu\" 2\n\
                    # 1 \"torch/b.h\" 1 3\nint b;\n# 3 \"k.cu\" 2\nint own;\n";
        for (text, end) in [(short, "\n\n# 2 \"k.cu\" 2\n\nint own;\n"), (long, "\n\n# 3 \"k.cu\" 2\nint own;\n")] {
            let padded = pad(text);
            assert_eq!(padded.lines().position(|line| line == "int own;"), Some(STRIDE));
            assert!(padded.ends_with(end));
            assert!(padded.lines().filter(|line| !line.is_empty()).eq(text.lines().filter(|line| !line.is_empty())));
        }
    }

    #[test]
    fn other_headers_and_raw_strings_get_no_padding() {
        for text in [
            "# 1 \"own.h\" 1\nint a;\n# 2 \"k.cu\" 2\nint own;\n",
            "auto text = R\"(\n# 1 \"torch/a.h\" 1\n# 2 \"k.cu\" 2\nint own;\n)\";\n",
        ] {
            assert_eq!(pad(text), text);
        }
    }
}
