//! Takes one translation unit to its object, by the way that its call, its recipe and the mode allow.

use super::mode::{CompileMode, Strategy};
use super::options::Product;
use super::pipeline::OBJECT;
use super::recipe::Recipe;
use super::split::{SHORTCUTS, Shortcuts, SplitCompile};
use super::steps::Steps;
use super::transcript::{TRANSCRIPT, Transcript, holds_marked_moment};
use super::unit::{Method, TranslationUnit};
use super::whole::{run_gcc, run_nvcc};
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
        (Method::Whole(product), _) => run_nvcc(context, unit, product).await?,
        (Method::Split, None) => run_nvcc(context, unit, Product::Object).await?,
        (Method::Split, Some(Recipe::NotUnderstood(what))) => {
            if !unit.is_callers() {
                context.tell(Event::Note(format!(
                "{} is compiled by one plain nvcc call, whose bytes depend on the folder: cukiln does not understand {what}",
                unit.naming.label
            )));
            }
            run_nvcc(context, unit, Product::Object).await?
        }
        (Method::Split, Some(Recipe::Steps { pipeline, key, .. })) => {
            let steps = Steps { unit, pipeline };
            let split = |context| async move { SplitCompile::new(&context, steps, mode, siblings).compile().await };
            remembered(context, unit, key, mode, split).await?
        }
    };
    let shortcuts = output.files.get(SHORTCUTS).map(|report| context.cache().json(*report)).transpose()?;
    Ok(Compiled {
        object: output.file(OBJECT)?,
        transcript: transcript(context, unit, &output)?,
        shortcuts: shortcuts.unwrap_or_default(),
        seconds_run: context.seconds_run(),
        provenance: output.provenance,
    })
}

/// The transcript of a split compile, or else that of one whole nvcc call.
fn transcript(context: &NodeContext, unit: &TranslationUnit, output: &Output) -> Result<Transcript> {
    if let Some(stored) = output.files.get(TRANSCRIPT) {
        return context.cache().json(*stored);
    }
    let mut transcript = Transcript::default();
    if unit.is_callers() {
        let mounts = &unit.compilers.mounts;
        transcript.add_printed(&output.provenance);
        // `-MMD` gets the system's headers too. Only gcc knows which those are, and one too few would leave an
        // object stale.
        transcript.headers = context.runner.results.files_read([&output.provenance].into_iter(), mounts)?;
        // No preprocessed text is kept, and the optimiser may have taken a string apart.
        let source = fs_err::read(mounts.real(&unit.source))?;
        transcript.reads_clock = holds_marked_moment(&context.cache().bytes(output.file(OBJECT)?)?)
            || ["__DATE__", "__TIME__"].iter().any(|name| memchr::memmem::find(&source, name.as_bytes()).is_some());
    }
    Ok(transcript)
}

/// Compiles a CUDA source as far as its fatbin, to learn whether its device code compiles.
pub(crate) async fn compile_device_code(context: &NodeContext, unit: &TranslationUnit, recipe: &Recipe) -> Result<()> {
    match recipe {
        Recipe::Steps { pipeline, .. } => {
            let mode = CompileMode { strategy: Strategy::LongWay, verify: false };
            SplitCompile::new(context, Steps { unit, pipeline }, mode, 0).compile_device_code().await
        }
        Recipe::NotUnderstood(_) => run_nvcc(context, unit, Product::Object).await.map(drop),
    }
}

/// Keeps the result of all of a file's steps under one key, so that an unchanged build does not visit each of them,
/// and another machine fetches only the object.
async fn remembered<F>(
    context: &NodeContext,
    unit: &TranslationUnit,
    recipe_key: &Key,
    mode: CompileMode,
    compile: impl FnOnce(NodeContext) -> F,
) -> Result<Output>
where
    F: Future<Output = Result<Output>>,
{
    let key = recipe_key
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
