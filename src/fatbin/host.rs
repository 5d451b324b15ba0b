//! Finds fatbins in the files that carry them: ELF files, archives, wheels and folders.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{Cursor, Read};
use std::path::Path;

use object::read::archive::ArchiveFile;
use object::{Object, ObjectSection};

use super::container::{self, MAGIC, number};
use super::shared::References;
use super::{Depth, Image, UnknownImage, cubin, ptx};
use crate::capability::Kind;
use crate::digest::Digest;
use crate::error::{Diagnostic, Result};
use crate::util::{files_below, map};

/// The section of the fatbins that the driver loads.
pub(crate) const LINKED_SECTION: &str = ".nv_fatbin";
/// The section of those that are inputs of a device link.
pub(crate) const RELOCATABLE_SECTION: &str = "__nv_relfatbin";
/// The section of the wrappers, which host code hands to `__cudaRegisterFatBinary`. `fatbinary_section.h` has their
/// layout: a magic number, a version, and two pointers, of which the first leads to the fatbin.
pub(crate) const WRAPPER_SECTION: &str = ".nvFatBinSegment";
const WRAPPER_SIZE: usize = 24;
const WRAPPER_MAGIC: u64 = 0x4662_43b1;
const PLAIN_VERSION: u64 = 1;
const LINK_VERSION: u64 = 2;

const ELF: &[u8] = b"\x7fELF";
const ARCHIVE: &[u8] = b"!<arch>\n";
const ZIP: &[u8] = b"PK\x03\x04";
/// The offset of the machine in an ELF header.
const E_MACHINE: usize = 18;
const EM_CUDA: u64 = 190;
/// How much of a file is searched for the header of PTX.
const PTX_HEADER_BYTES: usize = 1 << 16;
const MAX_NESTING: usize = 3;
/// The most that one file of a wheel may unpack to.
const MAX_MEMBER: u64 = 16 << 30;

/// The images of one source file, or of one device link.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Module {
    /// The file inside a folder, wheel or archive that holds it.
    pub file: String,
    /// Whether it is an input of a device link. The driver reads it only to link again, where no linked SASS loads.
    pub relocatable: bool,
    /// Whether a device link made it, of the relocatable modules in its file.
    pub device_link: bool,
    /// Of its container, by which it is known again after linking. `None` at [`Depth::Headers`].
    pub digest: Option<Digest>,
    /// Its images, in the order in which they are stored.
    pub images: Vec<Image>,
    /// Its entries that cannot be read.
    pub unknown_images: Vec<UnknownImage>,
}

/// The containers that lie together in a file.
#[derive(Default)]
pub(super) struct FatbinSection<'a> {
    pub bytes: &'a [u8],
    /// Where it starts in its file.
    offset: u64,
    /// Where it starts in memory.
    address: u64,
    relocatable: bool,
    /// The offsets of those that a device link made.
    device_links: BTreeSet<u64>,
}

/// The addresses of the containers that a library or an executable registers as the results of device links.
fn device_link_addresses(file: &object::File) -> BTreeSet<u64> {
    let Some(section) = file.section_by_name(WRAPPER_SECTION) else { return BTreeSet::new() };
    let mut pointers = BTreeMap::new();
    for (index, wrapper) in section.data().unwrap_or_default().chunks_exact(WRAPPER_SIZE).enumerate() {
        if number(wrapper, 4, 4) == Some(LINK_VERSION) {
            let place = section.address().wrapping_add((index * WRAPPER_SIZE + 8) as u64);
            pointers.insert(place, number(wrapper, 8, 8).unwrap_or(0));
        }
    }
    // Some linkers leave a pointer's value to its relocation alone.
    if pointers.values().any(|pointer| *pointer == 0) {
        for (place, relocation) in file.dynamic_relocations().into_iter().flatten() {
            pointers.entry(place).and_modify(|pointer| *pointer = relocation.addend() as u64);
        }
    }
    pointers.into_values().collect()
}

/// The fatbin sections of an ELF file.
pub(super) fn fatbin_sections(bytes: &[u8]) -> Result<Vec<FatbinSection<'_>>, String> {
    let damaged = |error: object::Error| format!("its ELF structure is damaged: {error}");
    let file = object::File::parse(bytes).map_err(damaged)?;
    let device_links = device_link_addresses(&file);
    let mut found = Vec::new();
    for section in file.sections() {
        if let name @ (LINKED_SECTION | RELOCATABLE_SECTION) = section.name().unwrap_or_default() {
            let relocatable = name == RELOCATABLE_SECTION;
            let offsets = device_links.iter().filter_map(|address| address.checked_sub(section.address()));
            let device_links = offsets.filter(|_| !relocatable).collect();
            let (offset, _) = section.file_range().unwrap_or_default();
            let (bytes, address) = (section.data().map_err(damaged)?, section.address());
            found.push(FatbinSection { bytes, offset, address, relocatable, device_links });
        }
    }
    Ok(found)
}

