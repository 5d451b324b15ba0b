//! The files that make up a project's sources.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::reach::Reach;
use crate::config::{LinkLibrary, Project, Section, VersionSource, is_built, project_path};
use crate::error::{Diagnostic, Result};
use crate::event::{Event, Events};
use crate::listing::some_of;
use crate::nvcc::NamedFiles;
use crate::util::strings;

/// The sections for CUDA and the CPU.
pub(super) fn native_sections(project: &Project) -> impl Iterator<Item = &Section> {
    project.all_sections().filter(|section| section.backend.is_none_or(is_built))
}

/// Everything that the sections for CUDA and the CPU list or can read, and that the link takes.
pub(crate) fn native_files(project: &Project) -> Result<Reach> {
    let sections: Vec<_> = native_sections(project).collect();
    let listed = sections.iter().flat_map(|section| section.src.clone()).collect();
    let mut reach = Reach::of(project, &sections, listed)?;
    for link in project.links() {
        reach.files.extend(link.libraries.iter().filter_map(LinkLibrary::file).map(String::from));
        for path in NamedFiles::of(&project.root, &link.flag_texts())?.files {
            match project_path(&path) {
                Ok(own) => {
                    reach.files.insert(own);
                }
                Err(_) => reach.outside.push(project.root.join(path)),
            }
        }
    }
    let generators = project.generators().iter();
    reach.files.extend(generators.flat_map(|generator| generator.inputs.clone()));
    Ok(reach)
}

/// The project's own files that a build reads, with those that configure it.
pub(crate) fn own_files(project: &Project, reach: &Reach) -> BTreeSet<String> {
    let mut files = reach.files.clone();
    files.extend(project.contents.files.values().cloned());
    files.extend(project.options_files.iter().cloned());
    files.extend(strings(&project.config_files));
    if let Some(VersionSource::File(path)) = &project.version_source {
        files.insert(path.clone());
    }
    files
}

/// Those of the files that compiles read which the search had missed.
pub(crate) fn unforeseen(project: &Project, reach: &Reach, read: BTreeSet<PathBuf>) -> Result<Vec<PathBuf>> {
    let foreseen: BTreeSet<_> =
        reach.files.iter().map(|path| project.root.join(path)).chain(reach.outside.clone()).collect();
    let doubtful: Vec<_> = read.difference(&foreseen).collect();
    let mut missed = Vec::new();
    if doubtful.is_empty() {
        return Ok(missed);
    }
    // One file can have several paths.
    let mut known = foreseen.iter().map(fs_err::canonicalize).collect::<std::io::Result<BTreeSet<_>>>()?;
    for path in doubtful {
        if known.insert(fs_err::canonicalize(path)?) {
            missed.push(path.clone());
        }
    }
    Ok(missed)
}

/// The project's files that a build reads. Fails if it also reads files beyond the project, which an archive would lack.
pub(crate) fn files_to_archive(project: &Project, events: &Events) -> Result<BTreeSet<String>> {
    let reach = native_files(project)?;
    let mut files = own_files(project, &reach);
    if !reach.ignored_guesses.is_empty() {
        let headers = some_of(&reach.ignored_guesses);
        events(Event::Note(format!(
            "a macro names an included file; if it is one of these, which git ignores, name it in `include`: {headers}"
        )));
    }
    for path in &reach.outside {
        let Ok(own) = path.strip_prefix(&project.root) else {
            let message = format!("the build reads `{}`, which a source archive cannot hold", path.display());
            return Err(Diagnostic::new(message)
                .help("link to its folder from the project, and name that link")
                .input());
        };
        files.insert(own.to_string_lossy().into_owned());
    }
    Ok(files)
}
