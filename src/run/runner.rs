//! Takes one step to its result: from the cache, from an equal step in flight, or through the scheduler and an executor.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::OwnedMutexGuard;
use tokio::task::spawn_blocking;

use super::action_cache::ActionCache;
use super::confirmations::Confirmations;
use super::critical_path::{Chains, TimedStep};
use super::executor::Execution;
use super::failure::Failure;
use super::history::{self, History};
use super::key::Part;
use super::pool::{Pool, admitted};
use super::scheduler::{Demand, Permit};
use super::tally::Tally;
use super::{Action, Blob, Cache, Key, Lookup, Mounts, Output, Portability, Provenance, Reads, STDOUT, Step};
use crate::digest::Digest;
use crate::error::Result;
use crate::event::{Event, Events, Label};
use crate::process::Finished;
use crate::util::locked;

/// The priority of a short step that all other work waits for.
const URGENT: f32 = f32::MAX;

/// Work that cukiln does itself, and that is cached and scheduled as a command is.
pub(crate) struct Computation<F> {
    pub label: Label,
    pub key: Key,
    /// The outputs of other steps that it reads.
    pub inputs: Vec<Blob>,
    /// The bytes that it is expected to need.
    pub memory: u64,
    /// Gives its outputs by name.
    pub work: F,
}

/// A step's result, with its place on the machine if it ran. The next step starts when that is dropped.
pub(super) struct Completed {
    pub output: Output,
    pub permit: Option<Permit>,
}

/// How one run of a command ended.
enum Attempt {
    Succeeded(Completed),
    Failed(Finished),
}

/// Held by the one step of a key that may look for its result or run. Equal steps wait for it.
type Flight = Arc<OwnedMutexGuard<()>>;

/// A step that no cache has, on its way to an executor.
#[derive(Clone)]
pub(super) struct Job {
    pub step: Arc<Step>,
    lookup: Arc<Lookup>,
    /// It keeps the step's files from eviction.
    pub cache: Cache,
    _flight: Flight,
}

/// A step that ran, before it is stored.
struct Fresh {
    result: Output,
    /// The outputs of other steps that it was given.
    inputs: Vec<Blob>,
    /// What it read, in the form of a key's parts.
    read: Vec<Part>,
    peak_memory: u64,
}

/// Runs the steps of one build, or of one invocation of the launcher.
///
/// It hashes each file and lists each folder once, so all of its steps see one state of the file system.
pub(crate) struct Runner {
    /// The cache files that this runner uses are not evicted until it is dropped.
    pub cache: Cache,
    pub results: Arc<ActionCache>,
    pub events: Events,
    pub(super) pool: Arc<Pool>,
    pub(super) confirmations: Confirmations,
    pub(super) tally: Mutex<Tally>,
    /// How many commands of each kind it has started on this machine.
    commands: Mutex<BTreeMap<&'static str, usize>>,
    chains: Mutex<Chains>,
}

impl Runner {
    /// Makes the runner for one build or invocation.
    pub fn new(pool: &Arc<Pool>, events: Events) -> Arc<Self> {
        let cache = pool.cache.with_own_lease();
        let trusted = pool.remote.trusted.clone();
        Arc::new(Self {
            results: Arc::new(ActionCache::new(cache.clone(), pool.observer(), trusted, pool.rewriting.clone())),
            cache,
            events,
            pool: pool.clone(),
            confirmations: Confirmations::default(),
            tally: Mutex::default(),
            commands: Mutex::default(),
            chains: Mutex::default(),
        })
    }

    pub fn tally(&self) -> Tally {
        locked(&self.tally).clone()
    }

    /// Its tally with the commands that it has started, for a runner that shares its process with others.
    pub fn tally_with_commands(&self) -> Tally {
        self.tally().with_commands(locked(&self.commands).clone())
    }

    /// Among the steps that have run so far.
    pub fn critical_path(&self) -> Vec<TimedStep> {
        locked(&self.chains).critical_path()
    }

    /// The seconds that a step is expected to take.
    pub fn estimate(&self, step: &Step) -> f32 {
        match History::read(&self.cache, history::name(&step.label, &step.action.mounts)) {
            Ok(Some(history)) => history.seconds,
            // It only orders the work. A cache that cannot be read is reported when the step looks for its result.
            Ok(None) | Err(_) => step.guessed_seconds(),
        }
    }

    /// A stored result that is still valid, which then counts as cached.
    ///
    /// Here and below, `cache` is the handle that keeps the result's files from eviction.
    pub(super) fn recall(
        &self,
        cache: &Cache,
        key: &Key,
        mounts: &Mounts,
        reads: Option<&Reads>,
    ) -> Result<Option<Output>> {
        let Some(result) = self.results.find(cache, key, mounts, reads)? else { return Ok(None) };
        locked(&self.tally).add_cached(&result.provenance);
        Ok(Some(result))
    }

