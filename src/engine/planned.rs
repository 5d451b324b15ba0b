//! Applies a command's options to a project, hashes its sources, and plans its variants.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::settings::{BuildSettings, IdSource, VariantSource};
use super::{Options, local_variant};
use crate::capability::Toolkit;
use crate::config::Project;
use crate::digest::Digest;
use crate::error::{Diagnostic, Result};
use crate::event::{Event, Events};
use crate::frontend::{self, IgnoredSettings, SourceSpec};
use crate::nvcc::{NvccFlag, NvccOption};
use crate::package::{Revision, card, load_checks, python_checks};
use crate::plan::{self, Plan, Request, VariantName, VariantPlan};
use crate::process::Processes;
use crate::sources::{self, HashFile, Reach, Stamps};
use crate::toolchain::Python;
use crate::util::env;

/// How many digits of the sources' hash the ops' name holds.
const ID_DIGITS: usize = 12;

/// A project, as one command's options change it, and its plan.
pub(crate) struct PlannedBuild {
    pub project: Project,
    /// Which variants and GPUs.
    pub selection: Request,
    pub plan: Plan,
    pub settings: BuildSettings,
    /// Whether it builds what the project's files say, and nothing on the command line or this machine changed that.
    pub is_release: bool,
    pub sources_hash: Digest,
    /// The sources' hash as it was before compiling, without the `unforeseen` files.
    pub searched_sources_hash: Digest,
    /// The files that the search for includes found, from which `searched_sources_hash` is made.
    pub reach: Reach,
    /// The files that the compiles read and that the search had missed.
    pub unforeseen: Vec<PathBuf>,
    /// How the searched files, and the package's, stood when they were hashed.
    pub stamps: Stamps,
    /// The commit of those sources, if they are in git.
    pub revision: Option<Revision>,
    /// The text for the Hub's page, if the project has a template for it.
    pub card: Option<String>,
    /// The Python that chose the variant, if one did.
    pub python: Option<Python>,
    pub extra_flags: ExtraFlags,
}

/// The flags that the command line and the environment put around every section's `cuda-flags`.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ExtraFlags {
    pub before: Vec<String>,
    pub after: Vec<String>,
}

/// The flags in one of the variables that nvcc reads. Steps run without the environment, so they are passed on here.
fn environment_flags(name: &str, events: &Events) -> Result<Vec<String>> {
    let words = shlex::split(&env(name).unwrap_or_default());
    let words = words.ok_or_else(|| Diagnostic::new(format!("{name} has an unclosed quote")).input())?;
    let mut flags = NvccFlag::parse(words);
    // conda's activation scripts set `-ccbin`. It is dropped with `--threads`, since the variant's `gcc` and the
    // scheduler decide those.
    flags.retain(|flag| !flag.is(NvccOption::HostCompiler) && !flag.is(NvccOption::Threads));
    let words = NvccFlag::command_line(&flags);
    if !words.is_empty() {
        let line = words.join(" ");
        events(Event::Note(format!("{name} adds `{line}` to every CUDA section, so this build is not a release")));
    }
    Ok(words)
}

impl ExtraFlags {
    fn gather(options: &Options, events: &Events) -> Result<Self> {
        let before = environment_flags("NVCC_PREPEND_FLAGS", events)?;
        let mut after = options.cuda_flags.clone();
        if options.lineinfo {
            after.push("-lineinfo".to_owned());
        }
        after.extend(environment_flags("NVCC_APPEND_FLAGS", events)?);
        Ok(Self { before, after })
    }

    fn is_empty(&self) -> bool {
        self.before.is_empty() && self.after.is_empty()
    }
}

/// Finds the mistakes that the toolkit table shows. It cannot speak for a newer toolkit, or for one that the user supplies.
fn check_by_table(project: &Project, selection: &Request, mut plan: Plan) -> Result<()> {
    plan.variants.retain(|variant| {
        variant.spec.as_ref().is_some_and(|spec| spec.cuda <= Some(Toolkit::newest()) && spec.cuda_home.is_none())
    });
    plan::resolve_selected(project, selection, &BTreeMap::new(), plan).map(drop)
}

/// Reads the git commit for a Hub project's `metadata.json`. A repository that cannot be read gives only a note.
fn read_revision(project: &Project, reach: &Reach, events: &Events) -> Option<Revision> {
    if !project.kind.is_hub() {
        return None;
    }
    Revision::of(project, &sources::own_files(project, reach)).unwrap_or_else(|error| {
        let why = error.message();
        events(Event::Note(format!("metadata.json names no commit, since the git repository cannot be read: {why}")));
        None
    })
}

