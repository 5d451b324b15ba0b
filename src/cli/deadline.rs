//! `--deadline`: starts the clock, and reports a command that it has stopped.

use std::time::{Duration, Instant};

use serde::Serialize;

use super::progress::Progress;
use super::{Context, terminal};
use crate::error::{Diagnostic, Error, ErrorKind, Result};
use crate::run::UPLOAD_TIME;
use crate::util::count;

/// What a command gets, after its uploads, to bring the cache within its limit.
const CLOSING_TIME: Duration = Duration::from_secs(30);

/// What `--json` says of a command that did not reach its end.
#[derive(Serialize)]
pub(super) struct Stopped {
    stopped: &'static str,
    /// The steps that this command ran to their end, and that the next need not run.
    finished_steps: usize,
}

impl Stopped {
    pub fn at_deadline(progress: &Progress) -> Self {
        Self { stopped: "deadline", finished_steps: progress.finished_steps() }
    }
}

/// Gives the error of a command that the deadline has stopped, and prints its JSON if it has printed none.
pub(super) fn report(context: &Context) -> Error {
    let stopped = Stopped::at_deadline(&context.progress);
    if !context.has_reported() {
        context.report(&stopped, String::new).unwrap_or_else(|error| terminal::show_error(&error));
    }
    match stopped.finished_steps {
        0 => {
            let diagnostic = Diagnostic::new("stopped at the deadline, before any step had finished");
            let help = "give a longer `--deadline`, since a step that is stopped starts again from its beginning";
            Error::new(ErrorKind::Deadline, vec![diagnostic.help(help)])
        }
        steps => Error::deadline().map(|diagnostic| {
            diagnostic.with_message(format!("stopped at the deadline, with {} finished and kept", count(steps, "step")))
        }),
    }
}

/// Starts the clock. A command that does not wind up by itself, as when it waits for a lock, is ended from here.
pub(super) fn start(duration: Duration, context: &Context) -> Result<()> {
    context.processes.set_deadline(Instant::now() + duration)?;
    let context = context.clone();
    std::thread::Builder::new().spawn(move || {
        std::thread::sleep(duration + UPLOAD_TIME + CLOSING_TIME);
        let error = report(&context);
        terminal::show_error(&error);
        std::process::exit(error.exit_status().into());
    })?;
    Ok(())
}
