//! What users stored in the first format of each file still opens whole. `tests/data/format-1` is never rewritten.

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
