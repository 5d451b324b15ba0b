//! What a node of the graph works through: it runs steps at the node's priority, and reports their progress.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex};

use futures::future::{join, join_all, try_join, try_join_all};

use super::runner::Completed;
use super::scheduler::Permit;
use super::{Blob, Cache, Computation, Key, Lookup, Mounts, Output, Reads, Runner, Step};
use crate::error::{Error, Result};
use crate::event::Event;
use crate::util::locked;

/// What a node is given when it starts.
#[derive(Clone)]
pub(crate) struct NodeContext {
    pub runner: Arc<Runner>,
    cache: Cache,
    /// The expected seconds from the end of a step that runs here to the end of the build.
    seconds_after: f32,
    /// Whether work goes on beside work that has failed.
    keep_going: bool,
    node: Arc<RunningNode>,
}

/// What all contexts of one node share.
struct RunningNode {
    /// The variant whose progress its work counts for.
    group: Arc<str>,
    /// The seconds that were announced, and that no step has claimed yet.
    unclaimed_seconds: Mutex<f32>,
    /// The places of its steps that have just ended.
    permits: Mutex<Vec<Permit>>,
    /// The seconds of each of its steps that ran, by their kind.
    seconds_run: Mutex<BTreeMap<String, Vec<f32>>>,
}

impl NodeContext {
    /// `announced` is the work that was reported for the node when it was added.
    pub(super) fn new(
        runner: Arc<Runner>,
        group: Arc<str>,
        announced: f32,
        seconds_after: f32,
        keep_going: bool,
    ) -> Self {
        let node = RunningNode {
            group,
            unclaimed_seconds: Mutex::new(announced),
            permits: Mutex::default(),
            seconds_run: Mutex::default(),
        };
        Self { cache: runner.cache.clone(), runner, seconds_after, keep_going, node: Arc::new(node) }
    }

