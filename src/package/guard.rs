//! What the guard at import is told of a variant. The guard itself is `python/guard.py`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use crate::capability::{
    Device, Kind, Loadable, driver_for_ptx, families, newest_known_driver, ptx_isa_of, ptx_toolkits,
};
use crate::manifest::{self, Variant};
use crate::util::join;

/// What the guard knows.
pub(super) fn guard_facts(name: &str, variant: &Variant) -> serde_json::Value {
    let cuda = variant.identity.cuda;
    let (with_code, others): (Vec<_>, Vec<_>) =
        variant.sections.iter().partition(|section| !section.sources.is_empty());
    // For an image that is newer than the facts, the guard asks for a driver that supports the variant's own toolkit.
    let unknown_driver = newest_known_driver() + 1;
    let driver = |image: Loadable| if image.is_newer_than_known() { Some(unknown_driver) } else { image.driver };
    let images = |source: &manifest::Source| {
        let images = source.images.iter().filter(|image| matches!(image.kind, Kind::Sass | Kind::Ptx));
        images.map(|image| (image.kind, image.arch, driver(image.loadable(cuda)))).collect::<Vec<_>>()
    };
    let mut sections = BTreeMap::<_, BTreeSet<_>>::new();
    for section in &with_code {
        // A source with an image that cannot be read may run anywhere, and so is no ground for a refusal.
        let sources = section.sources.iter().filter(|source| source.unknown_images.is_empty());
        sections.insert(&section.name, sources.map(images).collect());
    }
    let mut drivers: Vec<_> =
        ptx_toolkits().filter_map(|cuda| Some((cuda, driver_for_ptx(ptx_isa_of(cuda)?)?))).collect();
    let unknown_toolkit = cuda.filter(|cuda| ptx_toolkits().all(|known| known < *cuda));
    drivers.extend(unknown_toolkit.map(|cuda| (cuda, unknown_driver)));
    let shipped = with_code.iter().map(|section| format!("{} for section `{}`", section.images, section.name));
    let others: BTreeMap<_, _> = others.iter().map(|section| (&section.name, section.built)).collect();
    json!({
        "name": name,
        "variant": variant.identity.name,
        "floor": variant.min_capability,
        "shipped": join(shipped, "; "),
        "sections": sections,
        "others": others,
        "thor": cuda.map(|cuda| Device::new(11, 0).spelled_for(cuda)),
        "families": families(),
        "drivers": drivers,
        "unknown_driver": unknown_driver,
    })
}
