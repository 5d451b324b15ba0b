//! One result as a remote cache holds it.
//!
//! Its record is an `ActionResult`, which names compressed content: a description as JSON, and each blob under its local
//! digest. So a server that evicts knows what belongs together. No name in a record or a description is ever a path.

use bazel_remote_apis::build::bazel::remote::execution::v2::ActionResult;
use serde::{Deserialize, Serialize};

use super::content::{CasDigest, Content, LARGEST_FILE, LARGEST_TEXT, Scratch};
use super::fault::{Answer, Fault, FaultKind};
use crate::digest::Digest;
use crate::run::{Blob, Cache, Lookup, Output};

/// The description's name in a record.
const DESCRIPTION: &str = "description";

#[derive(Serialize, Deserialize)]
struct Description {
    /// It shows up a record that is in the wrong place.
    key: Digest,
    result: Output,
}

pub(super) struct Entry {
    pub record: ActionResult,
    pub result: Output,
}

/// An entry with all that its record names.
pub(super) struct Packed {
    pub record: ActionResult,
    pub contents: Vec<Content>,
}

fn malformed() -> Fault {
    FaultKind::Damaged.because("it gave a record that is not the one asked for")
}

fn digest_in(record: &ActionResult, name: &str) -> Answer<CasDigest> {
    let file = record.output_files.iter().find(|file| file.path == name).ok_or_else(malformed)?;
    CasDigest::parse(file.digest.as_ref())
}

impl Entry {
    /// Compresses a result of the local cache. This blocks.
    pub fn pack(key: Digest, result: &Output, cache: &Cache, scratch: &Scratch) -> Answer<Packed> {
        let mut described = result.clone();
        // To a reader the result comes from this cache, which need not learn of the writer's other servers.
        described.provenance.servers.clear();
        let json = serde_json::to_vec(&Description { key, result: described }).map_err(std::io::Error::from)?;
        let description = Content::new(scratch.compress(&*json)?);
        let mut record = ActionResult { output_files: vec![description.as_output(DESCRIPTION)], ..Default::default() };
        let mut contents = vec![description];
        for blob in result.blobs() {
            let content = Content::new(scratch.compress(cache.open(blob)?)?);
            record.output_files.push(content.as_output(blob.digest));
            contents.push(content);
        }
        Ok(Packed { record, contents })
    }

    pub fn description_in(record: &ActionResult) -> Answer<CasDigest> {
        digest_in(record, DESCRIPTION)
    }

    /// Fails unless it could be a result of what was looked for.
    pub fn read(record: ActionResult, description: &Content, lookup: &Lookup, scratch: &Scratch) -> Answer<Self> {
        let json = scratch.decompress(&description.bytes, LARGEST_TEXT)?;
        let Description { key, result } = serde_json::from_slice(&json).map_err(|_| malformed())?;
        let is_expected = key == lookup.key.digest()
            && lookup.allows(&result)
            && result.provenance.is_plausible()
            && result.blobs().iter().all(|blob| blob.size <= LARGEST_FILE)
            && result.provenance.lists().iter().map(|list| list.size).sum::<u64>() <= LARGEST_TEXT;
        if is_expected { Ok(Self { record, result }) } else { Err(malformed()) }
    }

    /// Where all of its blobs are.
    pub fn contents(&self) -> Answer<Vec<CasDigest>> {
        self.result.blobs().into_iter().map(|blob| self.content_of(blob)).collect()
    }

    /// Where one of its blobs is, compressed.
    pub fn content_of(&self, blob: Blob) -> Answer<CasDigest> {
        digest_in(&self.record, &blob.digest.to_string())
    }
}