/// One whole container, as it lies in an ELF file.
pub(crate) struct Fatbin<'a> {
    /// They start with its header.
    pub bytes: &'a [u8],
    pub digest: Digest,
    /// Where it starts in the file.
    pub offset: u64,
    /// Where it starts in memory.
    pub address: u64,
    pub relocatable: bool,
    device_link: bool,
}

impl Fatbin<'_> {
    /// Two that agree in this can stand for each other.
    pub fn identity(&self) -> (bool, Digest) {
        (self.relocatable, self.digest)
    }

    /// A wrapper for its copy at an address.
    pub fn wrapper(&self, address: u64) -> Vec<u8> {
        let version = if self.device_link { LINK_VERSION } else { PLAIN_VERSION };
        [WRAPPER_MAGIC | version << 32, address, 0].map(u64::to_le_bytes).concat()
    }
}

/// The containers of an ELF file, in the order of its modules.
pub(crate) fn fatbins(file: &[u8]) -> Result<Vec<Fatbin<'_>>, String> {
    let mut found = Vec::new();
    for section in fatbin_sections(file)? {
        for (start, entries) in container::containers(section.bytes)? {
            let bytes = container::with_header(&section.bytes[start as usize..], entries);
            found.push(Fatbin {
                bytes,
                digest: Digest::of(bytes),
                offset: section.offset + start,
                address: section.address.wrapping_add(start),
                relocatable: section.relocatable,
                device_link: section.device_links.contains(&start),
            });
        }
    }
    Ok(found)
}

struct Reader {
    depth: Depth,
    modules: Vec<Module>,
}

fn inside(outer: &str, name: &str) -> String {
    if outer.is_empty() { name.to_owned() } else { format!("{outer}/{name}") }
}

fn start_as_text(bytes: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(&bytes[..bytes.len().min(PTX_HEADER_BYTES)])
}

impl Reader {
    fn section(&mut self, section: &FatbinSection, file: &str) -> Result<(), String> {
        for (offset, container) in container::containers(section.bytes)? {
            let mut images = Vec::new();
            let entries = container::entries(container)?;
            for entry in entries.images {
                let mut image = entry.image.clone();
                if self.depth == Depth::Kernels {
                    image.examine(entry.unpack()?)?;
                }
                images.push(image);
            }
            let digest = (self.depth != Depth::Headers).then(|| Digest::of(container));
            self.modules.push(Module {
                file: file.to_owned(),
                relocatable: section.relocatable,
                device_link: section.device_links.contains(&offset),
                digest,
                images,
                unknown_images: entries.unknown,
            });
        }
        Ok(())
    }

    fn single(&mut self, mut image: Image, bytes: &[u8], file: &str) -> Result<(), String> {
        image.examine(bytes)?;
        self.modules.push(Module {
            file: file.to_owned(),
            relocatable: false,
            device_link: false,
            digest: Some(Digest::of(bytes)),
            images: vec![image],
            unknown_images: Vec::new(),
        });
        Ok(())
    }

    fn wheel(&mut self, bytes: &[u8], file: &str, nesting: usize) -> Result<(), String> {
        let damaged = |error: &dyn std::fmt::Display| format!("its zip structure is damaged: {error}");
        let mut archive = zip::ZipArchive::new(Cursor::new(bytes)).map_err(|error| damaged(&error))?;
        for index in 0..archive.len() {
            let mut member = archive.by_index(index).map_err(|error| damaged(&error))?;
            let name = inside(file, &String::from_utf8_lossy(member.name_raw()));
            let size = member.size();
            let mut start = Vec::new();
            member.by_ref().take(8).read_to_end(&mut start).map_err(|error| damaged(&error))?;
            if may_hold_device_code(&name, &start) {
                if size > MAX_MEMBER {
                    return Err(format!("`{name}` claims {size} bytes, over the limit of 16 GiB"));
                }
                // Through a file, since a library may be larger than memory.
                let unpacked = tempfile::NamedTempFile::new().and_then(|mut copy| {
                    std::io::copy(&mut start.chain(member).take(size + 1), &mut copy)?;
                    map(copy.path())
                });
                let unpacked = unpacked.map_err(|error| format!("cannot unpack `{name}`: {error}"))?;
                self.any(&unpacked, &name, nesting + 1)?;
            }
        }
        Ok(())
    }

