//! Images to `-gencode` options, and each spelling of `-gencode`, `-arch` and `-code` back to images.

use super::flag::NvccFlag;
use super::table::NvccOption;
use crate::capability::{Capability, Images, Kind};

/// `machine_code` is how nvcc names what stands for SASS: `sm`, or `lto`.
fn options(images: &Images, machine_code: &str) -> Vec<String> {
    let option = |(kind, capability): (Kind, Capability)| {
        let number = capability.compact();
        let code = if kind == Kind::Sass { machine_code } else { "compute" };
        format!("-gencode=arch=compute_{number},code={code}_{number}")
    };
    images.iter().map(option).collect()
}

/// nvcc's options for a set of images.
pub(crate) fn gencodes(images: &Images) -> Vec<String> {
    options(images, "sm")
}

/// The options for a compile whose SASS is left to the device link. It makes LTO IR in its place.
pub(crate) fn lto_gencodes(images: &Images) -> Vec<String> {
    options(images, "lto")
}

/// Whether a flag asks for LTO IR by its name, as in `code=lto_90`.
pub(crate) fn names_lto_ir(flag: &NvccFlag) -> bool {
    flag.chooses_images() && flag.value().is_some_and(|value| value.contains("lto_"))
}

/// The image that a name such as `sm_90` or `compute_90` stands for. LTO IR counts as the SASS that its link makes.
fn image(name: &str) -> Option<(Kind, Capability)> {
    match name.split_once('_')? {
        ("sm" | "lto", number) => Some((Kind::Sass, number.parse().ok()?)),
        ("compute", number) => Some((Kind::Ptx, number.parse().ok()?)),
        _ => None,
    }
}

/// The images of the value of `-gencode` or `-code`, such as `arch=compute_90,code=[sm_90,compute_90]`.
fn listed_images(value: &str) -> Option<Vec<(Kind, Capability)>> {
    // A command line from a shell script or a Makefile may still have its backslashes.
    let items = value.split(['[', ']', ',', '"', '\\']).filter(|item| !item.starts_with("arch="));
    let names = items.map(|item| item.strip_prefix("code=").unwrap_or(item)).filter(|name| !name.is_empty());
    names.map(image).collect()
}

/// The images that some flags name.
///
/// It is `None` where only the toolkit knows them, as for `all` and `native`.
/// For `-arch=sm_90a`, nvcc also adds the PTX of `compute_90`, which no flag names.
pub(crate) fn images_of(flags: &[NvccFlag]) -> Option<Images> {
    let mut images = Vec::new();
    for flag in flags.iter().filter(|flag| flag.is(NvccOption::GenerateCode) || flag.is(NvccOption::GpuCode)) {
        images.extend(listed_images(flag.value()?)?);
    }
    // Beside `-code`, `-arch` only says what to compile it from.
    let has_code = NvccFlag::include(flags, NvccOption::GpuCode);
    if let Some(name) = NvccFlag::last_value(flags, NvccOption::GpuArchitecture).filter(|_| !has_code) {
        let (kind, capability) = image(name)?;
        images.extend([(kind, capability), (Kind::Ptx, capability)]);
    }
    Some(images.into_iter().collect())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Each answer is what `nvcc --dryrun` hands to `fatbinary`, at the device link for LTO IR.
    #[test]
    fn each_spelling_gives_its_images() {
        for (line, images) in [
            ("-arch sm_90", Some("9.0+PTX")),
            ("--gpu-architecture=compute_90", Some("compute_90")),
            ("-arch sm_80 -arch sm_90", Some("9.0+PTX")),
            ("-arch compute_80 -code sm_80,sm_86", Some("8.0 8.6")),
            ("-code sm_80 -arch compute_80 --gpu-code=compute_80", Some("8.0+PTX")),
            ("-arch sm_80 -gencode arch=compute_90,code=sm_90", Some("8.0+PTX 9.0")),
            ("-gencode arch=compute_90,code=\"sm_90,compute_90\"", Some("9.0+PTX")),
            ("--generate-code=code=[sm_100f,compute_100f],arch=compute_100f", Some("10.0f+PTX")),
            ("-arch=native", None),
            ("-arch=all-major", None),
            ("-gencode arch=compute_90,code=lto_90", Some("9.0")),
        ] {
            let found = images_of(&NvccFlag::parse(line.split(' ')));
            assert_eq!(found.map(|images| images.to_string()).as_deref(), images, "{line}");
        }
    }

    proptest! {
        #[test]
        fn images_survive_their_options(list in r"((75|86|90a|100f|121)(\+PTX|-virtual)? ){0,5}") {
            let images: Images = list.parse().unwrap();
            prop_assert_eq!(images_of(&NvccFlag::parse(gencodes(&images))), Some(images));
        }
    }
}
