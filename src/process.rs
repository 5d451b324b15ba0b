//! Starts child processes, counts them, and sees to it that none outlives cukiln.
//!
//! Children join the process group of a watchdog, a fork that waits on a pipe. However cukiln ends, SIGKILL
//! included, the pipe closes and the watchdog kills the group, and with it the children's own children.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, PipeWriter, Read, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, kill_process_group, waitid};

use crate::util::locked;

/// On a kernel without `close_range`, the watchdog closes the descriptors below this one by one.
const DESCRIPTOR_LIMIT: libc::c_int = 65536;

/// The most that a child may print on each of its two streams, unless its output is what it is run for.
pub(crate) const MOST_PRINTED: u64 = 64 << 20;
/// How often the size of what a child has printed is looked at.
const WATCH_INTERVAL: Duration = Duration::from_millis(20);

/// How long children may take to end by themselves at a deadline.
const TERMINATION_GRACE: Duration = Duration::from_secs(2);

/// The children of one command.
#[derive(Default)]
pub struct Processes(Mutex<State>);

#[derive(Default)]
struct State {
    watchdog: Option<Watchdog>,
    stopped: bool,
    deadline: Option<Instant>,
    started: BTreeMap<&'static str, usize>,
    after_stop: Vec<Box<dyn FnOnce() + Send>>,
}

struct Watchdog {
    /// Also the number of the process group.
    pid: libc::pid_t,
    /// Never written to: it is the closing of this end that wakes the watchdog.
    _pipe: PipeWriter,
}

/// A child that has ended.
pub(crate) struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    pub took: Duration,
    pub peak_memory: u64,
}

fn start_watchdog() -> io::Result<Watchdog> {
    let (reader, writer) = io::pipe()?;
    // SAFETY: the child of this fork makes only async-signal-safe calls, and never returns.
    unsafe {
        match libc::fork() {
            -1 => Err(io::Error::last_os_error()),
            0 => {
                libc::setpgid(0, 0);
                libc::dup2(reader.as_raw_fd(), 0);
                // It must hold no lock, and no end of its own pipe or of the caller's.
                if libc::syscall(libc::SYS_close_range, 1, u32::MAX, 0) != 0 {
                    for descriptor in 1..DESCRIPTOR_LIMIT {
                        libc::close(descriptor);
                    }
                }
                while libc::read(0, [0u8].as_mut_ptr().cast(), 1) < 0 && *libc::__errno_location() == libc::EINTR {}
                libc::kill(-libc::getpid(), libc::SIGKILL);
                libc::_exit(0)
            }
            pid => {
                libc::setpgid(pid, pid);
                Ok(Watchdog { pid, _pipe: writer })
            }
        }
    }
}

