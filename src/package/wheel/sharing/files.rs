//! The files of a bundle, some of which are rewritten on their way into the wheel.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use memmap2::Mmap;
use tempfile::TempDir;

use crate::manifest::rewritten::{Moved, Record, Rewritten};
use crate::package::Content;
use crate::util::map;

/// What is known of a library that has been replaced.
struct Replaced {
    /// The file as it was linked.
    linked: PathBuf,
    moved: Option<Moved>,
}

/// Each file stands under its path in the wheel.
pub(in crate::package::wheel) struct Files {
    pub contents: BTreeMap<String, Content>,
    /// The new files lie here until the wheel is written.
    pub scratch: TempDir,
    replaced: BTreeMap<String, Replaced>,
}

impl Files {
    pub fn new() -> io::Result<Self> {
        let scratch = tempfile::Builder::new().prefix("cukiln-bundle").tempdir()?;
        Ok(Self { contents: BTreeMap::new(), scratch, replaced: BTreeMap::new() })
    }

    /// The present content of a library. Those of a build that is packed all lie on disk.
    pub(super) fn map(&self, path: &str) -> io::Result<Mmap> {
        match self.contents.get(path) {
            Some(Content::File(file)) => map(file),
            _ => Err(io::Error::other(format!("the bundle has no library `{path}`"))),
        }
    }

    /// Adds a new file, or replaces a library.
    pub(super) fn write(&mut self, path: &str, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
        let (file, name) = tempfile::NamedTempFile::new_in(&self.scratch)?.keep()?;
        let mut file = BufWriter::new(file);
        write(&mut file).and_then(|()| file.flush()).map_err(crate::util::at_path(&name))?;
        if let Some(Content::File(linked)) = self.contents.insert(path.to_owned(), Content::File(name)) {
            self.replaced.entry(path.to_owned()).or_insert(Replaced { linked, moved: None });
        }
        Ok(())
    }

    /// Notes where the fatbins of a replaced library have gone.
    pub(super) fn note_moved(&mut self, path: &str, moved: Moved) {
        self.replaced.entry(path.to_owned()).and_modify(|replaced| replaced.moved = Some(moved));
    }

    /// Gives the record by which each replaced library can be restored.
    pub fn take_record(&mut self) -> io::Result<Record> {
        let mut record = Record::new();
        for (path, Replaced { linked, moved }) in std::mem::take(&mut self.replaced) {
            let entry = Rewritten::new(&map(&linked)?, &self.map(&path)?, moved)?;
            record.insert(path, entry);
        }
        Ok(record)
    }
}
