//! What is installed into the environment of a variant's own build.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use pep508_rs::{Requirement, VersionOrUrl};

use crate::config::{OwnBuild, VariantSpec};
use crate::error::{Diagnostic, Result};
use crate::package::{excludes, parse_requirement};
use crate::plan::Identity;
use crate::sources::SourceTree;
use crate::toolchain::{PackageRequest, Pin, torch_index_from_environment};
use crate::util::strings;

/// Projects that are built without isolation take these for granted. Without ninja, torch compiles one file at a time.
const USUAL: [&str; 4] = ["ninja", "numpy", "packaging", "wheel"];

fn parse(text: &str) -> Result<Requirement> {
    let requirement = parse_requirement(text).map_err(Diagnostic::input)?;
    if let Some(VersionOrUrl::Url(_)) = requirement.version_or_url {
        let message = format!("the build requires `{}` by a URL, which cukiln.lock cannot pin", requirement.name);
        let help = "require it by its name; PIP_FIND_LINKS can name a folder with its wheel";
        return Err(Diagnostic::new(message).help(help).input());
    }
    Ok(requirement)
}

/// What a variant's build is known to need before any of the project's code has run.
///
/// The variant decides the torch. A warning names each of the project's requirements that asks for another.
pub(super) fn declared(
    build: &OwnBuild,
    tree: &SourceTree,
    spec: &VariantSpec,
    identity: &Identity,
) -> Result<(PackageRequest, Vec<Diagnostic>)> {
    let torch = format!("torch=={}.*", spec.torch);
    let mut requirements = BTreeSet::from_iter(strings(USUAL));
    // A backend would otherwise take whichever CMake this machine has.
    let folder = build.folder_in(Path::new(""));
    let is_near_top = |path: &PathBuf| path.ancestors().take(3).any(|above| above == folder);
    if tree.files.iter().any(|path| path.ends_with("CMakeLists.txt") && is_near_top(path)) {
        requirements.insert("cmake".to_owned());
    }
    let mut warnings = Vec::new();
    for text in build.requires.iter().chain(&build.wrap.requires) {
        let requirement = parse(text)?;
        if excludes(&requirement, &torch)? {
            let message = format!("the project's build requires `{text}`, and is given torch {}", spec.torch);
            warnings.push(Diagnostic::new(message).help("leave that variant out, unless the project works with it"));
        } else {
            requirements.insert(requirement.to_string());
        }
    }
    requirements.insert(torch);
    let request = PackageRequest {
        label: format!("torch-{}-{}", spec.torch, identity.backend_tag()),
        python: identity.python.unwrap_or(crate::capability::PythonVersion::OWN),
        requirements: requirements.into_iter().collect(),
        earlier: Vec::new(),
        index: spec.torch_index.clone().or_else(|| torch_index_from_environment(identity)),
    };
    Ok((request, warnings))
}

/// What the backend has asked for beyond the packages of `pin`, which was chosen for the request `first`.
pub(super) fn further(first: &PackageRequest, pin: &Pin, asked: &[String]) -> Result<Option<PackageRequest>> {
    let mut requirements = BTreeSet::new();
    for text in asked {
        let requirement = parse(text)?;
        if requirement.name.as_ref() != "torch" {
            requirements.insert(requirement.to_string());
        }
    }
    let requirements = Vec::from_iter(requirements);
    Ok((!requirements.is_empty()).then(|| PackageRequest {
        requirements,
        earlier: pin.packages.clone(),
        ..first.clone()
    }))
}
