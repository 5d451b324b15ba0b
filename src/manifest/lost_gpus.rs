//! The GPUs that the second of two builds or binaries serves less well than the first.

use std::collections::BTreeMap;

use serde::Serialize;

use super::diff::Scope;
use super::{Subject, check};
use crate::capability::{Device, Gpu, Verdict};
use crate::error::Result;

/// A GPU whose verdict has become worse.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct LostGpu {
    /// Null where variants are not told apart, as when each side has one.
    pub variant: Option<String>,
    /// Null unless both sides have a manifest.
    pub section: Option<String>,
    /// A product that stands for all of its capability.
    pub gpu: Gpu,
    /// Its compute capability.
    pub capability: Device,
    /// Its verdict in the first.
    pub before: Verdict,
    /// Its verdict in the second.
    pub after: Verdict,
}

/// The worst verdict by variant, section and GPU, as far as both sides tell those apart.
type Verdicts = BTreeMap<(Option<String>, Option<String>, Gpu), Verdict>;

fn verdicts(subject: &Subject, scope: Scope) -> Result<Verdicts> {
    let mut worst = Verdicts::new();
    for found in check(subject, &Gpu::known(), None, &[])? {
        let variant = scope.variant(found.variant.as_deref()).map(String::from);
        let key = (variant, found.section.filter(|_| scope.by_source), found.gpu);
        worst.entry(key).and_modify(|verdict| *verdict = found.verdict.min(*verdict)).or_insert(found.verdict);
    }
    Ok(worst)
}

/// The known GPUs on which a variant or a section that both sides have no longer runs, or no longer has its own SASS.
pub fn lost_gpus(first: &Subject, second: &Subject) -> Result<Vec<LostGpu>> {
    let scope = Scope::of(first, second);
    let old = verdicts(first, scope)?;
    let worse = verdicts(second, scope)?.into_iter().filter_map(|(key, after)| {
        let before = *old.get(&key).filter(|before| after < **before)?;
        let (variant, section, gpu) = key;
        Some(LostGpu { variant, section, capability: gpu.device, gpu, before, after })
    });
    Ok(worse.collect())
}
