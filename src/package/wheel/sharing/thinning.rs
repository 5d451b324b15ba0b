//! Thins a linked library: takes its fatbins out, and has the loader point their wrappers into a data library.
//!
//! Host code reaches a fatbin only through the pointer in its wrapper, which a relocation fills in. That relocation now
//! names the data library's symbol, so no instruction changes, and no code or data gets another address. The loader's
//! tables, which gain that symbol, move to where the fatbins were. The rest of that space is cut from the file.

use std::collections::BTreeMap;
use std::ops::Range;

use object::elf::{self, Dyn64, FileHeader64, ProgramHeader64, Rela64, SectionHeader64, Sym64};
use object::read::elf::{FileHeader, SectionHeader};
use object::{I64, LittleEndian as LE, U16, U32, U64, bytes_of, bytes_of_slice};

use super::data_library::DataLibrary;
use crate::fatbin::{Fatbin, LINKED_SECTION, RELOCATABLE_SECTION, fatbins};

/// Why a library cannot be thinned, as a clause that starts with "it" or "its".
pub(super) type Obstacle = String;

/// The entries of the dynamic section that hold the address of a table which moves.
const TABLE_ADDRESSES: [elf::DynamicTag; 5] =
    [elf::DT_HASH, elf::DT_GNU_HASH, elf::DT_SYMTAB, elf::DT_STRTAB, elf::DT_VERSYM];

fn damaged(error: object::Error) -> Obstacle {
    format!("its ELF structure is damaged: {error}")
}

fn file_range(section: &SectionHeader64<LE>) -> Range<u64> {
    let (offset, size) = section.file_range(LE).unwrap_or_default();
    offset..offset + size
}

fn addresses(section: &SectionHeader64<LE>) -> Range<u64> {
    section.sh_addr(LE)..section.sh_addr(LE).saturating_add(section.sh_size(LE))
}

/// A library as it was linked, with what must be known to thin it.
pub(super) struct Library<'a> {
    pub bytes: &'a [u8],
    pub header: FileHeader64<LE>,
    /// They are in the order of the file.
    pub fatbins: Vec<Fatbin<'a>>,
    segments: Vec<ProgramHeader64<LE>>,
    sections: Vec<SectionHeader64<LE>>,
    /// The places in `sections` of those with fatbins, in the order of the file.
    fatbin_sections: Vec<usize>,
}

/// What the dynamic section is to say of the data library, as offsets in the string table.
struct NewStrings {
    symbol: u32,
    needed: u64,
    search_path: u64,
}

/// A library while it is being thinned. Its offsets are those of the linked file, until [`Self::write`] cuts that.
struct Draft<'a> {
    library: &'a Library<'a>,
    segments: Vec<ProgramHeader64<LE>>,
    sections: Vec<SectionHeader64<LE>>,
    /// The new content of the sections that change, by their places in `sections`.
    contents: BTreeMap<usize, Vec<u8>>,
    /// The entries of the dynamic section, without those that end it.
    dynamic: Vec<(elf::DynamicTag, u64)>,
    /// The parts of the file that are left out, in its order.
    cuts: Vec<Range<u64>>,
}

impl<'a> Library<'a> {
    pub fn read(bytes: &'a [u8]) -> Result<Self, Obstacle> {
        let header = FileHeader64::<LE>::parse(bytes).map_err(damaged)?;
        let table = header.sections(LE, bytes).map_err(damaged)?;
        let mut fatbin_sections = Vec::new();
        for (index, section) in table.enumerate() {
            section.data(LE, bytes).map_err(damaged)?;
            let name = table.section_name(LE, section).unwrap_or_default();
            if [LINKED_SECTION, RELOCATABLE_SECTION].iter().any(|known| known.as_bytes() == name) {
                fatbin_sections.push(index.0);
            }
        }
        let sections: Vec<_> = table.iter().copied().collect();
        fatbin_sections.sort_by_key(|index| sections[*index].sh_offset(LE));
        let segments = header.program_headers(LE, bytes).map_err(damaged)?.to_vec();
        let mut fatbins = fatbins(bytes)?;
        fatbins.sort_by_key(|fatbin| fatbin.offset);
        Ok(Self { bytes, header: *header, fatbins, segments, sections, fatbin_sections })
    }

