//! `cukiln init --from`: writes `[tool.cukiln]` for a project that another tool builds.

mod compile_commands;
mod flags;
mod metadata;
mod setup_py;
mod tables;
mod toml_items;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::capability::Images;
use crate::config::{Language, PYPROJECT, Project, project_path};
use crate::error::{Diagnostic, Result};
use crate::event::Events;
use crate::package::builder::{Builder, HOOKS, may_write_hooks};
use crate::process::Processes;
use crate::text_file::read_text;
use crate::util::{rewrite, strings};

/// How a source shows that it uses Python's full API.
const PYBIND11_SIGNS: [&str; 4] = ["PYBIND11_MODULE", "pybind11/", "torch/extension.h", "torch/python.h"];

/// Sources that are compiled alike.
#[derive(Clone, Debug, Default, PartialEq)]
struct Group {
    is_cuda: bool,
    sources: Vec<String>,
    include: Vec<String>,
    /// Each with its value, which may be a word of its own.
    flags: Vec<Vec<String>>,
    /// Flags for some toolkits alone, by their range.
    conditional_flags: Vec<(String, Vec<String>)>,
    images: Images,
}

/// One library of the other tool's.
#[derive(Clone, Debug, Default, PartialEq)]
struct Extension {
    module: String,
    groups: Vec<Group>,
    is_pybind11: bool,
    /// Whether it is said to need CUDA, whatever its sources are.
    is_for_cuda: bool,
    libraries: Vec<String>,
    library_folders: Vec<String>,
    link_flags: Vec<String>,
}

/// What is learnt of a project.
struct Conversion {
    root: PathBuf,
    extensions: Vec<Extension>,
    /// The arguments of `setup`, but for the extensions.
    metadata: serde_json::Map<String, serde_json::Value>,
    /// What the tables do not say.
    left_out: Vec<String>,
}

/// What was written.
#[derive(serde::Serialize)]
pub(crate) struct Converted {
    pub name: String,
    pub files: Vec<String>,
    pub extensions: Vec<String>,
    /// What the tables do not say, and what is yet wrong with them.
    pub left_out: Vec<String>,
}

impl Conversion {
    fn leave_out(&mut self, what: String) {
        if !self.left_out.contains(&what) {
            self.left_out.push(what);
        }
    }

    /// A path of the other tool's, from the project's folder. A relative one starts at `base`.
    fn own_path(&self, base: &Path, path: &str) -> Option<String> {
        let full = base.join(path);
        let plain = full.strip_prefix(&self.root).ok().and_then(|own| project_path(own.to_str()?).ok());
        // The way may lead out of the project and back, or through a link to it.
        plain.or_else(|| project_path(fs_err::canonicalize(full).ok()?.strip_prefix(&self.root).ok()?.to_str()?).ok())
    }

    /// A source's path in the project and its language, or else a remark on it.
    fn source(&mut self, base: &Path, path: &str) -> Option<(String, Language)> {
        let found = self.own_path(base, path).zip(Language::of(path));
        if found.is_none() {
            self.leave_out(format!("the source `{path}` lies outside the project, or is not C, C++ or CUDA"));
        }
        found
    }

    fn uses_pybind11(&self, groups: &[Group]) -> bool {
        let mut texts =
            groups.iter().flat_map(|group| &group.sources).filter_map(|path| fs_err::read(self.root.join(path)).ok());
        texts.any(|text| PYBIND11_SIGNS.iter().any(|sign| memchr::memmem::find(&text, sign.as_bytes()).is_some()))
    }
}

/// Reads a `setup.py` or a `compile_commands.json`, and adds its tables to the `pyproject.toml` in `folder`.
pub(crate) async fn convert(
    from: &Path,
    folder: &Path,
    name: Option<String>,
    builder: Option<&Builder>,
    processes: &Arc<Processes>,
    events: &Events,
) -> Result<Converted> {
    let root = fs_err::canonicalize(folder).map_err(|error| Diagnostic::new(error.to_string()).input())?;
    let from = fs_err::canonicalize(from).map_err(|error| Diagnostic::new(error.to_string()).input())?;
    let path = folder.join(PYPROJECT);
    let before = if path.exists() { read_text(&path)?.text.clone() } else { String::new() };
    let mut document = tables::parse(&before)?;
    if root.join("build.toml").exists() {
        return Err(Diagnostic::new("the project has a build.toml, which cukiln builds as it is")
            .help("run `cukiln build`")
            .input());
    }
    let hooks = builder.is_none().then(|| folder.join(HOOKS.0));
    if let Some(path) = hooks.as_ref().filter(|_| !may_write_hooks(&root)) {
        let help = "delete it to get a new one, or name a wheel or a git URL of cukiln with `--builder`";
        return Err(Diagnostic::new(format!("`{}` exists already", path.display())).help(help).input());
    }

    let mut conversion =
        Conversion { root, extensions: Vec::new(), metadata: Default::default(), left_out: Vec::new() };
    match from.extension().and_then(|ending| ending.to_str()) {
        Some("py") => setup_py::read(&mut conversion, &from, processes, events).await?,
        Some("json") => compile_commands::read(&mut conversion, &from)?,
        _ => {
            let error = Diagnostic::new(format!("cukiln cannot convert `{}`", from.display()));
            return Err(error.help("name a setup.py or a compile_commands.json").input());
        }
    }
    if let Some(name) = name {
        conversion.metadata.insert("name".to_owned(), name.into());
    }
    let name = tables::fill(&mut document, &mut conversion, builder);
    let text = document.to_string();
    if let Some(path) = &hooks {
        rewrite(path, HOOKS.1)?;
    }
    let is_crlf = before.contains("\r\n");
    rewrite(&path, if is_crlf { text.replace("\r\n", "\n").replace('\n', "\r\n") } else { text })?;

    if let Err(error) = Project::load(folder, None) {
        for mistake in error.diagnostics {
            conversion.leave_out(format!("the tables do not build yet: {}", mistake.message));
        }
    }
    let extensions = conversion.extensions.into_iter().map(|extension| extension.module).collect();
    let files = strings([path].iter().chain(&hooks).map(|path| path.display()));
    Ok(Converted { name, files, extensions, left_out: conversion.left_out })
}
