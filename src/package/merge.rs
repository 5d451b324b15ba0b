//! Joins the output folders of several jobs into one.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::variant_folder::VariantFolder;
use super::{Built, OutputFolder, card};
use crate::error::{Diagnostic, Result};
use crate::manifest::Manifest;

/// A variant's folder, and the build that has it.
struct Input<'a> {
    path: &'a Path,
    folder: VariantFolder,
}

/// Copies the variants of `builds` into `out` and returns its manifest. Builds of different sources are refused.
///
/// Each build is a folder, the manifest in one, or a wheel.
pub fn merge(builds: &[PathBuf], out: &Path, allow_non_release: bool) -> Result<Manifest> {
    let builds = builds.iter().map(|path| Built::open(path)).collect::<Result<Vec<_>>>()?;
    merge_built(&builds, out, allow_non_release)
}

/// [`merge`] for builds that are already open.
pub(crate) fn merge_built(builds: &[Built], out: &Path, allow_non_release: bool) -> Result<Manifest> {
    let mut found = Vec::new();
    for build in builds {
        for name in &build.variants {
            found.push(Input { path: &build.given, folder: VariantFolder::read(&build.folder_of(name))? });
        }
    }
    let mut inputs = BTreeMap::<_, Input>::new();
    for Input { path, folder } in found {
        let name = folder.variant().identity.name.clone();
        let conflict = |other: &Input, what: &str, help: &str| {
            Diagnostic::new(format!("`{}` and `{}` {what}", other.path.display(), path.display())).help(help).failed()
        };
        let sources_hash = folder.manifest.sources_hash;
        if let Some(other) = inputs.values().find(|other| other.folder.manifest.sources_hash != sources_hash) {
            return Err(conflict(other, "were built from different sources", "build every variant from one commit"));
        }
        if let Some(other) = inputs.get(&name)
            && other.folder.manifest != folder.manifest
        {
            return Err(conflict(other, "are different builds of one variant", "leave one of them out"));
        }
        if !folder.manifest.release && !allow_non_release {
            return Err(super::not_a_release(&name));
        }
        inputs.insert(name, Input { path, folder });
    }
    let Some(first) = inputs.values().next() else {
        return Err(Diagnostic::new("these folders hold no variant")
            .help("name folders that `cukiln build` wrote")
            .input());
    };
    let name = first.folder.manifest.name.clone();
    let sources_hash = first.folder.manifest.sources_hash;
    let mut output = OutputFolder::open(out)?;
    for input in inputs.into_values() {
        output.stage(input.folder)?;
    }
    for build in builds {
        if let Some(card) = card::read(&build.folder) {
            card::write(out, Some(&card))?;
        }
    }
    let (manifest, _older) = output.commit(&name, sources_hash)?;
    Ok(manifest)
}
