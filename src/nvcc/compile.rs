//! Takes one translation unit to its object, by the way that its call, its recipe and the mode allow.

use super::mode::{CompileMode, Strategy};
use super::options::Product;
use super::pipeline::OBJECT;
use super::recipe::Recipe;
use super::split::{SHORTCUTS, Shortcuts, SplitCompile};
use super::steps::Steps;
use super::transcript::{TRANSCRIPT, Transcript};
use super::unit::{Method, TranslationUnit};
use super::whole::{nvcc_step, run_gcc, run_transcribed};
use crate::digest::Digest;
use crate::error::Result;
use crate::event::Event;
use crate::run::{Blob, Key, Lookup, NodeContext, Output, Provenance};
use crate::util::strings;

/// What the compile of one source gave. One that a compiler refuses gives an error with a `Refusal` instead.
pub(crate) struct Compiled {
    /// The object, or whichever product the call asked for.
    pub object: Blob,
    pub shortcuts: Shortcuts,
    /// What its steps took together in this build.
    pub seconds_run: f32,
    /// The part of that which went to reading the source and its headers, as far as the steps tell.
    pub seconds_parsing: f32,
    /// What its steps read and printed.
    pub provenance: Provenance,
    /// Only another build system's call has one.
    pub transcript: Transcript,
}

impl Compiled {
    /// An object that was made elsewhere.
    pub fn of(object: Blob) -> Self {
        Self {
            object,
            shortcuts: Shortcuts::default(),
            seconds_run: 0.0,
            seconds_parsing: 0.0,
            provenance: Provenance::default(),
            transcript: Transcript::default(),
        }
    }
}

/// Compiles a unit. One that [needs a recipe](TranslationUnit::needs_recipe) comes with that of its flags.
///
/// `siblings` is the number of other variants in this build that compile the source with the same toolkit.
pub(crate) async fn compile(
    context: &NodeContext,
    unit: &TranslationUnit,
    recipe: Option<&Recipe>,
    mode: CompileMode,
    siblings: usize,
) -> Result<Compiled> {
    let output = match (unit.method, recipe.filter(|_| !mode.is_plain())) {
        (Method::Gcc(seconds), _) => run_gcc(context, unit, seconds).await?,
        (Method::Whole(product), _) => run_whole(context, unit, product, mode).await?,
        (Method::Split, None) => run_whole(context, unit, Product::Object, mode).await?,
        (Method::Split, Some(Recipe::NotUnderstood(what))) => {
            if !unit.is_callers() {
                context.tell(Event::Note(format!(
                "{} is compiled by one plain nvcc call, whose bytes depend on the folder: cukiln does not understand {what}",
                unit.naming.label
            )));
            }
            run_whole(context, unit, Product::Object, mode).await?
        }
        (Method::Split, Some(Recipe::Steps { pipeline, key, .. })) => {
            let steps = Steps { unit, pipeline };
            let split = |context| async move { SplitCompile::new(&context, steps, mode, siblings).compile().await };
            remembered(context, unit, key, mode, split).await?
        }
    };
    let shortcuts = output.files.get(SHORTCUTS).map(|report| context.cache().json(*report)).transpose()?;
    let transcript = output.files.get(TRANSCRIPT).map(|stored| context.cache().json(*stored)).transpose()?;
    Ok(Compiled {
        object: output.file(OBJECT)?,
        transcript: transcript.unwrap_or_default(),
        shortcuts: shortcuts.unwrap_or_default(),
        seconds_run: context.seconds_run(),
        seconds_parsing: seconds_parsing(context),
        provenance: output.provenance,
    })
}

/// Estimates what a compile has spent on parsing. `cudafe++` does nothing else, so it shows that part of each other pass.
///
/// gcc's compile of a C++ source counts whole, and one plain nvcc call not at all.
fn seconds_parsing(context: &NodeContext) -> f32 {
    let seconds = |kinds: &'static [&str]| kinds.iter().flat_map(|kind| context.seconds_of_kind(kind));
    let front_end: f32 = seconds(&["cudafe++"]).sum();
    let passes = seconds(&["cicc", "ir", "host"]).map(|pass| pass.min(front_end));
    seconds(&["preprocess", "cudafe++", "cxx"]).chain(passes).sum()
}

/// Runs one ordinary nvcc call.
async fn run_whole(
    context: &NodeContext,
    unit: &TranslationUnit,
    product: Product,
    mode: CompileMode,
) -> Result<Output> {
    let step = nvcc_step(unit, product)?;
    if !unit.is_callers() {
        return context.run(step).await;
    }
    let key = context.runner.results.key(&step.action)?;
    remembered(context, unit, &key, mode, |context| async move { run_transcribed(&context, unit, step).await }).await
}

/// Compiles a CUDA source as far as its fatbin, to learn whether its device code compiles.
pub(crate) async fn compile_device_code(context: &NodeContext, unit: &TranslationUnit, recipe: &Recipe) -> Result<()> {
    match recipe {
        Recipe::Steps { pipeline, .. } => {
            let mode = CompileMode { strategy: Strategy::LongWay, verify: false };
            SplitCompile::new(context, Steps { unit, pipeline }, mode, 0).compile_device_code().await
        }
        Recipe::NotUnderstood(_) => context.run(nvcc_step(unit, Product::Object)?).await.map(drop),
    }
}

/// Keeps the result of all of a file's steps under one key, so that an unchanged build does not visit each of them,
/// and another machine fetches only the object.
async fn remembered<F>(
    context: &NodeContext,
    unit: &TranslationUnit,
    steps_key: &Key,
    mode: CompileMode,
    compile: impl FnOnce(NodeContext) -> F,
) -> Result<Output>
where
    F: Future<Output = Result<Output>>,
{
    let key = steps_key
        .clone()
        .with("unit", unit.fingerprint())
        .with("mode", Digest::of([mode.strategy as u8, mode.verify.into()]));
    let lookup = Lookup {
        key,
        mounts: unit.compilers.mounts.clone(),
        reads: Some(unit.command_line.reads.clone()),
        outputs: strings([OBJECT]),
        optional_outputs: &[SHORTCUTS, TRANSCRIPT],
    };
    if let Some(output) = context.recall_or_fetch(&lookup).await? {
        return Ok(output);
    }
    let _turn = if unit.is_callers() { Some(context.turn().await) } else { None };
    let output = context.runner.results.insert(&lookup.key, context.scoped(compile).await?)?;
    context.runner.share(&lookup, &output);
    Ok(output)
}
