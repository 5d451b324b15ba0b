//! The executor on this machine. Each command runs in a new folder, with none of the caller's environment.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use fs_err::os::unix::fs::symlink;
use futures::FutureExt;
use futures::future::BoxFuture;
use memchr::memmem;

use super::depfile::prerequisites;
use super::executor::{Execution, Executor, FilesRead, Listed};
use super::fingerprint::{Stamp, edited};
use super::search_path::take_search_path;
use super::{Action, Cache, Input, Reads, STDOUT, TEMPORARY, TOOLS};
use crate::error::Result;
use crate::process::{MOST_PRINTED, Processes};
use crate::util::{at_path, map};

/// Runs actions in folders below `scratch`.
#[derive(Clone)]
pub(crate) struct Sandbox {
    pub scratch: PathBuf,
    pub processes: Arc<Processes>,
}

/// Rebuilds the way from `/` to the working folder inside `top`, with a link to all that lies beside that way.
///
/// Gives the empty folder at its end, from which `..` leads to the same files as from the working folder.
fn mirror_parents(working_folder: &Path, top: &Path) -> Result<PathBuf> {
    let (mut real, mut mirror) = (PathBuf::from("/"), top.to_owned());
    for name in working_folder.iter().skip(1) {
        // One may pass through a folder that one may not list, as `/home` often is.
        for entry in fs_err::read_dir(&real).into_iter().flatten() {
            let entry = entry?;
            if entry.file_name() != name {
                symlink(entry.path(), mirror.join(entry.file_name()))?;
            }
        }
        real.push(name);
        mirror.push(name);
        fs_err::create_dir(&mirror)?;
    }
    Ok(mirror)
}

/// Fills an empty folder with an action's inputs, and with links to what it may see.
fn lay_out(action: &Action, folder: &Path, cache: &Cache) -> Result<()> {
    fs_err::create_dir_all(folder.join(TEMPORARY))?;
    for (name, mount) in &action.mounts.tools {
        symlink(&mount.path, folder.join(TOOLS).join(name))?;
    }
    for (name, input) in &action.inputs {
        let path = folder.join(name);
        fs_err::create_dir_all(path.parent().unwrap_or(folder))?;
        match input {
            Input::Text(text) => fs_err::write(path, text.as_bytes())?,
            Input::Blob(blob) => cache.copy_to(*blob, &path)?,
        }
    }
    if action.reads.is_some() {
        for entry in fs_err::read_dir(&action.mounts.folder)? {
            let entry = entry?;
            // Actions name their own files `.cukiln…`, and must never write through a link into the project.
            if !entry.file_name().to_string_lossy().starts_with(TOOLS) {
                symlink(entry.path(), folder.join(entry.file_name()))?;
            }
        }
    }
    Ok(())
}

fn command(action: &Action, folder: &Path) -> Command {
    let mut command = Command::new(&action.command[0]);
    command.args(action.arguments());
    command.current_dir(folder).env_clear().envs(action.env.iter().cloned());
    command
}

/// What the depfiles of a command that has ended say. `search` is the include path that it printed.
fn files_read(
    action: &Action,
    reads: &Reads,
    folder: &Path,
    start: Stamp,
    search: BTreeSet<String>,
) -> Result<FilesRead> {
    let listed = |depfile: Option<&str>| match depfile {
        Some(name) => fs_err::read(folder.join(name)).map(|rules| prerequisites(&String::from_utf8_lossy(&rules))),
        None => Ok(Vec::new()),
    };
    let listed = Listed { by_preprocessor: listed(reads.depfile)?, by_assembler: listed(reads.assembler_depfile)? };
    let (inputs, paths) = listed.into_inputs_and_paths(action, reads);

    let mut output_has_define = false;
    if let Some(define) = &reads.lazy_define {
        for name in &action.outputs {
            output_has_define |= memmem::find(&map(&folder.join(name))?, define.value.as_bytes()).is_some();
        }
    }
    Ok(FilesRead { paths, inputs, search, start, output_has_define })
}

/// The most that a step may print if that is its output, as a disassembler's listing is.
const LONGEST_LISTING: u64 = 2 << 30;

impl Sandbox {
    fn run(&self, kind: &'static str, action: &Action, cache: &Cache) -> Result<Execution> {
        fs_err::create_dir_all(&self.scratch)?;
        let top = tempfile::tempdir_in(&self.scratch).map_err(at_path(&self.scratch))?;
        let start = Stamp::of(top.path())?.ok_or_else(|| edited(top.path()))?;
        let folder = &if action.reads.is_some() && action.mounts.is_callers {
            mirror_parents(&action.mounts.folder, top.path())?
        } else {
            top.path().to_owned()
        };
        lay_out(action, folder, cache)?;

        let limit = if action.outputs.iter().any(|name| name == STDOUT) { LONGEST_LISTING } else { MOST_PRINTED };
        let mut finished = self.processes.run_printing(kind, &mut command(action, folder), limit)?;
        finished.stderr = action.without_noise(finished.stderr);
        let preprocesses = action.reads.as_ref().is_some_and(|reads| reads.depfile.is_some());
        let search = if preprocesses { take_search_path(&mut finished.stderr) } else { BTreeSet::new() };
        let mut outputs = BTreeMap::new();
        if !finished.status.success() {
            return Ok(Execution { finished, outputs, files_read: None });
        }
        for name in &action.outputs {
            let blob = match name.as_str() {
                STDOUT => cache.put([&*finished.stdout, &finished.stderr].concat().as_bytes())?,
                file => cache.put_file(&folder.join(file))?,
            };
            outputs.insert(name.clone(), blob);
        }
        let files_read =
            action.reads.as_ref().map(|reads| files_read(action, reads, folder, start, search)).transpose()?;
        Ok(Execution { finished, outputs, files_read })
    }
}

impl Executor for Sandbox {
    fn execute(&self, kind: &'static str, action: Action, cache: Cache) -> BoxFuture<'static, Result<Execution>> {
        let sandbox = self.clone();
        async move { tokio::task::spawn_blocking(move || sandbox.run(kind, &action, &cache)).await? }.boxed()
    }

    fn location(&self) -> String {
        self.scratch.display().to_string()
    }
}
