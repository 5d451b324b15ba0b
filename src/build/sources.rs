//! The files that make up a project's sources, and the hash that names them.

use std::collections::BTreeSet;
use std::path::Path;

use crate::config::{Project, Section, is_built};
use crate::digest::Digest;
use crate::error::{Diagnostic, Result};
use crate::package::hub::{package_folder, python_files};

const HEADERS: [&str; 10] = ["h", "hh", "hpp", "hxx", "cuh", "inc", "inl", "ipp", "tpp", "def"];

/// Whether a folder holds output, an environment or another tool's state.
fn is_foreign(folder: &Path, root: &Path) -> bool {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    let output = folder.parent() == Some(root)
        && (["build", "dist", "_cmake_build"].contains(&&*name) || name.starts_with("result"));
    output
        || name.starts_with('.')
        || ["pyvenv.cfg", "CACHEDIR.TAG", "conda-meta", "_cukiln.py", "cukiln.nix"]
            .iter()
            .any(|mark| folder.join(mark).exists())
}

/// The headers in and below some folders.
fn headers_below(root: &Path, folders: BTreeSet<&str>) -> Vec<String> {
    let outermost = folders.iter().filter(|folder| {
        !Path::new(folder).ancestors().skip(1).any(|above| {
            folders.contains(above.to_str().filter(|above| !above.is_empty()).unwrap_or(".")) && **folder != "."
        })
    });
    let walk = |folder: &&str| {
        let walk = walkdir::WalkDir::new(root.join(folder)).follow_links(true).into_iter();
        walk.filter_entry(|entry| entry.depth() == 0 || !entry.file_type().is_dir() || !is_foreign(entry.path(), root))
            .flatten()
    };
    let is_header = |entry: &walkdir::DirEntry| {
        entry.file_type().is_file()
            && entry.path().extension().is_some_and(|extension| HEADERS.iter().any(|known| extension == *known))
    };
    let relative = |entry: walkdir::DirEntry| {
        Some(entry.path().strip_prefix(root).ok()?.components().collect::<std::path::PathBuf>().to_str()?.to_owned())
    };
    // kernel-builder leaves its own copy of this one in a project that it has built.
    outermost
        .flat_map(walk)
        .filter(is_header)
        .filter_map(relative)
        .filter(|path| path != "torch-ext/registration.h")
        .collect()
}

/// What sections list, and the headers that they can reach without listing them.
pub(super) fn files_of<'a>(project: &Project, sections: impl Iterator<Item = &'a Section> + Clone) -> BTreeSet<String> {
    let listed = sections.clone().flat_map(|section| &section.src);
    let beside = listed.clone().map(|path| path.rsplit_once('/').map_or(".", |(folder, _)| folder));
    let folders =
        sections.flat_map(|section| &section.include).map(String::as_str).chain(beside).chain(["csrc"]).collect();
    listed.cloned().chain(headers_below(&project.root, folders)).collect()
}

/// A hash of what the project says and of its files, the same for every variant and in every checkout.
pub(super) fn hash(project: &Project, hash_file: impl Fn(&Path) -> Option<Digest>) -> Result<Digest> {
    let sections = project
        .sections
        .iter()
        .chain(&project.framework.binding)
        .filter(|section| section.backend.is_none_or(is_built));
    let mut parts = vec![format!("{:?}", (&project.general.name, project.general.version))];
    for section in sections.clone() {
        let flags = [&section.cxx_flags, &section.cuda_flags]
            .map(|flags| flags.iter().map(|flag| &flag.text).collect::<Vec<_>>());
        let capabilities = section.capabilities.as_ref().map(|declared| declared.images().to_string());
        parts.push(serde_json::to_string(&(
            &section.name,
            section.backend,
            &section.libraries,
            &section.src,
            &section.include,
            flags,
            capabilities,
            section.cuda_minver,
        ))?);
    }
    let python = python_files(project)?.into_iter().map(|path| format!("{}/{path}", package_folder(project)));
    for path in files_of(project, sections).into_iter().chain(python) {
        let file = project.root.join(&path);
        let digest = hash_file(&file).ok_or_else(|| {
            Diagnostic::new(format!("cannot read `{}`", file.display())).help("check its permissions").input()
        })?;
        parts.push(format!("{path} {digest}"));
    }
    Ok(Digest::of_parts(parts))
}
