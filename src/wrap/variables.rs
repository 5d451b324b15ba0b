//! The environment variables of a project's own build.

use std::ffi::OsString;
use std::path::Path;

use super::tools::Tools;
use crate::capability::{Entry, Images};
use crate::config::Wrap;
use crate::error::Result;
use crate::exec::Environment;
use crate::util::{env, join};

/// In a value of `env` or `config-settings`, it stands for the variant's capabilities, as in `80;90a`.
const ARCHS: &str = "{archs}";

/// The variables by which a user's shell would change what is compiled, unseen by the lock and the settings.
const CHANGING: [&str; 19] = [
    "CC",
    "CFLAGS",
    "CMAKE_ARGS",
    "CMAKE_PREFIX_PATH",
    "CPATH",
    "CPLUS_INCLUDE_PATH",
    "CPPFLAGS",
    "CUDAFLAGS",
    "CUDAHOSTCXX",
    "CXX",
    "CXXFLAGS",
    "C_INCLUDE_PATH",
    "LDFLAGS",
    "LD_RUN_PATH",
    "LIBRARY_PATH",
    "NVCC_APPEND_FLAGS",
    "NVCC_CCBIN",
    "NVCC_PREPEND_FLAGS",
    "PYTHONPATH",
];
/// Those that lead to the user's own Python, libraries and tools.
const OF_THIS_MACHINE: [&str; 8] = [
    "CMAKE_CUDA_COMPILER_LAUNCHER",
    "CONDA_PREFIX",
    "LD_LIBRARY_PATH",
    "PYTHONDONTWRITEBYTECODE",
    "PYTHONHOME",
    "PYTORCH_NVCC",
    "TORCH_CUDA_ARCH_LIST",
    "_PYTHON_SYSCONFIGDATA_NAME",
];
/// How the names begin that hold the credentials of remote caches, which the project's code has no use for.
const SECRET_PREFIXES: [&str; 2] = ["CUKILN_REMOTE_", "AWS_"];

fn is_secret(name: &str) -> bool {
    SECRET_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

/// The note that names the user's variables which the build does not get, if there are any.
pub(super) fn dropped_note() -> Option<String> {
    let set: Vec<_> = CHANGING.into_iter().filter(|name| env(name).is_some()).collect();
    (!set.is_empty())
        .then(|| format!("the build does not get {}; `env` in `[wrap]` sets its variables", set.join(", ")))
}

/// The note that names those of the variables which a project's code `read` that it got from the user's shell.
pub(super) fn passed_note(read: &[&str], wrap: &Wrap) -> Option<String> {
    let is_dropped = |name: &str| CHANGING.contains(&name) || OF_THIS_MACHINE.contains(&name) || is_secret(name);
    let is_passed = |name: &&&str| env(name).is_some() && !is_dropped(name) && !wrap.env.contains_key(**name);
    let passed = join(read.iter().filter(is_passed), ", ");
    let way_out = "`env` in `[wrap]` makes that the same on every machine";
    (!passed.is_empty()).then(|| format!("the project's code read {passed} from your shell; {way_out}"))
}

/// Puts a variant's capabilities in the place of [`ARCHS`].
pub(super) fn with_archs(text: &str, images: &Images) -> String {
    text.replace(ARCHS, &join(images.entries().map(|entry| entry.capability.compact()), ";"))
}

/// As CMake spells it.
fn cmake_architecture(entry: Entry) -> String {
    let suffix = match (entry.sass, entry.ptx) {
        (true, true) => "",
        (true, false) => "-real",
        (false, _) => "-virtual",
    };
    format!("{}{suffix}", entry.capability.compact())
}

/// Names a variant's capabilities to torch and to CMake. torch has no word for PTX without SASS, and builds both.
pub(super) fn set_capabilities(environment: &mut Environment, images: &Images) {
    environment.set("TORCH_CUDA_ARCH_LIST", join(images.entries().map(|entry| Entry { sass: true, ..entry }), ";"));
    environment.set("CUDAARCHS", join(images.entries().map(cmake_architecture), ";"));
}

/// A compiler's command for linking a library, as setuptools takes it.
fn link_command(compiler: Option<OsString>) -> String {
    let compiler = compiler.unwrap_or_default().to_string_lossy().into_owned();
    format!("{} -pthread -shared", shlex::try_quote(&compiler).unwrap_or_default())
}

/// The user's variables, with a variant's tools in place of this machine's. `workspace` takes the temporary files.
pub(super) fn with_tools(tools: &Tools, workspace: &Path, jobs: usize) -> Result<Environment> {
    let mut environment = Environment::default();
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let secrets: Vec<_> = names.filter(|name| is_secret(name)).collect();
    for name in CHANGING.into_iter().chain(OF_THIS_MACHINE).chain(secrets.iter().map(String::as_str)) {
        environment.remove(name);
    }
    if let Some(cxx) = &tools.installed_compiler {
        let name = cxx.file_name().unwrap_or_default().to_string_lossy().replace("g++", "gcc");
        environment.set("CC", cxx.with_file_name(name));
        environment.set("CXX", cxx);
    }
    environment.use_toolkit(&tools.toolkit)?;
    // Python's own commands would add an RPATH into the machine that built that Python.
    environment.set("LDSHARED", link_command(environment.get("CC")));
    environment.set("LDCXXSHARED", link_command(environment.get("CXX")));
    for name in ["MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL"] {
        environment.set(name, environment.get(name).unwrap_or(jobs.to_string().into()));
    }
    // The fetched Python looks for certificates where it was built.
    let certificates = tools.python.join("ssl/cacert.pem");
    environment.set("SSL_CERT_FILE", environment.get("SSL_CERT_FILE").unwrap_or(certificates.into()));
    // A release must not depend on this machine's GPUs, on the order of a set, or on a repository above the cache.
    environment.set("CUDA_VISIBLE_DEVICES", "");
    environment.set("PYTHONHASHSEED", "0");
    environment.set("GIT_CEILING_DIRECTORIES", workspace);
    environment.set("TMPDIR", workspace);
    Ok(environment)
}
