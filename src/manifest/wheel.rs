//! Reads a build back from a wheel that cukiln packed.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use super::rewritten::{Moved, RECORD, Record};
use super::{FILE, Manifest};
use crate::digest::Digest;
use crate::error::{Diagnostic, Error, Result};

/// The most that is read of a manifest in a wheel.
const MAX_MANIFEST_BYTES: u64 = 1 << 30;

/// One variant's manifest in a wheel.
pub(crate) struct PackedManifest {
    /// The folder of the wheel that holds it: the package, or the variant's own in a bundle.
    pub folder: String,
    pub manifest: Manifest,
}

/// A wheel that is open for reading.
pub(crate) struct WheelFile {
    path: PathBuf,
    archive: zip::ZipArchive<fs_err::File>,
}

/// Whether a path is named as a wheel is.
pub(crate) fn is_wheel(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "whl") && !path.is_dir()
}

fn damaged(path: &Path, why: impl std::fmt::Display) -> Error {
    Diagnostic::new(format!("cannot read `{}`: {why}", path.display()))
        .help("check that it is the right file, and a whole copy of it")
        .input()
}

impl WheelFile {
    pub fn open(path: &Path) -> Result<Self> {
        let file = fs_err::File::open(path).map_err(|error| Diagnostic::new(error.to_string()).input())?;
        let archive = zip::ZipArchive::new(file).map_err(|error| damaged(path, error))?;
        Ok(Self { path: path.to_owned(), archive })
    }

    /// The content of one of its files.
    pub fn member(&mut self, name: &str) -> Result<impl Read> {
        self.archive.by_name(name).map_err(|error| damaged(&self.path, format!("`{name}`: {error}")))
    }

    fn names(&mut self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for index in 0..self.archive.len() {
            let member = self.archive.by_index(index).map_err(|error| damaged(&self.path, error))?;
            names.push(String::from_utf8_lossy(member.name_raw()).into_owned());
        }
        Ok(names)
    }

    /// The manifest of each of its variants. Other files of that name are the project's own.
    pub fn variant_manifests(&mut self) -> Result<Vec<PackedManifest>> {
        let mut found = Vec::new();
        for name in self.names()? {
            let Some(folder) = name.strip_suffix(&format!("/{FILE}")) else { continue };
            let reader = BufReader::new(self.member(&name)?.take(MAX_MANIFEST_BYTES));
            if let Ok(manifest) = serde_json::from_reader::<_, Manifest>(reader) {
                manifest.validate(&self.path)?;
                found.push(PackedManifest { folder: folder.to_owned(), manifest });
            }
        }
        Ok(found)
    }

    /// The record of the libraries that were rewritten. Only a bundle has any.
    pub fn rewritten(&mut self) -> Result<Record> {
        let ending = format!("/{RECORD}");
        let Some(name) = self.names()?.into_iter().find(|name| name.ends_with(&ending)) else {
            return Ok(Record::new());
        };
        let record = serde_json::from_reader(BufReader::new(self.member(&name)?.take(MAX_MANIFEST_BYTES)));
        record.map_err(|error| damaged(&self.path, format!("`{name}`: {error}")))
    }

    fn hash_of(&mut self, name: &str) -> Result<Digest> {
        let hash = Digest::sha256_of_reader(self.member(name)?);
        hash.map_err(|error| damaged(&self.path, error))
    }

    /// The hashes of its files that are named as one of a manifest's libraries is, in whichever folder.
    ///
    /// A rewritten library has the hash with which it was linked, as long as it and its data library are unchanged.
    fn library_hashes(&mut self, manifest: &Manifest) -> Result<BTreeSet<Digest>> {
        let libraries: Vec<_> = manifest.variants.iter().flat_map(|variant| variant.libraries()).collect();
        let wanted: BTreeSet<_> = libraries.iter().map(|library| Path::new(library).file_name()).collect();
        let record = self.rewritten()?;
        let data_libraries: BTreeSet<_> =
            record.values().flat_map(|entry| &entry.moved).map(|moved| &moved.data_library).collect();
        let mut found = BTreeMap::new();
        for name in self.names()? {
            if wanted.contains(&Path::new(&name).file_name()) || data_libraries.contains(&name) {
                found.insert(name.clone(), self.hash_of(&name)?);
            }
        }
        let is_intact = |moved: &Moved| found.get(&moved.data_library) == Some(&moved.sha256);
        let as_linked = |(name, hash): (&String, &Digest)| match record.get(name) {
            Some(entry) if entry.sha256 == *hash && entry.moved.iter().all(is_intact) => entry.linked_sha256,
            _ => *hash,
        };
        Ok(found.iter().map(as_linked).collect())
    }

    /// One manifest of all its variants, if their libraries are still those that were packed.
    pub fn manifest(&mut self) -> Result<Manifest> {
        let by_bytes = "`inspect`, `check` and `diff` read any wheel from its bytes";
        let packed = self.variant_manifests()?;
        let Some(first) = packed.first() else {
            let message = format!("`{}` holds no cukiln manifest", self.path.display());
            return Err(Diagnostic::new(message).help(format!("name a wheel that cukiln packed; {by_bytes}")).input());
        };
        let variants = packed.iter().flat_map(|packed| packed.manifest.variants.clone()).collect();
        let manifest = Manifest::new(&first.manifest.name, first.manifest.sources_hash, variants);

        let hashes = self.library_hashes(&manifest)?;
        for variant in &manifest.variants {
            if let Some(library) = variant.libraries().iter().find(|library| !hashes.contains(&variant.files[*library]))
            {
                let message = format!("`{library}` in `{}` was changed after it was packed", self.path.display());
                return Err(Diagnostic::new(message).help(format!("pack it again; {by_bytes}")).failed());
            }
        }
        Ok(manifest)
    }
}
