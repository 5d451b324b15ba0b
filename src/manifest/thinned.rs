//! The record, in a bundle, of the libraries whose fatbins were moved into a data library.
//!
//! A variant's manifest describes its libraries as they were linked. With this record those are had again, byte for byte.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::{Deserialize, Serialize};

use crate::digest::Digest;

/// The record's file, which lies beside the data libraries.
pub(crate) const RECORD: &str = "thinned.json";
/// The base 2 logarithm of the farthest that Zstandard can look back.
const WINDOW_LOG: u32 = 31;

/// By the thinned library's path in the wheel.
pub(crate) type Record = BTreeMap<String, Thinned>;

/// A fatbin that was taken out of a library.
#[derive(Serialize, Deserialize)]
pub(crate) struct MovedFatbin {
    /// Its offset in the linked library.
    pub from: u64,
    /// Its offset in the data library.
    pub to: u64,
    pub bytes: u64,
}

/// A library that lies in the wheel without its fatbins.
#[derive(Serialize, Deserialize)]
pub(crate) struct Thinned {
    /// The hash of its file in the wheel.
    pub sha256: Digest,
    /// The hash of the linked library, which the manifest has too.
    pub linked_sha256: Digest,
    /// The path of its data library in the wheel.
    pub data_library: String,
    pub data_library_sha256: Digest,
    /// They are in the order of the linked library.
    pub fatbins: Vec<MovedFatbin>,
    /// All other bytes of the linked library, in Base64. They are compressed with the thinned library as Zstandard's
    /// prefix, which leaves little more than the headers that differ.
    pub rest: String,
}

/// Gives [`Thinned::rest`] for a linked library.
pub(crate) fn compress_rest(linked: &[u8], fatbins: &[MovedFatbin], thinned: &[u8]) -> io::Result<String> {
    let mut encoder = zstd::Encoder::with_ref_prefix(Vec::new(), zstd::DEFAULT_COMPRESSION_LEVEL, thinned)?;
    let fatbin_bytes: u64 = fatbins.iter().map(|fatbin| fatbin.bytes).sum();
    encoder.set_pledged_src_size(Some(linked.len() as u64 - fatbin_bytes))?;
    encoder.window_log(WINDOW_LOG)?;
    encoder.long_distance_matching(true)?;
    let mut done = 0;
    for fatbin in fatbins {
        encoder.write_all(&linked[done..fatbin.from as usize])?;
        done = (fatbin.from + fatbin.bytes) as usize;
    }
    encoder.write_all(&linked[done..])?;
    Ok(BASE64.encode(encoder.finish()?))
}

impl Thinned {
    /// Writes the library as it was linked.
    pub fn restore(&self, thinned: &[u8], data_library: &[u8], to: &mut impl Write) -> io::Result<()> {
        let damaged = || io::Error::new(io::ErrorKind::InvalidData, format!("its `{RECORD}` is damaged"));
        let compressed = BASE64.decode(&self.rest).map_err(|_| damaged())?;
        let mut decoder = zstd::Decoder::with_ref_prefix(&compressed[..], thinned)?;
        decoder.window_log_max(WINDOW_LOG)?;
        // Thinning adds to the rest, and drops only the padding between fatbins.
        let mut rest = decoder.take(2 * thinned.len() as u64);
        let mut written = 0;
        for fatbin in &self.fatbins {
            let before = fatbin.from.checked_sub(written).ok_or_else(damaged)?;
            written += io::copy(&mut rest.by_ref().take(before), to)?;
            let copy = data_library.get(fatbin.to as usize..).and_then(|rest| rest.get(..fatbin.bytes as usize));
            to.write_all(copy.ok_or_else(damaged)?)?;
            written += fatbin.bytes;
        }
        io::copy(&mut rest, to).map(drop)
    }
}
