//! What runs an action's command.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::BoxFuture;

use super::fingerprint::Stamp;
use super::{Action, Blob, Cache, Reads, TEMPORARY, TOOLS};
use crate::error::Result;
use crate::process::Finished;
use crate::util::plain_parts;

/// Runs actions. It sees commands and files, and knows nothing of keys, priorities or what a failure means.
pub(crate) trait Executor: Send + Sync {
    /// Takes an action's inputs from the cache, runs its command, and puts its outputs there.
    ///
    /// A command that fails is no error here, but an [`Execution`] without outputs. `kind` is what it counts as.
    fn execute(&self, kind: &'static str, action: Action, cache: Cache) -> BoxFuture<'static, Result<Execution>>;

    /// Where commands write their files, for the message about a full disk.
    fn location(&self) -> String;
}

/// A command that has ended.
pub(crate) struct Execution {
    pub finished: Finished,
    /// By name. Empty if the command failed.
    pub outputs: BTreeMap<String, Blob>,
    /// For a command that saw the project and succeeded.
    pub files_read: Option<FilesRead>,
}

/// The files that a command read beside its inputs.
#[derive(Clone)]
pub(crate) struct FilesRead {
    /// As the command names them.
    pub paths: Vec<String>,
    /// The action's own inputs that it searched for, which are not among `paths`.
    pub inputs: Vec<String>,
    /// The include path that its preprocessor printed.
    pub search: BTreeSet<String>,
    /// When it began, by the file system's clock.
    pub(super) start: Stamp,
    /// Whether the value of its lazy define is in an output, as after a use by token pasting.
    pub output_has_define: bool,
}

/// The prerequisites in a command's depfiles.
pub(super) struct Listed {
    pub by_preprocessor: Vec<String>,
    pub by_assembler: Vec<String>,
}

/// Whether a compiler's path for a file names one of the action's inputs.
fn is_input(action: &Action, path: &str) -> bool {
    if !path.starts_with(TOOLS) || !path.contains("/../") {
        return action.inputs.iter().any(|(name, _)| name == path);
    }
    // The inputs' folders are no links, so `..` among them undoes the part before it.
    let Some(parts) = plain_parts(path.split('/')) else { return false };
    let plain = parts.join("/");
    action.inputs.iter().any(|(name, _)| *name == plain)
}

impl Listed {
    /// All files that were read, as [`FilesRead::inputs`] and [`FilesRead::paths`].
    pub fn into_inputs_and_paths(mut self, action: &Action, reads: &Reads) -> (Vec<String>, Vec<String>) {
        self.by_assembler.retain(|path| !path.starts_with(TEMPORARY) && action.mounts.real(path).is_file());
        let all = [self.by_preprocessor, self.by_assembler, reads.named_files.clone()].concat();
        all.into_iter().partition(|path| is_input(action, path))
    }
}
