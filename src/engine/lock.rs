//! `cukiln lock`.

use std::sync::Arc;

use crate::config::{Platform, Project, System};
use crate::error::Result;
use crate::event::Events;
use crate::plan::{self, Request};
use crate::process::Processes;
use crate::sources::{self, generated};
use crate::toolchain::{self, Access, Need, Pin, ToolchainStore};

/// Pins the toolchains of the requested variants in `cukiln.lock`: for a machine of each one's own system, or with
/// [`Request::cross`] for this one. With `fetch`, it also installs those that this machine can run.
pub async fn lock(
    project: &Project,
    request: &Request,
    access: Access,
    fetch: bool,
    processes: &Arc<Processes>,
    events: &Events,
) -> Result<Vec<Pin>> {
    let project = &project.for_locking(access.update)?;
    let store = ToolchainStore::for_variants_of(project, access, processes, events)?;
    let reach = sources::native_files(project)?;
    let mut pins = Vec::new();
    let mut keep = async |pin: Pin, need: &Need, platform: Platform| {
        if fetch && platform.host == System::host() {
            store.install_for(need, platform).await?;
        }
        if !pins.contains(&pin) {
            pins.push(pin);
        }
        Ok::<_, crate::Error>(())
    };
    for variant in plan::select(project, request)?.variants {
        let Some(system) = variant.identity.system else { continue };
        let platform = if request.cross { Platform::for_target(system) } else { Platform::native_to(system) };
        let supplies = store.supplies(project, &variant, platform, &reach.components).await?;
        let mut needs = toolchain::needs(supplies.values());
        // Nix's sandbox also needs a shell for nvcc.
        if variant.identity.cuda.is_some() {
            needs.push(&Need::Shell);
        }
        for need in needs {
            let pin = store.pin(need, platform).await?;
            if let Need::Torch { .. } = need {
                store.check_framework(&pin, &variant.identity)?;
            }
            keep(pin, need, platform).await?;
        }
    }
    if generated::needs_python(project) {
        let pin = store.pin(&Need::Python, Platform::native()).await?;
        keep(pin, &Need::Python, Platform::native()).await?;
    }
    store.save()?;
    Ok(pins)
}
