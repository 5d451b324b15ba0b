//! The failures on the troubleshooting page that cukiln recognises. Each error gives a way out, and that way works.

use crate::support::*;

/// It compiles with gcc 12, whose `<string>` includes `<cstdint>`.
const WITHOUT_CSTDINT: &str = "#include <string>\nstruct Size { uint64_t bytes; };\n";

#[test]
fn a_missing_cstdint_is_named_in_a_declared_project() {
    let project = Project::quick("8.0");
    project.append("main/a.cu", WITHOUT_CSTDINT);
    project.cukiln("build").fails(1, &["\"uint64_t\" is undefined", "help: add `#include <cstdint>`", "`gcc = 12`"]);
    project.variant("cuda = \"13.0\"\ngcc = 12").cukiln("build --source main/a.cu").ok();
}

#[test]
fn a_missing_cstdint_is_named_after_a_failed_command() {
    let project = Project::foreign();
    project.write("old.cu", WITHOUT_CSTDINT);
    let compile = "exec --cuda 13.0 -- nvcc -std=c++14 -c old.cu";
    project.cukiln(compile).fails(2, &["help: for the error in old.cu: add `#include <cstdint>`", "NVCC_APPEND_FLAGS"]);
    project.cukiln(compile).env("NVCC_APPEND_FLAGS", "-include cstdint").ok();

    // A build system may try a compile that is meant to fail.
    let probing = project.cukiln("exec --cuda 13.0 -- sh -c 'nvcc -std=c++14 -c old.cu || true'").ok();
    assert!(!probing.stderr.contains("help:"), "{}", probing.stderr);
}

#[test]
fn a_gcc_that_is_too_new_is_named_after_a_failed_command() {
    // The toolkit's own header goes by this macro.
    let line = "nvcc -Xcompiler -U__GNUC__,-D__GNUC__=99 -Iinc -c src/k.cu";
    Project::foreign()
        .exec("", line)
        .fails(1, &["unsupported GNU version", "src/k.cu: this toolkit takes gcc 15 at most"]);
}

#[test]
fn a_failed_command_ends_with_what_the_machine_lacks() {
    let project = Project::foreign();
    let without_nvcc = project.cukiln("exec -- /bin/sh -c nvcc").env("PATH", "/nonexistent").fails(127, &[]);
    assert!(without_nvcc.stderr.ends_with("`cukiln exec --cuda VERSION` fetches one\n"), "{}", without_nvcc.stderr);
    project.exec("", "false").fails(1, &["failed before it started any nvcc"]);
    project.cukiln("exec -- JOBS=2 make").fails(2, &["set a variable before the word `cukiln`"]);

    // torch asks nvcc for its version, and then fails on its empty list of GPUs.
    script(&project.path("pip"), "nvcc --version; exit 1");
    let install = || project.cukiln("exec --cuda 13.0 -- ./pip");
    install().env("CUDA_VISIBLE_DEVICES", "").fails(1, &["help: without a GPU", "TORCH_CUDA_ARCH_LIST"]);
    assert!(!install().env("TORCH_CUDA_ARCH_LIST", "8.0").fails(1, &[]).stderr.contains("help:"));
}

#[test]
fn a_shells_limit_is_named_when_a_compiler_runs_out_of_memory() {
    let project = Project::quick("8.0");
    wrap(&project, "ptxas", "[ $1 = --version ] && exec $REAL $1; echo 'out of memory' >&2; exit 1");
    let mut limited = project.command("/bin/sh");
    limited.args(["-c", "ulimit -v 100000000; exec \"$0\" build", env!("CARGO_BIN_EXE_cukiln")]);
    limited.fails(1, &["raise that with `ulimit -v`"]);
}
