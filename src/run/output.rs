//! What a step gives: its files, and how they came about.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Blob;
use super::reads::Observed;
use crate::digest::Digest;
use crate::error::{Diagnostic, Result};

/// No result stands for more steps or seconds than this. Sums of them cannot overflow.
const MOST_STEPS_OR_SECONDS: usize = 1 << 24;

/// What the steps behind some files were, read, printed and took.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Provenance {
    /// How many there were of each kind.
    pub(super) steps: BTreeMap<String, usize>,
    pub(super) observed: BTreeSet<Observed>,
    /// What each printed on stderr.
    pub messages: BTreeSet<String>,
    /// What each printed on stdout.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub stdout: BTreeSet<String>,
    pub(super) seconds: f32,
    /// The remote caches and executors whose word was taken for any of them.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub servers: BTreeSet<Digest>,
}

impl Provenance {
    pub(super) fn of_one_step(kind: &str, took: Duration) -> Self {
        Self { steps: [(kind.to_owned(), 1)].into(), seconds: took.as_secs_f32(), ..Self::default() }
    }

    /// What its steps took together when they ran.
    pub fn seconds(&self) -> f32 {
        self.seconds
    }

    /// All that its steps printed, on either stream.
    pub fn printed(&self) -> impl Iterator<Item = &String> {
        self.stdout.iter().chain(&self.messages)
    }

    /// Whether a step may have looked for files that it did not list, so that nothing can tell when it is out of date.
    pub fn is_unsure(&self) -> bool {
        self.unsure_of().is_some()
    }

    /// The text in a directive that makes it [unsure](Self::is_unsure).
    pub(super) fn unsure_of(&self) -> Option<&str> {
        self.observed.iter().find_map(|observed| observed.unsure_of.as_deref())
    }

    /// Whether its numbers, which may come from another machine, can be true.
    pub(super) fn is_plausible(&self) -> bool {
        (0.0..MOST_STEPS_OR_SECONDS as f32).contains(&self.seconds)
            && self.steps.values().all(|number| *number < MOST_STEPS_OR_SECONDS)
    }

    /// The lists of the files that were read.
    pub fn lists(&self) -> BTreeSet<Blob> {
        self.observed.iter().flat_map(|observed| observed.lists.iter().copied()).collect()
    }

    /// How those files stood when they were read.
    pub(super) fn recorded_states(&self) -> Vec<Digest> {
        self.observed.iter().map(|observed| observed.state).collect()
    }

    /// Makes it stand for further steps too.
    pub fn add(&mut self, other: &Self) {
        for (kind, number) in &other.steps {
            *self.steps.entry(kind.clone()).or_default() += number;
        }
        self.observed.extend(other.observed.iter().cloned());
        self.messages.extend(other.messages.iter().cloned());
        self.stdout.extend(other.stdout.iter().cloned());
        self.seconds += other.seconds;
        self.servers.extend(&other.servers);
    }
}

/// The result of one step, or of a group of them that is remembered as one. The cache stores it as it is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Output {
    pub files: BTreeMap<String, Blob>,
    pub provenance: Provenance,
}

impl Output {
    /// All that a cache must have for it: its files, and the lists of what it read.
    pub(super) fn blobs(&self) -> BTreeSet<Blob> {
        self.files.values().copied().chain(self.provenance.lists()).collect()
    }

    pub fn file(&self, name: &str) -> Result<Blob> {
        let missing = || Diagnostic::new(format!("internal error: no step gave `{name}`")).failed();
        self.files.get(name).copied().ok_or_else(missing)
    }
}
