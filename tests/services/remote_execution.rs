//! Steps on the workers of buildbox-casd, which have no files but what they are sent.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::servers::{NO_PORT, SECRET, Server, wait_until};
use crate::support::*;

fn build_on(project: &Project, url: &str, arguments: &str) -> Command {
    project.cukiln(&format!("build --json --remote-executor {url} --remote-header x-key={SECRET} {arguments}"))
}

/// How often the kinds of step that can travel have one of their counts.
fn counts(ran: &Ran, count: &str) -> Value {
    let steps = &ran.json()["steps"];
    json!(["cudafe++", "cicc", "ptxas"].map(|kind| &steps[kind][count]))
}

#[test]
fn workers_give_the_same_bytes_and_are_sent_each_tool_once() {
    let Some(server) = Server::buildbox() else { return };
    let project = Project::quick("8.0 9.0 10.0+PTX");
    // Line numbers name the compiler's folder, and an unused variable draws a warning.
    project
        .append("main/a.cu", "namespace { __global__ void other(float* x) { int unused; *x = sinf(*x) + exp(0.3); } }");
    project.append("main/a.cu", "void launch_other(float* x) { other<<<1, 1>>>(x); }");
    // gcc quotes this line from the source, which its compile of the host code does not otherwise read.
    project.append("main/a.cu", "int overflowing() { int x[2] = {}; return x[2]; }");
    let flags = "--lineinfo --cuda-flag=-g --cuda-flag=-Xcompiler=-Warray-bounds";
    let warnings = ["\"unused\" was declared", "| int overflowing() {"];
    let here = project.cukiln(&format!("build --json {flags}")).exits(0, &warnings);

    let hosted = server.behind("grpc", "strict");
    let url = hosted.url("grpcs");
    let build = |project: &Project| {
        let mut command = build_on(project, &url, &format!("{flags} --jobs 1 --remote-property OSFamily=linux"));
        command.env("SSL_CERT_FILE", hosted.path("authority.pem")).exits(0, &warnings)
    };
    let other = project.on_another_machine();
    let there = build(&other);
    assert_eq!(counts(there.warns_once(&[]), "remote"), counts(&here, "run"));
    assert_eq!(counts(&there, "run"), json!([0, 0, 0]));
    let steps = &there.json()["steps"];
    assert_eq!(["host", "cxx"].map(|kind| [&steps[kind]["run"], &steps[kind]["remote"]]), [[0, 1]; 2]);
    assert_ne!(steps["preprocess"]["remote"], 0);
    assert_eq!(tree(&other.path("build")), tree(&project.path("build")));
    assert_eq!(hosted.requests("action")[0]["properties"], json!(["OSFamily=linux"]));

    let uploads = hosted.requests("upload");
    let names: Vec<_> = uploads.iter().map(|upload| upload["name"].as_str().unwrap()).collect();
    assert!(names.iter().all(|name| name.starts_with("team/main/uploads/") && name.contains("compressed-blobs")));
    let is_tool = |name: &&str| name.rsplit('/').next().unwrap().parse::<u64>().unwrap() > 5_000_000;
    let tools: Vec<_> = names.into_iter().filter(is_tool).map(|name| name.split_once("zstd").unwrap().1).collect();
    assert_eq!((tools.len(), BTreeSet::from_iter(&tools).len()), (4, 4));

    // The server has both the inputs and the results now.
    let again = build(&project.on_another_machine());
    assert_eq!(counts(&again, "fetched"), counts(&here, "run"));
    // Which passes are preprocessed there depends on this machine's load, so an action may be new, but no file.
    assert!(again.json()["transferred"]["sent"].as_u64().unwrap() < 100_000);

    let untrusting = build_on(&Project::quick("9.0"), &url, "--section main --remote-timeout 5").ok();
    untrusting.warns_once(&["certificate"]);
}

