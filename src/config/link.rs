//! `[link]` in `cukiln.toml`: further libraries, and flags for the linker.

use std::path::Path;

use schemars::JsonSchema;

use super::Component;
use super::reader::Table;
use super::values::{Flag, flags, project_path};
use crate::error::{Diagnostic, nearest};
use crate::util::join;

/// Those that come with gcc and the C library, and that every system has.
const SYSTEM_LIBRARIES: [&str; 12] =
    ["atomic", "c", "dl", "gcc_s", "gomp", "m", "mvec", "pthread", "resolv", "rt", "stdc++", "util"];
/// Those of the toolkit that every link is given.
const ALWAYS_LINKED: [&str; 3] = ["cuda", "cudadevrt", "cudart"];

/// What every variant's library is linked with, beside its framework and the CUDA runtime.
#[derive(Clone, Debug, Default, JsonSchema)]
#[schemars(deny_unknown_fields)]
#[non_exhaustive]
pub struct LinkSettings {
    /// Names as for `-l`, such as `z` or `:libz.so.1`. NVIDIA's libraries are fetched and pinned, and others are taken from `search`.
    #[schemars(default, with = "Vec<String>")]
    pub(crate) libraries: Vec<LinkLibrary>,
    /// Folders of the project that hold `libNAME.so` or `libNAME.a`.
    #[schemars(default, with = "Vec<String>")]
    pub(crate) search: Vec<Flag>,
    /// Flags for gcc as it links, such as `-Wl,-z,now`.
    #[schemars(default, with = "Vec<String>")]
    pub(crate) flags: Vec<Flag>,
}

/// An item of `libraries`.
#[derive(Clone, Debug)]
pub(crate) struct LinkLibrary {
    /// As it was written.
    pub name: Flag,
    pub kind: LibraryKind,
}

/// What a name in `libraries` stands for.
#[derive(Clone, Debug)]
pub(crate) enum LibraryKind {
    Component(&'static Component),
    /// The driver or the CUDA runtime.
    AlwaysLinked,
    System,
    /// A shared library of the project's, by its path. It ships beside the variant's library.
    Shared(String),
    /// An archive of the project's, by its path.
    Static(String),
}

impl LinkLibrary {
    /// Its path in the project, if it is the project's.
    pub fn file(&self) -> Option<&str> {
        match &self.kind {
            LibraryKind::Shared(path) | LibraryKind::Static(path) => Some(path),
            _ => None,
        }
    }
}

impl LinkSettings {
    /// NVIDIA's among the libraries.
    pub(crate) fn components(&self) -> impl Iterator<Item = &'static Component> {
        self.libraries.iter().filter_map(|library| match library.kind {
            LibraryKind::Component(component) => Some(component),
            _ => None,
        })
    }

    pub(crate) fn flag_texts(&self) -> Vec<String> {
        self.flags.iter().map(|flag| flag.text.clone()).collect()
    }
}

/// Looks for a library as the linker would: folder by folder, and a shared one first. `:FILE` names the whole file.
fn find(name: &str, search: &[Flag], root: &Path) -> Option<LibraryKind> {
    let files = match name.strip_prefix(':') {
        Some(file) if file.contains('/') => return None,
        Some(file) => vec![file.to_owned()],
        None => vec![format!("lib{name}.so"), format!("lib{name}.a")],
    };
    let paths = search.iter().flat_map(|folder| files.iter().map(move |file| format!("{}/{file}", folder.text)));
    if let Some(path) = paths.filter_map(|path| project_path(&path).ok()).find(|path| root.join(path).is_file()) {
        return Some(if path.ends_with(".a") { LibraryKind::Static(path) } else { LibraryKind::Shared(path) });
    }
    let name = if name.starts_with(':') { name.strip_prefix(":lib")?.split_once(".so")?.0 } else { name };
    if let Some(component) = Component::named(name) {
        return Some(LibraryKind::Component(component));
    }
    if ALWAYS_LINKED.contains(&name) {
        return Some(LibraryKind::AlwaysLinked);
    }
    SYSTEM_LIBRARIES.contains(&name).then_some(LibraryKind::System)
}

/// The name of a file such as `libNAME.so.3` in one of some folders.
fn versioned_file(name: &str, search: &[Flag], root: &Path) -> Option<String> {
    let entries = search.iter().flat_map(|folder| fs_err::read_dir(root.join(&folder.text))).flatten().flatten();
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    names.filter(|file| file.starts_with(&format!("lib{name}.so."))).min()
}

/// Whether `libraries` may name a library, where `search` has these folders.
pub(crate) fn can_find_library(name: &str, search: &[String], root: &Path) -> bool {
    find(name, &Vec::from_iter(search.iter().cloned().map(Flag::from)), root).is_some()
}

fn not_found(name: &str, search: &[Flag], root: &Path) -> Diagnostic {
    let file = name.rsplit('/').next().unwrap_or(name);
    let file = file.strip_prefix("-l:").or(file.strip_prefix(':')).unwrap_or(file);
    let bare = file.strip_prefix("-l").or(file.strip_prefix("lib")).unwrap_or(file);
    let bare = bare.split_once(".so").map_or(bare.trim_end_matches(".a"), |(stem, _)| stem);
    let known = Component::all().map(|component| &*component.name);
    let help = if bare != name && find(bare, search, root).is_some() {
        format!("write its name alone: `{bare}`")
    } else if let Some(versioned) = versioned_file(bare, search, root) {
        format!("to link a file by its whole name, write `:{versioned}`")
    } else if let Some(component) = nearest(name, known) {
        format!("did you mean `{component}`?")
    } else if search.is_empty() {
        format!("put lib{bare}.so or lib{bare}.a into a folder of the project, and name that in `search`")
    } else {
        let folders = join(search.iter().map(|folder| &folder.text), "`, `");
        format!("there is no lib{bare}.so or lib{bare}.a in `{folders}`")
    };
    Diagnostic::new(format!("cannot find the library `{name}`")).help(help)
}

pub(super) fn read(table: &Table, root: &Path) -> LinkSettings {
    let mut settings = LinkSettings::default();
    for item in table.items("search") {
        if let Some(text) = item.convert(project_path) {
            settings.search.push(Flag { span: Some(item.span()), ..text.into() });
        }
    }
    add(&mut settings, table, flags(table.get("libraries")), flags(table.get("flags")), root);
    settings
}

/// Adds libraries and flags that were read from `table`.
pub(super) fn add(settings: &mut LinkSettings, table: &Table, libraries: Vec<Flag>, flags: Vec<Flag>, root: &Path) {
    for name in libraries {
        match find(&name.text, &settings.search, root) {
            _ if settings.libraries.iter().any(|known| known.name.text == name.text) => {}
            Some(kind) => settings.libraries.push(LinkLibrary { name, kind }),
            None => table.report(not_found(&name.text, &settings.search, root).at(&name.span, "")),
        }
    }
    for flag in &flags {
        let mut pieces = flag.text.split([',', ' ']);
        if pieces.any(|piece| piece.starts_with("-l") || piece.starts_with("-L")) {
            let message = format!("`{}` names a library or a folder that cukiln would not track", flag.text);
            table.report(Diagnostic::new(message).at(&flag.span, "").help("use `libraries` and `search`"));
        }
    }
    settings.flags.extend(flags);
}
