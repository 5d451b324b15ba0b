//! Kernels that a source's host code relies on, and that its device code lacks.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::capability::Kind;
use crate::error::Diagnostic;
use crate::fatbin::{Image, demangle, registered_kernels, unregistered_kernels};
use crate::frontend::ProjectSource;
use crate::util::{count, listed};

/// The missing kernels of one source, by their names in C++.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct MissingKernels {
    /// Registered with the CUDA runtime, and in none of the images.
    registered: BTreeSet<String>,
    /// Launched, though the device pass that wrote the launch stubs never instantiated them.
    unregistered: BTreeSet<String>,
}

/// The kernels that an object's host code relies on.
#[derive(Default)]
pub(super) struct HostKernels {
    /// Those that it registers with the CUDA runtime, by their mangled names.
    pub registered: Vec<String>,
    unregistered: BTreeSet<String>,
}

impl HostKernels {
    pub fn read(object: &[u8]) -> Result<Self, String> {
        let registered = registered_kernels(object)?.into_iter().collect();
        Ok(Self { registered, unregistered: unregistered_kernels(object)?.into_iter().collect() })
    }

    /// Holds them against the images that the library has for the object.
    pub fn missing_from(self, images: &[Image]) -> MissingKernels {
        if images.is_empty() {
            return MissingKernels::default();
        }
        // LTO IR lists no kernels, and its link drops those that no host code launches.
        if images.iter().any(|image| image.kind == Kind::LtoIr) {
            return MissingKernels { registered: BTreeSet::new(), unregistered: self.unregistered };
        }
        let shipped: BTreeSet<_> = images.iter().flat_map(|image| &image.code).map(|kernel| &kernel.name).collect();
        let missing = self.registered.iter().filter(|name| !shipped.contains(name));
        MissingKernels { registered: missing.map(|name| demangle(name)).collect(), unregistered: self.unregistered }
    }
}

impl MissingKernels {
    /// Whether only `--gpu` may be to blame, by leaving out the architectures for which the source has these kernels.
    pub fn may_be_narrowed_away(&self, source: &ProjectSource) -> bool {
        self.registered.is_empty() && source.spec.images != source.spec.release_images
    }

    pub fn finding(&self, source: &ProjectSource) -> Option<Diagnostic> {
        let names: Vec<_> = self.registered.union(&self.unregistered).cloned().collect();
        let message = format!(
            "the host code of {} in {} relies on {} that it has no device code for",
            source.spec.path,
            source.variant(),
            count(names.len(), "kernel")
        );
        let help = "host code must launch the same kernels whether or not `__CUDA_ARCH__` is defined; if it does, \
                    look for a wrapper around a compiler";
        (!names.is_empty()).then(|| Diagnostic::new(message).detail(listed(names)).help(help))
    }
}
