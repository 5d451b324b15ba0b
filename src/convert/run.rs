//! What the runs of a script have shown.

use std::path::PathBuf;
use std::sync::Arc;

use tempfile::TempDir;

use super::conversion::Extension;
use super::recording::RecordedWheel;
use crate::capability::{CudaVersion, Entry, Images, Toolkit};
use crate::config::VariantSpec;
use crate::frontend::Toolset;

/// One compile of a script's.
#[derive(Clone)]
pub(super) struct Compile {
    pub module: String,
    /// Its path in the project.
    pub source: String,
    pub is_cuda: bool,
    /// Where the relative paths of `words` start.
    pub folder: PathBuf,
    /// The compiler's arguments, without its files and Python's own flags.
    pub words: Vec<String>,
    /// Whether torch chose its images by the list that the script was given.
    pub follows_list: bool,
}

/// What a script builds with one toolkit.
#[derive(Clone)]
pub(super) struct Build {
    pub spec: VariantSpec,
    pub toolset: Arc<Toolset>,
    pub extensions: Vec<Extension>,
    pub compiles: Vec<Compile>,
}

/// All that a script's runs have shown.
pub(super) struct Survey {
    /// The run with torch's own toolkit comes first. One that has failed is missing.
    pub builds: Vec<Build>,
    /// What is built with each toolkit, oldest first.
    pub by_toolkit: Vec<(CudaVersion, Vec<Extension>)>,
    pub wheel: RecordedWheel,
    /// That wheel's files.
    pub unpacked: TempDir,
    /// The path of each extension's library in that wheel, by its module.
    pub libraries: Vec<(String, String)>,
}

/// Those of some images that a toolkit compiles.
pub(super) fn compiled_by(images: &Images, cuda: CudaVersion) -> Images {
    let toolkit = Toolkit::from_table(cuda);
    let mut kept = Images::default();
    let entries = images.entries().filter(|entry| toolkit.compiles(entry.capability));
    kept.extend(entries.map(|entry| Entry { capability: entry.capability.spelled_for(cuda), ..entry }));
    kept
}
