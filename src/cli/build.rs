//! `cukiln build`, `probe` and `lock`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde_json::json;

use super::plan::{section_rows, skipped_text};
use super::terminal::{duration, heading, say, table};
use super::{Context, args, failure};
use crate::engine::{self, Options, Probe, Summary};
use crate::error::Result;
use crate::event::Event;
use crate::run::{Limits, Transferred, within_deadline};
use crate::toolchain::{Access, Pin};
use crate::util::{bytes, count, folder_size, join, rewrite};
use crate::{nix, release, wrap};

/// Beyond this many, files are counted and not named.
const MOST_NAMED_FILES: usize = 3;
/// The steps of the critical path that take less of it are not named.
const LEAST_SHARE_OF_PATH: f32 = 0.05;
/// A smaller saving is not mentioned.
const LEAST_SECONDS_SAVED: f32 = 0.05;

/// A smaller `--memory` has most likely lost its unit.
const LEAST_LIKELY_MEMORY: u64 = 1 << 20;

/// The options that all commands that compile share. It also tells the progress display how many jobs there are.
pub(super) fn work_options(work: &args::Work, context: &Context) -> Result<Options> {
    let jobs = work.jobs.map(usize::from);
    context.progress.configure(Limits::detect(jobs, None).jobs, work.explain);
    if let Some(memory) = work.memory.filter(|memory| *memory < LEAST_LIKELY_MEMORY) {
        let note =
            format!("`--memory` is only {}, so steps run one at a time; write gigabytes as in `8G`", bytes(memory));
        (context.events)(Event::Note(note));
    }
    Ok(Options {
        remote: work.remote.options()?,
        jobs,
        memory: work.memory,
        plain: work.plain,
        no_slice: work.no_slice,
        verify: work.verify,
        ..Options::default()
    })
}

/// Those, and the part of a project's matrix that is asked for.
pub(super) fn options(matrix: &args::Matrix, work: &args::Work, context: &Context) -> Result<Options> {
    Ok(Options { request: matrix.request(), access: matrix.access(), ..work_options(work, context)? })
}

/// Writes the trace if `--trace` was given. Without a path, it goes to cukiln's own folder in `project`.
pub(super) fn write_trace(flag: Option<Option<PathBuf>>, project: &Path, context: &Context) -> Result<()> {
    let path = match flag {
        Some(Some(path)) => path,
        Some(None) => crate::written::work_folder(project)?.join("timings.json"),
        None => return Ok(()),
    };
    rewrite(&path, context.progress.trace().to_string())?;
    let note = format!("the trace is in `{}`; open it in Perfetto or chrome://tracing", path.display());
    (context.events)(Event::Note(note));
    Ok(())
}

/// What each variant shipped.
fn shipped(summary: &Summary) -> String {
    let mut text = String::new();
    let variants = summary.manifest.iter().flat_map(|manifest| &manifest.variants);
    for variant in variants.filter(|variant| summary.built.contains(&variant.identity.name)) {
        let size = bytes(folder_size(&summary.out.join(variant.identity.name.as_str())));
        let driver = variant.min_driver.map(|driver| format!(", driver {driver}+")).unwrap_or_default();
        let caveat = if variant.release { "" } else { ", not a release" };
        text += &format!("{}  {size}{driver}{caveat}\n", heading(&variant.identity.name));
        let mut rows = section_rows(&variant.sections, |source| (&source.path, &source.shipped));
        rows.extend(variant.prebuilt.iter().map(|file| vec![file.name.clone(), format!("prebuilt: {}", file.images)]));
        text += &table(2, &rows);
    }
    text + &skipped_text(&summary.skipped)
}

/// How many device passes took their optimised code from another variant, if any did.
///
/// No total is given. It would depend on which variants were the first to reach each architecture.
fn reuse_line(summary: &Summary) -> Option<String> {
    let reused = || summary.reused.iter().filter(|file| file.reuse.reused > 0);
    let number: usize = reused().map(|file| file.reuse.reused).sum();
    let names: BTreeSet<_> = reused().map(|file| &file.source).collect();
    let files = if names.len() > MOST_NAMED_FILES { count(names.len(), "file") } else { join(names, ", ") };
    let noun = if number == 1 { "pass" } else { "passes" };
    (number > 0).then(|| format!("Reused optimised code for {number} device {noun} of {files}"))
}

/// The slowest files and the critical path, if anything was compiled.
fn bottlenecks(summary: &Summary) -> Vec<String> {
    if summary.slowest.is_empty() {
        return Vec::new();
    }
    let files = summary.slowest.iter().take(MOST_NAMED_FILES);
    let files = files.map(|file| format!("{} {}", file.source, duration(file.seconds)));
    let path = &summary.critical_path;
    let total: f32 = path.iter().map(|step| step.seconds).sum();
    let notable = path.iter().filter(|step| step.seconds >= total * LEAST_SHARE_OF_PATH);
    let steps = notable.map(|step| format!("{} {} {}", step.kind, step.subject, duration(step.seconds)));
    vec![
        format!("Slowest files: {}", join(files, ", ")),
        format!("Critical path, {}: {}", duration(total), join(steps, ", then ")),
    ]
}

/// What other machines did, if any was reached.
fn remote_line(summary: &Summary) -> Option<String> {
    let Transferred { fetched: bytes_fetched, sent } = summary.transferred;
    let remote = count(summary.steps.values().map(|steps| steps.remote).sum(), "step");
    let fetched: usize = summary.steps.values().map(|steps| steps.fetched).sum();
    let traffic = format!("{} received, {} sent", bytes(bytes_fetched), bytes(sent));
    (bytes_fetched + sent > 0).then(|| format!("Other machines: {remote} run, {fetched} fetched; {traffic}"))
}

