//! Gives the compilers transparent huge pages, on the many systems that grant them only to programs that ask.
//!
//! A C++ front end chases pointers through gigabytes, and spends up to a fifth of its time on small pages. A
//! setting makes glibc's allocator ask, which serves `cudafe++` and `ptxas`. gcc and `cicc` map their own memory, so a
//! small preloaded library asks for them. No output depends on any of this, and a plain nvcc call goes without.

use std::sync::Arc;

use super::RELATIVE_PATHS;
use crate::error::Result;
use crate::run::{Blob, Runner, Step};
use crate::util::strings;

/// A glibc before 2.35 ignores the first.
const TUNABLES: &str = "glibc.malloc.hugetlb=1:glibc.malloc.top_pad=0x4000000:glibc.malloc.mmap_threshold=0x2000000";
/// Puts gcc's first garbage collection off until 1 GiB, twice this size, since each one breaks huge pages up.
pub(super) const LATE_COLLECTION: &str = "--param=ggc-min-heapsize=524288";
const SOURCE: &str = "huge_pages.c";
const LIBRARY: &str = ".cukiln.huge-pages.so";

/// What makes a step ask for huge pages.
#[derive(Clone, Copy, Default)]
pub(super) struct HugePages {
    library: Option<Blob>,
}

impl HugePages {
    /// Compiles the library to preload. `gcc_step` makes a step of a subject, a command and its output.
    pub async fn with_library(
        runner: &Arc<Runner>,
        gcc: &str,
        gcc_step: impl Fn(&str, Vec<String>, &str) -> Step,
    ) -> Result<Self> {
        let mut command = strings([gcc, "-xc", "-O2", "-shared", "-fPIC", "-nostdlib", SOURCE, "-o", LIBRARY]);
        command.extend(strings(RELATIVE_PATHS));
        let step = gcc_step("the library for huge pages", command, LIBRARY);
        let output = runner.run_for_directives(step.with_input(SOURCE, include_str!("huge_pages.c"))).await?;
        Ok(Self { library: Some(output.file(LIBRARY)?) })
    }

    pub fn given_to(self, mut step: Step) -> Step {
        step.action.env.push(("GLIBC_TUNABLES".to_owned(), TUNABLES.to_owned()));
        let Some(library) = self.library else { return step };
        step.action.env.push(("LD_PRELOAD".to_owned(), format!("./{LIBRARY}")));
        // Where the cache is mounted `noexec`, the loader complains of the library by its name, and goes on.
        step.action.noise = Some(LIBRARY);
        step.with_input(LIBRARY, library)
    }
}
