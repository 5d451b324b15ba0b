//! Which of a project's files a source archive holds.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::config::Project;
use crate::error::{Diagnostic, Result};
use crate::listing::{Entry, Flaw, GITIGNORE, Listing, PKG_INFO, left_out_note, some_of};
use crate::package::wheel::is_key_or_backup;
use crate::written::COMPILE_COMMANDS;

/// The files of an archive, and what to say about the others.
#[derive(Default)]
pub(super) struct Selection {
    pub paths: BTreeSet<String>,
    pub warnings: Vec<Diagnostic>,
    pub notes: Vec<String>,
}

/// Whether a file that git knows nothing about is what a build or this command has written.
fn is_output(project: &Project, path: &str) -> bool {
    let is_archive = || {
        let name = path.rsplit('/').next().unwrap_or(path).replace('-', "_");
        name.starts_with(&project.general.python_name()) && (name.ends_with(".tar.gz") || name.ends_with(".whl"))
    };
    let is_leftover = project.kind.package().is_some_and(|package| package.leftovers.contains(path));
    path == COMPILE_COMMANDS || is_leftover || is_archive()
}

/// The files and links that git tracks, with those of submodules; or all, where git has none of the project.
fn checked_in(project: &Project, listing: &Listing) -> Result<Vec<Entry>> {
    let tracked = listing.git.tracked()?;
    if tracked.paths.is_empty() {
        let generated = project.generated_files();
        let mut entries = listing.files_and_links_at(".")?;
        entries.retain(|Entry { path, .. }| {
            let is_made = is_output(project, path) || generated.contains(path.as_str());
            !is_made && !project.contents.excluded.contains(path) && !is_key_or_backup(path)
        });
        return Ok(entries);
    }
    let mut entries = Vec::new();
    for path in tracked.paths.iter().chain(&tracked.absent_submodules) {
        match path.to_str() {
            // A file that was deleted gives nothing.
            Some(path) => entries.extend(listing.files_and_links_at(path)?),
            None => entries.push(Entry { flaw: Some(Flaw::Name), ..Entry::named(path.to_string_lossy().into_owned()) }),
        }
    }
    Ok(entries)
}

impl Selection {
    /// `needed` are the files that the archive must hold in any case.
    pub fn of(project: &Project, listing: &Listing, needed: BTreeSet<String>) -> Result<Self> {
        let mut selection = Self { paths: needed, ..Self::default() };
        let mut ignored = project.contents.ignored.clone();
        let mut links = Vec::new();
        let mut unwanted = BTreeSet::new();
        for entry in checked_in(project, listing)? {
            if selection.paths.contains(&entry.path) {
                continue;
            }
            match (&entry.ignored_as, &entry.flaw) {
                (_, Some(Flaw::InEnvironment(folder) | Flaw::InOutput(folder))) => _ = unwanted.insert(folder.clone()),
                (Some(path), _) => _ = ignored.insert(path.to_string()),
                (None, Some(_)) => selection.lacks(&entry),
                (None, None) if project.root.join(&entry.path).is_symlink() => links.push(entry.path),
                (None, None) => _ = selection.paths.insert(entry.path),
            }
        }
        selection.notes.extend(left_out_note(&ignored));
        if !unwanted.is_empty() {
            selection.notes.push(format!("left out, as virtual environments or builds: {}", some_of(&unwanted)));
        }
        selection.add_links(project, links);
        selection.remove_misleading_ignore_files(listing)?;
        selection.paths.remove(PKG_INFO);
        Ok(selection)
    }

    fn lacks(&mut self, entry: &Entry) {
        let warning = |mistake: Diagnostic| {
            let message = format!("{}, so the archive lacks it", mistake.message);
            mistake.with_message(message)
        };
        self.warnings.extend(entry.mistake().map(warning));
    }

    /// Gives each link those files behind it that the archive holds anyway. It may lead to private ones, in the project
    /// or beyond it.
    fn add_links(&mut self, project: &Project, links: Vec<String>) {
        let plain: BTreeSet<_> = self.paths.iter().map(PathBuf::from).collect();
        let mut unfollowed = Vec::new();
        for link in links {
            let Ok(target) = fs_err::canonicalize(project.root.join(&link)) else {
                self.lacks(&Entry { flaw: Some(Flaw::DanglingLink), ..Entry::named(link) });
                continue;
            };
            let mut behind = Vec::new();
            if let Ok(own) = target.strip_prefix(&project.root) {
                behind.extend(plain.range(own.to_owned()..).map_while(|path| path.strip_prefix(own).ok()));
            }
            if behind.is_empty() {
                unfollowed.push(link.clone());
            }
            let through_link = |rest: &Path| format!("{link}/{}", rest.display()).trim_end_matches('/').to_owned();
            self.paths.extend(behind.into_iter().map(through_link));
        }
        if !unfollowed.is_empty() {
            let links = some_of(&unfollowed);
            self.notes.push(format!(
                "of what these links lead to, the archive has only what the build reads or `include` names: {links}"
            ));
        }
    }

    /// An unpacked archive has no index to say that a file is tracked. So it must not hold the `.gitignore` files that
    /// would keep one of its own files out of a wheel.
    fn remove_misleading_ignore_files(&mut self, listing: &Listing) -> Result<()> {
        let mut misleading = BTreeSet::new();
        for path in self.paths.iter().map(Path::new) {
            if listing.git.has_pattern_above(path, false)? {
                misleading.extend(path.ancestors().skip(1).map(|folder| folder.join(GITIGNORE)));
            }
        }
        self.paths.retain(|path| !misleading.contains(Path::new(path)));
        Ok(())
    }
}
