//! The arguments of `setup` as keys of `[project]`, and as the packages of `[tool.cukiln]`.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::{Map, Value};
use toml_edit::{Array, InlineTable, Item, Table, value};

use super::Conversion;
use super::toml_items::{implicit, list};
use crate::listing::Listing;

/// The arguments whose values `[project]` takes as they are, each with its key there.
const TEXTS: [(&str, &str); 4] =
    [("name", "name"), ("version", "version"), ("description", "description"), ("python_requires", "requires-python")];
const LISTS: [(&str, &str); 3] =
    [("install_requires", "dependencies"), ("classifiers", "classifiers"), ("keywords", "keywords")];
/// What cukiln does anyway, or what matters to setuptools alone. All files of a package ship.
const NEEDLESS: [&str; 7] = [
    "zip_safe",
    "setup_requires",
    "include_package_data",
    "package_data",
    "long_description_content_type",
    "options",
    "platforms",
];

type Arguments = Map<String, Value>;

fn text(arguments: &mut Arguments, key: &str) -> Option<String> {
    arguments.remove(key)?.as_str().map(String::from)
}

/// setuptools takes a list, or a text with an item on each line.
fn items(given: &Value) -> Vec<String> {
    let all = match given {
        Value::Array(items) => items.iter().filter_map(Value::as_str).collect(),
        other => Vec::from_iter(other.as_str().unwrap_or_default().lines()),
    };
    all.iter()
        .map(|item| item.trim())
        .filter(|item| !item.is_empty() && !item.starts_with('#'))
        .map(String::from)
        .collect()
}

fn entries(arguments: &mut Arguments, key: &str) -> Arguments {
    // A value in another form stays, and is listed as left out.
    let Some(Value::Object(entries)) = arguments.get(key).cloned() else { return Arguments::new() };
    arguments.remove(key);
    entries
}

fn person(arguments: &mut Arguments, role: &str) -> Option<Item> {
    let parts = [("name", text(arguments, role)), ("email", text(arguments, &format!("{role}_email")))];
    let table: InlineTable = parts.into_iter().filter_map(|(key, text)| Some((key, text?))).collect();
    (!table.is_empty()).then(|| value(Array::from_iter([table])))
}

fn entry_points(arguments: &mut Arguments, keys: &mut Table) {
    for (group, lines) in entries(arguments, "entry_points") {
        let lines = items(&lines);
        let table: Table =
            lines.iter().filter_map(|line| line.split_once('=')).map(|(name, to)| (name.trim(), to.trim())).collect();
        match &*group {
            "console_scripts" => keys["scripts"] = table.into(),
            "gui_scripts" => keys["gui-scripts"] = table.into(),
            other => keys.entry("entry-points").or_insert(implicit())[other] = table.into(),
        }
    }
}

/// Takes out of the arguments those that `[project]` has keys for.
fn project_keys(conversion: &mut Conversion) -> Table {
    let arguments = &mut conversion.metadata;
    let mut keys = Table::new();
    for (argument, key) in TEXTS {
        if let Some(text) = text(arguments, argument) {
            keys[key] = value(text);
        }
    }
    for (argument, key) in LISTS {
        if let Some(given) = arguments.remove(argument) {
            keys[key] = list(items(&given));
        }
    }
    if let Some(license) = text(arguments, "license") {
        let is_expression = spdx::Expression::parse(&license).is_ok();
        keys["license"] =
            if is_expression { value(license) } else { value(InlineTable::from_iter([("text", license)])) };
    }
    for (role, key) in [("author", "authors"), ("maintainer", "maintainers")] {
        keys[key] = person(arguments, role).unwrap_or_default();
    }
    let urls = text(arguments, "url")
        .map(|url| ("Homepage".to_owned(), url.into()))
        .into_iter()
        .chain(entries(arguments, "project_urls"));
    let urls: Table =
        urls.filter_map(|(label, url): (String, Value)| Some((label, url.as_str()?.to_owned()))).collect();
    if !urls.is_empty() {
        keys["urls"] = urls.into();
    }
    for (extra, requirements) in entries(arguments, "extras_require") {
        keys.entry("optional-dependencies").or_insert(toml_edit::table())[&extra] = list(items(&requirements));
    }
    entry_points(arguments, &mut keys);
    let readme =
        ["README.md", "README.rst", "README.txt"].into_iter().find(|name| conversion.root.join(name).is_file());
    if let Some(readme) = readme
        && arguments.remove("long_description").is_some()
    {
        keys["readme"] = value(readme);
    }
    keys
}

