//! Fetches a toolkit and a host compiler for another build system.

use std::path::PathBuf;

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
const LAYOUT_VERSION: &str = "1";

/// Which toolkit to fetch.
pub(crate) struct ToolkitRequest {
    pub version: CudaVersion,
    /// The libraries of NVIDIA's that are wanted whole, by their names.
    pub libraries: Vec<String>,
}

/// A toolkit that is ready for any build system.
pub(super) struct FetchedToolkit {
    /// What `CUDA_HOME` names.
    pub home: PathBuf,
    /// The folder of `gcc`, `g++` and binutils, unless the user has named a compiler.
    pub gcc_programs: Option<PathBuf>,
    /// While it is open, nobody can clear the toolchains.
    _store: ToolchainStore,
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

/// Installs the parts that a toolkit from NVIDIA's installer has too, as far as they are only headers and stubs.
async fn usual_components(store: &ToolchainStore, cuda: CudaVersion, access: Access) -> Result<Vec<Tree>> {
    let is_small = |component: &&Component| component.supply == Availability::OnDemand && component.packages.len() == 1;
    let mut trees = Vec::new();
    for component in Component::all().filter(is_small) {
        match store.install(&Need::Component { name: component.name.clone(), cuda }).await {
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

/// Fetches what a request names, and lays it out once. No lock file is read or written.
pub(super) async fn fetch(request: &ToolkitRequest, access: Access, machine: &Machine) -> Result<FetchedToolkit> {
    let named = named_libraries(request)?;
    let store = ToolchainStore::without_project(access, machine.processes.clone(), machine.events.clone());
    let toolkit = store.install(&Need::Cuda(request.version)).await?;
    // Of two files with one name, the earlier one counts.
    let mut parts = Vec::new();
    for need in &named {
        parts.push(store.install(need).await?);
    }
    parts.push(toolkit.clone());
    parts.extend(usual_components(&store, request.version, access).await?);
    let has_own_compiler = env("CC").is_some() || env("CXX").is_some();
    let gcc = if has_own_compiler { None } else { Some(store.install(&Need::Gcc(DEFAULT_GCC)).await?) };

    let folders = parts.iter().chain(&gcc).map(|tree| tree.path.to_string_lossy());
    let identity = Digest::of_parts(folders.chain([LAYOUT_VERSION.into()]).map(|text| text.into_owned()));
    let fill = async |folder: &std::path::Path, final_folder: &std::path::Path| {
        layout::toolkit(&toolkit.path, &parts, &folder.join("cuda"))?;
        let mut components = request.libraries.iter().filter_map(|name| Component::named(name));
        if components.any(|component| component.supply == Availability::Named) {
            layout::add_cxx_runtime(&toolkit.path, &folder.join("cuda"))?;
        }
        let Some(gcc) = &gcc else { return Ok(()) };
        let runtime = runtime_files(gcc, machine).await?;
        layout::gcc(&gcc.path, &runtime, &folder.join("gcc"), &final_folder.join("cuda"))
    };
    let folder = store.assemble(&format!("cuda-{}-{}", request.version, identity.short()), fill).await?;
    Ok(FetchedToolkit { home: folder.join("cuda"), gcc_programs: gcc.map(|_| folder.join("gcc/bin")), _store: store })
}
