//! An extension's pybind11 shares its classes with torch's only if both have one id for their registry.

use crate::support::packages::small;
use crate::support::*;

/// The id in a binary that begins with `prefix`.
fn id_in(path: &std::path::Path, prefix: &str) -> String {
    let bytes = std::fs::read(path).unwrap();
    let start = memchr::memmem::find(&bytes, format!("{prefix}__pybind11_internals_v").as_bytes()).unwrap();
    std::ffi::CStr::from_bytes_until_nul(&bytes[start + prefix.len()..]).unwrap().to_str().unwrap().to_owned()
}

#[test]
fn host_and_cuda_sources_get_the_id_of_a_torch_from_another_gcc() {
    let project = small("");
    let probe = |name: &str| {
        format!(
            "#include <pybind11/pybind11.h>\nextern \"C\" const char {name}[] = \"{name}\" PYBIND11_INTERNALS_ID;\n"
        )
    };
    project
        .edit("pyproject.toml", "torch = \"2.12\"\ncuda = \"13.0\"", "torch = \"2.7\"\ncuda = \"12.6\"")
        .edit("pyproject.toml", "cxx-flags", "bindings = \"pybind11\"\ncxx-flags")
        .edit("pyproject.toml", "\"8.0\", ", "")
        .append("csrc/module.cpp", &probe("in_host"))
        .append("csrc/a.cu", &probe("in_cuda"))
        .build("");
    // The number in the id depends on Python's version. The default one is that of the fetched wheel.
    let torchs = id_in(&torch_home("2.7").join("lib/libtorch_python.so"), "");
    assert_eq!(torchs, "__pybind11_internals_v5_gcc_libstdcpp_cxxabi1016__");
    let library =
        project.path("build/torch27-cxx11-cu126-x86_64-linux-cp312/tiny_ops/_C.cpython-312-x86_64-linux-gnu.so");
    assert_eq!([id_in(&library, "in_host"), id_in(&library, "in_cuda")], [&*torchs; 2]);
}
