//! Reads `[project]` in `pyproject.toml`.

use std::sync::Arc;

use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};

use super::requirements;
use super::warnings::Warnings;
use crate::config::{Project, project_path};
use crate::error::{Diagnostic, Result, SourceFile, Span, nearest};
use crate::text_file::read_text;

pub(super) const FILE: &str = "pyproject.toml";

/// The keys of PEP 621 and PEP 639.
const KEYS: [&str; 18] = [
    "authors",
    "classifiers",
    "dependencies",
    "description",
    "dynamic",
    "entry-points",
    "gui-scripts",
    "keywords",
    "license",
    "license-files",
    "maintainers",
    "name",
    "optional-dependencies",
    "readme",
    "requires-python",
    "scripts",
    "urls",
    "version",
];

#[derive(Deserialize)]
struct Document {
    project: Option<pyproject_toml::Project>,
}

/// Notes where the keys stand, and warns of those that no wheel has a place for.
fn locate_keys(table: &DeTable, file: &Arc<SourceFile>, warnings: &mut Warnings) {
    for spanned in table.keys() {
        let key: &str = spanned.get_ref();
        warnings.keys.insert(key.to_owned(), Span { file: file.clone(), range: spanned.span() });
        if !KEYS.contains(&key) {
            let help = nearest(key, KEYS).map_or("remove it".to_owned(), |known| format!("did you mean `{known}`?"));
            warnings.add(key, format!("`{key}` in `[project]` has no effect on the wheels"), help);
        }
    }
}

/// Takes from each author and maintainer all keys but the two of the standard.
fn trim_people(table: &mut DeTable, warnings: &mut Warnings) {
    for role in ["authors", "maintainers"] {
        let Some(DeValue::Array(people)) = table.get_mut(role).map(Spanned::get_mut) else { continue };
        for person in people.iter_mut() {
            let DeValue::Table(person) = person.get_mut() else { continue };
            let known = ["name", "email"].iter().filter_map(|key| person.remove_entry(*key)).collect();
            for key in person.keys() {
                let message = format!("`{}` in `{role}` has no effect on the wheels", key.get_ref());
                warnings.add(role, message, "a person has only a `name` and an `email`");
            }
            *person = known;
        }
    }
}

/// Points at the very requirement that is wrong, which the reader of the whole table does not.
fn check_requirements(table: &DeTable, file: &Arc<SourceFile>) -> Result<()> {
    let mut lists: Vec<_> = table.get("dependencies").into_iter().collect();
    if let Some(DeValue::Table(extras)) = table.get("optional-dependencies").map(Spanned::get_ref) {
        lists.extend(extras.values());
    }
    for list in lists {
        let DeValue::Array(items) = list.get_ref() else { continue };
        for item in items.iter() {
            let DeValue::String(text) = item.get_ref() else { continue };
            let span = Span { file: file.clone(), range: item.span() };
            requirements::parse(text).map_err(|mistake| mistake.at(&span, "").input())?;
        }
    }
    Ok(())
}

/// Moves the keys of `[tool.cukiln.project]` into `[project]`, where they are then no longer dynamic.
///
/// They stand apart since setuptools would take them for the whole truth, in a project that keeps its `setup.py`.
fn join_converted_keys(document: &mut DeTable, file: &Arc<SourceFile>, warnings: &mut Warnings) {
    fn table_in<'a, 'text>(table: &'a mut DeTable<'text>, key: &str) -> Option<&'a mut DeTable<'text>> {
        if let DeValue::Table(inner) = table.get_mut(key)?.get_mut() { Some(inner) } else { None }
    }
    let converted = ["tool", "cukiln", "project"].iter().try_fold(&mut *document, |table, key| table_in(table, key));
    let Some(converted) = converted.map(std::mem::take) else { return };
    if !document.contains_key("project") {
        document.insert(Spanned::new(0..0, "project".into()), Spanned::new(0..0, DeValue::Table(DeTable::new())));
    }
    let Some(project) = table_in(document, "project") else { return };
    for (key, value) in converted {
        let name = key.get_ref().to_string();
        if project.contains_key(&*name) {
            let message = format!("`{name}` has no effect here, since `[project]` gives it");
            let span = Span { file: file.clone(), range: key.span() };
            warnings.found.push(Diagnostic::new(message).at(&span, "").help("remove one of the two"));
            continue;
        }
        project.insert(key, value);
        if let Some(DeValue::Array(dynamic)) = project.get_mut("dynamic").map(Spanned::get_mut) {
            *dynamic = dynamic.iter().filter(|item| item.get_ref().as_str() != Some(&name)).cloned().collect();
        }
    }
}

fn parse(file: &Arc<SourceFile>, name: &str, has_own_version: bool, warnings: &mut Warnings) -> Result<Document> {
    let mistake = |error: toml::de::Error| {
        let span = error.span().map(|range| Span { file: file.clone(), range });
        Diagnostic::new(format!("cannot read {FILE}: {}", error.message())).at(&span, "").input()
    };
    let mut document = DeTable::parse(&file.text).map_err(mistake)?;
    join_converted_keys(document.get_mut(), file, warnings);
    if let Some(DeValue::Table(table)) = document.get_mut().get_mut("project").map(Spanned::get_mut) {
        locate_keys(table, file, warnings);
        check_requirements(table, file)?;
        // cukiln asks less of the table than the standard does.
        trim_people(table, warnings);
        if !table.contains_key("name") {
            table.insert(Spanned::new(0..0, "name".into()), Spanned::new(0..0, DeValue::String(name.into())));
        }
        if has_own_version {
            table.remove("version");
        }
    }
    Document::deserialize(Deserializer::from(document)).map_err(mistake)
}

/// The project's table, or else one with nothing but its name. With `has_own_version`, the table's is not read.
pub(super) fn read(
    project: &Project,
    has_own_version: bool,
    warnings: &mut Warnings,
) -> Result<pyproject_toml::Project> {
    let name = &project.general.name;
    let path = project.root.join(FILE);
    let mut table = None;
    if path.is_file() {
        table = parse(&read_text(&path)?, name, has_own_version, warnings)?.project;
    }
    Ok(table.unwrap_or_else(|| pyproject_toml::Project::new(name.clone())))
}

/// Warns of each key in `dynamic` that cukiln did not work out. It did for those in `filled`.
pub(super) fn check_dynamic(table: &pyproject_toml::Project, filled: &[&str], warnings: &mut Warnings) {
    for key in table.dynamic.iter().flatten() {
        // cukiln adds to these what the library needs, and uv asks for that only if they are dynamic.
        if key == "dependencies" && warnings.span(key).is_some() {
            continue;
        }
        if warnings.span(key).is_some() {
            let message = format!("`{key}` is dynamic, but `[project]` also gives it, and cukiln adds nothing to that");
            warnings.add("dynamic", message, "take it out of `dynamic`");
        } else if !filled.contains(&key.as_str()) {
            let message = format!("`{key}` is dynamic, but cukiln cannot work it out");
            warnings.add("dynamic", message, "give it in `[project]`, and take it out of `dynamic`");
        }
    }
}

/// A path that the table names, from the project's folder.
pub(super) fn own_path(path: &str) -> Result<String> {
    project_path(path).map_err(|why| Diagnostic::new(why).input())
}
