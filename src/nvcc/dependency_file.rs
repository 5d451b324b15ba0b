//! The Makefile rule that `-MD` and `-MMD` ask for, which tells a build system when to compile again.

use std::path::Path;

use super::options::{NvccFlag, NvccOption};
use crate::util::join;

/// Which headers a dependency file lists.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ListedHeaders {
    /// `-MD` asks for these.
    All,
    /// `-MMD` leaves out the system's.
    NonSystem,
}

/// What a call says of its dependency file.
#[derive(Clone, Debug)]
pub(crate) struct DependencyFile {
    pub path: String,
    pub listed: ListedHeaders,
    /// nvcc writes it as it is.
    target: String,
    /// `-MP` gives each header an empty rule, so that `make` goes on when one is deleted.
    has_phony_targets: bool,
}

/// A path as nvcc spells it in a rule. Unlike gcc, it leaves `#` and `$` alone.
fn escaped(path: &str) -> String {
    path.replace(' ', "\\ ")
}

impl DependencyFile {
    /// The file that some flags ask for, in a compile to `output`.
    pub fn asked_for(flags: &[NvccFlag], output: &str) -> Option<Self> {
        let given = |option| NvccFlag::last_value(flags, option).map(String::from);
        let flag = flags.iter().rfind(|flag| flag.is(NvccOption::Dependencies))?;
        let is_non_system = flag.name() == "MMD" || flag.name().contains("nonsystem");
        Some(Self {
            listed: if is_non_system { ListedHeaders::NonSystem } else { ListedHeaders::All },
            path: given(NvccOption::DependencyFile)
                .unwrap_or(Path::new(output).with_extension("d").display().to_string()),
            target: given(NvccOption::DependencyTarget).unwrap_or(output.to_owned()),
            has_phony_targets: NvccFlag::include(flags, NvccOption::PhonyTargets),
        })
    }

    /// Its text, for a compile of `source` that has `read` some files.
    pub fn text(&self, source: &str, read: &[String]) -> String {
        let listed = read.iter().filter(|path| *path != source);
        let headers: Vec<_> = listed.map(|path| escaped(path)).collect();
        let mut text =
            format!("{} : {}\n", self.target, join([&escaped(source)].into_iter().chain(&headers), " \\\n    "));
        if self.has_phony_targets {
            text.extend(headers.iter().map(|header| format!("\n{header}:\n")));
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::strings;

    #[test]
    fn the_rule_follows_the_flags() {
        let read = strings(["/usr/include/a.h", "a b.cu", "c.h"]);
        for (line, path, text) in [
            ("-MD", "o/x.y.d", "o/x.y.o : a\\ b.cu \\\n    /usr/include/a.h \\\n    c.h\n"),
            (
                "-MMD -MP -MT t -MF f",
                "f",
                "t : a\\ b.cu \\\n    /usr/include/a.h \\\n    c.h\n\n/usr/include/a.h:\n\nc.h:\n",
            ),
        ] {
            let file = DependencyFile::asked_for(&NvccFlag::parse(line.split(' ')), "o/x.y.o").unwrap();
            assert_eq!((&*file.path, &*file.text("a b.cu", &read)), (path, text));
        }
    }
}
