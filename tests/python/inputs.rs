//! Every file that a step reads is in its key, and every source that a build reads is in its id.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use crate::support::*;

/// What any program reads as it starts, and what the kernel makes up.
const SYSTEM: [&str; 8] = [
    "/proc",
    "/sys",
    "/dev",
    "/etc/ld.so.cache",
    "/usr/lib/x86_64-linux-gnu",
    "/usr/lib/locale",
    "/etc/localtime",
    "/usr/share/zoneinfo",
];

/// Builds under strace. Returns the command of each step that ran, with the files that it opened outside its folder.
fn traced(project: &Project) -> BTreeMap<String, BTreeSet<PathBuf>> {
    let logs = tempfile::tempdir().unwrap();
    let mut strace = project.command("strace");
    strace.args(["-ff", "--seccomp-bpf", "-z", "-y", "-s", "999", "-e", "trace=openat,chdir,execve", "-o"]);
    strace.arg(logs.path().join("process")).args([env!("CARGO_BIN_EXE_cukiln"), "build"]).ok();
    let logs: Vec<_> =
        fs::read_dir(logs.path()).unwrap().map(|log| fs::read_to_string(log.unwrap().path()).unwrap()).collect();
    let scratch = project.beside("cache/steps-v1/scratch");
    let between = |text: &str, start: &str, end: &str| Some(text.split_once(start)?.1.split_once(end)?.0.to_owned());
    // A step's process enters its folder, and then starts its command.
    let step = |log: &String| Some((between(log, "chdir(\"", "\"")?, between(log, "execve(", "], ")?));
    let commands: BTreeMap<_, _> = logs.iter().filter_map(step).collect();
    let mut opened: BTreeMap<_, _> = commands.values().map(|command| (command.clone(), BTreeSet::new())).collect();
    for line in logs.iter().flat_map(|log| log.lines()) {
        let Some(command) = between(line, "AT_FDCWD<", ">").and_then(|folder| commands.get(&folder)) else { continue };
        let file = Path::new(line.rsplit_once('<').unwrap().1.trim_end_matches('>'));
        if !file.starts_with(&scratch) && !file.is_dir() {
            opened.get_mut(command).unwrap().insert(file.to_owned());
        }
    }
    opened
}

/// Checks that each step reruns after an edit to any file that it opened, and that those are `expected`.
fn check_keys(project: &Project, expected: &[&str]) {
    let toolchains = cukiln::internals::ToolchainStore::default_root();
    let mut readers = BTreeMap::<PathBuf, Vec<String>>::new();
    for (command, files) in traced(project) {
        let is_fixed =
            |file: &PathBuf| file.starts_with(&toolchains) || SYSTEM.iter().any(|system| file.starts_with(system));
        files
            .into_iter()
            .filter(|file| !is_fixed(file))
            .for_each(|file| readers.entry(file).or_default().push(command.clone()));
    }
    let expected: BTreeSet<_> = expected.iter().map(|path| fs::canonicalize(project.path(path)).unwrap()).collect();
    assert_eq!(readers.keys().cloned().collect::<BTreeSet<_>>(), expected);
    // The id follows the sources, and is on the command line of each compile.
    let without_id = |command: &String| command.split("-DTORCH_EXTENSION_NAME").next().unwrap().to_owned();
    for (file, commands) in readers {
        let id = project.manifest()["variants"][0]["id"].clone();
        fs::write(&file, fs::read_to_string(&file).unwrap() + "\n").unwrap();
        let again: BTreeSet<_> = traced(project).keys().map(without_id).collect();
        for command in commands {
            assert!(again.contains(&without_id(&command)), "{file:?} is not in the key of {command}");
        }
        assert_ne!(project.manifest()["variants"][0]["id"], id, "{file:?} is not in the id");
    }
}

fn have_strace() -> bool {
    let works = std::process::Command::new("strace").arg("true").output().is_ok_and(|output| output.status.success());
    if !works {
        skip("a test of what steps read, which needs strace");
    }
    works
}

