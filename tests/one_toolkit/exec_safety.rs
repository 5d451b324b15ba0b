//! `cukiln exec` when it is nested, signalled or killed, and when something is wrong with its machine.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Child, Stdio};

use crate::support::children::{eventually, signal};
use crate::support::foreign_builds::*;
use crate::support::*;

const COMPILE: &str = "nvcc -std=c++14 -Iinc -c src/k.cu";

/// Starts a line under `cukiln exec`, and waits until it has written the file `ready`.
fn start(project: &Project, line: &str) -> Child {
    let child =
        project.exec("", line).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    eventually(|| std::fs::read_to_string(project.path("ready")).is_ok_and(|text| text.ends_with('\n')));
    child
}

/// Whether the process runs whose number is in a file.
fn is_running(project: &Project, file: &str) -> bool {
    let status = std::fs::read_to_string(format!("/proc/{}/status", project.read(file).trim()));
    status.is_ok_and(|status| !status.contains("zombie"))
}

#[test]
fn the_socket_is_private_and_a_signal_ends_the_command_and_all_that_it_started() {
    for (name, status) in [("TERM", 143), ("HUP", 129)] {
        let project = Project::foreign();
        let line = "(trap '' TERM HUP; exec sleep 600) & echo $! > stubborn; echo $CUKILN_EXEC_SOCKET > ready; wait";
        let mut child = start(&project, line);
        let socket = project.read("ready");
        let folder = Path::new(socket.trim()).parent().unwrap();
        assert_eq!(folder.metadata().unwrap().permissions().mode() & 0o777, 0o700);
        signal(&child, name);
        assert_eq!((child.wait().unwrap().code(), folder.exists()), (Some(status), false));
        eventually(|| !is_running(&project, "stubborn"));
    }
}

#[test]
fn a_command_that_handles_a_signal_gives_its_own_status() {
    let project = Project::foreign();
    let mut child = start(&project, "trap 'exit 5' TERM; echo > ready; sleep 600 & wait");
    signal(&child, "TERM");
    assert_eq!(child.wait().unwrap().code(), Some(5));
}

/// A project whose first `cudafe++`, in the toolkit `../cuda`, writes its number to `ready` and then hangs.
fn hanging_once() -> Project {
    let project = Project::foreign();
    let ready = project.path("ready").display().to_string();
    wrap(
        &project,
        "cudafe++",
        &format!("[ -e {ready} ] || {{ echo $$ > {ready}; exec sleep 600; }}\nexec $REAL \"$@\""),
    );
    project
}

/// Waits until a line has written the file `status`, and gives that.
fn status(project: &Project) -> String {
    eventually(|| std::fs::read_to_string(project.path("status")).is_ok_and(|text| !text.is_empty()));
    project.read("status")
}

#[test]
fn a_call_that_a_command_leaves_behind_fails_with_it_or_else_compiles_by_itself() {
    for code in [3, 0] {
        let project = hanging_once();
        let line = format!(
            "($CUKILN ../cuda/bin/{COMPILE}; echo $? > status) & until [ -s ready ]; do sleep 0.1; done; exit {code}"
        );
        assert_eq!(start(&project, &line).wait().unwrap().code(), Some(code));
        let expected = if code == 0 { ("0\n", true) } else { ("1\n", false) };
        assert_eq!((&*status(&project), project.path("k.o").exists()), expected);
        assert!(!is_running(&project, "ready"));
    }
}

#[test]
fn when_the_server_is_killed_its_steps_die_and_the_call_compiles_by_itself() {
    let project = hanging_once();
    let mut child = start(&project, &format!("$CUKILN ../cuda/bin/{COMPILE} && {COMPILE} -o next.o; echo $? > status"));
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!((&*status(&project), is_running(&project, "ready")), ("0\n", false));
    assert_eq!(device_code(&project.path("k.o")), device_code(&project.path("next.o")));
}

#[test]
fn both_of_two_nested_execs_count_a_call_and_the_inner_ones_mode_holds() {
    let project = Project::foreign();
    let inner = "$CUKILN exec --summary inner.json --plain --require H100 --";
    let ran = project
        .exec("", &format!("{inner} {COMPILE} -gencode arch=compute_80,code=sm_80"))
        .fails(1, &["cannot run on H100"]);
    assert_eq!((ran.stderr.matches("Compiled 1 file for 8.0").count(), project.calls()), (2, [0, 1, 0]));
    has(&project.read("inner.json"), &["\"whole\": 1"]);
}

#[test]
fn a_wrapper_named_nvcc_is_passed_through_once() {
    let project = Project::foreign();
    project.write("wrapper/keep", "");
    // As ccache does, it starts the next nvcc on PATH.
    script(&project.path("wrapper/nvcc"), "PATH=${PATH#*/wrapper:} exec nvcc \"$@\"");
    let path = format!("{}:{}/bin:/usr/bin:/bin", project.path("wrapper").display(), toolkit("13.0").display());
    project.exec("--jobs 1", COMPILE).env("PATH", &path).exits(0, &["does not lie in a toolkit's `bin`"]);
    assert_eq!(project.calls(), [0, 0, 1]);

    script(&project.path("wrapper/nvcc"), "exec $CUKILN nvcc \"$@\"");
    project.plainly("nvcc --version").env("PATH", &path).fails(2, &["starts cukiln again"]);
}

#[test]
fn a_call_goes_to_the_real_nvcc_when_the_cache_cannot_be_used_or_its_words_are_no_text() {
    let project = Project::foreign();
    project.plainly(&format!("CUKILN_CACHE_DIR=src/k.cu $CUKILN {COMPILE}")).exits(0, &["leaves it to the real nvcc"]);
    project.exec("", &format!("name=$(printf 'caf\\351.o'); {COMPILE} -o $name && test -s $name")).exits(0, &["UTF-8"]);
    assert!(project.path("k.o").exists());
}
