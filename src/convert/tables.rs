//! The tables of `[tool.cukiln]` that a conversion comes to.

use std::collections::{BTreeMap, BTreeSet};

use toml_edit::{Array, ArrayOfTables, InlineTable, Item, Table, value};

use super::contents::Shipping;
use super::conversion::{Extension, Group};
use super::metadata::VersionKey;
use super::toml_items::{implicit, list, spread};
use crate::config::{Load, PYPROJECT, VersionSource};

/// All that a conversion writes into `[tool.cukiln]`, but for the extensions.
#[derive(Default)]
pub(super) struct Package {
    /// The keys of `[project]`.
    pub metadata: Table,
    pub version: Option<VersionKey>,
    pub shipping: Shipping,
}

fn add_list(table: &mut Table, key: &str, items: Vec<String>) {
    if !items.is_empty() {
        table[key] = list(items);
    }
}

fn add_group(table: &mut Table, group: &Group) {
    let flags_key = if group.is_cuda { "cuda-flags" } else { "cxx-flags" };
    add_list(table, "src", group.sources.clone());
    add_list(table, "include", group.include.clone());
    add_list(table, "cuda-capabilities", group.images.entries().map(|entry| entry.to_string()).collect());
    add_list(table, flags_key, group.flags.concat());
    let mut by_range = BTreeMap::<_, Vec<_>>::new();
    for (range, words) in &group.conditional_flags {
        by_range.entry(range).or_default().extend(words.clone());
    }
    let mut conditions = ArrayOfTables::new();
    for (range, flags) in by_range {
        conditions.push(Table::from_iter([("cuda", value(range)), (flags_key, list(flags))]));
    }
    if !conditions.is_empty() {
        table["when"] = conditions.into();
    }
}

fn only(range: &str) -> Item {
    value(InlineTable::from_iter([("cuda", range)]))
}

/// Its first C++ sources are its own, and each other group is a kernel section.
fn add_extension(tool: &mut Table, extension: &Extension, has_cuda: bool) {
    let mut groups: Vec<_> = extension.groups.iter().collect();
    let own = groups.iter().position(|group| !group.is_cuda && group.only.is_none()).map(|index| groups.remove(index));
    let stem = extension.module.replace('.', "_");
    let mut kernels = Vec::new();
    for (index, group) in groups.iter().enumerate() {
        let number = if groups.len() > 1 { format!("_{}", index + 1) } else { String::new() };
        let name = format!("{}_kernels{number}", stem.trim_matches('_'));
        let mut table = Table::new();
        if !has_cuda {
            table["backend"] = value("cpu");
        }
        table["only"] = group.only.as_deref().map(only).unwrap_or_default();
        // A section sees its extension's folders anyway.
        let is_shared = own.is_some_and(|own| own.include == group.include);
        add_group(
            &mut table,
            &Group { include: if is_shared { Vec::new() } else { group.include.clone() }, ..(*group).clone() },
        );
        tool.entry("kernel").or_insert(implicit())[&name] = table.into();
        kernels.push(name);
    }
    let mut table = Table::new();
    table["bindings"] = value(if extension.is_pybind11 { "pybind11" } else { "torch" });
    table["load"] =
        extension.load.map(|load| value(if load == Load::Path { "path" } else { "import" })).unwrap_or_default();
    if extension.has_plain_suffix {
        table["suffix"] = value(".so");
    }
    table["stable-abi"] = extension.stable_abi.map(|version| value(version.to_string())).unwrap_or_default();
    table["only"] = extension.only.as_deref().map(only).unwrap_or_default();
    table["kernels"] = list(kernels);
    add_list(&mut table, "libraries", extension.libraries.clone());
    add_list(&mut table, "link-flags", extension.link_flags.clone());
    if let Some(own) = own {
        add_group(&mut table, own);
    }
    tool["extension"][&extension.module] = table.into();
}

/// uv builds a project again only when one of these files has changed, and by default they are no sources.
pub(super) fn uv_cache_keys(extensions: &[Extension]) -> Item {
    let groups = extensions.iter().flat_map(|extension| &extension.groups);
    let mut globs = BTreeSet::from([PYPROJECT.to_owned()]);
    for group in groups {
        let folders = group.sources.iter().map(|path| path.rsplit_once('/').map_or(".", |(folder, _)| folder));
        for folder in folders.chain(group.include.iter().map(String::as_str)) {
            // Below the top lies the virtual environment, with all of torch's headers.
            let within = match folder.split('/').next().unwrap_or(folder) {
                "." => String::new(),
                top => format!("{}/**/", globset::escape(top)),
            };
            globs.insert(format!("{within}*.{{c,cc,cpp,cxx,cu,cuh,h,hpp,inc,inl}}"));
        }
    }
    let mut keys: Array = globs.into_iter().map(|glob| InlineTable::from_iter([("file", glob)])).collect();
    spread(&mut keys);
    value(keys)
}

/// The keys of `[tool.cukiln]`.
pub(super) fn tool(package: &Package, extensions: &[Extension]) -> Table {
    let (mut tool, mut metadata) = (Table::new(), package.metadata.clone());
    match &package.version {
        Some(VersionKey::Source(VersionSource::File(path))) => {
            tool["version"] = value(InlineTable::from_iter([("file", path)]))
        }
        Some(VersionKey::Source(VersionSource::GitTags)) => {
            tool["version"] = value(InlineTable::from_iter([("git", true)]))
        }
        Some(VersionKey::Fixed(version)) => metadata["version"] = value(version),
        None => {}
    }
    let Shipping { packages, exclude, extra_files } = &package.shipping;
    tool["packages"] = list(packages.clone());
    add_list(&mut tool, "exclude", exclude.clone());
    let has_kernels = extensions.iter().flat_map(|extension| &extension.groups).any(|group| group.is_cuda);
    let has_cuda = has_kernels || extensions.iter().any(|extension| extension.is_for_cuda);
    if has_cuda && !has_kernels {
        tool["backends"] = list(["cuda".to_owned()]);
    }
    if !metadata.is_empty() {
        tool["project"] = metadata.into();
    }
    if !extra_files.is_empty() {
        tool["extra-files"] = Table::from_iter(extra_files).into();
    }
    tool["extension"] = implicit();
    for extension in extensions {
        add_extension(&mut tool, extension, has_cuda);
    }
    let folders: BTreeSet<_> = extensions.iter().flat_map(|extension| extension.library_folders.clone()).collect();
    if !folders.is_empty() {
        tool["link"] = Table::from_iter([("search", list(folders))]).into();
    }
    tool
}
