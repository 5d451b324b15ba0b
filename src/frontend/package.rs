//! The front end for an ordinary Python project: its sources compile as under torch's `CUDAExtension`.

use super::groups::SourceGroup;
use super::spec::CompileSettings;
use crate::config::{Bindings, Extension, Language, Load};
use crate::plan::Identity;
use crate::run::LazyDefine;
use crate::util::strings;

/// `COMMON_NVCC_FLAGS` of `torch.utils.cpp_extension`.
pub(crate) const NVCC_FLAGS: [&str; 5] = [
    "-D__CUDA_NO_HALF_OPERATORS__",
    "-D__CUDA_NO_HALF_CONVERSIONS__",
    "-D__CUDA_NO_BFLOAT16_CONVERSIONS__",
    "-D__CUDA_NO_HALF2_OPERATORS__",
    "--expt-relaxed-constexpr",
];

pub(super) fn settings(group: &SourceGroup, variant: &Identity, extension: &Extension, debug: bool) -> CompileSettings {
    let framework = variant.framework();
    let conventions = framework.conventions();
    let is_for_torch = extension.bindings != Bindings::TvmFfi;
    let mut defines = framework.abi_defines();
    let own_flags = group.flags(Vec::new());
    match extension.bindings {
        // With this macro, `torch/torch.h` includes pybind11, which only these bindings can use.
        Bindings::Pybind11 => defines.push("TORCH_API_INCLUDE_EXTENSION_H".to_owned()),
        // A library that is no Python module has no use for Python's API.
        Bindings::Torch if extension.load == Some(Load::Path) => {}
        _ if variant.is_free_threaded() => {}
        _ if own_flags.words().iter().any(|word| word.contains("Py_LIMITED_API")) => {}
        Bindings::Torch | Bindings::TvmFfi => defines.push(framework.limited_api().to_owned()),
    }
    // This comes from Python's own flags, which nvcc does not get. So `assert` stays in .cu files.
    if group.language != Language::Cuda {
        defines.push("NDEBUG".to_owned());
    }
    let first_flags = match group.language {
        Language::Cuda if is_for_torch => strings(NVCC_FLAGS),
        Language::Cxx => vec![format!("-std={}", framework.standard()), "-fwrapv".to_owned()],
        Language::Cuda | Language::C => Vec::new(),
    };
    CompileSettings {
        sections: group.section_names(),
        extension: Some(extension.module.clone()),
        flags: group.flags(first_flags),
        standard: framework.standard().to_owned(),
        defines,
        uses_pybind11: extension.bindings == Bindings::Pybind11,
        lazy_define: LazyDefine { name: conventions.name_macro.to_owned(), value: extension.short_name().to_owned() },
        include_path: group.include_path(&extension.include, conventions),
        generated_headers: Vec::new(),
        debug,
        expected_seconds: framework.seconds_to_parse(),
    }
}
