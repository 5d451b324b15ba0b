//! Results by their keys: how an action is keyed, and when a stored result is still valid.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Arc, Mutex};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::executor::FilesRead;
use super::fingerprint::ABSENT;
use super::key::Part;
use super::reads::{Observed, Observer, lost_list};
use super::store::Namespace;
use super::{Action, Blob, Cache, Key, Lookup, Mounts, Output, Provenance, Reads};
use crate::digest::Digest;
use crate::error::Result;
use crate::util::locked;

/// Results kept for one key, which differ in what they read: one for each version of a framework, and some from earlier edits.
const CANDIDATES: usize = 24;

/// Finds and stores the results of one runner's steps.
pub(crate) struct ActionCache {
    pub(super) cache: Cache,
    observer: Observer,
    /// The servers whose results this build may use.
    trusted: BTreeSet<Digest>,
    /// All runners of a process hold this one lock while they rewrite a key's list of results.
    rewriting: Arc<Mutex<()>>,
}

impl ActionCache {
    pub(super) fn new(cache: Cache, observer: Observer, trusted: BTreeSet<Digest>, rewriting: Arc<Mutex<()>>) -> Self {
        Self { cache, trusted, observer, rewriting }
    }

    /// The hash of a project file, as every step of this build sees it.
    pub fn hash_source(&self, path: &Path) -> Result<Option<Digest>> {
        self.observer.fingerprints.source(path)
    }

