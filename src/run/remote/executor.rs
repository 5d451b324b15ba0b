//! Runs an action on a worker of a build farm. The action's tools travel with it as inputs.

use std::collections::{BTreeMap, HashMap};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bazel_remote_apis::build::bazel::remote::execution::v2::{self as api, ActionResult, ExecuteResponse};
use bazel_remote_apis::google::protobuf::Timestamp;
use bytes::Bytes;
use futures::future::{try_join_all, try_join3};
use tokio::sync::{Mutex, Semaphore};
use tokio::task::spawn_blocking;

use super::content::{CasDigest, Content, LARGEST_TEXT};
use super::fault::{Answer, FaultKind};
use super::grpc::{Cas, Compression, Connection, Operations};
use super::input_root::InputRoot;
use super::loader::{Runtime, env_program};
use super::service::Service;
use crate::process::{Finished, Processes};
use crate::run::executor::Execution;
use crate::run::{Action, Blob, Cache, Input, OWN_FOLDER, STDOUT, Stamp, TEMPORARY};
use crate::util::{map, strings};

/// Gives a program exactly the action's environment. Workers add to it, and bubblewrap replaces `PWD`.
const ENV_ON_WORKER: &str = ".cukiln/runtime/env";
/// The folders in which a worker finds the loader and the libraries of `env`, and of the action's program.
const RUNTIME_OF_ENV: &str = ".cukiln/runtime/of-env";
const RUNTIME_OF_PROGRAM: &str = ".cukiln/runtime/of-program";
const LOADER: &str = "loader";

/// How many actions may send their inputs at once, and how many may fetch their outputs. It bounds the memory.
const TRANSFERS_AT_ONCE: usize = 16;

/// A command that a server has answered for.
pub(in crate::run) struct RemoteExecution {
    pub execution: Execution,
    /// Whether the server had the result already.
    pub was_cached: bool,
}

/// What has come of offering an action to a server.
pub(in crate::run) enum Outcome {
    Ended(RemoteExecution),
    /// The server is busy, so the action is to wait for another turn.
    Postponed,
    /// It is left to this machine. Any fault has been reported.
    Declined,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Attempt {
    First,
    /// It sends what was evicted, and replaces a result whose files are gone.
    Second,
}

/// A file that an action needs beside its inputs.
struct Tool {
    on_worker: String,
    here: PathBuf,
}

/// How long cancellations are waited for.
pub(super) const CANCELLING_TIME: Duration = Duration::from_secs(2);

pub(in crate::run) struct RemoteExecutor {
    service: Service,
    cas: Cas,
    operations: Operations,
    platform: api::Platform,
    processes: Arc<Processes>,
    /// By program. `None` for one that cannot travel.
    runtimes: Mutex<HashMap<PathBuf, Option<Runtime>>>,
    /// The files of this machine that have been sent. Locked while one is sent, so that it travels once.
    sent_tools: Mutex<HashMap<PathBuf, (Option<Stamp>, Content)>>,
    uploads: Semaphore,
    downloads: Semaphore,
    has_cancelled: AtomicBool,
}

/// What the worker's own clock says that the command took.
fn time_taken(result: &ActionResult) -> Option<Duration> {
    let metadata = result.execution_metadata.as_ref()?;
    let seconds = |time: Timestamp| time.seconds as f64 + f64::from(time.nanos) / 1e9;
    let seconds = seconds(metadata.execution_completed_timestamp?) - seconds(metadata.execution_start_timestamp?);
    Duration::try_from_secs_f64(seconds).ok()
}

/// The words that start a program with the loader and the libraries in a folder.
fn with_runtime(folder: &str, program: &str) -> Vec<String> {
    strings([&format!("{folder}/{LOADER}"), "--library-path", folder, program])
}

impl RemoteExecutor {
    pub(super) fn new(
        service: Service,
        connection: Arc<Connection>,
        properties: Vec<(String, String)>,
        processes: &Arc<Processes>,
    ) -> Self {
        let properties = properties.into_iter().map(|(name, value)| api::platform::Property { name, value });
        Self {
            service,
            operations: Operations::new(connection.clone()),
            cas: Cas { connection, compression: Compression::Offered },
            platform: api::Platform { properties: properties.collect() },
            processes: processes.clone(),
            runtimes: Mutex::default(),
            sent_tools: Mutex::default(),
            uploads: Semaphore::new(TRANSFERS_AT_ONCE),
            downloads: Semaphore::new(TRANSFERS_AT_ONCE),
            has_cancelled: false.into(),
        }
    }

    pub fn is_given_up(&self) -> bool {
        self.service.is_given_up()
    }

