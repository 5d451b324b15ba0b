//! Finds the programs that another build system's call of nvcc would run.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::cuda::files_in;
use super::inquiry::{Inquiry, StepBasis};
use super::programs::{Gcc, Programs};
use crate::error::{Diagnostic, Error, Result};
use crate::nvcc::invocation::Invocation;
use crate::nvcc::options::{NvccFlag, NvccOption};
use crate::nvcc::pipeline::first_program;
use crate::nvcc::transcript::MARKED_MOMENT;
use crate::run::{Mount, Mounts, PROGRAM_PATH, Portability, Runner};
use crate::util::{map, strings};

/// The name under which steps see the caller's toolkit.
pub(super) const TOOLKIT_MOUNT: &str = "toolkit";

/// The variables that change what nvcc, its tools or gcc make. Steps see no others of the caller's.
const VARIABLES: [&str; 15] = [
    "CPATH",
    "C_INCLUDE_PATH",
    "CPLUS_INCLUDE_PATH",
    "COMPILER_PATH",
    "GCC_EXEC_PREFIX",
    "LD_LIBRARY_PATH",
    "INCLUDES",
    "SYSTEM_INCLUDES",
    "CUDAFE_FLAGS",
    "NVVM_FLAGS",
    "LLVMC_FLAGS",
    "LLVMDIS_FLAGS",
    "OCG_FLAGS",
    "PTXAS_FLAGS",
    "NVASM_FLAGS",
];

fn not_understood(why: String) -> Error {
    Diagnostic::new(why).input()
}

/// Finds a program as a shell in `folder` would, and gives its absolute path with links left as they are.
fn find(program: &str, path: &str, folder: &Path) -> Result<PathBuf> {
    which::which_in(program, Some(path), folder).map_err(|_| not_understood(format!("there is no program `{program}`")))
}

/// The folder above the `bin` of an nvcc. A wrapper or a link elsewhere says nothing of the files that it runs.
fn home_of(nvcc: &Path) -> Result<String> {
    let home = nvcc.to_str().and_then(|path| path.strip_suffix("/bin/nvcc"));
    let home = home.filter(|_| nvcc.with_extension("profile").is_file());
    home.map(String::from)
        .ok_or_else(|| not_understood(format!("`{}` does not lie in a toolkit's `bin`", nvcc.display())))
}

/// Refuses a host compiler that may be a wrapper, such as ccache or mpicxx. In a step it could start another gcc.
fn check_is_gcc(program: &Path) -> Result<()> {
    let real = fs_err::canonicalize(program)?;
    let name = real.file_name().unwrap_or_default().to_string_lossy();
    let has_gccs_name = name.split('-').any(|part| ["gcc", "g++", "cc", "c++"].contains(&part));
    if has_gccs_name && map(&real)?.starts_with(&object::elf::ELFMAG) {
        return Ok(());
    }
    Err(not_understood(format!("its host compiler, `{}`, is not gcc itself", real.display())))
}

/// Refuses arguments whose `..` lead further up than a step sees. It sees the folders above its own that may be listed.
fn check_parents(folder: &Path, flags: &[NvccFlag]) -> Result<()> {
    let seen = folder.ancestors().skip(1).take_while(|parent| parent.read_dir().is_ok()).count();
    let too_far = "../".repeat(seen) + "..";
    match flags.iter().flat_map(NvccFlag::words).find(|word| word.contains(&too_far)) {
        Some(word) => Err(not_understood(format!("`{word}` leads through a folder that cannot be listed"))),
        None => Ok(()),
    }
}

/// Refuses a `PATH` on which gcc would find another assembler than a step does. Some gccs bring their own.
async fn check_assembler(inquiry: &Inquiry<'_>, gcc: &str, path: &str) -> Result<()> {
    let folder = &inquiry.basis.mounts.folder;
    let assembler = |path| find("as", path, folder).ok().and_then(|found| fs_err::canonicalize(found).ok());
    if assembler(path) == assembler(PROGRAM_PATH) || inquiry.ask(gcc, "-print-prog-name=as").await?.starts_with('/') {
        return Ok(());
    }
    Err(not_understood("its PATH has another `as` than the system's".to_owned()))
}

/// The variables that each step of an invocation gets.
fn step_environment(invocation: &Invocation) -> Vec<(String, String)> {
    let variable = |name: &str| invocation.environment.get(name).map(String::as_str);
    let mut environment: Vec<_> = VARIABLES.iter().filter_map(|name| Some((*name, variable(name)?))).collect();
    environment.push(("SOURCE_DATE_EPOCH", variable("SOURCE_DATE_EPOCH").unwrap_or(MARKED_MOMENT)));
    // gcc chooses its quotation marks by the character set. Its language must stay English, for cukiln to read it.
    let character_set = ["LC_ALL", "LC_CTYPE", "LANG"].into_iter().filter_map(variable).find(|name| !name.is_empty());
    environment.extend([("LC_ALL", ""), ("LC_CTYPE", character_set.unwrap_or("C"))]);
    environment.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

/// The programs of an invocation with these `flags`. nvcc itself is asked which gcc it would take.
///
/// That gcc replaces any `-ccbin` among the flags, since steps do not have the caller's `PATH`.
pub(crate) async fn find_programs_and_set_ccbin(
    runner: &Arc<Runner>,
    invocation: &Invocation,
    flags: &mut Vec<NvccFlag>,
) -> Result<Programs> {
    let variable = |name: &str| invocation.environment.get(name).cloned();
    let folder = fs_err::canonicalize(&invocation.folder)?;
    let callers_path = variable("PATH").unwrap_or(PROGRAM_PATH.to_owned());
    let home = home_of(&find(&invocation.program, &callers_path, &folder)?)?;
    let environment = step_environment(invocation);
    let tools = [(TOOLKIT_MOUNT.to_owned(), Mount { path: home.clone().into(), pin: None, short_name: None })].into();
    let mounts = Mounts { folder: folder.clone(), is_callers: true, lasting_name: None, tools };

    let mut command = strings([&*format!("{home}/bin/nvcc"), "--dryrun", "-E", "-x", "c++", "/dev/null"]);
    if let Some(named) =
        NvccFlag::last_value(flags, NvccOption::HostCompiler).map(String::from).or(variable("NVCC_CCBIN"))
    {
        let beside = folder.join(&named);
        let is_path = named.contains('/') || beside.is_dir();
        command.extend(["-ccbin".to_owned(), if is_path { beside.display().to_string() } else { named }]);
    }
    let with_path = [environment.clone(), vec![("PATH".to_owned(), callers_path)]].concat();
    let shared_mounts = Arc::new(mounts.clone());
    let basis =
        StepBasis { name: &home, mounts: &shared_mounts, environment: &with_path, portability: Portability::Nothing };
    let inquiry = Inquiry { runner, basis };
    let printed = inquiry.run("the host compiler", command, &files_in(&home)).await?;
    let (program, path) =
        first_program(&printed).ok_or_else(|| not_understood("nvcc names no host compiler".to_owned()))?;
    let gcc = find(&program, &path, &folder)?;
    check_is_gcc(&gcc)?;
    check_parents(&folder, flags)?;
    let gcc = gcc.display().to_string();
    check_assembler(&inquiry, &gcc, &path).await?;

    flags.retain(|flag| !flag.is(NvccOption::HostCompiler));
    flags.splice(0..0, NvccFlag::parse(["-ccbin", &gcc]));
    Ok(Programs {
        name: home.clone(),
        mounts,
        gcc: Gcc::Installed(gcc),
        nvcc_home: Some(home),
        other_ptxas: None,
        environment,
    })
}
