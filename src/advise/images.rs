//! Finds the images that no GPU of a variant's system needs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Serialize;

use super::baseline::Built;
use super::workbench::{Compile, Edits, Workbench};
use crate::capability::{Capability, CudaVersion, Device, Gpu, Kind, Suffix, Verdict, loads};
use crate::config::System;
use crate::error::Result;
use crate::fatbin::Image;
use crate::plan::VariantName;
use crate::run::NodeContext;

/// It stands for the GPUs that are yet to come, which only PTX can serve.
const FUTURE_DEVICE: Device = Device::new(99, 0);

/// Why an image can go.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum WhySpare {
    /// Only GPUs of another system run it.
    OtherSystem,
    /// Each GPU that runs it would run another image of the source in the same way, natively or by JIT.
    AddsNoGpu,
}

/// An image that some sources could do without.
#[derive(Serialize)]
pub(crate) struct SpareImage {
    pub image: Kind,
    pub arch: Capability,
    pub why: WhySpare,
    /// The variants in which that is so. The sources and the figures are those of the first.
    pub variants: Vec<VariantName>,
    pub sources: Vec<String>,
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
    served_by: BTreeSet<Capability>,
}

/// The devices that a system can have.
fn devices_of(system: Option<System>) -> Vec<Device> {
    let known = Gpu::known().into_iter().filter(|gpu| system == Some(System::Aarch64) || !gpu.is_arm_only());
    known.map(|gpu| gpu.device).chain([FUTURE_DEVICE]).collect()
}

/// Whether one image has each kernel that does something in another. `#if __CUDA_ARCH__` may have left one out, or empty.
fn has_kernels_of(substitute: &Image, image: &Image) -> bool {
    let working = |image: &'_ Image| -> BTreeSet<_> {
        image.code.iter().filter(|kernel| !kernel.hollow).map(|kernel| kernel.name.clone()).collect()
    };
    working(image).is_subset(&working(substitute))
}

/// The images of one container that can all go together.
fn spare_among<'a>(images: &'a [Image], devices: &[Device], cuda: Option<CudaVersion>) -> Vec<Spare<'a>> {
    let verdict = |image: &Image, device| loads(image.kind, image.arch, device, cuda);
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
    let for_others = |image| Spare { image, why: WhySpare::OtherSystem, served_by: BTreeSet::new() };
    let mut spare: Vec<_> = foreign.into_iter().map(for_others).collect();

    // The newest are tried first, so that each is served by one that stays.
    kept.sort_by_key(|image| (image.kind, std::cmp::Reverse(image.arch)));
    // An `a` or `f` image has instructions that no other has.
    for image in kept.clone().into_iter().filter(|image| image.arch.suffix == Suffix::Plain) {
        let substitute = |device: &&Device| {
            let others = kept.iter().filter(|other| !std::ptr::eq(**other, image));
            let best = others.max_by_key(|other| (verdict(other, **device), other.arch))?;
            (verdict(best, **device) >= verdict(image, **device) && has_kernels_of(best, image)).then_some(best.arch)
        };
        let served = served(image);
        if !served.is_empty() && served.iter().all(|device| substitute(device).is_some()) {
            spare.push(Spare { image, why: WhySpare::AddsNoGpu, served_by: BTreeSet::new() });
            kept.retain(|other| !std::ptr::eq(*other, image));
        }
    }
    for found in spare.iter_mut().filter(|found| found.why == WhySpare::AddsNoGpu) {
        let device = found.image.arch.device;
        found
            .served_by
            .extend(kept.iter().max_by_key(|other| (verdict(other, device), other.arch)).map(|best| best.arch));
    }
    spare
}

/// The image of a compile whose seconds are wanted.
#[derive(Clone, Copy)]
struct Question {
    kind: Kind,
    arch: Capability,
    /// Whether the compile would then have no image of that architecture at all.
    ends_pass: bool,
}

async fn seconds_of(context: NodeContext, compile: Arc<Compile>, question: Question) -> Result<Option<f32>> {
    let Some(partial) = compile.partial() else { return Ok(None) };
    let saved = |(to_ptx, to_sass): (f32, f32)| {
        f32::from(question.ends_pass) * to_ptx + f32::from(question.kind == Kind::Sass) * to_sass
    };
    Ok(partial.pass_seconds(&context, question.arch).await?.map(saved))
}

/// The spare images of all variants.
pub(super) async fn spare(bench: &Workbench<'_>, baseline: &[Arc<Built>]) -> Result<Vec<SpareImage>> {
    let mut found = BTreeMap::<_, SpareImage>::new();
    let (mut questions, mut asked_for) = (Vec::new(), Vec::new());
    for built in baseline {
        let (variant, devices) = (&built.compile.variant, devices_of(built.compile.variant.system));
        let spare = built.modules.iter().flat_map(|module| spare_among(&module.images, &devices, variant.cuda));
        let spare: Vec<_> = spare.collect();
        for Spare { image, why, served_by } in &spare {
            let (kind, arch, why) = (image.kind, image.arch, *why);
            let entry = found.entry((arch, kind, why)).or_insert_with(|| SpareImage {
                image: kind,
                arch,
                why,
                variants: Vec::new(),
                sources: Vec::new(),
                served_by: BTreeSet::new(),
                seconds: None,
                bytes: 0,
            });
            if !entry.variants.contains(&variant.name) {
                entry.variants.push(variant.name.clone());
            }
            if entry.variants.len() > 1 {
                continue;
            }
            entry.sources.push(built.compile.source.clone());
            entry.served_by.extend(served_by);
            entry.bytes += image.bytes;
            // Where both images of an architecture go, the seconds as far as the PTX count for the SASS.
            let is_spare = |other: &Image| spare.iter().any(|found| std::ptr::eq(found.image, other));
            let mut twins = built.images().filter(|other| other.arch == arch && other.kind != kind);
            let ends_pass = twins.all(|twin| kind == Kind::Sass && is_spare(twin));
            questions.push((built.compile.clone(), Question { kind, arch, ends_pass }));
            asked_for.push((arch, kind, why));
        }
    }
    for (key, seconds) in asked_for.iter().zip(bench.run(&Edits::new(), &questions, seconds_of).await?) {
        if let Some((entry, seconds)) = found.get_mut(key).zip(*seconds) {
            *entry.seconds.get_or_insert(0.0) += seconds;
        }
    }
    Ok(found.into_values().collect())
}
