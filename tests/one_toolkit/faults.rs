//! Interruptions, kills, edits during a build, concurrency and bad disks.

use std::fs;
use std::process::{Child, Command, Stdio};

use crate::support::children::{eventually, signal};
use crate::support::*;

fn is_running(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{}/stat", pid.trim())).is_ok_and(|stat| !stat.contains(") Z"))
}

/// A project whose ptxas, while `../hold` exists, waits in a grandchild of cukiln that writes its id to `../pid`.
fn held() -> Project {
    let project = Project::with("8.0");
    let (hold, pid) = (project.beside("hold"), project.beside("pid"));
    let wait = format!("trap '' INT TERM; echo $BASHPID > {pid:?}; while [[ -e {hold:?} ]]; do sleep 0.05; done");
    wrap(&project, "ptxas", &format!("[[ $1 == --version ]] || ({wait}); exec \"$REAL\" \"$@\""));
    project
}

fn start_until_held(project: &Project) -> (Child, String) {
    project.write("../hold", "").write("../pid", "");
    let child = project.cukiln("build").stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    eventually(|| project.read("../pid").ends_with('\n'));
    (child, project.read("../pid"))
}

#[test]
fn no_signal_leaves_a_compiler_running_or_loses_finished_steps() {
    let project = held();
    for (name, status) in [("INT", Some(130)), ("TERM", Some(130)), ("KILL", None)] {
        let (mut child, compiler) = start_until_held(&project);
        assert!(is_running(&compiler));
        signal(&child, name);
        assert_eq!(child.wait().unwrap().code(), status);
        eventually(|| !is_running(&compiler));
        assert!(!project.path("build").exists());
    }
    fs::remove_file(project.beside("hold")).unwrap();
    let steps = project.build("");
    assert!(steps.contains("ptxas 1") && !steps.contains("cicc"), "{steps}");
    let cold = Project::copy_of(&project.root);
    cold.build("");
    assert_eq!(tree(&project.path("build")), tree(&cold.path("build")));
    assert!(!project.beside("cache/steps-v1/scratch").exists());
}

/// Runs a command with ever longer deadlines, until one finds the ptxas of [`held`] waiting. That ptxas must then end.
fn stop_while_held(project: &Project, command: impl Fn(&str) -> Command) -> Ran {
    project.write("../hold", "").write("../pid", "");
    for seconds in (1..9).map(|power| 1 << power) {
        let ran = command(&format!("--deadline {seconds}s")).fails(3, &["stopped at the deadline"]);
        assert_eq!(ran.stderr.matches("error").count(), 1, "{}", ran.stderr);
        assert!(!ran.stderr.contains("memory") && !ran.stderr.contains("warning"), "{}", ran.stderr);
        if project.read("../pid").ends_with('\n') {
            eventually(|| !is_running(&project.read("../pid")));
            project.remove("../hold");
            return ran;
        }
    }
    panic!("no run came as far as ptxas");
}

#[test]
fn a_deadline_keeps_and_uploads_the_finished_steps() {
    let project = held();
    let remote = format!("--remote-cache {}", url::Url::from_file_path(project.beside("shared")).unwrap());
    let flags = format!("--json --keep-going --trace ../trace.json {remote} --remote-cache-mode write");
    let stopped = stop_while_held(&project, |deadline| project.cukiln(&format!("build {flags} {deadline}")));
    assert_eq!(stopped.json()["stopped"], "deadline");
    assert!(project.beside("trace.json").exists() && !project.path("build").exists());
    for (cache, flags) in [("another cache", &*remote), ("cache", "")] {
        let mut build = project.cukiln(&format!("build --json --deadline 1h {flags}"));
        let steps = build.env("CUKILN_CACHE_DIR", project.beside(cache)).ok().steps();
        assert!(steps.contains("ptxas 1") && !steps.contains("cicc"), "{steps}");
    }

    project.cukiln("wheel --deadline 1ns").fails(3, &["before any step had finished", "longer `--deadline`"]);
    assert!(!project.path("dist").exists());
    for wrong in ["90", "0s", "soon", "99999999999years"] {
        project.cukiln(&format!("build --deadline {wrong}")).fails(2, &["--deadline <DURATION>"]);
    }
    project.cukiln("build --check --deadline 1h").fails(2, &["cannot be used with"]);
}

