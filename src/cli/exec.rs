//! `cukiln exec`, and cukiln as a launcher in front of nvcc.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::Write;
use std::path::Path;

use serde::Serialize;

use super::build::{effort, work_options, write_trace};
use super::deadline::Stopped;
use super::terminal::{print, say, show_error};
use super::{Context, args};
use crate::capability::{Gpu, Images};
use crate::engine::{Options, Summary};
use crate::error::{Diagnostic, Error, ErrorKind, Result};
use crate::exec::client::NvccCall;
use crate::exec::{self, Calls, Execution, Object, Record, Shipped, ToolkitRequest};
use crate::fatbin::Depth;
use crate::toolchain::{Access, Driver};
use crate::util::{count, env, join, json, listed, rewrite};

/// What `--summary` writes.
#[derive(Serialize)]
struct SummaryWithCalls<'a> {
    #[serde(flatten)]
    summary: &'a Summary,
    calls: Calls,
    #[serde(flatten)]
    stopped: Option<Stopped>,
}

/// The capabilities that were compiled, and the files that lack some of them.
fn shipped_text(shipped: &Shipped) -> Option<String> {
    let objects: Vec<_> = shipped.loadable().collect();
    let all = objects.iter().map(|object| object.images()).reduce(|a, b| a.union(&b))?;
    let mut text = format!("Compiled {} for {all}", count(objects.len(), "file"));
    let mut by_gap = BTreeMap::<_, Vec<_>>::new();
    for object in objects {
        let gap: Images = all.without(&object.images());
        if !gap.is_empty() {
            by_gap.entry(gap.to_string()).or_default().push(object.source.clone());
        }
    }
    for (gap, sources) in by_gap {
        let verb = if sources.len() == 1 { "lacks" } else { "lack" };
        text += &format!("\n{} {verb} {gap}:\n{}", count(sources.len(), "file"), listed(sources));
    }
    Some(text)
}

/// Why no call of nvcc may have come.
fn note_without_calls(record: &Record, has_failed: bool) -> &'static str {
    match (record.has_nvcc, has_failed) {
        (false, _) => {
            "the command started no nvcc through cukiln, and there is none on PATH or in CUDA_HOME; \
             `cukiln exec --cuda VERSION` fetches one"
        }
        (true, true) => "the command failed before it started any nvcc through cukiln",
        (true, false) => {
            "the command started no nvcc through cukiln. Either all was up to date, or it names nvcc by its own path; \
             a CMake folder must be configured under `cukiln exec` too"
        }
    }
}

/// Whether a command may have failed since torch found neither a GPU nor a list of architectures to build for.
fn may_lack_arch_list(command: &[OsString], record: &Record) -> bool {
    let program = command.first().and_then(|word| Path::new(word).file_name()?.to_str()).unwrap_or_default();
    ["pip", "python", "uv"].iter().any(|start| program.starts_with(start))
        && record.was_called
        && record.calls.split + record.calls.whole == 0
        && env("TORCH_CUDA_ARCH_LIST").is_none()
        && Driver::detect().is_none_or(|driver| driver.gpus.is_empty())
}

/// The last lines after a command has failed, which stay in sight below its own output.
fn say_ways_out(command: &[OsString], record: &Record) {
    // The build may have meant that compile to fail, so the help names its source.
    if let Some((source, known)) = &record.known_error {
        say(&format!("help: for the error in {source}: {}", known.help_for_command()));
    }
    if may_lack_arch_list(command, record) {
        say("help: without a GPU, torch must be told what to build for, as by TORCH_CUDA_ARCH_LIST=\"8.0 9.0\"");
    }
}

fn say_what_was_done(record: &Record, summary: &Summary, has_failed: bool, context: &Context) {
    let Calls { split, whole, passed } = record.calls;
    if !record.was_called {
        return say(&format!("note: {}", note_without_calls(record, has_failed)));
    }
    if let Some(text) = shipped_text(&record.shipped) {
        say(&text);
    }
    say(&format!("Calls of nvcc: {split} split, {whole} whole, {passed} passed through"));
    say(&effort(summary, "Ended", context.progress.elapsed()));
}

