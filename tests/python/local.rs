//! `--local`, and the daily loop.

use std::process::Command;

use crate::support::*;

fn on_gpus(project: &Project, library: &str, gpus: &str, arguments: &str) -> Command {
    let mut command = project.cukiln(&format!("build --local --json {arguments}"));
    command.env("VIRTUAL_ENV", venv()).env("LD_LIBRARY_PATH", stub_driver(library)).env("STUB_GPUS", gpus);
    command
}

#[test]
fn detected_gpus_get_what_the_release_would_run() {
    let project = Project::with("8.0 9.0a 12.0 12.1+PTX");
    project.section("hopper", "cuda-capabilities = \"9.0a\"").build("--out release");
    for library in ["libcuda.so.1", "libnvidia-ml.so.1"] {
        let steps = on_gpus(&project, library, "8.6,9.0,12.1", "")
            .env("CUDA_VISIBLE_DEVICES", "2,0")
            .exits(0, &["Stub 121 (12.1)"])
            .steps();
        assert!(["cicc", "ptxas", "cudafe", "preprocess"].iter().all(|kind| !steps.contains(kind)), "{steps}");
        assert_eq!(
            (words(&project.shipped("main")["sass"]), words(&project.shipped("main")["ptx"])),
            ("8.0 12.1".to_owned(), "12.1".to_owned())
        );
        assert_eq!(project.shipped("hopper")["notes"][0]["action"], "link-only");
        on_gpus(&project, library, "9.0", "").env("CUDA_VISIBLE_DEVICES", "").fails(2, &["found no GPU", "--gpu"]);
    }
    assert_eq!(project.manifest()["release"], false);
    project.cukiln("diff --subset build release").ok();
    project.cukiln("diff --subset release build").fails(1, &[]);

    on_gpus(&project, "libcuda.so.1", "8.6", "").env("TORCH_CUDA_ARCH_LIST", "9.0").ok();
    assert_eq!(words(&project.shipped("main")["sass"]), "9.0a");
    // The id is fixed, so the binding is left alone.
    project.edit("main/a.cu", "1.0f", "2.0f");
    assert_eq!(
        on_gpus(&project, "libcuda.so.1", "9.0", "").ok().steps(),
        "as 1, cicc 1, cudafe++ 1, fatbinary 1, link 1, preprocess 2, ptxas 1"
    );
}

#[test]
fn a_containers_list_is_narrowed_to_what_the_project_serves() {
    let project = Project::quick("8.6 9.0a");
    let with_list = |list: &str| {
        let mut command = on_gpus(&project, "libcuda.so.1", "8.9", "");
        command.env("TORCH_CUDA_ARCH_LIST", list);
        command
    };
    let sass = || words(&project.shipped("main")["sass"]);
    with_list("Kepler;7.0 Ampere;9.0;Rubin 12.0+PTX").exits(0, &["leaves out Kepler 7.0 8.0 Rubin 12.0+PTX of"]);
    assert_eq!(sass(), "8.6 9.0a");
    with_list("native").exits(0, &["Stub 89"]);
    assert_eq!(sass(), "8.6");
    with_list("7.5").fails(2, &["no section serves it"]);
    with_list("Rubin").fails(2, &["needs CUDA 13.4"]);
    on_gpus(&project, "libcuda.so.1", "8.9", "--arch '7.5 8.6'").fails(2, &["no section serves it"]);

    // A section without a list would take any target, but the variant says what the project is for.
    project.edit("build.toml", "cuda-capabilities = \"8.6 9.0a\"", "").append("cukiln.toml", "capabilities = \"8.6\"");
    with_list("7.5 8.6").exits(0, &["leaves out 7.5 of"]);
    assert_eq!(sass(), "8.6");
}

#[test]
fn a_detected_gpu_passes_the_same_gate() {
    let project = Project::new("");
    project
        .write("site/torch/__init__.py", "")
        .write("site/torch/version.py", "__version__ = '2.7.1+cu126'\ncuda = '12.6'\n");
    on_gpus(&project, "libcuda.so.1", "12.0", "")
        .env("PYTHONPATH", project.path("site"))
        .fails(2, &["Stub 120", "needs CUDA 12.8"]);
}

#[test]
fn an_installed_toolkit_is_used_if_it_matches() {
    let project = Project::with("9.0");
    let uses = |version: &str| {
        on_gpus(&project, "libcuda.so.1", "9.0", "")
            .env("CUDA_HOME", toolkit(version))
            .ok()
            .stderr
            .contains(toolkit(version).to_str().unwrap())
    };
    assert_eq!([uses("13.0"), uses("12.8")], [true, false]);
}

#[test]
fn an_installed_toolkit_that_lacks_a_header_is_replaced() {
    let project = Project::quick("9.0");
    let home = project.append("main/a.cu", "#include <cusparse.h>").beside("conda");
    Command::new("cp").arg("-rs").arg(toolkit("13.0")).arg(&home).ok();
    project.remove("../conda/targets/x86_64-linux/include/cusparse.h");
    on_gpus(&project, "libcuda.so.1", "9.0", "--section main").env("CUDA_HOME", home).exits(0, &["lacks cusparse.h"]);
}

