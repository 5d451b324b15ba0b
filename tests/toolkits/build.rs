//! The main job: every variant, the same bytes, and a manifest that is evidence.

use crate::support::*;

#[test]
fn the_first_example_ships_what_cuobjdump_sees() {
    let manifest = TILE_OPS.manifest();
    let blackwell = |variant: &str| named(&named(&manifest["variants"], variant)["sections"], "blackwell");
    assert_eq!(
        (words(&blackwell("cu130")["sass"]), words(&blackwell("cu128")["sass"])),
        ("10.0a 10.3a".to_owned(), "10.0a".to_owned())
    );
    assert_eq!(
        blackwell("cu128")["notes"][0],
        serde_json::json!({"capability": "10.3a", "action": "dropped", "reason": "needs CUDA 12.9 or newer"})
    );
    assert_eq!(blackwell("cu126")["built"], false);
    for (variant, cuda) in [("cu126", "12.6"), ("cu128", "12.8"), ("cu130", "13.0")] {
        let sources = named(&manifest["variants"], variant)["sections"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|section| section["sources"].as_array().unwrap());
        let library = TILE_OPS.library(variant);
        assert_eq!(
            image_lines(sources.flat_map(|source| source["images"].as_array().unwrap())),
            cuobjdump(cuda, &library)
        );
        let dynamic = TILE_OPS.command(gnu("readelf")).arg("-d").arg(&library).ok().stdout;
        assert!(dynamic.contains("libtorch_cuda.so") && !dynamic.contains("PATH"), "{dynamic}");
    }
    let toolchains = cukiln::internals::ToolchainStore::default_root();
    for file in tree(&TILE_OPS.path("build")).keys() {
        let text = String::from_utf8_lossy(&std::fs::read(TILE_OPS.path("build").join(file)).unwrap()).into_owned();
        assert!(
            [&TILE_OPS.root, &toolchains].iter().all(|path| !text.contains(path.to_str().unwrap())),
            "{file:?} holds a path of this machine"
        );
    }
}

#[test]
fn the_hubs_loader_accepts_the_first_example() {
    let code = "
import base64, hashlib, json, pathlib, kernels
module = kernels.get_local_kernel(pathlib.Path('.'), backend='cuda')
print(module.ops.matmul.default._schema)
folder = pathlib.Path(module.__file__).parent
metadata = json.loads((folder / 'metadata.json').read_text())
files = {str(p.relative_to(folder)): p for p in folder.rglob('*') if p.is_file() and p.name != 'metadata.json'}
assert metadata['digest']['files'] == {n: base64.b64encode(hashlib.sha256(p.read_bytes()).digest()).decode() for n, p in files.items()}
print(*metadata['backend']['archs'])";
    has(
        &TILE_OPS.python(code).ok().stdout,
        &["::matmul(Tensor a, Tensor b) -> Tensor", "7.5 8.0 9.0+PTX 9.0a 10.0 10.0a 10.3a 12.0"],
    );
}

#[test]
fn a_cold_build_elsewhere_gives_the_same_bytes_on_each_toolkit() {
    let project = Project::new("cuda-capabilities = \"8.0 9.0a+PTX\"\ncuda-flags = [\"-lineinfo\"]").stable();
    // With no external symbol, nvcc's own module id would hold the time. The assertion holds `__FILE__`.
    let source = "#undef NDEBUG\n#include <cassert>\nnamespace { __global__ void k(int* x) { assert(*x); } int once = (k<<<1, 1>>>(0), 0); }\n";
    project.write("main/a.cu", source).variant("cuda = [\"12.6\", \"12.8\", \"13.0\"]").build("--jobs 2");
    let copy = Project::copy_of(&project.root);
    copy.build("--jobs 1");
    assert_eq!(tree(&copy.path("build")), tree(&project.path("build")));
    assert_eq!(copy.manifest()["variants"].as_array().unwrap().len(), 3);

    assert_eq!(copy.build("--plain --out plain"), "link 3, nvcc 3");
    copy.cukiln("diff plain build").ok();
}

#[test]
fn a_wrapper_that_drops_an_architecture_fails_the_build() {
    let project = Project::with("8.0 9.0");
    wrap(
        &project,
        "nvcc",
        "for word; do shift; [[ $word == *code=sm_90 ]] || set -- \"$@\" \"$word\"; done; exec \"$REAL\" \"$@\"",
    );
    for arguments in ["build", "build --plain"] {
        project.cukiln(arguments).fails(1, &["differs from the plan", "main/a.cu of section `main` lacks SASS 9.0"]);
        assert!(!project.path("build").join(CU130).exists());
    }
}

