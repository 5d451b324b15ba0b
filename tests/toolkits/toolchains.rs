//! The lock file, installed tools, and tools that don't go together.

use crate::support::*;

#[test]
fn the_lock_pins_without_addresses() {
    let project = Project::with("8.0");
    project.cukiln("build --locked").fails(2, &["cukiln.lock does not pin", "cukiln lock"]);
    project.build("");
    let lock = project.read("cukiln.lock");
    has(&lock, &["cuda-nvcc-tools-13.0", "sysroot_linux-64-2.28", "torch-2.12", "libcublas-dev", "sha256 = "]);
    assert!(!lock.contains("://") && !lock.contains("\"libcublas\""));
    project.cukiln("build --locked --offline").env("CUKILN_CONDA_MIRROR", "http://127.0.0.1:9").ok();
    assert_eq!(project.read("cukiln.lock"), lock);
    project
        .cukiln("build --offline")
        .env("CUKILN_TOOLCHAIN_DIR", project.beside("empty"))
        .fails(1, &["`--offline` forbids"]);
    project.edit("cukiln.lock", "file = \"", "file = \"../").cukiln("build").fails(2, &["not a plain name"]);
    project.write("cukiln.lock", "version = 99").cukiln("build").fails(2, &["upgrade cukiln"]);
}

#[test]
fn a_machine_without_python_gets_a_pip() {
    let project = Project::new("depends = [\"cutlass_3_8\"]");
    project.variant(&format!(
        "cuda = \"13.0\"\ncuda-home = {:?}\ntorch-home = {:?}\ngcc = {:?}",
        toolkit("13.0"),
        torch_home("2.12"),
        gnu("g++")
    ));
    let locked = project
        .cukiln("lock")
        .env("PATH", project.beside("nothing"))
        .env("CUKILN_TOOLCHAIN_DIR", project.beside("toolchains"))
        .exits(0, &["Installing Python"]);
    has(&locked.stdout, &["3.8.0.0"]);
}

#[test]
fn a_toolkit_may_also_have_the_folder_of_another_processor() {
    let project = Project::with("8.0");
    wrap(&project, "ptxas", "exec \"$REAL\" \"$@\"");
    for target in ["aarch64-linux", "sbsa-linux"] {
        project.write(&format!("../cuda/targets/{target}/include/cuda_runtime.h"), "#error for Arm");
        project.write(&format!("../cuda/targets/{target}/lib/libcudart.so"), "for Arm");
    }
    project.build("");
    has(&project.command(gnu("readelf")).arg("-d").arg(project.library("cu130")).ok().stdout, &["libcudart.so.13"]);
}

#[test]
fn a_toolkit_newer_than_the_table_is_believed() {
    let project = Project::with("9.0 10.7");
    wrap(&project, "nvcc", "[[ $1 == --version ]] && echo 'release 13.9, V13.9.1' || exec \"$REAL\" \"$@\"");
    wrap(&project, "ptxas", "[[ $1 == --version ]] && echo 'release 13.9, V13.9.1' || exec \"$REAL\" \"$@\"");
    project.edit("cukiln.toml", "13.0", "13.9").build("");
    assert_eq!(
        (words(&project.shipped("main")["sass"]), &project.shipped("main")["notes"][0]["reason"]),
        ("9.0".to_owned(), &"is not offered by this nvcc 13.9".into())
    );
}

#[test]
fn a_newer_ptxas_serves_an_older_toolkit() {
    let project = Project::with("9.0").stable();
    project.variant("cuda = \"12.8\"").build("");
    assert_eq!(project.append("cukiln.toml", "ptxas = \"12.9\"").build(""), "as 1, fatbinary 1, link 1, ptxas 1");
    let toolchain = &project.manifest()["variants"][0]["toolchain"];
    has(&format!("nvcc {} ptxas {}", toolchain["nvcc"], toolchain["ptxas"]), &["nvcc \"12.8", "ptxas \"12.9"]);
    assert_eq!(project.shipped("main")["sources"][0]["images"][0]["cuda"], "12.9");
    project.cukiln("build --plain").fails(2, &["would ignore"]);
}

#[test]
fn no_lock_is_written_that_would_not_build() {
    let project = Project::new("");
    let texts = ["cu126-x86_64-linux needs a torch built for CUDA 12", "torch-index"];
    project.variant("cuda = [\"13.0\", \"12.6\"]").cukiln("lock").fails(2, &texts);
    assert!(!project.path("cukiln.lock").exists());
    project.cukiln("lock --variant *cu130*").ok();
}

#[test]
fn tools_that_do_not_go_together_are_refused_before_compiling() {
    let refused = |project: Project, variant: &str, texts: &[&str]| {
        let ran = project.variant(variant).cukiln("build --explain").fails(2, texts);
        assert!(!ran.stderr.contains("preprocess") && !ran.stderr.contains(" cxx "), "{}", ran.stderr);
    };
    let project = Project::new("");
    project
        .write("old-abi/version.py", "__version__ = '2.12.0'\ncuda = '13.0'\n")
        .write("old-abi/share/cmake/Torch/TorchConfig.cmake", "-D_GLIBCXX_USE_CXX11_ABI=0");
    refused(project, "cuda = \"13.0\"\ntorch-home = \"old-abi\"", &["C++11 ABI", "2.12.0"]);
    refused(Project::new(""), "cuda = \"12.6\"\ngcc = 14", &["gcc 14 is too new for CUDA 12.6", "13"]);
    let project = Project::new("");
    script(&project.path("g++"), "[ $1 = -dumpmachine ] && echo x86_64-linux-gnu || echo 16.1.0");
    refused(project, "cuda = \"13.0\"\ngcc = \"./g++\"", &["gcc 16 is too new for CUDA 13.0", "15"]);
    refused(
        Project::new(""),
        &format!("cuda = \"13.0\"\ntorch-home = {:?}", torch_home("2.13")),
        &["needs torch 2.12", "2.13"],
    );
    refused(Project::new(""), "cuda = \"12.8\"", &["torch built for CUDA 12", "built for CUDA 13.0", "torch-index"]);
    refused(
        Project::new(""),
        &format!("cuda = \"13.0\"\ncuda-home = {:?}", toolkit("12.8")),
        &["needs CUDA 13.0", "nvcc 12.8"],
    );
    refused(
        Project::new("cuda-flags = [\"--compress-mode=size\"]").stable(),
        "cuda = \"12.6\"",
        &["--compress-mode", "nvcc 12.6", "12.8"],
    );
}

#[test]
fn gcc_12_links_although_it_keeps_its_libraries_elsewhere() {
    let project = Project::on_cpu();
    project.variant("gcc = 12").build("");
    has(&project.manifest()["variants"][0]["toolchain"].to_string(), &["\"12."]);
}
