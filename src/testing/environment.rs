//! One variant's virtual environment, and what runs in it. It is made anew each time, of links into uv's cache.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::de::DeserializeOwned;
use tempfile::TempDir;

use super::Tester;
use super::framework::FrameworkChoice;
use super::results::{Import, PytestRun};
use crate::abi;
use crate::error::{Diagnostic, Result};
use crate::framework::tvm_ffi::EXPORT_PREFIX;
use crate::manifest::Variant;
use crate::package::folder_of_variant;
use crate::toolchain::Indexes;
use crate::util::{env, join, map, strings};

/// The module of `plugin.py`, as pytest loads it.
const PLUGIN: &str = "cukiln_pytest";
/// numpy is no requirement of torch, which yet warns without it.
const ALWAYS_FOR_TESTS: [&str; 2] = ["pytest>=8", "numpy"];
/// What may be at the top of a wrapped project's wheel without being meant for its users.
const NO_PACKAGES: [&str; 6] = ["benchmarks", "docs", "examples", "setup", "test", "tests"];

/// A virtual environment in a folder that is removed with it.
pub(super) struct Environment<'a> {
    tester: &'a Tester,
    variant: &'a Variant,
    framework: FrameworkChoice,
    folder: TempDir,
    /// Why the variant is to see no GPU, even if there is one.
    gpus_hidden: Option<String>,
}

/// What a script wrote, if it came so far.
fn read_report<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs_err::read(path).ok()?).ok()
}

/// A wheel's path as a requirement that also asks for some extras.
fn with_extras(wheel: &Path, extras: &[impl Display]) -> PathBuf {
    let mut requirement = wheel.as_os_str().to_owned();
    if !extras.is_empty() {
        requirement.push(format!("[{}]", join(extras, ",")));
    }
    requirement.into()
}

