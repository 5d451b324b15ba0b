//! A cubin's sections, symbols and relocations, read with a bound on the work that a damaged file can cause.

use std::cell::Cell;
use std::collections::HashMap;

use object::LittleEndian;
use object::read::elf::{ElfFile64, FileHeader, SectionHeader};

use super::container::number;
use super::names::{is_literal, without_module_id};
use crate::digest::Digest;

/// The types of a relocatable cubin's sections for global, local, shared and reserved shared memory. As with `SHT_NOBITS`,
/// which they become at the link, they have a size and no bytes.
const RESERVED_MEMORY: [u64; 4] = [0x7000_0007, 0x7000_0009, 0x7000_000a, 0x7000_0015];
/// The types of the sections that hold relocations, with the size of one in each.
const RELOCATIONS: [(u64, usize); 2] = [(4, 24), (9, 16)];
/// Sections and symbols may share bytes. Together they may cover the file this many times.
const MAX_OVERLAP: usize = 8;

pub(super) struct Section<'a> {
    pub name: &'a [u8],
    /// It is empty for a section that only reserves memory.
    pub bytes: &'a [u8],
    pub size: u64,
    pub alignment: u64,
    /// Those that apply to it, by their offsets.
    relocations: Vec<Relocation>,
}

struct Relocation {
    offset: u64,
    kind: u64,
    symbol: usize,
    addend: u64,
}

pub(super) struct Symbol<'a> {
    pub name: &'a [u8],
    /// Its name without the module id.
    pub plain_name: String,
    /// The index of its section. It is `None` for a symbol that another module defines.
    pub section: Option<usize>,
    /// `st_other`, which marks kernels and managed variables.
    pub flags: u8,
    pub offset: u64,
    pub size: u64,
    pub bytes: &'a [u8],
    /// It is the same in every build of one source: a hash of a literal's bytes, or of any other symbol's name.
    identity: Digest,
}

pub(super) struct Elf<'a> {
    pub version: u32,
    /// Whether it still needs a device link.
    pub is_relocatable: bool,
    pub sections: Vec<Section<'a>>,
    pub symbols: Vec<Symbol<'a>>,
    by_name: HashMap<&'a [u8], usize>,
    /// The bytes that may still be hashed or copied.
    budget: Cell<usize>,
}

fn damaged(error: object::Error) -> String {
    format!("a cubin is damaged: {error}")
}

