//! kernel-builder's `build.toml`, editions 3 to 6.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Condition;
use super::edition::{BACKENDS, Edition, SectionKind};
use super::loader_rules::{python_dependency_fault, repository_fault};
use super::reader::{Table, Value};
use super::values::{Declared, Flag, flags, project_path};
use crate::capability::{CudaVersion, TorchVersion};
use crate::error::{Diagnostic, Span, nearest};

/// A project has at most one of these.
const FRAMEWORK_TABLES: [&str; 4] = ["torch", "torch-noarch", "tvm-ffi", "mlx-noarch"];
/// Stands in for a backend's name where dependencies are for all of them.
const EVERY_BACKEND: &str = "";

/// The `[general]` table.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct General {
    /// The kernel's name, as on the Hub.
    pub name: String,
    /// The kernel's version on the Hub, which is also the wheel's unless another is given.
    pub version: Option<u64>,
    /// The licence, for the metadata.
    pub license: Option<String>,
    /// The URL of the project that the kernel comes from.
    pub upstream: Option<String>,
    /// The URL of the kernel's own sources.
    pub source: Option<String>,
    /// The kernel's repository on the Hub, such as `owner/name`.
    pub repo_id: Option<String>,
    /// Every backend that the project names, also those that cukiln does not build.
    pub backends: Vec<&'static str>,
    /// The toolkits that the project can be built with.
    pub cuda: Bounds<CudaVersion>,
    /// Whether `build-layout` puts the Python package into one archive.
    pub is_zipped: bool,
    /// By backend, or under [`EVERY_BACKEND`].
    pub(super) depends: BTreeMap<&'static str, Depends>,
    /// What the Hub's loader would refuse. It is a mistake from edition 6; older projects may ship wheels alone.
    pub(crate) loader_warnings: Vec<Diagnostic>,
}

/// What a kernel needs at run time.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Depends {
    /// The names in `python-depends`.
    pub python: Vec<String>,
    /// The entries of `kernel-depends`.
    pub kernels: Vec<KernelDependency>,
}

/// Another kernel on the Hub.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct KernelDependency {
    repo_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    revision: Option<String>,
}

/// `minver` and `maxver`, both inclusive.
#[derive(Clone, Copy, Debug)]
pub struct Bounds<T> {
    /// The oldest version allowed.
    pub min: Option<T>,
    /// The newest version allowed.
    pub max: Option<T>,
}

impl<T> Default for Bounds<T> {
    fn default() -> Self {
        Self { min: None, max: None }
    }
}

/// The `[torch]`, `[torch-noarch]` or `[tvm-ffi]` table.
#[derive(Clone, Debug, Default)]
pub struct FrameworkTable {
    /// The binding's sources, or `None` for a project that is Python alone.
    pub binding: Option<Section>,
    /// The torch releases that the project can be built for.
    pub torch: Bounds<TorchVersion>,
    /// The extensions of the Python package's files that are shipped; always with `py` and `pyi`.
    pub pyext: Vec<String>,
    /// What a noarch project says that it runs on, by backend.
    pub noarch_archs: BTreeMap<&'static str, Vec<String>>,
    pub(super) stable_abi: BTreeMap<&'static str, TorchVersion>,
    pub(crate) kind: FrameworkKind,
}

/// Which framework a project is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum FrameworkKind {
    #[default]
    Torch,
    TvmFfi,
    /// Nothing is built for it.
    Mlx,
}

impl FrameworkKind {
    /// The folder of a Hub project that holds the binding and the Python package.
    pub fn project_folder(self) -> &'static str {
        if self == Self::TvmFfi { "tvm-ffi-ext" } else { "torch-ext" }
    }
}

/// A `[kernel.NAME]` table, or the binding.
#[derive(Clone, Debug)]
pub struct Section {
    /// `NAME`, or `torch` or `tvm-ffi` for the binding.
    pub name: String,
    /// `None` for the binding, which every backend builds.
    pub backend: Option<&'static str>,
    /// The header libraries among `depends`.
    pub libraries: Vec<&'static str>,
    /// Its files, each once, by their paths from the project's folder.
    pub src: Vec<String>,
    /// Its include folders, by their paths from the project's folder.
    pub include: Vec<String>,
    /// The flags in `cxx-flags`.
    pub cxx_flags: Vec<Flag>,
    /// The flags in `cuda-flags`.
    pub cuda_flags: Vec<Flag>,
    /// `cuda-capabilities`; without it, the section gets the target list or the default of the toolkit.
    pub capabilities: Option<Declared>,
    /// The section is skipped on toolkits older than this.
    pub cuda_minver: Option<CudaVersion>,
    /// Such a section is skipped, and has no `src` here.
    pub(crate) is_rust: bool,
    /// The variants that build it, if not all do.
    pub(crate) only: Option<Condition>,
    pub(crate) span: Span,
}

