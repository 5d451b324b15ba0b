//! `cukiln init --from`: writes `[tool.cukiln]` for a project that another tool builds.

mod comparison;
mod compile_commands;
mod contents;
mod conversion;
mod extensions;
mod flags;
mod metadata;
mod pyproject;
mod recording;
mod run;
mod script;
mod setup_py;
mod tables;
mod toml_items;
mod toolkits;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use contents::GENERATED;
use conversion::{Conversion, Differences};
use pyproject::Pyproject;
use setup_py::{Input, Output};
use tables::Package;

use crate::capability::Targets;
use crate::config::{BUILD_TOML, CUKILN_TOML, PYPROJECT, Project, read_wrap};
use crate::engine::{Machine, Options};
use crate::error::{Diagnostic, Result};
use crate::event::{Event, Events};
use crate::package::builder::{Builder, HOOKS, may_write_hooks};
use crate::process::Processes;
use crate::util::{listed, rewrite, strings};

/// What `init --from` is asked for.
pub(crate) struct ConvertOptions {
    /// A `setup.py` or a `compile_commands.json`.
    pub from: PathBuf,
    /// The project's folder.
    pub folder: PathBuf,
    pub name: Option<String>,
    /// The capabilities that a script is asked for.
    pub arch: Option<Targets>,
    /// The environment to run it in, in place of one that cukiln makes.
    pub python: Option<PathBuf>,
    /// Whether cukiln also becomes the project's build backend.
    pub backend: bool,
    pub builder: Option<Builder>,
    /// Whether tables that are there are replaced.
    pub update: bool,
    /// Whether to fail, and write nothing, if an update would change them, or if a first conversion loses something.
    pub strict: bool,
}

/// What was written.
#[derive(serde::Serialize)]
pub(crate) struct Converted {
    pub name: String,
    pub files: Vec<String>,
    pub extensions: Vec<String>,
    /// Where a build by the tables differs from the other tool's, the harmful differences first.
    pub left_out: Vec<String>,
    /// How many of them are harmful.
    pub harmful: usize,
    /// The keys that an update has changed.
    pub changed: Vec<String>,
}

fn from_compile_commands(root: &Path, from: &Path, name: Option<&str>, before: &Pyproject) -> Result<Output> {
    let mut conversion =
        Conversion { root: root.to_owned(), extensions: Vec::new(), differences: Differences::default() };
    compile_commands::read(&mut conversion, from)?;
    let Conversion { extensions, mut differences, .. } = conversion;
    let declared = before.document.get("project").and_then(|project| project.get("name")?.as_str());
    let name = declared.or(name).map_or(root.file_name().unwrap_or_default().to_string_lossy(), Into::into);
    let mut package = Package::default();
    package.metadata["name"] = toml_edit::value(&*name);
    let by_name = name.to_lowercase().replace(['-', '.'], "_");
    package
        .shipping
        .packages
        .extend([format!("src/{by_name}"), by_name].into_iter().find(|path| root.join(path).is_dir()));
    if package.shipping.packages.is_empty() {
        differences.harmful("no Python package was found; name those that ship in `packages`".to_owned());
    }
    Ok(Output {
        pyproject: before.with(&package, &extensions),
        extensions,
        differences,
        requires: Vec::new(),
        generated: BTreeMap::new(),
    })
}

/// Under `--strict`, fails for the keys that an update would change, or else for a first conversion's harmful differences.
fn check_strictly(options: &ConvertOptions, changed: &[String], differences: &Differences) -> Result<()> {
    let (found, message, help) = if options.update {
        (
            changed,
            "the tables are not what a conversion gives now, in these keys and files",
            "run it without `--strict`, and review the change",
        )
    } else {
        (
            &differences.harmful[..],
            "nothing was written, since the tables would differ from the script",
            "run it without `--strict`",
        )
    };
    if !options.strict || found.is_empty() {
        return Ok(());
    }
    Err(Diagnostic::new(message).detail(listed(found.to_vec())).help(help).input())
}

