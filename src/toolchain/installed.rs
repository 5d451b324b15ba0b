//! Finds the Python, the torch and the toolkit that a machine already has.

use std::path::{Path, PathBuf};
use std::process::Command;

use which::which;

use crate::capability::{CudaVersion, PythonVersion};
use crate::config::Platform;
use crate::error::{Diagnostic, Result};
use crate::process::Processes;
use crate::util::env;

/// A Python environment.
#[derive(Clone, Debug, serde::Deserialize)]
pub struct Python {
    /// Its interpreter.
    pub executable: PathBuf,
    /// Where it installs packages.
    pub site_packages: PathBuf,
    pub version: PythonVersion,
    /// The folder of its torch.
    pub torch: Option<PathBuf>,
}

impl Python {
    /// Asks the given interpreter or environment, or else the active one. Torch is found without importing it.
    pub fn find(given: Option<&Path>, processes: &Processes) -> Result<Self> {
        let help = "activate an environment that has torch, or name its interpreter with `--python`";
        let inside = |prefix: &Path| Some(prefix.join("bin/python")).filter(|path| path.is_file());
        let active = || ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().find_map(|name| inside(Path::new(&env(name)?)));
        let python = given
            .map(|path| inside(path).unwrap_or(path.to_owned()))
            .or_else(active)
            .or_else(|| which("python3").ok())
            .or_else(|| which("python").ok());
        let python = python.ok_or_else(|| Diagnostic::new("there is no Python on PATH").help(help).input())?;
        let unusable = |detail: String| {
            Diagnostic::new(format!("cannot ask `{}` for its torch", python.display()))
                .detail(detail)
                .help(help)
                .input()
        };
        let mut command = Command::new(&python);
        command.arg("-c").arg(include_str!("find_torch.py"));
        let finished = processes.run("python", &mut command).map_err(|error| unusable(error.to_string()))?;
        let answer = finished.stdout.lines().last().unwrap_or_default();
        serde_json::from_str(answer).map_err(|_| unusable(finished.stderr))
    }
}

/// The version of the toolkit in a folder, by its runtime's header.
fn toolkit_version(home: &Path) -> Option<CudaVersion> {
    let header = super::toolkit_folders(home, "include", Platform::native())
        .into_iter()
        .find_map(|folder| fs_err::read_to_string(folder.join("cuda_runtime_api.h")).ok())?;
    let value = header.lines().find_map(|line| line.strip_prefix("#define CUDART_VERSION"))?;
    let number: u32 = value.trim().parse().ok()?;
    if !home.join("bin/nvcc").is_file() {
        return None;
    }
    // 12080 is 12.8.
    Some(CudaVersion::new(number / 1000, number % 1000 / 10))
}

/// The headers that torch's or a kernel's may include, and that a toolkit made of single packages may lack.
const EXPECTED_HEADERS: [&str; 6] = ["cublas_v2.h", "curand.h", "cusolverDn.h", "cusparse.h", "nvrtc.h", "nv/target"];

/// A header that every fetched toolkit has, and that an installed one lacks.
pub fn missing_header(home: &Path) -> Option<&'static str> {
    let folders = super::toolkit_folders(home, "include", Platform::native());
    let is_there = |name: &str| {
        folders
            .first()
            .is_some_and(|folder| [folder.join(name), folder.join("cccl").join(name)].iter().any(|path| path.is_file()))
    };
    EXPECTED_HEADERS.into_iter().find(|name| !is_there(name))
}

/// The toolkit whose `bin/nvcc` is the one on `PATH`.
fn home_on_path() -> Option<PathBuf> {
    let nvcc = fs_err::canonicalize(which("nvcc").ok()?).ok()?;
    Some(nvcc.parent()?.parent()?.to_owned())
}

/// The installed toolkits that `CUDA_HOME`, `CUDA_PATH`, `PATH` and `/usr/local` lead to.
pub fn installed_toolkits() -> Vec<(CudaVersion, PathBuf)> {
    let named = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(env).map(PathBuf::from);
    let entries = fs_err::read_dir("/usr/local").into_iter().flatten().flatten();
    let local =
        entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("cuda")).map(|entry| entry.path());
    let mut found = Vec::new();
    for home in named.chain(home_on_path()).chain(local) {
        let Ok(home) = fs_err::canonicalize(home) else { continue };
        let Some(version) = toolkit_version(&home) else { continue };
        let toolkit = (version, home);
        if !found.contains(&toolkit) {
            found.push(toolkit);
        }
    }
    found
}
