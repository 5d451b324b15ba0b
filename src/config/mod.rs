//! `build.toml` or `[tool.cukiln]`, `cukiln.toml` and variant sets, read into one validated project.

mod build_toml;
mod component;
mod condition;
mod contents;
mod edition;
mod flags;
mod joined_flags;
mod library;
mod link;
mod load;
mod loader_rules;
mod machine_path;
mod platform;
mod reader;
mod settings;
mod tool;
mod values;
mod variant;
mod variant_set;
mod wrap;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;

pub use build_toml::{Bounds, Depends, FrameworkTable, General, KernelDependency, Section};
pub(crate) use build_toml::{FrameworkKind, check_name, is_built};
pub(crate) use component::{Availability, Component};
pub(crate) use condition::Condition;
pub(crate) use contents::{Contents, OPS};
pub(crate) use joined_flags::JoinedFlags;
pub use library::Origin;
pub(crate) use library::library_includes;
use library::library_names;
pub use link::LinkSettings;
pub(crate) use link::{LibraryKind, LinkLibrary, can_find_library};
pub(crate) use load::{BUILD_TOML, CUKILN_TOML, read_wrap};
pub(crate) use platform::Platform;
pub use settings::{Policy, SectionSettings, Settings, SourceSettings};
pub(crate) use tool::{Bindings, Extension, Generator, Load, PackageProject, VersionSource};
pub use values::{Declared, Flag};
pub(crate) use values::{flags_for, project_path};
pub use variant::{Gcc, System, VariantSpec};
pub(crate) use variant_set::{BuiltInSet, FIRST_LOCK_FORMAT, LOCK_FILE, LockedSets, load_set};
pub(crate) use wrap::{OwnBuild, PYPROJECT, WRAPPED_SECTION, Wrap};

use crate::error::{Diagnostic, Error, ErrorKind, Result};
use crate::nvcc::{NvccFlag, NvccOption};

/// How a project is declared, which decides its default flags and the layout of its variants.
#[derive(Clone, Debug)]
pub(crate) enum ProjectKind {
    /// A kernel in the Hub's form, with a `build.toml`.
    Hub,
    /// An ordinary Python package, with `[tool.cukiln.extension]`.
    Package(PackageProject),
    /// Any other Python project, which its own build backend builds.
    Wrapped(OwnBuild),
}

impl ProjectKind {
    pub fn is_hub(&self) -> bool {
        matches!(self, Self::Hub)
    }

    pub fn is_package(&self) -> bool {
        self.package().is_some()
    }

    pub fn package(&self) -> Option<&PackageProject> {
        match self {
            Self::Hub | Self::Wrapped(_) => None,
            Self::Package(package) => Some(package),
        }
    }

    pub fn is_wrapped(&self) -> bool {
        self.own_build().is_some()
    }

    pub fn own_build(&self) -> Option<&OwnBuild> {
        match self {
            Self::Hub | Self::Package(_) => None,
            Self::Wrapped(build) => Some(build),
        }
    }
}

/// A kernel project.
#[derive(Clone, Debug)]
pub struct Project {
    /// The absolute path of the folder that holds `build.toml` or `pyproject.toml`.
    pub root: PathBuf,
    /// The `[general]` table of `build.toml`.
    pub general: General,
    /// The framework's table of `build.toml`, such as `[torch]`.
    pub framework: FrameworkTable,
    /// The kernel sections, in the order of their names. In an ordinary Python project, one for each extension follows.
    pub sections: Vec<Section>,
    /// What `cukiln.toml` says, or the defaults if there is none.
    pub settings: Settings,
    /// The variant set, before the project's backends and version bounds narrow it.
    pub variants: Vec<VariantSpec>,
    /// The built-in set that those are, if they are one.
    pub(crate) set: Option<BuiltInSet>,
    pub(crate) kind: ProjectKind,
    /// The folder of `cukiln.lock`: the project's own, or that of the settings which `--config` names.
    pub(crate) lock_folder: PathBuf,
    /// The files that ship as they are.
    pub(crate) contents: Contents,
    pub(crate) version_source: Option<VersionSource>,
    /// The names of the files that it was read from. The first is the one that makes it a project.
    pub(crate) config_files: Vec<&'static str>,
    /// The options files that were read into `cuda-flags`.
    pub(crate) options_files: Vec<String>,
}

/// What a source file is compiled as.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Language {
    C,
    Cxx,
    Cuda,
}

