//! What a build shipped, as read from its libraries: the manifest, its verification, verdicts and differences.

mod check;
mod definitions;
mod diff;
mod lost_gpus;
pub(crate) mod prebuilt;
mod regression;
pub(crate) mod rewritten;
mod verify;
mod wheel;

use std::collections::BTreeMap;
use std::path::Path;

pub use check::{Check, Subject, check};
pub use diff::{Change, Difference, diff};
pub use lost_gpus::{LostGpu, lost_gpus};
pub use regression::{Regression, ResourceChange};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub(crate) use verify::{Found, Unclaimed, attribute, describe, hollow_kernels, unlinked_members, unserved};
pub(crate) use wheel::{PackedManifest, WheelFile, is_wheel};

use crate::capability::{Device, Images, Kind};
use crate::digest::Digest;
use crate::error::{Diagnostic, Error, Result};
use crate::fatbin::{Image, Module, UnknownImage};
use crate::plan::{Identity, SCHEMA, SectionOf};

/// The file name of a manifest, at the top of a build folder and in each variant.
pub const FILE: &str = "manifest.json";

/// `manifest.json`. It holds no time, host name or absolute path.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(title = "manifest.json")]
#[non_exhaustive]
pub struct Manifest {
    /// The version of this format.
    pub schema: u32,
    /// The project's name.
    pub name: String,
    /// A hash of the project's sources. Variants are listed together only if they share it.
    pub sources_hash: Digest,
    /// False if any variant was changed by `--gpu`, `--arch`, `--local` or debug flags.
    pub release: bool,
    /// The variants, in the order of their names.
    pub variants: Vec<Variant>,
}

/// What one variant shipped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Variant {
    /// Its name, and what it was built for.
    #[serde(flatten)]
    pub identity: Identity,
    /// False if it was changed by `--gpu`, `--arch`, `--local` or debug flags.
    pub release: bool,
    /// The namespace of its ops.
    pub id: String,
    /// Exact versions, by tool.
    pub toolchain: BTreeMap<String, String>,
    /// The floor that it was built with.
    pub min_capability: Option<Device>,
    /// The first driver branch that loads all of its SASS. Null if it has none, or if that is unknown.
    pub min_driver: Option<u32>,
    /// The same for its PTX.
    pub min_driver_ptx: Option<u32>,
    /// The SHA-256 of each file but the manifest and `metadata.json`.
    pub files: BTreeMap<String, Digest>,
    /// The libraries of an ordinary Python project.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub extensions: Vec<ExtensionFile>,
    /// What pip must install for the library beside its framework, as requirements.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub requires: Vec<String>,
    /// The hash of the sources that are found without compiling, where the compiles read further ones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub searched_sources_hash: Option<Digest>,
    /// The SHA-256 of those further ones that lie in the project, by their paths from its folder.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub further_sources: BTreeMap<String, Digest>,
    /// What the project's own build was asked for, if that built it. Each library with device code is then a section.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wrapped: Option<Wrapped>,
    /// What each section shipped, or why it was skipped.
    pub sections: Vec<SectionOf<Source>>,
    /// The device code that ships and that this build did not compile. Each library or other file with any is a section.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub prebuilt: Vec<SectionOf<Source>>,
}

/// How a variant of a wrapped project was built.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Wrapped {
    /// The project's build backend.
    pub backend: String,
    /// The capabilities that it was given.
    pub asked: Images,
    /// The files with device code of which no compile of this build made any.
    pub not_compiled_here: Vec<String>,
}

/// One library of an ordinary or a wrapped Python project.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ExtensionFile {
    /// Such as `fast_ops._C`.
    pub module: String,
    /// Its path in the variant's folder, and in its wheel.
    pub file: String,
    /// False if the package loads it by its path, or if it defines no Python module.
    pub importable: bool,
}

/// What the library holds for one CUDA source.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Source {
    /// From the project's folder.
    pub path: String,
    /// The capabilities of its images.
    #[serde(flatten)]
    pub shipped: Images,
    /// Each image, with its sizes and kernels.
    pub images: Vec<Image>,
    /// The entries of its fatbin that cukiln cannot read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unknown_images: Vec<UnknownImage>,
    /// Whether it is the input of a device link in a prebuilt library.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub link_input: bool,
    /// Whether it is the result of such a link.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub device_link: bool,
}

