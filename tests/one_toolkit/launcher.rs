//! Another build system's calls of nvcc, each held against what the real nvcc does with it.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};

use cukiln::build::Options;
use cukiln::fatbin::{Depth, read_bytes};
use cukiln::launcher::{Exit, Invocation, Launcher, Outcome};
use cukiln::{Event, Events};

use crate::support::*;

const SOURCE: &str = "#include \"../inc/value.h\"\n#include <extra.h>\nconst char* file() { return __FILE__; }
extern \"C\" __global__ void k(int* x) { *x = VALUE + EXTRA; }\n";

/// A tree of sources, and one launcher whose calls are made in its folder `out`.
struct Build {
    project: Project,
    launcher: Launcher,
    runtime: tokio::runtime::Runtime,
    environment: BTreeMap<String, String>,
    /// nvcc, and gcc as `-ccbin` names it.
    programs: [PathBuf; 2],
    /// The kinds of the steps that have run.
    steps: Arc<Mutex<Vec<&'static str>>>,
}

impl Build {
    fn new() -> Self {
        let project = Project::empty_in("a project");
        project.write("src/k.cu", SOURCE).write("inc/value.h", "#define VALUE 1\n");
        project
            .write("late/extra.h", "#define EXTRA 10\n")
            .write("out/flags.rsp", "-I../early -I\"../late\" -std=c++14");
        let steps = Arc::new(Mutex::new(Vec::new()));
        let log = steps.clone();
        let events: Events = Arc::new(move |event| {
            if let Event::Started(label) = event {
                log.lock().unwrap().push(label.kind);
            }
        });
        let mut options = Options::default();
        options.cache = Some(project.beside("cache"));
        let launcher = Launcher::open(&options, &Arc::default(), &events).unwrap();
        let environment = [("PATH".to_owned(), "/usr/bin:/bin".to_owned())].into();
        let programs = [toolkit("13.0").join("bin/nvcc"), gnu("g++")];
        Self { project, launcher, runtime: tokio::runtime::Runtime::new().unwrap(), environment, programs, steps }
    }

    fn invocation(&self, line: &str) -> Invocation {
        let [nvcc, gcc] = self.programs.each_ref().map(|path| path.display().to_string());
        Invocation {
            program: nvcc,
            folder: self.project.path("out"),
            arguments: shlex::split(&format!("-ccbin {gcc} -optf flags.rsp {line}")).unwrap(),
            environment: self.environment.clone(),
        }
    }

    fn launch(&self, line: &str) -> Outcome {
        self.runtime.block_on(self.launcher.run(&self.invocation(line))).unwrap()
    }

    #[track_caller]
    fn split(&self, line: &str) -> Exit {
        match self.launch(line) {
            Outcome::Split(exit) => exit,
            other => panic!("{line}: {other:?}"),
        }
    }

    fn real_nvcc(&self, line: &str) -> Ran {
        let Invocation { program, folder, arguments, environment } = self.invocation(line);
        Command::new(program).args(arguments).current_dir(folder).env_clear().envs(environment).ran()
    }

    /// How often steps of a kind have run since this was last asked.
    fn take_runs(&self, kind: &str) -> usize {
        self.steps.lock().unwrap().drain(..).filter(|ran| *ran == kind).count()
    }

    fn bytes(&self, name: &str) -> Vec<u8> {
        fs::read(self.project.path("out").join(name)).unwrap()
    }

    /// The kind, the architecture and the kernels' hashes of each image in a file.
    fn code(&self, name: &str) -> Vec<String> {
        let images =
            read_bytes(&self.bytes(name), Depth::Kernels).unwrap().into_iter().flat_map(|module| module.images);
        let code: Vec<_> = images.map(|image| format!("{} {} {:?}", image.kind, image.arch, image.code)).collect();
        assert!(!code.is_empty(), "{name}");
        code
    }

    fn text(&self, name: &str) -> String {
        String::from_utf8_lossy(&self.bytes(name)).into_owned()
    }
}

