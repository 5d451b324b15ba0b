//! A CUDA toolkit, discovered from its nvcc.

use super::inquiry::Inquiry;
use crate::capability::{CudaVersion, Toolkit};
use crate::error::{Diagnostic, Result};

/// What nvcc reads and runs.
const NVCC_FILES: [&str; 9] = [
    "bin/nvcc",
    "bin/nvcc.profile",
    "bin/cudafe++",
    "bin/ptxas",
    "bin/fatbinary",
    "bin/nvlink",
    "bin/tileiras",
    "nvvm/bin/cicc",
    "nvvm/libdevice/libdevice.10.bc",
];

/// Those files, in the toolkit at `home`.
pub(super) fn files_in(home: &str) -> Vec<String> {
    NVCC_FILES.map(|path| format!("{home}/{path}")).into()
}

/// A toolkit, as it describes itself.
pub(crate) struct CudaToolkit {
    /// The folder above `bin/nvcc`, as steps see it.
    pub home: String,
    /// Its version, and what it compiles for.
    pub toolkit: Toolkit,
    /// The full version of nvcc, such as `12.8.93`.
    pub release: String,
    /// What `nvcc --help` prints.
    pub help: String,
    pub(super) other_ptxas: Option<String>,
    /// The full version of the ptxas that is used, if there is one.
    pub ptxas_release: Option<String>,
}

/// `12.8.93` from "Cuda compilation tools, release 12.8, V12.8.93".
fn release_in(printed: &str) -> Option<&str> {
    printed.split_once(", V")?.1.split_whitespace().next()
}

impl CudaToolkit {
    pub(super) async fn discover(inquiry: &Inquiry<'_>, home: String, other_ptxas: Option<String>) -> Result<Self> {
        let mounts = inquiry.basis.mounts;
        let nvcc = format!("{home}/bin/nvcc");
        let printed = inquiry.ask(&nvcc, "--version").await?;
        let release = release_in(&printed).unwrap_or_default().to_owned();
        let Some(version) = CudaVersion::from_release(&release) else {
            let error = Diagnostic::new(format!("`{}` does not say its version", mounts.real(&nvcc).display()));
            return Err(error.detail(printed).help("check that it is NVIDIA's nvcc").input());
        };
        let help = inquiry.ask(&nvcc, "--help").await?;

        let ptxas = other_ptxas.clone().unwrap_or(format!("{home}/bin/ptxas"));
        let mut ptxas_release = None;
        if mounts.real(&ptxas).is_file() {
            let printed = inquiry.ask(&ptxas, "--version").await?;
            ptxas_release = Some(release_in(&printed).unwrap_or("unknown").to_owned());
        }
        Ok(Self { home, toolkit: Toolkit::from_help(version, &help), release, help, other_ptxas, ptxas_release })
    }

    /// The path of one of the programs in its `bin`, as steps see it.
    pub fn program(&self, name: &str) -> String {
        format!("{}/bin/{name}", self.home)
    }
}
