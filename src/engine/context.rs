//! Gets the toolchains of a planned build, and plans again by what they report.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use futures::future::try_join_all;

use super::machine::Machine;
use super::planned::PlannedBuild;
use crate::config::Platform;
use crate::error::Result;
use crate::frontend::{ProjectSource, Toolset, ToolsetSpec, toolchain_versions};
use crate::plan::{VariantName, VariantPlan};
use crate::run::Runner;
use crate::toolchain::{self, Access, ByRole, Supply, ToolchainStore, Tree};

/// A planned build with its tools at hand.
pub(crate) struct BuildContext {
    pub planned: PlannedBuild,
    pub runner: Arc<Runner>,
    /// Each variant's compilers. A noarch variant has none.
    pub toolsets: BTreeMap<VariantName, Arc<Toolset>>,
    /// The exact versions of those tools, for the manifest.
    pub versions: BTreeMap<VariantName, BTreeMap<String, String>>,
    /// The toolchains of each variant of the plan, in its order.
    toolchains: Vec<ByRole<Tree>>,
    /// Holding the store open keeps `cukiln cache clear` from removing the toolchains.
    _store: Option<ToolchainStore>,
}

/// What one variant is built with.
struct Supplies {
    platform: Platform,
    by_role: ByRole<Supply>,
}

/// Installs what some variants need, each once, and gives the toolchains of each.
async fn install(store: &ToolchainStore, variants: Vec<Supplies>) -> Result<Vec<ByRole<Tree>>> {
    let mut installs = BTreeMap::new();
    for Supplies { platform, by_role } in &variants {
        for need in toolchain::needs(by_role.values()) {
            installs.entry(need.name(*platform)).or_insert_with(|| store.install_for(need, *platform));
        }
    }
    let names: Vec<_> = installs.keys().cloned().collect();
    let installed: BTreeMap<_, _> = names.into_iter().zip(try_join_all(installs.into_values()).await?).collect();
    let trees = |Supplies { platform, by_role }: &Supplies| {
        let tree = |supply: &Supply| match supply {
            Supply::Installed(path) => Tree { path: path.clone(), pin: None },
            Supply::Fetched(need) => installed[&need.name(*platform)].clone(),
        };
        by_role.iter().map(|(role, supply)| (role.clone(), tree(supply))).collect()
    };
    Ok(variants.iter().map(trees).collect())
}

impl BuildContext {
    /// Installs the toolchains, and adds new pins to `cukiln.lock`.
    pub async fn open(planned: PlannedBuild, access: Access, machine: &Machine) -> Result<Self> {
        let project = &planned.project;
        let store = ToolchainStore::for_variants_of(project, access, &machine.processes, &machine.events)?;
        let mut supplies = Vec::new();
        for variant in &planned.plan.variants {
            let platform = variant.identity.platform();
            let by_role = store.supplies(project, variant, platform, &planned.reach.components).await?;
            supplies.push(Supplies { platform, by_role });
        }
        let toolchains = install(&store, supplies).await?;
        store.save_or_warn();
        Ok(Self { _store: Some(store), ..Self::with_toolchains(planned, machine, toolchains).await? })
    }

    /// `toolchains` holds those of each variant of the plan, in its order.
    pub async fn with_toolchains(
        mut planned: PlannedBuild,
        machine: &Machine,
        toolchains: Vec<ByRole<Tree>>,
    ) -> Result<Self> {
        let runner = machine.runner.clone();
        let mut toolsets = BTreeMap::new();
        let mut versions = BTreeMap::new();
        let mut toolkits = BTreeMap::new();
        for (variant, toolchains) in planned.plan.variants.iter().zip(&toolchains) {
            if toolchains.is_empty() {
                continue;
            }
            let name = &variant.identity.name;
            let mut own_versions = toolchain_versions(&variant.identity, toolchains)?;
            let toolset =
                Toolset::new(&runner, &planned.project.root, &ToolsetSpec::of(&variant.identity), toolchains).await?;
            own_versions.extend(toolset.compilers.versions());
            versions.insert(name.clone(), own_versions);
            if let Some(cuda) = &toolset.compilers.cuda {
                toolkits.insert(name.clone(), cuda.toolkit.clone());
            }
            toolsets.insert(name.clone(), toolset);
        }
        planned.resolve(&toolkits, &machine.events)?;
        Ok(Self { planned, runner, toolsets, versions, toolchains, _store: None })
    }

    /// The files that a variant compiles.
    pub fn sources_of(&self, variant: &VariantPlan) -> Result<Vec<Arc<ProjectSource>>> {
        let Some(toolset) = self.toolsets.get(&variant.identity.name) else { return Ok(Vec::new()) };
        ProjectSource::all(self.planned.source_specs(variant), toolset)
    }

    /// Makes all later compiles read the project's files from a copy in `folder`.
    pub async fn compile_in(&mut self, folder: &Path) -> Result<()> {
        for (variant, toolchains) in self.planned.plan.variants.iter().zip(&self.toolchains) {
            if let Some(toolset) = self.toolsets.get_mut(&variant.identity.name) {
                *toolset = Toolset::new(&self.runner, folder, &ToolsetSpec::of(&variant.identity), toolchains).await?;
            }
        }
        Ok(())
    }

    /// The files that each variant compiles, in the plan's order.
    pub fn sources(&self) -> Result<Vec<Vec<Arc<ProjectSource>>>> {
        self.planned.plan.variants.iter().map(|variant| self.sources_of(variant)).collect()
    }
}
