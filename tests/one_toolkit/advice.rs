//! `cukiln advise`. The faults that a lighter header can bring are injected with a miniature of torch's headers.

use serde_json::{Value, json};

use crate::support::made_up_torches::on_torches;
use crate::support::repositories::git;
use crate::support::*;

const FACTORIES: &str = "torch/csrc/autograd/generated/variable_factories.h";

/// The findings of one kind.
fn findings<'a>(advice: &'a Value, kind: &str) -> Vec<&'a Value> {
    advice["advice"].as_array().unwrap().iter().filter(|finding| finding["kind"] == kind).collect()
}

#[track_caller]
fn about<'a>(list: &'a Value, source: &str) -> &'a Value {
    let found = list.as_array().unwrap().iter().find(|finding| finding["source"] == source);
    found.unwrap_or_else(|| panic!("no {source} in {list:#}"))
}

/// A project on two torches that have a few tiny headers, with these further sources in its section.
fn on_miniature_torches(sources: &[(&str, &str)]) -> Project {
    let project = on_torches(2, "8.0");
    project.edit("build.toml", "c++14", "c++17");
    let bulk = |name: &str, lines: usize| (0..lines).map(|line| format!("int {name}{line}();\n")).collect::<String>();
    let tensor =
        "namespace at { struct Tensor { inline int rank() const; }; template <class T> int width(T) { return 1; } }";
    let types =
        format!("#include <{FACTORIES}>\nnamespace torch {{ using namespace at; using at::Tensor; int own(); }}");
    let all = "#include <torch/types.h>\n#define FAST 1\nnamespace at { inline int Tensor::rank() const { return 2; } }
        template <> struct Tile<float> { static const int size = 8; };";
    let headers = [
        ("ATen/core/Tensor.h", format!("{tensor}\ntemplate <class T> struct Tile {{ static const int size = 4; }};")),
        ("ATen/ops/empty.h", "#include <ATen/core/Tensor.h>\nnamespace at { Tensor empty(); }".to_owned()),
        (FACTORIES, "#include <ATen/ops/empty.h>\nnamespace torch { at::Tensor empty(); }".to_owned()),
        ("torch/types.h", format!("{types}\n{}", bulk("types", 20_000))),
        ("torch/all.h", format!("{all}\n{}", bulk("all", 20_000))),
        ("torch/extension.h", "#include <torch/all.h>\n#include <Python.h>\n#include <caster.h>".to_owned()),
        (
            "pybind11/pybind11.h",
            "template <class T> struct type_caster;\ntemplate <> struct type_caster<int> {};".to_owned(),
        ),
        ("torch/csrc/utils/pybind.h", "#include <pybind11/pybind11.h>\nnamespace py {}".to_owned()),
        ("caster.h", "#include <torch/csrc/utils/pybind.h>\ntemplate <> struct type_caster<at::Tensor> {};".to_owned()),
    ];
    for torch in ["2.11", "2.12"] {
        for (name, text) in &headers {
            project.write(&format!("../{torch}/include/{name}"), format!("#pragma once\n{text}\n"));
        }
    }
    project.write("main/a.cu", KERNEL);
    for (name, text) in sources {
        project.write(&format!("main/{name}"), text);
        if name.contains(".c") && *name != "a.cu" {
            project.edit("build.toml", "\"main/a.cu\"", &format!("\"main/a.cu\", \"main/{name}\""));
        }
    }
    project
}

#[test]
fn a_shared_header_gets_lighter_and_the_patch_applies_in_a_folder_of_a_repository() {
    let kernel = format!("#include \"my ops.h\"\n{KERNEL}void run(torch::Tensor) {{}} // torch::Tensor\n");
    let factory = "#include \"../main/my ops.h\"\ntorch::Tensor make() { return torch::empty(); }\n";
    let own = "#include \"my ops.h\"\nint own() { return torch::own() + abs(0.5); }\n";
    let project = on_miniature_torches(&[("a.cu", &kernel), ("factory.cpp", factory), ("own.cpp", own)]);
    project
        .write("main/my ops.h", b"\xef\xbb\xbf// caf\xe9\r\n#include <torch/extension.h>\r\nvoid run(torch::Tensor);");
    git(&project, "init --quiet ..");
    project.cukiln("lock").ok();
    project.cukiln("advise --patch main/a.cu").fails(2, &["did not write"]);
    let before = tree(&project.path("main"));

    let advice = project.cukiln("advise --json --patch ../lighter.patch").ok().json();
    assert_eq!(tree(&project.path("main")), before);
    assert_eq!(advice["variants"].as_array().unwrap().len(), 2);
    let (of_kernel, of_factory) = (about(&advice["advice"], "main/a.cu"), about(&advice["advice"], "main/factory.cpp"));
    assert_eq!(
        [&of_kernel["removed"], &of_kernel["added"]],
        [&json!(["torch/extension.h"]), &json!(["ATen/core/Tensor.h"])]
    );
    assert_eq!(of_kernel["frees_from_python"], true);
    assert_eq!(of_factory["added"], json!(["ATen/core/Tensor.h", FACTORIES]));
    has(about(&advice["advice"], "main/own.cpp")["limit"].as_str().unwrap(), &["does not compile", "'own'"]);

    project.command("patch").args(["-p1", "--binary", "--dry-run", "-i", "../lighter.patch"]).ok();
    git(&project, "apply ../lighter.patch");
    let header = std::fs::read(project.path("main/my ops.h")).unwrap();
    let factories = format!("#define AT_PER_OPERATOR_HEADERS 1\r\n#include <{FACTORIES}>");
    let lines = format!("#include <ATen/core/Tensor.h>\r\n{factories}\r\nvoid run(at::Tensor);");
    assert_eq!(header, [b"\xef\xbb\xbf// caf\xe9\r\n", lines.as_bytes()].concat());
    has(&project.read("main/a.cu"), &["void run(at::Tensor) {} // torch::Tensor"]);
    has(&project.read("main/factory.cpp"), &["at::Tensor make() { return torch::empty(); }"]);
    assert_eq!(
        project.read("main/own.cpp"),
        format!("#include <math.h>\n#include <stdlib.h>\n#include <torch/types.h>\n{own}")
    );
    // The trial has compiled just what the patch gives.
    assert_eq!(project.build("--section main"), "");
}

