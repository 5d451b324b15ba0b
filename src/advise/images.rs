//! Finds the images that no GPU of a variant's system needs.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Serialize;

use super::baseline::Built;
use super::workbench::{Compile, Edits, Workbench};
use crate::capability::{Capability, Device, Gpu, Kind, Suffix, Verdict, loads};
use crate::config::System;
use crate::error::Result;
use crate::fatbin::{Image, Module};
use crate::nvcc::PassReport;
use crate::plan::{Identity, VariantName};
use crate::run::NodeContext;

/// It stands for the GPUs that are yet to come, which only PTX can serve.
const FUTURE_DEVICE: Device = Device::new(99, 0);

/// Why an image can go.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum WhySpare {
    /// Only GPUs of another system run it.
    OtherSystem,
    /// Each GPU that runs it would run another image with the same PTX in the same way, natively or by JIT.
    AddsNoGpu,
}

/// An image that some sources could do without.
#[derive(Serialize)]
pub(crate) struct SpareImage {
    pub image: Kind,
    pub arch: Capability,
    pub why: WhySpare,
    /// The variants in which that is so. The figures are the largest of any one of them.
    pub variants: Vec<VariantName>,
    pub sources: BTreeSet<String>,
    /// The other sources that have this image, and must keep it.
    pub needed_by: BTreeSet<String>,
    /// The capabilities whose images would run in its place.
    pub served_by: BTreeSet<Capability>,
    /// What compiling it took. It is null where its sources are compiled by whole nvcc calls.
    pub seconds: Option<f32>,
    /// Its size as stored.
    pub bytes: u64,
}

/// One spare image of one object.
struct Spare<'a> {
    image: &'a Image,
    why: WhySpare,
    served_by: Option<Capability>,
}

/// The devices that a system can have.
fn devices_of(system: Option<System>) -> Vec<Device> {
    let known = Gpu::known().into_iter().filter(|gpu| system == Some(System::Aarch64) || !gpu.is_arm_only());
    known.map(|gpu| gpu.device).chain([FUTURE_DEVICE]).collect()
}

/// The images of one container that can all go together. `is_same_code` says whether two architectures have equal PTX.
fn spare_among<'a>(
    images: &'a [Image],
    variant: &Identity,
    is_same_code: &impl Fn(Capability, Capability) -> bool,
) -> Vec<Spare<'a>> {
    let devices = devices_of(variant.system);
    let verdict = |image: &Image, device| loads(image.kind, image.arch, device, variant.cuda);
    let served =
        |image: &Image| Vec::from_iter(devices.iter().filter(|device| verdict(image, **device) >= Verdict::Jit));
    let is_for_others = |image: &Image| {
        let is_known = Gpu::known().iter().any(|gpu| gpu.device == image.arch.device.canonical());
        is_known && served(image).is_empty()
    };
    let loadable = images.iter().filter(|image| matches!(image.kind, Kind::Sass | Kind::Ptx));
    let (foreign, mut kept): (Vec<_>, Vec<_>) = loadable.partition(|image| is_for_others(image));
    // A source that has nothing for this system must still have an image, so that it links.
    if kept.is_empty() {
        return Vec::new();
    }
    let for_others = |image| Spare { image, why: WhySpare::OtherSystem, served_by: None };
    let mut spare: Vec<_> = foreign.into_iter().map(for_others).collect();

    // The newest are tried first, so that the oldest stays.
    kept.sort_by_key(|image| (image.kind, std::cmp::Reverse(image.arch)));
    // An `a` or `f` image has instructions that no other has.
    for image in kept.clone().into_iter().filter(|image| image.arch.suffix == Suffix::Plain) {
        let can_do_without = |device: &&Device| {
            let others = kept.iter().filter(|other| !std::ptr::eq(**other, image));
            // `#if __CUDA_ARCH__` may leave an older architecture with a trap in place of some code.
            others.max_by_key(|other| (verdict(other, **device), other.arch)).is_some_and(|best| {
                let is_as_good = verdict(best, **device) >= verdict(image, **device);
                is_as_good && (best.arch > image.arch || is_same_code(best.arch, image.arch))
            })
        };
        let served = served(image);
        if !served.is_empty() && served.iter().all(can_do_without) {
            spare.push(Spare { image, why: WhySpare::AddsNoGpu, served_by: None });
            kept.retain(|other| !std::ptr::eq(*other, image));
        }
    }
    for found in spare.iter_mut().filter(|found| found.why == WhySpare::AddsNoGpu) {
        let best = kept.iter().max_by_key(|other| (verdict(other, found.image.arch.device), other.arch));
        found.served_by = best.map(|best| best.arch);
    }
    spare
}

