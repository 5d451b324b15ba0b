//! Puts a conversion into `pyproject.toml`, and keeps all else of that file as it is.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use toml_edit::{DocumentMut, InlineTable, Item, Table, value};

use super::conversion::{Differences, Extension};
use super::tables::{self, Package};
use super::toml_items::{implicit, list, spread};
use crate::config::PYPROJECT;
use crate::error::{Diagnostic, Result};
use crate::package::builder::{Builder, fill_build_system};
use crate::package::parse_requirement;
use crate::text_file::read_text;

/// The keys of `[tool.cukiln]` that a conversion writes, and that a further one therefore replaces.
const CONVERTED: [&str; 8] =
    ["version", "packages", "exclude", "backends", "project", "extra-files", "extension", "kernel"];
/// The keys of an extension or a kernel section that no script says, and that a further conversion therefore keeps.
const USERS_OWN: [&str; 4] = ["depends", "expect-sass", "require", "source"];

/// A project's `pyproject.toml`, which need not exist yet.
#[derive(Clone)]
pub(super) struct Pyproject {
    pub document: DocumentMut,
    pub exists: bool,
    has_crlf: bool,
}

/// Every value below an item, by its path of keys.
fn flatten(value: &toml::Value, path: String, values: &mut BTreeMap<String, toml::Value>) {
    match value.as_table() {
        Some(table) => {
            table.iter().for_each(|(key, inner)| flatten(inner, format!("{path}.{}", toml_edit::Key::new(key)), values))
        }
        None => _ = values.insert(path, value.clone()),
    }
}

/// The texts of a list, or the one that stands in its place.
fn texts(item: &Item) -> Vec<String> {
    let listed = item.as_array().into_iter().flatten().filter_map(toml_edit::Value::as_str);
    listed.chain(item.as_str()).map(String::from).collect()
}

/// Adds to a list that the user may have begun.
fn add_to_list(item: &mut Item, mut more: Vec<String>) {
    let own = texts(item);
    more.retain(|text| !own.contains(text));
    if !more.is_empty() {
        *item = list([own, more].concat());
    }
}

/// Adds torch to the `dependencies` of `[project]`. uv asks the backend for them only where something is dynamic.
fn require_torch(project: &mut Item) {
    let list_of = |key: &str| project.get(key).map(texts).unwrap_or_default();
    let is_torch = |text: &String| parse_requirement(text).is_ok_and(|found| found.name.as_ref() == "torch");
    let is_asked_for = list_of("dynamic").iter().any(|key| key == "version" || key == "dependencies");
    if is_asked_for || list_of("dependencies").iter().any(is_torch) {
        return;
    }
    if let Some(dependencies) = project["dependencies"].or_insert(list([])).as_array_mut() {
        dependencies.push("torch");
    }
}

impl Pyproject {
    /// Refuses a file that cannot take the tables. One that has them already is taken only to `update` them.
    pub fn read(root: &Path, update: bool) -> Result<Self> {
        let path = root.join(PYPROJECT);
        let text = if path.exists() { read_text(&path)?.text.clone() } else { String::new() };
        let document: DocumentMut = text.parse().map_err(|error: toml_edit::TomlError| {
            Diagnostic::new(format!("{PYPROJECT} is not valid TOML")).detail(error.to_string()).input()
        })?;
        let tool = document.get("tool").and_then(|tools| tools.get("cukiln"));
        let below = |key: &str| tool.and_then(|tool| tool.get(key));
        let tables = ["project", "tool", "build-system"].map(|key| (key, document.get(key)));
        if let Some((key, _)) = tables
            .into_iter()
            .chain([("tool.cukiln", tool), ("tool.cukiln.link", below("link")), ("tool.cukiln.wrap", below("wrap"))])
            .find(|(_, item)| item.is_some_and(|item| !item.is_table()))
        {
            return Err(Diagnostic::new(format!("cukiln cannot add to `{key}` in {PYPROJECT}"))
                .help(format!("write it as `[{key}]`"))
                .input());
        }
        if !update && tool.is_some_and(|tool| CONVERTED.iter().any(|key| tool.get(key).is_some())) {
            return Err(Diagnostic::new(format!("{PYPROJECT} already has `[tool.cukiln]`"))
                .help("`--update` converts again")
                .input());
        }
        Ok(Self { document, exists: path.exists(), has_crlf: text.contains("\r\n") })
    }

