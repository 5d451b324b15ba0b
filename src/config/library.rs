//! Header libraries that sections depend on, and where each comes from.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use schemars::JsonSchema;
use serde::Deserialize;

use super::machine_path::machine_path;
use super::reader::Value;
use crate::error::Diagnostic;

#[derive(Deserialize)]
struct Libraries {
    git: String,
    include: Vec<String>,
    libraries: BTreeMap<String, Row>,
}

#[derive(Deserialize)]
struct Row {
    commit: String,
    wheel: Option<String>,
}

static TABLE: LazyLock<Libraries> =
    LazyLock::new(|| toml::from_str(include_str!("libraries.toml")).expect("the built-in libraries are valid"));

/// A folder of kernel-builder's own repository, with no release to pin. The project must say where it is.
const STABLE_ABI_SHIM: &str = "torch-stable-abi-shim";

pub(super) fn library_names() -> Vec<&'static str> {
    TABLE.libraries.keys().map(String::as_str).chain([STABLE_ABI_SHIM]).collect()
}

/// The folders of a library that hold its headers.
pub fn library_includes() -> &'static [String] {
    &TABLE.include
}

/// Where a library comes from.
#[derive(Clone, Debug, PartialEq, Eq, JsonSchema)]
#[schemars(untagged, deny_unknown_fields)]
#[non_exhaustive]
pub enum Origin {
    /// A checkout on this machine.
    Path {
        /// The top folder of the checkout.
        path: PathBuf,
    },
    /// A commit, tag or branch of a git repository.
    Git {
        /// The URL or the folder of the repository.
        git: String,
        /// The commit, tag or branch.
        rev: String,
    },
    /// A release of `nvidia-cutlass`, fetched by pip.
    #[schemars(skip)]
    Wheel {
        /// The version of that package.
        version: String,
    },
}

impl Origin {
    pub(super) fn built_in(name: &str) -> Option<Self> {
        let row = TABLE.libraries.get(name)?;
        Some(match &row.wheel {
            Some(version) => Self::Wheel { version: version.clone() },
            None => Self::Git { git: TABLE.git.clone(), rev: row.commit.clone() },
        })
    }

    pub(super) fn read(value: &Value, base: &Path) -> Option<Self> {
        let table = value.table();
        match (table.text("path"), table.text("git"), table.text("rev")) {
            (Some(path), None, None) => Some(Self::Path { path: machine_path(base, &path) }),
            (None, Some(git), Some(rev)) => {
                let beside = machine_path(base, &git);
                Some(Self::Git { git: if beside.is_dir() { beside.display().to_string() } else { git }, rev })
            }
            _ => value.reject(Diagnostic::new("a dependency has either `path`, or `git` and `rev`")),
        }
    }
}
