//! The store on this machine's disk.
//!
//! Every file starts with a checksum of its name and its bytes, so one that is damaged, cut or misplaced is a miss.
//! Builds hold a shared lock. Only who has it alone may remove anything at will; a running build evicts by `eviction`.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{PoisonError, RwLock};
use std::time::SystemTime;

use walkdir::os::unix::PermissionsExt as _;

use super::eviction::{Budget, StoredFile, Usage, remove_oldest};
use super::{Blob, BlobReader, Namespace, Retention, Store};
use crate::digest::Digest;
use crate::error::{Diagnostic, Result};
use crate::util::{cache_folder, env, if_present, lock_file, parse_size, remove_folder, write_atomic_with};

const DEFAULT_LIMIT: u64 = 20 << 30;
const CHECKSUM_BYTES: usize = blake3::OUT_LEN;
const ZSTD_LEVEL: i32 = 1;

/// The permission that marks a blob as intermediate: its owner may execute it. Unlike an extended attribute, it shows
/// in the listing that eviction makes anyway, and survives the archive in which a CI service keeps the cache.
const INTERMEDIATE_MARK: u32 = 0o100;

const BLOBS: &str = "blobs";
const RESULTS: &str = "steps";
const HISTORY: &str = "history";
const BUILDS: &str = "builds";

/// An open folder of blobs and records.
pub struct DiskStore {
    root: PathBuf,
    lock: fs_err::File,
    /// Whether it may be past its limit.
    grew: AtomicBool,
    /// Each write holds this for reading, so that closing waits for the writes that have begun.
    is_closed: RwLock<bool>,
    /// `None` unless a build has opened it.
    budget: Option<Budget>,
}

/// Writes to a file, and hashes what it writes.
struct ChecksumWriter<'a> {
    file: &'a mut fs_err::File,
    hasher: blake3::Hasher,
}

impl Write for ChecksumWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(bytes)?;
        self.hasher.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

fn folder_of(namespace: Namespace) -> &'static str {
    match namespace {
        Namespace::Results => RESULTS,
        Namespace::History => HISTORY,
    }
}

impl DiskStore {
    /// `CUKILN_CACHE_DIR`, or its default, with the layout's version.
    pub fn default_root() -> PathBuf {
        cache_folder("CUKILN_CACHE_DIR", "steps").join("steps-v1")
    }

    /// `CUKILN_CACHE_SIZE`, or its default.
    pub fn limit() -> Result<u64> {
        let Some(text) = env("CUKILN_CACHE_SIZE") else { return Ok(DEFAULT_LIMIT) };
        parse_size(&text).map_err(|why| Diagnostic::new(format!("CUKILN_CACHE_SIZE: {why}")).input())
    }

    pub fn at(root: &Path) -> Result<Self> {
        let lock = lock_file(&root.join("lock"))?;
        lock.lock_shared()?;
        Ok(Self {
            root: root.to_owned(),
            lock,
            grew: AtomicBool::new(false),
            is_closed: RwLock::new(false),
            budget: None,
        })
    }

    /// Opens it for a build, which keeps it within `limit`.
    pub fn for_build(root: &Path, limit: u64) -> Result<Self> {
        let store = Self::at(root)?;
        let budget = Budget::begin(&root.join(BUILDS), limit)?;
        Ok(Self { grew: budget.other_builds()?.one_was_killed.into(), budget: Some(budget), ..store })
    }

    /// Where running builds keep their steps' folders.
    pub fn scratch(&self) -> PathBuf {
        self.root.join("scratch")
    }

    fn path(&self, folder: &str, name: Digest) -> PathBuf {
        let name = name.to_string();
        self.root.join(format!("{folder}/{}/{}", &name[..2], &name[2..]))
    }

    /// Opens a file if there is one, and marks it as used.
    fn touch(&self, folder: &str, name: Digest) -> Result<Option<fs_err::File>> {
        let Some(file) = if_present(fs_err::File::open(self.path(folder, name)))? else { return Ok(None) };
        // Eviction goes by this time. Without the right to set it, the entry just looks older.
        let _ = file.file().set_modified(SystemTime::now());
        Ok(Some(file))
    }