    /// Runs an action that sees no project.
    pub async fn execute(&self, action: &Action, cache: &Cache) -> Outcome {
        let Some(tools) = self.tools_of(action).await else { return Outcome::Declined };
        let twice = async {
            let answer = match self.attempt(action, &tools, cache, Attempt::First).await {
                Err(fault) if fault.is_loss() || matches!(fault.kind, FaultKind::Transient | FaultKind::Busy) => {
                    self.attempt(action, &tools, cache, Attempt::Second).await
                }
                answer => answer,
            };
            match answer {
                Err(fault) if fault.kind == FaultKind::Postponed => Ok(Outcome::Postponed),
                answer => answer.map(Outcome::Ended),
            }
        };
        let outcome = self.service.attend(twice).await;
        // Otherwise the workers would go on with what this machine is about to do.
        if self.is_given_up() && !self.has_cancelled.swap(true, Ordering::Relaxed) {
            let _ = tokio::time::timeout(CANCELLING_TIME, self.operations.cancel_unfinished()).await;
        }
        outcome.unwrap_or(Outcome::Declined)
    }

    /// Reports a command that failed on a worker, and then succeeded on this machine.
    pub fn report_false_failure(&self, kind: &str, on_worker: &Finished) {
        let printed = on_worker.stderr.lines().next().unwrap_or_default();
        let message = format!("{kind} failed on a worker but not here, with {}: {printed}", on_worker.status);
        self.service.report(&FaultKind::Rejected.because(message));
    }

    /// Takes no more actions, and cancels those that it has.
    pub(super) async fn shut_down(&self) {
        self.service.give_up();
        self.operations.cancel_unfinished().await;
    }

    async fn attempt(
        &self,
        action: &Action,
        tools: &[Tool],
        cache: &Cache,
        attempt: Attempt,
    ) -> Answer<RemoteExecution> {
        let capabilities = match self.cas.connection.known_capabilities() {
            // As a call, it would count as a sign that the server lives.
            Some(known) => known,
            None => self.service.call(|_| self.cas.connection.capabilities()).await?,
        };
        if !capabilities.executes {
            return Err(FaultKind::Unusable.because("it runs no actions, or none with SHA-256 digests"));
        }
        let digest = self.send(action, tools, cache).await?;
        let skip_cache_lookup = attempt == Attempt::Second;
        let start = Instant::now();
        let ExecuteResponse { result, cached_result, .. } =
            self.operations.execute(&self.service, digest, skip_cache_lookup).await?;
        let waited = start.elapsed();
        let result = result.ok_or_else(|| FaultKind::Damaged.because("it gave no result"))?;
        // A worker's clock may be anything.
        let took = time_taken(&result).map_or(waited, |took| took.min(waited));
        Ok(RemoteExecution { execution: self.receive(action, &result, took, cache).await?, was_cached: cached_result })
    }

    /// `None` for a program that cannot travel. That is reported once, so it does not count against the server again.
    async fn runtime_of(&self, program: PathBuf) -> Option<Runtime> {
        let mut runtimes = self.runtimes.lock().await;
        if !runtimes.contains_key(&program) {
            let path = program.clone();
            let processes = self.processes.clone();
            let find = async { spawn_blocking(move || Runtime::of(&path, &processes)).await? };
            runtimes.insert(program.clone(), self.service.attend(find).await);
        }
        runtimes[&program].clone()
    }

    /// `None` if they cannot travel.
    async fn tools_of(&self, action: &Action) -> Option<Vec<Tool>> {
        let env = env_program().to_owned();
        let mut tools = vec![Tool { on_worker: ENV_ON_WORKER.to_owned(), here: env.clone() }];
        for (folder, program) in [(RUNTIME_OF_ENV, env), (RUNTIME_OF_PROGRAM, action.mounts.real(&action.command[0]))] {
            let Runtime { loader, libraries } = self.runtime_of(program).await?;
            tools.push(Tool { on_worker: format!("{folder}/{LOADER}"), here: loader });
            tools
                .extend(libraries.into_iter().map(|(name, here)| Tool { on_worker: format!("{folder}/{name}"), here }));
        }
        tools.extend(action.tools.iter().map(|tool| Tool { on_worker: tool.clone(), here: action.mounts.real(tool) }));
        Some(tools)
    }

    /// An input root with some tools, which the server has been sent.
    async fn send_tools(&self, tools: &[Tool]) -> Answer<InputRoot> {
        let mut sent = self.sent_tools.lock().await;
        let mut root = InputRoot::new();
        for Tool { on_worker, here } in tools {
            // A tool may have been replaced since an earlier runner sent it.
            let stamp = Stamp::of(here)?;
            if sent.get(here).is_none_or(|(sent_stamp, _)| *sent_stamp != stamp) {
                let bytes = Bytes::from_owner(map(here)?);
                let content = spawn_blocking(|| Content::new(bytes)).await?;
                self.upload(std::slice::from_ref(&content)).await?;
                sent.insert(here.clone(), (stamp, content));
            }
            root.add_tool(on_worker, sent[here].1.clone())?;
        }
        Ok(root)
    }

