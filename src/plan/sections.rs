//! Resolves all sections of one variant, and checks the demands made of it.

use std::collections::HashMap;
use std::sync::Arc;

use super::resolve::{gate, merge, narrow, note, serving};
use super::{Action, Note, Request, SectionOf, SourcePlan, VariantName};
use crate::capability::{Capability, Device, Entry, Gpu, Images, Kind, Suffix, Toolkit, Verdict, judge, loads};
use crate::config::{Declared, Project, Section, VariantSpec, WRAPPED_SECTION};
use crate::error::{Diagnostic, Error, ErrorKind, Result};
use crate::util::join;

type SectionPlan = SectionOf<SourcePlan>;

/// The CUDA sources of a project, which are the same in every variant.
pub(super) struct CudaSources<'a> {
    /// The sections that a plan lists, each with its sources. The binding is listed only if it has some.
    sections: Vec<(&'a Section, Vec<Arc<str>>)>,
    /// For each source that several sections list: the number of each such section, and the source's number in it.
    shared: Vec<Vec<(usize, usize)>>,
}

impl<'a> CudaSources<'a> {
    pub fn of(project: &'a Project) -> Self {
        let with_paths = |section: &'a Section| (section, Vec::from_iter(section.cuda_sources().map(Arc::from)));
        let mut sections: Vec<_> = project.all_sections().map(with_paths).collect();
        if project.kind.is_wrapped() {
            // Its sources are not known, so one stands for them all while it is resolved.
            sections[0].1.push(Arc::from("the list of capabilities"));
        }
        sections.retain(|(section, paths)| section.backend.is_some() || !paths.is_empty());
        let mut places = HashMap::<&str, Vec<_>>::new();
        for (section, (_, paths)) in sections.iter().enumerate() {
            for (source, path) in paths.iter().enumerate() {
                places.entry(path).or_default().push((section, source));
            }
        }
        let shared = places.into_values().filter(|places| places.len() > 1).collect();
        Self { sections, shared }
    }
}

/// The first of each run of sources that share their images.
fn distinct(sources: &[SourcePlan]) -> impl Iterator<Item = &SourcePlan> {
    sources.chunk_by(|a, b| Arc::ptr_eq(&a.release, &b.release)).map(|run| &run[0])
}

struct Resolver<'a> {
    project: &'a Project,
    variant: &'a VariantName,
    toolkit: &'a Toolkit,
    targets: Option<Images>,
    warnings: &'a mut Vec<Diagnostic>,
}

pub(super) fn resolve(
    project: &Project,
    sources: &CudaSources,
    request: &Request,
    variant: &VariantName,
    spec: &VariantSpec,
    toolkit: Option<&Toolkit>,
    warnings: &mut Vec<Diagnostic>,
) -> Result<Vec<SectionPlan>> {
    let why_skipped = project.skipped_by(spec);
    let unresolved = |section: &'_ Section| {
        let reason = why_skipped(section);
        let require = project.settings.kernel.get(&section.name).and_then(|settings| settings.require.clone());
        SectionPlan {
            name: section.name.clone(),
            built: reason.is_none(),
            reason,
            images: Images::default(),
            require,
            notes: Vec::new(),
            sources: Vec::new(),
        }
    };
    let sections: Vec<_> = sources.sections.iter().map(|(section, _)| *section).collect();
    let mut plans: Vec<_> = sections.iter().map(|section| unresolved(section)).collect();
    let Some(toolkit) = toolkit else { return Ok(plans) };

    let floor = project.settings.policy.min_capability;
    let target_list = request.arch.as_ref().or(spec.capabilities.as_ref());
    let targets = target_list.map(|list| list.expand(toolkit, floor)).transpose();
    let targets = targets.map_err(|reason| {
        // A list from `--arch` has no place in a file.
        let span = if request.arch.is_some() { None } else { spec.span.as_ref() };
        let help = "change the target list, or choose other variants with `--variant`";
        Diagnostic::new(format!("{reason}, so {variant} cannot be built")).at(span, "").help(help).input()
    })?;
    let mut resolver = Resolver { project, variant, toolkit, targets, warnings };
    let mut mistakes = Vec::new();
    for ((section, paths), plan) in sources.sections.iter().zip(&mut plans).filter(|(_, plan)| plan.built) {
        if let Err(mistake) = resolver.release(section, paths, plan) {
            mistakes.push(mistake);
        }
    }
    Error::unless_empty(ErrorKind::Input, mistakes)?;
    resolver.settle_sources(&mut plans, &sources.shared, &request.gpus);
    resolver.check_demands(&plans, &request.gpus)?;
    if request.arch.is_none() {
        resolver.check_required(&sections, &mut plans)?;
    }
    for plan in &mut plans {
        plan.notes.sort_by_key(|note| (note.action == Action::Unchecked, note.clone()));
        plan.notes.dedup();
        if project.kind.is_wrapped() {
            plan.sources.clear();
        }
    }
    Ok(plans)
}

