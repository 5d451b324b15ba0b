//! Traces a library's images to their sources, and holds them against the plan.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::check::Part;
use super::{Source, Variant, prebuilt};
use crate::capability::{Capability, Images, Kind, Toolkit, Verdict};
use crate::digest::Digest;
use crate::error::{Diagnostic, Error, ErrorKind, Result};
use crate::fatbin::{Image, Module, UnknownImage, demangle};
use crate::plan::{Action, SectionOf, VariantPlan};
use crate::util::join;

/// How much of a kernel's name a warning shows, since that of a template can fill a screen.
const SHOWN_NAME_CHARS: usize = 120;

fn set_of<'a>(images: impl IntoIterator<Item = &'a Image>) -> Images {
    images.into_iter().map(|image| (image.kind, image.arch)).collect()
}

/// What a library holds for one object.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct Found {
    pub images: Vec<Image>,
    unknown_images: Vec<UnknownImage>,
}

impl Found {
    fn add(&mut self, module: &Module) {
        let container = self.images.last().map_or(0, |last| last.container + 1);
        self.images.extend(module.images.iter().map(|image| Image { container, ..image.clone() }));
        self.unknown_images.extend(module.unknown_images.clone());
    }
}

/// The modules of a library that have not been traced to one of the link's inputs yet, by their hashes.
pub(crate) struct Unclaimed<'a>(HashMap<Option<Digest>, Vec<&'a Module>>);

impl<'a> Unclaimed<'a> {
    pub fn of(library: &'a [Module]) -> Self {
        let mut modules = HashMap::<_, Vec<_>>::new();
        for module in library {
            modules.entry(module.digest).or_default().push(module);
        }
        Self(modules)
    }

    pub fn is_empty(&self) -> bool {
        self.0.values().all(Vec::is_empty)
    }

    /// Takes out the library's copy of an input's module, if it has one.
    pub fn claim(&mut self, input: &Module) -> Option<&'a Module> {
        self.0.get_mut(&input.digest)?.pop()
    }

    /// Fails with a description of the device code that no input explains.
    pub fn finish(self) -> Result<(), String> {
        let mut strays = BTreeSet::new();
        for module in self.0.values().flatten() {
            strays.extend(module.images.iter().map(|image| format!("{} {}", image.kind, image.arch)));
            strays
                .extend(module.unknown_images.iter().map(|image| format!("the unknown kind {:#x}", image.entry_kind)));
        }
        if strays.is_empty() {
            return Ok(());
        }
        Err(format!("it holds images ({}) that came from none of its sources and libraries", join(strays, ", ")))
    }
}

/// What the library holds for each object.
///
/// A fatbin names no source, so containers are matched by their hashes. A device link merges the SASS of its objects
/// into a new container, so such an object is credited with the SASS that its link, the one at `links[object]`, has. Its
/// PTX stays in its own container, from which the driver links it again for a GPU that no SASS serves.
pub(crate) fn attribute(objects: &[Vec<Module>], links: &[Option<usize>], library: &mut Unclaimed) -> Vec<Found> {
    let mut found = vec![Found::default(); objects.len()];
    for (modules, found) in objects.iter().zip(&mut found) {
        for module in modules.iter().filter_map(|module| library.claim(module)) {
            found.add(module);
        }
    }
    for (object, link) in links.iter().enumerate() {
        let Some(link) = *link else { continue };
        let linked = set_of(&found[link].images);
        found[object].images.retain(|image| image.kind != Kind::Sass || linked.contains(image.kind, image.arch));
    }
    found
}

/// Such as "lacks SASS 8.0 and has unplanned PTX 9.0".
fn describe_gaps(planned: &Images, shipped: &Images) -> String {
    let mut gaps = Vec::new();
    for (verb, images) in [("lacks", planned.without(shipped)), ("has unplanned", shipped.without(planned))] {
        if !images.is_empty() {
            let names = images.iter().map(|(kind, capability)| format!("{kind} {capability}"));
            gaps.push(format!("{verb} {}", join(names, ", ")));
        }
    }
    gaps.join(" and ")
}

/// Fills in a variant's sections from what its library holds for each source. A difference from the plan is an error.
pub(crate) fn describe(mut variant: Variant, plan: &VariantPlan, found: &HashMap<String, Found>) -> Result<Variant> {
    let mut differences = Vec::new();
    for section in &plan.sections {
        let mut sources = Vec::new();
        for source in &section.sources {
            let Found { images, unknown_images } = found.get(&*source.path).cloned().unwrap_or_default();
            let built = Source::new(source.path.to_string(), images, unknown_images);
            if built.shipped != *source.images {
                let gaps = describe_gaps(&source.images, &built.shipped);
                let message = format!(
                    "the library of {} differs from the plan: {} of section `{}` {gaps}",
                    plan.identity.name, source.path, section.name
                );
                differences.push(
                    Diagnostic::new(message).help("look for a wrapper around nvcc that changes its `-gencode` options"),
                );
            }
            sources.push(built);
        }
        let images = Images::common(sources.iter().map(|source| &source.shipped));
        let name = section.name.clone();
        let reason = section.reason.clone();
        let require = section.require.clone();
        let notes = section.notes.clone();
        variant.sections.push(SectionOf { name, built: section.built, reason, images, require, notes, sources });
    }
    Error::unless_empty(ErrorKind::Failed, differences)?;
    variant.find_drivers();
    Ok(variant)
}

