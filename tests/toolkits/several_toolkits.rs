//! What the cache and the shortcuts do across toolkits and torch versions.

use std::fs;
use std::process::Stdio;

use crate::support::made_up_torches::{compile, on_torches_with};
use crate::support::*;

#[test]
fn equal_steps_of_two_torch_versions_run_once() {
    let project = Project::with("8.0 9.0");
    project.section("reads", "cuda-capabilities = \"8.0\"").edit(
        "reads/k.cu",
        "__global__",
        "#include <torch/headeronly/version.h>\nint minor = TORCH_VERSION_MINOR;\n__global__",
    );
    project.edit("cukiln.toml", "\"2.12\"", "[\"2.12\", \"2.13\"]");
    // `main` once; `reads` twice, but for ptxas and fatbinary; the binding once.
    assert_eq!(
        project.build(""),
        "as 3, cicc 4, cudafe++ 3, cxx 1, fatbinary 2, host 3, link 2, preprocess 7, ptxas 3"
    );
    assert_ne!(fs::read(project.library("torch212")).unwrap(), fs::read(project.library("torch213")).unwrap());
}

#[test]
fn ptx_alone_builds_on_toolkits_with_and_without_its_ptxas_line() {
    let project = Project::with("compute_80").stable();
    project.variant("cuda = [\"12.8\", \"12.9\"]");
    let ran = project.cukiln("build --json").ok();
    has(&ran.steps(), &["cicc 2", "fatbinary 2"]);
    assert!(!ran.steps().contains("nvcc"));
    assert_eq!(cuobjdump("12.9", &project.library("cu129")), ["ptx 8.0"]);
}

#[test]
fn two_builds_share_a_cache_and_an_output_folder() {
    let project = Project::with("8.0").stable();
    project.variant("cuda = [\"12.8\", \"13.0\"]");
    let children = ["*cu128*", "*cu130*", "*"]
        .map(|glob| project.cukiln("build -q --variant").arg(glob).stdout(Stdio::null()).spawn().unwrap());
    assert!(children.into_iter().all(|mut child| child.wait().unwrap().success()));
    let together = tree(&project.path("build"));
    assert_eq!((project.build("--out alone"), tree(&project.path("alone"))), (String::new(), together));
}

#[test]
fn an_installed_gcc_a_cross_compiler_and_any_toolkit_reuse() {
    let settings = format!("gcc = {:?}\ncuda-home = {:?}", which::which("g++").unwrap(), newest_toolkit());
    assert_eq!(compile(&on_torches_with(2, "9.0", "13.5", &settings), "--verify")["verified"], 1);
    assert_eq!(compile(&on_torches_with(2, "9.0", "12.6", ""), "--verify")["verified"], 1);
    let for_arm = on_torches_with(2, "9.0", "13.0", "system = \"aarch64-linux\"");
    assert_eq!(compile(&for_arm, "--cross --verify")["verified"], 1);
}
