//! Reads the small text files that people write: settings, options files and the like.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use crate::error::{Diagnostic, Result, SourceFile, Span};

const MAX_FILE_BYTES: u64 = 4 << 20;

/// Reads a text file in UTF-8, or in the encoding that its byte order mark names.
pub(crate) fn read_text(path: &Path) -> Result<Arc<SourceFile>> {
    let mut bytes = Vec::new();
    fs_err::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| Diagnostic::new(error.to_string()).input())?;
    let name = path.strip_prefix(".").unwrap_or(path).display().to_string();
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(Diagnostic::new(format!("`{name}` is over the limit of 4 MiB for a config file"))
            .help("check that it is the right file")
            .input());
    }
    let (text, _, damaged) = encoding_rs::UTF_8.decode(&bytes);
    let file = Arc::new(SourceFile { name, text: text.into_owned() });
    if damaged && let Some(at) = file.text.find(char::REPLACEMENT_CHARACTER) {
        let span = Span { file: file.clone(), range: at..at + char::REPLACEMENT_CHARACTER.len_utf8() };
        let message = format!("`{}` is not valid UTF-8", file.name);
        return Err(Diagnostic::new(message).at(&span, "").help("save it as UTF-8").input());
    }
    Ok(file)
}
