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
use std::sync::Mutex;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};

use super::pipeline::{CUBIN, FATBIN, HOST_CODE, OBJECT, PREPROCESSED, PTX, STUB, WRAPPER};
use super::reuse::{Reuser, is_reused};
use super::steps::{ASSEMBLY, Steps, hollow_wrapper};
use super::trim::trim;
use super::{CompileMode, Reuse, Strategy};
use crate::capability::{Capability, Kind};
use crate::error::{Diagnostic, Error, Result};
use crate::run::{Blob, NodeContext, Output, Provenance, Step};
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
struct DevicePass<'a> {
    capability: Capability,
    /// What the preprocessor gives.
    preprocessed: Lazy<'a, Output>,
    /// What `cicc` makes of that text, or has made of another with the same IR.
    cicc: Lazy<'a, Output>,
}

/// One compile, split into nvcc's steps.
pub(super) struct SplitCompile<'a> {
    context: &'a NodeContext,
    steps: Steps<'a>,
    mode: CompileMode,
    reuser: Reuser<'a>,
    /// The images to make, in nvcc's order.
    images: Vec<(Kind, Capability)>,
    /// What the steps read and printed that have led to the object so far.
    provenance: Mutex<Provenance>,
}

impl<'a> SplitCompile<'a> {
    /// `siblings` is the number of other variants in this build that may have the same device code for the file.
    pub fn new(context: &'a NodeContext, steps: Steps<'a>, mode: CompileMode, siblings: usize) -> Self {
        let unwanted = steps.unit.left_out();
        let mut images = steps.pipeline.images.clone();
        images.retain(|(kind, capability)| !unwanted.contains(*kind, *capability));
        Self { context, steps, mode, reuser: Reuser::new(steps, siblings), images, provenance: Mutex::default() }
    }

    /// Gives [`OBJECT`], and perhaps [`SHORTCUTS`].
    pub async fn compile(self) -> Result<Output> {
        let files = self.compile_to_files().await?;
        Ok(Output { files, provenance: locked(&self.provenance).clone() })
    }

    /// Goes only as far as the fatbin.
    pub async fn compile_device_code(self) -> Result<()> {
        let passes = self.device_passes(0.0);
        self.fatbin(&passes).await.map(drop)
    }

