//! cukiln replaces only what it wrote, and only while that is unchanged.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::packages::without_kernel;
use crate::support::repositories::{committed, git};
use crate::support::*;

/// A project whose command copies `input` to `csrc/made.cpp`.
fn generating() -> Project {
    let project = without_kernel(
        "generate = [{ command = 'cp input csrc/made.cpp', inputs = 'input', outputs = 'csrc/made.cpp' }]",
    );
    project.write("input", "int made() { return 1; }");
    project
}

#[test]
fn a_command_replaces_only_its_own_unchanged_output() {
    let project = generating();
    let refuses = |cause: &str| {
        project.write("csrc/made.cpp", "// mine").cukiln("build").fails(2, &["`csrc/made.cpp`", cause]);
        assert_eq!(project.read("csrc/made.cpp"), "// mine");
        project.remove("csrc/made.cpp").build("");
    };
    refuses("cukiln did not write the file");
    project.write("input", "int made() { return 2; }").build("");
    assert_eq!(project.read("csrc/made.cpp"), project.read("input"));
    refuses("was changed since it was generated");

    // A new checkout has the committed output, and no record of who wrote it.
    project.remove(".cukiln").build("");
    project.write("input", "int made() { return 3; }").build("--check");

    project.write("pyproject.toml", project.read("pyproject.toml").replace("csrc/made", "csrc/out/made"));
    project.write("../outside/keep", "").link("csrc/out", "../../outside");
    project.cukiln("build").fails(2, &["`csrc/out/made.cpp` outside the project"]);
    assert_eq!(tree(&project.beside("outside")).len(), 1);
}

#[test]
fn a_renamed_output_is_not_compiled_twice() {
    let project = generating();
    let rename =
        |old: &str, new: &str| project.write("pyproject.toml", project.read("pyproject.toml").replace(old, new));
    project.build("");
    let archive = rename("made.cpp", "second.cpp").cukiln("sdist").ok().stdout;
    assert!(!project.command("tar").args(["-tf", archive.trim()]).ok().stdout.contains("made.cpp"));
    project.cukiln("build").exits(0, &["removed `csrc/made.cpp`"]);
    assert!(!project.path("csrc/made.cpp").exists());

    project.write("csrc/second.cpp", "// mine");
    rename("second.cpp", "third.cpp")
        .cukiln("build")
        .exits(0, &["warning: no `generate` command makes `csrc/second.cpp`"]);
    assert_eq!(project.read("csrc/second.cpp"), "// mine");
    git(&project, "init --quiet");
    git(&project, "add csrc");
    rename("third.cpp", "fourth.cpp").write("input", "").cukiln("build").exits(0, &["counts as your own file"]);
    assert!(project.path("csrc/third.cpp").exists());
}

#[test]
fn compile_commands_are_updated_unless_they_are_someone_elses() {
    const FILE: &str = "compile_commands.json";
    let project = without_kernel("");
    project.build("");
    project.edit("pyproject.toml", "ANSWER=1", "ANSWER=2").build("");
    has(&project.read(FILE), &["-DANSWER=2"]);

    let added = project.read(FILE).replacen('[', "[{\"file\": \"mine.c\"},", 1);
    project.write(FILE, &added).cukiln("build").exits(0, &["was changed since cukiln wrote it"]);
    assert_eq!(project.read(FILE), added);
    for foreign in [&b"[{\"file\": \"caf\xe9.c\"}]"[..], b"\xff\xfe[\0]\0"] {
        project.write(FILE, foreign).build("");
        assert_eq!(fs::read(project.path(FILE)).unwrap(), foreign);
    }
    project.remove(FILE).link(FILE, "out/compile_commands.json").build("");
    assert!(project.path(FILE).is_symlink() && !project.path("out").exists());
    // It is sparse, and would not fit into memory.
    fs::File::create(project.remove(FILE).path(FILE)).unwrap().set_len(1 << 40).unwrap();
    project.build("");
    Project::empty_in("other").cukiln("init . --from").arg(project.path(FILE)).fails(2, &["limit of 256 MiB"]);
}

#[test]
fn an_output_folder_keeps_the_pages_and_the_manifest_of_others() {
    let project = committed();
    project.write("dist/simple/index.html", "<p>mine</p>");
    project.cukiln("wheel --index").fails(2, &["index.html` exists, and cukiln did not write it"]);
    assert_eq!(tree(&project.path("dist")).len(), 1, "no wheel appears without its index");
    project.remove("dist/simple").cukiln("wheel --index").ok();
    project.cukiln("wheel --index --version 4").ok();
    let page = "dist/simple/torch2.12-cpu/tiny/index.html";
    has(&project.read(page), &["tiny-3", "tiny-4"]);
    project.edit(page, "<body>", "<body><a href=\"mine.whl\">mine</a>").cukiln("wheel --index").fails(2, &[page]);

    let card = project.edit("build/CARD.md", "Scale", "Mine").read("build/CARD.md");
    project.cukiln("build").exits(0, &["CARD.md` exists, and cukiln did not write it"]);
    assert_eq!(project.read("build/CARD.md"), card);

    let annotated = project.read("build/manifest.json").replacen("\"name\"", "\"reviewed\": true, \"name\"", 1);
    for foreign in ["{\"name\": \"a web app\"}", "{\n  \"schema\": 1, \"mine\": true}", "{", &annotated] {
        project.write("build/manifest.json", foreign);
        for command in ["build", "merge build/torch212-cxx11-cpu-x86_64-linux --out build"] {
            project.cukiln(command).fails(2, &["manifest.json` exists, and cukiln did not write it"]);
        }
        assert_eq!(project.read("build/manifest.json"), foreign);
    }
}

#[test]
fn a_linked_pyproject_or_lock_stays_a_link_and_keeps_its_mode() {
    let project = Project::empty_in("project");
    project.write("../common/pyproject.toml", "[project]\nname = \"tiny\"\nversion = \"1\"\n").write("a.cpp", "");
    project.write("out.json", r#"[{"directory": ".", "file": "a.cpp", "command": "c++ -c a.cpp"}]"#);
    project.write("../common/cukiln.lock", "version = 1\n");
    for name in ["pyproject.toml", "cukiln.lock"] {
        project.link(name, &format!("../common/{name}"));
        fs::set_permissions(project.path(name), PermissionsExt::from_mode(0o660)).unwrap();
    }
    project.cukiln("init . --from out.json").ok();
    project.write("cukiln.toml", "variant.torch = 2.12").cukiln("lock").ok();
    for (name, added) in [("pyproject.toml", "[tool.cukiln]"), ("cukiln.lock", "sha256")] {
        has(&project.read(&format!("../common/{name}")), &[added]);
        assert!(project.path(name).is_symlink());
        assert_eq!(project.path(name).metadata().unwrap().permissions().mode() & 0o777, 0o660);
    }
}
