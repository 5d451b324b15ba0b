//! cukiln's own release: its workflow and its crate. `.ci/release` takes minutes, so no test lets it build.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use regex::Regex;

use crate::support::*;

fn in_repository(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    command.current_dir(repository());
    command
}

/// The files that a Rust source names in `include_str!`, `include_bytes!` or `#[path]`.
fn embedded_files(source: &Path, mention: &Regex) -> Vec<PathBuf> {
    let text = fs::read_to_string(source).unwrap();
    mention.captures_iter(&text).map(|found| source.with_file_name(&found[1]).canonicalize().unwrap()).collect()
}

#[test]
fn the_workflow_passes_actionlint_and_its_script_shellcheck() {
    let Some(tools) = conda_programs("workflow-tools", &["actionlint", "shellcheck", "jq"]) else { return };
    let shellcheck = tools.join("shellcheck");
    in_repository(tools.join("actionlint"))
        .arg("-shellcheck")
        .arg(&shellcheck)
        .arg(".github/workflows/release.yml")
        .ok();
    in_repository(shellcheck).arg(".ci/release").ok();
}

#[test]
fn a_tag_of_another_version_is_refused() {
    let version = concat!("Cargo.toml has version ", env!("CARGO_PKG_VERSION"), ";");
    in_repository(repository().join(".ci/release")).arg("v0.0.0").fails(1, &["the tag is v0.0.0", version]);
}

#[test]
fn the_crate_holds_every_file_that_it_is_built_from() {
    let root = repository().canonicalize().unwrap();
    let listing = in_repository(env!("CARGO")).args(["package", "--list", "--locked", "--allow-dirty"]).ok().stdout;
    let packed: BTreeSet<_> = listing.lines().map(|path| root.join(path)).collect();

    let mut needed = Vec::from(["Cargo.lock", "build.rs", "LICENSE", "README.md"].map(|path| root.join(path)));
    // `build.rs` hashes these files, and a cukiln with another hash shares no cached results of its own code.
    let sources = walkdir::WalkDir::new(root.join("src")).into_iter();
    let sources = sources.filter_entry(|entry| entry.file_name() != "__pycache__");
    needed.extend(sources.map(|entry| entry.unwrap().into_path()).filter(|path| path.is_file()));
    let mention = Regex::new(r#"(?:include_str!\(|include_bytes!\(|#\[path =)[ \n]*"([^"]+)""#).unwrap();
    for source in packed.iter().filter(|path| path.extension().is_some_and(|extension| extension == "rs")) {
        needed.extend(embedded_files(source, &mention));
    }
    assert!(needed.contains(&root.join("variants/default.toml")), "no embedded file was recognised");

    needed.retain(|path| !packed.contains(path));
    assert!(needed.is_empty(), "add these files to `include` in Cargo.toml: {needed:?}");
}

#[test]
fn a_projects_workflow_installs_the_released_wheel_for_its_runner() {
    let project = Project::empty_in("fresh");
    project.cukiln("init . --workflow").ok();
    let workflow = project.read(".github/workflows/wheels.yml");
    let step = workflow.split_once("name: Install cukiln\n").unwrap().1.lines().next().unwrap();
    let step = step.trim().strip_prefix("run: ").unwrap();
    let installed = |builder: &str, machine: &str| {
        let script = format!("pip() {{ printf %s \"$2\"; }}; uname() {{ echo {machine}; }}; {step}");
        project.command("bash").args(["-c", &script]).env("BUILDER", builder).ok().stdout
    };
    let wheel = |machine: &str| format!("cukiln @ https://example.org/cukiln-1-py3-none-manylinux_2_28_{machine}.whl");
    for machine in ["x86_64", "aarch64"] {
        assert_eq!(installed(&wheel("x86_64"), machine), wheel(machine));
    }
    let from_git = "git+https://example.org/cukiln@0123abc";
    assert_eq!(installed(from_git, "aarch64"), from_git);
}