impl<'a> Elf<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, String> {
        let file = ElfFile64::<LittleEndian>::parse(bytes).map_err(damaged)?;
        let mut elf = Self {
            version: file.elf_header().e_version(LittleEndian),
            is_relocatable: file.elf_header().e_type(LittleEndian) == object::elf::ET_REL,
            sections: Vec::new(),
            symbols: Vec::new(),
            by_name: HashMap::new(),
            budget: Cell::new(bytes.len() * MAX_OVERLAP),
        };
        elf.read_sections(&file, bytes)?;
        elf.read_symbols(&file)?;
        Ok(elf)
    }

    fn read_sections(&mut self, file: &ElfFile64<'a, LittleEndian>, bytes: &'a [u8]) -> Result<(), String> {
        let table = file.elf_section_table();
        let mut relocations = Vec::new();
        for header in table.iter() {
            let sh_type = number(object::bytes_of(header), 4, 4).unwrap_or(0);
            let is_reserved = RESERVED_MEMORY.contains(&sh_type);
            let bytes = if is_reserved { &[] } else { header.data(LittleEndian, bytes).map_err(damaged)? };
            let name = table.section_name(LittleEndian, header).unwrap_or_default();
            self.spend(name.len())?;
            self.by_name.insert(name, self.sections.len());
            let (size, alignment) = (header.sh_size(LittleEndian), header.sh_addralign(LittleEndian));
            self.sections.push(Section { name, bytes, size, alignment, relocations: Vec::new() });
            if let Some((_, size)) = RELOCATIONS.iter().find(|(kind, _)| *kind == sh_type) {
                self.spend(bytes.len())?;
                relocations.push((header.sh_info(LittleEndian) as usize, bytes.chunks_exact(*size)));
            }
        }
        for (target, entries) in relocations {
            let Some(section) = self.sections.get_mut(target) else { continue };
            section.relocations.extend(entries.map(|entry| {
                let field = |offset, size| number(entry, offset, size).unwrap_or(0);
                Relocation {
                    offset: field(0, 8),
                    kind: field(8, 4),
                    symbol: field(12, 4) as usize,
                    addend: field(16, 8),
                }
            }));
        }
        for section in &mut self.sections {
            section.relocations.sort_by_key(|relocation| (relocation.offset, relocation.kind));
        }
        Ok(())
    }

    fn read_symbols(&mut self, file: &ElfFile64<'a, LittleEndian>) -> Result<(), String> {
        let table = file.elf_symbol_table();
        for (index, symbol) in table.enumerate() {
            let section = table.symbol_section(LittleEndian, symbol, index).map_err(damaged)?.map(|index| index.0);
            let name = table.symbol_name(LittleEndian, symbol).map_err(damaged)?;
            let field = |offset, size| number(object::bytes_of(symbol), offset, size).unwrap_or(0);
            let (offset, size) = (field(8, 8), field(16, 8));
            let all = match section {
                Some(index) => self.sections.get(index).ok_or("a cubin is damaged: a symbol has no section")?.bytes,
                None => &[],
            };
            let bytes = all.get(offset as usize..).and_then(|rest| rest.get(..size as usize)).unwrap_or_default();
            self.spend(name.len() + bytes.len())?;
            let plain_name = without_module_id(&String::from_utf8_lossy(name));
            let is_data = is_literal(&plain_name) && !bytes.is_empty();
            let identity = Digest::of(if is_data { bytes } else { plain_name.as_bytes() });
            self.symbols.push(Symbol {
                name,
                plain_name,
                section,
                flags: field(5, 1) as u8,
                offset,
                size,
                bytes,
                identity,
            });
        }
        Ok(())
    }

    /// Counts bytes that are about to be hashed or copied, and fails if the file is too small to have so many.
    pub fn spend(&self, bytes: usize) -> Result<(), String> {
        self.budget.set(self.budget.get().checked_sub(bytes).ok_or("a cubin is damaged: its symbols overlap")?);
        Ok(())
    }

    /// The section whose name is a prefix and then a symbol's name, such as `.nv.info.` and a kernel's.
    pub fn section(&self, prefix: &str, name: &[u8]) -> Option<&Section<'a>> {
        Some(&self.sections[*self.by_name.get(&*[prefix.as_bytes(), name].concat())?])
    }

    /// The bytes of such a section, or none if there is no such section.
    pub fn bytes(&self, prefix: &str, name: &[u8]) -> Result<&'a [u8], String> {
        let bytes = self.section(prefix, name).map_or(&[][..], |section| section.bytes);
        self.spend(bytes.len()).map(|()| bytes)
    }

    /// See [`Symbol::identity`].
    pub fn identity(&self, symbol: usize) -> Digest {
        self.symbols.get(symbol).map_or(Digest::of([]), |symbol| symbol.identity)
    }

    /// A hash of the addresses that the loader writes into `size` bytes of a section. It is `None` if there are none.
    pub fn addresses(&self, section: &Section, offset: u64, size: u64) -> Result<Option<Digest>, String> {
        let all = &section.relocations;
        let from = &all[all.partition_point(|relocation| relocation.offset < offset)..];
        let inside = &from[..from.partition_point(|relocation| relocation.offset - offset < size)];
        self.spend(inside.len())?;
        let describe = |relocation: &Relocation| {
            let numbers = [relocation.offset - offset, relocation.kind, relocation.addend].map(u64::to_le_bytes);
            [numbers.as_flattened(), self.identity(relocation.symbol).as_ref()].concat()
        };
        Ok((!inside.is_empty()).then(|| Digest::of_parts(inside.iter().map(describe))))
    }
}