/// A file in memory. Unlike a pipe it needs no reader while the child runs.
fn capture() -> io::Result<File> {
    Ok(memfd_create(c"output", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?.into())
}

fn captured(mut file: File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Waits until a child has ended, and kills it if it prints more than `limit`. Returns whether it kept to that.
///
/// The child is not reaped, so its number cannot pass to another process meanwhile.
fn wait_within_limit(child: Pid, streams: [&File; 2], limit: u64) -> io::Result<bool> {
    let is_over = || streams.iter().any(|stream| stream.metadata().is_ok_and(|found| found.len() > limit));
    let (running, ended) = mpsc::channel::<()>();
    let watch = move || {
        while ended.recv_timeout(WATCH_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            if is_over() {
                let _ = kill_process(child, Signal::KILL);
            }
        }
    };
    std::thread::scope(|scope| {
        let _running = running;
        std::thread::Builder::new().spawn_scoped(scope, watch)?;
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        rustix::io::retry_on_intr(|| waitid(WaitId::Pid(child), options)).map_err(io::Error::from)
    })?;
    // The child's own children may outlive it, and must not go on filling the memory.
    for stream in streams {
        let _ = fcntl_add_seals(stream, SealFlags::GROW);
    }
    Ok(!is_over())
}

/// Linux starts a child's peak memory at its parent's, so work in this process would count for every later step.
pub(crate) fn forget_peak_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it only hands free pages back to the system.
    unsafe {
        libc::malloc_trim(0)
    };
    // Where this is not allowed, the budget is just more cautious.
    let _ = fs_err::write("/proc/self/clear_refs", "5");
}

fn stopped() -> io::Error {
    io::Error::other("the command was stopped")
}

impl State {
    fn terminate_all(&mut self) {
        self.stopped = true;
        if let Some(group) = self.watchdog.as_ref().and_then(|watchdog| Pid::from_raw(watchdog.pid)) {
            let _ = kill_process_group(group, Signal::TERM);
        }
    }

    fn kill_all(&mut self) {
        self.stopped = true;
        if let Some(watchdog) = self.watchdog.take() {
            // SAFETY: the watchdog has not been waited for, so the number is still its own.
            unsafe {
                libc::kill(-watchdog.pid, libc::SIGKILL);
                libc::waitpid(watchdog.pid, std::ptr::null_mut(), 0);
            }
        }
    }
}

impl Processes {
    /// Ends every child at that moment, and starts no more. The command is left to end in good order.
    ///
    /// They get SIGTERM first, since Nix runs its builders outside the group, and must stop them itself.
    pub(crate) fn set_deadline(self: &Arc<Self>, deadline: Instant) -> io::Result<()> {
        locked(&self.0).deadline = Some(deadline);
        let processes = Arc::downgrade(self);
        let kill_in_time = move || {
            std::thread::sleep(deadline.saturating_duration_since(Instant::now()));
            processes.upgrade().inspect(|processes| locked(&processes.0).terminate_all());
            std::thread::sleep(TERMINATION_GRACE);
            processes.upgrade().inspect(|processes| locked(&processes.0).kill_all());
        };
        std::thread::Builder::new().spawn(kill_in_time).map(drop)
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        locked(&self.0).deadline
    }

    pub(crate) fn is_past_deadline(&self) -> bool {
        self.deadline().is_some_and(|deadline| Instant::now() >= deadline)
    }

    /// Starts a command in the watchdog's group.
    pub(crate) fn spawn(&self, kind: &'static str, command: &mut Command) -> io::Result<std::process::Child> {
        let mut state = locked(&self.0);
        if state.stopped {
            return Err(stopped());
        }
        let group = match &state.watchdog {
            Some(watchdog) => watchdog.pid,
            None => {
                state.started.insert("watchdog", 1);
                state.watchdog.insert(start_watchdog()?).pid
            }
        };
        let name = command.get_program().display().to_string();
        let child = command.stdin(Stdio::null()).process_group(group).spawn();
        let child = child.map_err(|error| io::Error::new(error.kind(), format!("cannot start `{name}`: {error}")))?;
        *state.started.entry(kind).or_default() += 1;
        Ok(child)
    }

    /// Runs a command to its end. This blocks.
    pub(crate) fn run(&self, kind: &'static str, command: &mut Command) -> io::Result<Finished> {
        self.run_printing(kind, command, MOST_PRINTED)
    }

    /// Like [`Self::run`], for a command that may print `limit` bytes.
    pub(crate) fn run_printing(&self, kind: &'static str, command: &mut Command, limit: u64) -> io::Result<Finished> {
        let stdout = capture()?;
        let stderr = capture()?;
        let start = Instant::now();
        command.stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
        let child = Pid::from_child(&self.spawn(kind, command)?);
        let kept_to_limit = wait_within_limit(child, [&stdout, &stderr], limit)?;
        let pid = child.as_raw_pid();
        let mut status = 0;
        // SAFETY: all zeros is a valid `rusage`, and both pointers outlive the call.
        let mut usage = unsafe { std::mem::zeroed::<libc::rusage>() };
        while unsafe { libc::wait4(pid, &mut status, 0, &mut usage) } < 0 {
            let error = io::Error::last_os_error();
            if error.kind() != io::ErrorKind::Interrupted {
                return Err(error);
            }
        }
        if !kept_to_limit {
            let program = command.get_program().display();
            let most = crate::util::bytes(limit);
            return Err(io::Error::other(format!(
                "`{program}` printed more than the limit of {most}; make it print less"
            )));
        }
        let status = ExitStatus::from_raw(status);
        // How a child ends after our own signal says nothing about its work, and must not be cached.
        if locked(&self.0).stopped {
            return Err(stopped());
        }
        let took = start.elapsed();
        let peak_memory = usage.ru_maxrss as u64 * 1024;
        Ok(Finished { status, stdout: captured(stdout)?, stderr: captured(stderr)?, took, peak_memory })
    }

    /// How many children of each kind were started.
    pub(crate) fn started(&self) -> BTreeMap<&'static str, usize> {
        locked(&self.0).started.clone()
    }

    /// Leaves work for [`Self::stop`], after which the process may end without dropping anything.
    pub(crate) fn after_stop(&self, work: impl FnOnce() + Send + 'static) {
        locked(&self.0).after_stop.push(Box::new(work));
    }

    /// Kills every child, and starts no more.
    pub fn stop(&self) {
        let mut state = locked(&self.0);
        state.kill_all();
        for work in state.after_stop.drain(..) {
            work();
        }
    }
}

impl Drop for Processes {
    fn drop(&mut self) {
        self.stop();
    }
}
