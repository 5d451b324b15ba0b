//! `cukiln init`: a small project that builds as it is, and the workflow that releases one.

use std::path::{Path, PathBuf};

use serde_json::json;
use toml_edit::DocumentMut;

use super::{Context, args};
use crate::config::{BUILD_TOML, PYPROJECT, Project, check_name};
use crate::convert::{ConvertOptions, Converted};
use crate::error::{Diagnostic, Result};
use crate::event::Event;
use crate::listing;
use crate::package::builder::{Builder, HOOKS, fill_build_system};
use crate::util::{is_taken, join, real_path, write_atomic};

const KERNEL: &str = include_str!("template/scale.cu.in");
const GITIGNORE: (&str, &str) = (".gitignore", "/build\n/dist\n/dist-index\n/compile_commands.json\n__pycache__\n");

/// The paths and texts of a Hub kernel on torch's stable ABI.
const HUB_KERNEL: [(&str, &str); 7] = [
    (BUILD_TOML, include_str!("template/build.toml.in")),
    ("cukiln.toml", include_str!("template/cukiln.toml.in")),
    ("kernels/scale.cu", KERNEL),
    ("torch-ext/torch_binding.cpp", include_str!("template/torch_binding.cpp.in")),
    ("torch-ext/@python_name@/__init__.py", include_str!("template/__init__.py.in")),
    ("tests/test_scale.py", include_str!("template/test_scale.py.in")),
    GITIGNORE,
];

/// Those of a package with a pybind11 extension, beside its `pyproject.toml`.
const PYBIND11_PACKAGE: [(&str, &str); 5] = [
    ("csrc/scale.cu", KERNEL),
    ("csrc/binding.cpp", include_str!("template/pybind11/binding.cpp.in")),
    ("src/@python_name@/__init__.py", include_str!("template/pybind11/__init__.py.in")),
    ("tests/test_scale.py", include_str!("template/pybind11/test_scale.py.in")),
    GITIGNORE,
];

const WORKFLOW: &str = ".github/workflows/wheels.yml";

/// A file to write.
struct NewFile {
    path: PathBuf,
    text: String,
}

/// `My_Kernel` gives `my-kernel`.
fn name_from_folder(folder: &Path) -> String {
    let name = folder.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    join(words, "-")
}

fn project_files(folder: &Path, name: &str, template: &[(&str, &str)]) -> Vec<NewFile> {
    let fill = |text: &str| text.replace("@name@", name).replace("@python_name@", &name.replace('-', "_"));
    let files = template.iter().map(|(path, text)| NewFile { path: folder.join(fill(path)), text: fill(text) });
    files.filter(|file| !(file.path.ends_with(GITIGNORE.0) && is_taken(&file.path))).collect()
}

/// A package that pip builds with the cukiln of `builder`, or else with the one on `PATH`.
fn pybind11_files(folder: &Path, name: &str, builder: Option<&Builder>) -> Vec<NewFile> {
    let mut pyproject: DocumentMut =
        include_str!("template/pybind11/pyproject.toml.in").parse().expect("the template is valid TOML");
    fill_build_system(&mut pyproject["build-system"], builder);
    let pyproject = pyproject.to_string();
    let mut template = vec![(PYPROJECT, pyproject.as_str())];
    template.extend(PYBIND11_PACKAGE);
    template.extend(builder.is_none().then_some(HOOKS));
    project_files(folder, name, &template)
}

/// The top of the repository that a folder lies in, or will lie in once it is made.
fn repository_top(folder: &Path) -> Result<PathBuf> {
    let folder = real_path(folder)?;
    Ok(listing::repository_top(&folder).unwrap_or(&folder).to_owned())
}

/// What the workflow's jobs give to `pip install`. They have no file of this machine but the repository's.
fn builder_in_workflow(arguments: &args::Init) -> Result<String> {
    let Some(builder) = arguments.builder.parse()? else { return Ok("${{ vars.CUKILN_BUILDER }}".to_owned()) };
    let Some(file) = builder.file() else { return Ok(serde_json::to_string(&builder.requirement())?) };
    let own = file.strip_prefix(repository_top(arguments.folder())?).ok().and_then(Path::to_str);
    match own.filter(|path| !path.contains("${{")) {
        Some(path) => Ok(serde_json::to_string(&format!("./{path}"))?),
        None => Err(Diagnostic::new(format!("the workflow's jobs cannot read `{}`", file.display()))
            .help("put the wheel into the repository, or give a URL")
            .input()),
    }
}

/// A wrapped project has no bundle, and its own build gives the version.
fn workflow_file(arguments: &args::Init, is_wrapped: bool) -> Result<NewFile> {
    let (packing, version) = if is_wrapped {
        (include_str!("template/pack_wrapped.yml.in"), "The project's own build gives the wheels' version.")
    } else {
        (include_str!("template/pack_declared.yml.in"), "The tag v1.2.0 gives wheels of version 1.2.0.")
    };
    let jobs = include_str!("template/wheels.yml.in").replace("@version@", version) + packing;
    let text = jobs.replace("@builder@", &builder_in_workflow(arguments)?);
    Ok(NewFile { path: arguments.folder().join(WORKFLOW), text })
}

/// Writes all files, or none if one exists. `help` is the way out of that.
fn write_new(files: &[NewFile], help: &str) -> Result<()> {
    if let Some(file) = files.iter().find(|file| is_taken(&file.path)) {
        return Err(Diagnostic::new(format!("`{}` exists already", file.path.display())).help(help).input());
    }
    for file in files {
        write_atomic(&file.path, &file.text)?;
    }
    Ok(())
}

