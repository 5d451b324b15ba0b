//! Turns a plan and its lock into derivations.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::expression::{Expression, Fetch, Files, StorePaths};
use super::job::{ALL, CompileJob, HEADERS, Job, LinkJob, SOURCE, object_key};
use super::source_files::{SourceFiles, UNMENTIONED, file_name};
use crate::config::{BUILD_TOML, Origin, Platform, Project, System, VersionSource, library_includes};
use crate::digest::Digest;
use crate::engine::{Machine, Options, PlannedBuild};
use crate::error::{Diagnostic, Result};
use crate::event::{Event, Events};
use crate::frontend::{SourceSpec, ToolsetSpec};
use crate::package::{Content, Distribution};
use crate::plan::VariantPlan;
use crate::process::Processes;
use crate::sources::{self, generated};
use crate::text_file::read_text;
use crate::toolchain::{ByRole, Need, Package, Pin, Role, Supply, ToolchainStore};
use crate::util::{files_below, if_present, redact};

/// The keys of the expression's entries, by what a job calls them.
type Inputs = BTreeMap<String, String>;

/// Where Nix gets packages from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Packages {
    /// From their addresses.
    Remote,
    /// From the toolchain folder, where the missing ones are put first.
    Downloaded,
}

/// A toolchain in the expression.
struct Toolchain {
    key: String,
    pin: Option<Pin>,
}

/// The derivations of a build.
pub(super) struct Generated {
    pub expression: Expression,
    /// The files on this machine that stand for [`Packages::Downloaded`].
    pub downloads: Vec<PathBuf>,
}

struct Generator<'a> {
    planned: &'a PlannedBuild,
    store: ToolchainStore,
    packages: Packages,
    expression: Expression,
    downloads: Vec<PathBuf>,
    /// Remembers each source's files, by its path and the names of its sections.
    source_files: BTreeMap<(String, Vec<String>), SourceFiles>,
}

fn files_in(folder: &Path, paths: impl IntoIterator<Item = String>) -> Files {
    paths.into_iter().map(|path| (path.clone(), Some(Content::File(folder.join(path))))).collect()
}

/// All that a link reads of a project. Its settings lose their credentials, since anyone can read a Nix store.
fn project_files(planned: &PlannedBuild) -> Result<Files> {
    let project = &planned.project;
    let mut files = files_in(&project.root, sources::own_files(project, &planned.reach));
    // Excluded files, and included ones that the link does not read, are added empty so that their patterns still
    // match.
    for path in project.contents.excluded.iter().chain(&project.contents.included) {
        files.entry(path.clone()).or_insert(Some("".into()));
    }
    for name in project.config_files.iter().filter(|name| **name != BUILD_TOML) {
        files.insert((*name).to_owned(), Some(redact(&read_text(&project.root.join(name))?.text).into()));
    }
    Ok(files)
}