/// The required GPUs that a variant's sections do not serve.
pub(crate) fn unserved(variant: &Variant, settings: &crate::config::Settings) -> Vec<Diagnostic> {
    let mut failures = Vec::new();
    let linked = variant.prebuilt.iter().filter(|section| prebuilt::is_linked(section));
    for (section, is_prebuilt) in
        variant.sections.iter().map(|own| (own, false)).chain(linked.map(|other| (other, true)))
    {
        let part = Part::of_section(variant, section);
        let own = settings.kernel.get(&section.name).and_then(|own| own.require.as_ref());
        for gpu in own.unwrap_or(&settings.policy.require) {
            let plain = Capability::plain(gpu.device);
            let noted = section.notes.iter().any(|note| note.action == Action::Unchecked && note.capability == plain);
            let toolkit = variant.identity.cuda.map(Toolkit::from_table);
            let needs_other_toolkit = toolkit.is_some_and(|toolkit| toolkit.why_not_for(gpu.device).is_some());
            if noted || needs_other_toolkit {
                continue;
            }
            let mut judgements = part.sources.iter().map(|source| (source, part.judge(source, gpu.device, None)));
            let failing = judgements.find(|(_, found)| found.verdict == Verdict::None);
            if let Some((source, found)) = failing {
                let name = &variant.identity.name;
                let failure = if is_prebuilt {
                    let message =
                        format!("`{}` in {name} does not serve the required {}", section.name, gpu.describe());
                    Diagnostic::new(message)
                        .help("link a build of it that does, or move `require` from `[policy]` to the sections")
                } else {
                    crate::plan::unserved(&section.name, name, &[gpu], variant.wrapped.is_some())
                };
                failures.push(failure.detail(format!("{}: {}", source.path.unwrap_or_default(), found.reason)));
            }
        }
    }
    failures
}

/// Warns of the members of archives that a device link had to leave out for one of its architectures.
pub(crate) fn unlinked_members(variant: &Variant) -> Vec<Diagnostic> {
    let mut warnings = Vec::new();
    for section in
        variant.prebuilt.iter().filter(|section| prebuilt::is_linked(section) && section.name.ends_with(".a"))
    {
        let part = Part::of_section(variant, section);
        let links = section.sources.iter().filter(|source| source.device_link);
        for capability in links.flat_map(|link| &link.shipped.sass) {
            let Some((member, _)) = part.unlinked_input(capability.device) else { continue };
            let (member, name) = (member.path.unwrap_or_default(), &variant.identity.name);
            let message = format!("{member} has no code for {capability}, so {name} lacks its kernels there");
            warnings.push(Diagnostic::new(message).help("build the archive for that capability too, or leave it out"));
        }
    }
    warnings
}

/// The kernels of a source that are hollow in some images and not in others, by the capabilities where they are.
fn partly_hollow(source: &Source) -> BTreeMap<BTreeSet<Capability>, Vec<&String>> {
    // The assembler removes dead code that PTX still shows, so PTX has a say only where there is no SASS.
    let decisive = |image: &&Image| image.kind == Kind::Sass || !source.shipped.sass.contains(&image.arch);
    let kernels = source.images.iter().filter(decisive).flat_map(|image| &image.code);
    let solid: BTreeSet<_> = kernels.filter(|kernel| !kernel.hollow).map(|kernel| &kernel.name).collect();
    let mut hollow = BTreeMap::<_, BTreeSet<Capability>>::new();
    for image in source.images.iter().filter(decisive) {
        for kernel in &image.code {
            if kernel.hollow && solid.contains(&kernel.name) {
                hollow.entry(&kernel.name).or_default().insert(image.arch);
            }
        }
    }
    let mut by_archs = BTreeMap::<_, Vec<_>>::new();
    for (name, archs) in hollow {
        by_archs.entry(archs).or_default().push(name);
    }
    by_archs
}

/// Warns of kernels that are empty, or only trap, on one architecture and have a body on another.
pub(crate) fn hollow_kernels(variant: &Variant) -> Vec<Diagnostic> {
    let mut warnings = Vec::new();
    for source in variant.sources() {
        let has_hollow = source.images.iter().flat_map(|image| &image.code).any(|kernel| kernel.hollow);
        if !has_hollow {
            continue;
        }
        for (archs, names) in partly_hollow(source) {
            let name: String = demangle(names[0]).chars().take(SHOWN_NAME_CHARS).collect();
            let more = if names.len() > 1 { format!(" (and {} more)", names.len() - 1) } else { String::new() };
            let message = format!(
                "kernel `{name}`{more} in {} is empty or only traps on {}, but has a body elsewhere",
                source.path,
                join(archs, ", ")
            );
            let help = "those GPUs look covered and are not: mend the `__CUDA_ARCH__` guard, \
                or move the kernel to a section that leaves them out";
            warnings.push(Diagnostic::new(message).help(help));
        }
    }
    warnings
}
