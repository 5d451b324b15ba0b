//! What differs between two builds or binaries, by image and by kernel.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::check::SourceImages;
use super::definitions::{Code, differing_aspects};
use super::{ResourceChange, Subject};
use crate::capability::{Capability, Kind};
use crate::fatbin::{Image, demangle};
use crate::framework::Conventions;

/// How an image or a kernel differs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Change {
    /// Only the second has it.
    Gained,
    /// Only the first has it.
    Lost,
    /// Its instructions differ, or anything else that decides how it runs.
    Changed,
}

/// A variant or an image that differs.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// Null where variants are not told apart, as when each side has one.
    pub variant: Option<String>,
    /// Null unless both sides have a manifest, and where a whole variant was gained or lost.
    pub source: Option<String>,
    /// Null where a whole variant was gained or lost.
    pub kind: Option<Kind>,
    /// The image's capability; null where `kind` is null or unknown.
    pub arch: Option<Capability>,
    /// What happened to the variant or the image.
    pub change: Change,
    /// The lost image of the same number that `kernels` compares a gained one with.
    pub replaces: Option<Capability>,
    /// Stored bytes in the first and in the second.
    pub bytes: [u64; 2],
    /// Kernels, device functions and variables by demangled name, and the image's `string literals` and `constant banks`.
    pub kernels: BTreeMap<String, Change>,
    /// What differs in each of those that changed, such as its `instructions` or its `launch bounds`.
    pub aspects: BTreeMap<String, Vec<String>>,
    /// The figures of the kernels in SASS that changed or were gained. In a wholly new image, those of the ones that spill.
    pub resources: BTreeMap<String, ResourceChange>,
}

/// What pairs an image of the first side with one of the second.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct ImageKey<'a> {
    source: Option<&'a str>,
    kind: Kind,
    arch: Option<Capability>,
}

impl ImageKey<'_> {
    fn equals_but_for_suffix(&self, other: &Self) -> bool {
        let device = |key: &Self| key.arch.map(|arch| arch.device);
        self.source == other.source && self.kind == other.kind && device(self) == device(other)
    }
}

type VariantCode<'a> = BTreeMap<ImageKey<'a>, Code<'a>>;
/// By the variant's name, or all under `None` where variants are not told apart.
type Contents<'a> = BTreeMap<Option<&'a str>, VariantCode<'a>>;

/// What both sides know of their device code, and so what can be compared.
#[derive(Clone, Copy)]
pub(super) struct Scope {
    /// Whether variants are told apart.
    by_variant: bool,
    /// Whether sources are told apart. A binary names none.
    pub by_source: bool,
    /// Whether both have the hashes that manifests of older releases lack.
    with_properties: bool,
    /// Whether relocatable code is compared as the device link made it. A manifest describes the link's inputs.
    as_linked: bool,
}

impl Scope {
    pub fn of(first: &Subject, second: &Subject) -> Self {
        let first_count = variant_count(first);
        let second_count = variant_count(second);
        let manifests = [first, second].iter().filter(|subject| matches!(subject, Subject::Build(_))).count();
        Self {
            by_variant: first_count.min(second_count) > 0 && first_count.max(second_count) > 1,
            by_source: manifests == 2,
            with_properties: has_properties(first) && has_properties(second),
            as_linked: manifests == 0,
        }
    }

    /// The variant under which a part is compared, given the name of its variant or the path of its file.
    pub fn variant(self, of_part: Option<&str>) -> Option<&str> {
        of_part.filter(|_| self.by_variant)?.split('/').next()
    }
}

fn contents(subject: &Subject, scope: Scope) -> Contents<'_> {
    let Scope { by_variant, by_source, with_properties, as_linked } = scope;
    let mut all = Contents::new();
    // A variant without device code can still be gained or lost.
    if !by_variant {
        all.insert(None, VariantCode::new());
    } else if let Subject::Build(manifest) = subject {
        for variant in &manifest.variants {
            all.insert(Some(variant.identity.name.as_str()), VariantCode::new());
        }
    }
    let mut seen = BTreeSet::new();
    for part in subject.parts() {
        let variant = scope.variant(part.variant);
        // Under link-time optimisation, only the link has the SASS.
        let has_ir = part.link_inputs.iter().flat_map(|input| input.images).any(|image| image.kind == Kind::LtoIr);
        let loaded = part.sources.into_iter().filter(|source| as_linked || has_ir || !source.device_link);
        let inputs = part.link_inputs.into_iter().map(|input| (input, true));
        for (source, is_input) in loaded.map(|source| (source, false)).chain(inputs) {
            let SourceImages { path, images, unknown_images, .. } = source;
            // Several sections may list one source.
            if path.is_some() && !seen.insert((part.variant, path)) {
                continue;
            }
            let source = if by_source { path } else { None };
            let code = all.entry(variant).or_default();
            let is_compared = |image: &&Image| match image.kind {
                // The SASS of a device link's inputs is in its result.
                Kind::Sass => !(is_input && as_linked),
                Kind::Ptx => true,
                // Manifests of older releases list no other kind.
                _ => with_properties,
            };
            for image in images.iter().filter(is_compared) {
                let key = ImageKey { source, kind: image.kind, arch: Some(image.arch) };
                code.entry(key).or_default().add(image, with_properties);
            }
            for image in unknown_images.iter().filter(|_| with_properties) {
                code.entry(ImageKey { source, kind: Kind::Unknown, arch: None }).or_default().add_unknown(image);
            }
        }
    }
    all
}

