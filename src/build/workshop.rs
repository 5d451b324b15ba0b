//! Everything that must be settled before the first compile: flags, plan, toolchains, and the plan again.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use futures::future::try_join_all;

use super::{Options, local, sources};
use crate::capability::Toolkit;
use crate::config::{Options as Flags, Project};
use crate::digest::Digest;
use crate::error::{Diagnostic, Error, ErrorKind, Result};
use crate::event::{Event, Events};
use crate::nvcc::{Mode, Tools, Unit};
use crate::plan::{self, Plan, Request, VariantName, VariantPlan};
use crate::process::Processes;
use crate::run::{Cache, Limits, Runner};
use crate::toolchain::{self, Need, Parts, Python, Source, Store, Tree};
use crate::util::env;

/// A project, as one command's options change it, and its plan.
pub(super) struct Order {
    pub project: Project,
    pub request: Request,
    pub plan: Plan,
    pub mode: Mode,
    pub release: bool,
    pub sources_hash: Digest,
    pub python: Option<Python>,
    /// The part of the ops' name that tells versions apart.
    pub id: String,
    /// The flags that were put before and after every section's.
    pub cuda_flags: [Vec<String>; 2],
}

/// An order with its tools at hand.
pub(super) struct Workshop {
    pub order: Order,
    pub runner: Arc<Runner>,
    pub tools: BTreeMap<VariantName, Arc<Tools>>,
}

/// The flags in one of the variables that nvcc reads. Steps run without the environment, so they are passed on here.
fn environment_flags(name: &str, events: &Events) -> Result<Vec<String>> {
    let words = shlex::split(&env(name).unwrap_or_default())
        .ok_or_else(|| Diagnostic::new(format!("{name} has an unclosed quote")).input())?;
    let mut flags = Flags::new(words);
    // conda's activation scripts set the first, and here the variant's `gcc` and the scheduler decide.
    flags.remove(&["ccbin", "compiler-bindir", "t", "threads"]);
    if !flags.0.is_empty() {
        events(Event::Note(format!(
            "{name} adds `{}` to every CUDA section, so this build is not a release",
            flags.0.concat().join(" ")
        )));
    }
    Ok(flags.0.concat())
}

impl Order {
    /// Plans by the toolkit table, so that most mistakes show before anything is downloaded.
    pub fn new(
        mut project: Project,
        options: &Options,
        processes: &Processes,
        events: &Events,
        hash_file: impl Fn(&std::path::Path) -> Option<Digest>,
    ) -> Result<Self> {
        let sources_hash = sources::hash(&project, hash_file)?;
        let mut request = Request { host_only: true, ..options.request.clone() };
        let asked: Vec<_> =
            options.cuda_flags.iter().cloned().chain(options.lineinfo.then(|| "-lineinfo".to_owned())).collect();
        let cuda_flags = [
            environment_flags("NVCC_PREPEND_FLAGS", events)?,
            [asked, environment_flags("NVCC_APPEND_FLAGS", events)?].concat(),
        ];
        project.add_cuda_flags(&cuda_flags[0], &cuda_flags[1])?;
        let python = options
            .local
            .then(|| local::adapt(&mut project, &mut request, options.python.as_deref(), processes, events))
            .transpose()?;
        let release = !options.local
            && !options.debug
            && cuda_flags.iter().all(Vec::is_empty)
            && request.arch.is_none()
            && request.gpus.is_empty();
        let mode =
            Mode { plain: options.plain, whole: options.no_slice, unwitnessed: options.local, debug: options.debug };
        let plan = plan::select(&project, &request)?;
        // The table cannot speak for a toolkit that is newer than it, or that the user supplies.
        let mut tabled = plan.clone();
        tabled.variants.retain(|variant| {
            variant.spec.as_ref().is_some_and(|spec| spec.cuda <= Some(Toolkit::newest()) && spec.cuda_home.is_none())
        });
        plan::resolve_selected(&project, &request, &BTreeMap::new(), tabled)?;
        if let (true, true, Some(skipped)) = (options.local, plan.variants.is_empty(), plan.skipped.first()) {
            return Err(Diagnostic::new(format!(
                "this machine's variant, {}, cannot be built: {}",
                skipped.name, skipped.reason
            ))
            .help("use another torch")
            .input());
        }
        // A local build takes a fixed id, so that an edit to a kernel leaves the binding alone.
        let id = if options.local { "local".to_owned() } else { Self::id_of(sources_hash) };
        Ok(Self { project, request, plan, mode, release, sources_hash, python, id, cuda_flags })
    }

    pub fn id_of(sources_hash: Digest) -> String {
        sources_hash.short()[..12].to_owned()
    }

