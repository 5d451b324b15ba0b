//! What git tracks and ignores in a project. Its `.gitignore` files count whether or not it lies in a repository.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use git2::{ErrorCode, Index, Repository};
use ignore::gitignore::{Gitignore, GitignoreBuilder, gitconfig_excludes_path};

use super::PKG_INFO;
use crate::util::if_present;

pub(crate) const GITIGNORE: &str = ".gitignore";
/// The mode of a submodule in git's index.
const SUBMODULE: u32 = 0o160000;

/// What git's index has below a project's folder, by the paths from there.
#[derive(Default)]
pub(crate) struct Tracked {
    /// The files and links, with those of submodules.
    pub paths: BTreeSet<PathBuf>,
    /// The submodules that git has not checked out. They are empty, or were filled in another way.
    pub absent_submodules: BTreeSet<PathBuf>,
}

/// The top of the repository that a folder lies in.
pub(crate) fn repository_top(folder: &Path) -> Option<&Path> {
    folder.ancestors().find(|above| above.join(".git").exists())
}

/// The index of the repository at `top`, if there is one.
fn index_of(top: &Path) -> Result<Option<Index>, git2::Error> {
    match Repository::open(top) {
        Ok(repository) => repository.index().map(Some),
        Err(error) if error.code() == ErrorCode::NotFound => Ok(None),
        // Another user's repository, as in a container, may not be opened. Its index is only a list, and is safe to read.
        Err(_) => Index::open(&Repository::discover_path(top, None::<&Path>)?.join("index")).map(Some),
    }
}

impl Tracked {
    /// Adds what an index has below `root`. Its own paths start at `top`.
    fn add(&mut self, index: &Index, top: &Path, root: &Path) -> Result<(), git2::Error> {
        use std::os::unix::ffi::OsStrExt;
        for entry in index.iter() {
            let path = top.join(std::ffi::OsStr::from_bytes(&entry.path));
            let Ok(own) = path.strip_prefix(root) else { continue };
            if entry.mode != SUBMODULE {
                self.paths.insert(own.to_owned());
            } else if let Some(submodule) = index_of(&path)? {
                self.add(&submodule, &path, root)?;
            } else {
                self.absent_submodules.insert(own.to_owned());
            }
        }
        Ok(())
    }
}

/// A line of an ignore file as the `ignore` crate must get it. For git, braces are plain text.
fn with_plain_braces(line: &str) -> String {
    line.replace(r"\{", "{").replace(r"\}", "}").replace('{', r"\{").replace('}', r"\}")
}

/// The patterns of one ignore file, and those that hold where it says nothing.
struct Rules {
    patterns: Gitignore,
    outer: Option<Rc<Rules>>,
}

impl Rules {
    /// Adds the patterns of a file, if there is one. They start at the folder `base`.
    fn within(outer: Option<Rc<Self>>, file: &Path, base: &Path) -> io::Result<Option<Rc<Self>>> {
        if !file.is_file() {
            return Ok(outer);
        }
        let bytes = if_present(fs_err::read(file))?.unwrap_or_default();
        let mut builder = GitignoreBuilder::new(base);
        for line in encoding_rs::UTF_8.decode(&bytes).0.lines() {
            // For git too, a pattern that is not valid matches nothing.
            let _ = builder.add_line(None, &with_plain_braces(line));
        }
        let patterns = builder.build().map_err(|error| io::Error::other(format!("`{}`: {error}", file.display())))?;
        Ok(Some(Rc::new(Self { patterns, outer })))
    }

    /// The innermost file that has a pattern for a path decides.
    fn matches(rules: Option<&Self>, path: &Path, is_folder: bool) -> bool {
        let all = std::iter::successors(rules, |rules| rules.outer.as_deref());
        let mut found = all.map(|rules| rules.patterns.matched(path, is_folder));
        found.find(|found| !found.is_none()).is_some_and(|found| found.is_ignore())
    }
}

