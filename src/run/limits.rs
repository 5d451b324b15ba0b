//! How many steps, open files and bytes of memory a build may use at once.

use std::path::Path;

/// As many as the watchdog closes on a kernel without `close_range`.
const MOST_DESCRIPTORS: libc::rlim_t = 1 << 16;
/// For the standard streams, the runtime, the locks, and the start of one child at a time.
const RESERVED_DESCRIPTORS: usize = 20;
/// A child's two outputs, each held twice, and two files of the cache.
const DESCRIPTORS_PER_JOB: usize = 6;

/// The budget for the whole matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub jobs: usize,
    pub memory: u64,
}

/// The tightest memory limit on this process's cgroup or any above it, in version 2 or 1.
fn cgroup_memory(membership: &str, root: &Path) -> Option<u64> {
    let limits_of = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (base, files) = match controllers {
            "" => (root.to_owned(), &["memory.max", "memory.high"][..]),
            _ if controllers.split(',').any(|name| name == "memory") => {
                (root.join("memory"), &["memory.limit_in_bytes"][..])
            }
            _ => return None,
        };
        let paths = Path::new(group.trim_start_matches('/'))
            .ancestors()
            .flat_map(|group| files.iter().map(|file| base.join(group).join(file)).collect::<Vec<_>>());
        paths.filter_map(|path| fs_err::read_to_string(path).ok()?.trim().parse::<u64>().ok()).min()
    };
    membership.lines().filter_map(limits_of).min()
}

fn free_memory() -> Option<u64> {
    let info = fs_err::read_to_string("/proc/meminfo").ok()?;
    let kilobytes: u64 =
        info.lines().find_map(|line| line.strip_prefix("MemAvailable:"))?.split_whitespace().next()?.parse().ok()?;
    Some(kilobytes * 1024)
}

/// Raises the limit on open files as far as is allowed, and returns it.
fn raise_descriptor_limit() -> usize {
    let mut limit = libc::rlimit { rlim_cur: MOST_DESCRIPTORS, rlim_max: MOST_DESCRIPTORS };
    // SAFETY: each pointer is to a value that outlives its call.
    unsafe {
        libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit);
        let raised = libc::rlimit { rlim_cur: limit.rlim_max.min(MOST_DESCRIPTORS), ..limit };
        if raised.rlim_cur > limit.rlim_cur && libc::setrlimit(libc::RLIMIT_NOFILE, &raised) == 0 {
            limit = raised;
        }
    }
    limit.rlim_cur.min(MOST_DESCRIPTORS) as usize
}

impl Limits {
    /// How many jobs fit within the limit on open files, each with a thread that reads the cache beside it.
    pub fn most_jobs() -> usize {
        (raise_descriptor_limit().saturating_sub(RESERVED_DESCRIPTORS) / DESCRIPTORS_PER_JOB).max(1)
    }

    /// What was asked for, or else what the machine and its cgroup allow.
    pub fn detect(jobs: Option<usize>, memory: Option<u64>) -> Self {
        let cgroup = cgroup_memory(
            &fs_err::read_to_string("/proc/self/cgroup").unwrap_or_default(),
            Path::new("/sys/fs/cgroup"),
        );
        let wanted = memory.or(free_memory().map(|free| free / 10 * 9)).unwrap_or(8 << 30);
        // The standard library obeys CPU affinity and the cgroup's quota.
        let jobs = jobs.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
        Self {
            jobs: jobs.clamp(1, Self::most_jobs()),
            memory: wanted.min(cgroup.map_or(u64::MAX, |limit| limit / 10 * 9)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::cgroup_memory;

    #[test]
    fn the_tightest_cgroup_above_counts() {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in
            [("a/memory.max", "4000\n"), ("a/b/memory.max", "max\n"), ("memory/c/memory.limit_in_bytes", "700")]
        {
            crate::util::write_atomic(&root.path().join(path), text).unwrap();
        }
        assert_eq!(cgroup_memory("0::/a/b\n", root.path()), Some(4000));
        assert_eq!(cgroup_memory("3:cpu:/a\n4:memory:/c\n", root.path()), Some(700));
        assert_eq!(cgroup_memory("0::/elsewhere\n", root.path()), None);
    }
}
