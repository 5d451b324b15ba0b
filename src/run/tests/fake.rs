//! A runner whose commands are made up, and whose store is in memory.

use std::collections::BTreeMap;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::{Semaphore, watch};

use crate::error::Result;
use crate::event::{Event, Events, Label};
use crate::process::Finished;
use crate::run::executor::{Execution, Executor};
use crate::run::store::MemoryStore;
use crate::run::{Action, Cache, Cost, Graph, Input, Limits, Node, Output, Pool, Portability, Remote, Runner, Step};
use crate::util::{locked, strings};

pub const OUT: &str = "out";
pub const KILLED: i32 = libc::SIGKILL;
pub const REFUSED: i32 = 1 << 8;

/// Runs a command `fake NAME` by giving its name and its inputs, with `#` comments cut off, as the output [`OUT`].
#[derive(Default)]
pub struct FakeExecutor {
    started: watch::Sender<Vec<String>>,
    /// By name, the wait statuses that a command ends with before it succeeds.
    failures: Mutex<BTreeMap<String, Vec<i32>>>,
    /// By name, the commands that do not end until they are released.
    held: Mutex<BTreeMap<String, Arc<Semaphore>>>,
}

impl FakeExecutor {
    /// The names of the commands, in the order in which they started.
    pub fn started(&self) -> String {
        self.started.borrow().join(" ")
    }

    pub async fn wait_for_start(&self, name: &str) {
        self.started.subscribe().wait_for(|names| names.iter().any(|started| started == name)).await.unwrap();
    }

    pub fn fail(&self, name: &str, statuses: &[i32]) {
        locked(&self.failures).insert(name.to_owned(), statuses.iter().rev().copied().collect());
    }

    pub fn hold(&self, name: &str) {
        locked(&self.held).insert(name.to_owned(), Arc::new(Semaphore::new(0)));
    }

    pub fn release(&self, name: &str) {
        locked(&self.held)[name].close();
    }
}

fn output_text(action: &Action, cache: &Cache) -> Result<String> {
    let mut text = action.command[1].clone();
    for (_, input) in &action.inputs {
        let content = match input {
            Input::Text(text) => text.to_string(),
            Input::Blob(blob) => cache.text(*blob)?,
        };
        text += &format!("({})", content.split('#').next().unwrap());
    }
    Ok(text)
}

impl Executor for FakeExecutor {
    fn execute(&self, _: &'static str, action: Action, cache: Cache) -> BoxFuture<'static, Result<Execution>> {
        let name = &action.command[1];
        self.started.send_modify(|names| names.push(name.clone()));
        let status = locked(&self.failures).get_mut(name).and_then(Vec::pop).unwrap_or(0);
        let hold = locked(&self.held).get(name).cloned();
        let run = async move {
            if let Some(hold) = hold {
                hold.acquire().await.unwrap_err();
            }
            let mut outputs = BTreeMap::new();
            if status == 0 {
                outputs.insert(OUT.to_owned(), cache.put(output_text(&action, &cache)?.as_bytes())?);
            }
            let finished = Finished {
                status: ExitStatus::from_raw(status),
                stdout: String::new(),
                stderr: if status == REFUSED { "a.cu(1): error: no".to_owned() } else { String::new() },
                took: Duration::from_secs(1),
                peak_memory: 10,
            };
            Ok(Execution { finished, outputs, files_read: None })
        };
        run.boxed()
    }

    fn location(&self) -> String {
        "nowhere".to_owned()
    }
}

/// One build.
pub struct Build {
    pub runner: Arc<Runner>,
    pub executor: Arc<FakeExecutor>,
    pub store: Arc<MemoryStore>,
    pub events: Arc<Mutex<Vec<Event>>>,
}

impl Build {
    pub fn with_jobs(jobs: usize) -> Self {
        Self::on(Arc::default(), Remote::default(), jobs)
    }

    /// A later build with the same store.
    pub fn again(&self) -> Self {
        Self::on(self.store.clone(), Remote::default(), 1)
    }

    pub fn on(store: Arc<MemoryStore>, remote: Remote, jobs: usize) -> Self {
        let executor = Arc::new(FakeExecutor::default());
        let events = Arc::new(Mutex::new(Vec::new()));
        let log = events.clone();
        let sink: Events = Arc::new(move |event| locked(&log).push(event));
        let limits = Limits { jobs, memory: 1 << 40 };
        let pool = Pool::new(Cache::new(store.clone()), executor.clone(), remote, limits, "/nonexistent".into());
        let runner = Runner::new(&pool, sink);
        Self { runner, executor, store, events }
    }

    pub fn graph(&self) -> Graph {
        Graph::new(&self.runner)
    }

    /// Runs one step, and gives its output.
    pub async fn run(&self, step: Step) -> Result<String> {
        self.text(&self.runner.run_now(step).await?)
    }

    pub fn text(&self, output: &Output) -> Result<String> {
        self.runner.cache.text(output.file(OUT)?)
    }
}

/// The step that runs `fake NAME`, and is expected to take `seconds`.
pub fn step(name: &str, seconds: f32) -> Step {
    let mut action = Action::new(&Arc::default(), strings(["fake", name]), &[OUT]);
    action.tools.clear();
    Step {
        label: Label { kind: "fake", group: "variant".to_owned(), subject: name.to_owned() },
        description: name.to_owned(),
        cost: Cost { seconds, ..Cost::SMALL },
        portability: Portability::Outputs,
        action,
    }
}

/// Adds a node that runs a step on the outputs of other nodes.
pub fn add(graph: &mut Graph, mut step: Step, inputs: &[Node<Output>]) -> Node<Output> {
    graph.add("variant", step.cost.seconds, inputs.to_vec(), |context, inputs| async move {
        for (index, input) in inputs.iter().enumerate() {
            step = step.with_input(&index.to_string(), input.file(OUT)?);
        }
        context.run(step).await
    })
}
