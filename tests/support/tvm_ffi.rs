//! A Hub project for tvm-ffi.

use super::{KERNEL, Project};

const BUILD: &str = r#"
[general]
name = "tiny"
edition = 6
backends = ["cpu", "cuda"]

[tvm-ffi]
src = ["tvm-ffi-ext/binding.cpp"]
cxx-flags = ["-DFACTOR=2"]

[kernel.main]
language = "cpp-cuda"
src = ["main/a.cu"]
cuda-capabilities = ["9.0"]
"#;

const BINDING: &str = r#"
#include <tvm/ffi/tvm_ffi.h>
#define QUOTE(name) #name
#define TEXT(name) QUOTE(name)
void scale(tvm::ffi::TensorView x) {
  TVM_FFI_CHECK(x.ndim() == 1, ValueError) << "one dimension is needed";
  for (int64_t i = 0; i < x.numel(); ++i) static_cast<float*>(x.data_ptr())[i] *= FACTOR;
}
TVM_FFI_DLL_EXPORT_TYPED_FUNC(scale, scale);
tvm::ffi::String id() { return TEXT(TVM_FFI_EXTENSION_NAME); }
TVM_FFI_DLL_EXPORT_TYPED_FUNC(id, id);
#ifdef CUDA_KERNEL
int runtime();
TVM_FFI_DLL_EXPORT_TYPED_FUNC(runtime, runtime);
#endif
"#;

/// For the CPU and CUDA 13.0. Its function `runtime` asks the CUDA runtime for its version.
pub fn project() -> Project {
    let project = Project::empty_in("project");
    project.write("build.toml", BUILD).write("tvm-ffi-ext/binding.cpp", BINDING);
    project.write("tvm-ffi-ext/tiny/__init__.py", "from . import _ops\nfrom ._ops import ops, runs_on\n");
    project.write(
        "main/a.cu",
        format!("{KERNEL}int runtime() {{ int found = 0; cudaRuntimeGetVersion(&found); return found; }}\n"),
    );
    project
        .write("cukiln.toml", "[[variant]]\ntvm-ffi = \"0.1.9\"\n[[variant]]\ntvm-ffi = \"0.1.9\"\ncuda = \"13.0\"\n");
    project
}

pub const ARM: &str = "system = \"aarch64-linux\"";

/// The tvm-ffi project, for Arm and CUDA 13.0 alone.
pub fn for_arm() -> Project {
    let project = project();
    project.write("cukiln.toml", format!("[[variant]]\ntvm-ffi = \"0.1.9\"\ncuda = \"13.0\"\n{ARM}\n"));
    project
}
