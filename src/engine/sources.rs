//! The files that make up a project's sources, and the hash that names them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::reach::Reach;
use crate::config::{
    Flag, LinkLibrary, NamedFiles, Origin, Project, Section, Settings, VersionSource, is_built, project_path,
};
use crate::digest::Digest;
use crate::error::{Diagnostic, Result};
use crate::event::{Event, Events};
use crate::listing::some_of;
use crate::util::{if_present, strings};

/// Gives a file's hash, or `None` if there is no such file.
pub(super) type HashFile<'a> = &'a dyn Fn(&Path) -> Result<Option<Digest>>;

/// The sections for CUDA and the CPU.
fn native_sections(project: &Project) -> impl Iterator<Item = &Section> {
    project.all_sections().filter(|section| section.backend.is_none_or(is_built))
}

/// Everything that the sections for CUDA and the CPU list or can read, and that the link takes.
pub(super) fn native_files(project: &Project) -> Result<Reach> {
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
    let generators = project.python.iter().flat_map(|python| &python.generators);
    reach.files.extend(generators.flat_map(|generator| generator.inputs.clone()));
    Ok(reach)
}

/// The project's own files that a build reads, with those that configure it.
pub(super) fn own_files(project: &Project, reach: &Reach) -> BTreeSet<String> {
    let mut files = reach.files.clone();
    files.extend(project.contents.files.values().cloned());
    files.extend(project.options_files.iter().cloned());
    files.extend(strings(&project.config_files));
    if let Some(VersionSource::File(path)) = &project.version_source {
        files.insert(path.clone());
    }
    files
}

fn hash_existing(file: &Path, hash_file: HashFile) -> Result<Digest> {
    hash_file(file)?.ok_or_else(|| Diagnostic::new(format!("there is no file `{}`", file.display())).input())
}

/// Those of the files that compiles read which the search had missed.
pub(super) fn unforeseen(project: &Project, reach: &Reach, read: BTreeSet<PathBuf>) -> Result<Vec<PathBuf>> {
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

/// A hash of the sources with further files added.
pub(super) fn hash_with(hash: Digest, files: &[PathBuf], hash_file: HashFile) -> Result<Digest> {
    let digests = files.iter().map(|path| hash_existing(path, hash_file)).collect::<Result<Vec<_>>>()?;
    Ok(Digest::of_parts([hash].into_iter().chain(digests)))
}

/// What the hash takes from `cukiln.toml`, as JSON.
fn settings_part(settings: &Settings) -> Result<String> {
    let mut added = Vec::new();
    for (name, section) in &settings.kernel {
        for (path, source) in &section.source {
            added.push((name, path, source.add_capabilities.images()));
        }
    }
    let mut revisions = Vec::new();
    for (name, origin) in &settings.dependencies {
        let revision = if let Origin::Git { rev, .. } = origin { Some(rev) } else { None };
        revisions.push((name, revision));
    }
    let policy = &settings.policy;
    Ok(serde_json::to_string(&(policy.min_capability, &policy.compression, added, revisions))?)
}

/// What the hash takes from a section, as JSON.
fn section_part(section: &Section) -> Result<String> {
    let text = |flag: &Flag| match &flag.condition {
        Some(condition) => format!("{} for {condition}", flag.text),
        None => flag.text.clone(),
    };
    let cxx_flags: Vec<_> = section.cxx_flags.iter().map(text).collect();
    let cuda_flags: Vec<_> = section.cuda_flags.iter().map(text).collect();
    let capabilities = section.capabilities.as_ref().map(|declared| declared.images().to_string());
    let fields = (
        &section.name,
        section.backend,
        &section.libraries,
        &section.src,
        &section.include,
        [cxx_flags, cuda_flags],
        capabilities,
        section.cuda_minver,
    );
    Ok(serde_json::to_string(&fields)?)
}

/// The hash of a project's sources, as far as they are found without compiling.
pub(crate) fn searched_sources_hash(project: &Project) -> Result<Digest> {
    hash(project, &native_files(project)?, &|path| Ok(if_present(Digest::of_file(path))?))
}

/// A hash of what the project says and of its files, the same for every variant and in every checkout.
pub(super) fn hash(project: &Project, reach: &Reach, hash_file: HashFile) -> Result<Digest> {
    let name_and_version = serde_json::to_string(&(&project.general.name, project.general.version))?;
    let mut parts = vec![name_and_version, settings_part(&project.settings)?];
    for section in native_sections(project) {
        parts.push(section_part(section)?);
        parts.extend(section.only.as_ref().map(ToString::to_string));
    }
    for link in project.links().filter(|link| !link.libraries.is_empty() || !link.flags.is_empty()) {
        let libraries: Vec<_> = link.libraries.iter().map(|library| &library.name.text).collect();
        parts.push(serde_json::to_string(&(libraries, link.flag_texts()))?);
    }
    if let Some(python) = &project.python {
        for extension in &python.extensions {
            parts.push(serde_json::to_string(&(
                extension.bindings,
                &extension.kernels,
                extension.link.libraries.len(),
            ))?);
        }
        parts.push(serde_json::to_string(&(&project.contents.files, &python.generators))?);
    }
    if project.general.is_zipped {
        parts.push("zip".to_owned());
    }
    // A command and its inputs stand for its outputs, which a checkout may lack.
    let paths = reach.files.iter().chain(project.contents.files.values());
    let generated = project.generated_files();
    for path in paths.filter(|path| !generated.contains(path.as_str())) {
        let digest = hash_existing(&project.root.join(path), hash_file)?;
        parts.push(format!("{path} {digest}"));
    }
    // Where these lie differs between machines, so only their contents count.
    for file in &reach.outside {
        parts.push(hash_existing(file, hash_file)?.to_string());
    }
    Ok(Digest::of_parts(parts))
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
