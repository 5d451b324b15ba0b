//! Writes a data library: a shared library that has fatbins, one symbol for their start, and no code.
//!
//! Its sections have nvcc's names, so `cuobjdump` and cukiln read it as they read any other library.

use std::collections::{HashMap, HashSet};
use std::io::{self, Write};

use object::elf::{self, Dyn64, FileHeader64, ProgramHeader64, SectionHeader64, Sym64};
use object::{I64, LittleEndian as LE, U16, U32, U64, bytes_of, bytes_of_slice};

use crate::digest::Digest;
use crate::fatbin::{Fatbin, LINKED_SECTION, RELOCATABLE_SECTION, WRAPPER_SECTION, shared};

/// The fatbins start here in the file. The headers and the loader's tables come before.
const FIRST_FATBIN: u64 = 0x800;
/// The largest page of any system. The fatbins lie that much further in memory, and so share no page with the tables.
const PAGE: u64 = 0x10000;
/// nvcc aligns each fatbin to this many bytes.
const ALIGNMENT: u64 = 8;

/// The places of some sections in the section table.
const SYMBOLS: u32 = 2;
const STRINGS: u32 = 3;
const FIRST_FATBIN_SECTION: u16 = 5;

/// A data library that is laid out, and yet to be written.
pub(super) struct DataLibrary<'a> {
    /// It ends in a hash of the project's name and the fatbins, so no other bundle in a process can stand in for it.
    pub symbol: String,
    /// Each fatbin once. The relocatable ones come last, since they have a section of their own.
    fatbins: Vec<&'a Fatbin<'a>>,
    /// Where each fatbin starts, from the symbol.
    offsets: HashMap<(bool, Digest), u64>,
    /// The bytes from the symbol to the end of the last fatbin.
    size: u64,
}

fn padded(fatbin: &Fatbin) -> u64 {
    (fatbin.bytes.len() as u64).next_multiple_of(ALIGNMENT)
}

/// The section headers of a file, and the table of their names.
struct Sections {
    headers: Vec<SectionHeader64<LE>>,
    names: Vec<u8>,
}

impl Sections {
    /// Adds a section that is not loaded, and gives its header for further fields.
    fn add(&mut self, name: &str, kind: elf::SectionType, offset: u64, size: u64) -> &mut SectionHeader64<LE> {
        let sh_name = U32::new(LE, self.names.len() as u32);
        self.names.extend(name.bytes().chain([0]));
        self.headers.push_mut(SectionHeader64 {
            sh_name,
            sh_type: U32::new(LE, kind),
            sh_flags: U64::default(),
            sh_addr: U64::default(),
            sh_offset: U64::new(LE, offset),
            sh_size: U64::new(LE, size),
            sh_link: U32::default(),
            sh_info: U32::default(),
            sh_addralign: U64::new(LE, if offset == 0 { 0 } else { ALIGNMENT }),
            sh_entsize: U64::default(),
        })
    }
}

/// Adds a table to the start of the file, with its section, and gives its address.
fn add_table(head: &mut Vec<u8>, sections: &mut Sections, name: &str, kind: elf::SectionType, content: &[u8]) -> u64 {
    let address = head.len() as u64;
    head.extend(content);
    head.resize(head.len().next_multiple_of(ALIGNMENT as usize), 0);
    let (link, info, entry_size) = match kind {
        elf::SHT_HASH => (SYMBOLS, 0, size_of::<u32>()),
        elf::SHT_DYNSYM => (STRINGS, 1, size_of::<Sym64<LE>>()),
        elf::SHT_DYNAMIC => (STRINGS, 0, size_of::<Dyn64<LE>>()),
        _ => (0, 0, 0),
    };
    let header = sections.add(name, kind, address, content.len() as u64);
    header.sh_flags.set(LE, if kind == elf::SHT_DYNAMIC { elf::SHF_ALLOC | elf::SHF_WRITE } else { elf::SHF_ALLOC });
    header.sh_addr.set(LE, address);
    header.sh_link.set(LE, link);
    header.sh_info.set(LE, info);
    header.sh_entsize.set(LE, entry_size as u64);
    address
}

