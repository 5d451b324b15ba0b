//! Builds of CPython.

use std::fmt;
use std::str::FromStr;

use super::version::number;
use crate::util::string_form;

/// A release of CPython, with or without its global interpreter lock, such as `3.12` or `3.14t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PythonVersion {
    /// The number before the dot.
    pub major: u32,
    /// The number after the dot.
    pub minor: u32,
    /// Whether it is the build without that lock. It has an ABI of its own, and loads no `abi3` library.
    pub is_free_threaded: bool,
}

impl PythonVersion {
    /// The one that cukiln runs, and whose headers serve the limited API.
    pub(crate) const OWN: Self = Self::new(3, 11);
    /// The oldest that cukiln's own Python code runs on.
    pub(crate) const OLDEST: Self = Self::new(3, 9);
    /// The first release that also has a free-threaded build.
    pub(crate) const FIRST_WITH_FREE_THREADING: Self = Self::new(3, 13);

    /// The usual build of `major.minor`.
    pub const fn new(major: u32, minor: u32) -> Self {
        Self { major, minor, is_free_threaded: false }
    }

    /// The usual build of the same release.
    pub(crate) fn with_gil(self) -> Self {
        Self::new(self.major, self.minor)
    }

    /// The version in the names of its extension modules, such as the `312` of `cpython-312`, or `314t`.
    pub(crate) fn abi_version(self) -> String {
        self.to_string().replace('.', "")
    }

    /// The Python tag and the ABI tag of a wheel that is for this Python alone.
    pub(crate) fn wheel_tags(self) -> (String, String) {
        (format!("cp{}{}", self.major, self.minor), format!("cp{}", self.abi_version()))
    }
}

impl FromStr for PythonVersion {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let without_suffix = text.trim().strip_suffix(['t', 'T']);
        let is_free_threaded = without_suffix.is_some();
        let parts = without_suffix.unwrap_or(text.trim()).split_once('.');
        let version = parts
            .and_then(|(major, minor)| Some(Self { major: number(major)?, minor: number(minor)?, is_free_threaded }))
            .ok_or_else(|| {
                format!("`{text}` is not a Python version; write major and minor, like `3.12` or `3.14t`")
            })?;
        let first = Self::FIRST_WITH_FREE_THREADING;
        if is_free_threaded && version < first {
            return Err(format!("there is no Python {version}; free-threaded builds begin with {first}t"));
        }
        Ok(version)
    }
}

impl fmt::Display for PythonVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}{}", self.major, self.minor, if self.is_free_threaded { "t" } else { "" })
    }
}

string_form!(PythonVersion);
