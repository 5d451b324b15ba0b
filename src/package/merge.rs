//! Joins the output folders of several jobs into one.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::Output;
use super::hub::{Folder, GUARD};
use crate::error::{Diagnostic, Result};
use crate::manifest::Manifest;

/// The variant folders of a build folder, or the folder itself if it is one.
fn variant_folders(build: &Path) -> Result<Vec<PathBuf>> {
    if build.join(GUARD).is_file() {
        return Ok(vec![build.to_owned()]);
    }
    Ok(Manifest::read(build)?.variants.iter().map(|variant| build.join(variant.identity.name.as_str())).collect())
}

/// Copies the variants of `builds` into `out` and returns its manifest. Builds of different sources are refused.
pub fn merge(builds: &[PathBuf], out: &Path, allow_non_release: bool) -> Result<Manifest> {
    let mut folders = BTreeMap::<_, (PathBuf, Folder)>::new();
    for path in builds.iter().map(|build| variant_folders(build)).collect::<Result<Vec<_>>>()?.concat() {
        let folder = Folder::read(&path)?;
        let name = folder.variant().identity.name.clone();
        let conflict = |other: &Path, what: &str, help: &str| {
            Diagnostic::new(format!("`{}` and `{}` {what}", other.display(), path.display())).help(help).failed()
        };
        if let Some((other, _)) =
            folders.values().find(|(_, other)| other.manifest.sources_hash != folder.manifest.sources_hash)
        {
            return Err(conflict(other, "were built from different sources", "build every variant from one commit"));
        }
        if let Some((other, _)) = folders.get(&name).filter(|(_, other)| other.manifest != folder.manifest) {
            return Err(conflict(other, "are different builds of one variant", "leave one of them out"));
        }
        if !folder.manifest.release && !allow_non_release {
            return Err(super::not_a_release(&name));
        }
        folders.insert(name, (path, folder));
    }
    let first = folders.values().next().map(|(_, folder)| (folder.manifest.name.clone(), folder.manifest.sources_hash));
    let (name, sources_hash) = first.ok_or_else(|| {
        Diagnostic::new("these folders hold no variant").help("name folders that `cukiln build` wrote").input()
    })?;
    let mut output = Output::open(out)?;
    folders.into_values().try_for_each(|(_, folder)| output.stage(folder).map(drop))?;
    Ok(output.commit(&name, sources_hash)?.0)
}
