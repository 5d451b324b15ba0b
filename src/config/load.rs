//! Finds a project's files, and joins what they say.

use std::path::Path;
use std::sync::Arc;

use toml::de::{DeTable, DeValue};

use super::reader::read_document;
use super::tool::{self, PYPROJECT, VersionSource};
use super::{
    Contents, FrameworkTable, General, Project, ProjectKind, Section, Settings, VariantSpec, build_toml, link,
    settings, variant,
};
use crate::error::{Diagnostic, Error, ErrorKind, Result, SourceFile, Span};
use crate::text_file::read_text;
use crate::util::is_taken;

pub(crate) const BUILD_TOML: &str = "build.toml";
pub(crate) const CUKILN_TOML: &str = "cukiln.toml";

/// What a project's own tables say, in either form.
struct Declaration {
    general: General,
    framework: FrameworkTable,
    sections: Vec<Section>,
    kind: ProjectKind,
    contents: Contents,
    /// Those in `[tool.cukiln]`.
    settings: Settings,
    version_source: Option<VersionSource>,
}

/// The table at a path of keys.
fn table_at<'a>(top: &'a DeTable<'a>, keys: &[&str]) -> Option<&'a DeTable<'a>> {
    keys.iter().try_fold(top, |table, key| table.get(*key)?.get_ref().as_table())
}

/// The folder of a project, given that folder or one of its two files.
fn project_folder(given: &Path) -> &Path {
    let is_file = (given.ends_with(BUILD_TOML) || given.ends_with(PYPROJECT)) && given.is_file();
    let folder = if is_file { given.parent().unwrap_or(given) } else { given };
    if folder.as_os_str().is_empty() { Path::new(".") } else { folder }
}

/// `pyproject.toml`, if it has `[tool.cukiln]`. Otherwise its mistakes in TOML matter to wheels alone.
fn read_pyproject(folder: &Path) -> Result<Option<Arc<SourceFile>>> {
    let path = folder.join(PYPROJECT);
    if !is_taken(&path) {
        return Ok(None);
    }
    let file = read_text(&path)?;
    let (top, mistakes) = DeTable::parse_recoverable(&file.text);
    let may_have_table = !mistakes.is_empty() && file.text.contains("tool.cukiln");
    let has_table = table_at(top.get_ref(), &["tool", "cukiln"]).is_some();
    drop(top);
    Ok((has_table || may_have_table).then_some(file))
}

fn read_hub_project(folder: &Path, root: &Path, pyproject: Option<&Arc<SourceFile>>) -> Result<Declaration> {
    let (general, framework, sections) =
        read_document(&read_text(&folder.join(BUILD_TOML))?, |top| build_toml::read(top, root))?;
    let mut declaration = Declaration {
        general,
        framework,
        sections,
        kind: ProjectKind::Hub,
        contents: Contents::default(),
        settings: Settings::default(),
        version_source: None,
    };
    let Some(file) = pyproject else { return Ok(declaration) };
    read_document(file, |top| {
        let tool = tool::table(top);
        if let Some(value) = tool.get("extension") {
            let help = "a project is described by build.toml or by these tables; remove one of the two";
            value.report(Diagnostic::new("the project has both a build.toml and an extension").help(help));
            tool.all();
            return;
        }
        declaration.settings = settings::read(&tool, root, Some(&declaration.sections));
        declaration.contents = tool::Globs::new(root, &tool.items("include")).contents;
        declaration.version_source = tool::version_source(&tool, root);
    })?;
    Ok(declaration)
}

fn read_package(file: &Arc<SourceFile>, root: &Path, own: Option<&Arc<SourceFile>>) -> Result<Declaration> {
    // The mistakes of cukiln.toml are reported when all of it is read.
    let read_link = |own| {
        let link = read_document(own, |top| {
            top.all();
            top.get("link").map(|value| link::read(&value.table(), root))
        });
        link.ok().flatten()
    };
    let link = own.and_then(read_link);
    read_document(file, |top| {
        let tool = tool::table(top);
        let version_source = tool::version_source(&tool, root);
        let tool::Tables { general, framework, sections, settings, package, contents } =
            tool::read(top, &tool, root, link.as_ref());
        Declaration {
            general,
            framework,
            sections,
            kind: ProjectKind::Package(package),
            contents,
            settings,
            version_source,
        }
    })
}

