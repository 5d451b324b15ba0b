//! Toolkits that come from NVIDIA's wheels, because the conda channel lacks them.

use crate::support::*;

/// Its CUDA 13.4 is made of wheels, whatever the channel has by now.
fn stored_lock() -> String {
    std::fs::read_to_string(repository().join("tests/data/format-2/cukiln.lock")).unwrap()
}

#[test]
fn a_toolkit_of_wheels_compiles_links_and_lends_its_ptxas() {
    let project = Project::quick("10.0f 10.7");
    let calls = "#include <cublas_v2.h>\n#include <cuda.h>\n#include <cusolverDn.h>
extern \"C\" int start(cublasHandle_t* handle) { return cuInit(0) + cublasCreate(handle); }";
    project.append("torch-ext/binding.cpp", calls).variant("cuda = \"13.4\"").write("cukiln.lock", stored_lock());
    has(&project.build(""), &["cicc 2", "ptxas 2"]);
    assert_eq!(words(&project.shipped("main")["sass"]), "10.0f 10.7");
    assert_eq!(project.manifest()["variants"][0]["toolchain"]["nvcc"], "13.4.92");
    let dynamic = project.command(gnu("readelf")).arg("-d").arg(project.library("cu134")).ok().stdout;
    has(&dynamic, &["libcudart.so.13", "libcublas.so.13", "libcuda.so.1"]);
    assert_eq!(project.build("--locked --offline"), "");

    // nvlink does not look for its optimiser where the wheels have it.
    project
        .edit("build.toml", "10.0f 10.7", "9.0")
        .edit("build.toml", "\"-std=c++14\"", "\"-std=c++14\", \"-dlto\"")
        .build("");
    assert_eq!(words(&project.shipped("main")["sass"]), "9.0");

    project.edit("build.toml", ", \"-dlto\"", "").variant("cuda = \"13.0\"\nptxas = \"13.4\"").build("");
    assert_eq!(project.shipped("main")["sources"][0]["images"][0]["cuda"], "13.4");
}

#[test]
fn another_build_system_gets_a_toolkit_that_the_channel_may_lack() {
    let project = Project::empty_in("project");
    let main = "#include <cstdio>\nint main() { int found = 0; cudaRuntimeGetVersion(&found); printf(\"%d\", CUDART_VERSION); }";
    project.write("main.cu", format!("{KERNEL}{main}"));
    let line = "nvcc -std=c++14 -arch=sm_107 -c main.cu && g++ main.o -L$CUDA_HOME/lib64 -L$CUDA_HOME/lib64/stubs -lcudart -lcublas -lcuda \
        && LD_LIBRARY_PATH=$CUDA_HOME/lib64:$CUDA_HOME/lib64/stubs ./a.out";
    assert_eq!(project.cukiln("exec --cuda 13.4 -- sh -c").arg(line).ok().stdout, "13040");
}

#[test]
fn a_toolkit_that_nobody_has_is_refused() {
    let project = Project::new("");
    project
        .variant("cuda = \"13.99\"")
        .cukiln("lock")
        .fails(1, &["CUDA 13.99", "conda-forge lacks it too", "cuda-home"]);
}
