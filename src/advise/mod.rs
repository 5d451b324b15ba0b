//! `cukiln advise`: finds what would make a project's build quicker and its wheels smaller.
//!
//! The project is compiled in a scratch copy, as it stands. Its objects show the [`images`] and [`kernels`] that cost
//! most. [`includes`] then edits the copy, and keeps the edits that change nothing but the time.

mod baseline;
mod images;
mod includes;
mod kernels;
mod project_files;
mod workbench;

use std::sync::Arc;

pub(crate) use images::{SpareImage, WhySpare};
pub(crate) use includes::{KeptIncludes, LighterIncludes, PATCH_HEADING};
pub(crate) use kernels::{DuplicatedKernel, LargeTemplate};
use serde::Serialize;
use workbench::Workbench;

use crate::config::{Project, is_built};
use crate::engine::{Machine, Options};
use crate::error::{Diagnostic, Result};
use crate::event::{Event, Events};
use crate::plan::VariantName;
use crate::process::Processes;
use crate::util::join;
use crate::wrap::Rehearsal;

/// One thing that a project could change. Its seconds and bytes are those of one variant.
#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub(crate) enum Finding {
    Includes(LighterIncludes),
    Image(SpareImage),
    Duplicate(DuplicatedKernel),
    Template(LargeTemplate),
}

impl Finding {
    /// The seconds and the bytes that the change would save. A large template is only pointed out, and saves nothing.
    fn gain(&self) -> (f32, u64) {
        match self {
            Self::Includes(found) => (found.seconds, 0),
            Self::Image(found) => (found.seconds.unwrap_or(0.0), found.bytes),
            Self::Duplicate(found) => (0.0, found.bytes),
            Self::Template(_) => (0.0, 0),
        }
    }
}

/// All that `cukiln advise` says.
#[derive(Serialize)]
pub(crate) struct Advice {
    /// The variants that were compiled, and for which each change of includes was verified.
    pub variants: Vec<VariantName>,
    /// The largest gain in seconds comes first, and then that in bytes.
    pub advice: Vec<Finding>,
    /// The sources that include a heavy header and must go on doing so.
    pub kept: Vec<KeptIncludes>,
    /// The files that the patch changes.
    pub patched_files: Vec<String>,
    /// The changes of includes, as a unified diff.
    #[serde(skip)]
    pub patch: Vec<u8>,
}

async fn examine(bench: &Workbench<'_>) -> Result<Advice> {
    let baseline = baseline::take(bench).await?;
    let mut advice: Vec<_> = images::spare(bench, &baseline).await?.into_iter().map(Finding::Image).collect();
    let (duplicates, templates) = kernels::costliest(&baseline);
    advice.extend(duplicates.into_iter().map(Finding::Duplicate));
    advice.extend(templates.into_iter().map(Finding::Template));
    let includes::Outcome { lighter, kept, edits } = includes::search(bench, &baseline).await?;
    advice.extend(lighter.into_iter().map(Finding::Includes));
    advice.sort_by(|a, b| b.gain().0.total_cmp(&a.gain().0).then(b.gain().1.cmp(&a.gain().1)));

    let mut variants: Vec<_> = baseline.iter().map(|built| built.compile.variant.name.clone()).collect();
    variants.dedup();
    let patch = includes::patch(&bench.files, &edits)?;
    Ok(Advice { variants, advice, kept, patched_files: edits.into_keys().collect(), patch })
}

/// Names the patched files that a section for another backend lists too, such as a `.cu` file for ROCm.
fn warn_of_other_backends(project: &Project, advice: &Advice, events: &Events) {
    for section in project.all_sections() {
        let Some(backend) = section.backend.filter(|backend| !is_built(backend)) else { continue };
        let shared = join(section.src.iter().filter(|path| advice.patched_files.contains(path)), ", ");
        if !shared.is_empty() {
            let warning = Diagnostic::new(format!("the patch changes {shared}, which is also built for {backend}"));
            events(Event::Warning(
                warning.help("cukiln has not tried that build, so run it before you merge the patch"),
            ));
        }
    }
}

/// Examines a project of any kind. It changes none of the project's sources.
pub(crate) async fn advise(
    project: &Project,
    options: &Options,
    processes: &Arc<Processes>,
    events: &Events,
) -> Result<Advice> {
    if options.plain {
        let error = Diagnostic::new("`cukiln advise` times nvcc's steps, which `--plain` hides");
        return Err(error.help("leave that flag out; `--no-slice` takes no shortcut either").input());
    }
    let (rehearsal, events) = match project.kind.own_build() {
        Some(own) => {
            let events = Rehearsal::with_short_paths(own, events)?;
            (Some(Rehearsal::run(project, own, options, processes, &events).await?), events)
        }
        None => (None, events.clone()),
    };
    let machine = Machine::open(options, processes, &events)?;
    let attempt = || async {
        let bench = match &rehearsal {
            Some(rehearsal) => Workbench::of_wrapped(project, rehearsal, options, &machine).await?,
            None => Workbench::of_declared(project, options, &machine).await?,
        };
        let advice = examine(&bench).await;
        bench.undo_edits().await?;
        advice
    };
    let advice = machine.run(attempt, |_| false).await?;
    warn_of_other_backends(project, &advice, &events);
    Ok(advice)
}