    /// Returns whether the bytes are of a kind that can hold device code.
    fn any(&mut self, bytes: &[u8], file: &str, nesting: usize) -> Result<bool, String> {
        if nesting > MAX_NESTING {
            return Err("its archives are nested too deeply".to_owned());
        }
        if bytes.starts_with(ELF) && number(bytes, E_MACHINE, 2) == Some(EM_CUDA) {
            let image = Image::new(Kind::Sass, cubin::read(bytes)?.arch, bytes.len() as u64);
            self.single(image, bytes, file)?;
        } else if bytes.starts_with(ELF) {
            for section in fatbin_sections(bytes)? {
                self.section(&section, file)?;
            }
        } else if bytes.starts_with(&MAGIC) {
            self.section(&FatbinSection { bytes, ..FatbinSection::default() }, file)?;
        } else if bytes.starts_with(ARCHIVE) {
            let damaged = |error: object::Error| format!("its archive structure is damaged: {error}");
            for member in ArchiveFile::parse(bytes).map_err(damaged)?.members() {
                let member = member.map_err(damaged)?;
                let data = member.data(bytes).map_err(damaged)?;
                let name = inside(file, &String::from_utf8_lossy(member.name()));
                self.any(data, &name, nesting + 1)?;
            }
        } else if bytes.starts_with(ZIP) && nesting == 0 {
            self.wheel(bytes, file, nesting)?;
        } else if let Some((arch, isa)) = ptx::header(&start_as_text(bytes)) {
            let image = Image { ptx_isa: Some(isa), ..Image::new(Kind::Ptx, arch, bytes.len() as u64) };
            self.single(image, bytes, file)?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }
}

/// Whether a file of a package may hold device code, by how it starts and by its name.
pub(crate) fn may_hold_device_code(name: &str, start: &[u8]) -> bool {
    [ELF, ARCHIVE, &MAGIC].iter().any(|magic| start.starts_with(magic)) || name.ends_with(".ptx") && !start.is_empty()
}

/// Reads the modules of one file's bytes. An error says what is wrong with them.
pub fn read_bytes(bytes: &[u8], depth: Depth) -> Result<Vec<Module>, String> {
    let mut reader = Reader { depth, modules: Vec::new() };
    if !reader.any(bytes, "", 0)? {
        return Err("it is no library, object, archive, executable, fatbin, cubin, PTX or wheel".to_owned());
    }
    Ok(reader.modules)
}

/// Reads those modules of a data library that another library uses.
fn read_referenced(data_library: &[u8], references: &References, depth: Depth) -> Result<Vec<Module>, String> {
    let all = fatbins(data_library)?;
    // The data library's symbol stands at its first fatbin.
    let is_used = |fatbin: &Fatbin| references.offsets.contains(&fatbin.address.wrapping_sub(all[0].address));
    let modules = read_bytes(data_library, depth)?.into_iter().zip(&all);
    Ok(modules.filter(|(_, fatbin)| is_used(fatbin)).map(|(module, _)| module).collect())
}

/// Reads the modules of a file, or of every file below a folder.
pub fn read_path(path: &Path, depth: Depth) -> Result<Vec<Module>> {
    let unreadable = |path: &Path, why: String| {
        Diagnostic::new(format!("cannot read `{}`: {why}", path.display()))
            .help("check that it is the right file, and a whole copy of it")
            .input()
    };
    let open = |path: &Path| match fs_err::metadata(path) {
        Ok(meta) if !meta.is_file() => Err(unreadable(path, "it is not a regular file".to_owned())),
        _ => map(path).map_err(|error| Diagnostic::new(error.to_string()).input()),
    };
    if !path.is_dir() {
        let bytes = open(path)?;
        let Some(references) = References::of(&bytes) else {
            return read_bytes(&bytes, depth).map_err(|why| unreadable(path, why));
        };
        let data_library = references.locate(path)?;
        return read_referenced(&open(&data_library)?, &references, depth)
            .map_err(|why| unreadable(&data_library, why));
    }
    let mut reader = Reader { depth, modules: Vec::new() };
    for name in files_below(path)? {
        let file = path.join(&name);
        reader.any(&open(&file)?, &name, 0).map_err(|why| unreadable(&file, why))?;
    }
    Ok(reader.modules)
}
