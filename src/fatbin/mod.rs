//! Reads the device images in any binary, without CUDA.

mod attributes;
mod container;
mod cubin;
mod elf;
mod host;
mod launches;
mod names;
mod properties;
mod ptx;
mod resources;
pub(crate) mod shared;
mod stack;

use std::collections::BTreeMap;

pub(crate) use host::{Fatbin, LINKED_SECTION, RELOCATABLE_SECTION, WRAPPER_SECTION, fatbins, may_hold_device_code};
pub use host::{Module, read_bytes, read_path};
pub(crate) use launches::{registered_kernels, unregistered_kernels};
pub use names::demangle;
pub(crate) use properties::OPAQUE;
pub use resources::{Resources, Spills};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::capability::{Capability, CudaVersion, Kind, Loadable, PtxIsa, driver_for_ptx, driver_for_sass};

/// How far to look into each image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Depth {
    /// The fatbin's headers alone, which is quick however large the file.
    Headers,
    /// Also hash each container, by which it is known again in another file.
    Digests,
    /// Unpack each image and list its kernels.
    Kernels,
}

/// How an image is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Compression {
    /// Uncompressed.
    None,
    /// As one LZ4 block.
    Lz4,
    /// With Zstandard, which older drivers cannot read.
    Zstd,
}

/// One cubin, one PTX text, or one piece of IR.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Image {
    /// The form of its code.
    pub kind: Kind,
    /// What it was compiled for.
    pub arch: Capability,
    /// As stored. Images that `--concat` has compressed together share their bytes in proportion to their sizes.
    pub bytes: u64,
    /// Its size without compression.
    pub unpacked_bytes: u64,
    /// How it is stored.
    pub compression: Compression,
    /// The ISA version of PTX; null for a cubin.
    pub ptx_isa: Option<PtxIsa>,
    /// The toolkit that assembled a cubin, where it says.
    pub cuda: Option<CudaVersion>,
    /// The part of a kernel's `shared_bytes` that is the system's, in a cubin. Manifests of older releases lack it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reserved_shared_bytes: Option<u64>,
    /// How many kernels it has.
    pub kernels: usize,
    /// The bytes of those kernels' instructions.
    pub code_bytes: u64,
    /// Its kernels, in the order of their names.
    pub code: Vec<Kernel>,
    /// Hashes of its device functions that stand apart from any kernel, and of its initialised variables, by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub others: BTreeMap<String, String>,
    /// Hashes of all else that decides how its kernels run, by name: each variable's size and place, each device
    /// function's attributes, the `string literals` and the `constant banks`. Manifests of older releases lack it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub properties: Option<BTreeMap<String, String>>,
    /// Which of its source's containers holds it. Tile kernels have one of their own, which is loaded by itself.
    #[serde(default, skip_serializing_if = "is_first")]
    pub container: usize,
    /// A hash of all its bytes, module id included. It is not part of a manifest.
    #[serde(skip)]
    pub(crate) stored: Option<crate::Digest>,
}

fn is_first(container: &usize) -> bool {
    *container == 0
}

/// An entry of a fatbin that cukiln cannot read. It may hold code for any GPU.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct UnknownImage {
    /// The number by which its header names its kind.
    pub entry_kind: u16,
    /// Its size as stored.
    pub bytes: u64,
    /// A hash of those bytes.
    pub hash: String,
}

/// A kernel in one image.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Kernel {
    /// Mangled, without the module id.
    pub name: String,
    /// The size of its instructions.
    pub bytes: u64,
    /// Of its instructions alone, so equal for equal code from any build.
    pub hash: String,
    /// Registers for each thread, where a cubin says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub registers: Option<u32>,
    /// The stack of each thread. It is absent where that is unknown, as under recursion.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stack_bytes: Option<u64>,
    /// Its spills. It is absent where they are unknown, and for a kernel that has no stack and no spills.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spills: Option<Spills>,
    /// Static shared memory. Unless it is 0, it includes the image's `reserved_shared_bytes`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shared_bytes: Option<u64>,
    /// Whether it is empty or only traps.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub hollow: bool,
    /// Hashes of what a cubin says of it beside its instructions, such as its `launch bounds` and its `parameters`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub attributes: BTreeMap<String, String>,
}

/// What a cubin or a PTX text defines. [`Image`] has the same fields.
#[derive(Default)]
struct Contents {
    kernels: Vec<Kernel>,
    others: BTreeMap<String, String>,
    properties: properties::Properties,
}

impl Image {
    fn new(kind: Kind, arch: Capability, bytes: u64) -> Self {
        Self {
            kind,
            arch,
            bytes,
            unpacked_bytes: bytes,
            compression: Compression::None,
            ptx_isa: None,
            cuda: None,
            reserved_shared_bytes: None,
            kernels: 0,
            code_bytes: 0,
            code: Vec::new(),
            others: BTreeMap::new(),
            properties: None,
            container: 0,
            stored: None,
        }
    }

    /// An image that loads where this one does, and has no code and no size.
    pub(crate) fn without_content(&self) -> Self {
        let (compression, ptx_isa, cuda) = (self.compression, self.ptx_isa, self.cuda);
        Self { compression, ptx_isa, cuda, properties: Some(BTreeMap::new()), ..Self::new(self.kind, self.arch, 0) }
    }

    /// Fills in what only the unpacked image tells.
    fn examine(&mut self, unpacked: &[u8]) -> Result<(), String> {
        let contents = match self.kind {
            Kind::Sass => {
                let cubin = cubin::read(unpacked)?;
                self.cuda = cubin.cuda;
                self.reserved_shared_bytes = Some(cubin.reserved_shared_bytes);
                cubin.contents
            }
            Kind::Ptx => ptx::contents(&String::from_utf8_lossy(unpacked)),
            _ => {
                let mut contents = Contents::default();
                contents.properties.add(OPAQUE, crate::Digest::of(unpacked));
                contents
            }
        };
        self.code = contents.kernels;
        self.others = contents.others;
        self.properties = Some(contents.properties.hashes());
        self.stored = Some(crate::Digest::of(unpacked));
        self.code.sort_by(|a, b| (&a.name, &a.hash).cmp(&(&b.name, &b.hash)));
        self.kernels = self.code.len();
        self.code_bytes = self.code.iter().map(|kernel| kernel.bytes).sum();
        Ok(())
    }

    /// What a verdict needs. `cuda` is the variant's toolkit, where one is known.
    pub fn loadable(&self, cuda: Option<CudaVersion>) -> Loadable {
        let zstd = self.compression == Compression::Zstd;
        let driver = match self.kind {
            Kind::Sass => self.cuda.max(cuda).and_then(|cuda| driver_for_sass(cuda, zstd)),
            Kind::Ptx => {
                let for_container = driver_for_sass(CudaVersion::new(12, 0), zstd).unwrap_or(0);
                let for_isa = self.ptx_isa.and_then(driver_for_ptx);
                for_isa.map(|driver| driver.max(for_container))
            }
            _ => None,
        };
        Loadable { kind: self.kind, capability: self.arch, cuda: cuda.or(self.cuda), driver }
    }
}

/// The unpacked cubins of an object, for a disassembler.
pub(crate) fn cubins(object: &[u8], arch: Capability) -> Result<Vec<Vec<u8>>, String> {
    let mut found = Vec::new();
    for section in host::fatbin_sections(object)? {
        for (_, container) in container::containers(section.bytes)? {
            for entry in container::entries(container)?.images {
                if entry.image.kind == Kind::Sass && entry.image.arch == arch {
                    found.push(entry.unpack()?.to_vec());
                }
            }
        }
    }
    Ok(found)
}
