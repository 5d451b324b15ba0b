//! `--cross`: Arm variants from this machine, whose host code runs under qemu.

use std::path::PathBuf;
use std::process::Command;

use cukiln::internals::ToolchainStore;

use crate::support::tvm_ffi::{self, ARM};
use crate::support::*;

/// A toolchain that a cross build has installed, by how its name begins.
fn installed(name: &str) -> PathBuf {
    let folders = std::fs::read_dir(ToolchainStore::default_root().join("installed")).unwrap();
    let paths = folders.map(|entry| entry.unwrap().path());
    paths.filter(|path| path.file_name().unwrap().to_str().unwrap().starts_with(name)).max().unwrap()
}

/// Has pip install the project's one wheel and a framework for Arm, and gives an Arm Python that runs code there.
fn on_arm(project: &Project, requirement: &str, code: &str) -> Option<Command> {
    if Command::new("qemu-aarch64").arg("--version").output().is_err() {
        skip("running Arm code, which needs qemu-aarch64");
        return None;
    }
    let pip = |folder: PathBuf, arguments: &[&str]| {
        let mut command = project.command(python_with_tvm_ffi());
        command.args(["-m", "pip", "install", "--quiet", "--only-binary=:all:", "--no-deps", "--python-version=3.11"]);
        command.args(["--platform=manylinux_2_28_aarch64", "--platform=manylinux2014_aarch64"]);
        command.arg("--target").arg(folder).args(arguments).ok();
    };
    // pip would choose the framework's own requirements for this machine.
    let requirements = [requirement, "numpy", "typing-extensions"];
    let framework = once(&format!("arm-{requirement}"), "", |folder| pip(folder.to_owned(), &requirements));
    pip(project.path("site"), &["--no-index", "--find-links=dist", "tiny"]);

    let python = installed("python-aarch64-linux");
    let mut command = project.command("qemu-aarch64");
    // This is glibc 2.28, the oldest that a wheel may meet.
    command.arg("-L").arg(installed("gcc-14-for-aarch64").join("aarch64-conda-linux-gnu/sysroot"));
    command.arg(python.join("bin/python3")).args(["-c", code]);
    command.env("PYTHONPATH", format!("site:{}", framework.display()));
    Some(command)
}

#[test]
fn a_cuda_variant_has_nvccs_images_and_its_host_code_runs() {
    let project = tvm_ffi::for_arm();
    has(&project.cukiln("build").ok().stdout, &["it is built on aarch64-linux", "`--cross`"]);
    project.cukiln("build --cross --locked").fails(2, &["`cukiln lock --cross`"]);
    project.cukiln("lock --cross").ok();
    // nvcc tells cicc that `char` is unsigned on Arm.
    project.append("main/a.cu", "static_assert(char(-1) > 0);");
    project.cukiln("wheel --cross --locked --strict").ok();
    assert!(project.path("dist/tiny-1+tvmffi0.1.cu130-cp39-abi3-manylinux_2_28_aarch64.whl").is_file());
    assert_eq!(cuobjdump("13.0", &project.library("tvm-ffi01-cu130-aarch64-linux")), ["sass 9.0"]);
    project.build("--cross --plain --out plain");
    has(&project.cukiln("diff plain build").ok().stdout, &["The device code is the same"]);

    let code = "import numpy, platform, tiny
x = numpy.ones(2, dtype='float32')
tiny.ops.scale(x)
print(platform.machine(), x, tiny.ops.runtime())
tiny.ops.scale(x.reshape(1, 2))";
    let Some(mut python) = on_arm(&project, "apache-tvm-ffi==0.1.9", code) else { return };
    assert_eq!(python.fails(1, &["one dimension is needed"]).stdout, "aarch64 [2. 2.] 13000\n");
}

