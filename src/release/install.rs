//! The wheel that pip or uv installs on this machine, and its metadata.

use std::path::Path;
use std::sync::Arc;

use tempfile::TempDir;

use super::installer::Installer;
use super::uv_lock::{LockedTorch, UvLock};
use crate::config::{FrameworkKind, Project, System, VariantSpec, VersionSource};
use crate::engine::{self, Install, Options};
use crate::error::{Diagnostic, Result};
use crate::event::{Event, Events};
use crate::manifest::Variant;
use crate::package::editable::PathFile;
use crate::package::{self, Distribution};
use crate::process::Processes;
use crate::util::{if_present, write_atomic_with, write_if_changed};

/// The value of the setting `torch` that stands for the one in the build's own environment.
pub(crate) const BUILD_ENVIRONMENT: &str = "build-env";
/// What is added to the platform tag of a wheel that pip's cache must not serve.
const UNCACHED_TAG: &str = "_one_environment";

/// What the caller of a hook asks for.
pub(crate) struct InstallRequest {
    pub options: Options,
    /// Whether the torch that the Python has, if any, is not the one to build for.
    pub torch_is_out_of_sight: bool,
    pub installer: Installer,
}

/// A build for this machine.
struct LocalBuild {
    out: TempDir,
    variant: Variant,
    path_file: Option<PathFile>,
}

fn out_of_sight() -> Diagnostic {
    let help = format!(
        "name it with `-C torch=2.12`, and `-C cuda=12.8` if it is not that of pip's default index; or name its \
         environment with `-C python=.venv`; or turn build isolation off. `-C torch={BUILD_ENVIRONMENT}` takes the \
         build environment's own"
    );
    Diagnostic::new("this build is isolated, so the torch to build for is out of sight").help(help)
}

/// The torch of a lock that the settings leave.
fn choose_torch(lock: &UvLock, install: &Install, name: &str) -> Result<LockedTorch> {
    let mut torches = lock.torches();
    torches.retain(|torch| {
        install.torch.is_none_or(|named| named == torch.version)
            && install.cuda.zip(torch.cuda).is_none_or(|(named, own)| named == own)
    });
    let error = match (torches.pop(), install.torch) {
        (Some(only), _) if torches.is_empty() => return Ok(only),
        (Some(_), _) => Diagnostic::new("uv.lock has several torches, and does not say which one uv installs").help(format!(
            "add `no-build-isolation-package = [\"{name}\"]` to `[tool.uv]`, so that the build sees the installed one"
        )),
        (None, Some(named)) => {
            Diagnostic::new(format!("the settings name a torch {named} that uv will not install, since uv.lock lacks it"))
                .help(format!("drop the settings, and put `torch=={named}.*` into `dependencies` in pyproject.toml"))
        }
        (None, None) => Diagnostic::new("uv will install no torch, since uv.lock has none")
            .help("add `torch` to `dependencies` in pyproject.toml"),
    };
    Err(error.input())
}

/// Makes the project's variant for a torch fetch it from the index that uv takes it from.
fn use_index_of(torch: LockedTorch, project: &mut Project) {
    let (Some(cuda), Some(index)) = (torch.cuda, torch.index) else { return };
    let is_it = |spec: &&mut VariantSpec| (spec.torch, spec.cuda, spec.system) == (torch.version, cuda, System::host());
    match project.variants.iter_mut().find(is_it) {
        Some(spec) if spec.torch_home.is_some() || spec.torch_index.is_some() => {}
        Some(spec) => spec.torch_index = Some(index),
        None => {
            project.variants.push(VariantSpec { torch_index: Some(index), ..VariantSpec::new(torch.version, cuda) })
        }
    }
}

impl InstallRequest {
    fn knows_its_framework(&self, project: &Project) -> bool {
        !self.torch_is_out_of_sight || project.framework.kind == FrameworkKind::TvmFfi
    }

    /// Whether uv chooses the torch. Its lock serves every machine, and must stay free to choose another. So neither
    /// the metadata nor the wheel, which uv reads in its place later, may require the torch of one build.
    fn leaves_torch_to_uv(&self, project: &Project) -> bool {
        let names_torch = self.options.install.as_ref().is_some_and(|install| install.torch.is_some());
        matches!(self.installer, Installer::UvProject(_))
            && project.framework.kind != FrameworkKind::TvmFfi
            && !names_torch
    }

    /// The variant that it asks for, if the settings or the Python say that. Nothing is built.
    fn unbuilt_variant(&self, project: &Project, processes: &Processes) -> Option<Variant> {
        let options = self.knows_its_framework(project).then_some(&self.options)?;
        engine::local_identity(project.clone(), options, processes).ok()?.map(Variant::unbuilt)
    }

