//! Projects with a variant for each of several made-up torch versions, whose headers a test writes.

use serde_json::Value;

use super::{Project, Run};

pub const TORCHES: [&str; 3] = ["2.11", "2.12", "2.13"];
pub const HEADER: &str = "struct Scale {\nfloat by;\n__device__ float of(float x) const { return x * by; }\n};\n";
/// The IR names the lambda's type after its line in the preprocessed text.
pub const SOURCE: &str = "#include <library.h>
template <class F> __noinline__ __device__ void apply(F f) { f(); }
__global__ void k(Scale scale, float* x) { apply([&] { *x = scale.of(*x); }); }\n";

/// A project with a variant for each of the first few [`TORCHES`]. `settings` are further lines of each variant.
pub fn on_torches_with(count: usize, capabilities: &str, cuda: &str, settings: &str) -> Project {
    let project = Project::quick(capabilities);
    project.write("cukiln.toml", "").write("main/a.cu", SOURCE);
    for torch in &TORCHES[..count] {
        project.made_up_torch(torch, torch, cuda);
        let variant = format!("[[variant]]\ntorch = \"{torch}\"\ncuda = \"{cuda}\"\ntorch-home = \"../{torch}\"");
        project.append("cukiln.toml", &variant).append("cukiln.toml", settings);
    }
    write_headers(&project, &[HEADER, &format!("{HEADER}\nint added();\n")]);
    project
}

pub fn on_torches(count: usize, capabilities: &str) -> Project {
    on_torches_with(count, capabilities, "13.0", "")
}

/// Gives each torch its `library.h`.
pub fn write_headers(project: &Project, headers: &[&str]) {
    for (torch, header) in TORCHES.iter().zip(headers) {
        project.write(&format!("../{torch}/include/library.h"), header);
    }
}

pub fn runs(summary: &Value, kinds: &[&str]) -> Vec<u64> {
    kinds.iter().map(|kind| summary["steps"][kind]["run"].as_u64().unwrap_or(0)).collect()
}

/// Compiles `main`, and compares its passes although they are too small for that to pay.
pub fn comparing(project: &Project, arguments: &str) -> std::process::Command {
    let mut command = project.cukiln(&format!("build --json --section main {arguments}"));
    command.env("CUKILN_COMPARE", "always");
    command
}

pub fn compile(project: &Project, arguments: &str) -> Value {
    comparing(project, arguments).ok().json()
}
