//! One build's access to a store: files, texts and JSON in, and the same out.
//!
//! A result counts as cached if its blobs exist. Their content is verified only when it is used, which may be too late
//! for the step that used it. Then the cache turns [wary](Cache::is_wary), and the build can be run again.

use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::lease::Lease;
use super::store::{Blob, BlobReader, Namespace, Retention, Store};
use crate::digest::Digest;
use crate::error::{Diagnostic, Result};

/// A handle on a store. Its clones share their state, and no blob that they put or find is evicted while one is left.
#[derive(Clone)]
pub(crate) struct Cache {
    store: Arc<dyn Store>,
    is_wary: Arc<AtomicBool>,
    lease: Arc<Lease>,
    /// That of the blobs which this handle adds.
    retention: Retention,
}

impl Cache {
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self { lease: Lease::new(&store), store, is_wary: Arc::default(), retention: Retention::Object }
    }

    /// A handle for work that ends before the build does. What only it has met may then be evicted.
    pub(super) fn with_own_lease(&self) -> Self {
        Self { lease: Lease::new(&self.store), ..self.clone() }
    }

    /// A handle whose new blobs are evicted before any object.
    pub(super) fn for_intermediates(&self) -> Self {
        Self { retention: Retention::Intermediate, ..self.clone() }
    }

    /// Holds a blob that another handle has added as an intermediate one, and that has turned out to be a result.
    pub(super) fn adopt(&self, blob: Blob) {
        self.hold(blob);
        self.store.set_retention(blob, self.retention);
    }

    /// The bytes beyond which its store evicts.
    pub(super) fn capacity(&self) -> u64 {
        self.store.capacity()
    }

    /// Keeps a blob that another handle has met.
    pub(super) fn hold(&self, blob: Blob) {
        self.lease.hold(blob);
    }

    /// Whether a blob was missing or damaged when it was needed. From then on, each one is verified before it counts.
    pub fn is_wary(&self) -> bool {
        self.is_wary.load(Ordering::Relaxed)
    }

    pub fn contains(&self, blob: Blob) -> Result<bool> {
        self.hold(blob);
        if self.is_wary() { Ok(self.store.open(blob)?.is_some()) } else { self.store.contains(blob) }
    }

    /// The caller vouches that the content is that of the blob.
    fn put_content(&self, blob: Blob, mut content: impl Read) -> Result<Blob> {
        self.put_by(blob, || self.store.insert(blob, &mut content))
    }

    /// Like [`Self::put_content`], for content that is compressed with zstd.
    pub(super) fn put_compressed(&self, blob: Blob, compressed: &[u8]) -> Result<Blob> {
        self.put_by(blob, || self.store.insert_compressed(blob, compressed))
    }

    fn put_by(&self, blob: Blob, insert: impl FnOnce() -> Result<()>) -> Result<Blob> {
        if !self.contains(blob)? {
            insert()?;
            if self.retention == Retention::Intermediate {
                self.store.set_retention(blob, self.retention);
            }
        }
        Ok(blob)
    }

    pub fn put(&self, bytes: &[u8]) -> Result<Blob> {
        self.put_content(Blob::of(bytes), bytes)
    }

    pub fn put_file(&self, path: &Path) -> Result<Blob> {
        let file = fs_err::File::open(path)?;
        self.put_content(Blob { digest: Digest::of_file(path)?, size: file.metadata()?.len() }, file)
    }

    pub fn put_json(&self, value: &impl Serialize) -> Result<Blob> {
        self.put(&serde_json::to_vec(value)?)
    }

    fn try_open(&self, blob: Blob) -> Result<Option<BlobReader>> {
        let content = self.store.open(blob)?;
        self.is_wary.fetch_or(content.is_none(), Ordering::Relaxed);
        Ok(content)
    }

    /// The content of a blob that a step of this build gave.
    pub fn open(&self, blob: Blob) -> Result<BlobReader> {
        self.try_open(blob)?.ok_or_else(|| {
            let message = format!("the cached file {} was damaged or removed during the build", blob.digest.short());
            Diagnostic::new(message).help("run the build again").failed()
        })
    }

    /// All of a blob at once, for a reader that must jump about in it.
    pub fn bytes(&self, blob: Blob) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(blob.size as usize);
        self.open(blob)?.read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    pub fn text(&self, blob: Blob) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes(blob)?).into_owned())
    }

    pub fn json<T: DeserializeOwned>(&self, blob: Blob) -> Result<T> {
        Ok(serde_json::from_slice(&self.bytes(blob)?)?)
    }

    /// Like [`Self::json`], for a blob whose loss is only a miss.
    pub(super) fn json_if_present<T: DeserializeOwned>(&self, blob: Blob) -> Result<Option<T>> {
        self.hold(blob);
        let content = if self.store.contains(blob)? { self.try_open(blob)? } else { None };
        let Some(content) = content else { return Ok(None) };
        Ok(Some(serde_json::from_str(&io::read_to_string(content)?)?))
    }

    /// Writes a copy, never a link, so that nothing done to the file reaches the store.
    pub fn copy_to(&self, blob: Blob, path: &Path) -> Result<()> {
        let mut content = io::BufReader::with_capacity(1 << 17, self.open(blob)?);
        io::copy(&mut content, &mut fs_err::File::create(path)?)?;
        Ok(())
    }

    /// A record that another version wrote in another form is a miss.
    pub(super) fn record<T: DeserializeOwned>(&self, namespace: Namespace, key: Digest) -> Result<Option<T>> {
        Ok(self.store.record(namespace, key)?.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
    }

    pub(super) fn put_record(&self, namespace: Namespace, key: Digest, record: &impl Serialize) -> Result<()> {
        self.store.insert_record(namespace, key, &serde_json::to_vec(record)?)
    }
}
