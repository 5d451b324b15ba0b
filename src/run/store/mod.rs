//! Where a cache keeps its bytes: blobs by their content, and small records by their keys.

mod disk;
mod eviction;
#[cfg(test)]
mod memory;

use std::io::Read;

pub(crate) use disk::DiskStore;
#[cfg(test)]
pub(super) use memory::MemoryStore;
use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::error::Result;

/// Names a file by its content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Blob {
    pub digest: Digest,
    pub size: u64,
}

impl Blob {
    /// The name that some bytes have in any store.
    pub(super) fn of(bytes: &[u8]) -> Self {
        Self { digest: Digest::of(bytes), size: bytes.len() as u64 }
    }
}

/// The kinds of record. Each has keys of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Namespace {
    /// What steps gave, by their keys.
    Results,
    /// What steps took when they last ran, by their names.
    History,
}

/// What a blob is to a build, which decides how soon it is evicted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Retention {
    /// What a source was compiled to. A build that has it needs none of the files on the way to it.
    Object,
    /// A file on the way to an object, or one that is made from objects.
    Intermediate,
}

/// The content of a blob, as a stream.
pub(crate) type BlobReader = Box<dyn Read + Send>;

/// Keeps blobs and records.
///
/// A lookup has three answers. `Ok(Some(_))` is a hit. `Ok(None)` is a miss, which damaged content is too. `Err(_)`
/// says that the store could not be asked, and must never be taken for a miss.
pub(crate) trait Store: Send + Sync {
    /// Whether it has a blob, as far as that shows without reading the content.
    fn contains(&self, blob: Blob) -> Result<bool>;

    /// A blob's content, once that has been verified.
    fn open(&self, blob: Blob) -> Result<Option<BlobReader>>;

    /// Adds a blob, or replaces it.
    fn insert(&self, blob: Blob, content: &mut dyn Read) -> Result<()>;

    /// Like [`Self::insert`], for content that is compressed with zstd.
    fn insert_compressed(&self, blob: Blob, compressed: &[u8]) -> Result<()> {
        self.insert(blob, &mut zstd::Decoder::new(compressed)?)
    }

    /// A record, once it has been verified.
    fn record(&self, namespace: Namespace, key: Digest) -> Result<Option<Vec<u8>>>;

    /// Adds a record, or replaces it.
    fn insert_record(&self, namespace: Namespace, key: Digest, record: &[u8]) -> Result<()>;

    /// The bytes beyond which it evicts.
    fn capacity(&self) -> u64 {
        u64::MAX
    }

    /// Says what a blob is. One of which nothing was said counts as an object.
    fn set_retention(&self, _blob: Blob, _retention: Retention) {}

    /// Keeps a blob from eviction, whether it is there yet or not, until it has been released as often as held.
    fn hold(&self, _blob: Digest) {}

    /// Undoes one [`Self::hold`].
    fn release(&self, _blob: Digest) {}
}