    /// The place of the first section of a type.
    fn find(&self, kind: elf::SectionType) -> Result<usize, Obstacle> {
        let found = self.sections.iter().position(|section| section.sh_type(LE) == kind);
        found.ok_or_else(|| "it lacks one of the loader's tables".to_owned())
    }

    fn content(&self, index: usize) -> &'a [u8] {
        self.sections.get(index).and_then(|section| section.data(LE, self.bytes).ok()).unwrap_or_default()
    }

    fn entries<T: object::Pod>(&self, index: usize) -> &'a [T] {
        object::slice_from_all_bytes(self.content(index)).unwrap_or_default()
    }

    /// The bytes of the library without its fatbins. `folder` is the search path's entry for the data library.
    pub fn thinned(&self, data: &DataLibrary, folder: &str) -> Result<Vec<u8>, Obstacle> {
        let entries = self.entries::<Dyn64<LE>>(self.find(elf::SHT_DYNAMIC)?);
        let dynamic = entries.iter().map(|entry| (entry.d_tag.get(LE), entry.d_val.get(LE)));
        let mut draft = Draft {
            library: self,
            segments: self.segments.clone(),
            sections: self.sections.clone(),
            contents: BTreeMap::new(),
            dynamic: dynamic.take_while(|(tag, _)| *tag != elf::DT_NULL).collect(),
            cuts: Vec::new(),
        };
        let strings = draft.add_strings(data, folder)?;
        let symbol = draft.add_symbol(strings.symbol)?;
        draft.redirect_wrappers(data, symbol)?;
        let tables = draft.move_tables()?;
        draft.rewrite_dynamic(&strings)?;
        for index in &self.fatbin_sections {
            draft.cut(*index, &tables)?;
        }
        draft.write()
    }
}

