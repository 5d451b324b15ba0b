//! Finds the loader and the libraries that a program runs with on this machine.
//!
//! They travel with it. So a worker needs no files of its own, and a compiler runs there on the same code as here.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use object::Endianness;
use object::read::elf::{ElfFile64, ProgramHeader};

use super::fault::{Answer, FaultKind};
use crate::process::Processes;
use crate::util::map;

const ENV: &str = "/usr/bin/env";
const COREUTILS: &str = "/usr/bin/coreutils";

#[derive(Clone)]
pub(super) struct Runtime {
    pub loader: PathBuf,
    /// Each with the name by which it is asked for.
    pub libraries: Vec<(String, PathBuf)>,
}

fn loader_of(program: &[u8]) -> Option<PathBuf> {
    let elf = ElfFile64::<Endianness>::parse(program).ok()?;
    let path = elf.elf_program_headers().iter().find_map(|header| header.interpreter(elf.endian(), program).ok()?)?;
    Some(str::from_utf8(path).ok()?.into())
}

/// The program that acts as `env` when it has that name.
///
/// In the containers of RHEL and its kin, `env` is a script for one program that holds all of coreutils.
pub(super) fn env_program() -> &'static Path {
    static PROGRAM: LazyLock<&str> = LazyLock::new(|| {
        let can_travel = |path: &&str| map(Path::new(path)).is_ok_and(|program| loader_of(&program).is_some());
        [ENV, COREUTILS].into_iter().find(can_travel).unwrap_or(ENV)
    });
    Path::new(*PROGRAM)
}

/// Reads a line such as `libm.so.6 => /lib/libm.so.6 (0x7f00)`.
fn library(line: &str) -> Option<(String, PathBuf)> {
    let (name, rest) = line.trim().split_once(" => ")?;
    let (path, _address) = rest.rsplit_once(" (0x")?;
    (!name.contains('/')).then(|| (name.to_owned(), path.into()))
}

impl Runtime {
    /// This blocks.
    pub fn of(program: &Path, processes: &Processes) -> Answer<Self> {
        let cannot_travel = |why: &str| FaultKind::Rejected.because(format!("`{}` {why}", program.display()));
        let loader = loader_of(&map(program)?);
        let loader = loader.ok_or_else(|| cannot_travel("is a script or a wrapper, which a worker cannot be given"))?;
        // Its own libraries are found from where it really lies, and the loader would not follow a link there.
        let real = fs_err::canonicalize(program)?;
        let listed = processes.run("query", Command::new(&loader).arg("--list").arg(real).env_clear())?;
        if !listed.status.success() {
            return Err(cannot_travel("has libraries that its loader cannot list"));
        }
        Ok(Self { loader, libraries: listed.stdout.lines().filter_map(library).collect() })
    }
}
