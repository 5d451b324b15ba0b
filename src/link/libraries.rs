//! The libraries that a variant's link is offered: NVIDIA's, and those of `[link]`.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use super::stand_in::stand_in;
use crate::abi::{self, Dependencies};
use crate::config::{Bindings, Component, Extension, LibraryKind, LinkLibrary, LinkSettings, Project};
use crate::error::{Diagnostic, Result};
use crate::fatbin::{Depth, read_bytes};
use crate::framework::{Framework, LIMITED_API};
use crate::frontend::Toolset;
use crate::nvcc::{Compilers, NamedFiles};
use crate::package::BUNDLED;
use crate::package::python_layout::support_package;
use crate::plan::Identity;
use crate::run::{Blob, Cache, NodeContext, Step};
use crate::toolchain::Role;
use crate::util::{map, strings};

pub(crate) const DEVICE_RUNTIME: &str = "libcudadevrt.a";
/// The folder in which a link finds the project's own libraries.
const OWN: &str = ".cukiln.libs";
/// The one in which it finds the stand-ins for NVIDIA's.
const STAND_INS: &str = ".cukiln.stand-ins";

/// A shared library of the project's.
#[derive(Clone)]
pub(crate) struct SharedLibrary {
    /// As `[link] libraries` names it.
    pub name: String,
    /// The file name by which the loader asks for it.
    pub soname: String,
    /// The sonames that it asks for in turn.
    pub needed: Vec<String>,
    pub content: Blob,
}

/// A static library of the project's.
#[derive(Clone)]
pub(super) struct Archive {
    /// As `[link] libraries` names it.
    name: String,
    pub content: Blob,
    /// Whether a member has device code that needs a device link.
    is_relocatable: bool,
}

impl Archive {
    /// Reads what a link needs to know. If the file is damaged, the linker will say so.
    fn read(name: String, path: &Path, cache: &Cache) -> Result<Self> {
        let modules = read_bytes(&map(path)?, Depth::Headers).unwrap_or_default();
        Ok(Self {
            name,
            content: cache.put_file(path)?,
            is_relocatable: modules.iter().any(|module| module.relocatable),
        })
    }

    pub fn file_name(&self) -> String {
        self.name.strip_prefix(':').map_or_else(|| format!("lib{}.a", self.name), String::from)
    }

    /// The path under which a link sees it.
    pub fn path(&self) -> String {
        format!("{OWN}/{}", self.file_name())
    }
}

/// What the project says of one library's link. See [`LinkLibraries`] for the fields.
#[derive(Clone)]
pub(crate) struct LinkSpec {
    pub settings: LinkSettings,
    framework: Arc<dyn Framework>,
    limited_api: Option<&'static str>,
    uses_pybind11: bool,
    bundled_folder: String,
}

impl LinkSpec {
    /// The link settings of an extension, or with `None` those of a Hub project's only library.
    pub fn of(project: &Project, variant: &Identity, extension: Option<&Extension>) -> Self {
        let framework: Arc<dyn Framework> = variant.framework().into();
        let Some(extension) = extension else {
            return Self {
                settings: project.settings.link.clone(),
                framework,
                limited_api: (!variant.is_free_threaded()).then_some(LIMITED_API),
                uses_pybind11: false,
                bundled_folder: BUNDLED.to_owned(),
            };
        };
        let to_top = "../".repeat(extension.module.matches('.').count());
        let uses_pybind11 = extension.bindings == Bindings::Pybind11;
        Self {
            settings: extension.link.clone(),
            limited_api: (!uses_pybind11 && !variant.is_free_threaded()).then(|| framework.limited_api()),
            uses_pybind11,
            framework,
            bundled_folder: format!("{to_top}{}/{BUNDLED}", support_package(&project.general.name)),
        }
    }
}

/// All that a link may use, beside its objects and the CUDA runtime.
#[derive(Clone)]
pub(crate) struct LinkLibraries {
    pub framework: Arc<dyn Framework>,
    /// The stubs or real libraries of the toolkit and its components, as steps see them.
    pub nvidia: Vec<String>,
    /// What a link for another system takes in their place, by soname.
    stand_ins: Option<Vec<(String, Blob)>>,
    /// The components that those belong to.
    pub components: BTreeSet<&'static str>,
    pub shared: Vec<SharedLibrary>,
    archives: Vec<Archive>,
    system: Vec<String>,
    /// The macro of the limited API that it is held to.
    pub limited_api: Option<&'static str>,
    /// Whether it may use the framework's Python bindings.
    uses_pybind11: bool,
    /// The way from its folder to that of the shared libraries which it brings along.
    bundled_folder: String,
    flags: Vec<String>,
    /// The files that those flags name, by their paths.
    named_files: Vec<(String, Blob)>,
}

