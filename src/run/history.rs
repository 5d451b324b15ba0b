//! What each step took when it last ran, and what it depended on then.

use serde::{Deserialize, Serialize};

use super::key::Part;
use super::store::Namespace;
use super::{Cache, Mounts};
use crate::digest::Digest;
use crate::error::Result;
use crate::event::Label;

/// A step's last run, which predicts the cost of its next and explains why that is needed.
#[derive(Serialize, Deserialize)]
pub(super) struct History {
    pub seconds: f32,
    /// Of its last run on this machine. It is 0 if there has been none.
    pub peak_memory: u64,
    /// What its result depended on.
    pub parts: Vec<Part>,
}

/// A step stays itself across edits, which its cache key does not.
pub(super) fn name(label: &Label, mounts: &Mounts) -> Digest {
    match &mounts.lasting_name {
        // The subject begins with the source's path.
        Some(name) => Digest::of_parts([name, label.kind, label.subject.rsplit('/').next().unwrap_or_default()]),
        None => Digest::of_parts([&*mounts.folder.to_string_lossy(), label.kind, &label.group, &label.subject]),
    }
}

impl History {
    pub fn read(cache: &Cache, name: Digest) -> Result<Option<Self>> {
        cache.record(Namespace::History, name)
    }

    pub fn write(&self, cache: &Cache, name: Digest) -> Result<()> {
        cache.put_record(Namespace::History, name, self)
    }

    /// Its peak memory, and a tenth more, if that is known.
    pub fn memory_to_reserve(&self) -> Option<u64> {
        (self.peak_memory > 0).then_some(self.peak_memory / 10 * 11)
    }

    /// Why this run was needed.
    pub fn why(&self, before: Option<&Self>) -> String {
        let Some(before) = before else { return "it has not run before".to_owned() };
        let changed = self.parts.iter().filter(|part| !before.parts.contains(part));
        let gone = before.parts.iter().filter(|(what, _)| !self.parts.iter().any(|(now, _)| now == what));
        let names: Vec<_> = changed.chain(gone).map(|(what, _)| what.as_str()).collect();
        match names[..] {
            [] => "its result is no longer in the cache".to_owned(),
            [first, second, _, _, ..] => format!("changed: {first}, {second} and more"),
            ref few => format!("changed: {}", few.join(", ")),
        }
    }
}
