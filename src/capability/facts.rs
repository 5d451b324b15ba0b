//! The tables of `facts.toml`.

use std::sync::LazyLock;

use serde::Deserialize;

use super::{CudaVersion, Device, PtxIsa, PythonVersion, TorchVersion};

pub(super) static FACTS: LazyLock<Facts> =
    LazyLock::new(|| toml::from_str(include_str!("facts.toml")).expect("the built-in facts are valid"));

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Facts {
    pub toolkits: Vec<ToolkitRow>,
    pub newest: CudaVersion,
    pub tegra: Vec<Device>,
    pub arm_only: Vec<Device>,
    pub families: Vec<Vec<Device>>,
    pub names: Vec<NameRow>,
    pub gpus: Vec<GpuRow>,
    pub editions: Vec<String>,
    pub ptx: Vec<PtxRow>,
    pub sass: Vec<SassRow>,
    pub zstd_driver: u32,
    pub torch_wheels: Vec<TorchRow>,
}

#[derive(Deserialize)]
pub(super) struct ToolkitRow {
    pub from: CudaVersion,
    pub gcc: u32,
    pub family: bool,
    pub plain: String,
    pub default: String,
}

#[derive(Deserialize)]
pub(super) struct NameRow {
    pub name: String,
    pub members: Vec<Device>,
    pub ptx: bool,
}

#[derive(Deserialize)]
pub(super) struct GpuRow {
    pub device: Device,
    pub products: Vec<String>,
}

#[derive(Deserialize)]
pub(super) struct PtxRow {
    pub isa: PtxIsa,
    pub cuda: Vec<CudaVersion>,
    pub driver: u32,
}

#[derive(Deserialize)]
pub(super) struct SassRow {
    pub major: u32,
    pub driver: u32,
}

#[derive(Deserialize)]
pub(super) struct TorchRow {
    pub torch: Vec<TorchVersion>,
    pub python: Vec<PythonVersion>,
}

impl TorchVersion {
    /// The Pythons that it has wheels for on pip's default index, or `None` for a torch that the facts do not list.
    pub fn pythons(self) -> Option<&'static [PythonVersion]> {
        FACTS.torch_wheels.iter().find(|row| row.torch.contains(&self)).map(|row| &row.python[..])
    }
}