impl Section {
    pub(super) fn without_sources(name: &str, backend: Option<&'static str>, span: Span) -> Self {
        Self {
            name: name.to_owned(),
            backend,
            libraries: Vec::new(),
            src: Vec::new(),
            include: Vec::new(),
            cxx_flags: Vec::new(),
            cuda_flags: Vec::new(),
            capabilities: None,
            cuda_minver: None,
            is_rust: false,
            only: None,
            span,
        }
    }
}

impl General {
    /// The name that Python imports, with `_` for each `-`.
    pub fn python_name(&self) -> String {
        self.name.replace('-', "_")
    }

    /// The dependencies of every backend, then those of this one.
    pub fn depends(&self, backend: &str) -> Depends {
        let both = || [EVERY_BACKEND, backend].into_iter().filter_map(|key| self.depends.get(key));
        Depends {
            python: both().flat_map(|d| d.python.clone()).collect(),
            kernels: both().flat_map(|d| d.kernels.clone()).collect(),
        }
    }
}

impl FrameworkTable {
    /// The torch release whose stable ABI the binding uses on a backend, if it uses one.
    pub fn stable_abi(&self, backend: &str) -> Option<TorchVersion> {
        self.stable_abi.get(backend).copied()
    }
}

/// Whether cukiln builds for a backend.
pub fn is_built(backend: &str) -> bool {
    matches!(backend, "cuda" | "cpu")
}

/// Checks a project's name against the Hub's rule.
pub fn check_name(name: &str) -> Result<String, String> {
    let allowed = name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
    if allowed
        && (2..=100).contains(&name.len())
        && name.starts_with(|c: char| c.is_ascii_lowercase())
        && !name.ends_with('-')
    {
        return Ok(name.to_owned());
    }
    Err(format!(
        "`{name}` is not a kernel name; use 2 to 100 lower-case letters, digits and inner dashes, like `my-kernel`"
    ))
}

fn integer(value: Value) -> Option<u64> {
    value.convert(|text| text.parse().map_err(|_| format!("`{text}` is not a whole number, like `1`")))
}

/// kernel-builder also takes `12` and `12.8.0` as a bound.
pub(super) fn bound<T: std::str::FromStr<Err = String>>(value: Option<Value>) -> Option<T> {
    value?.convert(|text| match text.matches('.').count() {
        0 => format!("{text}.0").parse().or_else(|_| text.parse()),
        2 => text.strip_suffix(".0").unwrap_or(text).parse(),
        _ => text.parse(),
    })
}

fn bounds<T: std::str::FromStr<Err = String>>(table: &Table) -> Bounds<T> {
    Bounds { min: bound(table.get("minver")), max: bound(table.get("maxver")) }
}

/// Reads `[general]` and the tables in it.
struct GeneralReader {
    edition: Edition,
    loader_warnings: Vec<Diagnostic>,
}

impl GeneralReader {
    /// The text of a value, which `fault_of` judges as the Hub's loader would.
    fn checked_text(&mut self, value: &Value, fault_of: impl Fn(&str) -> Option<Diagnostic>) -> Option<String> {
        let text = value.text()?;
        match fault_of(&text) {
            Some(fault) if self.edition >= Edition::SIXTH => value.report(fault),
            Some(fault) => self.loader_warnings.push(fault.at(&value.span(), "")),
            None => {}
        }
        Some(text)
    }

    /// The dependencies that a table gives to the variants of `backends`.
    fn depends(&mut self, table: &Table, backends: &[&str]) -> Depends {
        let mut python = Vec::new();
        for item in table.items("python-depends") {
            python.extend(self.checked_text(&item, |name| python_dependency_fault(name, backends)));
        }
        Depends { python, kernels: kernel_depends(table) }
    }
}

