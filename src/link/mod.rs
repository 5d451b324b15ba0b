//! Links a variant's objects into a library that loads on manylinux_2_28.

mod device;
mod host;
mod libraries;
mod manylinux;
mod size;
mod stand_in;

use std::sync::Arc;

pub(crate) use device::Objects;
pub(crate) use host::unused_library;
pub(crate) use libraries::{LinkLibraries, LinkTarget, SharedLibrary};

use crate::error::Result;
use crate::event::Event;
use crate::frontend::Toolset;
use crate::nvcc::TranslationUnit;
use crate::run::{Blob, NodeContext};

/// A linked library, with what went into it.
pub(crate) struct Link {
    pub library: Blob,
    pub objects: Objects,
    pub libraries: LinkLibraries,
}

/// Links a library's objects, which are in the order of its units.
pub(crate) async fn link(
    context: &NodeContext,
    toolset: &Toolset,
    units: &[Arc<TranslationUnit>],
    objects: Vec<Blob>,
    target: &LinkTarget,
) -> Result<Link> {
    if let Some(warning) = size::warning(context.cache(), &toolset.compilers.variant, units, &objects)? {
        context.tell(Event::Warning(warning));
    }
    let objects = device::device_link(context, units, objects).await?;
    let mut libraries = LinkLibraries::gather(target, &toolset.compilers, context.cache())?;
    if toolset.compilers.platform.is_cross() {
        libraries.make_stand_ins(context, &toolset.compilers).await?;
    }
    let library = host::link(context, toolset, units, &objects.blobs, &libraries).await?;
    Ok(Link { library, objects, libraries })
}
