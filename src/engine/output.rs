//! The end of any build, with or without Nix: its variants go into the output folder.

use std::path::Path;

use super::planned::PlannedBuild;
use crate::error::{Diagnostic, Result};
use crate::event::{Event, Events};
use crate::manifest::Manifest;
use crate::package::{OutputFolder, VariantFolder, card};
use crate::util::join;

/// Puts variants into the output folder, and returns its manifest. With none, the folder is left as it is.
pub(crate) fn write_output(
    planned: &PlannedBuild,
    out: &Path,
    folders: Vec<VariantFolder>,
    events: &Events,
) -> Result<Option<Manifest>> {
    if folders.is_empty() {
        return Ok(None);
    }
    let warn = |message: String, help: &str| events(Event::Warning(Diagnostic::new(message).help(help)));
    let mut output = OutputFolder::open(out)?;
    for folder in folders {
        let place = out.join(folder.variant().identity.name.as_str());
        if !folder.manifest.release && Manifest::read(&place).is_ok_and(|earlier| earlier.release) {
            let note =
                "was a release, and now holds this build; build it again before you publish, or use another `--out`";
            events(Event::Note(format!("`{}` {note}", place.display())));
        }
        let kept = output.stage(folder)?;
        if !kept.is_empty() {
            let message = format!("`{}` holds files that cukiln did not write: {}", place.display(), kept.join(", "));
            warn(message, "they were kept, but the loader's digest check refuses them");
        }
    }
    // The package's files were hashed earlier and have just been read again, so they must not have changed. Each
    // compile checks its own inputs.
    let project = &planned.project;
    planned.stamps.check(project.contents.files.values().map(|path| project.root.join(path)))?;
    if planned.card.is_some() && card::is_foreign(out) {
        let message = format!("`{}` exists, and cukiln did not write it as it is now", out.join(card::FILE).display());
        warn(message, "it was kept in place of the project's card; delete it, or choose another `--out`");
    }
    card::write(out, planned.card.as_deref())?;
    // The Hub's tools publish every variant that they find here.
    if planned.is_release && planned.selection.variants.is_empty() {
        for name in output.remove_non_releases()? {
            events(Event::Note(format!("removed {name} from `{}`, since it is no release", out.display())));
        }
    }
    let (manifest, older) = output.commit(&planned.project.general.name, planned.sources_hash)?;
    // Each edit makes the other variants older, which only matters to a build that may be published.
    if !older.is_empty() && planned.is_release {
        let older = join(older, ", ");
        let message = format!(
            "`{}` also holds older variants, built from other sources or since changed: {older}",
            out.display()
        );
        warn(message, "the manifest leaves them out; build them again, or delete them");
    }
    Ok(Some(manifest))
}
