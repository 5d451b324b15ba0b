//! Where compilers lie, before anything has been asked of them.

use crate::run::{Mounts, Portability};

/// Where a gcc lies, as steps see it.
pub(crate) enum Gcc {
    /// The folder of conda-forge's packages, whose layout is known.
    Conda {
        folder: String,
        /// The name of its target in its paths.
        triple: String,
        is_cross: bool,
    },
    /// The absolute path of any other, which is asked for its layout.
    Installed(String),
}

/// All that compilers are discovered from.
pub(crate) struct Programs {
    /// What messages are to call them.
    pub name: String,
    pub mounts: Mounts,
    pub gcc: Gcc,
    /// The folder above `bin/nvcc`, as steps see it.
    pub nvcc_home: Option<String>,
    /// A ptxas that replaces nvcc's own.
    pub other_ptxas: Option<String>,
    /// The variables that each of their steps gets, and is keyed by.
    pub environment: Vec<(String, String)>,
}

impl Programs {
    /// An installed gcc or nvcc may be a wrapper, and links what its machine has. So no key says what it will do elsewhere.
    pub(super) fn portability(&self) -> Portability {
        let has_installed_nvcc = self.nvcc_home.as_ref().is_some_and(|home| self.mounts.may_change(home));
        if has_installed_nvcc || matches!(self.gcc, Gcc::Installed(_)) {
            Portability::Nothing
        } else {
            Portability::Outputs
        }
    }
}
