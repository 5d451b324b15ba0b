//! What `uv sync` is going to install beside a project, as `uv.lock` tells it.
//!
//! uv writes that file before it builds, and installs nothing else, whatever the wheel then requires. So the lock
//! chooses the torch to build for, and must hold the other packages that the library needs.

use std::collections::BTreeMap;
use std::path::Path;

use pep440_rs::Version;
use pep508_rs::{Requirement, VersionOrUrl};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::capability::{CudaVersion, TorchVersion};
use crate::config::System;
use crate::error::{Diagnostic, Result};
use crate::package::parse_requirement;
use crate::util::{if_present, join};

const FILE: &str = "uv.lock";
/// The dependencies of torch whose versions are those of its toolkit.
const TOOLKIT_PACKAGES: [&str; 3] = ["cuda-toolkit", "nvidia-cuda-runtime", "nvidia-cuda-runtime-cu12"];

#[derive(Deserialize)]
pub(super) struct UvLock {
    #[serde(default, rename = "package")]
    packages: Vec<Package>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Package {
    name: String,
    version: Option<Version>,
    #[serde(default)]
    source: Source,
    #[serde(default)]
    dependencies: Vec<Dependency>,
    /// Only the extras that something asks for are listed.
    #[serde(default)]
    optional_dependencies: BTreeMap<String, IgnoredAny>,
    #[serde(default)]
    wheels: Vec<Wheel>,
}

#[derive(Default, Deserialize)]
struct Source {
    registry: Option<String>,
}

#[derive(Deserialize)]
struct Dependency {
    name: String,
    /// It is given where the lock has several.
    version: Option<Version>,
}

#[derive(Deserialize)]
struct Wheel {
    #[serde(alias = "path")]
    url: Option<String>,
}

/// A torch that the lock has for this kind of machine.
#[derive(PartialEq)]
pub(super) struct LockedTorch {
    pub version: TorchVersion,
    /// Its toolkit, if the lock shows it. `Some(None)` is the CPU.
    pub cuda: Option<Option<CudaVersion>>,
    /// Where it comes from, if it is a build such as `+cu128`, which the default index lacks.
    pub index: Option<String>,
}

/// `cu128` gives 12.8.
fn toolkit_in(local_version: &str) -> Option<CudaVersion> {
    let number: u32 = local_version.strip_prefix("cu")?.parse().ok()?;
    Some(CudaVersion::new(number / 10, number % 10))
}

impl Package {
    /// A lock is for all systems, and may have another torch for macOS.
    fn serves_this_machine(&self) -> bool {
        let processor = format!("_{}.whl", System::host().machine());
        let fits = |file: &str| file.ends_with("-any.whl") || file.contains("linux") && file.ends_with(&processor);
        self.wheels.is_empty() || self.wheels.iter().any(|wheel| wheel.url.as_deref().is_none_or(fits))
    }

    fn meets(&self, requirement: &Requirement) -> bool {
        let is_in_range = match (&requirement.version_or_url, &self.version) {
            (Some(VersionOrUrl::VersionSpecifier(range)), Some(version)) => range.contains(version),
            _ => true,
        };
        is_in_range && requirement.extras.iter().all(|extra| self.optional_dependencies.contains_key(extra.as_ref()))
    }
}

impl UvLock {
    /// The nearest lock that has the project `name`: at or above uv's working folder, or else the project's own.
    pub fn find(working_folder: &Path, project: &Path, name: &str) -> Result<Option<Self>> {
        for path in working_folder.ancestors().chain(project.ancestors()).map(|folder| folder.join(FILE)) {
            let Some(text) = if_present(fs_err::read_to_string(&path))? else { continue };
            let lock: Self = toml::from_str(&text).map_err(|error| {
                let message = format!("cannot read `{}`: {}", path.display(), error.message());
                Diagnostic::new(message).help("`uv lock` writes it anew").input()
            })?;
            if lock.named(&name.replace('_', "-")).next().is_some() {
                return Ok(Some(lock));
            }
        }
        Ok(None)
    }