/// Where the time went, what was reused, and what the cache saved. `what` begins the last line.
pub(super) fn effort(summary: &Summary, what: &str, seconds: f32) -> String {
    let run = summary.steps.values().map(|steps| steps.run).sum();
    let cached: usize = summary.steps.values().map(|steps| steps.cached).sum();
    let mut lines = bottlenecks(summary);
    lines.extend(reuse_line(summary));
    if let Some(copy) = &summary.project_copy {
        lines.iter_mut().for_each(|line| *line = line.replace(&format!("{}/", copy.display()), ""));
    }
    lines.extend(remote_line(summary));
    if summary.verified > 0 {
        lines.push(format!("Verified {} against the long way", count(summary.verified, "shortcut")));
    }
    let saved = if summary.seconds_saved > LEAST_SECONDS_SAVED {
        format!(", saving {}", duration(summary.seconds_saved))
    } else {
        String::new()
    };
    lines.push(format!("{what} in {}: {} run, {cached} cached{saved}", duration(seconds), count(run, "step")));
    lines.join("\n")
}

pub(super) async fn run(arguments: args::Build, context: &Context) -> Result<()> {
    let project = arguments.matrix.project()?;
    let options = Options {
        out: arguments.out,
        keep_going: arguments.keep_going,
        local: arguments.local || arguments.editable || arguments.python.is_some(),
        python: arguments.python,
        editable: arguments.editable,
        sections: arguments.section,
        sources: arguments.source,
        lineinfo: arguments.lineinfo,
        debug: arguments.debug,
        cuda_flags: arguments.cuda_flag,
        ..options(&arguments.matrix, &arguments.work, context)?
    };
    let root = project.root.clone();
    let processes = &context.processes;
    let events = &context.events;
    if arguments.check {
        project
            .refuse_if_wrapped("`--check`", "cukiln cannot make its own build give the same bytes in another folder")?;
    }
    let outcome = if arguments.nix {
        let mut nix_options = Vec::new();
        if let Some(builders) = arguments.builders {
            nix_options.extend(["--builders".to_owned(), builders]);
        }
        if let Some(folder) = arguments.store {
            // Nix takes a word without `/` for a kind of store.
            nix_options.extend(["--store".to_owned(), std::path::absolute(folder)?.display().to_string()]);
        }
        nix_options.extend(arguments.nix_options);
        within_deadline(processes, nix::build_with_nix(project, &options, &nix_options, processes, events)).await
    } else if arguments.check {
        engine::build_twice(project, &options, processes, events).await
    } else {
        release::build(&project, &options, processes, events).await
    };
    write_trace(arguments.trace, &root, context)?;
    let summary = outcome?;
    context.report(&summary, || shipped(&summary))?;
    if !context.progress.quiet {
        let what = match summary.manifest {
            Some(_) => format!("Built {}", count(summary.built.len(), "variant")),
            None => "Finished without linking".to_owned(),
        };
        say(&effort(&summary, &what, context.progress.elapsed()));
    }
    summary.error.map_or(Ok(()), Err)
}

fn probe_text(probe: &Probe) -> String {
    let row = |name: &str, text: String| vec![name.to_owned(), text];
    let mut rows = vec![row("declared", join(&probe.declared, " ")), row("compiles", join(&probe.compiles, " "))];
    let mut by_reason = BTreeMap::<_, Vec<_>>::new();
    for (capability, reason) in &probe.refused {
        by_reason.entry(reason).or_default().push(capability);
    }
    for (reason, capabilities) in by_reason {
        rows.push(row("refused", format!("{} ({reason})", join(capabilities, " "))));
    }
    if !probe.too_low.is_empty() {
        rows.push(row("too low", format!("remove {} from `cuda-capabilities`", join(&probe.too_low, " "))));
    }
    if !probe.could_add.is_empty() {
        rows.push(row("could reach lower", join(&probe.could_add, " ")));
    }
    format!("{} of {}\n{}", heading(&probe.section), probe.variant, table(2, &rows))
}

pub(super) async fn probe(arguments: args::Probe, context: &Context) -> Result<()> {
    let options = Options { sections: arguments.section, ..options(&arguments.matrix, &arguments.work, context)? };
    let probes = engine::probe(arguments.matrix.project()?, &options, &context.processes, &context.events).await?;
    context.report(&json!({"results": probes}), || {
        if probes.is_empty() {
            "There is no CUDA section to probe.\n".to_owned()
        } else {
            probes.iter().map(probe_text).collect()
        }
    })?;
    if probes.iter().all(|probe| probe.too_low.is_empty()) { Ok(()) } else { Err(failure()) }
}

pub(super) async fn lock(arguments: args::Lock, context: &Context) -> Result<()> {
    let matrix = &arguments.matrix;
    let access = Access { update: arguments.update, ..arguments.matrix.access() };
    let (project, processes, events) = (matrix.project()?, &context.processes, &context.events);
    let pins = match project.kind.own_build() {
        Some(own) => {
            let options = Options { request: matrix.request(), access, ..Options::default() };
            wrap::lock(&project, own, &options, arguments.fetch, processes, events).await?
        }
        None => engine::lock(&project, &matrix.request(), access, arguments.fetch, processes, events).await?,
    };
    let contents = |pin: &Pin| match &pin.packages[..] {
        [] => pin.commit.clone().unwrap_or_default(),
        [only] => only.version.clone(),
        all => count(all.len(), "package"),
    };
    context.report(&json!({"toolchains": pins}), || {
        let rows: Vec<_> = pins.iter().map(|pin| vec![pin.name.clone(), contents(pin)]).collect();
        table(0, &rows)
    })
}