fn kernel_depends(table: &Table) -> Vec<KernelDependency> {
    let kernel = |item: &Value| {
        let table = item.table();
        let version = table.get("version").and_then(integer);
        let revision = table.text("revision");
        let repo_id = table.require("repo-id", "\"owner/kernel\"")?.text()?;
        if version.is_some() == revision.is_some() {
            return item.reject(Diagnostic::new(format!("`{repo_id}` needs either a `version` or a `revision`")));
        }
        Some(KernelDependency { repo_id, version, revision })
    };
    table.items("kernel-depends").iter().filter_map(kernel).collect()
}

fn general(table: &Table, edition: Edition) -> General {
    let mut reader = GeneralReader { edition, loader_warnings: Vec::new() };
    let hub = table.table("hub");
    // cukiln has no use for it, but a key that is never read is reported as unknown.
    hub.text("branch");
    let cuda = table.table("cuda");
    let listed = table.require("backends", "[\"cuda\"]").map(|value| value.items()).unwrap_or_default();
    let backends: Vec<_> = listed.iter().filter_map(|item| item.choice("backend", BACKENDS)).collect();
    let mut all_depends = BTreeMap::new();
    all_depends.insert(EVERY_BACKEND, reader.depends(table, &backends));
    all_depends.insert("cuda", reader.depends(&cuda, &["cuda"]));
    for backend in ["xpu", "neuron", "tpu"] {
        all_depends.insert(backend, reader.depends(&table.table(backend), &[backend]));
    }
    let layout = table.get("build-layout").and_then(|value| value.choice("layout", &["files", "zip"]));
    General {
        name: table.require("name", "\"my-kernel\"").and_then(|value| value.convert(check_name)).unwrap_or_default(),
        version: table.get("version").and_then(integer),
        license: table.text("license"),
        upstream: table.get("upstream").and_then(|value| reader.checked_text(&value, repository_fault)),
        source: table.get("source").and_then(|value| reader.checked_text(&value, repository_fault)),
        repo_id: hub.text("repo-id"),
        backends,
        cuda: bounds(&cuda),
        is_zipped: layout == Some("zip"),
        depends: all_depends,
        loader_warnings: reader.loader_warnings,
    }
}

pub(super) fn source(item: &Value, root: &Path, must_exist: bool) -> Option<String> {
    let path = item.convert(project_path)?;
    let file = root.join(&path);
    if !must_exist || file.is_file() {
        return Some(path);
    }
    let beside = file.parent().and_then(|folder| fs_err::read_dir(folder).ok()).into_iter().flatten().flatten();
    let names: Vec<_> = beside.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
    let help = match nearest(path.rsplit('/').next()?, names.iter().map(String::as_str)) {
        _ if file.is_dir() => "it is a folder; list each file".to_owned(),
        Some(name) => format!("did you mean `{name}`?"),
        None => "paths start at the project's folder".to_owned(),
    };
    item.reject(Diagnostic::new(format!("there is no source file `{path}`")).help(help))
}

/// The keys that the binding and kernel sections share.
fn section(table: &Table, name: &str, backend: Option<&'static str>, root: &Path) -> Section {
    let items = table.items("src");
    let src = items.iter().filter_map(|item| source(item, root, backend.is_none_or(is_built)));
    section_with(table, name, backend, src)
}

/// Those keys but `src`, which the caller has read.
pub(super) fn section_with(
    table: &Table,
    name: &str,
    backend: Option<&'static str>,
    src: impl Iterator<Item = String>,
) -> Section {
    let mut seen = std::collections::HashSet::new();
    Section {
        src: src.filter(|path| seen.insert(path.clone())).collect(),
        include: table.items("include").iter().filter_map(|item| item.convert(project_path)).collect(),
        cxx_flags: flags(table.get("cxx-flags")),
        ..Section::without_sources(name, backend, table.span())
    }
}

fn kernel(table: &Table, name: &str, edition: Edition, root: &Path) -> Section {
    let kind = edition.section_kind(table);
    let backend = kind.map(|kind| kind.backend);
    table.require("src", "[\"kernel.cu\"]");
    let mut section = section(table, name, backend, root);
    if let Some(SectionKind { is_rust: true, .. }) = kind {
        table.require("cargo-manifest", "\"Cargo.toml\"");
        table.get("cuda-capabilities");
        table.get("tileiras-minver");
        return Section { src: Vec::new(), is_rust: true, ..section };
    }
    read_kernel_keys(&mut section, table, backend);
    section
}