fn segment(kind: elf::ProgramType, flags: elf::ProgramFlags, offset: u64, size: u64) -> ProgramHeader64<LE> {
    let address = if offset >= FIRST_FATBIN { offset + PAGE } else { offset };
    ProgramHeader64 {
        p_type: U32::new(LE, kind),
        p_flags: U32::new(LE, flags),
        p_offset: U64::new(LE, offset),
        p_vaddr: U64::new(LE, address),
        p_paddr: U64::new(LE, address),
        p_filesz: U64::new(LE, size),
        p_memsz: U64::new(LE, size),
        p_align: U64::new(LE, if kind == elf::PT_LOAD { PAGE } else { ALIGNMENT }),
    }
}

impl<'a> DataLibrary<'a> {
    /// Lays out the distinct ones among some fatbins, of which there is at least one.
    pub fn new(project_name: &str, fatbins: impl IntoIterator<Item = &'a Fatbin<'a>>) -> Self {
        let mut seen = HashSet::new();
        let mut fatbins: Vec<_> = fatbins.into_iter().filter(|fatbin| seen.insert(fatbin.identity())).collect();
        fatbins.sort_by_key(|fatbin| fatbin.relocatable);
        let (mut offsets, mut size) = (HashMap::new(), 0);
        for fatbin in &fatbins {
            offsets.insert(fatbin.identity(), size);
            size += padded(fatbin);
        }
        let contents = fatbins.iter().map(|fatbin| fatbin.digest.as_ref());
        let hash = Digest::of_parts([project_name.as_bytes()].into_iter().chain(contents));
        Self { symbol: format!("{}{}", shared::SYMBOL_PREFIX, &hash.to_string()[..32]), fatbins, offsets, size }
    }

    pub fn file_name(&self) -> String {
        shared::file_name(&self.symbol)
    }

    /// Where one of its fatbins starts, from the symbol.
    pub fn offset_of(&self, fatbin: &Fatbin) -> u64 {
        self.offsets[&fatbin.identity()]
    }

    /// Where one of its fatbins starts in the file.
    pub fn place_of(&self, fatbin: &Fatbin) -> u64 {
        FIRST_FATBIN + self.offset_of(fatbin)
    }

    /// Adds the tables by which the loader finds the symbol, and gives the segment that names them.
    fn add_loaders_tables(&self, head: &mut Vec<u8>, sections: &mut Sections) -> ProgramHeader64<LE> {
        let strings = format!("\0{}\0{}\0", self.symbol, self.file_name());
        let symbol = Sym64 {
            st_name: U32::new(LE, 1),
            st_info: elf::SymbolInfo::new(elf::STB_GLOBAL, elf::STT_OBJECT),
            st_other: Default::default(),
            st_shndx: U16::new(LE, elf::SymbolSection(FIRST_FATBIN_SECTION)),
            st_value: U64::new(LE, PAGE + FIRST_FATBIN),
            st_size: U64::new(LE, self.size),
        };
        // The hash table has one bucket and two symbols. The bucket leads to the second, where its chain ends.
        let hash = [1_u32, 2, 1, 0, 0].map(u32::to_le_bytes);
        let symbols = [Sym64::default(), symbol];
        let entries = [
            (elf::DT_SONAME, self.symbol.len() as u64 + 2),
            (elf::DT_HASH, add_table(head, sections, ".hash", elf::SHT_HASH, hash.as_flattened())),
            (elf::DT_SYMTAB, add_table(head, sections, ".dynsym", elf::SHT_DYNSYM, bytes_of_slice(&symbols))),
            (elf::DT_STRTAB, add_table(head, sections, ".dynstr", elf::SHT_STRTAB, strings.as_bytes())),
            (elf::DT_STRSZ, strings.len() as u64),
            (elf::DT_SYMENT, size_of::<Sym64<LE>>() as u64),
            (elf::DT_NULL, 0),
        ];
        let entries = entries.map(|(tag, value)| Dyn64 { d_tag: I64::new(LE, tag), d_val: U64::new(LE, value) });
        let address = add_table(head, sections, ".dynamic", elf::SHT_DYNAMIC, bytes_of_slice(&entries));
        segment(elf::PT_DYNAMIC, elf::PF_R | elf::PF_W, address, size_of_val(&entries) as u64)
    }

