//! Which of a project's files ship in its wheels, and where.

use std::collections::HashSet;
use std::path::Path;

use super::Extension;
use super::globs::Globs;
use crate::config::contents::placed;
use crate::config::reader::Table;
use crate::config::{Language, Section, project_path};
use crate::error::Diagnostic;
use crate::listing::Entry;

/// The paths of the top-level packages and modules. By default that is the one with the project's name.
pub(super) fn list(tool: &Table, name: &str, root: &Path) -> Vec<String> {
    let Some(listed) = tool.get("packages") else {
        let found = [name.to_owned(), format!("src/{name}")].into_iter().find(|path| root.join(path).is_dir());
        if found.is_none() && !name.is_empty() {
            let mistake = Diagnostic::new(format!("there is no package `{name}` or `src/{name}`")).at(&tool.span(), "");
            tool.report(mistake.help("name its folder in `packages` of `[tool.cukiln]`, or write `packages = []`"));
        }
        return found.into_iter().collect();
    };
    let existing = |text: &str| {
        let path = project_path(text)?;
        let is_package = path != "." && root.join(&path).is_dir();
        let is_module = path.ends_with(".py") && root.join(&path).is_file();
        if is_package || is_module {
            Ok(path)
        } else {
            Err(format!("`{path}` is neither a package's folder nor a .py file"))
        }
    };
    listed.items().iter().filter_map(|item| item.convert(existing)).collect()
}

/// Whether a path in a wheel is that of an extension's library, as an earlier build in place has left it.
fn is_stale_library(path: &str, extensions: &[Extension]) -> bool {
    path.ends_with(".so") && extensions.iter().any(|extension| path.starts_with(&format!("{}.", extension.path_stem())))
}

/// Adds the files of the packages, less what is excluded, compiled or left by a build in place.
fn add_packages(tool: &Table, packages: &[String], sections: &[Section], extensions: &[Extension], globs: &mut Globs) {
    let mut entries = Vec::new();
    for package in packages {
        match globs.files_at(package) {
            Ok(found) => entries.extend(found),
            Err(error) => tool.report(Diagnostic::new(error.to_string())),
        }
    }
    globs.exclude_all(&tool.items("exclude"), &mut entries);
    let compiled: HashSet<_> =
        sections.iter().flat_map(|section| &section.src).filter(|path| Language::of(path).is_some()).collect();
    for package in packages {
        let name = package.rsplit('/').next().unwrap_or(package);
        let ships = |entry: &&Entry| {
            Path::new(&entry.path).starts_with(package)
                && !compiled.contains(&entry.path)
                && !is_stale_library(&placed(&entry.path, package, name), extensions)
        };
        for mistake in globs.contents.ship(entries.iter().filter(ships).cloned().collect(), package, name) {
            tool.report(mistake);
        }
    }
}

fn add_extra_files(tool: &Table, globs: &mut Globs) {
    for (key, span, value) in tool.table("extra-files").all() {
        let below_top = |text: &str| project_path(text).ok().filter(|path| path != ".");
        let Some((to, from)) = below_top(key).zip(value.text().as_deref().and_then(below_top)) else {
            let mistake = Diagnostic::new("both sides must be relative paths below the top").at(&span, "");
            tool.report(mistake.help("write it like `\"my_package/include\" = \"third_party/include\"`"));
            continue;
        };
        let Some(entries) = value.convert(|_| globs.files_at(&from).map_err(|error| error.to_string())) else {
            continue;
        };
        let wanted = || entries.iter().filter(|entry| entry.ignored_as.is_none());
        if entries.is_empty() {
            let mistake = Diagnostic::new(format!("there is no file at `{from}`"));
            value.report(mistake.help("paths start at the project's folder"));
        } else if wanted().next().is_none() {
            let mistake = Diagnostic::new(format!("git ignores every file in `{from}`"));
            value.report(mistake.help("name those that ship in `include`"));
        }
        let mut in_wheel = wanted().map(|entry| placed(&entry.path, &from, &to));
        if let Some(taken) = in_wheel.find(|path| globs.contents.files.contains_key(path)) {
            value.report(
                Diagnostic::new(format!("the wheel already has a `{taken}`")).help("leave one out with `exclude`"),
            );
        }
        for mistake in globs.contents.ship(entries, &from, &to) {
            value.report(mistake);
        }
    }
}

/// Adds the files that ship as they are to the contents in `globs`.
pub(super) fn add_files(
    tool: &Table,
    packages: &[String],
    sections: &[Section],
    extensions: &[Extension],
    globs: &mut Globs,
) {
    add_packages(tool, packages, sections, extensions, globs);
    add_extra_files(tool, globs);
    let files = &globs.contents.files;
    for (extension, section) in Extension::with_own_sections(extensions, sections) {
        let Some((top, _)) = extension.module.split_once('.') else { continue };
        // A package that has no folder anywhere holds nothing but libraries.
        let parts: Vec<_> = extension.module.split('.').collect();
        let is_nested = || files.keys().any(|path| path.split('/').any(|name| parts.contains(&name)));
        let has_folder =
            || is_nested() || [top.to_owned(), format!("src/{top}")].iter().any(|path| globs.root.join(path).is_dir());
        if !packages.is_empty() && !files.keys().any(|path| Path::new(path).starts_with(top)) && has_folder() {
            let mistake =
                Diagnostic::new(format!("`{}` lies in the package `{top}`, of which no file ships", extension.module));
            tool.report(mistake.at(&section.span, "").help(format!("name the folder `{top}` itself in `packages`")));
        }
    }
}
