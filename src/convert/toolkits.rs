//! Joins what a script builds with several toolkits into one list of extensions, with conditions where they differ.

use std::collections::{BTreeMap, BTreeSet};

use super::conversion::{Differences, Extension, Group};
use crate::capability::{CudaVersion, TorchVersion};
use crate::util::join;

const TARGET_MACRO: &str = "-DTORCH_TARGET_VERSION=";

/// Something as each toolkit has it or lacks it, oldest first.
type ByToolkit<'a, T> = [(CudaVersion, Option<&'a T>)];

/// The range of the toolkits that have something. It is empty for all of them, and `None` if they are no one range.
fn range<T>(all: &ByToolkit<T>) -> Option<String> {
    let first = all.iter().position(|(_, own)| own.is_some())?;
    let end = all.iter().rposition(|(_, own)| own.is_some())? + 1;
    let lower = (first > 0).then(|| format!(">={}", all[first].0));
    let upper = all.get(end).map(|(toolkit, _)| format!("<{toolkit}"));
    all[first..end].iter().all(|(_, own)| own.is_some()).then(|| join(lower.into_iter().chain(upper), ","))
}

/// The `only` for something, which is `what` in a message.
fn only<T>(all: &ByToolkit<T>, what: &str, differences: &mut Differences) -> Option<String> {
    let found = range(all);
    if found.is_none() {
        differences.harmful(format!("`{what}` is built for every toolkit, and by the script only for some"));
    }
    found.filter(|range| !range.is_empty())
}

fn present<'a, T>(all: &ByToolkit<'a, T>) -> Vec<(CudaVersion, &'a T)> {
    all.iter().filter_map(|(toolkit, own)| Some((*toolkit, (*own)?))).collect()
}

/// One group for a source, given the group that has it with each toolkit that builds its extension.
fn join_groups(source: &str, all: &ByToolkit<Group>, differences: &mut Differences) -> Group {
    let alike = present(all);
    let newest = alike[alike.len() - 1].1;
    let mut group = Group { sources: vec![source.to_owned()], only: only(all, source, differences), ..newest.clone() };
    // A flag may stand twice, and their order counts.
    group.flags.retain(|flag| alike.iter().all(|(_, other)| other.flags.contains(flag)));
    let mut seen = group.flags.clone();
    for (_, other) in alike.iter().rev() {
        group.images = group.images.union(&other.images);
        let further: Vec<_> = other.include.iter().filter(|folder| !group.include.contains(folder)).cloned().collect();
        group.include.extend(further);
        for flag in &other.flags {
            if !seen.contains(flag) {
                seen.push(flag.clone());
                let having: Vec<_> =
                    alike.iter().map(|(toolkit, own)| (*toolkit, own.flags.contains(flag).then_some(flag))).collect();
                // One that fits no range is found missing when the result is checked.
                group.conditional_flags.extend(range(&having).map(|range| (range, flag.clone())));
            }
        }
    }
    group
}

/// `first` has the extensions of the run that was looked at most closely.
pub(super) fn join_all(
    by_toolkit: &[(CudaVersion, Vec<Extension>)],
    first: &[Extension],
    differences: &mut Differences,
) -> Vec<Extension> {
    let mut modules = BTreeMap::new();
    for extension in by_toolkit.iter().flat_map(|(_, extensions)| extensions).chain(first) {
        modules.insert(&extension.module, extension);
    }
    let mut joined = Vec::new();
    for (module, known) in modules {
        let all: Vec<_> =
            by_toolkit.iter().map(|(toolkit, own)| (*toolkit, own.iter().find(|own| own.module == *module))).collect();
        let alike = present(&all);
        let mut extension = Extension { groups: Vec::new(), only: only(&all, module, differences), ..known.clone() };
        if known.load.is_none() {
            // The preprocessor has not seen it, and a script's extensions are mostly of one kind.
            extension.is_pybind11 = first.iter().any(|other| other.is_pybind11);
        }
        if alike.iter().any(|(_, other)| (&other.libraries, &other.link_flags) != (&known.libraries, &known.link_flags))
        {
            differences.harmful(format!("`{module}` is linked alike for every toolkit, and by the script is not"));
        }
        let sources: BTreeSet<_> =
            alike.iter().flat_map(|(_, own)| &own.groups).flat_map(|group| &group.sources).collect();
        for source in sources {
            let groups = alike
                .iter()
                .map(|(toolkit, own)| (*toolkit, own.groups.iter().find(|group| group.sources.contains(source))));
            extension.add(join_groups(source, &Vec::from_iter(groups), differences));
        }
        joined.push(extension);
    }
    joined
}

/// The torch that a value of `TORCH_TARGET_VERSION` names, by its two highest bytes.
pub(super) fn target_version(value: &str) -> Option<TorchVersion> {
    let digits = value.trim_end_matches(['U', 'L', 'u', 'l']).to_lowercase();
    let number = digits.strip_prefix("0x").map_or_else(|| digits.parse(), |hex| u64::from_str_radix(hex, 16)).ok()?;
    let [major, minor, ..] = number.to_be_bytes();
    (major > 0).then(|| TorchVersion::new(major.into(), minor.into()))
}

/// Writes the macro by which a script asks for torch's stable ABI as `stable-abi`. `torch` is the one that it ran with.
pub(super) fn find_stable_abi(extensions: &mut [Extension], torch: TorchVersion, differences: &mut Differences) {
    let target_of =
        |extension: &Extension| extension.flags().find_map(|flag| target_version(flag.strip_prefix(TARGET_MACRO)?));
    let Some(target) = extensions.iter().filter_map(target_of).max() else { return };
    if let Some(other) = extensions.iter().find(|extension| extension.is_pybind11 || target_of(extension).is_none()) {
        let module = &other.module;
        return differences.harmful(format!(
            "each wheel is for one torch, since `{module}` does not keep to the stable ABI {target} that TORCH_TARGET_VERSION names"
        ));
    }
    if target > torch {
        differences.harmful(format!(
            "TORCH_TARGET_VERSION names torch {target}, so no variant with an older torch is built; 2.10 would be 0x020a000000000000"
        ));
    }
    for extension in extensions {
        extension.stable_abi = Some(target);
        extension.remove_flags(|flag| flag.starts_with(TARGET_MACRO));
    }
}
