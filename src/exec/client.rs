//! One call of nvcc that has reached cukiln. It goes to the server of `cukiln exec`, or else is done in this process.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use rustix::process::{Signal, set_parent_process_death_signal};

use super::command::shell_status;
use super::environment::Environment;
use super::protocol::{Connection, Ended, Request, SOCKET, outer_socket};
use super::shim::Shim;
use crate::digest::Digest;
use crate::engine::Options;
use crate::error::{Diagnostic, Error, Result};
use crate::event::{Event, Events};
use crate::launcher::{Exit, Invocation, Launcher, Outcome};
use crate::process::Processes;

/// The variable that marks a call which is being passed through, so that one which comes back is not passed on for ever.
const PASSED: &str = "CUKILN_PASSED_CALL";

/// Whether cukiln's first argument names nvcc, and not one of its commands.
pub(crate) fn is_compiler(word: &OsStr) -> bool {
    Path::new(word).file_name().is_some_and(|name| name.as_bytes().starts_with(b"nvcc"))
}

/// A start of the real nvcc, with its words as they were given.
pub(crate) struct NvccCall {
    program: PathBuf,
    arguments: Vec<OsString>,
}

impl NvccCall {
    /// A shim is replaced by its real toolkit, in the arguments too. So `__FILE__` in a header is what it was without.
    pub fn new(program: &OsStr, arguments: Vec<OsString>) -> Result<Self> {
        let found = if program == "nvcc" { Environment::default().find_nvcc() } else { which::which(program).ok() };
        let Some(program) = found else {
            let help = "install a CUDA toolkit, or run the build under `cukiln exec --cuda VERSION`";
            return Err(Diagnostic::new(format!("there is no program `{}`", program.display())).help(help).input());
        };
        let Some(shim) = Shim::of_program(&program) else { return Ok(Self { program, arguments }) };
        if shim.is_of_system() {
            return Ok(Self { program: shim.real_nvcc, arguments });
        }
        let (own, real) = (shim.home.to_string_lossy(), shim.real_home().to_string_lossy());
        let in_real_toolkit =
            |word: OsString| word.to_str().map(|text| text.replace(&*own, &real).into()).unwrap_or(word);
        let arguments = arguments.into_iter().map(in_real_toolkit).collect();
        Ok(Self { arguments, program: shim.real_nvcc })
    }

    /// The launcher passes a call through if it meets a byte that had to be replaced here.
    fn invocation(&self) -> Result<Invocation> {
        let text = |word: &OsStr| word.to_string_lossy().into_owned();
        Ok(Invocation {
            program: text(self.program.as_os_str()),
            folder: text(std::env::current_dir()?.as_os_str()).into(),
            arguments: self.arguments.iter().map(|word| text(word)).collect(),
            environment: std::env::vars_os().map(|(name, value)| (text(&name), text(&value))).collect(),
        })
    }

    /// The real nvcc. It may be a wrapper, such as ccache's, that looks for another on `PATH`, and must find no shim.
    fn real_nvcc(&self) -> Result<Command> {
        let mark = Digest::of(format!("{:?}{:?}", self.program, self.arguments)).to_string();
        if std::env::var(PASSED).is_ok_and(|earlier| earlier == mark) {
            let message = format!("`{}` starts cukiln again, and is no real nvcc", self.program.display());
            return Err(Diagnostic::new(message).help("give cukiln the path of the real one").input());
        }
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).env(PASSED, mark).env_remove(SOCKET);
        if let Some(path) = std::env::var_os("PATH") {
            let others = std::env::split_paths(&path).filter(|folder| Shim::of_program(&folder.join("nvcc")).is_none());
            command.env("PATH", std::env::join_paths(others).unwrap_or_else(|_| path.clone()));
        }
        Ok(command)
    }

    fn cannot_start(&self, error: std::io::Error) -> Error {
        Diagnostic::new(format!("cannot start `{}`: {error}", self.program.display())).failed()
    }

    /// Runs the real nvcc while the server keeps its place.
    async fn pass_through(&self, server: Connection) -> Result<Exit> {
        let mut command = self.real_nvcc()?;
        // SAFETY: it makes one system call, and touches no memory.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::TERM))?)) };
        let status = command.status().map_err(|error| self.cannot_start(error))?;
        server.report_end(&Ended { has_succeeded: status.success() }).await;
        Ok(Exit { status: shell_status(status).into(), ..Exit::default() })
    }

    /// Does the call. Outside `cukiln exec` it goes by the options that `options` gives.
    ///
    /// It does not return if this process becomes the real nvcc.
    pub async fn run(
        &self,
        options: impl FnOnce() -> Result<Options>,
        processes: &Arc<Processes>,
        events: &Events,
    ) -> Result<Exit> {
        let request = Request { invocation: self.invocation()?, mode: None };
        if let Some(socket) = outer_socket()
            && let Ok((server, answer)) = Connection::ask(&socket, &request).await
        {
            return match answer.outcome {
                Outcome::Split(exit) | Outcome::Whole(exit) => Ok(exit),
                Outcome::PassThrough(_) => self.pass_through(server).await,
            };
        }
        match compile_alone(&request.invocation, &options()?, processes, events).await {
            Ok(Outcome::Split(exit) | Outcome::Whole(exit)) => return Ok(exit),
            Ok(Outcome::PassThrough(_)) => {}
            Err(error) => events(Event::Warning(Launcher::warning_of_fault(&error))),
        }
        tokio::task::block_in_place(|| processes.stop());
        Err(self.cannot_start(self.real_nvcc()?.exec()))
    }
}

/// Opens the cache for one invocation.
async fn compile_alone(
    invocation: &Invocation,
    options: &Options,
    processes: &Arc<Processes>,
    events: &Events,
) -> Result<Outcome> {
    if let Some(why) = Launcher::obstacle(invocation) {
        return Ok(Outcome::PassThrough(why));
    }
    let launcher = Launcher::open(options, processes, events)?;
    let outcome = launcher.run(invocation).await?;
    launcher.close().await?;
    Ok(outcome)
}