#[test]
fn what_a_cuda_compile_reads_is_in_its_keys() {
    if !have_strace() {
        return;
    }
    let project = Project::with("8.0");
    let flags = [
        "-Xcompiler=@gcc.txt".to_owned(),
        "-Xptxas=--options-file=ptxas.txt".to_owned(),
        format!("-Xfatbin=--options-file={}", project.beside("fatbinary.txt").display()),
        "--pre-include=forced.h".to_owned(),
    ];
    project.append("build.toml", &format!("cuda-flags = {flags:?}"));
    project.write("gcc.txt", "@nested.txt").write("nested.txt", "-Wall").write("ptxas.txt", "-O2");
    project.write("../fatbinary.txt", "-64").write("forced.h", "").write("data/table.bin", "1");
    project.append("main/a.cu", r#"asm(".pushsection .rodata\n.incbin \"data/table.bin\"\n.popsection");"#);
    let files = "main/a.cu torch-ext/binding.cpp gcc.txt nested.txt ptxas.txt ../fatbinary.txt forced.h data/table.bin";
    check_keys(&project, &files.split(' ').collect::<Vec<_>>());

    project.build("--plain");
    assert_eq!(project.write("data/table.bin", "2").build("--plain"), "cxx 1, link 1, nvcc 1");
    assert_eq!(project.write("ptxas.txt", "-O1").build("--plain"), "cxx 1, link 1, nvcc 1");
}

#[test]
fn what_a_cxx_compile_reads_is_in_its_key() {
    if !have_strace() {
        return;
    }
    let project = Project::new("");
    project.edit("build.toml", "[\"cuda\"]", "[\"cpu\"]").variant("");
    let flags = ["-specs=my.specs", "-Wa,@as.txt", "-Btools", "-imacros", "macros.h"];
    project.append(
        "build.toml",
        &format!("[kernel.cpu]\nbackend = \"cpu\"\nsrc = [\"cpu/a.cpp\"]\ncxx-flags = {flags:?}"),
    );
    project.write("my.specs", "%include <tools/more.specs>\n").write("tools/more.specs", "*cc1plus:\n+ -Wall\n");
    project.write("as.txt", "-Iassembly").write("assembly/macros.s", "").write("macros.h", "").write("table.bin", "1");
    // No search of the text finds the name that this puts together.
    let source = r#"#include "first.h"
        asm(".include \"macros.s\"\n.pushsection .rodata\n.inc" "bin \"table" ".bin\"\n.popsection");"#;
    project.write("cpu/a.cpp", source).write("cpu/first.h", "");
    let files = "cpu/a.cpp cpu/first.h torch-ext/binding.cpp my.specs tools/more.specs as.txt assembly/macros.s macros.h table.bin";
    check_keys(&project, &files.split(' ').collect::<Vec<_>>());

    // A new program in the folder of `-B`, and a new file that the assembler finds first, are changes too.
    project.write("macros.s", ".error \"shadowed\"\n").cukiln("build").fails(1, &["shadowed"]);
    fs::remove_file(project.path("macros.s")).unwrap();
    script(&project.path("tools/as"), "echo 'Error: another assembler' >&2; exit 1");
    project.cukiln("build").fails(1, &["another assembler"]);
}

#[test]
fn a_file_that_an_unknown_option_may_name_is_in_the_key() {
    for option in ["--tables=tables", "-Ttables/a.txt", "--tables=other:tables/a.txt"] {
        let project = Project::new(&format!("cuda-capabilities = \"8.0\"\ncuda-flags = [\"-Xptxas={option}\"]"));
        let reading = "for word; do shift; [[ $word != *tables* ]] && set -- \"$@\" \"$word\" && continue
            grep error tables/a.txt && exit 1; done; exec \"$REAL\" \"$@\"";
        wrap(&project, "ptxas", reading);
        project.write("tables/a.txt", "fine").build("--section main");
        project.write("tables/a.txt", "error: edited").cukiln("build --section main").fails(1, &["error: edited"]);
    }
}

#[test]
fn the_compilers_find_the_file_of_apply_controls() {
    let project = Project::on_newest_toolkit("10.0", "[\"--apply-controls controls.bin\"]");
    project.write("controls.bin", "x").cukiln("build").fails(1, &["Payload is not valid", "controls.bin"]);
}

#[test]
fn a_precompiled_header_is_never_read() {
    let project = Project::new("");
    project.edit("build.toml", "[\"cuda\"]", "[\"cpu\"]").variant("");
    project.write("torch-ext/first.h", "constexpr int value = 1;\n");
    let mut precompile = project.command(gnu("g++"));
    precompile.args(["-std=gnu++20", "-O3", "-fPIC", "-xc++-header", "torch-ext/first.h"]).ok();
    project.write("torch-ext/first.h", "constexpr int value = 2;\n");
    // With the flags of the build, gcc by itself takes the precompiled header, which has the old value.
    project.write("torch-ext/old.cpp", "#include \"first.h\"\nstatic_assert(value == 1);\n");
    let source = format!("#include \"first.h\"\nstatic_assert(value == 2);\n{BINDING}");
    let ran = project.write("torch-ext/binding.cpp", source).cukiln("build -v").ok();
    let compile = ran.stderr.lines().find(|line| line.contains("binding.cpp") && line.contains("command")).unwrap();
    let is_shared = |word: &&str| ["-std=", "-O", "-f", "-D"].iter().any(|start| word.starts_with(start));
    let flags: Vec<_> = compile.split('"').filter(is_shared).collect();
    assert!(flags.contains(&"-O3"), "{compile}");
    project.command(gnu("g++")).args(flags).args(["-fsyntax-only", "torch-ext/old.cpp"]).ok();
}

#[test]
fn the_id_follows_headers_however_they_are_reached() {
    let project = Project::with("8.0");
    project
        .edit("build.toml", "[\"cuda\"]", "[\"cpu\"]")
        .variant("[dependencies]\ncutlass_4_0 = { path = \"../library\" }");
    let flags = [format!("-I{}", project.beside("absolute").display())];
    let section = "[kernel.cpu]\nbackend = \"cpu\"\nsrc = [\"cpu/a.cpp\"]\ndepends = [\"cutlass_4_0\"]";
    project.append("build.toml", &format!("{section}\ncxx-flags = {flags:?}"));
    let source = "#include <dependency.h>\n#include <absolute.h>\n#include \"linked/inner.h\"
        #define SPELLED \"../far/spelled.txt\"\n#include SPELLED\n#define QUOTE(name) #name\n#include QUOTE(../far/pasted.txt)\n";
    project.write("cpu/a.cpp", source).write("../target/deep/inner.h", "#include \"../above.h\"\n");
    std::os::unix::fs::symlink(project.beside("target/deep"), project.path("cpu/linked")).unwrap();
    let headers = [
        "../library/include/dependency.h",
        "../absolute/absolute.h",
        "../target/above.h",
        "far/spelled.txt",
        "far/pasted.txt",
    ];
    for header in headers.iter().chain(&["../library/include/unread.h"]) {
        project.write(header, format!("// {header}\n"));
    }
    let names = || {
        project.build("");
        let manifest = project.manifest();
        [manifest["sources_hash"].to_string(), manifest["variants"][0]["id"].to_string()]
    };
    let mut seen = BTreeSet::from(names());
    for header in headers {
        project.append(header, "// edited");
        assert!(names().into_iter().all(|name| seen.insert(name)), "{header}");
    }
    project.cukiln("wheel --from build").ok();
    let pasted = project.read("far/pasted.txt");
    project.write("far/pasted.txt", "").cukiln("wheel --from build").fails(1, &["different sources"]);
    project.write("far/pasted.txt", pasted).append("../library/include/unread.h", "// edited");
    // kernel-builder leaves this in a project that it has built.
    project.write("torch-ext/registration.h", include_str!("../../src/framework/torch/registration.h"));
    assert!(names().iter().all(|name| seen.contains(name)) && project.build("").is_empty());
    // The library has the id that the manifest gives, and another folder gives the same.
    project.python("import kernels, pathlib; kernels.get_local_kernel(pathlib.Path('.'), backend='cpu')").ok();
    project.cukiln("build --check").exits(0, &["the same bytes"]);
}

#[test]
fn a_source_that_pastes_the_ids_macro_together_follows_the_id() {
    let project = Project::new("");
    project.edit("build.toml", "[\"cuda\"]", "[\"cpu\"]").variant("");
    project.append("build.toml", "[kernel.cpu]\nbackend = \"cpu\"\nsrc = [\"cpu/a.cpp\"]");
    project.write("cpu/a.cpp", "#define PASTE(a, b) a##b\nint PASTE(TORCH_EXTENSION, _NAME);\n").build("");
    assert_eq!(project.append("torch-ext/tiny/__init__.py", "# more").build(""), "cxx 2, link 1");
}
