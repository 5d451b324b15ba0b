//! Device code that comes from other libraries, or that only the device link makes.

use serde_json::Value;

use crate::support::*;

const CALLER: &str = "extern __device__ int triple(int);
__global__ void caller(int* x) { *x = triple(*x); }
void launch_caller(int* x) { caller<<<1, 1>>>(x); }\n";
const CALLED: &str = "__device__ int triple(int x) { return 3 * x; }\n";
const BOTH: &str = "-gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=sm_90";

fn prebuilt(project: &Project) -> Value {
    project.manifest()["variants"][0]["prebuilt"].clone()
}

/// Compiles a text with nvcc into a member of `lib/libkernels.a`.
fn archive(project: &Project, member: &str, text: &str, flags: &str) {
    project.write(&format!("../{member}.cu"), text).write("lib/README", "");
    nvcc(project, "13.0", &format!("-std=c++14 -Xcompiler=-fPIC {flags} -c ../{member}.cu -o ../{member}.o")).ok();
    project.command(gnu("ar")).args(["rcs", "lib/libkernels.a", &format!("../{member}.o")]).ok();
}

#[test]
fn an_archive_gives_device_functions_and_whole_kernels() {
    let project = Project::new("cuda-capabilities = \"8.0 9.0\"\ncuda-flags = [\"-std=c++14\", \"-rdc=true\"]");
    archive(&project, "called", CALLED, &format!("-rdc=true {BOTH}"));
    archive(&project, "whole", KERNEL, "-gencode arch=compute_90,code=sm_90");
    archive(&project, "unused", &KERNEL.replace("launch", "unused").replace("fill", "other"), "-arch=sm_75");
    project.write("main/a.cu", CALLER).append("main/a.cu", "void launch(float*);\nvoid use() { launch(nullptr); }");
    project.append("cukiln.toml", "[link]\nsearch = \"lib\"\nlibraries = \"kernels\"").build("--strict");
    let section = &prebuilt(&project)[0];
    let paths: Vec<_> = section["sources"].as_array().unwrap().iter().map(|source| source["path"].clone()).collect();
    assert_eq!(paths, ["libkernels.a/called.o", "libkernels.a/whole.o", "libkernels.a/device link"]);
    project.cukiln("check build --gpu H100").ok();
    has(&project.cukiln("check build --gpu A100").fails(1, &[]).stdout, &["libkernels.a/whole.o"]);
    project.cukiln("diff build").arg(project.library("cu130")).ok();
    project.append("cukiln.toml", "[policy]\nrequire = [\"A100\"]");
    project.cukiln("build").fails(1, &["`libkernels.a` in torch212", "required A100", "move `require`"]);
    project
        .edit("cukiln.toml", "A100", "H100")
        .section("hopper", "cuda-capabilities = \"9.0a\"\ncuda-flags = [\"-rdc=true\"]");
    project.cukiln("build").fails(2, &["`libkernels.a` can join only one device link", "9.0a, for hopper/k.cu"]);
}

#[test]
fn host_code_alone_may_call_into_an_archive_of_relocatable_code() {
    let project = Project::quick("9.0");
    archive(&project, "caller", CALLER, &format!("-rdc=true {BOTH}"));
    archive(&project, "called", CALLED, &format!("-rdc=true {BOTH}"));
    project.append("cukiln.toml", "[link]\nsearch = \"lib\"\nlibraries = \":libkernels.a\"");
    project.cukiln("build --strict").exits(0, &["is not linked"]);
    assert!(prebuilt(&project).is_null());
    project.append("main/a.cu", "void launch_caller(int*);\nvoid use() { launch_caller(nullptr); }").build("--strict");
    // The members have SASS for 8.0, but the link has none.
    assert_eq!(words(&prebuilt(&project)[0]["sass"]), "9.0");
    has(&project.cukiln("check build --gpu A100 --section libkernels.a").ok().stdout, &["jit", "links again"]);
    let linked =
        project.command(toolkit("13.0").join("bin/cuobjdump")).arg("-symbols").arg(project.library("cu130")).ok();
    has(&linked.stdout, &["caller", "triple"]);

    project.edit("build.toml", "\"9.0\"", "\"9.0 10.0\"").cukiln("build").exits(0, &["has no code for 10.0"]);
    project.cukiln("check build --gpu B200").fails(1, &[]);
    has(
        &project.cukiln("check").arg(project.library("cu130")).arg("--gpu=B200").fails(1, &[]).stdout,
        &["lacks an input"],
    );
}

