//! `load`, which says how the package loads an extension's library.

use crate::ordinary::installed;
use crate::support::packages::{run_in, small, without_kernel};
use crate::support::*;

#[test]
fn a_library_that_is_loaded_by_its_path_needs_no_module_in_a_wheel_a_bundle_or_an_editable_install() {
    let project = without_kernel("");
    let load = "import ctypes, importlib.util, torch
path = importlib.util.find_spec(__name__ + '._C').origin
torch.ops.load_library(path)
answer = ctypes.CDLL(path).answer()";
    project
        .write("tiny_ops/__init__.py", load)
        .cukiln("build")
        .fails(2, &["does not say how it is loaded", "load = \"path\""]);
    project.write("csrc/module.cpp", "extern \"C\" int answer() { return ANSWER; }").build("--strict");
    project.remove("build");
    project.edit("pyproject.toml", "cxx-flags", "load = \"import\"\ncxx-flags");
    project.cukiln("build").fails(2, &["has no PyInit__C"]);
    assert!(!project.path("build").exists());

    project.edit("pyproject.toml", "\"import\"", "\"path\"").build("--strict");
    let code = "import tiny_ops; print(tiny_ops.answer)";
    for (form, arguments) in [("own", ""), ("bundle", "--bundle")] {
        project.cukiln(&format!("wheel --from build --out {form} {arguments}")).ok();
        let python = installed(&project, form, &["--find-links", form, "tiny-ops"]);
        assert_eq!(run_in(&project, &python, code).env("CUKILN_BACKEND", "cpu").ok().stdout, "1\n");
    }
    let python = clean_environment(&project, "editable");
    project.cukiln("build --editable --python").arg(&python).ok();
    assert_eq!(run_in(&project, &python, code).ok().stdout, "1\n");
}

#[test]
fn a_comment_does_not_remove_the_import_guard() {
    let project = small("");
    project.append("tiny_ops/__init__.py", "# Neither find_spec nor torch.ops.load_library is needed here.");
    project.cukiln("wheel").ok();
    run_in(&project, &installed(&project, "user", &["--find-links=dist", "tiny-ops"]), "import tiny_ops")
        .env("LD_LIBRARY_PATH", stub_driver("both"))
        .env("STUB_GPUS", "7.5")
        .fails(1, &["UnsupportedGpuError"]);
}
