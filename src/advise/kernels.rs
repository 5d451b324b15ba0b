//! Finds the kernel templates that take the most bytes, and the kernels that several sources compile.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cpp_demangle::DemangleOptions;
use serde::Serialize;

use super::baseline::Built;
use crate::capability::Kind;
use crate::plan::VariantName;

/// How many findings of each of the two kinds are given.
const MOST_FINDINGS: usize = 10;

/// A kernel template with all of its instances, or a kernel that is no template.
#[derive(Serialize)]
pub(crate) struct LargeTemplate {
    /// Without template arguments and parameters.
    pub name: String,
    pub variant: VariantName,
    pub instances: usize,
    pub sources: BTreeSet<String>,
    /// The bytes of their instructions in all SASS images, before compression.
    pub bytes: u64,
    /// That as a share of the instructions of all kernels, from 0 to 1.
    pub share: f32,
}

/// The instances of a template that have the same instructions in several sources.
#[derive(Serialize)]
pub(crate) struct DuplicatedKernel {
    /// Without template arguments and parameters.
    pub name: String,
    pub variant: VariantName,
    pub instances: usize,
    pub sources: BTreeSet<String>,
    /// The bytes of all copies but the first, before compression.
    pub bytes: u64,
}

/// The name that all instances of a kernel's template share.
fn template_name(mangled: &str) -> String {
    let options = DemangleOptions::new().no_params().no_return_type().hide_expression_literal_types();
    let symbol = cpp_demangle::Symbol::new(mangled).ok().filter(|_| mangled.starts_with("_Z"));
    let name = symbol.and_then(|symbol| symbol.demangle_with_options(&options).ok());
    let name = name.as_deref().unwrap_or(mangled);
    // A kernel is no member of a class, so all that follows the first `<` is its own arguments.
    name.split('<').next().unwrap_or(name).to_owned()
}

/// Some instances of one template.
#[derive(Default)]
struct Tally<'a> {
    instances: BTreeSet<&'a str>,
    sources: BTreeSet<String>,
    bytes: u64,
}

fn largest_first(tallies: BTreeMap<String, Tally<'_>>) -> impl Iterator<Item = (String, Tally<'_>)> {
    let mut sorted = Vec::from_iter(tallies);
    sorted.sort_by_key(|(_, tally)| std::cmp::Reverse(tally.bytes));
    sorted.into_iter().take(MOST_FINDINGS)
}

fn sass_bytes(variant: &[Arc<Built>]) -> u64 {
    let images = variant.iter().flat_map(|built| built.images());
    images.filter(|image| image.kind == Kind::Sass).map(|image| image.code_bytes).sum()
}

/// Examines the variant that has the most SASS.
pub(super) fn costliest(baseline: &[Arc<Built>]) -> (Vec<DuplicatedKernel>, Vec<LargeTemplate>) {
    let variants = baseline.chunk_by(|a, b| a.compile.variant.name == b.compile.variant.name);
    let Some(objects) = variants.max_by_key(|objects| sass_bytes(objects)) else { return Default::default() };
    let mut copies = BTreeMap::<_, Vec<&String>>::new();
    for built in objects {
        for image in built.images().filter(|image| image.kind == Kind::Sass) {
            for kernel in &image.code {
                let identity = (kernel.name.as_str(), image.arch, &kernel.hash, kernel.bytes);
                copies.entry(identity).or_default().push(&built.compile.source);
            }
        }
    }

    let (mut all, mut repeated) = (BTreeMap::<_, Tally>::new(), BTreeMap::<_, Tally>::new());
    let mut templates = BTreeMap::new();
    for ((name, _, _, bytes), sources) in copies {
        let template: &String = templates.entry(name).or_insert_with(|| template_name(name));
        for (tallies, number) in [(&mut all, sources.len()), (&mut repeated, sources.len() - 1)] {
            if number > 0 {
                let tally = tallies.entry(template.clone()).or_default();
                tally.instances.insert(name);
                tally.sources.extend(sources.iter().copied().cloned());
                tally.bytes += bytes * number as u64;
            }
        }
    }
    let (variant, total) = (&objects[0].compile.variant.name, sass_bytes(objects).max(1));
    let duplicate = |(name, Tally { instances, sources, bytes })| DuplicatedKernel {
        name,
        variant: variant.clone(),
        instances: instances.len(),
        sources,
        bytes,
    };
    let template = |(name, Tally { instances, sources, bytes })| LargeTemplate {
        name,
        variant: variant.clone(),
        instances: instances.len(),
        sources,
        bytes,
        share: bytes as f32 / total as f32,
    };
    (largest_first(repeated).map(duplicate).collect(), largest_first(all).map(template).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn instances_share_the_name_of_their_template() {
        for (mangled, name) in [
            ("_ZN3ops5scaleIfLi4EEEvPT_", "ops::scale"),
            ("_ZN12_GLOBAL__N_14fillIdEEvPT_", "(anonymous namespace)::fill"),
            ("_Z5plainPf", "plain"),
            ("with_c_linkage", "with_c_linkage"),
        ] {
            assert_eq!(template_name(mangled), name);
        }
    }
}
