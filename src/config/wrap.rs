//! `[wrap]`, and the build backend of a wrapped project, which is one that cukiln builds with its own build.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Serialize;

use super::reader::{Table, Value, read_document};
use super::variant::OneOrMany;
use super::{Section, project_path};
use crate::error::{Diagnostic, Result, SourceFile, Span};
use crate::text_file::read_text;

/// The one section in the plan of a wrapped project. Its libraries are known only after the build.
pub(crate) const WRAPPED_SECTION: &str = "own build";
pub(crate) const PYPROJECT: &str = "pyproject.toml";
pub(super) const SETUP_PY: &str = "setup.py";
/// What PEP 517 and PEP 518 have a project built with, if it names nothing.
const DEFAULT_BACKEND: &str = "setuptools.build_meta:__legacy__";
const DEFAULT_REQUIREMENT: &str = "setuptools>=40.8.0";
/// The variables that cukiln sets for each variant, each with the variant's key that decides it.
const VARIANT_VARIABLES: [(&str, &str); 5] = [
    ("TORCH_CUDA_ARCH_LIST", "capabilities"),
    ("CUDAARCHS", "capabilities"),
    ("CUDA_HOME", "cuda-home"),
    ("CC", "gcc"),
    ("CXX", "gcc"),
];

/// How a project's own build is run.
#[derive(Clone, Debug, Default, JsonSchema, Serialize)]
#[schemars(rename_all = "kebab-case", deny_unknown_fields)]
pub(crate) struct Wrap {
    /// The folder that holds `setup.py` or `pyproject.toml`, where that is not the project's own.
    pub subdirectory: Option<String>,
    /// Packages to install for the build, beside the project's own build requirements.
    #[schemars(with = "Option<Vec<String>>")]
    pub requires: Vec<String>,
    /// Variables to set for the build.
    #[schemars(with = "Option<BTreeMap<String, String>>")]
    pub env: BTreeMap<String, String>,
    /// Settings for the build backend, as pip's `--config-settings` gives them.
    #[schemars(with = "Option<BTreeMap<String, OneOrMany<String>>>")]
    pub config_settings: BTreeMap<String, Vec<String>>,
    /// Files and folders that the build needs although git ignores them.
    #[schemars(with = "Option<Vec<String>>")]
    pub include: Vec<String>,
    #[serde(skip)]
    pub span: Option<Span>,
}

fn variables(table: &Table) -> BTreeMap<String, String> {
    let mut variables = BTreeMap::new();
    for (name, span, value) in table.all() {
        if let Some((_, key)) = VARIANT_VARIABLES.iter().find(|(own, _)| *own == name) {
            let mistake = Diagnostic::new(format!("cukiln sets {name} for each variant")).at(&span, "");
            table.report(mistake.help(format!("write `{key}` in the `[[variant]]` table")));
        } else if name.is_empty() || name.contains(['=', '\0']) {
            table.report(Diagnostic::new(format!("{name:?} cannot be the name of a variable")).at(&span, ""));
        }
        variables.extend(value.text().map(|text| (name.to_owned(), text)));
    }
    variables
}

/// TOML reads a key with dots and no quotes as nested tables, so their names are joined again.
fn add_config_settings(table: &Table, prefix: &str, settings: &mut BTreeMap<String, Vec<String>>) {
    for (key, _, value) in table.all() {
        if value.is_table() {
            add_config_settings(&value.table(), &format!("{prefix}{key}."), settings);
        } else {
            settings.insert(format!("{prefix}{key}"), value.items().iter().filter_map(Value::text).collect());
        }
    }
}

pub(super) fn read(table: &Table, root: &Path) -> Wrap {
    let existing = |value: &Value| {
        value.convert(|text| {
            let path = project_path(text)?;
            if root.join(&path).exists() { Ok(path) } else { Err(format!("the project has no `{path}`")) }
        })
    };
    let mut config_settings = BTreeMap::new();
    add_config_settings(&table.table("config-settings"), "", &mut config_settings);
    Wrap {
        subdirectory: table.get("subdirectory").as_ref().and_then(existing).filter(|path| path != "."),
        requires: table.texts("requires"),
        env: variables(&table.table("env")),
        config_settings,
        include: table.items("include").iter().filter_map(existing).collect(),
        span: Some(table.span()),
    }
}

/// A project's own build.
#[derive(Clone, Debug)]
pub(crate) struct OwnBuild {
    /// The absolute path of the folder that is copied for it.
    pub root: PathBuf,
    pub wrap: Wrap,
    /// The keys of `[build-system]`, or their defaults.
    pub requires: Vec<String>,
    pub backend: String,
    pub backend_path: Vec<String>,
    /// The name in `[project]`, or else the folder's. Only the build knows the name of its wheel.
    pub name: String,
}

impl OwnBuild {
    /// Reads `[build-system]`. Where that names cukiln, the project's own build is its `setup.py`.
    pub fn read(root: &Path, wrap: Wrap) -> Result<Self> {
        let mut build = Self {
            root: root.to_owned(),
            wrap,
            requires: vec![DEFAULT_REQUIREMENT.to_owned()],
            backend: DEFAULT_BACKEND.to_owned(),
            backend_path: Vec::new(),
            name: root.file_name().unwrap_or_default().to_string_lossy().into_owned(),
        };
        let folder = build.folder_in(root);
        if folder.join(PYPROJECT).is_file() {
            read_document(&read_text(&folder.join(PYPROJECT))?, |top| build.read_tables(top))?;
        } else if !folder.join(SETUP_PY).is_file() {
            let message = format!("there is no {SETUP_PY} and no {PYPROJECT} in `{}`", folder.display());
            return Err(Diagnostic::new(message).help("name their folder with `subdirectory` in `[wrap]`").input());
        }
        Ok(build)
    }

    fn read_tables(&mut self, top: &Table) {
        let (system, project) = (top.table("build-system"), top.table("project"));
        // The other keys are the backend's business.
        for table in [top, &system, &project] {
            table.all();
        }
        self.name = project.text("name").unwrap_or(self.name.clone());
        let backend = system.text("build-backend");
        if backend.as_deref() == Some("cukiln") {
            return;
        }
        if system.get("requires").is_some() {
            self.requires = system.texts("requires");
        }
        self.backend = backend.unwrap_or(self.backend.clone());
        self.backend_path = system.texts("backend-path");
    }

    /// The folder in which the backend runs, given the project's folder or a copy of it.
    pub fn folder_in(&self, root: &Path) -> PathBuf {
        self.wrap.subdirectory.as_ref().map_or(root.to_owned(), |path| root.join(path))
    }

    /// What stands for its libraries in a plan.
    pub(super) fn section(&self) -> Section {
        let nowhere = SourceFile { name: SETUP_PY.to_owned(), text: String::new() };
        let span = self.wrap.span.clone().unwrap_or(Span { file: nowhere.into(), range: 0..0 });
        Section::without_sources(WRAPPED_SECTION, Some("cuda"), span)
    }
}
