//! Runs another build system's nvcc invocations, with the cache and the scheduler of cukiln's own builds.

mod gcc_call;
mod module_id;
mod prepare;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) use gcc_call::unit_of_gcc;
pub(crate) use prepare::is_probe;
use serde::{Deserialize, Serialize};

use crate::engine::{Machine, Options, seconds_in_heavy_headers};
use crate::error::{Diagnostic, Error, Result};
use crate::event::Events;
pub use crate::nvcc::Invocation;
use crate::nvcc::{self, Call, CompileMode, Compiled, Recipe, Reuse, TranslationUnit};
use crate::process::Processes;
use crate::run::{Count, Permit, Runner, Tally, TimedStep, Transferred, run_node};
use crate::util::{write_atomic, write_atomic_with};

/// What came of an invocation.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Outcome {
    /// nvcc's steps ran one by one, or came from the cache.
    Split(Exit),
    /// One whole nvcc call ran, or came from the cache.
    Whole(Exit),
    /// Nothing was done, for this reason. The caller must start the real nvcc.
    PassThrough(String),
}

impl Outcome {
    /// A call that fails with an error of cukiln's own.
    pub(crate) fn failure(error: &Error) -> Self {
        Self::Split(Exit { status: 1, stdout: String::new(), stderr: format!("{error}\n") })
    }
}

/// How nvcc would have ended. With the status 0, its output and any dependency file have been written.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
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

/// What one invocation took.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Effort {
    /// By kind of step.
    pub steps: BTreeMap<String, Count>,
    pub seconds_saved: f32,
    pub seconds_run: f32,
    pub seconds_in_heavy_headers: f32,
    pub reuse: Option<Reuse>,
    pub verified: usize,
    /// Why it was one whole call, if it was.
    pub why_whole: Option<String>,
    #[serde(skip)]
    pub critical_path: Vec<TimedStep>,
}

/// Why a unit with this recipe is not split.
fn why_whole(recipe: Option<&Recipe>, mode: CompileMode) -> Option<String> {
    match recipe {
        None => Some("only a CUDA source's compile to an object can be split, and only without `-flto`".to_owned()),
        Some(_) if mode.is_plain() => Some("`--plain` asks for that".to_owned()),
        Some(Recipe::NotUnderstood(what)) => Some(format!("cukiln does not understand {what}")),
        Some(Recipe::Steps { .. }) => None,
    }
}

/// The unit that the launcher would compile for an invocation. It is `None` for one that would be passed through.
pub(crate) async fn unit_of(runner: &Arc<Runner>, invocation: &Invocation) -> Option<TranslationUnit> {
    prepare::unit(runner, invocation, prepare::read_call(invocation).ok()?).await.ok()
}

