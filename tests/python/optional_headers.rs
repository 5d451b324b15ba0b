//! A header that appears or goes is seen, however `__has_include` was made to ask for it.

use std::fs;

use crate::support::*;

/// Each condition asks for `opt.h`. The flag says whether cukiln can tell that without the preprocessor.
const CONDITIONS: [(&str, bool); 6] = [
    ("#define HAS(x) __has_include(x)\n#if HAS(\"opt.h\")", true),
    ("#if __has_include( \\\n\"opt.h\")", true),
    ("#if FROM_FLAG", true),
    ("#define NAME \"opt.h\"\n#if __has_include(NAME)", false),
    ("#define HAS(x) __has_include(#x)\n#if HAS(opt.h)", false),
    ("#define PASTE(a, b) a##b\n#if PASTE(__has_, include)(\"opt.h\")", false),
];

fn source(condition: &str) -> String {
    format!(
        "{condition}\n#define VALUE 2\n#else\n#define VALUE 1\n#endif\nextern \"C\" int value() {{ return VALUE; }}\n"
    )
}

/// Builds, and gives the steps and what the library's function returns.
fn build(project: &Project, arguments: &str) -> (String, String) {
    let steps = project.build(arguments);
    (steps, project.call(project.library("torch"), "print(library.value(), end='')"))
}

#[test]
fn a_cxx_source_sees_the_header_come_and_go() {
    let project = Project::on_cpu();
    project.append("build.toml", "cxx-flags = ['-DFROM_FLAG=__has_include(\"opt.h\")']");
    for (condition, is_sure) in CONDITIONS {
        assert_eq!(build(project.write("main/a.cpp", source(condition)), "").1, "1", "{condition}");
        assert_eq!(build(project.write("main/opt.h", ""), "").1, "2", "{condition}");
        assert_eq!(project.build(""), if is_sure { "" } else { "preprocess 1" }, "{condition}");
        fs::remove_file(project.path("main/opt.h")).unwrap();
        assert_eq!(build(&project, "").1, "1", "{condition}");
    }
}

#[test]
fn a_header_is_seen_in_any_folder_that_gcc_searches() {
    for (flags, header) in [
        ("'-Xcompiler', '-Wall -Iinc'", "inc/opt.h"),
        ("'-Xcompiler=-iprefix,./,-iwithprefix,inc'", "inc/opt.h"),
        ("'-Xcompiler=-Btools/'", "tools/include/opt.h"),
    ] {
        let project = Project::new(&format!("cuda-capabilities = '8.0'\ncuda-flags = ['-std=c++14', {flags}]"));
        project.write("main/a.cu", "#if __has_include(<opt.h>)\n#error it appeared\n#endif\n").write("tools/notes", "");
        let commands = ["build --section main", "build --section main --plain"];
        for command in commands {
            assert!(!project.cukiln(command).ok().stderr.contains("search"));
        }
        for command in commands {
            project.write(header, "").cukiln(command).fails(1, &["it appeared"]);
        }
    }
}

#[test]
fn a_cuda_source_sees_it_with_a_remote_cache_and_through_a_toolkits_macro() {
    let of_toolkit = ("#include <cuda/std/version>\n#if _CCCL_HAS_INCLUDE(\"opt.h\")", true);
    for (condition, is_sure) in [of_toolkit, CONDITIONS[3]] {
        let project = Project::with("8.0");
        let shared = url::Url::from_file_path(project.beside("shared")).unwrap();
        let remote = format!("--remote-cache {shared} --remote-cache-mode write");
        project.write("main/a.cu", source(condition) + KERNEL).build(&remote);
        assert_eq!(project.build(&remote), if is_sure { "" } else { "preprocess 2" });

        let other = project.on_another_machine();
        assert_eq!(build(other.write("main/opt.h", ""), &remote).1, "2", "{condition}");
        assert_eq!(build(&project, "--plain").1, "1", "{condition}");
        assert_eq!(build(project.write("main/opt.h", ""), "--plain").1, "2", "{condition}");
        assert_eq!(build(&project, "").1, "2", "{condition}");
        assert_eq!(project.manifest()["sources_hash"], other.manifest()["sources_hash"]);
    }
}

#[test]
fn the_newest_cccl_needs_no_preprocessor_for_an_unchanged_rebuild() {
    let project = Project::on_newest_toolkit("8.0", "[]");
    project.write("main/a.cu", format!("#include <cub/warp/warp_reduce.cuh>\n{KERNEL}")).build("--section main");
    assert_eq!(project.build("--section main"), "");
}
