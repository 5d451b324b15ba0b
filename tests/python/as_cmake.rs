//! What sources may rely on because kernel-builder's CMake project gives it to them.

use crate::support::*;

#[test]
fn a_binding_sees_the_libraries_of_every_section() {
    let project = Project::new("cuda-capabilities = \"8.0\"\ndepends = [\"cutlass_4_0\"]");
    project.write("../library/include/cutlass/value.h", "#define VALUE 1\n");
    project.append("cukiln.toml", "[dependencies]\ncutlass_4_0 = { path = \"../library\" }");
    project.append("torch-ext/binding.cpp", "#include <cutlass/value.h>\nstatic_assert(VALUE == 1);").build("");
    project.write("../library/include/cutlass/value.h", "#define VALUE 2\n");
    project.cukiln("build").fails(1, &["static assertion failed"]);
}

#[test]
fn an_item_after_shell_is_split() {
    let project = Project::new("cuda-capabilities = \"8.0\"\ncuda-flags = [\"SHELL:-Xptxas -v -DONE=1\"]");
    project.edit("build.toml", "[torch]\n", "[torch]\ncxx-flags = [\"SHELL:-DONE=1 '-DTWO=1 + 1'\"]\n");
    project.append("main/a.cu", "static_assert(ONE == 1);");
    project.append("torch-ext/binding.cpp", "static_assert(ONE == 1 && TWO == 2);");
    has(&project.cukiln("build --strict").ok().stderr, &["registers"]);
}

#[test]
fn sources_get_the_defines_of_torchs_cmake_targets() {
    let project = Project::with("8.0");
    let listed = r#"
import importlib.util, pathlib, re
home = pathlib.Path(importlib.util.find_spec('torch').origin).parent
targets = (home / 'share/cmake/Caffe2/Caffe2Targets.cmake').read_text()
for names in re.findall(r'INTERFACE_COMPILE_DEFINITIONS "([\w;]+)"', targets):
    for name in names.split(';'):
        print(f'static_assert({name});')"#;
    let assertions = project.python(listed).ok().stdout;
    has(&assertions, &["USE_DISTRIBUTED", "USE_C10D_NCCL"]);
    project.append("main/a.cu", &assertions).append("torch-ext/binding.cpp", &assertions).build("");
}

#[test]
fn the_registration_header_is_found_by_its_path_in_the_project() {
    let project = Project::new("cuda-capabilities = \"8.0\"\ninclude = [\".\"]");
    project.write("main/deep/er.h", "#include \"../../torch-ext/registration.h\"\n");
    let includes =
        "#include \"../torch-ext/registration.h\"\n#include \"deep/er.h\"\n#include <torch-ext/registration.h>";
    project.append("main/a.cu", &format!("{includes}\nstatic_assert(sizeof STRINGIFY(abc) == 4);"));
    project.build("");
    assert_eq!(project.build(""), "");
    assert!(!project.path("torch-ext/registration.h").exists());

    // A header of the project's own at that place comes first, as soon as it is there.
    project.write("torch-ext/registration.h", "#error mine\n").cukiln("build").fails(1, &["#error mine"]);
}

#[test]
fn a_sections_include_folder_comes_before_csrc() {
    let project = Project::on_cpu();
    project.append("build.toml", "include = [\"own\"]").write("main/a.cpp", "#include <config.h>");
    project.write("own/config.h", "").write("csrc/config.h", "#error shadowed").build("");
}
