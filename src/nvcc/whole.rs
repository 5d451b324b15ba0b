//! The compiles that are one step: gcc on a C or C++ source, and one ordinary nvcc call.

use super::command_line::{DEPFILE, RESPONSE_FILE, is_shell_safe};
use super::huge_pages::LATE_COLLECTION;
use super::on_workers::{GccWork, offered_to_workers};
use super::options::{NvccFlag, Product};
use super::pipeline::{OBJECT, PREPROCESSED, preprocessor_outputs};
use super::steps::PREPROCESS_COST;
use super::transcript::{TRANSCRIPT, Transcript};
use super::unit::{Method, TranslationUnit};
use crate::error::{Diagnostic, Result};
use crate::run::{Cost, NodeContext, Output, PRINT_SEARCH_PATH, Portability, Reads, STDOUT, Step, TEMPORARY, TOOLS};
use crate::util::{join, strings};

/// What one ordinary nvcc call is expected to need.
pub(crate) const WHOLE_CALL_MEMORY: u64 = 4 << 30;
/// gcc would take a `.gch` file in place of the first header without listing it. This empty header comes first instead.
const FIRST_HEADER: &str = ".cukiln.first.h";
/// An input that gcc never reads. It puts the hash of the preprocessed source into the key.
const TEXT_HASH: &str = ".cukiln.text";

/// gcc on a C or C++ source. `stage` is `-c` or `-E`.
pub(super) fn gcc_step(unit: &TranslationUnit, kind: &'static str, stage: &str, output: &str) -> Step {
    let mut command = strings([&*unit.compilers.gcc.program, LATE_COLLECTION, "-include", FIRST_HEADER]);
    command.extend(unit.command_line.flags.clone());
    command.extend(strings(PRINT_SEARCH_PATH));
    command.extend(strings([&format!("@{RESPONSE_FILE}"), "-MD", "-MF", DEPFILE, stage, &unit.source, "-o", output]));
    let step = unit.step(kind, "", command, &[output]).with_input(FIRST_HEADER, "");
    unit.seeing_folder(unit.compilers.huge_pages.given_to(step))
}

/// Compiles a C or C++ source. If an earlier compile had a `__has_include` that cukiln could not follow, the
/// preprocessed text goes into the key.
pub(super) async fn run_gcc(context: &NodeContext, unit: &TranslationUnit, seconds: f32) -> Result<Output> {
    let cost = Cost { seconds, memory: 2 << 30, ..Cost::SMALL };
    let step = gcc_step(unit, "cxx", "-c", OBJECT).with_cost(cost).with_portability(Portability::Outputs);
    let mut step = unit.with_assembler_depfile(step, "");
    if let Some(output) = context.recall_step_quickly(&step)? {
        return Ok(output);
    }
    if context.runner.results.was_unsure(&step.action)? {
        let preprocess = gcc_step(unit, "preprocess", "-E", PREPROCESSED).with_cost(PREPROCESS_COST);
        let preprocessed = context.run(preprocess.with_portability(Portability::Nothing)).await?;
        if preprocessed.provenance.is_unsure() {
            step = step.with_input(TEXT_HASH, &*preprocessed.file(PREPROCESSED)?.digest.to_string());
            step.action.reads =
                step.action.reads.map(|reads| Reads { is_keyed_by_text: true, ..(*reads).clone() }.into());
        }
    }
    context.run(offered_to_workers(context, unit, step, &GccWork::CompileAndAssemble)).await
}

/// Adds the source to nvcc's command. nvcc puts its path on a shell line, so an awkward one is only included.
fn with_source(mut step: Step, unit: &TranslationUnit) -> Step {
    let path = &unit.source;
    // Only a project's own CUDA source is included in that way. Any other call keeps the path as it was given.
    if unit.method != Method::Split || unit.is_callers() || is_shell_safe(path) && !path.contains([',', '=']) {
        step.action.command.push(path.clone());
        return step;
    }
    let name = format!("{TOOLS}{}.cu", unit.naming.module_id);
    let include = if path.contains('"') { format!("#include <{path}>\n") } else { format!("#include \"{path}\"\n") };
    step.action.command.extend([name.clone(), "-Xcompiler=-idirafter,.".to_owned()]);
    step.with_input(&name, &*include)
}

