//! Counts the steps of a runner that ran, and those that a cache spared it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Provenance;

/// How often steps of one kind ran, and how often they did not have to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Count {
    /// The steps that ran on this machine, whether or not they succeeded.
    pub run: usize,
    /// The steps whose results came from the cache.
    pub cached: usize,
    /// The steps that a remote executor ran, whether or not they succeeded.
    pub remote: usize,
    /// The part of `cached` that came from a remote cache.
    pub fetched: usize,
}

impl std::ops::AddAssign for Count {
    fn add_assign(&mut self, other: Self) {
        self.run += other.run;
        self.cached += other.cached;
        self.remote += other.remote;
        self.fetched += other.fetched;
    }
}

/// What the cache saved, and what was computed in this process. Child processes are counted where they start.
#[derive(Clone, Default)]
pub(crate) struct Tally {
    /// By kind of step.
    pub steps: BTreeMap<String, Count>,
    pub seconds_saved: f32,
}

impl Tally {
    pub(super) fn of_kind(&mut self, kind: &str) -> &mut Count {
        self.steps.entry(kind.to_owned()).or_default()
    }

    /// Adds how many child processes of each kind were started.
    pub fn with_commands(mut self, started: BTreeMap<&'static str, usize>) -> Self {
        for (kind, number) in started {
            self.of_kind(kind).run += number;
        }
        self
    }

    /// Counts the steps behind a result that did not have to run.
    pub(super) fn add_cached(&mut self, provenance: &Provenance) {
        self.seconds_saved += provenance.seconds;
        for (kind, number) in &provenance.steps {
            self.of_kind(kind).cached += number;
        }
    }

    /// Notes that such a result came from another machine.
    pub(super) fn add_fetched(&mut self, provenance: &Provenance) {
        for (kind, number) in &provenance.steps {
            self.of_kind(kind).fetched += number;
        }
    }
}