    /// Runs a short step ahead of all others, such as one that asks a compiler for its version.
    pub async fn run_now(self: &Arc<Self>, step: Step) -> Result<Output> {
        Ok(self.run(&self.cache, step, URGENT).await?.output)
    }

    /// Gives a step's result, running it only if nothing equal is cached or in flight.
    ///
    /// Dropping the future takes a waiting step out of the queue. One that has started runs to its end, and is stored.
    pub(super) async fn run(self: &Arc<Self>, cache: &Cache, step: Step, priority: f32) -> Result<Completed> {
        let key = self.results.key(&step.action)?;
        let flight = self.wait_for_equal_steps(&step, &key).await?;
        let lookup = Arc::new(Lookup::of_action(key, &step.action));
        let recall = || self.recall(cache, &lookup.key, &lookup.mounts, lookup.reads.as_deref());
        let recalled = match step.portability {
            Portability::Nothing => recall()?,
            Portability::Directives => recall()?.inspect(|output| self.share(&lookup, output)),
            Portability::Outputs | Portability::Command => self.recall_or_fetch(cache, &lookup).await?,
        };
        if let Some(output) = recalled {
            return Ok(Completed { output, permit: None });
        }
        if step.portability != Portability::Directives {
            self.confirmations.all().await?;
        }
        let job = Job { step: Arc::new(step), lookup, cache: cache.clone(), _flight: flight };
        // Boxed, so that the many steps which are cached or local do not each reserve room for a large future.
        match self.farm_for(&job.step) {
            Some(farm) => Box::pin(self.run_on_farm(farm, job, priority)).await,
            None => self.run_here(job, priority).await,
        }
    }

    /// Runs a step on this machine, and once more alone if it runs out of memory.
    pub(super) async fn run_here(self: &Arc<Self>, job: Job, priority: f32) -> Result<Completed> {
        let step = &job.step;
        let history = History::read(&self.cache, history::name(&step.label, &step.action.mounts))?;
        let measured = history.and_then(|history| history.memory_to_reserve());
        let mut demand = Demand::Memory(measured.unwrap_or(step.guessed_memory()));
        loop {
            let permit = admitted(&self.pool.scheduler, priority, demand).await?;
            let finished = match tokio::spawn(self.clone().attempt(job.clone(), permit)).await?? {
                Attempt::Succeeded(completed) => return Ok(completed),
                Attempt::Failed(finished) => finished,
            };
            let failure = Failure::of(&finished);
            if failure != Failure::OutOfMemory || demand == Demand::Alone {
                return Err(failure.into_error(step, finished, &self.pool.executor.location()));
            }
            let Label { kind, subject, .. } = &step.label;
            (self.events)(Event::Note(format!("{kind} for {subject} ran out of memory, and is retried alone")));
            demand = Demand::Alone;
        }
    }

    /// Like [`Self::run`], for work that is done in this process.
    pub(super) async fn compute<F>(
        self: &Arc<Self>,
        cache: &Cache,
        computation: Computation<F>,
        priority: f32,
    ) -> Result<Completed>
    where
        F: FnOnce(&Cache) -> Result<BTreeMap<String, Blob>> + Send + 'static,
    {
        let Computation { label, key, inputs, memory, work } = computation;
        let flight = self.flight(key.digest()).await;
        let mounts = Mounts::default();
        if let Some(output) = self.recall(cache, &key, &mounts, None)? {
            return Ok(Completed { output, permit: None });
        }
        let permit = admitted(&self.pool.scheduler, priority, Demand::Memory(memory)).await?;
        let runner = self.clone();
        let cache = cache.clone();
        let attempt = move || {
            (runner.events)(Event::Started(label.clone()));
            let start = Instant::now();
            let files = work(&cache).inspect_err(|_| (runner.events)(Event::Failed(label.clone())))?;
            crate::process::forget_peak_memory();
            locked(&runner.tally).of_kind(label.kind).run += 1;
            let result = Output { files, provenance: Provenance::of_one_step(label.kind, start.elapsed()) };
            let output =
                runner.store(&key, &label, &mounts, Fresh { result, inputs, read: Vec::new(), peak_memory: 0 })?;
            drop(flight);
            Ok(Completed { output, permit: Some(permit) })
        };
        spawn_blocking(attempt).await?
    }

    async fn flight(&self, key: Digest) -> Flight {
        Arc::new(self.pool.flights.lock(key).await)
    }

    /// Waits until no other work of this process holds a key, and holds it until the guard is dropped.
    pub async fn exclusive(&self, key: &Key) -> OwnedMutexGuard<()> {
        self.pool.flights.lock(key.digest()).await
    }