/// One ordinary nvcc call. Its product is stored under the name [`OBJECT`], even if it is PTX, a cubin or a fatbin.
pub(super) fn nvcc_step(unit: &TranslationUnit, product: Product) -> Result<Step> {
    if unit.compilers.other_ptxas().is_some() {
        let (variant, path) = (&unit.compilers.name, &unit.naming.label);
        let message = format!("{variant} sets `ptxas`, which one plain nvcc call for {path} would ignore");
        return Err(Diagnostic::new(message).help("build without `--plain`, or without `ptxas`").input());
    }
    if let Some(flag) = NvccFlag::parse(unit.flags()).into_iter().find(NvccFlag::drops_line_markers) {
        let (flag, path) = (join(flag.words(), " "), &unit.naming.label);
        let message = format!("`{flag}` hides the headers of {path} from a plain nvcc call, so edits would go unseen");
        return Err(Diagnostic::new(message).help("remove it from the section's `cuda-flags`").input());
    }
    let mut command = unit.narrowed_nvcc_command();
    command.push(format!("-Xcompiler={}", PRINT_SEARCH_PATH.join(",")));
    command.extend(strings(["--keep", "--keep-dir", TEMPORARY, "-MD", "-MF", DEPFILE, "-o", OBJECT, product.option()]));
    let images = unit.images_to_make();
    let cost =
        Cost { seconds: 10.0 * images.entries().count().max(1) as f32, memory: WHOLE_CALL_MEMORY, ..Cost::SMALL };
    let mut step = unit.step("nvcc", "", command, &[OBJECT]).with_cost(cost);
    step.action.tools = unit.compilers.nvcc_files();
    step = unit.seeing_folder(with_source(step, unit));
    if product == Product::Object {
        step = unit.with_assembler_depfile(step, "-Xcompiler=");
    }
    Ok(step)
}

/// The files in which an [`nvcc_step`] keeps its preprocessed texts, in nvcc's order. A dry run names them.
async fn preprocessed_files(context: &NodeContext, unit: &TranslationUnit, call: &Step) -> Result<Vec<String>> {
    let command = call.action.command.iter().cloned().chain(["--dryrun".to_owned()]).collect();
    let mut step = unit.seeing_folder(unit.step("dryrun", "", command, &[STDOUT]));
    step.action.tools = call.action.tools.clone();
    step.action.reads = Some(unit.reads_without_preprocessor());
    let printed = context.run(step.with_portability(Portability::Nothing)).await?.file(STDOUT)?;
    let mut files = preprocessor_outputs(&context.cache().text(printed)?).unwrap_or_default();
    files.retain(|path| path.starts_with(TEMPORARY));
    if files.is_empty() {
        return Err(Diagnostic::new(format!("nvcc's dry run for {} shows no preprocessor", unit.naming.label)).failed());
    }
    Ok(files)
}

/// Runs another build system's [`nvcc_step`]. Gives [`OBJECT`] and [`TRANSCRIPT`].
pub(super) async fn run_transcribed(context: &NodeContext, unit: &TranslationUnit, mut step: Step) -> Result<Output> {
    let preprocessed = preprocessed_files(context, unit, &step).await?;
    step.action.outputs.extend(preprocessed.clone());
    let output = context.run(step).await?;
    let mut transcript = Transcript::default();
    transcript.add_printed(&output.provenance);
    for name in &preprocessed {
        transcript.add_preprocessed(&context.cache().bytes(output.file(name)?)?, unit.listed_headers);
    }
    let files = [(OBJECT, output.file(OBJECT)?), (TRANSCRIPT, context.cache().put_json(&transcript)?)];
    Ok(Output { files: files.map(|(name, blob)| (name.to_owned(), blob)).into(), provenance: output.provenance })
}
