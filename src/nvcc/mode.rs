//! How CUDA sources are compiled: with or without nvcc's steps apart, and with or without shortcuts.

/// How CUDA sources are compiled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) enum Strategy {
    /// One ordinary nvcc call for each file.
    Plain,
    /// nvcc's steps one by one, each on the files that nvcc would give it.
    LongWay,
    /// nvcc's steps one by one, less those whose result is known from another compile.
    Shortcuts,
}

/// A [`Strategy`], and whether its shortcuts are checked.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct CompileMode {
    pub strategy: Strategy,
    /// Whether each pass that took a shortcut is also compiled the long way, and compared.
    pub verify: bool,
}

impl CompileMode {
    /// Whether each file is one ordinary nvcc call.
    pub fn is_plain(self) -> bool {
        self.strategy == Strategy::Plain
    }
}
