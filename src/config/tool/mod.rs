//! `[tool.cukiln]` in `pyproject.toml`: an ordinary Python project, and the keys of `cukiln.toml`.

mod extension;
mod globs;
mod packages;

use std::collections::BTreeSet;
use std::path::Path;

pub(crate) use extension::{Bindings, Extension, Load};
pub(super) use globs::Globs;

use super::edition::BACKENDS;
use super::reader::{Table, Value};
use super::settings::{self, Settings};
use super::{Contents, FrameworkKind, FrameworkTable, General, Project, Section, project_path};
use crate::error::Diagnostic;
use crate::written::{Owner, Written};

/// What an ordinary Python project has beside its sections.
#[derive(Clone, Debug)]
pub(crate) struct PackageProject {
    /// In the order of their names.
    pub extensions: Vec<Extension>,
    /// The paths of its top-level packages and modules.
    pub packages: Vec<String>,
    /// The files that a command once made and none makes now. A build removes them.
    pub leftovers: BTreeSet<String>,
    pub generators: Vec<Generator>,
}

/// A command that makes some of the project's files from others.
#[derive(Clone, Debug, serde::Serialize)]
pub(crate) struct Generator {
    pub command: Vec<String>,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
}

/// Where a `dynamic` version comes from.
#[derive(Clone, Debug)]
pub(crate) enum VersionSource {
    /// By its path in the project.
    File(String),
    GitTags,
}

/// What the tables give.
pub(super) struct Tables {
    pub general: General,
    pub framework: FrameworkTable,
    pub sections: Vec<Section>,
    pub settings: Settings,
    pub package: PackageProject,
    pub contents: Contents,
}

impl Project {
    /// The names by which Python imports the top-level packages and modules, the extensions' too.
    pub(crate) fn top_level_names(&self) -> BTreeSet<String> {
        if self.kind.is_hub() {
            return BTreeSet::from([self.general.python_name()]);
        }
        let paths = self.contents.files.keys().filter(|path| path.ends_with(".py")).map(String::as_str);
        let modules = self.extensions().iter().map(|extension| extension.module.as_str());
        paths.chain(modules).filter_map(|name| name.split(['/', '.']).next()).map(String::from).collect()
    }
}

/// `[tool.cukiln]`. The rest of the file is other tools'.
pub(super) fn table<'a>(top: &Table<'a>) -> Table<'a> {
    let tools = top.table("tool");
    top.all();
    tools.all();
    tools.table("cukiln")
}

pub(super) fn version_source(tool: &Table, root: &Path) -> Option<VersionSource> {
    let value = tool.get("version")?;
    let table = value.table();
    let from_git = table.get("git").and_then(|value| value.boolean());
    match table.get("file") {
        Some(file) if from_git != Some(true) => super::build_toml::source(&file, root, true).map(VersionSource::File),
        None if from_git == Some(true) => Some(VersionSource::GitTags),
        _ => value
            .reject(Diagnostic::new("the version needs one source").help("write `file = \"PATH\"` or `git = true`")),
    }
}

fn outputs(table: &Table, taken: &mut BTreeSet<String>) -> Vec<String> {
    let mut outputs = Vec::new();
    for item in table.require("outputs", "[\"csrc/generated.cu\"]").map(|list| list.items()).unwrap_or_default() {
        let Some(path) = item.convert(project_path) else { continue };
        if path.contains('*') || path.starts_with('.') {
            let help = "planning runs no command, so list each file";
            item.report(Diagnostic::new("an output is one file that is not hidden").help(help));
        } else if !taken.insert(path.clone()) {
            item.report(Diagnostic::new(format!("`{path}` is already an output")).help("give it another name"));
        }
        outputs.push(path);
    }
    outputs
}

/// The former outputs that are as cukiln wrote them, and that the user has not committed.
fn leftovers(globs: &Globs, outputs: &BTreeSet<String>) -> BTreeSet<String> {
    let written = Written::read(globs.root);
    let former = written.generated().filter(|path| !outputs.contains(*path));
    // In doubt, a file stays.
    let is_wanted = |path: &str| {
        globs.listing.git.is_tracked(Path::new(path)).unwrap_or(true) || globs.contents.included.contains(path)
    };
    former.filter(|path| written.owner(path) == Owner::Cukiln && !is_wanted(path)).cloned().collect()
}

