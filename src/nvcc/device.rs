//! The device side of a split compile: preprocess, `cicc` and `ptxas` for each architecture, then `fatbinary`.
//!
//! Where it pays, `cicc` reads a slice of its input. In a release, one architecture of each group that has the same
//! project text is also compiled whole, as a witness, and any difference sends the whole file back to whole compiles.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::compile::Slicing;
use super::pipeline::{CUBIN, FATBIN, MODULE_ID, PREPROCESSED, PTX, Pipeline, SOURCE, STUB};
use super::slice::{self, Pass};
use super::unit::DEPFILE;
use super::{Floor, Mode, Unit};
use crate::capability::{Capability, Kind};
use crate::digest::Digest;
use crate::error::Result;
use crate::event::Label;
use crate::run::{Blob, Cost, Graph, Input, Key, Node, Outcome, Step, TOOLS, Turn, Value};
use crate::util::strings;

/// Below this much preprocessed text, `cicc` is too quick for slicing to pay.
const SMALLEST_WORTH_SLICING: u64 = 4 << 20;

/// One compile, split into nvcc's steps.
#[derive(Clone)]
pub(super) struct Split {
    pub unit: Arc<Unit>,
    pub pipeline: Arc<Pipeline>,
    pub mode: Mode,
}

/// The slices of a file's passes, and for each a hash of the project's own text in it.
pub(super) struct Slices {
    pub texts: Vec<Blob>,
    groups: Vec<Digest>,
}

/// Keeps the warnings about the project's own files. A slice draws false ones about the headers that it thinned.
pub(super) fn own_messages(value: Value) -> Value {
    value.map_messages(|text| {
        let own = |block: &&str| {
            block
                .lines()
                .any(|line| line.contains(": warning") && !line.starts_with([' ', '/']) && !line.starts_with(TOOLS))
        };
        Some(text.split_inclusive("\n\n").filter(own).collect::<String>()).filter(|text| !text.is_empty())
    })
}

fn kernel_names(ptx: &str) -> BTreeSet<&str> {
    ptx.lines().filter_map(|line| line.split_once(".entry ")).map(|(_, name)| name).collect()
}

impl Split {
    pub fn group(&self) -> String {
        self.unit.tools.variant.name.to_string()
    }

    pub fn step(&self, kind: &'static str, part: &str, command: &[String], outputs: &[&str]) -> Step {
        let source = self.unit.argument();
        self.unit.step(kind, part, command.iter().map(|word| word.replace(SOURCE, &source)).collect(), outputs)
    }

    /// Makes a gcc step list the files that it reads.
    pub fn listing(&self, mut step: Step) -> Step {
        step.command.extend(strings(["-MD", "-MF", DEPFILE]));
        step.tools.extend(
            self.unit.tools.gcc_files.iter().filter(|file| !step.tools.contains(file)).cloned().collect::<Vec<_>>(),
        );
        step
    }

    pub fn preprocess(&self, part: &str, command: &[String]) -> Step {
        let cost = Cost { seconds: 1.0, memory: 400 << 20, memory_per_byte: 0 };
        self.unit.reading(self.listing(Step { cost, ..self.step("preprocess", part, command, &[PREPROCESSED]) }))
    }

    /// The images to build: nvcc's, less those that `--gpu` took out.
    fn images(&self) -> Vec<(Kind, Capability)> {
        let unwanted = self.unit.release.without(&self.unit.images);
        self.pipeline
            .images
            .iter()
            .copied()
            .filter(|(kind, capability)| !unwanted.contains(*kind, *capability))
            .collect()
    }

    /// The architectures to compile. The first gives the launch stubs.
    fn architectures(&self) -> Vec<Capability> {
        let mut all: Vec<_> = self
            .images()
            .into_iter()
            .map(|(_, capability)| capability)
            .collect::<BTreeSet<_>>()
            .into_iter()
            .rev()
            .collect();
        all.sort_by_key(|capability| *capability != self.pipeline.stub);
        if all.is_empty() { vec![self.pipeline.stub] } else { all }
    }

