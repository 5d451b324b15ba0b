//! Keeps the store on disk within its limit while a build fills it.
//!
//! The least recently used files go first, but an intermediate file counts as a day older than it is. The blobs that
//! this build holds stay, and so do its records. Of another running build only the start is known, so all that has
//! been used since then stays.

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use rustc_hash::FxHashMap;
use serde::Serialize;
use tempfile::NamedTempFile;

use super::Retention;
use crate::digest::Digest;
use crate::error::Result;
use crate::util::{at_path, if_present, locked};

/// An eviction frees this part of the limit beyond what it must, since it has to list every file.
const SLACK_DIVISOR: u64 = 16;

/// How much older an intermediate file counts. A build then never loses its objects to its own later intermediate
/// files, and objects that nobody asks for still make way for those.
const INTERMEDIATE_HANDICAP: Duration = Duration::from_secs(24 * 60 * 60);

/// How much a store holds.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Usage {
    pub files: usize,
    pub bytes: u64,
}

/// A file of the store.
pub(super) struct StoredFile {
    pub last_used: SystemTime,
    pub bytes: u64,
    pub path: PathBuf,
    /// A temporary file has none.
    pub name: Option<Digest>,
    pub is_blob: bool,
    pub retention: Retention,
}

impl StoredFile {
    /// The least goes first.
    fn rank(&self) -> (Option<SystemTime>, u64, &Path) {
        let handicap = match self.retention {
            Retention::Object => Duration::ZERO,
            Retention::Intermediate => INTERMEDIATE_HANDICAP,
        };
        (self.last_used.checked_sub(handicap), self.bytes, &self.path)
    }
}

/// Offers files to `remove`, the least recently used first, until `limit` holds. It says whether it removed one.
///
/// An intermediate file that must stay for now passes the limit, so that no object goes in its place.
pub(super) fn remove_oldest(
    mut files: Vec<StoredFile>,
    limit: u64,
    mut remove: impl FnMut(&StoredFile) -> Result<bool>,
) -> Result<Usage> {
    files.sort_by(|a, b| a.rank().cmp(&b.rank()));
    let mut counted: u64 = files.iter().map(|file| file.bytes).sum();
    let mut removed = Usage::default();
    for file in files {
        if counted <= limit {
            break;
        }
        let was_removed = remove(&file)?;
        if was_removed {
            removed.files += 1;
            removed.bytes += file.bytes;
        }
        if was_removed || file.retention == Retention::Intermediate {
            counted -= file.bytes;
        }
    }
    Ok(removed)
}

/// One running build's part in a store's limit.
pub(super) struct Budget {
    pub limit: u64,
    /// Locked while the build runs, and empty until it is locked. One that is neither was left by a killed build.
    marker: NamedTempFile,
    folder: PathBuf,
    start: SystemTime,
    /// How often each blob is held.
    held: Mutex<FxHashMap<Digest, usize>>,
    /// The bytes that may be written before the store is listed again.
    allowance: Mutex<u64>,
}

/// What the markers of other builds say.
#[derive(Default)]
pub(super) struct OtherBuilds {
    earliest_start: Option<SystemTime>,
    pub one_was_killed: bool,
}

impl Budget {
    /// Makes this build known to the others, by a file in `folder`.
    pub fn begin(folder: &Path, limit: u64) -> Result<Self> {
        fs_err::create_dir_all(folder)?;
        let readable_by_all = Permissions::from_mode(0o644);
        let mut marker =
            tempfile::Builder::new().permissions(readable_by_all).tempfile_in(folder).map_err(at_path(folder))?;
        marker.as_file().lock()?;
        writeln!(marker, "{}", std::process::id())?;
        let start = marker.as_file().metadata()?.modified()?;
        Ok(Self { limit, marker, folder: folder.to_owned(), start, held: Mutex::default(), allowance: Mutex::new(0) })
    }

    pub fn hold(&self, blob: Digest) {
        *locked(&self.held).entry(blob).or_default() += 1;
    }

    pub fn release(&self, blob: Digest) {
        let mut held = locked(&self.held);
        if let Some(count @ 2..) = held.remove(&blob) {
            held.insert(blob, count - 1);
        }
    }

    /// Reads the other builds' markers, and removes those of builds that have ended.
    pub fn other_builds(&self) -> Result<OtherBuilds> {
        let mut others = OtherBuilds::default();
        for entry in fs_err::read_dir(&self.folder)? {
            let path = entry?.path();
            if path.file_name() == self.marker.path().file_name() {
                continue;
            }
            let Some(metadata) = if_present(fs_err::metadata(&path))? else { continue };
            if metadata.len() == 0 {
                continue;
            }
            if std::fs::File::open(&path).is_ok_and(|marker| marker.try_lock_shared().is_ok()) {
                // If it is another user's and must stay, each build prunes, which is only slower.
                let _ = fs_err::remove_file(&path);
                others.one_was_killed = true;
            } else {
                let start = metadata.modified()?;
                others.earliest_start = Some(others.earliest_start.map_or(start, |earlier| earlier.min(start)));
            }
        }
        Ok(others)
    }

    /// Counts a file that was written, and evicts if the store may now be past its limit.
    pub fn spend(&self, bytes: u64, list: impl FnOnce() -> Vec<StoredFile>) -> Result<()> {
        let mut allowance = locked(&self.allowance);
        if let Some(left) = allowance.checked_sub(bytes) {
            *allowance = left;
            return Ok(());
        }
        let files = list();
        let mut used: u64 = files.iter().map(|file| file.bytes).sum();
        let slack = self.limit / SLACK_DIVISOR;
        if used > self.limit {
            used -= self.evict(files, self.limit - slack, true)?.bytes;
        }
        // What the build needs may be more than the limit.
        *allowance = self.limit.checked_sub(used).unwrap_or(slack);
        Ok(())
    }

    /// Removes files until `limit` holds, as far as no other build may need them, nor this one if it `goes_on`.
    pub fn evict(&self, files: Vec<StoredFile>, limit: u64, goes_on: bool) -> Result<Usage> {
        let others = self.other_builds()?;
        remove_oldest(files, limit, |file| {
            // A file without a name is still being written.
            let Some(name) = file.name else { return Ok(false) };
            // This stays locked until the file is gone, so that a blob which is held and then found stays.
            let held = locked(&self.held);
            let Some(metadata) = if_present(fs_err::metadata(&file.path))? else { return Ok(false) };
            let last_used = metadata.modified()?;
            let is_needed_here =
                goes_on && if file.is_blob { held.contains_key(&name) } else { last_used >= self.start };
            if is_needed_here || others.earliest_start.is_some_and(|start| last_used >= start) {
                return Ok(false);
            }
            if_present(fs_err::remove_file(&file.path))?;
            Ok(true)
        })
    }
}
