//! What one CUDA toolkit compiles, from the table or from nvcc itself.

use std::collections::BTreeSet;

use super::facts::{FACTS, ToolkitRow};
use super::{Capability, CudaVersion, Device, Images, Suffix, split_list};

/// A toolkit and the capabilities that it compiles.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Toolkit {
    /// Its release.
    pub version: CudaVersion,
    /// What it compiles, under its own numbers.
    pub capabilities: BTreeSet<Capability>,
}

fn row(version: CudaVersion) -> &'static ToolkitRow {
    FACTS.toolkits.iter().rfind(|row| row.from <= version).unwrap_or(&FACTS.toolkits[0])
}

impl Toolkit {
    /// The oldest toolkit that cukiln builds with.
    pub fn oldest() -> CudaVersion {
        FACTS.toolkits[0].from
    }

    /// The newest toolkit that the table was checked against.
    pub fn newest() -> CudaVersion {
        FACTS.newest
    }

    /// The table's answer. A toolkit newer than the table gets its last row.
    pub fn from_table(version: CudaVersion) -> Self {
        let row = row(version);
        let capabilities = split_list(&row.plain)
            .filter_map(|text| text.parse::<Capability>().ok())
            .flat_map(|plain| [plain, plain.with(Suffix::Specific), plain.with(Suffix::Family)])
            .filter(|capability| capability.exists() && (row.family || capability.suffix != Suffix::Family));
        Self { version, capabilities: capabilities.collect() }
    }

    /// The answer in `nvcc --help`, which unlike `--list-gpu-code` names the `a` and `f` forms.
    pub fn from_help(version: CudaVersion, help: &str) -> Self {
        let allowed = help.split("Allowed values for this option:").skip(1);
        let names = allowed.flat_map(|text| text.split("\n\n").next().unwrap_or(text).split('\''));
        Self { version, capabilities: names.filter_map(|name| name.strip_prefix("sm_")?.parse().ok()).collect() }
    }

    /// Whether it compiles a capability, under either number of a device that was renumbered.
    pub fn compiles(&self, capability: Capability) -> bool {
        self.capabilities.contains(&capability.spelled_for(self.version))
    }

    /// The list for a section that declares none.
    pub fn default_list(&self) -> Images {
        row(self.version).default.parse().expect("the built-in lists are valid")
    }

    /// That list for a project's own build. It lacks Thor's old number, which torch refuses from 2.9.
    pub(crate) fn default_list_for_torch(&self) -> Images {
        self.default_list()
            .iter()
            .filter(|(_, capability)| capability.device == capability.device.canonical())
            .collect()
    }

    /// The newest gcc major that this toolkit accepts, by the table.
    pub fn newest_gcc(&self) -> u32 {
        row(self.version).gcc
    }

    /// Why this toolkit does not compile a capability, or `None` if no known toolkit does.
    pub fn why_not(&self, capability: Capability) -> Option<String> {
        let knows = |row: &&ToolkitRow| Self::from_table(row.from).compiles(capability);
        let first = FACTS.toolkits.iter().find(knows)?.from;
        if first > self.version {
            return Some(format!("needs CUDA {first} or newer"));
        }
        Some(match FACTS.toolkits.iter().rfind(knows)?.from {
            last if last < row(self.version).from => format!("needs CUDA {last} or older"),
            _ => self.not_offered(),
        })
    }

    /// The reason for a capability that the table expects of this toolkit, and that its nvcc does not have.
    pub(crate) fn not_offered(&self) -> String {
        format!("is not offered by this nvcc {}", self.version)
    }

    /// Why a GPU in `require` cannot be asked of this toolkit, if another toolkit is needed for it.
    pub(crate) fn why_not_for(&self, device: Device) -> Option<String> {
        let plain = Capability::plain(device);
        if self.compiles(plain) { None } else { self.why_not(plain) }
    }

    /// The known device whose number is closest to one that no toolkit knows.
    pub fn nearest_known(device: Device) -> Device {
        let tenths = |d: Device| d.major * 10 + d.minor;
        FACTS.gpus.iter().map(|row| row.device).min_by_key(|d| tenths(*d).abs_diff(tenths(device))).unwrap_or(device)
    }
}
