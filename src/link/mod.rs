//! Links a variant's objects into a library that loads on manylinux_2_28.

mod device;
mod host;
mod libraries;
mod manylinux;
mod optimisation;
mod size;
mod stand_in;

use std::sync::Arc;

pub(crate) use device::Objects;
pub(crate) use host::unused_library;
pub(crate) use libraries::{DEVICE_RUNTIME, LinkLibraries, LinkSpec, SharedLibrary, cuda_libraries, shared_runtime};
pub(crate) use manylinux::portable_runtime;

use crate::error::Result;
use crate::event::Event;
use crate::frontend::{ProjectSource, Toolset};
use crate::run::{Blob, NodeContext};

/// A linked library, with what went into it.
pub(crate) struct Link {
    pub library: Blob,
    pub objects: Objects,
    pub libraries: LinkLibraries,
}

/// Links a library's objects, which are in the order of its sources.
pub(crate) async fn link(
    context: &NodeContext,
    toolset: &Toolset,
    sources: &[Arc<ProjectSource>],
    objects: Vec<Blob>,
    spec: &LinkSpec,
) -> Result<Link> {
    if let Some(warning) = size::warning(context.cache(), &toolset.compilers.name, sources, &objects)? {
        context.tell(Event::Warning(warning));
    }
    let mut libraries = LinkLibraries::gather(spec, toolset, context.cache())?;
    let mut objects = device::device_link(context, sources, objects, &libraries.relocatable_archives()).await?;
    if toolset.platform.is_cross() {
        libraries.make_stand_ins(context, &toolset.compilers).await?;
    }
    let mut output = host::link(context, toolset, sources, &objects.blobs, &libraries).await?;
    let archives = libraries.relocatable_archives();
    if let Some(further) = device::link_archives_alone(context, sources, &archives, output.file(host::LIBRARY)?).await?
    {
        objects.blobs.push(further);
        output = host::link(context, toolset, sources, &objects.blobs, &libraries).await?;
    }
    let library = host::finish(context, toolset, &libraries, &output)?;
    Ok(Link { library, objects, libraries })
}
