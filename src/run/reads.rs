//! The files that a step turned out to read, and whether they are still the same.
//!
//! A result stays valid while those files are unchanged and no file has appeared, or gone, where the search for one
//! of them would look. The lists are stored by content, one for each toolchain and one for the rest, so the thousands
//! of steps that read the same headers share a list and check it once.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use memchr::memmem;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::executor::FilesRead;
use super::fingerprint::{ABSENT, ByStamp, Fingerprints, Stamp, edited};
use super::folders::Folders;
use super::has_include::{Conditions, names_asked_for};
use super::include_names::{Hit, IncludeNames, tails};
use super::key::Part;
use super::memo::Memo;
use super::mounts::Mounted;
use super::{Blob, Cache, Mounts, Reads, TOOLS};
use crate::digest::Digest;
use crate::error::{Diagnostic, Error, Result};
use crate::util::locked;

/// What one or more steps read, and a hash of how it all stood.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Observed {
    pub lists: Vec<Blob>,
    /// The folders that gcc searched beside those of [`Reads::search`], such as those that a wrapper adds.
    further_folders: Vec<String>,
    /// Whether the lazy define was used.
    uses_define: bool,
    /// The text by which the step may have looked for files that no list names. Its result then serves no later build.
    pub unsure_of: Option<String>,
    pub state: Digest,
}

/// The files that were read from one toolchain, or from none, as the cache stores them.
#[derive(Default, Serialize, Deserialize)]
struct List {
    files: BTreeSet<String>,
    /// Names that `__has_include` asked for, and those by which a generated header could have been included.
    probes: BTreeSet<String>,
}

/// A [`List`], indexed for searches.
struct Loaded {
    /// Of the stored list.
    digest: Digest,
    files: BTreeSet<String>,
    /// The folders of those files, which `#include "…"` searches first.
    folders: BTreeSet<String>,
    /// Every name by which a file could have been included.
    names: IncludeNames,
}

impl Loaded {
    fn new(digest: Digest, list: List) -> Self {
        let names = IncludeNames::new(list.files.iter(), list.probes.iter());
        let folders = list.files.iter().map(|path| path.rsplit_once('/').map_or(".", |(folder, _)| folder));
        let folders = FxHashSet::from_iter(folders).into_iter().map(String::from).collect();
        Self { digest, folders, files: list.files, names }
    }

    /// Any of its files shows which toolchain it is for.
    fn first(&self) -> &str {
        self.files.first().map_or("", String::as_str)
    }
}

/// What a file's text says that the list of files read does not.
pub(super) struct Scan {
    conditions: Conditions,
    /// Whether the lazy define's name occurs.
    mentions_define: bool,
}

/// The scans without a lazy define, which the runners of a process share.
pub(super) type KnownScans = Arc<ByStamp<Arc<Scan>>>;

/// The files that searches of some folders could find.
struct Found {
    paths: Vec<String>,
    /// Of the paths, not of the files' contents.
    digest: Digest,
}

/// A list, and a folder on this machine.
#[derive(PartialEq, Eq, Hash)]
struct ListInFolder {
    list: Digest,
    folder: OsString,
}

/// A search for the names of one list in the folders of another's files.
#[derive(PartialEq, Eq, Hash)]
struct BesideKey {
    including: Digest,
    included: Digest,
    /// Where the first including file is on this machine, since equal lists may be mounted from different places.
    location: OsString,
}

/// A file on this machine, and whether its scan looks for the lazy define.
#[derive(PartialEq, Eq, Hash)]
struct ScanKey {
    file: PathBuf,
    seeks_define: bool,
}

/// One runner's view of the file system.
pub(super) struct Observer {
    pub fingerprints: Fingerprints,
    lists: Mutex<FxHashMap<Digest, Arc<Loaded>>>,
    folders: Folders,
    /// The names of a list that are files in a folder.
    hits: Memo<ListInFolder, Arc<Vec<Hit>>>,
    beside: Memo<BesideKey, Arc<Found>>,
    /// One hash for a list's files in a toolchain that has no pin.
    contents: Memo<ListInFolder, Digest>,
    scans: Memo<ScanKey, Arc<Scan>>,
    known_scans: KnownScans,
}

/// The path by which gcc would list a file that it finds in a folder.
fn path_of(hit: &Hit, folder: &str, mounts: &Mounts) -> String {
    // Unless it is told not to, gcc lists a system header by its real path. A link may have led elsewhere since.
    if mounts.is_callers { hit.real.to_string_lossy().into_owned() } else { [folder, &hit.name].join("/") }
}

