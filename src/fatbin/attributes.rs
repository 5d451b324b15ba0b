//! The attributes in a cubin's `.nv.info` sections, by which the driver launches its kernels.
//!
//! NVIDIA does not document their numbers. These are the ones that `cuobjdump -elf` shows by name.

use super::container::number;

/// It holds the index of a function's symbol and then its registers.
pub(super) const REGISTER_COUNT: u8 = 0x2f;
const PARAMETER_BANK: u8 = 0x0a;
const EXTERNAL_FUNCTIONS: u8 = 0x0f;
pub(super) const TOOLKIT_VERSION: u8 = 0x37;
/// The stack that a function takes by itself.
pub(super) const FRAME_SIZE: u8 = 0x11;
/// The stack of a kernel with all that it calls. Only a linked cubin has it.
pub(super) const STACK_SIZE: u8 = 0x12;
/// Remarks on single instructions, each of which is a kind and an offset.
pub(super) const ANNOTATIONS: u8 = 0x55;

/// What `diff` calls the attributes that it has no name for.
pub(super) const OTHER: &str = "other attributes";

/// One attribute of a function.
pub(super) struct Attribute<'a> {
    pub id: u8,
    pub value: &'a [u8],
}

impl<'a> Attribute<'a> {
    /// What `diff` calls it. It is `None` for one that has no bearing on how the function runs, or is listed by itself.
    pub fn aspect(&self) -> Option<&'static str> {
        Some(match self.id {
            TOOLKIT_VERSION | REGISTER_COUNT => return None,
            // These are the most threads, the required threads, the most registers and the most blocks in a cluster.
            0x05 | 0x10 | 0x1b | 0x3f => "launch bounds",
            0x3d | 0x3e | 0x5b => "cluster dimensions",
            PARAMETER_BANK | 0x17 | 0x19 | 0x45 => "parameters",
            FRAME_SIZE | STACK_SIZE | 0x1e | 0x23 => "stack size",
            // These are the offsets of exits, branch targets and system calls, which move with the instructions.
            0x1c | 0x34 | 0x46 => "instruction offsets",
            _ => OTHER,
        })
    }

    /// Its value in two parts: the indices of symbols, which differ between builds of the same code, and the rest.
    pub fn symbols_and_rest(&self) -> (impl Iterator<Item = usize>, &'a [u8]) {
        let length = match self.id {
            PARAMETER_BANK => self.value.len().min(4),
            EXTERNAL_FUNCTIONS => self.value.len(),
            _ => 0,
        };
        let (indices, rest) = self.value.split_at(length);
        (indices.chunks(4).filter_map(|index| Some(number(index, 0, 4)? as usize)), rest)
    }
}

/// The number that one of a function's attributes holds.
pub(super) fn value_of(attributes: &[&Attribute], id: u8) -> Option<u32> {
    Some(number(attributes.iter().find(|attribute| attribute.id == id)?.value, 0, 4)? as u32)
}

/// The attributes in a function's own `.nv.info.NAME`.
pub(super) fn of_function(mut bytes: &[u8]) -> impl Iterator<Item = Attribute<'_>> {
    const SIZED: u8 = 4;
    std::iter::from_fn(move || {
        let (head, rest) = bytes.split_at_checked(4)?;
        let (value, rest) =
            if head[0] == SIZED { rest.split_at_checked(number(head, 2, 2)? as usize)? } else { (&head[2..], rest) };
        bytes = rest;
        Some(Attribute { id: head[1], value })
    })
}

/// The attributes in `.nv.info` that are of one function, each with the index of that function's symbol.
pub(super) fn of_module(bytes: &[u8]) -> impl Iterator<Item = (usize, Attribute<'_>)> {
    of_function(bytes).filter(|attribute| attribute.value.len() == 8).filter_map(|Attribute { id, value }| {
        Some((number(value, 0, 4)? as usize, Attribute { id, value: &value[4..] }))
    })
}
