//! What would keep a library or a program from loading on some manylinux_2_28 system, old or new.

use object::read::elf::{ElfFile64, ProgramHeader, SectionHeader};
use object::{
    Architecture, Endianness, Object, ObjectKind, ObjectSymbol, ObjectSymbolTable, RelocationFlags, RelocationTarget,
    elf,
};

use super::{beyond_manylinux, parse, rank, symbols};

/// Arm servers such as Grace run with pages of this size.
const LARGEST_ARM_PAGE: u64 = 64 << 10;
/// The thread-local bytes that glibc sets aside for all libraries which are loaded later and cannot do without.
const STATIC_TLS_SURPLUS: u64 = 1664;
/// The bits of `GNU_PROPERTY_X86_ISA_1_NEEDED`, from the second.
const X86_LEVELS: [&str; 3] = ["x86-64-v2", "x86-64-v3", "x86-64-v4"];

type File<'a> = ElfFile64<'a, Endianness>;

/// One reason why a file would not load everywhere.
#[derive(Debug, PartialEq)]
pub(crate) enum Obstacle {
    /// It needs these symbols or versions, which are newer than manylinux_2_28.
    TooNew(Vec<String>),
    /// Since 2.41, glibc refuses to load such a library into a running program.
    ExecutableStack,
    /// It says that it needs this level of x86-64.
    Processor(&'static str),
    /// Its segments are aligned to fewer bytes than some Arm systems have in a page.
    SmallPages,
    /// It has this many thread-local bytes of the `initial-exec` model.
    StaticThreadLocals(u64),
    /// It was linked with `-z nodlopen`.
    RefusesDlopen,
}

/// Whether some bytes are a library or a program for a machine, which is `x86_64` or `aarch64`.
pub(crate) fn is_for_machine(bytes: &[u8], machine: &str) -> bool {
    let wanted = if machine == "aarch64" { Architecture::Aarch64 } else { Architecture::X86_64 };
    parse(bytes).is_ok_and(|file| file.architecture() == wanted && file.kind() != ObjectKind::Relocatable)
}

fn segment<'a>(file: &File<'a>, kind: elf::ProgramType) -> Option<&'a elf::ProgramHeader64<Endianness>> {
    file.elf_program_headers().iter().find(|segment| segment.p_type(file.endian()) == kind)
}

/// The versions that it asks for and manylinux_2_28 lacks. One such as `GLIBC_ABI_DT_RELR` belongs to no symbol.
fn too_new_versions(file: &File) -> object::Result<Vec<String>> {
    let (endian, table) = (file.endian(), file.elf_section_table());
    let Some((mut needs, link)) = table.gnu_verneed(endian, file.data())? else { return Ok(Vec::new()) };
    let names = table.strings(endian, file.data(), link)?;
    let mut found = Vec::new();
    while let Some((_, mut versions)) = needs.next()? {
        while let Some(version) = versions.next()? {
            found.push(String::from_utf8_lossy(version.name(endian, names)?).into_owned());
        }
    }
    found.retain(|version| !rank(version).1);
    Ok(found)
}

fn x86_level(file: &File) -> object::Result<Option<&'static str>> {
    let endian = file.endian();
    let mut needed = 0;
    for section in file.elf_section_table().iter().filter(|_| file.architecture() == Architecture::X86_64) {
        for note in section.notes(endian, file.data())?.into_iter().flatten() {
            for property in note?.gnu_properties(endian).into_iter().flatten() {
                let property = property?;
                if property.pr_type() == elf::GNU_PROPERTY_X86_ISA_1_NEEDED {
                    needed |= property.data_u32(endian)?;
                }
            }
        }
    }
    Ok((0..X86_LEVELS.len()).rfind(|level| needed >> (level + 1) & 1 == 1).map(|level| X86_LEVELS[level]))
}

/// Whether its code reaches its own thread-local variables at fixed offsets from the thread's pointer.
fn has_static_thread_locals(file: &File) -> bool {
    let fixed =
        if file.architecture() == Architecture::Aarch64 { elf::R_AARCH64_TLS_TPREL } else { elf::R_X86_64_TPOFF64 };
    let is_own = |target| match (target, file.dynamic_symbol_table()) {
        (RelocationTarget::Symbol(index), Some(table)) => {
            table.symbol_by_index(index).is_ok_and(|own| !own.is_undefined())
        }
        _ => true,
    };
    let mut relocations = file.dynamic_relocations().into_iter().flatten();
    relocations.any(|(_, found)| found.flags() == RelocationFlags::Elf { r_type: fixed } && is_own(found.target()))
}

/// What matters only where a running program loads the file, as Python does a library.
fn of_library(file: &File) -> object::Result<Vec<Obstacle>> {
    let endian = file.endian();
    let entries = file.elf_section_table().dynamic(endian, file.data())?.map_or(&[][..], |(entries, _)| entries);
    let flags = entries.iter().find(|entry| entry.d_tag.get(endian) == elf::DT_FLAGS_1);
    let has_flag = |flag: elf::DynamicFlags1| flags.is_some_and(|entry| entry.d_val.get(endian) & flag.0 != 0);
    if file.kind() != ObjectKind::Dynamic || has_flag(elf::DF_1_PIE) {
        return Ok(Vec::new());
    }
    let mut found = Vec::new();
    // Without this segment, only x86 takes the stack to be executable.
    let stack = segment(file, elf::PT_GNU_STACK);
    if stack.map_or(file.architecture() == Architecture::X86_64, |stack| stack.p_flags(endian).0 & elf::PF_X.0 != 0) {
        found.push(Obstacle::ExecutableStack);
    }
    let thread_locals = segment(file, elf::PT_TLS).map_or(0, |segment| segment.p_memsz(endian));
    if thread_locals > STATIC_TLS_SURPLUS && has_static_thread_locals(file) {
        found.push(Obstacle::StaticThreadLocals(thread_locals));
    }
    found.extend(has_flag(elf::DF_1_NOOPEN).then_some(Obstacle::RefusesDlopen));
    Ok(found)
}

/// Reads a library or a program. The error says how it is damaged.
pub(crate) fn obstacles(bytes: &[u8]) -> Result<Vec<Obstacle>, String> {
    let file = parse(bytes)?;
    let endian = file.endian();
    let damaged = |error: object::Error| error.to_string();
    let mut too_new = beyond_manylinux(&symbols(bytes)?);
    let mut versions = too_new_versions(&file).map_err(damaged)?;
    versions.retain(|version| !too_new.iter().any(|symbol| symbol.ends_with(&format!("({version})"))));
    too_new.extend(versions);
    let mut found = Vec::from_iter((!too_new.is_empty()).then_some(Obstacle::TooNew(too_new)));
    found.extend(x86_level(&file).map_err(damaged)?.map(Obstacle::Processor));
    let mut loaded = file.elf_program_headers().iter().filter(|segment| segment.p_type(endian) == elf::PT_LOAD);
    if file.architecture() == Architecture::Aarch64 && loaded.any(|segment| segment.p_align(endian) < LARGEST_ARM_PAGE)
    {
        found.push(Obstacle::SmallPages);
    }
    found.extend(of_library(&file).map_err(damaged)?);
    Ok(found)
}
