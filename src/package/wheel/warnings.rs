//! The warnings about `[project]`, each of which points at its key.

use std::collections::BTreeMap;

use crate::error::{Diagnostic, Span};

/// What is doubtful in the table. None of it keeps a wheel from working.
#[derive(Default)]
pub(super) struct Warnings {
    /// Where each key of the table stands.
    pub keys: BTreeMap<String, Span>,
    pub found: Vec<Diagnostic>,
}

impl Warnings {
    /// Where a key stands, if the table has it.
    pub fn span(&self, key: &str) -> Option<&Span> {
        self.keys.get(key)
    }

    /// Adds one that points at a key.
    pub fn add(&mut self, key: &str, message: impl Into<String>, help: impl Into<String>) {
        self.found.push(Diagnostic::new(message).at(self.keys.get(key), "").help(help));
    }
}
