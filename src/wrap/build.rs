//! `cukiln build` for a wrapped project. Its variants are built in turn, and share one scheduler and cache.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::backend::Backend;
use super::tools::Tools;
use super::variant::Matrix;
use super::workspace::Workspace;
use crate::config::{LinkSettings, OwnBuild, Project};
use crate::engine::{Options, Summary, failure};
use crate::error::Result;
use crate::event::{Event, Events};
use crate::exec::{End, Server, ServerSettings};
use crate::fatbin::Depth;
use crate::launcher::Launcher;
use crate::package::OutputFolder;
use crate::plan::{self, Plan, Request, VariantName};
use crate::process::Processes;
use crate::run::within_deadline;
use crate::toolchain::{Need, ToolchainStore};
use crate::util::env;

/// Refuses the options that only a build by cukiln itself can follow.
pub(super) fn check_options(project: &Project, options: &Options) -> Result<()> {
    let unknown_sources = "cukiln knows none of its sources";
    let sets_flags = options.lineinfo || options.debug || !options.cuda_flags.is_empty();
    let refusals = [
        (options.request.cross, "`--cross`", "its build runs on the Python and the torch that it builds for"),
        (options.local, "a local build", "pip makes one; run that under `cukiln exec`"),
        (!options.sections.is_empty() || !options.sources.is_empty(), "compiling a part", unknown_sources),
        (sets_flags, "a flag for nvcc", "its build chooses those; `env` in `[wrap]` can set NVCC_APPEND_FLAGS"),
    ];
    refusals
        .into_iter()
        .filter(|(is_given, ..)| *is_given)
        .try_for_each(|(_, what, why)| project.refuse_if_wrapped(what, why))
}

/// Installs each variant's tools, and plans again by what their nvcc reports.
pub(super) async fn install_tools(
    project: &Project,
    request: &Request,
    options: &Options,
    backend: &Backend<'_>,
) -> Result<(Plan, BTreeMap<VariantName, Tools>)> {
    let selected = plan::select(project, request)?;
    let named: Vec<_> = project.links().flat_map(LinkSettings::components).collect();
    let (mut all, mut toolkits) = (BTreeMap::new(), BTreeMap::new());
    for variant in &selected.variants {
        let (identity, Some(spec)) = (&variant.identity, &variant.spec) else { continue };
        let tools = Tools::install(spec, identity, &named, backend.store, options.access, backend.machine).await?;
        toolkits
            .extend(tools.toolset.compilers.cuda.as_ref().map(|cuda| (identity.name.clone(), cuda.toolkit.clone())));
        all.insert(identity.name.clone(), tools);
    }
    Ok((plan::resolve_selected(project, request, &toolkits, selected)?, all))
}

/// Builds the variants, and writes the output folder. The summary says nothing yet of the steps.
async fn build_all(
    project: &Project,
    options: &Options,
    backend: Backend<'_>,
    server: &Server,
    out: &Path,
) -> Result<Summary> {
    let request = Request { host_only: true, ..options.request.clone() };
    let events = &server.machine().events;
    let (plan, tools) = install_tools(project, &request, options, &backend).await?;
    plan.warnings.iter().for_each(|warning| events(Event::Warning(warning.clone())));
    if env("TORCH_CUDA_ARCH_LIST").is_some() {
        events(Event::Note("TORCH_CUDA_ARCH_LIST is not read; a variant's `capabilities` say what ships".to_owned()));
    }
    OutputFolder::check(out, tools.keys().cloned())?;
    let sources_hash = backend.tree.hash(backend.build, &backend.workspace.snapshot())?;
    let patchelf = backend.store.install(&Need::Patchelf).await?.path.join("bin/patchelf");
    let matrix = Matrix { project, request: &request, backend, server, sources_hash, patchelf };

    let mut summary = Summary { skipped: plan.skipped, out: out.to_owned(), ..Summary::default() };
    let mut errors = Vec::new();
    for variant in &plan.variants {
        let name = &variant.identity.name;
        let unpacked = tempfile::Builder::new().prefix("cukiln-wheel").tempdir()?;
        match matrix.build(variant, &tools[name], unpacked.path()).await {
            Ok(folder) => {
                let wheel_name = folder.manifest.name.clone();
                let mut output = OutputFolder::open(out)?;
                output.stage(folder)?;
                summary.manifest = Some(output.commit(&wheel_name, sources_hash)?.0);
                summary.built.push(name.clone());
            }
            Err(error) if options.keep_going && !server.machine().processes.is_past_deadline() => {
                errors.push(error);
                summary.failed.push(name.clone());
            }
            Err(error) => return Err(error),
        }
    }
    Ok(Summary { error: failure(errors, &summary.failed), ..summary })
}

/// Builds a wrapped project, whose own build is `own`.
pub(crate) async fn build(
    project: &Project,
    own: &OwnBuild,
    options: &Options,
    processes: &Arc<Processes>,
    events: &Events,
) -> Result<Summary> {
    check_options(project, options)?;
    let events = &Workspace::with_short_paths(own, events)?;
    let store = ToolchainStore::for_variants_of(project, options.access, processes, events)?;
    let settings = ServerSettings::new(options, Depth::Kernels, false, events);
    let server = Server::start(Launcher::open(options, processes, events)?, settings, events)?;
    let mut backend = Backend::open(own, options, &store, server.machine())?;
    backend.server = Some(server.socket());
    let (out, project_copy) = (options.out_folder(project), Some(backend.workspace.project()));
    let built = within_deadline(processes, build_all(project, options, backend, &server, &out)).await;
    // The lock is written last, since a changed file would change the version that a later variant takes from git.
    store.save_or_warn();
    let record = server.stop(if built.is_ok() { End::Success } else { End::Failure }).await?;
    let Summary { built, failed, skipped, out, manifest, error, .. } = built?;
    Ok(Summary { built, failed, skipped, out, manifest, project_copy, error, ..record.summary() })
}
