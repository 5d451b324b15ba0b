//! The macros with which an extension's pybind11 shares its registry of classes with torch's.
//!
//! pybind11 keeps that registry under an id. Before its version 3, which came with torch 2.9, the id names the release of
//! the compiler, so an extension from another gcc than torch's would see none of torch's classes. The id is read from
//! torch's library, because one version of torch is built with different compilers by PyTorch, conda and others.

use std::path::Path;

use memchr::memmem;

use super::PYTHON_LIBRARY;
use crate::util::map;

const ID_START: &str = "__pybind11_internals_v";
/// The macros that pybind11 2 joins, in this order, to follow the number in its id.
const MACROS: [&str; 3] = ["PYBIND11_COMPILER_TYPE", "PYBIND11_STDLIB", "PYBIND11_BUILD_ABI"];

/// The definitions that give the id in a library, such as `__pybind11_internals_v5_gcc_libstdcpp_cxxabi1016__`.
fn defines_in(library: &[u8]) -> Option<Vec<String>> {
    let rest = &library[memmem::find(library, ID_START.as_bytes())? + ID_START.len()..];
    let id = std::str::from_utf8(&rest[..memmem::find(rest, b"__")?]).ok()?;
    let parts: Vec<_> = id.split('_').skip(1).collect();
    let names_compiler = parts.len() == MACROS.len() && parts[2].starts_with("cxxabi");
    names_compiler.then(|| MACROS.iter().zip(parts).map(|(name, part)| format!("{name}=\"_{part}\"")).collect())
}

/// The definitions for the torch in a folder, as `NAME=VALUE`. A library that cannot be read is for the link to report.
pub(crate) fn pybind11_defines(home: &Path) -> Vec<String> {
    map(&home.join(PYTHON_LIBRARY)).ok().and_then(|library| defines_in(&library)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The ids are those in the `libtorch_python.so` of the wheels on pip's default index.
    #[test]
    fn only_the_ids_of_torch_before_2_9_need_macros() {
        let defines = |id: &str| defines_in(format!("\0{ID_START}{id}__\0").as_bytes()).unwrap_or_default().join(" ");
        let start = r#"PYBIND11_COMPILER_TYPE="_gcc" PYBIND11_STDLIB="_libstdcpp" PYBIND11_BUILD_ABI="#;
        // torch 2.7, then 2.8.
        assert_eq!(defines("5_gcc_libstdcpp_cxxabi1016"), format!("{start}\"_cxxabi1016\""));
        assert_eq!(defines("5_gcc_libstdcpp_cxxabi1018"), format!("{start}\"_cxxabi1018\""));
        // torch 2.9 to 2.13, then 2.14 to 2.16.
        assert_eq!(defines("11_system_libstdcpp_gxx_abi_1xxx_use_cxx11_abi_1"), "");
        assert_eq!(defines("12_system_libstdcpp_gxx_abi_1xxx_use_cxx11_abi_1"), "");
    }
}
