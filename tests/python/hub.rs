//! All of kernel-builder's format.

use crate::support::*;

#[test]
fn the_cpu_op_agrees_with_torch() {
    let code = "
import kernels, pathlib, torch
module = kernels.get_local_kernel(pathlib.Path('.'), backend='cpu')
for dtype in (torch.float32, torch.float64, torch.bfloat16):
    x = torch.randn(300, 200, dtype=dtype).T
    torch.testing.assert_close(module.silu(x), torch.nn.functional.silu(x))
try:
    module.silu(torch.arange(3))
except NotImplementedError as error:
    print(error)";
    // The message is built by a stream and thrown across libraries, so it tests the C++ runtime too.
    has(&SILU_CPU.python(code).ok().stdout, &["\"silu\" not implemented for 'Long'"]);
    has(&SILU_CPU.command(gnu("readelf")).arg("-d").arg(SILU_CPU.library("cpu")).ok().stdout, &["libgomp"]);
}

#[test]
fn every_key_is_read_and_bounds_filter_variants() {
    let project = Project::new("");
    let text = std::fs::read_to_string(repository().join("tests/data/every-key.toml")).unwrap();
    project
        .write("build.toml", text)
        .write("main/helper.c", "int class = 3;\n")
        .write("main/more.cc", "static_assert(FROM_CXX_FLAGS);\n");
    project
        .write("torch-ext/every_key/__init__.py", "")
        .write("torch-ext/every_key/data/table.json", "{}")
        .write("torch-ext/every_key/left.txt", "");
    project.write(
        "../set.toml",
        "[[variant]]\ntorch = [2.12, 2.13]\ncuda = [12.6, 13.0, 13.2]\n[[variant]]\ntorch = [2.12, 2.13]",
    );
    let plan = project.cukiln("plan --json --variants ../set.toml").ok().json();
    let names: Vec<_> =
        plan["variants"].as_array().unwrap().iter().map(|variant| variant["name"].as_str().unwrap()).collect();
    assert_eq!(names, ["torch-stable-abi210-cu130-x86_64-linux", "torch212-cxx11-cpu-x86_64-linux"]);
    assert_eq!(named(&plan["variants"][0]["sections"], "amd")["reason"], "it is for the rocm backend");

    assert_eq!(
        project.build(""),
        "as 1, cicc 1, cudafe++ 1, cxx 3, fatbinary 1, host 1, link 1, preprocess 2, ptxas 1"
    );
    let folder = format!("build/{}", names[0]);
    let mut metadata: serde_json::Value =
        serde_json::from_str(&project.read(&format!("{folder}/metadata.json"))).unwrap();
    let files = metadata.as_object_mut().unwrap().remove("digest").unwrap()["files"].to_string();
    assert!(
        files.contains("data/table.json") && files.contains("every_key/__init__.py") && !files.contains("left.txt")
    );
    metadata["id"].take();
    insta::assert_snapshot!("metadata", serde_json::to_string_pretty(&metadata).unwrap());
}

#[test]
fn projects_with_nothing_to_compile() {
    let project = Project::empty_in("noarch");
    project
        .write("build.toml", "[general]\nname = \"pure\"\nbackends = [\"cuda\", \"cpu\"]\n")
        .write("torch-ext/pure/__init__.py", "from ._ops import add_op_namespace_prefix\n");
    project.cukiln("build --offline").env("CUKILN_TOOLCHAIN_DIR", project.beside("empty")).ok();
    let code = "
import kernels, pathlib, sys
print(kernels.get_local_kernel(pathlib.Path('.'), backend='cuda').add_op_namespace_prefix('op'))
sys.path.insert(0, 'build/torch-cpu')
import pure
print(pure.add_op_namespace_prefix('op'))";
    has(&project.python(code).ok().stdout, &["_pure_cuda_", "_pure_cpu_", "::op"]);

    let metal = Project::new("");
    metal.edit("build.toml", "[\"cuda\"]", "[\"metal\"]").edit("build.toml", "\"cuda\"", "\"metal\"");
    has(&metal.cukiln("plan").ok().stdout, &["nothing to build", "metal: cukiln compiles for CUDA and the CPU only"]);
}

#[test]
fn a_source_in_two_sections_is_compiled_once_with_both() {
    let project =
        Project::new("cuda-capabilities = \"8.0\"\ncuda-flags = [\"-DFIRST\", \"--threads=8\", \"-std=c++17\"]");
    project.append("build.toml", "[kernel.second]\nbackend = \"cuda\"\nsrc = [\"main/a.cu\"]\ninclude = [\"inc\"]\ncuda-capabilities = \"9.0a\"\ncuda-flags = [\"-DSECOND\", \"-std=c++20\"]");
    project.write("inc/only.h", "").append("main/a.cu", "#include <only.h>\nstatic_assert(FIRST && SECOND);");
    let ran = project.cukiln("build --json").ok();
    has(&ran.steps(), &["cicc 2, cudafe++ 1"]);
    assert!(!ran.stderr.contains("warning"), "{}", ran.stderr);
    assert_eq!(
        ["main", "second"].map(|section| words(&project.shipped(section)["sources"][0]["sass"])),
        ["8.0 9.0a"; 2]
    );
}

