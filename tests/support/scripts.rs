//! Projects that have a `setup.py`, and nothing of cukiln's.

use std::path::Path;

use super::packages::MODULE;
use super::{KERNEL, Project, Run};

pub const VARIANT: &str = "[[variant]]\ntorch = \"2.12\"\ncuda = \"13.0\"\npython = \"3.11\"\n";
const HEAD: &str = "import os, time, torch
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension, CUDAExtension
SOURCES = ['native/module.cpp', 'native/fill.cu']
";

/// The package `demo`. Its script runs `lines`, and then passes `arguments` to `setup`.
pub fn scripted(lines: &str, arguments: &str) -> Project {
    let project = Project::empty_in("project");
    let call = format!("setup(name='demo', packages=['demo'], cmdclass={{'build_ext': BuildExtension}}, {arguments})");
    project.write("setup.py", format!("{HEAD}{lines}\n{call}\n"));
    project.write("native/module.cpp", MODULE.replace("ANSWER", "42")).write("native/fill.cu", KERNEL);
    project.write("demo/__init__.py", "import torch\nfrom ._C import answer\n");
    project
}

/// [`scripted`] with one extension, `demo._C`, which has a kernel. `options` go to its `CUDAExtension`.
pub fn one_extension(options: &str) -> Project {
    scripted("", &format!("version='1.0', ext_modules=[CUDAExtension('demo._C', SOURCES, {options})]"))
}

/// Python code that uses each library of [`of_every_kind`], and what it prints.
pub const USE_OF_EVERY_KIND: (&str, &str) = (
    "import demo, demo._hopper, demo.sub.deep, helper, torch; print(demo.answer, demo.plain.five(), torch.ops.demo.seven())",
    "42 5 7\n",
);

/// A script that does all the things which only the real setuptools and torch get right.
///
/// It asks torch about itself, has an extension for one capability, and puts the date into its version. One library
/// is read through ctypes, and another only registers ops. Its files are named in `MANIFEST.in` and `package_data`.
pub fn of_every_kind() -> Project {
    let lines = "assert 'ATen' in torch.__config__.parallel_info()
extensions = [
    CUDAExtension('demo._C', SOURCES, undef_macros=['NDEBUG'], define_macros=[('TEXT', '\"a b\"')]),
    CppExtension('demo._plain', ['native/plain.cpp']),
    CppExtension('demo._ops', ['native/ops.cpp'], extra_compile_args=['-O0', '-g0']),
]
if '9.0' in os.environ['TORCH_CUDA_ARCH_LIST']:
    extensions.append(CUDAExtension('demo._hopper', ['native/hopper.cpp', 'native/hopper_fill.cu']))";
    let arguments = "version='1.0+built' + time.strftime('%Y'), ext_modules=extensions, py_modules=['helper'], \
        include_package_data=True, package_data={'demo': ['tables/*.json', '.hiddenrc']}, \
        install_requires=open('needs.txt').read().splitlines()";
    let project = scripted(lines, arguments);
    let ops = "#include <torch/torch.h>\nTORCH_LIBRARY(demo, m) { m.def(\"seven\", []() -> int64_t { return 7; }); }";
    project.write("native/ops.cpp", ops).write("native/plain.cpp", "extern \"C\" int five() { return 5; }");
    project.write("native/hopper.cpp", project.read("native/module.cpp")).write("native/hopper_fill.cu", KERNEL);
    let finder = "import importlib.machinery, os
def path_of(name):
    return importlib.machinery.PathFinder.find_spec(name, [os.path.dirname(__file__)]).origin";
    let loader = "import ctypes\nfrom .where import path_of
torch.ops.load_library(path_of('_ops'))\nplain = ctypes.CDLL(path_of('_plain'))";
    project.write("demo/where.py", finder).append("demo/__init__.py", loader);
    project.write("MANIFEST.in", "recursive-include demo/sub *.py\n");
    project.write("needs.txt", "# Arrays.\nnumpy>=1.20  # Any will do.\n\ntorch\n");
    for path in ["helper.py", "demo/sub/__init__.py", "demo/sub/deep.py", "demo/tables/a.json", "demo/.hiddenrc"] {
        project.write(path, "");
    }
    project.write("demo/notes.txt", "This does not ship.");
    project
}

/// The names in a wheel, sorted.
pub fn files_of(project: &Project, wheel: impl AsRef<Path>) -> Vec<String> {
    let code = "import sys, zipfile; print(*sorted(zipfile.ZipFile(sys.argv[1]).namelist()), sep='\\n')";
    project.python(code).arg(wheel.as_ref()).ok().stdout.lines().map(String::from).collect()
}

/// The `METADATA` of a wheel.
pub fn metadata_of(project: &Project, wheel: impl AsRef<Path>) -> String {
    let code = "import sys, zipfile; wheel = zipfile.ZipFile(sys.argv[1])
print(*(wheel.read(name).decode() for name in wheel.namelist() if name.endswith('/METADATA')))";
    project.python(code).arg(wheel.as_ref()).ok().stdout
}
