//! What a library asks of the system that loads it.

mod portability;

use std::path::{Path, PathBuf};

use object::read::elf::{Dyn, ElfFile64};
use object::{Endianness, Object, ObjectSymbol, elf};
pub(crate) use portability::{Obstacle, is_for_machine, obstacles};

/// The newest symbol versions that manylinux_2_28 allows.
const MANYLINUX: [(&str, &[u32]); 6] = [
    ("GLIBC", &[2, 28]),
    ("GLIBCXX", &[3, 4, 24]),
    ("CXXABI", &[1, 3, 11]),
    ("GCC", &[7, 0, 0]),
    ("LIBATOMIC", &[1, 2]),
    ("ZLIB", &[1, 2, 9]),
];

/// The libraries that every manylinux_2_28 system has, by auditwheel's policy.
const MANYLINUX_LIBRARIES: &str = "libc.so.6 libm.so.6 libmvec.so.1 libdl.so.2 librt.so.1 libpthread.so.0 libutil.so.1 \
    libresolv.so.2 libnsl.so.1 libanl.so.1 libgcc_s.so.1 libstdc++.so.6 libatomic.so.1 libz.so.1 libexpat.so.1 \
    libglib-2.0.so.0 libgobject-2.0.so.0 libgthread-2.0.so.0 libGL.so.1 libX11.so.6 libXext.so.6 libXrender.so.1 \
    libICE.so.6 libSM.so.6";

/// How the sonames begin that a process has once it has imported its framework, or that the driver brings.
const AT_HAND: [&str; 4] = ["libgomp.so", "libcudart.so", "libcuda.so", "ld-linux"];

/// A symbol in a library's dynamic table.
#[derive(Clone, Debug)]
pub(crate) struct Symbol {
    pub name: String,
    pub version: Option<String>,
    pub defined: bool,
    pub weak: bool,
    /// The size of a variable; `None` for a function.
    pub size: Option<u64>,
    pub thread_local: bool,
}

/// The numbers of a version such as `GLIBCXX_3.4.21`, and whether manylinux_2_28 allows it.
pub(crate) fn rank(version: &str) -> (Vec<u32>, bool) {
    let (family, numbers) = version.split_once('_').unwrap_or((version, ""));
    let Some((_, limit)) = MANYLINUX.iter().find(|(name, _)| *name == family) else { return (Vec::new(), true) };
    match numbers.split('.').map(str::parse).collect::<Result<Vec<u32>, _>>() {
        Ok(numbers) => (numbers.clone(), numbers[..] <= **limit),
        Err(_) => (Vec::new(), ["TM_1", "FLOAT128"].contains(&numbers)),
    }
}

fn parse(bytes: &[u8]) -> Result<ElfFile64<'_, Endianness>, String> {
    ElfFile64::parse(bytes).map_err(|error| format!("it is not a 64-bit ELF library: {error}"))
}

/// The symbols that a library exports or imports.
pub(crate) fn symbols(bytes: &[u8]) -> Result<Vec<Symbol>, String> {
    let file = parse(bytes)?;
    let versions = file.elf_section_table().versions(file.endian(), bytes).map_err(|error| error.to_string())?;
    let describe = |symbol: object::read::elf::ElfSymbol64<'_, '_, Endianness>| {
        let version = versions
            .as_ref()
            .and_then(|table| table.version(table.version_index(file.endian(), symbol.index()).index()).ok()?);
        let name = symbol.name().ok()?;
        if name.is_empty() || symbol.is_local() || symbol.section() == object::SymbolSection::Absolute {
            return None;
        }
        Some(Symbol {
            name: name.to_owned(),
            version: version.map(|version| String::from_utf8_lossy(version.name()).into_owned()),
            defined: !symbol.is_undefined(),
            weak: symbol.is_weak(),
            size: (symbol.kind() != object::SymbolKind::Text).then(|| symbol.size()),
            thread_local: symbol.elf_symbol().st_type() == elf::STT_TLS,
        })
    };
    Ok(file.dynamic_symbols().filter_map(describe).collect())
}

