//! `cukiln sdist`.

use std::path::{Path, PathBuf};

use crate::config::Project;
use crate::error::Result;
use crate::event::{Event, Events};
use crate::package::builder::Builder;
use crate::{package, sources};

/// Writes a project's source archive into a folder, and gives its path.
pub(crate) fn write_sdist(
    project: &Project,
    builder: Option<&Builder>,
    out: &Path,
    events: &Events,
) -> Result<PathBuf> {
    project.refuse_if_wrapped("`sdist`", "its own backend writes that, as with `python -m build --sdist`")?;
    let archive = package::sdist::write(project, sources::files_to_archive(project, events)?, builder, out)?;
    for warning in archive.warnings {
        events(Event::Warning(warning));
    }
    for note in archive.notes {
        events(Event::Note(note));
    }
    Ok(archive.path)
}
