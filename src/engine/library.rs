//! From a variant's objects to its folder: the link, the checks and the manifest.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use memchr::memmem;

use super::context::BuildContext;
use super::evidence::{self, Evidence, Loading};
use super::expect;
use super::link_libraries::{LinkLibraries, LinkTarget, SharedLibrary};
use super::toolset::Toolset;
use super::{link, size};
use crate::config::{Bindings, Component, Extension, Project};
use crate::digest::Digest;
use crate::error::{Diagnostic, Error, ErrorKind, Result};
use crate::event::Event;
use crate::manifest::{self, ExtensionFile, Found, Variant};
use crate::nvcc::{Compiled, TranslationUnit};
use crate::package::abi::is_on_every_system;
use crate::package::hub::{self, Folder};
use crate::package::{Content, python_layout};
use crate::plan::{Identity, VariantPlan};
use crate::run::{Blob, Graph, Node, NodeContext};

const LINK_SECONDS: f32 = 2.0;

/// One of a variant's libraries, and what was read from it.
pub(super) struct Linked {
    /// `None` for the library of a Hub project.
    extension: Option<Extension>,
    /// Those that went into it.
    units: Vec<Arc<TranslationUnit>>,
    library: Blob,
    /// An [`Evidence`], as JSON.
    evidence: Blob,
    /// The project's own, of which it may need some.
    shared: Vec<SharedLibrary>,
}

/// Links a library's objects, which are in the order of its units, and reads it.
async fn link_and_read(
    context: &NodeContext,
    toolset: &Arc<Toolset>,
    units: Vec<Arc<TranslationUnit>>,
    objects: Vec<Blob>,
    extension: Option<Extension>,
    target: &LinkTarget,
) -> Result<Linked> {
    if let Some(warning) = size::warning(context.cache(), &toolset.compilers.variant, &units, &objects)? {
        context.tell(Event::Warning(warning));
    }
    let objects = link::device_link(context, &units, objects).await?;
    let mut libraries = LinkLibraries::gather(target, &toolset.compilers, context.cache())?;
    if toolset.compilers.platform.is_cross() {
        libraries.make_stand_ins(context, &toolset.compilers).await?;
    }
    let shared = libraries.shared.clone();
    let library = link::link(context, toolset, &units, &objects.blobs, &libraries).await?;
    let evidence = evidence::gather(context, toolset, library, objects, libraries).await?;
    Ok(Linked { extension, units, library, evidence, shared })
}

/// What pip must install for some sonames, beside the framework.
fn requirements(needed: &BTreeSet<String>, variant: &Identity) -> Vec<String> {
    let components = needed.iter().filter_map(|soname| Component::with_soname(soname));
    let distinct: BTreeSet<_> = components.filter_map(|component| variant.requirement_for(component)).collect();
    distinct.into_iter().collect()
}

/// How a project's Python code may get at an extension.
fn loading(project: &Project, extension: &Extension) -> Result<Loading> {
    match extension.bindings {
        Bindings::Pybind11 => return Ok(Loading::Import),
        Bindings::TvmFfi => return Ok(Loading::Path),
        Bindings::Torch => {}
    }
    let mut loading = Loading::Import;
    for path in project.contents.files.values().filter(|path| path.ends_with(".py")) {
        let text = fs_err::read(project.root.join(path))?;
        let mentions = |word: &str| memmem::find(&text, word.as_bytes()).is_some();
        // `find_spec` would give the package that stands for the library, and not its path.
        if mentions("load_library") && mentions("find_spec") {
            return Ok(Loading::Path);
        } else if mentions("load_library") {
            loading = Loading::Either;
        }
    }
    Ok(loading)
}

/// What the libraries of a variant were found to hold.
#[derive(Default)]
struct Findings {
    /// By source.
    images: HashMap<String, Found>,
    extensions: Vec<ExtensionFile>,
    libraries: Vec<hub::Library>,
    warnings: Vec<Diagnostic>,
    failures: Vec<Diagnostic>,
}

impl BuildContext {
    /// Adds what follows a variant's compiles: a node for each library. A noarch variant has none.
    pub fn add_libraries(
        &self,
        graph: &mut Graph,
        plan: &VariantPlan,
        units: &[Arc<TranslationUnit>],
        compiles: &[Node<Compiled>],
    ) -> Result<Vec<Node<Linked>>> {
        let project = &self.request.project;
        let name = &plan.identity.name;
        let Some((toolset, spec)) = self.toolsets.get(name).zip(plan.spec.as_ref()) else { return Ok(Vec::new()) };
        let expectations = expect::add(graph, project, plan, units, compiles, &self.runner.events)?;
        let mut nodes = Vec::new();
        for extension in project.targets_for(spec) {
            let module = extension.map(|extension| &extension.module);
            let all = units.iter().cloned().zip(compiles.iter().copied());
            let (units, compiles): (Vec<_>, Vec<_>) =
                all.filter(|(unit, _)| unit.arguments.extension.as_ref() == module).unzip();
            let target = LinkTarget::of(project, extension);
            let toolset = toolset.clone();
            let extension = extension.cloned();
            let inputs = (compiles, expectations.clone());
            nodes.push(graph.add(name.as_str(), LINK_SECONDS, inputs, |context, (compiles, _)| async move {
                let objects = compiles.iter().map(|compiled| compiled.object).collect();
                link_and_read(&context, &toolset, units, objects, extension, &target).await
            }));
        }
        Ok(nodes)
    }

