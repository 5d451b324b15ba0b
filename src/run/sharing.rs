//! The runner's dealings with other machines: results from and for a remote cache, and steps on remote workers.

use std::sync::Arc;

use super::pool::admitted;
use super::remote::{Farm, Luggage, Outcome, RemoteExecution};
use super::runner::{Completed, Job};
use super::scheduler::Demand;
use super::{Cache, Lookup, Output, Portability, Runner, Step};
use crate::error::Result;
use crate::event::{Event, Label};
use crate::util::locked;

/// Results that wait for their upload may take this part of the local cache's limit.
const BACKLOG_DIVISOR: u64 = 4;

impl Runner {
    /// A valid result from the local cache, or else from the remote one. Either cache then has it, if it may be written.
    pub(super) async fn recall_or_fetch(&self, cache: &Cache, lookup: &Lookup) -> Result<Option<Output>> {
        let recall = || self.recall(cache, &lookup.key, &lookup.mounts, lookup.reads.as_deref());
        let mut recalled = recall()?;
        let Some(remote) = &self.pool.remote.cache else { return Ok(recalled) };
        if recalled.is_none()
            && let Some(fetched) = Box::pin(remote.fetch(lookup, &self.results, cache)).await
        {
            self.results.insert(&lookup.key, fetched)?;
            recalled = recall()?;
        }
        match &recalled {
            Some(result) if remote.has_given(lookup, result) => locked(&self.tally).add_fetched(&result.provenance),
            Some(result) => self.share(lookup, result),
            None => {}
        }
        Ok(recalled)
    }

    /// Starts the upload of a result that the local cache has, if a remote one is written.
    pub fn share(&self, lookup: &Lookup, result: &Output) {
        if let Some(remote) = self.pool.remote.cache.as_ref().filter(|_| !result.provenance.is_unsure()) {
            remote.share(lookup, result, &self.results);
        }
    }

    /// Waits while the uploads are far behind. A farm can otherwise fill the disk faster than a slow cache takes it.
    pub(super) async fn wait_for_uploads(&self) {
        if let Some(remote) = &self.pool.remote.cache {
            remote.wait_for_backlog(self.cache.capacity() / BACKLOG_DIVISOR).await;
        }
    }

    /// The remote executor, if it can take a step.
    pub(super) fn farm_for(&self, step: &Step) -> Option<&Farm> {
        let can_travel = match &step.action.shipping {
            Some(shipping) => !shipping.is_short || self.pool.scheduler.has_backlog(),
            // A flag that names a file of the project makes any step see the project.
            None => step.portability == Portability::Command && step.action.reads.is_none(),
        };
        self.pool.remote.farm.as_deref().filter(|farm| can_travel && !farm.executor.is_given_up())
    }

    /// What a job takes along to a worker. It is `None` if that cannot be had.
    async fn luggage(self: &Arc<Self>, farm: &Farm, job: &Job, priority: f32) -> Result<Option<Luggage>> {
        let action = &job.step.action;
        let mut headers = None;
        if let Some(shipping) = &action.shipping {
            headers = self.headers_for(job, &shipping.scan, priority).await?;
            if headers.is_none() {
                return Ok(None);
            }
        }
        Ok(farm.executor.pack(action, headers).await)
    }

    /// Runs a step on a worker, and on this machine unless it succeeds there.
    ///
    /// So only a compiler of this machine can fail a build, and its error reads as it always does.
    pub(super) async fn run_on_farm(self: &Arc<Self>, farm: &Farm, job: Job, priority: f32) -> Result<Completed> {
        let Some(luggage) = self.luggage(farm, &job, priority).await? else {
            return self.run_here(job, priority).await;
        };
        let label = job.step.label.clone();
        let Label { kind, subject, .. } = &label;
        let (outcome, permit) = loop {
            let permit = admitted(&farm.throttle.scheduler, priority, Demand::Memory(0)).await?;
            tracing::debug!(kind, subject, command = ?job.step.action.command, "run remotely");
            (self.events)(Event::Started(label.clone()));
            match farm.executor.execute(&job.step.action, &luggage, &job.cache).await {
                Outcome::Postponed => (self.events)(Event::Failed(label.clone())),
                outcome => break (outcome, permit),
            }
        };
        let mut failure = None;
        if let Outcome::Ended(ended) = outcome {
            let RemoteExecution { execution, was_cached } = *ended;
            self.count_remote(kind, was_cached);
            if execution.finished.status.success() {
                return self.clone().keep(job, execution, Some(farm.id), permit).await;
            }
            failure = Some(execution.finished);
        }
        (self.events)(Event::Failed(label.clone()));
        drop(permit);

        let completed = self.run_here(job, priority).await?;
        if let Some(on_worker) = failure {
            farm.executor.report_false_failure(kind, &on_worker);
        }
        Ok(completed)
    }

    fn count_remote(&self, kind: &str, was_cached: bool) {
        let mut tally = locked(&self.tally);
        let count = tally.of_kind(kind);
        if was_cached {
            count.cached += 1;
            count.fetched += 1;
        } else {
            count.remote += 1;
        }
    }
}
