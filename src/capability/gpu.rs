//! GPUs by product name or by number.

use std::fmt;
use std::str::FromStr;

use super::facts::FACTS;
use super::{Device, Entry, Suffix, product};
use crate::error::nearest;
use crate::util::{join, string_form};

/// A GPU as the user or the driver named it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Gpu {
    /// Its compute capability.
    pub device: Device,
    /// A product such as `H100`, or the number where no product was named.
    pub name: String,
}

impl Gpu {
    /// One GPU for each known device.
    pub fn known() -> Vec<Self> {
        let name = |row: &super::facts::GpuRow| row.products.first().cloned().unwrap_or_else(|| row.device.to_string());
        FACTS.gpus.iter().map(|row| Self { device: row.device, name: name(row) }).collect()
    }

    /// Whether it exists only in machines with an Arm processor.
    pub(crate) fn is_arm_only(&self) -> bool {
        FACTS.arm_only.contains(&self.device.canonical())
    }

    /// The name and, where that is no number, the number: `B300 (10.3)`.
    pub fn describe(&self) -> String {
        let number = self.device.to_string();
        if self.name == number { number } else { format!("{} ({number})", self.name) }
    }
}

/// The error for a text that names no GPU, with what may have been meant.
fn unknown(text: &str) -> String {
    let candidates = product::containing(text);
    if !candidates.is_empty() {
        let names = candidates.iter().map(|(device, name)| format!("`{name}` ({device})"));
        return format!("`{text}` is only part of a GPU's name; write {}, or the number", join(names, ", "));
    }
    match nearest(text, product::names()) {
        Some(name) => format!("`{text}` is not a known GPU; did you mean `{name}`? Its number, like `9.0`, works too"),
        None => format!(
            "`{text}` is not a known GPU; write a product like `H100` or a number like `9.0`, \
            which `nvidia-smi --query-gpu=compute_cap --format=csv` prints"
        ),
    }
}

impl FromStr for Gpu {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some((device, name)) = product::named(text) {
            return Ok(Self { device, name: name.to_owned() });
        }
        match text.parse::<Entry>() {
            Ok(Entry { capability, ptx: false, .. }) if capability.suffix == Suffix::Plain => {
                Ok(Self { device: capability.device, name: capability.device.to_string() })
            }
            Ok(Entry { capability, .. }) => {
                Err(format!("`{text}` names an image, not a GPU; write `{}`", capability.device))
            }
            Err(_) => Err(unknown(text)),
        }
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

string_form!(Gpu);
