//! Finds the headers that a source reads which cannot be tried, such as one for ROCm. They must not get lighter.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use super::headers::weight_of;
use super::reading::header_name;
use super::trial::Before;
use crate::advise::project_files::ProjectFiles;
use crate::advise::workbench::Workbench;
use crate::run::c_directives;
use crate::util::plain_parts;

/// The headers that a text includes, whichever `#if` they stand in.
fn included_by(text: &[u8]) -> Vec<String> {
    let header = |(name, rest): (&str, &str)| header_name(rest).filter(|_| name == "include").map(String::from);
    c_directives(text).filter_map(|directive| header(directive.parts())).collect()
}

/// The files that an `#include` in `file` may find: the one beside it, or else any whose path ends so.
fn candidates<'a>(files: &'a ProjectFiles, file: &str, header: &str) -> Vec<&'a String> {
    let folder = file.rsplit_once('/').map_or("", |(folder, _)| folder);
    let beside = plain_parts(folder.split('/').chain(header.split('/'))).map(|parts| parts.join("/"));
    if let Some((found, _)) = beside.and_then(|path| files.texts.get_key_value(&path)) {
        return vec![found];
    }
    let tail = header.rsplit("../").next().unwrap_or(header);
    files.texts.keys().filter(|path| Path::new(path).ends_with(tail)).collect()
}

/// The files with a heavy header that such a source may read, each with the reason to leave it alone.
pub(super) fn read_by_untried_sources(bench: &Workbench<'_>, tried: &[Arc<Before>]) -> BTreeMap<String, String> {
    let (files, compiles) = (&*bench.files, &bench.compiles);
    let read: BTreeSet<_> = tried.iter().flat_map(|before| &before.reading.files).collect();
    let known: BTreeSet<_> = tried.iter().map(|before| Arc::as_ptr(&before.built.compile)).collect();
    // A source may be known from one variant, and be compiled by a whole nvcc call in another.
    let unknown =
        compiles.iter().filter(|compile| !known.contains(&Arc::as_ptr(compile))).map(|compile| &compile.source);
    let (mut frozen, mut seen) = (BTreeMap::new(), BTreeSet::new());
    for source in files.sources.iter().filter(|source| !read.contains(source)).chain(unknown).chain(&bench.left_out) {
        let mut waiting = vec![source];
        while let Some(file) = waiting.pop() {
            let Some(text) = files.texts.get(file).filter(|_| seen.insert(file)) else { continue };
            for header in included_by(text) {
                if weight_of(&header).is_some() {
                    frozen.insert(file.clone(), format!("{source} may read it, and that source could not be tried"));
                } else {
                    waiting.extend(candidates(files, file, &header));
                }
            }
        }
    }
    frozen
}
