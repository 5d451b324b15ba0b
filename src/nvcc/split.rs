//! What the host and the device side of a split compile share.

use std::sync::Arc;

use super::pipeline::{MODULE_ID, PREPROCESSED, Pipeline, SOURCE};
use super::unit::DEPFILE;
use super::{Mode, Unit};
use crate::error::Result;
use crate::run::{Blob, Cost, Input, Step, Turn};
use crate::util::strings;

/// One compile, split into nvcc's steps.
#[derive(Clone)]
pub(super) struct Split {
    pub unit: Arc<Unit>,
    pub pipeline: Arc<Pipeline>,
    pub mode: Mode,
}

/// The texts that a node's inputs preprocessed.
pub(super) fn preprocessed(turn: &Turn) -> Result<Vec<Blob>> {
    turn.inputs.iter().map(|value| value.file(PREPROCESSED)).collect()
}

impl Split {
    pub fn group(&self) -> String {
        self.unit.tools.variant.name.to_string()
    }

    pub fn step(&self, kind: &'static str, part: &str, command: &[String], outputs: &[&str]) -> Step {
        let source = self.unit.argument();
        let command = command.iter().map(|word| word.replace(SOURCE, &source)).collect();
        self.unit.tools.huge_pages.given_to(self.unit.step(kind, part, command, outputs))
    }

    /// What `cudafe++` and `cicc` read.
    pub fn front_end_inputs(&self, text: Input) -> [(String, Input); 2] {
        [(PREPROCESSED.to_owned(), text), (MODULE_ID.to_owned(), Input::Text(self.unit.module_id.as_str().into()))]
    }

    /// Makes a gcc step see the project, and depend on every file of the compiler.
    pub fn with_gcc(&self, mut step: Step) -> Step {
        step.tools.extend(
            self.unit.tools.gcc_files.iter().filter(|file| !step.tools.contains(file)).cloned().collect::<Vec<_>>(),
        );
        self.unit.reading(step)
    }

    /// Also makes it list the files that it reads.
    pub fn listing(&self, mut step: Step) -> Step {
        step.command.extend(strings(["-MD", "-MF", DEPFILE]));
        self.with_gcc(step)
    }

    pub fn preprocess(&self, part: &str, command: &[String]) -> Step {
        let cost = Cost { seconds: 0.2, memory: 400 << 20, ..Cost::SMALL };
        self.listing(Step { cost, ..self.step("preprocess", part, command, &[PREPROCESSED]) })
    }
}
