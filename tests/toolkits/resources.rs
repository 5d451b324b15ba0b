//! Each kernel's registers, spills, stack and shared memory, as `inspect` and `diff` give them.

use serde_json::{Value, json};

use crate::support::*;

/// `REVERSE` holds some floats in registers at once. Without headers, it compiles in a fraction of a second.
const REVERSE: &str = r#"#define REVERSE(N) float a[N]; \
    _Pragma("unroll") for (int i = 0; i < N; i++) a[i] = x[i]; \
    _Pragma("unroll") for (int i = 0; i < N; i++) x[i] = a[N - 1 - i];
"#;

const KERNELS: &str = r#"extern "C" {
__global__ void plain(int* x) { *x = 1; }
__global__ void __maxnreg__(24) spilling(volatile float* x) { REVERSE(30) }
__global__ void array(int* x) { volatile int a[16]; a[x[1]] = 1; *x = a[*x]; }
__global__ void __maxnreg__(24) both(volatile double* x) { volatile int b[16]; b[int(x[1])] = 1; REVERSE(30) *x = b[3]; }
__device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
__global__ void recursive(int* x) { *x = fibonacci(*x); }
__global__ void fixed(int* x) { volatile __shared__ int s[64]; s[x[1]] = 1; *x = s[*x]; }
__global__ void dynamic(int* x) { extern volatile __shared__ int d[]; d[x[1]] = 1; *x = d[*x]; }
}"#;

/// Runs a program of a toolkit, and gives all that it printed.
fn tool(project: &Project, version: &str, line: &str) -> String {
    let (program, arguments) = line.split_once(' ').unwrap();
    let ran = project.command(toolkit(version).join("bin").join(program)).args(arguments.split(' ')).ok();
    ran.stdout + &ran.stderr
}

fn kernels(project: &Project, file: &str) -> Vec<Value> {
    project.cukiln("inspect --json --kernels").arg(file).ok().json()["images"][0]["code"].as_array().unwrap().clone()
}

/// Holds a kernel's figures against those that `ptxas -v` printed for it.
fn assert_as_printed(kernel: &Value, printed: &str) {
    let name = kernel["name"].as_str().unwrap();
    let lines: Vec<_> = printed.split_once(&format!("properties for {name}\n")).unwrap().1.lines().take(2).collect();
    let number = |what: &str| {
        let before = lines.iter().find_map(|line| line.split_once(what));
        before.map_or(0, |(before, _)| before.rsplit(' ').next().unwrap().parse::<u64>().unwrap())
    };
    let expected = json!([
        number(" registers"),
        {"store_bytes": number(" bytes spill stores"), "load_bytes": number(" bytes spill loads")},
        (name != "recursive").then(|| number(" bytes stack frame")),
        number(" bytes smem"),
    ]);
    let found = ["registers", "spills", "stack_bytes", "static_shared_bytes"].map(|figure| &kernel[figure]);
    assert_eq!(json!(found), expected, "{name} in {printed}");
}

#[test]
fn figures_agree_with_ptxas_and_cuobjdump() {
    let project = Project::new("");
    project.write("k.cu", format!("{REVERSE}{KERNELS}"));
    nvcc(&project, "12.6", "-std=c++14 -ptx -arch=sm_75 -rdc=true k.cu").ok();
    for (version, arch) in [("12.6", 75), ("12.6", 90), ("12.8", 100), ("13.0", 86), ("13.4", 120)] {
        let run = |line: String| tool(&project, version, &line);
        for (file, option) in [("whole.cubin", "-v"), ("part.cubin", "-v -c")] {
            let printed = run(format!("ptxas {option} -arch=sm_{arch} k.ptx -o {file}"));
            let found = kernels(&project, file);
            found.iter().for_each(|kernel| assert_as_printed(kernel, &printed));
            let spilling = found.iter().filter(|kernel| kernel["spills"]["store_bytes"] != 0);
            assert_eq!(Vec::from_iter(spilling.map(|kernel| &kernel["name"])), ["both", "spilling"], "{printed}");
        }
        run(format!("nvlink -arch=sm_{arch} part.cubin -o linked.cubin"));
        let usage = run("cuobjdump --dump-resource-usage linked.cubin".to_owned());
        for (linked, part) in kernels(&project, "linked.cubin").iter().zip(kernels(&project, "part.cubin")) {
            let (name, registers, shared) =
                (linked["name"].as_str().unwrap(), &linked["registers"], &linked["shared_bytes"]);
            let stack = linked["stack_bytes"].to_string().replace("null", "UNKNOWN");
            has(&usage, &[&format!("Function {name}:\n  REG:{registers} STACK:{stack} SHARED:{shared} ")]);
            assert!(["spills", "static_shared_bytes"].iter().all(|figure| linked[figure] == part[figure]), "{linked}");
        }
    }
    let text = project.cukiln("inspect --kernels whole.cubin").ok().stdout;
    let words = Vec::from_iter(text.split_whitespace()).join(" ");
    has(
        &words,
        &["code registers spills stack shared kernel", "0 64 0 array", "0 0 256 fixed", "0 unknown 0 recursive"],
    );
}

#[test]
fn spills_to_shared_memory_count_though_there_is_no_stack() {
    let project = Project::new("");
    let body = r#"asm volatile(".pragma \"enable_smem_spilling\";"); REVERSE(40)"#;
    project.write(
        "k.cu",
        format!("{REVERSE}extern \"C\" __global__ __launch_bounds__(128, 16) void k(volatile float* x) {{ {body} }}"),
    );
    nvcc(&project, "13.0", "-std=c++14 -cubin -arch=sm_90 k.cu").ok();
    let kernel = &kernels(&project, "k.cubin")[0];
    assert_eq!((&kernel["stack_bytes"], &kernel["spills"]), (&json!(0), &json!({"store_bytes": 56, "load_bytes": 56})));
}

#[test]
fn diff_tells_a_reviewer_of_lost_gpus_new_spills_and_more_registers() {
    let project = Project::new("");
    let source = "template <int> __global__ void __maxnreg__(24) tight(volatile float* x) { REVERSE(SIZE) }
        template __global__ void tight<1>(volatile float*);
        __global__ void roomy(volatile float* x) { REVERSE(SIZE) }
        __global__ void array(int* x) { volatile int a[SIZE]; a[x[1]] = 1; *x = a[*x]; }";
    project.write("k.cu", format!("{REVERSE}{source}"));
    let compile = "-std=c++14 -fatbin k.cu -gencode=arch=compute_80,code=sm_80";
    nvcc(&project, "13.0", &format!("{compile} -gencode=arch=compute_80,code=sm_90 -DSIZE=8 -o before")).ok();
    nvcc(&project, "13.0", &format!("{compile} -DSIZE=40 -o after")).ok();

    let diff = |arguments: &str| project.cukiln(&format!("diff {arguments}")).fails(1, &[]);
    insta::assert_snapshot!("diff_figures", diff("before after").stdout);
    insta::assert_snapshot!("diff_markdown", diff("before after --markdown").stdout);
    let json = diff("before after --json").json();
    let resources = json["differences"][0]["resources"].as_object().unwrap();
    let regressions = Vec::from_iter(resources.values().map(|change| &change["regression"]));
    assert_eq!(regressions, ["more-memory", "more-registers", "starts-to-spill"]);
    assert_eq!([&json["lost_gpus"][0]["capability"], &json["lost_gpus"][0]["after"]], ["9.0", "none"]);
    assert!(!diff("after before --markdown").stdout.contains("#### Kernels"));
    has(&project.cukiln("diff after after --markdown").ok().stdout, &["The device code is the same."]);
}
