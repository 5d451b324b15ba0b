//! What is learnt of a project that another tool builds, and what the tables will not say of it.

use std::path::{Path, PathBuf};

use crate::capability::{Images, TorchVersion};
use crate::config::{Load, project_path};

/// Sources that are compiled alike.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Group {
    pub is_cuda: bool,
    pub sources: Vec<String>,
    pub include: Vec<String>,
    /// Each with its value, which may be a word of its own.
    pub flags: Vec<Vec<String>>,
    /// Flags for some toolkits alone, by their range.
    pub conditional_flags: Vec<(String, Vec<String>)>,
    /// None where each variant is to decide.
    pub images: Images,
    /// The range of toolkits that build it, if not all do.
    pub only: Option<String>,
}

/// One library of the other tool's.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Extension {
    pub module: String,
    pub groups: Vec<Group>,
    pub is_pybind11: bool,
    pub load: Option<Load>,
    pub has_plain_suffix: bool,
    pub stable_abi: Option<TorchVersion>,
    /// Whether it is linked with CUDA, whatever its sources are.
    pub is_for_cuda: bool,
    pub libraries: Vec<String>,
    pub library_folders: Vec<String>,
    pub link_flags: Vec<String>,
    /// The range of toolkits that build it, if not all do.
    pub only: Option<String>,
}

impl Extension {
    /// Adds a group's sources to the group that is compiled alike, or else adds the group.
    pub fn add(&mut self, group: Group) {
        let is_alike = |known: &&mut Group| Group { sources: group.sources.clone(), ..(**known).clone() } == group;
        match self.groups.iter_mut().find(is_alike) {
            Some(known) => known.sources.extend(group.sources),
            None => self.groups.push(group),
        }
    }

    /// The flags of all its sources, each as its first word.
    pub fn flags(&self) -> impl Iterator<Item = &String> {
        self.groups.iter().flat_map(|group| &group.flags).filter_map(|words| words.first())
    }

    pub fn remove_flags(&mut self, is_unwanted: impl Fn(&str) -> bool) {
        for group in &mut self.groups {
            group.flags.retain(|words| !is_unwanted(&words[0]));
        }
    }
}

/// Where a build by the tables differs from the other tool's.
#[derive(Default)]
pub(super) struct Differences {
    /// Those by which a wheel could lack something, or behave otherwise.
    pub harmful: Vec<String>,
    pub harmless: Vec<String>,
}

impl Differences {
    pub fn harmful(&mut self, what: String) {
        if !self.harmful.contains(&what) {
            self.harmful.push(what);
        }
    }

    pub fn harmless(&mut self, what: String) {
        if !self.harmless.contains(&what) {
            self.harmless.push(what);
        }
    }
}

/// What is learnt of a project.
pub(super) struct Conversion {
    /// The project's folder, or the copy of it in which its script runs.
    pub root: PathBuf,
    pub extensions: Vec<Extension>,
    pub differences: Differences,
}

impl Conversion {
    /// A path of the other tool's, from the project's folder. A relative one starts at `base`.
    pub fn own_path(&self, base: &Path, path: &str) -> Option<String> {
        let full = base.join(path);
        let plain = full.strip_prefix(&self.root).ok().and_then(|own| project_path(own.to_str()?).ok());
        // The way may lead out of the project and back, or through a link to it.
        plain.or_else(|| project_path(fs_err::canonicalize(full).ok()?.strip_prefix(&self.root).ok()?.to_str()?).ok())
    }
}
