//! Reads files that hold more options: nvcc's `--options-file`, and gcc's `@FILE`.

use std::path::Path;

use super::flag::NvccFlag;
use super::table::NvccOption;
use crate::text_file::read_text;

/// A command line that names more files than this is taken to be a circle.
const MOST_FILES: usize = 64;

/// An options file that cannot be read.
#[derive(Debug)]
pub(crate) struct OptionsFileError {
    /// As the flag spells it.
    pub path: String,
    pub why: String,
}

impl std::fmt::Display for OptionsFileError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "cannot read the options file `{}`: {}", self.path, self.why)
    }
}

/// The words of an options file's text, quoted as for a shell.
pub(crate) fn split_options(text: &str) -> Result<Vec<String>, String> {
    shlex::split(&text.replace('\r', "")).ok_or_else(|| "it has an unclosed quote".to_owned())
}

/// The words of an options file, or why it cannot be read.
pub(crate) fn read_options_file(path: &Path) -> Result<Vec<String>, String> {
    split_options(&read_text(path).map_err(|error| error.summary())?.text)
}

/// Replaces each `--options-file` among some flags by the flags in its files. `read` gives the words of one file.
pub(crate) fn expand_options_files(
    flags: Vec<NvccFlag>,
    mut read: impl FnMut(&str) -> Result<Vec<String>, String>,
) -> Result<Vec<NvccFlag>, OptionsFileError> {
    // The next flag is the last.
    let mut pending: Vec<_> = flags.into_iter().rev().collect();
    let mut expanded = Vec::new();
    let mut files = 0;
    while let Some(flag) = pending.pop() {
        let Some(paths) = flag.value().filter(|_| flag.is(NvccOption::OptionsFile)) else {
            expanded.push(flag);
            continue;
        };
        for path in paths.split(',').rev() {
            files += 1;
            let words = if files > MOST_FILES {
                Err("options files name each other in a circle".to_owned())
            } else {
                read(path)
            };
            let words = words.map_err(|why| OptionsFileError { path: path.to_owned(), why })?;
            pending.extend(NvccFlag::parse(words).into_iter().rev());
        }
    }
    Ok(expanded)
}