/// Git's view of one project. Each file of git's is read once, and only when it is needed.
pub(crate) struct Git {
    root: PathBuf,
    /// The top of the repository that the project lies in.
    top: Option<PathBuf>,
    tracked: OnceCell<Result<Tracked, git2::Error>>,
    /// The rules that hold in each folder, by its path in the project.
    rules: RefCell<HashMap<PathBuf, Option<Rc<Rules>>>>,
}

impl Git {
    pub fn of(root: &Path) -> Self {
        let top = repository_top(root).map(Path::to_owned);
        Self { root: root.to_owned(), top, tracked: OnceCell::new(), rules: RefCell::default() }
    }

    /// Outside a repository nothing is tracked.
    pub fn tracked(&self) -> io::Result<&Tracked> {
        let read = || {
            let mut tracked = Tracked::default();
            if let Some(top) = &self.top
                && let Some(index) = index_of(top)?
            {
                tracked.add(&index, top, &self.root)?;
            }
            Ok(tracked)
        };
        self.tracked.get_or_init(read).as_ref().map_err(|error| {
            io::Error::other(format!(
                "cannot read which files git tracks ({}); for a split or sparse index, run `git update-index \
                 --no-split-index` or `git sparse-checkout reapply --no-sparse-index`",
                error.message()
            ))
        })
    }

    pub fn is_tracked(&self, path: &Path) -> io::Result<bool> {
        Ok(self.tracked()?.paths.contains(path))
    }

    /// Whether the project is an unpacked source archive, and not a checkout in which a build has left `PKG-INFO`.
    pub fn is_source_archive(&self) -> bool {
        let is_checkout = || {
            let has_files = self.tracked().is_ok_and(|tracked| !tracked.paths.is_empty());
            self.top.as_ref() == Some(&self.root) || has_files
        };
        self.root.join(PKG_INFO).is_file() && !is_checkout()
    }

    /// The rules that the repository and the folders above the project give. One that the project merely lies in, such
    /// as the repository of a home folder, gives none.
    fn outer_rules(&self) -> io::Result<Option<Rc<Rules>>> {
        let Some(top) = self.top.as_ref().filter(|_| !self.is_source_archive()) else { return Ok(None) };
        let repository = Repository::open(top).ok();
        let configured = repository.as_ref().and_then(|found| found.config().ok()?.get_path("core.excludesfile").ok());
        let git_folder = repository.map_or(top.join(".git"), |found| found.commondir().to_owned());
        let mut rules = None;
        for file in configured.or_else(gitconfig_excludes_path).into_iter().chain([git_folder.join("info/exclude")]) {
            rules = Rules::within(rules, &top.join(file), top)?;
        }
        let mut folder = top.clone();
        for name in self.root.strip_prefix(top).unwrap_or(Path::new("")) {
            rules = Rules::within(rules, &folder.join(GITIGNORE), &folder)?;
            folder.push(name);
            let is_ignored = Rules::matches(rules.as_deref(), &folder, true);
            if is_ignored && self.tracked()?.paths.is_empty() {
                return Ok(None);
            }
        }
        Ok(rules)
    }

    fn rules_in(&self, folder: &Path) -> io::Result<Option<Rc<Rules>>> {
        if let Some(known) = self.rules.borrow().get(folder) {
            return Ok(known.clone());
        }
        let outer = match folder.parent() {
            Some(parent) => self.rules_in(parent)?,
            None => self.outer_rules()?,
        };
        let base = PathBuf::from_iter(self.root.join(folder).components());
        let rules = Rules::within(outer, &base.join(GITIGNORE), &base)?;
        self.rules.borrow_mut().insert(folder.to_owned(), rules.clone());
        Ok(rules)
    }

    /// Whether a pattern names this very path of the project. Neither the folders above it nor the index count.
    pub fn has_pattern_for(&self, path: &Path, is_folder: bool) -> io::Result<bool> {
        let Some(folder) = path.parent() else { return Ok(false) };
        Ok(Rules::matches(self.rules_in(folder)?.as_deref(), &self.root.join(path), is_folder))
    }

    /// Whether a pattern names a path or one of the folders that hold it.
    pub fn has_pattern_above(&self, start: &Path, is_folder: bool) -> io::Result<bool> {
        for path in start.ancestors() {
            if self.has_pattern_for(path, is_folder || path != start)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
