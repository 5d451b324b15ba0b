//! Lists a project's files. Packages, globs, licences and source archives all get theirs from here, so they agree on
//! what is private and on what cannot ship.
//!
//! Hidden files, bytecode and editors' backups are never listed. Everything else is, with a mark if git ignores it or
//! if it is flawed. A path that the project names itself is wanted, so patterns count only below it.

mod git;
mod pattern;

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::fs::FileType;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

pub(crate) use git::{GITIGNORE, Git, repository_top};
pub(crate) use pattern::Pattern;

use crate::error::Diagnostic;
use crate::util::{count, join};
use crate::written::COMPILE_COMMANDS;

/// The metadata at the top of a source archive.
pub(crate) const PKG_INFO: &str = "PKG-INFO";
/// The import guard. A variant of a Hub project is known by it.
pub(crate) const GUARD: &str = "_cukiln.py";
/// Says that cukiln wrote a folder as a variant of an ordinary project. It is in no wheel.
pub(crate) const VARIANT_MARK: &str = ".cukiln-variant";
/// Says that cukiln wrote a folder as a Nix expression.
pub(crate) const NIX_MARK: &str = ".cukiln-nix";
/// A folder with one of these files is the output of a build.
pub(crate) const OUTPUT_MARKS: [&str; 3] = [GUARD, VARIANT_MARK, NIX_MARK];
/// A folder with this file is a virtual environment.
pub(crate) const ENVIRONMENT_MARK: &str = "pyvenv.cfg";
/// What cukiln and Python's tools write at the top of a project.
pub(crate) const OUTPUT_FOLDERS: [&str; 3] = ["build", "dist", "dist-index"];
/// Beyond this many, paths in a note are counted and not named.
const MOST_NAMED: usize = 10;

/// Why a path cannot simply be taken as a file of the project.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Flaw {
    DanglingLink,
    LinkLoop,
    EmptySubmodule,
    /// The name is not UTF-8, or has a control character or a backslash.
    Name,
    /// It is a pipe, a socket or a device.
    Special,
    /// It is a folder that cannot be read, for this reason.
    Unreadable(String),
    /// It lies in this folder, which has a `pyvenv.cfg`.
    InEnvironment(Rc<str>),
    /// It lies in this folder, which a build of cukiln's wrote.
    InOutput(Rc<str>),
}

/// A file, or a flawed path that may stand for files.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    /// The path from the project's folder.
    pub path: String,
    /// If git ignores it: the outermost path that a pattern names, which is this one or a folder above it.
    pub ignored_as: Option<Rc<str>>,
    pub flaw: Option<Flaw>,
}

impl Entry {
    /// A file that the project names or makes itself.
    pub fn named(path: String) -> Self {
        Self { path, ignored_as: None, flaw: None }
    }

    /// Whether it may stand for a folder whose files are unknown.
    pub fn may_be_folder(&self) -> bool {
        match self.flaw {
            // It is usual to link this file to a build folder that does not exist yet.
            Some(Flaw::DanglingLink) => !Path::new(&self.path).ends_with(COMPILE_COMMANDS),
            Some(Flaw::LinkLoop | Flaw::EmptySubmodule | Flaw::Unreadable(_)) => true,
            _ => false,
        }
    }

    /// The error for a flawed entry that would otherwise ship or be compiled.
    pub fn mistake(&self) -> Option<Diagnostic> {
        let path = self.path.replace(char::is_control, "\u{fffd}");
        let submodule = "if it is in a submodule, run `git submodule update --init --recursive`";
        let (message, help) = match self.flaw.as_ref()? {
            Flaw::DanglingLink => (format!("`{path}` is a link that leads nowhere"), submodule),
            Flaw::LinkLoop => (format!("`{path}` is a link to a folder that holds it"), "remove the link"),
            Flaw::EmptySubmodule => {
                (format!("the submodule `{path}` is empty"), "run `git submodule update --init --recursive`")
            }
            Flaw::Name => (format!("the name of `{path}` is not plain UTF-8 text, which a wheel needs"), "rename it"),
            Flaw::Special => (format!("`{path}` is neither a file nor a folder"), "remove it"),
            Flaw::Unreadable(why) => (format!("`{path}` cannot be read: {why}"), "check its permissions"),
            Flaw::InEnvironment(folder) => (
                format!("`{folder}` has a `pyvenv.cfg`, and so seems to be a virtual environment"),
                "name it in `include` of `[tool.cukiln]` if it is meant to ship",
            ),
            Flaw::InOutput(folder) => (
                format!("`{folder}` is the output of a build"),
                "name it in `include` of `[tool.cukiln]` if it is meant to ship",
            ),
        };
        Some(Diagnostic::new(message).help(format!("{help}; to leave it out, exclude it or have git ignore it")))
    }
}

/// Some paths for a note, with the number of the others.
pub(crate) fn some_of<T: std::fmt::Display>(paths: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>) -> String {
    let paths = paths.into_iter();
    let more = paths.len().saturating_sub(MOST_NAMED);
    let named = join(paths.take(MOST_NAMED), ", ");
    if more == 0 { named } else { format!("{named} and {}", count(more, "other")) }
}

