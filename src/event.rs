//! What a command tells its caller while it works. Only `cli` turns these into text.

use std::sync::Arc;
use std::time::Duration;

use crate::error::Diagnostic;

/// Where events go.
pub type Events = Arc<dyn Fn(Event) + Send + Sync>;

/// Names one step for people.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Label {
    /// Such as `cicc` or `link`.
    pub kind: &'static str,
    /// The variant that asked for the step.
    pub group: String,
    /// What it works on, such as a file and an architecture.
    pub subject: String,
}

/// Something that happened.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// A phase began.
    Status(String),
    Note(String),
    Warning(Diagnostic),
    /// What a compiler printed while it succeeded, now or in an earlier build.
    CompilerOutput(String),
    Download {
        name: String,
        bytes: u64,
        total: Option<u64>,
    },
    Downloaded {
        name: String,
    },
    /// A group has this much more work, in expected seconds; negative when work is finished.
    Work {
        group: String,
        seconds: f32,
    },
    Started(Label),
    /// A step ended without a result.
    Failed(Label),
    /// A step ran, for the reason given.
    Finished {
        label: Label,
        took: Duration,
        peak_memory: u64,
        why: String,
    },
}