impl Source {
    /// A source whose images are loaded as they are.
    pub(crate) fn new(path: String, mut images: Vec<Image>, unknown_images: Vec<UnknownImage>) -> Self {
        images.sort_by_key(|image| (image.kind, image.arch));
        let shipped = images.iter().map(|image| (image.kind, image.arch)).collect();
        Self { path, shipped, images, unknown_images, link_input: false, device_link: false }
    }
}

impl Variant {
    /// One of which nothing is known but what its plan says.
    pub(crate) fn unbuilt(identity: Identity) -> Self {
        Self {
            identity,
            release: false,
            id: String::new(),
            toolchain: BTreeMap::new(),
            min_capability: None,
            min_driver: None,
            min_driver_ptx: None,
            files: BTreeMap::new(),
            extensions: Vec::new(),
            requires: Vec::new(),
            searched_sources_hash: None,
            further_sources: BTreeMap::new(),
            wrapped: None,
            sections: Vec::new(),
            prebuilt: Vec::new(),
        }
    }

    /// Its own sections, and then those of the prebuilt files.
    pub fn all_sections(&self) -> impl Iterator<Item = &SectionOf<Source>> {
        self.sections.iter().chain(&self.prebuilt)
    }

    /// Each CUDA source once, though several sections may list it.
    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        let sources = self.sections.iter().flat_map(|section| &section.sources);
        let by_path: BTreeMap<_, _> = sources.map(|source| (&source.path, source)).collect();
        by_path.into_values()
    }

    /// Every image that any source has.
    pub fn shipped(&self) -> Images {
        self.sources().fold(Images::default(), |all, source| all.union(&source.shipped))
    }

    /// The name of its library, or of the first of several.
    pub fn library(&self) -> Option<String> {
        self.libraries().into_iter().next()
    }

    /// The names of all libraries that it compiled.
    pub fn libraries(&self) -> Vec<String> {
        let of_extensions = self.extensions.iter().map(|extension| extension.file.clone());
        of_extensions
            .chain([self.id.clone() + &self.identity.module_suffix()])
            .filter(|name| self.files.contains_key(name))
            .collect()
    }

    /// Sets the drivers that it needs, once it has its sections.
    pub(crate) fn find_drivers(&mut self) {
        self.min_driver = self.driver_for(Kind::Sass);
        self.min_driver_ptx = self.driver_for(Kind::Ptx);
    }

    fn driver_for(&self, kind: Kind) -> Option<u32> {
        let loaded = self.sections.iter().chain(self.prebuilt.iter().filter(|section| prebuilt::is_linked(section)));
        let images = loaded
            .flat_map(|section| &section.sources)
            .flat_map(|source| &source.images)
            .filter(|image| image.kind == kind);
        images.map(|image| image.loadable(self.identity.cuda).driver).collect::<Option<Vec<_>>>()?.into_iter().max()
    }
}

fn unreadable(path: &Path, why: impl std::fmt::Display) -> Diagnostic {
    Diagnostic::new(format!("`{}` is not a cukiln manifest: {why}", path.display()))
}

fn too_new(path: &Path, schema: u64) -> Error {
    unreadable(path, format!("it has schema {schema}, and this cukiln reads {SCHEMA}")).help("upgrade cukiln").input()
}

impl Manifest {
    pub(crate) fn new(name: &str, sources_hash: Digest, mut variants: Vec<Variant>) -> Self {
        variants.sort_by(|a, b| a.identity.name.cmp(&b.identity.name));
        Self {
            schema: SCHEMA,
            name: name.to_owned(),
            sources_hash,
            release: variants.iter().all(|variant| variant.release),
            variants,
        }
    }

    /// Whether a path is a manifest, or a folder that has one.
    pub(crate) fn is_at(path: &Path) -> bool {
        path.join(FILE).is_file() || path.is_file() && path.extension().is_some_and(|extension| extension == "json")
    }