/// The note that says what was left out because git ignores it, if anything was.
pub(crate) fn left_out_note(ignored: &BTreeSet<String>) -> Option<String> {
    let way_out = "`include` in `[tool.cukiln]` ships them";
    (!ignored.is_empty()).then(|| format!("left out, since git ignores them: {}; {way_out}", some_of(ignored)))
}

/// Whether a name is of a hidden file, of bytecode or of an editor's backup.
fn is_litter(name: &str) -> bool {
    name.starts_with('.')
        || name == "__pycache__"
        || [".pyc", ".egg-info", "~"].iter().any(|ending| name.ends_with(ending))
        || name.starts_with('#') && name.ends_with('#')
}

/// The names in one folder, each with its kind.
type Names = Rc<Vec<(OsString, FileType)>>;

/// A path that a walk has come to.
#[derive(Clone)]
struct Place {
    /// The path from the project's folder, which is itself the empty path.
    path: PathBuf,
    /// The absolute path without links.
    real: PathBuf,
    entry: Entry,
}

/// Which part of a project a walk takes.
#[derive(Clone, Copy)]
struct Scope<'a> {
    pattern: Option<&'a Pattern>,
    follows_links: bool,
}

/// The files of one project. It reads each folder once.
pub(crate) struct Listing {
    root: PathBuf,
    pub git: Git,
    /// The files that `include` names. They are wanted although git ignores them.
    included: BTreeSet<String>,
    folders: RefCell<HashMap<PathBuf, Names>>,
}

impl Listing {
    /// `root` is an absolute path without links.
    pub fn new(root: &Path, included: BTreeSet<String>) -> Self {
        Self { root: root.to_owned(), git: Git::of(root), included, folders: RefCell::default() }
    }

    /// Makes later lists take these files although git ignores them.
    pub fn include(&mut self, paths: impl IntoIterator<Item = String>) {
        self.included.extend(paths);
    }

    pub fn included(&self) -> &BTreeSet<String> {
        &self.included
    }

    /// The file at a path, or all files below it, in the order of their paths. A hidden one is among them if `include`
    /// names it.
    pub fn files_at(&self, path: &str) -> io::Result<Vec<Entry>> {
        let mut entries = self.walk(path, Scope { pattern: None, follows_links: true })?;
        let included = self.included.iter().filter(|file| Path::new(file).starts_with(path));
        entries.extend(included.cloned().map(Entry::named));
        entries.sort_by(|a, b| a.path.cmp(&b.path));
        entries.dedup_by(|a, b| a.path == b.path);
        Ok(entries)
    }

    /// The file or link at a path, or all of those below it. A link is not followed.
    pub fn files_and_links_at(&self, path: &str) -> io::Result<Vec<Entry>> {
        self.walk(path, Scope { pattern: None, follows_links: false })
    }

    /// The files that a pattern matches, and the flawed folders in which it could match more.
    pub fn matching(&self, pattern: &Pattern) -> io::Result<Vec<Entry>> {
        let mut found = self.walk(pattern.folder(), Scope { pattern: Some(pattern), follows_links: true })?;
        found.retain(|entry| match entry.flaw {
            Some(Flaw::InOutput(_)) => false,
            _ => pattern.matches(&entry.path) || entry.may_be_folder() && pattern.enters(&entry.path),
        });
        Ok(found)
    }

    /// Whether git ignores a file, and `include` does not name it.
    pub fn is_ignored(&self, file: &str) -> io::Result<bool> {
        let path = Path::new(file);
        Ok(!self.included.contains(file) && self.git.has_pattern_above(path, false)? && !self.git.is_tracked(path)?)
    }

    fn walk(&self, start: &str, scope: Scope) -> io::Result<Vec<Entry>> {
        let path = if start == "." { PathBuf::new() } else { PathBuf::from(start) };
        let full = self.root.join(&path);
        let Ok(found) = full.symlink_metadata() else { return Ok(Vec::new()) };
        let real = fs_err::canonicalize(&full).unwrap_or(full);
        let mut entries = Vec::new();
        let place = Place { path, real, entry: Entry::named(start.to_owned()) };
        self.visit(place, found.file_type(), scope, &mut Vec::new(), &mut entries)?;
        entries.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(entries)
    }

    fn names_in(&self, folder: &Path) -> io::Result<Names> {
        if let Some(known) = self.folders.borrow().get(folder) {
            return Ok(known.clone());
        }
        let entries =
            std::fs::read_dir(folder)?.map(|entry| entry.and_then(|it| Ok((it.file_name(), it.file_type()?))));
        let names = Rc::new(entries.collect::<io::Result<Vec<_>>>()?);
        self.folders.borrow_mut().insert(folder.to_owned(), names.clone());
        Ok(names)
    }

    /// Whether git tracks a file. A tracked link does not vouch for an ignored file behind it.
    fn is_tracked(&self, path: &Path, real: &Path) -> io::Result<bool> {
        let Ok(own) = real.strip_prefix(&self.root) else { return self.git.is_tracked(path) };
        Ok(self.git.is_tracked(own)? || self.git.is_tracked(path)? && !self.git.has_pattern_above(own, false)?)
    }