    /// A library with the project's own that it needs. Notes the items of `[link] libraries` that it does not.
    fn shipped(&self, plan: &VariantPlan, linked: &Linked, needed: BTreeSet<String>) -> hub::Library {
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
            for component in LinkTarget::of(&self.request.project, linked.extension.as_ref()).settings.components() {
                if !component.libraries.is_empty() && !used.contains(&&component.name) {
                    note_unused(&component.name);
                }
            }
        }
        hub::Library { content: content(linked.library), bundled, needed }
    }

    /// Holds one library against the project's rules.
    fn examine(&self, plan: &VariantPlan, linked: &Linked, findings: &mut Findings) -> Result<()> {
        let request = &self.request;
        let project = &request.project;
        let name = &plan.identity.name;
        let evidence: Evidence = self.runner.cache.json(linked.evidence)?;
        findings.warnings.extend(evidence.judge(project, plan, request.is_release)?);
        if let Some(extension) = &linked.extension {
            findings.extensions.push(ExtensionFile {
                module: extension.module.clone(),
                file: python_layout::library_path(extension, &plan.identity),
                importable: evidence.check_extension(extension, name, loading(project, extension)?)?,
            });
        } else {
            evidence.check_module(&request.ops_name(plan), name, plan.identity.framework().conventions())?;
        }
        for (unit, lost) in linked.units.iter().zip(&evidence.lost) {
            let Some(finding) = lost.finding(unit) else { continue };
            if lost.may_be_narrowed_away(unit) {
                findings.warnings.push(finding);
            } else {
                findings.failures.push(finding);
            }
        }
        for (unit, images) in linked.units.iter().zip(evidence.found) {
            // Of a source in two libraries the manifest lists one copy, and each must be as planned.
            if let Some(other) = findings.images.insert(unit.path.clone(), images) {
                let architectures =
                    |found: &Found| found.images.iter().map(|image| (image.kind, image.arch)).collect::<BTreeSet<_>>();
                if architectures(&other) != architectures(&findings.images[&unit.path]) {
                    findings.failures.push(Diagnostic::new(format!(
                        "two libraries of {name} have different images of {}",
                        unit.path
                    )));
                }
            }
        }
        findings.libraries.push(self.shipped(plan, linked, evidence.imports.needed));
        Ok(())
    }

    /// Holds a variant's libraries against the plan and the project's rules, and lays out the variant.
    pub fn folder(&self, plan: &VariantPlan, linked: &[Arc<Linked>]) -> Result<Folder> {
        let request = &self.request;
        let project = &request.project;
        let mut findings = Findings::default();
        for linked in linked {
            self.examine(plan, linked, &mut findings)?;
        }
        let Findings { images, extensions, mut libraries, mut warnings, failures } = findings;
        let needed = libraries.iter().flat_map(|library| library.needed.clone()).collect();
        let toolset = self.toolsets.get(&plan.identity.name);
        let mut further_sources = BTreeMap::new();
        for file in &request.unforeseen {
            if let Some(path) = file.strip_prefix(&project.root).ok().and_then(|path| path.to_str()) {
                further_sources.insert(path.to_owned(), Digest::sha256_of_file(file)?);
            }
        }
        let variant = Variant {
            release: request.is_release,
            id: request.ops_name(plan),
            toolchain: toolset.map(|toolset| toolset.versions.clone()).unwrap_or_default(),
            min_capability: project.settings.policy.min_capability,
            extensions,
            requires: requirements(&needed, &plan.identity),
            searched_sources_hash: Some(request.searched_sources_hash).filter(|hash| *hash != request.sources_hash),
            further_sources,
            ..Variant::unbuilt(plan.identity.clone())
        };
        let variant = manifest::describe(variant, plan, &images)?;
        Error::unless_empty(ErrorKind::Failed, failures)?;
        if !request.selection.changes_images() {
            Error::unless_empty(ErrorKind::Failed, manifest::unserved(&variant, &project.settings))?;
        }
        warnings.extend(manifest::hollow_kernels(&variant));
        request.warn(warnings, &self.runner.events)?;
        match &project.python {
            Some(_) => python_layout::layout(project, request.sources_hash, variant, libraries),
            None => hub::layout(project, request.sources_hash, request.revision.as_ref(), variant, libraries.pop()),
        }
    }
}
