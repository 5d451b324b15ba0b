//! The dry run for one set of flags and images, which all sources that have them share.

use std::sync::Arc;

use super::command_line::RESPONSE_FILE;
use super::compilers::Compilers;
use super::pipeline::{OBJECT, Pipeline, SOURCE, STEM, WRAPPER, is_nvidias};
use super::steps::hollow_wrapper;
use super::unit::TranslationUnit;
use crate::digest::Digest;
use crate::error::Result;
use crate::run::{Cache, Key, NodeContext, Output, Runner, STDOUT, run_node};
use crate::util::strings;

/// How nvcc compiles the sources that have one set of flags and images.
pub(crate) enum Recipe {
    Steps {
        pipeline: Box<Pipeline>,
        /// It covers the steps, their environment and their programs.
        key: Key,
        /// What nvcc itself says of the flags at each compile.
        warnings: String,
    },
    /// The dry run held something that cukiln does not know, which this names.
    NotUnderstood(String),
}

/// Finds a program of the dry run, as a shell with that `PATH` would.
fn locate(compilers: &Compilers, program: &str, path: &str) -> Option<String> {
    if let Some(ptxas) = compilers.other_ptxas()
        && program.rsplit('/').next() == Some("ptxas")
    {
        return Some(ptxas.to_owned());
    }
    let candidates: Vec<_> = if program.contains('/') {
        vec![program.to_owned()]
    } else {
        path.split(':').map(|folder| format!("{folder}/{program}")).collect()
    };
    let found = candidates.into_iter().find(|candidate| compilers.mounts.real(candidate).is_file())?;
    Some(if is_nvidias(&found) { compilers.through_mount(&found) } else { found })
}

fn parse(printed: &str, compilers: &Compilers) -> Result<Pipeline, String> {
    let pipeline = Pipeline::parse(printed, |program, path| locate(compilers, program, path))?;
    Ok(Pipeline { libdevice: pipeline.libdevice.map(|folder| compilers.through_mount(&folder)), ..pipeline })
}

/// What nvcc prints for a unit's flags and architectures, given an empty source.
async fn dry_run(runner: &Arc<Runner>, unit: &TranslationUnit) -> Result<String> {
    let source = format!("{STEM}.cu");
    let mut command = unit.nvcc_command();
    command.extend(strings(["--dryrun", "--keep", "-c", &source, "-o", OBJECT]));
    // With a dependency file, nvcc runs its steps in another order.
    command.extend(unit.listed_headers.map(|_| "-MD".to_owned()));
    let mut step = unit.compilers.step("dryrun", &unit.naming.owner, command, &[STDOUT]);
    step.action.tools = unit.compilers.nvcc_files();
    // nvcc asks gcc for its version with the flags of `-Xcompiler`, which may name files of the working folder.
    let step = unit.seeing_named_files(step.with_input(&source, "").with_input(RESPONSE_FILE, ""));
    // The text names the folder in which it ran.
    let compilers = unit.compilers.clone();
    let meaning = move |cache: &Cache, output: &Output| Ok(parse(&cache.text(output.file(STDOUT)?)?, &compilers).ok());
    runner.cache.text(runner.run_for_meaning(step, meaning).await?.file(STDOUT)?)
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
        Digest::of_parts(unit.nvcc_command().iter().chain([&unit.compilers.name]))
    }

    /// Like [`Self::from_dry_run`], outside any graph. It is `None` for a unit that needs no recipe.
    pub async fn of_unit(runner: &Arc<Runner>, unit: &Arc<TranslationUnit>) -> Result<Option<Arc<Self>>> {
        if !unit.needs_recipe() {
            return Ok(None);
        }
        let unit = unit.clone();
        run_node(runner, |context| async move { Self::from_dry_run(&context, &unit).await }).await.map(Some)
    }

    /// Asks nvcc how it would compile a unit. Fails for flags that its toolkit refuses.
    pub async fn from_dry_run(context: &NodeContext, unit: &TranslationUnit) -> Result<Self> {
        let runner = &context.runner;
        let printed = dry_run(runner, unit).await?;
        let mut pipeline = match parse(&printed, &unit.compilers) {
            Ok(pipeline) => pipeline,
            Err(unknown) => return Ok(Self::NotUnderstood(unknown)),
        };
        // A caller's folder is put into the line information of PTX, which cannot be done to IR.
        if unit.is_callers() && pipeline.has_lto_ir() {
            return Ok(Self::NotUnderstood("LTO IR".to_owned()));
        }
        let Some(wrapper) = hollow_wrapper(&empty_wrapper(runner, unit, &pipeline).await?) else {
            return Ok(Self::NotUnderstood("the C that fatbinary writes".to_owned()));
        };
        pipeline.wrapper = wrapper;
        let key = Key::of_own_work("compile")
            .with("steps", Digest::of(format!("{pipeline:?}{:?}", unit.compilers.environment)));
        let programs = [pipeline.programs(), unit.compilers.nvcc_files()].concat();
        let key = runner.results.with_tools(key, &unit.compilers.mounts, &programs)?;
        let warnings = printed.split_inclusive('\n').filter(|line| line.starts_with("nvcc warning")).collect();
        Ok(Self::Steps { pipeline: Box::new(pipeline), key, warnings })
    }
}
