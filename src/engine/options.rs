//! What a caller asks of a build, and what it is told afterwards.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Serialize;

use crate::capability::{CudaVersion, TorchVersion};
use crate::config::Project;
use crate::error::Error;
use crate::manifest::Manifest;
use crate::nvcc::{CompileMode, Reuse, Strategy};
use crate::package::editable::PathFile;
use crate::plan::{Request, Skipped, VariantName};
use crate::run::{Count, RemoteOptions, TimedStep, Transferred};
use crate::toolchain::Access;

/// How to build. The default is a release of every variant into the project's `build` folder.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Which variants and GPUs.
    pub request: Request,
    /// What may be done to get a toolchain.
    pub access: Access,
    /// The output folder, in place of `build`.
    pub out: Option<PathBuf>,
    /// The cache's folder, in place of the usual one.
    pub cache: Option<PathBuf>,
    /// How many steps may run at once, in place of the number of CPUs.
    pub jobs: Option<usize>,
    /// The bytes that they may take together, in place of most of what is free.
    pub memory: Option<u64>,
    /// Build the other variants when one fails.
    pub keep_going: bool,
    /// One ordinary nvcc call for each file.
    pub plain: bool,
    /// Take no shortcut: run each of nvcc's steps on the files that nvcc would give it.
    pub no_slice: bool,
    /// Also compile each pass that took a shortcut the long way, and fail if the two differ.
    pub verify: bool,
    /// Build one variant, for the torch of `python` and this machine's GPUs.
    pub local: bool,
    /// The interpreter or environment of a local build, in place of the active one.
    pub python: Option<PathBuf>,
    /// Make that Python import the local build.
    pub editable: bool,
    /// Compile only the sources of these sections, without linking.
    pub sections: Vec<String>,
    /// Compile only these sources, without linking.
    pub sources: Vec<String>,
    /// Put line numbers into the device code.
    pub lineinfo: bool,
    /// Compile without optimisation, and with debug information.
    pub debug: bool,
    /// Flags for nvcc, after every section's own.
    pub cuda_flags: Vec<String>,
    /// A cache and workers that are shared with other machines.
    pub remote: RemoteOptions,
    /// Makes a local build one for pip to install.
    pub(crate) install: Option<Install>,
}

/// How the build for an installation differs from another local one.
///
/// Without a GPU it builds what the project declares.
#[derive(Clone, Debug, Default)]
pub(crate) struct Install {
    /// In place of the Python's own torch, which it may not have.
    pub torch: Option<TorchVersion>,
    /// That torch's toolkit, where it is not the usual one. `Some(None)` is the CPU.
    pub cuda: Option<Option<CudaVersion>>,
    /// Whether pip asked for an editable install.
    pub is_editable: bool,
}

impl Options {
    pub(crate) fn compile_mode(&self) -> CompileMode {
        let strategy = match self {
            Self { plain: true, .. } => Strategy::Plain,
            Self { no_slice: true, .. } => Strategy::LongWay,
            _ => Strategy::Shortcuts,
        };
        CompileMode { strategy, verify: self.verify }
    }

    pub(crate) fn out_folder(&self, project: &Project) -> PathBuf {
        self.out.clone().unwrap_or_else(|| project.root.join("build"))
    }
}

/// What one source of one variant took over from other compiles of its device code.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Reused {
    /// The variant that compiled it.
    pub variant: VariantName,
    /// Its path in the project.
    pub source: String,
    /// How many of its architectures were not optimised again.
    #[serde(flatten)]
    pub reuse: Reuse,
}

/// The time that one source took.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TimedSource {
    /// Its path in the project.
    pub source: String,
    /// Of all of its steps that ran, in all variants.
    pub seconds: f32,
}

/// What a build did.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// By kind of step. Every child process is counted under some `run`.
    pub steps: BTreeMap<String, Count>,
    /// What the cached steps took when they ran.
    pub seconds_saved: f32,
    /// What the compiles that ran took together.
    pub seconds_compiling: f32,
    /// An estimate of the part of that which went to parsing sources that include torch's heaviest headers.
    pub seconds_in_heavy_headers: f32,
    /// The bytes that came from and went to remote caches and executors.
    pub transferred: Transferred,
    /// The variants that are now in the output folder.
    pub built: Vec<VariantName>,
    /// The variants that `keep_going` went past.
    pub failed: Vec<VariantName>,
    /// What the plan left out.
    pub skipped: Vec<Skipped>,
    /// The sources for which another compile's optimised code was tried.
    pub reused: Vec<Reused>,
    /// How many device passes [`Options::verify`] found to be what the long way gives.
    pub verified: usize,
    /// Up to ten sources that were compiled, slowest first.
    pub slowest: Vec<TimedSource>,
    /// The longest chain of steps that ran, each of which read what the one before it wrote.
    pub critical_path: Vec<TimedStep>,
    /// The output folder.
    #[serde(skip)]
    pub out: PathBuf,
    /// The output folder's manifest, if anything was linked.
    #[serde(skip)]
    pub manifest: Option<Manifest>,
    /// The file that makes a Python find the editable install, if the build made one.
    #[serde(skip)]
    pub(crate) path_file: Option<PathFile>,
    /// The copy of a wrapped project, in which its sources were compiled.
    #[serde(skip)]
    pub(crate) project_copy: Option<PathBuf>,
    /// The failures that `keep_going` went past.
    #[serde(skip)]
    pub error: Option<Error>,
}
