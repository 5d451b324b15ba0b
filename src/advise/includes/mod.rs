//! Looks for the lightest of torch's headers with which each source compiles to the same code.
//!
//! Each source starts at the lightest [`Weight`]. The copy is edited for the weights of all sources together, since they
//! share headers. A source that fails its [`trial`] takes the next weight, until none fails.

mod aliases;
mod headers;
mod names;
mod patch;
mod reading;
mod rewrite;
mod sharing;
mod source;
mod trial;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use headers::Weight;
pub(crate) use patch::PATCH_HEADING;
pub(super) use patch::patch;
use serde::Serialize;
use source::Source;
use trial::{Before, Measured, Thoroughness};

use super::baseline::Built;
use super::workbench::{Edits, Workbench};
use crate::error::Result;
use crate::event::Event;
use crate::util::count;

/// A source that compiles to the same code with lighter headers. Its figures are those of its slowest variant.
#[derive(Serialize)]
pub(crate) struct LighterIncludes {
    pub source: String,
    /// The heavy headers that it and the project's headers no longer include for it.
    pub removed: Vec<String>,
    /// The headers that it gets in their place.
    pub added: Vec<String>,
    /// The files that it reads and that the patch changes.
    pub files: Vec<String>,
    /// The seconds that are saved.
    pub seconds: f32,
    pub seconds_before: f32,
    pub seconds_after: f32,
    /// The lines of its preprocessed host code.
    pub lines_before: usize,
    pub lines_after: usize,
    /// Whether it no longer reads `Python.h`, so that all Pythons share its object.
    pub frees_from_python: bool,
    /// Why it cannot take headers that are lighter still, if there are any.
    pub limit: Option<String>,
}

/// A source for which no lighter headers were found.
#[derive(Serialize)]
pub(crate) struct KeptIncludes {
    pub source: String,
    pub headers: Vec<String>,
    pub why: String,
}

#[derive(Default)]
pub(super) struct Outcome {
    pub lighter: Vec<LighterIncludes>,
    pub kept: Vec<KeptIncludes>,
    pub edits: Edits,
}

/// The state of the search.
struct Search<'a> {
    bench: &'a Workbench<'a>,
    sources: BTreeMap<String, Source>,
    /// Every compile, as it went before any edit.
    before: Vec<Arc<Before>>,
    aliases: BTreeSet<String>,
    /// The files that must stay as they are, each with the reason.
    frozen: BTreeMap<String, String>,
}

impl Search<'_> {
    /// Tries the compiles that some edits bear on. Gives what was measured if all pass, and else changes the plan.
    async fn attempt(&mut self, edits: &Edits, thoroughness: Thoroughness) -> Result<Option<Vec<Measured>>> {
        let (mut jobs, mut seen) = (Vec::new(), BTreeSet::new());
        for before in &self.before {
            let compile = &before.built.compile;
            let source = &self.sources[&compile.source];
            let must_gain = source.weight != Weight::Unchanged;
            let is_affected = must_gain || source.files.iter().any(|file| edits.contains_key(file));
            // What fails, most often fails in every variant.
            if is_affected && (seen.insert(&compile.source) || thoroughness == Thoroughness::Whole) {
                jobs.push((compile.clone(), trial::Task { before: before.clone(), thoroughness, must_gain }));
            }
        }
        let (mut measured, mut failures) = (Vec::new(), BTreeMap::new());
        for ((compile, _), result) in jobs.iter().zip(self.bench.run(edits, &jobs, trial::run).await?) {
            match &*result {
                Ok(passed) => measured.extend(passed.clone()),
                Err(why) => _ = failures.entry(&compile.source).or_insert(why.clone()),
            }
        }
        for (path, why) in &failures {
            self.retreat(path, why, edits);
        }
        Ok(failures.is_empty().then_some(measured))
    }

    /// Gives a source that has failed the next weight. If it has its own headers already, no file that it reads may change.
    fn retreat(&mut self, path: &str, why: &str, edits: &Edits) {
        let Some(source) = self.sources.get_mut(path) else { return };
        if source.weight != Weight::Unchanged {
            let frozen = source.heavy_files().find_map(|file| Some((file, self.frozen.get(file)?)));
            let why = frozen.map_or(why.to_owned(), |(file, why)| format!("{file} must stay as it is, since {why}"));
            return source.take_next_weight(why);
        }
        for file in source.files.iter().filter(|file| edits.contains_key(*file)) {
            self.frozen.insert(file.clone(), format!("{path} also reads it, and {why}"));
        }
    }

    fn lighter(&self, source: &Source, measured: &[Measured], edits: &Edits) -> LighterIncludes {
        let before = || self.before.iter().filter(|before| before.built.compile.source == source.path);
        let after = || measured.iter().filter(|after| after.source == source.path);
        let seconds_before = before().map(|before| before.built.seconds).fold(0.0, f32::max);
        let seconds_after = after().map(|after| after.seconds).fold(0.0, f32::max);
        let (heavy, needed) = (source.heavy_headers(), source.needed_headers());
        LighterIncludes {
            source: source.path.clone(),
            removed: heavy.iter().filter(|header| !needed.contains(header)).cloned().collect(),
            added: needed.iter().filter(|header| !heavy.contains(header)).cloned().collect(),
            files: source.files.iter().filter(|file| edits.contains_key(*file)).cloned().collect(),
            seconds: seconds_before - seconds_after,
            seconds_before,
            seconds_after,
            lines_before: before().map(|before| before.reading.lines).max().unwrap_or(0),
            lines_after: after().map(|after| after.lines).max().unwrap_or(0),
            frees_from_python: before().any(|before| before.reading.has_python)
                && after().all(|after| !after.has_python),
            limit: source.obstacle.clone(),
        }
    }

    fn outcome(&self, measured: &[Measured], edits: Edits) -> Outcome {
        let mut outcome = Outcome::default();
        for source in self.sources.values() {
            if source.weight != Weight::Unchanged {
                outcome.lighter.push(self.lighter(source, measured, &edits));
            } else if let Some(why) = source.obstacle.clone().filter(|_| source.has_umbrella()) {
                outcome.kept.push(KeptIncludes { source: source.path.clone(), headers: source.heavy_headers(), why });
            }
        }
        Outcome { edits, ..outcome }
    }
}

/// Finds edits that together leave every compile of every variant with the same code.
pub(super) async fn search(bench: &Workbench<'_>, baseline: &[Arc<Built>]) -> Result<Outcome> {
    let before = Before::read_all(bench, baseline).await?;
    let mut sources = Source::gather(&before, &bench.files);
    let aliases = aliases::find(bench, &before, &sources).await?;
    sources.values_mut().for_each(|source| source.start(&aliases));
    let frozen = sharing::read_by_untried_sources(bench, &before);
    let mut search = Search { bench, sources, before, aliases, frozen };
    loop {
        let edits = rewrite::edits(&bench.files, &search.sources, &search.aliases, &search.frozen);
        if !edits.is_empty() {
            (bench.machine.events)(Event::Status(format!("Trying lighter headers in {}", count(edits.len(), "file"))));
        }
        if search.attempt(&edits, Thoroughness::FrontEnd).await?.is_some()
            && let Some(measured) = search.attempt(&edits, Thoroughness::Whole).await?
        {
            return Ok(search.outcome(&measured, edits));
        }
    }
}
