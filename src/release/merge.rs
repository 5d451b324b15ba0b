//! `cukiln merge`: joins the builds of several jobs, and packs them if that is asked for.

use std::path::Path;

use super::checks::{check_metadata, show_remarks, warn_of_missing};
use crate::config::Project;
use crate::error::Result;
use crate::event::Events;
use crate::package::{self, Built, Packed, WheelOptions, belonging};
use crate::plan::{Request, VariantName};
use crate::sources;

/// Refuses jobs of other sources than the project's, and names the variants that neither they nor `out` have.
fn check_jobs(
    project: &Project,
    jobs: &[Built],
    out: &Path,
    request: &Request,
    packing: &WheelOptions,
    events: &Events,
) -> Result<()> {
    let searched_hash = sources::searched_sources_hash(project)?;
    let mut present = Vec::new();
    for job in jobs {
        belonging::check_sources(project, searched_hash, job, &job.variants)?;
        belonging::check_plan(project, request, job, &job.variants)?;
        present.extend(job.variants.clone());
    }
    // A merge keeps what an earlier one brought from the same sources.
    if let Ok(earlier) = Built::open(out)
        && belonging::check_sources(project, searched_hash, &earlier, &earlier.variants).is_ok()
    {
        present.extend(earlier.variants);
    }
    warn_of_missing(project, &belonging::missing_variants(project, request, &present)?, packing, events)
}

/// Joins builds into the folder `out`, and gives all variants that are then there.
pub(crate) fn merge(jobs: &[Built], out: &Path, packing: &WheelOptions) -> Result<Vec<VariantName>> {
    let manifest = package::merge_built(jobs, out, packing.allow_non_release)?;
    Ok(manifest.variants.into_iter().map(|variant| variant.identity.name).collect())
}

/// Like [`merge`], for builds of `project`, whose requested variants are then packed into `dist`.
pub(crate) fn merge_and_pack(
    project: &Project,
    jobs: &[Built],
    out: &Path,
    dist: &Path,
    request: &Request,
    packing: &WheelOptions,
    events: &Events,
) -> Result<(Vec<VariantName>, Packed)> {
    project.check_output_folder(out)?;
    check_metadata(project, packing)?;
    check_jobs(project, jobs, out, request, packing, events)?;
    let variants = merge(jobs, out, packing)?;
    // The output folder may hold variants from an earlier merge.
    let picked = request.pick(variants.clone())?;
    belonging::check_plan(project, request, &Built::open(out)?, &picked)?;
    let packed = package::pack(project, out, &picked, dist, packing)?;
    show_remarks(&packed, events);
    Ok((variants, packed))
}
