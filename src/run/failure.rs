//! Tells a compiler's refusal of its input from a fault of the machine.

use std::os::unix::process::ExitStatusExt;

use rustix::process::{Resource, getrlimit};

use super::Step;
use crate::error::{Diagnostic, Error, Refusal};
use crate::process::Finished;

/// A shell's exit status for a program that SIGKILL ended.
const KILLED_IN_SHELL: i32 = 128 + libc::SIGKILL;

// What tools print in each case.
const REFUSED: [&str; 3] = ["error", "Error", "fatal"];
const OUT_OF_MEMORY: [&str; 7] = [
    "Killed signal terminated program",
    "died due to signal 9",
    "out of memory",
    "std::bad_alloc",
    "virtual memory exhausted",
    "Memory allocation fail",
    "Cannot allocate memory",
];
const DISK_FULL: [&str; 2] = ["No space left on device", "Disk quota exceeded"];
const OTHER_FAULTS: [&str; 11] = [
    "Too many open files",
    "Resource temporarily unavailable",
    "Input/output error",
    "File too large",
    "Read-only file system",
    "Permission denied",
    "Stale file handle",
    "terminated program",
    "died due to signal",
    "internal compiler error",
    "error while writing",
];

/// Why a command failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Failure {
    /// It ended by itself, with an error about its input.
    Refusal,
    OutOfMemory,
    DiskFull,
    /// It was killed, crashed, or lacked something else.
    Fault,
}

impl Failure {
    pub fn of(finished: &Finished) -> Self {
        // Compilers indent the source lines that they quote.
        let own_lines = || finished.stderr.lines().chain(finished.stdout.lines()).filter(|line| !line.starts_with(' '));
        let says = |signs: &[&str]| own_lines().any(|line| signs.iter().any(|sign| line.contains(sign)));
        // A shell gives 126 and up for a program that did not start or was killed. ptxas refuses with 255.
        let ended_by_itself = matches!(finished.status.code(), Some(1..126 | 255));
        let was_killed =
            finished.status.signal() == Some(libc::SIGKILL) || finished.status.code() == Some(KILLED_IN_SHELL);
        if was_killed || says(&OUT_OF_MEMORY) {
            Self::OutOfMemory
        } else if says(&DISK_FULL) {
            Self::DiskFull
        } else if ended_by_itself && says(&REFUSED) && !says(&OTHER_FAULTS) {
            Self::Refusal
        } else {
            Self::Fault
        }
    }

    /// The error for a step that failed in this way. `location` is where it wrote its files.
    pub fn into_error(self, step: &Step, finished: Finished, location: &str) -> Error {
        let printed = step.action.mounts.readable(&[&*finished.stdout, &finished.stderr].concat());
        let detail = if printed.trim().is_empty() { finished.status.to_string() } else { printed };
        let mut error = Diagnostic::new(format!("{} failed for {}", step.label.kind, step.description)).detail(detail);
        let help = match self {
            Self::Refusal => {
                let Finished { status, stdout, stderr, .. } = finished;
                let exit_status = status.code().unwrap_or(1);
                error.refusal = Some(Box::new(Refusal { exit_status, stdout, stderr, architecture: None }));
                return error.failed();
            }
            Self::OutOfMemory if getrlimit(Resource::As).current.is_some() => {
                "it ran out of memory even alone, under this shell's limit; raise that with `ulimit -v`"
            }
            Self::OutOfMemory => "it ran out of memory even alone; split the file, or build where there is more",
            Self::DiskFull => &format!("free some space for `{location}`, or move it with CUKILN_CACHE_DIR"),
            Self::Fault => "it was killed, crashed or lacked something, and did not refuse the code; try again",
        };
        error.help(help).failed()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_error_that_a_compiler_reports_by_itself_is_a_refusal() {
        let exit = |code: i32| code << 8;
        for (status, stderr, expected) in [
            (exit(1), "a.cu(1): error: expected a \";\"\n  puts(\"out of memory\")", Failure::Refusal),
            (exit(255), "ptxas a.ptx, line 9; error   : Feature requires .target sm_80", Failure::Refusal),
            (exit(1), "a.cu:1:9: fatal error: b.h: Too many open files", Failure::Fault),
            (exit(1), "g++: fatal error: Terminated signal terminated program cc1plus", Failure::Fault),
            (exit(127), "cicc: error while loading shared libraries", Failure::Fault),
            (exit(1), "", Failure::Fault),
            (libc::SIGTERM, "a.cu(1): error: expected a \";\"", Failure::Fault),
            (exit(1), "a.cu:1:1: fatal error: when writing output: No space left on device", Failure::DiskFull),
            (exit(1), "cc1plus: out of memory allocating 8 bytes", Failure::OutOfMemory),
            (exit(137), "", Failure::OutOfMemory),
            (libc::SIGKILL, "", Failure::OutOfMemory),
        ] {
            let finished = Finished {
                status: ExitStatusExt::from_raw(status),
                stdout: String::new(),
                stderr: stderr.to_owned(),
                took: Default::default(),
                peak_memory: 0,
            };
            assert_eq!(Failure::of(&finished), expected, "{status} {stderr}");
        }
    }
}