/// Adds a mistake for each key of `tool` that `own` has too. `path` leads to both.
fn find_repeats(file: &Arc<SourceFile>, tool: &DeTable, own: &DeTable, path: &str, mistakes: &mut Vec<Diagnostic>) {
    for (key, value) in tool {
        let name: &str = key.get_ref();
        let full = format!("{path}{name}");
        // A set and variant tables are two ways to say one thing.
        let is_matrix = full.starts_with("variant");
        let other = if is_matrix { own.get("variant").or(own.get("variants")) } else { own.get(name) };
        let Some(other) = other else { continue };
        let is_divisible = ["policy", "dependencies", "kernel"].contains(&&*full) || path == "kernel.";
        match (value.get_ref(), other.get_ref()) {
            (DeValue::Table(tool), DeValue::Table(own)) if is_divisible => {
                find_repeats(file, tool, own, &format!("{full}."), mistakes)
            }
            _ => {
                let mistake = Diagnostic::new(format!("`{full}` is set both here and in {CUKILN_TOML}"));
                mistakes
                    .push(mistake.at(&Span { file: file.clone(), range: key.span() }, "").help("keep one of the two"));
            }
        }
    }
}

fn check_repeats(pyproject: &Arc<SourceFile>, own: &SourceFile) -> Result<()> {
    let (top, _) = DeTable::parse_recoverable(&pyproject.text);
    let (own, _) = DeTable::parse_recoverable(&own.text);
    let mut mistakes = Vec::new();
    if let Some(tool) = table_at(top.get_ref(), &["tool", "cukiln"]) {
        find_repeats(pyproject, tool, own.get_ref(), "", &mut mistakes);
    }
    Error::unless_empty(ErrorKind::Input, mistakes)
}

/// The set that the caller names; else the set or the variants that the project names; else the default set.
fn load_variants(set: Option<&str>, settings: &Settings, root: &Path) -> Result<Vec<VariantSpec>> {
    if let Some(name) = set {
        variant::load_set(name, Path::new("."), None)
    } else if let Some((name, span)) = &settings.variants {
        variant::load_set(name, root, Some(span))
    } else if settings.variant.is_empty() {
        variant::load_set("default", root, None)
    } else {
        Ok(settings.variant.clone())
    }
}

fn no_project(folder: &Path) -> Error {
    let message = format!("there is no build.toml in `{}`, and no `[tool.cukiln]` in a {PYPROJECT}", folder.display());
    let help = if folder.join("setup.py").is_file() {
        "`cukiln init --from setup.py` writes those tables"
    } else {
        "name a kernel project's folder, or make one with `cukiln init DIR`"
    };
    Diagnostic::new(message).help(help).input()
}

impl Project {
    /// Reads the project in `folder`. `set` names a variant set that replaces the project's own.
    pub fn load(folder: &Path, set: Option<&str>) -> Result<Self> {
        let folder = project_folder(folder);
        let pyproject = read_pyproject(folder)?;
        let is_for_hub = folder.join(BUILD_TOML).is_file();
        if !is_for_hub && pyproject.is_none() {
            return Err(no_project(folder));
        }
        let root = fs_err::canonicalize(folder)?;

        // All files are read before any may fail, so that one run shows all mistakes.
        let own_path = folder.join(CUKILN_TOML);
        let own = is_taken(&own_path).then(|| read_text(&own_path)).transpose();
        let own_file = own.as_ref().ok().cloned().flatten();
        let declaration = match &pyproject {
            Some(file) if !is_for_hub => read_package(file, &root, own_file.as_ref()),
            _ => read_hub_project(folder, &root, pyproject.as_ref()),
        };
        let sections = declaration.as_ref().ok().map(|declaration| &declaration.sections[..]);
        let own_settings = own.and_then(|own| {
            own.map(|file| read_document(&file, |top| settings::read(top, &root, sections))).transpose()
        });
        let (declaration, own_settings) = match (declaration, own_settings) {
            (Ok(declaration), Ok(own_settings)) => (declaration, own_settings),
            (declaration, own_settings) => {
                let mistakes =
                    [declaration.err(), own_settings.err()].into_iter().flatten().flat_map(|error| error.diagnostics);
                return Err(Error::new(ErrorKind::Input, mistakes.collect()));
            }
        };
        if let (Some(pyproject), Some(own)) = (&pyproject, &own_file) {
            check_repeats(pyproject, own)?;
        }
        let Declaration { general, framework, sections, kind, contents, mut settings, version_source } = declaration;
        settings.join(own_settings.unwrap_or_default());

        let present = [(BUILD_TOML, is_for_hub), (PYPROJECT, pyproject.is_some()), (CUKILN_TOML, own_file.is_some())];
        let mut project = Self {
            variants: load_variants(set, &settings, &root)?,
            root,
            general,
            framework,
            sections,
            settings,
            kind,
            contents,
            version_source,
            config_files: present.into_iter().filter(|(_, is_present)| *is_present).map(|(name, _)| name).collect(),
            options_files: Vec::new(),
        };
        if is_for_hub {
            project.add_hub_package()?;
        }
        project.add_cuda_flags(&[], &[])?;
        Ok(project)
    }
}
