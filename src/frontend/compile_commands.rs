//! `compile_commands.json`, so that clangd works in the project.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::json;

use super::clang::clang_command;
use super::source::ProjectSource;
use crate::config::Project;
use crate::error::Result;
use crate::event::{Event, Events};
use crate::nvcc::GENERATED;
use crate::util::{join, write_if_changed};
use crate::written::{COMPILE_COMMANDS, Owner, Written, work_folder};

/// Writes a command for each file: that of this system's variant with the newest toolkit.
fn write(project: &Project, variants: &[Vec<Arc<ProjectSource>>], events: &Events) -> Result<()> {
    let mut variants: Vec<_> = variants.iter().collect();
    variants.sort_by_key(|sources| {
        let toolset = &sources.first()?.toolset;
        Some((!toolset.platform.is_cross(), toolset.compilers.cuda.as_ref().map(|cuda| cuda.toolkit.version)))
    });
    let by_file: BTreeMap<_, _> = variants.into_iter().flatten().map(|source| (&source.spec.path, source)).collect();
    let Some(any) = by_file.values().next() else { return Ok(()) };

    // Steps get these headers as inputs. The editor needs them as files.
    work_folder(&project.root)?;
    for (name, text) in &any.settings().generated_headers {
        write_if_changed(&project.root.join(GENERATED).join(name), text)?;
    }

    let directory = project.root.to_string_lossy();
    let entries = by_file
        .values()
        .map(|source| json!({"directory": directory, "file": source.spec.path, "arguments": clang_command(source)}));
    let text = format!("[\n{}\n]\n", join(entries, ",\n"));
    if let Some((_, Owner::Editor)) = Written::read(&project.root).write(&[(COMPILE_COMMANDS, text.as_bytes())])? {
        events(Event::Note(format!(
            "{COMPILE_COMMANDS} was changed since cukiln wrote it, and so is not updated; delete it to get a new one"
        )));
    }
    Ok(())
}

/// Like [`write`], where a folder that cannot be written to is no reason to stop.
pub(crate) fn try_write(project: &Project, variants: &[Vec<Arc<ProjectSource>>], events: &Events) {
    if let Err(error) = write(project, variants, events) {
        tracing::info!("{COMPILE_COMMANDS} was not written: {error}");
    }
}
