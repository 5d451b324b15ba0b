//! PyTorch, with ops that are registered by its library macros.

mod installed;
mod pybind11;
mod wheel;

use std::path::Path;

pub(crate) use installed::InstalledTorch;
pub(crate) use pybind11::pybind11_defines;
use serde_json::json;
pub(crate) use wheel::{describing_file, needed_file, requirement};

use super::{Conventions, Framework, Generated, LIMITED_API, LibraryFacts};
use crate::capability::{CudaVersion, TorchVersion};
use crate::config::System;
use crate::error::Result;
use crate::util::strings;

/// Whether a compile has read a header that gathers far more of torch than most sources need.
///
/// `has_read` says whether it has read a file whose path ends so. `torch/types.h` is not such a header, since a source
/// that calls torch's factories needs it.
pub(crate) fn reads_heavy_header(has_read: impl Fn(&str) -> bool) -> bool {
    ["/torch/all.h", "/torch/python.h", "/torch/script.h"].into_iter().any(&has_read)
        || has_read("/ATen/ATen.h") && !has_read("/torch/types.h")
}

pub(crate) const CONVENTIONS: Conventions = Conventions {
    name: "torch",
    distribution: "torch",
    include_folders: &["include", "include/torch/csrc/api/include"],
    header_prefixes: &["torch/", "ATen/", "c10/", "caffe2/", "THC/", "pybind11/", "fmt/", "sleef"],
    registration: Some(Generated { name: "registration.h", text: include_str!("registration.h") }),
    loader: Generated { name: "_cukiln_load.py", text: include_str!("load.py") },
    name_macro: "TORCH_EXTENSION_NAME",
    brings_cuda: true,
};

/// On pip's default index.
pub(crate) const FIRST_WITH_CUDA_ON_ARM: TorchVersion = TorchVersion::new(2, 11);
const FIRST_WITH_CXX20: TorchVersion = TorchVersion::new(2, 12);
const FIRST_WITHOUT_PYTHON_39: TorchVersion = TorchVersion::new(2, 10);
const LIBRARIES: [&str; 3] = ["lib/libtorch.so", "lib/libtorch_cpu.so", "lib/libc10.so"];
const CUDA_LIBRARIES: [&str; 2] = ["lib/libtorch_cuda.so", "lib/libc10_cuda.so"];
const PYTHON_LIBRARY: &str = "lib/libtorch_python.so";
/// What the CMake targets of torch's wheels define for their users, in `Caffe2Targets.cmake`.
const TARGET_DEFINES: [&str; 4] = ["USE_C10D_GLOO", "USE_DISTRIBUTED", "USE_RPC", "USE_TENSORPIPE"];
const CUDA_TARGET_DEFINES: [&str; 2] = ["USE_C10D_NCCL", "USE_NVSHMEM"];
/// How the symbols of the stable ABI begin.
const STABLE_PREFIXES: [&str; 2] = ["aoti_torch_", "torch_"];

/// The torch of one variant.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Torch {
    /// `None` for a noarch variant.
    pub version: Option<TorchVersion>,
    pub cuda: Option<CudaVersion>,
    /// The oldest torch that a stable-ABI variant runs on.
    pub stable_abi: Option<TorchVersion>,
}

impl Framework for Torch {
    fn conventions(&self) -> &'static Conventions {
        &CONVENTIONS
    }

    fn variant_name(&self, backend: &str, system: Option<System>) -> String {
        match (self.stable_abi, self.version, system) {
            (Some(abi), _, Some(system)) => format!("torch-stable-abi{}-{backend}-{system}", abi.compact()),
            (None, Some(version), Some(system)) => format!("torch{}-cxx11-{backend}-{system}", version.compact()),
            // The loader knows Huawei's CANN devices as `npu`.
            _ if backend == "cann" => "torch-npu".to_owned(),
            _ => format!("torch-{backend}"),
        }
    }

    fn local_version(&self, backend: &str) -> String {
        match (self.stable_abi, self.version) {
            (Some(abi), _) => format!("torchstable{abi}.{backend}"),
            (None, Some(version)) => format!("torch{version}.{backend}"),
            (None, None) => backend.to_owned(),
        }
    }

    fn check_installed(&self, home: &Path, variant: &str) -> Result<String> {
        let installed = InstalledTorch::read(home)?;
        installed.check(self, variant)?;
        Ok(installed.release)
    }

    fn standard(&self) -> &'static str {
        if self.version >= Some(FIRST_WITH_CXX20) { "c++20" } else { "c++17" }
    }

    fn cmake_defines(&self) -> Vec<String> {
        let mut defines = match self.cuda {
            Some(_) => strings(["CUDA_KERNEL", "USE_CUDA=1"]),
            None => strings(["CPU_KERNEL"]),
        };
        defines.extend(strings(TARGET_DEFINES));
        if self.cuda.is_some() {
            defines.extend(strings(CUDA_TARGET_DEFINES));
        }
        defines
    }

    fn abi_defines(&self) -> Vec<String> {
        let Some(abi) = self.stable_abi else { return Vec::new() };
        let number = u64::from(abi.major) << 56 | u64::from(abi.minor) << 48;
        vec![format!("TORCH_TARGET_VERSION={number:#x}")]
    }

    /// It is `min_supported_cpython` of `torch.utils.cpp_extension`, in the oldest torch that the variant runs on.
    fn limited_api(&self) -> &'static str {
        if self.stable_abi.or(self.version) >= Some(FIRST_WITHOUT_PYTHON_39) {
            "Py_LIMITED_API=0x030A0000"
        } else {
            LIMITED_API
        }
    }

    fn seconds_to_parse(&self) -> f32 {
        // The stable ABI has few headers.
        if self.stable_abi.is_some() { 2.0 } else { 10.0 }
    }

    fn libraries(&self) -> Vec<String> {
        let mut libraries = strings(LIBRARIES);
        if self.cuda.is_some() {
            libraries.extend(strings(CUDA_LIBRARIES));
        }
        libraries
    }

    fn python_libraries(&self) -> Vec<String> {
        strings([PYTHON_LIBRARY])
    }

    fn allows(&self, symbol: &str) -> bool {
        self.stable_abi.is_none() || STABLE_PREFIXES.iter().any(|prefix| symbol.starts_with(prefix))
    }

    fn loader(&self, id: &str, library: Option<&LibraryFacts>) -> Result<String> {
        let mut import = String::new();
        if let Some(library) = library {
            let facts = json!({
                "id": id,
                "name": library.name,
                "digest": library.digest,
                "shareable": library.is_shareable,
                "nvidia": library.nvidia,
                "torch": self.version,
                "stable_abi": self.stable_abi,
                "cuda": self.cuda,
            });
            // JSON's escapes are also Python's.
            let facts = serde_json::to_string(&facts.to_string())?;
            import = format!(
                "from ._cukiln_load import load as _load  # noqa: E402\n\n{id} = _load(__package__, {facts})\n"
            );
        }
        Ok(format!(
            r#"import torch  # noqa: E402

{import}
ops = torch.ops.{id}


def add_op_namespace_prefix(op_name: str) -> str:
    """The full name of one of this build's ops."""
    return "{id}::" + op_name
"#
        ))
    }

    fn may_register_ops(&self, source: &str) -> bool {
        ["torch.library", "import library", "add_op_namespace_prefix"].iter().any(|sign| source.contains(sign))
    }
}