#[test]
fn a_source_above_the_folder_or_at_an_absolute_path_gives_nvccs_code_and_dependencies() {
    let build = Build::new();
    for source in ["../src/k.cu".to_owned(), build.project.path("src/k.cu").display().to_string()] {
        let line = |name: &str| {
            format!("-MD -MT k.o -MF {name}.d -arch=sm_90a -c '{source}' -o {name}.o --compiler-options \"'-fPIC'\"")
        };
        assert_eq!((build.split(&line("own")).status, build.real_nvcc(&line("real")).status), (0, Some(0)));
        assert_eq!(build.code("own.o"), build.code("real.o"));
        let file_macro = format!("{source}\0");
        assert!(build.bytes("own.o").windows(file_macro.len()).any(|bytes| bytes == file_macro.as_bytes()));
        assert_eq!(build.text("own.d"), build.text("real.d"));
    }
}

#[test]
fn a_dependency_file_is_nvccs_byte_for_byte() {
    let build = Build::new();
    let source = "#if __CUDA_ARCH__ == 900\n#include \"a b#$.h\"\n#endif\n#include <system.h>\n#include <extra.h>\n#line 9 \"k.y\"";
    build.project.write("src/k.cu", source).write("src/a b#$.h", "").write("system/system.h", "");
    for flags in ["-MMD -MP -c", "-MD -c", "-MMD -fatbin", "-MD -fatbin", "-MMD -x c++ -c", "-MD -x c -c"] {
        let images = "-gencode arch=compute_90,code=sm_90 -gencode arch=compute_80,code=sm_80";
        let line = format!("{flags} {images} -isystem ../system ../src/k.cu -o 'k 1.o'");
        assert_eq!(build.real_nvcc(&line).status, Some(0));
        let real = build.text("k 1.d");
        for _cold_then_cached in 0..2 {
            build.project.remove("out/k 1.d");
            build.launch(&line);
            assert_eq!(build.text("k 1.d"), real, "{flags}");
        }
    }
}

#[test]
fn a_source_that_asks_for_the_time_is_left_to_nvcc_unless_the_caller_fixes_it() {
    let mut build = Build::new();
    build.project.write("src/k.cu", "const char* built = __TIME__;").write("src/h.cpp", "auto built = __DATE__;");
    // Here the date is in a header, and no string of it is left in the object.
    build.project.write("inc/year.h", "#define DECADE __DATE__[9]");
    build.project.write("src/year.cpp", "#include \"../inc/year.h\"\nchar decade = DECADE;");
    for line in ["-c ../src/k.cu", "-c ../src/h.cpp", "-c ../src/year.cpp"] {
        assert!(matches!(build.launch(line), Outcome::PassThrough(why) if why.contains("__DATE__")), "{line}");
    }
    build.project.write("src/h.cpp", "auto edited = __TIMESTAMP__;");
    assert!(matches!(build.launch("-c ../src/h.cpp"), Outcome::PassThrough(why) if why.contains("__TIMESTAMP__")));
    build.environment.insert("SOURCE_DATE_EPOCH".to_owned(), "3661".to_owned());
    build.split("-c ../src/k.cu");
    has(&build.text("k.o"), &["01:01:01"]);
}

#[test]
fn one_launcher_sees_what_changes_between_two_calls() {
    let mut build = Build::new();
    let line = "-c ../src/k.cu -gencode arch=compute_80,code=sm_80 -o k.o";
    build.split(line);
    let mut seen = vec![build.code("k.o")];
    assert_eq!(build.take_runs("cicc"), 1);
    build.project.remove("out/k.o");
    build.split(line);
    assert_eq!((build.steps.lock().unwrap().len(), &build.code("k.o")), (0, &seen[0]));

    let changes: [fn(&mut Build); 5] = [
        |build| _ = build.project.write("inc/value.h", "#define VALUE 2\n"),
        |build| _ = build.project.write("early/extra.h", "#ifndef EXTRA\n#define EXTRA 20\n#endif\n"),
        |build| _ = build.environment.insert("NVCC_APPEND_FLAGS".to_owned(), "-DEXTRA=30".to_owned()),
        |build| {
            build
                .project
                .write("out/flags.rsp", "-std=c++14")
                .write("other/extra.h", "#undef EXTRA\n#define EXTRA 40\n");
            build.environment.insert("CPATH".to_owned(), "../other".to_owned());
        },
        |build| _ = build.environment.insert("CPATH".to_owned(), "../early:../other".to_owned()),
    ];
    for change in changes {
        change(&mut build);
        assert_eq!(build.split(line).status, 0);
        assert_eq!(build.real_nvcc(&line.replace("k.o", "real.o")).status, Some(0));
        let code = build.code("k.o");
        assert_eq!(code, build.code("real.o"));
        assert_ne!(Some(&code), seen.last());
        seen.push(code);
    }
}