/// Says what the workflow still needs. GitHub looks for it only at the top of a repository.
fn workflow_notes(arguments: &args::Init, context: &Context) -> Result<()> {
    if arguments.builder.parse()?.is_none() {
        let note =
            "set the repository's variable CUKILN_BUILDER to the URL of a wheel of cukiln, or of its git repository";
        (context.events)(Event::Note(note.to_owned()));
    }
    let folder = fs_err::canonicalize(arguments.folder())?;
    let top = &repository_top(&folder)?;
    if *top != folder {
        (context.events)(Event::Note(format!(
            "GitHub runs the workflow only as `{}`; move it there, and set its PROJECT to `{}`",
            top.join(WORKFLOW).display(),
            folder.strip_prefix(top).unwrap_or(&folder).display()
        )));
    }
    Ok(())
}

fn report(name: &str, files: &[NewFile], text: String, context: &Context) -> Result<()> {
    let paths: Vec<_> = files.iter().map(|file| file.path.to_string_lossy()).collect();
    context.report(&json!({"name": name, "files": paths}), || text)
}

fn add_workflow(arguments: &args::Init, context: &Context) -> Result<()> {
    let project = Project::load(arguments.folder(), None)?;
    let name = project.general.name;
    if arguments.name.as_ref().is_some_and(|given| *given != name) {
        let message = format!("the project in `{}` is already named `{name}`", arguments.folder().display());
        return Err(Diagnostic::new(message).help("leave out `--name`").input());
    }
    let files = [workflow_file(arguments, project.kind.is_wrapped())?];
    write_new(&files, "delete it to get a new one")?;
    workflow_notes(arguments, context)?;
    let text =
        format!("Wrote `{}`. Commit it with the cukiln.lock that `cukiln lock` writes.\n", files[0].path.display());
    report(&name, &files, text, context)
}

fn make_project(arguments: &args::Init, context: &Context) -> Result<()> {
    let folder = std::path::absolute(arguments.folder())?;
    let name = arguments.name.clone().unwrap_or_else(|| name_from_folder(&folder));
    let name = check_name(&name).map_err(|why| Diagnostic::new(why).help("give one with `--name`").input())?;
    let builder = arguments.builder.parse()?;
    let mut files = if arguments.pybind11 {
        pybind11_files(arguments.folder(), &name, builder.as_ref())
    } else {
        project_files(arguments.folder(), &name, &HUB_KERNEL)
    };
    if arguments.workflow {
        files.push(workflow_file(arguments, false)?);
    } else if builder.is_some() && !arguments.pybind11 {
        let note = "`--builder` has no effect without `--pybind11`, `--workflow` or `--from`";
        (context.events)(Event::Note(note.to_owned()));
    }
    // A `build.toml` beside the package would be taken for the project.
    if arguments.pybind11 && is_taken(&arguments.folder().join(BUILD_TOML)) {
        let message = format!("`{}` holds a Hub kernel already", arguments.folder().display());
        return Err(Diagnostic::new(message).help("choose a new folder").input());
    }
    write_new(&files, "choose a new folder")?;

    let shown = arguments.folder().to_string_lossy();
    let quoted = shlex::try_quote(&shown).unwrap_or(shown.clone());
    let mut text = format!("Made the project `{name}`. Next:\n  cd {quoted}\n");
    text += "  cukiln plan              # what would ship\n";
    text += "  cukiln build             # every variant\n";
    text += "  cukiln test              # each variant beside its own torch, a download of several GB\n";
    text += "  cukiln build --editable  # only this machine's, ready to import\n";
    if arguments.workflow {
        text += "  cukiln lock              # the workflow needs cukiln.lock committed\n";
        workflow_notes(arguments, context)?;
    }
    report(&name, &files, text, context)
}

fn converted_text(converted: &Converted, is_update: bool) -> String {
    let mut text = format!("Wrote `{}` for {}.\n", converted.files.join("` and `"), converted.extensions.join(", "));
    if is_update && converted.changed.is_empty() {
        text = "The tables are up to date.\n".to_owned();
    }
    let (harmful, harmless) = converted.left_out.split_at(converted.harmful);
    let lists =
        [("Changed", &converted.changed[..]), ("Differences to look into", harmful), ("Other differences", harmless)];
    for (title, lines) in lists.into_iter().filter(|(_, lines)| !lines.is_empty()) {
        text += &format!("\n{title}:\n");
        text.extend(lines.iter().map(|line| format!("  - {line}\n")));
    }
    text + "\nNext:\n  cukiln plan    # what would ship\n  cukiln wheel   # a wheel for each variant\n"
}

async fn convert(arguments: &args::Init, from: &Path, context: &Context) -> Result<()> {
    let builder = arguments.builder.parse()?;
    let options = ConvertOptions {
        from: from.to_owned(),
        folder: arguments.folder().to_owned(),
        name: arguments.name.clone(),
        arch: arguments.arch.clone(),
        python: arguments.python.clone(),
        backend: arguments.backend || builder.is_some(),
        builder,
        update: arguments.update,
        strict: arguments.strict,
    };
    let converted = crate::convert::convert(&options, &context.processes, &context.events).await?;
    context.report(&converted, || converted_text(&converted, options.update))
}

pub(super) async fn run(arguments: args::Init, context: &Context) -> Result<()> {
    if let Some(from) = &arguments.from {
        return convert(&arguments, from, context).await;
    }
    let is_project =
        || arguments.folder().join(BUILD_TOML).is_file() || Project::load(arguments.folder(), None).is_ok();
    if arguments.workflow && !arguments.pybind11 && is_project() {
        add_workflow(&arguments, context)
    } else {
        make_project(&arguments, context)
    }
}
