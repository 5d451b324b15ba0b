//! The metadata of the wheel that setuptools made, as the keys of `[project]`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use pep440_rs::Version;
use pep508_rs::ExtraName;
use toml_edit::{Array, InlineTable, Item, Table, value};

use super::conversion::Differences;
use super::recording::RecordedWheel;
use super::toml_items::{implicit, list};
use crate::config::VersionSource;
use crate::package::{parse_requirement, read_version};
use crate::text_file::read_text;

/// The fields whose values `[project]` takes as they are, each with its key there.
const TEXTS: [(&str, &str); 4] = [
    ("name", "name"),
    ("summary", "description"),
    ("requires-python", "requires-python"),
    ("license-expression", "license"),
];
/// The fields that are read further down, or that only describe the metadata itself.
const OTHER_KNOWN_FIELDS: [&str; 18] = [
    "author",
    "author-email",
    "classifier",
    "description-content-type",
    "download-url",
    "dynamic",
    "home-page",
    "keywords",
    "license",
    "license-file",
    "maintainer",
    "maintainer-email",
    "metadata-version",
    "platform",
    "project-url",
    "provides-extra",
    "requires-dist",
    "version",
];
/// The files in which a package keeps its version.
const VERSION_MODULES: [&str; 3] = ["__init__.py", "version.py", "_version.py"];
const VERSION_FILES: [&str; 2] = ["version.txt", "VERSION"];

fn add_requirements(wheel: &RecordedWheel, keys: &mut Table, differences: &mut Differences) {
    let mut extras: BTreeMap<_, Vec<String>> =
        wheel.all("provides-extra").iter().map(|name| (name, Vec::new())).collect();
    let mut required = Vec::new();
    for text in wheel.all("requires-dist") {
        let Ok(requirement) = parse_requirement(text) else {
            differences.harmful(format!("the requirement `{text}` is left out, since it cannot be read"));
            continue;
        };
        let marker = &requirement.marker;
        if marker.top_level_extra().is_none() {
            required.push(text.clone());
            continue;
        }
        for (name, list) in &mut extras {
            let active = Vec::from_iter(name.parse::<ExtraName>().ok());
            if marker.evaluate_extras(&active) {
                let marker = marker.clone().simplify_extras(&active);
                list.push(pep508_rs::Requirement { marker, ..requirement.clone() }.to_string());
            }
        }
    }
    if !required.is_empty() {
        keys["dependencies"] = list(required);
    }
    for (name, requirements) in extras {
        keys.entry("optional-dependencies").or_insert(toml_edit::table())[name] = list(requirements);
    }
}

fn add_urls(wheel: &RecordedWheel, keys: &mut Table) {
    let older = [("Homepage", wheel.one("home-page")), ("Download", wheel.one("download-url"))];
    let labelled = wheel.all("project-url").iter().filter_map(|line| line.split_once(','));
    let urls: Table = older
        .into_iter()
        .filter_map(|(label, url)| Some((label, url?)))
        .chain(labelled)
        .map(|(label, url)| (label, url.trim()))
        .collect();
    if !urls.is_empty() {
        keys["urls"] = urls.into();
    }
}

fn add_entry_points(wheel: &RecordedWheel, keys: &mut Table) {
    for (group, entries) in &wheel.entry_points {
        let table: Table = entries.iter().collect();
        match group.as_str() {
            "console_scripts" => keys["scripts"] = table.into(),
            "gui_scripts" => keys["gui-scripts"] = table.into(),
            other => keys.entry("entry-points").or_insert(implicit())[other] = table.into(),
        }
    }
}