    fn named(&self, name: &str) -> impl Iterator<Item = &Package> {
        self.packages.iter().filter(move |package| package.name == name && package.serves_this_machine())
    }

    /// The toolkit that a torch from the default index depends on.
    fn toolkit_of(&self, torch: &Package) -> Option<CudaVersion> {
        let toolkit = torch.dependencies.iter().find(|dependency| TOOLKIT_PACKAGES.contains(&&*dependency.name))?;
        let version = toolkit.version.as_ref().or_else(|| self.named(&toolkit.name).next()?.version.as_ref())?;
        CudaVersion::from_release(&version.to_string())
    }

    /// There are several where markers or extras choose among them.
    pub fn torches(&self) -> Vec<LockedTorch> {
        let describe = |torch: &Package| {
            let release = torch.version.as_ref()?.to_string();
            let local = release.split_once('+').map(|(_, local)| local);
            let cuda = match local {
                Some("cpu") => Some(None),
                _ => local.and_then(toolkit_in).or_else(|| self.toolkit_of(torch)).map(Some),
            };
            let index = torch.source.registry.clone().filter(|url| local.is_some() && url.contains("://"));
            Some(LockedTorch { version: TorchVersion::from_release(&release)?, cuda, index })
        };
        let mut torches: Vec<_> = self.named("torch").filter_map(describe).collect();
        torches.dedup();
        torches
    }

    /// Fails unless the lock meets each of some requirements.
    pub fn check(&self, requirements: &[String]) -> Result<()> {
        let mut lacking = Vec::new();
        for text in requirements {
            let requirement = parse_requirement(text).map_err(Diagnostic::input)?;
            if !self.named(requirement.name.as_ref()).any(|package| package.meets(&requirement)) {
                lacking.push(format!("`{text}`"));
            }
        }
        if lacking.is_empty() {
            return Ok(());
        }
        let message =
            format!("the library needs {}, which uv will not install, since {FILE} lacks it", join(&lacking, " and "));
        Err(Diagnostic::new(message).help("add that to `dependencies` in pyproject.toml").input())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOCK: &str = r#"
[[package]]
name = "cuda-toolkit"
version = "13.0.2"
optional-dependencies.cublas = [{ name = "nvidia-cublas" }]

[[package]]
name = "torch"
version = "2.11.0"
wheels = [{ url = "https://example.org/torch-2.11.0-cp311-cp311-macosx_14_0_arm64.whl" }]

[[package]]
name = "torch"
version = "2.12.1"
source = { registry = "https://example.org/simple" }
dependencies = [{ name = "cuda-toolkit", extra = ["cublas"] }]

[[package]]
name = "torch"
version = "2.12.1+cu128"
source = { registry = "https://example.org/cu128" }
"#;

    #[test]
    fn a_torchs_toolkit_comes_from_its_version_or_its_dependencies() {
        let lock: UvLock = toml::from_str(LOCK).unwrap();
        let text =
            |torch: LockedTorch| format!("{} {} {:?}", torch.version, torch.cuda.flatten().unwrap(), torch.index);
        let expected = ["2.12 13.0 None", "2.12 12.8 Some(\"https://example.org/cu128\")"];
        assert_eq!(Vec::from_iter(lock.torches().into_iter().map(text)), expected);
    }

    #[test]
    fn a_requirement_is_met_by_its_version_and_its_extras() {
        let lock: UvLock = toml::from_str(LOCK).unwrap();
        assert!(lock.check(&["cuda-toolkit[cublas]>=13,<14".to_owned()]).is_ok());
        for lacking in ["cuda-toolkit[curand]>=13,<14", "cuda-toolkit>=12,<13", "nvidia-npp"] {
            assert!(lock.check(&[lacking.to_owned()]).is_err(), "{lacking}");
        }
    }
}
