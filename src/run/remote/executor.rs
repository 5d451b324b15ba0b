//! Runs an action on a worker of a build farm. The action's tools travel with it as inputs.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bazel_remote_apis::build::bazel::remote::execution::v2::{self as api, ActionResult, ExecuteResponse};
use bazel_remote_apis::google::protobuf::Timestamp;
use bytes::Bytes;
use futures::future::{try_join, try_join_all, try_join3};
use memchr::memmem;
use tokio::sync::{Mutex, Semaphore};
use tokio::task::spawn_blocking;

use super::content::{CasDigest, Content, LARGEST_TEXT};
use super::fault::{Answer, FaultKind};
use super::grpc::{Cas, Compression, Connection, Download, Operations};
use super::header_tree::{HeaderTree, KnownHeaders, inner_path};
use super::input_root::InputRoot;
use super::loader::{Runtime, env_program};
use super::luggage::{Luggage, Tool};
use super::service::Service;
use crate::process::{Finished, Processes};
use crate::run::depfile::prerequisites;
use crate::run::executor::{Execution, FilesRead, Listed};
use crate::run::shipping::Headers;
use crate::run::{Action, Blob, Cache, Input, Reads, STDOUT, Stamp, TEMPORARY, take_search_path};
use crate::util::{locked, map, strings};

/// How many actions may send their inputs at once, and how many may fetch their outputs. It bounds the memory.
const TRANSFERS_AT_ONCE: usize = 16;
/// So many digests stay far below the size at which servers refuse a message.
const DIGESTS_PER_QUESTION: usize = 10_000;

/// A command that a server has answered for.
pub(in crate::run) struct RemoteExecution {
    pub execution: Execution,
    /// Whether the server had the result already.
    pub was_cached: bool,
}

/// What has come of offering an action to a server.
pub(in crate::run) enum Outcome {
    Ended(Box<RemoteExecution>),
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

/// An output that is now in the cache.
struct FetchedFile {
    name: String,
    blob: Blob,
    /// Whether it holds the value of the action's lazy define.
    has_define: bool,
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
    known_headers: Arc<KnownHeaders>,
    /// Like `sent_tools`, for sources and headers.
    sent_headers: Mutex<HashSet<CasDigest>>,
    /// The blobs that the server has given in this command, by its names for them.
    blobs_there: std::sync::Mutex<HashMap<Blob, CasDigest>>,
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

/// Whether gcc or its assembler failed for want of a file that no scan has listed, which is no fault of the server.
fn lacked_a_file(stderr: &str) -> bool {
    stderr.lines().any(|line| {
        let lacks_header = line.contains("fatal error: ") && line.ends_with(": No such file or directory");
        let lacks_data = ["Error: file not found", "Error: can't open"].iter().any(|sign| line.contains(sign));
        lacks_header && !line.contains("cannot execute") || lacks_data
    })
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
            known_headers: Arc::default(),
            sent_headers: Mutex::default(),
            blobs_there: std::sync::Mutex::default(),
            uploads: Semaphore::new(TRANSFERS_AT_ONCE),
            downloads: Semaphore::new(TRANSFERS_AT_ONCE),
            has_cancelled: false.into(),
        }
    }

    pub fn is_given_up(&self) -> bool {
        self.service.is_given_up()
    }