    fn add_fatbin_sections(&self, sections: &mut Sections) {
        for members in self.fatbins.chunk_by(|one, next| one.relocatable == next.relocatable) {
            let name = if members[0].relocatable { RELOCATABLE_SECTION } else { LINKED_SECTION };
            let (offset, size) = (self.place_of(members[0]), members.iter().map(|fatbin| padded(fatbin)).sum());
            let header = sections.add(name, elf::SHT_PROGBITS, offset, size);
            header.sh_flags.set(LE, elf::SHF_ALLOC);
            header.sh_addr.set(LE, PAGE + offset);
        }
    }

    /// Gives all that follows the fatbins, but for the section headers. The loader reads none of it.
    fn tail(&self, sections: &mut Sections) -> Vec<u8> {
        // Only its wrapper tells a reader that a fatbin is the result of a device link.
        let wrapper = |fatbin: &&Fatbin| fatbin.wrapper(PAGE + self.place_of(fatbin));
        let mut tail: Vec<_> = self.fatbins.iter().flat_map(wrapper).collect();
        let start = FIRST_FATBIN + self.size;
        sections.add(WRAPPER_SECTION, elf::SHT_PROGBITS, start, tail.len() as u64);
        const NAMES: &str = ".shstrtab";
        let size = sections.names.len() + NAMES.len() + 1;
        sections.add(NAMES, elf::SHT_STRTAB, start + tail.len() as u64, size as u64);
        tail.extend(&sections.names);
        tail.resize(tail.len().next_multiple_of(ALIGNMENT as usize), 0);
        tail
    }

    /// Writes it for the system of the library whose ELF header is `model`.
    pub fn write(&self, mut model: FileHeader64<LE>, to: &mut impl Write) -> io::Result<()> {
        const SEGMENTS: usize = 4;
        let mut head = vec![0; size_of_val(&model) + SEGMENTS * size_of::<ProgramHeader64<LE>>()];
        let mut sections = Sections { headers: Vec::new(), names: Vec::new() };
        sections.add("", elf::SHT_NULL, 0, 0);
        let dynamic = self.add_loaders_tables(&mut head, &mut sections);
        self.add_fatbin_sections(&mut sections);
        let tail = self.tail(&mut sections);
        let segments: [_; SEGMENTS] = [
            // Before glibc 2.35, the loader writes to the dynamic section.
            segment(elf::PT_LOAD, elf::PF_R | elf::PF_W, 0, head.len() as u64),
            segment(elf::PT_LOAD, elf::PF_R, FIRST_FATBIN, self.size),
            dynamic,
            // A library without this segment asks for an executable stack.
            segment(elf::PT_GNU_STACK, elf::PF_R | elf::PF_W, 0, 0),
        ];
        model.e_entry.set(LE, 0);
        model.e_phoff.set(LE, size_of::<FileHeader64<LE>>() as u64);
        model.e_phnum.set(LE, SEGMENTS as u16);
        model.e_shoff.set(LE, FIRST_FATBIN + self.size + tail.len() as u64);
        model.e_shnum.set(LE, sections.headers.len() as u16);
        model.e_shstrndx.set(LE, elf::SymbolSection(sections.headers.len() as u16 - 1));
        let headers = [bytes_of(&model), bytes_of_slice(&segments)].concat();
        head[..headers.len()].copy_from_slice(&headers);
        head.resize(FIRST_FATBIN as usize, 0);

        to.write_all(&head)?;
        for fatbin in &self.fatbins {
            to.write_all(fatbin.bytes)?;
            to.write_all(&[0; ALIGNMENT as usize][..padded(fatbin) as usize - fatbin.bytes.len()])?;
        }
        to.write_all(&tail)?;
        to.write_all(bytes_of_slice(&sections.headers))
    }
}
