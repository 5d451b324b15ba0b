//! The fatbin format: a container for each source file, with an entry for each image. No size in it is trusted.

use std::cell::OnceCell;
use std::io::Read;
use std::ops::Range;
use std::rc::Rc;

use super::{Compression, Image, UnknownImage};
use crate::capability::{Capability, Device, Kind, PtxIsa, Suffix};
use crate::digest::Digest;

pub(super) const MAGIC: [u8; 4] = 0xBA55_ED50_u32.to_le_bytes();
/// The most that one image may unpack to.
const MAX_UNPACKED: u64 = 1 << 30;

// The values of `ENTRY_KIND`.
const PTX: u64 = 1;
const CUBIN: u64 = 2;
const LTO_IR: u64 = 8;
const TILE_IR: u64 = 0x80;
/// With `--concat`, one such entry holds several images that are compressed together.
const CONCATENATED: u64 = 0x100;

// The bits of `FLAGS`.
const LZ4: u64 = 0x2000;
const ZSTD: u64 = 0x8000;
const SPECIFIC: u64 = 0x10_0000;
const FAMILY: u64 = 0x20_0000;

/// The most that one byte of LZ4 unpacks to.
const MAX_LZ4_RATIO: u64 = 255;

/// Where a little-endian number lies in a header.
#[derive(Clone, Copy)]
struct Field {
    offset: usize,
    size: usize,
}

impl Field {
    fn read(self, header: &[u8]) -> Option<u64> {
        number(header, self.offset, self.size)
    }
}

const MIN_CONTAINER_HEADER: u64 = 16;
const CONTAINER_HEADER_SIZE: Field = Field { offset: 6, size: 2 };
/// In the header of a container, and in that of an entry.
const BODY_SIZE: Field = Field { offset: 8, size: 8 };

const MIN_ENTRY_HEADER: u64 = 48;
const ENTRY_KIND: Field = Field { offset: 0, size: 2 };
const ENTRY_HEADER_SIZE: Field = Field { offset: 4, size: 4 };
const COMPRESSED_SIZE: Field = Field { offset: 16, size: 4 };
const ISA_MINOR: Field = Field { offset: 24, size: 2 };
const ISA_MAJOR: Field = Field { offset: 26, size: 2 };
const ARCH: Field = Field { offset: 28, size: 4 };
const FLAGS: Field = Field { offset: 40, size: 8 };
const UNPACKED_SIZE: Field = Field { offset: 56, size: 8 };
/// An entry's header has this many bytes, and then perhaps the name of its source and the options of its compiler.
const PLAIN_ENTRY_HEADER: usize = 64;
const NAME_OFFSET: Field = Field { offset: 32, size: 4 };
const NAME_SIZE: Field = Field { offset: 36, size: 4 };
/// Where in the header the offset and the size of those options stand, as four bytes each.
const OPTIONS_PLACE: Field = Field { offset: 20, size: 4 };

/// In the header of a [`CONCATENATED`] entry, the number of its images. Their own headers follow at [`PARTS`].
const PART_COUNT: Field = Field { offset: 64, size: 4 };
const PARTS: usize = 72;
/// In such a header, in place of [`ENTRY_HEADER_SIZE`], where the image lies in the unpacked payload.
const PART_OFFSET: Field = Field { offset: 4, size: 4 };

/// A little-endian number of `size` bytes.
pub(super) fn number(bytes: &[u8], offset: usize, size: usize) -> Option<u64> {
    Some(bytes.get(offset..offset + size)?.iter().rev().fold(0, |value, byte| value << 8 | u64::from(*byte)))
}

/// Splits off a header and a body whose sizes the header gives.
fn framed<'a>(bytes: &'a [u8], header_size: Option<u64>, smallest: u64, what: &str) -> Result<[&'a [u8]; 3], String> {
    let split = || {
        let header_size = header_size.filter(|size| *size >= smallest)?;
        let (header, rest) = bytes.split_at_checked(header_size.try_into().ok()?)?;
        let body_size = BODY_SIZE.read(header)?;
        let (body, rest) = rest.split_at_checked(body_size.try_into().ok()?)?;
        Some([header, body, rest])
    };
    split().ok_or_else(|| format!("a fatbin {what} does not fit in the {} bytes that are left", bytes.len()))
}

