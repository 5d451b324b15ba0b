//! The split host compile against one plain nvcc call: the same symbols, and the same behaviour.

use std::collections::BTreeSet;

use crate::support::*;

const FIRST: &str = r#"#include <cstdio>
#include <stdexcept>
#include <string>
struct Noisy {
  const char* name;
  Noisy(const char* name) : name(name) { printf("made %s\n", name); }
  ~Noisy() { printf("unmade %s\n", name); fflush(stdout); }
};
Noisy ordinary("ordinary");
Noisy early __attribute__((init_priority(200)))("early");
template <class T> struct Registered { static inline Noisy instance{"instance"}; };
thread_local std::string text = "thread";
__device__ int counter = 3;
template <class T> __global__ void fill(T* x) { *x = counter; }
void fail(int);
extern "C" void run() {
  static Noisy local("local");
  try {
    Noisy guard("guard");
    fail(7);
  } catch (const std::runtime_error& error) {
    printf("caught %s, %s, %s\n", error.what(), text.c_str(), Registered<int>::instance.name);
  }
  fill<int><<<0, 0>>>(nullptr);
  printf("launch refused: %d\n", cudaGetLastError() != cudaSuccess);
}
"#;
const SECOND: &str = "#include <stdexcept>\n#include <string>\nnamespace { __global__ void idle() {} }
void fail(int code) { idle<<<0, 0>>>(); throw std::runtime_error(std::to_string(code)); }\n";
const PRINTED: &str = "made early\nmade ordinary\nmade instance\nmade local\nmade guard\nunmade guard\n\
    caught 7, thread, instance\nlaunch refused: 1\nunmade local\nunmade instance\nunmade ordinary\nunmade early\n";

/// Each symbol's kind, size and name, local ones too, but for those whose names hold nvcc's module id.
fn symbols(project: &Project) -> BTreeSet<String> {
    let listing = project.command(gnu("nm")).args(["--format=posix"]).arg(project.library("cu130")).ok().stdout;
    let describe = |line: &str| {
        let fields: Vec<_> = line.split(' ').collect();
        // gcc names a file's initialisers after the file that cudafe++ wrote.
        let name = fields[0].replace("a.cudafe1.cpp", ".cukiln.host.cpp");
        format!("{} {} {name}", fields[1], fields.get(3).unwrap_or(&""))
    };
    let has_module_id = |line: &str| ["_a_cu", "_b_cu"].iter().any(|source| line.contains(source));
    listing.lines().filter(|line| !has_module_id(line)).map(describe).collect()
}

#[test]
fn host_code_is_what_one_nvcc_call_gives() {
    let project = Project::with("8.0");
    project.write("main/a.cu", FIRST).write("main/b.cu", SECOND).edit("build.toml", "a.cu\"", "a.cu\", \"main/b.cu\"");
    for flags in ["", "--cuda-flag=-rdc=true", "--debug"] {
        let [split, plain] = [("", "host 2"), ("--plain", "nvcc 2")].map(|(mode, steps)| {
            has(&project.build(&format!("{flags} {mode}")), &[steps]);
            assert_eq!(project.call(project.library("cu130"), "library.run()"), PRINTED, "{flags} {mode}");
            symbols(&project)
        });
        assert!(split.iter().any(|symbol| symbol.starts_with("T ") && symbol.ends_with(" run")));
        assert_eq!(split.symmetric_difference(&plain).collect::<Vec<_>>(), [] as [&String; 0], "{flags}");
    }
}

#[test]
fn an_edit_inside_a_kernel_leaves_gcc_alone_unless_it_moves_a_line() {
    let source = "static __device__ int twice(int x) { return 2 * x; }
template <class T> __global__ void k(T* x) {
  *x = twice(*x);
}
__host__ __device__ int both() { return 5; }
extern \"C\" int line() { k<int><<<0, 0>>>(nullptr); return 100 * both() + __builtin_LINE(); }\n";
    let project = Project::quick("8.0");
    project.write("main/a.cu", source).build("--cuda-flag=-g");
    for (old, new, runs_gcc, result) in [
        ("2 * x", "x * x + 20", false, "506\n"),
        ("*x = ", "x[threadIdx.x] += ", false, "506\n"),
        ("return 5", "return 7", true, "706\n"),
        ("twice(*x);", "twice(*x);\n*x += 1;", true, "707\n"),
    ] {
        let steps = project.edit("main/a.cu", old, new).build("--cuda-flag=-g");
        assert_eq!(steps.contains("host 1"), runs_gcc, "{new}: {steps}");
        assert_eq!(project.call(project.library("cu130"), "print(library.line())"), result);
        // The whole text gives the same library, debug information included.
        assert_eq!(project.build("--cuda-flag=-g --no-slice --out long-way"), "host 1");
        assert_eq!(tree(&project.path("long-way")), tree(&project.path("build")));
    }
}

#[test]
fn verify_finds_host_code_that_trimming_has_changed() {
    let project = Project::quick("8.0");
    let body = format!(
        "{:?} \"$@\" || exit; if [[ $* == *' -S '* ]]; then cksum .cukiln.host.cpp | sed 's/^/# /' >> .cukiln.s; fi",
        gnu("g++")
    );
    script(&project.beside("g++"), &body);
    project.append("cukiln.toml", &format!("gcc = {:?}", project.beside("g++")));
    project.cukiln("build --section main --verify").fails(1, &["a shortcut gave other host code for main/a.cu"]);
}
