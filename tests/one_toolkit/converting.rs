//! `cukiln init --from compile_commands.json`.

use serde_json::json;

use crate::support::*;

fn sources() -> Project {
    let project = Project::empty_in("project");
    project.write("csrc/binding.cpp", "#include <torch/extension.h>").write("csrc/a.cu", KERNEL).write("csrc/b.cu", "");
    project.write("src/tiny/__init__.py", "__version__ = '0.3'").write("src/tiny/tests/__init__.py", "");
    project
}

#[test]
fn compile_commands_keep_each_files_flags_and_architectures() {
    let project = sources();
    let out = project.path("out");
    let entry = |file: &str, flags: &str| {
        let file = project.path(file).display().to_string();
        let command = format!(
            "ccache /usr/bin/tool -DTORCH_EXTENSION_NAME=_C {flags} -MD -MT x.o -MF x.o.d -o CMakeFiles/_C.dir/x.o -c {file}"
        );
        json!({"directory": out, "file": file, "command": command})
    };
    project.write("out/includes.rsp", "-I\"../csrc\"");
    let entries = json!([
        entry("csrc/binding.cpp", &format!("-isystem {}/include -fPIC -DTEXT=\\\"a\\\"", torch_home("2.12").display())),
        entry("csrc/a.cu", "--options-file includes.rsp '--generate-code=arch=compute_90a,code=[sm_90a]' -x cu"),
        entry(
            "csrc/b.cu",
            &format!("-D__CUDA_NO_HALF_OPERATORS__ -arch=sm_80 -x cu -isystem{}/include", torch_home("2.12").display())
        ),
        entry("../outside.cu", ""),
    ]);
    project.write("out/compile_commands.json", entries.to_string());
    let printed = project.cukiln("init --from out/compile_commands.json --name tiny").ok().stdout;
    has(&printed, &["outside.cu` lies outside the project", "the version"]);
    insta::assert_snapshot!("from_compile_commands", project.read("pyproject.toml"));
    has(&project.cukiln("plan").ok().stdout, &["9.0a", "8.0+PTX"]);
}

#[test]
fn each_target_in_compile_commands_becomes_an_extension() {
    let project = sources();
    let entry = |target: &str, file: &str, flag: &str| json!({"directory": project.root, "file": file, "arguments": ["cc", flag, "-o", format!("CMakeFiles/{target}.dir/x.o")]});
    let entries =
        json!([entry("a", "csrc/binding.cpp", "-DA"), entry("a", "csrc/c.cpp", "-DC"), entry("b", "csrc/a.cu", "-DB")]);
    project.write("csrc/c.cpp", "").write("commands.json", entries.to_string()).write("pyproject.toml", "");
    project.cukiln("init --from commands.json").ok();
    let plan = project.cukiln("plan --json").ok().json();
    assert_eq!(named(&plan["variants"][0]["sections"], "a_kernels")["built"], true);
}
