//! Writes edits as a unified diff, for `git apply` and `patch -p1`.

use std::path::Path;

use crate::advise::project_files::ProjectFiles;
use crate::advise::workbench::Edits;
use crate::error::{Diagnostic, Result};

/// How a patch begins. Both programs pass over it, and cukiln knows by it a file that it may replace.
pub(crate) const PATCH_HEADING: &str = "Lighter includes, from `cukiln advise`.\n\n";

fn diff_of_file(path: &str, old: &[u8], new: &[u8]) -> Result<Vec<u8>, git2::Error> {
    let (name, mut options) = (Some(Path::new(path)), git2::DiffOptions::new());
    let diff = git2::Patch::from_buffers(old, name, new, name, Some(options.force_text(true)))?.to_buf()?;
    // With a line `diff --git`, git would take the paths from the top of the repository, and skip those outside the
    // folder in which it runs. A project may lie anywhere in its repository.
    let mut lines = diff.split_inclusive(|byte| *byte == b'\n').skip_while(|line| !line.starts_with(b"--- "));
    let mut patch = Vec::new();
    for name in lines.by_ref().take(2) {
        // A tab tells both programs where a name with spaces ends.
        patch.extend([name.trim_ascii_end(), if path.contains(' ') { b"\t\n" } else { b"\n" }].concat());
    }
    patch.extend(lines.flatten());
    Ok(patch)
}

/// The patch, whose paths start at the project's folder.
pub(in crate::advise) fn patch(files: &ProjectFiles, edits: &Edits) -> Result<Vec<u8>> {
    let mut patch = if edits.is_empty() { Vec::new() } else { PATCH_HEADING.into() };
    for (path, text) in edits {
        let failed =
            |error: git2::Error| Diagnostic::new(format!("cannot write the patch of {path}: {error}")).failed();
        patch.extend(diff_of_file(path, &files.texts[path], text).map_err(failed)?);
    }
    Ok(patch)
}
