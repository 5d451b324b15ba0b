//! Mounts a variant's toolchains, discovers its compilers, and refuses those that do not go together.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::capability::{CudaVersion, PythonVersion};
use crate::config::Platform;
use crate::error::{Diagnostic, Result};
use crate::framework::torch;
use crate::nvcc::{Compilers, Gcc, Programs};
use crate::plan::Identity;
use crate::run::{Mount, Mounts, Runner};
use crate::toolchain::{ByRole, Role, Tree, check_gcc, toolkit_folders};
use crate::util::strings;

/// What a toolset is set up for.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub(crate) struct ToolsetSpec {
    /// The variant's name, for messages.
    pub variant: String,
    pub cuda: Option<CudaVersion>,
    pub platform: Platform,
    /// The version of its Python toolchain.
    pub python: PythonVersion,
}

impl ToolsetSpec {
    pub fn of(variant: &Identity) -> Self {
        let python = variant.python.unwrap_or(PythonVersion::OWN);
        Self { variant: variant.name.to_string(), cuda: variant.cuda, platform: variant.platform(), python }
    }
}

/// Where the headers and libraries of a variant's toolkit lie, as steps see them. A CPU variant has none.
#[derive(Default)]
pub(crate) struct CudaFolders {
    pub include: Option<String>,
    /// The libraries here are for the host.
    pub lib: Option<String>,
    /// The CUDA runtime here is for the target.
    pub runtime_lib: Option<String>,
    pub component_includes: Vec<String>,
    pub component_libs: Vec<String>,
    /// The host's folder in the toolkit's `targets`, where nvcc would look for the target's.
    host_target: Option<&'static str>,
}

impl CudaFolders {
    fn find(toolchains: &ByRole<Tree>, mounts: &Mounts, platform: Platform) -> Self {
        let Some(toolkit) = toolchains.get(&Role::Cuda) else { return Self::default() };
        // A toolkit's headers are the same for every processor.
        let on_host = Platform::native_to(platform.host);
        // Only the first counts, since conda-forge's top `include` and `lib` belong to other packages or repeat it.
        let folder = |role: &Role, name: &str| {
            let folders = toolkit_folders(&toolchains[role].path, name, on_host);
            Some(mounts.seen(role.name(), folders.first()?))
        };
        let components = || toolchains.keys().filter(|role| matches!(role, Role::Component(_)));
        let runtime = if toolchains.contains_key(&Role::CudaRuntime) { Role::CudaRuntime } else { Role::Cuda };
        let mut targets = on_host.cuda_targets().iter().copied();
        Self {
            include: folder(&Role::Cuda, "include"),
            lib: folder(&Role::Cuda, "lib"),
            runtime_lib: folder(&runtime, "lib"),
            component_includes: components().filter_map(|role| folder(role, "include")).collect(),
            component_libs: components().filter_map(|role| folder(role, "lib")).collect(),
            host_target: targets.find(|name| platform.is_cross() && toolkit.path.join("targets").join(name).is_dir()),
        }
    }
}

/// What one variant is compiled and linked with.
pub(crate) struct Toolset {
    pub compilers: Arc<Compilers>,
    pub platform: Platform,
    pub cuda_folders: CudaFolders,
}

/// Where a variant's compilers lie.
fn programs(project: &Path, spec: &ToolsetSpec, toolchains: &ByRole<Tree>) -> Programs {
    let mut mounts = Mounts::of_project(project);
    // An installed gcc is a program, and is called by its own path.
    for (role, tree) in toolchains.iter().filter(|(role, tree)| **role != Role::Gcc || tree.pin.is_some()) {
        let mut path = tree.path.clone();
        // The mount of Python's headers has one name for every version, so a source without them serves all.
        if *role == Role::Python {
            path.push(format!("include/python{}", spec.python));
        }
        let (pin, short_name) =
            tree.pin.as_ref().map(|pin| (pin.identity(), role.short_name(pin, spec.platform))).unzip();
        mounts.tools.insert(role.name().to_owned(), Mount { path, pin, short_name });
    }
    let gcc = match &toolchains[&Role::Gcc] {
        Tree { path, pin: None } => Gcc::Installed(path.display().to_string()),
        _ => Gcc::Conda {
            folder: Role::Gcc.mount(),
            triple: spec.platform.gcc_triple(),
            is_cross: spec.platform.is_cross(),
        },
    };
    Programs {
        name: spec.variant.clone(),
        mounts,
        gcc,
        nvcc_home: spec.cuda.map(|_| Role::Cuda.mount()),
        other_ptxas: toolchains.contains_key(&Role::Ptxas).then(|| Role::Ptxas.mounted("bin/ptxas")),
        environment: Vec::new(),
    }
}