/// The files in a toolchain's `lib` folder and in its `stubs`, the stubs first.
fn library_files(compilers: &Compilers, folder: &str) -> Vec<String> {
    let mut files = Vec::new();
    for folder in [format!("{folder}/stubs"), folder.to_owned()] {
        let entries = fs_err::read_dir(compilers.mounts.real(&folder)).into_iter().flatten().flatten();
        let names: BTreeSet<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        files.extend(names.iter().map(|name| format!("{folder}/{name}")));
    }
    files
}

/// The paths of those `names` that exist in the folder of the target's CUDA runtime.
pub(crate) fn cuda_libraries(toolset: &Toolset, names: &[&str]) -> Vec<String> {
    let Some(folder) = &toolset.cuda_folders.runtime_lib else { return Vec::new() };
    let paths = names.iter().map(|name| format!("{folder}/{name}"));
    paths.filter(|path| toolset.compilers.mounts.real(path).is_file()).collect()
}

/// The toolkit's shared CUDA runtime. NVIDIA's wheels ship it under its versioned name alone.
pub(crate) fn shared_runtime(toolset: &Toolset) -> Option<String> {
    let versioned = format!("libcudart.so.{}", toolset.compilers.cuda.as_ref()?.toolkit.version.major);
    cuda_libraries(toolset, &["libcudart.so", &versioned]).into_iter().next()
}

/// The file for `-lNAME` among some. NVIDIA's wheels have only versioned names, and a `-dev` package's links dangle.
fn library_named<'a>(compilers: &Compilers, files: &'a [String], name: &str) -> Option<&'a String> {
    let plain = format!("/lib{name}.so");
    let is_it =
        |path: &&String| path.rsplit_once(&plain).is_some_and(|(_, rest)| rest.is_empty() || rest.starts_with('.'));
    files.iter().filter(is_it).find(|path| compilers.mounts.real(path).is_file())
}

fn shared_library(library: &LinkLibrary, path: &str, compilers: &Compilers, cache: &Cache) -> Result<SharedLibrary> {
    let name = &library.name.text;
    let refuse = |why: &str| {
        let error = Diagnostic::new(format!("cannot link `{path}`: {why}")).at(&library.name.span, "");
        error.help("it must be the library itself, or a symbolic link to it").input()
    };
    let real = compilers.mounts.real(path);
    let Dependencies { soname, needed } = abi::dependencies(&map(&real)?).map_err(|why| refuse(&why))?;
    let soname = soname.unwrap_or_else(|| path.rsplit('/').next().unwrap_or(path).to_owned());
    if soname.contains('/') || soname.starts_with('.') || soname.is_empty() {
        return Err(refuse(&format!("its soname, `{soname}`, is no plain file name")));
    }
    Ok(SharedLibrary { name: name.clone(), soname, needed, content: cache.put_file(&real)? })
}

impl LinkLibraries {
    pub fn gather(spec: &LinkSpec, toolset: &Toolset, cache: &Cache) -> Result<Self> {
        let compilers = &toolset.compilers;
        let LinkSpec { settings, framework, limited_api, uses_pybind11, bundled_folder } = spec.clone();
        let mut all = Self {
            framework,
            nvidia: Vec::new(),
            stand_ins: None,
            components: BTreeSet::new(),
            shared: Vec::new(),
            archives: Vec::new(),
            system: Vec::new(),
            limited_api,
            uses_pybind11,
            bundled_folder,
            flags: settings.flag_texts(),
            named_files: Vec::new(),
        };
        if compilers.cuda.is_some() {
            let folders = toolset.cuda_folders.lib.iter().chain(&toolset.cuda_folders.component_libs);
            let files: Vec<_> = folders.flat_map(|folder| library_files(compilers, folder)).collect();
            all.nvidia.extend(library_named(compilers, &files, "cuda").cloned());
            for component in Component::all() {
                for file in component.libraries.iter().filter_map(|name| library_named(compilers, &files, name)) {
                    all.nvidia.push(file.clone());
                    all.components.insert(&component.name);
                }
            }
        }
        for library in &settings.libraries {
            let name = library.name.text.clone();
            match &library.kind {
                LibraryKind::Shared(path) => all.shared.push(shared_library(library, path, compilers, cache)?),
                LibraryKind::Static(path) => {
                    all.archives.push(Archive::read(name, &compilers.mounts.real(path), cache)?)
                }
                LibraryKind::System => all.system.push(format!("-l{name}")),
                LibraryKind::Component(_) | LibraryKind::AlwaysLinked => all.check_soname(library, toolset)?,
            }
        }
        for path in NamedFiles::of(&compilers.mounts.folder, &all.flags)?.files {
            let content = cache.put_file(&compilers.mounts.real(&path))?;
            all.named_files.push((path, content));
        }
        Ok(all)
    }

