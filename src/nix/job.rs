//! What cukiln tells its own copy inside a derivation. A job's inputs are store paths, by name.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::capability::{Gpu, Targets};
use crate::digest::Digest;
use crate::engine::ExtraFlags;
use crate::frontend::{CompileSettings, SourceSpec, ToolsetSpec};
use crate::nvcc::CompileMode;
use crate::package::Revision;
use crate::plan::Identity;
use crate::toolchain::{Pin, Role};

/// The input that holds the project's files. Each toolchain is the input with its role's name.
pub(super) const SOURCE: &str = "source";
/// The input of [`Job::Compile`] that holds what its source can read. Its [`SOURCE`] is that one file.
pub(super) const HEADERS: &str = "headers";
/// The object's file name in the output of [`Job::Compile`].
pub(super) const OBJECT: &str = "object.o";
/// The input of [`Job::Wheels`] that holds the build.
pub(super) const ALL: &str = "all";

/// What one derivation does.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Job {
    /// Unpacks its inputs, the packages with these file names, into a toolchain.
    Unpack(Vec<String>),
    Compile(Box<CompileJob>),
    Link(Box<LinkJob>),
    /// Joins its inputs into one build folder.
    Merge,
    /// Packs a build folder. The version is given where only the project's git repository has it.
    Wheels(Option<String>),
}

/// Toolchains with their pins. A library that the user keeps in a folder has none.
pub(super) type Pins = Vec<(Role, Option<Pin>)>;

/// Makes one object.
#[derive(Serialize, Deserialize)]
pub(super) struct CompileJob {
    pub spec: SourceSpec,
    pub target: ToolsetSpec,
    pub mode: CompileMode,
    pub pins: Pins,
}

/// Links and checks one variant. It plans again from the project's files, and from what the command line said.
#[derive(Serialize, Deserialize)]
pub(super) struct LinkJob {
    pub variant: Identity,
    pub pins: Pins,
    /// For each [`object_key`], the input that holds its object.
    pub objects: BTreeMap<String, String>,
    /// The target list in the variant's table.
    pub capabilities: Option<Targets>,
    pub arch: Option<Targets>,
    pub gpus: Vec<Gpu>,
    pub strict: bool,
    pub debug: bool,
    pub is_release: bool,
    pub extra_flags: ExtraFlags,
    pub sources_hash: Digest,
    pub revision: Option<Revision>,
    pub card: Option<String>,
}

/// Tells an object from the others of its variant.
pub(super) fn object_key(path: &str, settings: &CompileSettings) -> String {
    format!("{} {path}", settings.extension.as_deref().unwrap_or_default())
}