/// The folders and files of the top-level packages and modules. `None` if the script names none.
pub(super) fn packages(conversion: &mut Conversion) -> Option<Vec<String>> {
    let arguments = &mut conversion.metadata;
    let folders = entries(arguments, "package_dir");
    let folder_of = |name: &str| folders.get(name).and_then(Value::as_str).map(|folder| folder.trim_end_matches('/'));
    let in_base =
        |name: &str| folder_of("").filter(|base| *base != ".").map_or(name.to_owned(), |base| format!("{base}/{name}"));
    let packages = arguments.remove("packages").map(|given| items(&given));
    let modules = arguments.remove("py_modules").map(|given| items(&given));
    if packages.is_none() && modules.is_none() {
        return None;
    }
    let tops: BTreeSet<_> = packages.iter().flatten().filter_map(|name| name.split('.').next()).collect();
    let mut paths = Vec::new();
    for name in &tops {
        paths.push(folder_of(name).map_or_else(|| in_base(name), String::from));
    }
    for (name, folder) in folders.iter().filter(|(name, _)| !name.is_empty()) {
        if !tops.contains(name.as_str()) || folder_of(name).and_then(|folder| folder.rsplit('/').next()) != Some(name) {
            conversion
                .leave_out(format!("that the package `{name}` comes from {folder}; `extra-files` can put it there"));
        }
    }
    paths.extend(modules.iter().flatten().map(|name| in_base(&format!("{name}.py"))));
    Some(paths)
}

/// The folders of the subpackages that the script leaves out. `tops` are those of the packages that ship.
pub(super) fn unlisted_subpackages(root: &Path, tops: &[String], listed: Option<&Value>) -> Vec<String> {
    let listed: Vec<_> = listed.map(items).unwrap_or_default().iter().map(|name| name.replace('.', "/")).collect();
    let listing = Listing::new(root, BTreeSet::new());
    let mut unlisted = Vec::<String>::new();
    for top in tops {
        let above = top.rsplit_once('/').map_or(0, |(above, _)| above.len() + 1);
        let folders: BTreeSet<_> = listing
            .files_at(top)
            .unwrap_or_default()
            .into_iter()
            .filter(|entry| entry.ignored_as.is_none())
            .filter_map(|entry| entry.path.strip_suffix("/__init__.py").map(String::from))
            .collect();
        for folder in folders.into_iter().filter(|folder| folder != top) {
            let is_wanted = listed.iter().any(|name| Path::new(name).starts_with(&folder[above..]));
            if !is_wanted && !unlisted.iter().any(|outer| Path::new(&folder).starts_with(outer)) {
                unlisted.push(folder);
            }
        }
    }
    unlisted
}

/// Gives `[project]` the keys that it lacks, and notes the arguments that have no place.
pub(super) fn fill_project(project: &mut Table, conversion: &mut Conversion) {
    for (key, item) in project_keys(conversion).into_iter().filter(|(_, item)| !item.is_none()) {
        if !project.contains_key(&key) {
            project.insert(&key, item);
        }
    }
    let given: Vec<_> = project.iter().map(|(key, _)| key.to_owned()).collect();
    if let Some(dynamic) = project.get_mut("dynamic").and_then(Item::as_array_mut) {
        dynamic.retain(|key| key.as_str().is_none_or(|key| !given.iter().any(|own| own == key)));
    }
    for (key, given) in std::mem::take(&mut conversion.metadata) {
        let is_empty = given.is_null() || given.as_array().is_some_and(Vec::is_empty);
        if key == "cmdclass" && !is_empty {
            conversion.leave_out(format!("whatever the script's own commands do: {}", items(&given).join(", ")));
        } else if key == "package_data" && (given.to_string().contains("\".") || given.to_string().contains("/.")) {
            conversion
                .leave_out("the hidden or outside files in `package_data`; `extra-files` can name them".to_owned());
        } else if !is_empty && !NEEDLESS.contains(&&*key) {
            conversion.leave_out(format!("the argument `{key}` of `setup`"));
        }
    }
}
