//! Puts what was built into the forms that ship: Hub folders, wheels, an index and a report.

pub(crate) mod belonging;
pub(crate) mod builder;
mod built;
pub(crate) mod card;
pub(crate) mod editable;
mod guard;
pub(crate) mod hub;
mod library;
pub(crate) mod load_checks;
mod merge;
mod output;
pub(crate) mod python_checks;
pub(crate) mod python_layout;
mod python_source;
pub(crate) mod report;
mod revision;
pub(crate) mod sdist;
mod seal;
mod source_record;
mod variant_folder;
mod wheel;
mod zip_layout;

use std::io::{self, Read};
use std::path::{Path, PathBuf};

pub(crate) use built::{Built, GivenWheel, folder_of_variant, manifest_of_build};
pub(crate) use library::{BUNDLED, Library};
pub(crate) use merge::merge;
pub(crate) use merge::merge_built;
pub(crate) use output::OutputFolder;
pub(crate) use revision::Revision;
pub(crate) use source_record::SourceRecord;
pub(crate) use variant_folder::VariantFolder;
pub(crate) use wheel::{
    Distribution, OwnWheel, check_options, excludes, native_flags, pack_for_install, parse_requirement, read_version,
};
pub use wheel::{Packed, Wheel, WheelOptions, pack};

use crate::digest::Digest;
use crate::error::Result;
use crate::run::{Blob, Cache};

/// The content of a file that is to be written to a folder or an archive.
#[derive(Clone)]
pub(crate) enum Content {
    Bytes(Vec<u8>),
    File(PathBuf),
    /// What a step gave.
    Cached(Cache, Blob),
}

impl Content {
    pub fn open(&self) -> Result<Box<dyn Read + '_>> {
        Ok(match self {
            Self::Bytes(bytes) => Box::new(&bytes[..]),
            Self::File(path) => Box::new(fs_err::File::open(path)?),
            Self::Cached(cache, blob) => cache.open(*blob)?,
        })
    }

    pub fn size(&self) -> io::Result<u64> {
        Ok(match self {
            Self::Bytes(bytes) => bytes.len() as u64,
            Self::File(path) => fs_err::metadata(path)?.len(),
            Self::Cached(_, blob) => blob.size,
        })
    }

    pub fn sha256(&self) -> Result<Digest> {
        Ok(Digest::sha256_of_reader(self.open()?)?)
    }

    pub fn digest(&self) -> io::Result<Digest> {
        match self {
            Self::Bytes(bytes) => Ok(Digest::of(bytes)),
            Self::File(path) => Digest::of_file(path),
            Self::Cached(_, blob) => Ok(blob.digest),
        }
    }

    /// Whether a file already has this content.
    fn is_at(&self, path: &Path) -> bool {
        Digest::of_file(path).is_ok_and(|found| self.digest().is_ok_and(|own| own == found))
    }
}

impl From<String> for Content {
    fn from(text: String) -> Self {
        Self::Bytes(text.into_bytes())
    }
}

impl From<&str> for Content {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

pub(crate) fn not_a_release(what: &dyn std::fmt::Display) -> crate::Error {
    crate::Diagnostic::new(format!(
        "{what} is not a release: `--gpu`, `--arch`, `--local`, debug flags or NVCC_APPEND_FLAGS changed it"
    ))
    .help("build without them, or pass `--allow-non-release`")
    .failed()
}