/// The offset and the entries of each container in a section.
pub(super) fn containers(section: &[u8]) -> Result<Vec<(u64, &[u8])>, String> {
    let mut bytes = section;
    let mut found = Vec::new();
    // The linker pads between containers.
    while let Some(start) = bytes.iter().position(|byte| *byte != 0) {
        bytes = &bytes[start..];
        if !bytes.starts_with(&MAGIC) {
            return Err("a fatbin container does not begin with its magic number".to_owned());
        }
        let [_, entries, rest] = framed(bytes, CONTAINER_HEADER_SIZE.read(bytes), MIN_CONTAINER_HEADER, "container")?;
        found.push(((section.len() - bytes.len()) as u64, entries));
        bytes = rest;
    }
    Ok(found)
}

/// The container with which some bytes start, given the entries that [`containers`] found in it.
pub(super) fn with_header<'a>(bytes: &'a [u8], entries: &[u8]) -> &'a [u8] {
    &bytes[..CONTAINER_HEADER_SIZE.read(bytes).unwrap_or(0) as usize + entries.len()]
}

/// The bytes of an entry as they are stored. They are unpacked once, however many images they hold.
struct Payload<'a> {
    stored: &'a [u8],
    compression: Compression,
    unpacked_bytes: u64,
    unpacked: OnceCell<Option<Vec<u8>>>,
}

impl<'a> Payload<'a> {
    fn new(header: &[u8], padded: &'a [u8]) -> Result<Self, String> {
        let field = |field: Field| field.read(header).unwrap_or(0);
        let compression = match field(FLAGS) {
            flags if flags & ZSTD != 0 => Compression::Zstd,
            flags if flags & LZ4 != 0 => Compression::Lz4,
            _ => Compression::None,
        };
        let mut payload =
            Self { stored: padded, compression, unpacked_bytes: padded.len() as u64, unpacked: OnceCell::new() };
        if compression != Compression::None {
            let stored = padded.get(..field(COMPRESSED_SIZE) as usize);
            payload.stored = stored.ok_or("an image's compressed size is larger than its entry")?;
            payload.unpacked_bytes = field(UNPACKED_SIZE);
            if payload.unpacked_bytes > MAX_UNPACKED {
                return Err(format!(
                    "an image claims to unpack to {} bytes, over the limit of 1 GiB",
                    payload.unpacked_bytes
                ));
            }
        }
        Ok(payload)
    }

    /// It is `None` if the bytes do not unpack to the size that they claim.
    fn unpack(&self) -> Option<&[u8]> {
        let size = self.unpacked_bytes;
        let unpacked = match self.compression {
            Compression::None => return Some(self.stored),
            Compression::Lz4 if size > self.stored.len() as u64 * MAX_LZ4_RATIO => return None,
            Compression::Lz4 => {
                self.unpacked.get_or_init(|| lz4_flex::block::decompress(self.stored, size as usize).ok())
            }
            Compression::Zstd => self.unpacked.get_or_init(|| {
                let mut bytes = Vec::new();
                let decoder = zstd::Decoder::with_buffer(self.stored);
                decoder.and_then(|decoder| decoder.take(size + 1).read_to_end(&mut bytes)).ok().map(|_| bytes)
            }),
        };
        unpacked.as_deref().filter(|bytes| bytes.len() as u64 == size)
    }
}

/// One image of a container: what its header says, and where its bytes are.
pub(super) struct PackedImage<'a> {
    pub image: Image,
    payload: Rc<Payload<'a>>,
    /// Its part of the unpacked payload.
    range: Range<usize>,
}

impl PackedImage<'_> {
    pub fn unpack(&self) -> Result<&[u8], String> {
        // The payload of this kind is no plain zstd or LZ4, so its stored bytes stand for it.
        if self.image.kind == Kind::LtoIr {
            return Ok(self.payload.stored);
        }
        self.payload.unpack().and_then(|bytes| bytes.get(self.range.clone())).ok_or_else(|| {
            let Image { kind, arch, .. } = &self.image;
            let size = self.payload.unpacked_bytes;
            format!("the {kind} image for {arch} does not unpack to the {size} bytes that it claims")
        })
    }
}

/// What a container holds.
#[derive(Default)]
pub(super) struct Entries<'a> {
    pub images: Vec<PackedImage<'a>>,
    pub unknown: Vec<UnknownImage>,
}

/// The kind of the image with this header, if it is one that cukiln knows.
fn kind_of(header: &[u8]) -> Option<Kind> {
    match ENTRY_KIND.read(header)? {
        PTX => Some(Kind::Ptx),
        CUBIN => Some(Kind::Sass),
        LTO_IR => Some(Kind::LtoIr),
        TILE_IR => Some(Kind::TileIr),
        _ => None,
    }
}

