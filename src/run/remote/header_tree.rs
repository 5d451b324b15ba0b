//! The headers that go to a worker with a step of gcc's, and the checks that gcc sees there what it would see here.
//!
//! A worker has plain copies of some files. So a step stays here if links or the files' times could matter to it, and
//! its result is refused if it has read anything that the scan did not.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use memchr::memmem;

use super::content::Content;
use crate::error::Result;
use crate::run::executor::FilesRead;
use crate::run::fingerprint::{ByStamp, Stamp, edited};
use crate::run::shipping::Headers;
use crate::run::{Mounts, TOOLS};
use crate::util::plain_parts;

/// A text with one of these depends on the time of a file.
const READERS_OF_TIMES: [&str; 2] = ["__TIMESTAMP__", "GCC dependency"];

/// A source or a header, with what its text says of its fitness for a worker.
pub(super) struct Header {
    pub content: Content,
    /// Whether it may have `#pragma once`, by which gcc takes files with equal content and times for one.
    may_be_read_once: bool,
    is_bound_to_machine: bool,
}

/// The headers that this command has read for workers.
pub(super) type KnownHeaders = ByStamp<Arc<Header>>;

/// Whether a text has `#import`, which compares files by their times, or names another file for gcc to quote from.
fn has_unfit_directive(text: &[u8]) -> bool {
    memchr::memchr_iter(b'#', text).any(|at| {
        let is_blank = |byte: &&u8| matches!(byte, b' ' | b'\t');
        let rest = &text[at + 1..];
        let name = &rest[rest.iter().take_while(is_blank).count()..];
        let is_unfit =
            name.starts_with(b"line") || name.starts_with(b"import") || name.first().is_some_and(u8::is_ascii_digit);
        is_unfit && matches!(text[..at].iter().rev().find(|byte| !is_blank(byte)), None | Some(b'\n' | b'\r'))
    })
}

impl Header {
    fn new(text: Vec<u8>) -> Self {
        let has = |word: &str| memmem::find(&text, word.as_bytes()).is_some();
        Self {
            may_be_read_once: has("once") && (has("pragma") || has("_Pragma")),
            is_bound_to_machine: READERS_OF_TIMES.into_iter().any(has) || has_unfit_directive(&text),
            content: Content::new(text),
        }
    }

    fn read(path: &Path, known: &KnownHeaders) -> Result<Arc<Self>> {
        let stamp = Stamp::of(path)?.ok_or_else(|| edited(path))?;
        known.get(path, stamp, || Ok(Arc::new(Self::new(fs_err::read(path)?))))
    }
}

/// The files and folders for one step, as gcc spells them.
pub(super) struct HeaderTree {
    pub files: BTreeMap<String, Arc<Header>>,
    /// Those of the include path that exist.
    pub folders: Vec<String>,
    headers: Arc<Headers>,
    /// Whether two of the files could be taken for one.
    has_twins: bool,
}

/// A path without `.` and `..`. It is `None` for one that leads out of an action's folder.
pub(super) fn inner_path(path: &str) -> Option<String> {
    plain_parts(path.split('/')).filter(|_| !path.starts_with('/')).map(|parts| parts.join("/"))
}

/// Whether a folder is reached without a link, from the project's own or from that of its toolchain.
fn is_plain_folder(folder: &str, mounts: &Mounts) -> bool {
    let Some(inner) = inner_path(folder) else { return false };
    let (top, rest) = mounts.locate(&inner).map_or((&mounts.folder, &*inner), |found| (&found.mount.path, found.rest));
    let expected = fs_err::canonicalize(top).map(|top| top.join(rest));
    expected.is_ok_and(|expected| fs_err::canonicalize(mounts.real(folder)).is_ok_and(|real| real == expected))
}

