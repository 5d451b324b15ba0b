//! `cukiln advise` on torch's real headers, for a project that is built by its own backend.

use serde_json::json;

use crate::support::scripts::*;
use crate::support::*;

#[test]
fn the_cxx_source_of_a_wrapped_project_gets_lighter_headers_and_names() {
    let lines = "SOURCES.append('native/ops.cpp')";
    let project = scripted(lines, "ext_modules=[CUDAExtension('demo._C', SOURCES)]");
    project.write("cukiln.toml", format!("{VARIANT}capabilities = \"8.0 8.7\""));
    let code = "bool is_float(const torch::Tensor& x) { return x.scalar_type() == torch::kFloat32; }\n";
    project.write("native/ops.cpp", format!("#include <torch/types.h>\n{code}"));

    let advice = project.cukiln("advise --json --patch ../lighter.patch").ok().json();
    let kinds =
        |kind: &str| Vec::from_iter(advice["advice"].as_array().unwrap().iter().filter(|one| one["kind"] == kind));
    assert_eq!(kinds("includes")[0]["added"], json!(["ATen/core/Tensor.h"]));
    assert_eq!(kinds("image")[0]["sources"], json!(["native/fill.cu"]));
    let line = "+bool is_float(const at::Tensor& x) { return x.scalar_type() == at::kFloat; }";
    has(&project.read("../lighter.patch"), &["+++ b/native/ops.cpp\n", line]);
    has(&project.read("native/ops.cpp"), &[code]);
}
