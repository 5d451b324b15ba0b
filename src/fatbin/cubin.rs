//! The kernels of a cubin, which is an ELF file.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::attributes::{self, Attribute, REGISTER_COUNT};
use super::container::number;
use super::elf::{Elf, Section, Symbol};
use super::names::{is_literal, without_module_id};
use super::properties::{CONSTANT_BANKS, Properties, STRINGS};
use super::resources::{Spills, reserved_shared_bytes};
use super::{Contents, Kernel, stack};
use crate::capability::{Capability, CudaVersion, Device, Suffix};
use crate::digest::Digest;

/// In a symbol's `st_other`.
const ENTRY: u8 = 0x10;
/// Up to this alignment, a section's is only that of the widest type in it, which shows in the instructions.
const USUAL_ALIGNMENT: u64 = 16;

pub(super) struct Cubin {
    /// As its own header tells, which does not always show a suffix. A fatbin entry does.
    pub arch: Capability,
    pub cuda: Option<CudaVersion>,
    pub reserved_shared_bytes: u64,
    pub contents: Contents,
}

/// Whether code does nothing but end, trap, or report an assertion.
fn is_hollow(code: &[u8], arch: Capability, asserts: bool) -> bool {
    // The low 12 bits of a 16-byte instruction, from Volta on.
    const TRAP: u64 = 0x95c;
    const CALLS: [u64; 2] = [0x343, 0x943];
    // EXIT, BRA, NOP and LEPC, then moves, additions and loads of constants, none of which stores anything.
    const IDLE: [u64; 22] = [
        0x94d, 0x947, 0x918, 0x34e, 0x94e, 0x202, 0x802, 0xa02, 0xc02, 0x882, 0x224, 0x424, 0x624, 0xe24, 0xb82, 0xab9,
        0x7ac, 0x805, 0x431, 0x435, 0x210, 0x810,
    ];
    const VOLTA: u32 = 7;
    const MAX_HOLLOW_BYTES_BEFORE_VOLTA: usize = 64;
    if arch.device.major < VOLTA {
        return code.len() <= MAX_HOLLOW_BYTES_BEFORE_VOLTA;
    }
    let opcodes = || code.chunks_exact(16).map(|instruction| number(instruction, 0, 2).unwrap_or(0) & 0xfff);
    let fails = asserts || opcodes().any(|opcode| opcode == TRAP);
    opcodes().all(|opcode| opcode == TRAP || IDLE.contains(&opcode) || fails && CALLS.contains(&opcode))
}

/// The capability in the ELF header, which has no `f` suffix.
fn arch_in_header(bytes: &[u8]) -> Capability {
    const EI_ABIVERSION: usize = 8;
    const E_FLAGS: usize = 48;
    let flags = number(bytes, E_FLAGS, 4).unwrap_or(0) as u32;
    // The flags have one layout up to ABI version 7, and another from 8.
    let is_old_layout = bytes[EI_ABIVERSION] < 8;
    let arch = if is_old_layout { flags & 0xff } else { flags >> 8 & 0xff };
    let specific_flag = if is_old_layout { 0x800 } else { 0x8 };
    let suffix = if flags & specific_flag != 0 && arch >= 90 { Suffix::Specific } else { Suffix::Plain };
    Capability { device: Device::new(arch / 10, arch % 10), suffix }
}

/// The capability among the assembler's options, in the text of `.note.nv.tkinfo`.
fn arch_in_note(note: &str) -> Option<Capability> {
    let (_, rest) = note.split_once("-arch sm_")?;
    rest.split(|c: char| !c.is_ascii_alphanumeric()).next()?.parse().ok()
}

/// The toolkit that the note names, or else the one in the ELF header's version, where 128 is CUDA 12.8.
fn toolkit(note: &str, elf_version: u32) -> Option<CudaVersion> {
    let in_note = note.split_once("release ").and_then(|(_, rest)| CudaVersion::from_release(rest));
    let in_header = (100..1000).contains(&elf_version).then(|| CudaVersion::new(elf_version / 10, elf_version % 10));
    in_note.or(in_header)
}

/// Reads the functions and variables of a cubin.
struct Reader<'a> {
    elf: &'a Elf<'a>,
    arch: Capability,
    /// The attributes in `.nv.info`, by the index of their function's symbol.
    attributes: HashMap<usize, Vec<Attribute<'a>>>,
    /// Whether any of its code can report an assertion.
    asserts: bool,
    /// The indices of the symbols of the functions that call or name another function.
    callers: HashSet<u64>,
}

