//! Directives are results that commands obey: their command lines, a specs file, a preloaded library.
//!
//! A forged one would run as the user. So one from a remote cache only serves to find other results, and is not stored.
//! Before any command runs, it is made again on this machine, and must mean the same.

use std::sync::Arc;

use super::{Cache, Lookup, Output, Portability, Runner, Step};
use crate::error::{Diagnostic, Error, Result};
use crate::util::locked;

fn forged(description: &str) -> Error {
    Diagnostic::new(format!("the remote cache's result for {description} is not what this machine's compiler gives"))
        .help("nothing was run with it; someone may have tampered with that cache, so run `cukiln cache clear`, and build without it")
        .failed()
}

impl Runner {
    /// Runs a short step whose files commands obey.
    pub async fn run_for_directives(self: &Arc<Self>, step: Step) -> Result<Output> {
        self.run_for_meaning(step, |_, output| Ok(output.files.clone())).await
    }

    /// Like [`Self::run_for_directives`], for files that differ between runs. `meaning` gives what must be equal.
    pub async fn run_for_meaning<T: PartialEq>(
        self: &Arc<Self>,
        step: Step,
        meaning: impl Fn(&Cache, &Output) -> Result<T> + Send + 'static,
    ) -> Result<Output> {
        let Some(remote) = self.pool.remote.cache.as_ref().filter(|_| step.portability != Portability::Nothing) else {
            return self.run_now(step).await;
        };
        let step = step.with_portability(Portability::Directives);
        let lookup = Lookup::of_action(self.results.key(&step.action)?, &step.action);
        if self.results.find(&self.cache, &lookup.key, &lookup.mounts, lookup.reads.as_deref())?.is_some() {
            return self.run_now(step).await;
        }
        let Some(fetched) = Box::pin(remote.fetch(&lookup, &self.results, &self.cache)).await else {
            return self.run_now(step).await;
        };
        locked(&self.tally).add_cached(&fetched.provenance);
        locked(&self.tally).add_fetched(&fetched.provenance);

        let runner = Arc::downgrade(self);
        let given = fetched.clone();
        let confirmation = async move {
            let Some(runner) = runner.upgrade() else { return Ok(()) };
            let description = step.description.clone();
            let own = runner.run_now(step).await?;
            let is_same = meaning(&runner.cache, &own)? == meaning(&runner.cache, &given)?;
            if is_same { Ok(()) } else { Err(forged(&description)) }
        };
        self.confirmations.add(confirmation);
        Ok(fetched)
    }
}
