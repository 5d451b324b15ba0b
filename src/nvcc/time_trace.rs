//! The files that `--fdevice-time-trace` makes nvcc write, and a compile that is run only for them.
//!
//! From CUDA 12.8, nvcc itself joins what its tools record, and its dry run shows nothing of that. So only a whole
//! call gives a trace.

use std::collections::BTreeSet;

use super::options::{Product, images_of};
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
    let images = unit.narrowed_to.clone().or_else(|| images_of(&unit.architectures)).unwrap_or_default();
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
