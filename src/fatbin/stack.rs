//! Reads a kernel's stack and its spills from a cubin.
//!
//! A stack is no sign of spills, since local arrays lie there too. The assembler marks each instruction that spills or
//! refills a register, and the widths of those instructions add up to the bytes that `ptxas -v` prints.

use memchr::memmem;

use super::attributes::{ANNOTATIONS, Attribute, FRAME_SIZE, STACK_SIZE, TOOLKIT_VERSION, value_of};
use super::container::number;
use super::resources::Spills;

/// The size of an instruction from Volta on.
const INSTRUCTION: usize = 16;
/// CUDA 12.6, as an attribute spells it. CUDA 12.4 spills without a mark.
const FIRST_THAT_MARKS_SPILLS: u32 = 126;
/// The kind of annotation that `cuobjdump -elf` calls `SpillRefill`.
const SPILL_OR_REFILL: u64 = 1;
/// An attribute's length has 16 bits. Of a longer list of annotations, the assembler drops a multiple of this many.
const LOST_ANNOTATIONS: usize = 8192;
/// The opcodes of STL and STS. A kernel may ask for its spills to go to shared memory.
const STORES: [u64; 2] = [0x387, 0x388];
/// The opcodes of LDL and LDS.
const LOADS: [u64; 2] = [0x983, 0x984];
/// The opcodes of IADD3, IADD and VIADD with a constant.
const ADDITIONS: [u64; 3] = [0x810, 0x835, 0x836];
/// The register that points to the stack.
const STACK_POINTER: u8 = 1;

fn opcode(instruction: &[u8]) -> u64 {
    number(instruction, 0, 2).unwrap_or(0) & 0xfff
}

/// The bytes that a load or a store moves.
fn width(instruction: &[u8]) -> Option<u64> {
    // Bytes and halves have an unsigned and a signed form each.
    const WIDTHS: [u64; 7] = [1, 1, 2, 2, 4, 8, 16];
    WIDTHS.get(usize::from((instruction.get(9)? >> 1) & 7)).copied()
}

/// Whether code gives a frame back to the stack. A kernel never does, but a function that can recurse must.
fn pops_frame(code: &[u8]) -> bool {
    // An addition has its target and its first operand in these two bytes, and then its constant.
    const REGISTERS_AT: usize = 2;
    let mut places = memmem::find_iter(code, &[STACK_POINTER; 2]).filter(|at| at % INSTRUCTION == REGISTERS_AT);
    places.any(|at| {
        let instruction = &code[at - REGISTERS_AT..];
        ADDITIONS.contains(&opcode(instruction))
            && number(instruction, 4, 4).is_some_and(|constant| (constant as u32).cast_signed() > 0)
    })
}

/// The stack of a kernel in a linked cubin, with the functions that it calls. It is `None` if that has no known bound.
pub(super) fn linked_stack(attributes: &[&Attribute], code: &[u8]) -> Option<u64> {
    // From CUDA 12.6, the attribute lacks the frames of a recursive function that lies in the kernel's own code.
    value_of(attributes, STACK_SIZE).filter(|size| *size != u32::MAX && !pops_frame(code)).map(u64::from)
}

/// The stack that a kernel takes by itself.
pub(super) fn own_frame(attributes: &[&Attribute]) -> Option<u64> {
    value_of(attributes, FRAME_SIZE).map(u64::from)
}

/// The spills in a kernel's code. It is `None` if its assembler marked none, or if marks are missing or not understood.
pub(super) fn spills(attributes: &[&Attribute], code: &[u8]) -> Option<Spills> {
    // A device link may join the functions of several toolkits, so each function names its own.
    value_of(attributes, TOOLKIT_VERSION).filter(|version| *version >= FIRST_THAT_MARKS_SPILLS)?;
    let mut spills = Spills::default();
    let Some(annotations) = attributes.iter().find(|attribute| attribute.id == ANNOTATIONS) else {
        return Some(spills);
    };
    let annotations = annotations.value.chunks(8);
    let accesses = code.chunks_exact(INSTRUCTION).map(opcode).filter(|found| [STORES[0], LOADS[0]].contains(found));
    if accesses.count() >= annotations.len() + LOST_ANNOTATIONS {
        return None;
    }
    for annotation in annotations {
        if number(annotation, 0, 4)? != SPILL_OR_REFILL {
            return None;
        }
        let instruction = code.get(number(annotation, 4, 4)? as usize..)?.get(..INSTRUCTION)?;
        match opcode(instruction) {
            store if STORES.contains(&store) => spills.store_bytes += width(instruction)?,
            load if LOADS.contains(&load) => spills.load_bytes += width(instruction)?,
            _ => return None,
        }
    }
    Some(spills)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The spills of code with one 8-byte store, one 4-byte load and a NOP, given its annotations as pairs of numbers.
    fn spills_with(version: u32, annotations: &[u32]) -> Option<[u64; 2]> {
        let code = [0x387 | (5_u128 << 73), 0x983 | (4 << 73), 0x918].map(u128::to_le_bytes);
        let value: Vec<_> = annotations.iter().flat_map(|number| number.to_le_bytes()).collect();
        let toolkit = Attribute { id: TOOLKIT_VERSION, value: &version.to_le_bytes() };
        let found = spills(&[&toolkit, &Attribute { id: ANNOTATIONS, value: &value }], code.as_flattened())?;
        Some([found.store_bytes, found.load_bytes])
    }

    #[test]
    fn only_marked_instructions_count() {
        assert_eq!(spills_with(130, &[1, 0, 1, 16]), Some([8, 4]));
        assert_eq!(spills_with(126, &[]), Some([0, 0]));
    }

    #[test]
    fn what_a_cubin_does_not_tell_is_unknown() {
        assert_eq!(spills_with(124, &[]), None);
        for annotations in [&[2, 0][..], &[1, 32], &[1, 40], &[1, u32::MAX], &[1]] {
            assert_eq!(spills_with(130, annotations), None, "{annotations:?}");
        }
    }

    #[test]
    fn a_list_of_marks_that_may_have_overflowed_gives_no_figure() {
        let toolkit = Attribute { id: TOOLKIT_VERSION, value: &[130, 0, 0, 0] };
        let one_mark = Attribute { id: ANNOTATIONS, value: &[1, 0, 0, 0, 0, 0, 0, 0] };
        let of_stores = |count| spills(&[&toolkit, &one_mark], &0x387_u128.to_le_bytes().repeat(count));
        assert_eq!([of_stores(8192).is_some(), of_stores(8193).is_some()], [true, false]);
    }
}
