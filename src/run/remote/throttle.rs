//! Finds out how many steps a busy server takes at once.
//!
//! A server may limit its open calls, its queue or a user's share, and says only that it is busy. Each such answer halves
//! the number of steps that are sent at once, and each step that it completes adds one again.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;
use tokio::time::Instant;

use crate::run::Limits;
use crate::run::scheduler::Scheduler;
use crate::util::locked;

/// The queue of the steps for one server.
pub(in crate::run) struct Throttle {
    pub scheduler: Arc<Scheduler>,
    /// The most steps at once that the user allows.
    pub most_jobs: usize,
    window: Mutex<Window>,
    narrowed: Notify,
    /// How many steps the server has accepted and not completed.
    accepted: AtomicUsize,
}

struct Window {
    jobs: usize,
    last_narrowed: Option<Instant>,
}

/// Counts a step as being with the server, until it is dropped.
pub(super) struct Accepted<'a>(&'a Throttle);

impl Throttle {
    pub(super) fn new(most_jobs: usize) -> Arc<Self> {
        Arc::new(Self {
            scheduler: Scheduler::new(Limits { jobs: most_jobs, memory: u64::MAX }),
            most_jobs,
            window: Mutex::new(Window { jobs: most_jobs, last_narrowed: None }),
            narrowed: Notify::new(),
            accepted: 0.into(),
        })
    }

    /// Takes note that the server was too busy for a request. All that were sent before the last narrowing count as one.
    pub(super) fn narrow(&self, sent: Instant) {
        let mut window = locked(&self.window);
        let running = self.scheduler.running();
        if running == 0 || window.last_narrowed.is_some_and(|last| sent <= last) {
            return;
        }
        *window = Window { jobs: (window.jobs.min(running) / 2).max(1), last_narrowed: Some(Instant::now()) };
        tracing::debug!(jobs = window.jobs, "the server is busy, and gets fewer steps at once");
        self.scheduler.set_jobs(window.jobs);
        self.narrowed.notify_waiters();
    }

    /// Takes note that the server has completed a step.
    pub(super) fn widen(&self) {
        let mut window = locked(&self.window);
        window.jobs = self.most_jobs.min(window.jobs + 1);
        self.scheduler.set_jobs(window.jobs);
    }

    /// Whether more steps are under way than the server should have.
    pub(super) fn is_exceeded(&self) -> bool {
        self.scheduler.running() > locked(&self.window).jobs
    }

    /// Ends as soon as it [is exceeded](Self::is_exceeded).
    pub(super) async fn exceeded(&self) {
        loop {
            let narrowed = self.narrowed.notified();
            if self.is_exceeded() {
                return;
            }
            narrowed.await;
        }
    }

    pub(super) fn accepted(&self) -> Accepted<'_> {
        self.accepted.fetch_add(1, Ordering::Relaxed);
        Accepted(self)
    }

    /// Whether the server has steps of this command, which may be what keeps it busy.
    pub(super) fn has_accepted_steps(&self) -> bool {
        self.accepted.load(Ordering::Relaxed) > 0
    }
}

impl Drop for Accepted<'_> {
    fn drop(&mut self) {
        self.0.accepted.fetch_sub(1, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::run::scheduler::Demand;

    #[tokio::test(start_paused = true)]
    async fn a_burst_of_refusals_halves_the_steps_once_and_completed_ones_bring_them_back() {
        let throttle = Throttle::new(8);
        let request = |_| throttle.scheduler.request(1.0, Demand::Memory(0));
        let first = Vec::from_iter((0..6).map(request));
        let sent = Instant::now();
        tokio::time::advance(Duration::from_secs(1)).await;
        throttle.narrow(sent);
        throttle.narrow(sent);
        assert!(throttle.is_exceeded());

        drop(first);
        let _later = Vec::from_iter((0..20).map(request));
        assert_eq!((throttle.scheduler.running(), throttle.is_exceeded()), (3, false));
        for expected in [4, 5, 6, 7, 8, 8] {
            throttle.widen();
            assert_eq!(throttle.scheduler.running(), expected);
        }
    }
}
