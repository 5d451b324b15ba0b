//! What happens at import: beside other versions, other copies and other torches.

use crate::support::*;

/// `load(name, folder)` imports the one variant of a build folder as a package of that name.
const LOAD: &str = "
import glob, importlib.util, sys
def load(name, folder):
    spec = importlib.util.spec_from_file_location(name, glob.glob(folder + '/torch*/__init__.py')[0])
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]
";

#[test]
fn each_version_runs_its_own_code_whatever_is_global() {
    let project = Project::on_cpu();
    project.append(
        "torch-ext/binding.cpp",
        "int value(); extern int datum;\nextern \"C\" int exported() { return value() + datum; }",
    );
    for version in [1, 2] {
        project.write("main/a.cpp", format!("int datum = {version}0; int value() {{ return {version}; }}"));
        project.build(&format!("--out v{version}"));
    }
    let code = "
import ctypes, glob, torch
libraries = [ctypes.CDLL(glob.glob(f'v{version}/*/*.so')[0], ctypes.RTLD_GLOBAL) for version in (1, 2)]
print([library.exported() for library in libraries])";
    assert_eq!(project.python(code).ok().stdout, "[11, 22]\n");
}

#[test]
fn a_second_copy_of_a_build_works_or_raises() {
    let project = Project::copy_of(&SILU_CPU.root);
    for copy in ["build", "copy", "changed"] {
        project.command("cp").arg("-r").arg(SILU_CPU.path("build")).arg(copy).ok();
    }
    let ops = "changed/torch212-cxx11-cpu-x86_64-linux/_ops.py";
    project.edit(ops, "\\\"digest\\\":\\\"", "\\\"digest\\\":\\\"other");
    let code = format!(
        "{LOAD}
import kernels, pathlib, torch
first = load('silu', 'copy')
for other in kernels.get_local_kernel(pathlib.Path('.'), backend='cpu'), load('again', 'copy'):
    assert torch.equal(other.silu(torch.ones(2)), first.silu(torch.ones(2)))
load('changed', 'changed')"
    );
    project.python(&code).fails(1, &["ImportError: silu is already loaded from", "changed/torch212"]);

    // A copy that another tool built keeps no record of itself.
    let unrecorded =
        format!("{LOAD}\nimport torch\ntorch.ops.load_library(glob.glob('copy/*/*.so')[0])\nload('silu', 'build')");
    project.python(&unrecorded).fails(1, &["ImportError: another copy of silu"]);
}

#[test]
fn a_package_that_registers_ops_from_python_is_not_shared() {
    let project = Project::on_cpu();
    project.append("torch-ext/tiny/__init__.py", "from ._ops import add_op_namespace_prefix").build("");
    project.command("cp").args(["-r", "build", "copy"]).ok();
    project
        .python(&format!("{LOAD}\nload('a', 'build')\nload('b', 'copy')"))
        .fails(1, &["ImportError: tiny is already"]);
}

#[test]
fn a_library_for_another_cuda_names_both_and_the_wheel_to_install() {
    let project = Project::empty_in("project");
    std::fs::create_dir(project.path("build")).unwrap();
    project
        .command("cp")
        .arg("-r")
        .arg(TILE_OPS.path("build/torch-stable-abi210-cu128-x86_64-linux"))
        .arg("build")
        .ok();
    let texts =
        ["built for torch 2.10 or newer with CUDA 12.8", "torch is 2.12", "CUDA 13.0", "+torchstable2.10.cu130"];
    project.python(&format!("{LOAD}\nload('tile_ops', 'build')")).fails(1, &texts);
}

#[test]
fn a_symbol_that_the_installed_torch_lacks_is_explained() {
    let project = Project::copy_of(&SILU_CPU.root);
    project.command("cp").arg("-r").arg(SILU_CPU.path("build")).arg("build").ok();
    // A renamed symbol stands for one that a nightly torch has dropped.
    let library = project.library("cpu");
    let mut bytes = std::fs::read(&library).unwrap();
    let symbol = memchr::memmem::find(&bytes, b"_ZN5torch7LibraryC1").unwrap();
    bytes[symbol + "_ZN5torch7".len()] = b'X';
    std::fs::write(library, bytes).unwrap();
    let texts = ["lacks the symbol _ZN5torch7Xibrary", "releases of torch 2.12", "build this package from source"];
    project.python(&format!("{LOAD}\nload('silu', 'build')")).fails(1, &texts);
}

#[test]
fn what_could_never_be_imported_is_refused() {
    let project = Project::on_cpu();
    project.write("torch-ext/binding.cpp", BINDING.replace("TORCH_EXTENSION_NAME", "other"));
    project.cukiln("build").fails(1, &["has no PyInit__tiny_cpu_", "REGISTER_EXTENSION(TORCH_EXTENSION_NAME)"]);
    project.write("torch-ext/binding.cpp", BINDING).append("torch-ext/tiny/__init__.py", "import tiny._ops");
    project.cukiln("build").exits(0, &["imports itself by its absolute name", "torch-ext/tiny/__init__.py:2:1"]);
    project.cukiln("build --strict").fails(2, &["imports itself"]);
    std::fs::rename(project.path("torch-ext/tiny"), project.path("torch-ext/Tiny")).unwrap();
    project.cukiln("wheel").fails(2, &["must be `torch-ext/tiny`", "`torch-ext/Tiny`"]);
}
