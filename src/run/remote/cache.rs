//! The cache behind the local one.
//!
//! One key may have many results, which differ in the files that they read. A list of them would lose entries to two
//! writers, and grow with each commit. So a record holds one result, and the others lie along a *chain*. The first
//! address comes from the key. If the result there does not hold on this machine, the next address comes from how the
//! files that it read stand here. Machines with other sources so go other ways, and a chain is mostly two long.
//!
//! Two writers can meet only at a free address. The store keeps the first, or else the last. Each reads its chain again
//! a moment later, and the one that does not find its result goes on to the next address.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bazel_remote_apis::build::bazel::remote::execution::v2::ActionResult;
use futures::future::try_join_all;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio_util::task::TaskTracker;

use super::backlog::{Backlog, Waiting};
use super::content::{CasDigest, Content, wrong_bytes};
use super::entry::{Entry, Packed};
use super::fault::{Answer, Fault, FaultKind, unless_missing};
use super::remote_store::{IfPresent, RemoteStore};
use super::service::Service;
use crate::digest::Digest;
use crate::run::action_cache::ActionCache;
use crate::run::locks::Locks;
use crate::run::{Blob, Cache, Lookup, Output};
use crate::util::locked;

/// Part of every address. Raise it when entries change their form.
const FORMAT: &str = "cukiln remote cache 1";
/// A chain grows by one for each level of headers that the results before it did not read.
const LONGEST_CHAIN: usize = 32;
/// Longer than another writer takes from finding an address free to writing there.
const SETTLING_TIME: Duration = Duration::from_secs(1);
const MOST_WRITES: usize = 8;
/// Writing is given up when more results than this could not be read back.
const MOST_LOST_WRITES: usize = 10;
const FETCHES_AT_ONCE: usize = 64;
const UPLOADS_AT_ONCE: usize = 16;

/// What one address of a chain holds.
enum Link {
    Free,
    /// With how the files that its result read stand on this machine.
    Taken {
        entry: Box<Entry>,
        states: Vec<Digest>,
    },
}

/// Where a walk along a chain has ended.
enum ChainEnd {
    /// At a result that holds on this machine.
    Found { address: Digest, entry: Box<Entry> },
    /// Where this machine's result belongs.
    Free { address: Digest, if_present: IfPresent },
}

/// How this build has met a result.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    Fetched,
    Local,
}

pub(in crate::run) struct RemoteCache {
    /// Marks the results that it gives.
    id: Digest,
    store: Arc<dyn RemoteStore>,
    reading: Service,
    /// `None` where it is only read.
    writing: Option<Service>,
    /// By [`identity`].
    met: Mutex<HashMap<Digest, Origin>>,
    /// The addresses whose entries the store has lost in part, or damaged. A writer replaces them.
    losses: Mutex<HashSet<Digest>>,
    /// By the digest of a blob that is being fetched, or of a key whose chain is being extended.
    locks: Locks,
    fetches: Semaphore,
    uploads: Semaphore,
    /// Apart from `uploads`, so that a record does not wait for the content of all others.
    records: Semaphore,
    writers: TaskTracker,
    backlog: Backlog,
    lost_writes: AtomicUsize,
}

/// A result, and all that its upload needs.
struct Upload {
    lookup: Lookup,
    result: Output,
    results: Arc<ActionCache>,
    /// It keeps the result's blobs from eviction.
    cache: Cache,
    waiting: Waiting,
}

/// Tells apart the results of all keys.
fn identity(lookup: &Lookup, result: &Output) -> Digest {
    Digest::of_parts([lookup.key.digest()].into_iter().chain(result.provenance.recorded_states()))
}

impl RemoteCache {
    pub(super) fn new(id: Digest, store: Arc<dyn RemoteStore>, reading: Service, writing: Option<Service>) -> Self {
        Self {
            id,
            store,
            reading,
            writing,
            met: Mutex::default(),
            losses: Mutex::default(),
            locks: Locks::default(),
            fetches: Semaphore::new(FETCHES_AT_ONCE),
            uploads: Semaphore::new(UPLOADS_AT_ONCE),
            records: Semaphore::new(UPLOADS_AT_ONCE),
            writers: TaskTracker::new(),
            backlog: Backlog::default(),
            lost_writes: 0.into(),
        }
    }

