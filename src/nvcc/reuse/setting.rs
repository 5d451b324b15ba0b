//! All in which the passes of one family may differ, beside their texts.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::relocation::Relocation;
use crate::nvcc::steps::Steps;
use crate::util::strings;

/// An include folder that has one of these belongs to torch or Python.
const SIGNS_OF_A_FRAMEWORK: [&str; 4] = ["torch", "ATen", "pybind11", "Python.h"];

/// Where a pass's files lie, and what its source is called.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Setting {
    /// The source's path, as the compared text names it.
    pub source: String,
    pub module_id: String,
    /// The folders of the headers that differ between versions of torch or Python.
    pub framework_folders: Vec<String>,
    /// It is empty in cukiln's own builds, whose paths are relative.
    pub relocation: Relocation,
    /// The absolute folders that a caller's command line names.
    #[serde(skip)]
    named_folders: Relocation,
}

impl Setting {
    pub fn of(steps: Steps<'_>) -> Self {
        let unit = steps.unit;
        let mut framework_folders = strings(unit.system_folders());
        let mut named_folders = Relocation::default();
        if unit.is_callers() {
            let compilers = &unit.compilers;
            let named = unit.include_path().iter().filter(|folder| !compilers.gcc.include_path.contains(folder));
            let is_framework = |folder: &&String| {
                SIGNS_OF_A_FRAMEWORK.iter().any(|sign| compilers.mounts.real(folder).join(sign).exists())
            };
            framework_folders.extend(named.clone().filter(is_framework).cloned());
            let beside = Path::new(&unit.source).parent().and_then(Path::to_str);
            let toolkit = compilers.cuda.as_ref().map(|cuda| &*cuda.home);
            named_folders = Relocation::of(beside.into_iter().chain(toolkit).chain(named.map(String::as_str)));
        }
        // Line information puts the folders into the device code.
        let relocation = if steps.has_line_information() { Relocation::default() } else { named_folders.clone() };
        let module_id = unit.naming.module_id.clone();
        Self { source: relocation.path(&unit.source), module_id, framework_folders, relocation, named_folders }
    }

    /// Whether a file that a step read is the project's, and not a header of the framework, the toolkit or the system.
    pub fn is_own(&self, path: &str, toolkit: Option<&str>) -> bool {
        let mut foreign = self.framework_folders.iter().map(String::as_str).chain(toolkit);
        let is_foreign = foreign.any(|folder| Path::new(path).starts_with(folder));
        !is_foreign && (!path.starts_with('/') || self.named_folders.holds(path))
    }
}
