//! `--section` and `--source`, which ask for a part of a build.

use super::Options;
use super::graph::Goal;
use crate::config::{Language, Project, project_path};
use crate::error::{Diagnostic, Result, nearest, suggest};

fn section_sources<'a>(project: &'a Project, name: &str) -> Result<&'a [String]> {
    if let Some(section) = project.all_sections().find(|section| section.name == name) {
        return Ok(&section.src);
    }
    let names: Vec<_> = project.all_sections().map(|section| &*section.name).collect();
    Err(Diagnostic::new(format!("there is no section `{name}`")).help(suggest(name, &names)).input())
}

/// The listed source that a path names, from the project's folder or from the current one.
fn source<'a>(project: &'a Project, given: &str) -> Result<&'a str> {
    let all = project.all_sections().flat_map(|section| &section.src).map(String::as_str);
    let listed = all.filter(|path| Language::of(path).is_some());
    let from_project = listed.clone().find(|path| project_path(given).is_ok_and(|given| given == *path));
    let from_here = || {
        let real = fs_err::canonicalize(given).ok()?;
        listed.clone().find(|path| fs_err::canonicalize(project.root.join(path)).is_ok_and(|path| path == real))
    };
    if let Some(path) = from_project.or_else(from_here) {
        return Ok(path);
    }
    let help = match nearest(given, listed) {
        Some(path) => format!("did you mean `{path}`?"),
        None => "name a source that a section's `src` lists".to_owned(),
    };
    Err(Diagnostic::new(format!("the project compiles no `{given}`")).help(help).input())
}

/// The objects of the sources that the options name, or else a whole build.
pub(super) fn goal(project: &Project, options: &Options) -> Result<Goal> {
    if options.sections.is_empty() && options.sources.is_empty() {
        return Ok(Goal::Folders);
    }
    let mut chosen = Vec::new();
    for name in &options.sections {
        chosen.extend_from_slice(section_sources(project, name)?);
    }
    for given in &options.sources {
        chosen.push(source(project, given)?.to_owned());
    }
    Ok(Goal::Objects(chosen))
}
