//! The warning that a library nears the size at which its link fails.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use crate::capability::{Capability, Kind};
use crate::error::{Diagnostic, Result};
use crate::fatbin::{Depth, read_bytes};
use crate::frontend::ProjectSource;
use crate::run::{Blob, Cache};
use crate::util::{bytes, join};

/// The linker's 32-bit offsets cannot span more than 2 GiB.
const NEAR_LINK_LIMIT: u64 = 1800 << 20;

/// The images of one kind and architecture in one section.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Share {
    /// For a file that several sections list, all their names.
    section: String,
    kind: Kind,
    arch: Capability,
}

/// The bytes of each share.
#[derive(Default)]
struct Sizes(BTreeMap<Share, u64>);

impl Sizes {
    /// Counts the images of an object. One that cannot be read adds nothing: the link will say what is wrong with it.
    fn add(&mut self, sections: &[String], object: &[u8]) {
        let modules = read_bytes(object, Depth::Headers).unwrap_or_default();
        for image in modules.iter().flat_map(|module| &module.images) {
            let share = Share { section: join(sections, ", "), kind: image.kind, arch: image.arch };
            *self.0.entry(share).or_default() += image.bytes;
        }
    }

    /// The warning for objects of this size in all, with the largest share first.
    fn warning(&self, variant: &str, object_bytes: u64) -> Diagnostic {
        let mut shares: Vec<_> = self.0.iter().collect();
        shares.sort_by_key(|(_, size)| Reverse(**size));
        let mut lines = Vec::new();
        for (Share { section, kind, arch }, size) in shares {
            lines.push(format!("  {size:>12} bytes  {section} {kind} {arch}"));
        }
        let rest = object_bytes.saturating_sub(self.0.values().sum());
        lines.push(format!("  {rest:>12} bytes  host code and the rest"));
        let message =
            format!("the device code of {variant} takes {}, and a link fails beyond 2 GiB", bytes(object_bytes));
        let help = "set `policy.compression = \"size\"`, drop capabilities, or split the project";
        Diagnostic::new(message).detail(join(lines, "\n")).help(help)
    }
}

/// Warns if a variant's objects, which are in the order of its sources, are nearly too large to link.
pub(super) fn warning(
    cache: &Cache,
    variant: &str,
    sources: &[Arc<ProjectSource>],
    objects: &[Blob],
) -> Result<Option<Diagnostic>> {
    let object_bytes = objects.iter().map(|object| object.size).sum();
    if object_bytes < NEAR_LINK_LIMIT {
        return Ok(None);
    }
    let mut sizes = Sizes::default();
    for (source, object) in sources.iter().zip(objects).filter(|(source, _)| source.is_cuda()) {
        sizes.add(source.sections(), &cache.bytes(*object)?);
    }
    Ok(Some(sizes.warning(variant, object_bytes)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run::DiskStore;
    use crate::util::strings;

    #[test]
    fn the_warning_comes_before_the_link_limit() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::new(Arc::new(DiskStore::at(folder.path()).unwrap()));
        let empty = cache.put(b"").unwrap();
        let for_two_of = |size: u64| warning(&cache, "v", &[], &[Blob { size, ..empty }; 2]).unwrap();
        assert!(for_two_of(512 << 20).is_none());
        assert!(for_two_of(950 << 20).unwrap().message.contains("1.86 GiB"));
    }

    #[test]
    fn bytes_are_summed_by_section_and_architecture() {
        let ptx = |arch: &str| format!("{:100}", format!(".version 9.0\n.target sm_{arch}\n.address_size 64\n"));
        let mut sizes = Sizes::default();
        sizes.add(&strings(["a"]), ptx("80").as_bytes());
        sizes.add(&strings(["a"]), ptx("90").as_bytes());
        sizes.add(&strings(["a"]), ptx("90").as_bytes());
        sizes.add(&strings(["a", "b"]), ptx("90").as_bytes());
        let warning = sizes.warning("v", 1000);
        let lines: Vec<_> = warning.detail_text().lines().map(str::trim).collect();
        assert_eq!(
            lines,
            [
                "200 bytes  a PTX 9.0",
                "100 bytes  a PTX 8.0",
                "100 bytes  a, b PTX 9.0",
                "600 bytes  host code and the rest"
            ]
        );
    }
}
