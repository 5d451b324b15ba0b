//! `cukiln wheel`: from a project to its wheels.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::build::{build, scratch_folder};
use super::checks::{check_metadata, show_remarks, warn_of_missing};
use crate::config::Project;
use crate::engine::Options;
use crate::error::Result;
use crate::event::{Event, Events};
use crate::manifest::Manifest;
use crate::package::{self, Built, Packed, WheelOptions, belonging};
use crate::plan::{Request, VariantName};
use crate::process::Processes;
use crate::sources;
use crate::util::join;

/// Where the variants come from that are to be packed.
pub(crate) enum WheelSource {
    NewBuild(Box<Options>),
    /// A build folder, a manifest or a wheel, and which of its variants are wanted.
    EarlierBuild(PathBuf, Request),
}

/// The variants that `--from` packs, once they are known to be the project's.
fn variants_from(
    project: &Project,
    built: &Built,
    request: &Request,
    packing: &WheelOptions,
    events: &Events,
) -> Result<Vec<VariantName>> {
    let variants = request.pick(built.variants.clone())?;
    belonging::check_sources(project, sources::searched_sources_hash(project)?, built, &variants)?;
    belonging::check_plan(project, request, built, &variants)?;
    let mut systems = Vec::new();
    for name in &variants {
        let manifest = Manifest::read(&built.folder_of(name))?;
        systems.extend(manifest.variants.iter().map(|variant| variant.identity.system));
    }
    // One machine builds for one system, whose wheels are whole without the others'.
    let all_missing = belonging::missing_variants(project, request, &built.variants)?;
    let (missing, elsewhere): (Vec<_>, Vec<_>) =
        all_missing.into_iter().partition(|identity| systems.contains(&identity.system));
    warn_of_missing(project, &missing, packing, events)?;
    if !elsewhere.is_empty() {
        let names = join(elsewhere.iter().map(|identity| &identity.name), ", ");
        events(Event::Note(format!("the build has no variant of another system, so these get no wheel: {names}")));
    }
    Ok(variants)
}

/// Packs a project's variants into `out`, after building them unless an earlier build is named.
pub(crate) async fn make_wheels(
    project: &Project,
    source: WheelSource,
    out: &Path,
    mut packing: WheelOptions,
    processes: &Arc<Processes>,
    events: &Events,
) -> Result<Packed> {
    // The version is that of the sources as the build finds them. A commit or a new pin meanwhile must not change it.
    packing.version = check_metadata(project, &packing)?;
    let request = match &source {
        WheelSource::NewBuild(options) => &options.request,
        WheelSource::EarlierBuild(_, request) => request,
    };
    if !packing.allow_non_release && request.changes_images() {
        return Err(package::not_a_release(&"a build with `--gpu` or `--arch`"));
    }
    project.check_output_folder(out)?;

    let packed = match source {
        WheelSource::NewBuild(options) => {
            let scratch = scratch_folder(project)?;
            let options = Options { out: scratch.as_ref().map(|folder| folder.path().to_owned()), ..*options };
            let summary = build(project, &options, processes, events).await?;
            for skipped in &summary.skipped {
                events(Event::Note(format!("{} is not built: {}", skipped.name, skipped.reason)));
            }
            package::pack(project, &summary.out, &summary.built, out, &packing)?
        }
        WheelSource::EarlierBuild(path, request) => {
            let built = Built::open(&path)?;
            let variants = variants_from(project, &built, &request, &packing, events)?;
            package::pack(project, &built.folder, &variants, out, &packing)?
        }
    };
    show_remarks(&packed, events);
    Ok(packed)
}
