//! A lock keeps the built-in sets as they were until it is renewed.

use crate::support::*;

const OLD: &str = "torch212-cxx11-cu130-x86_64-linux";
const NEW: &str = "torch216-cxx11-cu134-x86_64-linux";
const NOTE: &str = "new variants for torch";

fn with_first_format(project: &Project) -> &Project {
    project.write("cukiln.lock", std::fs::read(repository().join("tests/data/format-1/cukiln.lock")).unwrap())
}

#[test]
fn a_lock_without_sets_stands_for_those_of_its_time() {
    let project = Project::quick("8.0");
    with_first_format(&project).remove("cukiln.toml");
    let count = |set: &str, note: &str| {
        let plan = project.cukiln(&format!("plan --json --variants {set}")).exits(0, &[note]).json();
        named(&plan["variants"], OLD);
        plan["variants"].as_array().unwrap().len()
    };
    let counts = [count("default", "torch 2.16 since"), count("hub", "2.14, 2.15, 2.16"), count("pypi", "torch 2.8 ")];
    assert_eq!(counts, [2, 12, 9]);
    let build = format!("build --locked --variant {OLD}");
    project.cukiln(&build).exits(0, &[NOTE, "cukiln lock --update --variants default"]);

    // A pin that a build adds does not renew the sets.
    project
        .edit("cukiln.lock", "name = \"gcc-13-x86_64-linux\"", "name = \"unused\"")
        .build(&format!("--variant {OLD}"));
    has(&project.read("cukiln.lock"), &["version = 1\n", "gcc-13-x86_64-linux"]);
    project.cukiln(&build).ok();
}

#[test]
fn a_recorded_set_holds_until_it_is_updated() {
    let project = tvm_ffi::project();
    project.write("cukiln.toml", "variants = \"hub\"");
    let lock = |flags: &str| project.cukiln(&format!("lock --variant *cpu-x86* {flags}")).ok();
    let is_current = || {
        let plan = project.cukiln("plan").ok();
        assert_ne!(plan.stdout.contains("cu134"), plan.stderr.contains(NOTE), "{plan:?}");
        plan.stdout.contains("cu134")
    };
    lock("");
    assert!(is_current());
    // This is the lock of a release whose set lacked CUDA 13.4.
    project.edit("cukiln.lock", ", \"13.4\"]", "]");
    has(&lock("").stderr, &[NOTE]);
    lock("--variants default");
    has(&project.read("cukiln.lock"), &["[[set.default]]", "[[set.hub]]"]);
    assert!(!is_current());

    with_first_format(&project);
    assert!(!is_current());
    assert!(!lock("--update").stderr.contains(NOTE));
    has(&project.read("cukiln.lock"), &["version = 2\n", "[[set.hub]]"]);
    assert!(is_current());
}

#[test]
fn a_damaged_set_is_reported() {
    let project = Project::new("");
    project.write("cukiln.toml", "variants = \"hub\"");
    project.write("cukiln.lock", "version = 2\n[[set.hub]]\ntorch = [\"2.12\"]\ngcc = \"./own\"\n");
    has(&project.cukiln("plan").exits(0, &["cukiln.lock cannot be read"]).stdout, &[NEW]);
    project.cukiln("build").fails(2, &["unknown field `gcc`", "cukiln lock --update"]);
    project.edit("cukiln.lock", "gcc = \"./own\"", "cuda = [\"9.0\"]");
    project.cukiln("plan").exits(0, &["cukiln.lock cannot be read"]);
}
