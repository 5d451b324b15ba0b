//! `expect-sass`: an image must hold the instructions that the project names, by the toolkit's disassembler.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::capability::{Capability, Suffix};
use crate::config::Project;
use crate::error::{Diagnostic, Result};
use crate::event::{Event, Events};
use crate::fatbin::cubins;
use crate::frontend::ProjectSource;
use crate::nvcc::Compiled;
use crate::plan::{SectionOf, SourcePlan, VariantPlan};
use crate::run::{Blob, Graph, Node, NodeContext, STDOUT};
use crate::toolchain::Role;
use crate::util::{join, strings};

const CHECK_SECONDS: f32 = 0.5;
const CUBIN: &str = "image.cubin";

/// The opcode on a line of a listing, such as `/*0040*/ @P0 HMMA.1688.F32 R0, R2;`.
fn opcode(line: &str) -> Option<String> {
    let (_, instruction) = line.trim_start().strip_prefix("/*")?.split_once("*/")?;
    let opcode = instruction.split_whitespace().find(|word| !word.starts_with(['@', '{']))?;
    Some(opcode.trim_end_matches(';').to_ascii_uppercase())
}

/// Whether a listing has the instruction, alone or with more modifiers: `HMMA.1688` is in `HMMA.1688.F32`.
fn holds(listing: &str, instruction: &str) -> bool {
    let wanted = instruction.to_ascii_uppercase();
    let is_wanted =
        |opcode: String| opcode.strip_prefix(&wanted).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
    listing.lines().filter_map(opcode).any(is_wanted)
}

/// The instructions that one section must hold for one capability.
struct Expectation {
    section: String,
    capability: Capability,
    instructions: Vec<String>,
    /// The section's sources that have such SASS, each with its place among all of the variant's. There is at least one.
    sources: Vec<(usize, Arc<ProjectSource>)>,
}

impl Expectation {
    /// Lists a variant's expectations that can be checked. Fails if one names an image that its section never ships.
    pub fn all(
        project: &Project,
        plan: &VariantPlan,
        sources: &[Arc<ProjectSource>],
        events: &Events,
    ) -> Result<Vec<Self>> {
        let mut expectations = Vec::new();
        let Some(cuda) = plan.identity.cuda else { return Ok(expectations) };
        for section in plan.sections.iter().filter(|section| section.built) {
            let name = &section.name;
            let Some(settings) = project.settings.kernel.get(name) else { continue };
            for (capability, instructions) in &settings.expect_sass {
                let capability = capability.spelled_for(cuda);
                let mut sources: Vec<_> = sources.iter().cloned().enumerate().collect();
                sources.retain(|(_, source)| {
                    source.sections().contains(name) && source.spec.images.sass.contains(&capability)
                });
                if let Some((_, source)) = sources.iter().find(|(_, source)| source.unit.makes_lto_ir()) {
                    let message = format!(
                        "`expect-sass` cannot check {}, whose SASS only the device link makes",
                        source.spec.path
                    );
                    return Err(Diagnostic::new(message)
                        .help(format!("remove it or `-dlto` from section `{name}`"))
                        .input());
                }
                if sources.is_empty() {
                    events(Event::Note(why_unchecked(project, plan, section, capability)?));
                } else {
                    expectations.push(Self {
                        section: name.clone(),
                        capability,
                        instructions: instructions.clone(),
                        sources,
                    });
                }
            }
        }
        Ok(expectations)
    }

    /// Picks the items for this expectation's sources from `all`, which has one for each source of the variant.
    pub fn select<T: Copy>(&self, all: &[T]) -> Vec<T> {
        self.sources.iter().map(|(index, _)| all[*index]).collect()
    }

    /// Fails unless its sources' objects hold the instructions between them.
    pub async fn check(&self, context: &NodeContext, objects: Vec<Blob>) -> Result<()> {
        let Self { section, capability, .. } = self;
        let compilers = &self.sources[0].1.toolset.compilers;
        let program = Role::Cuda.mounted("bin/nvdisasm");
        if !compilers.mounts.real(&program).is_file() {
            return Err(Diagnostic::new("`expect-sass` needs nvdisasm, which this toolkit lacks")
                .help("install it into `cuda-home`, or let cukiln fetch the toolkit")
                .input());
        }
        let cache = context.cache();
        let mut missing: BTreeSet<_> = self.instructions.iter().collect();
        for ((_, source), object) in self.sources.iter().zip(objects) {
            for cubin in cubins(&cache.bytes(object)?, *capability).map_err(|why| Diagnostic::new(why).failed())? {
                let command = strings([&program, "--print-code", CUBIN]);
                let step =
                    compilers.step("nvdisasm", &format!("{} {capability}", source.spec.path), command, &[STDOUT]);
                let output = context.run(step.with_input(CUBIN, cache.put(&cubin)?)).await?;
                let listing = cache.text(output.file(STDOUT)?)?;
                missing.retain(|instruction| !holds(&listing, instruction));
            }
            if missing.is_empty() {
                return Ok(());
            }
        }
        let missing = join(missing, "`, `");
        let message = format!("the {capability} SASS of section `{section}` in {} has no `{missing}`", compilers.name);
        let help = "`expect-sass` in cukiln.toml asks for it; check the `__CUDA_ARCH__` guards around that code";
        Err(Diagnostic::new(message).help(help).failed())
    }
}

/// The note for an expectation that has no image in this variant. Fails unless another variant could have one.
fn why_unchecked(
    project: &Project,
    plan: &VariantPlan,
    section: &SectionOf<SourcePlan>,
    capability: Capability,
) -> Result<String> {
    let name = &section.name;
    let variant = &plan.identity.name;
    let is_noted = |noted: Capability| plan.identity.cuda.is_some_and(|cuda| noted.spelled_for(cuda) == capability);
    let was_dropped = section.notes.iter().any(|note| is_noted(note.capability));
    let has_no_list = project.all_sections().any(|own| own.name == *name && own.capabilities.is_none());
    if was_dropped || has_no_list && capability.suffix == Suffix::Plain {
        return Ok(format!(
            "`expect-sass` for {capability} is not checked in {variant}, where section `{name}` has no such image"
        ));
    }
    let message = format!("`expect-sass` names {capability}, which section `{name}` of {variant} does not ship");
    let help = format!("it ships {}; correct the key, or add it to `cuda-capabilities`", section.images);
    Err(Diagnostic::new(message).help(help).input())
}

/// Adds a node for each expectation of a variant. `compiles` has a node for each of its sources.
pub(crate) fn add(
    graph: &mut Graph,
    project: &Project,
    plan: &VariantPlan,
    sources: &[Arc<ProjectSource>],
    compiles: &[Node<Compiled>],
    events: &Events,
) -> Result<Vec<Node<()>>> {
    let add = |expectation: Expectation| {
        let inputs = expectation.select(compiles);
        graph.add(plan.identity.name.as_str(), CHECK_SECONDS, inputs, |context, compiles| async move {
            expectation.check(&context, compiles.iter().map(|compiled| compiled.object).collect()).await
        })
    };
    Ok(Expectation::all(project, plan, sources, events)?.into_iter().map(add).collect())
}
