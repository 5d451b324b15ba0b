//! Projects that link libraries of their own.

use std::process::Command;

use super::{Project, Run, gnu};

pub fn for_the_cpu(code: &str) -> Project {
    let project = Project::on_cpu();
    project.write("main/a.cpp", code);
    project
}

pub fn gcc(project: &Project, arguments: &str) -> Command {
    let mut command = project.command(gnu("gcc"));
    command.arg("-fPIC").args(arguments.split(' '));
    command
}

/// Calls into an archive and into a shared library, which needs another.
pub fn with_own_libraries() -> Project {
    let project =
        for_the_cpu("extern \"C\" int outer(), archived(); extern \"C\" int sum() { return outer() + archived(); }");
    project.write("../inner.c", "int inner() { return 1; }").write("../archived.c", "int archived() { return 100; }");
    project.write("../outer.c", "int inner(); int outer() { return 10 + inner(); }").write("lib/README", "");
    gcc(&project, "-shared ../inner.c -Wl,-soname,libinner.so.1 -o lib/libinner.so.1.2").ok();
    std::os::unix::fs::symlink("libinner.so.1.2", project.path("lib/libinner.so")).unwrap();
    gcc(&project, "-shared ../outer.c -Llib -linner -o lib/libouter.so").ok();
    gcc(&project, "-c ../archived.c -o ../archived.o").ok();
    project.command(gnu("ar")).args(["rcs", "lib/libarchived.a", "../archived.o"]).ok();
    project
        .append("cukiln.toml", "[link]\nsearch = [\"lib\"]\nlibraries = [\"outer\", \"inner\", \"archived\", \"m\"]");
    project
}
