//! The kernel's page on the Hub: the project's `CARD.md`, filled in as kernel-builder does.

use std::path::Path;

use minijinja::machinery::tokenize;
use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, Value, context};

use super::python_source::PythonSource;
use super::seal;
use crate::config::Project;
use crate::error::{Diagnostic, Result, Span};
use crate::text_file::read_text;
use crate::util::{is_taken, write_if_changed};

/// The name of the template in a project, and of the card in a build folder.
pub(crate) const FILE: &str = "CARD.md";
/// The name in `__all__` of the module that holds a kernel's layers.
const LAYERS: &str = "layers";
/// Ends a template that would run for ever.
const MOST_INSTRUCTIONS: u64 = 1_000_000;
/// The template engine recurses once for each term of an expression, and its time grows faster than their number.
const MOST_TOKENS: usize = 1500;

/// A template tells an empty list from none.
fn list_or_none(names: Vec<String>) -> Value {
    if names.is_empty() { Value::from(()) } else { Value::from(names) }
}

/// What a template can use.
fn variables(project: &Project, repo_id: &str) -> Result<Value> {
    let general = &project.general;
    let package = project.root.join(project.package_folder());
    let mut functions =
        PythonSource::read(&package.join("__init__.py"))?.map(|source| source.all()).unwrap_or_default();
    let mut layers = Vec::new();
    if functions.iter().any(|name| name == LAYERS) {
        functions.retain(|name| name != LAYERS);
        let in_folder = PythonSource::read(&package.join(LAYERS).join("__init__.py"))?;
        let module = in_folder.or(PythonSource::read(&package.join(LAYERS).with_extension("py"))?);
        layers = module.map(|source| source.classes()).unwrap_or_default();
    }
    Ok(context! {
        repo_id => repo_id,
        version => general.version.unwrap_or(1),
        functions => list_or_none(functions),
        layers => list_or_none(layers),
        has_benchmark => project.root.join("benchmarks/benchmark.py").exists(),
        upstream => general.upstream.clone(),
        source => general.source.clone(),
        license => general.license.as_deref().map(str::to_lowercase),
    })
}

/// The card of a project that has a template.
pub(crate) fn render(project: &Project) -> Result<Option<String>> {
    let path = project.root.join(FILE);
    if !project.kind.is_hub() || !path.is_file() {
        return Ok(None);
    }
    let Some(repo_id) = &project.general.repo_id else {
        let help = "add `repo-id = \"owner/name\"` under `[general.hub]` in build.toml";
        return Err(Diagnostic::new(format!("{FILE} cannot be filled in without a `repo-id`")).help(help).input());
    };
    let file = read_text(&path)?;
    let tokens = tokenize(&file.text, false, SyntaxConfig::default()).take_while(Result::is_ok);
    if tokens.take(MOST_TOKENS + 1).count() > MOST_TOKENS {
        let message = format!("{FILE} is over the limit of {MOST_TOKENS} names, values and signs in its tags");
        return Err(Diagnostic::new(message).help("write what is fixed as plain text, and repeat with `for`").input());
    }
    let mistake = |error: minijinja::Error| {
        let span = error.range().map(|range| Span { file: file.clone(), range });
        let why = error.detail().map_or(error.kind().to_string(), String::from);
        let help = "it is a Jinja template, as for `kernel-builder fill-card`";
        Diagnostic::new(format!("{FILE} cannot be filled in: {why}")).at(&span, "").help(help).input()
    };
    let mut environment = Environment::new();
    environment.set_fuel(Some(MOST_INSTRUCTIONS));
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).build().map_err(mistake)?);
    let text = environment.render_named_str(FILE, &file.text, variables(project, repo_id)?).map_err(mistake)?;
    Ok(Some(text.replace("\r\n", "\n")))
}

/// The card in a build folder, if cukiln wrote it and it is unchanged.
pub(crate) fn read(build: &Path) -> Option<String> {
    seal::read(&build.join(FILE))
}

/// Whether a build folder has a file of the card's name that cukiln did not write, or that was changed since.
pub(crate) fn is_foreign(build: &Path) -> bool {
    is_taken(&build.join(FILE)) && read(build).is_none()
}

/// Gives a build folder this card, or none. A foreign one stays.
pub(crate) fn write(build: &Path, card: Option<&str>) -> Result<()> {
    match card {
        Some(text) if !is_foreign(build) => write_if_changed(&build.join(FILE), seal::sealed(text))?,
        None if read(build).is_some() => fs_err::remove_file(build.join(FILE))?,
        _ => {}
    }
    Ok(())
}
