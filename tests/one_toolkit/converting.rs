//! `cukiln init --from`.

use serde_json::json;

use crate::support::*;

const SETUP: &str = r#"
import os, platform, subprocess
import numpy
import torch
from packaging.version import Version
from setuptools import find_packages, setup
from torch.utils.cpp_extension import CUDA_HOME, BuildExtension, CUDAExtension, include_paths

here = os.path.dirname(os.path.abspath(__file__))
cuda = Version(subprocess.check_output([CUDA_HOME + "/bin/nvcc", "-V"], text=True).split("release ")[1].split(",")[0])
nvcc = ["-Xptxas", "-v", "--threads", "4", "-gencode", "arch=compute_80,code=sm_80", "-I" + here + "/third party"]
if cuda >= Version("12.8"):
    nvcc += ["-DNEW", "-gencode=arch=compute_120,code=[sm_120,compute_120]"]
if os.getenv("TINY_DEBUG"):
    nvcc += ["-G"]
if torch.__version__ < "2.10":
    nvcc += ["-DOLD_TORCH"]
sources = ["csrc/binding.cpp", "csrc/a.cu"] + (["csrc/arm.cpp"] if platform.machine() == "aarch64" else [])

class Custom(BuildExtension):
    pass

setup(
    name="tiny", version="0.3", description="From the script", license="MIT", author="A. Project",
    package_dir={"": "src"}, packages=find_packages("src", exclude=["*.tests"]),
    install_requires=["torch"], extras_require={"test": ["pytest"]}, data_files=[("share", ["a"])],
    entry_points={"console_scripts": ["tiny = tiny:main"]},
    ext_modules=[CUDAExtension(
        "tiny._C", sources, include_dirs=[here + "/csrc", "/opt/elsewhere"] + include_paths(),
        define_macros=[("TEXT", '"a b"')], libraries=["cublas"], extra_objects=["old.o"],
        extra_compile_args={"cxx": ["-O2"], "nvcc": nvcc},
    )],
    cmdclass={"build_ext": Custom},
)
"#;

fn sources() -> Project {
    let project = Project::empty_in("project");
    project.write("csrc/binding.cpp", "#include <torch/extension.h>").write("csrc/a.cu", KERNEL).write("csrc/b.cu", "");
    project.write("src/tiny/__init__.py", "__version__ = '0.3'").write("src/tiny/tests/__init__.py", "");
    project
}

#[test]
fn a_setup_py_becomes_tables_and_what_they_lack_is_listed() {
    let project = sources();
    let before = "# Ours.\r\n[project]\r\nname = \"tiny\"  # keep\r\ndynamic = [\"description\"]\r\n\r\n[tool.ruff]\r\nline-length = 99\r\n";
    project.write("setup.py", SETUP).write("pyproject.toml", before);
    let ran = project.cukiln("init --from setup.py --json").exits(0, &["cukiln now runs"]);
    let written = project.read("pyproject.toml");
    assert_eq!(written.matches('\n').count(), written.matches("\r\n").count());
    insta::assert_snapshot!("from_setup_py", written.replace('\r', ""));
    let left_out = words(&ran.json()["left_out"]);
    has(
        &left_out,
        &[
            "/opt/elsewhere",
            "extra_objects",
            "TINY_DEBUG",
            "adds `-DOLD_TORCH`",
            "adds `csrc/arm.cpp`",
            "build_ext",
            "data_files",
        ],
    );
    has(&project.cukiln("plan --strict").ok().stdout, &["8.0 12.0+PTX", "-cp312"]);

    project.cukiln("init --from setup.py").fails(2, &["already has `[tool.cukiln]`"]);
    project.write("pyproject.toml", before).write("setup.py", "raise OSError('no submodule')");
    project.cukiln("init --from setup.py").fails(2, &["setup.py` fails", "no submodule"]);
    assert_eq!(project.read("pyproject.toml"), before);
}

#[test]
fn compile_commands_keep_each_files_flags_and_architectures() {
    let project = sources();
    let out = project.path("out");
    let entry = |file: &str, flags: &str| {
        let file = project.path(file).display().to_string();
        let command = format!(
            "ccache /usr/bin/tool -DTORCH_EXTENSION_NAME=_C {flags} -MD -MT x.o -MF x.o.d -o CMakeFiles/_C.dir/x.o -c {file}"
        );
        json!({"directory": out, "file": file, "command": command})
    };
    project.write("out/includes.rsp", "-I\"../csrc\"");
    let entries = json!([
        entry("csrc/binding.cpp", &format!("-isystem {}/include -fPIC -DTEXT=\\\"a\\\"", torch_home("2.12").display())),
        entry("csrc/a.cu", "--options-file includes.rsp '--generate-code=arch=compute_90a,code=[sm_90a]' -x cu"),
        entry(
            "csrc/b.cu",
            &format!("-D__CUDA_NO_HALF_OPERATORS__ -arch=sm_80 -x cu -isystem{}/include", torch_home("2.12").display())
        ),
        entry("../outside.cu", ""),
    ]);
    project.write("out/compile_commands.json", entries.to_string());
    let printed = project.cukiln("init --from out/compile_commands.json --name tiny").ok().stdout;
    has(&printed, &["outside.cu` lies outside the project", "the version"]);
    insta::assert_snapshot!("from_compile_commands", project.read("pyproject.toml"));
    has(&project.cukiln("plan").ok().stdout, &["9.0a", "8.0+PTX"]);
}

#[test]
fn a_project_is_for_cuda_without_a_kernel_and_what_setuptools_reads_itself_is_listed() {
    let project = sources();
    let setup = "from setuptools import setup
from torch.utils.cpp_extension import CUDAExtension
setup(name='other', ext_modules=[CUDAExtension('top', ['csrc/binding.cpp'])], entry_points='[a]', package_data={'': ['.libs/*']})";
    project.write("setup.py", setup).write("setup.cfg", "").write("pyproject.toml", "[tool.setuptools]");
    let left_out = words(&project.cukiln("init --from setup.py --json").ok().json()["left_out"]);
    has(&left_out, &["setup.cfg", "[tool.setuptools]", "entry_points", "package_data", "which Python packages"]);
    has(&project.cukiln("plan").ok().stdout, &["cu130"]);

    let entry = |target: &str, file: &str, flag: &str| json!({"directory": project.root, "file": file, "arguments": ["cc", flag, "-o", format!("CMakeFiles/{target}.dir/x.o")]});
    let entries =
        json!([entry("a", "csrc/binding.cpp", "-DA"), entry("a", "csrc/c.cpp", "-DC"), entry("b", "csrc/a.cu", "-DB")]);
    project.write("csrc/c.cpp", "").write("commands.json", entries.to_string()).write("pyproject.toml", "");
    project.cukiln("init --from commands.json").ok();
    let plan = project.cukiln("plan --json").ok().json();
    assert_eq!(named(&plan["variants"][0]["sections"], "a_kernels")["built"], true);
}
