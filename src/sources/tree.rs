//! All files of a project that is built by its own build, which may read any of them.
//!
//! They are what a fresh checkout would have, with the files that are not yet committed. What an earlier build has left,
//! and what git ignores, would otherwise get into a release.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::config::{CUKILN_TOML, OwnBuild};
use crate::digest::Digest;
use crate::error::{Diagnostic, Result};
use crate::listing::{ENVIRONMENT_MARK, Git, OUTPUT_FOLDERS, VARIANT_MARK};
use crate::run::DiskStore;
use crate::toolchain::{LOCK_FILE, ToolchainStore};
use crate::util::real_path;

const GIT_FOLDER: &str = ".git";
/// The folders in which Python, its tools and cukiln keep their state.
const STATE_FOLDERS: [&str; 3] = ["__pycache__", ".pytest_cache", ".cukiln"];

/// The files of a project, by their paths from its folder.
#[derive(Default)]
pub(crate) struct SourceTree {
    /// Its files and symbolic links. What a link out of the project leads to counts as lying in the link's place.
    pub files: BTreeSet<PathBuf>,
    /// Those of the files that stay links in a copy.
    pub links: BTreeSet<PathBuf>,
    /// Its folders, each before those in it.
    pub folders: BTreeSet<PathBuf>,
    /// What git keeps of it and of its submodules. Each is a folder, or a file that names one.
    pub repositories: Vec<PathBuf>,
    /// The files and folders that are left out since git ignores them.
    pub ignored: BTreeSet<String>,
}

/// Whether a folder is an environment, or holds what a build has written.
fn is_output(folder: &Path, build: &OwnBuild, git: &Git) -> Result<bool> {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    let is_at_top = [&build.root, &build.folder_in(&build.root)].iter().any(|top| folder.parent() == Some(top));
    // setuptools reads the file list of a source archive from there.
    let is_metadata = name.ends_with(".egg-info") && !git.is_source_archive();
    if is_metadata || STATE_FOLDERS.contains(&&*name) || is_at_top && OUTPUT_FOLDERS.contains(&&*name) {
        return Ok(true);
    }
    for entry in fs_err::read_dir(folder)? {
        let path = entry?.path();
        let is_wheel = path.extension().is_some_and(|ending| ending == "whl");
        if path.ends_with(ENVIRONMENT_MARK) || is_at_top && is_wheel || path.join(VARIANT_MARK).is_file() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// One walk through a project.
struct Walk<'a> {
    build: &'a OwnBuild,
    git: Git,
    /// What git tracks and what `include` names, with the folders above those.
    wanted: BTreeSet<PathBuf>,
    /// cukiln's caches, which may lie in the project.
    caches: Vec<PathBuf>,
    tree: SourceTree,
}

impl Walk<'_> {
    /// Whether a link is replaced by what it leads to. Otherwise a build could change files outside its copy, and read
    /// files that the hash does not cover.
    fn follows(&self, link: &Path) -> Result<bool> {
        let root = real_path(&self.build.root)?;
        let Ok(target) = fs_err::canonicalize(root.join(link)) else { return Ok(false) };
        let above: Vec<_> =
            link.ancestors().skip(1).map(|folder| real_path(&root.join(folder))).collect::<Result<_, _>>()?;
        if target.starts_with(&root) && above.iter().all(|folder| folder.starts_with(&root)) {
            return Ok(false);
        }
        if above.iter().any(|folder| folder.starts_with(&target)) {
            let error = Diagnostic::new(format!("the link `{}` leads to a folder that holds it", link.display()));
            return Err(error.help("build that folder, and name the project with `subdirectory` in `[wrap]`").input());
        }
        Ok(true)
    }

    /// Adds what a folder holds. In one that `is_left_out`, only what is wanted by name counts.
    fn visit(&mut self, folder: &Path, is_left_out: bool) -> Result<()> {
        for entry in fs_err::read_dir(self.build.root.join(folder))? {
            let entry = entry?;
            let (path, kind) = (folder.join(entry.file_name()), entry.file_type()?);
            if entry.file_name() == GIT_FOLDER {
                self.tree.repositories.push(path);
                continue;
            }
            let is_included = self.build.wrap.include.iter().any(|named| path.starts_with(named));
            let is_wanted = is_included || self.wanted.contains(&path);
            let is_ignored = self.git.has_pattern_for(&path, kind.is_dir())?;
            let is_made = kind.is_dir()
                && (self.caches.contains(&entry.path()) || is_output(&entry.path(), self.build, &self.git)?);
            let is_left_out_too = is_left_out || is_ignored || is_made;
            if is_left_out_too && !is_wanted {
                if is_ignored && !is_made && !is_left_out {
                    self.tree.ignored.insert(path.display().to_string());
                }
                continue;
            }
            let is_followed = kind.is_symlink() && self.follows(&path)?;
            let kind = if is_followed { fs_err::metadata(entry.path())?.file_type() } else { kind };
            if kind.is_dir() {
                // git tracks a link, and nothing behind it.
                self.visit(&path, is_left_out_too && !is_followed)?;
                self.tree.folders.insert(path);
            } else if kind.is_file() || kind.is_symlink() {
                self.tree.links.extend(kind.is_symlink().then(|| path.clone()));
                self.tree.files.insert(path);
            }
        }
        Ok(())
    }
}

impl SourceTree {
    pub fn of(build: &OwnBuild) -> Result<Self> {
        let git = Git::of(&build.root);
        let named = git.tracked()?.paths.iter().map(PathBuf::as_path).chain(build.wrap.include.iter().map(Path::new));
        let wanted = named.flat_map(Path::ancestors).map(Path::to_owned).collect();
        let stores = [DiskStore::default_root(), ToolchainStore::default_root()];
        let caches = stores.iter().filter_map(|store| real_path(store.parent()?).ok()).collect();
        let mut walk = Walk { build, git, wanted, caches, tree: Self::default() };
        walk.visit(Path::new(""), false)?;
        Ok(walk.tree)
    }

    /// A hash of `[wrap]` and of the files as they stand in `folder`, which is the project's or a copy of it.
    ///
    /// The list of variants and the lock do not count, so that a project's variants can be built apart.
    pub fn hash(&self, build: &OwnBuild, folder: &Path) -> Result<Digest> {
        let mut parts = vec![serde_json::to_vec(&build.wrap)?];
        for path in self.files.iter().filter(|path| ![CUKILN_TOML, LOCK_FILE].map(Path::new).contains(&path.as_path()))
        {
            let file = folder.join(path);
            let content = if self.links.contains(path) {
                // An absolute link has another text in a copy.
                Digest::of(fs_err::read_link(build.root.join(path))?.as_os_str().as_bytes())
            } else {
                Digest::of_file(&file)?
            };
            parts.push([path.as_os_str().as_bytes(), content.as_ref()].concat());
        }
        Ok(Digest::of_parts(parts))
    }
}
