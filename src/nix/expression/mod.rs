//! The folder that `cukiln nix` writes: the code of `nix/`, the plan as data, the sources, and cukiln as the builder.

mod paths;

use std::collections::BTreeMap;
use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

pub(crate) use paths::StorePaths;
use serde::Serialize;

use crate::config::System;
use crate::digest::Digest;
use crate::error::{Diagnostic, Result};
use crate::listing::NIX_MARK;
use crate::package::Content;
use crate::util::{is_taken, json, lock_folder, remove_folder, write_if_changed};

/// Well below the limit that Nix sets for a store name.
const MAX_NAME_CHARS: usize = 120;
const CODE: [(&str, &str); 3] = [
    ("cukiln.nix", include_str!("../../../nix/cukiln.nix")),
    ("default.nix", include_str!("../../../nix/default.nix")),
    ("flake.nix", include_str!("../../../nix/flake.nix")),
];

/// A file that Nix downloads.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Fetch {
    pub file: String,
    pub sha256: Digest,
    pub url: String,
    /// Whether it is a conda package, and then its path in the channel.
    pub conda: bool,
    pub path: String,
}

/// A derivation that runs cukiln.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Derivation {
    pub name: String,
    pub job: String,
    /// The keys of fetches, sources and other steps, by what the job calls them.
    pub inputs: BTreeMap<String, String>,
}

/// Files by their paths; `None` is an empty folder.
pub(crate) type Files = BTreeMap<String, Option<Content>>;

/// `plan.json`.
#[derive(Serialize)]
pub(crate) struct Expression {
    system: System,
    fetches: BTreeMap<String, Fetch>,
    /// The store names of the folders in `sources/`.
    sources: BTreeMap<String, String>,
    steps: BTreeMap<String, Derivation>,
    pub attributes: BTreeMap<String, String>,
    #[serde(skip)]
    files: BTreeMap<String, Files>,
}

/// What is left of a text when only the characters of a store name stay.
pub(crate) fn store_name(text: &str) -> String {
    text.chars()
        .take(MAX_NAME_CHARS)
        .map(|c| if c.is_ascii_alphanumeric() || "+-._".contains(c) { c } else { '_' })
        .collect()
}

/// The loader and the libraries of this process, by the names under which they were found.
fn loaded_libraries() -> Vec<PathBuf> {
    extern "C" fn collect(info: *mut libc::dl_phdr_info, _: usize, found: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, and `found` is the vector below.
        unsafe {
            (*found.cast::<Vec<PathBuf>>()).push(OsStr::from_bytes(CStr::from_ptr((*info).dlpi_name).to_bytes()).into())
        };
        0
    }
    let mut found = Vec::<PathBuf>::new();
    // SAFETY: the callback uses the pointer only during this call.
    unsafe { libc::dl_iterate_phdr(Some(collect), (&raw mut found).cast()) };
    // The resolver's plug-ins are loaded only by a run that used the network, and would make builders differ.
    let needed = |path: &PathBuf| {
        path.file_name().is_some_and(|name| {
            !["libnss_", "libresolv"].iter().any(|prefix| name.as_bytes().starts_with(prefix.as_bytes()))
        })
    };
    found.into_iter().filter(|path| path.is_file() && needed(path)).collect()
}

/// This program with its loader and libraries, since Nix's sandbox has none of the host's.
fn builder_files() -> Result<Files> {
    let program = Content::File(std::env::current_exe()?);
    let mut files = Files::from([("cukiln".to_owned(), Some(program))]);
    for library in loaded_libraries() {
        let name = library.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let path = if name.starts_with("ld-") { "loader".to_owned() } else { format!("lib/{name}") };
        files.insert(path, Some(Content::File(library)));
    }
    if !files.contains_key("loader") {
        return Err(Diagnostic::new("this cukiln is linked statically, and Nix builds need its loader")
            .help("install one that is linked against glibc")
            .failed());
    }
    Ok(files)
}

fn write_files(folder: &Path, files: &Files, mode: u32) -> Result<()> {
    fs_err::create_dir_all(folder)?;
    for (path, content) in files {
        let path = folder.join(path);
        let Some(content) = content else {
            fs_err::create_dir_all(&path)?;
            continue;
        };
        fs_err::create_dir_all(path.parent().unwrap_or(folder))?;
        std::io::copy(&mut content.open()?, &mut fs_err::File::create(&path)?)?;
        fs_err::set_permissions(&path, PermissionsExt::from_mode(mode))?;
    }
    Ok(())
}

impl Expression {
    pub fn new() -> Self {
        Self {
            system: System::host(),
            fetches: BTreeMap::new(),
            sources: BTreeMap::new(),
            steps: BTreeMap::new(),
            attributes: BTreeMap::new(),
            files: BTreeMap::new(),
        }
    }

    /// Adds a download, and returns the key by which steps name it. Equal downloads get equal keys.
    pub fn fetch(&mut self, fetch: Fetch) -> String {
        let key = store_name(&fetch.file);
        self.fetches.insert(key.clone(), fetch);
        key
    }

    pub fn source(&mut self, name: &str, files: Files) -> Result<String> {
        let part = |(path, content): (&String, &Option<Content>)| {
            Ok(format!("{path} {:?}", content.as_ref().map(Content::sha256).transpose()?))
        };
        let name = store_name(&format!("source-{name}"));
        let parts = files.iter().map(part).collect::<Result<Vec<_>>>()?;
        let key = format!("{name}-{}", Digest::of_parts(parts).short());
        self.sources.insert(key.clone(), name);
        self.files.insert(key.clone(), files);
        Ok(key)
    }

    pub fn step(&mut self, name: &str, job: &impl Serialize, inputs: BTreeMap<String, String>) -> Result<String> {
        let derivation = Derivation { name: store_name(name), job: serde_json::to_string(job)?, inputs };
        let hash = Digest::of(serde_json::to_string(&derivation)?);
        let key = format!("{}-{}", derivation.name, hash.short());
        self.steps.insert(key.clone(), derivation);
        Ok(key)
    }

    /// Refuses a folder in which it would replace someone else's files.
    pub fn check(out: &Path) -> Result<()> {
        let own = CODE.map(|(name, _)| name).into_iter().chain(["plan.json", "builder", "sources"]);
        match own.map(|name| out.join(name)).find(|path| is_taken(path) && !out.join(NIX_MARK).is_file()) {
            Some(found) => Err(Diagnostic::new(format!("`{}` exists, and cukiln did not write it", found.display()))
                .help("choose another `--out`")
                .input()),
            None => Ok(()),
        }
    }

    /// Writes the folder, and says what Nix will make of it.
    pub fn write(&self, out: &Path) -> Result<StorePaths> {
        Self::check(out)?;
        let _lock = lock_folder(out)?;
        write_if_changed(&out.join(NIX_MARK), "`cukiln nix` writes this folder anew each time.\n")?;
        for (name, text) in CODE {
            write_if_changed(&out.join(name), text)?;
        }
        for name in ["builder", "sources"] {
            remove_folder(&out.join(name))?;
        }
        write_files(&out.join("builder"), &builder_files()?, 0o755)?;
        for (key, files) in &self.files {
            write_files(&out.join("sources").join(key), files, 0o644)?;
        }
        write_if_changed(&out.join("plan.json"), json(self)?)?;
        paths::compute(self, out)
    }
}
