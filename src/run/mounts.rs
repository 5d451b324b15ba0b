//! The folders that an action sees, under names that are the same on every machine.
//!
//! Each action runs in a folder of its own. The entries of the working folder are linked into it, and toolchains are linked below
//! [`TOOLS`], so commands hold relative paths only and mean the same in any checkout.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::short_paths::ShortPaths;
use crate::digest::Digest;

/// The folder, inside an action's own, that holds the links to toolchains.
pub const TOOLS: &str = ".cukiln";

/// A toolchain's folder.
#[derive(Clone, Debug)]
pub struct Mount {
    pub path: PathBuf,
    /// Stands for all files in a folder that never changes. Without it, each file that an action reads is hashed.
    pub pin: Option<Digest>,
    /// What messages call the folder. One of the user's own has none, so that an editor can open its files.
    pub short_name: Option<String>,
}

/// The working folder, and the toolchains by the names of their links.
#[derive(Clone, Debug, Default)]
pub struct Mounts {
    /// A project's folder, or the one that nvcc was called in.
    pub folder: PathBuf,
    /// Whether it is the folder of another build system's call, given without links. From an action's folder, `..` then
    /// leads to what lies above it. A project's own build must not depend on that.
    pub is_callers: bool,
    /// What a caller's compile is known by in the history, since its folder may be another at each build.
    pub lasting_name: Option<String>,
    pub tools: BTreeMap<String, Mount>,
}

/// A path inside a toolchain.
pub(super) struct Mounted<'a> {
    /// The name of the toolchain's link.
    pub name: &'a str,
    pub mount: &'a Mount,
    /// The rest of the path.
    pub rest: &'a str,
}

impl Mounts {
    /// A project's folder, with no toolchain yet.
    pub fn of_project(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), ..Self::default() }
    }

    /// The toolchain that an action's path lies in.
    pub(super) fn locate<'a>(&'a self, path: &'a str) -> Option<Mounted<'a>> {
        let below_tools = path.strip_prefix(TOOLS)?.strip_prefix('/')?;
        let (name, rest) = below_tools.split_once('/').unwrap_or((below_tools, ""));
        Some(Mounted { name, mount: self.tools.get(name)?, rest })
    }

    /// Whether an action's path lies outside every pinned toolchain.
    pub fn may_change(&self, path: &str) -> bool {
        self.locate(path).is_none_or(|mounted| mounted.mount.pin.is_none())
    }

    /// Where an action's path leads on this machine.
    pub fn real(&self, path: &str) -> PathBuf {
        match self.locate(path) {
            Some(Mounted { mount, rest: "", .. }) => mount.path.clone(),
            Some(Mounted { mount, rest, .. }) => mount.path.join(rest),
            None => self.folder.join(path),
        }
    }

    /// A path in the toolchain `name`, as an action sees it.
    pub fn seen(&self, name: &str, path: &Path) -> String {
        match self.tools.get(name).and_then(|mount| path.strip_prefix(&mount.path).ok()) {
            Some(rest) => format!("{TOOLS}/{name}/{}", rest.display()),
            None => path.display().to_string(),
        }
    }

    /// Makes the toolchain paths in a compiler's message ones that an editor can open.
    pub fn unmask(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for (name, mount) in &self.tools {
            text = text.replace(&format!("{TOOLS}/{name}/"), &format!("{}/", mount.path.display()));
        }
        text
    }

    /// The toolchains that have short names.
    pub fn short_paths(&self) -> ShortPaths {
        ShortPaths::new(self.tools.values().filter_map(|mount| Some((mount.short_name.clone()?, mount.path.clone()))))
    }

    /// A compiler's message as people are shown it: with short names for toolchains, and their folders below it.
    pub fn readable(&self, text: &str) -> String {
        let paths = self.short_paths();
        paths.with_legend(&paths.shorten(&self.unmask(text)))
    }
}
