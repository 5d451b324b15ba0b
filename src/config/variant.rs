//! `[[variant]]` tables.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use schemars::JsonSchema;

use super::machine_path::machine_path;
use super::reader::{Table, Value};
use crate::capability::{CudaVersion, PythonVersion, Targets, Toolkit, TorchVersion, TvmFfiVersion, split_list};
use crate::error::{Diagnostic, Result, Span, suggest};
use crate::util::string_form;

const MAX_VARIANTS: usize = 1000;
/// The `torch` of a variant that names only `tvm-ffi`.
const NO_TORCH: TorchVersion = TorchVersion::new(0, 0);

/// A Linux platform.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum System {
    /// `x86_64-linux`.
    X86_64,
    /// `aarch64-linux`.
    Aarch64,
}

impl System {
    /// The platform that cukiln runs on.
    pub fn host() -> Self {
        if cfg!(target_arch = "aarch64") { Self::Aarch64 } else { Self::X86_64 }
    }

    /// As `uname -m` prints it.
    pub fn machine(self) -> &'static str {
        if self == Self::X86_64 { "x86_64" } else { "aarch64" }
    }
}

impl FromStr for System {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found =
            [Self::X86_64, Self::Aarch64].into_iter().find(|system| system.to_string().eq_ignore_ascii_case(text));
        found.ok_or_else(|| format!("unknown system `{text}`; {}", suggest(text, &["x86_64-linux", "aarch64-linux"])))
    }
}

impl fmt::Display for System {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-linux", self.machine())
    }
}

string_form!(System);

/// Which gcc to use.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, JsonSchema)]
#[schemars(untagged)]
#[non_exhaustive]
pub enum Gcc {
    /// A major version, which cukiln fetches.
    Major(u32),
    /// The path of an installed `g++`.
    Installed(PathBuf),
}

/// A value, or a list of them. Lists multiply.
#[derive(JsonSchema)]
#[schemars(untagged, rename = "{T}OrList")]
#[expect(dead_code, reason = "it describes the file for the schema; reading expands the lists")]
pub(super) enum OneOrMany<T> {
    One(T),
    Many(Vec<T>),
}

/// One torch and one toolkit to build for.
#[derive(Clone, Debug, JsonSchema)]
#[schemars(rename_all = "kebab-case", deny_unknown_fields)]
#[non_exhaustive]
pub struct VariantSpec {
    /// The torch release to build against. A table that names `tvm-ffi` may leave it out, and it is then 0.0.
    #[schemars(with = "Option<OneOrMany<TorchVersion>>")]
    pub torch: TorchVersion,
    /// The release that a `[tvm-ffi]` project is built against, and the oldest that it runs on.
    pub tvm_ffi: Option<TvmFfiVersion>,
    /// Left out for a CPU variant.
    #[schemars(with = "Option<OneOrMany<CudaVersion>>")]
    pub cuda: Option<CudaVersion>,
    /// The default is this host.
    #[schemars(with = "Option<OneOrMany<System>>")]
    pub system: System,
    /// The Pythons to build a pybind11 extension or a wrapped project for. The default is 3.12. Other libraries serve every Python but a free-threaded one, such as `3.14t`, which gets a variant of its own.
    #[schemars(with = "Option<OneOrMany<PythonVersion>>")]
    pub python: Option<PythonVersion>,
    /// A target list, such as `8.0 9.0+PTX` or `Hopper Blackwell`.
    #[schemars(with = "Option<OneOrMany<Targets>>")]
    pub capabilities: Option<Targets>,
    /// The host compiler, where cukiln is not to choose one.
    pub gcc: Option<Gcc>,
    /// The toolkit whose ptxas replaces this variant's own.
    pub ptxas: Option<CudaVersion>,
    /// An installed toolkit: the folder that holds `bin/nvcc`.
    pub cuda_home: Option<PathBuf>,
    /// An installed torch: the folder that holds `version.py`.
    pub torch_home: Option<PathBuf>,
    /// The pip index that has this torch built for this toolkit.
    pub torch_index: Option<String>,
    #[schemars(skip)]
    pub(crate) span: Option<Span>,
}

impl VariantSpec {
    /// A variant of this host, with the tools that cukiln fetches.
    pub fn new(torch: TorchVersion, cuda: Option<CudaVersion>) -> Self {
        let system = System::host();
        Self {
            torch,
            tvm_ffi: None,
            cuda,
            system,
            python: None,
            capabilities: None,
            gcc: None,
            ptxas: None,
            cuda_home: None,
            torch_home: None,
            torch_index: None,
            span: None,
        }
    }

    /// A variant of this host for a `[tvm-ffi]` project.
    pub(crate) fn for_tvm_ffi(tvm_ffi: Option<TvmFfiVersion>, cuda: Option<CudaVersion>) -> Self {
        Self { tvm_ffi, ..Self::new(NO_TORCH, cuda) }
    }

