//! The folder in which a project's own build runs.
//!
//! Its path is the same for every variant and every build, since compilers write paths into what they make. So a further
//! variant, or a later build, finds its work in the cache.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fs_err::os::unix::fs::symlink;

use crate::config::OwnBuild;
use crate::error::{Diagnostic, Result};
use crate::event::{Event, Events};
use crate::listing::some_of;
use crate::run::DiskStore;
use crate::sources::SourceTree;
use crate::util::{lock_file, plain_parts, real_path, remove_folder};

const COPY: &str = "project";

/// One project's folder in the cache. No other build uses it meanwhile, and it is removed with this.
pub(crate) struct Workspace {
    pub folder: PathBuf,
    _lock: fs_err::File,
}

/// Copies all that is below a folder of git's. Its objects never change, so they are linked where that is possible.
fn copy_git_folder(from: &Path, to: &Path) -> Result<()> {
    for entry in walkdir::WalkDir::new(from).into_iter().filter_entry(|entry| entry.path() != from.join("worktrees")) {
        let entry = entry?;
        let own = entry.path().strip_prefix(from).unwrap_or(entry.path());
        let is_object = own.iter().any(|name| name == "objects");
        if entry.file_type().is_dir() {
            fs_err::create_dir_all(to.join(own))?;
        } else if entry.file_type().is_file() && !(is_object && fs_err::hard_link(entry.path(), to.join(own)).is_ok()) {
            fs_err::copy(entry.path(), to.join(own))?;
        }
    }
    Ok(())
}

/// Gives the copy of a checkout a repository of its own, for the scripts that ask git for a version or for submodules.
///
/// The `.git` of a worktree or a submodule only names a folder elsewhere, through which a script would change the original.
fn copy_repository(from: &Path, to: &Path) -> Result<()> {
    if from.is_dir() {
        return copy_git_folder(from, to);
    }
    let failed =
        |error: git2::Error| Diagnostic::new(format!("cannot copy `{}`: {}", from.display(), error.message())).failed();
    // One that leads nowhere is of no use to the build either.
    let Ok(repository) = git2::Repository::open(from.parent().unwrap_or(from)) else { return Ok(()) };
    copy_git_folder(repository.commondir(), to)?;
    for name in ["HEAD", "index"].into_iter().filter(|name| repository.path().join(name).is_file()) {
        fs_err::copy(repository.path().join(name), to.join(name))?;
    }
    let mut config = git2::Config::open(&to.join("config")).map_err(failed)?;
    if config.get_entry("core.worktree").is_ok() {
        config.remove("core.worktree").map_err(failed)?;
    }
    config.set_bool("core.bare", false).map_err(failed)
}

/// Where the copy of a link must lead. One that leads to a file of the project stays in the copy.
fn link_target(root: &Path, link: &Path, copy: &Path) -> Result<PathBuf> {
    let target = fs_err::read_link(root.join(link))?;
    let from_root = link.parent().unwrap_or(link).join(&target);
    if target.is_relative() && plain_parts(from_root.to_string_lossy().split('/')).is_some() {
        return Ok(target);
    }
    let real = real_path(&root.join(from_root))?;
    Ok(real.strip_prefix(root).map_or(real.clone(), |own| copy.join(own)))
}

impl Workspace {
    /// Where a project's workspace lies.
    fn folder_of(build: &OwnBuild) -> Result<PathBuf> {
        let name = build.name.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        Ok(real_path(&DiskStore::default_root().with_file_name("work"))?.join(format!("of-{name}")))
    }

    /// Gives events whose steps name the files of a project's copy by their paths in the project.
    pub fn with_short_paths(build: &OwnBuild, events: &Events) -> Result<Events> {
        let (copy, events) = (format!("{}/", Self::folder_of(build)?.join(COPY).display()), events.clone());
        Ok(Arc::new(move |mut event| {
            if let Event::Started(label) | Event::Failed(label) | Event::Finished { label, .. } = &mut event {
                label.subject = label.subject.replace(&copy, "");
            }
            events(event);
        }))
    }

    /// Waits until no other build of a project of this name is running.
    pub fn open(build: &OwnBuild, events: &Events) -> Result<Self> {
        let folder = Self::folder_of(build)?;
        let lock = lock_file(&folder.with_added_extension("lock"))?;
        if lock.try_lock().is_err() {
            events(Event::Status(format!("Waiting for another build of {}", build.name)));
            lock.lock()?;
        }
        Ok(Self { folder, _lock: lock })
    }

    /// The copy of the project.
    pub fn project(&self) -> PathBuf {
        self.folder.join(COPY)
    }

    /// What the backend has printed. It outlasts the workspace.
    pub fn log(&self) -> PathBuf {
        self.folder.with_added_extension("log")
    }

    /// The project as it stood when the build began. Every variant is built from that, whatever is edited meanwhile.
    pub fn snapshot(&self) -> PathBuf {
        self.folder.with_added_extension("snapshot")
    }

    pub fn take_snapshot(&self, build: &OwnBuild, tree: &SourceTree) -> Result<()> {
        remove_folder(&self.snapshot())?;
        copy_tree(tree, &build.root, &self.snapshot(), |link| link_target(&build.root, link, &self.project()))
    }

    /// Empties the workspace, and copies the snapshot into it.
    pub fn fill(&self, tree: &SourceTree) -> Result<()> {
        remove_folder(&self.folder)?;
        let snapshot = self.snapshot();
        copy_tree(tree, &snapshot, &self.project(), |link| Ok(fs_err::read_link(snapshot.join(link))?))
    }
}

/// Copies a project's files. `target` says where the copy of a link leads.
fn copy_tree(tree: &SourceTree, from: &Path, to: &Path, target: impl Fn(&Path) -> Result<PathBuf>) -> Result<()> {
    fs_err::create_dir_all(to)?;
    for folder in &tree.folders {
        fs_err::create_dir_all(to.join(folder))?;
    }
    for path in &tree.files {
        if tree.links.contains(path) {
            symlink(target(path)?, to.join(path))?;
        } else {
            copy_writable(&from.join(path), &to.join(path))?;
        }
    }
    tree.repositories.iter().try_for_each(|path| copy_repository(&from.join(path), &to.join(path)))
}

/// Copies a file with its time, which `make` goes by. Its owner may write the copy, also where the project is read-only.
fn copy_writable(from: &Path, to: &Path) -> Result<()> {
    use std::os::unix::fs::PermissionsExt;
    fs_err::copy(from, to)?;
    let original = fs_err::metadata(from)?;
    fs_err::set_permissions(to, PermissionsExt::from_mode(original.permissions().mode() | 0o200))?;
    Ok(fs_err::File::open(to)?.file().set_modified(original.modified()?)?)
}

impl Drop for Workspace {
    fn drop(&mut self) {
        // The next build removes what is left.
        let _ = remove_folder(&self.folder);
        let _ = remove_folder(&self.snapshot());
    }
}

/// The note that says what a copy lacks because git ignores it, if it lacks anything.
pub(super) fn left_out_note(ignored: &BTreeSet<String>) -> Option<String> {
    let way_out = "`include` in `[wrap]` copies them";
    (!ignored.is_empty()).then(|| format!("the build does not get what git ignores: {}; {way_out}", some_of(ignored)))
}
