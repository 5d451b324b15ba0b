//! Adds the nodes that turn one source into one object.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use super::device::{Split, device_code, own_messages};
pub use super::pipeline::OBJECT;
use super::pipeline::{FATBIN, HOST_CODE, MODULE_ID, PREPROCESSED, Pipeline, STUB};
use super::recipe::{self, Recipe, nvcc_command};
use super::slice::Pass;
use super::unit::{ARGUMENTS, DEPFILE};
use super::{Floor, Mode, Unit};
use crate::config::Language;
use crate::digest::Digest;
use crate::error::{Diagnostic, Result};
use crate::event::Event;
use crate::run::{Cost, Graph, Input, Node, Outcome, Step, TOOLS, Turn, Value};
use crate::util::strings;

/// What slicing did for one file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slicing {
    /// How many architectures were compiled from the slice alone.
    pub sliced: usize,
    pub architectures: usize,
    /// Why the file was compiled whole after all.
    pub fallback: Option<String>,
}

impl Slicing {
    /// The name of the output that holds this as JSON, where slicing was tried.
    pub(crate) const FILE: &str = "slicing";
}

/// Adds compiles to a graph, sharing dry runs among them.
pub(crate) struct Compiler {
    mode: Mode,
    recipes: HashMap<Digest, (Node, Arc<OnceLock<Recipe>>)>,
}

const HEAVY: Cost = Cost { seconds: 10.0, memory: 2 << 30, memory_per_byte: 0 };

fn gcc_step(unit: &Unit) -> Step {
    let files = strings([&format!("@{ARGUMENTS}"), "-MD", "-MF", DEPFILE, "-c", &unit.argument(), "-o", OBJECT]);
    let command = [vec![unit.tools.gcc.clone()], unit.flags.clone(), files].concat();
    unit.reading(Step { cost: HEAVY, ..unit.step("cxx", "", command, &[OBJECT]) })
}

/// One ordinary nvcc call.
fn plain(graph: &mut Graph, unit: Arc<Unit>) -> Result<Node> {
    if unit.tools.swapped_ptxas().is_some() {
        let message = format!(
            "{} sets `ptxas`, which one plain nvcc call for {} would ignore",
            unit.tools.variant.name, unit.path
        );
        return Err(Diagnostic::new(message).help("build without `--plain`, or without `ptxas`").input());
    }
    let mut inputs = Vec::new();
    let mut files =
        strings(["--keep", "--keep-dir", &format!("{TOOLS}/tmp"), "-MD", "-MF", DEPFILE, "-o", OBJECT, "-c"]);
    if unit.has_plain_path() {
        files.push(unit.argument());
    } else {
        let name = format!("{TOOLS}{}.cu", unit.module_id);
        let (open, close) = if unit.path.contains('"') { ('<', '>') } else { ('"', '"') };
        inputs.push((name.clone(), Input::Text(format!("#include {open}{}{close}\n", unit.path).into())));
        files.extend([name, "-Xcompiler=-idirafter,.".to_owned()]);
    }
    let step = unit.step("nvcc", "", [nvcc_command(&unit, &unit.images), files].concat(), &[OBJECT]);
    let cost = Cost { seconds: 10.0 * unit.images.entries().count() as f32, memory: 4 << 30, memory_per_byte: 0 };
    let step = unit.reading(Step { inputs, cost, tools: unit.tools.nvcc_files(), ..step });
    Ok(graph.step_then(step, move |result| result.map_err(|error| Floor::explain(error, &unit, None))))
}

impl Split {
    fn cudafe(&self, text: Input, part: &str) -> Step {
        let inputs = vec![
            (PREPROCESSED.to_owned(), text),
            (MODULE_ID.to_owned(), Input::Text(self.unit.module_id.as_str().into())),
        ];
        let cost = Cost { seconds: 30.0, memory: 256 << 20, memory_per_byte: 200 };
        Step { inputs, cost, ..self.step("cudafe++", part, &self.pipeline.cudafe, &[HOST_CODE]) }
    }

