//! The lines by which the preprocessor says where each part of its output came from.

use std::ops::Range;

use crate::run::c_directives;

/// Whether every compiler spells a path between quotes as it is.
pub(super) fn needs_no_escape(path: &str) -> bool {
    path.chars().all(|c| (' '..='~').contains(&c) && !matches!(c, '"' | '\\'))
}

/// How a marker changes the file that is being read.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Move {
    /// It enters an included file.
    Enter,
    /// It returns to the file that included the present one.
    Leave,
    /// It stays in the present file.
    Stay,
}

/// A line of the form `# LINE "PATH" FLAGS`.
pub(crate) struct LineMarker<'a> {
    /// The number that the next line has in its file.
    pub line: u32,
    /// With a backslash before each quote and backslash.
    pub path: &'a [u8],
    /// Where in the line the path starts.
    pub path_start: usize,
    pub movement: Move,
    pub is_system_header: bool,
}

impl<'a> LineMarker<'a> {
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let rest = line.strip_prefix(b"# ").filter(|rest| rest.first().is_some_and(u8::is_ascii_digit))?;
        let digits = rest.iter().take_while(|byte| byte.is_ascii_digit());
        let number = digits.fold(0u32, |number, digit| number.saturating_mul(10).saturating_add((digit - b'0').into()));
        let (path_start, close) = (memchr::memchr(b'"', line)? + 1, memchr::memrchr(b'"', line)?);
        let flags = line[close + 1..].trim_ascii_start();
        let movement = match flags.first() {
            Some(b'1') => Move::Enter,
            Some(b'2') => Move::Leave,
            _ => Move::Stay,
        };
        Some(Self {
            line: number,
            path: line.get(path_start..close)?,
            path_start,
            movement,
            is_system_header: flags.contains(&b'3'),
        })
    }

    /// Each marker of a text, with its place. A raw string may hold lines that only look like one.
    pub fn all_in(text: &'a [u8]) -> impl Iterator<Item = (Range<usize>, Self)> {
        c_directives(text).filter_map(|directive| Some((directive.span.clone(), Self::parse(&text[directive.span])?)))
    }

    /// The path as the file system knows it.
    pub fn unescaped_path(&self) -> String {
        String::from_utf8_lossy(self.path).replace("\\\"", "\"").replace("\\\\", "\\")
    }
}