/// Reads a `setup.py` or a `compile_commands.json`, and adds its tables to the project's `pyproject.toml`.
pub(crate) async fn convert(
    options: &ConvertOptions,
    processes: &Arc<Processes>,
    events: &Events,
) -> Result<Converted> {
    let help = "run this in the project's folder, or give the file's whole path";
    let missing = |path: &Path, error| Diagnostic::new(format!("cannot find `{}`: {error}", path.display())).help(help);
    let existing = |path: &Path| path.canonicalize().map_err(|error| missing(path, error).input());
    let (root, from) = (&existing(&options.folder)?, &existing(&options.from)?);
    if root.join(BUILD_TOML).exists() {
        let error = Diagnostic::new("the project has a build.toml, which cukiln builds as it is");
        return Err(error.help("run `cukiln build`").input());
    }
    let before = &Pyproject::read(root, options.update)?;
    let hooks = (options.backend && options.builder.is_none()).then(|| options.folder.join(HOOKS.0));
    if let Some(path) = hooks.as_ref().filter(|_| !may_write_hooks(root)) {
        let help = "delete it to get a new one, or name a wheel or a git URL of cukiln with `--builder`";
        return Err(Diagnostic::new(format!("`{}` exists already", path.display())).help(help).input());
    }

    let name = options.name.as_deref();
    let Output { mut pyproject, extensions, mut differences, mut requires, generated } =
        match from.extension().and_then(|ending| ending.to_str()) {
            Some("py") => {
                let input = Input {
                    root,
                    script: from,
                    arch: options.arch.as_ref(),
                    python: options.python.as_deref(),
                    name,
                    before,
                };
                let machine = Machine::open(&Options::default(), processes, events)?;
                let output = setup_py::convert(&input, &machine).await?;
                machine.finish().await?;
                output
            }
            Some("json") if options.arch.is_none() && options.python.is_none() => {
                from_compile_commands(root, from, name, before)?
            }
            _ => {
                let error = Diagnostic::new(format!("cukiln cannot convert `{}`", from.display()));
                return Err(error
                    .help("name a setup.py, or without `--arch` and `--python` a compile_commands.json")
                    .input());
            }
        };
    let mut changed = Vec::new();
    if options.update {
        changed = pyproject.changes_from(before);
        let files = generated.iter().filter(|(file, new)| !fs_err::read(root.join(file)).is_ok_and(|old| old == **new));
        changed.extend(files.map(|(file, _)| file.clone()));
    }
    check_strictly(options, &changed, &differences)?;
    if options.update && changed.is_empty() {
        // Its comments and layout stay too.
        pyproject = before.clone();
    }
    if options.backend {
        // `[wrap]` may stand in only one of the two files.
        if !requires.is_empty() && read_wrap(root)?.span.is_some_and(|span| span.file.name.ends_with(CUKILN_TOML)) {
            let names = std::mem::take(&mut requires).join(", ");
            differences.harmless(format!(
                "to run the script again, `requires` in the `[wrap]` of {CUKILN_TOML} needs {names}"
            ));
        }
        pyproject.use_backend(options.builder.as_ref(), &extensions, &requires, &mut differences);
    } else if !before.exists {
        let note = "pip builds a folder with a pyproject.toml in isolation, so installing by the script needs `--no-build-isolation`";
        events(Event::Note(note.to_owned()));
    }
    let path = options.folder.join(PYPROJECT);
    let made = (!generated.is_empty()).then(|| options.folder.join(GENERATED));
    if let Some(folder) = made.as_ref().filter(|folder| !options.update && folder.exists()) {
        return Err(Diagnostic::new(format!("`{}` exists already", folder.display()))
            .help("move it away, or pass `--update`")
            .input());
    }
    for (file, content) in &generated {
        rewrite(&root.join(file), content)?;
    }
    if let Some(path) = &hooks {
        rewrite(path, HOOKS.1)?;
    }
    rewrite(&path, pyproject.text())?;

    let project = match Project::load(root, None) {
        Err(error) if options.strict => return Err(error),
        loaded => loaded,
    };
    for mistake in project.as_ref().err().into_iter().flat_map(|error| &error.diagnostics) {
        differences.harmful(format!("the tables do not build yet: {}", mistake.message));
    }
    Ok(Converted {
        name: project.map(|project| project.general.name).unwrap_or_default(),
        files: strings([path].iter().chain(&hooks).chain(&made).map(|path| path.display())),
        extensions: extensions.into_iter().map(|extension| extension.module).collect(),
        harmful: differences.harmful.len(),
        left_out: [differences.harmful, differences.harmless].concat(),
        changed,
    })
}
