//! Runs one graph of compiles and links for all variants. It writes only to the cache, and returns the variants' folders.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::compile_report::{CompileReport, CompiledSource};
use super::context::BuildContext;
use super::settings::IdSource;
use super::variant::Linked;
use super::{compile_nodes, time_traces};
use crate::error::{Diagnostic, Error, Result};
use crate::frontend::ProjectSource;
use crate::nvcc::Compiled;
use crate::package::VariantFolder;
use crate::run::{Graph, Node, Results};
use crate::sources;

/// How much of a project to build.
pub(super) enum Goal {
    /// Every variant's folder.
    Folders,
    /// The objects of these sources, which stay in the cache.
    Objects(Vec<String>),
}

/// What a build made.
pub(super) struct Artifacts {
    /// Of the variants that were built, in the plan's order.
    pub folders: Vec<VariantFolder>,
    pub report: CompileReport,
    /// The failures that `keep_going` went past.
    pub errors: Vec<Error>,
}

/// A variant's part of the graph.
struct VariantNodes {
    sources: Vec<Arc<ProjectSource>>,
    /// One for each source.
    compiles: Vec<Node<Compiled>>,
    libraries: Vec<Node<Linked>>,
}

/// One run of the graph.
struct Run {
    /// In the plan's order.
    variants: Vec<VariantNodes>,
    results: Results,
}

async fn run_graph(
    context: &BuildContext,
    mut sources: Vec<Vec<Arc<ProjectSource>>>,
    goal: &Goal,
    keep_going: bool,
) -> Result<Run> {
    if let Goal::Objects(paths) = goal {
        for sources in &mut sources {
            sources.retain(|source| paths.contains(&source.spec.path));
        }
        if sources.iter().all(Vec::is_empty) {
            return Err(Diagnostic::new("none of these variants builds what `--section` or `--source` names")
                .help("`cukiln plan` says why it is skipped")
                .input());
        }
    }
    let mut graph = Graph::new(&context.runner);
    let compiles = compile_nodes::add(&mut graph, &sources, context.planned.settings.mode, keep_going);
    let mut variants = Vec::new();
    for ((plan, sources), compiles) in context.planned.plan.variants.iter().zip(sources).zip(compiles) {
        let libraries = match goal {
            Goal::Folders => context.add_libraries(&mut graph, plan, &sources, &compiles)?,
            Goal::Objects(_) => Vec::new(),
        };
        time_traces::add(&mut graph, &context.planned.project.root, &sources, &compiles);
        variants.push(VariantNodes { sources, compiles, libraries });
    }
    let results = graph.run(keep_going).await;
    if !keep_going && !results.errors.is_empty() {
        return Err(Error::combined(results.errors));
    }
    Ok(Run { variants, results })
}

/// The files that the compiles read and that the sources' hash lacks.
fn unforeseen_files(context: &BuildContext, run: &Run) -> Result<Vec<PathBuf>> {
    let planned = &context.planned;
    let cached = &context.runner.results;
    let mut read = BTreeSet::new();
    for variant in &run.variants {
        let Some(mounts) = variant.sources.first().map(|source| &source.toolset.compilers.mounts) else { continue };
        let compiles: Vec<_> = variant.compiles.iter().filter_map(|node| run.results.get(*node)).collect();
        let files = cached.files_read(compiles.iter().map(|compiled| &compiled.provenance), mounts)?;
        read.extend(files.iter().filter(|path| planned.reach.counts(path)).map(|path| mounts.real(path)));
    }
    sources::unforeseen(&planned.project, &planned.reach, read)
}

/// Each compile of a run that succeeded.
fn compiles_of<'a>(context: &'a BuildContext, run: &'a Run) -> impl Iterator<Item = CompiledSource<'a>> {
    context.planned.variant_names().zip(&run.variants).flat_map(move |(variant, nodes)| {
        nodes.sources.iter().zip(&nodes.compiles).filter_map(move |(source, node)| {
            Some(CompiledSource {
                variant: variant.clone(),
                path: &source.spec.path,
                compiled: run.results.get(*node)?,
            })
        })
    })
}

/// Compiles the `sources` of each variant, and then links and checks them if the goal asks for that.
pub(super) async fn build(
    context: &mut BuildContext,
    sources: Vec<Vec<Arc<ProjectSource>>>,
    goal: &Goal,
    keep_going: bool,
) -> Result<Artifacts> {
    let mut run = run_graph(context, sources, goal, keep_going).await?;
    let mut report = CompileReport::default();
    let unforeseen = unforeseen_files(context, &run)?;
    if !unforeseen.is_empty() {
        let hash_file = |path: &Path| context.runner.results.hash_source(path);
        context.planned.sources_hash = sources::hash_with(context.planned.sources_hash, &unforeseen, &hash_file)?;
        context.planned.unforeseen = unforeseen;
        if context.planned.settings.id == IdSource::SourcesHash {
            report.add_times(compiles_of(context, &run), &context.runner);
            // Only what uses the id is compiled again.
            run = run_graph(context, context.sources()?, goal, keep_going).await?;
        }
    }
    report.add_times(compiles_of(context, &run), &context.runner);
    report.add_shortcuts(compiles_of(context, &run));
    let mut errors = std::mem::take(&mut run.results.errors);
    let mut folders = Vec::new();
    if let Goal::Folders = goal {
        for (plan, variant) in context.planned.plan.variants.iter().zip(&run.variants) {
            let linked: Option<Vec<_>> = variant.libraries.iter().map(|node| run.results.get(*node)).collect();
            let Some(linked) = linked else { continue };
            match context.check_and_lay_out(plan, &linked) {
                Ok(folder) => folders.push(folder),
                Err(error) if keep_going => errors.push(error),
                Err(error) => return Err(error),
            }
        }
    }
    Ok(Artifacts { folders, report, errors })
}