#[test]
fn the_device_code_of_a_bundled_library_and_of_the_packages_files_is_listed() {
    let project = Project::quick("8.0 9.0");
    project.write("../own.cu", KERNEL.replace("launch", "own")).write("lib/README", "");
    let flags = "-std=c++14 -gencode arch=compute_90,code=sm_90 ../own.cu";
    let shared = "-shared -Xcompiler=-fPIC --cudart=none -Xlinker=-soname=libown.so.3 -o lib/libown.so.3";
    nvcc(&project, "13.0", &format!("{flags} {shared}")).ok();
    nvcc(&project, "13.0", &format!("{flags} -cubin -o torch-ext/tiny/hopper.cubin")).ok();
    project.edit("build.toml", "[torch]\n", "[torch]\npyext = [\"py\", \"cubin\"]\n");
    project.append("main/a.cu", "void own(float*);\nvoid use() { own(nullptr); }");
    project.append("cukiln.toml", "[link]\nsearch = \"lib\"\nlibraries = \"own\"");
    project.cukiln("build").fails(2, &["write `:libown.so.3`"]);
    project.edit("cukiln.toml", "\"own\"", "[\":libown.so.3\", \":libcudart.so.11\"]");
    project.cukiln("build").fails(2, &["has libcudart.so.13, and not libcudart.so.11", "write `cudart`"]);
    project.edit("cukiln.toml", "so.11", "so.13").build("");
    assert_eq!(words(&named(&prebuilt(&project), "libown.so.3")["sass"]), "9.0");
    let results = project.cukiln("check build --gpu A100 --json").fails(1, &[]).json();
    let describe = |row: &Value| format!("{} {} {}", row["section"], row["verdict"], row["required"]).replace('"', "");
    let rows: Vec<_> = results["results"].as_array().unwrap().iter().map(describe).collect();
    assert_eq!(rows, ["main native true", "libown.so.3 none true", "hopper.cubin none false"]);
    has(&project.cukiln("report build --markdown").ok().stdout, &["| libown.so.3 |"]);

    project.cukiln("merge build --out before").ok();
    nvcc(project.edit("../own.cu", "1.0f", "2.0f"), "13.0", &format!("{flags} {shared}")).ok();
    project.build("");
    has(&project.cukiln("diff before build").fails(1, &[]).stdout, &["changed SASS 9.0 of libown.so.3"]);
}

/// Each kernel's name and hash in the SASS of a binary.
fn machine_code(project: &Project, binary: &std::path::Path) -> Vec<String> {
    let images = project.cukiln("inspect --json --kernels").arg(binary).ok().json();
    let sass = images["images"].as_array().unwrap().iter().filter(|image| image["kind"] == "sass");
    let of_image = |image: &Value| {
        let line = |kernel: &Value| format!("{} {} {}", image["arch"], kernel["name"], kernel["hash"]);
        Vec::from_iter(image["code"].as_array().unwrap().iter().map(line))
    };
    sass.flat_map(of_image).collect()
}

#[test]
fn link_time_optimisation_gives_nvccs_machine_code() {
    let project = Project::new("cuda-capabilities = \"8.0+PTX 9.0a\"\ncuda-flags = [\"-std=c++14\", \"-dlto\"]");
    project.write("main/a.cu", CALLER).write("main/b.cu", format!("{CALLED}{KERNEL}"));
    project.edit("build.toml", "\"main/a.cu\"", "\"main/a.cu\", \"main/b.cu\"");
    let stderr = project.cukiln("build --strict --verify").ok().stderr;
    assert!(!stderr.contains("plain nvcc call"), "{stderr}");
    let section = project.shipped("main");
    assert_eq!((words(&section["sass"]), words(&section["ptx"])), ("8.0 9.0a".to_owned(), "8.0".to_owned()));
    for (source, kernel) in [(0, "_Z6callerPi"), (1, "_Z4fillPf")] {
        let image = &section["sources"][source]["images"][0];
        assert_eq!(
            (&image["kind"], &image["kernels"], &image["code"][0]["name"]),
            (&"sass".into(), &1.into(), &kernel.into())
        );
    }
    let library = project.library("cu130");
    project.cukiln("diff build").arg(&library).ok();
    project.cukiln("check build --gpu A100 --gpu H100 --gpu B200").ok();

    let archs =
        |code: &str| format!("-gencode arch=compute_80,code={code}_80 -gencode arch=compute_90a,code={code}_90a");
    for name in ["a", "b"] {
        nvcc(&project, "13.0", &format!("-std=c++14 -dc {} main/{name}.cu -o ../{name}.o", archs("lto"))).ok();
    }
    nvcc(&project, "13.0", &format!("-dlink -dlto {} ../a.o ../b.o -o ../link.o", archs("sm"))).ok();
    assert_eq!(machine_code(&project, &library), machine_code(&project, &project.beside("link.o")));
    assert_eq!(machine_code(&project, &library).len(), 4);

    let copy = Project::copy_of(&project.root);
    copy.build("");
    assert_eq!(tree(&copy.path("build")), tree(&project.path("build")));
    project.build("--gpu H100 --out one");
    project.build("--gpu H100 --plain --out plain");
    project.cukiln("diff --subset one build").ok();
    let [one, plain] = ["one", "plain"].map(|folder| machine_code(&project, &project.path(folder)));
    assert_eq!((one.len(), &one), (2, &plain));
}

#[test]
fn the_optimising_link_obeys_the_flags_of_its_sources() {
    let flags = "\"-std=c++14\", \"--fmad=false\", \"-Xptxas=-v\"";
    let project = Project::new(&format!("cuda-capabilities = \"9.0\"\ncuda-flags = [\"-dlto\", {flags}]"));
    project.write("main/a.cu", KERNEL.replace("1.0f", "x[40] * x[41] + x[42]"));
    project.section("plain", "cuda-capabilities = \"9.0\"\ncuda-flags = [\"-std=c++14\", \"-rdc=true\"]");
    project.cukiln("build --strict").exits(0, &["registers"]);
    let mut cuobjdump = project.command(toolkit("13.0").join("bin/cuobjdump"));
    cuobjdump
        .env("PATH", toolkit("13.0").join("bin"))
        .args(["-sass", "-fun", "_Z4fillPf"])
        .arg(project.library("cu130"));
    let listing = cuobjdump.ok().stdout;
    assert!(listing.contains("FMUL") && !listing.contains("FFMA"), "{listing}");
    assert_eq!(project.shipped("main")["sources"][0]["images"][0]["kernels"], 1);
    project
        .edit("build.toml", "-rdc=true", "-dlto")
        .cukiln("build")
        .fails(2, &["their flags differ", "main/a.cu: `-Xptxas=-v --fmad=false`"]);
}
