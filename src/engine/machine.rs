//! Where a command's steps run and are cached: this machine's processes and disk, and any servers.

use std::path::Path;
use std::sync::Arc;

use super::Options;
use super::planned::PlannedBuild;
use crate::config::Project;
use crate::error::{Diagnostic, Result};
use crate::event::{Event, Events};
use crate::process::Processes;
use crate::run::{
    Cache, DiskStore, Limits, Pool, Remote, RemoteOptions, Runner, Sandbox, Tally, UPLOAD_TIME, after_deadline,
    within_deadline,
};
use crate::toolchain::ToolchainStore;

/// What one command works with.
pub(crate) struct Machine {
    pub pool: Arc<Pool>,
    /// The runner that a build uses. The launcher makes a new one for each invocation instead.
    pub runner: Arc<Runner>,
    pub processes: Arc<Processes>,
    pub events: Events,
    pub remote: Remote,
    store: Arc<DiskStore>,
}

/// The servers that may be used. `--offline` leaves only a shared folder.
fn reachable(options: &Options, events: &Events) -> RemoteOptions {
    if !options.access.offline || !options.remote.needs_network() {
        return options.remote.clone();
    }
    events(Event::Note("`--offline` uses no remote cache or executor but a shared folder".to_owned()));
    options.remote.without_network()
}

impl Machine {
    pub fn open(options: &Options, processes: &Arc<Processes>, events: &Events) -> Result<Self> {
        let root = options.cache.clone().unwrap_or_else(DiskStore::default_root);
        let store = Arc::new(DiskStore::for_build(&root, DiskStore::limit()?)?);
        let remote = Remote::open(&reachable(options, events), &store.scratch(), processes, events)?
            .trusting(&options.remote)?;
        let open_store = Arc::downgrade(&store);
        // On Ctrl-C there is nobody to tell of a failure, and the next build does the work.
        processes.after_stop(move || drop(open_store.upgrade().map(|store| store.settle())));
        let tool_hashes = ToolchainStore::default_root().join("hashes");
        let limits = Limits::detect(options.jobs, options.memory);
        let sandbox = Arc::new(Sandbox { scratch: store.scratch(), processes: processes.clone() });
        let pool = Pool::new(Cache::new(store.clone()), sandbox, remote.clone(), limits, tool_hashes);
        let runner = Runner::new(&pool, events.clone());
        Ok(Self { pool, runner, processes: processes.clone(), events: events.clone(), remote, store })
    }

    /// Plans a build, whose sources are hashed as this machine's steps will see them.
    pub fn plan(&self, project: Project, options: &Options) -> Result<PlannedBuild> {
        let hash_file = |path: &Path| self.runner.results.hash_source(path);
        PlannedBuild::new(project, options, &self.processes, &self.events, &hash_file)
    }

    /// The steps so far by kind, with every child process among them, and the work that the cache saved.
    pub fn tally(&self) -> Tally {
        self.runner.tally().with_commands(self.processes.started())
    }

    /// Completes the uploads, as far as the deadline allows.
    async fn finish_uploads(&self) {
        tokio::select! {
            biased;
            () = self.remote.finish() => {}
            () = after_deadline(&self.processes, UPLOAD_TIME) => {
                let warning = Diagnostic::new("some uploads to the remote cache did not end in time after the deadline");
                (self.events)(Event::Warning(warning.help("a later build with this local cache sends what it reuses")));
            }
        }
    }

    /// Completes the uploads and brings the cache within its limit, once all steps have ended.
    pub async fn finish(&self) -> Result<()> {
        self.finish_uploads().await;
        self.store.settle()
    }

    /// Like [`Self::finish`], while steps may still be running. Their results are not kept.
    pub async fn abandon(&self) -> Result<()> {
        self.finish_uploads().await;
        self.store.close()
    }

    /// Does a command's work, completes its uploads and brings the cache within its limit, whether or not it succeeded.
    ///
    /// A damaged file in the cache shows only when it is used, and fails the first attempt. The second verifies each
    /// file beforehand, and so makes the damaged ones again. `has_failed` finds the failures that a result goes past.
    pub async fn run<T, F>(&self, attempt: impl Fn() -> F, has_failed: impl Fn(&T) -> bool) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let attempt = || within_deadline(&self.processes, attempt());
        let mut result = attempt().await;
        if self.runner.cache.is_wary() && result.as_ref().map_or(true, has_failed) {
            result = attempt().await;
        }
        if result.is_ok() {
            self.finish().await?;
        } else {
            // The build's own error matters more than one of the cache.
            drop(self.abandon().await);
        }
        result
    }
}
