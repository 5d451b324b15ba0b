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
mod time_traces;
mod toolkit;

use std::ffi::OsString;
use std::sync::Arc;

use command::Signals;
pub(crate) use environment::Environment;
pub(crate) use record::{Calls, Record};
pub(crate) use server::{End, Server, ServerSettings};
pub(crate) use shim::Shims;
pub(crate) use shipped::{Object, Shipped};
pub(crate) use time_traces::TraceKeeper;
pub(crate) use toolkit::{FetchedToolkit, ToolkitParts, ToolkitRequest, usual_components};

use crate::engine::Options;
use crate::error::Result;
use crate::event::Events;
use crate::fatbin::Depth;
use crate::launcher::Launcher;
use crate::process::Processes;
use crate::run::within_deadline;
use crate::toolchain::ToolchainStore;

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

/// Runs the command to its end. Gives its exit status unless the deadline stopped it, and what its calls of nvcc did.
pub(crate) async fn run(
    execution: &Execution,
    processes: &Arc<Processes>,
    events: &Events,
) -> Result<(Option<u8>, Record)> {
    let options = &execution.options;
    let launcher = Launcher::open(options, processes, events)?;
    let mut environment = Environment::default();
    // The store stays open to the end, so that nobody clears the toolchains meanwhile.
    let mut _toolchains = None;
    if let Some(request) = &execution.toolkit {
        let store = ToolchainStore::without_project(options.access, processes.clone(), events.clone());
        let fetch = async {
            let parts = ToolkitParts::of(request, &store).await?;
            parts.assemble(&store, options.access, launcher.machine()).await
        };
        environment.use_toolkit(&within_deadline(processes, fetch).await?)?;
        _toolchains = Some(store);
    }
    let has_nvcc = environment.find_nvcc().is_some();
    environment.lead_to_shims(&Shims::open()?)?;

    let settings = ServerSettings::new(options, execution.depth, execution.explain, events);
    let mut signals = Signals::catch()?;
    let server = Server::start(launcher, settings, events)?;
    environment.name_server(server.socket())?;
    let status = command::run(&execution.command, &environment, server.socket(), &mut signals, processes).await?;
    // A command may catch SIGTERM and exit with 0, although its work is not done.
    let status = (!processes.is_past_deadline()).then_some(status);
    let end = if status == Some(0) { End::Success } else { End::Failure };
    let mut record = signals.unless_caught(server.stop(end)).await?;
    record.has_nvcc = has_nvcc;
    Ok((status, record))
}
