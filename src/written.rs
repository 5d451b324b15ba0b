//! The record of the files that cukiln has written among a project's own. It replaces or removes such a file only while
//! the file still holds what it wrote.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::error::Result;
use crate::util::{if_present, json, lock_folder, write_atomic, write_if_changed};

const WORK_FOLDER: &str = ".cukiln";
const TIME_TRACES: &str = "time-traces";
const RECORD: &str = "written.json";
/// The one recorded file that is not the output of a `generate` command.
pub(crate) const COMPILE_COMMANDS: &str = "compile_commands.json";

/// The project's `.cukiln` folder, for what belongs to this machine and so not in the output. Git ignores it.
pub(crate) fn work_folder(root: &Path) -> io::Result<PathBuf> {
    let folder = root.join(WORK_FOLDER);
    write_if_changed(&folder.join(".gitignore"), "*\n")?;
    Ok(folder)
}

/// Where the traces of `--fdevice-time-trace` are kept for one variant. Nothing in the work folder is ever packed.
pub(crate) struct TraceFolder {
    root: PathBuf,
    variant: String,
}

impl TraceFolder {
    pub fn new(root: &Path, variant: &str) -> Self {
        Self { root: root.to_owned(), variant: variant.to_owned() }
    }

    /// The path for a source's trace whose name has some ending. It lies in the folder, wherever the source does.
    pub fn place(&self, source: &str, ending: &str) -> io::Result<PathBuf> {
        let parts = source.split('/').map(|part| if part == ".." { "__" } else { part });
        let mut path = work_folder(&self.root)?.join(TIME_TRACES).join(&self.variant);
        path.extend(parts.filter(|part| !part.is_empty()));
        path.as_mut_os_string().push(ending);
        Ok(path)
    }

    /// Tells the user where the traces are.
    pub fn note(&self) -> String {
        format!("nvcc's time traces are in `{}`", self.root.join(WORK_FOLDER).join(TIME_TRACES).display())
    }
}

/// Tells one content of a file from all others. The size spares reading a large file that cannot be the same.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Version {
    size: u64,
    digest: Digest,
}

impl Version {
    fn of(content: &[u8]) -> Self {
        Self { size: content.len() as u64, digest: Digest::of(content) }
    }

    fn is_at(self, file: &Path) -> bool {
        let has_size = fs_err::metadata(file).is_ok_and(|found| found.is_file() && found.len() == self.size);
        has_size && Digest::of_file(file).is_ok_and(|digest| digest == self.digest)
    }
}

/// Whose a path is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Owner {
    /// Nothing is there.
    Nobody,
    /// The file holds what cukiln wrote.
    Cukiln,
    /// cukiln wrote the file, and someone has changed it since.
    Editor,
    /// cukiln never wrote what is there.
    Other,
}

/// The record of one project.
pub(crate) struct Written {
    root: PathBuf,
    /// Each file has its newest version and the one before it. The record is saved before the files are written, so
    /// an interrupted build may leave either.
    files: BTreeMap<String, Vec<Version>>,
}

impl Written {
    /// Without a record that can be read, no file counts as cukiln's.
    pub fn read(root: &Path) -> Self {
        let bytes = fs_err::read(root.join(WORK_FOLDER).join(RECORD)).unwrap_or_default();
        Self { root: root.to_owned(), files: serde_json::from_slice(&bytes).unwrap_or_default() }
    }

    /// The paths of all files that a `generate` command has made.
    pub fn generated(&self) -> impl Iterator<Item = &String> {
        self.files.keys().filter(|path| *path != COMPILE_COMMANDS)
    }

    pub fn owner(&self, path: &str) -> Owner {
        let file = self.root.join(path);
        match self.files.get(path) {
            // cukiln writes no links, so even one that leads nowhere is someone else's.
            _ if file.is_symlink() => Owner::Other,
            _ if !file.exists() => Owner::Nobody,
            Some(versions) if versions.iter().any(|version| version.is_at(&file)) => Owner::Cukiln,
            Some(_) => Owner::Editor,
            None => Owner::Other,
        }
    }

    /// Whether a path already leads to this content.
    pub fn holds(&self, path: &str, content: &[u8]) -> bool {
        Version::of(content).is_at(&self.root.join(path))
    }

    /// Changes the saved record. Other builds of the project wait until the returned lock is dropped.
    fn change(&mut self, change: impl FnOnce(&mut BTreeMap<String, Vec<Version>>)) -> Result<fs_err::File> {
        let folder = work_folder(&self.root)?;
        let lock = lock_folder(&folder)?;
        *self = Self::read(&self.root);
        change(&mut self.files);
        write_if_changed(&folder.join(RECORD), json(&self.files)?)?;
        Ok(lock)
    }

    /// Gives each path its content. If one of them holds someone else's, nothing is written and that one is returned.
    ///
    /// A file that already has the content counts as cukiln's from now on, since replacing it loses nothing.
    pub fn write<'a>(&mut self, files: &[(&'a str, &[u8])]) -> Result<Option<(&'a str, Owner)>> {
        let outdated: Vec<_> = files.iter().filter(|(path, content)| !self.holds(path, content)).collect();
        // Another build may have written them since the record was read.
        *self = Self::read(&self.root);
        let mut owners = outdated.iter().map(|(path, _)| (*path, self.owner(path)));
        if let Some(taken) = owners.find(|(_, owner)| matches!(owner, Owner::Editor | Owner::Other)) {
            return Ok(Some(taken));
        }
        let root = self.root.clone();
        let lock = self.change(|record| {
            for (path, content) in files {
                let newest = Version::of(content);
                let versions = record.entry((*path).to_owned()).or_default();
                if versions.first() != Some(&newest) {
                    versions.retain(|version| *version != newest && version.is_at(&root.join(path)));
                    versions.insert(0, newest);
                }
            }
        });
        // A project that is up to date may be read-only.
        if !outdated.is_empty() {
            let _lock = lock?;
            for (path, content) in outdated {
                write_atomic(&self.root.join(path), content)?;
            }
        }
        Ok(None)
    }

    /// Removes a file if it holds what cukiln wrote.
    pub fn remove(&mut self, path: &str) -> Result<()> {
        if self.owner(path) == Owner::Cukiln {
            if_present(fs_err::remove_file(self.root.join(path)))?;
        }
        self.release(path)
    }

    /// Leaves a file to the user for good.
    pub fn release(&mut self, path: &str) -> Result<()> {
        self.change(|record| _ = record.remove(path)).map(drop)
    }
}
