//! The record, in a bundle, of the libraries that were rewritten so that its variants can share files.
//!
//! A variant's manifest describes its libraries as they were linked. With this record those are had again, byte for byte.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::{Deserialize, Serialize};

use crate::digest::Digest;

/// The record's path in the bundle's package.
pub(crate) const RECORD: &str = "_variants/rewritten.json";
/// The base 2 logarithm of the farthest that Zstandard can look back.
const WINDOW_LOG: u32 = 31;

/// Each entry stands under its library's path in the wheel.
pub(crate) type Record = BTreeMap<String, Rewritten>;

/// A fatbin that was taken out of a library.
#[derive(Serialize, Deserialize)]
pub(crate) struct MovedFatbin {
    /// Its offset in the linked library.
    pub from: u64,
    /// Its offset in the data library.
    pub to: u64,
    pub bytes: u64,
}

/// The fatbins of a library that lie in a data library.
#[derive(Serialize, Deserialize)]
pub(crate) struct Moved {
    /// The data library's path in the wheel.
    pub data_library: String,
    /// The data library's hash.
    pub sha256: Digest,
    /// They are in the order of the linked library.
    pub fatbins: Vec<MovedFatbin>,
}

/// A library that lies in the wheel otherwise than it was linked.
#[derive(Serialize, Deserialize)]
pub(crate) struct Rewritten {
    /// The hash of its file in the wheel.
    pub sha256: Digest,
    /// The hash of the linked library, which the manifest has too.
    pub linked_sha256: Digest,
    /// It is `None` if the library has kept its fatbins.
    pub moved: Option<Moved>,
    /// All other bytes of the linked library, in Base64. They are compressed with the wheel's file as Zstandard's prefix,
    /// which leaves little more than the headers that differ.
    rest: String,
}

impl Rewritten {
    /// Records how the library in the wheel, `packed`, differs from the `linked` one.
    pub fn new(linked: &[u8], packed: &[u8], moved: Option<Moved>) -> io::Result<Self> {
        let fatbins = || moved.iter().flat_map(|moved| &moved.fatbins);
        let mut encoder = zstd::Encoder::with_ref_prefix(Vec::new(), zstd::DEFAULT_COMPRESSION_LEVEL, packed)?;
        encoder.set_pledged_src_size(Some(linked.len() as u64 - fatbins().map(|fatbin| fatbin.bytes).sum::<u64>()))?;
        encoder.window_log(WINDOW_LOG)?;
        encoder.long_distance_matching(true)?;
        let mut done = 0;
        for fatbin in fatbins() {
            encoder.write_all(&linked[done..fatbin.from as usize])?;
            done = (fatbin.from + fatbin.bytes) as usize;
        }
        encoder.write_all(&linked[done..])?;
        let rest = BASE64.encode(encoder.finish()?);
        Ok(Self { sha256: Digest::sha256(packed), linked_sha256: Digest::sha256(linked), moved, rest })
    }

    /// Writes the library as it was linked.
    pub fn restore(&self, packed: &[u8], data_library: &[u8], to: &mut impl Write) -> io::Result<()> {
        let damaged = || io::Error::new(io::ErrorKind::InvalidData, format!("`{RECORD}` is damaged"));
        let compressed = BASE64.decode(&self.rest).map_err(|_| damaged())?;
        let mut decoder = zstd::Decoder::with_ref_prefix(&compressed[..], packed)?;
        decoder.window_log_max(WINDOW_LOG)?;
        // Beside the fatbins, rewriting drops only the padding between them.
        let mut rest = decoder.take(2 * packed.len() as u64);
        let mut written = 0;
        for fatbin in self.moved.iter().flat_map(|moved| &moved.fatbins) {
            let before = fatbin.from.checked_sub(written).ok_or_else(damaged)?;
            written += io::copy(&mut rest.by_ref().take(before), to)?;
            let copy = data_library.get(fatbin.to as usize..).and_then(|rest| rest.get(..fatbin.bytes as usize));
            to.write_all(copy.ok_or_else(damaged)?)?;
            written += fatbin.bytes;
        }
        io::copy(&mut rest, to).map(drop)
    }
}
