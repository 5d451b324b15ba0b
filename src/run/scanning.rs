//! Has gcc list the headers of a step on this machine, so that they can go to a worker with it.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::task::spawn_blocking;

use super::executor::{Execution, FilesRead};
use super::pool::admitted;
use super::runner::Job;
use super::scheduler::Demand;
use super::shipping::{HeaderScan, Headers};
use super::{Action, Blob, Reads, Runner};
use crate::error::Result;
use crate::event::{Event, Label};

const KIND: &str = "scan";
const MEMORY: u64 = 400 << 20;

impl Runner {
    /// The headers for a job, by a scan that runs only once. `None` leaves the job to this machine.
    pub(super) async fn headers_for(
        self: &Arc<Self>,
        job: &Job,
        scan: &HeaderScan,
        priority: f32,
    ) -> Result<Option<Arc<Headers>>> {
        scan.headers.get_or_try_init(|| self.scan(job, scan, priority)).await.cloned()
    }

    async fn scan(self: &Arc<Self>, job: &Job, scan: &HeaderScan, priority: f32) -> Result<Option<Arc<Headers>>> {
        let Some(reads) = job.step.action.reads.as_deref() else { return Ok(None) };
        let reads = Arc::new(Reads { assembler_depfile: None, is_keyed_by_text: false, ..reads.clone() });
        let action = Action {
            command: scan.command.clone(),
            outputs: Vec::new(),
            reads: Some(reads.clone()),
            ..job.step.action.clone()
        };
        let label = Label { kind: KIND, ..job.step.label.clone() };
        let permit = admitted(&self.pool.scheduler, priority, Demand::Memory(MEMORY)).await?;
        let execution = self.execute_here(&label, &action, &job.cache).await?;
        drop(permit);
        // The step itself will meet the same error, and report it.
        let Execution { finished, files_read: Some(files), .. } = execution else { return Ok(None) };
        let why = "a worker needs its headers".to_owned();
        (self.events)(Event::Finished { label, took: finished.took, peak_memory: finished.peak_memory, why });

        let (runner, quoted) = (self.clone(), scan.quoted.clone());
        spawn_blocking(move || runner.gather_headers(&action, &reads, &files, &quoted)).await?
    }

    fn gather_headers(
        &self,
        action: &Action,
        reads: &Reads,
        files: &FilesRead,
        quoted: &[Blob],
    ) -> Result<Option<Arc<Headers>>> {
        let Some(findable) = self.results.findable(action, reads, files)? else { return Ok(None) };
        Ok(Some(Arc::new(Headers {
            read: BTreeSet::from_iter(files.paths.iter().cloned()),
            findable,
            quoted: self.results.listed_files(quoted)?,
            search: files.search.clone(),
            start: files.start,
        })))
    }
}