impl Draft<'_> {
    fn value(&self, tag: elf::DynamicTag) -> Option<u64> {
        self.dynamic.iter().find(|(own, _)| *own == tag).map(|(_, value)| *value)
    }

    /// Changes an entry of the dynamic section, or adds it.
    fn set(&mut self, tag: elf::DynamicTag, value: u64) {
        match self.dynamic.iter_mut().find(|(own, _)| *own == tag) {
            Some(entry) => entry.1 = value,
            None => self.dynamic.push((tag, value)),
        }
    }

    /// The new content of a section, which starts as a copy of the old.
    fn edit(&mut self, index: usize) -> &mut Vec<u8> {
        self.contents.entry(index).or_insert_with(|| self.library.content(index).to_vec())
    }

    /// The tag of the library's search path. The loader ignores DT_RPATH beside DT_RUNPATH.
    fn search_tag(&self) -> elf::DynamicTag {
        [elf::DT_RUNPATH, elf::DT_RPATH].into_iter().find(|tag| self.value(*tag).is_some()).unwrap_or(elf::DT_RUNPATH)
    }

    fn add_strings(&mut self, data: &DataLibrary, folder: &str) -> Result<NewStrings, Obstacle> {
        let index = self.sections[self.library.find(elf::SHT_DYNSYM)?].sh_link(LE) as usize;
        let old = self.library.content(index);
        if old.is_empty() {
            return Err("it has no string table".to_owned());
        }
        let old_path = self.value(self.search_tag()).and_then(|at| old.get(at as usize..)?.split(|c| *c == 0).next());
        let search_path = Vec::from_iter(old_path.into_iter().chain([folder.as_bytes()])).join(&b':');
        let table = self.edit(index);
        let mut add = |text: &[u8]| {
            let offset = table.len() as u64;
            table.extend(text.iter().chain(&[0]));
            offset
        };
        let strings = NewStrings {
            symbol: add(data.symbol.as_bytes()) as u32,
            needed: add(data.file_name().as_bytes()),
            search_path: add(&search_path),
        };
        let size = table.len() as u64;
        self.set(elf::DT_STRSZ, size);
        Ok(strings)
    }

    /// Adds the data library's symbol to each table that has an entry for every symbol, and gives its number.
    fn add_symbol(&mut self, name: u32) -> Result<u32, Obstacle> {
        let library = self.library;
        let index = library.find(elf::SHT_DYNSYM)?;
        let symbols = library.entries::<Sym64<LE>>(index);
        if symbols.iter().any(|symbol| library.fatbin_sections.contains(&symbol.st_shndx.get(LE).0.into())) {
            return Err("it exports a symbol in a fatbin".to_owned());
        }
        let st_info = elf::SymbolInfo::new(elf::STB_GLOBAL, elf::STT_OBJECT);
        self.edit(index).extend(bytes_of(&Sym64 { st_name: U32::new(LE, name), st_info, ..Sym64::default() }));
        if let Ok(versions) = library.find(elf::SHT_GNU_VERSYM) {
            self.edit(versions).extend(bytes_of(&U16::new(LE, elf::VER_NDX_GLOBAL.0)));
        }
        // The symbol is undefined, so no bucket leads to it. In each hash table it only ends a chain of its own.
        if let Ok(hashes) = library.find(elf::SHT_GNU_HASH) {
            self.edit(hashes).extend(1_u32.to_le_bytes());
        }
        let number = symbols.len() as u32;
        if let Ok(hashes) = library.find(elf::SHT_HASH) {
            let table = self.edit(hashes);
            table.extend(0_u32.to_le_bytes());
            let count = table.get_mut(4..8).ok_or("its hash table is damaged")?;
            count.copy_from_slice(&(number + 1).to_le_bytes());
        }
        Ok(number)
    }

    /// Replaces each relocation that gives a fatbin's address by one that gives the address of its copy.
    fn redirect_wrappers(&mut self, data: &DataLibrary, symbol: u32) -> Result<(), Obstacle> {
        let library = self.library;
        let (relative, absolute) = match library.header.e_machine(LE) {
            elf::EM_X86_64 => (elf::R_X86_64_RELATIVE, elf::R_X86_64_64),
            elf::EM_AARCH64 => (elf::R_AARCH64_RELATIVE, elf::R_AARCH64_ABS64),
            _ => return Err("it is for an unknown processor".to_owned()),
        };
        let is_loaders = |section: &SectionHeader64<LE>| {
            section.sh_type(LE) == elf::SHT_RELA && Some(section.sh_addr(LE)) == self.value(elf::DT_RELA)
        };
        let index = library.sections.iter().position(is_loaders).ok_or("it has no table of relocations")?;
        let is_relative = |relocation: &Rela64<LE>| relocation.r_type(LE, false) == relative;
        let target = |relocation: &Rela64<LE>| relocation.r_addend.get(LE) as u64;
        let in_fatbin = |at| library.fatbin_sections.iter().any(|own| addresses(&library.sections[*own]).contains(&at));
        let (mut redirected, kept): (Vec<Rela64<LE>>, Vec<_>) = library
            .entries(index)
            .iter()
            .partition(|relocation| is_relative(relocation) && in_fatbin(target(relocation)));

        let by_address: BTreeMap<_, _> = library.fatbins.iter().map(|fatbin| (fatbin.address, fatbin)).collect();
        let mut unreached = by_address.clone();
        for relocation in &mut redirected {
            let fatbin = by_address.get(&target(relocation)).ok_or("it points into the middle of a fatbin")?;
            unreached.remove(&fatbin.address);
            relocation.set_r_info(LE, false, symbol, absolute);
            relocation.r_addend.set(LE, data.offset_of(fatbin) as i64);
        }
        if !unreached.is_empty() {
            return Err("its code reads a fatbin that has no wrapper".to_owned());
        }
        // The loader takes this many of the first relocations to be relative without looking.
        if let Some(count) = self.value(elf::DT_RELACOUNT) {
            self.set(elf::DT_RELACOUNT, count.min(kept.iter().take_while(|kept| is_relative(kept)).count() as u64));
        }
        self.contents.insert(index, bytes_of_slice(&[kept, redirected].concat()).to_vec());
        Ok(())
    }

    /// Moves the tables that have grown to the start of the largest section of fatbins, and gives their new addresses.
    ///
    /// The notes move too, since they may follow the program headers, which gain an entry for each cut.
    fn move_tables(&mut self) -> Result<Range<u64>, Obstacle> {
        let library = self.library;
        let all = library.fatbin_sections.iter().map(|index| &library.sections[*index]);
        let room = all.max_by_key(|section| section.sh_size(LE)).ok_or("it has no fatbin")?;
        let has_grown =
            |index: &usize| self.contents.get(index).is_some_and(|new| new.len() > library.content(*index).len());
        let is_note = |section: &SectionHeader64<LE>| section.sh_type(LE) == elf::SHT_NOTE && section.sh_addr(LE) != 0;
        let mut moving: Vec<_> =
            (0..self.sections.len()).filter(|index| has_grown(index) || is_note(&self.sections[*index])).collect();
        moving.sort_by_key(|index| self.sections[*index].sh_addr(LE));

        let mut end = room.sh_addr(LE);
        for index in moving {
            let size = self.edit(index).len() as u64;
            let section = &mut self.sections[index];
            let address = end.checked_next_multiple_of(section.sh_addralign(LE).max(1)).unwrap_or(u64::MAX);
            end = address.saturating_add(size);
            if end > addresses(room).end {
                return Err("its device code is smaller than its symbol table".to_owned());
            }
            let (old, offset) = (section.sh_addr(LE), room.sh_offset(LE) + (address - room.sh_addr(LE)));
            section.sh_addr.set(LE, address);
            section.sh_offset.set(LE, offset);
            section.sh_size.set(LE, size);
            for (new, linked) in self.segments.iter_mut().zip(&library.segments) {
                if linked.p_type.get(LE) != elf::PT_LOAD && linked.p_vaddr.get(LE) == old {
                    place(new, offset, address, linked.p_filesz.get(LE));
                }
            }
            for entry in self.dynamic.iter_mut().filter(|entry| TABLE_ADDRESSES.contains(&entry.0) && entry.1 == old) {
                entry.1 = address;
            }
        }
        Ok(room.sh_addr(LE)..end)
    }

    fn rewrite_dynamic(&mut self, strings: &NewStrings) -> Result<(), Obstacle> {
        self.set(self.search_tag(), strings.search_path);
        self.dynamic.insert(0, (elf::DT_NEEDED, strings.needed));
        let index = self.library.find(elf::SHT_DYNAMIC)?;
        let entry = |(tag, value): &(_, _)| Dyn64 { d_tag: I64::new(LE, *tag), d_val: U64::new(LE, *value) };
        let mut content = bytes_of_slice(&Vec::from_iter(self.dynamic.iter().map(entry))).to_vec();
        // GNU ld leaves some entries spare for this purpose. One must remain to end the list.
        let size = self.library.content(index).len();
        if content.len() >= size {
            return Err("its linker left no spare entries in the dynamic section".to_owned());
        }
        content.resize(size, 0);
        self.contents.insert(index, content);
        Ok(())
    }

    /// Empties a section of fatbins, and splits its segment around the whole pages of it that `tables` leave free.
    fn cut(&mut self, index: usize, tables: &Range<u64>) -> Result<(), Obstacle> {
        let section = &self.library.sections[index];
        let Range { start, end } = addresses(section);
        let free = if tables.start == start { tables.end } else { start };
        self.sections[index].sh_size.set(LE, 0);
        let span = |segment: &ProgramHeader64<LE>| {
            segment.p_vaddr.get(LE)..segment.p_vaddr.get(LE).saturating_add(segment.p_filesz.get(LE))
        };
        let holds_it = |segment: &ProgramHeader64<LE>| {
            let is_constant = segment.p_type.get(LE) == elf::PT_LOAD && segment.p_flags.get(LE).0 & elf::PF_W.0 == 0;
            is_constant && span(segment).start <= start && end <= span(segment).end
        };
        let at = self.segments.iter().position(holds_it).ok_or("its fatbins are not read-only")?;
        let whole = self.segments[at];
        // Every later segment must keep its offset's place in a page.
        let page = self.segments.iter().map(|segment| segment.p_align.get(LE)).fold(1, u64::max);
        let length = (end - free) / page * page;
        if length == 0 {
            return Ok(());
        }
        let (mut before, mut after, file_end) = (whole, whole, file_range(section).end);
        place(&mut before, whole.p_offset.get(LE), span(&whole).start, free - span(&whole).start);
        place(&mut after, file_end, end, span(&whole).end - end);
        self.segments.splice(at..=at, [before, after].into_iter().filter(|part| part.p_filesz.get(LE) > 0));
        self.cuts.push(file_end - length..file_end);
        Ok(())
    }

    /// Where a byte of the linked file lies once the cuts are made.
    fn after_cuts(&self, offset: u64) -> u64 {
        offset - self.cuts.iter().map(|cut| offset.clamp(cut.start, cut.end) - cut.start).sum::<u64>()
    }

    fn write(self) -> Result<Vec<u8>, Obstacle> {
        let library = self.library;
        let mut header = library.header;
        let headers_size = size_of_val(&*self.segments) as u64;
        let headers = header.e_phoff(LE)..header.e_phoff(LE) + headers_size;
        let overlaps = |range: Range<u64>| range.start.max(headers.start) < range.end.min(headers.end);
        if self.sections.iter().map(file_range).any(overlaps) {
            return Err("it has no room for a further program header".to_owned());
        }
        let (mut file, mut copied) = (Vec::new(), 0);
        for cut in &self.cuts {
            file.extend(library.bytes.get(copied..cut.start as usize).ok_or("its sections overlap")?);
            copied = cut.end as usize;
        }
        file.extend(&library.bytes[copied..]);
        let in_file = |range: Range<u64>| self.after_cuts(range.start) as usize..self.after_cuts(range.end) as usize;
        for index in library.fatbin_sections.iter().chain(self.contents.keys()) {
            file[in_file(file_range(&library.sections[*index]))].fill(0);
        }

        let (mut segments, mut sections) = (self.segments.clone(), self.sections.clone());
        for segment in &mut segments {
            if segment.p_type.get(LE) == elf::PT_PHDR {
                place(segment, headers.start, segment.p_vaddr.get(LE), headers_size);
            }
            segment.p_offset.set(LE, self.after_cuts(segment.p_offset.get(LE)));
        }
        for section in &mut sections {
            section.sh_offset.set(LE, self.after_cuts(section.sh_offset(LE)));
        }
        header.e_phnum.set(LE, segments.len() as u16);
        header.e_shoff.set(LE, self.after_cuts(header.e_shoff(LE)));
        let mut parts = vec![
            (0, bytes_of(&header)),
            (headers.start, bytes_of_slice(&segments)),
            (header.e_shoff(LE), bytes_of_slice(&sections)),
        ];
        parts.extend(self.contents.iter().map(|(index, content)| (sections[*index].sh_offset(LE), &content[..])));
        for (offset, bytes) in parts {
            let target = file.get_mut(offset as usize..).and_then(|rest| rest.get_mut(..bytes.len()));
            target.ok_or("its sections overlap")?.copy_from_slice(bytes);
        }
        Ok(file)
    }
}

/// Gives a segment its place in the file and in memory.
fn place(segment: &mut ProgramHeader64<LE>, offset: u64, address: u64, size: u64) {
    segment.p_offset.set(LE, offset);
    segment.p_vaddr.set(LE, address);
    segment.p_paddr.set(LE, address);
    segment.p_filesz.set(LE, size);
    segment.p_memsz.set(LE, size);
}