#[test]
fn one_file_alone_carries_its_added_image() {
    let project = Project::with("9.0 12.1");
    project.write("main/b.cu", "__global__ void other(int* x) { *x = 1; }\n").edit(
        "build.toml",
        "\"main/a.cu\"",
        "\"main/a.cu\", \"main/b.cu\"",
    );
    project.append("cukiln.toml", "[kernel.main.source.\"main/b.cu\"]\nadd-capabilities = [\"12.1a\"]");
    let sass = || [0, 1].map(|index| words(&project.shipped("main")["sources"][index]["sass"]));
    project.build("");
    assert_eq!(
        (sass(), words(&project.shipped("main")["sass"])),
        (["9.0 12.1", "9.0 12.1 12.1a"].map(String::from), "9.0 12.1".to_owned())
    );
    on_gpus(&project, "libcuda.so.1", "12.1", "").ok();
    assert_eq!(sass(), ["12.1", "12.1 12.1a"]);
    on_gpus(&project, "libcuda.so.1", "9.0", "").ok();
    assert_eq!(sass(), ["9.0", "9.0"]);
}

#[test]
fn parts_compile_without_linking_and_flags_change_one_build() {
    let project = Project::with("8.0");
    let one_file = "as 1, cicc 1, cudafe++ 1, fatbinary 1, host 1, preprocess 2, ptxas 1";
    assert_eq!(project.section("second", "cuda-capabilities = \"8.0\"").build("--section second"), one_file);
    assert_eq!(project.build("--source ./main/a.cu"), one_file);
    assert!(!project.path("build").exists());
    project.cukiln("build --section secnd").fails(2, &["did you mean `second`"]);
    assert_eq!(project.build(""), "cxx 1, link 1");
    let release = tree(&project.path("build"));
    for (flag, section) in [
        ("--lineinfo", ".debug_line"),
        ("--debug", ".nv_debug_info_reg_sass"),
        ("--cuda-flag -lineinfo", ".debug_line"),
    ] {
        project.build(flag);
        assert_eq!(project.manifest()["release"], false);
        has(
            &project
                .command(toolkit("13.0").join("bin/cuobjdump"))
                .arg("-elf")
                .arg(project.library("cu130"))
                .ok()
                .stdout,
            &[section],
        );
    }
    assert_eq!((project.build(""), tree(&project.path("build"))), (String::new(), release));
}

#[test]
fn a_new_project_is_named_after_its_folder_and_replaces_nothing() {
    let project = Project::empty_in("My Kernel");
    project.cukiln("init .").ok();
    has(&project.read("torch-ext/my_kernel/__init__.py"), &["def scale"]);
    project.cukiln("init .").fails(2, &["exists already"]);
    project.cukiln("plan --strict").ok();
}

#[test]
fn an_editable_install_follows_local_builds_and_outlives_a_release() {
    let project = Project::on_cpu();
    let python = clean_environment(&project, "env");
    let set = |value: u8| project.write("main/a.cpp", format!("extern \"C\" int value() {{ return {value}; }}"));
    let imported = || {
        let code = "import ctypes, tiny; print(ctypes.CDLL(tiny._tiny_cpu_local.__file__).value())";
        crate::support::packages::run_in(&project, &python, code)
    };
    set(1).cukiln("build --editable --python").arg(&python).ok();
    set(2).build("");
    imported().fails(1, &["ImportError: the editable install of tiny is stale: main/a.cpp changed"]);
    assert_eq!(imported().env("CUKILN_ALLOW_STALE", "1").ok().stdout, "1\n");
    set(3).cukiln("build --python").arg(&python).ok();
    assert_eq!(imported().ok().stdout, "3\n");
    // On the stable ABI the variant has another name.
    set(4).edit("build.toml", "[torch]\n", "[torch]\nstable-abi = \"2.10\"\n");
    imported().fails(1, &["build.toml, main/a.cpp changed"]);
    project.cukiln("build --python").arg(&python).ok();
    assert_eq!(imported().ok().stdout, "4\n");
}

#[test]
fn the_doctor_finds_a_driver_that_is_too_old() {
    let project = Project::new("");
    let doctor = |cuda: &str| {
        let mut command = project.cukiln("doctor");
        command
            .env("VIRTUAL_ENV", venv())
            .env("LD_LIBRARY_PATH", stub_driver("libcuda.so.1"))
            .env("STUB_GPUS", "9.0")
            .env("STUB_CUDA", cuda);
        command
    };
    has(&doctor("13000").ok().stdout, &["Stub 90 (9.0)", "up to CUDA 13.0", "2.12."]);
    has(&doctor("12080").fails(1, &[]).stdout, &["problem", "upgrade the driver"]);
}
