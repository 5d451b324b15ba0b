//! Finds out which capabilities each section really compiles for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Serialize;

use super::Options;
use super::context::BuildContext;
use super::machine::Machine;
use crate::capability::{Capability, Device, Kind, Suffix};
use crate::config::Project;
use crate::error::{Error, Result};
use crate::event::Events;
use crate::frontend::ProjectSource;
use crate::nvcc::{InstructionRequirement, compile_device_code};
use crate::plan::VariantName;
use crate::process::Processes;
use crate::run::{Graph, Mounts, Node, NodeContext};
use crate::sources::generated;
use crate::util::join;

const TRIAL_SECONDS: f32 = 1.0;

/// What one section of one variant compiles for.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Probe {
    /// The variant whose toolkit was tried.
    pub variant: VariantName,
    /// The section's name.
    pub section: String,
    /// Its list, as resolved for this variant.
    pub declared: BTreeSet<Capability>,
    /// The capabilities for which all of its sources compile.
    pub compiles: BTreeSet<Capability>,
    /// The others, each with its reason.
    pub refused: BTreeMap<Capability, String>,
    /// What the list has and does not compile.
    pub too_low: BTreeSet<Capability>,
    /// Plain capabilities below the list that compile, down to the floor.
    pub could_add: BTreeSet<Capability>,
}

/// One source, compiled for one capability.
struct Trial {
    source: Arc<ProjectSource>,
    capability: Capability,
    /// Gives the reason, if a compiler refuses it.
    node: Node<Option<String>>,
}

/// A compiler's refusal in a few words.
fn reason(error: &Error, mounts: &Mounts) -> String {
    let refusal = error.diagnostics.first().and_then(|found| found.refusal.as_ref());
    let text = &refusal.map(|refusal| mounts.unmask(&refusal.stderr)).unwrap_or_default();
    if let Some(InstructionRequirement { instructions, capability, .. }) = InstructionRequirement::read(text) {
        let instructions = join(instructions, "`, `");
        return match capability {
            Some(needed) => format!("`{instructions}` needs {needed}"),
            None => format!("it lacks `{instructions}`"),
        };
    }
    let line = text.lines().find(|line| line.contains("error")).or(text.lines().next());
    line.unwrap_or("it does not compile").trim().to_owned()
}

/// Why a source's device code does not compile. Here a compiler's refusal is an answer, and only a fault is an error.
async fn refusal(context: &NodeContext, source: &ProjectSource) -> Result<Option<String>> {
    let compiled = async { compile_device_code(context, &source.unit, &source.recipe(context).await?).await };
    match compiled.await {
        Ok(()) => Ok(None),
        Err(error) if error.is_refusal() => Ok(Some(reason(&error, &source.toolset.compilers.mounts))),
        Err(fault) => Err(fault),
    }
}

/// Adds a trial for each capability that a source's toolkit has.
fn add_trials(graph: &mut Graph, source: &Arc<ProjectSource>) -> Result<Vec<Trial>> {
    let mut trials = Vec::new();
    for &capability in source.toolset.compilers.cuda.iter().flat_map(|cuda| &cuda.toolkit.capabilities) {
        let narrowed = source.with_images([(Kind::Sass, capability)].into_iter().collect())?;
        let work = |context, ()| async move { refusal(&context, &narrowed).await };
        let node = graph.add(source.variant(), TRIAL_SECONDS, (), work);
        trials.push(Trial { source: source.clone(), capability, node });
    }
    Ok(trials)
}

impl Probe {
    fn new(variant: VariantName, section: String) -> Self {
        Self {
            variant,
            section,
            declared: BTreeSet::new(),
            compiles: BTreeSet::new(),
            refused: BTreeMap::new(),
            too_low: BTreeSet::new(),
            could_add: BTreeSet::new(),
        }
    }

    /// Takes in the answer for one of the section's sources.
    fn add(&mut self, trial: &Trial, refusal: Option<&str>) {
        let capability = trial.capability;
        let is_declared = trial.source.spec.images.entries().any(|entry| entry.capability == capability);
        if is_declared {
            self.declared.insert(capability);
        }
        let Some(reason) = refusal else {
            self.compiles.insert(capability);
            return;
        };
        self.refused.insert(capability, format!("{}: {reason}", trial.source.spec.path));
        if is_declared {
            self.too_low.insert(capability);
        }
    }

    /// Draws the conclusions, once all answers are in. Nothing below `floor` is suggested.
    fn conclude(&mut self, floor: Option<Device>) {
        self.compiles.retain(|capability| !self.refused.contains_key(capability));
        let Some(lowest) = self.declared.first() else { return };
        let extends_list = |capability: &Capability| {
            capability.suffix == Suffix::Plain && Some(capability.device) >= floor && capability.device < lowest.device
        };
        self.could_add = self.compiles.iter().copied().filter(extends_list).collect();
    }
}

/// Compiles the device code of each CUDA section for every capability that each variant's toolkit has.
pub(crate) async fn probe(
    project: Project,
    options: &Options,
    processes: &Arc<Processes>,
    events: &Events,
) -> Result<Vec<Probe>> {
    let machine = Machine::open(options, processes, events)?;
    machine.run(|| attempt(project.clone(), options, &machine), |_| false).await
}

async fn attempt(project: Project, options: &Options, machine: &Machine) -> Result<Vec<Probe>> {
    generated::update(&project, options.access, &machine.runner, &machine.processes).await?;
    let context = BuildContext::open(machine.plan(project, options)?, options.access, machine).await?;
    let is_asked_for = |section: &String| options.sections.is_empty() || options.sections.contains(section);
    let mut graph = Graph::new(&context.runner);
    let mut trials = Vec::new();
    for plan in &context.planned.plan.variants {
        for source in context.sources_of(plan)? {
            if source.is_cuda() && source.sections().iter().any(is_asked_for) {
                trials.extend(add_trials(&mut graph, &source)?.into_iter().map(|trial| (&plan.identity.name, trial)));
            }
        }
    }
    let results = graph.run(false).await;

    let mut probes = BTreeMap::new();
    for (variant, trial) in &trials {
        let refusal = results.require(trial.node)?;
        for section in trial.source.sections() {
            let probe =
                probes.entry((variant, section)).or_insert_with(|| Probe::new((*variant).clone(), section.clone()));
            probe.add(trial, refusal.as_deref());
        }
    }
    for probe in probes.values_mut() {
        probe.conclude(context.planned.project.settings.policy.min_capability);
    }
    Ok(probes.into_values().collect())
}
