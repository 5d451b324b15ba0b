//! `cukiln exec` and the launcher, with a Makefile and with single calls.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::foreign_builds::*;
use crate::support::*;

const COMPILE: &str = "nvcc -std=c++14 -Iinc -c src/k.cu";

/// The kinds and names of a file's symbols, without the module id.
fn symbols(project: &Project, file: &str) -> BTreeSet<String> {
    let listing = project.command(gnu("nm")).args(["--demangle", "--extern-only", file]).ok().stdout;
    let lines = listing.lines().map(|line| line[17..].to_owned());
    lines.map(|line| if line.contains("_GLOBAL__N_") { line[..1].to_owned() } else { line }).collect()
}

#[test]
fn a_makefile_gives_its_plain_build_and_then_compiles_nothing() {
    let project = Project::foreign();
    let rules = "NVCC ?= nvcc
app: k.o main.o\n\t$(NVCC) --version && $(NVCC) $^ -o $@
k.o: src/k.cu\n\t$(NVCC) -std=c++14 -Iinc -MMD -gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=sm_90 -c $< -o $@
main.o: main.cpp\n\t$(NVCC) -c $<
-include k.d\n";
    let main = "#include <cstdio>\nextern \"C\" const char* launch(int*);\nint main() { puts(launch(0)); }";
    project.write("Makefile", rules).write("main.cpp", main);
    let results = || (device_code(&project.path("app")), symbols(&project, "k.o"), project.read("k.d"));
    let plain = project.plainly("make && ./app").ok();
    let expected = results();

    let own = project.exec("--explain --trace ../trace.json", "make -B && ./app").ok();
    assert_eq!((own.stdout, results(), project.calls()), (plain.stdout, expected.clone(), [1, 1, 2]));
    has(
        &own.stderr,
        &["`nvcc --version` is passed through: it compiles nothing", "`nvcc -c main.cpp` is one whole call"],
    );
    has(&own.stderr, &["Compiled 1 file for 8.0 9.0\n", "1 split, 1 whole, 2 passed through"]);
    has(&project.read("../trace.json"), &["cicc src/k.cu 9.0"]);

    project.exec("", "make -B").ok();
    let steps = project.summary()["steps"].clone();
    assert!(steps.as_object().unwrap().values().all(|count| count["run"] == 0), "{steps}");
    assert_eq!((&steps["cicc"]["cached"], results()), (&json!(2), expected));
    project.exec("", "make").exits(0, &["started no nvcc through cukiln"]);
}

#[test]
fn a_header_and_the_variables_count_as_they_stand_at_each_call() {
    let project = Project::foreign();
    project.write("other/value.h", "#define VALUE 9");
    let line = format!(
        "set -e; {COMPILE} -o 1.o; echo '#define VALUE X' > inc/value.h
        NVCC_APPEND_FLAGS=-DX=8 {COMPILE} -o 2.o; rm inc/value.h; CPATH=other {COMPILE} -o 3.o"
    );
    let code = || ["1.o", "2.o", "3.o"].map(|name| device_code(&project.path(name)));
    project.exec("", &line).ok();
    let own = code();
    project.write("inc/value.h", "#define VALUE 7").plainly(&line).ok();
    assert_eq!((&own, BTreeSet::from_iter(&own).len(), project.calls()), (&code(), 3, [3, 0, 0]));
}

#[test]
fn what_shipped_is_read_from_each_object_also_where_the_real_nvcc_made_it() {
    let project = Project::foreign();
    project.write("old.cu", KERNEL).write("empty.cpp", "");
    let line = format!(
        "{COMPILE} -gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=sm_90 && nvcc -c empty.cpp && \
         nvcc -std=c++14 --keep -gencode arch=compute_80,code=sm_80 -c old.cu && nvcc -E old.cu -o old.ii && rm *.o"
    );
    let ran =
        project.exec("--manifest shipped.json --require A100,H100", &line).fails(1, &["1 file cannot run on H100"]);
    has(&ran.stderr, &["Compiled 2 files for 8.0 9.0\n1 file lacks 9.0:\n  old.cu\n", "goes to the real nvcc"]);
    assert!(!ran.stderr.contains("A100"), "{}", ran.stderr);

    let manifest: Value = serde_json::from_str(&project.read("shipped.json")).unwrap();
    let brief = |entry: &Value| json!([entry["object"], entry["source"], entry["sass"], entry["images"][0]["kernels"]]);
    assert_eq!(
        Vec::from_iter(manifest["objects"].as_array().unwrap().iter().map(brief)),
        [
            json!([project.path("k.o"), "src/k.cu", ["8.0", "9.0"], 1]),
            json!([project.path("old.o"), "old.cu", ["8.0"], 1])
        ]
    );
    project.exec("--require A100", &line).ok();
    project.exec("--require A100", "true").fails(1, &["nothing to check"]);
    project.exec("--require A100", "exit 7").fails(7, &[]);
}

