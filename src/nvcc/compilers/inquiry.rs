//! Asks programs about themselves, through the cache.

use std::sync::Arc;

use crate::error::Result;
use crate::event::Label;
use crate::run::{Action, Cost, Mounts, Portability, Runner, STDOUT, Step};
use crate::util::strings;

/// What all steps of one set of compilers have in common.
pub(super) struct StepBasis<'a> {
    /// The name of the compilers.
    pub name: &'a str,
    pub mounts: &'a Arc<Mounts>,
    pub environment: &'a [(String, String)],
    pub portability: Portability,
}

impl StepBasis<'_> {
    /// A step with nothing but a command.
    pub fn step(&self, kind: &'static str, subject: &str, command: Vec<String>, outputs: &[&str]) -> Step {
        let mut action = Action::new(self.mounts, command, outputs);
        for (name, value) in self.environment {
            action.set_variable(name, value);
        }
        Step {
            label: Label { kind, group: self.name.to_owned(), subject: subject.to_owned() },
            description: format!("{subject} of {}", self.name),
            cost: Cost::SMALL,
            portability: self.portability,
            action,
        }
    }
}

/// Runs the short steps by which compilers are discovered.
pub(super) struct Inquiry<'a> {
    pub runner: &'a Arc<Runner>,
    pub basis: StepBasis<'a>,
}

impl Inquiry<'_> {
    /// What a command prints. `files` are all that its answer depends on.
    pub async fn run(&self, subject: &str, command: Vec<String>, files: &[String]) -> Result<String> {
        let mut step = self.basis.step("query", subject, command, &[STDOUT]);
        step.action.tools = files.to_vec();
        self.runner.cache.text(self.runner.run_now(step).await?.file(STDOUT)?)
    }

    /// What a program prints for one option.
    pub async fn ask(&self, program: &str, option: &str) -> Result<String> {
        let subject = format!("{} {option}", program.rsplit('/').next().unwrap_or(program));
        self.run(&subject, strings([program, option]), &strings([program])).await
    }
}
