//! The C, C++ and CUDA files of a project that a patch may change, and the mirror in which changes are tried.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use fs_err::os::unix::fs::symlink;

use crate::config::{Language, Project};
use crate::error::Result;
use crate::sources::{HEADER_EXTENSIONS, is_foreign};

/// The sources of other backends, which may share headers with those that cukiln compiles.
const OTHER_SOURCE_EXTENSIONS: [&str; 3] = ["hip", "mm", "sycl"];

fn has_extension(path: &str, extensions: &[&str]) -> bool {
    path.rsplit_once('.').is_some_and(|(_, extension)| extensions.contains(&extension))
}

/// Whether some compiler takes a file of this name as a translation unit.
pub(super) fn is_source(path: &str) -> bool {
    Language::of(path).is_some() || has_extension(path, &OTHER_SOURCE_EXTENSIONS)
}

/// The files that a patch may change. A generated file is not among them, and neither is one of a submodule.
pub(super) struct ProjectFiles {
    /// The project's folder, without links.
    pub root: PathBuf,
    /// Their texts, by their paths from that folder.
    pub texts: BTreeMap<String, Vec<u8>>,
    /// The sources that some build of the project may compile, be it for another backend.
    pub sources: BTreeSet<String>,
}

impl ProjectFiles {
    pub fn of(project: &Project) -> Result<Self> {
        let root = fs_err::canonicalize(&project.root)?;
        let is_own = |entry: &walkdir::DirEntry| {
            let is_apart = || is_foreign(entry.path(), &root) || entry.path().join(".git").exists();
            entry.depth() == 0 || !entry.file_type().is_dir() || !is_apart()
        };
        let (mut texts, generated) = (BTreeMap::new(), project.generated_files());
        // A file or a folder that cannot be read is of no use to a compiler either.
        for entry in walkdir::WalkDir::new(&root).into_iter().filter_entry(is_own).flatten() {
            let Some(path) = entry.path().strip_prefix(&root).ok().and_then(Path::to_str) else { continue };
            let is_code = is_source(path) || has_extension(path, &HEADER_EXTENSIONS);
            if is_code && entry.file_type().is_file() && !generated.contains(path) {
                texts.extend(fs_err::read(entry.path()).ok().map(|text| (path.to_owned(), text)));
            }
        }
        let listed: BTreeSet<_> = project.all_sections().flat_map(|section| &section.src).collect();
        let may_be_built = |path: &&String| is_source(path) && (project.kind.is_wrapped() || listed.contains(path));
        Ok(Self { sources: texts.keys().filter(may_be_built).cloned().collect(), root, texts })
    }

    /// The path in the project to which another leads, be it in the project itself or in its `copy`.
    pub fn locate(&self, path: &Path, copy: &Path) -> Option<String> {
        let real = path.canonicalize().ok()?;
        real.strip_prefix(copy).or(real.strip_prefix(&self.root)).ok()?.to_str().map(String::from)
    }

    /// The same path, if it is that of one of these files.
    pub fn editable(&self, path: &str) -> Option<&str> {
        self.texts.get_key_value(path).map(|(known, _)| known.as_str())
    }

    /// Makes an empty folder look like the project, with folders of its own and a link for each file.
    ///
    /// The project's own links are made to lead to the mirror, so that an edit there shows under every path of its file.
    pub fn mirror_in(&self, mirror: &Path) -> Result<()> {
        let mut walk =
            walkdir::WalkDir::new(&self.root).min_depth(1).into_iter().filter_entry(|entry| entry.path() != mirror);
        while let Some(entry) = walk.next() {
            let Ok(entry) = entry else { continue };
            let in_mirror = |path: &Path| path.strip_prefix(&self.root).ok().map(|own| mirror.join(own));
            let Some(place) = in_mirror(entry.path()) else { continue };
            if entry.file_type().is_dir() && !is_foreign(entry.path(), &self.root) {
                fs_err::create_dir(place)?;
                continue;
            }
            if entry.file_type().is_dir() {
                walk.skip_current_dir();
            }
            let linked = entry.path_is_symlink().then(|| in_mirror(&entry.path().canonicalize().ok()?)).flatten();
            symlink(linked.as_deref().unwrap_or(entry.path()), place)?;
        }
        Ok(())
    }
}