impl Generator<'_> {
    /// A library from git or from a folder goes in as a source, since no plain download gives it.
    fn headers(&mut self, name: &str, folder: &Path) -> Result<String> {
        let mut files = Files::new();
        for include in library_includes().iter().filter(|include| folder.join(include).is_dir()) {
            let paths = files_below(&folder.join(include))?.into_iter().map(|path| format!("{include}/{path}"));
            files.extend(files_in(folder, paths));
        }
        self.expression.source(name, files)
    }

    async fn package(&mut self, need: &Need, system: System, package: &Package) -> Result<String> {
        let url = match self.packages {
            Packages::Remote => self.store.url(need, system, package).await?,
            Packages::Downloaded => {
                let archive = self.store.downloaded(need, system, package).await?;
                if !self.downloads.contains(&archive) {
                    self.downloads.push(archive.clone());
                }
                url::Url::from_file_path(archive).map(String::from).unwrap_or_default()
            }
        };
        let path = package.subdir.as_ref().map(|subdir| format!("{subdir}/{}", package.file));
        let file = package.file.clone();
        let fetch = Fetch { file, sha256: package.sha256, url, conda: path.is_some(), path: path.unwrap_or_default() };
        Ok(self.expression.fetch(fetch))
    }

    async fn toolchain(&mut self, role: &Role, supply: &Supply, platform: Platform) -> Result<Toolchain> {
        match (supply, role) {
            (Supply::Installed(folder), Role::Library(name)) => {
                Ok(Toolchain { key: self.headers(name, folder)?, pin: None })
            }
            (Supply::Installed(path), _) => {
                let message = format!("a Nix build cannot use the {role} in `{}`", path.display());
                let help =
                    "its sandbox sees only what cukiln.lock pins; remove `cuda-home`, `torch-home` and a path in `gcc`";
                Err(Diagnostic::new(message).help(help).input())
            }
            (Supply::Fetched(need @ Need::Library { origin: Origin::Git { .. }, .. }), _) => {
                let tree = self.store.install(need).await?;
                Ok(Toolchain { key: self.headers(role.name(), &tree.path)?, pin: tree.pin })
            }
            (Supply::Fetched(need), _) => {
                let pin = self.store.pin(need, platform).await?;
                let mut inputs = Inputs::new();
                for package in &pin.packages {
                    inputs.insert(package.file.clone(), self.package(need, need.system(platform), package).await?);
                }
                let job = Job::Unpack(pin.packages.iter().map(|package| package.file.clone()).collect());
                Ok(Toolchain { key: self.expression.step(&pin.name, &job, inputs)?, pin: Some(pin) })
            }
        }
    }

    fn source_files(&mut self, spec: &SourceSpec) -> Result<SourceFiles> {
        // An extension's own section has include folders for all its sources.
        let names: Vec<_> = spec.settings.sections.iter().chain(&spec.settings.extension).cloned().collect();
        let key = (spec.path.clone(), names.clone());
        if let Some(known) = self.source_files.get(&key) {
            return Ok(known.clone());
        }
        let project = &self.planned.project;
        let sections: Vec<_> = project.all_sections().filter(|section| names.contains(&section.name)).collect();
        let files = SourceFiles::add(&mut self.expression, project, &sections, &spec.path)?;
        self.source_files.insert(key, files.clone());
        Ok(files)
    }

    fn compile(
        &mut self,
        plan: &VariantPlan,
        mut spec: SourceSpec,
        files: SourceFiles,
        toolchains: &ByRole<Toolchain>,
    ) -> Result<String> {
        let mut inputs = Inputs::new();
        let mut pins = Vec::new();
        for (role, toolchain) in toolchains.iter().filter(|(role, _)| files.needs(role)) {
            inputs.insert(role.name().to_owned(), toolchain.key.clone());
            pins.push((role.clone(), toolchain.pin.clone()));
        }
        inputs.extend([(SOURCE.to_owned(), files.source), (HEADERS.to_owned(), files.headers)]);
        if !files.uses_name_macro {
            Arc::make_mut(&mut spec.settings).lazy_define.value = UNMENTIONED.to_owned();
        }
        let mut target = ToolsetSpec::of(&plan.identity);
        if !files.uses_framework {
            // Nothing names the framework's version then, so variants whose specs are equal share the derivation.
            target.variant = plan.identity.backend_tag();
        }
        let name = format!("{}-{}-{}", self.planned.project.general.name, file_name(&spec.path), target.variant);
        let job = CompileJob { spec, target, mode: self.planned.settings.mode, pins };
        self.expression.step(&name, &Job::Compile(Box::new(job)), inputs)
    }

    /// Adds a variant's toolchains, its compiles and its link. `whole_project` is the key of the project's files.
    async fn variant(&mut self, plan: &VariantPlan, whole_project: &str) -> Result<String> {
        let planned = self.planned;
        let project = &planned.project;
        let platform = plan.identity.platform();
        let mut supplies = self.store.supplies(project, plan, platform, &planned.reach.components).await?;
        if plan.identity.cuda.is_some() {
            supplies.insert(Role::Shell, Supply::Fetched(Need::Shell));
        }
        let mut toolchains = ByRole::new();
        let mut inputs = Inputs::from([(SOURCE.to_owned(), whole_project.to_owned())]);
        for (role, supply) in supplies {
            let toolchain = self.toolchain(&role, &supply, platform).await?;
            inputs.insert(role.name().to_owned(), toolchain.key.clone());
            toolchains.insert(role, toolchain);
        }
        let mut objects = BTreeMap::new();
        for (index, compile) in planned.source_specs(plan).into_iter().enumerate() {
            let input = format!("object{index}");
            let files = self.source_files(&compile)?;
            objects.insert(object_key(&compile.path, &compile.settings), input.clone());
            inputs.insert(input, self.compile(plan, compile, files, &toolchains)?);
        }
        let job = LinkJob {
            variant: plan.identity.clone(),
            pins: toolchains.into_iter().map(|(role, toolchain)| (role, toolchain.pin)).collect(),
            objects,
            capabilities: plan.spec.as_ref().and_then(|spec| spec.capabilities.clone()),
            arch: planned.selection.arch.clone(),
            gpus: planned.selection.gpus.clone(),
            strict: planned.selection.strict,
            debug: planned.settings.debug,
            is_release: planned.is_release,
            extra_flags: planned.extra_flags.clone(),
            sources_hash: planned.sources_hash,
            revision: planned.revision.clone(),
            card: planned.card.clone(),
        };
        let name = format!("{}-{}", project.general.name, plan.identity.name);
        self.expression.step(&name, &Job::Link(Box::new(job)), inputs)
    }

    /// Adds every variant, the folder of them all, and the wheels.
    async fn everything(&mut self) -> Result<()> {
        let planned = self.planned;
        let project = &planned.project;
        let name = &project.general.name;
        let mut files = project_files(planned)?;
        let whole_project = self.expression.source(name, files.clone())?;
        let mut attributes = Inputs::new();
        for plan in &planned.plan.variants {
            attributes.insert(plan.identity.name.to_string(), self.variant(plan, &whole_project).await?);
        }
        let all = self.expression.step(name, &Job::Merge, attributes.clone())?;

        for (path, content) in files_in(&project.root, Distribution::files(project)?) {
            if !project.config_files.contains(&path.as_str()) {
                files.insert(path, content);
            }
        }
        let inputs = [(ALL.to_owned(), all.clone()), (SOURCE.to_owned(), self.expression.source("wheels", files)?)];
        let is_from_git = matches!(project.version_source, Some(VersionSource::GitTags));
        // Without a tag only the wheels fail, and say why.
        let version =
            Distribution::read(project, None).ok().filter(|_| is_from_git).map(|found| found.version.to_string());
        let wheels = self.expression.step(&format!("{name}-wheels"), &Job::Wheels(version), inputs.into())?;

        attributes.extend([(ALL.to_owned(), all), ("wheels".to_owned(), wheels)]);
        self.expression.attributes = attributes;
        Ok(())
    }
}