impl Language {
    /// `None` for a file that is listed but not compiled, such as a header.
    pub fn of(path: &str) -> Option<Self> {
        let (_, extension) = path.rsplit_once('.')?;
        match extension {
            "c" => Some(Self::C),
            "cc" | "cpp" | "cxx" | "c++" | "C" => Some(Self::Cxx),
            "cu" => Some(Self::Cuda),
            _ => None,
        }
    }
}

impl Section {
    /// How the reason begins for which a variant skips a section of another backend.
    const OF_OTHER_BACKEND: &str = "it is for the";

    /// Whether a reason from [`Self::why_skipped`], as a manifest keeps it, only says that the backends differ.
    pub(crate) fn is_reason_of_backend(reason: &str) -> bool {
        reason.starts_with(Self::OF_OTHER_BACKEND)
    }

    /// Why a variant does not build it.
    pub(crate) fn why_skipped(&self, spec: &VariantSpec) -> Option<String> {
        if let Some(backend) = self.backend
            && backend != spec.backend()
        {
            return Some(format!("{} {backend} backend", Self::OF_OTHER_BACKEND));
        }
        if self.is_rust {
            return Some("it is written in Rust, which cukiln does not compile".to_owned());
        }
        if let Some(minver) = self.cuda_minver
            && let Some(cuda) = spec.cuda
            && cuda < minver
        {
            return Some(format!("needs CUDA {minver} or newer (cuda-minver)"));
        }
        let unmet = self.only.as_ref().filter(|condition| !condition.holds_for(spec));
        unmet.map(|condition| format!("it is only for {condition}"))
    }

    pub(crate) fn builds_for(&self, spec: &VariantSpec) -> bool {
        self.why_skipped(spec).is_none()
    }

    /// Whether its flags ask for relocatable device code, which needs a device link.
    pub(crate) fn relocatable(&self) -> bool {
        NvccFlag::are_relocatable(&NvccFlag::parse(self.cuda_flags.iter().map(|flag| &flag.text)))
    }

    /// Whether its flags have `--fdevice-time-trace`.
    pub(crate) fn wants_time_traces(&self) -> bool {
        NvccFlag::include(&NvccFlag::parse(self.cuda_flags.iter().map(|flag| &flag.text)), NvccOption::TimeTrace)
    }

    /// The `.cu` files among its `src`.
    pub fn cuda_sources(&self) -> impl Iterator<Item = &str> {
        self.src.iter().map(String::as_str).filter(|path| Language::of(path) == Some(Language::Cuda))
    }
}

impl Project {
    /// Puts flags before and after every section's `cuda-flags`, reads options files into them, and checks them.
    pub(crate) fn add_cuda_flags(&mut self, before: &[String], after: &[String]) -> Result<()> {
        let mut mistakes = Vec::new();
        for section in self.sections.iter_mut().chain(&mut self.framework.binding) {
            let extra = |flags: &[String]| flags.iter().cloned().map(Flag::from).collect();
            let all = [extra(before), std::mem::take(&mut section.cuda_flags), extra(after)].concat();
            section.cuda_flags = flags::checked(all, &self.root, &mut self.options_files, &mut mistakes);
        }
        mistakes.dedup();
        Error::unless_empty(ErrorKind::Input, mistakes)
    }

    /// Fails with some warnings if `strict` or the project's policy makes warnings fail. They then count as bad input.
    pub(crate) fn fail_if_strict(&self, strict: bool, warnings: &[Diagnostic]) -> Result<()> {
        if strict || self.settings.policy.strict {
            return Error::unless_empty(ErrorKind::Input, warnings.to_vec());
        }
        Ok(())
    }

    /// The note for a project whose lock keeps it from some variants of its set. Pure Python takes nothing from a set.
    pub(crate) fn set_note(&self) -> Option<String> {
        self.set.as_ref().filter(|_| self.is_compiled())?.note()
    }

    /// The project to lock. With `update`, its built-in set is no longer the one that the lock has.
    pub(crate) fn for_locking(&self, update: bool) -> Result<Self> {
        let current = self.set.as_ref().filter(|_| update).and_then(|set| BuiltInSet::named(set.name));
        let Some(set) = current else { return Ok(self.clone()) };
        Ok(Self { variants: set.variants()?, set: Some(set), ..self.clone() })
    }

    /// The kernel sections, then the binding.
    pub fn all_sections(&self) -> impl Iterator<Item = &Section> + Clone {
        self.sections.iter().chain(&self.framework.binding)
    }

