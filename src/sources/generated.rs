//! Runs a project's `generate` commands as cached steps, and puts their outputs where the project names them.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::config::{Generator, Project, ProjectKind};
use crate::error::{Diagnostic, Result};
use crate::event::{Event, Events, Label};
use crate::process::Processes;
use crate::run::{Action, Cost, Mount, Mounts, Portability, Runner, Step};
use crate::toolchain::{Access, Need, Role, ToolchainStore};
use crate::util::real_path;
use crate::written::{Owner, Written};

/// The names that stand for the Python which cukiln fetches.
const PYTHON: [&str; 2] = ["python", "python3"];
/// So that a script gives the same each time, and writes nothing into the toolchain.
const ENVIRONMENT: [(&str, &str); 3] = [("PYTHONHASHSEED", "0"), ("PYTHONDONTWRITEBYTECODE", "1"), ("PYTHONUTF8", "1")];

/// The action of a command, still without its files.
async fn action(project: &Project, generator: &Generator, store: &ToolchainStore) -> Result<Action> {
    let mut mounts = Mounts::of_project(&project.root);
    let mut command = generator.command.clone();
    if PYTHON.contains(&&*command[0]) {
        let tree = store.install(&Need::Python).await?;
        let mount = Mount { path: tree.path, pin: tree.pin.map(|pin| pin.identity()), short_name: None };
        mounts.tools.insert(Role::Python.name().to_owned(), mount);
        command[0] = Role::Python.mounted("bin/python3");
    } else {
        let found = which::which(&command[0]).ok().filter(|_| command[0].starts_with('/') || !command[0].contains('/'));
        let Some(program) = found else {
            let help =
                "name a program on PATH; run a script of the project by its interpreter, as in `[\"sh\", \"make.sh\"]`";
            return Err(Diagnostic::new(format!("there is no program `{}` to generate files", command[0]))
                .help(help)
                .input());
        };
        command[0] = program.display().to_string();
    }
    let outputs: Vec<_> = generator.outputs.iter().map(String::as_str).collect();
    let mut action = Action::new(&Arc::new(mounts), command, &outputs);
    action.env.extend(ENVIRONMENT.map(|(name, value)| (name.to_owned(), value.to_owned())));
    Ok(action)
}

/// Writes all outputs of a command into the project, or none if that would replace or leave the project's own files.
fn place(project: &Project, outputs: &[(&str, &[u8])]) -> Result<()> {
    let mut written = Written::read(&project.root);
    let root = real_path(&project.root)?;
    for (path, _) in outputs.iter().filter(|(path, content)| !written.holds(path, content)) {
        let file = project.root.join(path);
        let folder = real_path(file.parent().unwrap_or(&file))?;
        if !folder.starts_with(&root) {
            let message = format!("a link puts the output `{path}` outside the project, in `{}`", folder.display());
            return Err(Diagnostic::new(message).help("name a path in the project's own folders in `outputs`").input());
        }
    }
    let (message, help) = match written.write(outputs)? {
        None => return Ok(()),
        Some((path, Owner::Editor)) => (
            format!("`{path}` was changed since it was generated, so cukiln does not replace it"),
            "carry the change into the command's inputs, and delete the file",
        ),
        Some((path, _)) => (
            format!("`{path}` is an output of `generate`, but cukiln did not write the file that is there"),
            "move it away or delete it, or give the output another name",
        ),
    };
    Err(Diagnostic::new(message).help(help).input())
}

async fn run_one(project: &Project, generator: &Generator, store: &ToolchainStore, runner: &Arc<Runner>) -> Result<()> {
    let subject = generator.outputs[0].clone();
    let mut step = Step {
        description: format!("{subject}, by `{}`", generator.command.join(" ")),
        label: Label { kind: "generate", group: project.general.name.clone(), subject },
        cost: Cost::SMALL,
        // The project's command may use whatever the machine has.
        portability: Portability::Nothing,
        action: action(project, generator, store).await?,
    };
    for path in &generator.inputs {
        step = step.with_input(path, runner.cache.put_file(&project.root.join(path))?);
    }
    // A step's folder has only the folders of its inputs.
    for folder in generator.outputs.iter().filter_map(|path| path.rsplit_once('/')).map(|(folder, _)| folder) {
        step = step.with_input(&format!("{folder}/.cukiln.folder"), "");
    }
    let help = "the command sees only its `inputs`, and must write each of its `outputs`";
    let output = runner.run_now(step).await.map_err(|error| error.map(|found| found.help(help)))?;
    let mut contents = Vec::new();
    for path in &generator.outputs {
        contents.push((path.as_str(), runner.cache.bytes(output.file(path)?)?));
    }
    place(project, &Vec::from_iter(contents.iter().map(|(path, content)| (*path, &content[..]))))
}

/// Removes what no command makes any more. A former output that the user has made their own stays.
fn remove_former_outputs(project: &Project, leftovers: &BTreeSet<String>, events: &Events) -> Result<()> {
    let mut written = Written::read(&project.root);
    let outputs = project.generated_files();
    let former: Vec<_> = written.generated().filter(|path| !outputs.contains(path.as_str())).cloned().collect();
    for path in former {
        if leftovers.contains(&path) {
            written.remove(&path)?;
            events(Event::Note(format!("removed `{path}`, which no `generate` command makes any more")));
            continue;
        }
        if written.owner(&path) != Owner::Nobody {
            let message = format!("no `generate` command makes `{path}` any more, so it now counts as your own file");
            let help = "it was edited, committed or named in `src`; delete it if it is not to be compiled or shipped";
            events(Event::Warning(Diagnostic::new(message).help(help)));
        }
        written.release(&path)?;
    }
    Ok(())
}

/// Brings every generated file up to date. It comes before a build is planned, since that reads them for their includes.
pub(crate) async fn update(
    project: &Project,
    access: Access,
    runner: &Arc<Runner>,
    processes: &Arc<Processes>,
) -> Result<()> {
    let ProjectKind::Package(package) = &project.kind else { return Ok(()) };
    remove_former_outputs(project, &package.leftovers, &runner.events)?;
    if package.generators.is_empty() {
        return Ok(());
    }
    let store = ToolchainStore::open(&project.root, access, processes.clone(), runner.events.clone())?;
    for generator in &package.generators {
        run_one(project, generator, &store, runner).await?;
    }
    store.save()
}

/// Whether `cukiln.lock` must pin the Python that cukiln runs.
pub(crate) fn needs_python(project: &Project) -> bool {
    let mut generators = project.generators().iter();
    generators.any(|generator| PYTHON.contains(&&*generator.command[0]))
}