#[test]
fn one_budget_covers_all_calls_and_those_that_pass_through() {
    let project = Project::foreign();
    // Each of the two fails if it starts while the other runs.
    let alone = |program: &str| {
        format!(
            "mkdir '{0}' || exit 1\n{program} \"$@\"; status=$?\nrmdir '{0}'; exit $status",
            project.path("busy").display()
        )
    };
    script(&project.path("g++"), &alone("/usr/bin/g++"));
    wrap(&project, "cudafe++", &alone("$REAL"));
    let nvcc = format!("$CUKILN {} -std=c++14 -Iinc -c src/k.cu", project.beside("cuda/bin/nvcc").display());
    let real = format!("{COMPILE} -ccbin ./g++");
    let line = format!(
        "{nvcc} -o 1.o & {nvcc} -o 2.o & {real} -o 3.o & $CUKILN exec -- {real} -o 4.o & wait; ls 1.o 2.o 3.o 4.o"
    );
    project.exec("--jobs 8 --memory 200M", &line).ok();
    assert_eq!(project.calls(), [2, 0, 2]);
}

#[test]
fn a_failed_call_ends_as_nvccs_does_and_the_next_goes_on_from_there() {
    let project = Project::foreign();
    project
        .append("src/k.cu", "#include \"last.h\"")
        .write("src/last.h", "int absent(); int f() { asm(\"nonsense\"); return 0; }");
    let real = project.plainly(COMPILE).fails(1, &["nonsense"]);
    let own = project.exec("--quiet", COMPILE).fails(1, &["nonsense"]);
    assert_eq!((own.stdout, own.stderr.lines().count()), (real.stdout, real.stderr.lines().count()));
    project.exec("", COMPILE).fails(1, &[]);
    assert_eq!(project.runs(["cicc", "ptxas", "host", "as"]), [0, 0, 0, 1]);
}

#[test]
fn outside_exec_the_launcher_uses_the_same_cache() {
    let project = Project::foreign();
    project.append("src/k.cu", "__global__ void idle() { int unused; }");
    let real = project.plainly(COMPILE).exits(0, &["never referenced"]);
    let expected = device_code(&project.path("k.o"));
    for launcher in ["$CUKILN ", "$CUKILN $CUDA_HOME/bin/"] {
        let own = project.remove("k.o").plainly(&format!("{launcher}{COMPILE}")).ok();
        assert_eq!((&own.stderr, &device_code(&project.path("k.o"))), (&real.stderr, &expected));
    }
    project.exec("", COMPILE).ok();
    assert_eq!((project.calls(), project.runs(["cicc", "host"])), ([1, 0, 0], [0, 0]));
    assert_eq!(project.plainly("$CUKILN nvcc --version").ok().stdout, project.plainly("nvcc --version").ok().stdout);
    project.plainly("$CUKILN nvcc --nonsense").fails(1, &["Unknown option"]);
    project.cukiln("./absent/nvcc -c src/k.cu").fails(2, &["there is no program `./absent/nvcc`"]);
}

#[test]
fn debug_information_names_the_callers_folder() {
    let project = Project::foreign();
    project.exec("", &format!("{COMPILE} -g -lineinfo -arch=compute_80")).ok();
    let folder = project.root.display();
    has(&project.command(gnu("readelf")).args(["--debug-dump=info", "k.o"]).ok().stdout, &[&format!(": {folder}\n")]);
    has(&project.plainly("cuobjdump -ptx k.o").ok().stdout, &[&format!("\"{folder}/src/k.cu\"")]);
    assert_eq!(project.calls(), [1, 0, 0]);
}

#[test]
fn two_compiles_of_one_source_link_together() {
    let project = Project::foreign();
    let compile = "nvcc -std=c++14 -I$P/inc -Xcompiler -fPIC -dc $P/src/k.cu -Dlaunch=launch_$d";
    let line = format!(
        "P=$PWD; cd ..; for d in a b; do mkdir $d; (cd $d; {compile}); done; nvcc -shared a/k.o b/k.o -o both.so"
    );
    project.write("setup.py", "").exec("", &line).ok();
    assert_eq!(project.calls(), [2, 0, 1]);
}

#[test]
fn bad_input_is_refused_before_the_command_starts() {
    let project = Project::foreign();
    project.cukiln("exec -- 'make -j'").fails(2, &["cannot start `make -j`", "sh -c"]);
    project.exec("--manifest src", "touch ran").fails(2, &["cannot write `src`"]);
    project.exec("--manifest src/k.cu/m.json", "touch ran").fails(2, &["cannot write"]);
    project.exec("--cuda 13.0 --with cubals", "touch ran").fails(2, &["did you mean `cublas`"]);
    project.exec("--require H1000", "touch ran").fails(2, &["H100"]);
    assert!(!project.path("ran").exists());
}
