//! The vocabulary: capabilities, what each toolkit compiles, and which image loads on which GPU.

mod facts;
mod gpu;
mod images;
mod load;
mod product;
mod python;
mod target;
mod toolkit;
mod version;

use std::fmt;
use std::str::FromStr;

pub use gpu::Gpu;
pub(crate) use images::split_list;
pub use images::{Entry, Images, Kind};
pub use load::{Judgement, Loadable, Verdict, judge};
pub(crate) use load::{
    driver_for_ptx, driver_for_sass, families, loads, newest_known_driver, ptx_isa_of, ptx_toolkits, toolkit_of,
};
pub use python::PythonVersion;
pub use target::Targets;
pub(crate) use target::torch_arch_list;
pub use toolkit::Toolkit;
pub use version::{CudaVersion, Device, PtxIsa, TorchVersion, TvmFfiVersion};

use crate::util::string_form;

/// Which devices an image is made for, beside its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Suffix {
    /// Later devices too.
    Plain,
    /// `a`: none.
    Specific,
    /// `f`: later devices of its family.
    Family,
}

/// What nvcc compiles for, such as `10.3a`. Sorts by number, then plain, `a`, `f`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Capability {
    /// The number, such as `10.3`.
    pub device: Device,
    /// The letter after the number, if any.
    pub suffix: Suffix,
}

impl Capability {
    /// A device's number without a suffix.
    pub fn plain(device: Device) -> Self {
        Self { device, suffix: Suffix::Plain }
    }

    /// The same number with another suffix.
    pub fn with(self, suffix: Suffix) -> Self {
        Self { suffix, ..self }
    }

    /// The same capability under the number that this toolkit gives its device.
    pub fn spelled_for(self, cuda: CudaVersion) -> Self {
        Self { device: self.device.spelled_for(cuda), ..self }
    }

    /// As nvcc writes it after `sm_` and `compute_`.
    pub fn compact(self) -> String {
        format!("{}{}", self.device.compact(), self.letter())
    }

    fn letter(self) -> &'static str {
        match self.suffix {
            Suffix::Plain => "",
            Suffix::Specific => "a",
            Suffix::Family => "f",
        }
    }

    /// Whether a suffix exists for this number at all.
    fn exists(self) -> bool {
        match self.suffix {
            Suffix::Plain => true,
            Suffix::Specific => self.device.major >= 9,
            Suffix::Family => self.device.major >= 10,
        }
    }

    /// Reads `9.0a` or `90a`; `quoted` is the token to name in an error.
    fn parse(text: &str, quoted: &str) -> Result<Self, String> {
        let (digits, suffix) = match (text.strip_suffix(['a', 'A']), text.strip_suffix(['f', 'F'])) {
            (Some(digits), _) => (digits, Suffix::Specific),
            (_, Some(digits)) => (digits, Suffix::Family),
            _ => (text, Suffix::Plain),
        };
        let device = match digits.split_once('.') {
            Some((_, minor)) if minor.len() == 1 => digits.parse().ok(),
            Some(_) => None,
            None => version::number(digits).map(|n| Device::new(n / 10, n % 10)),
        };
        // Two digits below 20 are a major that lacks its minor, so Tesla's 1.x could not be written in every form.
        let device = device.filter(|device: &Device| device.major >= 2);
        let malformed =
            || format!("`{quoted}` is not a capability; write one like `8.0`, `9.0a`, `10.0f` or `12.0+PTX`");
        let capability = Self { device: device.ok_or_else(malformed)?, suffix };
        if capability.exists() {
            return Ok(capability);
        }
        Err(format!(
            "`{quoted}` is not a capability; `a` exists from 9.0 and `f` from 10.0, so write `{}`",
            capability.device
        ))
    }
}

impl FromStr for Capability {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text, text)
    }
}

impl fmt::Display for Capability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.device, self.letter())
    }
}

string_form!(Capability);
