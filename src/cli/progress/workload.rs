//! The work that each variant has announced and finished, and how long the rest may take.

use std::collections::BTreeMap;

/// Less work than this is only a rounding error.
pub(super) const NEGLIGIBLE_SECONDS: f32 = 0.01;
/// Less work than this is not worth an estimate of its end.
const LEAST_ESTIMATED_SECONDS: f32 = 1.0;

/// The steps of another build system's call have their toolkit's path in place of a variant, and some steps have none.
pub(super) fn is_variant(group: &str) -> bool {
    !group.is_empty() && !group.starts_with('/')
}

/// The work of one variant, in expected seconds.
#[derive(Clone, Copy, Default)]
pub(super) struct Work {
    pub known: f32,
    pub done: f32,
}

impl Work {
    fn seconds_left(&self) -> f32 {
        self.known - self.done
    }
}

/// The work of all variants.
#[derive(Default)]
pub(super) struct Workload {
    /// How many steps may run at once.
    pub jobs: usize,
    by_variant: BTreeMap<String, Work>,
}

impl Workload {
    /// Adds to a variant's work, or with negative seconds finishes some of it. Gives its work as it then stands.
    pub fn add(&mut self, variant: &str, seconds: f32) -> Work {
        let work = self.by_variant.entry(variant.to_owned()).or_default();
        if seconds > 0.0 {
            work.known += seconds;
        } else {
            work.done -= seconds;
        }
        *work
    }

    /// A variant ends when its own work is done on one core, or with everything else on all of them.
    pub fn seconds_until_end_of(&self, work: Work) -> f32 {
        let all_left: f32 = self.by_variant.values().map(Work::seconds_left).sum();
        work.seconds_left().min(all_left / self.jobs.max(1) as f32)
    }

    /// How long all variants may still take. With remote workers, more steps are `running` than there are jobs.
    ///
    /// Another build system's work has no estimate, since only the calls that it has made so far are known.
    pub fn seconds_until_end(&self, running: usize) -> Option<f32> {
        let own = self.by_variant.iter().filter(|(group, _)| is_variant(group));
        let left: f32 = own.map(|(_, work)| work.seconds_left()).sum();
        (left >= LEAST_ESTIMATED_SECONDS).then(|| left / self.jobs.max(running).max(1) as f32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_work_of_variants_is_estimated() {
        let mut workload = Workload { jobs: 2, ..Workload::default() };
        workload.add("/usr/local/cuda", 500.0);
        assert_eq!(workload.seconds_until_end(1), None);
        for (variant, seconds) in [("torch211", 100.0), ("torch212", 100.0), ("torch211", -40.0)] {
            workload.add(variant, seconds);
        }
        assert_eq!([1, 8].map(|running| workload.seconds_until_end(running)), [Some(80.0), Some(20.0)]);
    }
}