    /// Builds for the torch that uv is going to install, unless the build is shown an installed one.
    fn follow(&mut self, lock: &UvLock, project: &mut Project, name: &str) -> Result<()> {
        let Some(install) = &mut self.options.install else { return Ok(()) };
        if project.framework.kind == FrameworkKind::TvmFfi || !self.torch_is_out_of_sight && install.torch.is_none() {
            return Ok(());
        }
        let torch = choose_torch(lock, install, name)?;
        (install.torch, install.cuda) = (Some(torch.version), install.cuda.or(torch.cuda));
        self.torch_is_out_of_sight = false;
        use_index_of(torch, project);
        Ok(())
    }

    async fn build(&self, project: &Project, processes: &Arc<Processes>, events: &Events) -> Result<LocalBuild> {
        if !self.knows_its_framework(project) {
            return Err(out_of_sight().input());
        }
        let out = tempfile::Builder::new().prefix("cukiln-build").tempdir()?;
        let options = Options { out: Some(out.path().to_owned()), ..self.options.clone() };
        let summary = engine::build(project.clone(), &options, processes, events).await?;
        let Some(variant) = summary.manifest.and_then(|manifest| manifest.variants.into_iter().next()) else {
            let error = Diagnostic::new("the project has no variant for this machine");
            return Err(error.help("`cukiln plan` says why").input());
        };
        Ok(LocalBuild { out, variant, path_file: summary.path_file })
    }

    /// Builds the variant to learn what it requires. The wheel's own hook then finds every step in the cache.
    async fn built_variant(&self, project: &Project, processes: &Arc<Processes>, events: &Events) -> Result<Variant> {
        // A pin that stayed in the lock would count as an edit, and give the wheel another version than its metadata.
        let path = project.lock_folder.join("cukiln.lock");
        let is_from_git = matches!(project.version_source, Some(VersionSource::GitTags));
        let pins = if is_from_git { if_present(fs_err::read(&path))? } else { None };
        let built = self.build(project, processes, events).await;
        if let Some(pins) = pins {
            write_if_changed(&path, pins)?;
        }
        Ok(built?.variant)
    }
}

/// Writes the `.dist-info` of the wheel into a folder, and gives its name.
///
/// Only the linked library shows which of NVIDIA's wheels it needs, so a CUDA variant is built for this. If no variant
/// can be chosen, the metadata asks for any torch, and the later build reports why.
pub(crate) async fn install_metadata(
    project: &Project,
    request: InstallRequest,
    folder: &Path,
    processes: &Arc<Processes>,
    events: &Events,
) -> Result<String> {
    let distribution = Distribution::read(project, None)?;
    let variant = match request.unbuilt_variant(project, processes) {
        _ if request.leaves_torch_to_uv(project) => None,
        Some(variant) if variant.identity.cuda.is_some() => {
            Some(request.built_variant(project, processes, events).await?)
        }
        variant => variant,
    };
    let version = distribution.version.to_string();
    for (path, content) in distribution.info_files(project, &version, &Vec::from_iter(&variant))? {
        let mut source = content.open()?;
        write_atomic_with(&folder.join(path), |file| std::io::copy(&mut source, file))?;
    }
    Ok(distribution.info_folder(&version))
}

/// Gives a wheel a file name under which pip's cache never serves it.
///
/// That cache knows nothing of torch, the GPUs or the settings. pip installs the wheel that it has just built whatever
/// its name, but takes a cached one only if the tags in its name fit.
fn hide_from_pips_cache(folder: &Path, file: &str) -> Result<String> {
    let hidden = format!("{}{UNCACHED_TAG}.whl", file.trim_end_matches(".whl"));
    fs_err::rename(folder.join(file), folder.join(&hidden))?;
    Ok(hidden)
}

/// Builds for this machine, writes the wheel into a folder, and gives its file name.
pub(crate) async fn install_wheel(
    mut project: Project,
    mut request: InstallRequest,
    folder: &Path,
    processes: &Arc<Processes>,
    events: &Events,
) -> Result<String> {
    // It is read first, since a pin that the build adds would change a version from git.
    let mut distribution = Distribution::read(&project, None)?;
    distribution.is_for_any_variant = request.leaves_torch_to_uv(&project);
    for warning in &distribution.warnings {
        events(Event::Warning(warning.clone()));
    }
    let lock = match &request.installer {
        Installer::UvProject(working_folder) => UvLock::find(working_folder, &project.root, &distribution.name)?,
        _ => None,
    };
    if let Some(lock) = &lock {
        request.follow(lock, &mut project, &distribution.name)?;
    }
    let LocalBuild { out, variant, path_file } = request.build(&project, processes, events).await?;
    if let Some(lock) = &lock {
        lock.check(&variant.requires)?;
    }
    let build = out.path().join(variant.identity.name.as_str());
    let file = package::pack_for_install(&project, &distribution, &build, path_file, folder)?.file;
    if request.installer == Installer::CachingPip { hide_from_pips_cache(folder, &file) } else { Ok(file) }
}
