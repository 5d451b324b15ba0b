//! Lays out a step's folder and its environment.

use std::path::Path;
use std::process::Command;

use fs_err::os::unix::fs::symlink;

use super::{Cache, Input, Step, TOOLS};
use crate::error::Result;

/// Where a step keeps its temporary files.
pub(crate) const TEMPORARY: &str = ".cukiln/tmp";

/// Fills an empty folder, and returns the command that runs in it.
pub(super) fn prepare(step: &Step, folder: &Path, cache: &Cache) -> Result<Command> {
    let tools = folder.join(TOOLS);
    fs_err::create_dir_all(folder.join(TEMPORARY))?;
    for (name, mount) in &step.mounts.tools {
        symlink(&mount.path, tools.join(name))?;
    }
    for (name, input) in &step.inputs {
        let path = folder.join(name);
        fs_err::create_dir_all(path.parent().unwrap_or(folder))?;
        match input {
            Input::Text(text) => fs_err::write(path, text.as_bytes())?,
            Input::Blob(blob) => cache.copy_to(*blob, &path)?,
            Input::From(..) => unreachable!("the graph replaces these before a step runs"),
        }
    }
    if step.reads.is_some() {
        for entry in fs_err::read_dir(&step.mounts.project)? {
            let entry = entry?;
            // Steps name their own files `.cukiln…`, and must never write through a link into the project.
            if !entry.file_name().to_string_lossy().starts_with(TOOLS) {
                symlink(entry.path(), folder.join(entry.file_name()))?;
            }
        }
    }
    let mut command = Command::new(&step.command[0]);
    command.args(&step.command[1..]);
    command
        .args(step.reads.iter().flat_map(|reads| &reads.lazy_define).map(|(name, value)| format!("-D{name}={value}")));
    // Nothing of the caller's environment gets in, so nothing of it belongs in the key.
    // Compilers take PWD for the folder that they record in debug information.
    command.current_dir(folder).env_clear().envs([
        ("PATH", "/usr/bin:/bin:/usr/local/bin"),
        ("LC_ALL", "C"),
        ("PWD", "/proc/self/cwd"),
        ("TMPDIR", TEMPORARY),
        ("SOURCE_DATE_EPOCH", "315532800"),
    ]);
    command.envs(step.env.iter().cloned());
    tracing::debug!(kind = step.label.kind, subject = step.label.subject, command = ?step.command, "run");
    Ok(command)
}
