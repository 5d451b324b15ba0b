//! The toolkit, the compiler and the Python that one variant's own build is given.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use crate::config::{Availability, Component, Platform, VariantSpec};
use crate::engine::Machine;
use crate::error::{Diagnostic, Result};
use crate::exec::{FetchedToolkit, ToolkitParts};
use crate::frontend::{Toolset, ToolsetSpec, toolchain_versions};
use crate::plan::Identity;
use crate::toolchain::{Access, ByRole, Need, Role, Supply, ToolchainStore, Tree, gcc_supply};

/// What a variant is built with, but for its Python packages. `named` are the libraries in `[link]`.
pub(super) fn supplies(
    spec: &VariantSpec,
    identity: &Identity,
    named: &[&Component],
    platform: Platform,
) -> Result<ByRole<Supply>> {
    let mut supplies = ByRole::from([
        (Role::Gcc, gcc_supply(spec, platform)?),
        (Role::Python, Supply::Fetched(Need::python(identity.python))),
    ]);
    let Some(cuda) = spec.cuda else { return Ok(supplies) };
    supplies.insert(Role::Cuda, Supply::installed_or(&spec.cuda_home, Need::Cuda(cuda)));
    for component in named.iter().filter(|component| !component.packages.is_empty() && spec.cuda_home.is_none()) {
        let name = component.name.clone();
        supplies.insert(Role::Component(name.clone()), Supply::Fetched(Need::Component { name, cuda }));
    }
    Ok(supplies)
}

/// A variant's tools, installed.
pub(crate) struct Tools {
    pub toolkit: FetchedToolkit,
    /// The `g++` that the variant names by its path, if it does.
    pub installed_compiler: Option<PathBuf>,
    /// The folder that holds `bin/python3`.
    pub python: PathBuf,
    pub toolset: Arc<Toolset>,
    /// The exact versions, for the manifest.
    pub versions: BTreeMap<String, String>,
}

impl Tools {
    pub async fn install(
        spec: &VariantSpec,
        identity: &Identity,
        named: &[&Component],
        store: &ToolchainStore,
        access: Access,
        machine: &Machine,
    ) -> Result<Self> {
        let mut trees = ByRole::new();
        for (role, supply) in supplies(spec, identity, named, Platform::native())? {
            let tree = match supply {
                Supply::Fetched(need) => store.install(&need).await?,
                Supply::Installed(path) => Tree { path, pin: None },
            };
            trees.insert(role, tree);
        }
        let (Some(version), Some(toolkit)) = (spec.cuda, trees.get(&Role::Cuda)) else {
            return Err(Diagnostic::new(format!("{} has no CUDA toolkit", identity.name)).input());
        };
        let toolset = Toolset::new(&machine.runner, &toolkit.path, &ToolsetSpec::of(identity), &trees).await?;
        let mut versions = toolchain_versions(identity, &trees)?;
        versions.extend(toolset.compilers.versions());

        let gcc = &trees[&Role::Gcc];
        let libraries = trees.iter().filter(|(role, _)| matches!(role, Role::Component(_)));
        let parts = ToolkitParts {
            version,
            toolkit: toolkit.clone(),
            libraries: libraries.map(|(_, tree)| tree.clone()).collect(),
            needs_cxx_runtime: named.iter().any(|component| component.supply == Availability::Named),
            gcc: gcc.pin.is_some().then(|| gcc.clone()),
        };
        Ok(Self {
            toolkit: parts.assemble(store, access, machine).await?,
            installed_compiler: gcc.pin.is_none().then(|| gcc.path.clone()),
            python: trees[&Role::Python].path.clone(),
            toolset,
            versions,
        })
    }
}
