//! The names by which some files could have been included, and the search for those names in a folder.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::TOOLS;
use super::folders::{Folders, Listing};
use crate::error::Result;

/// The names by which a file could have been included. For a path that ends in `/`, they are the folders of such names.
pub(super) fn tails(path: &str) -> impl Iterator<Item = &str> {
    // A compiler's own `bin/../include/x.h` was never written as `../include/x.h`.
    let is_compilers =
        path.contains("/../") && ["/bin/../", "/lib/gcc/", "/lib64/gcc/"].iter().any(|part| path.contains(part));
    let all = path.match_indices('/').map(|(at, _)| &path[at + 1..]).chain([path]);
    all.filter(move |name| !is_compilers || !name.starts_with("../") && !name.starts_with("./"))
}

/// The last parts of some names.
type FileNames = FxHashMap<String, ()>;

/// A path as its folder, with the last `/`, and its last part.
fn split(path: &str) -> (&str, &str) {
    path.split_at(path.rfind('/').map_or(0, |slash| slash + 1))
}

/// A set of names. Thousands of headers lie in a few folders, so it is kept by folder.
#[derive(Default)]
pub(super) struct IncludeNames {
    /// Those without a folder.
    bare: FileNames,
    /// The others, as a folder with the names in it. They are found by that folder's first part.
    in_folders: FxHashMap<String, Vec<(String, Arc<FileNames>)>>,
}

/// A name that a folder has a file for.
pub(super) struct Hit {
    pub name: String,
    /// The file's path without links.
    pub real: PathBuf,
}

impl IncludeNames {
    /// Every tail of the `files`, and the `probes` as they are.
    pub fn new<'a>(files: impl Iterator<Item = &'a String>, probes: impl Iterator<Item = &'a String>) -> Self {
        let by_folder = |paths: &mut dyn Iterator<Item = &'a String>| {
            let mut groups = BTreeMap::<&str, FileNames>::new();
            for (folder, name) in paths.map(|path| split(path)) {
                groups.entry(folder).or_default().insert(name.to_owned(), ());
            }
            groups.into_iter().map(|(folder, names)| (folder, Arc::new(names)))
        };
        let mut all = Self::default();
        for (folder, names) in by_folder(&mut { files }) {
            for tail in tails(folder) {
                all.add(tail, &names);
            }
        }
        for (folder, names) in by_folder(&mut { probes }) {
            all.add(folder, &names);
        }
        all
    }

    /// Steps never see a file of the project whose name begins as their own do.
    fn add(&mut self, folder: &str, names: &Arc<FileNames>) {
        match folder.split_once('/') {
            None => {
                self.bare.extend(names.keys().filter(|name| !name.starts_with(TOOLS)).map(|name| (name.clone(), ())))
            }
            Some((first, _)) if first.is_empty() || first.starts_with(TOOLS) => {}
            Some((first, _)) => {
                self.in_folders.entry(first.to_owned()).or_default().push((folder.to_owned(), names.clone()))
            }
        }
    }

    /// Those that a folder has files for, in order.
    pub fn found_in(&self, listing: &Arc<Listing>, folders: &Folders) -> Result<Vec<Hit>> {
        let mut hits = Vec::new();
        let mut look = |folder: &str, listing: &Listing, names: &FileNames| {
            for (name, ()) in listing.among(names) {
                hits.extend(listing.file(name).map(|real| Hit { name: [folder, name].concat(), real }));
            }
        };
        look("", listing, &self.bare);
        for (folder, names) in listing.among(&self.in_folders).into_iter().flat_map(|(_, groups)| groups) {
            if let Some(inner) = folders.below(listing, folder)? {
                look(folder, &inner, names);
            }
        }
        hits.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        hits.dedup_by(|a, b| a.name == b.name);
        Ok(hits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::strings;

    #[test]
    fn a_search_finds_what_the_file_system_does() {
        let top = tempfile::tempdir().unwrap();
        for path in ["in/a.h", "in/x/a.h", "in/x/b.h/inner", "up.h", "real/c.h", "in/p/q.h", "in/q.h", "in/.cukiln.h"] {
            crate::util::write_atomic(&top.path().join(path), "").unwrap();
        }
        for (link, target) in [("in/y", "../real"), ("in/c.h", "absent"), ("in/d.h", "a.h"), ("in/z", "z")] {
            std::os::unix::fs::symlink(target, top.path().join(link)).unwrap();
        }
        let files = strings(["/w/x/a.h", "x/b.h", "s/../up.h", "v/y/c.h", "y/../up.h", "d.h", "z/e.h", "/w/.cukiln.h"]);
        let names = IncludeNames::new(files.iter(), strings(["p/q.h"]).iter());
        let (folders, start) = (Folders::new(Arc::default()), top.path().join("in"));
        let hits = names.found_in(&folders.at(&start).unwrap().unwrap(), &folders).unwrap();
        let found: Vec<_> = hits.iter().map(|hit| &*hit.name).collect();
        assert_eq!(found, ["../up.h", "a.h", "d.h", "p/q.h", "x/a.h", "y/../up.h", "y/c.h"]);
        assert!(hits.iter().all(|hit| start.join(&hit.name).canonicalize().unwrap() == hit.real));
    }
}
