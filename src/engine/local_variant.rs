//! The one variant that fits this machine.

use std::path::{Path, PathBuf};

use super::{Install, Options};
use crate::capability::{CudaVersion, Targets, Toolkit, TorchVersion, torch_arch_list};
use crate::config::{FrameworkKind, Project, System, VariantSpec, load_set};
use crate::error::{Diagnostic, Result};
use crate::event::{Event, Events};
use crate::framework::torch::InstalledTorch;
use crate::plan::{self, Identity, Plan, Request};
use crate::process::Processes;
use crate::toolchain::{Driver, Python, ToolchainStore, installed_toolkits, missing_header};
use crate::util::join;

/// The CUDA version to build for, or `None` for the CPU.
fn cuda_for(project: &Project, torch: &InstalledTorch) -> Result<Option<CudaVersion>> {
    let backends = &project.general.backends;
    let release = &torch.release;
    match torch.cuda.filter(|_| backends.contains(&"cuda")) {
        None if !backends.contains(&"cpu") => {
            let message = format!("torch {release} has no CUDA, and the project has no CPU backend");
            Err(Diagnostic::new(message).help("use a Python whose torch is built for CUDA").input())
        }
        Some(cuda) if cuda < Toolkit::oldest() => {
            let message =
                format!("torch {release} is built for CUDA {cuda}, and cukiln needs {} or newer", Toolkit::oldest());
            Err(Diagnostic::new(message).help("install a newer torch").input())
        }
        cuda => Ok(cuda),
    }
}

/// The variant for an installed torch. The release's own settings for its toolkit hold, so that both give the same images.
fn variant_for(project: &Project, torch: &InstalledTorch, home: &Path) -> Result<VariantSpec> {
    let cuda = cuda_for(project, torch)?;
    let alike = project.variants.iter().filter(|spec| spec.cuda == cuda && spec.system == System::host());
    let nearest = alike.max_by_key(|spec| (spec.torch == torch.version, spec.torch));
    let mut spec = nearest.cloned().unwrap_or(VariantSpec::new(torch.version, cuda));
    spec.torch = torch.version;
    spec.torch_home = Some(home.to_owned());
    Ok(spec)
}

/// The variant of a tvm-ffi project: the one with the newest toolkit that the driver supports, or else the CPU's.
fn variant_for_driver(project: &Project, request: &Request) -> VariantSpec {
    let driver = Driver::detect();
    let backends = &project.general.backends;
    let has_gpu = driver.as_ref().is_some_and(|driver| !driver.gpus.is_empty());
    let names_gpus = request.changes_images() || torch_arch_list().is_some();
    let wants_cuda = backends.contains(&"cuda") && (has_gpu || names_gpus || !backends.contains(&"cpu"));
    let newest = driver.and_then(|driver| driver.cuda);
    let own = project.variants.iter().filter(|spec| spec.system == System::host());
    let tvm_ffi = own.clone().find_map(|spec| spec.tvm_ffi);
    let alike = own.filter(|spec| spec.cuda.is_some() == wants_cuda);
    let is_supported = |spec: &&VariantSpec| newest.is_none() || spec.cuda <= newest;
    let listed = alike.filter(is_supported).max_by_key(|spec| spec.cuda);
    let cuda = wants_cuda.then(|| newest.unwrap_or(Toolkit::newest()).clamp(Toolkit::oldest(), Toolkit::newest()));
    listed.cloned().unwrap_or(VariantSpec::for_tvm_ffi(tvm_ffi, cuda))
}

/// The variant for a torch that is not installed: the project's own for it, or else that of its wheel on pip's default index.
fn variant_named(project: &Project, torch: TorchVersion, cuda: Option<Option<CudaVersion>>) -> Result<VariantSpec> {
    let usual = load_set("pypi", &project.root, None)?;
    let usual_cuda = usual.iter().find(|spec| spec.torch == torch).map(|spec| spec.cuda);
    let cuda = if project.general.backends.contains(&"cuda") { cuda.or(usual_cuda) } else { Some(None) };
    let Some(cuda) = cuda else {
        let error = Diagnostic::new(format!("cukiln does not know which CUDA torch {torch} is built for"));
        return Err(error.help("name it too, as with `-C cuda=13.0`").input());
    };
    let is_it = |spec: &&VariantSpec| (spec.torch, spec.cuda, spec.system) == (torch, cuda, System::host());
    Ok(project.variants.iter().find(is_it).cloned().unwrap_or(VariantSpec::new(torch, cuda)))
}

/// The variant for this machine, and its framework in words.
fn local_variant(
    project: &Project,
    request: &Request,
    python: &Python,
    install: Option<&Install>,
) -> Result<(VariantSpec, String)> {
    if project.framework.kind == FrameworkKind::TvmFfi {
        return Ok((variant_for_driver(project, request), "tvm-ffi".to_owned()));
    }
    if let Some(Install { torch: Some(torch), cuda, .. }) = install {
        return Ok((variant_named(project, *torch, *cuda)?, format!("torch {torch}")));
    }
    let Some(home) = &python.torch else {
        let help = match install {
            Some(_) => "install torch there first, or name the one to build for, as with `-C torch=2.12`",
            None => "install torch there, or name another interpreter with `--python`",
        };
        return Err(Diagnostic::new(format!("`{}` has no torch", python.executable.display())).help(help).input());
    };
    let torch = InstalledTorch::read(home)?;
    Ok((variant_for(project, &torch, home)?, format!("torch {}", torch.release)))
}