impl Reader<'_> {
    /// Hashes of what decides how a function runs, beside the bytes of its instructions, by what `diff` calls them.
    fn attributes(&self, index: usize, symbol: &Symbol, code: &Section) -> Result<BTreeMap<String, String>, String> {
        let elf = self.elf;
        let mut aspects = Properties::default();
        let own: Vec<_> = attributes::of_function(elf.bytes(".nv.info.", symbol.name)?).collect();
        for attribute in own.iter().chain(self.attributes.get(&index).into_iter().flatten()) {
            let Some(aspect) = attribute.aspect() else { continue };
            let (symbols, rest) = attribute.symbols_and_rest();
            let symbols = Digest::of_parts(symbols.map(|symbol| elf.identity(symbol)));
            aspects.add(aspect, Digest::of_parts([&[attribute.id], symbols.as_ref(), rest]));
        }
        if let Some(shared) =
            elf.section(".nv.shared.", symbol.name).filter(|shared| shared.alignment > USUAL_ALIGNMENT)
        {
            aspects.add(attributes::OTHER, Digest::of(shared.alignment.to_le_bytes()));
        }
        // Two functions with the same bytes may call other functions, or use other variables.
        for section in [Some(code), elf.section(".nv.constant2.", symbol.name)].into_iter().flatten() {
            if let Some(addresses) = elf.addresses(section, 0, section.size)? {
                aspects.add("addresses", addresses);
            }
        }
        Ok(aspects.hashes())
    }

    fn kernel(&self, index: usize, symbol: &Symbol, code: &Section) -> Result<Kernel, String> {
        self.elf.spend(code.bytes.len())?;
        // The compiler keeps some of a kernel's literals in this bank.
        let constants = self.elf.bytes(".nv.constant2.", symbol.name)?;
        let own: Vec<_> = attributes::of_function(self.elf.bytes(".nv.info.", symbol.name)?).collect();
        let all: Vec<_> = self.attributes.get(&index).into_iter().flatten().chain(&own).collect();
        let stack_bytes = if self.elf.is_relocatable {
            // Only the device link adds up the frames of the functions that it calls.
            stack::own_frame(&all).filter(|_| !self.callers.contains(&(index as u64)))
        } else {
            stack::linked_stack(&all, code.bytes)
        };
        let goes_without_saying = |spills: &Spills| stack_bytes == Some(0) && spills.bytes() == 0;
        Ok(Kernel {
            name: symbol.plain_name.clone(),
            bytes: code.bytes.len() as u64,
            hash: Digest::of_parts([code.bytes, constants]).short(),
            registers: attributes::value_of(&all, REGISTER_COUNT),
            stack_bytes,
            spills: stack::spills(&all, code.bytes).filter(|spills| !goes_without_saying(spills)),
            shared_bytes: Some(self.elf.section(".nv.shared.", symbol.name).map_or(0, |section| section.size)),
            hollow: is_hollow(code.bytes, self.arch, self.asserts),
            attributes: self.attributes(index, symbol, code)?,
        })
    }

    /// A hash of what there is to a variable beside its bytes: its size, its kind of memory and the addresses in it.
    fn variable(&self, symbol: &Symbol, section: &Section) -> Result<Digest, String> {
        self.elf.spend(section.name.len())?;
        let memory = without_module_id(&String::from_utf8_lossy(section.name));
        // Instructions name a variable in global memory by a relocation, and any other by its offset.
        let place =
            if memory.starts_with(".nv.global") { section.alignment.max(USUAL_ALIGNMENT) } else { symbol.offset };
        let addresses = self.elf.addresses(section, symbol.offset, symbol.size)?;
        Ok(Digest::of(format!("{memory} {place} {} {} {addresses:?}", symbol.size, symbol.flags)))
    }

    fn contents(&self) -> Result<Contents, String> {
        let mut contents = Contents::default();
        for (index, symbol) in self.elf.symbols.iter().enumerate() {
            let Some(section) = symbol.section.map(|index| &self.elf.sections[index]) else { continue };
            if symbol.flags & ENTRY != 0 {
                contents.kernels.push(self.kernel(index, symbol, section)?);
                continue;
            }
            let name = &symbol.plain_name;
            let is_function = section.name.starts_with(b".text");
            // Each kernel has its parameters in this bank, under one name.
            if symbol.size == 0 || section.name.starts_with(b".nv.constant0") {
                continue;
            } else if is_literal(name) {
                if !is_function && !symbol.bytes.is_empty() {
                    contents.properties.add(STRINGS, Digest::of(symbol.bytes));
                }
                continue;
            }
            let properties = if is_function {
                Digest::of_parts(self.attributes(index, symbol, section)?.values())
            } else {
                self.variable(symbol, section)?
            };
            contents.properties.add(name, properties);
            if symbol.bytes.iter().any(|byte| *byte != 0) {
                contents.others.insert(name.clone(), Digest::of(symbol.bytes).short());
            }
        }
        // The banks that all kernels share hold the addresses of variables and strings, and further literals.
        // The variables of the third bank are listed by their names.
        for section in &self.elf.sections {
            if matches!(section.name.strip_prefix(b".nv.constant"), Some([bank]) if *bank != b'3') {
                self.elf.spend(section.bytes.len())?;
                let addresses = self.elf.addresses(section, 0, section.size)?;
                let parts = [section.name, section.bytes, addresses.as_ref().map_or(&[], AsRef::as_ref)];
                contents.properties.add(CONSTANT_BANKS, Digest::of_parts(parts));
            }
        }
        Ok(contents)
    }
}

pub(super) fn read(bytes: &[u8]) -> Result<Cubin, String> {
    let elf = Elf::parse(bytes)?;
    let note = String::from_utf8_lossy(elf.bytes(".note.nv.tkinfo", b"")?);
    let arch = arch_in_note(&note).unwrap_or_else(|| arch_in_header(bytes));
    let mut attributes = HashMap::<_, Vec<_>>::new();
    for (symbol, attribute) in attributes::of_module(elf.bytes(".nv.info", b"")?) {
        attributes.entry(symbol).or_default().push(attribute);
    }
    let asserts = elf.symbols.iter().any(|symbol| symbol.name == b"__assertfail");
    // Each entry of the call graph is a caller and then what it calls.
    let callers = elf.bytes(".nv.callgraph", b"")?.chunks_exact(8).filter_map(|call| number(call, 0, 4)).collect();
    let contents = Reader { elf: &elf, arch, attributes, asserts, callers }.contents()?;
    let reserved_shared_bytes = reserved_shared_bytes(arch, !elf.is_relocatable);
    Ok(Cubin { arch, cuda: toolkit(&note, elf.version), reserved_shared_bytes, contents })
}
