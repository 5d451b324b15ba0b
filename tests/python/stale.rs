//! Nothing ships or runs that the project no longer describes.

use std::os::unix::fs::MetadataExt;

use crate::support::packages::{run_in, without_kernel};
use crate::support::repositories::git;
use crate::support::*;

#[test]
fn an_earlier_build_is_held_against_todays_plan() {
    let project = Project::new("cuda-flags = [\"-std=c++14\"]");
    project.variant("cuda = \"13.0\"\ncapabilities = \"8.0\"").build("");
    project.cukiln("wheel --from build").ok();
    project.remove("dist").variant("cuda = \"13.0\"\ncapabilities = \"9.0+PTX\"");
    for command in ["wheel --from build", "merge build --out merged --index", "test --from build"] {
        project.cukiln(command).fails(1, &["out of date: main/a.cu was built for 8.0, and the plan has 9.0+PTX"]);
    }
    project.variant("cuda = \"12.8\"").cukiln("wheel --from build").fails(1, &[CU130, "which the project does not"]);
    assert!(!project.path("dist").exists() && !project.path("merged").exists());
    project.cukiln("wheel --from build --variant *cu130*").ok();
}

#[test]
fn a_whole_release_removes_what_a_local_build_left_in_its_folder() {
    let project = Project::on_cpu();
    let local = project.path("build/torch212-cxx11-cpu-x86_64-linux");
    project.cukiln("build --python").arg(venv()).ok();
    project.edit("build.toml", "[torch]\n", "[torch]\nstable-abi = \"2.10\"\n");
    std::fs::write(local.join("mine.txt"), "").unwrap();
    project.build("");
    std::fs::remove_file(local.join("mine.txt")).unwrap();
    project.cukiln("build").exits(0, &["removed torch212-cxx11-cpu-x86_64-linux", "since it is no release"]);
    assert!(!local.exists());
}

#[test]
fn a_package_file_that_is_edited_during_a_build_fails_it() {
    let project = Project::quick("8.0");
    let init = project.path("torch-ext/tiny/__init__.py");
    wrap(
        &project,
        "ptxas",
        &format!("[[ $* == *--version* ]] || echo 'edited = 1' >> {init:?}\nexec \"$REAL\" \"$@\""),
    );
    project.cukiln("build").fails(1, &["__init__.py` changed during the build"]);
    assert!(!project.path("build").join(CU130).exists());
    project.build("");
    assert_eq!(project.read(&format!("build/{CU130}/__init__.py")), project.read("torch-ext/tiny/__init__.py"));
}

#[test]
fn an_edit_rewrites_only_the_files_that_it_changes() {
    let project = without_kernel("");
    project.write("tiny_ops/table.csv", "1,2").build("");
    let built = |name: &str| project.path(&format!("build/torch212-cxx11-cpu-x86_64-linux/tiny_ops/{name}"));
    let stamp = || built("table.csv").metadata().map(|file| (file.ino(), file.modified().unwrap())).unwrap();
    let before = stamp();
    project.append("tiny_ops/__init__.py", "edited = 1").build("");
    assert_eq!(stamp(), before);
    has(&std::fs::read_to_string(built("__init__.py")).unwrap(), &["edited"]);
}

#[test]
fn an_editable_install_says_when_it_is_stale_and_follows_a_new_extension() {
    let project = without_kernel("");
    let python = clean_environment(&project, "env");
    let import = |module: &str| run_in(&project, &python, &format!("import {module} as it; print(it.answer)"));
    project.write("csrc/value.h", "").edit("csrc/module.cpp", "\n", "\n#include \"value.h\"\n");
    project.append("csrc/module.cpp", "#if __has_include(\"new.h\")\n#endif");
    project.write("../linked/notes", "").link("csrc/linked", "../../linked").write("../older/old.cpp", "");
    project.cukiln("build --editable --python").arg(&python).ok();

    // None of these changes what is compiled.
    project.write("csrc/value.h", "").write("csrc/notes.txt", "").write("csrc/.#module.cpp", "");
    project.edit("pyproject.toml", "version = \"1.0\"", "version = \"1.1\"");
    assert_eq!(import("tiny_ops").ok().stdout, "1\n");

    let is_stale_for = |path: &str| {
        import("tiny_ops").fails(1, &[&format!("stale: {path} changed"), "cukiln build --local"]);
        project.cukiln("build --python").arg(&python).ok();
        assert_eq!(import("tiny_ops").ok().stdout, "2\n");
    };
    project.write("csrc/value.h", "#undef ANSWER\n#define ANSWER 2");
    is_stale_for("csrc/value.h");
    for path in ["csrc/deep/new.cpp", "csrc/linked/other.cpp", "csrc/new.h", "cukiln.toml"] {
        project.write(path, "");
        is_stale_for(path);
    }
    std::fs::rename(project.beside("older"), project.path("csrc/moved")).unwrap();
    is_stale_for("csrc/moved/old.cpp");
    project.append("pyproject.toml", "[tool.cukiln.extension.\"tiny_ops._new\"]\nsrc = \"csrc/module.cpp\"");
    import("tiny_ops._new").fails(1, &["stale: pyproject.toml changed"]);
    project.cukiln("build --python").arg(&python).ok();
    assert_eq!(import("tiny_ops._new").ok().stdout, "2\n");
}

#[test]
fn a_version_from_git_is_that_of_setuptools_scm() {
    let project = without_kernel("version.git = true");
    project.edit("pyproject.toml", "version = \"1.0\"", "dynamic = [\"version\"]").write("notes", "");
    git(&project, "init --quiet");
    git(&project, "add .");
    // A build with setuptools may have left it.
    project.write("PKG-INFO", "Metadata-Version: 2.1\nName: tiny-ops\nVersion: 0.1\n");
    let commit = || git(&project, "commit --quiet --all --allow-empty -m next");
    let agreed = || {
        let theirs = "import setuptools_scm; print(setuptools_scm.get_version(local_scheme='no-local-version'))";
        let theirs = project.python(theirs).ok().stdout.trim().split('+').next().unwrap().to_owned();
        has(&project.cukiln("sdist --out ../archives").ok().stdout, &[&format!("tiny_ops-{theirs}.tar.gz")]);
        theirs
    };
    for (tag, versions) in [
        ("v1.2.0", "1.2.0 1.2.1.dev0 1.2.1.dev1"),
        ("v1.5.0.dev0", "1.5.0.dev0 1.5.0.dev0 1.5.0.dev1"),
        ("docs-2.0", "2.0 2.1.dev0 2.1.dev1"),
        ("tiny-ops-v3.0rc1+build.5", "3.0rc1 3.0rc2.dev0 3.0rc2.dev1"),
        ("v3.0-1", "3.0.post1 3.0.post2.dev0 3.0.post2.dev1"),
        ("v4", "4 5.dev0 5.dev1"),
    ] {
        commit();
        git(&project, &format!("tag {tag}"));
        let at_tag = agreed();
        project.append("notes", "more");
        let edited = agreed();
        commit();
        assert_eq!([at_tag, edited, agreed()].join(" "), versions);
    }
    git(&project, "tag v5.0.dev3");
    commit();
    project.cukiln("sdist").fails(2, &["must end in `.dev0`"]);
}
