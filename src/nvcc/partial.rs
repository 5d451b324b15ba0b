//! Runs only a part of a compile, to answer a question about its source.

use super::pipeline::{PREPROCESSED, PTX};
use super::recipe::Recipe;
use super::reuse::Reuser;
use super::steps::{PREPROCESS_COST, Steps};
use super::unit::{Method, TranslationUnit};
use super::whole::gcc_step;
use crate::capability::Capability;
use crate::digest::Digest;
use crate::error::Result;
use crate::run::{Blob, NodeContext, Portability};

/// What the steps of one device pass took when they ran, and what they made.
pub(crate) struct PassReport {
    pub seconds_to_ptx: f32,
    /// From the PTX on.
    pub seconds_to_sass: f32,
    /// A hash of the PTX without the name of its architecture.
    pub code: Digest,
}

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

    /// What the pass for one architecture took and gave. It is `None` if the unit has no such pass that ends in PTX.
    pub async fn device_pass(self, context: &NodeContext, capability: Capability) -> Result<Option<PassReport>> {
        let is_compiled = |steps: &Steps| {
            let architecture = steps.pipeline.architectures.get(&capability);
            !steps.pipeline.has_lto_ir() && architecture.is_some_and(|architecture| architecture.writes(PTX))
        };
        let Some(steps) = self.steps.filter(is_compiled) else { return Ok(None) };
        let text = context.run(steps.preprocess_device(capability)).await?;
        let cicc = Reuser::new(steps, 0).cicc(context, capability, &text).await?;
        let seconds_to_sass = match steps.ptxas(capability) {
            Some(ptxas) => context.run(ptxas.with_input(PTX, cicc.file(PTX)?)).await?.provenance.seconds(),
            None => 0.0,
        };
        let ptx = context.cache().bytes(cicc.file(PTX)?)?;
        let code = ptx.split(|byte| *byte == b'\n').filter(|line| !line.starts_with(b".target "));
        let seconds_to_ptx = text.provenance.seconds() + cicc.provenance.seconds();
        Ok(Some(PassReport { seconds_to_ptx, seconds_to_sass, code: Digest::of_parts(code) }))
    }
}