impl PlannedBuild {
    /// Selects the variants, and checks them before anything is downloaded. [`Self::resolve`] completes the plan.
    pub fn new(
        mut project: Project,
        options: &Options,
        processes: &Processes,
        events: &Events,
        hash_file: HashFile,
    ) -> Result<Self> {
        project.refuse_if_wrapped("this command", "cukiln knows none of its sources")?;
        let settings = BuildSettings::of(options);
        let reach = sources::native_files(&project)?;
        let own_files = sources::own_files(&project, &reach).into_iter().map(|path| project.root.join(path));
        let stamps = Stamps::take(own_files.chain(reach.outside.iter().cloned()))?;
        let sources_hash = sources::hash(&project, &reach, hash_file)?;
        let extra_flags = ExtraFlags::gather(options, events)?;
        project.add_cuda_flags(&extra_flags.before, &extra_flags.after)?;

        let mut selection = Request { host_only: !options.request.cross, ..options.request.clone() };
        let python = match &settings.variants {
            VariantSource::Project => None,
            VariantSource::Python(given) => {
                Some(local_variant::adapt(&mut project, &mut selection, given.as_deref(), options, processes, events)?)
            }
        };
        let plan = plan::select(&project, &selection)?;
        check_by_table(&project, &selection, plan.clone())?;
        if python.is_some() {
            local_variant::check_not_skipped(&plan)?;
        }
        let is_release = settings.allow_release() && extra_flags.is_empty() && !selection.changes_images();
        let revision = read_revision(&project, &reach, events);
        let mut planned = Self {
            project,
            selection,
            plan,
            settings,
            is_release,
            sources_hash,
            searched_sources_hash: sources_hash,
            reach,
            unforeseen: Vec::new(),
            stamps,
            revision,
            card: None,
            python,
            extra_flags,
        };
        planned.review(events)?;
        match card::render(&planned.project) {
            Ok(card) => planned.card = card,
            // The variants are of use without it.
            Err(error) => planned.warn(error.diagnostics, events)?,
        }
        Ok(planned)
    }

    /// Reports what the project declares to no effect, and what would keep its package from importing.
    fn review(&self, events: &Events) -> Result<()> {
        python_checks::check_folder(&self.project)?;
        python_checks::check_ignored_imports(&self.project)?;
        load_checks::check(&self.project, &self.reach.files)?;
        let IgnoredSettings { mut warnings, notes } = IgnoredSettings::of(&self.project)?;
        warnings.extend(python_checks::absolute_imports(&self.project)?);
        for note in notes.into_iter().chain(self.project.contents.notes()) {
            events(Event::Note(note));
        }
        self.warn(warnings, events)
    }

    /// Resolves the sections by what the toolkits report; by the table where `toolkits` has none.
    pub fn resolve(&mut self, toolkits: &BTreeMap<VariantName, Toolkit>, events: &Events) -> Result<()> {
        self.plan = plan::resolve_selected(&self.project, &self.selection, toolkits, self.plan.clone())?;
        for warning in &self.plan.warnings {
            events(Event::Warning(warning.clone()));
        }
        Ok(())
    }

    pub fn variant_names(&self) -> impl Iterator<Item = VariantName> {
        self.plan.variants.iter().map(|variant| variant.identity.name.clone())
    }

    /// The name of a variant's module, and the namespace of its ops. Its last part, the id, tells versions apart.
    pub fn ops_name(&self, variant: &VariantPlan) -> String {
        let hash = self.sources_hash.short();
        let id = match self.settings.id {
            IdSource::SourcesHash => &hash[..ID_DIGITS],
            IdSource::Fixed => "local",
        };
        format!("_{}_{}_{id}", self.project.general.python_name(), variant.identity.backend)
    }

    /// What a variant compiles.
    pub fn source_specs(&self, variant: &VariantPlan) -> Vec<SourceSpec> {
        frontend::source_specs(&self.project, variant, &self.reach, &self.ops_name(variant), self.settings.debug)
    }

    /// Shows warnings, or fails with them where warnings fail.
    pub fn warn(&self, warnings: Vec<Diagnostic>, events: &Events) -> Result<()> {
        self.project.fail_if_strict(self.selection.strict, &warnings)?;
        for warning in warnings {
            events(Event::Warning(warning));
        }
        Ok(())
    }
}
