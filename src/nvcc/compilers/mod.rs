//! An nvcc and a gcc as steps see them, and what they say about themselves.

mod cuda;
mod gcc;
mod inquiry;
mod of_invocation;
mod programs;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

pub(crate) use cuda::CudaToolkit;
pub(crate) use gcc::{HostCompiler, RELATIVE_PATHS};
use inquiry::{Inquiry, StepBasis};
use of_invocation::TOOLKIT_MOUNT;
pub(crate) use of_invocation::find_programs_and_set_ccbin;
pub(crate) use programs::{Gcc, Programs};

use super::huge_pages::HugePages;
use crate::error::Result;
use crate::run::{Mounts, Portability, Runner, Step};

/// The compilers of one variant, or of one call.
pub(crate) struct Compilers {
    /// What messages call them, such as the name of their variant.
    pub name: String,
    pub mounts: Arc<Mounts>,
    pub gcc: HostCompiler,
    /// A CPU variant has none.
    pub cuda: Option<CudaToolkit>,
    pub(super) environment: Vec<(String, String)>,
    pub(super) huge_pages: HugePages,
    /// The portability that their steps start with. A step whose key covers all of its programs may raise it.
    portability: Portability,
}

impl Compilers {
    /// Asks the programs what they are, and which files they are made of.
    pub async fn discover(runner: &Arc<Runner>, programs: Programs) -> Result<Arc<Self>> {
        let portability = programs.portability();
        let Programs { name, mounts, gcc, nvcc_home, other_ptxas, environment } = programs;
        let mounts = Arc::new(mounts);
        let inquiry = Inquiry {
            runner,
            basis: StepBasis { name: &name, mounts: &mounts, environment: &environment, portability },
        };
        let is_fetched_and_native = matches!(gcc, Gcc::Conda { is_cross: false, .. });
        let gcc = HostCompiler::discover(&inquiry, gcc).await?;
        // A project's installed gcc may be any wrapper, and a cross compiler cannot make a library for its own machine.
        let can_preload = is_fetched_and_native || mounts.is_callers && gcc.triple.starts_with(std::env::consts::ARCH);
        let cuda = match nvcc_home {
            Some(home) => Some(CudaToolkit::discover(&inquiry, home, other_ptxas).await?),
            None => None,
        };
        let mut compilers =
            Self { name, mounts, gcc, cuda, environment, huge_pages: HugePages::default(), portability };
        if can_preload {
            let gcc_step = |subject: &str, command, output: &str| compilers.step("query", subject, command, &[output]);
            compilers.huge_pages = HugePages::with_library(runner, &compilers.gcc.program, gcc_step).await?;
        }
        Ok(Arc::new(compilers))
    }

    /// Exact versions, by tool.
    pub fn versions(&self) -> BTreeMap<String, String> {
        let mut versions = BTreeMap::from([("gcc".to_owned(), self.gcc.version.clone())]);
        if let Some(cuda) = &self.cuda {
            versions.insert("nvcc".to_owned(), cuda.release.clone());
            versions.extend(cuda.ptxas_release.clone().map(|release| ("ptxas".to_owned(), release)));
        }
        versions
    }

    /// A step of theirs with nothing but a command.
    pub fn step(&self, kind: &'static str, subject: &str, command: Vec<String>, outputs: &[&str]) -> Step {
        let Self { name, mounts, environment, portability, .. } = self;
        let mut step =
            StepBasis { name, mounts, environment, portability: *portability }.step(kind, subject, command, outputs);
        if step.action.command[0] == self.gcc.program {
            step.action.tools = self.gcc.files.clone();
        }
        step
    }

    /// A path in a caller's toolkit, under a name that is the same on every machine. Any other path stays as it is.
    ///
    /// The preprocessor is still given the real paths, which `__FILE__` shows.
    pub(super) fn through_mount(&self, path: &str) -> String {
        self.mounts.seen(TOOLKIT_MOUNT, Path::new(path))
    }

    /// The ptxas of another toolkit, if one replaces nvcc's own.
    pub fn other_ptxas(&self) -> Option<&str> {
        self.cuda.as_ref()?.other_ptxas.as_deref()
    }

    /// Every file that one whole nvcc call depends on.
    pub fn nvcc_files(&self) -> Vec<String> {
        self.cuda.iter().flat_map(|cuda| cuda::files_in(&cuda.home)).chain(self.gcc.files.clone()).collect()
    }
}