/// The symbols that make a library need more than manylinux_2_28 gives, each with its version.
pub(crate) fn beyond_manylinux(symbols: &[Symbol]) -> Vec<String> {
    let mut too_new = Vec::new();
    for symbol in symbols.iter().filter(|symbol| !symbol.defined) {
        let Some(version) = &symbol.version else { continue };
        let (_, allowed) = rank(version);
        if !allowed {
            too_new.push(format!("{} ({version})", crate::fatbin::demangle(&symbol.name)));
        }
    }
    too_new
}

/// The texts of a library's dynamic entries that have one of some tags.
fn dynamic_texts(bytes: &[u8], tags: &[elf::DynamicTag]) -> Result<Vec<String>, String> {
    let file = parse(bytes)?;
    let endian = file.endian();
    let sections = file.elf_section_table();
    let Some((entries, names)) = sections.dynamic(endian, bytes).map_err(|error| error.to_string())? else {
        return Ok(Vec::new());
    };
    let names = sections.strings(endian, bytes, names).map_err(|error| error.to_string())?;
    let tagged = entries.iter().filter(|entry| tags.contains(&entry.d_tag(endian)));
    let texts = tagged.filter_map(|entry| entry.string(endian, names).ok());
    Ok(texts.map(|text| String::from_utf8_lossy(text).into_owned()).collect())
}

/// The folders in a library's RPATH and RUNPATH.
pub(crate) fn rpaths(bytes: &[u8]) -> Result<Vec<String>, String> {
    let lists = dynamic_texts(bytes, &[elf::DT_RPATH, elf::DT_RUNPATH])?;
    Ok(lists.iter().flat_map(|list| list.split(':')).map(String::from).collect())
}

/// Those of them that lead to a fixed place on the machine that built it.
pub(crate) fn absolute_rpaths(bytes: &[u8]) -> Result<Vec<String>, String> {
    Ok(rpaths(bytes)?.into_iter().filter(|path| !path.starts_with('$')).collect())
}

/// The RPATH entry that leads from one folder in `site-packages` to another.
pub(crate) fn from_origin(from: &Path, to: &Path) -> String {
    let shared = from.iter().zip(to).take_while(|(one, other)| one == other).count();
    let up = from.iter().skip(shared).map(|_| "..".as_ref());
    PathBuf::from_iter(["$ORIGIN".as_ref()].into_iter().chain(up).chain(to.iter().skip(shared))).display().to_string()
}

/// Whether a symbol is one that Python itself defines.
pub(crate) fn is_pythons(symbol: &str) -> bool {
    symbol.trim_start_matches('_').starts_with("Py")
}

/// The words of a preprocessed header, among which are all the symbols that it declares.
pub(crate) fn header_words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
}

/// Whether some bytes are a library or a program that this machine's loader would load.
pub(crate) fn is_loadable_here(bytes: &[u8]) -> bool {
    is_for_machine(bytes, std::env::consts::ARCH)
}

/// The names by which the loader knows a library, and finds those that it needs.
pub(crate) struct Dependencies {
    pub soname: Option<String>,
    pub needed: Vec<String>,
}

pub(crate) fn dependencies(bytes: &[u8]) -> Result<Dependencies, String> {
    Ok(Dependencies {
        soname: dynamic_texts(bytes, &[elf::DT_SONAME])?.pop(),
        needed: dynamic_texts(bytes, &[elf::DT_NEEDED])?,
    })
}

/// Whether manylinux_2_28 lets a wheel rely on a library without bringing it along.
pub(crate) fn is_on_every_system(soname: &str) -> bool {
    MANYLINUX_LIBRARIES.split_whitespace().any(|allowed| allowed == soname)
}

/// Whether a process has a library once it has imported its framework, or can get it from the system or the driver.
pub(crate) fn is_at_hand(soname: &str) -> bool {
    is_on_every_system(soname) || AT_HAND.iter().any(|start| soname.starts_with(start))
}
