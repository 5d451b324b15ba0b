//! Fetches a toolkit and a host compiler for another build system.

use std::path::{Path, PathBuf};

use super::layout;
use crate::capability::{CudaVersion, PythonVersion};
use crate::config::{Availability, Component, Platform};
use crate::digest::Digest;
use crate::engine::Machine;
use crate::error::{Diagnostic, ErrorKind, Result, suggest};
use crate::frontend::{Toolset, ToolsetSpec};
use crate::link::portable_runtime;
use crate::run::run_node;
use crate::toolchain::{Access, ByRole, DEFAULT_GCC, Need, Role, ToolchainStore, Tree};
use crate::util::env;

/// It is part of each folder's name. Raise it when [`layout`] changes, since build folders go on naming the old ones.
const LAYOUT_VERSION: &str = "2";

/// Which toolkit to fetch.
pub(crate) struct ToolkitRequest {
    pub version: CudaVersion,
    /// The libraries of NVIDIA's that are wanted whole, by their names.
    pub libraries: Vec<String>,
}

/// The toolchains that are laid out as one toolkit and one compiler.
pub(crate) struct ToolkitParts {
    pub version: CudaVersion,
    pub toolkit: Tree,
    /// The libraries of NVIDIA's that were asked for. Their files replace the toolkit's.
    pub libraries: Vec<Tree>,
    /// Whether one of those needs the toolkit's copy of the C++ runtime.
    pub needs_cxx_runtime: bool,
    /// `None` if the user has named a compiler.
    pub gcc: Option<Tree>,
}

/// A toolkit that is ready for any build system.
pub(crate) struct FetchedToolkit {
    /// What `CUDA_HOME` names.
    pub home: PathBuf,
    /// The folder of `gcc`, `g++` and binutils, unless the user has named a compiler.
    pub gcc_programs: Option<PathBuf>,
}

/// The toolchains of the libraries that a request names.
fn named_libraries(request: &ToolkitRequest) -> Result<Vec<Need>> {
    let mut needs = Vec::new();
    for name in &request.libraries {
        let Some(component) = Component::named(name) else {
            let known: Vec<_> = Component::all().map(|component| &*component.name).collect();
            let error = Diagnostic::new(format!("`{name}` is none of NVIDIA's libraries that cukiln can fetch"));
            return Err(error.help(suggest(name, &known)).input());
        };
        let (name, cuda) = (component.name.clone(), request.version);
        needs.push(if component.runtime.is_some() {
            Need::WholeLibrary { name, cuda }
        } else {
            Need::Component { name, cuda }
        });
    }
    Ok(needs)
}

/// The parts that a toolkit from NVIDIA's installer has too, as far as they are only headers and stubs.
pub(crate) fn usual_components(cuda: CudaVersion) -> impl Iterator<Item = Need> {
    let is_small = |component: &&Component| component.supply == Availability::OnDemand && component.packages.len() == 1;
    Component::all().filter(is_small).map(move |component| Need::Component { name: component.name.clone(), cuda })
}

async fn install_usual_components(store: &ToolchainStore, cuda: CudaVersion, access: Access) -> Result<Vec<Tree>> {
    let mut trees = Vec::new();
    for need in usual_components(cuda) {
        match store.install(&need).await {
            Ok(tree) => trees.push(tree),
            // Most builds need none of them, and one that does will name the header.
            Err(error) if access.offline || error.kind == ErrorKind::Input => {}
            Err(error) => return Err(error),
        }
    }
    Ok(trees)
}

/// The files with which the fetched gcc links what any machine's C++ library can load, by their names.
async fn runtime_files(gcc: &Tree, machine: &Machine) -> Result<Vec<(String, Vec<u8>)>> {
    let spec =
        ToolsetSpec { variant: "gcc".to_owned(), cuda: None, platform: Platform::native(), python: PythonVersion::OWN };
    let toolset = Toolset::new(&machine.runner, &gcc.path, &spec, &ByRole::from([(Role::Gcc, gcc.clone())])).await?;
    let work = |context| async move { portable_runtime(&context, &toolset.compilers).await };
    let files = run_node(&machine.runner, work).await?;
    files.iter().map(|(name, blob)| Ok((name.clone(), machine.runner.cache.bytes(*blob)?))).collect()
}

impl ToolkitParts {
    /// Fetches what a request names.
    pub(super) async fn of(request: &ToolkitRequest, store: &ToolchainStore) -> Result<Self> {
        let named = named_libraries(request)?;
        let toolkit = store.install(&Need::Cuda(request.version)).await?;
        let mut libraries = Vec::new();
        for need in &named {
            libraries.push(store.install(need).await?);
        }
        let mut components = request.libraries.iter().filter_map(|name| Component::named(name));
        let needs_cxx_runtime = components.any(|component| component.supply == Availability::Named);
        let has_own_compiler = env("CC").is_some() || env("CXX").is_some();
        let gcc = if has_own_compiler { None } else { Some(store.install(&Need::Gcc(DEFAULT_GCC)).await?) };
        Ok(Self { version: request.version, toolkit, libraries, needs_cxx_runtime, gcc })
    }

    /// Lays them out once, with the usual components. An installed toolkit stays where it is.
    pub async fn assemble(self, store: &ToolchainStore, access: Access, machine: &Machine) -> Result<FetchedToolkit> {
        let Self { version, toolkit, libraries: mut parts, needs_cxx_runtime, gcc } = self;
        let is_fetched = toolkit.pin.is_some();
        // Of two files with one name, the earlier one counts.
        parts.push(toolkit.clone());
        if is_fetched {
            parts.extend(install_usual_components(store, version, access).await?);
        }

        let folders = parts.iter().chain(&gcc).map(|tree| tree.path.to_string_lossy());
        let identity = Digest::of_parts(folders.chain([LAYOUT_VERSION.into()]).map(|text| text.into_owned()));
        let home_in = |folder: &Path| if is_fetched { folder.join("cuda") } else { toolkit.path.clone() };
        let fill = async |folder: &Path, final_folder: &Path| {
            if is_fetched {
                layout::toolkit(&toolkit.path, &parts, &home_in(folder))?;
                // A toolkit from NVIDIA's wheels has no copy of it.
                let with_runtime =
                    [&toolkit].into_iter().chain(&gcc).find(|tree| tree.path.join("lib/libstdc++.so.6").exists());
                if let Some(compiler) = with_runtime.filter(|_| needs_cxx_runtime) {
                    layout::add_cxx_runtime(&compiler.path, &home_in(folder))?;
                }
            }
            let Some(gcc) = &gcc else { return Ok(()) };
            let runtime = runtime_files(gcc, machine).await?;
            layout::gcc(&gcc.path, &runtime, &folder.join("gcc"), &home_in(final_folder))
        };
        let folder = store.assemble(&format!("cuda-{version}-{}", identity.short()), fill).await?;
        Ok(FetchedToolkit { home: home_in(&folder), gcc_programs: gcc.map(|_| folder.join("gcc/bin")) })
    }
}
