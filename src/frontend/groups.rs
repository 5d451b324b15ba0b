//! What the front ends of both kinds of project share: the include path and the flags of some sections.

use std::collections::HashSet;

use super::spec::{CudaFlags, LanguageFlags};
use crate::config::{Language, Project, Section, VariantSpec, flags_for, library_includes};
use crate::framework::Conventions;
use crate::nvcc::IncludeFolder;
use crate::toolchain::Role;
use crate::util::strings;

/// Some sources of a variant that are compiled alike.
pub(super) struct SourceGroup<'a> {
    pub project: &'a Project,
    pub variant: &'a VariantSpec,
    /// Every section that lists these sources.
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
        for name in self.project.libraries_for(self.sections, self.variant) {
            let library = Role::Library(name.to_owned());
            own.extend(library_includes().iter().map(|folder| library.mounted(folder)));
        }
        own.extend(further.iter().map(plain));
        let mut seen = HashSet::new();
        own.retain(|path| seen.insert(path.clone()));

        // As in a CMake build, the warnings of these headers are not the project's.
        let framework = Role::Framework(conventions.name.to_owned());
        let system =
            conventions.include_folders.iter().map(|folder| framework.mounted(folder)).chain([Role::Python.mount()]);

        let own = own.into_iter().map(|path| IncludeFolder { path, is_system: false });
        own.chain(system.map(|path| IncludeFolder { path, is_system: true })).collect()
    }

    /// The sections' flags for its language, after the front end's `first` ones.
    pub fn flags(&self, first: Vec<String>) -> LanguageFlags {
        let sections = self.sections.iter();
        match self.language {
            // Under kernel-builder, `cxx-flags` reach C++ files only. Under setuptools they reach C files too.
            Language::C if self.project.kind.is_hub() => LanguageFlags::C(first),
            Language::C => {
                let mut own = flags_for(sections.flat_map(|section| &section.cxx_flags), self.variant);
                own.retain(|flag| !(flag.starts_with("-std=") && flag.contains("++")));
                LanguageFlags::C([first, own].concat())
            }
            Language::Cxx => LanguageFlags::Cxx(
                [first, flags_for(sections.flat_map(|section| &section.cxx_flags), self.variant)].concat(),
            ),
            Language::Cuda => LanguageFlags::Cuda(CudaFlags {
                relocatable: sections.clone().any(|section| section.relocatable()),
                flags: [first, flags_for(sections.flat_map(|section| &section.cuda_flags), self.variant)].concat(),
                compression: self.project.settings.policy.compression.clone(),
            }),
        }
    }
}
