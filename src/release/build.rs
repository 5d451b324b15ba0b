//! Builds a project of any kind.

use std::sync::Arc;

use tempfile::TempDir;

use crate::config::Project;
use crate::engine::{self, Options, Summary};
use crate::error::Result;
use crate::event::{Event, Events};
use crate::process::Processes;
use crate::wrap;

/// Has cukiln build a declared project, and a wrapped one build itself.
pub(crate) async fn build(
    project: &Project,
    options: &Options,
    processes: &Arc<Processes>,
    events: &Events,
) -> Result<Summary> {
    let summary = match project.kind.own_build() {
        Some(own) => wrap::build(project, own, options, processes, events).await?,
        None => engine::build(project.clone(), options, processes, events).await?,
    };
    if summary.seconds_in_heavy_headers > summary.seconds_compiling / 2.0 {
        let note =
            "most of this build went to parsing sources with heavy torch headers; `cukiln advise` tries lighter ones";
        events(Event::Note(note.to_owned()));
    }
    Ok(summary)
}

/// A folder to build in, if the project's own cannot be written or is to stay as it is.
pub(crate) fn scratch_folder(project: &Project) -> Result<Option<TempDir>> {
    let build = project.root.join("build");
    let nearest = if build.exists() { &build } else { &project.root };
    if !project.kind.is_wrapped() && rustix::fs::access(nearest, rustix::fs::Access::WRITE_OK).is_ok() {
        return Ok(None);
    }
    Ok(Some(tempfile::Builder::new().prefix("cukiln-build").tempdir()?))
}