#[test]
fn gcc_gives_the_same_on_a_worker_and_stays_here_where_it_might_not() {
    let Some(server) = Server::buildbox() else { return };
    let project = Project::on_cpu();
    let travelling = [
        ("a.cpp", "#include <stdio.h>\nint a() { int unused; return puts(__FILE__); }"),
        ("plain.c", "int plain(void) { return sizeof('c'); }"),
        ("probe.cpp", "#if __has_include(\"unread.h\")\nint found;\n#endif"),
    ];
    let staying = [
        ("data.cpp", "asm(\".section .rodata\\n.incbin \\\"main/data\\\"\\n.text\");"),
        ("unsure.cpp", "#define NAME \"unread.h\"\n#if __has_include(NAME)\nint also_found;\n#endif"),
        ("time.cpp", "int length = sizeof(__TIMESTAMP__);"),
    ];
    for (name, text) in travelling.iter().chain(&staying) {
        project.write(&format!("main/{name}"), text);
    }
    let sources: Vec<_> = travelling.iter().chain(&staying).map(|(name, _)| format!("main/{name}")).collect();
    project.write("main/unread.h", "").write("main/data", "bytes");
    project.edit("build.toml", "[\"main/a.cpp\"]", &format!("{sources:?}"));
    project.append("build.toml", "cxx-flags = [\"-g\", \"-Wall\"]");
    let warning = "| int a() { int unused;";
    project.cukiln("build").exits(0, &[warning]);

    let url = server.url("grpc");
    let cache = format!("--remote-cache {url} --remote-cache-mode write");
    let compiles = |ran: &Ran| ["run", "remote"].map(|count| ran.warns_once(&[]).json()["steps"]["cxx"][count].clone());
    let other = project.on_another_machine();
    // The binding travels too.
    assert_eq!(compiles(&build_on(&other, &url, &cache).exits(0, &[warning])), [3, 4]);
    assert_eq!(tree(&other.path("build")), tree(&project.path("build")));

    // A machine without a farm takes the workers' results, and knows what they have depended on.
    let reader = project.on_another_machine();
    let read = || reader.cukiln(&format!("build --json --section main --remote-cache {url}")).ok();
    assert_eq!(compiles(&read()), [1, 0]);
    reader.remove("main/unread.h");
    assert_eq!(compiles(&read()), [2, 0]);

    let broken = Project::on_cpu();
    broken.write("main/a.cpp", "int a = nowhere;");
    let error = |ran: Ran| ran.warns_once(&[]).stderr.split_once("error: ").unwrap().1.to_owned();
    let remotely = build_on(&broken, &url, "--section main").fails(1, &["nowhere"]);
    assert_eq!(error(remotely), error(broken.cukiln("build --section main").fails(1, &[])));
    broken.write("main/a.cpp", "").append("build.toml", "cxx-flags = [\"-march=native\"]");
    assert_eq!(compiles(&build_on(&broken, &url, "--section main").ok()), [1, 0]);
}

#[test]
fn a_compile_error_reads_as_it_does_locally_and_ctrl_c_cancels() {
    let Some(server) = Server::buildbox() else { return };
    let project = Project::quick("9.0");
    project.append("main/a.cu", "#ifdef __CUDA_ARCH__\nint broken = nowhere;\n#endif");
    let error = |ran: Ran| ran.warns_once(&[]).stderr.split_once("error: ").unwrap().1.to_owned();
    let remotely = build_on(&project, &server.url("grpc"), "--section main").fails(1, &["cicc failed", "nowhere"]);
    assert_eq!(error(remotely), error(project.cukiln("build --section main").fails(1, &[])));

    let stalling = server.behind("grpc", "stall");
    let project = Project::quick("8.0 8.6 9.0");
    let mut command = build_on(&project, &stalling.url("grpc"), "--section main --jobs 1 --remote-jobs 3");
    let log = std::fs::File::create(project.path("log")).unwrap();
    let mut child = command.args(["--remote-timeout", "4", "-v"]).stderr(log).spawn().unwrap();
    wait_until("all steps are on the server", || stalling.requests("Execute").len() >= 3);
    // A step that takes longer than the timeout is asked after, and not given up.
    wait_until("each step is asked after", || stalling.requests("WaitExecution").len() >= 6);
    // SAFETY: the child has not been waited for.
    unsafe { libc::kill(child.id() as i32, libc::SIGINT) };
    assert_eq!(child.wait().unwrap().code(), Some(130));
    assert!(!project.read("log").contains("warning"), "{}", project.read("log"));
    assert_eq!(stalling.requests("Execute").len(), 3);
    wait_until("the server is told to cancel", || !stalling.requests("CancelOperation").is_empty());
}

