//! The variables that lead a build to the shims, and to a fetched toolkit.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::protocol::SOCKET;
use super::shim::{PROGRAM, Shims};
use super::toolkit::FetchedToolkit;
use crate::error::{Diagnostic, Result};
use crate::run::PROGRAM_PATH;

/// The variables that name a toolkit's folder.
const HOMES: [&str; 2] = ["CUDA_HOME", "CUDA_PATH"];
/// Further names for it, which only a fetched toolkit replaces. CMake and meson take libraries from there.
const LIBRARY_HOMES: [&str; 2] = ["CUDAToolkit_ROOT", "CUDA_ROOT"];
/// The variables that name nvcc itself.
const COMPILERS: [&str; 3] = ["CUDACXX", "NVCC", "PYTORCH_NVCC"];
/// Where NVIDIA's installer puts the toolkit.
const USUAL_HOME: &str = "/usr/local/cuda";
const CMAKE_LAUNCHER: &str = "CMAKE_CUDA_COMPILER_LAUNCHER";

/// What the command's environment has in place of this process's. `None` removes a variable.
#[derive(Default)]
pub(crate) struct Environment(BTreeMap<String, Option<OsString>>);

impl Environment {
    /// A variable as the command will get it, unless it is empty.
    pub fn get(&self, name: &str) -> Option<OsString> {
        self.0.get(name).cloned().unwrap_or_else(|| std::env::var_os(name)).filter(|value| !value.is_empty())
    }

    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.0.insert(name.to_owned(), Some(value.into()));
    }

    pub fn remove(&mut self, name: &str) {
        self.0.insert(name.to_owned(), None);
    }

    pub fn apply_to(&self, command: &mut Command) {
        for (name, value) in &self.0 {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
    }

    fn path(&self) -> Vec<PathBuf> {
        std::env::split_paths(&self.get("PATH").unwrap_or(PROGRAM_PATH.into())).collect()
    }

    pub fn insert_in_path(&mut self, at: usize, folder: PathBuf) -> Result<()> {
        let message = format!("`{}` has a `:`, and so cannot be put on PATH", folder.display());
        let mut folders = self.path();
        folders.insert(at, folder);
        let refusal = |_| Diagnostic::new(message).help("choose another folder with CUKILN_TOOLCHAIN_DIR").input();
        self.set("PATH", std::env::join_paths(folders).map_err(refusal)?);
        Ok(())
    }

    /// The nvcc of the toolkit that a variable names, or else of the usual one.
    fn nvcc_in_a_home(&self) -> Option<PathBuf> {
        let homes = HOMES.iter().filter_map(|name| self.get(name)).chain([USUAL_HOME.into()]);
        homes.map(|home| Path::new(&home).join("bin/nvcc")).find(|nvcc| nvcc.is_file())
    }

    /// The program that the name `nvcc` stands for.
    pub fn find_nvcc(&self) -> Option<PathBuf> {
        which::which_in("nvcc", self.get("PATH"), ".").ok().or_else(|| self.nvcc_in_a_home())
    }

    /// Makes a fetched toolkit the only one that the build finds.
    pub fn use_toolkit(&mut self, fetched: &FetchedToolkit) -> Result<()> {
        for name in HOMES.into_iter().chain(LIBRARY_HOMES) {
            self.set(name, &fetched.home);
        }
        for name in COMPILERS {
            if name == "CUDACXX" || self.get(name).is_some() {
                self.set(name, fetched.home.join("bin/nvcc"));
            }
        }
        if let Some(bin) = &fetched.gcc_programs {
            self.set("CC", bin.join("gcc"));
            self.set("CXX", bin.join("g++"));
            self.insert_in_path(0, bin.clone())?;
        }
        // nvcc would take the `gcc` on PATH, whichever compiler the rest of the build has.
        let host = self.get("CXX").and_then(|name| which::which_in(name, self.get("PATH"), ".").ok());
        for name in ["NVCC_CCBIN", "CUDAHOSTCXX"] {
            if let Some(host) = host.as_ref().filter(|_| self.get(name).is_none()) {
                self.set(name, host);
            }
        }
        self.insert_in_path(0, fetched.home.join("bin"))
    }

    /// Puts a shim in each place where the build would find an nvcc.
    pub fn lead_to_shims(&mut self, shims: &Shims) -> Result<()> {
        // Many builds fall back on the usual home where its variable is unset, as in `CUDA_PATH ?= /usr/local/cuda`.
        let real = |path: Option<PathBuf>| path?.canonicalize().ok();
        let usual = real(Some(Path::new(USUAL_HOME).join("bin/nvcc")));
        if usual.is_some() && real(self.find_nvcc()) == usual && real(self.nvcc_in_a_home()) == usual {
            for name in HOMES {
                self.set(name, self.get(name).unwrap_or(USUAL_HOME.into()));
            }
        }
        for name in COMPILERS {
            let found = self.get(name).and_then(|value| which::which_in(value, self.get("PATH"), ".").ok());
            if let Some(nvcc) = found.filter(|program| program.ends_with("nvcc")) {
                self.set(name, shims.for_nvcc(&nvcc)?.nvcc());
            }
        }
        if let Some(nvcc) = self.find_nvcc() {
            let folders = self.path();
            let at = folders.iter().position(|folder| folder.join("nvcc").is_file()).unwrap_or(folders.len());
            self.insert_in_path(at, shims.for_nvcc(&nvcc)?.home.join("bin"))?;
        }
        for name in HOMES {
            let nvcc = self.get(name).map(|home| Path::new(&home).join("bin/nvcc"));
            if let Some(nvcc) = nvcc.filter(|nvcc| nvcc.is_file()) {
                self.set(name, shims.for_nvcc(&nvcc)?.home);
            }
        }
        // This reaches a compiler that CMake is given by its path, too.
        if self.get(CMAKE_LAUNCHER).is_none() {
            self.set(CMAKE_LAUNCHER, shims.launcher()?);
        }
        Ok(())
    }

    pub fn name_server(&mut self, socket: &Path) -> Result<()> {
        self.set(SOCKET, socket);
        self.set(PROGRAM, std::env::current_exe()?);
        Ok(())
    }
}
