//! What both `wheel` and `merge` check and report.

use crate::config::Project;
use crate::error::Result;
use crate::event::{Event, Events};
use crate::package::{Distribution, Packed, WheelOptions, belonging, check_options};
use crate::plan::Identity;

/// Finds the mistakes of the options and of `pyproject.toml`, which need not wait for a build or a merge.
///
/// Returns the wheels' version, unless that is left to a wrapped project's own build.
pub(super) fn check_metadata(project: &Project, packing: &WheelOptions) -> Result<Option<String>> {
    check_options(project, packing)?;
    if project.kind.is_wrapped() {
        return Ok(packing.version.clone());
    }
    let distribution = Distribution::read(project, packing.version.as_deref())?;
    project.fail_if_strict(packing.strict, &distribution.warnings_for(packing.bundle))?;
    Ok(Some(distribution.version.to_string()))
}

pub(super) fn show_remarks(packed: &Packed, events: &Events) {
    for warning in &packed.warnings {
        events(Event::Warning(warning.clone()));
    }
    for note in &packed.notes {
        events(Event::Note(note.clone()));
    }
}

/// Names the variants that an earlier build lacks, or fails with them where warnings fail.
pub(super) fn warn_of_missing(
    project: &Project,
    missing: &[Identity],
    packing: &WheelOptions,
    events: &Events,
) -> Result<()> {
    if let Some(warning) = belonging::missing_warning(missing) {
        project.fail_if_strict(packing.strict, std::slice::from_ref(&warning))?;
        events(Event::Warning(warning));
    }
    Ok(())
}
