//! The page's bar chart of a variant's device code, and the colours of its sections.

use std::collections::BTreeMap;

use crate::manifest::{Manifest, Variant};
use crate::util::{bytes, escape_html, join};

const PALETTE: [&str; 8] = ["#3b6ea5", "#d9822b", "#4f9d69", "#b0489b", "#7a6fd0", "#b8a11f", "#2ba3ad", "#8a8f98"];
/// Beyond the palette, each hue lies this many degrees after the last, which keeps neighbours far apart.
const HUE_STEP: usize = 137;

/// Each section's colour in CSS, by its name, so that it is the same in every variant.
pub(super) struct Colours<'a>(BTreeMap<&'a str, String>);

impl<'a> Colours<'a> {
    pub fn of(manifest: &'a Manifest) -> Self {
        let mut colours = BTreeMap::new();
        let sections = manifest.variants.iter().flat_map(Variant::all_sections);
        for section in sections.filter(|section| !section.sources.is_empty()) {
            let index = colours.len();
            let beyond = || format!("hsl({} 55% 55%)", index * HUE_STEP % 360);
            colours.entry(&*section.name).or_insert_with(|| PALETTE.get(index).map_or_else(beyond, |&own| own.into()));
        }
        Self(colours)
    }

    fn of_section(&self, name: &str) -> &str {
        self.0.get(name).map_or("gray", String::as_str)
    }
}

/// A bar for each architecture, divided by section. It is empty for a variant without images.
pub(super) fn chart(variant: &Variant, colours: &Colours) -> String {
    let sections: Vec<_> = variant.all_sections().filter(|section| !section.sources.is_empty()).collect();
    let mut sizes = BTreeMap::<_, BTreeMap<&str, u64>>::new();
    for section in &sections {
        for image in section.sources.iter().flat_map(|source| &source.images) {
            let size = sizes.entry((image.kind, image.arch)).or_default().entry(&section.name).or_default();
            *size = size.saturating_add(image.bytes);
        }
    }
    let total = |parts: &BTreeMap<&str, u64>| parts.values().copied().fold(0, u64::saturating_add);
    let Some(widest) = sizes.values().map(|parts| total(parts).max(1)).max() else { return String::new() };
    let piece = |(name, size): (&&str, &u64)| {
        let (width, colour) = (*size as f64 * 100.0 / widest as f64, colours.of_section(name));
        let title = format!("{}: {}", escape_html(name), bytes(*size));
        format!("<i style=\"width:{width:.2}%;background:{colour}\" title=\"{title}\"></i>")
    };
    let bars = sizes.iter().map(|((kind, arch), parts)| {
        let pieces = join(parts.iter().map(piece), "");
        format!("<span>{kind} {arch}</span><div>{pieces}</div><span>{}</span>\n", bytes(total(parts)))
    });
    let legend = sections.iter().map(|section| {
        let colour = colours.of_section(&section.name);
        format!("<span><i style=\"background:{colour}\"></i>{}</span>", escape_html(&section.name))
    });
    format!(
        "<h3>Size of the device code</h3><p class=\"legend\">{}</p><div class=\"chart\">{}</div>",
        join(legend, " "),
        join(bars, "")
    )
}
