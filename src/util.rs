//! Small helpers for text and files that every stage needs.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// Gives a type with `Display` and `FromStr` its form in JSON and TOML: a string.
macro_rules! string_form {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> std::result::Result<Self, D::Error> {
                <String as serde::Deserialize>::deserialize(from)?.parse().map_err(serde::de::Error::custom)
            }
        }
        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }
            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({"type": "string"})
            }
        }
    };
}
pub(crate) use string_form;

pub fn join<T: Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

pub fn strings<T: ToString>(items: impl IntoIterator<Item = T>) -> Vec<String> {
    items.into_iter().map(|item| item.to_string()).collect()
}

/// "1 file", "2 files".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn bytes(number: u64) -> String {
    indicatif::HumanBytes(number).to_string()
}

/// Reads `512M`, `4 GiB`, `100MB` or a number of bytes. `MB` is decimal; `M` and `MiB` are binary.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let lower = text.trim().to_ascii_lowercase();
    let number = lower.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = &lower[number.len()..];
    let scale = match unit {
        "" | "b" => Some(1.0),
        _ => "kmgt".find(&unit[..1]).and_then(|power| match &unit[1..] {
            "" | "i" | "ib" => Some(1024f64.powi(power as i32 + 1)),
            "b" => Some(1000f64.powi(power as i32 + 1)),
            _ => None,
        }),
    };
    match (number.trim().parse::<f64>(), scale) {
        (Ok(number), Some(scale)) if number * scale >= 1.0 => Ok((number * scale) as u64),
        _ => Err(format!("`{text}` is not a size; write one like `512MiB` or `4GB`")),
    }
}

/// Adds the path to an error from a call that does not name it.
pub fn at_path(path: &Path) -> impl Fn(io::Error) -> io::Error + '_ {
    move |error| io::Error::new(error.kind(), format!("`{}`: {error}", path.display()))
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

pub fn remove_folder(path: &Path) -> io::Result<()> {
    match fs_err::remove_dir_all(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other,
    }
}

/// The bytes in all files below a folder.
pub fn folder_size(path: &Path) -> u64 {
    let entries = walkdir::WalkDir::new(path).into_iter().flatten();
    entries.filter_map(|entry| entry.metadata().ok()).filter(|meta| meta.is_file()).map(|meta| meta.len()).sum()
}

/// The files below a folder, by their paths from it, in a fixed order and without Python's bytecode.
pub fn files_below(folder: &Path) -> Result<Vec<String>, walkdir::Error> {
    let mut found = Vec::new();
    let walk = walkdir::WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter();
    for entry in walk.filter_entry(|entry| entry.file_name() != "__pycache__") {
        let entry = entry?;
        if let (true, Ok(path)) = (entry.file_type().is_file(), entry.path().strip_prefix(folder)) {
            found.push(path.to_string_lossy().into_owned());
        }
    }
    Ok(found)
}

/// A variable of the environment that is set and not empty.
pub fn env(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The folder that `variable` names, or else `name` in cukiln's part of the XDG cache.
pub fn cache_folder(variable: &str, name: &str) -> PathBuf {
    let default = || dirs::cache_dir().unwrap_or_else(std::env::temp_dir).join("cukiln").join(name);
    let path = std::env::var_os(variable).filter(|path| !path.is_empty()).map_or_else(default, PathBuf::from);
    std::path::absolute(&path).unwrap_or(path)
}

/// Finds a program on `PATH`.
pub fn which(program: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?).map(|folder| folder.join(program)).find(|path| path.is_file())
}

/// Maps a file into memory, so that only the parts that are read take any.
pub fn map(path: &Path) -> io::Result<memmap2::Mmap> {
    let file = fs_err::File::open(path)?;
    // SAFETY: the map is only read. Its users check every offset, so a change by another process gives wrong data at worst.
    unsafe { memmap2::Mmap::map(file.file()) }.map_err(at_path(path))
}

/// Locks a mutex. No user leaves its data half changed, so a panic elsewhere does not spoil it.
pub fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Takes the user, password, conda token and query out of every URL in a text.
pub fn redact(text: &str) -> String {
    let word = |word: &str| {
        let Some((before, rest)) = word.split_once("://") else { return word.to_owned() };
        let rest = rest.rsplit_once('@').map_or(rest, |(_, host)| host);
        let end = rest.trim_end_matches(|c: char| c.is_whitespace() || ")'\"`,:".contains(c)).len();
        let mut parts: Vec<_> = rest[..end].split('?').next().unwrap_or_default().split('/').collect();
        if parts.len() > 2 && parts[1] == "t" {
            parts.drain(1..3);
        }
        format!("{before}://{}{}", parts.join("/"), &rest[end..])
    };
    text.split_inclusive(char::is_whitespace).map(word).collect()
}

pub fn escape_html(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// Pretty JSON with a final newline.
pub fn json(value: &impl serde::Serialize) -> serde_json::Result<String> {
    Ok(serde_json::to_string_pretty(value)? + "\n")
}

#[cfg(test)]
mod tests {
    #[test]
    fn urls_lose_their_credentials() {
        let text = "no (https://me:p@ss@mirror.example/t/SECRET/conda/a.conda?key=SECRET): b@c\n";
        assert_eq!(super::redact(text), "no (https://mirror.example/conda/a.conda): b@c\n");
    }

    #[test]
    fn sizes() {
        let parsed = ["512", "1.5G", "100 MB", "2kib"].map(super::parse_size);
        assert_eq!(parsed, [Ok(512), Ok(3 << 29), Ok(100_000_000), Ok(2048)]);
        for bad in ["", "G", "-1G", "0", "4 gigs", "é"] {
            assert!(super::parse_size(bad).is_err(), "{bad}");
        }
    }
}
