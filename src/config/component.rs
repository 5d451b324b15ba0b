//! Components: NVIDIA's libraries and headers beside the compiler and the runtime, such as cuBLAS, NVTX and NCCL.

use std::sync::LazyLock;

use serde::Deserialize;

use crate::capability::{CudaVersion, TorchVersion};

#[derive(Deserialize)]
struct Table {
    component: Vec<Component>,
}

static TABLE: LazyLock<Table> =
    LazyLock::new(|| toml::from_str(include_str!("components.toml")).expect("the built-in components are valid"));

/// When a component is fetched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Availability {
    /// With every toolkit.
    Toolkit,
    /// When a source includes one of its headers.
    OnDemand,
    /// When `[link] libraries` names it.
    Named,
}

/// A row of `components.toml`, which describes the fields.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub(crate) struct Component {
    pub name: String,
    pub supply: Availability,
    #[serde(default)]
    pub headers: Vec<String>,
    #[serde(default)]
    pub packages: Vec<String>,
    pub runtime: Option<String>,
    pub extra: Option<String>,
    #[serde(default)]
    pub libraries: Vec<String>,
    #[serde(default)]
    pub exact: bool,
    symbols: Option<String>,
    wheel: Option<String>,
    #[serde(default)]
    with_torch: bool,
    last_torch: Option<TorchVersion>,
}

impl Component {
    pub fn all() -> impl Iterator<Item = &'static Self> {
        TABLE.component.iter()
    }

    /// By its own name or that of one of its libraries, in any letter case.
    pub fn named(name: &str) -> Option<&'static Self> {
        let has_name = |row: &&Self| row.libraries.iter().chain([&row.name]).any(|own| own.eq_ignore_ascii_case(name));
        Self::all().find(has_name)
    }

    /// The one that has a header, by the name with which it is included.
    pub fn with_header(header: &str) -> Option<&'static Self> {
        Self::all().find(|row| row.headers.iter().any(|start| header.starts_with(start)))
    }

    /// The one that has a library, such as `libcublas.so.13`.
    pub fn with_soname(soname: &str) -> Option<&'static Self> {
        let (name, _) = soname.strip_prefix("lib")?.split_once(".so")?;
        Self::all().find(|row| row.libraries.iter().any(|own| own == name))
    }

    /// The one that a symbol is probably from, among those that importing the framework loads.
    pub fn loaded_with_symbol(symbol: &str) -> Option<&'static Self> {
        Self::all().find(|row| row.symbols.as_ref().is_some_and(|start| symbol.starts_with(start)))
    }

    /// Whether pip installs it with each torch up to `newest`, or with every one.
    pub fn comes_with_torch(&self, newest: Option<TorchVersion>) -> bool {
        self.with_torch && self.last_torch.is_none_or(|last| newest.is_some_and(|newest| newest <= last))
    }

    /// What pip must install for it, if it comes from pip.
    pub fn requirement(&self, cuda: CudaVersion) -> Option<String> {
        let major = cuda.major;
        let of_this_major = format!(">={major},<{}", major + 1);
        let name = &self.name;
        match &self.wheel {
            Some(wheel) if major < 13 => Some(format!("{wheel}-cu{major}")),
            // From CUDA 13 the name has no suffix, and the version of each of these follows the toolkit's major.
            Some(wheel) => Some(format!("{wheel}{of_this_major}")),
            None if !self.with_torch => None,
            None if self.supply == Availability::Named => Some(format!("nvidia-{name}-cu{major}")),
            // NVIDIA's metapackage knows which of its versions belong to a toolkit.
            None => Some(format!("cuda-toolkit[{name}]{of_this_major}")),
        }
    }

    /// Where its wheel puts its libraries, from `site-packages`.
    pub fn folder_in_wheel(&self, cuda: CudaVersion) -> std::path::PathBuf {
        // From CUDA 13, the toolkit's wheels share one folder.
        let is_shared = cuda.major >= 13 && self.supply != Availability::Named;
        let package = if is_shared { format!("cu{}", cuda.major) } else { self.name.clone() };
        ["nvidia", &package, "lib"].iter().collect()
    }

    /// Whether its libraries come in a wheel, and not with the driver.
    pub fn comes_from_pip(&self) -> bool {
        self.with_torch || self.wheel.is_some()
    }
}
