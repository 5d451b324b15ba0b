//! The front end for a Hub project: its sources compile as under kernel-builder's CMake project.

use super::groups::SourceGroup;
use super::registration::Registration;
use super::spec::CompileSettings;
use crate::config::Language;
use crate::framework::LIMITED_API;
use crate::plan::Identity;
use crate::run::LazyDefine;
use crate::sources::COMMON_INCLUDE;
use crate::util::strings;

/// What kernel-builder gives every CUDA source.
const NVCC_FLAGS: [&str; 3] = ["--expt-relaxed-constexpr", "--expt-extended-lambda", "-DENABLE_FP8"];

pub(super) fn settings(
    group: &SourceGroup,
    variant: &Identity,
    registration: &Registration,
    ops_name: String,
    debug: bool,
) -> CompileSettings {
    let framework = variant.framework();
    let mut defines = strings(["NDEBUG"]);
    defines.extend((!variant.is_free_threaded()).then(|| LIMITED_API.to_owned()));
    let conventions = framework.conventions();
    let folders = [strings([COMMON_INCLUDE]), registration.include_folders.clone()].concat();
    CompileSettings {
        sections: group.section_names(),
        extension: None,
        flags: group.flags(if group.language == Language::Cuda { strings(NVCC_FLAGS) } else { Vec::new() }),
        standard: framework.standard().to_owned(),
        defines: [defines, framework.cmake_defines(), framework.abi_defines()].concat(),
        uses_pybind11: false,
        lazy_define: LazyDefine { name: conventions.name_macro.to_owned(), value: ops_name },
        include_path: group.include_path(&folders, conventions),
        generated_headers: registration.headers.clone(),
        debug,
        expected_seconds: framework.seconds_to_parse(),
    }
}
