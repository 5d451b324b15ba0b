//! What all runners of a process share: the store, the scheduler, the servers and the steps in flight.
//!
//! Of the user's files it remembers only what it has read of each, with the file's stamp. Each runner looks at the
//! files anew, so that one which is edited between two invocations is seen.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use tokio::sync::Semaphore;

use super::executor::Executor;
use super::fingerprint::{Fingerprints, KnownHashes};
use super::folders::{Folders, KnownListings};
use super::locks::Locks;
use super::reads::{KnownScans, Observer};
use super::scheduler::{Demand, Permit, Scheduler};
use super::{Cache, Limits, Remote};
use crate::error::{Diagnostic, Result};

/// About what the steps of one large file leave in the cache on the way to its object.
const BYTES_PER_SCOPE: u64 = 64 << 20;
/// However small the cache is, this many [scopes](super::NodeContext::scoped) may be open for each job, and
/// one more for each remote job.
const FEWEST_SCOPES_PER_JOB: usize = 2;
/// This many calls are worked on for each job, so that some step is always ready.
const TURNS_PER_JOB: usize = 4;
/// What work outside this process is guessed to take, which decides its place in the queue.
const OUTSIDE_WORK_SECONDS: f32 = 60.0;

/// One budget of jobs and memory, and one cache, for any number of runners.
pub(crate) struct Pool {
    pub(super) cache: Cache,
    pub(super) remote: Remote,
    pub(super) executor: Arc<dyn Executor>,
    pub(super) scheduler: Arc<Scheduler>,
    /// Without this limit, every file of a matrix would be preprocessed before any was compiled, and the cache would
    /// have to hold all of that at once.
    pub(super) scopes: Semaphore,
    /// It limits how many calls of another build system are worked on. Under `make -j`, all would otherwise be begun
    /// before any ended.
    pub(super) turns: Semaphore,
    /// Equal steps wait for each other here, whichever runners they belong to.
    pub(super) flights: Locks,
    /// It is held while a key's list of results is rewritten.
    pub(super) rewriting: Arc<Mutex<()>>,
    hashes: Arc<KnownHashes>,
    listings: KnownListings,
    scans: KnownScans,
}

/// Waits for a place.
pub(super) async fn admitted(scheduler: &Arc<Scheduler>, priority: f32, demand: Demand) -> Result<Permit> {
    scheduler.request(priority, demand).await.map_err(|_| Diagnostic::new("the build was stopped").failed())
}

impl Pool {
    /// `tool_hashes` is the folder that keeps the hashes of compilers between builds.
    pub fn new(
        cache: Cache,
        executor: Arc<dyn Executor>,
        remote: Remote,
        limits: Limits,
        tool_hashes: PathBuf,
    ) -> Arc<Self> {
        let remote_jobs = remote.farm.as_ref().map_or(0, |farm| farm.throttle.most_jobs);
        let fewest_scopes = FEWEST_SCOPES_PER_JOB * limits.jobs + remote_jobs;
        let scopes = ((cache.capacity() / BYTES_PER_SCOPE) as usize).max(fewest_scopes);
        Arc::new(Self {
            cache,
            remote,
            executor,
            scheduler: Scheduler::new(limits),
            scopes: Semaphore::new(scopes),
            turns: Semaphore::new(TURNS_PER_JOB * limits.jobs + remote_jobs),
            flights: Locks::default(),
            rewriting: Arc::default(),
            hashes: KnownHashes::new(tool_hashes),
            listings: Arc::default(),
            scans: Arc::default(),
        })
    }

    /// A new view of the file system, for one runner.
    pub(super) fn observer(&self) -> Observer {
        Observer::new(Fingerprints::new(self.hashes.clone()), Folders::new(self.listings.clone()), self.scans.clone())
    }

    /// Waits for one job and some memory, for work that is done outside this process.
    pub async fn reserve(&self, memory: u64) -> Result<Permit> {
        admitted(&self.scheduler, OUTSIDE_WORK_SECONDS, Demand::Memory(memory)).await
    }

    /// Whether no step is running on this machine.
    pub fn is_idle(&self) -> bool {
        self.scheduler.is_idle()
    }
}
