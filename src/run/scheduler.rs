//! Admits steps, the longest remaining path first, within the limits on jobs and memory.
//!
//! Waiting steps are kept in one heap for each size of step. Only their few tops are considered, however many steps
//! wait. So a step that would just fit may wait behind a slightly larger and more urgent one.

use std::cmp::{Ordering, Reverse};
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::{Arc, Mutex};

use tokio::sync::oneshot;

use super::Limits;
use crate::util::locked;

/// Steps whose memory differs by less than a fifth may share a heap.
const SIZES_PER_DOUBLING: f64 = 4.0;

/// How much of the machine a step asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Demand {
    /// One job and this many bytes. A step that is larger than the whole budget runs when no other does.
    Memory(u64),
    /// All of it. No other step starts until this one has ended.
    Alone,
}

pub(super) struct Scheduler {
    queue: Mutex<Queue>,
}

struct Queue {
    limits: Limits,
    running: usize,
    /// What the running steps asked for.
    reserved: u128,
    arrivals: u64,
    /// By size. None of them is empty.
    heaps: BTreeMap<u32, BinaryHeap<Waiting>>,
}

/// The greatest goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    is_alone: bool,
    remaining_milliseconds: u64,
    arrival: Reverse<u64>,
}

struct Waiting {
    rank: Rank,
    memory: u64,
    admit: oneshot::Sender<Permit>,
}

impl Ord for Waiting {
    fn cmp(&self, other: &Self) -> Ordering {
        self.rank.cmp(&other.rank)
    }
}

impl PartialOrd for Waiting {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Waiting {
    fn eq(&self, other: &Self) -> bool {
        self.rank == other.rank
    }
}

impl Eq for Waiting {}

/// The right to run, which ends when it is dropped.
pub(crate) struct Permit {
    scheduler: Arc<Scheduler>,
    memory: u64,
}

impl Queue {
    /// Takes out the best step that may start now. Smaller steps pass one that does not fit, unless it must be alone.
    fn pop(&mut self) -> Option<Waiting> {
        let limits = self.limits;
        if self.running >= limits.jobs {
            return None;
        }
        let fits = |step: &Waiting| {
            let within_budget = self.reserved + u128::from(step.memory) <= u128::from(limits.memory);
            self.running == 0 || within_budget && !step.rank.is_alone
        };
        let tops = self.heaps.iter().filter_map(|(size, heap)| Some((heap.peek()?, *size)));
        let (best, size) = tops.filter(|(step, _)| step.rank.is_alone || fits(step)).max()?;
        if !fits(best) {
            return None;
        }
        let heap = self.heaps.get_mut(&size)?;
        let best = heap.pop();
        if heap.is_empty() {
            self.heaps.remove(&size);
        }
        best
    }
}

impl Scheduler {
    pub fn new(limits: Limits) -> Arc<Self> {
        let queue = Queue { limits, running: 0, reserved: 0, arrivals: 0, heaps: BTreeMap::new() };
        Arc::new(Self { queue: Mutex::new(queue) })
    }

    /// Changes the limit on jobs. Steps that have started keep their places.
    pub fn set_jobs(self: &Arc<Self>, jobs: usize) {
        locked(&self.queue).limits.jobs = jobs;
        self.admit();
    }

    /// Joins the queue. `priority` is the expected seconds from this step's start to the end of the build.
    ///
    /// A step whose receiver is dropped leaves the queue.
    pub fn request(self: &Arc<Self>, priority: f32, demand: Demand) -> oneshot::Receiver<Permit> {
        let memory = match demand {
            Demand::Memory(bytes) => bytes,
            Demand::Alone => u64::MAX,
        };
        let size = ((memory as f64).log2() * SIZES_PER_DOUBLING) as u32;
        let (admit, admitted) = oneshot::channel();
        let mut queue = locked(&self.queue);
        queue.arrivals += 1;
        let rank = Rank {
            is_alone: demand == Demand::Alone,
            remaining_milliseconds: (priority * 1000.0) as u64,
            arrival: Reverse(queue.arrivals),
        };
        queue.heaps.entry(size).or_default().push(Waiting { rank, memory, admit });
        drop(queue);
        self.admit();
        admitted
    }

    pub fn running(&self) -> usize {
        locked(&self.queue).running
    }

    /// Whether enough steps wait to fill all jobs once more.
    pub fn has_backlog(&self) -> bool {
        let queue = locked(&self.queue);
        queue.heaps.values().map(BinaryHeap::len).sum::<usize>() >= queue.limits.jobs
    }

    pub fn is_idle(&self) -> bool {
        self.running() == 0
    }

    fn admit(self: &Arc<Self>) {
        loop {
            let mut queue = locked(&self.queue);
            let Some(step) = queue.pop() else { return };
            if step.admit.is_closed() {
                continue;
            }
            queue.running += 1;
            queue.reserved += u128::from(step.memory);
            // A permit that nobody takes is dropped, which locks the queue again.
            drop(queue);
            let _ = step.admit.send(Permit { scheduler: self.clone(), memory: step.memory });
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut queue = locked(&self.scheduler.queue);
        queue.running -= 1;
        queue.reserved -= u128::from(self.memory);
        drop(queue);
        self.scheduler.admit();
    }
}
