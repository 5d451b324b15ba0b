//! Puts compiles into the graph, each after the dry run that it shares with others.

use std::collections::HashMap;
use std::sync::Arc;

use crate::digest::Digest;
use crate::nvcc::{CompileMode, Compiled, Recipe, TranslationUnit, compile};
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
    fn node_for(&mut self, graph: &mut Graph, unit: &Arc<TranslationUnit>) -> Option<Node<Recipe>> {
        if !unit.is_cuda() {
            return None;
        }
        let add = || {
            let owned = unit.clone();
            let work = |context, ()| async move { Recipe::from_dry_run(&context, &owned).await };
            let node = graph.add(unit.compilers.variant.as_str(), DRY_RUN_SECONDS, (), work);
            self.all.push(node);
            node
        };
        Some(*self.by_identity.entry(Recipe::identity(unit)).or_insert_with(add))
    }
}

/// It is equal for the units of different variants that are likely to have the same device code.
fn device_code_identity(unit: &TranslationUnit) -> (&str, &str, Option<&str>) {
    (&unit.path, &unit.arguments.standard, unit.compilers.cuda.as_ref().map(|cuda| &*cuda.release))
}

/// Adds a compile for each unit of each variant, and returns their nodes in the same shape.
///
/// A dry run finds the flags that a toolkit refuses. So unless `keep_going`, no compile starts before all have passed.
pub(crate) fn add(
    graph: &mut Graph,
    variants: &[Vec<Arc<TranslationUnit>>],
    mode: CompileMode,
    keep_going: bool,
) -> Vec<Vec<Node<Compiled>>> {
    let mut dry_runs = DryRuns::default();
    let mut recipes = Vec::new();
    for units in variants {
        recipes.push(units.iter().map(|unit| dry_runs.node_for(graph, unit)).collect::<Vec<_>>());
    }
    let must_pass = if keep_going { Vec::new() } else { dry_runs.all };
    let all_passed = graph.add("", 0.0, must_pass, |_, _| async { Ok(()) });

    let mut variants_with = HashMap::<_, usize>::new();
    for unit in variants.iter().flatten() {
        *variants_with.entry(device_code_identity(unit)).or_default() += 1;
    }

    // A file's variants follow each other, so that what they share is still in a small cache.
    let mut nodes = vec![Vec::new(); variants.len()];
    for position in 0..variants.iter().map(Vec::len).max().unwrap_or(0) {
        for (variant, units) in variants.iter().enumerate().filter(|(_, units)| position < units.len()) {
            let unit = units[position].clone();
            let siblings = variants_with[&device_code_identity(&units[position])] - 1;
            let inputs = (recipes[variant][position], all_passed);
            let work = move |context, (recipe, _): (Option<Arc<Recipe>>, _)| async move {
                compile(&context, &unit, recipe.as_deref(), mode, siblings).await
            };
            nodes[variant].push(graph.add(units[position].compilers.variant.as_str(), 0.0, inputs, work));
        }
    }
    nodes
}