/// A section has no image for some GPUs in `require`, by the plan or by its library.
pub(crate) fn unserved(section: &str, variant: &VariantName, gpus: &[&Gpu], is_wrapped: bool) -> Diagnostic {
    let list = if is_wrapped { "the variant's `capabilities`" } else { "its `cuda-capabilities`" };
    let mut help = format!("add {} to {list}", join(gpus.iter().map(|gpu| gpu.device), ", "));
    if section != WRAPPED_SECTION {
        let table = toml_edit::Key::new(section);
        help += &format!(
            ". If it is meant for fewer GPUs, name those in cukiln.toml, as in `[kernel.{table}]` with `require = [\"H100\"]`"
        );
    }
    let gpus = join(gpus.iter().map(|gpu| gpu.describe()), ", ");
    Diagnostic::new(format!("section `{section}` of {variant} does not serve the required {gpus}")).help(help)
}

/// The warning for PTX of an `a` capability, which looks like a way to serve later GPUs and is none.
fn specific_ptx(capability: Capability, declared: Option<&Declared>) -> Diagnostic {
    let device = capability.device;
    let span = declared.and_then(|declared| declared.span_of(capability));
    Diagnostic::new(format!("the PTX of {capability} serves {device} alone, and no later GPU"))
        .at(span, "")
        .help(format!("write `{capability}`, and add `{device}+PTX` if the code also compiles for plain {device}"))
}

/// The warning for a required GPU that a section serves only with SASS from or for a Tegra.
fn unguaranteed(section: &Section, gpu: &Gpu, reason: &str) -> Diagnostic {
    let message = format!("section `{}` serves the required {} with no guarantee", section.name, gpu.describe());
    Diagnostic::new(message).at(&section.span, reason).help(format!("add {} to its `cuda-capabilities`", gpu.device))
}

