//! setuptools, torch's `load`, CMake and meson under `cukiln exec`, each held against its plain build.

use std::path::PathBuf;
use std::process::Command;

use crate::support::foreign_builds::*;
use crate::support::*;

/// It needs the toolkit's headers outside nvcc, a math library, and more of the C++ library than an old one has.
const HOST_SOURCE: &str =
    "#include <cublas_v2.h>\n#include <cufft.h>\n#include <filesystem>\n#include <iostream>\n#include <thread>
extern \"C\" int version() { int major = 0; cublasGetProperty(MAJOR_VERSION, &major);
    std::thread([] { std::cout << std::filesystem::path(\"a/b\").filename() << std::endl; }).join(); return major; }\n";

/// A project, and the folder of CMake, ninja, meson and make.
struct Build {
    project: Project,
    tools: PathBuf,
}

impl Build {
    fn new() -> Option<Self> {
        let tools = conda_programs("build-systems", &["cmake", "ninja", "meson", "make"])?;
        let project = Project::foreign();
        project.write("src/host.cpp", HOST_SOURCE);
        Some(Self { project, tools })
    }

    /// Gives a command the build systems, and CUDA only if it `has_toolkit`.
    fn equipped(&self, mut command: Command, has_toolkit: bool) -> Command {
        let mut folders = vec![venv().join("bin"), self.tools.clone(), "/usr/bin".into(), "/bin".into()];
        if has_toolkit {
            folders.insert(0, toolkit("13.0").join("bin"));
        } else {
            command.env_remove("CUDA_HOME");
        }
        command.env("PATH", std::env::join_paths(folders).unwrap()).env("TORCH_CUDA_ARCH_LIST", "8.0");
        command.env("CUDAARCHS", "80-real");
        command
    }

    fn plainly(&self, line: &str) -> Command {
        self.equipped(self.project.plainly(line), true)
    }

    fn exec(&self, line: &str) -> Command {
        self.equipped(self.project.exec("--require A100", line), true)
    }

    /// A line under `--cuda`, on a machine without a toolkit.
    fn exec_with_fetched_toolkit(&self, line: &str) -> Command {
        self.equipped(self.project.exec("--cuda 13.0 --require A100", line), false)
    }

    /// Runs a line plainly and under `exec`, with `OUT` for its folder. Both must give one `library` there.
    #[track_caller]
    fn compare(&self, line: &str, library: &str) -> Vec<String> {
        self.plainly(&line.replace("OUT", "plain")).ok();
        self.exec(&line.replace("OUT", "own")).exits(0, &["Compiled 1 file for 8.0\n"]);
        assert_eq!(self.project.calls()[..2], [1, 0]);
        let expected = device_code(&self.project.path(&format!("plain/{library}")));
        assert_eq!(device_code(&self.project.path(&format!("own/{library}"))), expected);
        expected
    }

    /// Loads a library of both sources beside torch, which brings cuBLAS, and calls it.
    #[track_caller]
    fn check_loads(&self, library: &str) {
        let code = format!("import ctypes, torch; print(ctypes.CDLL('./{library}').version())");
        assert_eq!(self.project.python(&code).ok().stdout, "\"b\"\n13\n");
    }
}

fn setup_py(sources: &str, uses_ninja: &str) -> String {
    format!(
        "import os
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
extension = CUDAExtension('k', [{sources}], include_dirs=[os.path.abspath('inc')], libraries=['cublas'] * ('host' in \"{sources}\"))
setup(name='k', version='1', ext_modules=[extension], cmdclass={{'build_ext': BuildExtension.with_options(use_ninja={uses_ninja})}})"
    )
}

const EXTENSION: &str = "k.cpython-311-x86_64-linux-gnu.so";

#[test]
fn setuptools_without_ninja() {
    let Some(build) = Build::new() else { return };
    build.project.write("setup.py", setup_py("'src/k.cu'", "False"));
    build.compare("python setup.py build_ext --force --build-lib OUT", EXTENSION);
}

#[test]
fn pip_with_ninja_in_a_new_folder_each_time() {
    let Some(build) = Build::new() else { return };
    let project = &build.project;
    project.write("setup.py", setup_py("'src/k.cu'", "True"));
    let install = "tar czf ../k-1.tar.gz -C .. project/setup.py project/src project/inc && \
        python -m pip install --no-build-isolation --no-deps --no-index --no-cache-dir --target OUT ../k-1.tar.gz";
    let expected = build.compare(install, EXTENSION);
    build.exec(&install.replace("OUT", "again")).ok();
    assert_eq!(project.runs(["cicc", "ptxas", "host"]), [0, 0, 1]);

    project.write("setup.py", setup_py("'src/k.cu', 'src/host.cpp'", "True"));
    build.exec_with_fetched_toolkit(&install.replace("OUT", "fetched")).ok();
    assert_eq!(device_code(&project.path(&format!("fetched/{EXTENSION}"))), expected);
    build.check_loads(&format!("fetched/{EXTENSION}"));
}

#[test]
fn torchs_load() {
    let Some(build) = Build::new() else { return };
    let script = "import sys
from torch.utils.cpp_extension import load
load('k', sys.argv[2:], extra_include_paths=['inc'], build_directory=sys.argv[1], is_python_module=False)";
    build.project.write("load.py", script);
    let expected = build.compare("mkdir OUT && python load.py OUT src/k.cu", "k.so");
    build.exec_with_fetched_toolkit("mkdir fetched && python load.py fetched src/k.cu src/host.cpp").ok();
    assert_eq!(device_code(&build.project.path("fetched/k.so")), expected);
}

const CMAKE_LISTS: &str = "cmake_minimum_required(VERSION 3.25)
project(k LANGUAGES CXX CUDA)
add_library(k SHARED src/k.cu)
target_include_directories(k PRIVATE inc)
";

#[test]
fn cmake_with_make_and_its_folder_builds_later_without_exec() {
    let Some(build) = Build::new() else { return };
    let project = build.project.write("CMakeLists.txt", CMAKE_LISTS);
    let expected = build.compare("cmake -B OUT && cmake --build OUT", "libk.so");

    project.write("inc/value.h", "#define VALUE 8");
    build.plainly("cmake --build own && cmake --build plain").ok();
    let edited = device_code(&project.path("own/libk.so"));
    assert!(edited != expected && edited == device_code(&project.path("plain/libk.so")));

    // A folder that was configured without `exec` needs only to be configured again.
    project.write("inc/value.h", "#define VALUE 9");
    build.exec("cmake plain && cmake --build plain").ok();
    assert_eq!(project.calls()[0], 1);
}

#[test]
fn cmake_with_ninja_and_the_cudatoolkit_package() {
    let Some(build) = Build::new() else { return };
    let project = build.project.write("CMakeLists.txt", CMAKE_LISTS);
    let line = "cmake -G Ninja -B OUT && cmake --build OUT";
    let expected = build.compare(line, "libk.so");

    // The linker must also find what the library needs, for a program that uses it.
    let further = "find_package(CUDAToolkit REQUIRED)
target_sources(k PRIVATE src/host.cpp)
target_link_libraries(k PRIVATE CUDA::cublas CUDA::nvtx3)
add_library(with_driver SHARED driver.cpp)
target_link_libraries(with_driver PRIVATE CUDA::cuda_driver CUDA::cufft)
add_executable(app app.cpp)
target_link_libraries(app k with_driver)
add_executable(hello hello.cpp)";
    project
        .append("CMakeLists.txt", further)
        .write("driver.cpp", "#include <cuda.h>\nint start() { return cuInit(0); }");
    project.write("app.cpp", "extern \"C\" int version(); int start(); int main() { return version() + start(); }");
    project.write("hello.cpp", "#include <iostream>\nint main() { std::cout << 1.5; }");
    build.exec_with_fetched_toolkit(&line.replace("OUT", "fetched")).ok();
    assert_eq!(device_code(&project.path("fetched/libk.so")), expected);
    build.check_loads("fetched/libk.so");
    assert_eq!(project.command(project.path("fetched/hello")).ok().stdout, "1.5");
}

#[test]
fn meson() {
    let Some(build) = Build::new() else { return };
    let library =
        "shared_library('k', 'src/k.cu', include_directories: 'inc', cuda_args: '-gencode=arch=compute_80,code=sm_80'";
    let project = build.project.write(
        "meson.build",
        format!("project('k', 'cpp', 'cuda')\n{library}, dependencies: dependency('cuda', version: '>=13'))"),
    );
    let line = "meson setup --buildtype release OUT && meson compile -C OUT";
    let expected = build.compare(line, "libk.so");

    let further = "sources: 'src/host.cpp', dependencies: dependency('cuda', version: '>=13', modules: ['cublas'])";
    project.write("meson.build", format!("project('k', 'cpp', 'cuda')\n{library}, {further})"));
    build.exec_with_fetched_toolkit(&line.replace("OUT", "fetched")).ok();
    assert_eq!(device_code(&project.path("fetched/libk.so")), expected);
    build.check_loads("fetched/libk.so");
}

#[test]
fn a_library_that_is_asked_for_is_fetched_whole_and_runs() {
    let project = Project::foreign();
    project.write(
        "app.cpp",
        "#include <nvrtc.h>\nint main() { int major, minor; nvrtcVersion(&major, &minor); return major; }",
    );
    let line = "$CXX app.cpp -I$CUDA_HOME/include -L$CUDA_HOME/lib64 -Wl,-rpath,$CUDA_HOME/lib64 -lnvrtc && ./a.out";
    project.exec("--cuda 13.0 --with nvrtc", line).fails(13, &[]);
    // This one needs a newer C++ library than the machine may have.
    project.write(
        "app.cpp",
        "#include <nccl.h>\nint main() { int number; ncclGetVersion(&number); return 40 + number / 10000; }",
    );
    project.exec("--cuda 13.0 --with nccl", &line.replace("-lnvrtc", "-lnccl")).fails(42, &[]);
    project.exec("--cuda 13.0", "test $CXX = g++ && test $NVCC_CCBIN = /usr/bin/g++").env("CXX", "g++").ok();
}