/// Refuses a gcc that compiles for another processor than the variant's.
fn check_processor(compilers: &Compilers, platform: Platform) -> Result<()> {
    let gcc = &compilers.gcc;
    if gcc.triple.starts_with(platform.target.machine()) {
        return Ok(());
    }
    let message = format!("`{}` compiles for {}, and not for {}", gcc.program, gcc.triple, compilers.name);
    let help = format!("give {} a `[[variant]]` table of its own, with a `gcc` for it or none", platform.target);
    Err(Diagnostic::new(message).help(help).input())
}

/// The newest gcc that a toolkit's own header accepts.
fn newest_gcc(include_folders: &[PathBuf]) -> Option<u32> {
    let read = |folder: &PathBuf| fs_err::read_to_string(folder.join("crt/host_config.h")).ok();
    let header = include_folders.iter().find_map(read)?;
    header.lines().find_map(|line| line.strip_prefix("#if __GNUC__ > ")?.split(' ').next()?.parse().ok())
}

/// Refuses a toolkit in `home` that is not the variant's, or that does not suit its gcc or its ptxas.
fn check_toolkit(compilers: &Compilers, spec: &ToolsetSpec, home: &Path) -> Result<()> {
    let Some((found, cuda)) = compilers.cuda.as_ref().zip(spec.cuda) else { return Ok(()) };
    let variant = &spec.variant;
    if found.toolkit.version != cuda {
        let message = format!("{variant} needs CUDA {cuda}, but `{}` holds nvcc {}", home.display(), found.release);
        return Err(Diagnostic::new(message).help("make the variant's `cuda` and `cuda-home` agree").input());
    }
    let includes = toolkit_folders(home, "include", Platform::native_to(spec.platform.host));
    check_gcc(compilers.gcc.major().unwrap_or(0), newest_gcc(&includes).unwrap_or(found.toolkit.newest_gcc()), cuda)?;
    if let Some(release) = &found.ptxas_release
        && CudaVersion::from_release(release).is_some_and(|version| version < cuda)
    {
        let message = format!("ptxas {release} cannot read the PTX of CUDA {cuda}, in {variant}");
        return Err(Diagnostic::new(message).help(format!("set `ptxas` to {cuda} or newer")).input());
    }
    Ok(())
}

impl Toolset {
    pub async fn new(
        runner: &Arc<Runner>,
        project: &Path,
        spec: &ToolsetSpec,
        toolchains: &ByRole<Tree>,
    ) -> Result<Arc<Self>> {
        let cuda_home = toolchains.get(&Role::Cuda).map(|toolkit| &toolkit.path);
        if let Some(home) = cuda_home.filter(|home| !home.join("bin/nvcc").is_file()) {
            let message = format!("there is no bin/nvcc in `{}`", home.display());
            return Err(Diagnostic::new(message).help("`cuda-home` is the folder above nvcc's `bin`").input());
        }
        let compilers = Compilers::discover(runner, programs(project, spec, toolchains)).await?;
        check_processor(&compilers, spec.platform)?;
        if let Some(home) = cuda_home {
            check_toolkit(&compilers, spec, home)?;
        }
        let cuda_folders = CudaFolders::find(toolchains, &compilers.mounts, spec.platform);
        Ok(Arc::new(Self { compilers, platform: spec.platform, cuda_folders }))
    }

    /// The flags with which pybind11 in an extension shares its classes with the pybind11 in the variant's torch.
    pub fn pybind11_flags(&self) -> Vec<String> {
        let Some(torch) = self.compilers.mounts.tools.get(torch::CONVENTIONS.name) else { return Vec::new() };
        torch::pybind11_defines(&torch.path).iter().map(|define| format!("-D{define}")).collect()
    }

    /// How each of its commands for nvcc begins.
    pub fn nvcc_command(&self) -> Vec<String> {
        let mut command = strings([&Role::Cuda.mounted("bin/nvcc"), "-ccbin", &self.compilers.gcc.program]);
        if let Some(folder) = self.cuda_folders.host_target {
            command.extend(strings(["--target-directory", folder]));
        }
        command
    }
}

/// The exact versions of a variant's framework and pinned toolchains, by tool. Refuses a framework that does not suit it.
pub(crate) fn toolchain_versions(variant: &Identity, toolchains: &ByRole<Tree>) -> Result<BTreeMap<String, String>> {
    let mut versions = BTreeMap::new();
    for (role, tree) in toolchains {
        if let Role::Framework(name) = role {
            versions.insert(name.clone(), variant.framework().check_installed(&tree.path, variant.name.as_str())?);
        } else if let Some(pin) = &tree.pin {
            versions.extend(role.versions(pin));
        }
    }
    Ok(versions)
}
