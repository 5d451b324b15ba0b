//! What all runners of a process share: the store, the scheduler, the servers and the steps in flight.
//!
//! It remembers nothing about the user's files. That is left to each runner, so that a file which is
//! edited between two builds or invocations is seen.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use tokio::sync::Semaphore;

use super::executor::Executor;
use super::locks::Locks;
use super::scheduler::Scheduler;
use super::{Cache, Limits, Remote};

/// About what the steps of one large file leave in the cache on the way to its object.
const BYTES_PER_SCOPE: u64 = 64 << 20;
/// However small the cache is, this many [scopes](super::NodeContext::scoped) may be open for each job, and
/// one more for each remote job.
const FEWEST_SCOPES_PER_JOB: usize = 2;

/// One budget of jobs and memory, and one cache, for any number of runners.
pub(crate) struct Pool {
    pub(super) cache: Cache,
    pub(super) remote: Remote,
    pub(super) executor: Arc<dyn Executor>,
    pub(super) scheduler: Arc<Scheduler>,
    /// Without this limit, every file of a matrix would be preprocessed before any was compiled, and the cache would
    /// have to hold all of that at once.
    pub(super) scopes: Semaphore,
    /// Equal steps wait for each other here, whichever runners they belong to.
    pub(super) flights: Locks,
    /// It is held while a key's list of results is rewritten.
    pub(super) rewriting: Arc<Mutex<()>>,
    /// The folder that keeps the hashes of compilers between builds.
    pub(super) tool_hashes: PathBuf,
}

impl Pool {
    pub fn new(
        cache: Cache,
        executor: Arc<dyn Executor>,
        remote: Remote,
        limits: Limits,
        tool_hashes: PathBuf,
    ) -> Arc<Self> {
        let remote_jobs = remote.farm.as_ref().map_or(0, |farm| farm.jobs);
        let fewest_scopes = FEWEST_SCOPES_PER_JOB * limits.jobs + remote_jobs;
        let scopes = ((cache.capacity() / BYTES_PER_SCOPE) as usize).max(fewest_scopes);
        Arc::new(Self {
            cache,
            remote,
            executor,
            scheduler: Scheduler::new(limits),
            scopes: Semaphore::new(scopes),
            flights: Locks::default(),
            rewriting: Arc::default(),
            tool_hashes,
        })
    }
}