    pub fn text(&self) -> String {
        let text = self.document.to_string();
        if self.has_crlf { text.replace("\r\n", "\n").replace('\n', "\r\n") } else { text }
    }

    /// Whether `[project]` gives a key itself.
    pub fn gives(&self, key: &str) -> bool {
        self.document.get("project").is_some_and(|project| project.get(key).is_some())
    }

    /// The file with the tables of a conversion in place of any earlier one's.
    pub fn with(&self, package: &Package, extensions: &[Extension]) -> Self {
        let mut new = tables::tool(package, extensions);
        if let Some(metadata) = new.get_mut("project").and_then(Item::as_table_mut) {
            metadata.retain(|key, _| !self.gives(key));
        }
        new.retain(|key, item| key != "project" || item.as_table().is_some_and(|table| !table.is_empty()));
        let mut changed = self.clone();
        let tool = changed.document.entry("tool").or_insert(implicit())["cukiln"].or_insert(toml_edit::table());
        for kind in ["extension", "kernel"] {
            let sections = new.get_mut(kind).and_then(Item::as_table_mut).into_iter().flat_map(Table::iter_mut);
            for (name, section) in sections {
                let old = tool.get(kind).and_then(|all| all.get(name.get()));
                for (key, item) in USERS_OWN.iter().filter_map(|key| Some((key, old?.get(key)?))) {
                    section[key] = item.clone();
                }
            }
        }
        if let Some(search) = new.remove("link").and_then(|link| link.get("search").cloned()) {
            add_to_list(&mut tool["link"].or_insert(toml_edit::table())["search"], texts(&search));
        }
        if let Some(tool) = tool.as_table_mut() {
            tool.set_implicit(false);
            tool.retain(|key, _| !CONVERTED.contains(&key));
            tool.extend(new);
        }
        changed
    }

    /// The keys whose values differ from those in another file.
    pub fn changes_from(&self, other: &Self) -> Vec<String> {
        let [own, other] = [self, other].map(|file| {
            let mut values = BTreeMap::new();
            flatten(
                &file.document.to_string().parse::<toml::Table>().unwrap_or_default().into(),
                String::new(),
                &mut values,
            );
            values
        });
        let keys: BTreeSet<_> = own.keys().chain(other.keys()).filter(|key| own.get(*key) != other.get(*key)).collect();
        keys.into_iter().map(|key| key.trim_start_matches('.').to_owned()).collect()
    }

    /// Makes cukiln the build backend. `requires` is what the script needs, should it be converted again.
    pub fn use_backend(
        &mut self,
        builder: Option<&Builder>,
        extensions: &[Extension],
        requires: &[String],
        differences: &mut Differences,
    ) {
        let document = &mut self.document;
        fill_build_system(document.entry("build-system").or_insert(toml_edit::table()), builder);
        if !requires.is_empty() {
            let wrap = document["tool"]["cukiln"]["wrap"].or_insert(toml_edit::table());
            add_to_list(&mut wrap["requires"], requires.to_vec());
        }
        // uv takes only a folder with this table for a project. setuptools allows whatever is dynamic.
        if !document.contains_key("project")
            && let Some(metadata) = document["tool"]["cukiln"].get_mut("project").and_then(Item::as_table_mut)
        {
            let name = metadata.remove("name").unwrap_or(value(""));
            let keys: BTreeSet<_> = metadata.iter().map(|(key, _)| key).chain(["version"]).map(String::from).collect();
            document["project"] = Table::from_iter([("name", name), ("dynamic", list(keys))]).into();
        }
        if let Some(project) = document.get_mut("project") {
            require_torch(project);
        }
        let tools = &mut document["tool"];
        if tools.get("uv").is_some_and(|uv| uv.get("cache-keys").is_some()) {
            differences.harmless(
                "uv builds again only after a change to one of its `cache-keys`; add the sources and uv.lock there"
                    .to_owned(),
            );
        } else if let Some(uv) = tools["uv"].or_insert(toml_edit::table()).as_table_like_mut() {
            let mut keys = tables::uv_cache_keys(extensions);
            if let Some(keys) = keys.as_array_mut() {
                // The lock says which torch to build for.
                keys.push(InlineTable::from_iter([("file", "uv.lock")]));
                spread(keys);
            }
            uv.insert("cache-keys", keys);
        }
    }
}
