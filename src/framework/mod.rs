//! What a library is built against and loaded by: its headers, macros, libraries, symbol rules, names and loader.
//!
//! The stages that compile and link ask a [`Framework`], and know no framework themselves.

pub(crate) mod torch;
pub(crate) mod tvm_ffi;

use std::collections::BTreeMap;
use std::path::Path;

use crate::config::{FrameworkKind, Project, System};
use crate::digest::Digest;
use crate::error::Result;

/// Keeps a library to the part of Python's API that is the same in 3.9 and all later versions.
pub(crate) const LIMITED_API: &str = "Py_LIMITED_API=0x03090000";

/// A file that cukiln supplies.
pub(crate) struct Generated {
    pub name: &'static str,
    pub text: &'static str,
}

/// What is the same for every version of a framework, and so for all variants of a project.
pub(crate) struct Conventions {
    /// Names its toolchain: for steps, in Nix derivations and in the manifest.
    pub name: &'static str,
    /// Its name on pip's index.
    pub distribution: &'static str,
    /// Where its headers are, from its own folder.
    pub include_folders: &'static [&'static str],
    /// How the names of its headers begin.
    pub header_prefixes: &'static [&'static str],
    /// Gives a binding the macros with which it registers its ops and defines its Python module. Without it, the
    /// library is no Python module.
    pub registration: Option<Generated>,
    /// The Python that ships beside a library, and that [`Framework::loader`] calls.
    pub loader: Generated,
    /// The macro that gives a binding the name of its module.
    pub name_macro: &'static str,
    /// Whether importing it loads the CUDA runtime and NVIDIA's common libraries. If not, the runtime is linked in.
    pub brings_cuda: bool,
}

impl Conventions {
    pub fn of(project: &Project) -> &'static Self {
        match project.framework.kind {
            FrameworkKind::TvmFfi => &tvm_ffi::CONVENTIONS,
            FrameworkKind::Torch | FrameworkKind::Mlx => &torch::CONVENTIONS,
        }
    }

    /// Whether a text starts as the name of a variant does.
    pub fn begins_variant_name(text: &str) -> bool {
        [&torch::CONVENTIONS, &tvm_ffi::CONVENTIONS].iter().any(|framework| text.starts_with(framework.name))
    }
}

/// What a loader must know of a variant's library.
pub(crate) struct LibraryFacts<'a> {
    /// The project's name.
    pub name: &'a str,
    /// Tells an equal copy of it from another build.
    pub digest: Digest,
    /// Whether two copies of the package can use one library, which they cannot if each registers ops from Python.
    pub is_shareable: bool,
    /// The sonames that it needs from NVIDIA's wheels, each with its requirement unless the framework has that.
    pub nvidia: BTreeMap<&'a str, Option<String>>,
}

/// A framework, at the version that one variant is built with.
///
/// Where a method takes a `backend`, that is spelt as in a variant's name: `cu130` or `cpu`.
pub(crate) trait Framework: Send + Sync {
    fn conventions(&self) -> &'static Conventions;

    /// The variant's name on the Hub. A noarch variant has no `system`.
    fn variant_name(&self, backend: &str, system: Option<System>) -> String;

    /// What follows the `+` in the version of the variant's wheel.
    fn local_version(&self, backend: &str) -> String;

    /// Refuses an installation that does not suit the variant, and otherwise gives its exact version.
    fn check_installed(&self, home: &Path, variant: &str) -> Result<String>;

    /// The C++ standard that its headers need, such as `c++20`.
    fn standard(&self) -> &'static str;

    /// The macros that kernel-builder's CMake project gives every source, as `NAME` or `NAME=VALUE`.
    fn cmake_defines(&self) -> Vec<String>;

    /// The macros that choose its ABI, in any kind of project.
    fn abi_defines(&self) -> Vec<String> {
        Vec::new()
    }

    /// The macro that keeps an extension of an ordinary project to Python's limited API.
    fn limited_api(&self) -> &'static str {
        LIMITED_API
    }

    /// What gcc is expected to take for a file that includes its headers.
    fn seconds_to_parse(&self) -> f32;

    /// The libraries to link against, from its own folder.
    fn libraries(&self) -> Vec<String>;

    /// Those that a pybind11 extension links against too.
    fn python_libraries(&self) -> Vec<String> {
        Vec::new()
    }

    /// Whether the variant may use a symbol that those libraries define.
    fn allows(&self, symbol: &str) -> bool;

    /// The Python that imports the module `id`, if there is a library, and gives its ops the name `ops`.
    fn loader(&self, id: &str, library: Option<&LibraryFacts>) -> Result<String>;

    /// Whether a Python source may register ops when it is imported.
    fn may_register_ops(&self, source: &str) -> bool;
}
