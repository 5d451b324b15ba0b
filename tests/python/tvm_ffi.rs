//! `[tvm-ffi]` projects, beside the real tvm-ffi and without torch.

use std::process::Command;

use crate::support::tvm_ffi::project;
use crate::support::*;

fn python(project: &Project, code: &str) -> Command {
    let mut command = project.command(python_with_tvm_ffi());
    command.args(["-c", code]);
    command
}

#[test]
fn it_loads_from_the_hub_folder_and_from_a_bundle_and_is_tested() {
    let project = project();
    project.build("--strict");
    assert_eq!(project.manifest()["variants"][1]["toolchain"]["tvm-ffi"], "0.1.9");
    assert_eq!(cuobjdump("13.0", &project.library("tvm-ffi01-cu130-x86_64-linux")), ["sass 9.0"]);
    let code = "import kernels, numpy, pathlib
tiny = kernels.get_local_kernel(pathlib.Path('.'), backend='cpu')
x = numpy.arange(3, dtype='float32')
tiny.ops.scale(x)
print(x, tiny._ops.torch_add_op_namespace_prefix('f') == tiny.ops.id() + '::f', tiny._ops.has_torch, tiny._ops.has_jax)
tiny.ops.scale(x.reshape(1, 3))";
    let ran = python(&project, code).fails(1, &["ValueError", "one dimension is needed"]);
    assert_eq!(ran.stdout, "[0. 2. 4.] True False False\n");

    project.cukiln("wheel --from build --bundle").ok();
    python(&project, "import glob, shutil; shutil.unpack_archive(glob.glob('dist/*.whl')[0], 'site', 'zip')").ok();
    has(&project.read("site/tiny-1.dist-info/METADATA"), &["Requires-Dist: apache-tvm-ffi>=0.1.9,<0.2\n"]);
    let import = |code: &str| {
        let mut command = python(&project, &format!("import tiny; print(tiny._ops.variant, {code})"));
        command.env("PYTHONPATH", "site");
        command
    };
    let with_driver = |mut command: Command, cuda: &str| {
        command.env("LD_LIBRARY_PATH", stub_driver("both")).env("STUB_GPUS", "9.0").env("STUB_CUDA", cuda);
        command
    };
    assert_eq!(import("''").ok().stdout.trim(), "tvm-ffi01-cpu-x86_64-linux");
    assert_eq!(with_driver(import("tiny.runs_on('main')"), "13020").ok().stdout, "tvm-ffi01-cu130-x86_64-linux True\n");
    has(&import("tiny.ops.runtime()").env("CUKILN_BACKEND", "cuda").ok().stdout, &[" 13000"]);
    with_driver(import("''"), "12080").fails(1, &["fits a driver for CUDA 12.8"]);
    python(&project, "import tvm_ffi; tvm_ffi.__version__ = '0.1.8'; import tiny")
        .env("PYTHONPATH", "site")
        .fails(1, &["built for tvm-ffi 0.1.9, but 0.1.8", "pip install 'apache-tvm-ffi>=0.1.9,<0.2'"]);

    project.write("tests/test_id.py", "import tiny\ndef test_id():\n    assert tiny.ops.id().startswith('_tiny_')\n");
    let tested = project.cukiln("test --from build --json").ok().json();
    assert_eq!(words(&tested["variants"][1]["ops"]), "id runtime scale");
    assert_eq!(tested["variants"][0]["tests"]["passed"], 1);

    let mut local = project.cukiln("build --local --json --out local");
    local.arg("--python").arg(python_with_tvm_ffi());
    assert_eq!(words(&local.ok().json()["built"]), "tvm-ffi01-cpu-x86_64-linux");
    assert_eq!(words(&with_driver(local, "13020").ok().json()["built"]), "tvm-ffi01-cu130-x86_64-linux");
}

#[test]
fn nvidias_libraries_are_required_since_no_torch_brings_them() {
    let project = project();
    project
        .write("tvm-ffi-ext/binding.cpp", "#include <curand.h>\nint version(int* to) { return curandGetVersion(to); }");
    project.build("--variant *cu130*");
    assert_eq!(words(&project.manifest()["variants"][0]["requires"]), "cuda-toolkit[curand]>=13,<14");
    std::fs::rename(project.path("build/tvm-ffi01-cu130-x86_64-linux"), project.path("tiny")).unwrap();
    python(&project, "import tiny").fails(1, &["libcurand.so.10: run `pip install 'cuda-toolkit[curand]>=13,<14'`"]);
    std::os::unix::fs::symlink(venv().join("lib/python3.11/site-packages/nvidia"), project.path("nvidia")).unwrap();
    python(&project, "import tiny").ok();
}

#[test]
fn its_variants_come_from_any_set_and_keys_for_the_other_framework_are_reported() {
    let project = project();
    let plan = project.cukiln("plan --variants hub --json").ok().json();
    let names = plan["variants"].as_array().unwrap().iter().map(|variant| variant["name"].as_str().unwrap());
    assert_eq!(
        names.filter_map(|name| name.strip_suffix("-aarch64-linux")).collect::<Vec<_>>(),
        ["tvm-ffi01-cu126", "tvm-ffi01-cu130", "tvm-ffi01-cu132", "tvm-ffi01-cu134", "tvm-ffi01-cpu"]
    );
    project.variant("tvm-ffi = \"0.1\"").cukiln("plan").fails(2, &["write three numbers"]);
    project
        .variant("torch-index = \"file:///none\"")
        .cukiln("build --strict")
        .fails(2, &["the project is for tvm-ffi"]);
    project.append("build.toml", "[torch]").cukiln("plan").fails(2, &["`[torch]` or `[tvm-ffi]`, not both"]);

    let for_torch = Project::on_cpu();
    for_torch.variant("tvm-ffi = \"0.1.9\"").cukiln("build --strict").fails(2, &["the project is for torch"]);
    for_torch.edit("cukiln.toml", "torch = \"2.12\"", "").cukiln("plan").fails(2, &["this variant names none"]);
}
