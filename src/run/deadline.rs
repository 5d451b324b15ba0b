//! Ends work at a command's deadline. Every step that has finished by then is in the cache already.

use std::time::Duration;

use crate::error::{Error, Result};
use crate::process::Processes;

/// How long uploads to a remote cache may go on after the deadline.
pub(crate) const UPLOAD_TIME: Duration = Duration::from_secs(60);

/// Waits until the deadline lies `delay` in the past. Without a deadline it never returns.
pub(crate) async fn after_deadline(processes: &Processes, delay: Duration) {
    match processes.deadline() {
        Some(deadline) => tokio::time::sleep_until((deadline + delay).into()).await,
        None => std::future::pending().await,
    }
}

/// Does some work, unless the deadline comes first.
///
/// The deadline kills all children, so work that ends after it has no outcome to go by, and counts as stopped.
pub(crate) async fn within_deadline<T>(processes: &Processes, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::select! {
        biased;
        () = after_deadline(processes, Duration::ZERO) => Err(Error::deadline()),
        result = work => if processes.is_past_deadline() { Err(Error::deadline()) } else { result },
    }
}
