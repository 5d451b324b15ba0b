//! Which of a project's files ship as they are, and which were left out.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::Project;
use crate::error::{Diagnostic, Error, ErrorKind, Result};
use crate::listing::{Entry, Listing, left_out_note, some_of};
use crate::util::real_path;

/// The module of a Hub package that cukiln writes. A copy among the sources does not ship.
pub(crate) const OPS: &str = "_ops.py";

/// All paths start at the project's folder, unless their field says otherwise.
#[derive(Clone, Debug, Default)]
pub(crate) struct Contents {
    /// The files that ship, by their paths in a variant's folder.
    pub files: BTreeMap<String, String>,
    /// The folders that those files are taken from.
    pub folders: Vec<String>,
    /// The files that `include` names.
    pub included: BTreeSet<String>,
    /// All that each glob of the sources and the commands' inputs matched, whether or not it was then left out.
    pub globs: BTreeMap<String, Vec<String>>,
    /// What an exclusion took out of a list.
    pub excluded: BTreeSet<String>,
    /// The files and folders that were left out since git ignores them.
    pub ignored: BTreeSet<String>,
    /// The files of a package that were left out for that reason, by the paths that they would have in a variant.
    pub ignored_files: BTreeMap<String, String>,
    /// The sources that a glob matches, and that are compiled although git ignores them.
    pub ignored_sources: BTreeSet<String>,
}

impl Contents {
    /// Gives the files among some entries that are not ignored, and a mistake for each flaw among those.
    pub fn settle(&mut self, entries: Vec<Entry>) -> (Vec<String>, Vec<Diagnostic>) {
        let mut files = Vec::new();
        let mut mistakes = Vec::new();
        for entry in entries {
            match (&entry.ignored_as, entry.mistake()) {
                (Some(path), None) => _ = self.ignored.insert(path.to_string()),
                (Some(_), Some(_)) => {}
                (None, Some(mistake)) => mistakes.push(mistake),
                (None, None) => files.push(entry.path),
            }
        }
        mistakes.dedup();
        (files, mistakes)
    }

    /// Ships the entries that lie at `from` under the path `to`, and gives their mistakes.
    pub fn ship(&mut self, entries: Vec<Entry>, from: &str, to: &str) -> Vec<Diagnostic> {
        let placed = |path: String| (placed(&path, from, to), path);
        let ignored = entries.iter().filter(|entry| entry.ignored_as.is_some());
        self.ignored_files.extend(ignored.map(|entry| placed(entry.path.clone())));
        let (files, mistakes) = self.settle(entries);
        self.files.extend(files.into_iter().map(placed));
        self.folders.push(from.to_owned());
        mistakes
    }

    /// What a user should know of the files that git ignores.
    pub fn notes(&self) -> impl Iterator<Item = String> {
        let sources = &self.ignored_sources;
        let compiled = format!(
            "a glob matches these sources, so they are compiled although git ignores them: {}",
            some_of(sources)
        );
        left_out_note(&self.ignored).into_iter().chain((!sources.is_empty()).then_some(compiled))
    }
}

/// The path of a file at `from` when that is put at `to`.
pub(super) fn placed(path: &str, from: &str, to: &str) -> String {
    format!("{to}{}", path.strip_prefix(from).unwrap_or_default()).trim_start_matches('/').to_owned()
}

impl Project {
    /// A list of the project's files as they are now.
    pub(crate) fn listing(&self) -> Listing {
        Listing::new(&self.root, self.contents.included.clone())
    }

    /// The folder of a Hub project's Python package.
    pub(crate) fn package_folder(&self) -> String {
        format!("{}/{}", self.framework.kind.project_folder(), self.general.python_name())
    }

    /// Finds the files of a Hub project's Python package. Only those with an ending in `pyext` ship.
    pub(super) fn add_hub_package(&mut self) -> Result<()> {
        let folder = self.package_folder();
        let endings: Vec<_> =
            self.framework.pyext.iter().map(|extension| format!(".{}", extension.trim_start_matches('.'))).collect();
        let mut entries = self.listing().files_at(&folder)?;
        entries.retain(|entry| entry.may_be_folder() || endings.iter().any(|ending| entry.path.ends_with(ending)));
        entries.retain(|entry| placed(&entry.path, &folder, "") != OPS);
        Error::unless_empty(ErrorKind::Input, self.contents.ship(entries, &folder, ""))
    }

    /// Refuses an output folder that lies among the files that ship, since the next build would ship it too.
    pub(crate) fn check_output_folder(&self, out: &Path) -> Result<()> {
        let real = real_path(out)?;
        for folder in &self.contents.folders {
            let Ok(within) = real.strip_prefix(real_path(&self.root.join(folder))?) else { continue };
            if !within.iter().any(|name| name.as_encoded_bytes().starts_with(b".")) {
                let message = format!("the output folder `{}` lies in `{folder}`, whose files ship", out.display());
                return Err(Diagnostic::new(message).help("choose a folder outside the project's packages").input());
            }
        }
        Ok(())
    }
}
