//! Writing, locking and listing files.

use std::collections::HashSet;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use walkdir::os::unix::MetadataExt as _;

/// Adds the path to an error from a call that does not name it.
pub fn at_path(path: &Path) -> impl Fn(io::Error) -> io::Error + '_ {
    move |error| io::Error::new(error.kind(), format!("`{}`: {error}", path.display()))
}

/// `None` where a path leads to no file of the kind that was asked for. Any other failure says nothing about the file.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    use io::ErrorKind::{InvalidFilename, IsADirectory, NotADirectory, NotFound};
    match result {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory | IsADirectory | InvalidFilename) => Ok(None),
        other => other.map(Some),
    }
}

/// Whether anything has this path, be it a link that leads nowhere.
pub fn is_taken(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

/// Makes a symbolic link, unless something has its path already.
pub fn link_if_free(target: &Path, link: &Path) -> io::Result<()> {
    match fs_err::os::unix::fs::symlink(target, link) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        other => other,
    }
}

/// Writes a file so that a reader, or a crash, sees the old content or the new and nothing between.
pub fn write_atomic_with<T, E: From<io::Error>>(
    path: &Path,
    fill: impl FnOnce(&mut fs_err::File) -> Result<T, E>,
) -> Result<T, E> {
    let folder = path.parent().filter(|p| !p.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs_err::create_dir_all(folder)?;
    let mut temporary =
        tempfile::Builder::new().prefix(".cukiln-tmp").make_in(folder, |path| fs_err::File::create_new(path))?;
    let value = fill(temporary.as_file_mut())?;
    temporary.persist(path).map_err(|failure| at_path(path)(failure.error))?;
    Ok(value)
}

/// [`write_atomic_with`] for content that is already in memory.
pub fn write_atomic(path: &Path, content: impl AsRef<[u8]>) -> io::Result<()> {
    write_atomic_with(path, |file| file.write_all(content.as_ref()))
}

/// Like [`write_atomic`], but leaves a file that already has this content untouched.
pub fn write_if_changed(path: &Path, content: impl AsRef<[u8]>) -> io::Result<()> {
    match fs_err::read(path) {
        Ok(old) if old == content.as_ref() => Ok(()),
        _ => write_atomic(path, content),
    }
}

/// Changes a file that is the user's. A symbolic link still leads to it afterwards, and it keeps its mode.
pub fn rewrite(path: &Path, content: impl AsRef<[u8]>) -> io::Result<()> {
    let content = content.as_ref();
    let Some(old) = if_present(fs_err::metadata(path))? else {
        // Writing through a link that leads nowhere makes its target.
        return if path.is_symlink() { fs_err::write(path, content) } else { write_atomic(path, content) };
    };
    // A device such as /dev/stdout, and a file with further hard links, must be written to and not replaced.
    if !old.is_file() || old.nlink() != 1 {
        return fs_err::write(path, content);
    }
    if old.len() == content.len() as u64 && fs_err::read(path)? == content {
        return Ok(());
    }
    write_atomic_with(&fs_err::canonicalize(path)?, |file| {
        file.set_permissions(old.permissions())?;
        file.write_all(content)
    })
}

/// The absolute path without links, also of a file that does not exist yet.
pub fn real_path(path: &Path) -> io::Result<PathBuf> {
    let mut real = PathBuf::new();
    for part in std::path::absolute(path)?.components() {
        real.push(part);
        match if_present(fs_err::canonicalize(&real))? {
            Some(found) => real = found,
            None if part == Component::ParentDir => real = real.ancestors().nth(2).unwrap_or(&real).to_owned(),
            None => {}
        }
    }
    Ok(real)
}

/// Opens a file that serves as an advisory lock between processes.
pub fn lock_file(path: &Path) -> io::Result<fs_err::File> {
    fs_err::create_dir_all(path.parent().unwrap_or(path))?;
    fs_err::OpenOptions::new().create(true).truncate(false).write(true).open(path)
}

/// Locks a folder against other cukiln processes without leaving a file in it.
pub fn lock_folder(path: &Path) -> io::Result<fs_err::File> {
    fs_err::create_dir_all(path)?;
    let folder = fs_err::File::open(path)?;
    folder.lock()?;
    Ok(folder)
}

/// Removes a folder and all that it holds. One that is not there is no error.
pub fn remove_folder(path: &Path) -> io::Result<()> {
    match fs_err::remove_dir_all(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other,
    }
}

/// The bytes in all files below a folder. A file with several hard links counts once.
pub fn folder_size(path: &Path) -> u64 {
    let entries = walkdir::WalkDir::new(path).into_iter().flatten();
    let files = entries.filter_map(|entry| entry.metadata().ok()).filter(|meta| meta.is_file());
    let mut linked = HashSet::new();
    files.filter(|meta| meta.nlink() == 1 || linked.insert((meta.dev(), meta.ino()))).map(|meta| meta.len()).sum()
}

/// The files below a folder, by their paths from it, in a fixed order and without Python's bytecode.
pub fn files_below(folder: &Path) -> Result<Vec<String>, walkdir::Error> {
    let mut found = Vec::new();
    let walk = walkdir::WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter();
    for entry in walk.filter_entry(|entry| entry.file_name() != "__pycache__") {
        let entry = entry?;
        if entry.file_type().is_file()
            && let Ok(path) = entry.path().strip_prefix(folder)
        {
            found.push(path.to_string_lossy().into_owned());
        }
    }
    Ok(found)
}

/// Maps a file into memory, so that only the parts that are read take any.
pub fn map(path: &Path) -> io::Result<memmap2::Mmap> {
    let file = fs_err::File::open(path)?;
    // SAFETY: the map is only read. Its users check every offset, so a change by another process gives wrong data at worst.
    unsafe { memmap2::Mmap::map(file.file()) }.map_err(at_path(path))
}

/// The parts of a relative path, with no `.` and with each `..` undoing the part before it. `None` if it leads out.
pub fn plain_parts<'a>(parts: impl IntoIterator<Item = &'a str>) -> Option<Vec<&'a str>> {
    let mut plain = Vec::new();
    for part in parts {
        match part {
            "" | "." => {}
            ".." => {
                plain.pop()?;
            }
            name => plain.push(name),
        }
    }
    Some(plain)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_hard_link_adds_nothing_to_a_folders_size() {
        let folder = tempfile::tempdir().unwrap();
        let [first, link, other] = ["first", "link", "other"].map(|name| folder.path().join(name));
        fs_err::write(&first, "12345").unwrap();
        fs_err::hard_link(&first, link).unwrap();
        fs_err::write(other, "12").unwrap();
        assert_eq!(super::folder_size(folder.path()), 7);
    }
}