    /// A result that holds on this machine, with its files now in `cache`. A fault is reported, and is a miss.
    pub async fn fetch(&self, lookup: &Lookup, results: &Arc<ActionCache>, cache: &Cache) -> Option<Output> {
        let _turn = self.fetches.acquire().await;
        let fetch = async {
            let ChainEnd::Found { address, entry } = self.walk(lookup, results).await? else { return Ok(None) };
            let fetched = self.fetch_blobs(&entry, entry.result.files.values().copied().collect(), cache).await;
            Ok(self.unless_lost(address, fetched)?.map(|()| entry.result))
        };
        let mut result = self.reading.attend(fetch).await??;
        result.provenance.servers = [self.id].into();
        locked(&self.met).insert(identity(lookup, &result), Origin::Fetched);
        Some(result)
    }

    /// Whether a result of the local cache got there from this one, in this build.
    pub fn has_given(&self, lookup: &Lookup, result: &Output) -> bool {
        locked(&self.met).get(&identity(lookup, result)) == Some(&Origin::Fetched)
    }

    /// Uploads a result in the background, if this cache is written and lacks it.
    pub fn share(self: &Arc<Self>, lookup: &Lookup, result: &Output, results: &Arc<ActionCache>) {
        if self.writing.is_none() {
            return;
        }
        let mut met = locked(&self.met);
        let std::collections::hash_map::Entry::Vacant(unmet) = met.entry(identity(lookup, result)) else { return };
        unmet.insert(Origin::Local);
        let cache = results.cache.with_own_lease();
        for blob in result.blobs() {
            cache.hold(blob);
        }
        let waiting = self.backlog.add(result.blobs().iter().map(|blob| blob.size).sum());
        let upload =
            Upload { lookup: lookup.clone(), result: result.clone(), results: results.clone(), cache, waiting };
        let remote = self.clone();
        self.writers.spawn(async move {
            if let Some(writing) = &remote.writing {
                // What cannot be read is not written.
                remote.reading.unless_given_up(writing.attend(remote.write(writing, upload))).await;
            }
        });
    }

    /// Waits until the uploads keep at most so many bytes in the local cache. Those to a faulty server are dropped.
    pub async fn wait_for_backlog(&self, limit: u64) {
        self.backlog.wait_until_within(limit).await;
    }

    /// Waits for the uploads.
    pub(super) async fn finish(&self) {
        self.writers.close();
        self.writers.wait().await;
    }

    /// Makes `None` of an entry that the store has lost in part, which is reported and left for a writer to replace.
    fn unless_lost<T>(&self, address: Digest, answer: Answer<T>) -> Answer<Option<T>> {
        match answer {
            Err(fault) if fault.is_loss() => {
                self.reading.report(&fault);
                locked(&self.losses).insert(address);
                Ok(None)
            }
            answer => answer.map(Some),
        }
    }

    async fn walk(&self, lookup: &Lookup, results: &Arc<ActionCache>) -> Answer<ChainEnd> {
        let mut address = Digest::of_parts([FORMAT.as_bytes(), lookup.key.digest().as_ref()]);
        for _ in 0..LONGEST_CHAIN {
            let lost = ChainEnd::Free { address, if_present: IfPresent::Replace };
            if locked(&self.losses).contains(&address) {
                return Ok(lost);
            }
            let Some(link) = self.unless_lost(address, self.link(address, lookup, results).await)? else {
                return Ok(lost);
            };
            let Link::Taken { entry, states } = link else {
                return Ok(ChainEnd::Free { address, if_present: IfPresent::Keep });
            };
            if states == entry.result.provenance.recorded_states() {
                return Ok(ChainEnd::Found { address, entry });
            }
            // Another result may come to stand here, whose lists lead elsewhere.
            let lists = entry.result.provenance.lists().into_iter().map(|list| list.digest);
            address = Digest::of_parts([address].into_iter().chain(lists).chain(states));
        }
        Err(FaultKind::Rejected.because(format!("it has more than {LONGEST_CHAIN} results in a row that do not fit")))
    }

    /// What is at an address. The lists of what its result read are then in the local cache.
    async fn link(&self, address: Digest, lookup: &Lookup, results: &Arc<ActionCache>) -> Answer<Link> {
        let ask = |exchange| async move { unless_missing(self.store.record(address, exchange).await) };
        let Some(record) = self.reading.call(ask).await? else { return Ok(Link::Free) };
        let description = self.download(Entry::description_in(&record)?).await?;
        let entry = Entry::read(record, &description, lookup, &self.reading.transfers.scratch)?;
        self.fetch_blobs(&entry, entry.result.provenance.lists().into_iter().collect(), &results.cache).await?;

        let results = results.clone();
        let lookup = lookup.clone();
        let provenance = entry.result.provenance.clone();
        let states = spawn_blocking(move || results.current_states(&provenance, &lookup)).await?;
        let states =
            states.map_err(|_| FaultKind::Damaged.because("it gave a list of headers that cannot be checked"))?;
        Ok(Link::Taken { entry: Box::new(entry), states })
    }

