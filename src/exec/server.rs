//! Serves the calls of one command, over a socket that only its user can reach.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tempfile::TempDir;
use tokio::net::UnixListener;
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet, spawn_blocking};

use super::protocol::{Answer, Connection, Ended, Request, outer_socket};
use super::record::Record;
use super::shipped::{Awaited, Shipped};
use super::time_traces::TraceKeeper;
use crate::engine::{Machine, Options};
use crate::error::{Diagnostic, Result};
use crate::event::{Event, Events};
use crate::fatbin::Depth;
use crate::launcher::{Effort, Launcher, Outcome};
use crate::nvcc::CompileMode;
use crate::run::Permit;
use crate::util::{at_path, join, locked};

/// A socket's path may have 107 bytes. A temporary folder with a longer name than this leaves no room for it.
const LONGEST_TEMPORARY_FOLDER: usize = 75;
/// How long the server waits when it cannot take a connection, as when it has too many files open.
const PAUSE: Duration = Duration::from_millis(50);

/// How the command has ended.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum End {
    NotYet,
    /// The calls that it has left in the background compile by themselves.
    Success,
    /// Those calls fail.
    Failure,
}

/// What the server holds while a client runs the real nvcc.
enum Held {
    Nothing,
    Place {
        _permit: Permit,
    },
    /// The outer server holds the place.
    Outer(Connection),
}

/// What all connections share.
struct Service {
    launcher: Launcher,
    settings: ServerSettings,
    events: Events,
    record: Mutex<Record>,
    /// Without one, a time trace stays where nvcc writes it.
    trace_keeper: Mutex<Option<Arc<TraceKeeper>>>,
}

impl Service {
    /// Gets the answer to a request. One that `compiles` device code keeps its place if it is passed through.
    async fn answer(&self, request: &Request, compiles: bool) -> Result<(Answer, Held)> {
        if let Some(outer) = &self.settings.outer
            && let Ok((connection, answer)) = Connection::ask(outer, request).await
        {
            return Ok((answer, Held::Outer(connection)));
        }
        let mode = request.mode.unwrap_or(self.settings.mode);
        let (outcome, effort) = self.launcher.run_in_mode(&request.invocation, mode).await;
        let outcome = match outcome {
            Ok(outcome) => outcome,
            // `--verify` must not hide a wrong shortcut behind the real nvcc.
            Err(error) if mode.verify => Outcome::failure(&error),
            Err(error) if self.launcher.machine().processes.is_past_deadline() => Outcome::failure(&error),
            Err(error) => {
                (self.events)(Event::Warning(Launcher::warning_of_fault(&error)));
                Outcome::PassThrough(error.summary())
            }
        };
        let held = match outcome {
            Outcome::PassThrough(_) if compiles => {
                Held::Place { _permit: self.launcher.make_room_for_nvcc(&request.invocation).await? }
            }
            _ => Held::Nothing,
        };
        Ok((Answer { outcome, effort }, held))
    }

    fn explain(&self, request: &Request, answer: &Answer) {
        let (way, why) = match (&answer.outcome, &answer.effort.why_whole) {
            (Outcome::PassThrough(why), _) => ("is passed through", why),
            (Outcome::Whole(_), Some(why)) => ("is one whole call", why),
            _ => return,
        };
        let line = join(&request.invocation.arguments, " ");
        (self.events)(Event::Status(format!("`nvcc {line}` {way}: {why}")));
    }

    /// Reads the objects of a call before its caller goes on, which may then delete them.
    async fn read_objects(&self, awaited: Vec<Awaited>) -> Result<()> {
        let depth = self.settings.depth;
        let objects = spawn_blocking(move || Vec::from_iter(awaited.into_iter().filter_map(|file| file.read(depth))));
        let objects = objects.await?;
        locked(&self.record).shipped.extend(objects);
        Ok(())
    }

    /// Serves one call. If this fails, the client compiles by itself.
    async fn serve(&self, client: &mut Connection) -> Result<()> {
        let mut request: Request = client.receive().await?;
        locked(&self.record).was_called = true;
        request.mode =
            request.mode.or(Some(self.settings.mode).filter(|mode| *mode != Options::default().compile_mode()));
        let awaited = Awaited::of(&request.invocation);
        let keeper = locked(&self.trace_keeper).clone();
        let traces = match keeper.as_ref().zip(awaited.first()) {
            Some((keeper, file)) => keeper.await_traces(&request.invocation, &file.source).await,
            None => None,
        };
        let (answer, held) = tokio::select! {
            answered = self.answer(&request, !awaited.is_empty()) => answered?,
            () = client.hung_up() => return Ok(()),
        };
        if self.settings.explain {
            self.explain(&request, &answer);
        }
        if let Outcome::PassThrough(why) = &answer.outcome
            && !awaited.is_empty()
        {
            (self.events)(Event::Note(format!("a compile goes to the real nvcc, with no cache: {why}")));
        }
        locked(&self.record).add(&answer, awaited.first().map(|file| &*file.source));
        if !matches!(answer.outcome, Outcome::PassThrough(_)) {
            self.read_objects(awaited).await?;
            return Ok(client.send(&answer).await?);
        }

        client.send(&answer).await?;
        let ended: Ended = client.receive().await?;
        if let Held::Outer(outer) = held {
            outer.report_end(&ended).await;
        }
        if let Some(Err(error)) = traces.map(|traces| traces.keep(&self.events)) {
            (self.events)(Event::Warning(Diagnostic::new("cannot keep a time trace").detail(error.summary())));
        }
        if ended.has_succeeded { self.read_objects(awaited).await } else { Ok(()) }
    }