#[test]
fn an_arm_bundle_shares_its_device_code_on_the_oldest_glibc() {
    let project = Project::empty_in("project");
    let extension =
        |name| format!("[tool.cukiln.extension.\"tiny.{name}\"]\nbindings = \"tvm-ffi\"\nsrc = [\"empty.cpp\"]\n");
    let variant =
        format!("[[tool.cukiln.variant]]\ntvm-ffi = \"0.1.9\"\ncuda = \"13.0\"\ncapabilities = \"9.0\"\n{ARM}\n");
    let head = "[project]\nname = \"tiny\"\nversion = \"1\"\n[tool.cukiln.kernel.main]\nsrc = [\"a.cu\"]\n";
    project.write("pyproject.toml", [head, &extension("one"), &extension("other"), &variant].concat());
    project.write("a.cu", large_kernel("whole", 1)).write("empty.cpp", "").write("tiny/__init__.py", "");
    project.cukiln("wheel --bundle --cross --strict").ok();
    let linked = project.path("build/tvm-ffi01-cu130-aarch64-linux/tiny/one.so");
    let sections = project.command(gnu("readelf")).arg("-SW").arg(&linked).ok().stdout;
    // The words after a section's name are its type, address, offset and size.
    let field = |name: &str, at| sections.split(name).nth(1).unwrap().split_whitespace().nth(at).unwrap().to_owned();
    let code = format!(
        "import ctypes, glob, tvm_ffi
expected = open({linked:?}, 'rb').read()[0x{}:][:0x{}]
for path in sorted(glob.glob('site/*/_variants/*/tiny/*.so')):
    base = ctypes.c_size_t.from_address(ctypes.CDLL(path)._handle).value
    fatbin = ctypes.c_size_t.from_address(base + 0x{} + 8).value
    print(ctypes.string_at(fatbin, len(expected)) == expected, expected in open(path, 'rb').read())",
        field(".nv_fatbin", 2),
        field(".nv_fatbin", 3),
        field(".nvFatBinSegment", 1),
    );
    let Some(mut python) = on_arm(&project, "apache-tvm-ffi==0.1.9", &code) else { return };
    assert_eq!(python.ok().stdout, "True False\nTrue False\n");

    project.append("pyproject.toml", "[tool.cukiln.link]\nflags = [\"-Wl,-z,max-page-size=4096\"]");
    project.cukiln("wheel --cross").fails(1, &["pages of 64 KiB"]);
}

#[test]
fn symbols_and_kernels_are_checked_and_device_code_links() {
    let project = tvm_ffi::for_arm();
    project.write("tvm-ffi-ext/binding.cpp", "");
    project.append("build.toml", "cuda-flags = [\"-rdc=true\"]").edit(
        "build.toml",
        "\"main/a.cu\"",
        "\"main/a.cu\", \"main/b.cu\"",
    );
    project
        .write("main/b.cu", "__global__ void fill(float*);\n__global__ void outer(float* x) { fill<<<1, 1>>>(x); }\n");
    project.append("main/b.cu", "#include <cuda.h>\n#include <curand.h>");
    project.append("main/b.cu", "int versions(int* to) { return curandGetVersion(to) + cuDriverGetVersion(to); }");
    project.build("--cross --strict");
    let needed = Command::new(gnu("readelf")).arg("-hd").arg(project.library("aarch64")).ok().stdout;
    has(&needed, &["AArch64", "[libcurand.so.10]", "[libcuda.so.1]"]);

    project.edit("build.toml", "cuda-flags = [\"-rdc=true\"]", "").write("main/a.cu", "");
    project.write("main/b.cu", "extern \"C\" int curandNothing();\nint call() { return curandNothing(); }\n");
    project.cukiln("build --cross").fails(1, &["nothing defines", "curandNothing"]);
    let lost = "#ifndef __CUDA_ARCH__\n__global__ void lost() {}\nvoid launch() { lost<<<1, 1>>>(); }\n#endif\n";
    project.write("main/b.cu", lost).cukiln("build --cross").fails(1, &["lost"]);
}

#[test]
fn a_torch_variant_imports_beside_torchs_arm_wheel() {
    let project = Project::on_cpu();
    project.write("cukiln.toml", format!("[[variant]]\ntorch = \"2.9\"\n{ARM}\n"));
    let op = "#include <torch/library.h>
TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, m) { m.def(\"next\", [](int64_t x) { TORCH_CHECK(x > 0, \"got \", x); return x + 1; }); }";
    project.append("torch-ext/binding.cpp", op).cukiln("wheel --cross --strict").ok();
    let code = "import tiny; print(tiny.ops.next(1)); tiny.ops.next(-1)";
    let Some(mut python) = on_arm(&project, "torch==2.9.*", code) else { return };
    assert_eq!(python.fails(1, &["RuntimeError: got -1"]).stdout, "2\n");
}

#[test]
fn what_cannot_give_an_arm_variant_is_refused() {
    let project = Project::with("9.0");
    project.write("cukiln.toml", format!("[[variant]]\ntorch = \"2.10\"\ncuda = \"12.8\"\n{ARM}\n"));
    for command in ["build --cross", "lock"] {
        let mut command = project.cukiln(&format!("{command} --offline"));
        command.env("CUKILN_TOOLCHAIN_DIR", project.beside("empty"));
        command.fails(2, &["Arm wheels of torch 2.10", "have none", "torch 2.11 or newer", "`torch-index`"]);
    }
    project.cukiln("build --variant *aarch64*").fails(2, &["pass `--cross`"]);

    let project = tvm_ffi::for_arm();
    project.append("cukiln.toml", &format!("gcc = {:?}", gnu("g++")));
    project.cukiln("build --cross").fails(2, &["compiles for x86_64-conda-linux-gnu, and not for"]);
}
