//! The way of one CUDA file through nvcc's steps, from top to bottom.
//!
//! ```text
//! for each architecture:  preprocess → cicc → ptxas → fatbinary ───┐
//!                                       └ launch stubs ┐           ├→ as → the object
//! for the host:           preprocess → cudafe++ ───────┴→ host ────┘
//! ```
//!
//! nvcc has gcc compile the fatbin along with the host code, so the longest step would wait for every architecture.
//! Here gcc stops at assembly that only names the fatbin's file, and the assembler reads that. The object is the same.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use futures::future::{BoxFuture, Shared};
use futures::stream::FuturesOrdered;
use futures::{FutureExt, StreamExt};

use super::line_information::ptx_in_folder;
use super::on_workers::{GccWork, offered_to_workers, scan_of};
use super::pipeline::{CUBIN, FATBIN, HOST_CODE, LTO_IR, OBJECT, PREPROCESSED, PTX, STUB, Stage, WRAPPER};
use super::reuse::{Reuser, is_reused};
use super::steps::{ASSEMBLY, Steps, hollow_wrapper};
use super::transcript::{TRANSCRIPT, Transcript};
use super::trim::trim;
use super::{CompileMode, Reuse, Strategy};
use crate::capability::{Capability, Kind};
use crate::error::{Diagnostic, Error, Result};
use crate::run::{Blob, HeaderScan, NodeContext, Output, Provenance, Step};
use crate::util::locked;

/// The output that holds [`Shortcuts`] as JSON, where any was tried.
pub(super) const SHORTCUTS: &str = "shortcuts";

/// What came of the shortcuts for one file.
#[derive(Clone, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Shortcuts {
    /// Where another compile's optimised code was tried.
    pub reuse: Option<Reuse>,
    /// How many device passes were compiled again the long way, with the same result.
    pub verified: usize,
}

/// Work that starts when it is first awaited, and that gives its one result to all who await it.
type Lazy<'a, T> = Shared<BoxFuture<'a, Result<T>>>;

fn lazy<'a, T: Clone>(work: impl Future<Output = Result<T>> + Send + 'a) -> Lazy<'a, T> {
    work.boxed().shared()
}

/// Notes in a refusal which architecture it was for, since `ptxas` does not say.
fn for_architecture(mut diagnostic: Diagnostic, capability: Capability) -> Diagnostic {
    if let Some(refusal) = &mut diagnostic.refusal {
        refusal.architecture = Some(capability.to_string());
    }
    diagnostic
}

/// The compile of a file's device code for one architecture.
#[derive(Clone)]
struct DevicePass<'a> {
    capability: Capability,
    /// What the preprocessor gives.
    preprocessed: Lazy<'a, Output>,
    /// What `cicc` makes of that text, or has made of another with the same IR.
    cicc: Lazy<'a, Output>,
    /// The PTX that ships. A pass that writes only LTO IR has none.
    ptx: Option<Lazy<'a, Blob>>,
    /// What `ptxas` makes of the PTX, if nvcc would run it.
    ptxas: Option<Lazy<'a, Output>>,
}

impl DevicePass<'_> {
    /// Those that it has of PTX, LTO IR and a cubin.
    async fn images(self) -> Result<Vec<((Kind, Capability), Blob)>> {
        let mut images =
            Vec::from_iter(self.cicc.await?.files.get(LTO_IR).map(|ir| ((Kind::LtoIr, self.capability), *ir)));
        if let Some(ptx) = self.ptx {
            images.push(((Kind::Ptx, self.capability), ptx.await?));
        }
        if let Some(ptxas) = self.ptxas {
            images.extend(ptxas.await?.files.get(CUBIN).map(|cubin| ((Kind::Sass, self.capability), *cubin)));
        }
        Ok(images)
    }
}

/// All steps of one compile that come before the assembler.
struct Stages<'a> {
    /// The first writes the launch stubs.
    passes: Vec<DevicePass<'a>>,
    /// It gives [`FATBIN`] and [`WRAPPER`].
    fatbin: Lazy<'a, Output>,
    host_preprocessed: Lazy<'a, Output>,
    /// It gives [`HOST_CODE`].
    cudafe: Lazy<'a, Output>,
    /// It gives [`ASSEMBLY`].
    host: Lazy<'a, Output>,
}

