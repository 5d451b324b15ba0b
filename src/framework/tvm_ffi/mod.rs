//! Apache TVM FFI, whose libraries export plain C functions and take the tensors of any framework.

use std::path::Path;

use serde_json::json;

use super::{Conventions, Framework, Generated, LibraryFacts};
use crate::capability::TvmFfiVersion;
use crate::config::System;
use crate::error::{Diagnostic, Result};
use crate::util::strings;

pub(crate) const CONVENTIONS: Conventions = Conventions {
    name: "tvm-ffi",
    distribution: "apache-tvm-ffi",
    include_folders: &["include"],
    header_prefixes: &["tvm/", "dlpack/"],
    registration: None,
    loader: Generated { name: "_cukiln_load.py", text: include_str!("load.py") },
    name_macro: "TVM_FFI_EXTENSION_NAME",
    brings_cuda: false,
};

/// kernel-builder's. A variant's name has two numbers, so the Hub's loader would run a newer build beside this one too.
pub(crate) const DEFAULT_VERSION: TvmFfiVersion = TvmFfiVersion { major: 0, minor: 1, patch: 9 };
/// How the symbol of a function that a library offers begins.
pub(crate) const EXPORT_PREFIX: &str = "__tvm_ffi_";
const LIBRARY: &str = "lib/libtvm_ffi.so";
const VERSION_FILE: &str = "_version.py";

/// The tvm-ffi of one variant.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TvmFfi {
    pub version: TvmFfiVersion,
    pub has_cuda: bool,
}

/// Where an entry of its wheel is unpacked to, if a build needs it.
pub(crate) fn needed_file(entry: &Path) -> Option<&Path> {
    let path = entry.strip_prefix("tvm_ffi").ok()?;
    let is_needed = path.starts_with("include") || path == Path::new(LIBRARY) || path == Path::new(VERSION_FILE);
    is_needed.then_some(path)
}

/// The requirement for the releases that run what was built against `version`.
pub(crate) fn requirement(version: TvmFfiVersion) -> String {
    format!("{}>={version},<{}.{}", CONVENTIONS.distribution, version.major, version.minor + 1)
}

impl Framework for TvmFfi {
    fn conventions(&self) -> &'static Conventions {
        &CONVENTIONS
    }

    fn variant_name(&self, backend: &str, system: Option<System>) -> String {
        let TvmFfiVersion { major, minor, .. } = self.version;
        let system = system.map(|system| format!("-{system}")).unwrap_or_default();
        format!("tvm-ffi{major}{minor}-{backend}{system}")
    }

    fn local_version(&self, backend: &str) -> String {
        format!("tvmffi{}.{}.{backend}", self.version.major, self.version.minor)
    }

    fn check_installed(&self, home: &Path, variant: &str) -> Result<String> {
        let text = fs_err::read_to_string(home.join(VERSION_FILE))?;
        let assignment = text.lines().find(|line| line.starts_with("__version__ ="));
        match assignment.and_then(|line| line.split(['\'', '"']).nth(1)) {
            Some(release) => Ok(release.to_owned()),
            None => Err(Diagnostic::new(format!("the tvm-ffi of {variant} does not say its version"))
                .help("name another release with the variant's `tvm-ffi`")
                .input()),
        }
    }

    fn standard(&self) -> &'static str {
        "c++17"
    }

    fn cmake_defines(&self) -> Vec<String> {
        strings([if self.has_cuda { "CUDA_KERNEL" } else { "CPU_KERNEL" }])
    }

    fn seconds_to_parse(&self) -> f32 {
        3.0
    }

    fn libraries(&self) -> Vec<String> {
        strings([LIBRARY])
    }

    fn allows(&self, _symbol: &str) -> bool {
        true
    }

    fn loader(&self, id: &str, library: Option<&LibraryFacts>) -> Result<String> {
        let facts = json!({
            "id": id,
            "name": library.map(|library| library.name),
            "nvidia": library.map(|library| &library.nvidia),
            "tvm_ffi": self.version,
            "requirement": requirement(self.version),
        });
        // JSON's escapes are also Python's.
        let facts = serde_json::to_string(&facts.to_string())?;
        Ok(format!(
            r#"from ._cukiln_load import Library as _Library, has_jax, has_torch  # noqa: E402, F401

_library = _Library(__package__, {facts})
ops = _library.ops
torch_add_op_namespace_prefix = _library.torch_op_name
jax_add_ffi_target_name_prefix = _library.jax_target_name
jax_register_ffi_target = _library.register_jax_target
jax_ffi_call = _library.call_jax_target
"#
        ))
    }

    /// Each copy of a package loads its own library, so nothing depends on this.
    fn may_register_ops(&self, _source: &str) -> bool {
        false
    }
}
