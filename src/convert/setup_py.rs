//! Converts a `setup.py`: runs it, writes tables for what it does, and tries those out in a copy of the project.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::contents::{Files, GENERATED};
use super::conversion::{Conversion, Differences, Extension};
use super::pyproject::Pyproject;
use super::run::Survey;
use super::script::Script;
use super::tables::Package;
use super::{comparison, metadata, toolkits};
use crate::capability::{Images, Targets, Toolkit, torch_arch_list};
use crate::config::{Load, OwnBuild, PYPROJECT, Project, VariantSpec, Wrap, read_wrap};
use crate::engine::{Machine, Options};
use crate::error::{Diagnostic, Error, Result};
use crate::listing::{Git, some_of};
use crate::package::Distribution;
use crate::package::load_checks::{calls_loader, is_imported};
use crate::package::python_layout::library_path;
use crate::plan::Identity;
use crate::toolchain::{Access, ToolchainStore};
use crate::util::write_atomic;
use crate::wrap::Backend;

/// The build requirements that every script is run with.
const USUAL_REQUIREMENTS: [&str; 6] = ["ninja", "numpy", "packaging", "setuptools", "torch", "wheel"];

/// What a script is converted with.
pub(super) struct Input<'a> {
    /// The project's folder.
    pub root: &'a Path,
    pub script: &'a Path,
    pub arch: Option<&'a Targets>,
    pub python: Option<&'a Path>,
    pub name: Option<&'a str>,
    pub before: &'a Pyproject,
}

/// The result of a conversion.
pub(super) struct Output {
    pub pyproject: Pyproject,
    pub extensions: Vec<Extension>,
    pub differences: Differences,
    /// The script's build requirements beyond the usual ones.
    pub requires: Vec<String>,
    /// The files that the script has made for its wheel, by the paths that they get in the project.
    pub generated: BTreeMap<String, Vec<u8>>,
}

/// The capabilities that `--arch` names, or else `TORCH_CUDA_ARCH_LIST`.
fn wanted_images(arch: Option<&Targets>) -> Result<Option<Images>> {
    let Some(text) = arch.map(ToString::to_string).or(torch_arch_list()) else { return Ok(None) };
    // A list of plain capabilities may have some that only an older toolkit compiles.
    let expanded = || text.parse::<Targets>()?.expand(&Toolkit::from_table(super::script::USUAL.1), None);
    let images = text.parse::<Images>().or_else(|_| expanded());
    images.map(Some).map_err(|why| {
        Diagnostic::new(format!("cannot convert for `{text}`: {why}"))
            .help("correct `--arch` or TORCH_CUDA_ARCH_LIST")
            .input()
    })
}

/// The script's build. All of its repository is copied for it, since it may reach above the project's folder.
fn own_build(root: &Path, script: &Path) -> Result<(OwnBuild, PathBuf)> {
    let top = crate::listing::repository_top(root)
        .filter(|_| Git::of(root).tracked().is_ok_and(|tracked| !tracked.paths.is_empty()));
    let top = top.unwrap_or(root);
    let below_top = |path: &Path| path.strip_prefix(top).ok().map(Path::to_owned);
    let folder =
        script.parent().filter(|folder| folder.starts_with(root) && script.ends_with("setup.py")).and_then(below_top);
    let (Some(folder), Some(project)) = (folder, below_top(root)) else {
        let message = format!("`{}` is no setup.py in `{}` or below it", script.display(), root.display());
        return Err(Diagnostic::new(message).help("setuptools runs only a script of that name").input());
    };
    let own = read_wrap(root)?;
    let subdirectory = Some(folder.display().to_string()).filter(|path| !path.is_empty());
    let include = own.include.iter().map(|path| project.join(path).display().to_string()).collect();
    Ok((OwnBuild::read(top, Wrap { subdirectory, include, ..own })?, project))
}

