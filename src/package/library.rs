//! A linked library on its way into a variant's folder.

use std::collections::{BTreeMap, BTreeSet};

use super::Content;
use crate::config::Component;
use crate::error::Result;
use crate::framework::LibraryFacts;
use crate::manifest::Variant;

/// The folder, beside a variant's library, of the shared libraries that it brings along.
pub(crate) const BUNDLED: &str = "_libs";

/// A variant's library.
pub(crate) struct Library {
    pub content: Content,
    /// The shared libraries that it brings along, by their sonames.
    pub bundled: BTreeMap<String, Content>,
    /// The sonames that it and those ask for.
    pub needed: BTreeSet<String>,
}

impl Library {
    /// The sonames that it needs from NVIDIA's wheels, each with its requirement unless the framework has that.
    pub(super) fn nvidias(&self, variant: &Variant) -> BTreeMap<&str, Option<String>> {
        let mut nvidia = BTreeMap::new();
        for soname in self.needed.iter().filter(|soname| !self.bundled.contains_key(*soname)) {
            if let Some(component) = Component::with_soname(soname).filter(|component| component.comes_from_pip()) {
                nvidia.insert(soname.as_str(), variant.identity.requirement_for(component));
            }
        }
        nvidia
    }

    pub(super) fn facts<'a>(
        &'a self,
        name: &'a str,
        variant: &Variant,
        is_shareable: bool,
    ) -> Result<LibraryFacts<'a>> {
        Ok(LibraryFacts { name, digest: self.content.digest()?, is_shareable, nvidia: self.nvidias(variant) })
    }
}
