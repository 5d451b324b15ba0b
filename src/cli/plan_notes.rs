//! What `cukiln plan` points out beside the plan: settings that are valid, and most likely not what was meant.

use std::collections::{BTreeSet, HashMap};

use crate::config::{Project, load_set};
use crate::error::Result;
use crate::plan::{Plan, VariantPlan};
use crate::toolchain::torch_index_from_environment;

/// A note for each variant that no torch on pip's default index fits. A build learns that only after the download.
fn notes_on_torches(project: &Project, plan: &Plan) -> Result<Vec<String>> {
    let usual = load_set("pypi", &project.root, None)?;
    let note = |variant: &VariantPlan| {
        let (identity, spec) = (&variant.identity, variant.spec.as_ref()?);
        let has_own_torch =
            spec.torch_index.is_some() || spec.torch_home.is_some() || torch_index_from_environment(identity).is_some();
        let built_for = usual.iter().find(|usual| Some(usual.torch) == identity.torch)?.cuda?;
        (identity.cuda?.major != built_for.major && identity.stable_abi.is_none() && !has_own_torch).then(|| {
            format!(
                "{} cannot be built from pip's default index, whose torch {} is for CUDA {built_for}; change `cuda`, or \
                 set `torch-index` or CUKILN_TORCH_INDEX",
                identity.name, spec.torch
            )
        })
    };
    Ok(plan.variants.iter().filter_map(note).collect())
}

/// A note for each CUDA source that several sections list, as a glob may do unnoticed.
fn notes_on_shared_sources(plan: &Plan) -> BTreeSet<String> {
    let mut notes = BTreeSet::new();
    for variant in &plan.variants {
        let mut first_section = HashMap::new();
        for section in &variant.sections {
            for source in &section.sources {
                let first = first_section.entry(&source.path).or_insert(&section.name);
                if **first != section.name {
                    let (path, second) = (&source.path, &section.name);
                    notes.insert(format!("{path} is in the sections `{first}` and `{second}`, so it gets the capabilities and flags of both"));
                }
            }
        }
    }
    notes
}

pub(super) fn notes(project: &Project, plan: &Plan) -> Result<Vec<String>> {
    Ok(notes_on_torches(project, plan)?.into_iter().chain(notes_on_shared_sources(plan)).collect())
}