/// A call's unit, and how nvcc would compile it.
async fn prepare(
    runner: &Arc<Runner>,
    invocation: &Invocation,
    call: &Call,
) -> Result<(Arc<TranslationUnit>, Option<Arc<Recipe>>)> {
    let unit = Arc::new(prepare::unit(runner, invocation, call.clone()).await?);
    let recipe = Recipe::of_unit(runner, &unit).await?;
    Ok((unit, recipe))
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

/// Compiles a call and writes its files. It notes in `effort` what only the compile can tell.
async fn compile(
    runner: &Arc<Runner>,
    invocation: &Invocation,
    call: &Call,
    mode: CompileMode,
    effort: &mut Effort,
) -> Result<Outcome> {
    let (unit, recipe) = match prepare(runner, invocation, call).await {
        Ok(prepared) => prepared,
        // The real nvcc can run compilers that cukiln cannot, and has its own words for what is wrong.
        Err(error) => return Ok(Outcome::PassThrough(error.summary())),
    };
    effort.why_whole = why_whole(recipe.as_deref(), mode);

    let (owned_unit, owned_recipe) = (unit.clone(), recipe.clone());
    let work =
        move |context| async move { nvcc::compile(&context, &owned_unit, owned_recipe.as_deref(), mode, 0).await };
    let exit = match run_node(runner, work).await {
        Ok(compiled) if compiled.transcript.reads_clock => {
            return Ok(Outcome::PassThrough("its source uses `__DATE__` or `__TIME__`".to_owned()));
        }
        Ok(compiled) => {
            write_files(runner, call, &unit, &compiled)?;
            effort.seconds_run = compiled.seconds_run;
            effort.seconds_in_heavy_headers = seconds_in_heavy_headers(&compiled, runner);
            // A cached compile only remembers the shortcuts of an earlier one.
            if compiled.seconds_run > 0.0 {
                effort.reuse = compiled.shortcuts.reuse.clone();
            }
            effort.verified = compiled.shortcuts.verified;
            let printed = &compiled.transcript;
            Exit { status: 0, stdout: printed.stdout.clone(), stderr: printed.stderr.clone() }
        }
        Err(error) => exit_of_refusal(error)?,
    };
    Ok(match recipe.as_deref() {
        Some(Recipe::Steps { warnings, .. }) if !mode.is_plain() => {
            Outcome::Split(Exit { stderr: warnings.clone() + &exit.stderr, ..exit })
        }
        _ => Outcome::Whole(exit),
    })
}

impl Launcher {
    /// Opens the cache. Only the options for the cache, jobs, memory, servers and shortcuts are used.
    pub fn open(options: &Options, processes: &Arc<Processes>, events: &Events) -> Result<Self> {
        Ok(Self { machine: Machine::open(options, processes, events)?, mode: options.compile_mode() })
    }

    /// Runs one invocation, on the files as they stand now. A compile error is an [`Exit`] with a failing status, and
    /// `Err` means that cukiln or this machine failed.
    pub async fn run(&self, invocation: &Invocation) -> Result<Outcome> {
        self.run_in_mode(invocation, self.mode).await.0
    }

    /// Like [`Self::run`], with other shortcuts than those of its options. It also says what the invocation took.
    pub(crate) async fn run_in_mode(&self, invocation: &Invocation, mode: CompileMode) -> (Result<Outcome>, Effort) {
        let mut effort = Effort::default();
        let call = match prepare::read_call(invocation) {
            Ok(call) => call,
            Err(why) => return (Ok(Outcome::PassThrough(why)), effort),
        };
        let runner = Runner::new(&self.machine.pool, self.machine.events.clone());
        let mut outcome = compile(&runner, invocation, &call, mode, &mut effort).await;
        // A damaged file in the cache shows only when it is used. The second attempt verifies each one beforehand.
        if outcome.is_err() && runner.cache.is_wary() {
            outcome = compile(&runner, invocation, &call, mode, &mut effort).await;
        }
        let Tally { steps, seconds_saved } = runner.tally_with_commands();
        let critical_path = runner.critical_path();
        // The caller need not wait while the lists of thousands of headers are freed.
        tokio::task::spawn_blocking(move || drop(runner));
        (outcome, Effort { steps, seconds_saved, critical_path, ..effort })
    }

    /// Why an invocation would be passed through, if its command line alone shows that.
    pub(crate) fn obstacle(invocation: &Invocation) -> Option<String> {
        prepare::read_call(invocation).err()
    }

    /// What to say when an error of [`Self::run`] sends a call to the real nvcc.
    pub(crate) fn warning_of_fault(error: &Error) -> Diagnostic {
        Diagnostic::new("cukiln could not compile a source, and leaves it to the real nvcc").detail(error.to_string())
    }

    /// Waits for a place in the budget, for a compile that the real nvcc does.
    pub(crate) async fn make_room_for_nvcc(&self, invocation: &Invocation) -> Result<Permit> {
        self.machine.pool.reserve(nvcc::WHOLE_CALL_MEMORY * nvcc::passes_at_once(invocation) as u64).await
    }

    pub(crate) fn machine(&self) -> &Machine {
        &self.machine
    }

    /// Like [`Self::close`], for a launcher that is shared. It gives the bytes that remote servers gave and got.
    pub(crate) async fn finish(&self) -> Result<Transferred> {
        // The other steps of a call that has failed, or whose caller has gone, may still be running.
        if self.machine.pool.is_idle() {
            self.machine.finish().await?;
        } else {
            self.machine.abandon().await?;
        }
        Ok(self.machine.remote.transferred())
    }

    /// Completes the uploads to remote caches, and brings the cache within its limit.
    pub async fn close(self) -> Result<()> {
        self.finish().await.map(drop)
    }
}