    /// Opens a file and reads its checksum, which leaves it at the start of its content.
    fn open_content(&self, folder: &str, name: Digest) -> Result<Option<(fs_err::File, blake3::Hash)>> {
        let Some(mut file) = self.touch(folder, name)? else { return Ok(None) };
        let mut checksum = [0; CHECKSUM_BYTES];
        match if_present(file.read_exact(&mut checksum)) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
            read => Ok(read?.map(|()| (file, checksum.into()))),
        }
    }

    fn write(&self, folder: &str, name: Digest, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let is_closed = self.is_closed.read().unwrap_or_else(PoisonError::into_inner);
        if *is_closed {
            return Err(Diagnostic::new("the build has ended").failed());
        }
        self.grew.store(true, Ordering::Relaxed);
        let path = self.path(folder, name);
        if path.is_dir() {
            remove_folder(&path)?;
        }
        let mut bytes = 0;
        write_atomic_with(&path, |file| {
            file.seek(SeekFrom::Start(CHECKSUM_BYTES as u64))?;
            let mut writer = ChecksumWriter { file, hasher: blake3::Hasher::new_keyed(&name.0) };
            fill(&mut writer)?;
            let checksum = writer.hasher.finalize();
            bytes = file.stream_position()?;
            file.rewind()?;
            file.write_all(checksum.as_bytes())
        })?;
        self.budget.as_ref().map_or(Ok(()), |budget| budget.spend(bytes, || self.files()))
    }

    fn files(&self) -> Vec<StoredFile> {
        let describe = |entry: walkdir::DirEntry| {
            let metadata = entry.metadata().ok().filter(|metadata| metadata.is_file())?;
            let path = entry.into_path();
            let parent = path.parent()?;
            let name = format!("{}{}", parent.file_name()?.display(), path.file_name()?.display()).parse().ok();
            let is_blob = parent.parent()?.ends_with(BLOBS);
            let is_marked = is_blob && metadata.permissions().mode() & INTERMEDIATE_MARK != 0;
            // A step's history only orders the work and explains it.
            let is_intermediate = is_marked || parent.parent()?.ends_with(HISTORY);
            let retention = if is_intermediate { Retention::Intermediate } else { Retention::Object };
            let last_used = metadata.modified().ok()?;
            Some(StoredFile { last_used, bytes: metadata.len(), path, name, is_blob, retention })
        };
        let folders = [BLOBS, RESULTS, HISTORY].map(|folder| self.root.join(folder));
        folders.iter().flat_map(walkdir::WalkDir::new).flatten().filter_map(describe).collect()
    }

    pub fn usage(&self) -> Usage {
        let files = self.files();
        Usage { files: files.len(), bytes: files.iter().map(|file| file.bytes).sum() }
    }

    /// Brings it within its limit when a build has failed. Steps that are still running can add nothing afterwards.
    pub fn close(&self) -> Result<()> {
        *self.is_closed.write().unwrap_or_else(PoisonError::into_inner) = true;
        self.shrink()
    }

    /// Evicts what no other build may need, until the limit holds.
    fn shrink(&self) -> Result<()> {
        if let Some(budget) = &self.budget
            && self.grew.load(Ordering::Relaxed)
        {
            budget.evict(self.files(), budget.limit, false)?;
        }
        Ok(())
    }

    /// Brings it within its limit when all steps of a build have ended.
    pub fn settle(&self) -> Result<()> {
        if self.grew.load(Ordering::Relaxed) && self.prune(self.capacity())?.is_none() {
            self.shrink()?;
        }
        self.grew.store(false, Ordering::Relaxed);
        Ok(())
    }

    /// Removes the least recently used files until `limit` holds, and what killed builds left behind.
    ///
    /// Returns what was removed, or `None` if another build is using the store.
    pub fn prune(&self, limit: u64) -> Result<Option<Usage>> {
        self.lock.unlock()?;
        let removed = if self.lock.try_lock().is_ok() { Some(self.evict(limit)?) } else { None };
        self.lock.lock_shared()?;
        Ok(removed)
    }

    fn evict(&self, limit: u64) -> Result<Usage> {
        let removed =
            remove_oldest(self.files(), limit, |file| Ok(if_present(fs_err::remove_file(&file.path))?.is_some()))?;
        remove_folder(&self.scratch())?;
        Ok(removed)
    }
}

