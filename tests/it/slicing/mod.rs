//! Tries to break the slicer with real nvcc. The library under test is `tests/data/library.h`, which stands in torch's
//! include folder, where the slicer is free to remove things.

use crate::support::*;

/// A project on a torch that has the library's header besides its own, padded until slicing pays.
fn with_library(capabilities: &str, extra: &str, source: &str) -> Project {
    let project = Project::with(capabilities);
    project.append("build.toml", "cuda-flags = [\"-std=c++14\", \"-lineinfo\"]");
    let real = torch_home("2.12");
    // Many tokens and many bytes, of the kinds that cost a compiler least.
    let padding: String = (0..900)
        .map(|n| {
            format!("inline const char* unused{n}() {{ {} return \"{}\"; }}\n", ";".repeat(1000), "x".repeat(4000))
        })
        .collect();
    let library = std::fs::read_to_string(repository().join("tests/data/library.h")).unwrap();
    project
        .write("../torch/include/library.h", format!("{library}\n{padding}\n{extra}\n"))
        .write("../torch/version.py", std::fs::read(real.join("version.py")).unwrap());
    std::os::unix::fs::symlink(real.join("lib"), project.beside("torch/lib")).unwrap();
    project
        .append("cukiln.toml", "torch-home = \"../torch\"")
        .write("main/a.cu", format!("#include <library.h>\n{source}"));
    project
}

/// Builds with and without slicing, from separate caches, and returns what slicing did.
fn same_either_way(project: &Project) -> (serde_json::Value, String) {
    let ran = project.cukiln("build --json").ok();
    project.cukiln("build --no-slice --out whole").env("CUKILN_CACHE_DIR", project.beside("other-cache")).ok();
    assert_eq!(tree(&project.path("build")), tree(&project.path("whole")));
    (ran.json()["sliced"][0].clone(), ran.stderr)
}

#[test]
fn hard_cases_give_the_same_bytes_without_falling_back() {
    let source = std::fs::read_to_string(repository().join("tests/data/uses_library.cu")).unwrap();
    let project = with_library("8.0 8.6 9.0", "", &source);
    let (slicing, stderr) = same_either_way(&project);
    assert_eq!((&slicing["sliced"], &slicing["fallback"]), (&2.into(), &serde_json::Value::Null));
    has(&stderr, &["Sliced 2 of 3 device passes of main/a.cu"]);

    // Without a witness, and with the host pass sliced too, the device code is still the release's.
    project.write("../torch/__init__.py", "");
    let local = |cache: &str| {
        let mut command = project.cukiln("build --local --gpu A100 --out local --explain --json");
        command
            .env("VIRTUAL_ENV", venv())
            .env("PYTHONPATH", project.beside(""))
            .env("CUKILN_CACHE_DIR", project.beside(cache))
            .ok()
    };
    assert!(!local("cache").steps().contains("cicc"), "the release's witnessed slice serves a local build");
    let cold = local("third-cache");
    has(&cold.stderr, &["cicc main/a.cu 8.0 sliced", "host main/a.cu sliced host pass"]);
    has(&cold.steps(), &["cicc 1, cudafe++ 1"]);
    project.cukiln("diff --subset local build").ok();
    project.cukiln("build --out again").env("CUKILN_CACHE_DIR", project.beside("third-cache")).ok();
    assert_eq!(tree(&project.path("again")), tree(&project.path("build")));
}

#[test]
fn each_group_of_project_text_has_its_own_witness() {
    let source =
        "__global__ void k(int* x) {\n#if __CUDA_ARCH__ >= 900\n*x = lib::only_new();\n#else\n*x = 1;\n#endif\n}\n";
    assert_eq!(same_either_way(&with_library("7.5 8.0 8.6 8.9 9.0", "", source)).0["sliced"], 3);
}

#[test]
fn a_slice_that_differs_or_fails_sends_the_file_back_whole() {
    // Making this type complete defines a friend, though nothing names either again.
    let injects = "struct Tag { friend constexpr int chosen(Tag); };\ntemplate <int N> struct Set { friend constexpr int chosen(Tag) { return N; } };\nstatic_assert(sizeof(Set<5>));\n";
    let detects = "template <class T, int N = chosen(T{})> __device__ int pick(int) { return N; }\ntemplate <class T> __device__ int pick(long) { return 0; }\n";
    for (source, why) in
        [("*x = pick<Tag>(0);", "gave other PTX"), ("constexpr int n = chosen(Tag{}); *x = n;", "did not compile")]
    {
        let (slicing, stderr) = same_either_way(&with_library(
            "8.0 9.0",
            injects,
            &format!("{detects}__global__ void k(int* x) {{ {source} }}\n"),
        ));
        assert_eq!(slicing["sliced"], 0);
        has(&stderr, &["main/a.cu was compiled whole", why]);
        assert!(!stderr.contains("error"), "{stderr}");
    }
}

#[test]
fn a_small_file_is_not_sliced() {
    let summary = Project::with("8.0 9.0").cukiln("build --json").ok().json();
    assert!(summary["sliced"].as_array().unwrap().is_empty() && summary["steps"]["slice"].is_null());
}

#[test]
fn the_torch_example_is_sliced_and_loads() {
    let project = Project::copy_of(&repository().join("kernels/silu"));
    let summary = project.cukiln("build --json --variant *cu130* --gpu A100,H100").ok().json();
    assert_eq!(
        (&summary["sliced"][0]["sliced"], &summary["sliced"][0]["fallback"]),
        (&1.into(), &serde_json::Value::Null)
    );
    let code = "import kernels, pathlib; print(kernels.get_local_kernel(pathlib.Path('.'), backend='cuda').ops.silu.default._schema)";
    has(&project.python(code).ok().stdout, &["::silu(Tensor input) -> Tensor"]);
}
