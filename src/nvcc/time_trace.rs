//! The files that `--fdevice-time-trace` makes nvcc write, and a compile that is run only for them.
//!
//! From CUDA 12.8, nvcc itself joins what its tools record, and its dry run shows nothing of that. So only a whole
//! call gives a trace.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::call::all_flags;
use super::invocation::Invocation;
use super::options::{NvccFlag, NvccOption, Product};
use super::unit::TranslationUnit;
use super::whole::nvcc_step;
use crate::capability::CudaVersion;
use crate::error::Result;
use crate::run::{Blob, NodeContext, Portability};

/// An older toolkit writes a trace for each architecture, such as `NAME.90.json`.
const FIRST_WITH_ONE_TRACE: CudaVersion = CudaVersion::new(12, 8);
const ENDING: &str = ".json";
const STEM: &str = ".cukiln.trace";

/// What nvcc puts after the name that it is given, for each trace of a unit.
fn endings(unit: &TranslationUnit) -> BTreeSet<String> {
    if unit.compilers.cuda.as_ref().is_none_or(|cuda| cuda.toolkit.version >= FIRST_WITH_ONE_TRACE) {
        return BTreeSet::from([ENDING.to_owned()]);
    }
    let images = unit.images_to_make();
    images.iter().map(|(_, arch)| format!(".{}{}{ENDING}", arch.device.major, arch.device.minor)).collect()
}

/// Compiles a unit by one nvcc call, and gives each trace with the ending of its name.
pub(crate) async fn record_time_traces(context: &NodeContext, unit: &TranslationUnit) -> Result<Vec<(String, Blob)>> {
    // The times are of use only on the machine that took them.
    let mut step = nvcc_step(unit, Product::Object)?.with_portability(Portability::Nothing);
    let endings = endings(unit);
    step.action.command.push(format!("--fdevice-time-trace={STEM}"));
    step.action.outputs = endings.iter().map(|ending| format!("{STEM}{ending}")).collect();
    let output = context.run(step).await?;
    endings.into_iter().map(|ending| output.file(&format!("{STEM}{ending}")).map(|blob| (ending, blob))).collect()
}

/// Where the real nvcc may write the traces of another build system's call. The toolkits differ in that.
pub(crate) struct TracePlaces {
    /// The paths to which nvcc adds an ending.
    pub stems: Vec<PathBuf>,
    /// Whether the call chose the name, which other calls may then have too.
    pub is_named: bool,
}

/// The ending of a file's name, if it is that of a trace with this stem.
fn ending_of<'a>(name: &'a str, stem: &str) -> Option<&'a str> {
    let ending = name.strip_prefix(stem)?;
    // CUDA 13.4 adds no second `.json`.
    if ending.is_empty() {
        return stem.ends_with(ENDING).then_some(ENDING);
    }
    let arch = ending.strip_suffix(ENDING)?;
    let is_arch = |digits: &str| digits.trim_end_matches('a').parse::<u32>().is_ok();
    (arch.is_empty() || arch.strip_prefix('.').is_some_and(is_arch)).then_some(ending)
}

impl TracePlaces {
    /// `None` for a call that asks for no trace.
    pub fn of(invocation: &Invocation) -> Option<Self> {
        let flags = all_flags(invocation).unwrap_or_else(|_| NvccFlag::parse(&invocation.arguments));
        let name = NvccFlag::last_value(&flags, NvccOption::TimeTrace)?;
        let mut stems = Vec::new();
        if name == "-" {
            // CUDA 12.6 names a trace after the source, and later toolkits after `-o`.
            let sources = flags.iter().filter(|flag| flag.is_input());
            stems.extend(sources.filter_map(|source| Path::new(source.spelling()).file_stem()).map(Path::new));
            stems.push(Path::new(NvccFlag::last_value(&flags, NvccOption::Output).unwrap_or("trace")));
        } else {
            stems.push(Path::new(name));
        }
        Some(Self {
            stems: stems.into_iter().map(|stem| invocation.folder.join(stem)).collect(),
            is_named: name != "-",
        })
    }

    /// The files that now lie in those places, each with the ending of its name.
    pub fn files(&self) -> BTreeSet<(PathBuf, String)> {
        let mut files = BTreeSet::new();
        for (folder, stem) in self.stems.iter().filter_map(|stem| stem.parent().zip(stem.file_name()?.to_str())) {
            for entry in fs_err::read_dir(folder).into_iter().flatten().flatten() {
                let name = entry.file_name();
                let ending = name.to_str().and_then(|name| ending_of(name, stem));
                files.extend(ending.map(|ending| (entry.path(), ending.to_owned())));
            }
        }
        files
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_toolkits_names_are_known_and_no_others() {
        for (name, stem, ending) in [
            ("k.o.json", "k.o", Some(".json")),
            ("t.json.json", "t.json", Some(".json")),
            ("t.json", "t.json", Some(".json")),
            ("k.90.json", "k", Some(".90.json")),
            ("k.o", "k.o", None),
            ("k.settings.json", "k", None),
            ("k2.json", "k", None),
        ] {
            assert_eq!(ending_of(name, stem), ending, "{name}");
        }
    }
}
