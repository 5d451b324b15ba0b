//! What a kernel takes of a GPU: its registers, its stack, its spills and its shared memory.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Image, Kernel};
use crate::capability::Capability;

/// From Hopper on, a linked cubin counts this much of the system's own in the shared memory of its kernels.
const RESERVED_SHARED_BYTES: u64 = 1024;
const HOPPER: u32 = 9;

/// The bytes that a kernel's instructions move because its registers do not suffice, as `ptxas -v` counts them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Spills {
    /// The bytes that it writes from registers to memory.
    pub store_bytes: u64,
    /// The bytes that it reads back.
    pub load_bytes: u64,
}

impl Spills {
    /// The bytes of its stores and its loads together.
    pub fn bytes(self) -> u64 {
        self.store_bytes.saturating_add(self.load_bytes)
    }
}

/// A kernel's figures. One is `None` where the cubin, or a manifest of an older release, does not tell.
///
/// They are ordered by their spills first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[non_exhaustive]
pub struct Resources {
    /// See [`Spills`].
    pub spills: Option<Spills>,
    /// The registers of each thread.
    pub registers: Option<u32>,
    /// The stack of each thread, which holds local arrays as well as spills.
    pub stack_bytes: Option<u64>,
    /// The static shared memory of each block, without what the system reserves.
    pub static_shared_bytes: Option<u64>,
}

impl Resources {
    /// Whether the kernel is known to spill.
    pub fn has_spills(&self) -> bool {
        self.spills.is_some_and(|spills| spills.bytes() > 0)
    }
}

/// See [`Image::reserved_shared_bytes`].
pub(super) fn reserved_shared_bytes(arch: Capability, is_linked: bool) -> u64 {
    if is_linked && arch.device.major >= HOPPER { RESERVED_SHARED_BYTES } else { 0 }
}

impl Image {
    /// The figures of one of its kernels.
    pub fn resources(&self, kernel: &Kernel) -> Resources {
        let static_shared_bytes = kernel.shared_bytes.and_then(|all| match self.reserved_shared_bytes {
            Some(reserved) => Some(all.saturating_sub(reserved)),
            // An older manifest does not say whether the cubin was linked.
            None => (all < RESERVED_SHARED_BYTES || self.arch.device.major < HOPPER).then_some(all),
        });
        Resources {
            spills: kernel.spills.or((kernel.stack_bytes == Some(0)).then(Spills::default)),
            registers: kernel.registers,
            stack_bytes: kernel.stack_bytes,
            static_shared_bytes,
        }
    }
}