    /// The host compile, of what `cudafe++` wrote with the stubs and the fatbin of the device side.
    fn host(&self, cudafe: Node, device: Node, part: &str) -> Step {
        let mut host = self.unit.reading(self.listing(self.step("host", part, &self.pipeline.host, &[OBJECT])));
        host.inputs.extend(
            [(HOST_CODE, cudafe), (STUB, device), (FATBIN, device)]
                .map(|(name, node)| (name.to_owned(), Input::From(node, name.to_owned()))),
        );
        host.cost = Cost { seconds: 20.0, memory: 256 << 20, memory_per_byte: 150 };
        // The text is already preprocessed, so the macro has done its work.
        host.reads = Some(Arc::new(crate::run::Reads { lazy_define: None, ..(*self.unit.reads).clone() }));
        host
    }

    /// Adds the host side as a release does it.
    fn whole_host(&self, graph: &mut Graph, text: Node, device: Node) -> Node {
        let cudafe = graph.step(self.cudafe(Input::From(text, PREPROCESSED.to_owned()), "host pass"));
        graph.step(self.host(cudafe, device, "host pass"))
    }

    /// Adds the host side of a local build: from a slice, unless the whole is cached or the slice does not compile.
    fn sliced_host(&self, graph: &mut Graph, text: Node, device_text: Node, device: Node) -> Node {
        const PART: &str = "sliced host pass";
        let tolerant = |result: Result<Value>| Ok(own_messages(result.unwrap_or_default()));
        let split = self.clone();
        let cudafe = graph.add(&[text, device_text], 12.0, move |turn| async move {
            // The stubs name the device pass's variables, so the two texts are sliced together.
            let texts = turn.inputs.iter().map(|value| value.file(PREPROCESSED)).collect::<Result<Vec<_>>>()?;
            let cached = turn.runner.has(&split.cudafe(Input::Blob(texts[0]), PART));
            let Some(slices) = (if cached { None } else { split.slices(&turn, Pass::Host, texts).await? }) else {
                return Ok(Outcome::Done(Value::default()));
            };
            tolerant(turn.runner.run(split.cudafe(Input::Blob(slices.texts[0]), PART), turn.priority).await)
                .map(Outcome::Done)
        });
        let split = self.clone();
        let object = graph.add(&[cudafe, device], 10.0, move |turn| async move {
            if turn.inputs[0].files.is_empty() {
                return Ok(Outcome::Done(Value::default()));
            }
            let mut graph = Graph::new(&turn.runner, &split.group());
            let [cudafe, device] = [0, 1].map(|index| graph.value((*turn.inputs[index]).clone()));
            let object = graph.step_then(split.host(cudafe, device, PART), tolerant);
            Ok(Outcome::More(graph, object))
        });
        let split = self.clone();
        graph.add(&[object, text, device], 0.0, move |turn| async move {
            if !turn.inputs[0].files.is_empty() {
                return Ok(Outcome::Done((*turn.inputs[0]).clone()));
            }
            let mut graph = Graph::new(&turn.runner, &split.group());
            let [text, device] = [1, 2].map(|index| graph.value((*turn.inputs[index]).clone()));
            let object = split.whole_host(&mut graph, text, device);
            Ok(Outcome::More(graph, object))
        })
    }

    /// Returns the nodes of the object and of the device side.
    fn add(&self, graph: &mut Graph) -> (Node, Node) {
        let text = graph.step(self.preprocess("host pass", &self.pipeline.preprocess));
        let (device, device_text) = device_code(graph, self);
        let sliced = self.mode.unwitnessed && !self.mode.whole;
        (
            if sliced {
                self.sliced_host(graph, text, device_text, device)
            } else {
                self.whole_host(graph, text, device)
            },
            device,
        )
    }
}