impl<'a> Environment<'a> {
    /// Creates an empty environment inside uv's cache, because hard links cannot leave a file system.
    pub fn create(tester: &'a Tester, variant: &'a Variant, framework: FrameworkChoice) -> Result<Self> {
        let uv = &tester.uv;
        let cache = uv.run(&mut uv.command(&["cache", "dir"]), "name its cache", "check uv's settings")?;
        // uv ran in the root folder.
        let cache = Path::new("/").join(cache.trim_end());
        fs_err::create_dir_all(&cache)?;
        let folder = tempfile::Builder::new().prefix("cukiln-test-").tempdir_in(cache)?;
        // Tests choose the GPU where there is one, and a CPU variant has no kernels for it.
        let gpus_hidden = (variant.identity.backend == "cpu").then(|| "it is a CPU variant".to_owned());
        let environment = Self { tester, variant, framework, folder, gpus_hidden };

        let mut command = uv.command(&["venv", "--no-project"]);
        command.arg("--python").arg(&tester.pythons[&variant.identity.python]).arg(environment.prefix());
        uv.run(&mut command, "make an environment", "name an installed Python with `--python`")?;
        Ok(environment)
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    fn prefix(&self) -> PathBuf {
        self.folder().join("venv")
    }

    fn program(&self, name: &str) -> PathBuf {
        self.prefix().join("bin").join(name)
    }

    /// An installation that leaves the chosen framework in place, or fails.
    fn install_command(&self) -> Command {
        let indexes = self.framework.index.as_deref().map_or(Indexes::Usual, Indexes::UsualAnd);
        let mut command = self.tester.uv.install(&self.program("python"), indexes);
        command.arg(&self.framework.requirement);
        command
    }

    /// Installs the framework, and the wheel with what it requires.
    pub fn install_wheel(&self, wheel: &Path) -> Result<()> {
        let uv = &self.tester.uv;
        let framework = &self.framework.requirement;
        let help = "check pip's index settings; the variant's `torch-index` names another index for torch";
        if let Some(index) = &self.framework.index {
            // Another index may have another build of the same release.
            let mut command = uv.install(&self.program("python"), Indexes::Only(index));
            uv.run(command.args(["--no-deps", framework]), &format!("install {framework} from {index}"), help)?;
        }
        uv.run(self.install_command().arg(wheel), &format!("install the wheel beside {framework}"), help)?;
        Ok(())
    }

    /// Like [`Self::install_wheel`], with the extras in which a bundle has what only some variants need.
    ///
    /// It gives the name of the variant that the bundle picks here, if one fits.
    pub fn install_bundle(&self, bundle: &Path, package: &str) -> Result<Option<String>> {
        let identity = &self.variant.identity;
        self.install_wheel(&with_extras(bundle, &[identity.backend.clone(), identity.backend_tag()]))?;
        let mut command = self.command("python", Path::new(""));
        command.args(["-I", "-B", "-c", include_str!("bundle_choice.py"), package]);
        let finished = self.tester.processes.run("python", &mut command)?;
        if !finished.status.success() {
            return Err(Diagnostic::new("the bundle cannot choose a variant").detail(finished.stderr).failed());
        }
        Ok(finished.stdout.lines().last().map(String::from))
    }

    /// Installs pytest, and what the project and the command line name for the tests.
    pub fn install_test_requirements(&self, wheel: &Path) -> Result<()> {
        let Tester { project, options, suite, uv, .. } = self.tester;
        let mut command = self.install_command();
        command.args(ALWAYS_FOR_TESTS);
        // Naming the wheel again keeps a published release from replacing it.
        command.arg(with_extras(wheel, &suite.extras));
        for group in &suite.groups {
            command.arg(format!("--group={}:{group}", project.python_root().join("pyproject.toml").display()));
        }
        if let Some(file) = &suite.requirements_file {
            command.arg("--requirement").arg(file);
        }
        command.arg("--").args(&options.requirements);
        let help = "check `--with`, tests/requirements.txt, and the `test` extra or group in pyproject.toml";
        uv.run(&mut command, "install what the tests require", help)?;
        Ok(())
    }

    /// The variant's top-level packages and modules, with spaces between.
    fn packages(&self) -> String {
        let project = &self.tester.project;
        if project.kind.is_hub() {
            return project.general.python_name();
        }
        if project.kind.is_wrapped() {
            let modules = self
                .variant
                .files
                .keys()
                .filter_map(|path| path.strip_suffix("/__init__.py").or(path.strip_suffix(".py")));
            // `find_packages` often takes a project's tests along, which pytest is to read where they are edited.
            return join(modules.filter(|name| !name.contains('/') && !NO_PACKAGES.contains(name)), " ");
        }
        let is_there = |name: &String| {
            self.variant.files.keys().any(|path| path.split(['/', '.']).next() == Some(name) && path.ends_with(".py"))
        };
        join(project.top_level_names().into_iter().filter(is_there), " ")
    }

    /// A program of the environment, which sees none of the caller's Python and writes its answer to `report`.
    fn command(&self, program: &str, report: &Path) -> Command {
        let mut command = Command::new(self.program(program));
        let mut path = self.prefix().join("bin").into_os_string();
        if let Some(rest) = env("PATH") {
            path.push(format!(":{rest}"));
        }
        command.env_remove("PYTHONPATH").env_remove("PYTHONHOME").env_remove("PYTHONDONTWRITEBYTECODE");
        command.env("PATH", path).env("VIRTUAL_ENV", self.prefix());
        command.env("PYTHONPYCACHEPREFIX", self.folder().join("bytecode"));
        command.env("CUKILN_TEST_PACKAGE", self.packages()).env("CUKILN_TEST_REPORT", report);
        // A bundle would not pick its CPU variant beside a torch for CUDA.
        command.env("CUKILN_BACKEND", &self.variant.identity.backend);
        if self.variant.extensions.is_empty() {
            command.env("CUKILN_TEST_NAMESPACE", &self.variant.id);
        } else {
            let importable = self.variant.extensions.iter().filter(|extension| extension.importable);
            // A wrapped package may load only one of several libraries that register the same ops.
            let (optional, required): (Vec<_>, Vec<_>) = importable
                .map(|extension| &extension.module)
                .partition(|module| self.variant.wrapped.is_some() && module.contains('.'));
            command
                .env("CUKILN_TEST_EXTENSIONS", join(required, " "))
                .env("CUKILN_TEST_IF_IMPORTED", join(optional, " "));
        }
        if self.gpus_hidden.is_some() {
            command.env("CUDA_VISIBLE_DEVICES", "");
        }
        command
    }

    /// The functions that the library of a tvm-ffi variant exports. tvm-ffi cannot list them.
    fn exported_functions(&self) -> Result<Vec<String>> {
        let folder = folder_of_variant(&self.tester.options.build, &self.variant.identity.name);
        let path = folder.join(self.variant.library().unwrap_or_default());
        let unreadable = |why| Diagnostic::new(format!("cannot read `{}`: {why}", path.display())).failed();
        let symbols = abi::symbols(&map(&path)?).map_err(unreadable)?;
        let exported = symbols.iter().filter(|symbol| symbol.defined);
        let names = exported.filter_map(|symbol| symbol.name.strip_prefix(EXPORT_PREFIX));
        // Those with a further underscore are tvm-ffi's own, such as a function's metadata.
        Ok(strings(names.filter(|name| !name.starts_with('_'))))
    }

    fn import_once(&self) -> Result<Import> {
        let report = self.folder().join("import.json");
        fs_err::write(&report, "")?;
        let mut command = self.command("python", &report);
        command.args(["-I", "-X", "faulthandler", "-X"]).arg("pycache_prefix=bytecode");
        command.args(["-c", include_str!("probe.py")]).current_dir(self.folder());
        if self.variant.identity.tvm_ffi.is_some() && self.variant.extensions.is_empty() {
            command.env("CUKILN_TEST_FUNCTIONS", self.exported_functions()?.join(" "));
        }
        let finished = self.tester.processes.run("python", &mut command)?;
        if let Some(import) = read_report(&report).filter(|_| finished.status.success()) {
            return Ok(import);
        }
        let package = self.packages().replace(' ', ", ");
        let message = format!("`import {package}` fails beside {} ({})", self.framework.requirement, finished.status);
        let help =
            "the environment has only the wheel and its requirements; declare what else it needs in pyproject.toml";
        let error = Diagnostic::new(message).detail(finished.stderr.clone());
        Err(if finished.stderr.contains("ModuleNotFoundError") { error.help(help) } else { error }.failed())
    }

    /// Imports the package and reads its ops. A variant that cannot run on this machine's GPUs is then shown none.
    pub fn import(&mut self) -> Result<Import> {
        let mut import = self.import_once()?;
        if let Some(refusal) = import.refusal.take() {
            self.gpus_hidden = Some(refusal);
            import = self.import_once()?;
        }
        if let Some(refusal) = import.refusal {
            return Err(Diagnostic::new(refusal).failed());
        }
        import.no_gpu = self.gpus_hidden.clone().or(import.no_gpu);
        Ok(import)
    }

    /// Runs pytest in the project's folder, and leaves nothing there.
    pub fn run_pytest(&self, has_gpu: bool) -> Result<PytestRun> {
        let Tester { project, options, processes, .. } = self.tester;
        let plugins = self.folder().join("plugins");
        fs_err::create_dir_all(&plugins)?;
        fs_err::write(plugins.join(format!("{PLUGIN}.py")), include_str!("plugin.py"))?;
        let report = self.folder().join("pytest.json");
        // Unlike `python -m pytest`, this does not make the working folder importable.
        let mut command = self.command("pytest", &report);
        command.current_dir(project.python_root()).env("PYTHONPATH", plugins);
        command.env("CUKILN_TEST_VARIANT", self.variant.identity.name.as_str());
        command.env("CUKILN_TEST_GPU", if has_gpu { "1" } else { "0" });
        if let Some(repo_id) = &project.general.repo_id {
            command.env("CUKILN_TEST_REPO_ID", repo_id);
        }
        command.args(["-p", PLUGIN, "-o"]).arg(format!("cache_dir={}", self.folder().join("pytest").display()));
        command.args(&options.pytest_arguments);
        let finished = processes.run("pytest", &mut command)?;
        Ok(PytestRun {
            status: finished.status,
            counts: read_report(&report),
            output: finished.stdout + &finished.stderr,
        })
    }
}
