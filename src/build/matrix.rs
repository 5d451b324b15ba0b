//! The build itself: one graph for all variants, then the output folder.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::choice::chosen_sources;
use super::order::Order;
use super::publish::publish;
use super::workshop::Workshop;
use super::{Options, Sliced, Summary, editor};
use crate::config::Project;
use crate::error::{Diagnostic, Error, Result};
use crate::event::{Event, Events};
use crate::nvcc::Slicing;
use crate::package::{Output, editable};
use crate::process::Processes;
use crate::run::Graph;
use crate::util::join;

/// Builds a project. See [`Options`].
pub async fn build(
    project: Project,
    options: &Options,
    processes: &Arc<Processes>,
    events: &Events,
) -> Result<Summary> {
    let (out, chosen) = (options.out_folder(&project), chosen_sources(&project, options)?);
    let check = |order: &Order| {
        Output::check(
            &out,
            order.plan.variants.iter().filter(|_| chosen.is_none()).map(|variant| variant.identity.name.clone()),
        )
    };
    let workshop = Workshop::open(project, options, processes, events, check).await?;
    let (order, runner) = (&workshop.order, &workshop.runner);
    let plans = &order.plan.variants;
    let mut units: Vec<_> = plans.iter().map(|plan| workshop.units(plan)).collect();
    let names: Vec<_> = plans.iter().map(|plan| order.ops_name(plan)).collect();
    let mut for_editor: Vec<_> =
        units.iter().zip(&names).flat_map(|(units, name)| units.iter().map(move |unit| (unit, &**name))).collect();
    for_editor.sort_by_key(|(unit, _)| unit.tools.variant.cuda);
    if let Err(error) = editor::write(&order.project, for_editor.into_iter()) {
        tracing::info!("compile_commands.json was not written: {error}");
    }
    if let Some(chosen) = &chosen {
        units.iter_mut().for_each(|units| units.retain(|unit| chosen.contains(&unit.path)));
        if units.iter().all(Vec::is_empty) {
            return Err(Diagnostic::new("none of these variants builds what `--section` or `--source` names")
                .help("`cukiln plan` says why it is skipped")
                .input());
        }
    }

    let mut graph = Graph::new(runner, "");
    let objects = workshop.add_compiles(&mut graph, &units, options.keep_going);
    let mut libraries = Vec::new();
    for ((plan, units), objects) in plans.iter().zip(&units).zip(&objects).filter(|_| chosen.is_none()) {
        graph.group = plan.identity.name.as_str().into();
        libraries.push(workshop.add_library(&mut graph, plan, units, objects.clone())?);
    }
    let mut results = graph.run(options.keep_going).await;
    let mut errors = std::mem::take(&mut results.errors);
    if !errors.is_empty() && !options.keep_going {
        return Err(Error::combined(errors));
    }

    let mut sliced = Vec::new();
    for (unit, object) in units.iter().flatten().zip(objects.iter().flatten()) {
        if let Some(blob) = results.get(*object).and_then(|value| value.files.get(Slicing::FILE)) {
            sliced.push(Sliced {
                variant: unit.tools.variant.name.clone(),
                source: unit.path.clone(),
                slicing: serde_json::from_slice(&runner.cache.get(*blob)?)?,
            });
        }
    }
    let mut built = Vec::new();
    let folders = plans.iter().zip(&units).zip(&libraries).filter_map(|((plan, units), library)| {
        match workshop.folder(plan, units, results.get(*library)?, &sliced) {
            Err(error) if options.keep_going => {
                errors.push(error);
                None
            }
            folder => {
                built.push(plan.identity.name.clone());
                Some(folder)
            }
        }
    });
    let manifest = publish(order, &out, folders, events)?;
    workshop.tidy()?;
    let failed: Vec<_> = plans
        .iter()
        .map(|plan| &plan.identity.name)
        .filter(|name| chosen.is_none() && !built.contains(name))
        .cloned()
        .collect();
    let error = (!errors.is_empty()).then(|| {
        let mut error = Error::combined(errors);
        let list = format!("these variants failed: {}", join(&failed, ", "));
        error.diagnostics.extend((!failed.is_empty()).then(|| Diagnostic::new(list)));
        error
    });
    if let (Some(python), Some(manifest), true, Some(name)) =
        (&order.python, &manifest, options.editable, built.first())
    {
        for variant in manifest.variants.iter().filter(|variant| variant.identity.name == *name) {
            let pth = editable::install(&order.project, variant, &out, &python.site_packages)?;
            events(Event::Note(format!(
                "`import {}` now gives this build; delete `{}` to undo that",
                order.project.general.python_name(),
                pth.display()
            )));
        }
    }
    let (steps, seconds_saved): (BTreeMap<_, _>, _) = runner.counts();
    Ok(Summary {
        steps,
        seconds_saved,
        built,
        failed,
        skipped: order.plan.skipped.clone(),
        sliced,
        out,
        manifest,
        error,
    })
}
