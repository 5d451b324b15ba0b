//! Small ordinary Python projects.

use std::process::Command;

use super::{KERNEL, Project, Run, gnu};

pub const HEAD: &str = r#"[build-system]
requires = ["cukiln"]
build-backend = "cukiln"

[project]
name = "Tiny.Ops"
version = "1.0"
"#;

/// A module of the limited API, named by the build, whose `answer` is `ANSWER`.
pub const MODULE: &str = r#"#include <Python.h>
#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)
PyMODINIT_FUNC JOIN(PyInit_, TORCH_EXTENSION_NAME)() {
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "tiny", nullptr, -1};
  PyObject* module = PyModule_Create(&definition);
  PyModule_AddIntConstant(module, "answer", ANSWER);
  return module;
}
"#;

/// One extension, `tiny_ops._C`, with a kernel, for torch 2.12 and CUDA 13.0. `tool` goes into `[tool.cukiln]`.
pub fn small(tool: &str) -> Project {
    let project = Project::empty_in("project");
    let tables = r#"
[[tool.cukiln.variant]]
torch = "2.12"
cuda = "13.0"

[tool.cukiln.extension."tiny_ops._C"]
src = ["csrc/module.cpp"]
cxx-flags = ["-DANSWER=1"]

[tool.cukiln.kernel.main]
src = ["csrc/**/*.cu"]
cuda-capabilities = ["8.0", "9.0"]
"#;
    project.write("pyproject.toml", format!("{HEAD}\n[tool.cukiln]\n{tool}\n{tables}"));
    project.write("csrc/module.cpp", MODULE).write("csrc/a.cu", KERNEL);
    project.write("tiny_ops/__init__.py", "from ._C import answer\n");
    project
}

/// [`small`] for the CPU and without its kernel, which builds soonest. Its sources are all of `csrc/**/*.cpp`.
pub fn without_kernel(tool: &str) -> Project {
    let project = small(tool);
    let text = project.read("pyproject.toml").replace("cuda = \"13.0\"\n", "").replace("module.cpp", "**/*.cpp");
    project.write("pyproject.toml", text.split("[tool.cukiln.kernel.main]").next().unwrap());
    project.remove("csrc/a.cu");
    project
}

/// Runs code away from the project's sources.
pub fn run_in(project: &Project, python: &std::path::Path, code: &str) -> Command {
    let mut command = project.command(python);
    command.current_dir(project.beside("")).args(["-c", code]);
    command
}
/// Three extensions, of which two share a source and one is at the top; a generated source, data and a shared library.
pub fn large() -> Project {
    let project =
        small("exclude = [\"**/tests\"]\nextra-files.\"tiny_ops/include\" = \"third_party\"\nlink.search = [\"lib\"]");
    let more = r#"exclude = ["csrc/broken"]

[[tool.cukiln.generate]]
command = ["python", "tools/make.py", "made/answer.cpp"]
inputs = ["{tools,made}/*"]
outputs = ["made/answer.cpp"]

[tool.cukiln.extension."tiny_ops.deep._other"]
src = ["csrc/module.cpp"]
kernels = []
cxx-flags = ["-DANSWER=2"]
when = [{ cuda = ">=13", cxx-flags = ["-UANSWER", "-DANSWER=3"] }, { torch = "<2.12", cxx-flags = ["-broken"] }]

[tool.cukiln.extension.tiny_top]
bindings = "pybind11"
src = ["top.cpp", "made/*.cpp"]
kernels = []
libraries = ["own"]
"#;
    project.append("pyproject.toml", more).edit(
        "pyproject.toml",
        "cuda = \"13.0\"",
        "cuda = \"13.0\"\npython = \"3.11\"",
    );
    project.write("csrc/broken/b.cu", "#error excluded").write("third_party/x.h", "").write("tools/number", "40");
    project.write(
        "tools/make.py",
        "import sys\nopen(sys.argv[1], 'w').write('int made() { return %s; }' % open('tools/number').read())",
    );
    let top = "#include <pybind11/pybind11.h>\nint made();\nextern \"C\" int own();
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def(\"answer\", [] { return made() + own(); }); }";
    project.write("top.cpp", top).write("lib/own.c", "int own(void) { return 2; }");
    project.command(gnu("gcc")).args(["-shared", "-fPIC", "lib/own.c", "-o", "lib/libown.so"]).ok();
    for path in
        ["deep/__init__.py", "py.typed", "data/table.csv", "tests/test_a.py", "_C.cpython-310-x86_64-linux-gnu.so"]
    {
        project.write(&format!("tiny_ops/{path}"), "");
    }
    project.write("tiny_ops/run.sh", "#!/bin/sh\n");
    project
}
