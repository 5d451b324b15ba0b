//! `build --check`: two cold builds in different folders must give the same bytes.

use std::path::Path;
use std::sync::Arc;

use super::build::build;
use super::{Options, Summary};
use crate::config::Project;
use crate::error::{Diagnostic, Result};
use crate::event::{Event, Events};
use crate::fatbin::{Depth, read_path};
use crate::manifest::{Manifest, Variant};
use crate::process::Processes;
use crate::run::{DiskStore, RemoteOptions};
use crate::util::{at_path, join};

/// A variant as one of the two builds made it.
struct Built<'a> {
    variant: &'a Variant,
    /// That build's output folder.
    out: &'a Path,
}

/// A line for each image that differs between the two builds' libraries.
fn library_differences(first: &Built, second: &Built, library: &str) -> Result<Vec<String>> {
    let name = first.variant.identity.name.as_str();
    let old_modules = read_path(&first.out.join(name).join(library), Depth::Kernels)?;
    let new_modules = read_path(&second.out.join(name).join(library), Depth::Kernels)?;
    let mut lines = Vec::new();
    for (index, (old, new)) in old_modules.iter().zip(&new_modules).enumerate() {
        let source = first.variant.sources().find(|source| {
            old.images
                .iter()
                .all(|image| source.images.iter().any(|own| own.arch == image.arch && own.code == image.code))
        });
        let source = source.map_or(format!("module {index}"), |source| source.path.clone());
        for (old_image, new_image) in old.images.iter().zip(&new.images) {
            if old_image.stored != new_image.stored {
                lines.push(format!("  {} {} of {source}", old_image.kind, old_image.arch));
            }
        }
    }
    if lines.is_empty() {
        lines.push("  its host code; the images are equal".to_owned());
    }
    Ok(lines)
}

/// The files that differ, and for the library, which of its images.
fn differences(first: &Built, second: &Built) -> Result<Vec<String>> {
    let name = first.variant.identity.name.as_str();
    let mut lines = Vec::new();
    for (file, hash) in &first.variant.files {
        if second.variant.files.get(file) == Some(hash) {
            continue;
        }
        lines.push(format!("{name}/{file}"));
        if first.variant.libraries().contains(file) {
            lines.extend(library_differences(first, second, file)?);
        }
    }
    Ok(lines)
}

/// Makes a new folder with a symbolic link to each entry of `from`, but for the work folder and the generated files.
/// The second build makes those anew, so the folders that hold them are real ones. Their paths start at `from`.
fn link_project(from: &Path, folder: &Path, generated: &[&Path]) -> Result<()> {
    fs_err::create_dir(folder)?;
    for entry in fs_err::read_dir(from)?.flatten().filter(|entry| entry.file_name() != ".cukiln") {
        let place = folder.join(entry.file_name());
        let below: Vec<_> = generated.iter().filter_map(|path| path.strip_prefix(entry.file_name()).ok()).collect();
        if below.is_empty() {
            fs_err::os::unix::fs::symlink(entry.path(), place)?;
        } else if entry.path().is_dir() {
            link_project(&entry.path(), &place, &below)?;
        }
    }
    Ok(())
}

/// Builds into the output folder from an empty cache, and again from another folder.
pub async fn build_twice(
    project: Project,
    options: &Options,
    processes: &Arc<Processes>,
    events: &Events,
) -> Result<Summary> {
    if options.remote.is_used() {
        events(Event::Note("`--check` builds from cold, and so uses no remote cache or executor".to_owned()));
    }
    let options = &Options { remote: RemoteOptions::default(), ..options.clone() };
    // Held open, so that no other build clears the scratch folder meanwhile.
    let cache = DiskStore::at(&DiskStore::default_root())?;
    fs_err::create_dir_all(cache.scratch())?;
    let work = tempfile::tempdir_in(cache.scratch()).map_err(at_path(&cache.scratch()))?;
    let first = Options { cache: Some(work.path().join("first")), ..options.clone() };
    let mut summary = build(project.clone(), &first, processes, events).await?;
    if summary.error.is_some() {
        return Ok(summary);
    }
    let Some(manifest) = &summary.manifest else { return Ok(summary) };

    events(Event::Status("Building again in another folder".to_owned()));
    let elsewhere = work.path().join("elsewhere");
    link_project(&project.root, &elsewhere, &Vec::from_iter(project.generated_files().into_iter().map(Path::new)))?;
    let out = work.path().join("out");
    let second = Options {
        cache: Some(work.path().join("second")),
        out: Some(out.clone()),
        keep_going: false,
        editable: false,
        ..options.clone()
    };
    let again = build(Project { root: elsewhere, ..project }, &second, processes, events).await?;
    let mut lines = Vec::new();
    for second in &Manifest::read(&out)?.variants {
        for first in manifest.variants.iter().filter(|first| first.identity.name == second.identity.name) {
            let first = Built { variant: first, out: &summary.out };
            let second = Built { variant: second, out: &out };
            lines.extend(differences(&first, &second)?);
        }
    }
    summary.steps = again.steps;
    if lines.is_empty() {
        events(Event::Status("Both builds gave the same bytes".to_owned()));
    } else {
        let help = "look for a flag, a macro or a compiler wrapper that records the time or the folder; a `--plain` build may record both";
        let error = Diagnostic::new("two cold builds gave different bytes").detail(join(lines, "\n"));
        summary.error = Some(error.help(help).failed());
    }
    Ok(summary)
}
