//! Holds a build that was made earlier against the project that is to name its wheels.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::Built;
use crate::capability::{Images, Toolkit};
use crate::config::Project;
use crate::digest::Digest;
use crate::error::{Diagnostic, Error, ErrorKind, Result};
use crate::manifest::{Manifest, Variant};
use crate::plan::{self, Action, Identity, Request, VariantName, VariantPlan};
use crate::util::{count, join};

/// Refuses a build of another project.
pub(super) fn check_name(project: &Project, manifest: &Manifest, build: &Path) -> Result<()> {
    // Only its build knows the name of a wrapped project.
    let is_wrapped = manifest.variants.iter().all(|variant| variant.wrapped.is_some());
    if is_wrapped == project.kind.is_wrapped() && (is_wrapped || manifest.name == project.general.name) {
        return Ok(());
    }
    let message = format!("`{}` is a build of `{}`, not of `{}`", build.display(), manifest.name, project.general.name);
    Err(Diagnostic::new(message).help("name the project that it was built from").input())
}

/// Refuses variants that were built from other sources than the project has now.
///
/// `searched_hash` is the hash of those sources, as far as they are found without compiling.
pub(crate) fn check_sources(
    project: &Project,
    searched_hash: Digest,
    built: &Built,
    variants: &[VariantName],
) -> Result<()> {
    let mut stale = Vec::new();
    for name in variants {
        let manifest = Manifest::read(&built.folder_of(name))?;
        check_name(project, &manifest, &built.given)?;
        let mut hashes = manifest.variants.iter().map(|variant| variant.searched_sources_hash);
        let mut further = manifest.variants.iter().flat_map(|variant| &variant.further_sources);
        // A manifest may come from anywhere, and a device that it names would be read without end.
        let is_unchanged =
            |file: &Path, hash: &Digest| file.is_file() && Digest::sha256_of_file(file).ok() == Some(*hash);
        if hashes.any(|hash| hash.unwrap_or(manifest.sources_hash) != searched_hash)
            || !further.all(|(path, hash)| is_unchanged(&project.root.join(path), hash))
        {
            stale.push(name);
        }
    }
    if stale.is_empty() {
        return Ok(());
    }
    let message = format!(
        "`{}` was built from different sources than those in `{}`: {}",
        built.given.display(),
        project.root.display(),
        join(stale, ", ")
    );
    Err(Diagnostic::new(message).help("build again, or check out the commit that it was built from").failed())
}

/// The toolkit that built a variant: the table's, corrected by what the build shows that the real nvcc offered.
fn toolkit_of(variant: &Variant) -> Option<Toolkit> {
    let mut toolkit = Toolkit::from_table(variant.identity.cuda?);
    for note in variant.sections.iter().flat_map(|section| &section.notes) {
        let spelled = note.capability.spelled_for(toolkit.version);
        if note.action == Action::Dropped && note.reason == toolkit.not_offered() {
            toolkit.capabilities.remove(&spelled);
        }
    }
    toolkit.capabilities.extend(variant.shipped().iter().map(|(_, capability)| capability));
    Some(toolkit)
}

/// The first thing in which a variant differs from its plan.
fn difference(variant: &Variant, plan: &VariantPlan) -> Option<String> {
    let (built, planned) = (&variant.identity, &plan.identity);
    if let Some((built, planned)) = built.torch.zip(planned.torch).filter(|(built, planned)| built != planned) {
        return Some(format!("it was built with torch {built}, and the plan has {planned}"));
    }
    if let Some((wrapped, section)) = variant.wrapped.as_ref().zip(plan.sections.first()) {
        let (built, planned) = (&wrapped.asked, &section.images);
        return (built != planned).then(|| format!("it was built for {built}, and the plan has {planned}"));
    }
    let built: BTreeMap<_, _> = variant.sources().map(|source| (source.path.as_str(), &source.shipped)).collect();
    let planned = plan.sections.iter().flat_map(|section| &section.sources);
    let planned: BTreeMap<_, _> = planned.map(|source| (&*source.path, &*source.images)).collect();
    let path = built.keys().chain(planned.keys()).find(|path| built.get(*path) != planned.get(*path))?;
    let none = Images::default();
    let [built, planned] = [&built, &planned].map(|images| images.get(path).copied().unwrap_or(&none));
    Some(format!("{path} was built for {built}, and the plan has {planned}"))
}

/// Refuses the releases among some variants that today's plan would build otherwise, or not at all.
///
/// A variant that the plan lacks passes if one of the request's globs asks for it.
pub(crate) fn check_plan(project: &Project, request: &Request, built: &Built, variants: &[VariantName]) -> Result<()> {
    let selected = plan::select(project, &Request::default())?;
    let mut mistakes = Vec::new();
    for name in variants {
        let manifest = Manifest::read(&built.folder_of(name))?;
        let Some(variant) = manifest.variants.first().filter(|variant| variant.release) else { continue };
        let place = built.given.display();
        let Some(own) = selected.variants.iter().find(|planned| planned.identity.name == *name) else {
            if request.variants.is_empty() {
                let help = "delete it and build again, or ask for it with `--variant GLOB` or `--variants SET`";
                mistakes.push(Diagnostic::new(format!("`{place}` has {name}, which the project does not")).help(help));
            }
            continue;
        };
        let toolkits = BTreeMap::from_iter(toolkit_of(variant).map(|toolkit| (name.clone(), toolkit)));
        let alone = plan::Plan { variants: vec![own.clone()], ..plan::Plan::empty() };
        let resolved = plan::resolve_selected(project, &Request::default(), &toolkits, alone)?;
        if let Some(why) = resolved.variants.iter().find_map(|planned| difference(variant, planned)) {
            let help = "build again, or name the set that it was built from with `--variants`";
            mistakes.push(Diagnostic::new(format!("{name} in `{place}` is out of date: {why}")).help(help));
        }
    }
    Error::unless_empty(ErrorKind::Failed, mistakes)
}

/// The project's variants that the request's globs match and that are not among `built`.
pub(crate) fn missing_variants(project: &Project, request: &Request, built: &[VariantName]) -> Result<Vec<Identity>> {
    let planned = plan::select(project, &Request::default())?.variants;
    let mut missing: Vec<_> = planned.into_iter().map(|variant| variant.identity).collect();
    missing.retain(|identity| !built.contains(&identity.name));
    // A glob may match only what is built, as when that came from another variant set.
    let all = missing.iter().map(|identity| &identity.name).chain(built).cloned().collect();
    let asked_for: BTreeSet<_> = request.pick(all)?.into_iter().collect();
    missing.retain(|identity| asked_for.contains(&identity.name));
    Ok(missing)
}

/// The warning that names them, if there are any.
pub(crate) fn missing_warning(missing: &[Identity]) -> Option<Diagnostic> {
    if missing.is_empty() {
        return None;
    }
    let names = join(missing.iter().map(|identity| format!("  {}", identity.name)), "\n");
    let warning = Diagnostic::new(format!("the build lacks {} of the project", count(missing.len(), "variant")));
    Some(warning.detail(names).help("build them too, or say which you mean with `--variant GLOB` or `--variants SET`"))
}
