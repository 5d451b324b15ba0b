//! Entries of a capability list, and the set of images that a list stands for.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Capability, Suffix};
use crate::util::join;

/// The tokens of a list that is separated by `;`, `,` or spaces.
pub fn split_list(list: &str) -> impl Iterator<Item = &str> {
    list.split(|c: char| c == ';' || c == ',' || c.is_whitespace()).filter(|token| !token.is_empty())
}

/// The form of device code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Kind {
    /// Machine code, in a cubin.
    Sass,
    /// Text that the driver compiles when it loads it.
    Ptx,
    /// The bytecode of tile kernels, which `--enable-tile` makes.
    TileIr,
    /// The input of link-time optimisation, which no driver compiles by itself.
    LtoIr,
    /// An entry of a fatbin that cukiln cannot read.
    Unknown,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Sass => "SASS",
            Self::Ptx => "PTX",
            Self::TileIr => "Tile IR",
            Self::LtoIr => "LTO IR",
            Self::Unknown => "unknown",
        })
    }
}

/// One token of a list: `8.0` is SASS, `8.0+PTX` is both, and `compute_80` is PTX alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    /// What to compile for.
    pub capability: Capability,
    /// Whether it asks for machine code.
    pub sass: bool,
    /// Whether it asks for PTX.
    pub ptx: bool,
}

impl FromStr for Entry {
    type Err = String;

    fn from_str(token: &str) -> Result<Self, String> {
        let lower = token.trim().to_ascii_lowercase();
        let (text, ptx) = lower.strip_suffix("+ptx").map_or((&*lower, false), |text| (text, true));
        let (text, sass) = match text.strip_prefix("compute_").or(text.strip_suffix("-virtual")) {
            Some(text) => (text, false),
            None => (text.strip_prefix("sm_").or(text.strip_suffix("-real")).unwrap_or(text), true),
        };
        Ok(Self { capability: Capability::parse(text, token)?, sass, ptx: ptx || !sass })
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.sass, self.ptx) {
            (false, _) => write!(f, "compute_{}", self.capability.compact()),
            (true, ptx) => write!(f, "{}{}", self.capability, if ptx { "+PTX" } else { "" }),
        }
    }
}

/// SASS and PTX images by capability. Being sets, they forget order and duplicates.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Images {
    /// The capabilities that have machine code.
    pub sass: BTreeSet<Capability>,
    /// The capabilities that have PTX.
    pub ptx: BTreeSet<Capability>,
}

impl Images {
    /// Whether there is no image of either kind.
    pub fn is_empty(&self) -> bool {
        self.sass.is_empty() && self.ptx.is_empty()
    }

    /// Adds one image, if it is SASS or PTX.
    pub fn insert(&mut self, kind: Kind, capability: Capability) {
        match kind {
            Kind::Sass => self.sass.insert(capability),
            Kind::Ptx => self.ptx.insert(capability),
            _ => false,
        };
    }

    /// Whether this very image is in the set; one that merely runs on the same device does not count.
    pub fn contains(&self, kind: Kind, capability: Capability) -> bool {
        match kind {
            Kind::Sass => self.sass.contains(&capability),
            Kind::Ptx => self.ptx.contains(&capability),
            _ => false,
        }
    }

    /// Whether the set has an image that a build was asked for. `9.0a` and `9.0f` run on the GPU that a plain `9.0` names.
    fn satisfies(&self, kind: Kind, asked: Capability) -> bool {
        let is_for_device = |own: &Capability| own.device == asked.device;
        self.contains(kind, asked)
            || kind == Kind::Sass && asked.suffix == Suffix::Plain && self.sass.iter().any(is_for_device)
    }

    /// Names what a build was asked for and this set lacks, as in `SASS 10.0, PTX 10.0`, if there is anything.
    pub fn gap(&self, asked: &Self) -> Option<String> {
        let missing = asked.iter().filter(|(kind, capability)| !self.satisfies(*kind, *capability));
        let names = join(missing.map(|(kind, capability)| format!("{kind} {capability}")), ", ");
        (!names.is_empty()).then_some(names)
    }

    /// Every image: the SASS in order, then the PTX.
    pub fn iter(&self) -> impl Iterator<Item = (Kind, Capability)> + '_ {
        self.sass.iter().map(|c| (Kind::Sass, *c)).chain(self.ptx.iter().map(|c| (Kind::Ptx, *c)))
    }

    /// One entry for each capability, in order.
    pub fn entries(&self) -> impl Iterator<Item = Entry> + '_ {
        let entry = |c: &Capability| Entry { capability: *c, sass: self.sass.contains(c), ptx: self.ptx.contains(c) };
        self.sass.union(&self.ptx).map(entry)
    }

    /// The images that either set has.
    pub fn union(&self, other: &Self) -> Self {
        Self { sass: &self.sass | &other.sass, ptx: &self.ptx | &other.ptx }
    }

    /// The images that `other` lacks.
    pub fn without(&self, other: &Self) -> Self {
        Self { sass: &self.sass - &other.sass, ptx: &self.ptx - &other.ptx }
    }

    /// The images that every one of `all` has.
    pub fn common<'a>(all: impl IntoIterator<Item = &'a Self>) -> Self {
        let both = |a: Self, b: Self| Self { sass: &a.sass & &b.sass, ptx: &a.ptx & &b.ptx };
        all.into_iter().cloned().reduce(both).unwrap_or_default()
    }
}

impl Extend<Entry> for Images {
    fn extend<I: IntoIterator<Item = Entry>>(&mut self, entries: I) {
        for entry in entries {
            if entry.sass {
                self.sass.insert(entry.capability);
            }
            if entry.ptx {
                self.ptx.insert(entry.capability);
            }
        }
    }
}

impl FromIterator<Entry> for Images {
    fn from_iter<I: IntoIterator<Item = Entry>>(entries: I) -> Self {
        let mut images = Self::default();
        images.extend(entries);
        images
    }
}

impl FromIterator<(Kind, Capability)> for Images {
    fn from_iter<I: IntoIterator<Item = (Kind, Capability)>>(images: I) -> Self {
        let entry = |(kind, capability)| Entry { capability, sass: kind == Kind::Sass, ptx: kind == Kind::Ptx };
        images.into_iter().map(entry).collect()
    }
}

impl FromStr for Images {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        split_list(list).map(Entry::from_str).collect()
    }
}

impl fmt::Display for Images {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_empty() { f.write_str("nothing") } else { f.write_str(&join(self.entries(), " ")) }
    }
}