    /// Runs the node's work.
    ///
    /// A step that ends keeps its place until the node has gone on as far as it can. By then the steps that follow it
    /// are in the queue, so lesser work does not take the place from them.
    pub(super) async fn drive<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        let result = poll_fn(|task| {
            let mut progress = work.as_mut().poll(task);
            let permits = std::mem::take(&mut *locked(&self.node.permits));
            // A branch that was polled before the step's own has yet to see its result.
            if progress.is_pending() && !permits.is_empty() {
                progress = work.as_mut().poll(task);
                locked(&self.node.permits).clear();
            }
            progress
        });
        let result = result.await;
        self.report(-std::mem::take(&mut *locked(&self.node.unclaimed_seconds)));
        result
    }

    pub fn cache(&self) -> &Cache {
        &self.cache
    }

    /// Does work whose files are needed only until it ends, but for those of its result.
    ///
    /// It waits while as many such scopes are open as the cache has room for, and while uploads hold much of the cache.
    pub async fn scoped<F: Future<Output = Result<Output>>>(&self, work: impl FnOnce(Self) -> F) -> Result<Output> {
        let _room = self.runner.pool.scopes.acquire().await;
        self.runner.wait_for_uploads().await;
        let inner = Self { cache: self.cache.with_own_lease().for_intermediates(), ..self.clone() };
        // Boxed, so that the many scopes which wait do not each reserve room for a large future.
        let output = Box::pin(work(inner.clone())).await?;
        for blob in output.files.values() {
            self.cache.adopt(*blob);
        }
        Ok(output)
    }

    /// Waits until few enough calls of another build system are being worked on. They take their turns as they came.
    pub async fn turn(&self) -> impl Sized {
        self.runner.pool.turns.acquire().await
    }

    /// Whether the command names a remote executor.
    pub fn has_farm(&self) -> bool {
        self.runner.pool.remote.farm.is_some()
    }

    pub fn tell(&self, event: Event) {
        (self.runner.events)(event);
    }

    /// Shows what a compiler printed while it succeeded. Each line of the legend is an event, and so is shown once.
    pub fn tell_printed(&self, mounts: &Mounts, text: &str) {
        let paths = mounts.short_paths();
        let shortened = paths.shorten(&mounts.unmask(text));
        let legend = paths.legend(&shortened);
        std::iter::once(shortened).chain(legend).for_each(|text| self.tell(Event::CompilerOutput(text)));
    }

    /// The context for a step that is followed, in this node, by `seconds` of work that waits for it.
    pub fn followed_by(&self, seconds: f32) -> Self {
        Self { seconds_after: self.seconds_after + seconds, ..self.clone() }
    }

    /// Tells the progress display of work whose steps cannot start yet.
    pub fn announce(&self, seconds: f32) {
        *locked(&self.node.unclaimed_seconds) += seconds;
        self.report(seconds);
    }

    /// See [`Runner::recall`].
    pub fn recall(&self, key: &Key, mounts: &Mounts, reads: Option<&Reads>) -> Result<Option<Output>> {
        self.runner.recall(&self.cache, key, mounts, reads)
    }

    /// See [`Runner::recall_or_fetch`].
    pub async fn recall_or_fetch(&self, lookup: &Lookup) -> Result<Option<Output>> {
        self.runner.recall_or_fetch(&self.cache, lookup).await
    }

    /// A step's result, if a local or a remote cache has it.
    pub async fn recall_step(&self, step: &Step) -> Result<Option<Output>> {
        self.recall_or_fetch(&Lookup::of_action(self.runner.results.key(&step.action)?, &step.action)).await
    }

    /// A step's result if the local cache has it. With a remote cache, which may have to be sent it, there is none.
    pub fn recall_step_quickly(&self, step: &Step) -> Result<Option<Output>> {
        if self.runner.pool.remote.cache.is_some() {
            return Ok(None);
        }
        self.recall(&self.runner.results.key(&step.action)?, &step.action.mounts, step.action.reads.as_deref())
    }

    /// Gives a step's result. See [`Runner::run`].
    pub async fn run(&self, step: Step) -> Result<Output> {
        let seconds = self.runner.estimate(&step);
        self.claim(seconds);
        // A step that reads no source, such as a link, works on other steps' files, which are worth more than its own.
        let cache = if step.action.reads.is_some() { self.cache.clone() } else { self.cache.for_intermediates() };
        let completed = self.runner.run(&cache, step, self.seconds_after + seconds).await;
        self.report(-seconds);
        Ok(self.keep_place(completed?))
    }

    /// Gives the result of work that is done in this process.
    pub async fn compute<F>(&self, computation: Computation<F>) -> Result<Output>
    where
        F: FnOnce(&Cache) -> Result<BTreeMap<String, Blob>> + Send + 'static,
    {
        Ok(self.keep_place(self.runner.compute(&self.cache, computation, self.seconds_after).await?))
    }

    /// Awaits two pieces of work together. A failure cancels the other, unless the build keeps going.
    pub async fn both<A, B>(
        &self,
        a: impl Future<Output = Result<A>>,
        b: impl Future<Output = Result<B>>,
    ) -> Result<(A, B)> {
        if !self.keep_going {
            return try_join(a, b).await;
        }
        match join(a, b).await {
            (Ok(a), Ok(b)) => Ok((a, b)),
            (a, b) => Err(Error::combined(a.err().into_iter().chain(b.err()).collect())),
        }
    }

    /// Like [`Self::both`], for any number.
    pub async fn all<T>(&self, work: Vec<impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
        if !self.keep_going {
            return try_join_all(work).await;
        }
        let mut values = Vec::new();
        let mut errors = Vec::new();
        for result in join_all(work).await {
            match result {
                Ok(value) => values.push(value),
                Err(error) => errors.push(error),
            }
        }
        if errors.is_empty() { Ok(values) } else { Err(Error::combined(errors)) }
    }

    /// What the node's steps have taken together so far, but for the cached ones.
    pub fn seconds_run(&self) -> f32 {
        locked(&self.node.seconds_run).values().flatten().sum()
    }

    /// The seconds of each of those steps that is of one kind.
    pub fn seconds_of_kind(&self, kind: &str) -> Vec<f32> {
        locked(&self.node.seconds_run).get(kind).cloned().unwrap_or_default()
    }

    fn keep_place(&self, completed: Completed) -> Output {
        let provenance = &completed.output.provenance;
        if let Some(kind) = provenance.steps.keys().next().filter(|_| completed.permit.is_some()) {
            locked(&self.node.seconds_run).entry(kind.clone()).or_default().push(provenance.seconds);
        }
        locked(&self.node.permits).extend(completed.permit);
        completed.output
    }

    /// Takes a step's seconds from those announced, and reports what is beyond them.
    fn claim(&self, seconds: f32) {
        let mut unclaimed = locked(&self.node.unclaimed_seconds);
        let announced = unclaimed.min(seconds);
        *unclaimed -= announced;
        drop(unclaimed);
        self.report(seconds - announced);
    }

    fn report(&self, seconds: f32) {
        if seconds != 0.0 {
            self.tell(Event::Work { group: self.node.group.to_string(), seconds });
        }
    }
}
