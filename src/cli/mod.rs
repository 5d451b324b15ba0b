//! Arguments, progress and tables: the only stage that prints.

mod advise;
mod args;
mod backend;
mod binaries;
mod build;
mod cache;
mod deadline;
mod diff;
mod doctor;
mod exec;
mod figures;
mod init;
mod plan;
mod plan_notes;
mod progress;
mod release;
mod terminal;
mod test;

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use args::{Arguments, Command};
use clap::{CommandFactory, Parser};
use progress::{Display, Progress};
use tokio::signal::unix::{SignalKind, signal};

use crate::error::{Error, ErrorKind, Result};
use crate::event::Events;
use crate::process::Processes;
use crate::run::Limits;

/// Gives the steps that were just killed time to remove their folders.
const SHUTDOWN_GRACE: Duration = Duration::from_millis(300);

/// The libraries that would log headers, signed requests or what a server says of them.
const LOGS_WITH_CREDENTIALS: [&str; 5] = ["h2", "opendal", "reqsign", "reqwest::connect::verbose", "tonic"];

/// What every command is given.
#[derive(Clone)]
struct Context {
    json: bool,
    processes: Arc<Processes>,
    progress: Arc<Progress>,
    events: Events,
    /// Whether the command has printed its result.
    reported: Arc<AtomicBool>,
}

impl Context {
    fn new(json: bool, display: Display) -> Self {
        let progress = Progress::start(display);
        let sink = progress.clone();
        let events = Arc::new(move |event| sink.handle(event));
        Self { json, processes: Arc::default(), progress, events, reported: Arc::default() }
    }

    fn has_reported(&self) -> bool {
        self.reported.load(Ordering::Relaxed)
    }

    /// Prints a command's result: as JSON, or else as the text that `text` makes.
    fn report(&self, value: &impl serde::Serialize, text: impl FnOnce() -> String) -> Result<()> {
        self.progress.finish();
        self.reported.store(true, Ordering::Relaxed);
        let output = if self.json { crate::util::json(value)? } else { text() };
        terminal::print(&output)
    }
}

/// A check that failed and has already said why.
fn failure() -> Error {
    Error::new(ErrorKind::Failed, Vec::new())
}

/// The command line's definition, from which the reference and the completions are made.
pub fn command() -> clap::Command {
    Arguments::command()
}

/// Runs a command, and gives its exit status.
async fn run(command: Command, context: &Context) -> Result<u8> {
    // `exec` hands its signals to the command that it runs.
    if !matches!(command, Command::Exec(_)) {
        handle_signals(context)?;
    }
    let result = match command {
        Command::Exec(arguments) => return exec::run(arguments, context).await,
        Command::Plan(arguments) => plan::run(arguments, context),
        Command::Build(arguments) => build::run(arguments, context).await,
        Command::Probe(arguments) => build::probe(arguments, context).await,
        Command::Advise(arguments) => advise::run(arguments, context).await,
        Command::Test(arguments) => test::run(arguments, context).await,
        Command::Wheel(arguments) => release::wheel(arguments, context).await,
        Command::Sdist(arguments) => release::sdist(arguments, context),
        Command::Merge(arguments) => release::merge(arguments, context),
        Command::Nix(arguments) => release::nix(arguments, context).await,
        Command::Report(arguments) => release::report(arguments, context),
        Command::Init(arguments) => init::run(arguments, context).await,
        Command::Doctor(arguments) => doctor::run(arguments, context),
        Command::Cache(arguments) => cache::run(arguments, context),
        Command::Backend(arguments) => backend::run(arguments, context).await,
        Command::NixStep => crate::nix::run_step(&context.processes, &context.events).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut self::command(), "cukiln", &mut script);
            terminal::print(&String::from_utf8_lossy(&script))
        }
        Command::Lock(arguments) => build::lock(arguments, context).await,
        Command::Inspect(arguments) => binaries::inspect(arguments, context),
        Command::Check(arguments) => binaries::check(arguments, context),
        Command::Diff(arguments) => diff::diff(arguments, context),
    };
    result.map(|()| 0)
}

/// Ends the program on Ctrl-C or SIGTERM, whatever the command is busy with.
fn handle_signals(context: &Context) -> Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let processes = context.processes.clone();
    let progress = context.progress.clone();
    tokio::spawn(async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
        progress.finish();
        terminal::IS_INTERRUPTED.store(true, Ordering::Relaxed);
        // Held to the end, so that the errors of the steps that are killed here are never printed.
        let _stderr = std::io::stderr().lock();
        // Other tasks go on meanwhile, to cancel the work of remote workers.
        tokio::task::block_in_place(|| processes.stop());
        let error = Error::interrupted();
        terminal::show_error(&error);
        std::process::exit(error.exit_status().into());
    });
    Ok(())
}

/// `RUST_LOG` overrides the number of `-v` flags.
fn start_logging(verbosity: u8) {
    let level = match verbosity {
        0 => "cukiln=warn",
        1 => "cukiln=debug",
        _ => "debug",
    };
    let mut filter = tracing_subscriber::EnvFilter::try_from_default_env().unwrap_or_else(|_| level.into());
    for directive in LOGS_WITH_CREDENTIALS.into_iter().filter_map(|library| format!("{library}=off").parse().ok()) {
        filter = filter.add_directive(directive);
    }
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_ansi(console::colors_enabled_stderr())
        .with_writer(|| terminal::Log)
        .init();
}

/// Starts a runtime with at most this many threads, runs some work on it, and ends what that left running.
fn run_to_end(work: impl Future<Output = Result<u8>>, most_threads: usize, context: &Context) -> Result<u8> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(cores.min(most_threads)).enable_all().build()?;
    let outcome = runtime.block_on(work);
    context.progress.finish();
    context.processes.stop();
    runtime.shutdown_timeout(SHUTDOWN_GRACE);
    outcome
}

/// Runs one of cukiln's own commands.
fn run_command(arguments: Arguments) -> Result<u8> {
    start_logging(arguments.verbose);
    let display = match arguments.command {
        Command::NixStep => Display::Quiet,
        _ if arguments.quiet => Display::Quiet,
        Command::Exec(_) => Display::Notes,
        _ if arguments.verbose > 0 => Display::Lines,
        _ => Display::Bars,
    };
    // This must come before the runtime starts its threads.
    if matches!(arguments.command, Command::NixStep) {
        crate::nix::enter_root()?;
    }
    let context = Context::new(arguments.json, display);
    if let Some(duration) = arguments.command.work().and_then(|work| work.deadline) {
        deadline::start(duration, &context)?;
    }
    // The deadline kills every child, so whatever fails after it says nothing about the project.
    let unless_stopped = |error: Error| {
        let is_stopped = error.kind != ErrorKind::Interrupted && context.processes.is_past_deadline();
        if is_stopped { deadline::report(&context) } else { error }
    };
    let work = async { run(arguments.command, &context).await.map_err(unless_stopped) };
    run_to_end(work, Limits::most_jobs(), &context)
}

/// Runs the command line of this process.
pub fn main() -> ExitCode {
    let words: Vec<_> = std::env::args_os().skip(1).collect();
    let outcome = if words.first().is_some_and(|word| crate::exec::client::is_compiler(word)) {
        let context = Context::new(false, Display::Quiet);
        run_to_end(exec::launch(words, &context), 1, &context)
    } else {
        run_command(Arguments::parse())
    };
    let status = outcome.unwrap_or_else(|error| {
        terminal::show_error(&error);
        error.exit_status()
    });
    status.into()
}
