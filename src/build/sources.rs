//! The files that make up a project's sources, and the hash that names them.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use crate::config::{Origin, Project, Section, include_folders, is_built, project_path};
use crate::digest::Digest;
use crate::error::{Diagnostic, Result};
use crate::package::hub::{package_folder, python_files};

/// kernel-builder leaves its own copy of this header in a project that it has built.
const GENERATED: &str = "torch-ext/registration.h";
const HEADERS: [&str; 10] = ["h", "hh", "hpp", "hxx", "cuh", "inc", "inl", "ipp", "tpp", "def"];

/// Whether a folder holds output, an environment or another tool's state.
fn is_foreign(folder: &Path, root: &Path) -> bool {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    let output = folder.parent() == Some(root)
        && (["build", "dist", "_cmake_build"].contains(&&*name) || name.starts_with("result"));
    output
        || name.starts_with('.')
        || ["pyvenv.cfg", "CACHEDIR.TAG", "conda-meta", "_cukiln.py", crate::package::nix::MARK]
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
    outermost.flat_map(walk).filter(is_header).filter_map(relative).collect()
}

/// What sections list, and the headers in their folders.
fn near(project: &Project, sections: &[&Section]) -> BTreeSet<String> {
    let listed = sections.iter().flat_map(|section| &section.src);
    let beside = listed.clone().map(|path| folder_of(path));
    let folders = sections
        .iter()
        .flat_map(|section| &section.include)
        .map(String::as_str)
        .chain(beside)
        .chain(["csrc"])
        .collect();
    listed.cloned().chain(headers_below(&project.root, folders)).collect()
}

fn folder_of(path: &str) -> &str {
    path.rsplit_once('/').map_or(".", |(folder, _)| folder)
}

/// What some sources can read of the project, by their flags and their `#include` lines, whatever `#if` those stand in.
#[derive(Default)]
pub(super) struct Reach {
    pub files: BTreeSet<String>,
    /// The folders of their include path that exist.
    pub folders: Vec<String>,
    pub torch: bool,
    pub ops_name: bool,
}

impl Reach {
    pub fn of(project: &Project, sections: &[&Section], mut pending: Vec<String>) -> Self {
        const TORCH_FOLDERS: [&str; 8] = ["torch/", "ATen/", "c10/", "caffe2/", "THC/", "pybind11/", "fmt/", "sleef"];
        let flags: Vec<_> = sections
            .iter()
            .flat_map(|section| section.cuda_flags.iter().chain(&section.cxx_flags))
            .map(|flag| flag.text.clone())
            .collect();
        let folders = sections
            .iter()
            .flat_map(|section| section.include.clone())
            .chain(["csrc".to_owned()])
            .chain(include_folders(&flags));
        let mut reach = Self {
            folders: folders
                .filter_map(|path| project_path(&path).ok())
                .filter(|path| project.root.join(path).is_dir())
                .collect(),
            ..Self::default()
        };
        pending.extend(project.files_named_by(&flags).iter().filter_map(|path| project_path(path).ok()));
        let (mut tried, mut computed) = (HashSet::new(), false);
        while let Some(path) = pending.pop() {
            if path == GENERATED || !reach.files.insert(path.clone()) {
                continue;
            }
            let text =
                String::from_utf8_lossy(&fs_err::read(project.root.join(&path)).unwrap_or_default()).into_owned();
            reach.ops_name |= text.contains("TORCH_EXTENSION_NAME");
            let directives = text.lines().filter_map(|line| {
                line.trim_start_matches(['\u{feff}', ' ', '\t']).strip_prefix('#')?.trim_start().strip_prefix("include")
            });
            for rest in directives.chain(text.split("__has_include(").skip(1)) {
                let Some(name) = rest.lines().next().and_then(|line| line.split(['<', '>', '"']).nth(1)) else {
                    // A macro names the file, so it could be any.
                    pending.extend(if std::mem::replace(&mut computed, true) {
                        BTreeSet::new()
                    } else {
                        near(project, sections)
                    });
                    continue;
                };
                reach.torch |= TORCH_FOLDERS.iter().any(|folder| name.starts_with(folder));
                let places = [folder_of(&path)]
                    .into_iter()
                    .chain(reach.folders.iter().map(String::as_str))
                    .filter_map(|folder| project_path(&format!("{folder}/{name}")).ok());
                pending
                    .extend(places.filter(|found| tried.insert(found.clone()) && project.root.join(found).is_file()));
            }
        }
        reach.torch |= computed;
        reach
    }
}

/// Every file of the project that the sections for CUDA and the CPU list or can read.
pub(super) fn native_files(project: &Project) -> BTreeSet<String> {
    let sections: Vec<_> = project.all_sections().filter(|section| section.backend.is_none_or(is_built)).collect();
    Reach::of(project, &sections, sections.iter().flat_map(|section| section.src.clone()).collect()).files
}

/// A hash of what the project says and of its files, the same for every variant and in every checkout.
pub(super) fn hash(project: &Project, hash_file: impl Fn(&Path) -> Result<Option<Digest>>) -> Result<Digest> {
    let sections = project
        .sections
        .iter()
        .chain(&project.framework.binding)
        .filter(|section| section.backend.is_none_or(is_built));
    let mut parts = vec![serde_json::to_string(&(&project.general.name, project.general.version))?];
    let (settings, policy) = (&project.settings, &project.settings.policy);
    let added = settings.kernel.iter().flat_map(|(name, own)| {
        own.source.iter().map(move |(path, source)| (name, path, source.add_capabilities.images()))
    });
    let revisions = settings
        .dependencies
        .iter()
        .map(|(name, origin)| (name, if let Origin::Git { rev, .. } = origin { Some(rev) } else { None }));
    parts.push(serde_json::to_string(&(
        policy.min_capability,
        &policy.compression,
        added.collect::<Vec<_>>(),
        revisions.collect::<Vec<_>>(),
    ))?);
    for section in sections {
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
    for path in native_files(project).into_iter().chain(python) {
        let file = project.root.join(&path);
        let digest = hash_file(&file)?.ok_or_else(|| {
            Diagnostic::new(format!("cannot read `{}`", file.display())).help("check that it exists").input()
        })?;
        parts.push(format!("{path} {digest}"));
    }
    Ok(Digest::of_parts(parts))
}
