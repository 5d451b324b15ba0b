//! Reads the device code in a project's own wheel, and holds it against what the build was asked for.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::Path;

use super::libraries::unreadable;
use crate::abi;
use crate::capability::{Images, Kind};
use crate::config::Settings;
use crate::digest::Digest;
use crate::error::{Diagnostic, Result};
use crate::exec::Shipped;
use crate::fatbin::{Depth, Module, may_hold_device_code, read_bytes};
use crate::manifest::{ExtensionFile, Source, prebuilt};
use crate::plan::{Identity, Note, SectionOf};
use crate::util::{files_below, join, map, real_path};

/// The variables that scripts read and that say nothing of what is built.
const PLAIN_VARIABLES: [&str; 7] = ["CC", "CUDA_HOME", "CXX", "HOME", "MAX_JOBS", "PATH", "TORCH_CUDA_ARCH_LIST"];

/// What the files of a wheel hold.
#[derive(Default)]
pub(super) struct DeviceCode {
    /// The libraries, and the other files with device code.
    pub files: Vec<ExtensionFile>,
    /// One for each of them that has device code.
    pub sections: Vec<SectionOf<Source>>,
    /// One for each other file that has any, such as an archive or a PTX text.
    pub prebuilt: Vec<SectionOf<Source>>,
    /// The files of whose device code no compile of this build made any.
    pub not_compiled_here: Vec<String>,
    /// The images that this build compiled and that shipped.
    pub compiled_here: Images,
}

/// The paths of the sources that gave a container. There are several where their device code is the same.
type Sources = BTreeSet<String>;

/// The sources of each container that the build compiled. The path of a generated one is only its name.
fn sources_by_container(shipped: &Shipped, copy: &Path) -> Result<HashMap<Digest, Sources>> {
    let mut sources = HashMap::<_, Sources>::new();
    for object in shipped.loadable() {
        let path = real_path(&object.source_path())?;
        let own = path.strip_prefix(copy).ok().or(path.file_name().map(Path::new)).unwrap_or(&path);
        for container in object.containers() {
            sources.entry(container).or_default().insert(own.display().to_string());
        }
    }
    Ok(sources)
}

/// `demo._C` for `demo/_C.abi3.so`.
fn module_name(file: &str) -> String {
    let (folder, name) = file.rsplit_once('/').unwrap_or(("", file));
    let folders = folder.split('/').filter(|part| !part.is_empty());
    join(folders.chain(name.split('.').next()), ".")
}

/// The modules that a driver would load, each with its source if that is known.
///
/// As in a declared project, the inputs of a device link stand for it, with the SASS that it has and their own PTX.
fn loadable(mut modules: Vec<Module>, sources: &HashMap<Digest, Sources>) -> Vec<(Option<&Sources>, Module)> {
    let source_of = |module: &Module| sources.get(&module.digest?);
    let links = modules.iter().filter(|module| module.device_link);
    let linked: HashSet<_> = links.flat_map(|module| &module.images).map(|image| image.arch).collect();
    let has_own_inputs = modules.iter().any(|module| module.relocatable && source_of(module).is_some());
    modules.retain(|module| {
        if module.relocatable { source_of(module).is_some() } else { !(module.device_link && has_own_inputs) }
    });
    for module in &mut modules {
        let is_input = module.relocatable;
        module.images.retain(|image| !is_input || image.kind != Kind::Sass || linked.contains(&image.arch));
    }
    modules.retain(|module| !module.images.is_empty() || !module.unknown_images.is_empty());
    modules.into_iter().map(|module| (source_of(&module), module)).collect()
}

