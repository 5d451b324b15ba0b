//! The steps that are running and those that have run, which `--trace` writes in Chrome's trace format.

use std::time::Duration;

use serde_json::{Value, json};

use crate::event::Label;

/// Every step of a command.
#[derive(Default)]
pub(super) struct Trace {
    /// A running step keeps its place, which is its lane in the trace.
    lanes: Vec<Option<RunningStep>>,
    finished: Vec<Value>,
}

/// A step that has started and not ended.
pub(super) struct RunningStep {
    pub label: Label,
    /// It is counted from the command's start.
    pub start: Duration,
}

impl Trace {
    /// Puts a step on the first lane that is free, and gives that lane.
    pub fn start(&mut self, label: Label, now: Duration) -> usize {
        let lane = self.lanes.iter().position(Option::is_none).unwrap_or_else(|| {
            self.lanes.push(None);
            self.lanes.len() - 1
        });
        self.lanes[lane] = Some(RunningStep { label, start: now });
        lane
    }

    /// Takes a step off its lane, and gives that lane.
    pub fn stop(&mut self, label: &Label) -> Option<usize> {
        let lane = self.lanes.iter().position(|lane| lane.as_ref().is_some_and(|step| step.label == *label))?;
        self.lanes[lane] = None;
        Some(lane)
    }

    /// Records a step that ran to its end. `span` is counted from the command's start.
    pub fn record(&mut self, label: &Label, lane: usize, span: Span, peak_memory: u64, why: &str) {
        self.finished.push(json!({
            "name": format!("{} {}", label.kind, label.subject),
            "cat": label.kind,
            "ph": "X",
            "ts": span.end.saturating_sub(span.took).as_micros() as u64,
            "dur": span.took.as_micros() as u64,
            "pid": 1,
            "tid": lane,
            "args": {"variant": label.group, "peak_memory": peak_memory, "why": why},
        }));
    }

    pub fn running_steps(&self) -> impl Iterator<Item = &RunningStep> {
        self.lanes.iter().flatten()
    }

    pub fn finished_steps(&self) -> usize {
        self.finished.len()
    }

    pub fn to_json(&self) -> Value {
        json!({"traceEvents": self.finished})
    }
}

/// When a step ran.
pub(super) struct Span {
    pub took: Duration,
    pub end: Duration,
}
