//! Variant sets: a file of `[[variant]]` tables, or a built-in set.
//!
//! The built-in sets follow torch's releases. `cukiln.lock` records each as it was when the project first used it, so
//! that upgrading cukiln does not change what a project builds.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::machine_path::machine_path;
use super::reader::read_document;
use super::variant::{System, VariantSpec, read_tables};
use crate::capability::{CudaVersion, TorchVersion};
use crate::error::{Diagnostic, Result, SourceFile, Span, suggest};
use crate::text_file::read_text;
use crate::util::{is_taken, join};

pub(crate) const LOCK_FILE: &str = "cukiln.lock";
/// The format of `cukiln.lock` that records no sets.
pub(crate) const FIRST_LOCK_FORMAT: u32 = 1;

const SETS: [(&str, &str); 3] = [
    ("default", include_str!("../../variants/default.toml")),
    ("hub", include_str!("../../variants/hub.toml")),
    ("pypi", include_str!("../../variants/pypi.toml")),
];

/// One table of a built-in set. Its lists multiply, and one that is left out means what it does in `[[variant]]`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SetTable {
    torch: Vec<TorchVersion>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    cuda: Vec<CudaVersion>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    system: Vec<System>,
}

/// The sets that a lock was made for, by their names.
pub(crate) type LockedSets = BTreeMap<String, Vec<SetTable>>;

#[derive(Serialize, Deserialize)]
struct SetFile {
    variant: Vec<SetTable>,
}

/// What is read of `cukiln.lock` before a project's variants are known.
#[derive(Deserialize)]
struct LockHead {
    version: u32,
    #[serde(default)]
    set: LockedSets,
}

/// The sets that the lock in a folder records, or `None` if it cannot be read.
fn locked_sets(folder: &Path) -> Option<LockedSets> {
    let path = folder.join(LOCK_FILE);
    if !is_taken(&path) {
        return Some(LockedSets::new());
    }
    let head: LockHead = toml::from_str(&read_text(&path).ok()?.text).ok()?;
    if head.version > FIRST_LOCK_FORMAT {
        return Some(head.set);
    }
    Some(toml::from_str(include_str!("../../variants/lock-format-1.toml")).expect("the built-in sets are valid"))
}

fn read_variants(file: &Arc<SourceFile>, base: &Path) -> Result<Vec<VariantSpec>> {
    read_document(file, |top| {
        top.require("variant", "[{ torch = \"2.12\", cuda = \"13.0\" }]");
        read_tables(top, base)
    })
}

/// Each pair of a torch and a toolkit in some tables. `None` is the CPU.
fn pairs(tables: &[SetTable]) -> BTreeSet<(TorchVersion, Option<CudaVersion>)> {
    let mut pairs = BTreeSet::new();
    for table in tables {
        for &torch in &table.torch {
            pairs.extend(table.cuda.iter().map(|&cuda| (torch, Some(cuda))));
            pairs.extend(table.cuda.is_empty().then_some((torch, None)));
        }
    }
    pairs
}

/// A built-in set, as one project has it.
#[derive(Clone, Debug)]
pub(crate) struct BuiltInSet {
    pub name: &'static str,
    /// What the project builds: the tables in its lock, or else the current ones.
    pub tables: Vec<SetTable>,
    /// The tables in this release of cukiln.
    current: Vec<SetTable>,
    /// A damaged lock does not keep a project from loading, since `cukiln lock --update` mends it.
    is_lock_damaged: bool,
}

impl BuiltInSet {
    /// The set with a name, as this release has it.
    pub(super) fn named(name: &str) -> Option<Self> {
        let (name, text) = SETS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name))?;
        let current = toml::from_str::<SetFile>(text).expect("the built-in sets are valid").variant;
        Some(Self { name, tables: current.clone(), current, is_lock_damaged: false })
    }

    /// The same set as the lock in a folder has it, if it does.
    pub(super) fn locked_in(self, folder: &Path) -> Self {
        let tables = locked_sets(folder).map(|mut sets| sets.remove(self.name).unwrap_or(self.tables.clone()));
        let locked = tables.map(|tables| Self { tables, ..self.clone() });
        locked.filter(|set| set.variants().is_ok()).unwrap_or(Self { is_lock_damaged: true, ..self })
    }

    pub(super) fn variants(&self) -> Result<Vec<VariantSpec>> {
        let text = toml::to_string(&SetFile { variant: self.tables.clone() }).map_err(std::io::Error::other)?;
        let origin = if self.tables == self.current { "" } else { " of cukiln.lock" };
        let name = format!("the set `{}`{origin}", self.name);
        read_variants(&Arc::new(SourceFile { name, text }), Path::new("."))
    }

    /// Tells the user where the project does not build what its lock or this release of cukiln would have it build.
    pub(super) fn note(&self) -> Option<String> {
        let name = self.name;
        if self.is_lock_damaged {
            return Some(format!("{LOCK_FILE} cannot be read, so the set `{name}` is taken as it is now"));
        }
        let added: BTreeSet<_> = (&pairs(&self.current) - &pairs(&self.tables)).iter().map(|pair| pair.0).collect();
        (!added.is_empty()).then(|| {
            format!(
                "the set `{name}` has new variants for torch {} since {LOCK_FILE} was made; \
                 `cukiln lock --update --variants {name}` takes them",
                join(added, ", ")
            )
        })
    }
}

/// Loads a built-in set by name as this release has it, or a file of `[[variant]]` tables by its path from `base`.
pub fn load_set(name: &str, base: &Path, span: Option<&Span>) -> Result<Vec<VariantSpec>> {
    if let Some(set) = BuiltInSet::named(name) {
        return set.variants();
    }
    let path = machine_path(base, name);
    if !path.is_file() {
        let message = format!("`{name}` is neither a built-in variant set nor a file");
        return Err(Diagnostic::new(message).at(span, "").help(suggest(name, &SETS.map(|(name, _)| name))).input());
    }
    read_variants(&read_text(&path)?, path.parent().unwrap_or(base))
}
