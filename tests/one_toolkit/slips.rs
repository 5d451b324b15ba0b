//! The small mistakes of someone who is new to cukiln. Each gets an error or a note that names it.

use crate::support::*;

#[test]
fn a_command_in_the_wrong_folder_says_where_to_go() {
    let project = Project::quick("8.0");
    project.cukiln("plan").current_dir(project.path("main")).fails(2, &["there is a project in `", "/project`;"]);
    project.cukiln("init --from setup.py").fails(2, &["cannot find `setup.py`", "the project's folder"]);
}

#[test]
fn a_pyproject_above_is_named_only_if_it_is_a_project() {
    let project = Project::empty_in("package");
    project.write("csrc/a.cu", "");
    for (pyproject, help) in [
        ("[tool.cukiln.extension._C]", "/package`; run the command there"),
        ("[build-system]\nbuild-backend = \"mesonpy\"", "/package`; run the command there"),
        ("[tool.ruff]", "make one with `cukiln init DIR`"),
    ] {
        project.write("pyproject.toml", pyproject).cukiln("plan csrc").fails(2, &[help]);
    }
}

#[test]
fn a_memory_size_without_its_unit_is_noted() {
    Project::foreign().exec("--memory 8", "true").exits(0, &["`--memory` is only 8 B"]);
}

#[test]
fn a_release_that_a_narrower_build_replaces_is_noted() {
    let project = Project::quick("8.0");
    project.build("");
    project.cukiln("build --gpu A100").exits(0, &["was a release, and now holds this build"]);
    assert!(!project.cukiln("build --gpu A100").ok().stderr.contains("was a release"));
}

#[test]
fn a_source_in_two_sections_is_noted() {
    let project = Project::quick("8.0");
    project.append("build.toml", "[kernel.hopper]\nbackend = \"cuda\"\nsrc = [\"main/a.cu\"]");
    project.cukiln("plan").exits(0, &["main/a.cu is in the sections `hopper` and `main`"]);
}

#[test]
fn a_set_of_variants_that_is_named_below_a_table_is_sent_to_the_top() {
    let project = Project::quick("8.0");
    project.append("cukiln.toml", "[policy]\nvariants = \"hub\"").cukiln("plan").fails(2, &["above the first table"]);
}

#[test]
fn a_cuda_that_pips_torch_is_not_built_for_is_noted_by_the_plan() {
    let (project, note) = (Project::quick("8.0"), "whose torch 2.12 is for CUDA 13.0; change `cuda`");
    project.variant("cuda = \"12.8\"").cukiln("plan --strict").exits(0, &[note]);
    let with_index = project.cukiln("plan").env("CUKILN_TORCH_INDEX", "https://example.org/whl").ok();
    assert!(!with_index.stderr.contains(note));
}