/// The size of the header that some bytes start with, which in a [`CONCATENATED`] entry no field gives.
fn part_header_size(header: &[u8]) -> Option<usize> {
    let mut texts = vec![(NAME_OFFSET.read(header)?, NAME_SIZE.read(header)?)];
    if let place @ 1.. = OPTIONS_PLACE.read(header)? as usize {
        texts.push((number(header, place, 4)?, number(header, place + 4, 4)?));
    }
    // Each text ends with a zero byte.
    let ends = texts.into_iter().filter(|(offset, _)| *offset > 0).map(|(offset, size)| (offset + size + 1) as usize);
    Some(ends.fold(PLAIN_ENTRY_HEADER, usize::max).next_multiple_of(8))
}

/// The header and the place of each image in a [`CONCATENATED`] entry. It is `None` for a layout that is not known.
fn parts(header: &[u8], unpacked_bytes: u64) -> Option<Vec<(&[u8], Range<usize>)>> {
    let mut rest = header.get(PARTS..)?;
    let mut parts = Vec::new();
    let mut end = 0;
    for _ in 0..PART_COUNT.read(header)? {
        let part;
        (part, rest) = rest.split_at_checked(part_header_size(rest)?)?;
        let start = PART_OFFSET.read(part).filter(|start| *start >= end)?;
        end = start.checked_add(BODY_SIZE.read(part)?).filter(|end| *end <= unpacked_bytes)?;
        parts.push((part, start as usize..end as usize));
    }
    rest.is_empty().then_some(parts)
}

impl<'a> Entries<'a> {
    /// Adds the image that has this header and lies in a `range` of a payload. It counts for `bytes` as stored.
    fn add(&mut self, header: &[u8], payload: &Rc<Payload<'a>>, range: Range<usize>, bytes: u64) -> Result<(), String> {
        let field = |field: Field| field.read(header).unwrap_or(0);
        let kind = kind_of(header).ok_or("a fatbin entry is of no known kind")?;
        let arch = field(ARCH) as u32;
        if !(10..10_000).contains(&arch) {
            return Err(format!("a fatbin entry is for the architecture {arch}"));
        }
        let suffix = match field(FLAGS) {
            flags if flags & SPECIFIC != 0 => Suffix::Specific,
            flags if flags & FAMILY != 0 => Suffix::Family,
            _ => Suffix::Plain,
        };
        let arch = Capability { device: Device::new(arch / 10, arch % 10), suffix };
        let image = Image {
            compression: payload.compression,
            unpacked_bytes: range.len() as u64,
            ptx_isa: (kind == Kind::Ptx).then(|| PtxIsa::new(field(ISA_MAJOR) as u32, field(ISA_MINOR) as u32)),
            ..Image::new(kind, arch, bytes)
        };
        self.images.push(PackedImage { image, payload: payload.clone(), range });
        Ok(())
    }

    fn add_entry(&mut self, header: &[u8], padded: &'a [u8]) -> Result<(), String> {
        let entry_kind = ENTRY_KIND.read(header).unwrap_or(0);
        let bytes = padded.len() as u64;
        let unknown = || UnknownImage { entry_kind: entry_kind as u16, bytes, hash: Digest::of(padded).short() };
        if kind_of(header).is_none() && entry_kind != CONCATENATED {
            self.unknown.push(unknown());
            return Ok(());
        }
        let payload = Rc::new(Payload::new(header, padded)?);
        if entry_kind != CONCATENATED {
            return self.add(header, &payload, 0..payload.unpacked_bytes as usize, bytes);
        }
        let parts = parts(header, payload.unpacked_bytes);
        if parts.as_ref().is_none_or(|parts| parts.iter().any(|(part, _)| kind_of(part).is_none())) {
            self.unknown.push(unknown());
        }
        for (part, range) in parts.into_iter().flatten().filter(|(part, _)| kind_of(part).is_some()) {
            // The images share the stored bytes in proportion to their sizes.
            let share = bytes.saturating_mul(range.len() as u64) / payload.unpacked_bytes.max(1);
            self.add(part, &payload, range, share)?;
        }
        Ok(())
    }
}

/// The images of a container, with every entry that cannot be read.
pub(super) fn entries(mut bytes: &[u8]) -> Result<Entries<'_>, String> {
    let mut entries = Entries::default();
    while !bytes.is_empty() {
        let [header, padded, rest] = framed(bytes, ENTRY_HEADER_SIZE.read(bytes), MIN_ENTRY_HEADER, "entry")?;
        entries.add_entry(header, padded)?;
        bytes = rest;
    }
    Ok(entries)
}
