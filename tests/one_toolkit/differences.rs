//! `diff` sees all that changes how a kernel runs, and names it.

use crate::support::*;

const TWO_STRINGS: &str =
    "#define SAY(x, y) __global__ void j() { printf(x); } __global__ void k() { printf(y); }\nSAY(@)";

/// Each is a source with an `@`, what that is before and after, and a line that `diff` must print for the SASS.
const EDITS: [[&str; 4]; 14] = [
    ["__global__ void __launch_bounds__(@) k(int* x) { *x = 1; }", "64", "1024", "k(int*): launch bounds"],
    ["__global__ void __maxnreg__(@) k(int* x) { *x = 1; }", "32", "64", "k(int*): launch bounds"],
    ["__global__ void __cluster_dims__(@, 1, 1) k(int* x) { *x = 1; }", "2", "4", "k(int*): cluster dimensions"],
    ["__global__ void k(int* x) { volatile __shared__ int s[@]; *x = s[*x]; }", "8", "64", "k(int*): shared memory"],
    ["struct P { int a[@]; }; __global__ void k(int* x, P p) { *x = *p.a; }", "2", "9", "k(int*, P): parameters"],
    ["__global__ void k() { printf(\"@\"); }", "yes", "not", "changed string literals"],
    ["__device__ int v[@]; __global__ void k(int* x) { *x = v[*x]; }", "8", "64", "changed v: properties"],
    ["__device__ @ int v; __global__ void k(int* x) { *x = v; }", "", "__managed__", "changed v: properties"],
    ["__device__ int a, b; __device__ int* p = &@; __global__ void k() { *p = a + b; }", "a", "b", "p: properties"],
    [TWO_STRINGS, "\"a\", \"b\"", "\"b\", \"a\"", "changed constant banks"],
    ["__constant__ int @; __global__ void k(int* x) { *x = a; }", "a, b", "a, c, b", "changed b: properties"],
    ["__constant__ int c[] = {1, @}; __global__ void k(int* x) { *x = c[*x]; }", "2", "3", "changed c: contents"],
    ["__global__ void k(int* x) { volatile int a[@]; *x = a[*x]; }", "8", "64", "stack size"],
    ["__global__ void k(int* x) { *x = @; }", "1", "2", "k(int*): instructions\n"],
];

fn compile(project: &Project, source: &str, output: &str, arguments: &str) {
    project.write("k.cu", format!("#include <cstdio>\n{source}"));
    nvcc(project, "13.0", &format!("-std=c++14 -fatbin k.cu -o {output} {arguments}")).ok();
}

#[test]
fn every_edit_shows_in_sass_and_in_ptx() {
    let project = Project::new("");
    for [source, before, after, line] in EDITS {
        for (output, value) in [("before", before), ("after", after)] {
            compile(&project, &source.replace('@', value), output, "-gencode=arch=compute_90,code=[sm_90,compute_90]");
        }
        let text = project.cukiln("diff before after").fails(1, &[]).stdout;
        let (sass, _) = text.split_once("changed PTX 9.0").unwrap_or_else(|| panic!("{source}: {text}"));
        has(sass, &["changed SASS 9.0", line]);
    }
}

#[test]
fn a_relocatable_function_that_calls_another_has_changed() {
    let project = Project::new("");
    for callee in ["one", "two"] {
        let source = format!("__device__ int one(), two(); __device__ int f() {{ return {callee}() + 1; }}");
        compile(&project, &source, callee, "-rdc=true -gencode=arch=compute_90,code=sm_90");
    }
    has(&project.cukiln("diff one two").fails(1, &[]).stdout, &["changed f(): properties"]);
}

#[test]
fn the_module_id_shows_in_no_attribute() {
    let project = Project::new("");
    let source = "namespace { __device__ int v; __constant__ int c[2]; __device__ int* p = &v;
        __noinline__ __device__ int f(int x) { static int n; return x + n++ + *p; }
        __global__ void k(int* x) { __shared__ int s[4]; s[*x] = f(c[*x]); printf(\"%d\", s[1]); } }
        void launch() { k<<<1, 1>>>(nullptr); }";
    project.write("k.cu", source).write("elsewhere/k.cu", source);
    for flags in ["-arch=sm_80", "-arch=sm_100", "-arch=sm_90 -rdc=true"] {
        nvcc(&project, "13.0", &format!("-include cstdio -c k.cu -o a.o {flags}")).ok();
        nvcc(&project, "13.0", &format!("-include cstdio -c elsewhere/k.cu -o b.o {flags}")).ok();
        project.cukiln("diff a.o b.o").ok();
    }
}