fn spare_in<'a>(built: &'a Built, is_same_code: impl Fn(Capability, Capability) -> bool) -> Vec<Spare<'a>> {
    let in_module = |module: &'a Module| spare_among(&module.images, &built.compile.variant, &is_same_code);
    built.modules.iter().flat_map(in_module).collect()
}

type Passes = BTreeMap<Capability, PassReport>;

/// The device passes of a compile that may have a spare image.
async fn passes_of(context: NodeContext, compile: Arc<Compile>, built: Arc<Built>) -> Result<Passes> {
    let mut passes = Passes::new();
    let Some(partial) = compile.partial().filter(|_| !spare_in(&built, |_, _| true).is_empty()) else {
        return Ok(passes);
    };
    for arch in BTreeSet::from_iter(built.images().map(|image| image.arch)) {
        passes.extend(partial.device_pass(&context, arch).await?.map(|report| (arch, report)));
    }
    Ok(passes)
}

/// The spare images of one variant's objects.
fn spare_in_variant(objects: &[(&Arc<Built>, Arc<Passes>)]) -> Vec<SpareImage> {
    let mut found = BTreeMap::<_, SpareImage>::new();
    for (built, passes) in objects {
        let is_same_code = |a, b| passes.get(&a).zip(passes.get(&b)).is_some_and(|(a, b)| a.code == b.code);
        let spare = spare_in(built, is_same_code);
        for &Spare { image, why, served_by } in &spare {
            let (kind, arch) = (image.kind, image.arch);
            let entry = found.entry((arch, kind, why)).or_insert_with(|| SpareImage {
                image: kind,
                arch,
                why,
                variants: vec![built.compile.variant.name.clone()],
                sources: BTreeSet::new(),
                needed_by: BTreeSet::new(),
                served_by: BTreeSet::new(),
                seconds: None,
                bytes: 0,
            });
            entry.sources.insert(built.compile.source.clone());
            entry.served_by.extend(served_by);
            entry.bytes += image.bytes;
            let Some(pass) = passes.get(&arch) else { continue };
            // Where both images of an architecture go, the seconds as far as the PTX count for the SASS.
            let is_spare = |other: &Image| spare.iter().any(|found| std::ptr::eq(found.image, other));
            let mut twins = built.images().filter(|other| other.arch == arch && other.kind != kind);
            let ends_pass = twins.all(|twin| kind == Kind::Sass && is_spare(twin));
            *entry.seconds.get_or_insert(0.0) +=
                f32::from(ends_pass) * pass.seconds_to_ptx + f32::from(kind == Kind::Sass) * pass.seconds_to_sass;
        }
    }
    for entry in found.values_mut() {
        let has_it = |built: &Built| built.images().any(|image| (image.kind, image.arch) == (entry.image, entry.arch));
        let having = objects.iter().filter(|(built, _)| has_it(built)).map(|(built, _)| &built.compile.source);
        entry.needed_by = having.filter(|source| !entry.sources.contains(*source)).cloned().collect();
    }
    found.into_values().collect()
}

/// The spare images of all variants. Variants share a finding only if it holds for the same sources in each.
pub(super) async fn spare(bench: &Workbench<'_>, baseline: &[Arc<Built>]) -> Result<Vec<SpareImage>> {
    let jobs: Vec<_> = baseline.iter().map(|built| (built.compile.clone(), built.clone())).collect();
    let objects: Vec<_> = baseline.iter().zip(bench.run(&Edits::new(), &jobs, passes_of).await?).collect();
    let mut merged = BTreeMap::<_, SpareImage>::new();
    for found in
        objects.chunk_by(|(a, _), (b, _)| a.compile.variant.name == b.compile.variant.name).flat_map(spare_in_variant)
    {
        match merged.entry((found.arch, found.image, found.why, found.sources.clone(), found.needed_by.clone())) {
            Entry::Vacant(new) => _ = new.insert(found),
            Entry::Occupied(known) => {
                let known = known.into_mut();
                known.variants.extend(found.variants);
                known.bytes = known.bytes.max(found.bytes);
                known.seconds = known.seconds.into_iter().chain(found.seconds).reduce(f32::max);
            }
        }
    }
    Ok(merged.into_values().collect())
}
