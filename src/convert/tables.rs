//! Writes a conversion into `pyproject.toml`, and keeps all else of that file as it is.

use std::collections::{BTreeMap, BTreeSet};

use toml_edit::{Array, ArrayOfTables, DocumentMut, InlineTable, Item, Table, value};

use super::toml_items::{implicit, list, spread};
use super::{Conversion, Extension, Group, metadata};
use crate::config::PYPROJECT;
use crate::error::{Diagnostic, Result};
use crate::package::builder::{Builder, fill_build_system};
use crate::package::version_in_file;

/// Refuses a file that cannot take the tables.
pub(super) fn parse(text: &str) -> Result<DocumentMut> {
    let document: DocumentMut = text.parse().map_err(|error: toml_edit::TomlError| {
        Diagnostic::new(format!("{PYPROJECT} is not valid TOML")).detail(error.to_string()).input()
    })?;
    if let Some(key) = ["project", "tool", "build-system"]
        .into_iter()
        .find(|key| document.get(key).is_some_and(|item| !item.is_table()))
    {
        return Err(Diagnostic::new(format!("cukiln cannot add to `{key}` in {PYPROJECT}"))
            .help(format!("write it as `[{key}]`"))
            .input());
    }
    if document.get("tool").and_then(|tools| tools.get("cukiln")).is_some() {
        return Err(Diagnostic::new(format!("{PYPROJECT} already has `[tool.cukiln]`"))
            .help("remove those tables to convert again")
            .input());
    }
    Ok(document)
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

/// Its first C++ sources are its own, and each other group is a kernel section.
fn add_extension(tool: &mut Table, extension: &Extension, has_cuda: bool) {
    let mut groups: Vec<_> = extension.groups.iter().filter(|group| !group.sources.is_empty()).collect();
    let own = groups.iter().position(|group| !group.is_cuda).map(|index| groups.remove(index));
    let stem = extension.module.replace('.', "_");
    let mut kernels = Vec::new();
    for (index, group) in groups.iter().enumerate() {
        let number = if groups.len() > 1 { format!("_{}", index + 1) } else { String::new() };
        let name = format!("{}_kernels{number}", stem.trim_matches('_'));
        let mut table = Table::new();
        if !has_cuda {
            table["backend"] = value("cpu");
        }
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
    table["kernels"] = list(kernels);
    add_list(&mut table, "libraries", extension.libraries.clone());
    add_list(&mut table, "link-flags", extension.link_flags.clone());
    if let Some(own) = own {
        add_group(&mut table, own);
    }
    tool["extension"][&extension.module] = table.into();
}

/// Leaves the version in the package's `__init__.py`, if that is where the script took it from.
fn keep_version_in_file(project: &Table, tool: &mut Table, packages: &[String], conversion: &mut Conversion) -> bool {
    let Some(version) = conversion.metadata.get("version").and_then(|version| version.as_str()) else { return false };
    let has_it = |path: &String| version_in_file(&conversion.root, path).is_ok_and(|found| found == version);
    let file = packages.iter().map(|package| format!("{package}/__init__.py")).find(has_it);
    let Some(file) = file.filter(|_| !project.contains_key("version")) else { return false };
    conversion.metadata.remove("version");
    tool["version"] = value(InlineTable::from_iter([("file", file)]));
    true
}

/// Fills `[project]`, and returns its name.
fn fill_project(project: &mut Table, tool: &mut Table, conversion: &mut Conversion) -> String {
    let listed = conversion.metadata.get("packages").cloned();
    let packages = metadata::packages(conversion);
    let unlisted =
        metadata::unlisted_subpackages(&conversion.root, packages.as_deref().unwrap_or_default(), listed.as_ref());
    let is_dynamic = keep_version_in_file(project, tool, packages.as_deref().unwrap_or_default(), conversion);
    metadata::fill_project(project, conversion);
    if !project.contains_key("name") {
        project["name"] = value(conversion.root.file_name().unwrap_or_default().to_string_lossy().into_owned());
    }
    if let Some(keys) = project.entry("dynamic").or_insert(list([])).as_array_mut() {
        if is_dynamic && !keys.iter().any(|key| key.as_str() == Some("version")) {
            keys.push("version");
        }
        if keys.is_empty() {
            project.remove("dynamic");
        }
    }
    if !is_dynamic && !project.contains_key("version") {
        conversion.leave_out(
            "the version: give it in `[project]`, or as `version.file` or `version.git` in `[tool.cukiln]`".to_owned(),
        );
    }
    let name = project["name"].as_str().unwrap_or_default().to_owned();
    let by_name = name.to_lowercase().replace(['-', '.'], "_");
    let guessed = [format!("src/{by_name}"), by_name].into_iter().filter(|path| conversion.root.join(path).is_dir());
    let packages = packages.unwrap_or(guessed.take(1).collect());
    if packages.is_empty() {
        conversion.leave_out("which Python packages ship: none was found, so name them in `packages`".to_owned());
    }
    tool["packages"] = list(packages);
    add_list(tool, "exclude", unlisted);
    name
}

/// uv builds a project again only when one of these files has changed, and by default they are no sources.
fn uv_cache_keys(conversion: &Conversion) -> Item {
    let groups = conversion.extensions.iter().flat_map(|extension| &extension.groups);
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

/// Adds the tables, and returns the project's name.
pub(super) fn fill(document: &mut DocumentMut, conversion: &mut Conversion, builder: Option<&Builder>) -> String {
    fill_build_system(document.entry("build-system").or_insert(toml_edit::table()), builder);

    let mut tool = Table::new();
    let project = document.entry("project").or_insert(toml_edit::table()).as_table_mut();
    let name = project.map(|project| fill_project(project, &mut tool, conversion)).unwrap_or_default();
    let mut groups = conversion.extensions.iter().flat_map(|extension| &extension.groups);
    let has_kernels = groups.any(|group| group.is_cuda && !group.sources.is_empty());
    let has_cuda = has_kernels || conversion.extensions.iter().any(|extension| extension.is_for_cuda);
    if has_cuda && !has_kernels {
        tool["backends"] = list(["cuda".to_owned()]);
    }
    if document.get("tool").is_some_and(|tools| tools.get("setuptools").is_some()) {
        conversion.leave_out("whatever `[tool.setuptools]` says".to_owned());
    }
    tool["extension"] = implicit();
    for extension in &conversion.extensions {
        add_extension(&mut tool, extension, has_cuda);
    }
    let mut folders: Vec<_> =
        conversion.extensions.iter().flat_map(|extension| extension.library_folders.clone()).collect();
    folders.dedup();
    if !folders.is_empty() {
        tool["link"] = Table::from_iter([("search", list(folders))]).into();
    }
    let tools = document.entry("tool").or_insert(implicit());
    tools["cukiln"] = tool.into();
    if tools.get("uv").is_some_and(|uv| uv.get("cache-keys").is_some()) {
        conversion.leave_out("which files make uv build again: add the sources to its `cache-keys`".to_owned());
    } else if let Some(uv) = tools["uv"].or_insert(toml_edit::table()).as_table_like_mut() {
        uv.insert("cache-keys", uv_cache_keys(conversion));
    }
    name
}