    /// Completes the entry of a place. What git tracks, and what `include` names, is not ignored.
    fn entry(&self, place: Place, flaw: Option<Flaw>) -> io::Result<Entry> {
        let Place { path, real, mut entry } = place;
        entry.flaw = flaw.or(entry.flaw);
        let is_included = self.included.contains(&entry.path);
        if is_included && matches!(entry.flaw, Some(Flaw::InEnvironment(_) | Flaw::InOutput(_))) {
            entry.flaw = None;
        }
        if entry.ignored_as.is_some() && (is_included || self.is_tracked(&path, &real)?) {
            entry.ignored_as = None;
        }
        Ok(entry)
    }

    /// The place of a name in a folder. A pattern may name it by its path, or by where the folder really lies.
    fn place_in(&self, folder: &Place, name: &OsString, is_folder: bool) -> io::Result<Place> {
        let path = folder.path.join(name);
        let real = folder.real.join(name);
        let mut entry = Entry { path: path.to_string_lossy().into_owned(), ..folder.entry.clone() };
        if name.to_str().is_none_or(|name| name.contains(|c: char| c.is_control() || c == '\\')) {
            entry.flaw = Some(Flaw::Name);
        }
        let other_path = real.strip_prefix(&self.root).ok().filter(|own| *own != path);
        for named in [path.as_path()].into_iter().chain(other_path) {
            if entry.ignored_as.is_none() && self.git.has_pattern_for(named, is_folder)? {
                entry.ignored_as = Some(entry.path.as_str().into());
            }
        }
        Ok(Place { path, real, entry })
    }

    /// Adds what is at a place to `entries`. `above` holds the real paths of the folders that the walk is in.
    fn visit(
        &self,
        mut place: Place,
        mut kind: FileType,
        scope: Scope,
        above: &mut Vec<PathBuf>,
        entries: &mut Vec<Entry>,
    ) -> io::Result<()> {
        let mut flaw = None;
        if kind.is_symlink() && scope.follows_links {
            match std::fs::canonicalize(&place.real).and_then(|real| Ok((real.metadata()?.file_type(), real))) {
                Ok(target) => (kind, place.real) = target,
                Err(_) => flaw = Some(Flaw::DanglingLink),
            }
            // A link that the walk has come upon is as private as what it leads to.
            if !above.is_empty()
                && let Ok(own) = place.real.strip_prefix(&self.root)
                && self.git.has_pattern_above(own, kind.is_dir())?
            {
                place.entry.ignored_as.get_or_insert(place.entry.path.as_str().into());
            }
        }
        if kind.is_dir() {
            if above.iter().any(|folder| folder.starts_with(&place.real)) {
                flaw = Some(Flaw::LinkLoop);
            } else {
                match self.names_in(&place.real) {
                    Ok(names) if !names.is_empty() => return self.visit_all(place, &names, scope, above, entries),
                    Ok(_) if self.is_absent_submodule(&place) => flaw = Some(Flaw::EmptySubmodule),
                    Ok(_) => return Ok(()),
                    Err(error) => flaw = Some(Flaw::Unreadable(error.to_string())),
                }
            }
        } else if !kind.is_file() && !kind.is_symlink() {
            flaw = Some(Flaw::Special);
        }
        entries.push(self.entry(place, flaw)?);
        Ok(())
    }

    fn is_absent_submodule(&self, place: &Place) -> bool {
        let own = place.real.strip_prefix(&self.root).unwrap_or(&place.path);
        self.git.tracked().is_ok_and(|tracked| tracked.absent_submodules.contains(own))
    }

    fn visit_all(
        &self,
        mut folder: Place,
        names: &Names,
        scope: Scope,
        above: &mut Vec<PathBuf>,
        entries: &mut Vec<Entry>,
    ) -> io::Result<()> {
        if !above.is_empty() && folder.entry.flaw.is_none() {
            let path = || folder.entry.path.as_str().into();
            let has = |wanted: &str| names.iter().any(|(name, _)| name == wanted);
            if has(ENVIRONMENT_MARK) {
                folder.entry.flaw = Some(Flaw::InEnvironment(path()));
            } else if OUTPUT_MARKS.into_iter().any(has) {
                folder.entry.flaw = Some(Flaw::InOutput(path()));
            }
        }
        above.push(folder.real.clone());
        for (name, kind) in names.iter() {
            let text = name.to_string_lossy();
            if is_litter(&text) || folder.path.as_os_str().is_empty() && OUTPUT_FOLDERS.contains(&&*text) {
                continue;
            }
            let is_folder = kind.is_dir() || kind.is_symlink() && folder.real.join(name).is_dir();
            if let Some(pattern) = scope.pattern {
                let path = folder.path.join(name);
                let path = path.to_string_lossy();
                let may_be_folder = is_folder || kind.is_symlink();
                if !(may_be_folder && pattern.enters(&path) || !is_folder && pattern.matches(&path)) {
                    continue;
                }
            }
            self.visit(self.place_in(&folder, name, is_folder)?, *kind, scope, above, entries)?;
        }
        above.pop();
        Ok(())
    }
}
