//! The traces of `--fdevice-time-trace` reach the user, and change nothing that ships.

use serde_json::Value;

use crate::support::*;

#[track_caller]
fn assert_is_trace(project: &Project, path: &str) {
    let trace: Value = serde_json::from_str(&project.read(path)).unwrap();
    assert!(trace["traceEvents"].as_array().unwrap().len() > 10, "{path}");
}

#[test]
fn a_declared_build_keeps_each_toolkits_traces_and_gives_them_again_from_the_cache() {
    let project =
        Project::new("cuda-capabilities = \"9.0a\"\ncuda-flags = [\"-std=c++14\", \"--fdevice-time-trace=-\"]");
    project.made_up_torch("torch", "2.12", "12.6").variant("cuda = \"12.6\"\ntorch-home = \"../torch\"");
    project.cukiln("build --source main/a.cu").exits(0, &["time traces are in"]);
    assert_is_trace(&project, ".cukiln/time-traces/torch212-cxx11-cu126-x86_64-linux/main/a.cu.90.json");

    project.variant("cuda = \"13.0\"").build("--source main/a.cu");
    project.remove(".cukiln/time-traces/torch212-cxx11-cu130-x86_64-linux/main/a.cu.json");
    assert_eq!(project.build("--source main/a.cu"), "");
    assert_is_trace(&project, ".cukiln/time-traces/torch212-cxx11-cu130-x86_64-linux/main/a.cu.json");
    // The object is that of a build without the flag.
    assert_eq!(project.edit("build.toml", ", \"--fdevice-time-trace=-\"", "").build("--source main/a.cu"), "");
}

#[test]
fn under_exec_each_call_writes_its_trace_where_nvcc_does() {
    let project = Project::foreign();
    let call = "nvcc -std=c++14 -Iinc -ptx src/k.cu -o k.ptx --fdevice-time-trace=-";
    project.exec("", &format!("{call} && rm k.ptx.json && {call}")).exits(0, &["--fdevice-time-trace"]);
    assert_is_trace(&project, "k.ptx.json");
}
