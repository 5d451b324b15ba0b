//! Puts compiles into the graph, each after the dry run that it shares with others.

use std::collections::HashMap;
use std::sync::Arc;

use crate::digest::Digest;
use crate::frontend::ProjectSource;
use crate::nvcc::{CompileMode, Compiled, Recipe};
use crate::run::{Graph, Node};

const DRY_RUN_SECONDS: f32 = 0.1;

/// The dry runs in a graph: one for each set of flags and images.
#[derive(Default)]
struct DryRuns {
    by_identity: HashMap<Digest, Node<Recipe>>,
    all: Vec<Node<Recipe>>,
}

impl DryRuns {
    /// `None` for a source that nvcc does not compile.
    fn node_for(&mut self, graph: &mut Graph, source: &Arc<ProjectSource>) -> Option<Node<Recipe>> {
        if !source.unit.needs_recipe() {
            return None;
        }
        let add = || {
            let owned = source.clone();
            let work = |context, ()| async move { owned.recipe(&context).await };
            let node = graph.add(source.variant(), DRY_RUN_SECONDS, (), work);
            self.all.push(node);
            node
        };
        Some(*self.by_identity.entry(Recipe::identity(&source.unit)).or_insert_with(add))
    }
}

/// It is equal for the sources of different variants that are likely to have the same device code.
fn device_code_identity(source: &ProjectSource) -> (&str, &str, Option<&str>) {
    (&source.spec.path, &source.settings().standard, source.toolset.compilers.cuda.as_ref().map(|cuda| &*cuda.release))
}

/// Adds a compile for each source of each variant, and returns their nodes in the same shape.
///
/// A dry run finds the flags that a toolkit refuses. So unless `keep_going`, no compile starts before all have passed.
pub(crate) fn add(
    graph: &mut Graph,
    variants: &[Vec<Arc<ProjectSource>>],
    mode: CompileMode,
    keep_going: bool,
) -> Vec<Vec<Node<Compiled>>> {
    let mut dry_runs = DryRuns::default();
    let mut recipes = Vec::new();
    for sources in variants {
        recipes.push(sources.iter().map(|source| dry_runs.node_for(graph, source)).collect::<Vec<_>>());
    }
    let must_pass = if keep_going { Vec::new() } else { dry_runs.all };
    let all_passed = graph.add("", 0.0, must_pass, |_, _| async { Ok(()) });

    let mut variants_with = HashMap::<_, usize>::new();
    for source in variants.iter().flatten() {
        *variants_with.entry(device_code_identity(source)).or_default() += 1;
    }

    // A file's variants follow each other, so that what they share is still in a small cache.
    let mut nodes = vec![Vec::new(); variants.len()];
    for position in 0..variants.iter().map(Vec::len).max().unwrap_or(0) {
        for (variant, sources) in variants.iter().enumerate().filter(|(_, sources)| position < sources.len()) {
            let source = sources[position].clone();
            let siblings = variants_with[&device_code_identity(&sources[position])] - 1;
            let inputs = (recipes[variant][position], all_passed);
            let work = move |context, (recipe, _): (Option<Arc<Recipe>>, _)| async move {
                source.compile(&context, recipe.as_deref(), mode, siblings).await
            };
            nodes[variant].push(graph.add(sources[position].toolset.compilers.name.as_str(), 0.0, inputs, work));
        }
    }
    nodes
}
