//! Paths that lead out of the project, such as that of an installed toolkit.

use std::path::{Path, PathBuf};

/// A path on this machine, as written in a file in `base`.
pub(super) fn machine_path(base: &Path, text: &str) -> PathBuf {
    let text = text.replace('\\', "/");
    let path = match (text.strip_prefix("~/"), dirs::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => base.join(text),
    };
    std::path::absolute(&path).unwrap_or(path)
}
