//! Runs the user's command, and hands it the signals that are meant to end it.
//!
//! The command stays in cukiln's process group, so it keeps the terminal, and Ctrl-C reaches it by itself.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
use tokio::sync::mpsc;

use super::environment::Environment;
use super::protocol::SOCKET;
use crate::error::{Diagnostic, Error, Result};
use crate::process::Processes;
use crate::run::after_deadline;

const ENDING_SIGNALS: [Signal; 4] = [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM];
/// How long the processes of an interrupted command may stay after it, to clean up.
const GRACE: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// A signal that cukiln has got.
struct Caught {
    signal: Signal,
    /// The terminal has then sent it to the command too.
    is_from_terminal: bool,
}

/// The signals that would otherwise end cukiln at once.
pub(super) struct Signals(mpsc::UnboundedReceiver<Caught>);

/// Whether cukiln was started with a signal ignored, as by `nohup`. The command then inherits that.
fn is_ignored(signal: Signal) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only reads the present one.
    unsafe {
        let mut present = std::mem::zeroed::<libc::sigaction>();
        libc::sigaction(signal.as_raw(), std::ptr::null(), &mut present) == 0 && present.sa_sigaction == libc::SIG_IGN
    }
}

impl Signals {
    pub fn catch() -> Result<Self> {
        let wanted = ENDING_SIGNALS.into_iter().filter(|signal| !is_ignored(*signal));
        let mut signals = SignalsInfo::<WithRawSiginfo>::new(wanted.map(Signal::as_raw))?;
        let (sender, receiver) = mpsc::unbounded_channel();
        std::thread::Builder::new().spawn(move || {
            for about in signals.forever() {
                let Some(signal) = Signal::from_named_raw(about.si_signo) else { continue };
                // When a terminal hangs up, only the leader of its session is told.
                let is_from_terminal = about.si_code == libc::SI_KERNEL && signal != Signal::HUP;
                let _ = sender.send(Caught { signal, is_from_terminal });
            }
        })?;
        Ok(Self(receiver))
    }

    /// Does some work, unless a signal comes first.
    pub async fn unless_caught<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        // A signal that came as the command ended was meant for the command.
        while self.0.try_recv().is_ok() {}
        tokio::select! {
            result = work => result,
            Some(_) = self.0.recv() => Err(Error::interrupted()),
        }
    }
}

/// The processes in cukiln's process group that the command has started. They are known by their environment.
fn processes_under(socket: &Path) -> Vec<Pid> {
    let variable = [SOCKET.as_bytes(), b"=", socket.as_os_str().as_bytes()].concat();
    let has_variable = |pid: &Pid| {
        let environment = std::fs::read(format!("/proc/{}/environ", pid.as_raw_pid())).unwrap_or_default();
        environment.split(|byte| *byte == 0).any(|entry| entry == variable)
    };
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let all = entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
    // SAFETY: both calls only read numbers. A group outside this process's namespace has the number 0.
    let is_in_group = |pid: &Pid| unsafe { libc::getpgid(pid.as_raw_pid()) == libc::getpgrp() };
    all.filter(is_in_group).filter(has_variable).collect()
}

fn send_to(processes: impl IntoIterator<Item = Pid>, signal: Signal) {
    for pid in processes {
        // It may have ended meanwhile.
        let _ = kill_process(pid, signal);
    }
}

/// Kills what an interrupted command has left running.
async fn kill_remains(socket: &Path) {
    let start = Instant::now();
    while !processes_under(socket).is_empty() && start.elapsed() < GRACE {
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    send_to(processes_under(socket), Signal::KILL);
}

/// An exit status as a shell gives it.
pub(super) fn shell_status(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}

/// Runs a program with its arguments, and gives its exit status.
///
/// At the deadline it gets SIGTERM, and a little later SIGKILL.
pub(super) async fn run(
    words: &[OsString],
    environment: &Environment,
    socket: &Path,
    signals: &mut Signals,
    processes: &Processes,
) -> Result<u8> {
    let no_command = || Diagnostic::new("there is no command to run").input();
    let (program, arguments) = words.split_first().ok_or_else(no_command)?;
    let mut command = tokio::process::Command::new(program);
    environment.apply_to(command.as_std_mut());
    let mut child = command.args(arguments).spawn().map_err(|error| {
        let help = if program.to_string_lossy().split(' ').next().is_some_and(|word| word.contains('=')) {
            "set a variable before the word `cukiln`"
        } else {
            "give the program and each argument as a word of its own, or a whole line to `sh -c`"
        };
        Diagnostic::new(format!("cannot start `{}`: {error}", program.display())).help(help).input()
    })?;
    let pid = child.id().and_then(|id| Pid::from_raw(id as i32));
    let send_to_all = |signal| {
        let others = processes_under(socket).into_iter().filter(|other| Some(*other) != pid);
        send_to(pid.into_iter().chain(others), signal);
    };
    let mut at_deadline = [(Duration::ZERO, Signal::TERM), (GRACE, Signal::KILL)].into_iter().peekable();
    let mut was_interrupted = false;
    let status = loop {
        let next = at_deadline.peek().copied();
        tokio::select! {
            biased;
            Some(Caught { signal, is_from_terminal }) = signals.0.recv() => {
                was_interrupted = true;
                if !is_from_terminal {
                    send_to_all(signal);
                }
            }
            Some(signal) = async {
                let (delay, signal) = next?;
                after_deadline(processes, delay).await;
                Some(signal)
            } => {
                at_deadline.next();
                was_interrupted = true;
                send_to_all(signal);
            }
            status = child.wait() => break status?,
        }
    };
    if was_interrupted || processes.is_past_deadline() {
        kill_remains(socket).await;
    }
    Ok(shell_status(status))
}