#[test]
fn a_deadline_ends_another_build_system_that_ignores_signals() {
    let project = held();
    let compile = format!("$CUKILN {} -c main/a.cu", project.beside("cuda/bin/nvcc").display());
    let stubborn = format!("trap '' TERM; echo $$ > ../shell; {compile} 2> /dev/null; while :; do sleep 1; done");
    stop_while_held(&project, |deadline| project.exec(deadline, &stubborn));
    assert!(!is_running(&project.read("../shell")));
    assert_eq!(project.summary()["stopped"], "deadline");
    project.exec("--deadline 1h", &compile).ok();
    assert_eq!((project.runs(["cicc", "ptxas"]), project.summary().get("stopped")), ([0, 1], None));
    project.exec("--deadline 1h", "exit 7").fails(7, &[]);
    project.exec("--deadline 1s", "trap 'exit 0' TERM; while :; do sleep 1; done").fails(3, &["deadline"]);
}

#[test]
fn the_cache_is_not_pruned_under_a_running_build() {
    let project = held();
    let (mut child, _) = start_until_held(&project);
    project.cukiln("cache clear").fails(1, &["a build is using the cache"]);
    project.cukiln("build --source torch-ext/binding.cpp --debug").env("CUKILN_CACHE_SIZE", "1").ok();
    fs::remove_file(project.beside("hold")).unwrap();
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_source_edited_during_the_build_leaves_no_stale_result() {
    let project = Project::with("8.0");
    let (gcc, source) = (project.beside("g++"), project.path("main/a.cu"));
    script(
        &gcc,
        &format!(
            "'{}' \"$@\" || exit; [[ $* == *main/a.cu* ]] && grep -q 1.0f {source:?} && sed -i s/1.0f/2.0f/ {source:?}; exit 0",
            gnu("g++").display()
        ),
    );
    project
        .append("cukiln.toml", &format!("gcc = {gcc:?}"))
        .cukiln("build")
        .fails(1, &["main/a.cu` changed during the build"]);
    project.build("");
    let cold = Project::copy_of(&project.root);
    cold.build("");
    assert_eq!(tree(&project.path("build")), tree(&cold.path("build")));
}

#[test]
fn a_step_killed_for_memory_is_retried_alone_and_never_cached() {
    let project = Project::with("8.0");
    let lives = project.beside("kills");
    wrap(
        &project,
        "ptxas",
        &format!(
            "[[ $1 != --version && -s {lives:?} ]] && sed -i 1d {lives:?} && echo junk > .cukiln.cubin && kill -9 $$; exec \"$REAL\" \"$@\""
        ),
    );
    project.write("../kills", "1\n2\n3\n").cukiln("build").fails(1, &["is retried alone", "even alone"]);
    has(&project.cukiln("build --json").exits(0, &["is retried alone"]).steps(), &["ptxas 2"]);
}

#[test]
fn the_memory_budget_holds_steps_apart_whatever_threads_says() {
    let project = Project::new("cuda-capabilities = \"8.0 8.6 9.0\"\ncuda-flags = [\"--threads\", \"8\"]");
    let log = project.cukiln("build -v --jobs 8 --memory 1M --trace trace.json").ok().stderr;
    assert!(log.contains("--dryrun") && !log.contains("--threads"));
    let trace: serde_json::Value = serde_json::from_str(&project.read("trace.json")).unwrap();
    let processes = trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["cat"] != "read");
    assert_eq!(processes.map(|event| event["tid"].as_u64().unwrap()).max(), Some(0));
}

