//! `cukiln test`: installs each variant as a wheel beside its own framework, imports it, and runs the project's tests.

mod environment;
mod framework;
mod results;
mod suite;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use environment::Environment;
use framework::FrameworkChoice;
pub(crate) use results::{TestCounts, VariantResult};
use suite::Suite;

use crate::capability::PythonVersion;
use crate::config::{Project, System, is_built};
use crate::error::Result;
use crate::event::{Event, Events};
use crate::manifest::Variant;
use crate::package::{self, Distribution, WheelOptions};
use crate::process::Processes;
use crate::toolchain::{Access, Need, ToolchainStore, Uv};

/// The version of the tested wheel, where the project leaves its version to `--version`.
const UNRELEASED_VERSION: &str = "0.dev0";

/// How to test.
pub(crate) struct TestOptions {
    /// The build folder that holds the variants.
    pub build: PathBuf,
    pub offline: bool,
    /// The interpreter of the environments, in place of the one that cukiln fetches.
    pub python: Option<PathBuf>,
    /// What the tests need beside what the project declares for them.
    pub requirements: Vec<String>,
    pub pytest_arguments: Vec<String>,
}

/// Why this machine cannot test a variant, if it cannot.
pub(crate) fn why_untestable(variant: &Variant) -> Option<String> {
    let identity = &variant.identity;
    if let Some(system) = identity.system.filter(|system| *system != System::host()) {
        return Some(format!("it runs on {system}"));
    }
    (!is_built(&identity.backend)).then(|| "cukiln tests with torch for CUDA and the CPU only".to_owned())
}

/// What the tests of all variants share.
pub(crate) struct Tester {
    project: Project,
    options: TestOptions,
    suite: Suite,
    /// The interpreters, by the Python that a variant needs.
    pythons: BTreeMap<Option<PythonVersion>, PathBuf>,
    uv: Uv,
    processes: Arc<Processes>,
    events: Events,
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
        let store = ToolchainStore::open(&project.root, access, processes.clone(), events.clone())?;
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

    /// Tests one variant. This blocks.
    pub fn test(&self, variant: &Variant) -> VariantResult {
        (self.events)(Event::Status(format!("Testing {}", variant.identity.name)));
        let mut result = VariantResult::new(variant.identity.name.clone());
        if let Err(error) = self.run_stages(variant, &mut result) {
            result.fail(error);
        }
        result
    }

    /// Packs a variant as a release would be, and gives the wheel's path.
    fn pack(&self, variant: &Variant, folder: &Path) -> Result<PathBuf> {
        // A dynamic version is known only at a release. Any other fault of the metadata shows again in `pack`.
        let has_version = Distribution::read(&self.project, None).is_ok();
        let version = if has_version { None } else { Some(UNRELEASED_VERSION.to_owned()) };
        let options = WheelOptions { allow_non_release: true, version, ..WheelOptions::default() };
        let names = [variant.identity.name.clone()];
        let packed = package::pack(&self.project, &self.options.build, &names, folder, &options)?;
        Ok(folder.join(&packed.wheels[0].file))
    }

    /// Fills in the result as far as the stages succeed.
    fn run_stages(&self, variant: &Variant, result: &mut VariantResult) -> Result<()> {
        let framework = FrameworkChoice::of(&self.project, variant)?;
        if let Some(note) = &framework.note {
            (self.events)(Event::Note(note.clone()));
        }
        let mut environment = Environment::create(self, variant, framework)?;
        let wheel = self.pack(variant, &environment.folder().join("wheel"))?;
        environment.install_wheel(&wheel)?;

        // This comes before the tests' requirements, which could hide one that the wheel lacks.
        let import = environment.import()?;
        let has_gpu = import.no_gpu.is_none();
        result.record_import(import)?;

        environment.install_test_requirements(&wheel)?;
        let run = environment.run_pytest(has_gpu)?;
        result.record_tests(run, !self.options.pytest_arguments.is_empty())
    }
}