impl Store for DiskStore {
    fn contains(&self, blob: Blob) -> Result<bool> {
        let Some(file) = self.touch(BLOBS, blob.digest)? else { return Ok(false) };
        Ok(file.metadata()?.is_file())
    }

    fn open(&self, blob: Blob) -> Result<Option<BlobReader>> {
        let Some((mut file, checksum)) = self.open_content(BLOBS, blob.digest)? else { return Ok(None) };
        if blake3::Hasher::new_keyed(&blob.digest.0).update_reader(&mut file)?.finalize() != checksum {
            return Ok(None);
        }
        file.seek(SeekFrom::Start(CHECKSUM_BYTES as u64))?;
        Ok(Some(Box::new(zstd::Decoder::new(file)?)))
    }

    fn insert(&self, blob: Blob, content: &mut dyn Read) -> Result<()> {
        self.write(BLOBS, blob.digest, |file| {
            let mut encoder = zstd::Encoder::new(file, ZSTD_LEVEL)?;
            encoder.set_pledged_src_size(Some(blob.size))?;
            io::copy(content, &mut encoder)?;
            encoder.finish()?.flush()
        })
    }

    fn insert_compressed(&self, blob: Blob, compressed: &[u8]) -> Result<()> {
        self.write(BLOBS, blob.digest, |file| file.write_all(compressed))
    }

    fn record(&self, namespace: Namespace, key: Digest) -> Result<Option<Vec<u8>>> {
        let Some((mut file, checksum)) = self.open_content(folder_of(namespace), key)? else { return Ok(None) };
        let mut record = Vec::new();
        file.read_to_end(&mut record)?;
        Ok((blake3::keyed_hash(&key.0, &record) == checksum).then_some(record))
    }

    fn insert_record(&self, namespace: Namespace, key: Digest, record: &[u8]) -> Result<()> {
        self.write(folder_of(namespace), key, |file| file.write_all(record))
    }

    fn capacity(&self) -> u64 {
        self.budget.as_ref().map_or(u64::MAX, |budget| budget.limit)
    }

    fn set_retention(&self, blob: Blob, retention: Retention) {
        let path = self.path(BLOBS, blob.digest);
        let Ok(metadata) = fs_err::metadata(&path) else { return };
        let mode = match retention {
            Retention::Object => metadata.permissions().mode() & !INTERMEDIATE_MARK,
            Retention::Intermediate => metadata.permissions().mode() | INTERMEDIATE_MARK,
        };
        // Without the right to mark it, the blob is only evicted out of turn.
        let _ = fs_err::set_permissions(path, PermissionsExt::from_mode(mode));
    }

    fn hold(&self, blob: Digest) {
        if let Some(budget) = &self.budget {
            budget.hold(blob);
        }
    }

