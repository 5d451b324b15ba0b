//! A kernel that is lost on the way fails the build or the comparison, by name.

use crate::support::*;

const TEMPLATE: &str = "template <class T> __global__ void scale(T* x) { *x *= 2; }\n";

#[test]
fn a_registered_kernel_must_be_in_an_image() {
    let project = Project::with("8.0 9.0");
    let more = "__device__ int table[2];\nnamespace { __global__ void hidden() {} }\n\
                extern \"C\" __global__ void bare() { table[0] = 1; }\nvoid use() { hidden<<<1, 1>>>(); scale<int><<<1, 1>>>(0); }";
    project.append("main/a.cu", TEMPLATE).append("main/a.cu", more);
    let renaming = |architectures: &str| {
        let rename = "for word; do [[ $word != *.ptx ]] || sed -i 's/5scale/5other/g; s/bare/more/g' \"$word\"; done";
        wrap(&project, "ptxas", &format!("[[ $* != *{architectures}* ]] || {rename}; exec \"$REAL\" \"$@\""));
    };
    // The architectures of one file may have different kernels.
    renaming("sm_80");
    project.build("");
    renaming("sm_");
    for arguments in ["", "--plain", "--debug", "--cuda-flag=-rdc=true", "--gpu A100"] {
        let texts = ["main/a.cu", "relies on 2 kernels", "\n  bare\n", "void scale<int>(int*)"];
        project.cukiln(&format!("build {arguments}")).fails(1, &texts);
    }
}

#[test]
fn a_launched_kernel_must_have_device_code() {
    let project = Project::with("8.0 9.0").stable();
    let launch =
        "void use() {\n#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 900\nscale<char><<<1, 1>>>(0);\n#endif\n}";
    project.variant("cuda = [\"12.6\", \"13.0\"]").append("main/a.cu", TEMPLATE).append("main/a.cu", launch).build("");
    project.cukiln("build --gpu A100").exits(0, &["warning: the host code of main/a.cu", "scale<char>"]);
    project.edit("main/a.cu", ">= 900", ">= 1000");
    let texts = ["relies on 1 kernel", "scale<char>", "cu126-x86_64-linux, torch-stable-abi210-cu130"];
    project.cukiln("build --keep-going").fails(1, &texts);
}

#[test]
fn a_subset_has_every_kernel_of_its_images() {
    let project = Project::with("8.0 9.0");
    project
        .section("second", "cuda-capabilities = \"8.0\"")
        .append("main/a.cu", TEMPLATE)
        .build("--gpu A100 --out local");
    project.append("main/a.cu", "template __global__ void scale(int*);").build("");
    let lacking = ["SASS 8.0", "the first lacks void scale<int>(int*)"];
    has(&project.cukiln("diff --subset local build").fails(1, &[]).stdout, &lacking);

    // A binary names no sources. One object is a subset of a library that has others too, unless it lacks a kernel.
    let is_subset = |source: &str| {
        nvcc(&project, "13.0", &format!("-c {source} -o one.o -gencode=arch=compute_80,code=sm_80")).ok();
        project.cukiln("diff --subset one.o").arg(project.library("cu130")).ran()
    };
    assert_eq!(is_subset("second/k.cu").status, Some(0));
    project.write("old.cu", KERNEL);
    has(&is_subset("old.cu").stdout, &lacking);
}
