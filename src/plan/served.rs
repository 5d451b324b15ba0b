//! Finds the part of a target list that a project serves, for a list that was not written with the project in mind.

use std::collections::BTreeMap;

use super::resolve::serving;
use super::{Request, plan};
use crate::capability::{Targets, Toolkit};
use crate::config::{Project, VariantSpec};

/// Divides a list into the targets that the variant `spec` of a project can be built for, and the others.
pub(crate) fn partition_targets(
    project: &Project,
    spec: &VariantSpec,
    list: &Targets,
) -> (Option<Targets>, Option<Targets>) {
    let Some(toolkit) = spec.cuda.map(Toolkit::from_table) else { return (None, Some(list.clone())) };
    let mut project = Project { variants: vec![spec.clone()], ..project.clone() };
    // A warning is no reason to leave a target out. The real plan reports it.
    project.settings.policy.strict = false;
    let own_list = spec.capabilities.as_ref().and_then(|list| list.expand(&toolkit, None).ok());
    let is_within_own_list = |target: &Targets| {
        let (Some(own), Ok(images)) = (&own_list, target.expand(&toolkit, None)) else { return true };
        images.entries().all(|entry| !serving(own, entry.capability.device, toolkit.version).is_empty())
    };
    let is_served = |target: &Targets| {
        let request = Request { arch: Some(target.clone()), ..Request::default() };
        is_within_own_list(target) && plan(&project, &request, &BTreeMap::new()).is_ok()
    };
    let (served, others) = list.split(&toolkit).into_iter().partition(is_served);
    (Targets::joined(served), Targets::joined(others))
}
