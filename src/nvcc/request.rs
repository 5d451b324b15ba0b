//! A compile request: all that the compile of one source needs, beside the compilers and the files themselves.
//!
//! It is plain data that names no project, plan or framework. So any front end can make one, and Nix can be sent one.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::capability::Images;
use crate::digest::Digest;
use crate::run::LazyDefine;

/// The folder in which a compile finds its [generated headers](Arguments::generated_headers).
pub(crate) const GENERATED: &str = ".cukiln/include";

/// One source, and how to compile it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct CompileRequest {
    /// From the project's folder.
    pub path: String,
    /// Those to make. Empty unless it is a CUDA source.
    pub images: Images,
    /// Its images in a release, of which `--gpu` keeps some. They decide `__CUDA_ARCH_LIST__`.
    pub release_images: Images,
    /// Goes into the names of internal symbols. See [`module_id`].
    pub module_id: String,
    /// Shared by the sources that are compiled alike.
    pub arguments: Arc<Arguments>,
}

/// What a source is compiled with.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Arguments {
    /// The sections that list the source, for messages. There is at least one.
    pub sections: Vec<String>,
    /// The module of the library that it goes into, where a variant may have several.
    pub extension: Option<String>,
    pub flags: LanguageFlags,
    /// Such as `c++17`. The flags may name another.
    pub standard: String,
    /// As `NAME` or `NAME=VALUE`.
    pub defines: Vec<String>,
    pub lazy_define: LazyDefine,
    /// The toolkit's own folders follow it.
    pub include_path: Vec<IncludeFolder>,
    /// The texts of headers in [`GENERATED`], by name.
    pub generated_headers: Vec<(String, String)>,
    /// Host and device code without optimisation and with debug information.
    pub debug: bool,
    /// What gcc is expected to take for a C or C++ source, until that has been measured.
    pub expected_seconds: f32,
}

/// A source's language, with the project's own flags for it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum LanguageFlags {
    C(Vec<String>),
    Cxx(Vec<String>),
    Cuda(CudaFlags),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct CudaFlags {
    pub flags: Vec<String>,
    /// Whether its device code needs a device link.
    pub relocatable: bool,
    /// nvcc's `--compress-mode`.
    pub compression: Option<String>,
}

/// A folder of the include path, as steps see it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct IncludeFolder {
    pub path: String,
    /// Whether its headers are no part of the project: their warnings are not shown.
    pub is_system: bool,
}

/// Stands in for the id that nvcc makes up. It survives edits, and variants share it, so their PTX stays equal.
pub(crate) fn module_id(project: &str, path: &str) -> String {
    let hash = Digest::of_parts([project, path]).short();
    let file = path.rsplit('/').next().unwrap_or(path);
    let name: String = file.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
    format!("_{}_{}_{name}_{}", &hash[..8], name.len(), &hash[8..])
}
