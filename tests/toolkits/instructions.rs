//! Instruction floors, `probe`, `expect-sass` and hollow kernels.

use crate::support::*;

fn mma(kind: &str) -> String {
    let instruction = format!(
        "mma.sync.aligned.m16n8k8.row.col.f32.{kind}.{kind}.f32 {{%0,%1,%2,%3}}, {{%4,%5}}, {{%6}}, {{%0,%1,%2,%3}};"
    );
    format!(
        "__global__ void mma(float* d, unsigned* a) {{ asm(\"{instruction}\" : \"+f\"(d[0]), \"+f\"(d[1]), \"+f\"(d[2]), \"+f\"(d[3]) : \"r\"(a[0]), \"r\"(a[1]), \"r\"(a[2])); }}\n"
    )
}

#[test]
fn a_refused_instruction_names_the_edit_that_mends_it() {
    let project = Project::with("7.0 7.5 8.0").stable();
    project.variant("cuda = \"12.6\"").write("main/a.cu", mma("f16"));
    let texts = [
        "section `main`",
        "main/a.cu",
        "cu126",
        "m16n8k8",
        "needs capability 7.5 or higher, not 7.0",
        "cuda-capabilities = [\"7.5\", \"8.0\"]",
    ];
    project.cukiln("build").fails(1, &texts);
    project.cukiln("build --plain").fails(1, &texts);
    project
        .edit("build.toml", "7.0 ", "")
        .append("cukiln.toml", "[kernel.main]\nexpect-sass = { \"7.5\" = [\"HMMA.1688\"] }")
        .build("");
    project
        .edit("cukiln.toml", "HMMA.1688", "HMMA.168")
        .cukiln("build")
        .fails(1, &["7.5 SASS of section `main`", "has no `HMMA.168`"]);
    project
        .write("main/a.cu", mma("bf16"))
        .cukiln("build")
        .fails(1, &[".bf16", "needs capability 8.0 or higher, not 7.5"]);
    project.edit("cukiln.toml", "\"7.5\" =", "\"9.0a\" =").cukiln("build").fails(2, &["does not ship"]);
}

#[test]
fn probe_finds_lists_that_reach_too_low_or_could_reach_lower() {
    let project = Project::with("8.6").stable();
    project
        .section("brain", "cuda-capabilities = \"7.5 8.0\"")
        .variant("cuda = \"12.6\"")
        .write("main/a.cu", mma("f16"))
        .write("brain/k.cu", mma("bf16"));
    let results = &project.cukiln("probe --json").fails(1, &[]).json()["results"];
    let of = |index: usize, field: &str| words(&results[index][field]);
    assert_eq!(
        [of(0, "too_low"), of(0, "compiles"), of(1, "too_low"), of(1, "could_add")],
        ["7.5", "8.0 8.6 8.7 8.9 9.0 9.0a", "", "7.5 8.0"]
    );
    has(results[1]["refused"]["7.0"].as_str().unwrap(), &["needs 7.5"]);
    has(&project.cukiln("probe --section main").ok().stdout, &["could reach lower  7.5 8.0"]);
}

#[test]
fn a_kernel_without_a_body_on_some_architectures_draws_a_warning() {
    let project = Project::with("7.5 8.0 9.0 10.0 12.0");
    let kernel = |name: &str, otherwise: &str| {
        format!(
            "__global__ void {name}(int* x) {{\n#if __CUDA_ARCH__ == 800\n*x = 1;\n#else\n{otherwise}\n#endif\n}}\n"
        )
    };
    let source = [
        "#undef NDEBUG\n#include <cassert>\n__global__ void always_empty() {}\n".to_owned(),
        kernel("empty", ""),
        kernel("traps", "__trap();"),
        kernel("asserts", "assert(false);"),
        kernel("differs", "*x = 2;"),
    ];
    project
        .write("main/a.cu", source.concat())
        .cukiln("build")
        .exits(0, &["(and 2 more) in main/a.cu is empty or only traps on 7.5, 9.0, 10.0, 12.0"]);
    let image = &project.shipped("main")["sources"][0]["images"][0];
    assert!(image["kernels"] == 5 && image["code_bytes"].as_u64() > Some(0));
    project.cukiln("build --strict").fails(2, &["is empty or only traps"]);
}
