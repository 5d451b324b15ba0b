//! The dry run for one set of flags and images, which all sources that have them share.

use std::sync::Arc;

use super::command_line::RESPONSE_FILE;
use super::options::{NvccFlag, NvccOption};
use super::options::{gencodes, is_long_option_of_gcc};
use super::pipeline::{OBJECT, Pipeline, SOURCE, STEM, WRAPPER};
use super::steps::hollow_wrapper;
use super::{Compilers, TranslationUnit};
use crate::capability::Images;
use crate::digest::Digest;
use crate::error::{Diagnostic, Error, ErrorKind, Result};
use crate::run::{Cache, Key, NodeContext, Output, Runner, STDOUT};
use crate::util::strings;

/// Options that nvcc takes without listing them.
const UNLISTED_OPTIONS: [&str; 2] = ["ftemplate-backtrace-limit", "static-libstdc++"];

/// nvcc with a unit's flags, for some images.
pub(super) fn nvcc_command(unit: &TranslationUnit, images: &Images) -> Vec<String> {
    let mut command = unit.compilers.nvcc();
    command.extend(unit.command_line.flags.clone());
    command.extend(gencodes(images));
    command
}

/// How nvcc compiles the sources that have one set of flags and images.
pub(crate) enum Recipe {
    /// Its steps, and a key that covers them and their programs.
    Steps { pipeline: Box<Pipeline>, key: Key },
    /// The dry run held something that cukiln does not know, which this names.
    NotUnderstood(String),
}

/// Finds a program of the dry run, as a shell with that `PATH` would.
fn locate(compilers: &Compilers, program: &str, path: &str) -> Option<String> {
    if let Some(ptxas) = compilers.swapped_ptxas()
        && program.rsplit('/').next() == Some("ptxas")
    {
        return Some(ptxas.to_owned());
    }
    let candidates: Vec<_> = if program.contains('/') {
        vec![program.to_owned()]
    } else {
        path.split(':').map(|folder| format!("{folder}/{program}")).collect()
    };
    candidates.into_iter().find(|candidate| compilers.mounts.real(candidate).is_file())
}

fn parse(printed: &str, compilers: &Compilers) -> Result<Pipeline, String> {
    Pipeline::parse(printed, |program, path| locate(compilers, program, path))
}

/// nvcc forwards an option that it does not know to gcc, whose complaint would name neither the toolkit nor the way out.
fn check_flags(unit: &TranslationUnit) -> Result<()> {
    let Some(cuda) = &unit.compilers.cuda else { return Ok(()) };
    for flag in NvccFlag::parse(&unit.command_line.flags) {
        let name = flag.name();
        // An unknown option with one dash is most likely meant for gcc.
        let is_for_nvcc = flag.spelling().starts_with("--") && !is_long_option_of_gcc(flag.spelling())
            || flag.is(NvccOption::CompressMode);
        let is_listed = || cuda.help.contains(&format!("--{name} ")) || cuda.help.contains(&format!("(-{name})"));
        if !is_for_nvcc || is_listed() || UNLISTED_OPTIONS.contains(&name) {
            continue;
        }
        let message = format!(
            "section `{}` passes `{}`, which nvcc {} of {} lacks",
            unit.sections()[0],
            flag.spelling(),
            cuda.release,
            unit.compilers.variant
        );
        let help = if flag.is(NvccOption::CompressMode) {
            "it needs CUDA 12.8: remove it or `policy.compression`, or set `cuda-minver = \"12.8\"`"
        } else {
            "remove it, set `cuda-minver` to a toolkit that has it, or pass it on with `-Xcompiler`"
        };
        return Err(Diagnostic::new(message).help(help).input());
    }
    Ok(())
}

/// What nvcc prints for a unit's flags and release images, given an empty source.
async fn dry_run(runner: &Arc<Runner>, unit: &TranslationUnit) -> Result<String> {
    let source = format!("{STEM}.cu");
    let mut command = nvcc_command(unit, &unit.release_images);
    command.extend(strings(["--dryrun", "--keep", "-c", &source, "-o", OBJECT]));
    let mut step = unit.compilers.step("dryrun", &format!("section `{}`", unit.sections()[0]), command, &[STDOUT]);
    step.action.tools = unit.compilers.nvcc_files();
    // nvcc asks gcc for its version with the flags of `-Xcompiler`, which may name files of the project.
    let step = unit.seeing_named_files(step.with_input(&source, "").with_input(RESPONSE_FILE, ""));
    // The text names the folder in which it ran.
    let compilers = unit.compilers.clone();
    let meaning = move |cache: &Cache, output: &Output| Ok(parse(&cache.text(output.file(STDOUT)?)?, &compilers).ok());
    match runner.run_for_meaning(step, meaning).await {
        Ok(output) => runner.cache.text(output.file(STDOUT)?),
        Err(error) if error.is_refusal && error.to_string().contains("nvcc fatal") => {
            let diagnostics = error.diagnostics.into_iter().map(|found| found.help("check the section's `cuda-flags`"));
            Err(Error { kind: ErrorKind::Input, diagnostics: diagnostics.collect(), ..error })
        }
        Err(error) => Err(error),
    }
}

/// The C that `fatbinary` wraps an empty fatbin in.
async fn empty_wrapper(runner: &Arc<Runner>, unit: &TranslationUnit, pipeline: &Pipeline) -> Result<String> {
    let command = pipeline.fatbinary.iter().map(|word| word.replace(SOURCE, STEM)).collect();
    let step = unit.seeing_named_files(unit.compilers.step("query", "an empty fatbin", command, &[WRAPPER]));
    runner.cache.text(runner.run_now(step).await?.file(WRAPPER)?)
}

impl Recipe {
    /// Equal for the units that share a recipe.
    pub fn identity(unit: &TranslationUnit) -> Digest {
        Digest::of_parts(
            unit.command_line.flags.iter().chain(&[unit.release_images.to_string(), unit.compilers.variant.clone()]),
        )
    }

    /// Asks nvcc how it would compile a unit. Fails for flags that its toolkit refuses.
    pub async fn from_dry_run(context: &NodeContext, unit: &TranslationUnit) -> Result<Self> {
        let runner = &context.runner;
        check_flags(unit)?;
        let printed = dry_run(runner, unit).await?;
        let mut pipeline = match parse(&printed, &unit.compilers) {
            Ok(pipeline) => pipeline,
            Err(unknown) => return Ok(Self::NotUnderstood(unknown)),
        };
        let Some(wrapper) = hollow_wrapper(&empty_wrapper(runner, unit, &pipeline).await?) else {
            return Ok(Self::NotUnderstood("the C that fatbinary writes".to_owned()));
        };
        pipeline.wrapper = wrapper;
        let key = Key::of_own_work("compile").with("steps", Digest::of(format!("{pipeline:?}")));
        let programs = [pipeline.programs(), unit.compilers.nvcc_files()].concat();
        let key = runner.results.with_tools(key, &unit.compilers.mounts, &programs)?;
        Ok(Self::Steps { pipeline: Box::new(pipeline), key })
    }
}