fn split(turn: &Turn, unit: Arc<Unit>, pipeline: &Pipeline, key: &crate::run::Key, mode: Mode) -> Outcome {
    let key = key
        .clone()
        .with("unit", unit.fingerprint())
        .with("mode", Digest::of([mode.whole as u8, mode.unwitnessed as u8]));
    if let Some(value) = turn.runner.recall(&key, &unit.tools.mounts, Some(&unit.reads)) {
        return Outcome::Done(value);
    }
    let split = Split { unit, pipeline: Arc::new(pipeline.clone()), mode };
    let mut graph = Graph::new(&turn.runner, &split.group());
    let (object, device) = split.add(&mut graph);
    let last = graph.add(&[object, device], 0.0, move |turn| async move {
        let mut value = (*turn.inputs[0]).clone();
        value.files.extend(turn.inputs[1].files.get_key_value(Slicing::FILE).map(|(name, blob)| (name.clone(), *blob)));
        turn.runner.remember(&key, &value)?;
        Ok(Outcome::Done(value))
    });
    Outcome::More(graph, last)
}

impl Compiler {
    pub fn new(mode: Mode) -> Self {
        Self { mode, recipes: HashMap::new() }
    }

    /// The dry run of a CUDA unit, which also finds the flags that its toolkit refuses.
    pub fn dry_run(&mut self, graph: &mut Graph, unit: &Unit) -> Option<Node> {
        self.recipe(graph, unit).map(|(node, _)| node)
    }

    fn recipe(&mut self, graph: &mut Graph, unit: &Unit) -> Option<(Node, Arc<OnceLock<Recipe>>)> {
        let name =
            Digest::of_parts(unit.flags.iter().chain(&[unit.release.to_string(), unit.tools.variant.name.to_string()]));
        (unit.language == Language::Cuda)
            .then(|| self.recipes.entry(name).or_insert_with(|| recipe::add(graph, unit)).clone())
    }

    /// Adds a CUDA unit's compile as far as its fatbin, to learn whether its device code compiles.
    pub fn add_device_code(&mut self, graph: &mut Graph, unit: &Arc<Unit>) {
        let Some((dry_run, recipe)) = self.recipe(graph, unit) else { return };
        let (unit, mode) = (unit.clone(), self.mode);
        graph.add(&[dry_run], 0.0, move |turn| async move {
            let mut graph = Graph::new(&turn.runner, unit.tools.variant.name.as_str());
            let last = match recipe.get() {
                Some(Ok((pipeline, _))) => {
                    device_code(&mut graph, &Split { unit, pipeline: Arc::new(pipeline.clone()), mode }).0
                }
                _ => plain(&mut graph, unit)?,
            };
            Ok(Outcome::More(graph, last))
        });
    }

    /// Adds a unit's compile, to start after `checked`. The node's output is [`OBJECT`].
    pub fn add(&mut self, graph: &mut Graph, unit: &Arc<Unit>, checked: Node) -> Node {
        let (unit, mode, recipe) = (unit.clone(), self.mode, self.recipe(graph, unit));
        let after: Vec<_> = [checked].into_iter().chain(recipe.as_ref().map(|(node, _)| *node)).collect();
        graph.add(&after, 0.0, move |turn| async move {
            let mut graph = Graph::new(&turn.runner, unit.tools.variant.name.as_str());
            let last = match recipe.as_ref().and_then(|(_, recipe)| recipe.get()) {
                None => graph.step(gcc_step(&unit)),
                Some(_) if mode.plain => plain(&mut graph, unit)?,
                Some(Ok((pipeline, key))) => return Ok(split(&turn, unit, pipeline, key, mode)),
                Some(Err(unknown)) => {
                    let note = format!("{} is compiled by one plain nvcc call, whose bytes depend on the folder: cukiln does not understand {unknown}", unit.path);
                    (turn.runner.events)(Event::Note(note));
                    plain(&mut graph, unit)?
                }
            };
            Ok(Outcome::More(graph, last))
        })
    }
}