impl Resolver<'_> {
    fn floor(&self) -> Option<Device> {
        self.project.settings.policy.min_capability
    }

    fn gate(&mut self, list: &Images, declared: Option<&Declared>, section: &Section, notes: &mut Vec<Note>) -> Images {
        let (kept, unknown) = gate(list, self.toolkit, self.floor(), notes);
        for capability in unknown {
            let message = format!("section `{}` declares {capability}, which no CUDA toolkit knows", section.name);
            let span = declared.and_then(|declared| declared.span_of(capability));
            let warning = Diagnostic::new(message)
                .at(span, "dropped")
                .help(format!("the nearest capability is {}", Toolkit::nearest_known(capability.device)));
            self.warnings.push(warning);
        }
        for capability in kept.ptx.iter().filter(|capability| capability.suffix == Suffix::Specific) {
            self.warnings.push(specific_ptx(*capability, declared));
        }
        kept
    }

    fn nothing_left(&self, section: &Section, notes: &[Note]) -> Diagnostic {
        let mut error =
            Diagnostic::new(format!("section `{}` has nothing to build for {}", section.name, self.variant));
        for note in notes {
            let span = section.capabilities.as_ref().and_then(|declared| declared.span_of(note.capability));
            error = error.at(span, &note.reason);
        }
        let first =
            notes.iter().filter_map(|note| note.reason.strip_prefix("needs CUDA ")?.strip_suffix(" or newer")).min();
        error.help(match first {
            Some(version) => format!("add `cuda-minver = \"{version}\"` to skip this section on older toolkits"),
            None => "declare a capability that this toolkit compiles and `min-capability` allows, or skip the section with `cuda-minver`".to_owned(),
        })
    }

    /// Gives each source of a section the images that a release would ship.
    fn release(&mut self, section: &Section, paths: &[Arc<str>], plan: &mut SectionPlan) -> Result<(), Diagnostic> {
        if paths.is_empty() {
            return Ok(());
        }
        let declared = section.capabilities.as_ref();
        let is_wrapped = self.project.kind.is_wrapped();
        let default = || if is_wrapped { self.toolkit.default_list_for_torch() } else { self.toolkit.default_list() };
        let list = declared.map(Declared::images).or(self.targets.clone()).unwrap_or_else(default);
        let gated = self.gate(&list, declared, section, &mut plan.notes);
        let mut list = merge(gated, &mut plan.notes);
        if list.is_empty() {
            return Err(self.nothing_left(section, &plan.notes));
        }
        if declared.is_some()
            && let Some(targets) = &self.targets
        {
            let narrowed = narrow(&list, targets, self.toolkit.version, &mut plan.notes);
            list = self.gate(&narrowed, declared, section, &mut plan.notes);
        }
        let section_settings = self.project.settings.kernel.get(&section.name);
        let of_section = Arc::new(list.clone());
        plan.sources.reserve_exact(paths.len());
        for path in paths {
            let mut images = of_section.clone();
            if let Some(settings) = section_settings.and_then(|settings| settings.source.get(&**path)) {
                let mut release = list.clone();
                let mut notes = Vec::new();
                let added = &settings.add_capabilities;
                let extra = self.gate(&added.images(), Some(added), section, &mut notes);
                for entry in extra.entries() {
                    if self.targeted(entry) {
                        release.extend([entry]);
                    } else {
                        notes.push(note(entry.capability, Action::Narrowed, "runs on none of the targets"));
                    }
                }
                images = Arc::new(merge(release, &mut notes));
                plan.notes.extend(notes.into_iter().map(|note| Note { source: Some(path.to_string()), ..note }));
            }
            plan.sources.push(SourcePlan { path: path.clone(), images: images.clone(), release: images });
        }
        plan.images = list;
        Ok(())
    }

    /// Whether an extra image runs on any device of the target list.
    fn targeted(&self, entry: Entry) -> bool {
        let kind = if entry.sass { Kind::Sass } else { Kind::Ptx };
        let runs = |target: Entry| {
            loads(kind, entry.capability, target.capability.device, Some(self.toolkit.version)) != Verdict::None
        };
        self.targets.as_ref().is_none_or(|targets| targets.entries().any(runs))
    }

    /// Gives a file that is in several sections the images of all, and narrows each file to the GPUs.
    fn settle_sources(&self, plans: &mut [SectionPlan], shared: &[Vec<(usize, usize)>], gpus: &[Gpu]) {
        for places in shared {
            let built: Vec<_> = places.iter().filter(|(section, _)| plans[*section].built).collect();
            let lists = built.iter().map(|(section, source)| &plans[*section].sources[*source].release);
            let joined = Arc::new(lists.fold(Images::default(), |all, list| all.union(list)));
            for (section, source) in built {
                let release = &mut plans[*section].sources[*source].release;
                if *release != joined {
                    *release = joined.clone();
                }
            }
        }
        let devices: Images = gpus.iter().map(|gpu| (Kind::Sass, Capability::plain(gpu.device))).collect();
        for plan in plans {
            for run in plan.sources.chunk_by_mut(|a, b| Arc::ptr_eq(&a.release, &b.release)) {
                let mut notes = Vec::new();
                let release = Arc::new(merge((*run[0].release).clone(), &mut notes));
                let images = if gpus.is_empty() {
                    release.clone()
                } else {
                    Arc::new(narrow(&release, &devices, self.toolkit.version, &mut notes))
                };
                let is_as_section = *release == plan.images;
                for source in run {
                    (source.release, source.images) = (release.clone(), images.clone());
                    if !is_as_section {
                        let path = Some(source.path.to_string());
                        plan.notes.extend(notes.iter().map(|note| Note { source: path.clone(), ..note.clone() }));
                    }
                }
                if is_as_section {
                    notes.retain(|note| !plan.notes.contains(note));
                    plan.notes.extend(notes);
                }
            }
            // What the section's own note says needs no repeating for single files.
            let general: Vec<_> = plan.notes.iter().filter(|note| note.source.is_none()).cloned().collect();
            plan.notes
                .retain(|note| note.source.is_none() || !general.contains(&Note { source: None, ..note.clone() }));
            plan.images = Images::common(distinct(&plan.sources).map(|source| &*source.images));
        }
    }

    /// Every target and GPU must be served by some section.
    fn check_demands(&self, plans: &[SectionPlan], gpus: &[Gpu]) -> Result<()> {
        let cuda = self.toolkit.version;
        let shipped = plans
            .iter()
            .flat_map(|plan| distinct(&plan.sources))
            .fold(Images::default(), |all, source| all.union(&source.release));
        if shipped.is_empty() {
            return Ok(());
        }
        let targets = self.targets.iter().flat_map(Images::entries).map(|entry| entry.capability.device);
        let mut mistakes = Vec::new();
        for gpu in targets.map(|device| Gpu { device, name: device.to_string() }).chain(gpus.iter().cloned()) {
            let plain = Capability::plain(gpu.device);
            let native = judge(&shipped.built_by(cuda), gpu.device, None).verdict == Verdict::Native;
            let (reason, help) = match self.floor() {
                Some(floor) if gpu.device.canonical() < floor.canonical() => {
                    (format!("it lies below min-capability {floor}"), "lower `policy.min-capability`")
                }
                _ if !native && !self.toolkit.compiles(plain) => {
                    let reason =
                        self.toolkit.why_not(plain).unwrap_or_else(|| "is known to no CUDA toolkit".to_owned());
                    (format!("it {reason}"), "choose a variant with such a toolkit; `--variant` selects by name")
                }
                _ if serving(&shipped, gpu.device, cuda).is_empty() => (
                    format!("no section serves it; together they have {shipped}"),
                    "add it to a section's `cuda-capabilities`",
                ),
                _ => continue,
            };
            let message = format!("{} cannot be built for {}: {reason}", self.variant, gpu.describe());
            mistakes.push(Diagnostic::new(message).help(help));
        }
        mistakes.dedup();
        Error::unless_empty(ErrorKind::Input, mistakes)
    }

    /// Checks `require` against what a release would ship.
    fn check_required(&mut self, sections: &[&Section], plans: &mut [SectionPlan]) -> Result<()> {
        let mut failures = Vec::new();
        for (section, plan) in sections.iter().zip(plans).filter(|(_, plan)| !plan.sources.is_empty()) {
            let (mut lacking, mut first_source) = (Vec::new(), None);
            for gpu in plan.require.as_ref().unwrap_or(&self.project.settings.policy.require) {
                let plain = Capability::plain(gpu.device);
                if let Some(reason) = self.toolkit.why_not_for(gpu.device) {
                    plan.notes.push(note(plain, Action::Unchecked, format!("{gpu} is required, but {reason}")));
                    continue;
                }
                let lacks_gpu =
                    |source: &&SourcePlan| serving(&source.release, gpu.device, self.toolkit.version).is_empty();
                if let Some(source) = distinct(&plan.sources).find(lacks_gpu) {
                    lacking.push(gpu);
                    first_source.get_or_insert_with(|| format!("{} has {}", source.path, source.release));
                    continue;
                }
                let cuda = self.toolkit.version;
                let mut judgements =
                    distinct(&plan.sources).map(|source| judge(&source.release.built_by(cuda), gpu.device, None));
                if let Some(doubtful) = judgements.find(|judgement| judgement.verdict == Verdict::Unguaranteed) {
                    self.warnings.push(unguaranteed(section, gpu, &doubtful.reason));
                }
            }
            if let Some(has) = first_source {
                let is_wrapped = self.project.kind.is_wrapped();
                let failure = unserved(&plan.name, self.variant, &lacking, is_wrapped);
                failures.push(if is_wrapped { failure.detail(has) } else { failure.at(&section.span, has) });
            }
        }
        Error::unless_empty(ErrorKind::Failed, failures)
    }
}