/// A copy of the project, in which tables are tried out before the project gets them.
struct Trial<'a> {
    before: &'a Pyproject,
    root: PathBuf,
    /// Where tables are kept that cukiln would refuse.
    draft: PathBuf,
}

impl Trial<'_> {
    fn load(&self, package: &Package, extensions: &[Extension]) -> Result<Project> {
        write_atomic(&self.root.join(PYPROJECT), self.before.with(package, extensions).text())?;
        Project::load(&self.root, None).map_err(|error| self.refusal(error))
    }

    fn refusal(&self, error: Error) -> Error {
        let mut refusal =
            Diagnostic::new("nothing was written, since cukiln would refuse the tables that the script comes to");
        if fs_err::copy(self.root.join(PYPROJECT), &self.draft).is_ok() {
            refusal = refusal.help(format!(
                "they are in `{}`, to be mended by hand; or leave it a wrapped project",
                self.draft.display()
            ));
        }
        Error::new(crate::error::ErrorKind::Input, [error.diagnostics, vec![refusal]].concat())
    }
}

/// Declares a library that defines a module as loaded by its path, where the package loads libraries so and does not
/// import it. Then drops torch's own value of `Py_LIMITED_API`, which cukiln gives to those that are imported.
fn settle_loading(project: &Project, extensions: &mut [Extension], spec: &VariantSpec) -> Result<()> {
    let loads_by_path = calls_loader(project)?;
    for extension in extensions {
        if loads_by_path && !is_imported(project, &extension.module)? {
            extension.load = Some(Load::Path);
        }
        if extension.load != Some(Load::Path) {
            let identity = Identity { stable_abi: extension.stable_abi, ..Identity::of_own_build(spec) };
            let supplied = format!("-D{}", identity.framework().limited_api());
            if extension.flags().filter(|flag| flag.starts_with("-DPy_LIMITED_API")).all(|flag| *flag == supplied) {
                extension.remove_flags(|flag| flag == supplied);
            }
        }
    }
    Ok(())
}

/// Plans the project as `wheel` would, and then for the toolkits that the script ran with. Names what differs.
fn check(mut project: Project, survey: &Survey, conversion: &mut Conversion, machine: &Machine) -> Result<()> {
    let distribution = Distribution::read(&project, None)?;
    for warning in distribution.warnings {
        conversion.differences.harmless(format!("`wheel` will warn: {}", warning.message));
    }
    crate::plan::plan(&project, &Default::default(), &Default::default())?;

    // A torch that is older than the stable ABI would be skipped.
    let stable_abi = conversion.extensions.iter().find_map(|extension| extension.stable_abi);
    let spec_of = |build: &super::run::Build| VariantSpec {
        torch: build.spec.torch.max(stable_abi.unwrap_or(build.spec.torch)),
        ..build.spec.clone()
    };
    project.variants = survey.builds.iter().map(spec_of).collect();
    project.general.backends = vec!["cuda"];
    project.settings.policy = Default::default();
    let mut planned = machine.plan(project, &Options::default())?;
    planned.resolve(&Default::default(), &machine.events)?;
    comparison::compare(conversion, &survey.builds, &planned);

    let Some(variant) = planned.plan.variants.first() else { return Ok(()) };
    for (module, theirs) in &survey.libraries {
        let extension = planned.project.extensions().iter().find(|extension| extension.module == *module);
        let ours = extension.map(|extension| library_path(extension, &variant.identity)).unwrap_or_default();
        if extension.is_some_and(|extension| extension.load == Some(Load::Path))
            && ours.contains(".abi3.") != theirs.contains(".abi3.")
        {
            conversion.differences.harmless(format!(
                "`{module}` is the file `{ours}`, which matters if the package spells out `{theirs}`"
            ));
        }
    }
    Ok(())
}