    pub(crate) fn names_torch(&self) -> bool {
        self.torch != NO_TORCH
    }

    /// `cuda` or `cpu`, as `build.toml` names them.
    pub fn backend(&self) -> &'static str {
        if self.cuda.is_some() { "cuda" } else { "cpu" }
    }
}

fn toolkit(text: &str) -> Result<CudaVersion, String> {
    let version: CudaVersion = text.parse()?;
    if version < Toolkit::oldest() {
        return Err(format!("CUDA {version} is not supported; use {} or newer", Toolkit::oldest()));
    }
    Ok(version)
}

pub(super) fn python(text: &str) -> Result<PythonVersion, String> {
    let version: PythonVersion = text.parse()?;
    if version < PythonVersion::OLDEST || version.major != 3 {
        return Err(format!("Python {version} is not supported; use {} or a later 3.x", PythonVersion::OLDEST));
    }
    Ok(version)
}

/// Every value of a key whose list multiplies the table.
fn axis<T>(value: Option<Value>, parse: fn(&str) -> Result<T, String>) -> Option<Vec<T>> {
    let value = value?;
    let several = |item: &Value| item.convert(|text| split_list(text).map(parse).collect::<Result<Vec<_>, _>>());
    let lists: Vec<_> = value.items().iter().map(several).collect();
    if lists.iter().all(|list| list.as_ref().is_some_and(Vec::is_empty)) {
        value.report(
            Diagnostic::new("this list is empty, so the table gives no variant")
                .help("name a value, or remove the table"),
        );
    }
    Some(lists.into_iter().flatten().flatten().collect())
}

fn targets(value: Value) -> Option<Targets> {
    let list = value.items().iter().filter_map(Value::text).collect::<Vec<_>>().join(" ");
    match list.parse::<Targets>() {
        Ok(targets) => Some(targets),
        Err(message) => value.reject(Diagnostic::new(message)),
    }
}

fn gcc(text: &str, base: &Path) -> Result<Gcc, String> {
    match text.parse() {
        Ok(major) => Ok(Gcc::Major(major)),
        Err(_) if text.contains('/') => Ok(Gcc::Installed(machine_path(base, text))),
        Err(_) => Err(format!("`{text}` is neither a major version, like `13`, nor the path of a g++")),
    }
}

/// What all variants of one table share. Its `torch`, `cuda` and `system` are for the caller to replace.
fn common_keys(table: &Table, base: &Path) -> VariantSpec {
    VariantSpec {
        capabilities: table.get("capabilities").and_then(targets),
        gcc: table.get("gcc").and_then(|value| value.convert(|text| gcc(text, base))),
        ptxas: table.get("ptxas").and_then(|value| value.convert(toolkit)),
        cuda_home: table.text("cuda-home").map(|path| machine_path(base, &path)),
        torch_home: table.text("torch-home").map(|path| machine_path(base, &path)),
        torch_index: table.text("torch-index"),
        span: Some(table.span()),
        ..VariantSpec::for_tvm_ffi(table.parse("tvm-ffi"), None)
    }
}

pub(super) fn read_tables(top: &Table, base: &Path) -> Vec<VariantSpec> {
    let mut variants = Vec::new();
    for item in top.items("variant") {
        let table = item.table();
        let torch =
            if table.get("tvm-ffi").is_some() { table.get("torch") } else { table.require("torch", "\"2.12\"") };
        let torches = axis(torch, str::parse).unwrap_or(vec![NO_TORCH]);
        let cudas = axis(table.get("cuda"), |text| toolkit(text).map(Some)).unwrap_or(vec![None]);
        let systems = axis(table.get("system"), str::parse).unwrap_or(vec![System::host()]);
        let pythons = axis(table.get("python"), |text| python(text).map(Some)).unwrap_or(vec![None]);
        let common = common_keys(&table, base);
        let has_cuda_settings = common.capabilities.is_some() || common.ptxas.is_some() || common.cuda_home.is_some();
        if cudas == [None] && has_cuda_settings {
            item.report(
                Diagnostic::new("a variant without `cuda` is for the CPU, but this one has CUDA settings")
                    .help("add a line like `cuda = \"13.0\"`"),
            );
        }
        let combinations =
            [cudas.len(), systems.len(), pythons.len()].into_iter().fold(torches.len(), usize::saturating_mul);
        if combinations.saturating_add(variants.len()) > MAX_VARIANTS {
            item.report(
                Diagnostic::new(format!("the matrix is over the limit of {MAX_VARIANTS} variants"))
                    .help("shorten the lists, which multiply"),
            );
            break;
        }
        for &system in &systems {
            for &torch in &torches {
                for &cuda in &cudas {
                    let spec = |&python| VariantSpec { torch, cuda, system, python, ..common.clone() };
                    variants.extend(pythons.iter().map(spec));
                }
            }
        }
    }
    variants
}