impl DeviceCode {
    /// Reads an unpacked wheel. `shipped` has the objects that were compiled in the folder `copy`.
    pub fn read(wheel: &Path, shipped: &Shipped, copy: &Path, settings: &Settings, notes: &[Note]) -> Result<Self> {
        let sources = sources_by_container(shipped, copy)?;
        let mut code = Self::default();
        // A manifest knows a source by its path, and one may be compiled twice in different ways.
        let mut uses = BTreeMap::<String, usize>::new();
        for file in files_below(wheel)? {
            let path = wheel.join(&file);
            let bytes = map(&path)?;
            let is_library = abi::is_loadable_here(&bytes);
            if !is_library && ![".cubin", ".fatbin"].iter().any(|ending| file.ends_with(ending)) {
                let modules =
                    may_hold_device_code(&file, &bytes).then(|| read_bytes(&bytes, Depth::Kernels).ok()).flatten();
                code.prebuilt.extend(modules.and_then(|modules| prebuilt::of_package_file(&file, &modules)));
                continue;
            }
            let modules = loadable(read_bytes(&bytes, Depth::Kernels).map_err(unreadable(&path))?, &sources);
            let module = module_name(&file);
            let init = format!("PyInit_{}", module.rsplit('.').next().unwrap_or_default());
            let importable =
                abi::symbols(&bytes).is_ok_and(|all| all.iter().any(|symbol| symbol.defined && symbol.name == init));
            let mut own = Vec::new();
            for (source, Module { images, unknown_images, .. }) in modules.iter().cloned() {
                let name = source.and_then(|all| all.iter().min_by_key(|name| uses.get(*name))).unwrap_or(&file);
                let number = uses.entry(name.clone()).and_modify(|number| *number += 1).or_insert(1);
                let path = if *number == 1 { name.clone() } else { format!("{name} ({number})") };
                let found = Source::new(path, images, unknown_images);
                if source.is_some() {
                    code.compiled_here = code.compiled_here.union(&found.shipped);
                }
                own.push(found);
            }
            if !own.is_empty() {
                if modules.iter().all(|(source, _)| source.is_none()) {
                    code.not_compiled_here.push(file.clone());
                }
                let is_taken = code.sections.iter().any(|section| section.name == module);
                let name = if is_taken { file.clone() } else { module.clone() };
                code.sections.push(SectionOf {
                    require: settings.kernel.get(&name).and_then(|section| section.require.clone()),
                    name,
                    built: true,
                    reason: None,
                    images: Images::common(own.iter().map(|source| &source.shipped)),
                    notes: notes.to_vec(),
                    sources: own,
                });
            }
            code.files.push(ExtensionFile { module, file, importable });
        }
        Ok(code)
    }

    /// The images by which the build is judged. Those of a library that it only brought along could hide a gap.
    fn judged(&self) -> Images {
        let all = self.sections.iter().flat_map(|section| &section.sources);
        let all = all.fold(Images::default(), |all, source| all.union(&source.shipped));
        if self.compiled_here.is_empty() { all } else { self.compiled_here.clone() }
    }

    /// The error for a wheel without device code, if this is one. `variables` are those that the project's code read.
    pub fn emptiness(&self, variant: &Identity, variables: &[String]) -> Option<Diagnostic> {
        let help = "a build that sees no GPU often builds for the CPU alone. Most scripts want `env = { FORCE_CUDA = \"1\" }` \
            under `[wrap]`, or a variable of their own there; a CMake project may want an option in `config-settings`";
        let error = Diagnostic::new(format!("the wheel of {} has no device code", variant.name));
        self.sections.is_empty().then(|| with_variables(error, variables).help(help))
    }

    /// What the build was asked for and no library has, if there is anything.
    pub fn gap(&self, variant: &Identity, asked: &Images, variables: &[String]) -> Option<Diagnostic> {
        let judged = self.judged();
        let missing = judged.gap(asked)?;
        let message = format!("no library of {} has {missing}; they have {judged}", variant.name);
        let help = "the project chooses its own architectures. Make the variant's `capabilities` say those, or give the \
            project its own setting for them under `[wrap]`, where `{archs}` in a value stands for a list like `80;90a`";
        Some(with_variables(Diagnostic::new(message), variables).help(help))
    }

    /// A note for each library that has other images than were asked for.
    pub fn own_choices(&self, asked: &Images) -> Vec<String> {
        let mut notes = Vec::new();
        for section in
            self.sections.iter().filter(|section| section.sources.iter().any(|source| source.shipped != *asked))
        {
            let all = section.sources.iter().fold(Images::default(), |all, source| all.union(&source.shipped));
            let differences = [("added", all.without(asked)), ("left out", asked.without(&section.images))];
            let differences = differences.iter().filter(|(_, images)| !images.is_empty());
            let differences = join(differences.map(|(verb, images)| format!("{verb} {images}")), " and ");
            notes.push(format!("for `{}`, the project's build {differences}", section.name));
        }
        notes
    }

    /// The warning about the libraries that no compile here made, if there are any.
    pub fn foreign_warning(&self, variant: &Identity, variables: &[String]) -> Option<Diagnostic> {
        let message = format!(
            "no compile here made the device code of `{}` in {}",
            self.not_compiled_here.join("`, `"),
            variant.name
        );
        let help = "the project may have downloaded a finished wheel, or have a finished library among its files. Scripts that \
            download have a variable like `NAME_FORCE_BUILD`, which `env` in `[wrap]` can set";
        (!self.not_compiled_here.is_empty()).then(|| with_variables(Diagnostic::new(message), variables).help(help))
    }
}

/// Those of the variables that a project's code read which may steer its build.
pub(crate) fn steering(variables: &[String]) -> Vec<&str> {
    variables.iter().map(String::as_str).filter(|name| !PLAIN_VARIABLES.contains(name)).collect()
}

fn with_variables(diagnostic: Diagnostic, variables: &[String]) -> Diagnostic {
    let names = steering(variables);
    if names.is_empty() {
        diagnostic
    } else {
        diagnostic.detail(format!("the project's code reads {}", names.join(", ")))
    }
}