pub(super) async fn convert(input: &Input<'_>, machine: &Machine) -> Result<Output> {
    let wanted = wanted_images(input.arch)?;
    let (build, project_folder) = own_build(input.root, input.script)?;
    // The project's lock is for its variants, and a conversion leaves it alone.
    let store = ToolchainStore::without_project(Access::default(), machine.processes.clone(), machine.events.clone());
    let backend = Backend::open(&build, &Options::default(), &store, machine)?;
    let root = PathBuf::from_iter(backend.workspace.project().join(&project_folder).components());
    let mut conversion = Conversion { root: root.clone(), extensions: Vec::new(), differences: Differences::default() };
    let survey = Script::new(&backend, input.python, wanted.clone())?.survey(&mut conversion).await?;
    if let Some(wanted) = &wanted {
        comparison::name_ignored_capabilities(&mut conversion, &survey.builds, wanted);
    }
    let (first, differences) = (&survey.builds[0], &mut conversion.differences);
    let mut extensions = toolkits::join_all(&survey.by_toolkit, &first.extensions, differences);
    extensions.retain(|extension| !extension.groups.is_empty());
    toolkits::find_stable_abi(&mut extensions, first.spec.torch, differences);

    backend.copy_project()?;
    let trial = Trial {
        before: input.before,
        root: root.clone(),
        draft: backend.workspace.folder.with_added_extension("toml"),
    };
    let own: BTreeSet<_> = backend
        .tree
        .files
        .iter()
        .filter_map(|path| Some(path.strip_prefix(&project_folder).ok()?.to_str()?.to_owned()))
        .filter(|path| !Path::new(path).starts_with(GENERATED))
        .collect();
    let is_library = |path: &String| survey.libraries.iter().any(|(_, file)| file == path);
    let wanted =
        survey.wheel.files.iter().filter(|(path, _)| !is_library(path)).map(|(path, hash)| (path.as_str(), *hash));
    let mut files = Files { root: &root, wanted: wanted.collect(), own };

    let script_folder =
        input.script.parent().and_then(|folder| folder.strip_prefix(input.root).ok()).unwrap_or(Path::new(""));
    let mut package = Package {
        metadata: metadata::keys(&survey.wheel, &root, script_folder, &files.own, differences),
        ..Package::default()
    };
    if let Some(name) = input.name {
        package.metadata["name"] = toml_edit::value(name);
    }
    package.shipping.packages = files.packages();
    if !input.before.gives("version") {
        let uses_tags = build
            .requires
            .iter()
            .chain(&build.wrap.requires)
            .any(|text| text.replace('_', "-").starts_with("setuptools-scm"));
        package.version =
            Some(metadata::version(&survey.wheel, &root, &package.shipping.packages, uses_tags, differences));
    }
    let with_packages = trial.load(&package, &extensions)?;
    let generated = files.keep_generated(&with_packages, survey.unpacked.path())?;
    if !generated.is_empty() {
        let frozen = "the script makes these files for the wheel, and they are kept as it has made them now";
        differences.harmful(format!("{frozen}: {}", some_of(generated.keys())));
    }
    files.complete(&with_packages, &mut package.shipping);
    settle_loading(&trial.load(&package, &extensions)?, &mut extensions, &first.spec)?;

    let project = trial.load(&package, &extensions)?;
    files.compare(&project, differences);
    conversion.extensions = extensions;
    check(project, &survey, &mut conversion, machine).map_err(|error| trial.refusal(error))?;
    let is_usual = |text: &&String| {
        crate::package::parse_requirement(text).is_ok_and(|found| USUAL_REQUIREMENTS.contains(&found.name.as_ref()))
    };
    let requires = build.requires.iter().filter(|text| !is_usual(text)).cloned().collect();
    let Conversion { extensions, mut differences, .. } = conversion;
    for line in &mut differences.harmful {
        *line = line.replace(&*backend.workspace.project().to_string_lossy(), &build.root.to_string_lossy());
    }
    Ok(Output { pyproject: input.before.with(&package, &extensions), extensions, differences, requires, generated })
}
