//! What users stored in each format of each file still opens whole. The folders `tests/data/format-*` are never rewritten.

use cukiln::manifest::Manifest;
use serde_json::Value;

use crate::support::*;

/// Whether the new JSON says all that the old did.
fn holds(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            old.iter().all(|(key, old)| key == "schema" || new.get(key).is_some_and(|new| holds(new, old)))
        }
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| holds(new, old))
        }
        _ => new == old,
    }
}

/// The stored project, with the sources that it lists.
fn stored_project() -> Project {
    let project = Project::copy_of(&repository().join("tests/data/format-1"));
    project.write("main/a.cu", KERNEL).write("torch-ext/binding.cpp", BINDING);
    project
}

#[test]
fn a_stored_lock_builds_unchanged_with_the_tools_that_it_pins() {
    let project = stored_project();
    let lock = project.read("cukiln.lock");
    project.build("--locked");
    assert_eq!(project.read("cukiln.lock"), lock);
    let stored: Value = serde_json::from_str(&project.read("manifest.json")).unwrap();
    let tools = |manifest: &Value| manifest["variants"][0]["toolchain"].clone();
    assert!(holds(&tools(&project.manifest()), &tools(&stored)), "{}", project.manifest());
    // The stored manifest lacks the attributes that the new one has.
    project.cukiln("diff manifest.json build").ok();
    project.cukiln("diff manifest.json").arg(project.library("cu130")).ok();
    has(&project.cukiln("nix --locked --out ../nix --json").ok().stdout, &["shell-x86_64-linux"]);
}

#[test]
fn a_stored_project_and_its_lock_give_the_plan_that_they_gave() {
    let project = stored_project();
    let plan = project.cukiln("plan --json").ok().json();
    assert!(holds(&plan, &serde_json::from_str(&project.read("plan.json")).unwrap()), "{plan}");
    let pins = project.cukiln("lock --locked --offline --json").ok().stdout;
    let lock = project.read("cukiln.lock");
    let hashes: Vec<_> = lock.lines().filter_map(|line| line.strip_prefix("sha256 = ")).collect();
    assert!(hashes.len() > 20);
    has(&pins, &hashes);
}

#[test]
fn a_stored_manifest_loses_nothing() {
    let path = repository().join("tests/data/format-1/manifest.json");
    let stored = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    assert!(holds(&serde_json::to_value(Manifest::read(&path).unwrap()).unwrap(), &stored));
    let results = Project::new("").cukiln("check --json --gpu H100 --").arg(path).ok().json();
    assert_eq!(results["results"][0]["verdict"], "native");
}

#[test]
fn a_stored_lock_gives_the_set_and_the_wheels_that_it_records() {
    let project = Project::copy_of(&repository().join("tests/data/format-2"));
    project.write("main/a.cu", KERNEL).write("torch-ext/binding.cpp", BINDING);
    let plan = project.cukiln("plan --json --variant *x86_64*").ok().json();
    let pair = |variant: &Value| format!("{}/{}", variant["torch"], variant["cuda"]).replace('"', "");
    let pairs: Vec<_> = plan["variants"].as_array().unwrap().iter().map(pair).collect();
    let stored = "2.13/12.6 2.13/13.0 2.13/13.2 2.14/12.6 2.14/13.0 2.14/13.2 2.15/13.2 2.15/13.4 2.16/13.2 2.16/13.4";
    assert_eq!(pairs.join(" "), stored);
    let lock = project.read("cukiln.lock");
    let pins = project.cukiln("lock --locked --offline --json --variant torch216*cu134-x86*").ok().stdout;
    let hashes: Vec<_> = lock.lines().filter_map(|line| line.strip_prefix("sha256 = ")).collect();
    assert!(hashes.len() > 20);
    has(&pins, &hashes);
    assert_eq!(project.read("cukiln.lock"), lock);
}