fn change<T>(first: Option<T>, second: Option<T>, differ: impl FnOnce(T, T) -> bool) -> Option<Change> {
    match (first, second) {
        (Some(first), Some(second)) => differ(first, second).then_some(Change::Changed),
        (Some(_), None) => Some(Change::Lost),
        (None, _) => Some(Change::Gained),
    }
}

/// Whether all of a subject's images have their properties, which a manifest of an older release does not.
fn has_properties(subject: &Subject) -> bool {
    let parts = subject.parts();
    parts.iter().flat_map(|part| &part.sources).flat_map(|source| source.images).all(|image| image.properties.is_some())
}

/// A folder without a manifest has a variant for each folder that is named like one and holds device code.
fn variant_count(subject: &Subject) -> usize {
    if let Subject::Build(manifest) = subject {
        return manifest.variants.len();
    }
    let parts = subject.parts();
    let folders = parts.iter().filter_map(|part| part.variant?.split_once('/').map(|(folder, _)| folder));
    let variants: BTreeSet<_> = folders.filter(|folder| Conventions::begins_variant_name(folder)).collect();
    variants.len()
}

fn stored_bytes(variant: Option<&VariantCode>) -> u64 {
    variant.into_iter().flat_map(BTreeMap::values).map(|code| code.bytes).sum()
}

impl Difference {
    /// Lists what differs between two images.
    ///
    /// With `shared_modules_only`, `after` may have further modules. A kernel is then gained only if `before` has some
    /// other kernel of its module, and a name may have further definitions.
    fn list_kernels(&mut self, before: &Code, after: &Code, shared_modules_only: bool) {
        let gained = after.definitions.keys().filter(|name| !before.definitions.contains_key(*name));
        let gained = gained.filter(|name| !shared_modules_only || after.shares_module_of(name, before));
        for name in before.definitions.keys().chain(gained) {
            let (old, new) = (before.definitions.get(name), after.definitions.get(name));
            let differ = |a: &BTreeSet<_>, b: &BTreeSet<_>| if shared_modules_only { !a.is_subset(b) } else { a != b };
            let Some(change) = change(old, new, differ) else { continue };
            self.kernels.insert(demangle(name), change);
            let figures =
                after.resources.get(name).and_then(|new| ResourceChange::between(before.resources.get(name), new));
            self.resources.extend(figures.map(|figures| (demangle(name), figures)));
            // The strings and the constant banks have one hash each, and so nothing to tell apart.
            if let Some((old, new)) = old.zip(new).filter(|_| !name.contains(' ')) {
                self.aspects.insert(demangle(name), differing_aspects(old, new));
            }
        }
    }

    /// Lists the kernels that spill in an image which has none to be compared with.
    fn list_spills(&mut self, gained: &Code) {
        for (name, new) in &gained.resources {
            let figures = ResourceChange::between(None, new).filter(|figures| figures.after.has_spills());
            self.resources.extend(figures.map(|figures| (demangle(name), figures)));
        }
    }
}

/// The images that differ in a variant that both sides have.
fn image_differences(
    variant: Option<&str>,
    old: &VariantCode,
    new: &VariantCode,
    shared_modules_only: bool,
) -> Vec<Difference> {
    let mut differences = Vec::new();
    let keys: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    for key in keys {
        let before = old.get(key);
        let after = new.get(key);
        let Some(image_change) = change(before, after, |a, b| a.definitions != b.definitions) else { continue };
        let replaced = match before {
            Some(_) => None,
            None => old.iter().find(|(other, _)| !new.contains_key(*other) && other.equals_but_for_suffix(key)),
        };
        let baseline = before.or(replaced.map(|(_, code)| code));
        let mut difference = Difference {
            variant: variant.map(String::from),
            source: key.source.map(String::from),
            kind: Some(key.kind),
            arch: key.arch,
            change: image_change,
            replaces: replaced.and_then(|(key, _)| key.arch),
            bytes: [before, after].map(|code| code.map_or(0, |code| code.bytes)),
            kernels: BTreeMap::new(),
            aspects: BTreeMap::new(),
            resources: BTreeMap::new(),
        };
        match (baseline, after) {
            (Some(baseline), Some(after)) => difference.list_kernels(baseline, after, shared_modules_only),
            (None, Some(after)) => difference.list_spills(after),
            (_, None) => {}
        }
        differences.push(difference);
    }
    differences
}

/// Compares two subjects. With `subset`, the variants, sources and images that only the second has are no difference,
/// but an image that both have must hold the same kernels.
///
/// Where an image changed only its suffix, as from `9.0` to `9.0a`, the gained one says what it `replaces` and lists
/// the kernels that differ from that one's.
pub fn diff(first: &Subject, second: &Subject, subset: bool) -> Vec<Difference> {
    let scope = Scope::of(first, second);
    let first = contents(first, scope);
    let second = contents(second, scope);
    let mut differences = Vec::new();
    let names: BTreeSet<_> = first.keys().chain(second.keys()).collect();
    for name in names {
        match (first.get(name), second.get(name)) {
            (Some(old), Some(new)) => {
                differences.extend(image_differences(*name, old, new, subset && !scope.by_source))
            }
            (old, new) => differences.push(Difference {
                variant: name.map(String::from),
                source: None,
                kind: None,
                arch: None,
                change: if old.is_some() { Change::Lost } else { Change::Gained },
                replaces: None,
                bytes: [stored_bytes(old), stored_bytes(new)],
                kernels: BTreeMap::new(),
                aspects: BTreeMap::new(),
                resources: BTreeMap::new(),
            }),
        }
    }
    let only_more = |difference: &Difference| {
        difference.change == Change::Gained || difference.change == Change::Changed && difference.kernels.is_empty()
    };
    if subset {
        differences.retain(|difference| !only_more(difference));
    }
    differences
}