/// Reads `depends` and the keys of a backend, or of every one.
pub(super) fn read_kernel_keys(section: &mut Section, table: &Table, backend: Option<&str>) {
    let libraries = super::library_names();
    let known = [&["torch", "sycl_tla", "metal-cpp"], &libraries[..]].concat();
    let named = table.items("depends").into_iter().filter_map(|item| item.choice("dependency", &known));
    section.libraries = named.filter(|name| libraries.contains(name)).collect();
    // With a mistyped backend, its own keys are no further mistakes.
    let may_be = |name| backend.is_none_or(|backend| backend == name);
    if may_be("cuda") {
        section.capabilities = table.get("cuda-capabilities").and_then(|value| Declared::read(&value));
        section.cuda_flags = flags(table.get("cuda-flags"));
        section.cuda_minver = bound(table.get("cuda-minver"));
    }
    for (owner, key) in [("rocm", "rocm-archs"), ("rocm", "hip-flags"), ("xpu", "sycl-flags")] {
        if may_be(owner) {
            table.texts(key);
        }
    }
}

/// `stable-abi` is one version for every backend, or a table of versions by backend.
fn stable_abi(value: Option<Value>) -> BTreeMap<&'static str, TorchVersion> {
    if let Some(value) = &value
        && value.is_table()
    {
        let table = value.table();
        return BACKENDS.iter().filter_map(|backend| Some((*backend, bound(table.get(backend))?))).collect();
    }
    let Some(version) = bound(value) else { return BTreeMap::new() };
    BACKENDS.iter().map(|backend| (*backend, version)).collect()
}

/// The sources in a framework's table. Kernel sections may hold the binding's code too.
fn binding(top: &Table, table: &Table, name: &str, root: &Path) -> Section {
    if table.get("src").is_none() && top.get("kernel").is_none() {
        let help = "list the binding in `src`, or write `[torch-noarch]` for a project that is Python alone";
        top.report(Diagnostic::new("the project has no source to compile").at(&table.span(), "").help(help));
    }
    section(table, name, None, root)
}

fn framework(top: &Table, root: &Path) -> FrameworkTable {
    let tables = FRAMEWORK_TABLES.map(|name| top.table(name));
    let mut present = FRAMEWORK_TABLES.iter().zip(&tables).filter(|(_, table)| table.exists());
    if let Some((first, _)) = present.next()
        && let Some((second, table)) = present.next()
    {
        top.report(
            Diagnostic::new(format!("a project has `[{first}]` or `[{second}]`, not both")).at(&table.span(), ""),
        );
    }
    let pyext = tables.iter().flat_map(|table| table.texts("pyext")).collect();
    let [torch, noarch, tvm_ffi, mlx] = &tables;
    let mut framework = FrameworkTable { pyext, ..FrameworkTable::default() };
    if mlx.exists() {
        framework.kind = FrameworkKind::Mlx;
    }
    framework.pyext.extend(["py", "pyi"].map(String::from));
    for (backend, keys) in
        [("cuda", ["cuda_capabilities", "cuda-capabilities"]), ("rocm", ["rocm_archs", "rocm-archs"])]
    {
        let archs = keys.map(|key| noarch.texts(key)).concat();
        if !archs.is_empty() {
            framework.noarch_archs.insert(backend, archs);
        }
    }
    if torch.exists() {
        framework.binding = Some(binding(top, torch, "torch", root));
        framework.torch = bounds(torch);
        framework.stable_abi = stable_abi(torch.get("stable-abi"));
    }
    if tvm_ffi.exists() {
        framework.kind = FrameworkKind::TvmFfi;
        framework.binding = Some(binding(top, tvm_ffi, "tvm-ffi", root));
    }
    framework
}

pub(super) fn read(top: &Table, root: &Path) -> (General, FrameworkTable, Vec<Section>) {
    let general_table = top.table("general");
    let edition = Edition::read(general_table.get("edition"));
    let general = general(&general_table, edition);
    // Its unknown keys are reported now, ahead of the other tables' mistakes.
    drop(general_table);
    let framework = framework(top, root);
    let sections: Vec<_> =
        top.table("kernel").all().iter().map(|(name, _, value)| kernel(&value.table(), name, edition, root)).collect();
    if framework.binding.is_none()
        && let Some(first) = sections.first()
    {
        let message = "kernel sections need a `[torch]` or `[tvm-ffi]` table for their binding";
        top.report(
            Diagnostic::new(message)
                .at(&first.span, "")
                .help("add `[torch]` with `src = [\"torch-ext/torch_binding.cpp\"]`"),
        );
    }
    (general, framework, sections)
}
