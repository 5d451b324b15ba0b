//! What the tests of all variants share: the project, its suite, uv and the interpreters.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use super::suite::Suite;
use crate::capability::PythonVersion;
use crate::config::Project;
use crate::error::Result;
use crate::event::Events;
use crate::manifest::Variant;
use crate::package::GivenWheel;
use crate::plan::VariantName;
use crate::process::Processes;
use crate::toolchain::{Access, Need, ToolchainStore, Uv};

/// How to test.
pub(crate) struct TestOptions {
    /// The build folder that holds the variants.
    pub build: PathBuf,
    /// The wheels to install as they are. Any other variant is packed for its test.
    pub wheels: BTreeMap<VariantName, GivenWheel>,
    pub offline: bool,
    /// The interpreter of the environments, in place of the one that cukiln fetches.
    pub python: Option<PathBuf>,
    /// What the tests need beside what the project declares for them.
    pub requirements: Vec<String>,
    pub pytest_arguments: Vec<String>,
}

/// What the tests of all variants share.
pub(crate) struct Tester {
    pub(super) project: Project,
    pub(super) options: TestOptions,
    pub(super) suite: Suite,
    /// The interpreters, by the Python that a variant needs.
    pub(super) pythons: BTreeMap<Option<PythonVersion>, PathBuf>,
    pub(super) uv: Uv,
    pub(super) processes: Arc<Processes>,
    pub(super) events: Events,
    /// Keeps `cukiln cache clear` from removing uv and Python meanwhile.
    _store: ToolchainStore,
}

impl Tester {
    /// Gets uv and Python.
    pub async fn new(
        project: Project,
        options: TestOptions,
        variants: &[Variant],
        processes: &Arc<Processes>,
        events: &Events,
    ) -> Result<Self> {
        let suite = Suite::read(&project)?;
        // Nothing here is saved to `cukiln.lock`, so `--locked` has nothing to forbid.
        let access = Access { offline: options.offline, ..Access::default() };
        let store = ToolchainStore::open(&project.lock_folder, access, processes.clone(), events.clone())?;
        let mut pythons = BTreeMap::new();
        for version in variants.iter().map(|variant| variant.identity.python) {
            let python = match &options.python {
                Some(path) if path.exists() => std::path::absolute(path)?,
                // Such as `3.12`, which uv looks for.
                Some(name) => name.clone(),
                None => store.install(&Need::python(version)).await?.path.join("bin/python3"),
            };
            pythons.insert(version, python);
        }
        let uv = store.uv().await?;
        Ok(Self {
            project,
            options,
            suite,
            pythons,
            uv,
            processes: processes.clone(),
            events: events.clone(),
            _store: store,
        })
    }
}
