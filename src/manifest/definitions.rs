//! The kernels, functions and variables of some images, in the form in which `diff` compares them.

use std::collections::{BTreeMap, BTreeSet};

use crate::capability::Kind;
use crate::fatbin::{Image, OPAQUE, Resources, UnknownImage};
use crate::util::strings;

/// The hashes or numbers that describe one kernel, function or variable, by what a difference in each is called.
pub(super) type Aspects<'a> = BTreeMap<&'a str, String>;

/// What an image defines, by name. Only `with_properties` are the hashes given that manifests of older releases lack.
fn definitions(image: &Image, with_properties: bool) -> Vec<(&str, Aspects<'_>)> {
    let mut others = BTreeMap::<&str, Aspects>::new();
    let properties = image.properties.iter().flatten().filter(|_| with_properties);
    for (aspect, hashes) in [("contents", Vec::from_iter(&image.others)), ("properties", properties.collect())] {
        for (name, hash) in hashes {
            others.entry(name).or_default().insert(aspect, hash.clone());
        }
    }
    let mut definitions = Vec::from_iter(others);
    for kernel in &image.code {
        // In PTX, the attributes are part of the kernel's text.
        let code = if image.kind == Kind::Sass { "instructions" } else { "text" };
        let mut aspects = Aspects::from([(code, kernel.hash.clone())]);
        aspects.extend(kernel.registers.map(|count| ("registers", count.to_string())));
        aspects.extend(kernel.shared_bytes.map(|size| ("shared memory", size.to_string())));
        let attributes = kernel.attributes.iter().filter(|_| with_properties);
        aspects.extend(attributes.map(|(aspect, hash)| (aspect.as_str(), hash.clone())));
        definitions.push((&kernel.name, aspects));
    }
    definitions
}

/// The names of the aspects in which the definitions of one name differ between two sides.
pub(super) fn differing_aspects(before: &BTreeSet<Aspects>, after: &BTreeSet<Aspects>) -> Vec<String> {
    let names: BTreeSet<_> = before.iter().chain(after).flat_map(Aspects::keys).collect();
    let values = |side: &BTreeSet<Aspects>, name: &str| -> BTreeSet<_> {
        side.iter().map(|aspects| aspects.get(name).cloned()).collect()
    };
    strings(names.into_iter().filter(|name| values(before, name) != values(after, name)))
}

/// The device code that one side has for one source, kind and architecture.
#[derive(Default)]
pub(super) struct Code<'a> {
    pub bytes: u64,
    /// A name can occur in several modules.
    pub definitions: BTreeMap<&'a str, BTreeSet<Aspects<'a>>>,
    /// The figures of the kernels in SASS. They decide no difference, since the aspects cover what they are read from.
    pub resources: BTreeMap<&'a str, BTreeSet<Resources>>,
    /// The image of each module.
    modules: Vec<&'a Image>,
}

impl<'a> Code<'a> {
    pub fn add(&mut self, image: &'a Image, with_properties: bool) {
        self.bytes += image.bytes;
        self.modules.push(image);
        for kernel in image.code.iter().filter(|_| image.kind == Kind::Sass) {
            self.resources.entry(&kernel.name).or_default().insert(image.resources(kernel));
        }
        for (name, aspects) in definitions(image, with_properties) {
            self.definitions.entry(name).or_default().insert(aspects);
        }
    }

    pub fn add_unknown(&mut self, image: &UnknownImage) {
        self.bytes += image.bytes;
        self.definitions.entry(OPAQUE).or_default().insert(Aspects::from([("contents", image.hash.clone())]));
    }

    /// Whether a name is in a module of which `other` has some kernel. A binary does not say which source gave what.
    pub fn shares_module_of(&self, name: &str, other: &Self) -> bool {
        let has_name = |image: &Image| {
            image.others.contains_key(name)
                || image.properties.as_ref().is_some_and(|properties| properties.contains_key(name))
                || image.code.iter().any(|kernel| kernel.name == name)
        };
        let is_shared = |image: &Image| image.code.iter().any(|kernel| other.definitions.contains_key(&*kernel.name));
        self.modules.iter().any(|image| is_shared(image) && has_name(image))
    }
}
