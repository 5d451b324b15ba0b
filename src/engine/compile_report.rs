//! Gathers what the compiles say of themselves, for the summary.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Reused, TimedSource};
use crate::framework::torch::reads_heavy_header;
use crate::nvcc::Compiled;
use crate::plan::VariantName;
use crate::run::Runner;

const SLOWEST_SOURCES: usize = 10;

/// One source, as one variant has compiled it.
pub(super) struct CompiledSource<'a> {
    pub variant: VariantName,
    pub path: &'a str,
    pub compiled: Arc<Compiled>,
}

/// What a compile has spent on parsing, if it reads one of torch's heavy headers.
pub(crate) fn seconds_in_heavy_headers(compiled: &Compiled, runner: &Runner) -> f32 {
    let has_read = |ending: &str| runner.results.has_read(&compiled.provenance, ending);
    if compiled.seconds_parsing > 0.0 && reads_heavy_header(has_read) { compiled.seconds_parsing } else { 0.0 }
}

#[derive(Default)]
pub(crate) struct CompileReport {
    pub seconds_in_heavy_headers: f32,
    pub reused: Vec<Reused>,
    pub verified: usize,
    seconds_by_source: BTreeMap<String, f32>,
}

impl CompileReport {
    pub(super) fn add_shortcuts<'a>(&mut self, sources: impl Iterator<Item = CompiledSource<'a>>) {
        for CompiledSource { variant, path, compiled } in sources {
            if let Some(reuse) = compiled.shortcuts.reuse.clone() {
                self.reused.push(Reused { variant, source: path.to_owned(), reuse });
            }
            self.verified += compiled.shortcuts.verified;
        }
    }

    pub(super) fn add_times<'a>(&mut self, sources: impl Iterator<Item = CompiledSource<'a>>, runner: &Runner) {
        for source in sources {
            self.seconds_in_heavy_headers += seconds_in_heavy_headers(&source.compiled, runner);
            self.add_time(source.path, source.compiled.seconds_run);
        }
    }

    pub fn add_time(&mut self, source: &str, seconds_run: f32) {
        if seconds_run > 0.0 {
            *self.seconds_by_source.entry(source.to_owned()).or_default() += seconds_run;
        }
    }

    pub fn seconds_compiling(&self) -> f32 {
        self.seconds_by_source.values().fold(0.0, |sum, seconds| sum + seconds)
    }

    pub fn slowest(&self) -> Vec<TimedSource> {
        let timed = |(source, seconds): (&String, &f32)| TimedSource { source: source.clone(), seconds: *seconds };
        let mut sources: Vec<_> = self.seconds_by_source.iter().map(timed).collect();
        sources.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        sources.truncate(SLOWEST_SOURCES);
        sources
    }
}
