//! Versions, most of them `major.minor` pairs. Each meaning has its own type, and none is ever compared as a float.

use std::fmt;
use std::str::FromStr;

use crate::util::string_form;

pub(super) fn number(text: &str) -> Option<u32> {
    const MAX_DIGITS: usize = 6;
    if text.len() > MAX_DIGITS || !text.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    text.parse().ok()
}

macro_rules! pair {
    ($(#[$doc:meta])* $name:ident, $what:literal, $example:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name {
            /// The number before the dot.
            pub major: u32,
            /// The number after the dot.
            pub minor: u32,
        }

        impl $name {
            /// The pair `major.minor`.
            pub const fn new(major: u32, minor: u32) -> Self {
                Self { major, minor }
            }

            /// Without the dot, as in `cu128` and `sm_103`.
            pub fn compact(self) -> String {
                format!("{}{}", self.major, self.minor)
            }

            /// The first two numbers of a longer version, such as `2.12.1+cu130`.
            pub fn from_release(text: &str) -> Option<Self> {
                let mut parts = text.split(|c: char| !c.is_ascii_digit());
                Some(Self::new(number(parts.next()?)?, number(parts.next()?)?))
            }
        }

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let parts = text.trim().split_once('.');
                parts.and_then(|(major, minor)| Some(Self::new(number(major)?, number(minor)?))).ok_or_else(|| {
                    format!("`{text}` is not a {}; write major and minor, like `{}`", $what, $example)
                })
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}.{}", self.major, self.minor)
            }
        }

        string_form!($name);
    };
}

pair!(
    /// A CUDA toolkit release.
    CudaVersion, "CUDA version", "12.8"
);
pair!(
    /// A torch release.
    TorchVersion, "torch version", "2.12"
);
pair!(
    /// A version of the PTX instruction set.
    PtxIsa, "PTX ISA version", "8.7"
);
pair!(
    /// The compute capability of a GPU: a number without a suffix.
    Device, "compute capability", "8.0"
);

impl Device {
    const THOR_IN_CUDA_12: Self = Self::new(10, 1);
    const THOR: Self = Self::new(11, 0);

    /// The same device under its current number.
    pub fn canonical(self) -> Self {
        if self == Self::THOR_IN_CUDA_12 { Self::THOR } else { self }
    }

    /// The same device under the number that this toolkit gives it.
    pub fn spelled_for(self, cuda: CudaVersion) -> Self {
        if self.canonical() == Self::THOR && cuda.major < 13 { Self::THOR_IN_CUDA_12 } else { self.canonical() }
    }
}

/// A release of tvm-ffi. A library runs on the later releases with the same first two numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TvmFfiVersion {
    /// The first number.
    pub major: u32,
    /// The second number.
    pub minor: u32,
    /// The third number.
    pub patch: u32,
}

impl FromStr for TvmFfiVersion {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let numbers: Option<Vec<_>> = text.trim().split('.').map(number).collect();
        match numbers.as_deref() {
            Some(&[major, minor, patch]) => Ok(Self { major, minor, patch }),
            _ => Err(format!("`{text}` is not a release of tvm-ffi; write three numbers, like `0.1.9`")),
        }
    }
}

impl fmt::Display for TvmFfiVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.patch)
    }
}

string_form!(TvmFfiVersion);