pub(super) async fn generate(
    planned: &PlannedBuild,
    options: &Options,
    packages: Packages,
    processes: &Arc<Processes>,
    events: &Events,
) -> Result<Generated> {
    if planned.plan.variants.is_empty() {
        return Err(Diagnostic::new("there is no variant to build on this system")
            .help("`cukiln plan` says why")
            .input());
    }
    if planned.project.sections.iter().any(|section| section.wants_time_traces()) {
        let warning = Diagnostic::new("a Nix build gives no trace for `--fdevice-time-trace`");
        events(Event::Warning(warning.help("run `cukiln build` without `--nix` for that")));
    }
    let store = ToolchainStore::for_variants_of(&planned.project, options.access, processes, events)?;
    let mut generator = Generator {
        planned,
        store,
        packages,
        expression: Expression::new(),
        downloads: Vec::new(),
        source_files: BTreeMap::new(),
    };
    generator.everything().await?;
    generator.store.save()?;
    Ok(Generated { expression: generator.expression, downloads: generator.downloads })
}

pub(super) fn check_kind(project: &Project) -> Result<()> {
    project.refuse_if_wrapped("Nix", "each derivation is one compile, and only its own build knows those")
}

/// Plans by the toolkit table, which is all that can be asked without installing a toolkit.
pub(super) async fn plan_by_table(
    project: Project,
    options: &Options,
    processes: &Arc<Processes>,
    events: &Events,
) -> Result<PlannedBuild> {
    check_kind(&project)?;
    if project.kind.is_package() {
        let machine = Machine::open(options, processes, events)?;
        generated::update(&project, options.access, &machine.runner, processes).await?;
    }
    let hash_file = |path: &Path| Ok(if_present(Digest::of_file(path))?);
    let mut planned = PlannedBuild::new(project, options, processes, events, &hash_file)?;
    planned.resolve(&BTreeMap::new(), events)?;
    Ok(planned)
}

/// Writes `default.nix` and `flake.nix` into `out`, with all that they read.
pub(crate) async fn write_nix(
    project: Project,
    options: &Options,
    out: &Path,
    processes: &Arc<Processes>,
    events: &Events,
) -> Result<StorePaths> {
    project.check_output_folder(out)?;
    Expression::check(out)?;
    let planned = plan_by_table(project, options, processes, events).await?;
    let paths = generate(&planned, options, Packages::Remote, processes, events).await?.expression.write(out)?;
    planned.stamps.check_all()?;
    Ok(paths)
}
