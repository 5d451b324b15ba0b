//! Stores each distinct fatbin of a bundle once, in a data library for each toolkit, which the variants' libraries share.

mod data_library;
mod thinning;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::io::{BufWriter, Write};
use std::path::Path;

use data_library::DataLibrary;
use tempfile::TempDir;
use thinning::Library;

use crate::abi::from_origin;
use crate::capability::CudaVersion;
use crate::digest::Digest;
use crate::error::Result;
use crate::fatbin::shared::FOLDER;
use crate::manifest::Variant;
use crate::manifest::thinned::{MovedFatbin, RECORD, Record, Thinned, compress_rest};
use crate::package::Content;
use crate::util::{bytes, json, map};

/// A library with less device code than this would gain too little for a note to be worth reading.
const NOTED_BYTES: u64 = 1 << 20;

/// A bundle whose device code is to be shared.
pub(super) struct Bundle<'a> {
    pub project_name: &'a str,
    /// The folder that has a folder for each variant, as a path in the wheel.
    pub variants_folder: String,
    /// The paths in the wheel of the libraries that cukiln linked, by their toolkits.
    pub libraries: BTreeMap<CudaVersion, BTreeSet<String>>,
    pub files: BTreeMap<String, Content>,
}

/// A bundle's files, once they share their device code.
pub(super) struct Shared {
    pub files: BTreeMap<String, Content>,
    /// They name the libraries that had to keep their own copy.
    pub notes: Vec<String>,
    /// The new files lie here until the wheel is written.
    pub scratch: TempDir,
}

/// A library, with its path in the wheel.
type Member<'a> = (&'a str, Library<'a>);

/// Keeps the libraries that have a fatbin in common with another.
fn keep_sharers(members: &mut Vec<Member>) {
    let mut holders = HashMap::<_, HashSet<_>>::new();
    for (path, library) in members.iter() {
        for fatbin in &library.fatbins {
            holders.entry(fatbin.identity()).or_default().insert(*path);
        }
    }
    members.retain(|(_, library)| library.fatbins.iter().any(|fatbin| holders[&fatbin.identity()].len() > 1));
}

/// The state of one bundle's sharing.
struct Sharing<'a> {
    project_name: &'a str,
    /// The folder of the data libraries, as a path in the wheel.
    folder: String,
    record: Record,
    shared: Shared,
}

impl Sharing<'_> {
    fn data_library<'a>(&self, members: &'a [Member]) -> DataLibrary<'a> {
        DataLibrary::new(self.project_name, members.iter().flat_map(|(_, library)| &library.fatbins))
    }

    fn thin(&self, (path, library): &Member, data: &DataLibrary) -> Result<Vec<u8>, thinning::Obstacle> {
        let own_folder = Path::new(path).parent().unwrap_or(Path::new(""));
        library.thinned(data, &from_origin(own_folder, Path::new(&self.folder)))
    }

    /// Keeps the libraries that can be thinned.
    fn keep_thinnable(&mut self, members: &mut Vec<Member>) {
        let data = self.data_library(members);
        let obstacles: Vec<_> = members.iter().map(|member| self.thin(member, &data).err()).collect();
        let mut obstacles = obstacles.into_iter();
        members.retain(|(path, library)| {
            let Some(why) = obstacles.next().flatten() else { return true };
            let size: u64 = library.fatbins.iter().map(|fatbin| fatbin.bytes.len() as u64).sum();
            if size >= NOTED_BYTES {
                self.shared.notes.push(format!("`{path}` keeps its own {} of device code, since {why}", bytes(size)));
            }
            false
        });
    }

    /// Puts a new file into the wheel, and gives its SHA-256.
    fn add_file(&mut self, path: &str, write: impl FnOnce(&mut dyn Write) -> std::io::Result<()>) -> Result<Digest> {
        let scratch = self.shared.scratch.path().join(Digest::of(path).to_string());
        let mut file = BufWriter::new(fs_err::File::create(&scratch)?);
        write(&mut file)?;
        file.flush()?;
        let hash = Digest::sha256_of_file(&scratch)?;
        self.shared.files.insert(path.to_owned(), Content::File(scratch));
        Ok(hash)
    }

    /// Moves the fatbins of one toolkit's libraries into a data library.
    fn share(&mut self, mut members: Vec<Member>) -> Result<()> {
        keep_sharers(&mut members);
        self.keep_thinnable(&mut members);
        keep_sharers(&mut members);
        let Some((_, first)) = members.first() else { return Ok(()) };
        let data = self.data_library(&members);
        let data_library = format!("{}/{}", self.folder, data.file_name());
        let data_library_sha256 = self.add_file(&data_library, |mut file| data.write(first.header, &mut file))?;
        for member @ (path, library) in &members {
            let thinned = self.thin(member, &data).map_err(std::io::Error::other)?;
            let moved = library.fatbins.iter().map(|fatbin| MovedFatbin {
                from: fatbin.offset,
                to: data.place_of(fatbin),
                bytes: fatbin.bytes.len() as u64,
            });
            let fatbins: Vec<_> = moved.collect();
            let entry = Thinned {
                sha256: self.add_file(path, |file| file.write_all(&thinned))?,
                linked_sha256: Digest::sha256(library.bytes),
                data_library: data_library.clone(),
                data_library_sha256,
                rest: compress_rest(library.bytes, &fatbins, &thinned)?,
                fatbins,
            };
            self.record.insert((*path).to_owned(), entry);
        }
        Ok(())
    }
}

impl Bundle<'_> {
    /// Puts a variant's file at a path in the wheel.
    pub fn add(&mut self, variant: &Variant, file: &str, path: String, content: &Content) {
        if let Some(cuda) = variant.identity.cuda.filter(|_| variant.libraries().iter().any(|own| own == file)) {
            self.libraries.entry(cuda).or_default().insert(path.clone());
        }
        self.files.insert(path, content.clone());
    }

    pub fn share_device_code(self) -> Result<Shared> {
        let scratch = tempfile::Builder::new().prefix("cukiln-bundle").tempdir()?;
        let mut sharing = Sharing {
            project_name: self.project_name,
            folder: format!("{}/{FOLDER}", self.variants_folder),
            record: Record::new(),
            shared: Shared { files: self.files, notes: Vec::new(), scratch },
        };
        for paths in self.libraries.values() {
            let mut mapped = BTreeMap::new();
            for path in paths {
                if let Some(Content::File(file)) = sharing.shared.files.get(path) {
                    mapped.insert(path, map(file)?);
                }
            }
            // The build has read each library, and a file that is none has nothing to share.
            let members = mapped.iter().filter_map(|(path, bytes)| Some((path.as_str(), Library::read(bytes).ok()?)));
            sharing.share(members.collect())?;
        }
        let Sharing { folder, record, mut shared, .. } = sharing;
        if !record.is_empty() {
            shared.files.insert(format!("{folder}/{RECORD}"), json(&record)?.into());
        }
        Ok(shared)
    }
}
