//! Points linked libraries at another folder for the shared libraries that they bring along.

use std::ops::Range;
use std::path::Path;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, SectionHeader, Sym};

use super::files::Files;
use crate::abi::{from_origin, rpaths};
use crate::error::Result;
use crate::package::BUNDLED;

/// Where a library's search path lies in its file. It is `None` if a symbol's name shares its last bytes.
fn place_of_search_path(library: &[u8]) -> Option<Range<usize>> {
    let sections = FileHeader64::<LE>::parse(library).ok()?.sections(LE, library).ok()?;
    let (entries, strings) = sections.dynamic(LE, library).ok()??;
    let entry = entries.iter().find(|entry| [elf::DT_RUNPATH, elf::DT_RPATH].contains(&entry.d_tag.get(LE)))?;
    let start = entry.d_val.get(LE);
    let length = sections.strings(LE, library, strings).ok()?.get(start.try_into().ok()?).ok()?.len();
    let symbols = sections.symbols(LE, library, elf::SHT_DYNSYM).ok()?;
    if symbols.iter().any(|symbol| (start..start + length as u64).contains(&symbol.st_name(LE).into())) {
        return None;
    }
    let offset = (sections.section(strings).ok()?.sh_offset(LE) + start) as usize;
    Some(offset..offset + length)
}

/// Makes the libraries at some `paths` look in `folder`, in place of their variants' own folders of bundled libraries.
///
/// The new search path is written over the old, so it must be no longer. If that fails for any, none is changed, and the
/// result is false.
pub(in crate::package::wheel) fn redirect_all(files: &mut Files, paths: &[String], folder: &str) -> Result<bool> {
    let mut changes = Vec::new();
    for path in paths {
        let library = files.map(path)?;
        let mut entries = rpaths(&library).unwrap_or_default();
        let is_bundled = |entry: &&mut String| entry.starts_with("$ORIGIN/") && entry.ends_with(&format!("/{BUNDLED}"));
        let Some(entry) = entries.iter_mut().find(is_bundled) else { continue };
        *entry = from_origin(Path::new(path).parent().unwrap_or(Path::new("")), Path::new(folder));
        let mut text = entries.join(":").into_bytes();
        let Some(place) = place_of_search_path(&library).filter(|place| text.len() <= place.len()) else {
            return Ok(false);
        };
        text.resize(place.len(), 0);
        changes.push((path, library, place, text));
    }
    for (path, library, place, text) in &changes {
        let pieces = [&library[..place.start], text, &library[place.end..]];
        files.write(path, |file| pieces.iter().try_for_each(|piece| file.write_all(piece)))?;
    }
    Ok(!changes.is_empty())
}