#[test]
fn a_system_header_behind_a_link_is_read_again_when_the_link_leads_elsewhere() {
    for (link, name, in_target) in
        [("system", "v.h", ""), ("system/lib", "lib/v.h", ""), ("system/a/config.h", "a/config.h", "/v.h")]
    {
        let build = Build::new();
        build.project.write("src/host.cpp", format!("#include <{name}>\nint version() {{ return V; }}\n"));
        let objects = ["1", "2"].map(|version| {
            build.project.write(&format!("{version}/v.h"), format!("#define V {version}\n"));
            let _ = fs::remove_file(build.project.path(link));
            build.project.link(link, &format!("{}{in_target}", build.project.path(version).display()));
            build.launch(&format!("-isystem {:?} -c ../src/host.cpp", build.project.path("system")));
            build.bytes("host.o")
        });
        assert!(objects[0] != objects[1], "{link}");
    }
}

#[test]
fn equal_steps_of_calls_that_are_in_flight_together_run_once() {
    let build = Build::new();
    let calls = [(); 3].map(|()| build.invocation("-c ../src/k.cu -arch=compute_80"));
    let outcomes = build.runtime.block_on(futures::future::join_all(calls.iter().map(|call| build.launcher.run(call))));
    assert!(
        outcomes.iter().all(|outcome| matches!(outcome, Ok(Outcome::Split(Exit { status: 0, .. })))),
        "{outcomes:?}"
    );
    assert_eq!(build.take_runs("cicc"), 1);
    build.runtime.block_on(build.launcher.close()).unwrap();
}

#[test]
fn a_call_warns_and_fails_as_nvcc_does() {
    let build = Build::new();
    let line = "-c ../src/k.cu -MD -arch sm_86 -arch sm_80 -gencode arch=compute_90,code=sm_90 -Xcompiler -Wall";
    for (text, sign) in [
        ("#warning early\n__global__ void k() { int unused; }\nvoid f(int a) { a + 1; }", "never referenced"),
        ("int f(int a, unsigned b) { return a < b; }", "-Wsign-compare"),
        ("__global__ void k() { absent(); }", "\"absent\" is undefined"),
        ("__global__ void k() { int unused; }\n#if __CUDA_ARCH__ == 800\nabsent x;\n#endif", "\"absent\" is undefined"),
        ("#include \"absent.h\"", "absent.h: No such file"),
    ] {
        build.project.write("src/k.cu", text);
        let real = build.real_nvcc(line);
        has(&real.stderr, &[sign, "incompatible redefinition"]);
        // The second time, the warnings come from the cache.
        for own in [build.split(line), build.split(line)] {
            assert_eq!((Some(own.status), &own.stdout, &own.stderr), (real.status, &real.stdout, &real.stderr));
        }
    }
}

#[test]
fn other_products_are_one_cached_call_and_the_rest_passes_through() {
    let build = Build::new();
    build.project.write("src/host.cpp", "#include <extra.h>\nint extra() { return EXTRA; }\n");
    for (line, output) in [("-cubin -arch=sm_80 ../src/k.cu", "k.cubin"), ("-c ../src/host.cpp", "host.o")] {
        build.real_nvcc(line);
        let real = build.bytes(output);
        for runs in [1, 0] {
            build.project.remove(&format!("out/{output}"));
            let outcome = build.launch(&format!("{line} -MD"));
            assert!(matches!(outcome, Outcome::Whole(Exit { status: 0, .. })), "{line}: {outcome:?}");
            assert_eq!(build.take_runs("nvcc"), runs, "{line}");
            assert!(build.bytes(output) == real, "{line}");
        }
    }
    has(&build.text("host.d"), &["host.o : ../src/host.cpp", "../late/extra.h"]);

    script(&build.project.path("g++"), &format!("exec {} \"$@\"", build.programs[1].display()));
    let compiles = ["-arch=sm_1", "-ccbin absent", "-ccbin ../g++", "-o /dev/null", "-o absent/k.o", "-o ../src/k.cu"];
    for line in &compiles
        .map(|flags| format!("-c ../src/k.cu {flags}"))
        .into_iter()
        .chain(["--version".into()])
        .collect::<Vec<_>>()
    {
        assert!(matches!(build.launch(line), Outcome::PassThrough(_)), "{line}");
    }
    assert!(!build.project.path("out/k.o").exists());
}
