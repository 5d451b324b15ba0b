//! The device code that a command's calls wrote, as read from their files.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;

use crate::capability::{Gpu, Images, Kind, Verdict};
use crate::digest::Digest;
use crate::error::Result;
use crate::fatbin::{Depth, Image, Module, UnknownImage, read_bytes};
use crate::launcher::{Invocation, is_probe};
use crate::manifest::{Subject, check};
use crate::nvcc::device_outputs;
use crate::run::Stamp;
use crate::util::map;

/// The version of the format of [`Shipped::manifest`].
const SCHEMA: u32 = 1;

/// A file that a call is about to write device code to.
pub(super) struct Awaited {
    /// As the call spells it.
    pub source: String,
    invocation: Arc<Invocation>,
    path: String,
    /// How an earlier file at that path stood.
    before: Option<Stamp>,
}

impl Awaited {
    /// There is none for a call that ships no device code.
    pub fn of(invocation: &Invocation) -> Vec<Self> {
        let outputs = if is_probe(invocation) { Vec::new() } else { device_outputs(invocation) };
        let (mut awaited, shared) = (Vec::new(), Arc::new(invocation.clone()));
        for output in outputs {
            let before = Stamp::of(&invocation.folder.join(&output.path)).ok().flatten();
            awaited.push(Self { source: output.source, invocation: shared.clone(), path: output.path, before });
        }
        awaited
    }

    /// `None` if the call has not written it, or if it has no device code.
    pub fn read(self, depth: Depth) -> Option<Object> {
        let path = self.invocation.folder.join(&self.path);
        if !path.is_file() || Stamp::of(&path).is_ok_and(|stamp| stamp == self.before) {
            return None;
        }
        let read = map(&path).map_err(|error| error.to_string()).and_then(|bytes| read_bytes(&bytes, depth));
        let (modules, unreadable) = match read {
            Ok(modules) => (modules, None),
            Err(why) => (Vec::new(), Some(why)),
        };
        let object = Object { source: self.source, invocation: self.invocation, path, modules, unreadable };
        (!object.modules.is_empty() || object.unreadable.is_some()).then_some(object)
    }
}

/// A file with device code. Most are objects.
pub(crate) struct Object {
    /// As its call spelt it.
    pub source: String,
    /// The call that wrote it.
    pub invocation: Arc<Invocation>,
    pub path: PathBuf,
    modules: Vec<Module>,
    /// Why its modules are not known, if they are not.
    unreadable: Option<String>,
}

/// An object as the manifest gives it.
#[derive(Serialize)]
struct Entry<'a> {
    object: String,
    source: &'a str,
    folder: String,
    #[serde(flatten)]
    shipped: Images,
    images: Vec<&'a Image>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    unknown_images: Vec<&'a UnknownImage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    unreadable: Option<&'a str>,
}

impl Object {
    fn all_images(&self) -> impl Iterator<Item = &Image> {
        self.modules.iter().flat_map(|module| &module.images)
    }

    /// The path of its source, which is absolute.
    pub fn source_path(&self) -> PathBuf {
        self.invocation.folder.join(&self.source)
    }

    /// The hashes by which its containers are known again in a library.
    pub fn containers(&self) -> impl Iterator<Item = Digest> {
        self.modules.iter().filter_map(|module| module.digest)
    }

    /// Its SASS and its PTX.
    pub fn images(&self) -> Images {
        self.all_images().map(|image| (image.kind, image.arch)).collect()
    }

    /// Whether it only feeds link-time optimisation. The output of that link is judged in its place.
    fn is_input_of_optimisation(&self) -> bool {
        self.images().sass.is_empty() && self.all_images().any(|image| image.kind == Kind::LtoIr)
    }

    /// Why it cannot run on a GPU, if it cannot.
    pub fn obstacle_on(&self, gpu: &Gpu) -> Result<Option<String>> {
        if let Some(why) = &self.unreadable {
            return Ok(Some(format!("cukiln cannot read its object: {why}")));
        }
        let subject = Subject::Binary { name: self.source.clone(), modules: self.modules.clone() };
        let mut checks = check(&subject, std::slice::from_ref(gpu), None, &[])?.into_iter();
        Ok(checks.find(|check| check.verdict <= Verdict::Unknown).map(|check| check.reason))
    }

    fn entry(&self) -> Entry<'_> {
        Entry {
            object: self.path.display().to_string(),
            source: &self.source,
            unreadable: self.unreadable.as_deref(),
            folder: self.invocation.folder.display().to_string(),
            shipped: self.images(),
            images: self.all_images().collect(),
            unknown_images: self.modules.iter().flat_map(|module| &module.unknown_images).collect(),
        }
    }
}

/// The objects of a command, by their paths and sources. A later compile replaces an earlier one of the same.
#[derive(Default)]
pub(crate) struct Shipped(BTreeMap<(PathBuf, String), Object>);

impl Shipped {
    pub(super) fn extend(&mut self, objects: Vec<Object>) {
        self.0.extend(objects.into_iter().map(|object| ((object.path.clone(), object.source.clone()), object)));
    }

    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        self.0.values()
    }

    /// The objects whose code a GPU may be given.
    pub fn loadable(&self) -> impl Iterator<Item = &Object> {
        self.0.values().filter(|object| !object.is_input_of_optimisation())
    }

    /// What `--manifest` writes.
    pub fn manifest(&self) -> serde_json::Value {
        serde_json::json!({"schema": SCHEMA, "objects": Vec::from_iter(self.0.values().map(Object::entry))})
    }
}
