//! The commit that a project's sources are from, for the Hub's metadata.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use git2::{ErrorCode, Repository, StatusOptions, Tree};
use serde::{Deserialize, Serialize};

use crate::config::Project;

/// `provenance.kernel` of `metadata.json`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Revision {
    commit: String,
    /// Whether the commit has other sources than those that were built.
    dirty: bool,
}

/// Whether a commit has a file, or a submodule or a symbolic link that leads to it.
fn has(tree: &Tree, path: &Path) -> bool {
    let is_leaf = |path: &Path| tree.get_path(path).is_ok_and(|entry| entry.kind() != Some(git2::ObjectType::Tree));
    path.ancestors().any(is_leaf)
}

/// The tracked paths below a folder that differ from the commit. A submodule is one path.
fn changed_paths(repository: &Repository, folder: &Path) -> Result<Vec<PathBuf>, git2::Error> {
    let mut options = StatusOptions::new();
    options.include_untracked(false).include_ignored(false);
    if !folder.as_os_str().is_empty() {
        options.disable_pathspec_match(true).pathspec(folder)?;
    }
    let statuses = repository.statuses(Some(&mut options))?;
    Ok(statuses.iter().map(|entry| String::from_utf8_lossy(entry.path_bytes()).into_owned().into()).collect())
}

impl Revision {
    /// `None` for a project that no commit has. `sources` are the paths in it of all that its build reads.
    pub fn of(project: &Project, sources: &BTreeSet<String>) -> Result<Option<Self>, git2::Error> {
        let repository = match Repository::discover(&project.root) {
            Err(error) if error.code() == ErrorCode::NotFound => return Ok(None),
            found => found?,
        };
        let commit = match repository.head() {
            Err(error) if error.code() == ErrorCode::UnbornBranch => return Ok(None),
            found => found?.peel_to_commit()?,
        };
        let tree = commit.tree()?;
        let folder = repository.workdir().and_then(|top| project.root.strip_prefix(top).ok());
        let Some(folder) = folder.filter(|folder| has(&tree, &folder.join(project.config_files[0]))) else {
            return Ok(None);
        };

        let sources: Vec<_> = sources.iter().map(|path| folder.join(path)).collect();
        // A file that was deleted from the package is no source any more.
        let package = folder.join(project.package_folder());
        let matters =
            |changed: &PathBuf| changed.starts_with(&package) || sources.iter().any(|path| path.starts_with(changed));
        let dirty =
            !sources.iter().all(|path| has(&tree, path)) || changed_paths(&repository, folder)?.iter().any(matters);
        Ok(Some(Self { commit: commit.id().to_string(), dirty }))
    }
}