    /// The files that some steps read, but for those of pinned toolchains.
    pub fn files_read<'a>(&self, steps: impl Iterator<Item = &'a Provenance>, mounts: &Mounts) -> Result<Vec<String>> {
        let lists: BTreeSet<_> = steps.flat_map(Provenance::lists).collect();
        self.observer.changeable_files(&self.cache, &Vec::from_iter(lists), mounts)
    }

    /// Whether some steps read a file whose path ends so, be it in a pinned toolchain.
    pub fn has_read(&self, steps: &Provenance, ending: &str) -> bool {
        self.observer.has_file(&self.cache, &Vec::from_iter(steps.lists()), ending).unwrap_or(false)
    }

    /// Adds the contents of tools to a key, and the pins of their toolchains, whose other files they may read.
    pub fn with_tools(&self, mut key: Key, mounts: &Mounts, tools: &[String]) -> Result<Key> {
        let mut pins = BTreeMap::new();
        for tool in tools {
            let name = tool.rsplit('/').next().unwrap_or(tool);
            let digest = self.observer.fingerprints.tool(&mounts.real(tool))?;
            key = key.with(name, digest.unwrap_or(ABSENT));
            if let Some(mounted) = mounts.locate(tool)
                && let Some(pin) = mounted.mount.pin
            {
                pins.insert(mounted.name, pin);
            }
        }
        for (toolchain, pin) in pins {
            key = key.with(format!("the pin of {toolchain}"), pin);
        }
        Ok(key)
    }

    /// The key of all that is known of an action before it runs. What it reads is held against each result instead.
    pub fn key(&self, action: &Action) -> Result<Key> {
        let reads = action.reads.as_ref().map(|reads| {
            let define = reads.lazy_define.as_ref().map(|define| &define.name);
            (reads.depfile, reads.assembler_depfile, &reads.named_files, define)
        });
        let command = serde_json::to_vec(&(&action.command, &action.env, &action.outputs, reads, action.noise))?;
        let key = Key::of_action().with("the command", Digest::of(command));
        let mut key = self.with_tools(key, &action.mounts, &action.tools)?;
        for (name, input) in &action.inputs {
            key = key.with(name, input.digest());
        }
        Ok(key)
    }

    /// Whether this build names all the servers that something came from.
    pub fn trusts(&self, servers: &BTreeSet<Digest>) -> bool {
        servers.is_subset(&self.trusted)
    }

    fn candidates(&self, key: &Key) -> Result<Vec<Output>> {
        let mut results: Vec<Output> = self.list(key)?;
        results.retain(|result| self.trusts(&result.provenance.servers));
        Ok(results)
    }

    /// Whether any result is stored under a key, valid or not.
    pub(super) fn has(&self, key: &Key) -> Result<bool> {
        Ok(!self.candidates(key)?.is_empty())
    }

    /// Whether the last run of an action was [unsure](Provenance::is_unsure) of what it looked for.
    pub fn was_unsure(&self, action: &Action) -> Result<bool> {
        Ok(self.candidates(&self.key(action)?)?.first().is_some_and(|result| result.provenance.is_unsure()))
    }

    /// Whether what a step read is unchanged, and the store still has what it wrote.
    fn is_valid(&self, holder: &Cache, result: &Output, mounts: &Mounts, reads: Option<&Reads>) -> Result<bool> {
        if result.provenance.is_unsure() {
            return Ok(false);
        }
        for observed in &result.provenance.observed {
            let Some(reads) = reads else { return Ok(false) };
            if self.observer.current_state(&self.cache, observed, mounts, reads)? != Some(observed.state) {
                return Ok(false);
            }
        }
        for blob in result.files.values() {
            if !holder.contains(*blob)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// How the files that some steps read stand on this machine, in the order of [`Provenance::recorded_states`].
    pub(super) fn current_states(&self, provenance: &Provenance, lookup: &Lookup) -> Result<Vec<Digest>> {
        let Some(reads) = &lookup.reads else { return Ok(Vec::new()) };
        let state =
            |observed| self.observer.current_state(&self.cache, observed, &lookup.mounts, reads)?.ok_or_else(lost_list);
        provenance.observed.iter().map(state).collect()
    }

    /// The newest result under a key that is still valid. `holder` keeps its files from eviction.
    pub(super) fn find(
        &self,
        holder: &Cache,
        key: &Key,
        mounts: &Mounts,
        reads: Option<&Reads>,
    ) -> Result<Option<Output>> {
        for result in self.candidates(key)? {
            if self.is_valid(holder, &result, mounts, reads)? {
                return Ok(Some(result));
            }
        }
        Ok(None)
    }

    /// How the files that an action read stand now, as a whole and part by part.
    pub(super) fn observe(&self, action: &Action, reads: &Reads, files: FilesRead) -> Result<(Observed, Vec<Part>)> {
        self.observer.observe(&self.cache, &action.mounts, reads, files)
    }

    /// See [`Observer::findable`].
    pub(super) fn findable(
        &self,
        action: &Action,
        reads: &Reads,
        files: &FilesRead,
    ) -> Result<Option<BTreeSet<String>>> {
        self.observer.findable(&self.cache, &action.mounts, reads, files)
    }

    /// All files of some stored lists, as steps name them.
    pub(super) fn listed_files(&self, lists: &[Blob]) -> Result<BTreeSet<String>> {
        self.observer.listed_files(&self.cache, lists)
    }

    /// What has been added under a key, newest first.
    pub fn list<T: DeserializeOwned>(&self, key: &Key) -> Result<Vec<T>> {
        Ok(self.cache.record(Namespace::Results, key.digest())?.unwrap_or_default())
    }

    /// Puts an entry first in a key's list, in place of those that are the same. The list keeps its `most` newest.
    pub fn add_to_list<T: Serialize + DeserializeOwned>(
        &self,
        key: &Key,
        entry: T,
        most: usize,
        is_same: impl Fn(&T, &T) -> bool,
    ) -> Result<T> {
        let _guard = locked(&self.rewriting);
        let mut entries = self.list(key)?;
        entries.retain(|old| !is_same(old, &entry));
        entries.insert(0, entry);
        entries.truncate(most);
        self.cache.put_record(Namespace::Results, key.digest(), &entries)?;
        Ok(entries.swap_remove(0))
    }

    /// Adds a result, in place of one that read the same.
    pub fn insert(&self, key: &Key, result: Output) -> Result<Output> {
        self.add_to_list(key, result, CANDIDATES, |old, new| old.provenance.observed == new.provenance.observed)
    }
}
