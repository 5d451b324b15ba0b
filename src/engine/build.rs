//! `cukiln build` without Nix: plans the variants, builds them, and writes the output folder.

use std::path::Path;
use std::sync::Arc;

use super::context::BuildContext;
use super::graph::{self, Artifacts, Goal};
use super::machine::Machine;
use super::output::write_output;
use super::planned::PlannedBuild;
use super::{Options, Summary, partial};
use crate::config::{CUKILN_TOML, Project};
use crate::error::{Diagnostic, Error, Result};
use crate::event::{Event, Events};
use crate::frontend::compile_commands;
use crate::manifest::Variant;
use crate::package::editable::{self, Editable, PathFile};
use crate::package::{OutputFolder, SourceRecord};
use crate::plan::VariantName;
use crate::process::Processes;
use crate::run::Tally;
use crate::sources::generated;
use crate::toolchain::Python;
use crate::util::{join, strings, write_atomic};

/// Builds a project. See [`Options`].
pub async fn build(
    project: Project,
    options: &Options,
    processes: &Arc<Processes>,
    events: &Events,
) -> Result<Summary> {
    let machine = Machine::open(options, processes, events)?;
    let has_failed = |summary: &Summary| summary.error.is_some();
    let summary = machine.run(|| attempt(project.clone(), options, &machine), has_failed).await?;
    // The uploads have ended only now.
    Ok(Summary { transferred: machine.remote.transferred(), ..summary })
}

async fn attempt(project: Project, options: &Options, machine: &Machine) -> Result<Summary> {
    let out = options.out_folder(&project);
    project.check_output_folder(&out)?;
    let goal = partial::goal(&project, options)?;
    generated::update(&project, options.access, &machine.runner, &machine.processes).await?;
    let planned = machine.plan(project, options)?;
    let wanted: Vec<_> = match goal {
        Goal::Folders => planned.variant_names().collect(),
        Goal::Objects(_) => Vec::new(),
    };
    OutputFolder::check(&out, wanted.clone())?;

    let mut context = BuildContext::open(planned, options.access, machine).await?;
    let sources = context.sources()?;
    // `compile_commands.json` is written before compiling, since an editor is most needed when the build fails.
    compile_commands::try_write(&context.planned.project, &sources, &machine.events);
    let Artifacts { folders, report, errors } = graph::build(&mut context, sources, &goal, options.keep_going).await?;

    let planned = &context.planned;
    // If the sources' hash has changed during the build, so has the ops' name in those commands.
    if planned.sources_hash != planned.searched_sources_hash {
        compile_commands::try_write(&planned.project, &context.sources()?, &machine.events);
    }
    let built: Vec<_> = folders.iter().map(|folder| folder.variant().identity.name.clone()).collect();
    let first = folders.first().map(|folder| folder.variant().clone());
    let manifest = write_output(planned, &out, folders, &machine.events)?;
    let path_file = match first.zip(planned.python.as_ref()) {
        Some((variant, python)) => update_editable(planned, &variant, &out, python, options, &machine.events)?,
        None => None,
    };
    let failed: Vec<_> = wanted.into_iter().filter(|name| !built.contains(name)).collect();
    let error = failure(errors, &failed);
    let Tally { steps, seconds_saved } = machine.tally();
    let skipped = planned.plan.skipped.clone();
    Ok(Summary {
        steps,
        seconds_saved,
        seconds_compiling: report.seconds_compiling(),
        seconds_in_heavy_headers: report.seconds_in_heavy_headers,
        transferred: Default::default(),
        built,
        failed,
        skipped,
        slowest: report.slowest(),
        reused: report.reused,
        verified: report.verified,
        critical_path: machine.runner.critical_path(),
        out,
        manifest,
        path_file,
        project_copy: None,
        error,
    })
}

/// One error for all that `keep_going` went past.
pub(crate) fn failure(errors: Vec<Error>, failed: &[VariantName]) -> Option<Error> {
    if errors.is_empty() {
        return None;
    }
    let mut error = Error::combined(errors);
    if !failed.is_empty() {
        error.diagnostics.push(Diagnostic::new(format!("these variants failed: {}", join(failed, ", "))));
    }
    Some(error)
}

/// The files that a local build was made from, less those that an editable install reads where they are.
fn source_record(planned: &PlannedBuild) -> SourceRecord {
    let project = &planned.project;
    let mut paths = planned.reach.files.clone();
    paths.extend(project.options_files.iter().cloned().chain(strings(&project.config_files)));
    paths.extend(
        planned.reach.outside.iter().chain(&planned.unforeseen).filter_map(|path| path.to_str().map(String::from)),
    );
    if !editable::has_live_package(project) {
        paths.extend(project.contents.files.values().cloned());
    }
    let mut absent: Vec<_> = planned.reach.absent.iter().filter_map(|path| path.to_str().map(String::from)).collect();
    absent.extend((!project.config_files.contains(&CUKILN_TOML)).then(|| CUKILN_TOML.to_owned()));
    SourceRecord::of(project, paths, absent, |path| planned.stamps.has_changed(path))
}

/// Makes an editable install of a local build if the options ask for one, and else renews one that exists.
fn update_editable(
    planned: &PlannedBuild,
    variant: &Variant,
    out: &Path,
    python: &Python,
    options: &Options,
    events: &Events,
) -> Result<Option<PathFile>> {
    let install = Editable::of(&planned.project, variant, out, python.version);
    let is_wanted = match &options.install {
        Some(for_pip) => for_pip.is_editable,
        None => options.editable || install.exists(),
    };
    if !is_wanted {
        return Ok(None);
    }
    let path_file = install.prepare(&source_record(planned))?;
    if options.editable {
        let path = python.site_packages.join(&path_file.name);
        write_atomic(&path, &path_file.text)?;
        let name = join(planned.project.top_level_names(), ", ");
        events(Event::Note(format!("`import {name}` now gives this build; delete `{}` to undo that", path.display())));
    }
    Ok(Some(path_file))
}