/// The long description, by the file that has it where there is one. `own` are the project's files.
fn readme(wheel: &RecordedWheel, root: &Path, own: &BTreeSet<String>) -> Option<Item> {
    let description = Some(wheel.description.trim()).filter(|text| !text.is_empty())?;
    let has_it =
        |path: &&String| read_text(&root.join(path)).is_ok_and(|file| file.text.trim().lines().eq(description.lines()));
    let file = own.iter().filter(|path| path.to_lowercase().contains("readme")).find(has_it);
    let source = file.map_or(("text", description), |path| ("file", path.as_str()));
    Some(value(InlineTable::from_iter([
        source,
        ("content-type", wheel.one("description-content-type").unwrap_or("text/x-rst")),
    ])))
}

/// The keys for all of a wheel's metadata but its version. `script_folder` is where its paths start in the project.
pub(super) fn keys(
    wheel: &RecordedWheel,
    root: &Path,
    script_folder: &Path,
    own: &BTreeSet<String>,
    differences: &mut Differences,
) -> Table {
    let mut keys = Table::new();
    for (field, key) in TEXTS {
        keys[key] = wheel.one(field).map(value).unwrap_or_default();
    }
    if let Some(text) = wheel.one("license").filter(|_| wheel.one("license-expression").is_none()) {
        keys["license"] = value(InlineTable::from_iter([("text", text)]));
    }
    let licenses: Vec<_> =
        wheel.all("license-file").iter().map(|name| script_folder.join(name).display().to_string()).collect();
    // cukiln finds the usual ones by itself, and the standard does not allow this key beside a licence's text.
    if licenses
        .iter()
        .any(|path| !["LICEN", "COPYING", "NOTICE", "AUTHORS"].iter().any(|start| path.starts_with(start)))
    {
        keys["license-files"] = list(licenses.iter().map(|path| globset::escape(path)));
    }
    keys["readme"] = readme(wheel, root, own).unwrap_or_default();
    for (key, people) in [("authors", &wheel.authors), ("maintainers", &wheel.maintainers)] {
        if !people.is_empty() {
            keys[key] =
                value(people.iter().map(|person| InlineTable::from_iter(person.iter().rev())).collect::<Array>());
        }
    }
    let keywords =
        wheel.one("keywords").into_iter().flat_map(|line| line.split(',')).map(|word| word.trim().to_owned());
    for (key, items) in [("keywords", keywords.collect()), ("classifiers", wheel.all("classifier").to_vec())] {
        if !items.is_empty() {
            keys[key] = list(items);
        }
    }
    add_requirements(wheel, &mut keys, differences);
    add_urls(wheel, &mut keys);
    add_entry_points(wheel, &mut keys);
    let is_known =
        |field: &&String| OTHER_KNOWN_FIELDS.contains(&field.as_str()) || TEXTS.iter().any(|(known, _)| known == field);
    for field in wheel.fields.keys().filter(|field| !is_known(field)) {
        differences.harmless(format!("the field `{field}` of the metadata is left out"));
    }
    keys.retain(|_, item| !item.is_none());
    keys
}

/// Where a project's version comes from.
pub(super) enum VersionKey {
    Source(VersionSource),
    Fixed(String),
}

/// Finds the place that gives the version of a wheel, so that the tables need no change at a release.
pub(super) fn version(
    wheel: &RecordedWheel,
    root: &Path,
    packages: &[String],
    uses_tags: bool,
    differences: &mut Differences,
) -> VersionKey {
    let full = wheel.one("version").and_then(|text| text.parse::<Version>().ok()).unwrap_or(Version::new([0]));
    if full.is_local() {
        differences.harmless("the version's part after the `+` is left out, since each variant has its own".to_owned());
    }
    let public = full.without_local();
    let modules = packages.iter().flat_map(|package| VERSION_MODULES.map(|name| format!("{package}/{name}")));
    let files = modules.chain(VERSION_FILES.map(String::from)).map(VersionSource::File);
    let gives_it = |source: &VersionSource| {
        read_version(root, source).is_ok_and(|text| text.parse().ok().as_ref() == Some(&public))
    };
    let found = uses_tags.then_some(VersionSource::GitTags).into_iter().chain(files).find(gives_it);
    found.map_or(VersionKey::Fixed(public.to_string()), VersionKey::Source)
}