    /// Reads a manifest, or that of a build folder, a variant's folder or a wheel.
    pub fn read(path: &Path) -> Result<Self> {
        if is_wheel(path) {
            return WheelFile::open(path)?.manifest();
        }
        let path = if path.is_dir() { path.join(FILE) } else { path.to_owned() };
        let help = "name a folder that `cukiln build` wrote, its manifest.json, or a wheel that `cukiln wheel` packed";
        let bytes = fs_err::read(&path).map_err(|error| Diagnostic::new(error.to_string()).help(help).input())?;
        let manifest = serde_json::from_slice::<Self>(&bytes).map_err(|error| {
            let json = serde_json::from_slice::<serde_json::Value>(&bytes).ok();
            let is_of_exec = json.as_ref().is_some_and(|json| json.get("objects").is_some());
            match json.and_then(|json| json.get("schema")?.as_u64()) {
                _ if is_of_exec => {
                    let message = format!("`{}` lists the objects of `cukiln exec`, and no variants", path.display());
                    Diagnostic::new(message)
                        .help("give the library or wheel itself to `cukiln check` or `inspect`")
                        .input()
                }
                Some(schema) if schema > SCHEMA.into() => too_new(&path, schema),
                _ if path.ends_with(FILE) => {
                    unreadable(&path, error).help("delete it, and build again to write a new one").input()
                }
                _ => unreadable(&path, error).help(help).input(),
            }
        })?;
        manifest.validate(&path)?;
        Ok(manifest)
    }

    /// Like [`Self::read`]. A folder's manifest is believed only if the files beside it are the ones that it describes.
    pub(crate) fn read_checked(path: &Path) -> Result<Self> {
        let manifest = Self::read(path)?;
        if path.is_dir() {
            manifest.check_files(path)?;
        }
        Ok(manifest)
    }

    /// Refuses what parses, but cannot be used. `path` is where it was read from.
    fn validate(&self, path: &Path) -> Result<()> {
        if self.schema > SCHEMA {
            return Err(too_new(path, self.schema.into()));
        }
        let mut files = self.variants.iter().flat_map(|variant| variant.files.keys());
        let escapes = |file: &&String| file.starts_with('/') || file.split('/').any(|part| part == "..");
        match files.find(escapes) {
            Some(file) => Err(unreadable(path, format!("its file `{file}` lies outside its folder")).input()),
            None => Ok(()),
        }
    }

    /// The device code that it lists: a module for each source, under the library's path in a build folder.
    pub(crate) fn modules(&self) -> Vec<Module> {
        let mut modules = Vec::new();
        for variant in &self.variants {
            let file = format!("{}/{}", variant.identity.name, variant.library().unwrap_or_default());
            for source in variant.sources() {
                modules.push(Module {
                    file: file.clone(),
                    relocatable: false,
                    device_link: false,
                    digest: None,
                    images: source.images.clone(),
                    unknown_images: source.unknown_images.clone(),
                });
            }
            for section in &variant.prebuilt {
                modules.extend(section.sources.iter().map(|source| Module {
                    file: format!("{}/{}", variant.identity.name, section.name),
                    relocatable: source.link_input,
                    device_link: source.device_link,
                    digest: None,
                    images: source.images.clone(),
                    unknown_images: source.unknown_images.clone(),
                }));
            }
        }
        modules
    }

    /// Fails unless the files of a build or variant folder are still those that the manifest describes.
    pub fn check_files(&self, folder: &Path) -> Result<()> {
        for variant in &self.variants {
            let subfolder = folder.join(variant.identity.name.as_str());
            let variant_folder = if subfolder.is_dir() { &subfolder } else { folder };
            for (file, digest) in &variant.files {
                let path = variant_folder.join(file);
                if Digest::sha256_of_file(&path).ok() != Some(*digest) {
                    let message =
                        format!("`{}` is missing, or is not the file that the manifest describes", path.display());
                    return Err(Diagnostic::new(message).help("build that variant again").failed());
                }
            }
        }
        Ok(())
    }
}
