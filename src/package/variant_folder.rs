//! The files of one built variant, whichever kind of project it is of.

use std::collections::BTreeMap;
use std::path::Path;

use super::Content;
use crate::digest::Digest;
use crate::error::{Diagnostic, Result};
use crate::fatbin::{Depth, may_hold_device_code, read_bytes};
use crate::listing::{GUARD, VARIANT_MARK};
use crate::manifest::{self, Manifest, Source, Variant, prebuilt};
use crate::plan::SectionOf;
use crate::util::{json, map};

/// What the Hub's loader reads. Only the variant of a Hub project has it.
pub(crate) const METADATA: &str = "metadata.json";

/// A variant's folder, in memory, and the manifest in it.
pub(crate) struct VariantFolder {
    pub manifest: Manifest,
    pub files: BTreeMap<String, Content>,
}

/// Whether cukiln wrote a folder for one variant.
pub(crate) fn is_variant_folder(path: &Path) -> bool {
    path.join(GUARD).is_file() || path.join(VARIANT_MARK).is_file()
}

/// The file of a variant's folder that its manifest does not list, beside the manifest itself.
pub(crate) fn unlisted_file(variant: &Variant) -> &'static str {
    if variant.extensions.is_empty() { METADATA } else { VARIANT_MARK }
}

/// The section for a file of the package, if it has device code. Packing warns of one that cannot be read.
fn prebuilt_section(name: &str, content: &Content) -> Result<Option<SectionOf<Source>>> {
    let of_bytes = |bytes: &[u8]| {
        let modules = may_hold_device_code(name, bytes).then(|| read_bytes(bytes, Depth::Kernels).ok())??;
        prebuilt::of_package_file(name, &modules)
    };
    Ok(match content {
        Content::Bytes(bytes) => of_bytes(bytes),
        Content::File(path) => of_bytes(&map(path)?),
        // The audit has read what the link gave and brought along.
        Content::Cached(..) => None,
    })
}

impl VariantFolder {
    /// Adds the manifest to a variant's files, with their hashes in it.
    pub(super) fn new(
        name: &str,
        sources_hash: Digest,
        mut variant: Variant,
        mut files: BTreeMap<String, Content>,
    ) -> Result<Self> {
        for (path, content) in files.iter().filter(|_| variant.wrapped.is_none()) {
            variant.prebuilt.extend(prebuilt_section(path, content)?);
        }
        variant.files =
            files.iter().map(|(path, content)| Ok((path.clone(), content.sha256()?))).collect::<Result<_>>()?;
        let manifest = Manifest::new(name, sources_hash, vec![variant]);
        files.insert(manifest::FILE.to_owned(), json(&manifest)?.into());
        Ok(Self { manifest, files })
    }

    /// A variant's folder on disk, if its files are those that its manifest describes.
    pub fn read(path: &Path) -> Result<Self> {
        let manifest = Manifest::read(path)?;
        if manifest.variants.len() != 1 {
            let message = format!("the manifest in `{}` is not that of one variant", path.display());
            return Err(Diagnostic::new(message).help("build that variant again").input());
        }
        manifest.check_files(path)?;
        let variant = &manifest.variants[0];
        let names = variant.files.keys().map(String::as_str).chain([manifest::FILE, unlisted_file(variant)]);
        let files = names.map(|name| (name.to_owned(), Content::File(path.join(name)))).collect();
        Ok(Self { manifest, files })
    }

    /// The one variant that its manifest describes.
    pub fn variant(&self) -> &Variant {
        &self.manifest.variants[0]
    }
}