    async fn download(&self, digest: CasDigest) -> Answer<Content> {
        let answer = self.reading.call(|exchange| self.store.download(digest, exchange)).await;
        answer.map_err(|fault| match fault.kind {
            FaultKind::Missing => Fault { message: "it has lost a file that a result names".to_owned(), ..fault },
            _ => fault,
        })
    }

    async fn fetch_blobs(&self, entry: &Entry, blobs: Vec<Blob>, cache: &Cache) -> Answer<()> {
        let fetches: Vec<_> = blobs.into_iter().map(|blob| self.fetch_blob(entry, blob, cache)).collect();
        try_join_all(fetches).await.map(drop)
    }

    async fn fetch_blob(&self, entry: &Entry, blob: Blob, cache: &Cache) -> Answer<()> {
        let _once = self.locks.lock(blob.digest).await;
        if cache.contains(blob)? {
            return Ok(());
        }
        let compressed = self.download(entry.content_of(blob)?).await?;
        let cache = cache.clone();
        let scratch = self.reading.transfers.scratch.clone();
        let unpack = move || {
            let bytes = scratch.decompress(&compressed.bytes, blob.size)?;
            if Blob::of(&bytes) != blob {
                return Err(wrong_bytes());
            }
            cache.put_compressed(blob, &compressed.bytes)?;
            Ok(())
        };
        spawn_blocking(unpack).await?
    }

    /// A store that expires objects by age drops content before a later record that names it too.
    async fn is_complete(&self, entry: &Entry) -> Answer<bool> {
        let Ok(digests) = entry.contents() else { return Ok(false) };
        let ask = |_| async { unless_missing(self.store.check_present(&digests).await) };
        Ok(self.reading.call(ask).await?.is_some())
    }

    /// The content goes first, so that no reader finds a record without it.
    async fn write(&self, writing: &Service, upload: Upload) -> Answer<()> {
        let Upload { lookup, result, results, cache, waiting } = upload;
        let turn = self.uploads.acquire().await;
        // It would never be found, not even here.
        if results.current_states(&result.provenance, &lookup)? != result.provenance.recorded_states() {
            return Ok(());
        }
        // Where an entry is replaced, so is all of its content, since any of that may be damaged too.
        let if_present = match self.walk(&lookup, &results).await? {
            ChainEnd::Free { if_present, .. } => if_present,
            ChainEnd::Found { entry, .. } if self.is_complete(&entry).await? => return Ok(()),
            ChainEnd::Found { address, .. } => {
                locked(&self.losses).insert(address);
                IfPresent::Replace
            }
        };
        // All results of a key that read no files are alike, so it does not matter whose stays.
        let may_be_displaced = !result.provenance.recorded_states().is_empty();
        let key = lookup.key.digest();
        let scratch = writing.transfers.scratch.clone();
        let Packed { record, contents } = spawn_blocking(move || Entry::pack(key, &result, &cache, &scratch)).await??;
        drop(waiting);
        writing.call(|exchange| self.store.upload(&contents, if_present, exchange)).await?;
        drop((contents, turn));

        for _ in 0..MOST_WRITES {
            if !self.extend_chain(writing, &lookup, &results, &record).await? || !may_be_displaced {
                return Ok(());
            }
            tokio::time::sleep(SETTLING_TIME).await;
        }
        let is_hopeless = self.lost_writes.fetch_add(1, Ordering::Relaxed) >= MOST_LOST_WRITES;
        let kind = if is_hopeless { FaultKind::Unusable } else { FaultKind::Missing };
        Err(kind.because("it does not give back what was written"))
    }

    /// Puts a record at the end of its chain. `false` if the chain has such a result already.
    async fn extend_chain(
        &self,
        writing: &Service,
        lookup: &Lookup,
        results: &Arc<ActionCache>,
        record: &ActionResult,
    ) -> Answer<bool> {
        let _chain = self.locks.lock(lookup.key.digest()).await;
        let _turn = self.records.acquire().await;
        let ChainEnd::Free { address, if_present } = self.walk(lookup, results).await? else { return Ok(false) };
        writing.call(|exchange| self.store.put_record(address, record, if_present, exchange)).await?;
        locked(&self.losses).remove(&address);
        Ok(true)
    }
}