    fn cicc(&self, capability: Capability, text: Input, sliced: bool) -> Step {
        let part = format!("{capability}{}", if sliced { " sliced" } else { "" });
        let mut step = self.step("cicc", &part, &self.pipeline.architectures[&capability].cicc, &[PTX, STUB]);
        let seconds = match (&text, sliced) {
            (Input::Blob(blob), false) => 1.0 + blob.size as f32 / 1e6,
            _ => 3.0,
        };
        step.inputs = vec![
            (PREPROCESSED.to_owned(), text),
            (MODULE_ID.to_owned(), Input::Text(self.unit.module_id.as_str().into())),
        ];
        step.env.extend(self.pipeline.libdevice.iter().map(|folder| ("NVVMIR_LIBRARY_DIR".to_owned(), folder.clone())));
        step.tools.extend(self.pipeline.libdevice.iter().map(|folder| format!("{folder}/libdevice.10.bc")));
        Step { cost: Cost { seconds, memory: 512 << 20, memory_per_byte: 300 }, ..step }
    }

    /// Where a witnessed slice's result is kept, so that a local build can take it in place of the whole compile.
    fn witnessed_key(&self, turn: &Turn, capability: Capability, text: Blob) -> Key {
        Key::new("witnessed")
            .with("the slicer", *slice::FINGERPRINT)
            .with("cicc", turn.runner.key(&self.cicc(capability, Input::Blob(text), false)).digest())
    }

    /// From each architecture's `cicc` to the fatbin. The node also passes on the first one's stubs.
    fn assemble(
        &self,
        graph: &mut Graph,
        ciccs: Vec<(Capability, Node)>,
        slicing: Option<&Slicing>,
        turn: &Turn,
    ) -> Result<Node> {
        let mut fatbinary = self.step("fatbinary", "", &self.pipeline.fatbinary, &[FATBIN]);
        let (images, mut made, mut files) = (self.images(), BTreeMap::new(), Vec::new());
        for &(capability, cicc) in &ciccs {
            made.insert((Kind::Ptx, capability), Input::From(cicc, PTX.to_owned()));
            // From CUDA 12.9, ptxas also checks PTX that ships alone, and writes nothing.
            let Some(command) = &self.pipeline.architectures[&capability].ptxas else { continue };
            let output = if command.iter().any(|word| word == CUBIN) { CUBIN } else { crate::run::STDOUT };
            let mut step = self.step("ptxas", &capability.to_string(), command, &[output]);
            step.inputs.push((PTX.to_owned(), Input::From(cicc, PTX.to_owned())));
            step.cost = Cost { seconds: 1.0, memory: 256 << 20, memory_per_byte: 100 };
            let unit = self.unit.clone();
            let ptxas = graph
                .step_then(step, move |result| result.map_err(|error| Floor::explain(error, &unit, Some(capability))));
            made.insert((Kind::Sass, capability), Input::From(ptxas, CUBIN.to_owned()));
            files.push((format!("ptxas {capability}"), ptxas, output.to_owned()));
        }
        for (kind, capability) in images {
            let (word, extension) = if kind == Kind::Sass { ("elf", "cubin") } else { ("ptx", "ptx") };
            let name = format!("{TOOLS}.{}.{extension}", capability.compact());
            fatbinary.command.push(format!("--image3=kind={word},sm={},file={name}", capability.compact()));
            fatbinary.inputs.extend(made.remove(&(kind, capability)).map(|input| (name, input)));
        }
        files.extend(
            [(FATBIN, graph.step(fatbinary)), (STUB, ciccs[0].1)]
                .map(|(name, node)| (name.to_owned(), node, name.to_owned())),
        );
        if let Some(slicing) = slicing {
            let report = [(Slicing::FILE.to_owned(), turn.runner.cache.put(&serde_json::to_vec(slicing)?)?)];
            files.push((
                Slicing::FILE.to_owned(),
                graph.value(Value { files: report.into(), trail: Vec::new() }),
                Slicing::FILE.to_owned(),
            ));
        }
        Ok(graph.collect(files))
    }

