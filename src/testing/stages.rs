//! Takes one variant through the stages of `cukiln test`: pack, install, import and pytest.

use std::path::{Path, PathBuf};

use super::environment::Environment;
use super::framework::FrameworkChoice;
use super::results::VariantResult;
use super::tester::Tester;
use crate::config::{System, is_built};
use crate::error::Result;
use crate::event::Event;
use crate::manifest::Variant;
use crate::package::{self, Distribution, GivenWheel, WheelOptions};

/// The version of the tested wheel, where the project leaves its version to `--version`.
const UNRELEASED_VERSION: &str = "0.dev0";

/// Why this machine cannot test a variant, if it cannot.
pub(crate) fn why_untestable(variant: &Variant) -> Option<String> {
    let identity = &variant.identity;
    if let Some(system) = identity.system.filter(|system| *system != System::host()) {
        return Some(format!("it runs on {system}"));
    }
    (!is_built(&identity.backend)).then(|| "cukiln tests with torch for CUDA and the CPU only".to_owned())
}

impl Tester {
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
        let has_version = self.project.kind.is_wrapped() || Distribution::read(&self.project, None).is_ok();
        let version = if has_version { None } else { Some(UNRELEASED_VERSION.to_owned()) };
        let options = WheelOptions { allow_non_release: true, version, ..WheelOptions::default() };
        let names = [variant.identity.name.clone()];
        let packed = package::pack(&self.project, &self.options.build, &names, folder, &options)?;
        Ok(folder.join(&packed.wheels[0].file))
    }

    /// Installs a wheel of the variant alone, and gives its path.
    fn pack_and_install(&self, variant: &Variant, environment: &Environment) -> Result<PathBuf> {
        let wheel = self.pack(variant, &environment.folder().join("wheel"))?;
        environment.install_wheel(&wheel)?;
        Ok(wheel)
    }

    /// Installs the wheel that the user named for a variant, if there is one and the variant can be reached through it.
    fn install_given(&self, variant: &Variant, environment: &Environment) -> Result<Option<&GivenWheel>> {
        let name = &variant.identity.name;
        let Some(given) = self.options.wheels.get(name) else { return Ok(None) };
        let Some(package) = &given.bundle_package else {
            return environment.install_wheel(&given.path).map(|()| Some(given));
        };
        let picked = environment.install_bundle(&given.path, package)?;
        // If no variant fits, the import is to fail as it would for a user.
        let Some(picked) = picked.filter(|picked| picked != name.as_str()) else { return Ok(Some(given)) };
        let note =
            format!("the bundle picks {picked} in the environment for {name}, so that is tested as a wheel of its own");
        (self.events)(Event::Note(note));
        Ok(None)
    }

    /// Fills in the result as far as the stages succeed.
    fn run_stages(&self, variant: &Variant, result: &mut VariantResult) -> Result<()> {
        let framework = FrameworkChoice::of(&self.project, variant)?;
        if let Some(note) = &framework.note {
            (self.events)(Event::Note(note.clone()));
        }
        if !variant.release {
            (self.events)(Event::Note(format!("{} is not a release build", variant.identity.name)));
        }
        let mut environment = Environment::create(self, variant, framework)?;
        let given = self.install_given(variant, &environment)?;
        let mut wheel = match given {
            Some(given) => given.path.clone(),
            None => self.pack_and_install(variant, &environment)?,
        };

        // This comes before the tests' requirements, which could hide one that the wheel lacks.
        let import = environment.import()?;
        let has_gpu = import.no_gpu.is_none();
        result.record_import(import)?;

        if given.is_some_and(|given| given.bundle_package.is_some()) && self.project.general.repo_id.is_some() {
            let note =
                "the bundle imports, but `kernels.get_kernel` cannot read one, so pytest gets a wheel of each variant";
            (self.events)(Event::Note(note.to_owned()));
            wheel = self.pack_and_install(variant, &environment)?;
        }
        environment.install_test_requirements(&wheel)?;
        let run = environment.run_pytest(has_gpu)?;
        result.record_tests(run, !self.options.pytest_arguments.is_empty())
    }
}