    async fn compile_to_files(&self) -> Result<BTreeMap<String, Blob>> {
        let host_seconds = self.seconds(&self.steps.host());
        self.context.announce(self.seconds(&self.steps.cudafe()) + host_seconds);

        let passes = self.device_passes(host_seconds);
        let fatbin = self.fatbin(&passes);
        let assembly = self.host_assembly(&passes[0], host_seconds);

        // Both sides run together, and the assembler joins them.
        let (assembly, fatbin) = self.context.both(assembly, fatbin).await?;
        self.check_wrapper(fatbin.file(WRAPPER)?)?;
        let assemble = self.steps.assemble().with_input(ASSEMBLY, assembly).with_input(FATBIN, fatbin.file(FATBIN)?);
        let object = self.run(assemble, 0.0).await?.file(OBJECT)?;

        let shortcuts = self.shortcuts(&passes).await?;
        let mut files = BTreeMap::from([(OBJECT.to_owned(), object)]);
        if shortcuts != Shortcuts::default() {
            files.insert(SHORTCUTS.to_owned(), self.context.cache().put_json(&shortcuts)?);
        }
        Ok(files)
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
            let ptxas_seconds = self.steps.ptxas(capability).map_or(0.0, |ptxas| self.seconds(&ptxas));
            self.context.announce(self.seconds(&preprocess) + cicc_seconds + ptxas_seconds);
            let seconds_after_cicc = if passes.is_empty() { ptxas_seconds.max(host_seconds) } else { ptxas_seconds };

            let preprocessed = lazy(self.run(preprocess, cicc_seconds + seconds_after_cicc));
            let cicc = lazy(self.cicc(capability, preprocessed.clone(), seconds_after_cicc));
            passes.push(DevicePass { capability, preprocessed, cicc });
        }
        passes
    }

    /// Gives the [`PTX`] and the [`STUB`] of a pass, which `seconds_after` of this file's work wait for.
    async fn cicc(&self, capability: Capability, preprocessed: Lazy<'_, Output>, seconds_after: f32) -> Result<Output> {
        let preprocessed = preprocessed.await?;
        if self.mode.strategy != Strategy::Shortcuts {
            let cicc = self.steps.cicc(capability).with_input(PREPROCESSED, preprocessed.file(PREPROCESSED)?);
            return self.run(cicc, seconds_after).await;
        }
        let output = self.reuser.cicc(&self.context.followed_by(seconds_after), capability, &preprocessed).await?;
        self.record(&output);
        Ok(output)
    }

    /// Takes each pass through `cicc` and `ptxas`, and packs the images. Gives [`FATBIN`] and [`WRAPPER`].
    async fn fatbin(&self, passes: &[DevicePass<'_>]) -> Result<Output> {
        let mut compiles = Vec::new();
        for pass in passes {
            compiles.push(self.images_of(pass));
        }
        let made: BTreeMap<_, _> = self.context.all(compiles).await?.into_iter().flatten().collect();
        let images = self.images.iter().filter_map(|image| Some((*image, *made.get(image)?)));
        self.run(self.steps.fatbinary(images), 0.0).await
    }

    /// A pass's PTX, and its cubin if it has one.
    async fn images_of(&self, pass: &DevicePass<'_>) -> Result<Vec<((Kind, Capability), Blob)>> {
        let capability = pass.capability;
        let ptx = pass.cicc.clone().await?.file(PTX)?;
        let mut images = vec![((Kind::Ptx, capability), ptx)];
        if let Some(ptxas) = self.steps.ptxas(capability) {
            let output = self.run(ptxas.with_input(PTX, ptx), 0.0).await;
            let output = output.map_err(|error| error.map(|found| for_architecture(found, capability)))?;
            if let Some(cubin) = output.files.get(CUBIN) {
                images.push(((Kind::Sass, capability), *cubin));
            }
        }
        Ok(images)
    }

    /// Takes the host code through the preprocessor, `cudafe++` and gcc, which is expected to take `host_seconds`.
    ///
    /// The `first` pass gives the launch stubs.
    async fn host_assembly(&self, first: &DevicePass<'_>, host_seconds: f32) -> Result<Blob> {
        let (cicc, host_code) = self.context.both(first.cicc.clone(), self.host_code(host_seconds)).await?;
        let stubs = cicc.file(STUB)?;
        let gcc = |code| self.steps.host().with_input(HOST_CODE, code).with_input(STUB, stubs);
        if self.mode.strategy != Strategy::Shortcuts {
            return self.run(gcc(host_code), 0.0).await?.file(ASSEMBLY);
        }

        let trimmed = trim(&self.context.followed_by(host_seconds), self.steps.cudafe().label, host_code).await?;
        self.record(&trimmed);
        let assembly = self.run(gcc(trimmed.file(HOST_CODE)?), 0.0).await?.file(ASSEMBLY)?;
        if self.mode.verify && self.context.run(gcc(host_code)).await?.file(ASSEMBLY)? != assembly {
            return Err(self.wrong_shortcut("host code", "host pass"));
        }
        Ok(assembly)
    }

    /// What `cudafe++` makes of the source.
    async fn host_code(&self, host_seconds: f32) -> Result<Blob> {
        let cudafe = self.steps.cudafe();
        let seconds_after = self.seconds(&cudafe) + host_seconds;
        let text = self.run(self.steps.preprocess_host(), seconds_after).await?.file(PREPROCESSED)?;
        self.run(cudafe.with_input(PREPROCESSED, text), host_seconds).await?.file(HOST_CODE)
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
