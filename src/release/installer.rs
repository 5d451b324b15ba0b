//! Which installer has called the build backend, as far as that changes what a hook must do.
//!
//! PEP 517 does not tell a backend, so it is read from the command line of the process that started the hook.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

/// The commands of uv that install what `uv.lock` says, or that write it.
const UV_PROJECT_COMMANDS: [&str; 8] = ["add", "export", "lock", "remove", "run", "sync", "tree", "version"];
/// Its other commands that build. Their arguments may be words of the first list, as in `uv pip sync`.
const UV_OTHER_COMMANDS: [&str; 3] = ["build", "pip", "tool"];
/// The commands of pip that call a backend.
const PIP_COMMANDS: [&str; 4] = ["download", "install", "lock", "wheel"];
/// How pip's names begin for the folders in which it unpacks an archive or checks out a commit.
const PIP_FOLDERS: [&str; 2] = ["pip-install-", "pip-req-build-"];

/// The caller of a hook.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Installer {
    /// `pip install`, of an archive or a commit. It keeps the wheel for all environments of this Python version.
    CachingPip,
    /// A command such as `uv sync`, which runs in this folder. It installs what `uv.lock` says, whatever the wheel requires.
    UvProject(PathBuf),
    Other,
}

impl Installer {
    /// Finds the caller of the hook that has started this process in a project's folder.
    pub fn detect(project: &Path) -> Self {
        let Some(process) = caller_of_hook() else { return Self::Other };
        let line = fs_err::read(process.join("cmdline")).unwrap_or_default();
        let line = String::from_utf8_lossy(&line);
        let folder = fs_err::read_link(process.join("cwd")).unwrap_or_else(|_| project.to_owned());
        Self::of(&Vec::from_iter(line.split('\0')), folder, project)
    }

    fn of(words: &[&str], folder: PathBuf, project: &Path) -> Self {
        let first_of = |commands: &[&str]| words.iter().copied().find(|word| commands.contains(word));
        if words.first().and_then(|program| Path::new(program).file_name()) == Some(OsStr::new("uv")) {
            let command = first_of(&[&UV_PROJECT_COMMANDS[..], &UV_OTHER_COMMANDS].concat());
            let is_of_project = command.is_some_and(|command| UV_PROJECT_COMMANDS.contains(&command));
            return if is_of_project { Self::UvProject(folder) } else { Self::Other };
        }
        let is_pips = |name: &OsStr| PIP_FOLDERS.iter().any(|start| name.to_string_lossy().starts_with(start));
        if project.iter().any(is_pips) && first_of(&PIP_COMMANDS) == Some("install") {
            return Self::CachingPip;
        }
        Self::Other
    }
}

/// The folder in `/proc` of this process's grandparent. The parent is the Python that runs the hook.
fn caller_of_hook() -> Option<PathBuf> {
    let status = fs_err::read_to_string(format!("/proc/{}/status", std::os::unix::process::parent_id())).ok()?;
    let id = status.lines().find_map(|line| line.strip_prefix("PPid:"))?;
    Some(Path::new("/proc").join(id.trim()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_command_word_decides() {
        let uv = Installer::UvProject("/app".into());
        let (unpacked, own) = ("/tmp/pip-install-x1/ops_0a", "/home/me/ops");
        for (line, project, expected) in [
            ("/bin/uv --quiet sync --extra build", own, &uv),
            ("uv run pip list", own, &uv),
            ("uv pip sync needs.txt", own, &Installer::Other),
            ("uv build", own, &Installer::Other),
            ("python -m pip -v install wheel ops", unpacked, &Installer::CachingPip),
            ("python /bin/pip wheel install", unpacked, &Installer::Other),
            ("python /bin/pip install .", own, &Installer::Other),
        ] {
            assert_eq!(
                &Installer::of(&Vec::from_iter(line.split(' ')), "/app".into(), Path::new(project)),
                expected,
                "{line}"
            );
        }
    }
}
