//! Runs another build system's nvcc invocations, with the cache and the scheduler of cukiln's own builds.

use std::path::Path;
use std::sync::Arc;

use crate::engine::{Machine, Options};
use crate::error::{Error, Result};
use crate::event::Events;
pub use crate::nvcc::Invocation;
use crate::nvcc::{
    self, Call, CompileMode, Compiled, Compilers, Naming, NvccFlag, Recipe, TranslationUnit, UnitMaker, Way,
};
use crate::process::Processes;
use crate::run::{Graph, NodeContext, Runner};
use crate::util::{real_path, write_atomic, write_atomic_with};

/// What came of an invocation.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Outcome {
    /// nvcc's steps ran one by one, or came from the cache.
    Split(Exit),
    /// One whole nvcc call ran, or came from the cache.
    Whole(Exit),
    /// Nothing was done, for this reason. The caller must start the real nvcc.
    PassThrough(String),
}

/// How nvcc would have ended. With the status 0, its output and any dependency file have been written.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Exit {
    /// It is 0, or that of the compiler at which nvcc would have stopped.
    pub status: i32,
    /// What the compilers printed on stdout. The steps come in nvcc's order.
    pub stdout: String,
    /// What they printed on stderr, likewise.
    pub stderr: String,
}

/// Serves any number of invocations, also at once, within one budget of jobs and memory.
pub struct Launcher {
    machine: Machine,
    mode: CompileMode,
}

/// A call that is ready to be compiled.
struct Prepared {
    unit: Arc<TranslationUnit>,
    recipe: Option<Arc<Recipe>>,
}

