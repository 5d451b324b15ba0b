//! Moves the fatbins that several libraries have in common into a data library.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;

use super::data_library::DataLibrary;
use super::files::Files;
use super::thinning::{Library, Obstacle};
use crate::abi::from_origin;
use crate::error::Result;
use crate::manifest::rewritten::{Moved, MovedFatbin};
use crate::util::bytes;

/// A library with less device code than this would gain too little for a note to be worth reading.
const NOTED_BYTES: u64 = 1 << 20;

/// A library, with its path in the wheel.
type Member<'a> = (&'a str, Library<'a>);

/// Keeps the libraries that have a fatbin in common with another.
fn keep_sharers(members: &mut Vec<Member>) {
    let mut holders = HashMap::<_, HashSet<_>>::new();
    for (path, library) in members.iter() {
        for fatbin in &library.fatbins {
            holders.entry(fatbin.identity()).or_default().insert(*path);
        }
    }
    members.retain(|(_, library)| library.fatbins.iter().any(|fatbin| holders[&fatbin.identity()].len() > 1));
}

fn data_library<'a>(project_name: &str, members: &'a [Member]) -> DataLibrary<'a> {
    DataLibrary::new(project_name, members.iter().flat_map(|(_, library)| &library.fatbins))
}

fn thin((path, library): &Member, data: &DataLibrary, folder: &str) -> Result<Vec<u8>, Obstacle> {
    let own_folder = Path::new(path).parent().unwrap_or(Path::new(""));
    library.thinned(data, &from_origin(own_folder, Path::new(folder)))
}

/// Keeps the libraries that can be thinned, and gives a note for each large one that cannot.
fn keep_thinnable(members: &mut Vec<Member>, project_name: &str, folder: &str) -> Vec<String> {
    let data = data_library(project_name, members);
    let obstacles: Vec<_> = members.iter().map(|member| thin(member, &data, folder).err()).collect();
    let (mut obstacles, mut notes) = (obstacles.into_iter(), Vec::new());
    members.retain(|(path, library)| {
        let Some(why) = obstacles.next().flatten() else { return true };
        let size: u64 = library.fatbins.iter().map(|fatbin| fatbin.bytes.len() as u64).sum();
        if size >= NOTED_BYTES {
            notes.push(format!("`{path}` keeps its own {} of device code, since {why}", bytes(size)));
        }
        false
    });
    notes
}

/// Gives the libraries at some `paths` one data library in `folder`. The notes name those that keep their own copy.
pub(in crate::package::wheel) fn share_device_code(
    files: &mut Files,
    project_name: &str,
    paths: &BTreeSet<String>,
    folder: &str,
) -> Result<Vec<String>> {
    let mapped = paths.iter().map(|path| Ok((path.as_str(), files.map(path)?))).collect::<Result<Vec<_>>>()?;
    // A file that cannot be read has nothing to share.
    let mut members = mapped.iter().filter_map(|(path, bytes)| Some((*path, Library::read(bytes).ok()?))).collect();
    keep_sharers(&mut members);
    let notes = keep_thinnable(&mut members, project_name, folder);
    keep_sharers(&mut members);
    let Some((_, first)) = members.first() else { return Ok(notes) };

    let data = data_library(project_name, &members);
    let data_path = format!("{folder}/{}", data.file_name());
    files.write(&data_path, |mut file| data.write(first.header, &mut file))?;
    let sha256 = files.contents[&data_path].sha256()?;
    for member @ (path, library) in &members {
        let thinned = thin(member, &data, folder).map_err(std::io::Error::other)?;
        files.write(path, |file| file.write_all(&thinned))?;
        let fatbins = library.fatbins.iter().map(|fatbin| MovedFatbin {
            from: fatbin.offset,
            to: data.place_of(fatbin),
            bytes: fatbin.bytes.len() as u64,
        });
        files.note_moved(path, Moved { data_library: data_path.clone(), sha256, fatbins: fatbins.collect() });
    }
    Ok(notes)
}
