//! The sections for device code that ships in a variant and that its build did not compile.

use std::collections::BTreeMap;

use super::Source;
use crate::capability::Images;
use crate::fatbin::{Image, Module};
use crate::plan::SectionOf;

/// The section of a library that is linked into a variant's own, or that this loads. It is `None` without device code.
///
/// Each module is a source. It is named after its member of an archive, or else after the file.
pub(crate) fn of_library(name: &str, modules: &[Module]) -> Option<SectionOf<Source>> {
    let has_link = modules.iter().any(|module| module.device_link);
    let has_code =
        |module: &&Module| module.device_link || !module.images.is_empty() || !module.unknown_images.is_empty();
    let mut uses = BTreeMap::<_, usize>::new();
    let mut sources = Vec::new();
    for module in modules.iter().filter(has_code) {
        let path = if module.file.is_empty() { name.to_owned() } else { format!("{name}/{}", module.file) };
        let number = *uses.entry(path.clone()).and_modify(|number| *number += 1).or_insert(1);
        let path = if number == 1 { path } else { format!("{path} ({number})") };
        sources.push(Source {
            link_input: module.relocatable && has_link,
            device_link: module.device_link,
            ..Source::new(path, module.images.clone(), module.unknown_images.clone())
        });
    }
    let images = Images::common(sources.iter().filter(|source| !source.link_input).map(|source| &source.shipped));
    let section = SectionOf {
        name: name.to_owned(),
        built: true,
        reason: None,
        images,
        require: None,
        notes: Vec::new(),
        sources,
    };
    (!section.sources.is_empty()).then_some(section)
}

/// The section for the members of an archive that are in a library, which has these device `links`.
///
/// A relocatable member runs only as part of a link, so the section gets a source that says what the link is for. That has no
/// kernels and no bytes, which count for the link's inputs.
pub(crate) fn of_archive(name: &str, mut members: Vec<Module>, links: &[&Module]) -> Option<SectionOf<Source>> {
    let needs_link =
        members.iter().any(|member| member.relocatable) && !members.iter().any(|member| member.device_link);
    if let ([link], true) = (links, needs_link) {
        let images = link.images.iter().map(Image::without_content).collect();
        members.push(Module { file: "device link".to_owned(), images, ..(*link).clone() });
    }
    of_library(name, &members)
}

/// The section of one of the package's own files. No GPU is required of it, since the package may choose among several.
pub(crate) fn of_package_file(name: &str, modules: &[Module]) -> Option<SectionOf<Source>> {
    Some(SectionOf { require: Some(Vec::new()), ..of_library(name, modules)? })
}

/// Whether a prebuilt section's code is loaded with the variant's own.
pub(super) fn is_linked(section: &SectionOf<Source>) -> bool {
    section.require.is_none()
}