/// Does one piece of work as the only node of a graph.
async fn run_node<T, F>(runner: &Arc<Runner>, work: impl FnOnce(NodeContext) -> F + Send + 'static) -> Result<Arc<T>>
where
    T: Send + Sync + 'static,
    F: Future<Output = Result<T>> + Send + 'static,
{
    let mut graph = Graph::new(runner);
    let node = graph.add("", 0.0, (), |context, ()| work(context));
    graph.run(false).await.require(node)
}

/// Discovers a call's compilers, and asks nvcc how it would compile it.
async fn prepare(runner: &Arc<Runner>, invocation: &Invocation, mut call: Call) -> Result<Prepared> {
    let programs = nvcc::find_programs_and_set_ccbin(runner, invocation, &mut call.flags).await?;
    // A library may hold one source twice. The flags or the object's path then tell the two apart.
    let output = programs.mounts.folder.join(&call.output);
    let scope = format!("{} {:?}", output.display(), NvccFlag::command_line(&call.flags));
    let module_id = nvcc::module_id(&scope, &call.source);
    let naming = Naming { label: call.source.clone(), owner: format!("`{}`", call.output), module_id };
    let compilers = Compilers::discover(runner, programs).await?;
    let unit = Arc::new(UnitMaker::new(&compilers).for_nvcc(&call, &Arc::default(), naming)?);
    if !unit.needs_recipe() {
        return Ok(Prepared { unit, recipe: None });
    }
    let owned = unit.clone();
    let recipe = run_node(runner, |context| async move { Recipe::from_dry_run(&context, &owned).await }).await?;
    Ok(Prepared { unit, recipe: Some(recipe) })
}

/// Why a call's files cannot simply be put in place, as when one is a device or its folder is missing.
fn unwritable_file(call: &Call, folder: &Path) -> Option<String> {
    let is_plain = |path: &&String| {
        let file = folder.join(path);
        let can_be_replaced = file.symlink_metadata().ok().is_none_or(|found| found.is_file());
        let is_source = real_path(&file).ok() == real_path(&folder.join(&call.source)).ok();
        *path != "-" && can_be_replaced && !is_source && file.parent().is_some_and(Path::is_dir)
    };
    let mut paths = [&call.output].into_iter().chain(call.dependency_file.as_ref().map(|file| &file.path));
    paths.find(|path| !is_plain(path)).map(|path| format!("`{path}` is no plain file that could be replaced"))
}

/// Writes a call's output and its dependency file, where nvcc would. Neither is ever left half written.
fn write_files(runner: &Runner, call: &Call, unit: &TranslationUnit, compiled: &Compiled) -> Result<()> {
    let mounts = &unit.compilers.mounts;
    if let Some(file) = &call.dependency_file {
        write_atomic(&mounts.folder.join(&file.path), file.text(&call.source, &compiled.transcript.headers))?;
    }
    let mut product = runner.cache.open(compiled.object)?;
    write_atomic_with(&mounts.folder.join(&call.output), |file| std::io::copy(&mut product, file))?;
    Ok(())
}

/// How nvcc ends when one of its compilers refuses the source. Any other failure stays an error.
fn exit_of_refusal(error: Error) -> Result<Exit> {
    let Some(refusal) = error.diagnostics.first().and_then(|first| first.refusal.clone()) else { return Err(error) };
    Ok(Exit { status: refusal.exit_status, stdout: refusal.stdout, stderr: refusal.stderr })
}

impl Launcher {
    /// Opens the cache. Only the options for the cache, jobs, memory, servers and shortcuts are used.
    pub fn open(options: &Options, processes: &Arc<Processes>, events: &Events) -> Result<Self> {
        Ok(Self { machine: Machine::open(options, processes, events)?, mode: options.compile_mode() })
    }

    /// Runs one invocation, on the files as they stand now. A compile error is an [`Exit`] with a failing status, and
    /// `Err` means that cukiln or this machine failed.
    pub async fn run(&self, invocation: &Invocation) -> Result<Outcome> {
        let call = match Call::read(invocation) {
            Ok(Call { way: Way::PassThrough(why), .. }) | Err(why) => return Ok(Outcome::PassThrough(why)),
            Ok(call) => call,
        };
        if let Some(why) = unwritable_file(&call, &invocation.folder) {
            return Ok(Outcome::PassThrough(why));
        }
        let runner = Runner::new(&self.machine.pool, self.machine.events.clone());
        let outcome = self.compile(&runner, invocation, &call).await;
        // A damaged file in the cache shows only when it is used. The second attempt verifies each one beforehand.
        if outcome.is_err() && runner.cache.is_wary() {
            return self.compile(&runner, invocation, &call).await;
        }
        outcome
    }

    async fn compile(&self, runner: &Arc<Runner>, invocation: &Invocation, call: &Call) -> Result<Outcome> {
        let Prepared { unit, recipe } = match prepare(runner, invocation, call.clone()).await {
            Ok(prepared) => prepared,
            // The real nvcc can run compilers that cukiln cannot, and has its own words for what is wrong.
            Err(error) => return Ok(Outcome::PassThrough(error.summary())),
        };
        let split_warnings = match recipe.as_deref() {
            Some(Recipe::Steps { warnings, .. }) if !self.mode.is_plain() => Some(warnings.clone()),
            _ => None,
        };

        let (owned, mode) = (unit.clone(), self.mode);
        let work = move |context| async move { nvcc::compile(&context, &owned, recipe.as_deref(), mode, 0).await };
        let exit = match run_node(runner, work).await {
            Ok(compiled) if compiled.transcript.reads_clock => {
                return Ok(Outcome::PassThrough("its source uses `__DATE__` or `__TIME__`".to_owned()));
            }
            Ok(compiled) => {
                write_files(runner, call, &unit, &compiled)?;
                let printed = &compiled.transcript;
                Exit { status: 0, stdout: printed.stdout.clone(), stderr: printed.stderr.clone() }
            }
            Err(error) => exit_of_refusal(error)?,
        };
        Ok(match split_warnings {
            Some(warnings) => Outcome::Split(Exit { stderr: warnings + &exit.stderr, ..exit }),
            None => Outcome::Whole(exit),
        })
    }

    /// Completes the uploads to remote caches, and brings the cache within its limit.
    pub async fn close(self) -> Result<()> {
        self.machine.finish().await
    }
}