/// Fails unless every object runs on each GPU.
fn check_required(shipped: &Shipped, gpus: &[Gpu]) -> Result<()> {
    if !gpus.is_empty() && shipped.loadable().next().is_none() {
        let error =
            Diagnostic::new("`--require` has nothing to check, since no device code was compiled through cukiln");
        return Err(error.help("build from clean, or give the finished library or wheel to `cukiln check`").failed());
    }
    let mut errors = Vec::new();
    for gpu in gpus {
        let obstacle = |object: &Object| Ok(object.obstacle_on(gpu)?.map(|why| format!("{}: {why}", object.source)));
        let lines: Vec<_> =
            shipped.loadable().filter_map(|object| obstacle(object).transpose()).collect::<Result<_>>()?;
        if !lines.is_empty() {
            let message = format!("{} cannot run on {}", count(lines.len(), "file"), gpu.describe());
            let help =
                format!("add {} to the build's architectures, as in TORCH_CUDA_ARCH_LIST or CUDAARCHS", gpu.device);
            errors.push(Diagnostic::new(message).detail(listed(lines)).help(help));
        }
    }
    Error::unless_empty(ErrorKind::Failed, errors)
}

/// Refuses, before a long build, a file that could not be written after it.
fn check_writable(path: &Path) -> Result<()> {
    let nearest = std::path::absolute(path)?.ancestors().find(|above| above.exists()).map(Path::to_owned);
    let nearest = nearest.unwrap_or_default();
    let is_right_kind = if path.exists() { !path.is_dir() } else { nearest.is_dir() };
    if is_right_kind && rustix::fs::access(&nearest, rustix::fs::Access::WRITE_OK).is_ok() {
        return Ok(());
    }
    Err(Diagnostic::new(format!("cannot write `{}`", path.display())).help("name a file in a folder of yours").input())
}

/// Writes the files that the flags ask for.
fn write_results(arguments: &args::Exec, record: &Record, summary: &SummaryWithCalls, context: &Context) -> Result<()> {
    if let Some(path) = &arguments.summary {
        rewrite(path, json(summary)?)?;
    }
    if let Some(path) = &arguments.manifest {
        rewrite(path, json(&record.shipped.manifest())?)?;
    }
    write_trace(arguments.trace.clone(), Path::new("."), context)?;
    context.report(summary, String::new)
}

/// Gives the command's exit status.
pub(super) async fn run(arguments: args::Exec, context: &Context) -> Result<u8> {
    let trace = arguments.trace.clone().flatten();
    for path in [&arguments.manifest, &arguments.summary, &trace].into_iter().flatten() {
        check_writable(path)?;
    }
    let access = Access { offline: arguments.offline, ..Access::default() };
    let reads_kernels = arguments.manifest.is_some() || !arguments.require.is_empty();
    let execution = Execution {
        command: arguments.command.clone(),
        options: Options { access, ..work_options(&arguments.work, context)? },
        toolkit: arguments.cuda.map(|version| ToolkitRequest { version, libraries: arguments.with.clone() }),
        depth: if reads_kernels { Depth::Kernels } else { Depth::Headers },
        explain: arguments.work.explain,
    };
    let (status, record) = exec::run(&execution, &context.processes, &context.events).await?;

    let summary = record.summary();
    let stopped = status.is_none().then(|| Stopped::at_deadline(&context.progress));
    let results = SummaryWithCalls { summary: &summary, calls: record.calls, stopped };
    let written = write_results(&arguments, &record, &results, context);
    context.progress.finish();
    if !context.progress.quiet && status.is_some() {
        say_what_was_done(&record, &summary, status != Some(0), context);
    }
    if status != Some(0) {
        if status.is_some() {
            say_ways_out(&arguments.command, &record);
        }
        // The command's own failure matters more.
        written.unwrap_or_else(|error| show_error(&error));
        return status.ok_or_else(Error::deadline);
    }
    written?;
    check_required(&record.shipped, &arguments.require)?;
    if !arguments.require.is_empty() && !context.progress.quiet {
        let gpus = join(&arguments.require, ", ");
        say(&format!("The files that this run compiled can run on {gpus}. Any that were up to date are not checked"));
    }
    Ok(0)
}

/// Does one call of nvcc, whose first word is the program. Gives nvcc's exit status.
pub(super) async fn launch(mut words: Vec<OsString>, context: &Context) -> Result<u8> {
    let program = words.remove(0);
    // The build system decides how many of these run at once.
    let options =
        || Ok(Options { remote: args::Remote::from_environment()?.options()?, jobs: Some(1), ..Options::default() });
    let exit = NvccCall::new(&program, words)?.run(options, &context.processes, &context.events).await?;
    print(&exit.stdout)?;
    let _ = std::io::stderr().write_all(exit.stderr.as_bytes());
    Ok(exit.status as u8)
}