impl<'a> Stages<'a> {
    /// `None` for an architecture that is left out.
    fn get(&self, stage: Stage) -> Option<Lazy<'a, Output>> {
        let pass = |capability| self.passes.iter().find(|pass| pass.capability == capability);
        let work = match stage {
            Stage::PreprocessHost => &self.host_preprocessed,
            Stage::Cudafe => &self.cudafe,
            Stage::PreprocessDevice(capability) => &pass(capability)?.preprocessed,
            Stage::Cicc(capability) => &pass(capability)?.cicc,
            Stage::Ptxas(capability) => pass(capability)?.ptxas.as_ref()?,
            Stage::Fatbinary => &self.fatbin,
            Stage::Host => &self.host,
        };
        Some(work.clone())
    }
}

/// One compile, split into nvcc's steps.
pub(super) struct SplitCompile<'a> {
    context: &'a NodeContext,
    steps: Steps<'a>,
    mode: CompileMode,
    reuser: Reuser<'a>,
    /// The images to make, in nvcc's order.
    images: Vec<(Kind, Capability)>,
    /// The headers of one device pass, with which workers can most often preprocess all passes.
    scan: Arc<HeaderScan>,
    /// What the steps read and printed that have led to the object so far.
    provenance: Mutex<Provenance>,
}

impl<'a> SplitCompile<'a> {
    /// `siblings` is the number of other variants in this build that may have the same device code for the file.
    pub fn new(context: &'a NodeContext, steps: Steps<'a>, mode: CompileMode, siblings: usize) -> Self {
        let unwanted = steps.unit.left_out();
        let mut images = steps.pipeline.images.clone();
        images.retain(|&(kind, capability)| {
            !unwanted.contains(if kind == Kind::LtoIr { Kind::Sass } else { kind }, capability)
        });
        let scan = scan_of(&steps.preprocess_device(steps.pipeline.stub), &Provenance::default());
        Self { context, steps, mode, reuser: Reuser::new(steps, siblings), images, scan, provenance: Mutex::default() }
    }

    /// Gives [`OBJECT`], and perhaps [`SHORTCUTS`] and [`TRANSCRIPT`].
    pub async fn compile(self) -> Result<Output> {
        let files = self.compile_to_files().await?;
        Ok(Output { files, provenance: locked(&self.provenance).clone() })
    }

    /// Goes only as far as the fatbin.
    pub async fn compile_device_code(self) -> Result<()> {
        self.fatbin(self.device_passes(0.0)).await.map(drop)
    }

    fn stages(&self) -> Stages<'_> {
        let (cudafe_seconds, host_seconds) = (self.seconds(&self.steps.cudafe()), self.seconds(&self.steps.host()));
        self.context.announce(cudafe_seconds + host_seconds);