#[test]
fn a_full_or_read_only_disk_is_named_and_a_noexec_one_serves() {
    let project = Project::with("8.0");
    if project.command("unshare").args(["-Urm", "true"]).ran().status != Some(0) {
        return skip("a test of full disks, which needs user namespaces");
    }
    let disk = project.beside("disk");
    fs::create_dir(&disk).unwrap();
    let line = "mount -t tmpfs -o noexec none \"$1\" && CUKILN_CACHE_DIR=\"$1\" \"$0\" build -q --out elsewhere";
    let mut noexec = project.command("unshare");
    assert_eq!(noexec.args(["-Urm", "sh", "-c", line, env!("CARGO_BIN_EXE_cukiln")]).arg(&disk).ok().stderr, "");
    project.build("");
    assert_eq!(tree(&project.path("elsewhere")), tree(&project.path("build")));
    for (options, cause) in [("size=16k", "No space left"), ("ro", "Read-only")] {
        for how in ["\"$0\" build --out \"$1/out\"", "CUKILN_CACHE_DIR=\"$1\" \"$0\" build"] {
            let line = format!("mount -t tmpfs -o {options} none \"$1\" && {how}");
            project
                .command("unshare")
                .args(["-Urm", "sh", "-c", &line, env!("CARGO_BIN_EXE_cukiln")])
                .arg(&disk)
                .fails(1, &[cause, disk.to_str().unwrap()]);
        }
    }
}

#[test]
fn a_build_stays_within_the_limit_on_open_files() {
    let project = Project::with("7.5 8.0 8.6 8.9 9.0");
    project.section("second", "cuda-capabilities = \"8.0 9.0\"");
    let limited = |limit: &str| {
        let mut shell = project.command("sh");
        shell.args(["-c", &format!("ulimit {limit} && exec \"$0\" build -j16"), env!("CARGO_BIN_EXE_cukiln")]);
        shell
    };
    limited("-n 32").ok();
    // A soft limit is raised, and a hard one that is too low for anything is named.
    project.edit("main/a.cu", "1.0f", "2.0f");
    let stderr = limited("-n 14").fails(1, &["Too many open files", "ulimit -n"]).stderr;
    assert!(!stderr.contains("damaged"), "{stderr}");
    limited("-Sn 14").ok();
}

#[test]
fn a_probe_reports_a_fault_as_no_answer() {
    let project = Project::with("8.0");
    let full_disk = "echo 'ptxas fatal   : No space left on device' >&2; exit 255";
    for (fault, text) in [("kill -TERM $$", "SIGTERM"), (full_disk, "free some space")] {
        wrap(&project, "ptxas", &format!("[[ $1 == --version ]] && exec \"$REAL\" \"$@\"; {fault}"));
        assert_eq!(project.cukiln("probe --json").fails(1, &["ptxas failed for main/a.cu", text]).stdout, "");
    }
}

#[test]
fn on_a_terminal_the_bars_fit_80_columns_and_ctrl_c_takes_them_away() {
    let project = held();
    project.write("../hold", "");
    let emulator = "pyte";
    let environment = once("terminal", emulator, |folder| make_environment(folder, &[emulator]));
    let mut terminal = project.command(environment.join("bin/python"));
    terminal.arg(repository().join("tests/terminal.py")).args([
        "ptxas main/a.cu",
        env!("CARGO_BIN_EXE_cukiln"),
        "build",
    ]);
    let seen = terminal.ok().json();
    let (during, after) = (seen["during"].as_str().unwrap(), seen["after"].as_str().unwrap());
    let bar = during.lines().find(|line| line.starts_with(CU130)).unwrap_or_else(|| panic!("{during}"));
    has(bar, &["[=", "s left"]);
    assert!(after.ends_with("error: interrupted; finished steps are kept") && !after.contains(CU130), "{after}");
    assert_eq!(seen["status"], 130);
}
