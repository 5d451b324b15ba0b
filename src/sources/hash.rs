//! The hash that names a project's sources. It is part of the ops' name, and tells an old build from a current one.

use std::path::{Path, PathBuf};

use super::files::{native_files, native_sections};
use super::reach::Reach;
use super::tree::SourceTree;
use crate::config::{Bindings, Flag, Load, Origin, Project, ProjectKind, Section, Settings};
use crate::digest::Digest;
use crate::error::{Diagnostic, Result};
use crate::util::if_present;

/// Gives a file's hash, or `None` if there is no such file.
pub(crate) type HashFile<'a> = &'a dyn Fn(&Path) -> Result<Option<Digest>>;

fn hash_existing(file: &Path, hash_file: HashFile) -> Result<Digest> {
    hash_file(file)?.ok_or_else(|| Diagnostic::new(format!("there is no file `{}`", file.display())).input())
}

/// A hash of the sources with further files added.
pub(crate) fn hash_with(hash: Digest, files: &[PathBuf], hash_file: HashFile) -> Result<Digest> {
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
    if let Some(build) = project.kind.own_build() {
        return SourceTree::of(build)?.hash(build, &build.root);
    }
    hash(project, &native_files(project)?, &|path| Ok(if_present(Digest::of_file(path))?))
}

/// A hash of what the project says and of its files, the same for every variant and in every checkout.
pub(crate) fn hash(project: &Project, reach: &Reach, hash_file: HashFile) -> Result<Digest> {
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
    if let ProjectKind::Package(package) = &project.kind {
        for extension in &package.extensions {
            parts.push(serde_json::to_string(&(
                extension.bindings,
                &extension.kernels,
                extension.link.libraries.len(),
            ))?);
            let is_by_path = extension.load == Some(Load::Path) && extension.bindings != Bindings::TvmFfi;
            parts.extend(is_by_path.then(|| "by path".to_owned()));
            parts.extend(extension.has_plain_suffix.then(|| ".so".to_owned()));
        }
        parts.push(serde_json::to_string(&(&project.contents.files, &package.generators))?);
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
