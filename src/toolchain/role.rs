//! What each toolchain is to a variant, and where it comes from.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Need, Pin, check_gcc};
use crate::capability::Toolkit;
use crate::config::{Gcc, Origin, Platform, Project, VariantSpec};
use crate::error::{Diagnostic, Result};
use crate::plan::{Identity, VariantPlan};
use crate::run::TOOLS;
use crate::util::env;

/// Every supported toolkit accepts it, so one copy serves all variants.
pub(crate) const DEFAULT_GCC: u32 = 13;
/// For toolkits that accept it. Not every copy of conda-forge has an older cross compiler.
const CROSS_GCC: u32 = 14;

/// The part that a toolchain plays in a variant's build.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Role {
    Cuda,
    /// The target's CUDA runtime, where the toolkit has only the host's.
    CudaRuntime,
    /// One of NVIDIA's libraries or sets of headers that the toolkit lacks, by its name.
    Component(String),
    /// A header library that sections depend on, by its name.
    Library(String),
    Gcc,
    /// Another toolkit, for its ptxas alone.
    Ptxas,
    Python,
    /// The `/bin/sh` of Nix's sandbox.
    Shell,
    /// By the framework's name.
    Framework(String),
}

impl Role {
    /// The toolchain's folder, as steps see it.
    pub fn mount(&self) -> String {
        format!("{TOOLS}/{self}")
    }

    /// A path inside the toolchain, as steps see it.
    pub fn mounted(&self, path: &str) -> String {
        format!("{TOOLS}/{self}/{path}")
    }

    /// The name under which steps and Nix derivations see the toolchain. Paths with it reach compiled code.
    pub fn name(&self) -> &str {
        match self {
            Self::Cuda => "cuda",
            Self::CudaRuntime => "cuda-runtime",
            Self::Gcc => "gcc",
            Self::Ptxas => "ptxas",
            Self::Python => "python",
            Self::Shell => "shell",
            Self::Component(name) | Self::Library(name) | Self::Framework(name) => name,
        }
    }

    /// What compilers' messages call the toolchain: its name in the lock, without the host's system or a hash.
    pub fn short_name(&self, pin: &Pin, platform: Platform) -> String {
        match self {
            Self::Library(name) => name.clone(),
            _ => pin.name.trim_end_matches(&format!("-{}", platform.host)).to_owned(),
        }
    }

