//! From a variant's plan to its compile requests. Each kind of project has a front end that gives their arguments.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::config::{Extension, Language, Project, Section, VariantSpec, flags_for, library_includes};
use crate::framework::Conventions;
use crate::nvcc::{
    Arguments, CompileRequest, CudaFlags, IncludeFolder, LanguageFlags, module_id, mounted, python_include,
};
use crate::plan::VariantPlan;
use crate::toolchain::Role;
use crate::util::strings;

/// Keeps a library to the part of Python's API that is the same in 3.9 and all later versions.
pub(crate) const LIMITED_API: &str = "Py_LIMITED_API=0x03090000";

/// Some sources of a variant that are compiled alike.
pub(crate) struct SourceGroup<'a> {
    pub project: &'a Project,
    pub spec: &'a VariantSpec,
    /// All that list them.
    pub sections: &'a [&'a Section],
    pub language: Language,
}

impl SourceGroup<'_> {
    pub fn section_names(&self) -> Vec<String> {
        strings(self.sections.iter().map(|section| &section.name))
    }

    /// The sections' folders, their libraries', the front end's `further` ones, and then the framework's and Python's.
    pub fn include_path(&self, further: &[String], conventions: &Conventions) -> Vec<IncludeFolder> {
        // To gcc, these characters would start an option or stand for the sysroot.
        let plain = |path: &String| if path.starts_with(['-', '=', '$']) { format!("./{path}") } else { path.clone() };
        let mut own: Vec<_> = self.sections.iter().flat_map(|section| &section.include).map(plain).collect();
        for name in self.project.libraries_for(self.sections, self.spec) {
            let library = Role::Library(name.to_owned());
            own.extend(library_includes().iter().map(|folder| mounted(&library, folder)));
        }
        own.extend(further.iter().map(plain));
        let mut seen = HashSet::new();
        own.retain(|path| seen.insert(path.clone()));

        // As in a CMake build, the warnings of these headers are not the project's.
        let framework = Role::Framework(conventions.name.to_owned());
        let system =
            conventions.include_folders.iter().map(|folder| mounted(&framework, folder)).chain([python_include()]);

        let own = own.into_iter().map(|path| IncludeFolder { path, is_system: false });
        own.chain(system.map(|path| IncludeFolder { path, is_system: true })).collect()
    }

    /// The sections' flags for its language, after the front end's `first` ones.
    pub fn flags(&self, first: Vec<String>) -> LanguageFlags {
        let sections = self.sections.iter();
        match self.language {
            // Under kernel-builder, `cxx-flags` reach C++ files only. Under setuptools they reach C files too.
            Language::C if self.project.python.is_none() => LanguageFlags::C(first),
            Language::C => {
                let mut own = flags_for(sections.flat_map(|section| &section.cxx_flags), self.spec);
                own.retain(|flag| !(flag.starts_with("-std=") && flag.contains("++")));
                LanguageFlags::C([first, own].concat())
            }
            Language::Cxx => LanguageFlags::Cxx(
                [first, flags_for(sections.flat_map(|section| &section.cxx_flags), self.spec)].concat(),
            ),
            Language::Cuda => LanguageFlags::Cuda(CudaFlags {
                relocatable: sections.clone().any(|section| section.relocatable()),
                flags: [first, flags_for(sections.flat_map(|section| &section.cuda_flags), self.spec)].concat(),
                compression: self.project.settings.policy.compression.clone(),
            }),
        }
    }
}

/// The files that a variant compiles, by library and path. One that several sections of a library list is compiled
/// once, with what all of them ask.
pub(crate) fn compile_requests(
    project: &Project,
    plan: &VariantPlan,
    arguments_of: impl Fn(&SourceGroup, Option<&Extension>) -> Arguments,
) -> Vec<CompileRequest> {
    let Some(spec) = &plan.spec else { return Vec::new() };
    let cuda_sources = plan.sections.iter().flat_map(|section| &section.sources);
    let cuda_sources: HashMap<_, _> = cuda_sources.map(|source| (&*source.path, source)).collect();
    let mut requests = Vec::new();
    for extension in project.targets_for(spec) {
        let mut shared_arguments = HashMap::new();
        for (path, sections) in project.sources_for(spec, extension) {
            let Some(language) = Language::of(path) else { continue };
            let planned = cuda_sources.get(path);
            if language == Language::Cuda && planned.is_none() {
                continue;
            }
            let names: Vec<_> = sections.iter().map(|section| (&*section.name, section.backend)).collect();
            let group = SourceGroup { project, spec, sections: &sections, language };
            let arguments =
                shared_arguments.entry((names, language)).or_insert_with(|| Arc::new(arguments_of(&group, extension)));
            requests.push(CompileRequest {
                path: path.to_owned(),
                images: planned.map(|source| (*source.images).clone()).unwrap_or_default(),
                release_images: planned.map(|source| (*source.release).clone()).unwrap_or_default(),
                module_id: module_id(&project.general.name, path),
                arguments: arguments.clone(),
            });
        }
    }
    requests
}
