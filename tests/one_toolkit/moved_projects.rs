//! Another build system's project that lies in a new folder, or has another torch, is not optimised again.

use crate::support::foreign_builds::*;
use crate::support::*;

/// Compiles a copy of the project as pip would, with absolute paths. Gives how often `cicc` and `ptxas` ran.
///
/// The device code is held against the real nvcc's.
#[track_caller]
fn compile_copy(project: &Project, name: &str, exec_flags: &str, nvcc_flags: &str) -> [u64; 2] {
    let copy = project.beside(name);
    project.command("cp").args(["-r", "."]).arg(&copy).ok();
    let line = |object: &str| {
        let folder = copy.display();
        format!("nvcc -std=c++14 -arch=sm_80 -I{folder}/inc -c {folder}/src/k.cu -o {folder}/{object} {nvcc_flags}")
    };
    project.exec(exec_flags, &line("k.o")).ok();
    project.plainly(&line("real.o")).ok();
    assert_eq!(device_code(&copy.join("k.o")), device_code(&copy.join("real.o")), "{name}");
    let file_macro = copy.join("src/k.cu").display().to_string();
    has(&String::from_utf8_lossy(&std::fs::read(copy.join("k.o")).unwrap()), &[&file_macro]);
    project.runs(["cicc", "ptxas"])
}

fn python_project(further_source: &str) -> Project {
    let project = Project::foreign();
    project.write("setup.py", "").append("src/k.cu", further_source);
    project
}

#[test]
fn a_path_in_the_host_code_costs_no_optimiser() {
    let project = python_project("const char* here(const char* file = __builtin_FILE()) { return file; }");
    assert_eq!(compile_copy(&project, "pip-a", "", ""), [1, 1]);
    assert_eq!(compile_copy(&project, "pip-other", "", ""), [0, 0]);
    assert_eq!(project.summary()["reused"][0]["reused"], 1);
    // The long way runs too, and must give the same PTX and launch stubs.
    assert_eq!(compile_copy(&project, "pip-third", "--verify", ""), [1, 0]);
    assert_eq!(project.summary()["verified"], 1);
}

#[test]
fn a_path_that_reaches_the_device_code_is_compiled_again() {
    for (source, flags) in [
        ("__global__ void k(const char** out) { *out = __FILE__; }", ""),
        (
            "__device__ int length(const char* file = __builtin_FILE()) { return *file ? 1 + length(file + 1) : 0; }
          __global__ void k(int* out) { *out = length(); }",
            "",
        ),
        (
            "constexpr int size(const char* text) { return *text ? 1 + size(text + 1) : 0; }
          constexpr int SIZE = size(__builtin_FILE());\n__global__ void k(int* out) { *out = SIZE; }",
            "",
        ),
        ("", "-lineinfo"),
    ] {
        let project = python_project(source);
        compile_copy(&project, "pip-a", "", flags);
        assert_eq!(compile_copy(&project, "pip-other", "", flags), [1, 1], "{source}");
    }
}

#[test]
fn another_torch_in_another_environment_costs_no_optimiser_unless_its_device_code_differs() {
    let project = python_project("#include <torch/scale.h>\n__global__ void k(int* x) { [&] { *x = scale(*x); }(); }");
    let header = "__device__ inline int scale(int x) { return 3 * x; }\n";
    for (name, text, runs) in [
        ("a", header.to_owned(), [1, 1]),
        ("b", format!("{header}int one();\nint another();\n"), [0, 0]),
        ("c", header.replace('3', "5"), [1, 1]),
    ] {
        project.write(&format!("../venv-{name}/torch/scale.h"), text);
        let flags = format!("-I{}", project.beside(&format!("venv-{name}")).display());
        assert_eq!(compile_copy(&project, name, "", &flags), runs, "{name}");
    }
}
