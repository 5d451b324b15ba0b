//! `cukiln wheel`, `sdist`, `merge`, `nix` and `report`.

use std::path::{Path, PathBuf};

use serde_json::json;
use tempfile::TempDir;

use super::terminal::{print, table};
use super::{Context, args};
use crate::config::Project;
use crate::engine::{self, Options};
use crate::error::Result;
use crate::event::Event;
use crate::manifest::Manifest;
use crate::package::builder::Builder;
use crate::package::{self, Built, Distribution, Packed, WheelOptions, belonging, report};
use crate::plan::{Identity, Request, VariantName};
use crate::util::{bytes, count, join, rewrite};
use crate::{nix, sources};

fn wheel_options(packing: args::Packing, strict: bool) -> WheelOptions {
    WheelOptions {
        bundle: packing.bundle,
        index: packing.index,
        index_out: packing.index_out,
        version: packing.version,
        allow_non_release: packing.allow_non_release,
        strict,
    }
}

/// Finds the mistakes of `pyproject.toml`, which need not wait for a build or a merge. Returns the wheels' version.
fn check_metadata(project: &Project, packing: &WheelOptions) -> Result<String> {
    let distribution = Distribution::read(project, packing.version.as_deref())?;
    packing.fail_if_strict(project, &distribution.warnings)?;
    Ok(distribution.version.to_string())
}

fn show_remarks(packed: &Packed, context: &Context) {
    for warning in &packed.warnings {
        (context.events)(Event::Warning(warning.clone()));
    }
    for note in &packed.notes {
        (context.events)(Event::Note(note.clone()));
    }
}

fn packed_text(packed: &Packed) -> String {
    let wheels = packed.wheels.iter().map(|wheel| format!("{:>11}  {}\n", bytes(wheel.bytes), wheel.path.display()));
    wheels.chain(packed.indexes.iter().map(|folder| format!("{:>11}  {}\n", "index", folder.display()))).collect()
}

/// Names the variants that an earlier build lacks, or fails with them where warnings fail.
fn warn_of_missing(project: &Project, missing: &[Identity], packing: &WheelOptions, context: &Context) -> Result<()> {
    if let Some(warning) = belonging::missing_warning(missing) {
        packing.fail_if_strict(project, std::slice::from_ref(&warning))?;
        (context.events)(Event::Warning(warning));
    }
    Ok(())
}

/// The variants that `--from` packs, once they are known to be the project's.
fn variants_from(
    project: &Project,
    built: &Built,
    request: &Request,
    packing: &WheelOptions,
    context: &Context,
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
    warn_of_missing(project, &missing, packing, context)?;
    if !elsewhere.is_empty() {
        let names = join(elsewhere.iter().map(|identity| &identity.name), ", ");
        (context.events)(Event::Note(format!(
            "the build has no variant of another system, so these get no wheel: {names}"
        )));
    }
    Ok(variants)
}

/// A folder to build in, if the project's own cannot be written.
fn scratch_folder(project: &Project) -> Result<Option<TempDir>> {
    let build = project.root.join("build");
    let nearest = if build.exists() { &build } else { &project.root };
    if rustix::fs::access(nearest, rustix::fs::Access::WRITE_OK).is_ok() {
        return Ok(None);
    }
    Ok(Some(tempfile::Builder::new().prefix("cukiln-build").tempdir()?))
}

pub(super) async fn wheel(arguments: args::Wheel, context: &Context) -> Result<()> {
    let project = arguments.matrix.project()?;
    let mut packing = wheel_options(arguments.packing, arguments.matrix.strict);
    // The version is that of the sources as the build finds them. A commit or a new pin meanwhile must not change it.
    packing.version = Some(check_metadata(&project, &packing)?);
    if !packing.allow_non_release && (arguments.matrix.arch.is_some() || !arguments.matrix.gpu.is_empty()) {
        return Err(package::not_a_release(&"a build with `--gpu` or `--arch`"));
    }
    let out = arguments.out.unwrap_or(arguments.matrix.dir.join("dist"));
    project.check_output_folder(&out)?;
    let from = arguments.from.as_deref().map(Built::open).transpose()?;
    let mut scratch = None;
    let (folder, variants) = match &from {
        Some(built) => {
            (built.folder.clone(), variants_from(&project, built, &arguments.matrix.request(), &packing, context)?)
        }
        None => {
            scratch = scratch_folder(&project)?;
            let out = scratch.as_ref().map(|folder| folder.path().to_owned());
            let options = Options { out, ..super::build::options(&arguments.matrix, &arguments.work, context)? };
            let summary = engine::build(project.clone(), &options, &context.processes, &context.events).await?;
            for skipped in &summary.skipped {
                (context.events)(Event::Note(format!("{} is not built: {}", skipped.name, skipped.reason)));
            }
            (summary.out, summary.built)
        }
    };
    let packed = package::pack(&project, &folder, &variants, &out, &packing)?;
    drop(scratch);
    show_remarks(&packed, context);
    context.report(&packed, || packed_text(&packed))
}