#[test]
fn faults_of_an_executor_cost_only_time() {
    let Some(server) = Server::buildbox() else { return };
    let project = Project::quick("9.0");
    project.build("");
    let check_on = |server: &Server, fault: &str, timeout: u32, causes: &[&str]| {
        let proxy = (fault != "down").then(|| server.behind("grpc", fault));
        let url = format!("grpc://127.0.0.1:{}/team/main", proxy.as_ref().map_or(NO_PORT, |proxy| proxy.port));
        let other = project.on_another_machine();
        let ran = build_on(&other, &url, &format!("--remote-timeout {timeout}")).env("RUST_LOG", "debug").ok();
        let run_here = if causes.is_empty() { 0 } else { 1 };
        assert_eq!(counts(ran.warns_once(causes), "run"), json!([run_here, run_here, run_here]), "{fault}");
        assert_eq!(tree(&other.path("build")), tree(&project.path("build")), "{fault}");
        assert!(proxy.is_none_or(|proxy| !proxy.path("stray").exists()));
    };
    let check = |fault: &str, timeout: u32, causes: &[&str]| check_on(&server, fault, timeout, causes);
    std::thread::scope(|scope| {
        // It throttles each request once, evicts inputs before they are used, and breaks streams. All of that is overcome.
        // Its server must be empty for the eviction to show.
        scope.spawn(|| check_on(&Server::buildbox().unwrap(), "stutter", 20, &[]));
        check("stray-outputs", 20, &[]);
        check("refuse", 20, &["Unauthenticated: no such key: ***", "check the credentials"]);
        check("evict", 20, &["NotFound: evicted"]);
        check("corrupt", 20, &["do not match their digest"]);
        check("bad-worker", 20, &["failed on a worker but not here", "error: made up"]);
        check("cache-only", 20, &["it runs no actions"]);
    });
    // These mostly wait.
    std::thread::scope(|scope| {
        scope.spawn(|| check("no-workers", 3, &["no worker took a step"]));
        scope.spawn(|| check("forget", 6, &[]));
        // During a long step, buildbox-casd does not answer a question about it.
        scope.spawn(|| check("quiet", 6, &[]));
        scope.spawn(|| {
            check("hang", 1, &["did not answer within 1 s"]);
            check("hang-later", 2, &["did not answer within 2 s"]);
        });
        scope.spawn(|| check("throttle", 2, &["ResourceExhausted", "check the server's load"]));
        scope.spawn(|| {
            let crowded = server.behind("grpc", "crowded");
            let project = Project::quick("8.0 8.6 8.9 9.0");
            let ran = build_on(&project, &crowded.url("grpc"), "--section main --remote-timeout 5").ok();
            assert_eq!(counts(ran.warns_once(&[]), "run"), json!([0, 0, 0]));
            assert!(!crowded.requests("refused").is_empty());
        });
        check("down", 5, &["cannot use the remote executor grpc://127.0.0.1:0"]);
        check("die", 5, &["what it does not do is done on this machine"]);
    });
}

#[test]
fn a_further_torch_makes_its_ir_on_a_worker_and_a_wrapper_stays_here() {
    let Some(server) = Server::buildbox() else { return };
    let project = Project::quick("9.0");
    project.write("cukiln.toml", "").write("main/a.cu", format!("#include <library.h>\n{KERNEL}"));
    for (torch, header) in [("2.12", "int one();"), ("2.13", "int other();")] {
        project.made_up_torch(torch, torch, "13.0").write(&format!("../{torch}/include/library.h"), header);
        let variant = format!("[[variant]]\ntorch = \"{torch}\"\ncuda = \"13.0\"\ntorch-home = \"../{torch}\"");
        project.append("cukiln.toml", &variant);
    }
    let ran = build_on(&project, &server.url("grpc"), "--section main")
        .env("CUKILN_COMPARE", "always")
        .exits(0, &["Reused optimised code"]);
    assert_eq!(ran.warns_once(&[]).json()["steps"]["ir"]["remote"], 2);

    let project = Project::quick("8.0 9.0");
    wrap(&project, "ptxas", "exec \"$REAL\" \"$@\"");
    let ran = build_on(&project, &server.url("grpc"), "--section main -v").ok();
    assert_eq!(counts(ran.warns_once(&["ptxas` is a script or a wrapper"]), "run"), json!([0, 0, 2]));
    // A fault for each of its steps would soon have the executor given up.
    assert_eq!(ran.stderr.matches("purpose=Execute").count(), 1, "{}", ran.stderr);
}

#[test]
fn another_build_system_uses_workers_and_a_remote_cache_with_an_installed_toolkit() {
    let Some(server) = Server::buildbox() else { return };
    let project = Project::foreign();
    let line = "nvcc -std=c++14 -Iinc -arch=sm_80 -c src/k.cu";
    let count = |count: &str| ["cudafe++", "cicc", "ptxas"].map(|kind| project.summary()["steps"][kind][count].clone());
    project.plainly(line).ok();
    let expected = foreign_builds::device_code(&project.path("k.o"));

    let url = server.url("grpc");
    let flags = format!("--remote-executor {url} --remote-cache {url} --remote-cache-mode write");
    project.remove("k.o").exec(&flags, line).ok().warns_once(&[]);
    assert_eq!((count("remote"), count("run")), ([1; 3].map(Value::from), [0; 3].map(Value::from)));
    assert_eq!(foreign_builds::device_code(&project.path("k.o")), expected);

    project.remove("k.o").remove("../cache").exec(&format!("--remote-cache {url}"), line).ok().warns_once(&[]);
    assert_eq!((count("fetched"), project.runs(["preprocess", "host"])), ([1; 3].map(Value::from), [0, 0]));
    assert_eq!(foreign_builds::device_code(&project.path("k.o")), expected);
}