    /// Whether it has code to compile.
    pub(crate) fn is_compiled(&self) -> bool {
        self.framework.binding.is_some() || !self.kind.is_hub()
    }

    /// The folder of its `pyproject.toml` and its tests.
    pub(crate) fn python_root(&self) -> PathBuf {
        self.kind.own_build().map_or(self.root.clone(), |build| build.folder_in(&self.root))
    }

    /// Fails for a wrapped project. `what` is what cannot be done with one, and `why` completes the sentence.
    pub(crate) fn refuse_if_wrapped(&self, what: &str, why: &str) -> Result<()> {
        if !self.kind.is_wrapped() {
            return Ok(());
        }
        let help = "`cukiln init --from setup.py` declares the project to cukiln, which then builds it itself";
        Err(Diagnostic::new(format!("{what} is not for a wrapped project, since {why}")).help(help).input())
    }

    /// The commands that make some of its files.
    pub(crate) fn generators(&self) -> &[Generator] {
        self.kind.package().map_or(&[], |package| &package.generators)
    }

    /// The paths of the files that its commands make.
    pub(crate) fn generated_files(&self) -> BTreeSet<&str> {
        self.generators().iter().flat_map(|generator| &generator.outputs).map(String::as_str).collect()
    }

    /// The libraries of a package. A Hub project has none.
    pub(crate) fn extensions(&self) -> &[Extension] {
        self.kind.package().map_or(&[], |package| &package.extensions)
    }

    /// A variant's libraries: each extension that it builds, or else `None` for the one of a Hub project.
    pub(crate) fn extensions_to_link(&self, spec: &VariantSpec) -> Vec<Option<&Extension>> {
        if self.kind.is_hub() {
            return vec![None];
        }
        let all = Extension::with_own_sections(self.extensions(), &self.sections);
        let built = all.filter(|(_, section)| section.builds_for(spec));
        built.map(|(extension, _)| Some(extension)).collect()
    }

    /// Gives a function that says why a variant does not build a section. That may be because it builds no extension
    /// that has the section.
    pub(crate) fn skipped_by<'a>(&'a self, spec: &'a VariantSpec) -> impl Fn(&Section) -> Option<String> + 'a {
        let linked: HashSet<_> =
            self.extensions_to_link(spec).into_iter().flatten().flat_map(Extension::section_names).collect();
        move |section| {
            let is_linked = !self.kind.is_package() || linked.contains(section.name.as_str());
            section.why_skipped(spec).or_else(|| (!is_linked).then(|| "no extension that has it is built".to_owned()))
        }
    }

    /// What its libraries are linked with.
    pub(crate) fn links(&self) -> impl Iterator<Item = &LinkSettings> {
        let of_project = (!self.kind.is_package()).then_some(&self.settings.link);
        self.extensions().iter().map(|extension| &extension.link).chain(of_project)
    }

    /// The files that a variant compiles for one of [`Self::extensions_to_link`], each with the sections that list it.
    pub(crate) fn sources_for(
        &self,
        spec: &VariantSpec,
        extension: Option<&Extension>,
    ) -> BTreeMap<&str, Vec<&Section>> {
        let mut owners = BTreeMap::<&str, Vec<&Section>>::new();
        let own: Option<HashSet<_>> = extension.map(|extension| extension.section_names().collect());
        let is_its_own = |section: &&Section| own.as_ref().is_none_or(|own| own.contains(section.name.as_str()));
        for section in self.all_sections().filter(is_its_own).filter(|section| section.builds_for(spec)) {
            for path in &section.src {
                if Language::of(path).is_some() {
                    owners.entry(path).or_default().push(section);
                }
            }
        }
        owners
    }

    /// The header libraries that a source of `own` sees: those of all sections that the variant builds, its own first.
    pub(crate) fn libraries_for(&self, own: &[&Section], spec: &VariantSpec) -> Vec<&'static str> {
        let others = self.all_sections().filter(|section| section.builds_for(spec));
        let mut libraries = Vec::new();
        for name in own.iter().copied().chain(others).flat_map(|section| &section.libraries) {
            if !libraries.contains(name) {
                libraries.push(*name);
            }
        }
        libraries
    }

    /// Where one of the sections' libraries comes from.
    pub(crate) fn origin(&self, library: &str) -> Option<Origin> {
        self.settings.dependencies.get(library).cloned().or_else(|| Origin::built_in(library))
    }
}
