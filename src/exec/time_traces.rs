//! Moves the traces of `--fdevice-time-trace` out of a wrapped project's workspace.
//!
//! The workspace is removed after the build, and the project's backend may pack whatever it finds there.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use tokio::sync::{Mutex, MutexGuard};

use crate::error::Result;
use crate::event::{Event, Events};
use crate::launcher::Invocation;
use crate::nvcc::TracePlaces;
use crate::run::Stamp;
use crate::util::{real_path, write_atomic_with};
use crate::written::TraceFolder;

/// Keeps the traces of one variant's build.
pub(crate) struct TraceKeeper {
    workspace: PathBuf,
    /// The project's copy, from which sources are named.
    copy: PathBuf,
    folder: TraceFolder,
    /// The calls that name their trace take turns, since they may all give one name.
    turn: Mutex<()>,
}

/// The traces that a call is about to write.
pub(super) struct AwaitedTraces<'a> {
    keeper: &'a TraceKeeper,
    source: PathBuf,
    places: TracePlaces,
    /// How the files stood that were there before, and may be the project's own.
    before: BTreeMap<PathBuf, Option<Stamp>>,
    _turn: Option<MutexGuard<'a, ()>>,
}

fn stamp(path: &Path) -> Option<Stamp> {
    Stamp::of(path).ok().flatten()
}

impl TraceKeeper {
    pub fn new(workspace: PathBuf, copy: PathBuf, folder: TraceFolder) -> Self {
        Self { workspace, copy, folder, turn: Mutex::new(()) }
    }

    /// Waits until a call that compiles `source` may run. It gives `None` if the call writes no trace into the workspace.
    pub(super) async fn await_traces(&self, invocation: &Invocation, source: &str) -> Option<AwaitedTraces<'_>> {
        let mut places = TracePlaces::of(invocation)?;
        places.stems.retain(|stem| real_path(stem).is_ok_and(|stem| stem.starts_with(&self.workspace)));
        places.stems.first()?;
        let turn = if places.is_named { Some(self.turn.lock().await) } else { None };
        let before = places.files().into_iter().map(|(path, _)| (path.clone(), stamp(&path))).collect();
        Some(AwaitedTraces { keeper: self, source: invocation.folder.join(source), places, before, _turn: turn })
    }
}

impl AwaitedTraces<'_> {
    /// Moves the traces that the call has written.
    pub fn keep(self, events: &Events) -> Result<()> {
        let TraceKeeper { workspace, copy, folder, .. } = self.keeper;
        let source = real_path(&self.source)?;
        let source = source.strip_prefix(copy).or_else(|_| source.strip_prefix(workspace)).unwrap_or(&source);
        for (path, ending) in self.places.files() {
            if self.before.get(&path) == Some(&stamp(&path)) {
                continue;
            }
            // It leaves the workspace even if it cannot be kept.
            let mut trace = fs_err::File::open(&path)?;
            fs_err::remove_file(&path)?;
            let place = folder.place(&source.to_string_lossy(), &ending)?;
            write_atomic_with(&place, |file| std::io::copy(&mut trace, file))?;
            events(Event::Note(folder.note()));
        }
        Ok(())
    }
}
