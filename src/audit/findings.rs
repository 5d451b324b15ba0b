//! Holds each library of a variant against the project's rules, and gathers what the manifest will say of them.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::evidence::Evidence;
use crate::capability::{Capability, Images, Kind};
use crate::config::{Extension, Project};
use crate::error::{Diagnostic, Result};
use crate::frontend::ProjectSource;
use crate::manifest::{ExtensionFile, Found, Source};
use crate::package::python_layout::library_path;
use crate::plan::{SectionOf, VariantPlan};

/// One library of a variant, as the audit sees it.
pub(crate) struct AuditedLibrary<'a> {
    /// The library of a Hub project is no extension. Its module has the name of the ops.
    pub extension: Option<&'a Extension>,
    pub ops_name: &'a str,
    /// The sources that went into it.
    pub sources: &'a [Arc<ProjectSource>],
    pub is_release: bool,
    pub evidence: Evidence,
}

/// What the libraries of a variant were found to hold.
#[derive(Default)]
pub(crate) struct Findings {
    /// The images of each source, by its path.
    pub images: HashMap<String, Found>,
    pub extensions: Vec<ExtensionFile>,
    /// The device code that came with other libraries.
    pub prebuilt: Vec<SectionOf<Source>>,
    pub warnings: Vec<Diagnostic>,
    pub failures: Vec<Diagnostic>,
}

fn architectures(found: &Found) -> BTreeSet<(Kind, Capability)> {
    found.images.iter().map(|image| (image.kind, image.arch)).collect()
}

impl Findings {
    /// Adds what one library shows. Fails at once if it could not be imported.
    pub fn add(&mut self, project: &Project, plan: &VariantPlan, library: AuditedLibrary) -> Result<()> {
        let AuditedLibrary { extension, ops_name, sources, is_release, evidence } = library;
        let name = &plan.identity.name;
        self.warnings.extend(evidence.judge(project, plan, is_release)?);
        match extension {
            Some(extension) => self.extensions.push(ExtensionFile {
                module: extension.module.clone(),
                file: library_path(extension, &plan.identity),
                importable: evidence.check_extension(project, extension, name)?,
            }),
            None => evidence.check_module(ops_name, name, plan.identity.framework().conventions())?,
        }
        for (source, missing) in sources.iter().zip(&evidence.missing_kernels) {
            let list = if missing.may_be_narrowed_away(source) { &mut self.warnings } else { &mut self.failures };
            list.extend(missing.finding(source));
        }
        for (source, images) in sources.iter().zip(evidence.found) {
            // Of a source in two libraries the manifest lists one copy, and each must be as planned.
            if self.images.get(&source.spec.path).is_some_and(|other| architectures(other) != architectures(&images)) {
                let message = format!("two libraries of {name} have different images of {}", source.spec.path);
                self.failures.push(Diagnostic::new(message));
            }
            self.images.insert(source.spec.path.clone(), images);
        }
        for mut section in evidence.prebuilt {
            // Two libraries may take different members of one archive.
            if let Some(known) = self.prebuilt.iter_mut().find(|known| known.name == section.name) {
                section.sources.retain(|source| known.sources.iter().all(|other| other.path != source.path));
                known.sources.extend(section.sources);
                known.images = Images::common([&known.images, &section.images]);
            } else {
                self.prebuilt.push(section);
            }
        }
        Ok(())
    }
}
