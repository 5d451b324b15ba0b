//! The scripts by which a build reaches cukiln in place of nvcc.
//!
//! CMake stores their paths. So they outlast the command, and start the real nvcc if cukiln has gone.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::config::Platform;
use crate::digest::Digest;
use crate::error::{Diagnostic, Result};
use crate::run::DiskStore;
use crate::toolchain::{ToolchainStore, toolkit_folders};
use crate::util::{at_path, link_if_free};

/// The variable that holds the path of the running `cukiln exec`, which the scripts prefer to the one that wrote them.
pub(super) const PROGRAM: &str = "CUKILN_EXEC_PROGRAM";
/// The link in a shim's home that leads to the real nvcc.
const REAL_NVCC: &str = "real-nvcc";

const VERSION_HEADER: &str = "cuda_runtime_api.h";
/// What builds look for in `CUDA_HOME`, beside `bin`.
const TOOLKIT_ENTRIES: [&str; 8] =
    ["include", "lib", "lib64", "targets", "nvvm", "extras", "version.json", "version.txt"];
/// What they look for beside nvcc. A conda environment's `bin` has much else, such as its Python, that must not move.
const TOOLKIT_PROGRAMS: [&str; 11] = [
    "bin2c",
    "crt",
    "cu++filt",
    "cudafe++",
    "cuobjdump",
    "fatbinary",
    "nvdisasm",
    "nvlink",
    "nvprune",
    "ptxas",
    "tileiras",
];

/// A folder that looks like a toolkit, and whose `bin/nvcc` is a script.
pub(super) struct Shim {
    pub home: PathBuf,
    pub real_nvcc: PathBuf,
}

/// The folder above a program's own.
fn home_of(program: &Path) -> &Path {
    program.ancestors().nth(2).unwrap_or(program)
}

impl Shim {
    /// The shim whose nvcc a program is, if it is one.
    pub fn of_program(program: &Path) -> Option<Self> {
        let home = home_of(program).to_owned();
        Some(Self { real_nvcc: std::fs::read_link(home.join(REAL_NVCC)).ok()?, home })
    }

    pub fn real_home(&self) -> &Path {
        home_of(&self.real_nvcc)
    }

    /// Whether the toolkit is spread over `/usr`, as Debian's is.
    ///
    /// Such a shim has no `include`. gcc searches `/usr/include` by itself, and fails if `-isystem` names it.
    pub fn is_of_system(&self) -> bool {
        self.real_home() == Path::new("/usr")
    }

    pub fn nvcc(&self) -> PathBuf {
        self.home.join("bin/nvcc")
    }
}

/// A path as one word of a shell script.
fn quoted(path: &Path) -> Result<String> {
    let word = path.to_str().and_then(|text| shlex::try_quote(text).ok());
    let refusal =
        || Diagnostic::new(format!("`{}` is not UTF-8 text", path.display())).help("rename its folder").input();
    Ok(word.ok_or_else(refusal)?.into_owned())
}

/// Writes a script unless it is there already. It is closed before it gets its name, since an open file cannot be run.
fn write_script(path: &Path, text: &str) -> io::Result<()> {
    if fs_err::read_to_string(path).is_ok_and(|old| old == text) {
        return Ok(());
    }
    let folder = path.parent().unwrap_or(path);
    let mut builder = tempfile::Builder::new();
    let mut file =
        builder.permissions(PermissionsExt::from_mode(0o755)).tempfile_in(folder).map_err(at_path(folder))?;
    file.write_all(text.as_bytes())?;
    file.into_temp_path().persist(path).map_err(|failure| at_path(path)(failure.error))
}

/// One user's folder of shims.
pub(crate) struct Shims {
    folder: PathBuf,
    /// How each script begins.
    preamble: String,
}

impl Shims {
    /// They lie beside the toolchains, or beside the cache where the toolchains' folder is read-only.
    pub fn open() -> Result<Self> {
        let name = format!("shims-v1-{}", rustix::process::geteuid().as_raw());
        let mut folder = ToolchainStore::default_root().with_file_name(&name);
        if fs_err::create_dir_all(&folder).is_err() || tempfile::tempfile_in(&folder).is_err() {
            folder = DiskStore::default_root().with_file_name(&name);
            fs_err::create_dir_all(&folder)?;
        }
        let program = quoted(&std::env::current_exe()?)?;
        let preamble = format!(
            "#!/bin/sh\n# Written by cukiln. Build folders name this file.\ncukiln=${PROGRAM}\n[ -x \"$cukiln\" ] || cukiln={program}\n"
        );
        Ok(Self { folder, preamble })
    }

    /// The shim for an nvcc, which may be a shim's already.
    pub(super) fn for_nvcc(&self, nvcc: &Path) -> Result<Shim> {
        let real_nvcc = Shim::of_program(nvcc).map_or_else(|| std::path::absolute(nvcc), |shim| Ok(shim.real_nvcc))?;
        let shim = Shim { home: self.folder.join(Digest::of(real_nvcc.as_os_str().as_bytes()).short()), real_nvcc };
        fs_err::create_dir_all(shim.home.join("bin"))?;
        link_if_free(&shim.real_nvcc, &shim.home.join(REAL_NVCC))?;
        let entries = TOOLKIT_ENTRIES.map(|name| (shim.real_home().join(name), shim.home.join(name)));
        let programs =
            TOOLKIT_PROGRAMS.map(|name| (shim.real_nvcc.with_file_name(name), shim.nvcc().with_file_name(name)));
        let entries = if shim.is_of_system() { &[] } else { &entries[..] };
        for (target, link) in entries.iter().chain(&programs).filter(|(target, _)| target.exists()) {
            link_if_free(target, link)?;
        }
        // meson reads the toolkit's version from this header, and its search for it enters no linked folder.
        let headers = toolkit_folders(shim.real_home(), "include", Platform::native());
        if let Some(header) = headers.iter().map(|folder| folder.join(VERSION_HEADER)).find(|path| path.is_file()) {
            link_if_free(&header, &shim.home.join(VERSION_HEADER))?;
        }
        let (own, real) = (quoted(&shim.nvcc())?, quoted(&shim.real_nvcc)?);
        let body = format!("[ -x \"$cukiln\" ] && exec \"$cukiln\" {own} \"$@\"\nexec {real} \"$@\"\n");
        write_script(&shim.nvcc(), &(self.preamble.clone() + &body))?;
        Ok(shim)
    }

    /// The script that CMake puts before its CUDA compiler, which may also be clang.
    pub fn launcher(&self) -> Result<PathBuf> {
        let path = self.folder.join("launcher");
        let body = "case $1 in nvcc | */nvcc) [ -x \"$cukiln\" ] && exec \"$cukiln\" \"$@\" ;; esac\nexec \"$@\"\n";
        write_script(&path, &(self.preamble.clone() + body))?;
        Ok(path)
    }
}
