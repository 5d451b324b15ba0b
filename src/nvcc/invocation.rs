//! One start of nvcc, as nvcc itself would get it.

use std::collections::BTreeMap;
use std::path::PathBuf;

/// A program, a folder, arguments and an environment.
#[derive(Clone, Debug)]
pub struct Invocation {
    /// The path of nvcc. A name without `/` is looked for on the `PATH` of `environment`.
    pub program: String,
    /// The working folder, where the relative paths among the arguments start.
    pub folder: PathBuf,
    /// The words after the program.
    pub arguments: Vec<String>,
    /// The caller's variables. Those that nvcc and gcc read take effect.
    pub environment: BTreeMap<String, String>,
}
