//! Lists what a variant compiles, and asks the project's front end for the settings of each source.

use std::collections::HashMap;
use std::sync::Arc;

use super::groups::SourceGroup;
use super::registration::Registration;
use super::spec::SourceSpec;
use super::{hub, package};
use crate::config::{Language, Project};
use crate::nvcc::module_id;
use crate::plan::VariantPlan;
use crate::sources::Reach;

/// The files that a variant compiles, by library and path. One that several sections of a library list is compiled
/// once, with what all of them ask.
///
/// `ops_name` is the name of a Hub project's module, and `reach` says by which paths its sources include the registration header.
pub(crate) fn source_specs(
    project: &Project,
    plan: &VariantPlan,
    reach: &Reach,
    ops_name: &str,
    debug: bool,
) -> Vec<SourceSpec> {
    let framework = plan.identity.framework();
    let registration = Registration::new(framework.conventions(), &reach.registration_spellings);
    let settings_of = |group: &SourceGroup, extension| match extension {
        Some(extension) => package::settings(group, &plan.identity, extension, debug),
        None => hub::settings(group, &plan.identity, &registration, ops_name.to_owned(), debug),
    };
    let Some(variant) = &plan.spec else { return Vec::new() };
    let cuda_sources = plan.sections.iter().flat_map(|section| &section.sources);
    let cuda_sources: HashMap<_, _> = cuda_sources.map(|source| (&*source.path, source)).collect();
    let mut specs = Vec::new();
    for extension in project.extensions_to_link(variant) {
        let mut shared_settings = HashMap::new();
        for (path, sections) in project.sources_for(variant, extension) {
            let Some(language) = Language::of(path) else { continue };
            let planned = cuda_sources.get(path);
            if language == Language::Cuda && planned.is_none() {
                continue;
            }
            let names: Vec<_> = sections.iter().map(|section| (&*section.name, section.backend)).collect();
            let group = SourceGroup { project, variant, sections: &sections, language };
            let settings =
                shared_settings.entry((names, language)).or_insert_with(|| Arc::new(settings_of(&group, extension)));
            specs.push(SourceSpec {
                path: path.to_owned(),
                images: planned.map(|source| (*source.images).clone()).unwrap_or_default(),
                release_images: planned.map(|source| (*source.release).clone()).unwrap_or_default(),
                module_id: module_id(&project.general.name, path),
                settings: settings.clone(),
            });
        }
    }
    specs
}