    /// Resolves the sections by what the toolkits report; by the table where `toolkits` has none.
    pub fn resolve(&mut self, toolkits: &BTreeMap<VariantName, Toolkit>, events: &Events) -> Result<()> {
        self.plan = plan::resolve_selected(&self.project, &self.request, toolkits, self.plan.clone())?;
        self.plan.warnings.iter().for_each(|warning| events(Event::Warning(warning.clone())));
        Ok(())
    }

    pub fn ops_name(&self, variant: &VariantPlan) -> String {
        format!("_{}_{}_{}", self.project.general.python_name(), variant.identity.backend, self.id)
    }

    /// Shows warnings, or fails with them where warnings fail.
    pub fn warn(&self, warnings: Vec<Diagnostic>, events: &Events) -> Result<()> {
        if self.request.strict || self.project.settings.policy.strict {
            return Error::unless_empty(ErrorKind::Failed, warnings);
        }
        warnings.into_iter().for_each(|warning| events(Event::Warning(warning)));
        Ok(())
    }
}

/// The toolchains that some variants need, each once.
pub(super) fn needs<'a>(parts: impl IntoIterator<Item = &'a Parts<Source>>) -> Vec<&'a Need> {
    let mut needs = Vec::new();
    for source in parts.into_iter().flat_map(Parts::values) {
        if let Source::Fetched(need) = source
            && !needs.contains(&need)
        {
            needs.push(need);
        }
    }
    needs
}

pub(super) fn runner(
    cache: Option<&PathBuf>,
    limits: Limits,
    processes: &Arc<Processes>,
    events: &Events,
) -> Result<Arc<Runner>> {
    Cache::limit()?;
    let cache = Cache::open(&cache.cloned().unwrap_or_else(Cache::default_root))?;
    Ok(Runner::new(cache, Store::default_root().join("hashes"), limits, processes.clone(), events.clone()))
}

impl Workshop {
    pub async fn open(
        project: Project,
        options: &Options,
        processes: &Arc<Processes>,
        events: &Events,
        check: impl FnOnce(&Order) -> Result<()>,
    ) -> Result<Self> {
        let runner = runner(options.cache.as_ref(), Limits::detect(options.jobs, options.memory), processes, events)?;
        let order = Order::new(project, options, processes, events, |path| runner.hash_source(path))?;
        check(&order)?;
        let sources = order
            .plan
            .variants
            .iter()
            .map(|variant| toolchain::sources(&order.project, variant))
            .collect::<Result<Vec<_>>>()?;
        let store = Store::open(&order.project.root, options.access, processes.clone(), events.clone())?;
        let needs = needs(&sources);
        let trees = try_join_all(needs.iter().map(|need| store.install(need))).await?;
        if let Err(error) = store.save() {
            events(Event::Warning(
                Diagnostic::new("cukiln.lock was not written").detail(error.diagnostics[0].message.clone()),
            ));
        }
        let tree = |source: &Source| match source {
            Source::Installed(path) => Some(Tree { path: path.clone(), pin: None }),
            Source::Fetched(need) => Some(trees[needs.iter().position(|known| *known == need)?].clone()),
        };
        let parts = sources
            .iter()
            .map(|sources| sources.iter().filter_map(|(role, source)| Some((role.clone(), tree(source)?))).collect());
        Self::with_tools(order, runner, parts.collect()).await
    }

    /// `parts` holds the tools of each variant of the plan, in its order.
    pub async fn with_tools(mut order: Order, runner: Arc<Runner>, parts: Vec<Parts<Tree>>) -> Result<Self> {
        let (mut tools, events) = (BTreeMap::new(), &runner.events);
        for (variant, parts) in order.plan.variants.iter().zip(&parts).filter(|(_, parts)| !parts.is_empty()) {
            tools.insert(
                variant.identity.name.clone(),
                Tools::new(&runner, &order.project.root, &variant.identity, parts).await?,
            );
        }
        order.resolve(
            &tools.iter().filter_map(|(name, tools)| Some((name.clone(), tools.toolkit.clone()?))).collect(),
            events,
        )?;
        Ok(Self { order, runner, tools })
    }

    /// The files that a variant compiles.
    pub fn units(&self, variant: &VariantPlan) -> Vec<Arc<Unit>> {
        let Some(tools) = self.tools.get(&variant.identity.name) else { return Vec::new() };
        Unit::all(&self.order.project, variant, tools, &self.order.ops_name(variant), self.order.mode)
            .into_iter()
            .map(Arc::new)
            .collect()
    }

    /// Keeps the cache within its limit.
    pub fn tidy(&self) -> Result<()> {
        if self.runner.cache.grew() {
            self.runner.cache.prune(Cache::limit()?)?;
        }
        Ok(())
    }
}
