//! The files that travel with an action, and the command line that starts it from them on a worker that has no others.

use std::path::PathBuf;

use super::header_tree::HeaderTree;
use super::loader::{Runtime, env_program};
use crate::run::{Action, OWN_FOLDER};
use crate::util::strings;

/// Gives a program exactly the action's environment. Workers add to it, and bubblewrap replaces `PWD`.
const ENV_ON_WORKER: &str = ".cukiln/runtime/env";
/// The folders in which a worker finds the loader and the libraries of `env`, and of the action's programs.
const RUNTIME_OF_ENV: &str = ".cukiln/runtime/of-env";
const RUNTIME_OF_PROGRAM: &str = ".cukiln/runtime/of-program";
const LOADER: &str = "loader";

/// A program, or a file that one needs.
pub(super) struct Tool {
    pub on_worker: String,
    pub here: PathBuf,
}

/// What an action needs on a worker beside its inputs.
pub(in crate::run) struct Luggage {
    pub(super) tools: Vec<Tool>,
    /// Only a step of gcc's has headers.
    pub(super) tree: Option<HeaderTree>,
}

/// The words that start any program that follows them with the loader and the libraries in a folder.
fn with_runtime(folder: &str) -> Vec<String> {
    strings([&format!("{folder}/{LOADER}"), "--library-path", folder])
}

fn runtime_in(folder: &'static str, runtime: Runtime) -> impl Iterator<Item = Tool> {
    let files = [(LOADER.to_owned(), runtime.loader)].into_iter().chain(runtime.libraries);
    files.map(move |(name, here)| Tool { on_worker: format!("{folder}/{name}"), here })
}

impl Luggage {
    /// The programs that an action runs.
    pub(super) fn programs(action: &Action) -> Vec<&String> {
        action.command[..1].iter().chain(action.shipping.iter().flat_map(|shipping| &shipping.programs)).collect()
    }

    /// An action's tools, with the runtimes of `env` and of its [programs](Self::programs).
    pub(super) fn tools(action: &Action, of_env: Runtime, of_programs: Vec<Runtime>) -> Vec<Tool> {
        let mut tools = vec![Tool { on_worker: ENV_ON_WORKER.to_owned(), here: env_program().to_owned() }];
        tools.extend(runtime_in(RUNTIME_OF_ENV, of_env));
        tools.extend(of_programs.into_iter().flat_map(|runtime| runtime_in(RUNTIME_OF_PROGRAM, runtime)));
        // The key of a step of gcc's names more programs than it runs, such as the linker.
        let own = match &action.shipping {
            Some(shipping) => Self::programs(action).into_iter().chain(&shipping.driver_files).collect(),
            None => Vec::from_iter(&action.tools),
        };
        tools.extend(own.into_iter().map(|tool| Tool { on_worker: tool.clone(), here: action.mounts.real(tool) }));
        tools
    }

    pub(super) fn command_line(action: &Action) -> Vec<String> {
        let mut words = with_runtime(RUNTIME_OF_ENV);
        words.extend(strings([ENV_ON_WORKER, "-i"]));
        words.extend(action.env.iter().map(|(name, value)| format!("{name}={value}")));
        // A worker without this name for its folder would give other bytes. So the program is started through it.
        let through_own_folder = |path: &str| format!("{OWN_FOLDER}/{path}");
        if action.shipping.is_some() {
            // gcc spells the paths of its headers by its own, and starts its programs behind the words of `-wrapper`.
            words.extend(with_runtime(&through_own_folder(RUNTIME_OF_PROGRAM)));
            words.extend(strings([&action.command[0], "-wrapper", &with_runtime(RUNTIME_OF_PROGRAM).join(",")]));
        } else {
            words.extend(with_runtime(RUNTIME_OF_PROGRAM));
            words.push(through_own_folder(&action.command[0]));
        }
        words.extend(action.arguments());
        words
    }
}