/// Writes a project's source archive into a folder, and gives its path.
pub(super) fn write_sdist(
    project: &Project,
    builder: Option<&Builder>,
    out: &Path,
    context: &Context,
) -> Result<PathBuf> {
    let archive = package::sdist::write(project, sources::files_to_archive(project, &context.events)?, builder, out)?;
    for warning in archive.warnings {
        (context.events)(Event::Warning(warning));
    }
    for note in archive.notes {
        (context.events)(Event::Note(note));
    }
    Ok(archive.path)
}

pub(super) fn sdist(arguments: args::Sdist, context: &Context) -> Result<()> {
    let out = arguments.out.unwrap_or(arguments.dir.join("dist"));
    let path = write_sdist(&Project::load(&arguments.dir, None)?, arguments.builder.parse()?.as_ref(), &out, context)?;
    context.report(&json!({"path": path.to_string_lossy()}), || format!("{}\n", path.display()))
}

/// Refuses jobs of other sources than the project's, and names the variants that neither they nor `out` have.
fn check_jobs(
    project: &Project,
    jobs: &[Built],
    out: &Path,
    request: &Request,
    packing: &WheelOptions,
    context: &Context,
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
    warn_of_missing(project, &belonging::missing_variants(project, request, &present)?, packing, context)
}

pub(super) fn merge(arguments: args::Merge, context: &Context) -> Result<()> {
    let packing = wheel_options(arguments.packing, arguments.strict);
    let request = Request { variants: arguments.variant, ..Request::default() };
    let jobs = arguments.folders.iter().map(|path| Built::open(path)).collect::<Result<Vec<_>>>()?;
    let wants_wheels = packing.bundle || packing.index;
    let project =
        if wants_wheels { Some(Project::load(&arguments.project, arguments.variants.as_deref())?) } else { None };
    if let Some(project) = &project {
        project.check_output_folder(&arguments.out)?;
        check_metadata(project, &packing)?;
        check_jobs(project, &jobs, &arguments.out, &request, &packing, context)?;
    }
    let manifest = package::merge_built(&jobs, &arguments.out, packing.allow_non_release)?;
    let variants: Vec<_> = manifest.variants.into_iter().map(|variant| variant.identity.name).collect();
    let dist = arguments.dist.unwrap_or(arguments.project.join("dist"));
    let packed = match project {
        Some(project) => {
            // The output folder may hold variants from an earlier merge.
            let picked = request.pick(variants.clone())?;
            belonging::check_plan(&project, &request, &Built::open(&arguments.out)?, &picked)?;
            package::pack(&project, &arguments.out, &picked, &dist, &packing)?
        }
        None => Packed::default(),
    };
    show_remarks(&packed, context);
    let text = || {
        let folders = variants.iter().map(|name| arguments.out.join(name.as_str()).display().to_string());
        format!("{}\n{}", join(folders, "\n"), packed_text(&packed))
    };
    context.report(&json!({"variants": variants, "wheels": packed.wheels, "indexes": packed.indexes}), text)
}

pub(super) async fn nix(arguments: args::Nix, context: &Context) -> Result<()> {
    let options =
        Options { request: arguments.matrix.request(), access: arguments.matrix.access(), ..Options::default() };
    let project = arguments.matrix.project()?;
    let paths = nix::write_nix(project, &options, &arguments.out, &context.processes, &context.events).await?;
    context.report(&paths, || {
        let rows: Vec<_> = paths.attributes.keys().map(|name| vec![name.clone()]).collect();
        let attributes = table(2, &rows);
        format!(
            "Wrote {} with these attributes:\n{attributes}Build them with `nix-build {} -A all`.\n",
            count(paths.derivations.len(), "derivation"),
            arguments.out.display()
        )
    })
}

pub(super) fn report(arguments: args::Report, context: &Context) -> Result<()> {
    let manifest = Manifest::read(&arguments.path)?;
    if arguments.path.is_dir() {
        manifest.check_files(&arguments.path)?;
    }
    let text = if arguments.markdown { report::markdown(&manifest)? } else { report::html(&manifest)? };
    match arguments.out {
        Some(out) => {
            // /dev/stdout may be a link to a file that the shell holds open, which must not be replaced.
            if out.is_symlink() {
                fs_err::write(&out, text)?
            } else {
                rewrite(&out, text)?
            }
            context.report(&json!({"file": out.to_string_lossy()}), || format!("{}\n", out.display()))
        }
        None if context.json => context.report(&json!({"markdown": text}), String::new),
        None => print(&text),
    }
}