    /// Runs an action with what was [packed](Self::pack) for it.
    pub async fn execute(&self, action: &Action, luggage: &Luggage, cache: &Cache) -> Outcome {
        let twice = async {
            let answer = match self.attempt(action, luggage, cache, Attempt::First).await {
                Err(fault) if fault.is_loss() || matches!(fault.kind, FaultKind::Transient | FaultKind::Busy) => {
                    self.attempt(action, luggage, cache, Attempt::Second).await
                }
                answer => answer,
            };
            match answer {
                Err(fault) if fault.kind == FaultKind::Postponed => Ok(Outcome::Postponed),
                answer => answer,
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

    async fn attempt(&self, action: &Action, luggage: &Luggage, cache: &Cache, attempt: Attempt) -> Answer<Outcome> {
        let capabilities = match self.cas.connection.known_capabilities() {
            // As a call, it would count as a sign that the server lives.
            Some(known) => known,
            None => self.service.call(|_| self.cas.connection.capabilities()).await?,
        };
        if !capabilities.executes {
            return Err(FaultKind::Unusable.because("it runs no actions, or none with SHA-256 digests"));
        }
        let digest = self.send(action, luggage, cache, attempt).await?;
        let skip_cache_lookup = attempt == Attempt::Second;
        let start = Instant::now();
        let ExecuteResponse { result, cached_result, .. } =
            self.operations.execute(&self.service, digest, skip_cache_lookup).await?;
        let waited = start.elapsed();
        let result = result.ok_or_else(|| FaultKind::Damaged.because("it gave no result"))?;
        // A worker's clock may be anything.
        let took = time_taken(&result).map_or(waited, |took| took.min(waited));
        let Some(execution) = self.receive(action, luggage, &result, took, cache).await? else {
            tracing::debug!("gcc has looked for other files on a worker than its scan did, and runs here");
            return Ok(Outcome::Declined);
        };
        Ok(Outcome::Ended(Box::new(RemoteExecution { execution, was_cached: cached_result })))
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

    /// Gathers what an action needs on a worker, with the `headers` of one that sees the project.
    ///
    /// It is `None` if the action cannot travel.
    pub async fn pack(&self, action: &Action, headers: Option<Arc<Headers>>) -> Option<Luggage> {
        let mut runtimes = Vec::new();
        for program in Luggage::programs(action) {
            runtimes.push(self.runtime_of(action.mounts.real(program)).await?);
        }
        let tools = Luggage::tools(action, self.runtime_of(env_program().to_owned()).await?, runtimes);
        let Some((headers, shipping)) = headers.zip(action.shipping.as_ref()) else {
            return Some(Luggage { tools, tree: None });
        };
        let (is_own_scan, mounts, known) = (shipping.is_own_scan, action.mounts.clone(), self.known_headers.clone());
        let gather = move || HeaderTree::gather(&headers, is_own_scan, &mounts, &known);
        let gathered = self.service.attend(async { Ok(spawn_blocking(gather).await??) }).await?;
        let tree = gathered.inspect_err(|why| tracing::debug!(why, "a step of gcc's stays here")).ok()?;
        Some(Luggage { tools, tree: Some(tree) })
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

    /// Adds headers to an input root. At a first attempt, those that the server has had in this command count as there.
    async fn send_headers(&self, tree: &HeaderTree, root: &mut InputRoot, attempt: Attempt) -> Answer<()> {
        for folder in &tree.folders {
            root.add_folder(folder)?;
        }
        for (path, header) in &tree.files {
            root.add_known_input(path, header.content.digest)?;
        }
        let mut sent = self.sent_headers.lock().await;
        let contents = tree.files.values().map(|header| &header.content);
        let unsent = contents.filter(|content| attempt == Attempt::Second || !sent.contains(&content.digest));
        let unsent: Vec<_> = unsent.cloned().collect();
        for part in unsent.chunks(DIGESTS_PER_QUESTION) {
            self.upload(part).await?;
            sent.extend(part.iter().map(|content| content.digest));
        }
        Ok(())
    }

    /// Uploads all that the server lacks for an action, and gives the action's digest.
    async fn send(&self, action: &Action, luggage: &Luggage, cache: &Cache, attempt: Attempt) -> Answer<CasDigest> {
        let mut root = self.send_tools(&luggage.tools).await?;
        if let Some(tree) = &luggage.tree {
            self.send_headers(tree, &mut root, attempt).await?;
        }
        let _turn = self.uploads.acquire().await;
        root.add_folder(TEMPORARY)?;
        for (name, input) in &action.inputs {
            match input {
                Input::Text(text) => root.add_input(name, Content::new(text.to_string()))?,
                Input::Blob(blob) => {
                    let known = locked(&self.blobs_there).get(blob).copied();
                    if let Some(digest) = known.filter(|_| attempt == Attempt::First) {
                        root.add_known_input(name, digest)?;
                    } else {
                        root.add_input(name, self.content_of(*blob, cache).await?)?;
                    }
                }
            }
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
        let sent = self.service.call(|exchange| self.cas.upload_missing(contents, exchange)).await;
        // All patience with a busy server is spent by now, as on a quota, so a second attempt would only wait as long.
        sent.map_err(
            |fault| if fault.kind == FaultKind::Busy { FaultKind::Rejected.because(fault.message) } else { fault },
        )
    }

    // Servers of API 2.0 and 2.1 read only the deprecated fields.
    #[expect(deprecated)]
    fn command(&self, action: &Action) -> api::Command {
        let files = action.outputs.iter().map(String::as_str).filter(|name| *name != STDOUT);
        let depfiles = action.reads.iter().flat_map(|reads| [reads.depfile, reads.assembler_depfile]).flatten();
        let mut outputs = strings(files);
        outputs.extend(depfiles.map(String::from));
        outputs.sort();
        api::Command {
            arguments: Luggage::command_line(action),
            output_files: outputs.clone(),
            output_paths: outputs,
            platform: Some(self.platform.clone()),
            ..Default::default()
        }
    }

    async fn download(&self, digest: Option<&api::Digest>) -> Answer<Download> {
        let digest = CasDigest::parse(digest)?;
        self.service.call(|exchange| self.cas.download(digest, exchange)).await
    }

    /// What a command printed. The form with a digest is preferred, since it can be verified.
    async fn printed(&self, digest: Option<&api::Digest>, inlined: &[u8]) -> Answer<String> {
        if digest.is_some_and(|digest| digest.size_bytes > LARGEST_TEXT as i64) {
            return Err(FaultKind::Rejected.because("a step printed too much to fetch"));
        }
        let bytes = if digest.is_some() { &*self.download(digest).await?.content.bytes } else { inlined };
        Ok(String::from_utf8_lossy(bytes).into_owned())
    }

    async fn download_file(&self, name: &str, result: &ActionResult) -> Answer<Download> {
        let file = result.output_files.iter().find(|file| file.path == name);
        let file = file.ok_or_else(|| FaultKind::Damaged.because(format!("it gave a result without `{name}`")))?;
        self.download(file.digest.as_ref()).await
    }

    async fn output(&self, action: &Action, name: &str, result: &ActionResult, cache: &Cache) -> Answer<FetchedFile> {
        let Download { content: Content { digest, bytes }, as_zstd } = self.download_file(name, result).await?;
        let (name, cache, define) = (name.to_owned(), cache.clone(), action.lazy_define().cloned());
        let store = move || {
            let has_define = define.is_some_and(|define| memmem::find(&bytes, define.value.as_bytes()).is_some());
            let blob = match as_zstd {
                Some(compressed) => cache.put_compressed(Blob::of(&bytes), &compressed)?,
                None => cache.put(&bytes)?,
            };
            Answer::Ok(FetchedFile { name, blob, has_define })
        };
        let file = spawn_blocking(store).await??;
        locked(&self.blobs_there).insert(file.blob, digest);
        Ok(file)
    }

    /// What the depfiles of a command that has succeeded list.
    async fn listed(&self, reads: &Reads, result: &ActionResult) -> Answer<Listed> {
        let listed = |depfile: Option<&'static str>| async move {
            let Some(name) = depfile else { return Answer::Ok(Vec::new()) };
            Ok(prerequisites(&String::from_utf8_lossy(&self.download_file(name, result).await?.content.bytes)))
        };
        let (by_preprocessor, by_assembler) = try_join(listed(reads.depfile), listed(reads.assembler_depfile)).await?;
        Ok(Listed { by_preprocessor, by_assembler })
    }

    /// Fetches the action's own outputs into the cache. Whatever else a result names is ignored.
    ///
    /// It gives `None` for a step of gcc's that has not met the same files on the worker as it would here.
    async fn receive(
        &self,
        action: &Action,
        luggage: &Luggage,
        result: &ActionResult,
        took: Duration,
        cache: &Cache,
    ) -> Answer<Option<Execution>> {
        let _turn = self.downloads.acquire().await;
        let has_succeeded = result.exit_code == 0;
        let names = action.outputs.iter().filter(|name| has_succeeded && *name != STDOUT);
        let files: Vec<_> = names.map(|name| self.output(action, name, result, cache)).collect();
        let stdout = self.printed(result.stdout_digest.as_ref(), &result.stdout_raw);
        let stderr = self.printed(result.stderr_digest.as_ref(), &result.stderr_raw);
        let (stdout, stderr, files) = try_join3(stdout, stderr, try_join_all(files)).await?;

        let mut stderr = action.without_noise(stderr);
        let mut files_read = None;
        if let Some((reads, tree)) = action.reads.as_deref().zip(luggage.tree.as_ref()) {
            let search = take_search_path(&mut stderr);
            if has_succeeded {
                let listed = self.listed(reads, result).await?;
                // A worker may have files of its own, which `.incbin` could name.
                let has_stayed_inside = listed.by_assembler.iter().all(|path| inner_path(path).is_some());
                let (inputs, paths) = listed.into_inputs_and_paths(action, reads);
                let output_has_define = files.iter().any(|file| file.has_define);
                let read = FilesRead { paths, inputs, search, start: tree.start(), output_has_define };
                if !has_stayed_inside || !tree.covers(&read) {
                    return Ok(None);
                }
                files_read = Some(read);
            } else if lacked_a_file(&stderr) {
                return Ok(None);
            }
        }

        let code = u8::try_from(result.exit_code).unwrap_or(u8::MAX);
        let status = ExitStatus::from_raw(i32::from(code) << 8);
        let finished = Finished { status, stdout, stderr, took, peak_memory: 0 };
        let mut outputs: BTreeMap<_, _> = files.into_iter().map(|file| (file.name, file.blob)).collect();
        if has_succeeded && action.outputs.iter().any(|name| name == STDOUT) {
            outputs.insert(STDOUT.to_owned(), cache.put([&*finished.stdout, &finished.stderr].concat().as_bytes())?);
        }
        Ok(Some(Execution { finished, outputs, files_read }))
    }
}