#[test]
fn a_compile_error_shows_once_and_leaves_the_last_output_whole() {
    let project = Project::with("8.0 9.0").stable();
    project.variant("cuda = [\"12.8\", \"13.0\"]").build("");
    let before = tree(&project.path("build"));
    project.append("main/a.cu", "#if __CUDA_ARCH__ == 900\n__device__ int broken() { return undeclared; }\n#endif");
    for arguments in ["build", "build --keep-going"] {
        let ran = project
            .cukiln(arguments)
            .fails(1, &["section `main`", "torch-stable-abi210-cu1", "architecture 9.0", "main/a.cu(4)"]);
        assert_eq!(ran.stderr.matches("\"undeclared\" is undefined").count(), 1, "{}", ran.stderr);
        assert_eq!(tree(&project.path("build")), before);
    }
    project.edit("main/a.cu", "__CUDA_ARCH__ == 900", "__CUDACC_VER_MAJOR__ == 12");
    let ran = project
        .cukiln("build --keep-going --json")
        .fails(1, &["these variants failed: torch-stable-abi210-cu128", "older variants"]);
    assert_eq!(words(&ran.json()["built"]), "torch-stable-abi210-cu130-x86_64-linux");
    assert_eq!(project.manifest()["variants"].as_array().unwrap().len(), 1);

    project.edit("main/a.cu", "undeclared", "0").build("--variant *cu128*");
    has(&project.cukiln("build --variant *cu130*").ok().stdout, &["cu130"]);
    assert_eq!(project.manifest()["variants"].as_array().unwrap().len(), 2);
}

#[test]
fn a_warning_shows_once_and_again_from_the_cache() {
    let project = Project::with("8.0 9.0");
    project.append("main/a.cu", "__global__ void other() { int never_used; }");
    for _ in 0..2 {
        assert_eq!(project.cukiln("build").ok().stderr.matches("\"never_used\" was declared").count(), 1);
    }
}

#[test]
fn a_compilers_message_names_fetched_toolchains_in_short() {
    // Each short path, followed through the legend, must be a file. The store is named nowhere else.
    let check = |stderr: &str, name: &str, file: &str| {
        let legend = format!("  = note: <{name}> is ");
        let folders: Vec<_> = stderr.lines().filter_map(|line| line.strip_prefix(&legend)).collect();
        assert_eq!(folders.len(), 1, "{stderr}");
        let start = format!("<{name}>/");
        let paths = stderr.split(&start).skip(1).filter_map(|rest| rest.split([':', '(']).next());
        let paths: Vec<_> = paths.map(|path| std::path::Path::new(folders[0]).join(path)).collect();
        assert!(paths.iter().all(|path| path.is_file()) && paths.iter().any(|path| path.ends_with(file)), "{stderr}");
        assert!(stderr.matches(folders[0]).count() == 1 && !stderr.contains("/../"), "{stderr}");
    };
    let project = Project::quick("8.0");
    project.append("main/a.cu", "#include <math_functions.h>");
    for _ in ["compiled", "from the cache"] {
        check(&project.cukiln("build -q --source main/a.cu").ok().stderr, "cuda-13.0", "math_functions.h");
    }
    let calls = "#include <c10/core/alignment.h>\n#include <cstdio>\nint c10::gAlignment;\nint n = puts(1, 2);";
    project.append("torch-ext/binding.cpp", calls);
    let stderr =
        project.cukiln("build --source torch-ext/binding.cpp").fails(1, &["\ntorch-ext/binding.cpp:5:"]).stderr;
    check(&stderr, "torch-2.12", "alignment.h");
    check(&stderr, "gcc-13", "stdio.h");
}

