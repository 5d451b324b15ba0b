//! What the Hub's tools take from a build folder beside its variants: the provenance and the card.

use serde_json::{Value, json};

use crate::support::repositories::*;
use crate::support::*;

fn built_from(project: &Project) -> Value {
    project.build("");
    let metadata: Value =
        serde_json::from_str(&project.read("build/torch212-cxx11-cpu-x86_64-linux/metadata.json")).unwrap();
    metadata["provenance"]["kernel"].clone()
}

#[test]
fn the_metadata_names_the_commit_and_whether_it_has_the_sources() {
    let project = committed();
    let commit = git(&project, "rev-parse HEAD");
    let revision = |dirty| json!({"commit": commit, "dirty": dirty});
    project.append("CARD.md", "No source.");
    assert_eq!(built_from(&project), revision(false));
    let steps = project.cukiln("build --json").ok().json()["steps"].clone();
    assert!(steps.as_object().unwrap().values().all(|count| count["run"] == 0), "{steps}");

    git(&project, "rm --quiet torch-ext/tiny/layers.py");
    assert_eq!(built_from(&project), revision(true));
    git(&project, "checkout HEAD torch-ext");
    project.write("torch-ext/tiny/untracked.py", "");
    assert_eq!(built_from(&project), revision(true));
    git(&project, "clean --quiet --force torch-ext");
    assert_eq!(built_from(&project), revision(false));
    project.append("main/a.cpp", "// edited");
    assert_eq!(built_from(&project), revision(true));
    let load = "import kernels, pathlib; kernels.get_local_kernel(pathlib.Path('.'), backend='cpu')";
    project.python(load).exits(0, &["kernel source had uncommitted changes"]);

    git(&project, "rm --cached --quiet build.toml");
    git(&project, "commit --quiet -m second");
    assert_eq!(built_from(&project), Value::Null);
    project.write("../.git/config", "[broken").cukiln("build").exits(0, &["names no commit"]);
}

#[test]
fn the_card_is_filled_in_and_replaces_only_cukilns_own() {
    let project = committed();
    project.write("benchmarks/benchmark.py", "").build("--strict");
    let card = project.read("build/CARD.md");
    assert!(card.starts_with("---\nlicense: mit\n---\nme/tiny 3 ops\n- Scale\ntimed\n<!--"), "{card}");
    project.cukiln("merge build --out merged").ok();
    assert_eq!(project.read("merged/CARD.md"), card);

    project.cukiln("build --out .").exits(0, &["CARD.md` exists, and cukiln did not write it"]);
    assert_eq!(project.read("CARD.md"), TEMPLATE);

    let endless = "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}";
    for (template, cause) in [("text\n{% if %}", "CARD.md:2:"), (endless, "fuel")] {
        project.write("CARD.md", template).cukiln("build --strict").fails(2, &["CARD.md cannot be filled in", cause]);
    }
    project.edit("build.toml", "hub.repo-id = \"me/tiny\"", "");
    project.cukiln("build").exits(0, &["warning: CARD.md cannot be filled in without a `repo-id`"]);
    assert!(!project.path("build/CARD.md").exists());
}
