//! What would keep a project's Python package from importing, as far as its files show.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::python_source::PythonSource;
use crate::config::Project;
use crate::error::{Diagnostic, Error, ErrorKind, Result, SourceFile, Span};
use crate::util::if_present;

/// Fails if the package's folder is missing and another stands in its place, which would ship nothing of it.
pub(crate) fn check_folder(project: &Project) -> Result<()> {
    let expected = project.package_folder();
    if !project.kind.is_hub() || project.root.join(&expected).is_dir() {
        return Ok(());
    }
    let parent = project.framework.kind.project_folder();
    let entries = fs_err::read_dir(project.root.join(parent)).into_iter().flatten().flatten();
    let packages = entries.filter(|entry| entry.path().join("__init__.py").is_file());
    let names = packages.map(|entry| entry.file_name().to_string_lossy().into_owned());
    let Some(found) = names.filter(|name| !name.starts_with("test")).min() else { return Ok(()) };
    let message =
        format!("the package of `{}` must be `{expected}`, but there is only `{parent}/{found}`", project.general.name);
    Err(Diagnostic::new(message).help("rename that folder, or change `general.name` in build.toml").input())
}

/// Where the first statement stands that imports a package by its absolute name.
fn absolute_import(text: &str, package: &str) -> Option<std::ops::Range<usize>> {
    // Most files never name their package, and need no parsing.
    text.contains(package).then(|| PythonSource::parse(text.into())?.absolute_import_of(package))?
}

/// A warning for each file that imports its own package by name. The Hub's loader gives the package another.
pub(crate) fn absolute_imports(project: &Project) -> Result<Vec<Diagnostic>> {
    let package = project.general.python_name();
    let mut warnings = Vec::new();
    let files = project.contents.files.values().filter(|_| project.kind.is_hub());
    for name in files.filter(|path| path.ends_with(".py")).cloned() {
        let text = String::from_utf8_lossy(&fs_err::read(project.root.join(&name))?).into_owned();
        let Some(range) = absolute_import(&text, &package) else { continue };
        let span = Span { file: Arc::new(SourceFile { name, text }), range };
        let message = format!("`{package}` imports itself by its absolute name, which fails under the Hub's loader");
        warnings
            .push(Diagnostic::new(message).at(&span, "").help("use a relative import, as in `from ._ops import ops`"));
    }
    Ok(warnings)
}

/// The parts of the name of the module that a file of a variant is, with `__init__` as the last for a package.
pub(super) fn module_parts(project: &Project, path: &str) -> Option<Vec<String>> {
    let (folder, file) = path.rsplit_once('/').unwrap_or(("", path));
    let stem = file.strip_suffix(".py").or_else(|| file.strip_suffix(".so")?.split('.').next())?;
    let package = project.kind.is_hub().then(|| project.general.python_name());
    let parts = folder.split('/').filter(|part| !part.is_empty()).chain([stem]).map(String::from);
    Some(package.into_iter().chain(parts).collect())
}

fn module_name(parts: &[String]) -> String {
    parts.join(".").trim_end_matches(".__init__").to_owned()
}

/// Fails if a file that ships imports a module that was left out since git ignores it.
pub(crate) fn check_ignored_imports(project: &Project) -> Result<()> {
    let name_of = |path: &String| Some(module_name(&module_parts(project, path)?));
    let ignored = project.contents.ignored_files.iter().filter_map(|(path, source)| Some((name_of(path)?, source)));
    let mut ignored: BTreeMap<_, _> = ignored.collect();
    for name in project.contents.files.keys().filter_map(name_of) {
        ignored.remove(&name);
    }
    let last_parts: BTreeSet<_> = ignored.keys().filter_map(|name| name.rsplit('.').next()).collect();
    let mut mistakes = Vec::new();
    for (path, name) in project.contents.files.iter().filter(|(path, _)| path.ends_with(".py") && !ignored.is_empty()) {
        // A generated file may not be there yet.
        let Some(bytes) = if_present(fs_err::read(project.root.join(name)))? else { continue };
        let text = String::from_utf8_lossy(&bytes).into_owned();
        if !text.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| last_parts.contains(word)) {
            continue;
        }
        let mut package = module_parts(project, path).unwrap_or_default();
        package.pop();
        let imports = PythonSource::parse(text.clone().into()).map(|source| source.required_imports(&package));
        let file = Arc::new(SourceFile { name: name.clone(), text });
        for (parts, range) in imports.unwrap_or_default() {
            // Importing a module also imports the packages that hold it.
            let Some(source) = (1..=parts.len()).find_map(|end| ignored.get(&parts[..end].join("."))) else { continue };
            let message = format!("`{name}` imports `{source}`, which git ignores and which therefore does not ship");
            let help = format!("to ship it, add `include = [{source:?}]` to `[tool.cukiln]` in pyproject.toml");
            mistakes.push(Diagnostic::new(message).at(&Span { file: file.clone(), range }, "").help(help));
        }
    }
    mistakes.dedup();
    Error::unless_empty(ErrorKind::Input, mistakes)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_statements_that_name_the_package_count() {
        for (source, found) in [
            ("import tiny\n", true),
            ("import os, tiny.layers as l\r\n", true),
            ("def f():\n    from tiny._ops import ops  # \"why\"\n", true),
            ("try: from tiny import x\nexcept ImportError: pass\n", true),
            ("'''a'''\nfrom tiny import(x)\n", true),
            ("from . import tiny\nfrom .tiny import x\nimport tiny_other, a.tiny\n", false),
            ("\"\"\"Use:\n\nimport tiny\n'''\nimport tiny\n\"\"\"\n# import tiny\n", false),
            ("print('try: import tiny')\nraise Error from tiny\n", false),
        ] {
            assert_eq!(super::absolute_import(source, "tiny").is_some(), found, "{source}");
        }
    }
}
