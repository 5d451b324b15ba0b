//! Runs another build system's command, with cukiln as its nvcc.
//!
//! ```text
//! the command ─► a shim named nvcc ─► the client ─► socket ─► the server, in `cukiln exec` ─► launcher
//! ```

pub(crate) mod client;
mod command;
mod environment;
mod layout;
mod protocol;
mod record;
mod server;
mod shim;
mod shipped;
mod toolkit;

use std::ffi::OsString;
use std::sync::Arc;

use command::Signals;
use environment::Environment;
pub(crate) use record::{Calls, Record};
use server::{End, Server, ServerSettings};
use shim::Shims;
pub(crate) use shipped::{Object, Shipped};
pub(crate) use toolkit::ToolkitRequest;

use crate::engine::Options;
use crate::error::Result;
use crate::event::{Event, Events};
use crate::fatbin::Depth;
use crate::launcher::Launcher;
use crate::process::Processes;

/// What `cukiln exec` is asked for.
pub(crate) struct Execution {
    /// A program and its arguments.
    pub command: Vec<OsString>,
    pub options: Options,
    /// The toolkit to fetch, in place of the installed one.
    pub toolkit: Option<ToolkitRequest>,
    /// How far each object is read.
    pub depth: Depth,
    /// Whether to say of each call why it was not split.
    pub explain: bool,
}

/// Runs the command to its end. Gives its exit status, and what its calls of nvcc did.
pub(crate) async fn run(execution: &Execution, processes: &Arc<Processes>, events: &Events) -> Result<(u8, Record)> {
    let options = &execution.options;
    let launcher = Launcher::open(options, processes, events)?;
    let mut environment = Environment::default();
    // The store stays open to the end, so that nobody clears the toolchains meanwhile.
    let mut _toolchains = None;
    if let Some(request) = &execution.toolkit {
        let fetched = toolkit::fetch(request, options.access, launcher.machine()).await?;
        environment.use_toolkit(&fetched)?;
        _toolchains = Some(fetched);
    }
    if environment.find_nvcc().is_none() {
        events(Event::Note("there is no nvcc on PATH or in CUDA_HOME; `--cuda VERSION` fetches one".to_owned()));
    }
    environment.lead_to_shims(&Shims::open()?)?;

    let outer = protocol::outer_socket();
    if outer.is_some() && (options.jobs.is_some() || options.memory.is_some()) {
        let note = "an outer `cukiln exec` runs the steps, so its `--jobs` and `--memory` hold";
        events(Event::Note(note.to_owned()));
    }
    let mut signals = Signals::catch()?;
    let settings =
        ServerSettings { outer, mode: options.compile_mode(), depth: execution.depth, explain: execution.explain };
    let server = Server::start(launcher, settings, events)?;
    environment.name_server(server.socket())?;
    let status = command::run(&execution.command, &environment, server.socket(), &mut signals).await?;
    Ok((status, signals.unless_caught(server.stop(if status == 0 { End::Success } else { End::Failure })).await?))
}
