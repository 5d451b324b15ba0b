//! From a variant's objects to its folder: the link, the checks and the manifest.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::context::BuildContext;
use crate::abi::is_on_every_system;
use crate::audit::{self, AuditedLibrary, Evidence, Findings, expect_sass};
use crate::config::{Component, Extension, ProjectKind};
use crate::digest::Digest;
use crate::error::{Error, ErrorKind, Result};
use crate::frontend::ProjectSource;
use crate::link::{self, LinkSpec, SharedLibrary};
use crate::manifest::{self, Variant};
use crate::nvcc::Compiled;
use crate::package::{Content, Library, VariantFolder, hub, native_flags, python_layout};
use crate::plan::{Identity, VariantPlan};
use crate::run::{Blob, Graph, Node};

const LINK_SECONDS: f32 = 2.0;

/// One of a variant's libraries, and what was read from it.
pub(crate) struct Linked {
    /// `None` for the library of a Hub project.
    extension: Option<Extension>,
    /// The sources that were linked into the library.
    sources: Vec<Arc<ProjectSource>>,
    library: Blob,
    /// An [`Evidence`], as JSON.
    evidence: Blob,
    /// The project's own shared libraries that the link was offered.
    shared: Vec<SharedLibrary>,
}

/// What pip must install for some sonames, beside the framework.
fn requirements(needed: &BTreeSet<String>, variant: &Identity) -> Vec<String> {
    let components = needed.iter().filter_map(|soname| Component::with_soname(soname));
    let distinct: BTreeSet<_> = components.filter_map(|component| variant.requirement_for(component)).collect();
    distinct.into_iter().collect()
}

impl BuildContext {
    /// Adds what follows a variant's compiles: a node for each library. A noarch variant has none.
    pub fn add_libraries(
        &self,
        graph: &mut Graph,
        plan: &VariantPlan,
        sources: &[Arc<ProjectSource>],
        compiles: &[Node<Compiled>],
    ) -> Result<Vec<Node<Linked>>> {
        let project = &self.planned.project;
        let name = &plan.identity.name;
        let Some((toolset, spec)) = self.toolsets.get(name).zip(plan.spec.as_ref()) else { return Ok(Vec::new()) };
        let expectations = expect_sass::add(graph, project, plan, sources, compiles, &self.runner.events)?;
        let mut nodes = Vec::new();
        for extension in project.extensions_to_link(spec) {
            let module = extension.map(|extension| &extension.module);
            let all = sources.iter().cloned().zip(compiles.iter().copied());
            let (sources, compiles): (Vec<_>, Vec<_>) =
                all.filter(|(source, _)| source.settings().extension.as_ref() == module).unzip();
            let link_spec = LinkSpec::of(project, &plan.identity, extension);
            let toolset = toolset.clone();
            let extension = extension.cloned();
            let inputs = (compiles, expectations.clone());
            nodes.push(graph.add(name.as_str(), LINK_SECONDS, inputs, |node, (compiles, _)| async move {
                let objects = compiles.iter().map(|compiled| compiled.object).collect();
                let link = link::link(&node, &toolset, &sources, objects, &link_spec).await?;
                let (library, shared) = (link.library, link.libraries.shared.clone());
                let evidence = audit::read_evidence(&node, &toolset, link).await?;
                Ok(Linked { extension, sources, library, evidence, shared })
            }));
        }
        Ok(nodes)
    }

    /// Bundles a library with the project's shared libraries that it needs, and notes the unused items of `[link]
    /// libraries`.
    fn library_to_ship(&self, plan: &VariantPlan, linked: &Linked, needed: BTreeSet<String>) -> Library {
        let content = |blob| Content::Cached(self.runner.cache.clone(), blob);
        let note_unused = |name: &str| (self.runner.events)(link::unused_library(name, plan.identity.name.as_str()));
        let mut bundled = BTreeMap::new();
        for library in &linked.shared {
            if !needed.contains(&library.soname) {
                note_unused(&library.name);
            } else if !is_on_every_system(&library.soname) {
                bundled.insert(library.soname.clone(), content(library.content));
            }
        }
        if plan.identity.cuda.is_some() {
            let used: Vec<_> =
                needed.iter().filter_map(|soname| Component::with_soname(soname)).map(|used| &used.name).collect();
            for component in
                LinkSpec::of(&self.planned.project, &plan.identity, linked.extension.as_ref()).settings.components()
            {
                if !component.libraries.is_empty() && !used.contains(&&component.name) {
                    note_unused(&component.name);
                }
            }
        }
        Library { content: content(linked.library), bundled, needed }
    }

    /// Holds a variant's libraries against the plan and the project's rules, and lays out the variant.
    pub fn check_and_lay_out(&self, plan: &VariantPlan, linked: &[Arc<Linked>]) -> Result<VariantFolder> {
        let planned = &self.planned;
        let project = &planned.project;
        let mut findings = Findings::default();
        let mut libraries = Vec::new();
        let ops_name = planned.ops_name(plan);
        for linked in linked {
            let evidence: Evidence = self.runner.cache.json(linked.evidence)?;
            let needed = evidence.imports.needed.clone();
            let (extension, sources, is_release) = (linked.extension.as_ref(), &linked.sources, planned.is_release);
            findings.add(
                project,
                plan,
                AuditedLibrary { extension, ops_name: &ops_name, sources, is_release, evidence },
            )?;
            libraries.push(self.library_to_ship(plan, linked, needed));
        }
        let Findings { images, extensions, prebuilt, mut warnings, failures } = findings;
        let needed = libraries.iter().flat_map(|library| library.needed.clone()).collect();
        let mut further_sources = BTreeMap::new();
        for file in &planned.unforeseen {
            if let Some(path) = file.strip_prefix(&project.root).ok().and_then(|path| path.to_str()) {
                further_sources.insert(path.to_owned(), Digest::sha256_of_file(file)?);
            }
        }
        let variant = Variant {
            release: planned.is_release,
            id: ops_name,
            toolchain: self.versions.get(&plan.identity.name).cloned().unwrap_or_default(),
            min_capability: project.settings.policy.min_capability,
            extensions,
            prebuilt,
            requires: requirements(&needed, &plan.identity),
            searched_sources_hash: Some(planned.searched_sources_hash).filter(|hash| *hash != planned.sources_hash),
            further_sources,
            ..Variant::unbuilt(plan.identity.clone())
        };
        let variant = manifest::describe(variant, plan, &images)?;
        Error::unless_empty(ErrorKind::Failed, failures)?;
        if !planned.selection.changes_images() {
            Error::unless_empty(ErrorKind::Failed, manifest::unserved(&variant, &project.settings))?;
        }
        warnings.extend(manifest::hollow_kernels(&variant));
        warnings.extend(manifest::unlinked_members(&variant));
        if planned.is_release {
            warnings.extend(native_flags(project, &Vec::from_iter(&plan.spec)));
        }
        planned.warn(warnings, &self.runner.events)?;
        match project.kind {
            ProjectKind::Package(_) | ProjectKind::Wrapped(_) => {
                python_layout::layout(project, planned.sources_hash, variant, libraries)
            }
            ProjectKind::Hub => {
                hub::layout(project, planned.sources_hash, planned.revision.as_ref(), variant, libraries.pop())
            }
        }
    }
}