fn scan(path: &Path, define: Option<&str>) -> Result<Arc<Scan>> {
    let text = fs_err::read(path)?;
    let mentions_define = define.is_some_and(|name| memmem::find(&text, name.as_bytes()).is_some());
    Ok(Arc::new(Scan { conditions: Conditions::read(&text), mentions_define }))
}

pub(super) fn lost_list() -> Error {
    Diagnostic::new("a cached list of headers was damaged or removed during the build")
        .help("run the build again")
        .failed()
}

impl Observer {
    pub fn new(fingerprints: Fingerprints, folders: Folders, known_scans: KnownScans) -> Self {
        Self {
            fingerprints,
            lists: Mutex::default(),
            folders,
            hits: Memo::default(),
            beside: Memo::default(),
            contents: Memo::default(),
            scans: Memo::default(),
            known_scans,
        }
    }

    /// `None` if the cache no longer has it.
    fn load(&self, cache: &Cache, blob: Blob) -> Result<Option<Arc<Loaded>>> {
        if let Some(loaded) = locked(&self.lists).get(&blob.digest) {
            return Ok(Some(loaded.clone()));
        }
        let Some(list) = cache.json_if_present::<List>(blob)? else { return Ok(None) };
        let loaded = Arc::new(Loaded::new(blob.digest, list));
        locked(&self.lists).insert(blob.digest, loaded.clone());
        Ok(Some(loaded))
    }

    /// The files that a folder has for the names of a list.
    fn search(&self, mounts: &Mounts, folder: &str, list: &Loaded) -> Result<Arc<Vec<Hit>>> {
        // Such a folder holds a step's own inputs. The one of that name in the project is hidden from steps.
        if Path::new(folder).starts_with(TOOLS) && mounts.locate(folder).is_none() {
            return Ok(Arc::default());
        }
        let real = mounts.real(folder);
        self.hits.get(ListInFolder { list: list.digest, folder: real.clone().into() }, || {
            let Some(listing) = self.folders.at(&real)? else { return Ok(Arc::default()) };
            Ok(Arc::new(list.names.found_in(&listing, &self.folders)?))
        })
    }

    /// A hash of each file of a list, or one for all if they are a toolchain's.
    fn contents(&self, mounts: &Mounts, list: &Loaded) -> Result<Vec<Part>> {
        let hash = |path: &String| Ok(self.fingerprints.source(&mounts.real(path))?.unwrap_or(ABSENT));
        let Some(Mounted { name, mount, .. }) = mounts.locate(list.first()) else {
            return list.files.iter().map(|path| Ok((path.clone(), hash(path)?))).collect();
        };
        let digest = match mount.pin {
            Some(pin) => pin,
            None => {
                let key = ListInFolder { list: list.digest, folder: mount.path.clone().into() };
                self.contents.get(key, || {
                    let hashes = list.files.iter().map(hash).collect::<Result<Vec<_>>>()?;
                    Ok(Digest::of_parts(hashes))
                })?
            }
        };
        Ok(vec![(format!("the headers of {name}"), digest)])
    }

    /// The files that the include path has for the names of the lists.
    fn search_include_path(
        &self,
        lists: &[Arc<Loaded>],
        mounts: &Mounts,
        folders: [&[String]; 2],
    ) -> Result<Vec<String>> {
        let toolchain = |path| mounts.locate(path).map(|mounted| mounted.name);
        let mut found = Vec::new();
        // `-include` and the assembler look in the project's own folder first.
        for folder in folders.into_iter().flatten().map(String::as_str).chain(["."]) {
            // The pin of a toolchain that was read from stands for its folders too.
            if mounts.may_change(folder) || lists.iter().all(|list| toolchain(list.first()) != toolchain(folder)) {
                for list in lists {
                    found.extend(self.search(mounts, folder, list)?.iter().map(|hit| path_of(hit, folder, mounts)));
                }
            }
        }
        Ok(found)
    }

    /// The files that `#include "…"` could find beside those of `including`, for the names of `included`.
    fn search_beside(&self, mounts: &Mounts, including: &Loaded, included: &Loaded) -> Result<Arc<Found>> {
        let location = mounts.real(including.first()).into();
        let key = BesideKey { including: including.digest, included: included.digest, location };
        self.beside.get(key, || {
            let mut paths = Vec::new();
            for folder in &including.folders {
                paths.extend(self.search(mounts, folder, included)?.iter().map(|hit| path_of(hit, folder, mounts)));
            }
            let digest = Digest::of_parts(&paths);
            Ok(Arc::new(Found { paths, digest }))
        })
    }

