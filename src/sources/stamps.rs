//! How a project's files stood when they were hashed. Some are read again later, and must then still be the same.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::error::Result;
use crate::run::{Stamp, edited};

/// The stamps of some files, by their absolute paths. A file that was absent has `None`.
#[derive(Default)]
pub(crate) struct Stamps(HashMap<PathBuf, Option<Stamp>>);

impl Stamps {
    /// It is taken before the files are read, so that no edit falls between the two.
    pub fn take(files: impl IntoIterator<Item = PathBuf>) -> Result<Self> {
        let stamps = files.into_iter().map(|path| Stamp::of(&path).map(|stamp| (path, stamp)));
        stamps.collect::<Result<_>>().map(Self)
    }

    /// A file that has no stamp here is not known to have changed.
    pub fn has_changed(&self, path: &Path) -> bool {
        self.0.get(path).is_some_and(|stamp| Stamp::of(path).ok() != Some(*stamp))
    }

    /// Fails if one of some files has changed.
    pub fn check(&self, files: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<()> {
        match files.into_iter().find(|path| self.has_changed(path.as_ref())) {
            Some(path) => Err(edited(path.as_ref())),
            None => Ok(()),
        }
    }

    /// Fails if any file has changed.
    pub fn check_all(&self) -> Result<()> {
        self.check(self.0.keys())
    }
}
