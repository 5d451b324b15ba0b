//! What an editable install was built from. `python/freshness.py` holds the project against this at each import.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::Serialize;

use crate::config::{PYPROJECT, Project};
use crate::digest::Digest;
use crate::error::Result;
use crate::listing::{ENVIRONMENT_MARK, OUTPUT_FOLDERS, OUTPUT_MARKS, Pattern};
use crate::text_file::read_text;

/// One file as the build read it. The default matches no file.
#[derive(Default, Serialize)]
struct Source {
    /// Its size, and the nanoseconds of its last change. They spare reading a file that nobody has touched.
    stamp: Option<(u64, i128)>,
    sha256: Option<Digest>,
    /// The text of `pyproject.toml`, of which only a part matters to a build.
    text: Option<String>,
}

impl Source {
    fn read(path: &Path) -> Result<Self> {
        let found = fs_err::metadata(path)?;
        let changed = i128::from(found.ctime()) * 1_000_000_000 + i128::from(found.ctime_nsec());
        let text = if path.ends_with(PYPROJECT) { Some(read_text(path)?.text.clone()) } else { None };
        Ok(Self { stamp: Some((found.len(), changed)), sha256: Some(Digest::sha256_of_file(path)?), text })
    }
}

/// A glob among the sources, to which a new file may be added.
#[derive(Serialize)]
struct Glob {
    folder: String,
    depth: Option<usize>,
    regex: String,
    matched: Vec<String>,
}

/// What no glob looks into.
#[derive(Serialize)]
struct Skipped {
    folders: &'static [&'static str],
    /// A folder is skipped if it has a file of one of these names.
    marks: Vec<&'static str>,
}

#[derive(Serialize)]
pub(crate) struct SourceRecord {
    name: String,
    /// The project's folder in hexadecimal, since it need not be UTF-8.
    root: String,
    files: BTreeMap<String, Source>,
    /// The paths at which the build looked for a file and found none.
    absent: Vec<String>,
    globs: Vec<Glob>,
    skipped: Skipped,
}

impl SourceRecord {
    /// Paths start at the project's folder, or are absolute. `has_changed` tells a file that was edited during the build.
    pub fn of(
        project: &Project,
        paths: impl IntoIterator<Item = String>,
        absent: Vec<String>,
        has_changed: impl Fn(&Path) -> bool,
    ) -> Self {
        let source = |path: &str| {
            let file = project.root.join(path);
            Source::read(&file).ok().filter(|_| !has_changed(&file)).unwrap_or_default()
        };
        let glob = |(text, matched): (&String, &Vec<String>)| {
            let pattern = Pattern::new(text).ok()?;
            let (folder, regex) = (pattern.folder().to_owned(), pattern.regex().to_owned());
            Some(Glob { folder, depth: pattern.depth(), regex, matched: matched.clone() })
        };
        Self {
            name: project.general.name.clone(),
            root: hex::encode(project.root.as_os_str().as_encoded_bytes()),
            files: paths.into_iter().map(|path| (path.clone(), source(&path))).collect(),
            absent,
            skipped: Skipped { folders: &OUTPUT_FOLDERS, marks: [&OUTPUT_MARKS[..], &[ENVIRONMENT_MARK]].concat() },
            globs: project.contents.globs.iter().filter_map(glob).collect(),
        }
    }
}
