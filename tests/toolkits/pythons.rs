//! Free-threaded Python, and Pythons that a torch has no wheel for.

use std::path::{Path, PathBuf};

use cukiln::internals::Need;

use crate::support::packages::without_kernel;
use crate::support::*;

fn free_threaded() -> PathBuf {
    toolchain(Need::OtherPython("3.14t".parse().unwrap())).join("bin/python3")
}

/// Imports a library beside torch's own, which serve every Python, and prints an expression.
fn import(project: &Project, library: &Path, expression: &str) -> String {
    let code = "import ctypes, importlib.machinery, importlib.util, os, sys
ctypes.CDLL(sys.argv[1])
name, suffix = os.path.basename(sys.argv[2]).split('.', 1)
assert '.' + suffix == importlib.machinery.EXTENSION_SUFFIXES[0]
module = importlib.util.module_from_spec(importlib.util.spec_from_file_location(name, sys.argv[2]))";
    let mut python = project.command(free_threaded());
    python.arg("-c").arg(format!("{code}\nprint({expression})"));
    python.arg(venv().join("lib/python3.11/site-packages/torch/lib/libtorch.so")).arg(library).ok().stdout
}

#[test]
fn a_free_threaded_python_gets_a_wheel_beside_the_abi3_one() {
    let project = without_kernel("");
    project.edit("pyproject.toml", "torch = \"2.12\"", "torch = \"2.12\"\npython = [\"3.12\", \"3.13\", \"3.14t\"]");
    let packed = project.cukiln("wheel --strict").ok().stdout;
    has(&packed, &["-cp39-abi3-manylinux", "-cp314-cp314t-manylinux"]);
    assert_eq!(packed.lines().count(), 2);
    let library = "build/torch212-cxx11-cpu-x86_64-linux-cp314t/tiny_ops/_C.cpython-314t-x86_64-linux-gnu.so";
    assert_eq!(import(&project, &project.path(library), "module.answer"), "1\n");
}

#[test]
fn a_local_build_of_a_hub_project_leaves_the_gil_off() {
    let project = Project::on_cpu();
    project.made_up_torch("site/torch", "2.12", "13.0");
    project.cukiln("build --python").arg(free_threaded()).env("PYTHONPATH", project.beside("site")).ok();
    let library = "build/torch212-cxx11-cpu-x86_64-linux-cp314t/_tiny_cpu_local.cpython-314t-x86_64-linux-gnu.so";
    assert_eq!(import(&project, &project.path(library), "sys._is_gil_enabled()"), "False\n");
}

#[test]
fn the_plan_refuses_a_python_that_torch_has_no_wheel_for() {
    let project = Project::empty_in("project");
    let plan = |torch: &str, python: &str, more: &str| {
        let table = format!("[[variant]]\ntorch = {torch}\ncuda = [\"13.0\", \"13.2\"]\npython = \"{python}\"\n{more}");
        project.write("setup.py", "").write("cukiln.toml", table).cukiln("plan")
    };
    let refusal =
        plan("[2.14, 2.16]", "3.10", "").fails(2, &["torch 2.16 has no wheel for Python 3.10", "cukiln.toml:1"]);
    assert_eq!(refusal.stderr.matches("has no wheel").count(), 1);
    plan("[2.14, 2.16]", "3.10", "").arg("--variant=torch214*").ok();
    plan("2.13", "3.13t", "").fails(2, &["3.14t", "torch-index"]);
    plan("2.13", "3.13t", "torch-index = \"own\"").ok();
    has(&plan("2.99", "3.19t", "").ok().stdout, &["torch299-cxx11-cu130-x86_64-linux-cp319t"]);
    plan("2.12", "3.12t", "").fails(2, &["free-threaded builds begin with 3.13t"]);
    plan("2.12", "3.14tt", "").fails(2, &["not a Python version"]);
}