#[test]
fn odd_names_stay_text() {
    let project = Project::empty_in("my \"kernels\", it's $(touch pwned) ü").fill(
        "cuda-capabilities = \"8.0\"\ninclude = [\"in c,'d $x\"]\ncuda-flags = ['-DTEXT=\"a b; $(touch pwned)\"']",
    );
    let name = "-m ü,'$(touch pwned)`x`.cu";
    project
        .write("in c,'d $x/odd.h", "static_assert(sizeof(TEXT) == 20);\n")
        .write("real.txt", format!("#include \"odd.h\"\n{KERNEL}"));
    std::os::unix::fs::symlink("real.txt", project.path(name)).unwrap();
    project.edit("build.toml", "\"main/a.cu\"", &format!("{name:?}")).edit(
        "build.toml",
        "kernel.main",
        "kernel.'<b>\"main\\'",
    );
    for arguments in ["build", "build --plain"] {
        project.cukiln(arguments).env("CUKILN_CACHE_DIR", project.beside("ca che,'$x")).ok();
        assert_eq!(project.shipped("main")["sources"][0]["path"], name);
        assert_eq!(
            project
                .cukiln(&format!("{arguments} --json"))
                .env("CUKILN_CACHE_DIR", project.beside("ca che,'$x"))
                .ok()
                .steps(),
            ""
        );
    }
    assert!(!tree(&project.beside("")).keys().any(|path| path.ends_with("pwned")));
    has(&project.cukiln("plan --dot").ok().stdout, &[r#"label="<b>\"main\\\n8.0""#]);
    project.cukiln("report build --out report.html").ok();
    has(&project.read("report.html"), &["<th>&lt;b&gt;&quot;main\\</th>"]);
    let code = "import kernels, pathlib; print(kernels.get_local_kernel(pathlib.Path('.'), backend='cuda').runs_on('<b>\"main\\\\', (8, 6)))";
    assert_eq!(project.python(code).ok().stdout, "True\n");
}

#[test]
fn only_what_cukiln_wrote_is_replaced() {
    let project = Project::with("8.0");
    project.write(&format!("build/{CU130}/notes.txt"), "mine").cukiln("build").fails(2, &["cukiln did not write it"]);
    std::fs::remove_dir_all(project.path("build").join(CU130)).unwrap();
    project.write("build/other.txt", "mine").build("");
    let old = project.library("cu130");
    project
        .write(&format!("build/{CU130}/notes.txt"), "mine")
        .edit("main/a.cu", "1.0f", "2.0f")
        .cukiln("build")
        .exits(0, &["notes.txt"]);
    assert!(!old.exists() && project.library("cu130").exists());
    assert_eq!([project.read("build/other.txt"), project.read(&format!("build/{CU130}/notes.txt"))], ["mine", "mine"]);
}

#[test]
fn check_builds_twice_and_names_the_image_that_differs() {
    let project = Project::with("8.0 9.0");
    project.cukiln("build --check").exits(0, &["the same bytes"]);
    wrap(&project, "ptxas", "[[ $* == *sm_90* ]] && sed -i \"s/1065353216/$$/\" .cukiln.ptx; exec \"$REAL\" \"$@\"");
    let ran = project.cukiln("build --check").fails(1, &["different bytes", ".abi3.so", "SASS 9.0 of main/a.cu"]);
    assert!(!ran.stderr.contains("SASS 8.0"));
}

#[test]
fn a_build_explains_itself() {
    let project = Project::with("8.0");
    project.cukiln("build -v --trace trace.json").exits(0, &["DEBUG", "cicc"]);
    let trace: serde_json::Value = serde_json::from_str(&project.read("trace.json")).unwrap();
    assert!(named(&trace["traceEvents"], "cicc main/a.cu 8.0")["dur"].as_u64() > Some(0));
    project.edit("main/a.cu", "1.0f", "2.0f").cukiln("build --explain").exits(
        0,
        &["preprocess main/a.cu 8.0 (torch212-cxx11-cu130): changed: main/a.cu", "changed: TORCH_EXTENSION_NAME"],
    );

    let commands: serde_json::Value = serde_json::from_str(&project.read("compile_commands.json")).unwrap();
    let arguments: Vec<_> =
        commands[1]["arguments"].as_array().unwrap().iter().map(|word| word.as_str().unwrap()).collect();
    assert_eq!(commands[1]["file"], "torch-ext/binding.cpp");
    project.command(arguments[0]).args(&arguments[1..]).arg("-fsyntax-only").ok();
}

#[test]
fn the_sources_hash_follows_everything_that_shapes_the_library() {
    let project = Project::with("8.0");
    project.write("common/far.cu", "").append("main/a.cu", "#include \"../common/far.cu\"");
    let hash = || (project.build(""), project.manifest()["sources_hash"].to_string()).1;
    let first = hash();
    project.write("common/far.cu", "// edited");
    let second = hash();
    project.append("cukiln.toml", "[policy]\nmin-capability = \"7.5\"");
    assert_eq!(std::collections::BTreeSet::from([first, second, hash()]).len(), 3);

    let before = tree(&project.path("build"));
    project
        .append("main/a.cu", "void nowhere(); auto* use = nowhere;")
        .cukiln("build --keep-going")
        .fails(1, &["nowhere()"]);
    assert_eq!(tree(&project.path("build")), before);
}
