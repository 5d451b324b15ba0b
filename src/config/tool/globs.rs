//! Lists of files that are given by globs.

use std::collections::BTreeSet;
use std::path::Path;

use crate::config::build_toml::source;
use crate::config::reader::Value;
use crate::config::{Contents, Language, project_path};
use crate::error::Diagnostic;
use crate::listing::{Entry, Flaw, Listing, PKG_INFO, Pattern};

/// Expands the globs of one project.
pub(in crate::config) struct Globs<'a> {
    pub root: &'a Path,
    pub listing: Listing,
    /// Files that count as present, since a command makes them.
    pub generated: BTreeSet<String>,
    /// Files that count as absent, since a command made them and none does any more.
    pub leftovers: BTreeSet<String>,
    /// What the lists so far have left out.
    pub contents: Contents,
}

fn pattern(item: &Value, text: &str) -> Option<Pattern> {
    item.convert(|_| Pattern::new(text).map_err(|error| error.to_string()))
}

impl<'a> Globs<'a> {
    /// `include` holds the items of the key of that name.
    pub fn new(root: &'a Path, include: &[Value]) -> Self {
        let mut listing = Listing::new(root, BTreeSet::new());
        let included: Vec<_> = include.iter().filter_map(|item| included(item, &listing)).flatten().collect();
        listing.include(included);
        let contents = Contents { included: listing.included().clone(), ..Contents::default() };
        Self { root, listing, generated: BTreeSet::new(), leftovers: BTreeSet::new(), contents }
    }

    /// Joins what is on disk with the generated files that `is_wanted` accepts, in the order of their paths.
    fn as_generated(&self, mut entries: Vec<Entry>, is_wanted: impl Fn(&str) -> bool) -> Vec<Entry> {
        entries.retain(|entry| !self.generated.contains(&entry.path) && !self.leftovers.contains(&entry.path));
        entries.extend(self.generated.iter().filter(|path| is_wanted(path)).cloned().map(Entry::named));
        entries.sort_by(|a, b| a.path.cmp(&b.path));
        entries
    }

    /// The files in and below a path that the project names.
    pub fn files_at(&mut self, path: &str) -> std::io::Result<Vec<Entry>> {
        self.leftovers.remove(path);
        let is_below = |file: &str| Path::new(file).starts_with(path);
        Ok(self.as_generated(self.listing.files_at(path)?, is_below))
    }

    /// The files that one item names.
    fn matching(&mut self, item: &Value, text: &str) -> Option<Vec<Entry>> {
        if self.generated.contains(text) || self.root.join(text).is_file() {
            self.leftovers.remove(text);
            return Some(vec![Entry::named(text.to_owned())]);
        }
        if !Pattern::has_wildcard(text) {
            return Some(vec![Entry::named(source(item, self.root, true)?)]);
        }
        let pattern = pattern(item, text)?;
        let on_disk = item.convert(|_| self.listing.matching(&pattern).map_err(|error| error.to_string()))?;
        let found = self.as_generated(on_disk, |path| pattern.matches(path));
        if found.is_empty() {
            let help =
                "`*` stays in one folder and `**` goes into all; for a submodule, run `git submodule update --init`";
            return item.reject(Diagnostic::new(format!("`{text}` matches no file")).help(help));
        }
        self.contents.globs.insert(text.to_owned(), found.iter().map(|entry| entry.path.clone()).collect());
        Some(found)
    }

    /// Takes out of `entries` those that a pattern matches, or that lie in a folder which it matches.
    fn exclude(&mut self, item: &Value, text: &str, entries: &mut Vec<Entry>) -> Option<()> {
        let text = item.convert(|_| project_path(text))?;
        let pattern = pattern(item, &text)?;
        let taken: Vec<_> = entries.extract_if(.., |entry| pattern.covers(&entry.path)).collect();
        // A source archive may lack what is excluded. Editors' backups are never listed, but it is no mistake to name them.
        if taken.is_empty() && !self.root.join(PKG_INFO).is_file() && !text.ends_with(['~', '#']) {
            return item.reject(Diagnostic::new(format!("`{text}` excludes no file")).help("correct it, or remove it"));
        }
        self.contents.excluded.extend(taken.into_iter().map(|entry| entry.path));
        Some(())
    }

    pub fn exclude_all(&mut self, exclusions: &[Value], entries: &mut Vec<Entry>) {
        for item in exclusions {
            item.text().and_then(|text| self.exclude(item, &text, entries));
        }
    }

    /// The files of a list in its order, those of each glob sorted. An item that starts with `!` excludes, as do those
    /// of `exclusions`.
    pub fn expand(&mut self, items: &[Value], exclusions: &[Value]) -> Vec<String> {
        let mut entries = Vec::new();
        let mut negated = Vec::new();
        for item in items {
            let Some(text) = item.text() else { continue };
            if let Some(text) = text.strip_prefix('!') {
                negated.push((item, text.to_owned()));
            } else if let Some(text) = item.convert(project_path) {
                entries.extend(self.matching(item, &text).unwrap_or_default());
            }
        }
        for (item, text) in negated {
            self.exclude(item, &text, &mut entries);
        }
        self.exclude_all(exclusions, &mut entries);
        // Projects ignore the sources that their own scripts make. A library without those would lack kernels.
        for entry in entries.iter_mut().filter(|entry| entry.flaw.is_none() && Language::of(&entry.path).is_some()) {
            if entry.ignored_as.take().is_some() {
                self.contents.ignored_sources.insert(entry.path.clone());
            }
        }
        let (files, mistakes) = self.contents.settle(entries);
        if let Some(first) = items.first() {
            mistakes.into_iter().for_each(|mistake| first.report(mistake));
        }
        files
    }
}

/// The files that an item of `include` names. It may be a file, a folder or a glob.
fn included(item: &Value, listing: &Listing) -> Option<Vec<String>> {
    let text = item.convert(project_path)?;
    let mut found = item.convert(|_| listing.files_at(&text).map_err(|error| error.to_string()))?;
    if found.is_empty() && Pattern::has_wildcard(&text) {
        for text in [text.clone(), format!("{text}/**")] {
            let pattern = pattern(item, &text)?;
            found.extend(item.convert(|_| listing.matching(&pattern).map_err(|error| error.to_string()))?);
        }
    }
    let can_ship = |entry: &&Entry| matches!(entry.flaw, None | Some(Flaw::InEnvironment(_) | Flaw::InOutput(_)));
    if let Some(mistake) = found.iter().find(|entry| !can_ship(entry)).and_then(Entry::mistake) {
        return item.reject(Diagnostic::new(mistake.message).help("repair it, or let this item name less"));
    }
    if found.is_empty() {
        let mistake = Diagnostic::new(format!("`{text}` includes no file"));
        return item.reject(mistake.help("make the file before the build, or remove this item"));
    }
    Some(found.into_iter().map(|entry| entry.path).collect())
}