    /// Serves one call, unless the command ends first.
    async fn serve_until(self: Arc<Self>, mut client: Connection, mut end: watch::Receiver<End>) -> Result<()> {
        tokio::select! {
            served = self.serve(&mut client) => return served,
            _ = end.changed() => {}
        }
        // Otherwise all calls that a killed `make` has left behind would compile by themselves, with no budget.
        if *end.borrow() == End::Failure {
            let outcome = Outcome::failure(&Diagnostic::new("the command of `cukiln exec` has failed").failed());
            client.send(&Answer { outcome, effort: Effort::default() }).await?;
        }
        Ok(())
    }

    /// Serves calls until the command has ended.
    async fn listen(self: Arc<Self>, listener: UnixListener, end: watch::Receiver<End>) {
        let (mut calls, mut own_end) = (JoinSet::new(), end.clone());
        loop {
            let accepted = tokio::select! {
                accepted = listener.accept() => accepted,
                Some(_) = calls.join_next() => continue,
                _ = own_end.changed() => break,
            };
            match accepted {
                Ok((stream, _)) => {
                    let (service, end) = (self.clone(), end.clone());
                    calls.spawn(async move { service.serve_until(Connection::of(stream)?, end).await });
                }
                Err(_) => tokio::time::sleep(PAUSE).await,
            }
        }
        drop(listener);
        while calls.join_next().await.is_some() {}
    }
}

/// A server that is running. Its socket goes when it is dropped.
pub(crate) struct Server {
    service: Arc<Service>,
    socket: PathBuf,
    _folder: TempDir,
    end: watch::Sender<End>,
    listening: JoinHandle<()>,
}

/// A new folder that only this user can enter.
fn private_folder() -> Result<TempDir> {
    let is_usable = |folder: &PathBuf| folder.is_absolute() && folder.as_os_str().len() <= LONGEST_TEMPORARY_FOLDER;
    let above = Some(std::env::temp_dir()).filter(is_usable).unwrap_or("/tmp".into());
    let mut builder = tempfile::Builder::new();
    builder.prefix("cukiln-exec-").permissions(PermissionsExt::from_mode(0o700));
    Ok(builder.tempdir_in(&above).map_err(at_path(&above))?)
}

/// How a server treats its calls.
pub(crate) struct ServerSettings {
    /// The server of an outer `cukiln exec`. It runs the steps, so that one budget covers all.
    outer: Option<PathBuf>,
    mode: CompileMode,
    /// How far each object is read.
    depth: Depth,
    /// Whether to say of each call why it was not split.
    explain: bool,
}

impl ServerSettings {
    pub fn new(options: &Options, depth: Depth, explain: bool, events: &Events) -> Self {
        let outer = outer_socket();
        if outer.is_some() && (options.jobs.is_some() || options.memory.is_some()) {
            let note = "an outer `cukiln exec` runs the steps, so its `--jobs` and `--memory` hold";
            events(Event::Note(note.to_owned()));
        }
        Self { outer, mode: options.compile_mode(), depth, explain }
    }
}

impl Server {
    pub fn start(launcher: Launcher, settings: ServerSettings, events: &Events) -> Result<Self> {
        let folder = private_folder()?;
        let socket = folder.path().join("socket");
        let listener = UnixListener::bind(&socket).map_err(at_path(&socket))?;
        let (record, trace_keeper) = Default::default();
        let service = Arc::new(Service { launcher, settings, events: events.clone(), record, trace_keeper });
        let (end, ended) = watch::channel(End::NotYet);
        let listening = tokio::spawn(service.clone().listen(listener, ended));
        Ok(Self { service, socket, _folder: folder, end, listening })
    }

    pub fn socket(&self) -> &Path {
        &self.socket
    }

    pub fn machine(&self) -> &Machine {
        self.service.launcher.machine()
    }

    /// Has the time traces of all later calls moved out of the build's reach, before each call returns.
    pub fn keep_time_traces(&self, keeper: TraceKeeper) {
        *locked(&self.service.trace_keeper) = Some(Arc::new(keeper));
    }

    /// The objects that were written since this was last asked.
    pub fn take_shipped(&self) -> Shipped {
        std::mem::take(&mut locked(&self.service.record).shipped)
    }

    /// Takes no more calls, completes the uploads, and says what was done.
    pub async fn stop(self, end: End) -> Result<Record> {
        self.end.send_replace(end);
        self.listening.await?;
        let mut record = std::mem::take(&mut *locked(&self.service.record));
        match self.service.launcher.finish().await {
            Ok(transferred) => record.transferred = transferred,
            // The command's files are complete, so its exit status stands.
            Err(error) => (self.service.events)(Event::Warning(Diagnostic::new(error.summary()))),
        }
        Ok(record)
    }
}
