//! `cukiln test`, with real uv, torch and pytest. It is one test, so that torch is downloaded once.

use std::process::Command;

use serde_json::json;

use crate::support::*;

const SILU_TESTS: &str = "
import importlib.util, pathlib, sys
import pytest, torch
sys.path.insert(0, 'torch-ext')
import silu

def test_on_the_cpu():
    x = torch.randn(8)
    torch.testing.assert_close(silu.silu(x), torch.nn.functional.silu(x))

def test_only_the_wheel_and_the_declared_requirements_are_there():
    assert pathlib.Path(sys.prefix) in pathlib.Path(silu.__file__).parents
    present = [name for name in ('stray', 'six', 'idna', 'wcwidth') if importlib.util.find_spec(name)]
    assert present == ['six', 'idna', 'wcwidth']

def test_without_a_check_for_a_gpu():
    silu.silu(torch.randn(8, device='cuda'))

def test_that_would_pass_by_the_wrong_error():
    with pytest.raises(RuntimeError):
        silu.silu(torch.ones(8, dtype=torch.int8, device='cuda'))

@pytest.mark.skip(reason='slow')
def test_skipped():
    pass

def test_that_fails():
    assert silu.silu(torch.ones(1)).item() == 17
";

/// As the Hub's template has it, and as `cukiln init` does.
const TILE_OPS_TESTS: &str = "
import unittest
import torch, tile_ops

def test_that_falls_back_to_the_cpu():
    x = torch.ones(64, 64, dtype=torch.float16, device='cuda' if torch.cuda.is_available() else 'cpu')
    tile_ops.ops.matmul(x, x)

class Case(unittest.TestCase):
    @unittest.skipUnless(torch.cuda.is_available(), 'needs a GPU')
    def test_with_a_check(self):
        pass

    def test_without_a_check(self):
        torch.ones(1).cuda()
";

/// `cukiln test` on a machine that shows no GPU.
fn test(project: &Project, arguments: &str) -> Command {
    let mut command = project.cukiln(&format!("test {arguments}"));
    command.env("CUDA_VISIBLE_DEVICES", "");
    command
}

/// The same for a copy of an example, on the build that all tests share.
fn test_from(example: &Project, copy: &Project, arguments: &str) -> Command {
    test(copy, &format!("--from {:?} {arguments}", example.path("build")))
}

fn a_cpu_variant_runs_its_tests_in_a_clean_environment() {
    let project = Project::copy_of(&SILU_CPU.root);
    project.write("tests/test_silu.py", SILU_TESTS).write("stray.py", "").write("vendor/test_other.py", "1 / 0");
    project.write("tests/test_module.py", "import torch\nCAPABILITY = torch.cuda.get_device_capability()\n");
    project
        .write("tests/requirements.txt", "six\n")
        .write("pyproject.toml", "[dependency-groups]\ntest = [\"idna\"]\n");
    let before = tree(&project.root);
    let mut command = test_from(&SILU_CPU, &project, "--json --locked --with wcwidth");
    let ran = command.env("PYTHONPATH", &project.root).fails(1, &["its tests failed", "== 17", "skipped 3 tests"]);
    let row = &ran.json()["variants"][0];
    assert_eq!(row["tests"], json!({"passed": 2, "failed": 1, "need_gpu": 3, "skipped": 1}), "{}", ran.stderr);
    assert_eq!(row["ops"], json!(["silu(Tensor input) -> Tensor"]));
    assert_eq!(row["torch"], SILU_CPU.manifest()["variants"][0]["toolchain"]["torch"]);
    assert_eq!(tree(&project.root), before);

    let ran = test_from(&SILU_CPU, &project, "--offline -- tests/test_silu.py -k on_the_cpu").ok();
    assert_eq!(ran.stdout, "torch212-cxx11-cpu-x86_64-linux  ok  1 op, 1 passed\n");

    // A wheel is a build too, and a dynamic version need not be known.
    project.write("pyproject.toml", "[project]\nname = \"silu\"\ndynamic = [\"version\"]\n");
    let packed = project.cukiln(&format!("wheel --json --version 2 --from {:?}", SILU_CPU.path("build"))).ok().json();
    let from_wheel = format!("--from {} --offline -- tests/test_silu.py -k on_the_cpu", packed["wheels"][0]["path"]);
    has(&test(&project, &from_wheel).ok().stdout, &["ok  1 op, 1 passed"]);

    // An empty index shows which settings count.
    let empty = format!("file://{}", project.path("vendor").display());
    test_from(&SILU_CPU, &project, "").env("CUKILN_TORCH_INDEX", &empty).fails(1, &[&format!("from {empty}/cpu")]);
    project.write("pip.conf", "[install]\nno-index = true\n");
    test_from(&SILU_CPU, &project, "").env("PIP_CONFIG_FILE", "pip.conf").fails(1, &["uv cannot install the wheel"]);

    project.append("torch-ext/silu/__init__.py", "# An edit.");
    test_from(&SILU_CPU, &project, "").fails(1, &["built from different sources"]);
}