#[test]
fn a_change_that_compiles_and_gives_other_code_is_not_offered() {
    let with_all = |code: &str| format!("#include <torch/all.h>\n{code}\n");
    let project = on_miniature_torches(&[
        ("a.cu", &with_all("__global__ void k(int* x) { *x = Tile<float>::size; }\nvoid f(at::Tensor) {}")),
        ("branch.cpp", &with_all("#ifdef FAST\nint speed = 2;\n#else\nint speed = 1;\n#endif")),
        ("body.cpp", &with_all("int rank(at::Tensor tensor) { return tensor.rank(); }")),
        ("cast.cpp", "#include <torch/extension.h>\nnamespace bindings = py;\n"),
        ("shared.h", &with_all("")),
        ("reader.cpp", "#include \"shared.h\"\nvoid g(at::Tensor) {}\n"),
        ("rocm.hip", "#include \"shared.h\"\n"),
    ]);
    project.append("build.toml", "[kernel.rocm]\nbackend = \"rocm\"\nsrc = [\"main/rocm.hip\"]");
    let advice = project.cukiln("advise --json --variant torch212* --patch ../none.patch").ok().json();
    for (source, why) in [
        ("main/a.cu", "its device code changes, in `k(int*)`"),
        ("main/branch.cpp", "gives it other code"),
        ("main/body.cpp", "`at::Tensor::rank() const`"),
        ("main/cast.cpp", "pybind11"),
        ("main/reader.cpp", "main/rocm.hip may read it"),
    ] {
        has(about(&advice["kept"], source)["why"].as_str().unwrap(), &[why]);
    }
    assert_eq!(project.read("../none.patch"), "");
}

#[test]
fn spare_images_and_repeated_kernels_are_named_with_their_figures() {
    let project = Project::quick("8.0 8.6 8.7 8.9");
    let template = "template <class T> __global__ void scale(T* x) { *x *= 3; }\n";
    let fp8 = "__global__ void fp8(int* x) {\n*x = 2;\n#if __CUDA_ARCH__ < 890\n__trap();\n#endif\n}\n";
    project.write(
        "main/a.cu",
        format!("{template}{fp8}void a(int* x, float* y) {{ scale<<<1, 1>>>(x); scale<<<1, 1>>>(y); }}"),
    );
    project.section("other", "cuda-capabilities = \"8.0 8.9\"\ncuda-flags = [\"-std=c++14\"]");
    project.write("other/k.cu", format!("{template}void b(int* x) {{ scale<<<1, 1>>>(x); }}"));

    let advice = project.cukiln("advise --json").ok().json();
    let mut images: Vec<_> = findings(&advice, "image");
    images.sort_by_key(|image| image["arch"].to_string());
    let said = |image: &&Value| json!([image["arch"], image["why"], image["served_by"], image["needed_by"]]);
    let expected = [
        json!(["8.6", "adds-no-gpu", ["8.0"], []]),
        json!(["8.7", "other-system", [], []]),
        json!(["8.9", "adds-no-gpu", ["8.0"], ["main/a.cu"]]),
    ];
    assert_eq!(Vec::from_iter(images.iter().map(said)), expected);
    assert!(images.iter().all(|image| image["seconds"].as_f64() > Some(0.0)));
    let (duplicate, template) = (findings(&advice, "duplicate")[0], findings(&advice, "template")[0]);
    assert_eq!(
        json!([duplicate["name"], duplicate["instances"], duplicate["sources"]]),
        json!(["scale", 1, ["main/a.cu", "other/k.cu"]])
    );
    assert_eq!(json!([template["name"], template["instances"]]), json!(["scale", 2]));
    has(&project.cukiln("advise").ok().stdout, &["SASS 8.7 of main/a.cu runs on no GPU of an x86_64 machine"]);

    project.build("");
    let shipped = project.shipped("main")["sources"][0]["images"].clone();
    assert_eq!(images[1]["bytes"], shipped[2]["bytes"]);
}
