//! `cukiln build` without Nix: builds the matrix, and puts what that gives in its places.

use std::path::Path;
use std::sync::Arc;

use super::context::BuildContext;
use super::machine::Machine;
use super::matrix::{self, Artifacts, Goal};
use super::publish::publish;
use super::{Options, Summary, choice, editor, generated};
use crate::config::Project;
use crate::error::{Diagnostic, Error, Result};
use crate::event::{Event, Events};
use crate::manifest::Variant;
use crate::package::{OutputFolder, editable};
use crate::plan::VariantName;
use crate::process::Processes;
use crate::run::Tally;
use crate::toolchain::Python;
use crate::util::join;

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
    let goal = choice::goal(&project, options)?;
    generated::update(&project, options.access, machine).await?;
    let request = machine.request(project, options)?;
    let wanted: Vec<_> = match goal {
        Goal::Folders => request.variant_names().collect(),
        Goal::Objects(_) => Vec::new(),
    };
    OutputFolder::check(&out, wanted.clone())?;

    let mut context = BuildContext::open(request, options.access, machine).await?;
    let units = context.units()?;
    // It comes first, since an editor is most needed when the build fails.
    editor::try_write(&context.request.project, &units, &machine.events);
    let Artifacts { folders, report, errors } = matrix::build(&mut context, units, &goal, options.keep_going).await?;

    let request = &context.request;
    if request.sources_hash != request.searched_sources_hash {
        editor::try_write(&request.project, &context.units()?, &machine.events);
    }
    let built: Vec<_> = folders.iter().map(|folder| folder.variant().identity.name.clone()).collect();
    let first = folders.first().map(|folder| folder.variant().clone());
    let manifest = publish(request, &out, folders, &machine.events)?;
    if let Some(variant) = &first
        && let Some(python) = &request.python
    {
        if options.editable {
            install_editable(&request.project, variant, &out, python, &machine.events)?;
        } else {
            editable::refresh(&request.project, variant, &out)?;
        }
    }
    let failed: Vec<_> = wanted.into_iter().filter(|name| !built.contains(name)).collect();
    let error = failure(errors, &failed);
    let Tally { steps, seconds_saved } = machine.tally();
    let skipped = request.plan.skipped.clone();
    Ok(Summary {
        steps,
        seconds_saved,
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
        error,
    })
}

/// One error for all that `keep_going` went past.
fn failure(errors: Vec<Error>, failed: &[VariantName]) -> Option<Error> {
    if errors.is_empty() {
        return None;
    }
    let mut error = Error::combined(errors);
    if !failed.is_empty() {
        error.diagnostics.push(Diagnostic::new(format!("these variants failed: {}", join(failed, ", "))));
    }
    Some(error)
}

fn install_editable(project: &Project, variant: &Variant, out: &Path, python: &Python, events: &Events) -> Result<()> {
    let pth = editable::install(project, variant, out, &python.site_packages)?;
    let name = join(project.top_level_names(), ", ");
    events(Event::Note(format!("`import {name}` now gives this build; delete `{}` to undo that", pth.display())));
    Ok(())
}
