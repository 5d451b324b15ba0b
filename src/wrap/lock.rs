//! `cukiln lock` for a wrapped project.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::backend::{Backend, Target};
use super::packages;
use super::tools::{Tools, supplies};
use crate::config::{Component, LinkSettings, OwnBuild, Platform, Project, System, VariantSpec};
use crate::engine::{Machine, Options};
use crate::error::{ErrorKind, Result};
use crate::event::Events;
use crate::exec::usual_components;
use crate::plan::{self, Identity, VariantPlan};
use crate::process::Processes;
use crate::toolchain::{self, Need, Pin, ToolchainStore};

/// What a variant's backend requires beyond the declared packages. For another system, it is asked on this one.
async fn backend_requirements(
    variant: &VariantPlan,
    spec: &VariantSpec,
    named: &[&Component],
    options: &Options,
    backend: &Backend<'_>,
) -> Result<Vec<String>> {
    let spec = VariantSpec { system: System::host(), ..spec.clone() };
    let identity = Identity::of_own_build(&spec);
    let tools = Tools::install(&spec, &identity, named, backend.store, options.access, backend.machine).await?;
    backend.copy_project()?;
    let images = variant.sections.first().map(|section| &section.images);
    let target = Target { identity: &identity, tools: &tools, images, recorder: None };
    Ok(backend.install_packages(&spec, target).await?.1.asked)
}

/// Pins what the requested variants are built with, each for a machine of its own system.
///
/// Asking the backend installs all that a build needs but patchelf, which `fetch` adds.
pub(crate) async fn lock(
    project: &Project,
    own: &OwnBuild,
    options: &Options,
    fetch: bool,
    processes: &Arc<Processes>,
    events: &Events,
) -> Result<Vec<Pin>> {
    let project = &project.for_locking(options.access.update)?;
    super::build::check_options(project, options)?;
    let plan = plan::plan(project, &options.request, &BTreeMap::new())?;
    let store = ToolchainStore::for_variants_of(project, options.access, processes, events)?;
    let machine = Machine::open(options, processes, events)?;
    let backend = Backend::open(own, options, &store, &machine)?;
    let named: Vec<_> = project.links().flat_map(LinkSettings::components).collect();
    let mut pins = BTreeMap::new();
    for variant in &plan.variants {
        let (identity, Some(spec)) = (&variant.identity, &variant.spec) else { continue };
        let platform = Platform::native_to(spec.system);
        let mut pin = async |need: &Need| {
            let pin = store.pin(need, platform).await?;
            pins.insert(pin.name.clone(), pin.clone());
            Ok::<_, crate::Error>(pin)
        };
        for need in
            toolchain::needs(supplies(spec, identity, &named, platform)?.values()).into_iter().chain([&Need::Patchelf])
        {
            pin(need).await?;
        }
        for need in spec.cuda.filter(|_| spec.cuda_home.is_none()).into_iter().flat_map(usual_components) {
            // A build goes without one that the channel lacks for its toolkit.
            pin(&need)
                .await
                .map(drop)
                .or_else(|error| if error.kind == ErrorKind::Input { Ok(()) } else { Err(error) })?;
        }
        let (request, _) = packages::declared(own, &backend.tree, spec, identity)?;
        let declared = pin(&Need::Packages(request.clone())).await?;
        let asked = backend_requirements(variant, spec, &named, options, &backend).await?;
        if let Some(further) = packages::further(&request, &declared, &asked)? {
            pin(&Need::Packages(further)).await?;
        }
    }
    if fetch {
        store.install(&Need::Patchelf).await?;
    }
    store.save()?;
    machine.finish().await?;
    Ok(pins.into_values().collect())
}