    fn release(&self, blob: Digest) {
        if let Some(budget) = &self.budget {
            budget.release(blob);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::run::Cache;
    use crate::util::write_atomic;

    const TEXT: &str = "some content";

    fn blob() -> Blob {
        Blob { digest: Digest::of(TEXT), size: TEXT.len() as u64 }
    }

    fn content(store: &DiskStore) -> Option<String> {
        store.open(blob()).unwrap().map(|reader| io::read_to_string(reader).unwrap())
    }

    #[test]
    fn damage_is_a_miss_and_a_file_that_cannot_be_read_is_an_error() {
        let folder = tempfile::tempdir().unwrap();
        let store = DiskStore::at(folder.path()).unwrap();
        let path = store.path(BLOBS, blob().digest);
        assert!(!store.contains(blob()).unwrap());
        store.insert(blob(), &mut TEXT.as_bytes()).unwrap();
        assert_eq!(content(&store).as_deref(), Some(TEXT));

        let stored = fs_err::read(&path).unwrap();
        for length in [0, 10, stored.len() - 1] {
            fs_err::write(&path, &stored[..length]).unwrap();
            assert!(store.contains(blob()).unwrap());
            assert_eq!(content(&store), None);
        }
        fs_err::remove_file(&path).unwrap();
        fs_err::os::unix::fs::symlink(&path, &path).unwrap();
        assert!(store.contains(blob()).is_err() && store.open(blob()).is_err());
    }

    #[test]
    fn content_that_arrives_compressed_in_several_frames_reads_back() {
        let folder = tempfile::tempdir().unwrap();
        let store = DiskStore::at(folder.path()).unwrap();
        let frames = TEXT.as_bytes().chunks(5).flat_map(|part| zstd::bulk::compress(part, 9).unwrap());
        store.insert_compressed(blob(), &Vec::from_iter(frames)).unwrap();
        assert_eq!(content(&store).as_deref(), Some(TEXT));
    }

    /// Puts a blob of about a kilobyte that cannot be compressed.
    fn put(cache: &Cache, seed: usize) -> Blob {
        cache.put(&Vec::from_iter((0..32).flat_map(|part| Digest::of(format!("{seed} {part}")).0))).unwrap()
    }

    #[test]
    fn a_build_holds_the_limit_and_keeps_what_it_still_needs() {
        let folder = tempfile::tempdir().unwrap();
        let store = Arc::new(DiskStore::for_build(folder.path(), 5000).unwrap());
        let cache = Cache::new(store.clone());
        let needed = put(&cache, 0);
        for seed in 1..20 {
            let scope = cache.with_own_lease();
            let newest = put(&scope, seed);
            assert!(store.usage().bytes <= 5000 && store.contains(newest).unwrap());
        }
        assert!(store.contains(needed).unwrap());

        let all_needed: Vec<_> = (20..30).map(|seed| put(&cache, seed)).collect();
        assert!(all_needed.iter().all(|blob| store.contains(*blob).unwrap()));
        store.settle().unwrap();
        assert!(store.usage().bytes <= 5000);
    }

    #[test]
    fn a_step_that_outlives_a_failed_build_adds_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let store = Arc::new(DiskStore::for_build(folder.path(), 1).unwrap());
        let cache = Cache::new(store.clone());
        put(&cache, 0);
        store.close().unwrap();
        assert!(cache.put(b"late").is_err());
        assert_eq!(store.usage().files, 0);
    }

    #[test]
    fn what_another_build_may_need_stays_and_a_killed_one_is_cleared_up_after() {
        let folder = tempfile::tempdir().unwrap();
        let open = |limit| Arc::new(DiskStore::for_build(folder.path(), limit).unwrap());
        let running = open(u64::MAX);
        let old = put(&Cache::new(running.clone()), 0);
        std::fs::File::open(running.path(BLOBS, old.digest)).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        let used = put(&Cache::new(running.clone()), 1);

        let small = open(1);
        put(&Cache::new(small.clone()), 2);
        small.settle().unwrap();
        assert!(running.contains(used).unwrap() && !running.contains(old).unwrap());

        drop((running, small));
        fs_err::write(folder.path().join(BUILDS).join("killed"), "1").unwrap();
        let next = open(1);
        next.settle().unwrap();
        assert_eq!(next.usage().files, 0);
    }

    #[test]
    fn a_record_under_another_key_is_a_miss() {
        let folder = tempfile::tempdir().unwrap();
        let store = DiskStore::at(folder.path()).unwrap();
        let [key, other] = ["key", "other"].map(Digest::of);
        store.insert_record(Namespace::Results, key, b"record").unwrap();
        assert_eq!(store.record(Namespace::Results, key).unwrap().unwrap(), b"record");
        assert_eq!(store.record(Namespace::History, key).unwrap(), None);
        write_atomic(&store.path(RESULTS, other), fs_err::read(store.path(RESULTS, key)).unwrap()).unwrap();
        assert_eq!(store.record(Namespace::Results, other).unwrap(), None);
    }

    #[test]
    fn files_of_the_first_release_are_read_and_evicted_first() {
        let folder = tempfile::tempdir().unwrap();
        let name = blob().digest.to_string();
        let path = folder.path().join(format!("blobs/{}/{}", &name[..2], &name[2..]));
        let packed = zstd::bulk::compress(TEXT.as_bytes(), 1).unwrap();
        write_atomic(&path, [blake3::keyed_hash(&blob().digest.0, &packed).as_bytes(), &packed[..]].concat()).unwrap();
        let store = DiskStore::at(folder.path()).unwrap();
        assert_eq!(content(&store).as_deref(), Some(TEXT));

        std::fs::File::open(&path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        store.insert_record(Namespace::Results, Digest::of("new"), b"record").unwrap();
        assert_eq!(store.prune(store.usage().bytes - 1).unwrap().unwrap().files, 1);
        assert!(!path.exists());
    }
}
