//! What a project says of one source in one variant.
//!
//! It is plain data that names no compiler, so Nix can be sent it before any toolchain is installed.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::capability::Images;
use crate::nvcc::IncludeFolder;
use crate::run::LazyDefine;

/// One source, and how to compile it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SourceSpec {
    /// Its path from the project's folder.
    pub path: String,
    /// The images to make. Only a CUDA source has any.
    pub images: Images,
    /// Its images in a release, of which `--gpu` keeps some. They decide `__CUDA_ARCH_LIST__`.
    pub release_images: Images,
    /// The id that nvcc puts into the names of internal symbols. See `nvcc::module_id`.
    pub module_id: String,
    /// Sources that are compiled alike share their settings.
    pub settings: Arc<CompileSettings>,
}

/// What a source is compiled with.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct CompileSettings {
    /// The sections that list the source, for messages. There is at least one.
    pub sections: Vec<String>,
    /// The module of the library that it goes into, where a variant may have several.
    pub extension: Option<String>,
    pub flags: LanguageFlags,
    /// The C++ standard, such as `c++17`. The flags may name another.
    pub standard: String,
    /// The macros to define, as `NAME` or `NAME=VALUE`.
    pub defines: Vec<String>,
    /// Whether it may use torch's pybind11, and so needs the macros that only the installed torch can give.
    pub uses_pybind11: bool,
    pub lazy_define: LazyDefine,
    /// The folders to search for headers, before the toolkit's own.
    pub include_path: Vec<IncludeFolder>,
    /// The texts of the headers that cukiln generates, by their names.
    pub generated_headers: Vec<(String, String)>,
    /// Whether host and device code go without optimisation, and with debug information.
    pub debug: bool,
    /// What gcc is expected to take for a C or C++ source, until that has been measured.
    pub expected_seconds: f32,
}

/// A source's language, with its flags: first those of the kind of project, and then those of its sections.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum LanguageFlags {
    C(Vec<String>),
    Cxx(Vec<String>),
    Cuda(CudaFlags),
}

impl LanguageFlags {
    pub fn words(&self) -> &[String] {
        match self {
            Self::C(flags) | Self::Cxx(flags) | Self::Cuda(CudaFlags { flags, .. }) => flags,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct CudaFlags {
    pub flags: Vec<String>,
    /// Whether its device code needs a device link.
    pub relocatable: bool,
    /// nvcc's `--compress-mode`.
    pub compression: Option<String>,
}
