//! Finds a project's files, and joins what they say.

use std::path::Path;
use std::sync::Arc;

use toml::de::{DeTable, DeValue};

use super::reader::{Table, read_document};
use super::tool::{self, VersionSource};
use super::wrap::{self, PYPROJECT, SETUP_PY, Wrap};
use super::{
    BuiltInSet, Contents, FrameworkTable, General, OwnBuild, Project, ProjectKind, Section, Settings, VariantSpec,
    build_toml, link, load_set, settings,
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

/// The folder of a project, given that folder or the file that makes it a project.
fn project_folder(given: &Path) -> &Path {
    let is_file =
        (given.ends_with(BUILD_TOML) || given.ends_with(PYPROJECT) || given.ends_with(SETUP_PY)) && given.is_file();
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
///
/// `folder` holds the project's settings and its lock. A built-in set is also given back, as that lock has it.
fn load_variants(
    set: Option<&str>,
    settings: &Settings,
    folder: &Path,
) -> Result<(Vec<VariantSpec>, Option<BuiltInSet>)> {
    let (name, base, span) = match (set, &settings.variants) {
        (Some(name), _) => (name, Path::new("."), None),
        (None, Some((name, span))) => (&**name, folder, Some(span)),
        (None, None) if settings.variant.is_empty() => ("default", folder, None),
        (None, None) => return Ok((settings.variant.clone(), None)),
    };
    match BuiltInSet::named(name).map(|set| set.locked_in(folder)) {
        Some(set) => Ok((set.variants()?, Some(set))),
        None => Ok((load_set(name, base, span)?, None)),
    }
}

fn no_project(folder: &Path) -> Error {
    let message = format!(
        "there is no build.toml in `{}`, no {SETUP_PY}, and no `[tool.cukiln]` or `[build-system]` in a {PYPROJECT}",
        folder.display()
    );
    let whole = fs_err::canonicalize(folder).unwrap_or_default();
    let has_project = |above: &&Path| {
        above.join(BUILD_TOML).is_file()
            || is_wrapped(above, None).unwrap_or(false)
            || read_pyproject(above).is_ok_and(|file| file.is_some())
    };
    let help = match whole.ancestors().skip(1).find(has_project) {
        Some(above) => {
            format!("there is a project in `{}`; run the command there, or name that folder", above.display())
        }
        None => "name a kernel project's folder, or make one with `cukiln init DIR`".to_owned(),
    };
    Diagnostic::new(message).help(help).input()
}

/// Whether a file has a value at a path of keys, as far as it can be read.
fn has_key(file: &SourceFile, keys: &[&str]) -> bool {
    let (top, _) = DeTable::parse_recoverable(&file.text);
    keys.split_last()
        .is_some_and(|(last, above)| table_at(top.get_ref(), above).is_some_and(|it| it.contains_key(*last)))
}

/// Whether a folder without a `build.toml` has a build of its own, and declares none of its sources to cukiln.
fn is_wrapped(folder: &Path, own: Option<&SourceFile>) -> Result<bool> {
    let has_own_build = folder.join(SETUP_PY).is_file() || own.is_some_and(|own| has_key(own, &["wrap"]));
    if !is_taken(&folder.join(PYPROJECT)) {
        return Ok(has_own_build);
    }
    let file = read_text(&folder.join(PYPROJECT))?;
    let (top, _) = DeTable::parse_recoverable(&file.text);
    let system = table_at(top.get_ref(), &["build-system"]);
    let backend = system.and_then(|system| system.get("build-backend")?.get_ref().as_str());
    let is_declared = ["extension", "packages"].iter().any(|key| has_key(&file, &["tool", "cukiln", key]));
    let has_own_build = has_own_build || system.is_some() || has_key(&file, &["tool", "cukiln", "wrap"]);
    Ok(has_own_build && !is_declared && backend != Some("cukiln"))
}

/// The settings of a wrapped project, from its `[tool.cukiln]` and from the file `own`.
fn read_wrapped_settings(
    root: &Path,
    pyproject: Option<&Arc<SourceFile>>,
    own: Option<&Arc<SourceFile>>,
) -> Result<Settings> {
    let mut settings = Settings::default();
    if let Some(file) = pyproject {
        settings = read_document(file, |top| settings::read(&tool::table(top), root, None))?;
    }
    if let Some(own) = own {
        settings.join(read_document(own, |top| settings::read(top, root, None))?);
    }
    if let (Some(pyproject), Some(own)) = (pyproject, own) {
        check_repeats(pyproject, own)?;
    }
    Ok(settings)
}

/// The `[wrap]` of a project of any kind, which need not be valid otherwise.
pub(crate) fn read_wrap(root: &Path) -> Result<Wrap> {
    let only_wrap = |table: &Table| {
        table.all();
        table.get("wrap").map(|value| wrap::read(&value.table(), root))
    };
    let mut found = None;
    if let Some(file) = read_pyproject(root)? {
        found = read_document(&file, |top| only_wrap(&tool::table(top)))?;
    }
    if is_taken(&root.join(CUKILN_TOML)) {
        found = read_document(&read_text(&root.join(CUKILN_TOML))?, only_wrap)?.or(found);
    }
    Ok(found.unwrap_or_default())
}

impl Project {
    /// Reads the project in `folder`. `set` names a variant set that replaces the project's own.
    pub fn load(folder: &Path, set: Option<&str>) -> Result<Self> {
        Self::load_with_config(folder, set, None)
    }

    /// Like [`Self::load`]. `config` names a file that stands in for the `cukiln.toml` of a wrapped project.
    pub(crate) fn load_with_config(folder: &Path, set: Option<&str>, config: Option<&Path>) -> Result<Self> {
        let folder = project_folder(folder);
        let pyproject = read_pyproject(folder)?;
        let own_path = config.map_or(folder.join(CUKILN_TOML), Path::to_owned);
        let own = (config.is_some() || is_taken(&own_path)).then(|| read_text(&own_path)).transpose();
        if !folder.join(BUILD_TOML).is_file() {
            if is_wrapped(folder, own.as_ref().ok().and_then(Option::as_deref))? {
                return Self::wrapped(folder, set, pyproject.as_ref(), own?.as_ref(), &own_path);
            }
            if pyproject.is_none() {
                // A `[wrap]` table may stand in a file that cannot be read.
                return Err(own.err().unwrap_or_else(|| no_project(folder)));
            }
        }
        if config.is_some() {
            let message = "`--config` is for a wrapped project, and this one is declared to cukiln";
            return Err(Diagnostic::new(message).help(format!("put the settings into its {CUKILN_TOML}")).input());
        }
        Self::declared(folder, set, pyproject, own)
    }

    fn wrapped(
        folder: &Path,
        set: Option<&str>,
        pyproject: Option<&Arc<SourceFile>>,
        own: Option<&Arc<SourceFile>>,
        own_path: &Path,
    ) -> Result<Self> {
        let root = fs_err::canonicalize(folder)?;
        let lock_folder = fs_err::canonicalize(project_folder(own_path.parent().unwrap_or(folder)))?;
        let settings = read_wrapped_settings(&root, pyproject, own)?;
        let (variants, built_in) = load_variants(set, &settings, &lock_folder)?;
        settings::check_for_wrapped(&settings, &variants)?;
        let build = OwnBuild::read(&root, settings.wrap.clone().unwrap_or_default())?;
        // The plan names each of the project's own variants for the CPU as not built, and none of a set's.
        let lists_cpu = set.is_none() && settings.variant.iter().any(|spec| spec.cuda.is_none());
        let backends = if lists_cpu { vec!["cpu", "cuda"] } else { vec!["cuda"] };
        Ok(Self {
            root,
            general: General { name: build.name.clone(), backends, ..General::default() },
            framework: FrameworkTable::default(),
            sections: vec![build.section()],
            settings,
            variants,
            set: built_in,
            kind: ProjectKind::Wrapped(build),
            lock_folder,
            contents: Contents::default(),
            version_source: None,
            config_files: Vec::new(),
            options_files: Vec::new(),
        })
    }

    /// Reads a project that has a `build.toml` or `[tool.cukiln]`. `own` is its `cukiln.toml`.
    fn declared(
        folder: &Path,
        set: Option<&str>,
        pyproject: Option<Arc<SourceFile>>,
        own: Result<Option<Arc<SourceFile>>>,
    ) -> Result<Self> {
        let is_for_hub = folder.join(BUILD_TOML).is_file();
        let root = fs_err::canonicalize(folder)?;

        // All files are read before any may fail, so that one run shows all mistakes.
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
        if let Some(wrap) = settings.wrap.as_ref().filter(|_| is_for_hub) {
            let mistake = Diagnostic::new("`[wrap]` has no effect on a project with a build.toml").at(&wrap.span, "");
            return Err(mistake.help("remove it").input());
        }

        let present = [(BUILD_TOML, is_for_hub), (PYPROJECT, pyproject.is_some()), (CUKILN_TOML, own_file.is_some())];
        let (variants, set) = load_variants(set, &settings, &root)?;
        let mut project = Self {
            variants,
            set,
            lock_folder: root.clone(),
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