    /// Compiles whole each architecture that has no result yet, and assembles all.
    fn finish(
        &self,
        turn: &Turn,
        texts: &[Blob],
        results: Vec<Option<Value>>,
        slicing: Option<Slicing>,
    ) -> Result<Outcome> {
        let mut graph = Graph::new(&turn.runner, &self.group());
        let node = |((capability, text), result): ((Capability, &Blob), Option<Value>)| match result {
            Some(value) => (capability, graph.value(value)),
            None => (capability, graph.step(self.cicc(capability, Input::Blob(*text), false))),
        };
        let ciccs = self.architectures().into_iter().zip(texts).zip(results).map(node).collect();
        let last = self.assemble(&mut graph, ciccs, slicing.as_ref(), turn)?;
        Ok(Outcome::More(graph, last))
    }

    /// Slices the passes together, or gives `None` where that would not save time.
    pub async fn slices(&self, turn: &Turn, pass: Pass, texts: Vec<Blob>) -> Result<Option<Slices>> {
        if texts.iter().any(|text| text.size < SMALLEST_WORTH_SLICING) {
            return Ok(None);
        }
        let label = Label {
            kind: "slice",
            group: self.group(),
            subject: format!("{} {pass:?} pass", self.unit.path).to_lowercase(),
        };
        let key = Key::new("slice")
            .with("the slicer", *slice::FINGERPRINT)
            .with("the pass", Digest::of([pass as u8]))
            .with("the preprocessed text", Digest::of_parts(texts.iter().map(|text| text.digest)));
        let cost =
            Cost { seconds: 1.0, memory: 6 * texts.iter().map(|text| text.size).sum::<u64>(), memory_per_byte: 0 };
        let number = texts.len();
        let work = move |cache: &crate::run::Cache| {
            let texts = texts.iter().map(|text| cache.get(*text)).collect::<Result<Vec<_>>>()?;
            let slices = slice::slice(&texts.iter().map(Vec::as_slice).collect::<Vec<_>>(), pass).unwrap_or_default();
            let facts: Vec<_> = slices.iter().map(|slice| (slice.own_text, slice.kept, slice.removed)).collect();
            let files =
                slices.iter().enumerate().map(|(index, slice)| Ok((index.to_string(), cache.put(&slice.text)?)));
            files.chain([cache.put(&serde_json::to_vec(&facts)?).map(|blob| ("facts".to_owned(), blob))]).collect()
        };
        let value = turn.runner.compute(label, key, cost, turn.priority, work).await?;
        let facts: Vec<(Digest, usize, usize)> = serde_json::from_slice(&turn.runner.cache.get(value.file("facts")?)?)?;
        let groups: Vec<_> = facts.iter().map(|(group, ..)| *group).collect();
        let Some(&(_, kept, removed)) = facts.first() else { return Ok(None) };
        // Each witness costs one more compile of what is kept, and used code is far dearer than text that is only parsed.
        let witnesses = if self.mode.unwitnessed { 0 } else { groups.iter().collect::<BTreeSet<_>>().len() };
        if (number - witnesses) * removed <= (3 * witnesses).max(1) * kept {
            return Ok(None);
        }
        Ok(Some(Slices {
            texts: (0..number).map(|index| value.file(&index.to_string())).collect::<Result<_>>()?,
            groups,
        }))
    }

