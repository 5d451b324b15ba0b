//! No image is passed over: concatenated ones, Tile IR, LTO IR, and kinds that cukiln does not know.

use std::fs;

use serde_json::Value;

use crate::support::*;

const TILE_KERNEL: &str = "#include <cuda_tile.h>\n__tile_global__ void tiled(float* x) { *x = 2.0f; }\n";

fn newest_nvcc(project: &Project, arguments: &str) {
    project.command(newest_toolkit().join("bin/nvcc")).arg("-ccbin").arg(gnu("g++")).args(arguments.split(' ')).ok();
}

fn images(project: &Project, path: &str) -> Vec<String> {
    image_lines(project.cukiln(&format!("inspect --json {path}")).ok().json()["images"].as_array().unwrap())
}

/// The exit status of `check`, and its verdict.
fn check(project: &Project, arguments: &str) -> (i32, Value) {
    let ran = project.cukiln(&format!("check --json {arguments}")).ran();
    (ran.status.unwrap(), ran.json()["results"][0]["verdict"].clone())
}

#[test]
fn concatenated_images_are_those_of_a_plain_fatbin() {
    let project = Project::new("");
    let codes =
        "-gencode=arch=compute_80,code=[sm_80,sm_86,compute_80] -gencode=arch=compute_90a,code=[sm_90a,compute_90a]";
    // The further flags make the headers longer, and choose LZ4.
    for flags in ["-O3", "-lineinfo -Xptxas=-O2 --compress-mode=speed", "-lineinfo -Xfatbin=--ident=8letters"] {
        newest_nvcc(&project, &format!("-fatbin main/a.cu -o plain {codes} {flags}"));
        newest_nvcc(&project, &format!("-fatbin main/a.cu -o joined {codes} {flags} --concat"));
        let dump = project.command(newest_toolkit().join("bin/cuobjdump")).arg("joined").ok().stdout;
        assert_eq!(dump.matches("concatenated entry").count(), 2);
        assert_eq!(images(&project, "joined"), ["ptx 8.0", "ptx 9.0a", "sass 8.0", "sass 8.6", "sass 9.0a"]);
        project.cukiln("diff plain joined").ok();
        assert_eq!(check(&project, "joined --gpu 8.6"), (0, "native".into()));
    }
}

#[test]
fn a_build_may_concatenate_its_images() {
    let project = Project::on_newest_toolkit("8.0 8.6", "[\"--concat\"]");
    project.build("");
    assert_eq!(words(&project.shipped("main")["sass"]), "8.0 8.6");
    project.build("--plain --out plain");
    project.cukiln("diff plain build").ok();
}

#[test]
fn tile_ir_is_in_the_manifest_and_its_container_is_judged_by_itself() {
    let project = Project::on_newest_toolkit("10.0+PTX", "[\"--enable-tile\"]");
    project.append("main/a.cu", TILE_KERNEL).build("");
    let expected = ["ptx 10.0", "sass 10.0", "sass 10.0", "tile-ir 10.0"];
    assert_eq!(image_lines(project.shipped("main")["sources"][0]["images"].as_array().unwrap()), expected);
    assert_eq!(images(&project, "build"), expected);
    for path in ["build", project.library("cu135").to_str().unwrap()] {
        assert_eq!(check(&project, &format!("{path} --gpu 10.0")), (0, "native".into()));
        assert_eq!(check(&project, &format!("{path} --gpu 12.0")), (1, "unknown".into()));
        assert_eq!(check(&project, &format!("{path} --gpu 9.0")), (1, "none".into()));
    }
    project.edit("main/a.cu", "2.0f", "3.0f").build("--out edited");
    has(&project.cukiln("diff build edited").fails(1, &[]).stdout, &["changed Tile IR 10.0"]);
}

#[test]
fn lto_ir_is_listed_and_runs_nowhere() {
    let project = Project::new("");
    nvcc(&project, "13.0", "-dc main/a.cu -o a.o -gencode=arch=compute_90,code=lto_90").ok();
    assert_eq!(images(&project, "a.o"), ["lto-ir 9.0"]);
    has(&project.cukiln("check a.o --gpu H100").fails(1, &[]).stdout, &["none", "it has LTO IR 9.0"]);
}

#[test]
fn an_unknown_kind_is_reported_and_leaves_a_negative_verdict_open() {
    let project = Project::new("");
    nvcc(&project, "13.0", "-fatbin main/a.cu -o known -gencode=arch=compute_80,code=[sm_80,sm_89]").ok();
    let mut bytes = fs::read(project.path("known")).unwrap();
    // The first entry follows the container's 16 bytes, and starts with its kind.
    bytes[16..18].copy_from_slice(&0x4000_u16.to_le_bytes());
    project.write("new", bytes);
    has(&project.cukiln("inspect new").ok().stdout, &["unknown (0x4000)"]);
    assert_eq!(project.cukiln("inspect --json new").ok().json()["images"][1]["entry_kind"], 0x4000);
    assert_eq!(check(&project, "new --gpu 8.9"), (0, "native".into()));
    assert_eq!(check(&project, "new --gpu 9.0"), (1, "unknown".into()));
    has(&project.cukiln("diff known new").fails(1, &[]).stdout, &["gained  images of an unknown kind"]);
}

#[test]
fn the_ptx_of_relocatable_code_ships_as_from_nvcc_and_is_linked_at_load() {
    let project = Project::new("cuda-capabilities = \"8.0 compute_90\"\ncuda-flags = [\"-rdc=true\"]");
    project.build("");
    let library = project.library("cu130").display().to_string();
    let codes = "-gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=compute_90";
    let shared = "-shared -Xcompiler=-fPIC -cudart=shared -rdc=true -O3 main/a.cu";
    nvcc(&project, "13.0", &format!("{shared} {codes} -o nvcc.so")).ok();
    project.cukiln(&format!("diff nvcc.so {library}")).ok();
    project.cukiln("diff build nvcc.so").ok();
    for path in ["build", &library, "nvcc.so"] {
        assert_eq!(check(&project, &format!("{path} --gpu A100")), (0, "native".into()), "{path}");
        assert_eq!(check(&project, &format!("{path} --gpu B200")), (0, "jit".into()), "{path}");
        assert_eq!(check(&project, &format!("{path} --gpu T4")), (1, "none".into()), "{path}");
    }
    project.build("--gpu H100 --out narrowed");
    assert_eq!(check(&project, "narrowed/torch212-cxx11-cu130-x86_64-linux --gpu H100"), (0, "jit".into()));

    // An object without PTX fails the link at load, and one outside the link gains nothing by it.
    project.write("b.cu", "__global__ void other() {}");
    for relocatable in ["true", "false"] {
        let compile = format!("-c b.cu -Xcompiler=-fPIC -rdc={relocatable} -gencode=arch=compute_80,code=sm_80");
        nvcc(&project, "13.0", &compile).ok();
        nvcc(&project, "13.0", &format!("{shared} {codes} b.o -o mixed.so")).ok();
        assert_eq!(check(&project, "mixed.so --gpu B200"), (1, "none".into()), "{relocatable}");
    }
}
