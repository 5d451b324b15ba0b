//! Hashes of files that the cache does not own: sources, headers and tools.

use std::ffi::OsString;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use rustc_hash::FxHashMap;

use crate::digest::Digest;
use crate::error::{Diagnostic, Error, Result};
use crate::util::{if_present, locked, write_atomic};

/// Stands in a key for a file that does not exist.
pub(super) const ABSENT: Digest = Digest([0; 32]);

/// The length of a digest as text.
const DIGEST_DIGITS: usize = 64;

/// A file's `ctime`. The order of the fields makes a later time the greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct ChangeTime {
    seconds: i64,
    nanoseconds: i64,
}

/// A file's change time, which no program can set back, with its inode and size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Stamp {
    changed: ChangeTime,
    inode: u64,
    size: u64,
}

impl Stamp {
    /// `None` if there is no such file.
    pub fn of(path: &Path) -> Result<Option<Self>> {
        let Some(meta) = if_present(fs_err::metadata(path))? else { return Ok(None) };
        let changed = ChangeTime { seconds: meta.ctime(), nanoseconds: meta.ctime_nsec() };
        Ok(Some(Self { changed, inode: meta.ino(), size: meta.len() }))
    }

    /// Whether the file changed between `start` and now. A time in the future is another machine's clock, not an edit.
    pub fn changed_since(self, start: Self) -> bool {
        self.changed > start.changed && self.changed.seconds <= now() + 1
    }

    /// Whether any further edit will change it. A second edit within one tick of the clock would not.
    fn is_settled(self) -> bool {
        self.changed.seconds < now() - 1
    }
}

fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs() as i64)
}

pub(crate) fn edited(path: &Path) -> Error {
    Diagnostic::new(format!("`{}` changed during the build", path.display()))
        .help("run the build again; finished steps are kept")
        .failed()
}

/// A digest and then its own hash, so that a damaged note is not believed.
fn sealed(digest: Digest) -> String {
    format!("{digest}{}", Digest::of(digest))
}

/// The digest that an earlier build noted for a tool.
fn read_note(note: &Path) -> Option<Digest> {
    let text = fs_err::read_to_string(note).ok()?;
    let digest = text.get(..DIGEST_DIGITS)?.parse().ok()?;
    if sealed(digest) == text { Some(digest) } else { None }
}

/// A file as it stood when it was hashed.
#[derive(Clone, Copy)]
struct Hashed {
    stamp: Stamp,
    digest: Digest,
}

/// What has been read from files or folders, by their paths. Each value holds for as long as its stamp does.
pub(super) struct ByStamp<T>(Mutex<FxHashMap<OsString, (Stamp, T)>>);

impl<T> Default for ByStamp<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> ByStamp<T> {
    pub fn get<E>(&self, path: &Path, stamp: Stamp, read: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        if let Some((_, value)) = locked(&self.0).get(path.as_os_str()).filter(|(known, _)| *known == stamp) {
            return Ok(value.clone());
        }
        let is_settled = stamp.is_settled();
        let value = read()?;
        if is_settled {
            locked(&self.0).insert(path.into(), (stamp, value.clone()));
        }
        Ok(value)
    }
}

/// The hashes that outlast a runner.
pub(super) struct KnownHashes {
    /// Those that this process has taken. So the calls of one command read torch's headers once between them.
    in_memory: ByStamp<Digest>,
    /// The folder that keeps the hashes of tools between builds.
    of_tools: PathBuf,
}

impl KnownHashes {
    pub fn new(of_tools: PathBuf) -> Arc<Self> {
        Arc::new(Self { in_memory: ByStamp::default(), of_tools })
    }
}

/// Each file is hashed once by a runner, so that all of its steps see one version.
pub(crate) struct Fingerprints {
    /// `None` for a file that was not there.
    seen: Mutex<FxHashMap<OsString, Option<Hashed>>>,
    known: Arc<KnownHashes>,
}

impl Fingerprints {
    pub(super) fn new(known: Arc<KnownHashes>) -> Self {
        Self { seen: Mutex::default(), known }
    }

    fn hashed(&self, path: &Path, hash: impl FnOnce(Stamp) -> io::Result<Digest>) -> Result<Option<Hashed>> {
        if let Some(seen) = locked(&self.seen).get(path.as_os_str()) {
            return Ok(*seen);
        }
        let found = match Stamp::of(path)? {
            // A device or a pipe has no size, and reading it might never end.
            Some(stamp) if stamp.size == 0 && !path.is_dir() => Some(Hashed { stamp, digest: Digest::of([]) }),
            Some(stamp) => if_present(self.known.in_memory.get(path, stamp, || hash(stamp)))?
                .map(|digest| Hashed { stamp, digest }),
            None => None,
        };
        Ok(*locked(&self.seen).entry(path.into()).or_insert(found))
    }

    /// A source or header, which each process reads afresh. `None` if there is no such file.
    pub fn source(&self, path: &Path) -> Result<Option<Digest>> {
        Ok(self.hashed(path, |_| Digest::of_file(path))?.map(|file| file.digest))
    }

    /// A program or library, which is too large to read at every build and is known again by its stamp.
    pub fn tool(&self, path: &Path) -> Result<Option<Digest>> {
        let hash = |stamp: Stamp| {
            let note = self.known.of_tools.join(Digest::of(format!("{path:?}{stamp:?}")).to_string());
            if let Some(digest) = read_note(&note) {
                return Ok(digest);
            }
            let is_settled = stamp.is_settled();
            let digest = Digest::of_file(path)?;
            if is_settled {
                let _ = write_atomic(&note, sealed(digest));
            }
            Ok(digest)
        };
        Ok(self.hashed(path, hash)?.map(|file| file.digest))
    }

    /// Fails if a file is not the one that was hashed, or has changed since a step began.
    pub(super) fn check_unchanged(&self, path: &Path, start: Stamp) -> Result<()> {
        let hashed = self.hashed(path, |_| Digest::of_file(path))?.map(|file| file.stamp);
        match Stamp::of(path)? {
            Some(stamp) if Some(stamp) == hashed && !stamp.changed_since(start) => Ok(()),
            _ => Err(edited(path)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_device_is_not_read() {
        let fingerprints = Fingerprints::new(KnownHashes::new("/nonexistent".into()));
        assert_eq!(fingerprints.source(Path::new("/dev/zero")).unwrap(), Some(Digest::of([])));
    }

    #[test]
    fn a_file_must_be_the_one_that_was_hashed_and_older_than_the_step() {
        let folder = tempfile::tempdir().unwrap();
        let fingerprints = Fingerprints::new(KnownHashes::new(folder.path().join("tools")));
        let path = folder.path().join("a.h");
        let step_start = |seconds| Stamp { changed: ChangeTime { seconds, nanoseconds: 0 }, inode: 0, size: 0 };
        fs_err::write(&path, "1").unwrap();
        assert!(fingerprints.check_unchanged(&path, step_start(now() + 5)).is_ok());
        assert!(fingerprints.check_unchanged(&path, step_start(now() - 5)).is_err());
        fs_err::write(&path, "22").unwrap();
        assert!(fingerprints.check_unchanged(&path, step_start(now() + 5)).is_err());
    }
}
