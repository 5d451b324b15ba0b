//! What nvcc would have printed and listed for one compile, put together from its steps in nvcc's own order.

use memchr::memmem;
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::dependency_file::ListedHeaders;
use super::line_marker::{LineMarker, Move};
use crate::error::Error;
use crate::run::Provenance;

/// The output that holds a [`Transcript`] as JSON.
pub(super) const TRANSCRIPT: &str = "transcript";

/// The `SOURCE_DATE_EPOCH` of a call that has none. It is a moment that no source is likely to spell out.
pub(super) const MARKED_MOMENT: &str = "315545147";
/// What `__DATE__` and `__TIME__` give for that moment.
const MARKED_TEXTS: [&str; 2] = ["Jan  1 1980", "03:25:47"];

/// All that a caller gets of a compile beside its product.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Transcript {
    pub stdout: String,
    pub stderr: String,
    /// For the dependency file, in the order in which they were first read.
    pub headers: Vec<String>,
    /// Whether the source asks for the date or the time, so that only a new compile gives the right product.
    pub reads_clock: bool,
}

impl Transcript {
    /// Adds what the next step printed.
    pub(super) fn add_printed(&mut self, step: &Provenance) {
        self.stdout.extend(step.stdout.iter().map(String::as_str));
        self.stderr.extend(step.messages.iter().map(String::as_str));
    }

    /// Adds what the next preprocessed text shows. nvcc too takes the headers from the text's line markers.
    pub(super) fn add_preprocessed(&mut self, text: &[u8], listed: Option<ListedHeaders>) {
        self.reads_clock |= MARKED_TEXTS.iter().any(|marked| memmem::find(text, marked.as_bytes()).is_some());
        let Some(listed) = listed else { return };
        let mut known: FxHashSet<_> = self.headers.iter().cloned().collect();
        let line_at = |at: usize| text[at + 1..].split(|byte| *byte == b'\n').next();
        for marker in memmem::find_iter(text, b"\n# ").filter_map(line_at).filter_map(LineMarker::parse) {
            let is_listed = listed == ListedHeaders::All || !marker.is_system_header;
            if marker.movement == Move::Enter && is_listed && !marker.path.starts_with(b"<") {
                let path = marker.unescaped_path();
                if known.insert(path.clone()) {
                    self.headers.push(path);
                }
            }
        }
    }

    /// Puts what has been printed so far before the refusal of the next step.
    pub(super) fn ending_in(&self, error: Error) -> Error {
        error.map(|mut diagnostic| {
            if let Some(refusal) = &mut diagnostic.refusal {
                refusal.stdout.insert_str(0, &self.stdout);
                refusal.stderr.insert_str(0, &self.stderr);
            }
            diagnostic
        })
    }
}