    /// What the manifest learns from the toolchain's pin, by tool. Compilers and frameworks are asked instead.
    pub fn versions(&self, pin: &Pin) -> BTreeMap<String, String> {
        let package = |prefix: &str| {
            let found = pin.packages.iter().find(|package| package.name.starts_with(prefix));
            found.map(|package| &*package.version)
        };
        let versions = match self {
            Self::Gcc => vec![("binutils", package("binutils_impl")), ("glibc", package("sysroot"))],
            Self::Python => vec![("python", pin.version_of("python"))],
            Self::CudaRuntime => vec![(self.name(), package(""))],
            Self::Component(name) => vec![(&**name, package(""))],
            Self::Library(name) => vec![(&**name, pin.commit.as_deref().or(package("")))],
            Self::Cuda | Self::Ptxas | Self::Shell | Self::Framework(_) => Vec::new(),
        };
        versions.into_iter().filter_map(|(tool, version)| Some((tool.to_owned(), version?.to_owned()))).collect()
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Something for each of a variant's toolchains.
pub(crate) type ByRole<T> = BTreeMap<Role, T>;

/// Where a toolchain comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Supply {
    Fetched(Need),
    Installed(PathBuf),
}

impl Supply {
    /// The folder that the user named, or else a download.
    pub fn installed_or(home: &Option<PathBuf>, need: Need) -> Self {
        home.clone().map_or(Self::Fetched(need), Self::Installed)
    }
}

/// A variant's folder below `CUKILN_TORCH_INDEX`, if that is set.
pub(crate) fn torch_index_from_environment(identity: &Identity) -> Option<String> {
    let above = env("CUKILN_TORCH_INDEX")?;
    Some(format!("{}/{}", above.trim_end_matches('/'), identity.backend_tag()))
}

fn framework_supply(spec: &VariantSpec, identity: &Identity) -> Result<Supply> {
    if let Some(version) = identity.tvm_ffi {
        return Ok(Supply::Fetched(Need::TvmFfi(version)));
    }
    if let Some(home) = &spec.torch_home {
        identity.framework().check_installed(home, identity.name.as_str())?;
    }
    let url = spec.torch_index.clone().or_else(|| torch_index_from_environment(identity));
    let need = Need::Torch { version: spec.torch, index: url.map(|url| (identity.backend_tag(), url)) };
    Ok(Supply::installed_or(&spec.torch_home, need))
}

fn default_gcc(spec: &VariantSpec, platform: Platform) -> u32 {
    let is_accepted = spec.cuda.is_none_or(|cuda| Toolkit::from_table(cuda).newest_gcc() >= CROSS_GCC);
    if platform.is_cross() && is_accepted { CROSS_GCC } else { DEFAULT_GCC }
}

pub(crate) fn gcc_supply(spec: &VariantSpec, platform: Platform) -> Result<Supply> {
    match spec.gcc.clone().unwrap_or(Gcc::Major(default_gcc(spec, platform))) {
        Gcc::Installed(path) => Ok(Supply::Installed(path)),
        Gcc::Major(major) => {
            if let Some(cuda) = spec.cuda.filter(|cuda| *cuda <= Toolkit::newest()) {
                check_gcc(major, Toolkit::from_table(cuda).newest_gcc(), cuda)?;
            }
            Ok(Supply::Fetched(Need::Gcc(major)))
        }
    }
}

/// What the project's files say that a variant is built with. A noarch variant needs nothing.
pub(super) fn own_supplies(project: &Project, variant: &VariantPlan, platform: Platform) -> Result<ByRole<Supply>> {
    let mut supplies = ByRole::new();
    let Some(spec) = &variant.spec else { return Ok(supplies) };
    let identity = &variant.identity;
    supplies.insert(Role::Gcc, gcc_supply(spec, platform)?);
    supplies.insert(Role::Python, Supply::Fetched(Need::python(identity.python)));

    let framework = Role::Framework(identity.framework().conventions().name.to_owned());
    supplies.insert(framework, framework_supply(spec, identity)?);

    if let Some(cuda) = spec.cuda {
        supplies.insert(Role::Cuda, Supply::installed_or(&spec.cuda_home, Need::Cuda(cuda)));
        if platform.is_cross() {
            supplies.insert(Role::CudaRuntime, Supply::Fetched(Need::CudaRuntime(cuda)));
        }
    }
    if let Some(cuda) = spec.ptxas {
        supplies.insert(Role::Ptxas, Supply::Fetched(Need::Cuda(cuda)));
    }
    let built = project.sections.iter().filter(|section| section.builds_for(spec));
    for name in built.flat_map(|section| section.libraries.iter().copied()).collect::<BTreeSet<_>>() {
        let supply = match project.origin(name) {
            Some(Origin::Path { path }) => Supply::Installed(path),
            Some(origin) => Supply::Fetched(Need::Library { name: name.to_owned(), origin }),
            None => {
                let help = format!(
                    "name its folder in a checkout of huggingface/kernels, with `{name} = {{ path = \"…\" }}` under \
                     `[dependencies]` in cukiln.toml"
                );
                return Err(Diagnostic::new(format!("cukiln cannot fetch `{name}` by itself")).help(help).input());
            }
        };
        supplies.insert(Role::Library(name.to_owned()), supply);
    }
    for (role, supply) in &supplies {
        if let Supply::Installed(path) = supply
            && !path.exists()
        {
            let message = format!("`{}`, the {role} of {}, does not exist", path.display(), identity.name);
            let help = "correct the path in cukiln.toml; a relative one starts at that file's folder";
            return Err(Diagnostic::new(message).help(help).input());
        }
    }
    Ok(supplies)
}

/// The toolchains among some supplies that are fetched, each once.
pub(crate) fn needs<'a>(supplies: impl IntoIterator<Item = &'a Supply>) -> Vec<&'a Need> {
    let mut needs = Vec::new();
    for supply in supplies {
        if let Supply::Fetched(need) = supply
            && !needs.contains(&need)
        {
            needs.push(need);
        }
    }
    needs
}