    /// How the lists stand now, part by part. `visit` sees each file that a search could find in a folder that may change.
    fn state(
        &self,
        lists: &[Arc<Loaded>],
        mounts: &Mounts,
        folders: [&[String]; 2],
        mut visit: impl FnMut(&str),
    ) -> Result<Vec<Part>> {
        let mut parts = Vec::new();
        for list in lists {
            parts.extend(self.contents(mounts, list)?);
        }
        let mut found = self.search_include_path(lists, mounts, folders)?;
        for path in &found {
            if mounts.may_change(path) {
                visit(path);
            }
        }
        for including in lists.iter().filter(|list| mounts.may_change(list.first())) {
            for included in lists {
                let beside = self.search_beside(mounts, including, included)?;
                for path in &beside.paths {
                    visit(path);
                }
                found.push(beside.digest.to_string());
            }
        }
        parts.push(("the files on the include path".to_owned(), Digest::of_parts(found)));
        Ok(parts)
    }

    fn load_all(&self, cache: &Cache, blobs: &[Blob]) -> Result<Option<Vec<Arc<Loaded>>>> {
        blobs.iter().map(|blob| self.load(cache, *blob)).collect()
    }

    /// Adds the lazy define to the parts if it was used, and hashes them all.
    fn seal(mut parts: Vec<Part>, uses_define: bool, reads: &Reads) -> (Digest, Vec<Part>) {
        if uses_define && let Some(define) = &reads.lazy_define {
            parts.push((define.name.clone(), Digest::of(&define.value)));
        }
        (Digest::of_parts(parts.iter().map(|(_, digest)| digest)), parts)
    }

    /// The files of some lists that may change, as steps name them.
    pub fn changeable_files(&self, cache: &Cache, lists: &[Blob], mounts: &Mounts) -> Result<Vec<String>> {
        let lists = self.load_all(cache, lists)?.ok_or_else(lost_list)?;
        let changeable = lists.iter().filter(|list| mounts.may_change(list.first()));
        Ok(changeable.flat_map(|list| list.files.iter().cloned()).collect())
    }

    /// Whether some lists have a file whose path ends so.
    pub fn has_file(&self, cache: &Cache, lists: &[Blob], ending: &str) -> Result<bool> {
        let lists = self.load_all(cache, lists)?.unwrap_or_default();
        Ok(lists.iter().flat_map(|list| &list.files).any(|path| path.ends_with(ending)))
    }

    /// How what was once observed stands now. `None` if the cache no longer has its lists.
    pub fn current_state(
        &self,
        cache: &Cache,
        observed: &Observed,
        mounts: &Mounts,
        reads: &Reads,
    ) -> Result<Option<Digest>> {
        let Some(lists) = self.load_all(cache, &observed.lists)? else { return Ok(None) };
        let parts = self.state(&lists, mounts, [&reads.search, &observed.further_folders], |_| ())?;
        let (state, _) = Self::seal(parts, observed.uses_define, reads);
        Ok(Some(state))
    }

    /// All files of some lists, as steps name them.
    pub fn listed_files(&self, cache: &Cache, lists: &[Blob]) -> Result<BTreeSet<String>> {
        let lists = self.load_all(cache, lists)?.ok_or_else(lost_list)?;
        Ok(lists.iter().flat_map(|list| list.files.iter().cloned()).collect())
    }

    /// Every file that the searches of a step could find, in any folder. It is `None` if not all of them are known.
    pub fn findable(
        &self,
        cache: &Cache,
        mounts: &Mounts,
        reads: &Reads,
        files: &FilesRead,
    ) -> Result<Option<BTreeSet<String>>> {
        let (observed, _) = self.observe(cache, mounts, reads, files.clone())?;
        if observed.unsure_of.is_some() {
            return Ok(None);
        }
        // gcc does not list the name by which it meets a file again that has `#pragma once`.
        let mut spelt = List::default();
        let define = reads.lazy_define.as_ref().map(|define| &*define.name);
        for path in files.paths.iter().filter(|path| mounts.may_change(path)) {
            spelt.probes.extend(self.scan_of(&mounts.real(path), define)?.conditions.included.iter().cloned());
        }
        let blobs = [observed.lists, vec![cache.put_json(&spelt)?]].concat();
        let lists = self.load_all(cache, &blobs)?.ok_or_else(lost_list)?;
        let folders = lists.iter().flat_map(|list| &list.folders).chain(&files.search).map(String::as_str);
        let mut found = BTreeSet::new();
        for folder in BTreeSet::from_iter(folders.chain(["."])) {
            for list in &lists {
                found.extend(self.search(mounts, folder, list)?.iter().map(|hit| path_of(hit, folder, mounts)));
            }
        }
        Ok(Some(found))
    }

