//! Runs only a part of a compile, to answer a question about its source.

use super::pipeline::{PREPROCESSED, PTX};
use super::recipe::Recipe;
use super::steps::{PREPROCESS_COST, Steps};
use super::unit::{Method, TranslationUnit};
use super::whole::gcc_step;
use crate::capability::Capability;
use crate::error::Result;
use crate::run::{Blob, NodeContext, Portability};

/// A compile whose parts can be run alone.
#[derive(Clone, Copy)]
pub(crate) struct Partial<'a> {
    unit: &'a TranslationUnit,
    /// A source that gcc compiles by itself has none.
    steps: Option<Steps<'a>>,
}

impl<'a> Partial<'a> {
    /// It is `None` for a unit that only one whole nvcc call can compile.
    pub fn of(unit: &'a TranslationUnit, recipe: Option<&'a Recipe>) -> Option<Self> {
        match (unit.method, recipe) {
            (Method::Gcc(_), _) => Some(Self { unit, steps: None }),
            (_, Some(Recipe::Steps { pipeline, .. })) => Some(Self { unit, steps: Some(Steps { unit, pipeline }) }),
            _ => None,
        }
    }

    pub fn is_cuda(self) -> bool {
        self.steps.is_some()
    }

    /// The preprocessed text of the host code. It keeps each `#include` that the preprocessor has obeyed.
    pub async fn text_with_includes(self, context: &NodeContext) -> Result<Blob> {
        let mut step = match self.steps {
            Some(steps) => steps.preprocess_host(),
            None => gcc_step(self.unit, "preprocess", "-E", PREPROCESSED).with_cost(PREPROCESS_COST),
        };
        step.action.command.push("-dI".to_owned());
        context.run(step.with_portability(Portability::Nothing)).await?.file(PREPROCESSED)
    }

    /// Has NVIDIA's front end read a CUDA source once, which finds most errors at a fraction of a compile's cost.
    ///
    /// It does nothing for any other source, since gcc stops after its own front end when that finds an error.
    pub async fn run_front_end(self, context: &NodeContext) -> Result<()> {
        let Some(steps) = self.steps else { return Ok(()) };
        let text = context.run(steps.preprocess_host()).await?.file(PREPROCESSED)?;
        context.run(steps.cudafe().with_input(PREPROCESSED, text)).await.map(drop)
    }

    /// The seconds that one architecture took when it was compiled: as far as its PTX, and from there to its SASS.
    pub async fn pass_seconds(self, context: &NodeContext, capability: Capability) -> Result<Option<(f32, f32)>> {
        let is_compiled = |steps: &Steps| {
            steps.pipeline.architectures.get(&capability).is_some_and(|architecture| architecture.writes(PTX))
        };
        let Some(steps) = self.steps.filter(is_compiled) else { return Ok(None) };
        let text = context.run(steps.preprocess_device(capability)).await?;
        let ptx = context.run(steps.cicc(capability).with_input(PREPROCESSED, text.file(PREPROCESSED)?)).await?;
        let to_sass = match steps.ptxas(capability) {
            Some(ptxas) => context.run(ptxas.with_input(PTX, ptx.file(PTX)?)).await?.provenance.seconds(),
            None => 0.0,
        };
        Ok(Some((text.provenance.seconds() + ptx.provenance.seconds(), to_sass)))
    }
}
