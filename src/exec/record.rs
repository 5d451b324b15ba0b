//! Adds up what the calls of one command did.

use std::collections::BTreeMap;

use serde::Serialize;

use super::protocol::Answer;
use super::shipped::Shipped;
use crate::engine::{CompileReport, Reused, Summary};
use crate::launcher::Outcome;
use crate::nvcc::KnownError;
use crate::plan::VariantName;
use crate::run::{Count, TimedStep, Transferred};

/// How many calls of nvcc went each way.
#[derive(Clone, Copy, Default, Serialize)]
pub(crate) struct Calls {
    pub split: usize,
    pub whole: usize,
    pub passed: usize,
}

/// What the calls of one command did.
#[derive(Default)]
pub(crate) struct Record {
    pub calls: Calls,
    /// Whether any call has come, be it one that was interrupted.
    pub was_called: bool,
    /// Whether the command's variables led to any nvcc.
    pub has_nvcc: bool,
    pub shipped: Shipped,
    /// The source of the last call that failed with a known error, and that error.
    pub known_error: Option<(String, KnownError)>,
    pub(super) transferred: Transferred,
    steps: BTreeMap<String, Count>,
    seconds_saved: f32,
    report: CompileReport,
    /// The longest of any one call, since only the build system knows which calls wait for which.
    critical_path: Vec<TimedStep>,
}

fn seconds(path: &[TimedStep]) -> f32 {
    path.iter().map(|step| step.seconds).sum()
}

impl Record {
    /// Adds a call, with its `source` if it compiles device code.
    pub(super) fn add(&mut self, answer: &Answer, source: Option<&str>) {
        match &answer.outcome {
            Outcome::Split(_) => self.calls.split += 1,
            Outcome::Whole(_) => self.calls.whole += 1,
            Outcome::PassThrough(_) => self.calls.passed += 1,
        }
        if let Outcome::Split(exit) | Outcome::Whole(exit) = &answer.outcome
            && exit.status != 0
        {
            let named = |known| (source.unwrap_or("a source").to_owned(), known);
            self.known_error = KnownError::read(&exit.stderr).map(named).or(self.known_error.take());
        }
        let effort = &answer.effort;
        for (kind, count) in &effort.steps {
            *self.steps.entry(kind.clone()).or_default() += *count;
        }
        self.seconds_saved += effort.seconds_saved;
        self.report.seconds_in_heavy_headers += effort.seconds_in_heavy_headers;
        self.report.verified += effort.verified;
        if seconds(&effort.critical_path) > seconds(&self.critical_path) {
            self.critical_path = effort.critical_path.clone();
        }
        let Some(source) = source else { return };
        self.report.add_time(source, effort.seconds_run);
        let reused = |reuse| Reused { variant: VariantName::none(), source: source.to_owned(), reuse };
        self.report.reused.extend(effort.reuse.clone().map(reused));
    }

    /// The same as a build says of itself. It names no variant.
    pub fn summary(&self) -> Summary {
        Summary {
            steps: self.steps.clone(),
            seconds_saved: self.seconds_saved,
            seconds_compiling: self.report.seconds_compiling(),
            seconds_in_heavy_headers: self.report.seconds_in_heavy_headers,
            transferred: self.transferred,
            reused: self.report.reused.clone(),
            verified: self.report.verified,
            slowest: self.report.slowest(),
            critical_path: self.critical_path.clone(),
            ..Summary::default()
        }
    }
}