impl HeaderTree {
    /// Reads the files that a scan has found. The inner error says why the step must stay here. This blocks.
    pub fn gather(
        headers: &Arc<Headers>,
        is_own_scan: bool,
        mounts: &Mounts,
        known: &KnownHeaders,
    ) -> Result<Result<Self, String>> {
        // The other folders with such a name hold the step's own inputs.
        let is_on_disk = |folder: &&String| !folder.starts_with(TOOLS) || mounts.locate(folder).is_some();
        let folders = headers.search.iter().filter(is_on_disk).filter(|folder| mounts.real(folder).is_dir());
        let folders: Vec<_> = folders.cloned().collect();
        let paths: BTreeSet<_> = headers.read.iter().chain(&headers.quoted).chain(&headers.findable).collect();
        let parents = paths.iter().map(|path| path.rfind('/').map_or(".", |slash| &path[..=slash]));
        let all_folders: BTreeSet<_> = parents.chain(folders.iter().map(String::as_str)).collect();
        if let Some(folder) = all_folders.into_iter().find(|folder| !is_plain_folder(folder, mounts)) {
            return Ok(Err(format!("`{folder}` lies outside the project and its toolchains, or behind a link")));
        }

        let mut files = BTreeMap::new();
        let mut read_once = HashMap::new();
        let mut has_twins = false;
        let is_read = |path: &&String| headers.read.contains(*path) || headers.quoted.contains(*path);
        let (read, unread): (Vec<_>, Vec<_>) = paths.into_iter().partition(is_read);
        let (mut contents_read, empty) = (HashSet::new(), Arc::new(Header::new(Vec::new())));
        for path in read.into_iter().chain(unread) {
            let mut header = Header::read(&mounts.real(path), known)?;
            if is_read(&path) {
                contents_read.insert(header.content.digest);
            } else if !contents_read.contains(&header.content.digest) {
                // A search needs only to find such a file. Its text may be private, and is none of the farm's business.
                header = empty.clone();
            }
            if header.is_bound_to_machine && is_read(&path) {
                return Ok(Err(format!("`{path}` depends on the time of a file, or has a `#line`")));
            }
            if header.may_be_read_once {
                let first = *read_once.entry(header.content.digest).or_insert(path);
                has_twins |= first != path && inner_path(first) != inner_path(path);
            }
            files.insert(path.clone(), header);
        }
        if has_twins && !is_own_scan {
            return Ok(Err(
                "two of its headers are equal, and `#pragma once` tells them apart by their times".to_owned()
            ));
        }
        Ok(Ok(Self { files, folders, headers: headers.clone(), has_twins }))
    }

    /// When the scan began. No file may have changed since.
    pub fn start(&self) -> Stamp {
        self.headers.start
    }

    /// Whether a step that has read these files on a worker would have read just them here.
    pub fn covers(&self, on_worker: &FilesRead) -> bool {
        let read = BTreeSet::from_iter(&on_worker.paths);
        on_worker.search == self.headers.search
            && read.iter().all(|path| self.headers.read.contains(*path))
            && (!self.has_twins || read.len() == self.headers.read.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::{strings, write_atomic};

    fn gather(read: &[&str], search: &[&str], is_own_scan: bool) -> Result<HeaderTree, String> {
        let top = tempfile::tempdir().unwrap();
        let project = top.path().join("project");
        for (path, text) in [
            ("in/plain.h", "// See # 1 and #line.\n#define A(x) #x"),
            ("in/once.h", "#pragma once"),
            ("twin.h", "#pragma once"),
            ("time.h", "char* t = __TIMESTAMP__;"),
            ("parser.h", "int a;\n  #  line 3 \"parser.y\""),
            ("../outside.h", ""),
        ] {
            write_atomic(&project.join(path), text).unwrap();
        }
        std::os::unix::fs::symlink("in", project.join("link")).unwrap();
        let headers = Headers {
            read: BTreeSet::from_iter(strings(read)),
            findable: ["./in/once.h".to_owned()].into(),
            quoted: BTreeSet::new(),
            search: BTreeSet::from_iter(strings(search)),
            start: Stamp::of(&project).unwrap().unwrap(),
        };
        let known = KnownHeaders::default();
        HeaderTree::gather(&Arc::new(headers), is_own_scan, &Mounts::of_project(&project), &known).unwrap()
    }

    fn covers(tree: &HeaderTree, paths: &[&str], search: &[&str]) -> bool {
        let (paths, search) = (strings(paths), BTreeSet::from_iter(strings(search)));
        tree.covers(&FilesRead { paths, inputs: Vec::new(), search, start: tree.start(), output_has_define: false })
    }

    #[test]
    fn what_copies_cannot_stand_for_stays_here() {
        for (file, folder, why) in [
            ("time.h", "in", "the time of a file"),
            ("parser.h", "in", "`#line`"),
            ("twin.h", "in", "are equal"),
            ("link/plain.h", "in", "behind a link"),
            ("in/plain.h", "link", "behind a link"),
            ("../outside.h", "in", "outside"),
            ("in/plain.h", "/usr", "outside"),
        ] {
            assert!(gather(&[file], &[folder], false).err().unwrap().contains(why), "{file} {folder}");
        }
    }

    #[test]
    fn a_file_that_was_only_found_travels_without_its_text() {
        let sent = |read| gather(&[read], &["in"], true).unwrap().files["./in/once.h"].content.digest;
        assert!(sent("in/plain.h") == Content::new(Vec::new()).digest);
        assert!(sent("in/once.h") == Content::new(b"#pragma once".to_vec()).digest);
    }

    #[test]
    fn a_result_counts_only_if_the_scan_has_read_all_that_it_did() {
        let (read, search) = (["in/plain.h", "in/../in/once.h"], ["absent", "in"]);
        let tree = gather(&read, &search, false).unwrap();
        assert_eq!(tree.folders, ["in"]);
        assert!(covers(&tree, &read, &search) && covers(&tree, &read[..1], &search));
        assert!(!covers(&tree, &["./in/once.h"], &search) && !covers(&tree, &read, &["in"]));

        let twins = ["in/once.h", "twin.h"];
        let tree = gather(&twins, &[], true).unwrap();
        assert!(covers(&tree, &twins, &[]) && !covers(&tree, &twins[..1], &[]));
    }
}
