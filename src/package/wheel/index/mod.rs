//! A static PEP 503 index, with a folder for each pair of torch and CUDA.

mod front_page;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::Wheel;
use crate::digest::Digest;
use crate::error::{Diagnostic, Result};
use crate::package::seal;
use crate::util::{escape_html, join, write_if_changed};

/// The index's folder, beside its wheels.
const ROOT: &str = "simple";
const PAGE: &str = "index.html";

struct Link {
    target: String,
    text: String,
}

/// The hashes of one project's wheels, by file name.
type Wheels = BTreeMap<String, Digest>;

fn page(links: impl IntoIterator<Item = Link>) -> String {
    let link = |link: Link| format!("<a href=\"{}\">{}</a><br>\n", escape_html(&link.target), escape_html(&link.text));
    format!("<!DOCTYPE html>\n<html><body>\n{}</body></html>", join(links.into_iter().map(link), ""))
}

/// `dist` gives `dist-index`.
pub(super) fn folder_beside(out: &Path) -> Result<PathBuf> {
    // A path such as `.` does not end in the folder's name.
    let out = if out.file_name().is_some() { out.to_owned() } else { fs_err::canonicalize(out)? };
    let mut name = out.file_name().unwrap_or_default().to_owned();
    name.push("-index");
    Ok(out.with_file_name(name))
}

/// Tells of wheels with local versions, or an index, that an earlier command left in a bundle's folder.
pub(super) fn leftovers_note(out: &Path, index_folder: &Path) -> Result<Option<String>> {
    let mut left = Vec::new();
    for entry in fs_err::read_dir(out)? {
        let file = entry?.file_name().to_string_lossy().into_owned();
        if file == ROOT || file.ends_with(".whl") && file.contains('+') {
            left.push(file);
        }
    }
    if left.is_empty() {
        return Ok(None);
    }
    left.sort();
    Ok(Some(format!(
        "`{}` still holds {}, which PyPI refuses; the index lists only the wheels in `{}`",
        out.display(),
        left.join(", "),
        index_folder.display()
    )))
}

/// The pages of an index, which are yet to be written.
pub(super) struct Index {
    root: PathBuf,
    /// The text of each page, by its path.
    pages: BTreeMap<PathBuf, String>,
    /// The folder of each pair of torch and CUDA.
    folders: Vec<PathBuf>,
}

/// The pair of torch and CUDA and the project that a file belongs to, if it is a wheel with a local version.
fn place_of(file: &str) -> Option<(String, String)> {
    let is_plain = file.ends_with(".whl")
        && file.starts_with(|c: char| c.is_ascii_alphanumeric())
        && file.chars().all(|c| c.is_ascii_alphanumeric() || "._+-!".contains(c));
    let [name, version, ..] = file.split('-').collect::<Vec<_>>()[..] else { return None };
    let (_, local) = version.split_once('+')?;
    let pair = local.rsplit_once('.').map_or(local.to_owned(), |(torch, backend)| format!("{torch}-{backend}"));
    (is_plain && local.starts_with(|c: char| c.is_ascii_alphanumeric())).then(|| (pair, name.replace('_', "-")))
}

impl Index {
    /// Lists the `new` wheels and all that a folder already holds. It fails if a page would replace someone else's.
    pub fn of(folder: &Path, new: &[Wheel]) -> Result<Self> {
        let new = new.iter().filter(|wheel| wheel.path.parent() == Some(folder));
        let mut hashes: Wheels = new.map(|wheel| (wheel.file.clone(), wheel.sha256)).collect();
        for entry in fs_err::read_dir(folder)? {
            let file = entry?.file_name().to_string_lossy().into_owned();
            if place_of(&file).is_some() && !hashes.contains_key(&file) {
                hashes.insert(file.clone(), Digest::sha256_of_file(&folder.join(file))?);
            }
        }
        let mut pairs = BTreeMap::<String, BTreeMap<String, Wheels>>::new();
        for (file, hash) in hashes {
            if let Some((pair, project)) = place_of(&file) {
                pairs.entry(pair).or_default().entry(project).or_default().insert(file, hash);
            }
        }

        let root = folder.join(ROOT);
        let subfolder = |name: &String| Link { target: format!("{name}/"), text: name.clone() };
        let link = |(file, hash): (&String, &Digest)| {
            let target = format!("../../../{}#sha256={hash}", file.replace('+', "%2B"));
            Link { target, text: file.clone() }
        };
        let mut pages = BTreeMap::from([(root.join(PAGE), front_page::text(&pairs))]);
        for (pair, projects) in &pairs {
            pages.insert(root.join(pair).join(PAGE), page(projects.keys().map(subfolder)));
            for (name, files) in projects {
                pages.insert(root.join(pair).join(name).join(PAGE), page(files.iter().map(link)));
            }
        }
        if let Some((path, _)) = pages.iter().find(|(path, text)| seal::would_lose(path, text)) {
            let message = format!("`{}` exists, and cukiln did not write it as it is now", path.display());
            return Err(Diagnostic::new(message).help("move it away, or choose another `--index-out`").input());
        }
        Ok(Self { folders: pairs.keys().map(|pair| root.join(pair)).collect(), root, pages })
    }

    /// Writes the pages, and removes its earlier ones for wheels that are gone. Returns the folders to give to pip.
    pub fn write(self) -> Result<Vec<PathBuf>> {
        for (path, text) in &self.pages {
            write_if_changed(path, seal::sealed(text))?;
        }
        for entry in walkdir::WalkDir::new(&self.root).max_depth(3) {
            let path = entry?.into_path();
            if path.ends_with(PAGE) && !self.pages.contains_key(&path) && seal::read(&path).is_some() {
                fs_err::remove_file(path)?;
            }
        }
        Ok(self.folders)
    }
}
