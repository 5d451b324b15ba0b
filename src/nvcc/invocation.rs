//! One start of nvcc, as nvcc itself would get it.

use std::collections::BTreeMap;
use std::path::PathBuf;

/// A program, a folder, arguments and an environment.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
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

impl Invocation {
    /// Whether nothing that a compile depends on has lost a byte on its way to UTF-8.
    pub(crate) fn is_text(&self) -> bool {
        let is_whole = |text: &str| !text.contains(char::REPLACEMENT_CHARACTER);
        let is_read = |name: &str| {
            name.starts_with("NVCC_") || ["PATH", "INCLUDES", "_FLAGS", "_PREFIX"].iter().any(|end| name.ends_with(end))
        };
        let variables = self.environment.iter().filter(|(name, _)| is_read(name)).map(|(_, value)| value);
        self.folder.to_str().is_some_and(is_whole)
            && self.arguments.iter().chain([&self.program]).chain(variables).all(|text| is_whole(text))
    }
}