fn a_cuda_variant_proves_its_import_and_schemas_without_a_gpu() {
    let project = Project::copy_of(&TILE_OPS.root);
    let mut command = test_from(&TILE_OPS, project.write("tests/test_ops.py", TILE_OPS_TESTS), "--variant *cu130*");
    // The import guard refuses this GPU, which is no fault of the variant.
    command.env_remove("CUDA_VISIBLE_DEVICES").env("LD_LIBRARY_PATH", stub_driver("libnvidia-ml.so.1"));
    let ran = command.env("STUB_GPUS", "6.1").exits(0, &["skipped 3 tests for lack of a GPU", "cannot run on Stub 61"]);
    assert_eq!(ran.stdout, "torch-stable-abi210-cu130-x86_64-linux  ok  3 ops, 3 need a GPU\n");
}

fn what_is_built_first_fails_in_its_own_row() {
    let project = Project::with("8.0");
    project.write("tests/conftest.py", "import torch\ntorch.cuda.current_device()\n");
    has(&test(&project, "").exits(0, &["registers no op"]).stdout, &["ok  no ops, 1 needs a GPU"]);

    // The Hub's loader gives the installed wheel, and fetches nothing.
    project.append("build.toml", "[general.hub]\nrepo-id = \"me/tiny\"").write("tests/conftest.py", "");
    let by_both_ways = "import kernels, tiny\n\
        def test_it():\n    assert kernels.get_kernel('me/tiny', version=1).__file__ == tiny.__file__\n";
    let mut command = test(project.write("tests/test_hub.py", by_both_ways), "--with kernels==0.19.*");
    has(&command.env("HF_HUB_OFFLINE", "1").ok().stdout, &["1 passed"]);

    let package = "torch-ext/tiny/__init__.py";
    let undefined = "import torch\nfrom ._ops import ops\n\
        library = torch.library.Library(ops.name, 'IMPL')\nlibrary.impl('misspelt', abs, 'CPU')\n";
    test(project.write(package, undefined), "").fails(1, &["implements `misspelt` without a schema"]);
    let unimplemented = "import torch\nfrom ._ops import ops\n\
        library = torch.library.Library(ops.name, 'FRAGMENT')\nlibrary.define('forgotten() -> ()')\n\
        library.define('whole(Tensor x) -> Tensor')\nlibrary.impl('whole', abs, 'CPU')\n";
    project.remove("tests/test_hub.py").write(package, unimplemented);
    test(&project, "--gpu A100").exits(0, &["no `impl` for forgotten\n", "is not a release build"]);
    // The tests get numpy, and the import does not.
    let ran = test(project.write(package, "import numpy\n"), "").fails(1, &["No module named 'numpy'"]);
    has(&ran.stdout, &["FAILED  `import tiny` fails"]);
    has(&test(project.write("main/a.cu", "broken"), "").fails(1, &["main/a.cu"]).stdout, &["FAILED  it did not build"]);
}

#[test]
fn variants_are_installed_imported_and_tested() {
    a_cpu_variant_runs_its_tests_in_a_clean_environment();
    a_cuda_variant_proves_its_import_and_schemas_without_a_gpu();
    what_is_built_first_fails_in_its_own_row();
}