#[test]
fn relocatable_code_is_device_linked_and_reproducible() {
    let project = Project::new("cuda-capabilities = \"8.0 9.0+PTX\"\ncuda-flags = [\"-rdc=true\"]");
    project.write("main/b.cu", "__device__ float far() { return 2.0f; }\n").edit(
        "build.toml",
        "\"main/a.cu\"",
        "\"main/a.cu\", \"main/b.cu\"",
    );
    project
        .write("main/a.cu", format!("__device__ float far();\n{}", KERNEL.replace("1.0f", "far()")))
        .section("apart", "cuda-capabilities = \"7.5\"");
    has(&project.build("--check"), &["dlink"]);
    let main = project.shipped("main");
    assert_eq!([words(&main["sass"]), words(&main["ptx"]), main["notes"].to_string()], ["8.0 9.0", "9.0", "[]"]);
    project.cukiln("check build --section main --gpu B200").ok();
    let modules = cukiln::fatbin::read_path(&project.library("cu130"), cukiln::fatbin::Depth::Headers).unwrap();
    let loaded = modules.iter().filter(|module| !module.relocatable).flat_map(|module| &module.images);
    assert_eq!(loaded.map(|image| image.arch.to_string()).collect::<Vec<_>>(), ["7.5", "8.0", "9.0"]);
    project.python("import kernels, pathlib; kernels.get_local_kernel(pathlib.Path('.'), backend='cuda')").ok();
}

#[test]
fn every_part_of_the_c_library_is_linked() {
    let project = Project::with("8.0");
    let uses = "#include <dlfcn.h>\n#include <pthread.h>\n#include <pty.h>\n#include <sys/mman.h>
        void* used[] = {(void*)dlopen, (void*)pthread_create, (void*)shm_open, (void*)openpty};";
    project.append("torch-ext/binding.cpp", uses).build("");
    project.python("import kernels, pathlib; kernels.get_local_kernel(pathlib.Path('.'), backend='cuda')").ok();
}

#[test]
fn what_would_break_the_import_fails_the_build() {
    let project = Project::with("8.0");
    project
        .section("later", "cuda-minver = \"13.2\"")
        .append("torch-ext/binding.cpp", "extern \"C\" int cublasCreate_v2(void*); auto* provided = cublasCreate_v2;")
        .build("");
    let binding = project.read("torch-ext/binding.cpp");
    let fails = |code: &str, texts: &[&str]| {
        project.write("torch-ext/binding.cpp", format!("{binding}{code}\n")).cukiln("build").fails(1, texts)
    };
    fails(
        "void later_launch(float*); auto* use = later_launch;",
        &["later_launch(float*)", "probably in section `later`", "needs CUDA 13.2"],
    );
    fails(
        "extern \"C\" void* PyUnicode_AsUTF8(void*); auto* use = PyUnicode_AsUTF8;",
        &["limited API", "PyUnicode_AsUTF8"],
    );
    project.edit("build.toml", "[torch]\n", "[torch]\nstable-abi = \"2.10\"\n");
    fails(
        "namespace at { int get_num_threads(); } auto* use = at::get_num_threads;",
        &["stable ABI", "at::get_num_threads()"],
    );
}

#[test]
fn a_library_comes_from_a_folder_or_from_git_and_is_pinned() {
    let project = Project::new("cuda-capabilities = \"8.0\"\ndepends = [\"cutlass_4_0\"]");
    project.write(
        "main/a.cu",
        format!("#include <cutlass/value.h>\n#include <cutlass/util/tool.h>\n{}", KERNEL.replace("1.0f", "VALUE")),
    );
    let git = |arguments: &str| {
        project
            .command("git")
            .args(["-C", "../library", "-c", "user.name=test", "-c", "user.email=test@example.org"])
            .args(arguments.split(' '))
            .ok()
            .stdout
    };
    project
        .write("../library/include/cutlass/value.h", "#define VALUE 1\n")
        .write("../library/tools/util/include/cutlass/util/tool.h", "");
    for arguments in ["init -q -b trunk", "add .", "commit -qm first"] {
        git(arguments);
    }
    project.append("cukiln.toml", "[dependencies]\ncutlass_4_0 = { git = \"../library\", rev = \"trunk\" }");
    has(&project.build(""), &["git "]);
    let (commit, first) = (git("rev-parse HEAD"), project.code());
    has(&project.read("cukiln.lock"), &[commit.trim()]);
    assert_eq!(project.manifest()["variants"][0]["toolchain"]["cutlass_4_0"], commit.trim());

    project.write("../library/include/cutlass/value.h", "#define VALUE 2\n");
    git("commit -qam second");
    assert_eq!(project.build(""), "");
    project.edit("cukiln.toml", "git = \"../library\", rev = \"trunk\"", "path = \"../library\"").build("");
    assert_ne!(project.code(), first);
    project.write("../library/include/cutlass/value.h", "#define VALUE 1\n").build("");
    assert_eq!(project.code(), first);
}

#[test]
fn the_cutlass_example_builds() {
    let project = Project::copy_of(&repository().join("kernels/cutlass-gemm"));
    let summary = project.cukiln("build --json").ok().json();
    assert_eq!((&summary["steps"]["cicc"]["run"], &summary["steps"]["nvdisasm"]["run"]), (&2.into(), &1.into()));
    assert_eq!(project.manifest()["variants"][0]["toolchain"]["cutlass_3_8"], "3.8.0.0");
}

#[test]
fn the_torch_example_loads_and_its_unchanged_rebuild_starts_nothing() {
    let project = Project::copy_of(&repository().join("kernels/silu"));
    project.build("--variant *cu130* --gpu H100");
    let code = "import kernels, pathlib; print(kernels.get_local_kernel(pathlib.Path('.'), backend='cuda').ops.silu.default._schema)";
    has(&project.python(code).ok().stdout, &["::silu(Tensor input) -> Tensor"]);
    assert_eq!(project.build("--variant *cu130* --gpu H100"), "");
}
