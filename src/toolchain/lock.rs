//! `cukiln.lock`: each package by name, version, file name and SHA-256. It holds no URL, so it works behind any mirror.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::config::{BuiltInSet, FIRST_LOCK_FORMAT, LockedSets};
use crate::digest::Digest;
use crate::error::{Diagnostic, Result, Span};
use crate::text_file::read_text;
use crate::util::rewrite;

/// The newest format, which records the built-in variant sets that the project uses.
const VERSION: u32 = 2;

/// One file of a toolchain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Package {
    /// Its name in the conda channel or the pip index.
    pub name: String,
    /// Its exact version.
    pub version: String,
    /// The folder of the conda channel that holds it; absent for a wheel.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subdir: Option<String>,
    /// The name of the file to download.
    pub file: String,
    /// The hash that the download must have.
    pub sha256: Digest,
}

/// The exact contents of one toolchain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Pin {
    /// The name under which the lock file lists it.
    pub name: String,
    /// The commit, for a library from git.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    /// Its files; none for a library from git.
    #[serde(default, rename = "package", skip_serializing_if = "Vec::is_empty")]
    pub packages: Vec<Package>,
}

impl Pin {
    /// A hash of the contents.
    pub fn identity(&self) -> Digest {
        Digest::of_parts(self.packages.iter().map(|package| package.sha256.to_string()).chain(self.commit.clone()))
    }

    /// The pinned version of one of its packages.
    pub fn version_of(&self, package: &str) -> Option<&str> {
        self.packages.iter().find(|found| found.name == package).map(|found| &*found.version)
    }
}

/// A lock file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Lock {
    /// A lock keeps its format until it is renewed, because the first one stands for the sets of its time.
    version: u32,
    #[serde(default, rename = "set", skip_serializing_if = "LockedSets::is_empty")]
    sets: LockedSets,
    #[serde(default, rename = "toolchain", skip_serializing_if = "Vec::is_empty")]
    pub pins: Vec<Pin>,
}

/// These words become paths, URLs and arguments.
pub(super) fn plain_word(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && word.chars().all(|c| c.is_ascii_alphanumeric() || "._+-!".contains(c))
}

impl Default for Lock {
    fn default() -> Self {
        Self { version: VERSION, sets: LockedSets::new(), pins: Vec::new() }
    }
}

impl Lock {
    /// A lock for the toolchain folder to remember one pin by. It has no sets, so every release can read it.
    pub fn of_pin(pin: Pin) -> Self {
        Self { version: FIRST_LOCK_FORMAT, pins: vec![pin], ..Self::default() }
    }

    /// An absent file is an empty lock.
    pub fn read(path: &Path) -> Result<Self> {
        if !path.exists() {
            return Ok(Self::default());
        }
        let file = read_text(path)?;
        let damaged = |why: &str| {
            Diagnostic::new(format!("cannot read `{}`: {why}", file.name))
                .help("restore it from version control, or run `cukiln lock --update`")
        };
        let version =
            toml::from_str::<toml::Table>(&file.text).ok().and_then(|table| table.get("version")?.as_integer());
        if let Some(version) = version
            && version > VERSION.into()
        {
            return Err(damaged(&format!("it has format {version}, and this cukiln reads {VERSION}"))
                .help("upgrade cukiln")
                .input());
        }
        let lock: Self = toml::from_str(&file.text).map_err(|error| {
            let span = error.span().map(|range| Span { file: file.clone(), range });
            damaged(error.message()).at(&span, "").input()
        })?;
        let packages = lock.pins.iter().flat_map(|pin| &pin.packages);
        let words = packages
            .flat_map(|package| [&package.name, &package.version, &package.file].into_iter().chain(&package.subdir));
        let odd = words.chain(lock.pins.iter().flat_map(|pin| &pin.commit)).find(|word| !plain_word(word)).cloned();
        match odd {
            Some(word) => Err(damaged(&format!("`{word}` is not a plain name")).input()),
            None => Ok(lock),
        }
    }

    pub fn get(&self, name: &str) -> Option<&Pin> {
        self.pins.iter().find(|pin| pin.name == name)
    }

    pub fn insert(&mut self, pin: Pin) {
        self.pins.retain(|old| old.name != pin.name);
        self.pins.push(pin);
        self.pins.sort_by(|a, b| a.name.cmp(&b.name));
    }

    /// Whether it says which variants a set has for this project.
    pub fn has_set(&self, name: &str) -> bool {
        self.version <= FIRST_LOCK_FORMAT || self.sets.contains_key(name)
    }

    /// Records a set, which takes the newest format.
    pub fn insert_set(&mut self, set: &BuiltInSet) {
        self.version = VERSION;
        self.sets.insert(set.name.to_owned(), set.tables.clone());
    }

    pub fn write(self, path: &Path) -> std::io::Result<()> {
        let text = toml::to_string(&self).map_err(std::io::Error::other)?;
        rewrite(path, format!("# Written by cukiln. Commit it; `cukiln lock --update` renews it.\n{text}"))
    }
}
