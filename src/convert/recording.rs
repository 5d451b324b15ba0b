//! What `recorder.py` has seen of one run of a `setup.py`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;

use crate::digest::Digest;

/// One run.
#[derive(Deserialize)]
pub(super) struct Recording {
    pub extensions: Vec<RecordedExtension>,
    /// The flags that Python was built with, which setuptools gives to gcc before all others.
    pub python_flags: Vec<String>,
    pub asked: Vec<Question>,
    pub wheel: RecordedWheel,
}

/// What a script may ask about its machine.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Question {
    Gpu,
    Processor,
    Toolkit,
    Torch,
}

#[derive(Deserialize)]
pub(super) struct RecordedExtension {
    pub module: String,
    /// The path of its library in the wheel.
    pub file: String,
    /// The flags that the script gave it, for any compiler.
    pub own_flags: Vec<String>,
    /// Whether `TORCH_CUDA_ARCH_LIST` was still as the script got it.
    pub keeps_arch_list: bool,
    pub commands: Vec<RecordedCommand>,
    /// The arguments of its link.
    pub link: Vec<String>,
}

#[derive(Deserialize)]
pub(super) struct RecordedCommand {
    pub directory: PathBuf,
    /// The compiler and its arguments.
    pub arguments: Vec<String>,
}

/// The wheel that setuptools made, whose libraries are empty.
#[derive(Default, Deserialize)]
pub(super) struct RecordedWheel {
    /// The SHA-256 of each file outside its `.dist-info`.
    pub files: BTreeMap<String, Digest>,
    /// The values of each field of its `METADATA`, by the field's name in lower case.
    pub fields: BTreeMap<String, Vec<String>>,
    pub description: String,
    /// Each has a `name`, an `email` or both.
    pub authors: Vec<BTreeMap<String, String>>,
    pub maintainers: Vec<BTreeMap<String, String>>,
    /// By group and name.
    pub entry_points: BTreeMap<String, BTreeMap<String, String>>,
}

impl RecordedWheel {
    pub fn all(&self, field: &str) -> &[String] {
        self.fields.get(field).map_or(&[], Vec::as_slice)
    }

    pub fn one(&self, field: &str) -> Option<&str> {
        self.all(field).first().map(|value| value.trim()).filter(|value| !value.is_empty())
    }
}