    fn scan_of(&self, real: &Path, define: Option<&str>) -> Result<Arc<Scan>> {
        let key = ScanKey { file: real.to_owned(), seeks_define: define.is_some() };
        self.scans.get(key, || match Stamp::of(real)? {
            Some(stamp) if define.is_none() => self.known_scans.get(real, stamp, || scan(real, None)),
            _ => scan(real, define),
        })
    }

    /// Records how the files that a step read stand. Fails if any of them was edited since it began.
    pub fn observe(
        &self,
        cache: &Cache,
        mounts: &Mounts,
        reads: &Reads,
        files: FilesRead,
    ) -> Result<(Observed, Vec<Part>)> {
        let FilesRead { paths, inputs, search, start, output_has_define } = files;
        let define = reads.lazy_define.as_ref().map(|define| &*define.name);
        let mut uses_define = output_has_define;
        // By the name of their toolchain. The project's files have the empty name.
        let mut lists = BTreeMap::<String, List>::new();
        let mut scans = Vec::new();
        for path in paths {
            let real = mounts.real(&path);
            let toolchain = mounts.locate(&path).map(|mounted| mounted.name);
            if mounts.may_change(&path) {
                self.fingerprints.check_unchanged(&real, start)?;
            }
            let scanned = self.scan_of(&real, define)?;
            // A use through a toolchain's macro shows in the output.
            uses_define |= scanned.mentions_define && toolchain.is_none();
            let list = toolchain.unwrap_or_default().to_owned();
            lists.entry(list.clone()).or_default().files.insert(path);
            scans.push((list, scanned));
        }

        let command_line = Conditions::read(reads.definitions.as_bytes());
        let conditions: Vec<_> = scans.iter().map(|(_, scanned)| &scanned.conditions).chain([&command_line]).collect();
        // A step without a depfile runs no preprocessor.
        let asked_for = if reads.depfile.is_some() { names_asked_for(&conditions) } else { Ok(Vec::new()) };
        let unsure_of = asked_for.as_ref().err().filter(|_| !reads.is_keyed_by_text).cloned();
        // The names of the command line go with those of the project's files.
        let owners = scans.iter().map(|(list, _)| list.as_str()).chain([""]);
        for (list, names) in owners.zip(asked_for.unwrap_or_default()).filter(|(_, names)| !names.is_empty()) {
            lists.entry(list.to_owned()).or_default().probes.extend(names);
        }
        // A file that appears in the project could be found in place of a generated header.
        if let Some(own) = lists.get_mut("") {
            own.probes.extend(inputs.iter().flat_map(|path| tails(path)).map(String::from));
            // gcc lists a caller's system header by its real path, which need not end in the name that led to it.
            if mounts.is_callers {
                let known: FxHashSet<_> = own.files.iter().flat_map(|path| tails(path)).collect();
                let spelt = scans.iter().flat_map(|(_, scanned)| &scanned.conditions.included);
                own.probes.extend(spelt.filter(|name| !known.contains(name.as_str())).cloned());
            }
        }
        let lists = lists.values().map(|list| cache.put_json(list)).collect::<Result<Vec<_>>>()?;
        let loaded = self.load_all(cache, &lists)?.ok_or_else(lost_list)?;
        let mut findable = Vec::new();
        let is_further = |folder: &String| mounts.may_change(folder) && !reads.search.contains(folder);
        let further_folders: Vec<_> = search.into_iter().filter(is_further).collect();
        let parts =
            self.state(&loaded, mounts, [&reads.search, &further_folders], |path| findable.push(mounts.real(path)))?;
        for path in findable {
            if Stamp::of(&path)?.is_some_and(|stamp| stamp.changed_since(start)) {
                return Err(edited(&path));
            }
        }
        let (state, parts) = Self::seal(parts, uses_define, reads);
        Ok((Observed { lists, further_folders, uses_define, unsure_of, state }, parts))
    }
}
