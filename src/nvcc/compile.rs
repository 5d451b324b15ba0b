//! Adds the nodes that turn one source into one object.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use super::device::{Split, device_code};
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
    /// `cudafe++` and the host compile, from the preprocessed host text and the device code's node.
    fn host_code(
        &self,
        graph: &mut Graph,
        text: Input,
        device: Node,
        part: &str,
        then: fn(Result<Value>) -> Result<Value>,
    ) -> Node {
        let cudafe = graph.step_then(self.cudafe(text, part), then);
        let mut host = self.unit.reading(self.listing(self.step("host", part, &self.pipeline.host, &[OBJECT])));
        host.inputs.extend(
            [(HOST_CODE, cudafe), (STUB, device), (FATBIN, device)]
                .map(|(name, node)| (name.to_owned(), Input::From(node, name.to_owned()))),
        );
        host.cost = Cost { seconds: 8.0, memory: 256 << 20, memory_per_byte: 150 };
        // The text is already preprocessed, so the macro has done its work.
        host.reads = Some(Arc::new(crate::run::Reads { lazy_define: None, ..(*self.unit.reads).clone() }));
        graph.step_then(host, then)
    }

    fn cudafe(&self, text: Input, part: &str) -> Step {
        let inputs = vec![
            (PREPROCESSED.to_owned(), text),
            (MODULE_ID.to_owned(), Input::Text(self.unit.module_id.as_str().into())),
        ];
        let cost = Cost { seconds: 10.0, memory: 256 << 20, memory_per_byte: 200 };
        Step { inputs, cost, ..self.step("cudafe++", part, &self.pipeline.cudafe, &[HOST_CODE]) }
    }

    /// The host side of a local build: from a slice, unless the whole is cached or the slice fails.
    async fn sliced_host(self, turn: Turn) -> Result<Outcome> {
        let (text, device) = (turn.inputs[0].file(PREPROCESSED)?, (*turn.inputs[1]).clone());
        let whole = self.cudafe(Input::Blob(text), "host pass");
        if !turn.runner.has(&whole)
            && let Some(slices) = self.slices(&turn, Pass::Host, vec![text]).await?
        {
            // Its failure is no error, so the attempt is a graph of its own.
            let mut attempt = Graph::new(&turn.runner, &self.group());
            let device = attempt.value(device.clone());
            let object =
                self.host_code(&mut attempt, Input::Blob(slices.texts[0]), device, "sliced host pass", |result| {
                    result.map(super::device::own_messages)
                });
            if let Some(value) = Box::pin(attempt.run(false)).await.get(object) {
                return Ok(Outcome::Done(value.clone()));
            }
        }
        let mut graph = Graph::new(&turn.runner, &self.group());
        let device = graph.value(device);
        let object = self.host_code(&mut graph, Input::Blob(text), device, "host pass", |result| result);
        Ok(Outcome::More(graph, object))
    }

    fn add(&self, graph: &mut Graph) -> (Node, Node) {
        let text = graph.step(self.preprocess("host pass", &self.pipeline.preprocess));
        let device = device_code(graph, self);
        if self.mode.unwitnessed && !self.mode.whole {
            let split = self.clone();
            return (graph.add(&[text, device], 10.0, move |turn| split.sliced_host(turn)), device);
        }
        (
            self.host_code(graph, Input::From(text, PREPROCESSED.to_owned()), device, "host pass", |result| result),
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
                    device_code(&mut graph, &Split { unit, pipeline: Arc::new(pipeline.clone()), mode })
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