    /// Whether an equal command of another variant serves this one shows only in what it read, so all wait for the
    /// first. After that, only steps with the same toolchains wait for each other.
    async fn wait_for_equal_steps(&self, step: &Step, key: &Key) -> Result<Flight> {
        let flight = self.flight(key.digest()).await;
        if step.action.reads.is_none() || !self.results.has(key)? {
            return Ok(flight);
        }
        drop(flight);
        Ok(self.flight(Digest::of(format!("{}{:?}{:?}", key.digest(), step.action.mounts, step.action.reads))).await)
    }

    /// Runs a command that has been admitted, and reports its start and any failure.
    pub(super) async fn execute_here(&self, label: &Label, action: &Action, cache: &Cache) -> Result<Execution> {
        let Label { kind, subject, .. } = label;
        tracing::debug!(kind, subject, command = ?action.command, "run");
        (self.events)(Event::Started(label.clone()));
        *locked(&self.commands).entry(kind).or_default() += 1;
        let execution = self.pool.executor.execute(kind, action.clone(), cache.clone()).await;
        if !execution.as_ref().is_ok_and(|execution| execution.finished.status.success()) {
            (self.events)(Event::Failed(label.clone()));
        }
        execution
    }

    /// Runs a command once, and stores its result if it succeeds.
    async fn attempt(self: Arc<Self>, job: Job, permit: Permit) -> Result<Attempt> {
        let execution = self.execute_here(&job.step.label, &job.step.action, &job.cache).await?;
        if !execution.finished.status.success() {
            return Ok(Attempt::Failed(execution.finished));
        }
        Ok(Attempt::Succeeded(self.keep(job, execution, None, permit).await?))
    }

    /// Stores and shares the result of a command that has succeeded, here or on the executor with the id `server`.
    pub(super) async fn keep(
        self: Arc<Self>,
        job: Job,
        execution: Execution,
        server: Option<Digest>,
        permit: Permit,
    ) -> Result<Completed> {
        let store = move || {
            let Job { step, lookup, .. } = &job;
            let mut fresh = self.examine(step, execution)?;
            fresh.result.provenance.servers.extend(server);
            let output = self.store(&lookup.key, &step.label, &lookup.mounts, fresh)?;
            if step.portability != Portability::Nothing {
                self.share(lookup, &output);
            }
            // Equal steps may go on only now.
            drop(job);
            Ok(Completed { output, permit: Some(permit) })
        };
        spawn_blocking(store).await?
    }

    /// Gathers what a successful command gave, printed and read.
    fn examine(&self, step: &Step, execution: Execution) -> Result<Fresh> {
        let Execution { finished, outputs, files_read } = execution;
        let mut provenance = Provenance::of_one_step(step.label.kind, finished.took);
        if !outputs.contains_key(STDOUT) {
            let unless_blank = |text: String| Some(text).filter(|text| !text.trim().is_empty());
            provenance.stdout.extend(unless_blank(finished.stdout));
            provenance.messages.extend(unless_blank(finished.stderr));
        }
        let mut read = Vec::new();
        if let Some(reads) = &step.action.reads
            && let Some(files) = files_read
        {
            let observed;
            (observed, read) = self.results.observe(&step.action, reads, files)?;
            provenance.observed.insert(observed);
        }
        Ok(Fresh {
            result: Output { files: outputs, provenance },
            inputs: step.input_blobs().collect(),
            read,
            peak_memory: finished.peak_memory,
        })
    }

    /// Stores a step's result and its history, and reports it.
    fn store(&self, key: &Key, label: &Label, mounts: &Mounts, fresh: Fresh) -> Result<Output> {
        let Fresh { result, inputs, read, peak_memory } = fresh;
        locked(&self.chains).add(label, result.provenance.seconds, &inputs, result.files.values());
        let name = history::name(label, mounts);
        let before = History::read(&self.cache, name)?;
        let earlier_peak = before.as_ref().map_or(0, |before| before.peak_memory);
        let history = History {
            seconds: result.provenance.seconds,
            // A remote worker does not say.
            peak_memory: if peak_memory > 0 { peak_memory } else { earlier_peak },
            parts: [key.parts.clone(), read].concat(),
        };
        let output = self.results.insert(key, result)?;
        history.write(&self.cache, name)?;
        (self.events)(Event::Finished {
            label: label.clone(),
            took: Duration::from_secs_f32(history.seconds),
            peak_memory,
            why: match output.provenance.unsure_of() {
                Some(text) => format!("only the preprocessor can tell which files `{text}` looks for"),
                None => history.why(before.as_ref()),
            },
        });
        Ok(output)
    }
}
