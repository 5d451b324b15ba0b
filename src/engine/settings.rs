//! The settings that a command's options imply. For example, `--local` chooses both the variant and a fixed id for the
//! ops.

use std::path::PathBuf;

use super::Options;
use crate::nvcc::CompileMode;

/// Who says which variants there are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum VariantSource {
    Project,
    /// There is one: for this machine's GPUs, and the framework in the given Python or else the active one.
    Python(Option<PathBuf>),
}

/// Where the id in the ops' name comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum IdSource {
    /// The id is the sources' hash, so two versions of a project can be loaded side by side.
    SourcesHash,
    /// The id never changes, so editing a kernel does not recompile the C++ binding.
    Fixed,
}

/// How a build is made.
#[derive(Clone, Debug)]
pub(crate) struct BuildSettings {
    pub variants: VariantSource,
    pub id: IdSource,
    pub mode: CompileMode,
    /// Without optimisation, and with debug information.
    pub debug: bool,
}

impl BuildSettings {
    pub fn of(options: &Options) -> Self {
        Self {
            variants: if options.local {
                VariantSource::Python(options.python.clone())
            } else {
                VariantSource::Project
            },
            id: if options.local && options.install.as_ref().is_none_or(|install| install.is_editable) {
                IdSource::Fixed
            } else {
                IdSource::SourcesHash
            },
            mode: options.compile_mode(),
            debug: options.debug,
        }
    }

    /// Whether a build with these settings can be a release.
    pub fn allow_release(&self) -> bool {
        self.variants == VariantSource::Project && self.id == IdSource::SourcesHash && !self.debug
    }
}
