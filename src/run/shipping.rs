//! What a step of gcc's needs to run on a worker, although it reads headers that its action does not list.
//!
//! The worker runs the very command that this machine would, on copies of the files at the same paths. So the key, the
//! output and the messages are the same. gcc's own scan for dependencies, which runs here, says which files those are.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::sync::OnceCell;

use super::fingerprint::Stamp;
use super::store::Blob;

/// How a step of gcc's travels. None of it is in the step's key.
#[derive(Clone, Debug)]
pub struct Shipping {
    /// The programs that the driver starts, as steps see them.
    pub programs: Vec<String>,
    /// The other files that the driver reads.
    pub driver_files: Vec<String>,
    pub scan: Arc<HeaderScan>,
    /// Whether the scan has the step's own flags. Otherwise it only suggests what the step will read.
    pub is_own_scan: bool,
    /// Whether the step is so short that it gains from a worker only while others wait for this machine.
    pub is_short: bool,
}

/// One scan for dependencies, which runs when the first of the steps that share it is to travel.
#[derive(Debug)]
pub struct HeaderScan {
    /// It takes the place of the step's command, and writes only the depfile.
    pub(super) command: Vec<String>,
    /// The stored lists of further files, whose lines the step may quote in its messages.
    pub(super) quoted: Vec<Blob>,
    /// It holds `None` if the scan failed, or if not all that the preprocessor looks for is known.
    pub(super) headers: OnceCell<Option<Arc<Headers>>>,
}

impl HeaderScan {
    pub fn new(command: Vec<String>, quoted: impl IntoIterator<Item = Blob>) -> Arc<Self> {
        Arc::new(Self { command, quoted: quoted.into_iter().collect(), headers: OnceCell::new() })
    }
}

/// What a scan has found. The paths are spelt as gcc spells them.
#[derive(Debug)]
pub(super) struct Headers {
    /// The files that it read, the source among them.
    pub read: BTreeSet<String>,
    /// Every file that a search for those, or a `__has_include` in them, could find. With these, a worker's searches
    /// end as they would here.
    pub findable: BTreeSet<String>,
    /// See [`HeaderScan::quoted`].
    pub quoted: BTreeSet<String>,
    /// The include path that it printed, with the folders that do not exist.
    pub search: BTreeSet<String>,
    /// When it began, by the file system's clock.
    pub start: Stamp,
}