    /// Decides how to compile, once every architecture is preprocessed.
    async fn choose(self, turn: Turn) -> Result<Outcome> {
        let texts = turn.inputs.iter().map(|value| value.file(PREPROCESSED)).collect::<Result<Vec<_>>>()?;
        let (architectures, runner) = (self.architectures(), &turn.runner);
        let whole = |index: usize| self.cicc(architectures[index], Input::Blob(texts[index]), false);
        let witnessed = |index: usize| self.witnessed_key(&turn, architectures[index], texts[index]);
        let mut known = vec![None; texts.len()];
        if self.mode.unwitnessed {
            known =
                (0..texts.len()).map(|index| runner.recall(&witnessed(index), &self.unit.tools.mounts, None)).collect();
        }
        if (0..texts.len()).all(|index| known[index].is_some() || runner.has(&whole(index))) {
            return self.finish(&turn, &texts, known, None);
        }
        let Some(slices) = self.slices(&turn, Pass::Device, texts.clone()).await? else {
            return self.finish(&turn, &texts, known, None);
        };

        let mut graph = Graph::new(runner, &self.group());
        // A slice that does not compile is no error of the user's: its node gives no files.
        // A release shows only what the whole compiles print.
        let unwitnessed = self.mode.unwitnessed;
        let tolerant = move |result: Result<Value>| {
            Ok(own_messages(result.unwrap_or_default()).map_messages(|text| unwitnessed.then(|| text.to_owned())))
        };
        let sliced = architectures
            .iter()
            .zip(&slices.texts)
            .map(|(capability, text)| self.cicc(*capability, Input::Blob(*text), true));
        let mut nodes: Vec<_> = sliced.map(|step| graph.step_then(step, tolerant)).collect();
        // The first architecture leads its group, so the launch stubs always come from a whole compile.
        let leads = |index: &usize| !self.mode.unwitnessed && !slices.groups[..*index].contains(&slices.groups[*index]);
        let witnesses: Vec<_> = (0..texts.len()).filter(leads).collect();
        nodes.extend(witnesses.iter().map(|index| graph.step(whole(*index))));
        let split = self.clone();
        let last = graph.add(&nodes, 0.0, move |turn| async move { split.judge(&turn, &texts, &slices, &witnesses) });
        Ok(Outcome::More(graph, last))
    }

    /// Takes the slices' results if every witness agrees with them.
    fn judge(&self, turn: &Turn, texts: &[Blob], slices: &Slices, witnesses: &[usize]) -> Result<Outcome> {
        let (architectures, (sliced, wholes)) = (self.architectures(), turn.inputs.split_at(texts.len()));
        let mut fallback = sliced
            .iter()
            .position(|value| value.files.is_empty())
            .map(|index| format!("its slice for {} did not compile", architectures[index]));
        for (&witness, whole) in witnesses.iter().zip(wholes) {
            if fallback.is_none() && whole.file(PTX)? != sliced[witness].file(PTX)? {
                fallback = Some(format!("its slice for {} gave other PTX than the whole file", architectures[witness]));
            }
            let ptx = turn.runner.cache.text(whole.file(PTX)?)?;
            for index in (0..texts.len()).filter(|index| slices.groups[*index] == slices.groups[witness]) {
                if fallback.is_none()
                    && kernel_names(&turn.runner.cache.text(sliced[index].file(PTX)?)?) != kernel_names(&ptx)
                {
                    fallback =
                        Some(format!("its slice for {} has other kernels than its witness", architectures[index]));
                }
            }
        }
        let mut results: Vec<_> = sliced.iter().map(|value| fallback.is_none().then(|| (**value).clone())).collect();
        witnesses.iter().zip(wholes).for_each(|(index, whole)| results[*index] = Some((**whole).clone()));
        for (index, result) in results.iter().enumerate().filter(|_| !self.mode.unwitnessed) {
            result
                .as_ref()
                .map(|value| turn.runner.remember(&self.witnessed_key(turn, architectures[index], texts[index]), value))
                .transpose()?;
        }
        let sliced = if fallback.is_some() { 0 } else { texts.len() - witnesses.len() };
        self.finish(turn, texts, results, Some(Slicing { sliced, architectures: texts.len(), fallback }))
    }
}

/// Adds the device side. Returns the node that gives [`FATBIN`] and [`STUB`], and the one that preprocesses for the stubs.
pub(super) fn device_code(graph: &mut Graph, split: &Split) -> (Node, Node) {
    let architectures = split.architectures();
    let preprocess = |capability: &Capability| {
        split.preprocess(&capability.to_string(), &split.pipeline.architectures[capability].preprocess)
    };
    let texts: Vec<_> = architectures.iter().map(|capability| graph.step(preprocess(capability))).collect();
    let split = split.clone();
    let device = graph.add(&texts, 12.0, move |turn| async move {
        if split.mode.whole || (architectures.len() < 2 && !split.mode.unwitnessed) {
            let texts = turn.inputs.iter().map(|value| value.file(PREPROCESSED)).collect::<Result<Vec<_>>>()?;
            return split.finish(&turn, &texts, vec![None; texts.len()], None);
        }
        split.choose(turn).await
    });
    (device, texts[0])
}
