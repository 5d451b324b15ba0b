//! The build itself: one graph for all variants, then the output folder.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::workshop::{Order, Workshop};
use super::{Options, Sliced, Summary, editor};
use crate::config::{Project, project_path};
use crate::error::{Diagnostic, Error, ErrorKind, Result, suggest};
use crate::event::{Event, Events};
use crate::manifest::Manifest;
use crate::nvcc::{Compiler, Slicing, Unit};
use crate::package::hub::Folder;
use crate::package::{Output, editable};
use crate::process::Processes;
use crate::run::{Graph, Node, Outcome, Value};
use crate::util::join;

/// The sources that `--section` and `--source` name, or `None` for a whole build.
fn chosen_sources(project: &Project, options: &Options) -> Result<Option<Vec<String>>> {
    let mut chosen = Vec::new();
    for name in &options.sections {
        let names: Vec<_> = project.all_sections().map(|section| &*section.name).collect();
        let section = project.all_sections().find(|section| section.name == *name);
        chosen.extend(
            section
                .ok_or_else(|| {
                    Diagnostic::new(format!("there is no section `{name}`")).help(suggest(name, &names)).input()
                })?
                .src
                .clone(),
        );
    }
    let listed: Vec<_> = project
        .all_sections()
        .flat_map(|section| &section.src)
        .map(String::as_str)
        .filter(|path| crate::config::Language::of(path).is_some())
        .collect();
    for given in &options.sources {
        let real = fs_err::canonicalize(given).ok();
        let from_here =
            || listed.iter().find(|path| real.is_some() && fs_err::canonicalize(project.root.join(path)).ok() == real);
        let found =
            listed.iter().find(|path| project_path(given).is_ok_and(|given| given == **path)).or_else(from_here);
        let help = || {
            crate::error::nearest(given, listed.iter().copied())
                .map_or("name a source that a section's `src` lists".to_owned(), |path| {
                    format!("did you mean `{path}`?")
                })
        };
        chosen.push(
            (*found
                .ok_or_else(|| Diagnostic::new(format!("the project compiles no `{given}`")).help(help()).input())?)
            .to_owned(),
        );
    }
    Ok((!options.sections.is_empty() || !options.sources.is_empty()).then_some(chosen))
}

impl Workshop {
    /// Adds the compiles of each variant's units, and returns their nodes. No compile starts before every dry run has passed.
    pub fn add_compiles(&self, graph: &mut Graph, variants: &[Vec<Arc<Unit>>], keep_going: bool) -> Vec<Vec<Node>> {
        let mut compiler = Compiler::new(self.order.mode);
        let mut dry_runs = Vec::new();
        for unit in variants.iter().flatten() {
            graph.group = unit.tools.variant.name.as_str().into();
            dry_runs.extend(compiler.dry_run(graph, unit).filter(|node| !keep_going && !dry_runs.contains(node)));
        }
        let checked = graph.add(&dry_runs, 0.0, |_| async { Ok(Outcome::Done(Value::NOTHING)) });
        let mut add = |unit: &Arc<Unit>| {
            graph.group = unit.tools.variant.name.as_str().into();
            let (object, mounts) = (compiler.add(graph, unit, checked), unit.tools.mounts.clone());
            graph.add(&[object], 0.0, move |turn| async move {
                let messages = turn.inputs[0].trail.iter().flat_map(|record| &record.messages);
                messages.for_each(|text| (turn.runner.events)(Event::CompilerOutput(mounts.unmask(text))));
                Ok(Outcome::Done((*turn.inputs[0]).clone()))
            })
        };
        variants.iter().map(|units| units.iter().map(&mut add).collect()).collect()
    }
}

/// One error from many. A compiler's text is shown once, however many architectures and variants gave it.
pub(super) fn combined(errors: Vec<Error>, failed: &[String]) -> Error {
    let kind =
        if errors.iter().all(|error| error.kind == ErrorKind::Input) { ErrorKind::Input } else { ErrorKind::Failed };
    let mut distinct = Vec::<Diagnostic>::new();
    for found in errors.into_iter().flat_map(|error| error.diagnostics) {
        if !distinct
            .iter()
            .any(|seen| *seen == found || !found.detail_text().is_empty() && seen.detail_text() == found.detail_text())
        {
            distinct.push(found);
        }
    }
    distinct
        .extend((!failed.is_empty()).then(|| Diagnostic::new(format!("these variants failed: {}", failed.join(", ")))));
    Error::new(kind, distinct)
}

/// Puts variants into the output folder, and returns its manifest. With none, the folder is left as it is.
pub(super) fn publish(
    order: &Order,
    out: &Path,
    folders: impl Iterator<Item = Result<Folder>>,
    events: &Events,
) -> Result<Option<Manifest>> {
    let mut folders = folders.peekable();
    if let Some(Err(error)) = folders.peek() {
        return Err(error.clone());
    }
    if folders.peek().is_none() {
        return Ok(None);
    }
    let mut output = Output::open(out)?;
    for folder in folders {
        let folder = folder?;
        let name = folder.variant().identity.name.clone();
        let kept = output.stage(folder)?;
        if !kept.is_empty() {
            let message = format!(
                "`{}` holds files that cukiln did not write: {}",
                out.join(name.as_str()).display(),
                kept.join(", ")
            );
            events(Event::Warning(
                Diagnostic::new(message).help("they were kept, but the loader's digest check refuses them"),
            ));
        }
    }
    let (manifest, older) = output.commit(&order.project.general.name, order.sources_hash)?;
    if !older.is_empty() {
        let message = format!(
            "`{}` also holds older variants, built from other sources or since changed: {}",
            out.display(),
            join(older, ", ")
        );
        events(Event::Warning(
            Diagnostic::new(message).help("the manifest leaves them out; build them again, or delete them"),
        ));
    }
    Ok(Some(manifest))
}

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
        return Err(combined(errors, &[]));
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
        match workshop.folder(plan, units, results.get(*library)?) {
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
    let error = (!errors.is_empty()).then(|| combined(errors, &crate::util::strings(&failed)));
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