    /// Uploads all that the server lacks for an action, and gives the action's digest.
    async fn send(&self, action: &Action, tools: &[Tool], cache: &Cache) -> Answer<CasDigest> {
        let mut root = self.send_tools(tools).await?;
        let _turn = self.uploads.acquire().await;
        root.add_folder(TEMPORARY)?;
        for (name, input) in &action.inputs {
            let content = match input {
                Input::Text(text) => Content::new(text.to_string()),
                Input::Blob(blob) => self.content_of(*blob, cache).await?,
            };
            root.add_input(name, content)?;
        }
        let mut contents = Vec::new();
        let input_root = root.finish(&mut contents);
        let command = Content::of_message(&self.command(action));
        let action = Content::of_message(&api::Action {
            command_digest: Some(command.digest.into()),
            input_root_digest: Some(input_root.into()),
            platform: Some(self.platform.clone()),
            ..Default::default()
        });
        let digest = action.digest;
        contents.extend([command, action]);
        self.upload(&contents).await?;
        Ok(digest)
    }

    async fn content_of(&self, blob: Blob, cache: &Cache) -> Answer<Content> {
        let cache = cache.clone();
        let scratch = self.service.transfers.scratch.clone();
        spawn_blocking(move || Ok(Content::new(scratch.gather(cache.open(blob)?)?))).await?
    }

    async fn upload(&self, contents: &[Content]) -> Answer<()> {
        self.service.call(|exchange| self.cas.upload_missing(contents, exchange)).await
    }

    // Servers of API 2.0 and 2.1 read only the deprecated fields.
    #[expect(deprecated)]
    fn command(&self, action: &Action) -> api::Command {
        let mut arguments = with_runtime(RUNTIME_OF_ENV, ENV_ON_WORKER);
        arguments.push("-i".to_owned());
        arguments.extend(action.env.iter().map(|(name, value)| format!("{name}={value}")));
        // A worker without this name for its folder would give other bytes. So the program is started through it.
        arguments.extend(with_runtime(RUNTIME_OF_PROGRAM, &format!("{OWN_FOLDER}/{}", action.command[0])));
        arguments.extend_from_slice(&action.command[1..]);
        let mut outputs: Vec<_> = action.outputs.iter().filter(|name| *name != STDOUT).cloned().collect();
        outputs.sort();
        api::Command {
            arguments,
            output_files: outputs.clone(),
            output_paths: outputs,
            platform: Some(self.platform.clone()),
            ..Default::default()
        }
    }

    async fn download(&self, digest: Option<&api::Digest>) -> Answer<Bytes> {
        let digest = CasDigest::parse(digest)?;
        Ok(self.service.call(|exchange| self.cas.download(digest, exchange)).await?.bytes)
    }

    /// What a command printed. The form with a digest is preferred, since it can be verified.
    async fn printed(&self, digest: Option<&api::Digest>, inlined: &[u8]) -> Answer<String> {
        if digest.is_some_and(|digest| digest.size_bytes > LARGEST_TEXT as i64) {
            return Err(FaultKind::Rejected.because("a step printed too much to fetch"));
        }
        let bytes = if digest.is_some() { &*self.download(digest).await? } else { inlined };
        Ok(String::from_utf8_lossy(bytes).into_owned())
    }

    async fn output(&self, name: &str, result: &ActionResult, cache: &Cache) -> Answer<(String, Blob)> {
        let file = result.output_files.iter().find(|file| file.path == name);
        let file = file.ok_or_else(|| FaultKind::Damaged.because(format!("it gave a result without `{name}`")))?;
        let bytes = self.download(file.digest.as_ref()).await?;
        let cache = cache.clone();
        Ok((name.to_owned(), spawn_blocking(move || cache.put(&bytes)).await??))
    }

    /// Fetches the action's own outputs into the cache. Whatever else a result names is ignored.
    async fn receive(
        &self,
        action: &Action,
        result: &ActionResult,
        took: Duration,
        cache: &Cache,
    ) -> Answer<Execution> {
        let _turn = self.downloads.acquire().await;
        let has_succeeded = result.exit_code == 0;
        let names = action.outputs.iter().filter(|name| has_succeeded && *name != STDOUT);
        let files: Vec<_> = names.map(|name| self.output(name, result, cache)).collect();
        let stdout = self.printed(result.stdout_digest.as_ref(), &result.stdout_raw);
        let stderr = self.printed(result.stderr_digest.as_ref(), &result.stderr_raw);
        let (stdout, stderr, files) = try_join3(stdout, stderr, try_join_all(files)).await?;

        let code = u8::try_from(result.exit_code).unwrap_or(u8::MAX);
        let status = ExitStatus::from_raw(i32::from(code) << 8);
        let finished = Finished { status, stdout, stderr: action.without_noise(stderr), took, peak_memory: 0 };
        let mut outputs = BTreeMap::from_iter(files);
        if has_succeeded && action.outputs.iter().any(|name| name == STDOUT) {
            outputs.insert(STDOUT.to_owned(), cache.put([&*finished.stdout, &finished.stderr].concat().as_bytes())?);
        }
        Ok(Execution { finished, outputs, files_read: None })
    }
}