/// A command may read the outputs of those before it. Every section may have any of them.
fn generators(tool: &Table, globs: &mut Globs) -> Vec<Generator> {
    let items = tool.items("generate");
    let tables: Vec<_> = items.iter().map(Value::table).collect();
    let mut not_yet_made = BTreeSet::new();
    let all_outputs: Vec<_> = tables.iter().map(|table| outputs(table, &mut not_yet_made)).collect();
    globs.leftovers = leftovers(globs, &not_yet_made);
    let mut generators = Vec::new();
    for (table, outputs) in tables.iter().zip(all_outputs) {
        let command = super::values::flags(table.require("command", "[\"python\", \"generate.py\"]"));
        let listed = table.require("inputs", "[\"generate.py\"]").map(|list| list.items()).unwrap_or_default();
        let is_early = |item: &&Value| {
            item.text().and_then(|text| project_path(&text).ok()).is_some_and(|path| not_yet_made.contains(&path))
        };
        for item in listed.iter().filter(is_early) {
            let mistake = Diagnostic::new("this input is an output of its own command, or of a later one");
            item.report(mistake.help("the commands run in the order of their tables"));
        }
        // An earlier build may have left them where a glob looks.
        let mut inputs = globs.expand(&listed, &[]);
        inputs.retain(|path| !not_yet_made.contains(path));
        if command.is_empty() || outputs.is_empty() {
            table.report(Diagnostic::new("a `generate` table needs a command and an output").at(&table.span(), ""));
        }
        for path in &outputs {
            not_yet_made.remove(path);
        }
        globs.generated.extend(outputs.clone());
        generators.push(Generator { command: command.into_iter().map(|word| word.text).collect(), inputs, outputs });
    }
    generators
}

/// The name in `[project]` or `[tool.cukiln.project]`, as an index spells it. Only wheels read their other keys.
fn name<'a>(top: &Table<'a>, tool: &Table<'a>) -> String {
    let (own, converted) = (top.table("project"), tool.table("project"));
    own.all();
    converted.all();
    let project = if own.get("name").is_none() && converted.get("name").is_some() { converted } else { own };
    let normalised = |text: &str| match text.parse::<pep508_rs::PackageName>() {
        Ok(name) if !text.is_empty() => Ok(name.to_string()),
        _ => Err(format!("`{text}` is not a package name; use letters, digits and dashes")),
    };
    project.require("name", "\"my-package\"").and_then(|value| value.convert(normalised)).unwrap_or_default()
}

/// Unless they are listed: those of its sections, and CUDA if an extension has device code of its own.
fn backends(tool: &Table, sections: &[Section]) -> Vec<&'static str> {
    let listed: Vec<_> = tool.items("backends").iter().filter_map(|item| item.choice("backend", BACKENDS)).collect();
    if !listed.is_empty() {
        return listed;
    }
    let of_section = |section: &Section| section.backend.or(section.cuda_sources().next().map(|_| "cuda"));
    let found: BTreeSet<_> = sections.iter().filter_map(of_section).collect();
    if found.is_empty() { vec!["cpu"] } else { found.into_iter().collect() }
}

/// Reads an ordinary Python project. `elsewhere` is what `cukiln.toml` says of the link.
pub(super) fn read<'a>(
    top: &Table<'a>,
    tool: &Table<'a>,
    root: &Path,
    elsewhere: Option<&super::LinkSettings>,
) -> Tables {
    let name = name(top, tool);
    let mut globs = Globs::new(root, &tool.items("include"));
    let generators = generators(tool, &mut globs);
    let mut settings = settings::read_without_sections(tool, root);

    let mut sections = Vec::new();
    for (name, _, value) in tool.table("kernel").all() {
        let table = value.table();
        let section = extension::kernel(&table, name, &mut globs);
        settings.kernel.insert(name.to_owned(), settings::section_settings(&table, Some(&section)));
        sections.push(section);
    }
    let extensions = extension::read_all(tool, &mut sections, elsewhere.unwrap_or(&settings.link), &mut globs);
    let packages = packages::list(tool, &name.replace('-', "_"), root);
    packages::add_files(tool, &packages, &sections, &extensions, &mut globs);

    let mut framework = FrameworkTable::default();
    if let Some(first) = extensions.first() {
        if first.bindings == Bindings::TvmFfi {
            framework.kind = FrameworkKind::TvmFfi;
        }
        framework.stable_abi.extend(BACKENDS.iter().filter_map(|backend| Some((*backend, first.stable_abi?))));
    }
    let general = General { name, backends: backends(tool, &sections), ..General::default() };
    let package = PackageProject { extensions, packages, leftovers: globs.leftovers, generators };
    let mut contents = globs.contents;
    contents.ignored.retain(|path| !globs.generated.contains(path));
    contents.ignored_sources.retain(|path| !globs.generated.contains(path));
    Tables { general, framework, sections, settings, package, contents }
}
