//! One runner's view of the folders in which headers are sought. Each is listed once, so a search makes no system call.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::fingerprint::{ByStamp, Stamp};
use super::memo::Memo;
use crate::error::Result;
use crate::util::if_present;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    File,
    Folder,
    Link,
    Other,
}

/// The entries of a folder, with `.` and `..`.
pub(super) struct Listing {
    /// It has no link.
    path: PathBuf,
    /// `None` for a folder that may be passed through, but not listed.
    entries: Option<FxHashMap<String, Kind>>,
}

impl Listing {
    fn read(path: &Path) -> Result<Self> {
        let mut entries = FxHashMap::from_iter([".", ".."].map(|name| (name.to_owned(), Kind::Folder)));
        let listed = match if_present(fs_err::read_dir(path)) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                return Ok(Self { path: path.to_owned(), entries: None });
            }
            listed => listed?,
        };
        for entry in listed.into_iter().flatten() {
            let entry = entry?;
            let kind = match if_present(entry.file_type())? {
                Some(kind) if kind.is_file() => Kind::File,
                Some(kind) if kind.is_dir() => Kind::Folder,
                Some(kind) if kind.is_symlink() => Kind::Link,
                _ => Kind::Other,
            };
            entries.extend(entry.file_name().into_string().map(|name| (name, kind)));
        }
        Ok(Self { path: path.to_owned(), entries: Some(entries) })
    }

    /// What cannot be listed counts as a link, since only the system can say where it leads.
    fn kind(&self, name: &str) -> Option<Kind> {
        self.entries.as_ref().map_or(Some(Kind::Link), |entries| entries.get(name).copied())
    }

    /// The entries of a map whose keys may be names in this folder.
    pub fn among<'a, T>(&self, map: &'a FxHashMap<String, T>) -> Vec<(&'a String, &'a T)> {
        match &self.entries {
            Some(entries) if entries.len() < map.len() => {
                entries.keys().filter_map(|name| map.get_key_value(name)).collect()
            }
            _ => map.iter().filter(|(name, _)| self.kind(name).is_some()).collect(),
        }
    }

    /// The path without links of the file that has a name here, if there is one.
    pub fn file(&self, name: &str) -> Option<PathBuf> {
        match self.kind(name)? {
            Kind::File => Some(self.path.join(name)),
            Kind::Link => std::fs::canonicalize(self.path.join(name)).ok().filter(|real| real.is_file()),
            Kind::Folder | Kind::Other => None,
        }
    }
}

/// The listings that the runners of a process share.
pub(super) type KnownListings = Arc<ByStamp<Arc<Listing>>>;

/// The folders that have been listed so far.
pub(super) struct Folders {
    known: KnownListings,
    by_real_path: Memo<OsString, Arc<Listing>>,
    by_any_path: Memo<OsString, Option<Arc<Listing>>>,
}

impl Folders {
    pub fn new(known: KnownListings) -> Self {
        Self { known, by_real_path: Memo::default(), by_any_path: Memo::default() }
    }

    fn at_real_path(&self, path: PathBuf) -> Result<Arc<Listing>> {
        let read = || Ok(Arc::new(Listing::read(&path)?));
        self.by_real_path.get(path.clone().into(), || match Stamp::of(&path) {
            Ok(Some(stamp)) => self.known.get(&path, stamp, read),
            _ => read(),
        })
    }

    /// `None` if no folder can be reached there.
    pub fn at(&self, path: &Path) -> Result<Option<Arc<Listing>>> {
        self.by_any_path.get(path.into(), || {
            let real = match if_present(fs_err::canonicalize(path)) {
                // A compiler finds nothing behind a forbidden folder or a circle of links either.
                Err(error) if error.kind() == ErrorKind::PermissionDenied || path.is_symlink() => None,
                real => real?,
            };
            real.filter(|real| real.is_dir()).map(|real| self.at_real_path(real)).transpose()
        })
    }

    /// The folder that a relative path leads to.
    pub fn below(&self, start: &Arc<Listing>, path: &str) -> Result<Option<Arc<Listing>>> {
        let mut folder = start.clone();
        for name in path.split('/').filter(|name| !matches!(*name, "" | ".")) {
            let next = match folder.kind(name) {
                _ if name == ".." => Some(self.at_real_path(folder.path.parent().unwrap_or(&folder.path).to_owned())?),
                Some(Kind::Folder) => Some(self.at_real_path(folder.path.join(name))?),
                Some(Kind::Link) => self.at(&folder.path.join(name))?,
                _ => None,
            };
            let Some(next) = next else { return Ok(None) };
            folder = next;
        }
        Ok(Some(folder))
    }
}