    /// Refuses a name such as `:libcufft.so.10` where the variant's library of that name has another version.
    fn check_soname(&self, library: &LinkLibrary, toolset: &Toolset) -> Result<()> {
        let Some(wanted) = library.name.text.strip_prefix(":lib") else { return Ok(()) };
        let Some((name, _)) = wanted.split_once(".so.") else { return Ok(()) };
        let compilers = &toolset.compilers;
        let files = [self.nvidia.clone(), Vec::from_iter(shared_runtime(toolset))].concat();
        let Some(path) = library_named(compilers, &files, name) else { return Ok(()) };
        let found = abi::dependencies(&map(&compilers.mounts.real(path))?).ok().and_then(|found| found.soname);
        let Some(soname) = found.filter(|soname| !format!("lib{wanted}.").starts_with(&format!("{soname}."))) else {
            return Ok(());
        };
        let error = Diagnostic::new(format!("{} has {soname}, and not lib{wanted}", compilers.name));
        Err(error.at(&library.name.span, "").help(format!("write `{name}`, which fits every toolkit")).input())
    }

    /// The framework's libraries that the link takes, as steps see them.
    pub fn of_framework(&self) -> Vec<String> {
        let framework = &self.framework;
        let role = Role::Framework(framework.conventions().name.to_owned());
        let mut paths = framework.libraries();
        if self.uses_pybind11 {
            paths.extend(framework.python_libraries());
        }
        paths.iter().map(|path| role.mounted(path)).collect()
    }

    /// Makes stand-ins of NVIDIA's libraries for a cross link. The toolkit has only the host's, which export the same
    /// functions.
    pub async fn make_stand_ins(&mut self, context: &NodeContext, compilers: &Compilers) -> Result<()> {
        let mut stand_ins = Vec::new();
        for path in &self.nvidia {
            let unreadable = |why: String| Diagnostic::new(format!("cannot read `{path}`: {why}")).failed();
            let found = abi::dependencies(&map(&compilers.mounts.real(path))?).map_err(unreadable)?;
            let soname = found.soname.ok_or_else(|| unreadable("it has no soname".to_owned()))?;
            let library = stand_in(context, compilers, path.clone(), &soname).await?;
            stand_ins.push((soname, library));
        }
        self.stand_ins = Some(stand_ins);
        Ok(())
    }

    fn add_nvidias(&self, mut link: Step) -> Step {
        let Some(stand_ins) = &self.stand_ins else {
            link.action.command.extend(self.nvidia.clone());
            link.action.tools.extend(self.nvidia.clone());
            return link;
        };
        for (soname, library) in stand_ins {
            let path = format!("{STAND_INS}/{soname}");
            link = link.with_input(&path, *library);
            link.action.command.push(path);
        }
        link
    }

    /// Gives a link the project's archives. They come before all shared libraries, which they may use.
    pub fn add_archives(&self, mut link: Step) -> Step {
        if self.archives.is_empty() {
            return link;
        }
        // The trace lists each member that is taken.
        link.action.command.push("-Wl,--trace,--trace,--start-group".to_owned());
        for archive in &self.archives {
            link.action.command.push(archive.path());
            link = link.with_input(&archive.path(), archive.content);
        }
        link.action.command.push("-Wl,--end-group".to_owned());
        link
    }

    /// The names of the archives from which a link took nothing, by what it printed.
    pub fn unused_archives(&self, printed: &str) -> Vec<String> {
        let unused = self.archives.iter().filter(|archive| !printed.contains(&format!("({})", archive.path())));
        strings(unused.map(|archive| &archive.name))
    }

    /// The archives that take part in a device link.
    pub(super) fn relocatable_archives(&self) -> Vec<&Archive> {
        self.archives.iter().filter(|archive| archive.is_relocatable).collect()
    }

    /// The project's files from which the link may take objects, by their names.
    pub fn linked_in(&self) -> Vec<(String, Blob)> {
        let archives = self.archives.iter().map(|archive| (archive.file_name(), archive.content));
        archives.chain(self.named_files.clone()).collect()
    }

    /// Gives a link the shared libraries, of which it records those that are used, and the project's flags.
    pub fn add_shared(&self, mut link: Step) -> Step {
        for library in &self.shared {
            // One that another needs is always recorded, since that other would not look for it in our folder.
            let is_needed = self.shared.iter().any(|other| other.needed.contains(&library.soname));
            let mode = if is_needed { "-Wl,--no-as-needed" } else { "-Wl,--as-needed" };
            link.action.command.extend([mode.to_owned(), format!("-L{OWN}"), format!("-l:{}", library.soname)]);
            link = link.with_input(&format!("{OWN}/{}", library.soname), library.content);
        }
        if !self.shared.is_empty() {
            link.action
                .command
                .extend([format!("-Wl,-rpath,$ORIGIN/{}", self.bundled_folder), "-Wl,--as-needed".to_owned()]);
        }
        link = self.add_nvidias(link);
        link.action.command.extend(self.system.iter().chain(&self.flags).cloned());
        for (path, content) in &self.named_files {
            if path.starts_with(['/', '.']) && !path.starts_with("./") || path.contains("../") {
                link.action.tools.push(path.clone());
            } else {
                link = link.with_input(path, *content);
            }
        }
        link
    }
}