        let passes = self.device_passes(host_seconds);
        let host_preprocessed = lazy(self.preprocess(self.steps.preprocess_host(), cudafe_seconds + host_seconds));
        let cudafe = lazy(self.cudafe(host_preprocessed.clone(), host_seconds));
        let host = lazy(self.host(passes[0].cicc.clone(), host_preprocessed.clone(), cudafe.clone(), host_seconds));
        Stages { fatbin: lazy(self.fatbin(passes.clone())), passes, host_preprocessed, cudafe, host }
    }

    async fn compile_to_files(&self) -> Result<BTreeMap<String, Blob>> {
        let stages = self.stages();
        let transcript = if self.steps.unit.is_callers() { Some(self.transcribe(&stages).await?) } else { None };

        // Both sides run together, and the assembler joins them.
        let (host, fatbin) = self.context.both(stages.host.clone(), stages.fatbin.clone()).await?;
        self.check_wrapper(fatbin.file(WRAPPER)?)?;
        let assemble =
            self.steps.assemble().with_input(ASSEMBLY, host.file(ASSEMBLY)?).with_input(FATBIN, fatbin.file(FATBIN)?);
        let assembled = self.run(assemble, 0.0).await;

        let mut files = BTreeMap::new();
        if let Some(mut transcript) = transcript {
            transcript.add_printed(&assembled.clone().map_err(|error| transcript.ending_in(error))?.provenance);
            files.insert(TRANSCRIPT.to_owned(), self.context.cache().put_json(&transcript)?);
        }
        files.insert(OBJECT.to_owned(), assembled?.file(OBJECT)?);
        let shortcuts = self.shortcuts(&stages.passes).await?;
        if shortcuts != Shortcuts::default() {
            files.insert(SHORTCUTS.to_owned(), self.context.cache().put_json(&shortcuts)?);
        }
        Ok(files)
    }

    /// Runs all stages together, and takes their results in nvcc's order. So it fails at the step at which nvcc would.
    async fn transcribe(&self, stages: &Stages<'_>) -> Result<Transcript> {
        let mut results = FuturesOrdered::new();
        for &stage in &self.steps.pipeline.order {
            if let Some(work) = stages.get(stage) {
                results.push_back(async move { (stage, work.await) });
            }
        }
        let mut transcript = Transcript::default();
        while let Some((stage, result)) = results.next().await {
            let output = result.map_err(|error| transcript.ending_in(error))?;
            transcript.add_printed(&output.provenance);
            if matches!(stage, Stage::PreprocessHost | Stage::PreprocessDevice(_)) {
                let text = self.context.cache().bytes(output.file(PREPROCESSED)?)?;
                transcript.add_preprocessed(&text, self.steps.unit.listed_headers);
            }
        }
        Ok(transcript)
    }

    /// What came of the shortcuts of passes that have ended, once those are verified if that is asked for.
    async fn shortcuts(&self, passes: &[DevicePass<'_>]) -> Result<Shortcuts> {
        let outputs = self.context.all(passes.iter().map(|pass| pass.cicc.clone()).collect()).await?;
        let mut checks = Vec::new();
        for (pass, output) in passes.iter().zip(&outputs) {
            if self.mode.verify && is_reused(output) {
                checks.push(self.verify_pass(pass, output));
            }
        }
        Ok(Shortcuts { reuse: self.reuser.report(&outputs), verified: self.context.all(checks).await?.len() })
    }

    /// Fails unless what a pass has reused is what `cicc` makes of its text.
    async fn verify_pass(&self, pass: &DevicePass<'_>, reused: &Output) -> Result<()> {
        let text = pass.preprocessed.clone().await?.file(PREPROCESSED)?;
        let long_way = self.context.run(self.steps.cicc(pass.capability).with_input(PREPROCESSED, text)).await?;
        for (file, what) in [(PTX, "PTX"), (STUB, "launch stubs")] {
            if reused.file(file)? != long_way.file(file)? {
                return Err(self.wrong_shortcut(what, &format!("architecture {}", pass.capability)));
            }
        }
        Ok(())
    }

    fn wrong_shortcut(&self, what: &str, pass: &str) -> Error {
        let unit = self.steps.unit;
        let variant = &unit.compilers.name;
        let message = format!(
            "a shortcut gave other {what} for {} than the long way does ({variant}, {pass})",
            unit.naming.label
        );
        Diagnostic::new(message).help("build with `--no-slice`, and report this as a fault of cukiln").failed()
    }

    /// One for each architecture. The first writes the launch stubs, which `host_seconds` of work wait for.
    fn device_passes(&self, host_seconds: f32) -> Vec<DevicePass<'_>> {
        let stub = self.steps.pipeline.stub;
        let distinct: BTreeSet<_> = self.images.iter().map(|(_, capability)| *capability).collect();
        let mut architectures: Vec<_> = distinct.into_iter().rev().collect();
        architectures.sort_by_key(|capability| *capability != stub);
        if architectures.is_empty() {
            architectures.push(stub);
        }
        let mut passes = Vec::new();
        for capability in architectures {
            let preprocess = self.steps.preprocess_device(capability);
            let cicc_seconds = self.seconds(&self.steps.cicc(capability));
            let ptxas = self.steps.ptxas(capability);
            let ptxas_seconds = ptxas.as_ref().map_or(0.0, |ptxas| self.seconds(ptxas));
            self.context.announce(self.seconds(&preprocess) + cicc_seconds + ptxas_seconds);
            let seconds_after_cicc = if passes.is_empty() { ptxas_seconds.max(host_seconds) } else { ptxas_seconds };

            let preprocessed = lazy(self.preprocess(preprocess, cicc_seconds + seconds_after_cicc));
            let cicc = lazy(self.cicc(capability, preprocessed.clone(), seconds_after_cicc));
            let ptx = lazy(self.ptx(capability, cicc.clone(), ptxas_seconds));
            let ptxas = ptxas.map(|step| lazy(self.ptxas(step, capability, ptx.clone())));
            let ptx = self.steps.pipeline.architectures[&capability].writes(PTX).then_some(ptx);
            passes.push(DevicePass { capability, preprocessed, cicc, ptx, ptxas });
        }
        passes
    }

    async fn preprocess(&self, step: Step, seconds_after: f32) -> Result<Output> {
        let step = offered_to_workers(self.context, self.steps.unit, step, &GccWork::Preprocess(&self.scan));
        self.run(step, seconds_after).await
    }

    /// Gives the [`PTX`] and the [`STUB`] of a pass, which `seconds_after` of this file's work wait for.
    async fn cicc(&self, capability: Capability, preprocessed: Lazy<'_, Output>, seconds_after: f32) -> Result<Output> {
        let preprocessed = preprocessed.await?;
        // Reuse has been shown to give the same PTX, but not the same LTO IR.
        if self.mode.strategy != Strategy::Shortcuts || self.steps.pipeline.has_lto_ir() {
            let cicc = self.steps.cicc(capability).with_input(PREPROCESSED, preprocessed.file(PREPROCESSED)?);
            return self.run(cicc, seconds_after).await;
        }
        let output = self.reuser.cicc(&self.context.followed_by(seconds_after), capability, &preprocessed).await?;
        self.record(&output);
        Ok(output)
    }

    async fn ptx(&self, capability: Capability, cicc: Lazy<'_, Output>, ptxas_seconds: f32) -> Result<Blob> {
        let ptx = cicc.await?.file(PTX)?;
        let unit = self.steps.unit;
        if !unit.is_callers() || !self.steps.has_line_information() {
            return Ok(ptx);
        }
        let label = self.steps.cicc(capability).label;
        ptx_in_folder(&self.context.followed_by(ptxas_seconds), label, ptx, &unit.compilers.mounts.folder).await
    }

    async fn ptxas(&self, step: Step, capability: Capability, ptx: Lazy<'_, Blob>) -> Result<Output> {
        let output = self.run(step.with_input(PTX, ptx.await?), 0.0).await;
        output.map_err(|error| error.map(|found| for_architecture(found, capability)))
    }

    /// Takes each pass through `cicc` and `ptxas`, and packs the images. Gives [`FATBIN`] and [`WRAPPER`].
    async fn fatbin(&self, passes: Vec<DevicePass<'_>>) -> Result<Output> {
        let mut compiles = Vec::new();
        for pass in passes {
            compiles.push(pass.images());
        }
        let made: BTreeMap<_, _> = self.context.all(compiles).await?.into_iter().flatten().collect();
        let images = self.images.iter().filter_map(|image| Some((*image, *made.get(image)?)));
        self.run(self.steps.fatbinary(images), 0.0).await
    }

    async fn cudafe(&self, preprocessed: Lazy<'_, Output>, host_seconds: f32) -> Result<Output> {
        let text = preprocessed.await?.file(PREPROCESSED)?;
        self.run(self.steps.cudafe().with_input(PREPROCESSED, text), host_seconds).await
    }

    /// Has gcc compile the host code with the launch stubs of `cicc`, which is expected to take `host_seconds`.
    async fn host(
        &self,
        cicc: Lazy<'_, Output>,
        preprocessed: Lazy<'_, Output>,
        cudafe: Lazy<'_, Output>,
        host_seconds: f32,
    ) -> Result<Output> {
        let (cicc, cudafe) = self.context.both(cicc, cudafe).await?;
        let (stubs, host_code) = (cicc.file(STUB)?, cudafe.file(HOST_CODE)?);
        let sources = preprocessed.await?.provenance;
        let gcc = |code| {
            let step = self.steps.host().with_input(HOST_CODE, code).with_input(STUB, stubs);
            offered_to_workers(self.context, self.steps.unit, step, &GccWork::Compile(&sources))
        };
        if self.mode.strategy != Strategy::Shortcuts {
            return self.run(gcc(host_code), 0.0).await;
        }

        let trimmed = trim(&self.context.followed_by(host_seconds), self.steps.cudafe().label, host_code).await?;
        self.record(&trimmed);
        let output = self.run(gcc(trimmed.file(HOST_CODE)?), 0.0).await?;
        if self.mode.verify && self.context.run(gcc(host_code)).await?.files != output.files {
            return Err(self.wrong_shortcut("host code", "host pass"));
        }
        Ok(output)
    }

    /// Fails unless the wrapper that `fatbinary` wrote is the one that the host code was compiled with.
    fn check_wrapper(&self, wrapper: Blob) -> Result<()> {
        if hollow_wrapper(&self.context.cache().text(wrapper)?).as_ref() == Some(&self.steps.pipeline.wrapper) {
            return Ok(());
        }
        let message = format!(
            "fatbinary wraps the images of {} in a way that cukiln does not know",
            self.steps.unit.naming.label
        );
        Err(Diagnostic::new(message).help("build with `--plain`").failed())
    }

    /// Runs a step that `seconds_after` of this file's work wait for.
    async fn run(&self, step: Step, seconds_after: f32) -> Result<Output> {
        let output = self.context.followed_by(seconds_after).run(step).await?;
        self.record(&output);
        Ok(output)
    }

    /// Notes that the object depends on an output.
    fn record(&self, output: &Output) {
        locked(&self.provenance).add(&output.provenance);
    }

    /// What a step is expected to take.
    fn seconds(&self, step: &Step) -> f32 {
        self.context.runner.estimate(step)
    }
}