/// The targets in `TORCH_CUDA_ARCH_LIST` that the project serves. A container's list names every GPU that its torch runs on.
fn served_targets(project: &Project, spec: &VariantSpec, list: &str, events: &Events) -> Result<Targets> {
    let list = list.parse().map_err(|why| Diagnostic::new(format!("TORCH_CUDA_ARCH_LIST: {why}")).input())?;
    // If none is served, planning the whole list says why.
    let (Some(served), Some(others)) = plan::partition_targets(project, spec, &list) else { return Ok(list) };
    let why = "which the project does not support with this toolkit";
    events(Event::Note(format!("the build leaves out {others} of TORCH_CUDA_ARCH_LIST, {why}")));
    Ok(served)
}

/// Unless the command line chose, narrows a request to `TORCH_CUDA_ARCH_LIST` or else to the visible GPUs.
///
/// Returns what it builds for, in words.
fn choose_gpus(
    project: &Project,
    spec: &VariantSpec,
    request: &mut Request,
    may_be_all: bool,
    events: &Events,
) -> Result<String> {
    if !request.changes_images() {
        if let Some(list) = torch_arch_list() {
            request.arch = Some(served_targets(project, spec, &list, events)?);
        } else {
            request.gpus = Driver::detect().map(|driver| driver.gpus).unwrap_or_default();
            request.gpus.sort();
            request.gpus.dedup();
        }
    }
    if !request.gpus.is_empty() {
        return Ok(join(request.gpus.iter().map(|gpu| gpu.describe()), ", "));
    }
    if may_be_all && request.arch.is_none() {
        return Ok("all declared capabilities, since there is no GPU".to_owned());
    }
    let help = "name one, as in `--gpu H100`, or check the driver and CUDA_VISIBLE_DEVICES";
    let list =
        request.arch.as_ref().ok_or_else(|| Diagnostic::new("the local build found no GPU").help(help).input())?;
    Ok(format!("the target list {list}"))
}

/// An installed toolkit of a version, if one is to be used. One that lacks headers gives way to a fetched one.
fn installed_toolkit(cuda: CudaVersion, is_offline: bool, events: &Events) -> Option<PathBuf> {
    let homes = installed_toolkits().into_iter().filter(|(version, _)| *version == cuda).map(|(_, home)| home);
    let home = homes.min_by_key(|home| missing_header(home).is_some())?;
    let can_be_replaced = !is_offline || ToolchainStore::installed().contains(&format!("cuda-{cuda}"));
    let Some(header) = missing_header(&home).filter(|_| can_be_replaced) else { return Some(home) };
    events(Event::Note(format!("the toolkit in {} lacks {header}, so a fetched one is used", home.display())));
    None
}

/// Replaces the project's variants by the one for a Python, and narrows the request to this machine's GPUs.
pub(super) fn adapt(
    project: &mut Project,
    request: &mut Request,
    python: Option<&Path>,
    options: &Options,
    processes: &Processes,
    events: &Events,
) -> Result<Python> {
    let install = options.install.as_ref();
    let python = Python::find(python, processes)?;
    let (mut spec, framework) = local_variant(project, request, &python, install)?;
    spec.python = (project.kind.is_package() || python.version.is_free_threaded).then_some(python.version);
    if spec.cuda_home.is_none() {
        spec.cuda_home = spec.cuda.and_then(|cuda| installed_toolkit(cuda, options.access.offline, events));
    }
    if spec.cuda.is_some() && project.is_compiled() {
        let gpus = choose_gpus(project, &spec, request, install.is_some(), events)?;
        let mut status = format!("Building for {framework} and {gpus}");
        if let Some(home) = &spec.cuda_home {
            status += &format!(", with the toolkit in {}", home.display());
        }
        events(Event::Status(status));
    }
    project.general.backends.retain(|backend| *backend == spec.backend());
    project.variants = vec![spec];
    project.set = None;
    Ok(python)
}

/// Fails if the project's bounds leave out the one variant.
pub(super) fn check_not_skipped(plan: &Plan) -> Result<()> {
    match plan.skipped.first() {
        Some(skipped) if plan.variants.is_empty() => {
            let message = format!("this machine's variant, {}, cannot be built: {}", skipped.name, skipped.reason);
            Err(Diagnostic::new(message).help("use another torch").input())
        }
        _ => Ok(()),
    }
}

/// The variant that a local build with these options would give.
pub(crate) fn local_identity(
    mut project: Project,
    options: &Options,
    processes: &Processes,
) -> Result<Option<Identity>> {
    let mut request = options.request.clone();
    let unheard: Events = std::sync::Arc::new(|_| ());
    adapt(&mut project, &mut request, options.python.as_deref(), options, processes, &unheard)?;
    Ok(plan::select(&project, &request)?.variants.pop().map(|variant| variant.identity))
}
