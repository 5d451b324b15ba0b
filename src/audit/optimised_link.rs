//! Shares the SASS of a device link among the objects that left the making of it to that link.

use std::collections::BTreeSet;

use crate::capability::Kind;
use crate::fatbin::Image;
use crate::manifest::Found;

/// The part of a link's image that has some of its kernels, with its share of the bytes.
fn part_of(linked: &Image, is_wanted: impl Fn(&str) -> bool) -> Image {
    let code: Vec<_> = linked.code.iter().filter(|kernel| is_wanted(&kernel.name)).cloned().collect();
    let code_bytes = code.iter().map(|kernel| kernel.bytes).sum();
    let share = |bytes: u64| (u128::from(bytes) * u128::from(code_bytes) / u128::from(linked.code_bytes.max(1))) as u64;
    Image {
        bytes: share(linked.bytes),
        unpacked_bytes: share(linked.unpacked_bytes),
        kernels: code.len(),
        code_bytes,
        code,
        others: Default::default(),
        properties: Some(Default::default()),
        container: 0,
        ..linked.clone()
    }
}

/// Credits each object that has LTO IR with the linked SASS of the kernels that it registers.
///
/// The first such object of a link also gets what belongs to none of them. `links` has the place of each object's link.
pub(super) fn credit(found: &mut [Found], links: &[Option<usize>], registered: &[&[String]]) {
    for link in links.iter().flatten().copied().collect::<BTreeSet<_>>() {
        let has_ir = |object: &usize| found[*object].images.iter().any(|image| image.kind == Kind::LtoIr);
        let (members, compiled): (Vec<_>, Vec<_>) =
            (0..links.len()).filter(|object| links[*object] == Some(link)).partition(has_ir);
        let Some((&first, later)) = members.split_first() else { continue };
        for linked in found[link].images.clone().iter().filter(|image| image.kind == Kind::Sass) {
            // Several objects may register one instance of a template, which the link has once.
            let mut rest: BTreeSet<_> = linked.code.iter().map(|kernel| kernel.name.as_str()).collect();
            // An object with SASS of its own is credited with that.
            rest.retain(|name| !compiled.iter().flat_map(|object| registered[*object]).any(|own| own == name));
            let (mut bytes, mut unpacked_bytes) = (linked.bytes, linked.unpacked_bytes);
            for &object in later {
                let own: BTreeSet<_> =
                    registered[object].iter().map(String::as_str).filter(|name| rest.remove(name)).collect();
                let part = part_of(linked, |name| own.contains(name));
                bytes -= part.bytes;
                unpacked_bytes -= part.unpacked_bytes;
                found[object].images.push(part);
            }
            let (others, properties) = (linked.others.clone(), linked.properties.clone());
            let part = part_of(linked, |name| rest.contains(name));
            found[first].images.push(Image { bytes, unpacked_bytes, others, properties, ..part });
        }
    }
}
