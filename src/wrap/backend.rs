//! Runs a project's build backend in its workspace, with one variant's tools and packages.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::{Deserialize, Serialize};
use tokio::task::block_in_place;

use super::tools::Tools;
use super::workspace::{Workspace, left_out_note};
use super::{packages, variables};
use crate::capability::Images;
use crate::config::{OwnBuild, Platform, VariantSpec};
use crate::engine::{Machine, Options};
use crate::error::{Diagnostic, Error, Result};
use crate::event::Event;
use crate::exec::Shims;
use crate::nvcc::KnownError;
use crate::plan::Identity;
use crate::run::{Limits, ShortPaths};
use crate::sources::SourceTree;
use crate::toolchain::{Need, Pin, Role, ToolchainStore};
use crate::util::{json, link_if_free};

/// How the error begins that a failing backend gives.
pub(crate) const BUILD_FAILS: &str = "the project's own build fails";
/// How many of the log's last lines an error shows, and how many of its lines that name an error.
const SHOWN_LINES: usize = 12;
const SHOWN_CHARS: usize = 300;
/// The link to an environment's packages. Through it, torch's headers have one path for every Python and every torch.
const SITE_LINK: &str = "site-packages";

/// The variable that holds what `CXX` would be without [`Backend::cxx_script`].
pub(super) const REAL_CXX: &str = "CUKILN_REAL_CXX";

/// What only a project's own build may print as it fails, each with the way out.
const WAYS_OUT: [(&str, &str); 3] = [
    (
        "Killed signal terminated program",
        "a compiler was killed, most likely for memory, so lower `--jobs`, and MAX_JOBS if you set it",
    ),
    ("ModuleNotFoundError", "name what it lacks in `requires` of `[wrap]`"),
    ("Unknown CUDA arch", "this torch does not know that capability, so change the variant's `capabilities`"),
];

/// What `hooks.py` is asked for.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Hook {
    Requirements,
    Wheel,
}

/// A Python module whose `Recorder` is made before the backend is loaded, and is asked what the wheel's build did.
#[derive(Serialize)]
pub(crate) struct Recorder {
    #[serde(skip)]
    pub text: &'static str,
    /// What that class is given.
    pub settings: serde_json::Value,
}

#[derive(Serialize)]
struct Call<'a> {
    hook: Hook,
    recorder: Option<&'a Recorder>,
    project: PathBuf,
    backend: &'a str,
    backend_path: &'a [String],
    config_settings: BTreeMap<&'a String, Vec<String>>,
    out: PathBuf,
    answer: PathBuf,
}

/// What a hook has given.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Answer {
    /// The variables that the project's own code read.
    pub variables: Vec<String>,
    /// What the backend requires, and the environment lacks.
    missing: Vec<String>,
    pub wheel: PathBuf,
    pub recording: serde_json::Value,
}

/// A Python with torch and the build's requirements.
pub(crate) struct BuildPython {
    pub program: PathBuf,
    /// Its `site-packages`.
    pub packages: PathBuf,
}

impl BuildPython {
    fn in_environment(prefix: &Path, identity: &Identity) -> Self {
        let version = identity.python.map(|version| version.to_string()).unwrap_or_default();
        Self { program: prefix.join("bin/python"), packages: prefix.join(format!("lib/python{version}/site-packages")) }
    }
}

/// What one run of the backend builds for.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    pub identity: &'a Identity,
    pub tools: &'a Tools,
    /// `None` leaves the capabilities to the project.
    pub images: Option<&'a Images>,
    pub recorder: Option<&'a Recorder>,
}

/// A project's own build, ready to be run any number of times.
pub(crate) struct Backend<'a> {
    pub build: &'a OwnBuild,
    pub tree: SourceTree,
    pub workspace: Workspace,
    pub store: &'a ToolchainStore,
    pub machine: &'a Machine,
    /// The server that does its calls of nvcc, if one does.
    pub server: Option<&'a Path>,
    /// A script that the build gets as its `CXX`. It is to start the compiler that [`REAL_CXX`] names.
    pub(super) cxx_script: Option<PathBuf>,
    jobs: usize,
}

/// The lines of a log that most likely say what went wrong. A compiler's error stands far above the final traceback.
fn excerpt(log: &str) -> String {
    let lines: Vec<_> = log.lines().filter(|line| !line.trim().is_empty()).collect();
    let (earlier, last) = lines.split_at(lines.len().saturating_sub(SHOWN_LINES));
    let is_error = |line: &&&str| ["error:", "error :", "fatal", "CMake Error"].iter().any(|sign| line.contains(sign));
    let errors: Vec<_> = earlier.iter().filter(is_error).take(SHOWN_LINES).collect();
    let gap = (!earlier.is_empty()).then_some(&"…");
    let shown = errors.into_iter().chain(gap).chain(last);
    crate::util::join(shown.map(|line| line.chars().take(SHOWN_CHARS).collect::<String>()), "\n")
}

/// What to do about the errors in such an excerpt, if that is known.
fn way_out(excerpt: &str) -> Option<String> {
    let own = WAYS_OUT.iter().find(|(sign, _)| excerpt.contains(sign)).map(|(_, way_out)| (*way_out).to_owned());
    own.or_else(|| KnownError::read(excerpt).map(KnownError::help_for_project))
}

/// The folders that an excerpt gives short names. The build sees the toolkit as it was laid out for it.
fn short_paths(python: &BuildPython, tools: &Tools) -> ShortPaths {
    let toolchains = tools.toolset.compilers.mounts.tools.iter().filter_map(|(name, mount)| {
        let folder = if name == Role::Cuda.name() { &tools.toolkit.home } else { &mount.path };
        Some((mount.short_name.clone()?, folder.clone()))
    });
    ShortPaths::new(toolchains.chain([(SITE_LINK.to_owned(), python.packages.clone())]))
}

impl<'a> Backend<'a> {
    /// Says that the project's code is about to run, and what it will not get.
    pub fn open(
        build: &'a OwnBuild,
        options: &Options,
        store: &'a ToolchainStore,
        machine: &'a Machine,
    ) -> Result<Self> {
        let events = &machine.events;
        let root = build.root.display();
        events(Event::Note(format!(
            "cukiln now runs the code of `{root}`, in a copy and with your rights, as pip would"
        )));
        let tree = SourceTree::of(build)?;
        for note in left_out_note(&tree.ignored).into_iter().chain(variables::dropped_note()) {
            events(Event::Note(note));
        }
        let workspace = block_in_place(|| Workspace::open(build, events))?;
        block_in_place(|| workspace.take_snapshot(build, &tree))?;
        let jobs = Limits::detect(options.jobs, None).jobs;
        Ok(Self { build, tree, workspace, store, machine, server: None, cxx_script: None, jobs })
    }

    /// Replaces the copy of the project by a new one.
    pub fn copy_project(&self) -> Result<()> {
        block_in_place(|| self.workspace.fill(&self.tree))
    }

    /// Pins and installs a variant's packages. The backend may require some beyond the declared ones.
    ///
    /// The project must have been copied, since its backend is asked.
    pub async fn install_packages(&self, spec: &VariantSpec, target: Target<'_>) -> Result<(BuildPython, Packages)> {
        let (request, warnings) = packages::declared(self.build, &self.tree, spec, target.identity)?;
        let interpreter = target.tools.python.join("bin/python3");
        let install = async |pins: &[Pin]| {
            let prefix = self.store.environment(&interpreter, pins, request.index.as_deref()).await?;
            Ok::<_, Error>(BuildPython::in_environment(&prefix, target.identity))
        };
        let mut pins = vec![self.store.pin(&Need::Packages(request.clone()), Platform::native()).await?];
        let mut python = install(&pins).await?;
        let torch = target
            .identity
            .framework()
            .check_installed(&python.packages.join("torch"), target.identity.name.as_str())?;
        let asked = self.call(Hook::Requirements, &python, target)?.missing;
        if let Some(further) = packages::further(&request, &pins[0], &asked)? {
            pins.push(self.store.pin(&Need::Packages(further), Platform::native()).await?);
            python = install(&pins).await?;
        }
        Ok((python, Packages { torch, asked, warnings }))
    }

    fn command(&self, python: &BuildPython, target: Target) -> Result<Command> {
        let folder = &self.workspace.folder;
        let mut environment = variables::with_tools(target.tools, folder, self.jobs)?;
        let programs = python.program.parent().unwrap_or(&python.program);
        environment.insert_in_path(0, programs.to_owned())?;
        environment.set("VIRTUAL_ENV", programs.parent().unwrap_or(programs));
        crate::util::if_present(fs_err::remove_file(folder.join(SITE_LINK)))?;
        link_if_free(&python.packages, &folder.join(SITE_LINK))?;
        environment.set("PYTHONPATH", folder.join(SITE_LINK));
        if let Some(images) = target.images {
            variables::set_capabilities(&mut environment, images);
        }
        for (name, value) in &self.build.wrap.env {
            environment.set(name, variables::with_archs(value, target.images.unwrap_or(&Images::default())));
        }
        if let Some((script, real)) = self.cxx_script.as_ref().zip(environment.get("CXX")) {
            environment.set(REAL_CXX, real);
            environment.set("CXX", script);
        }
        if let Some(socket) = self.server {
            environment.lead_to_shims(&Shims::open()?)?;
            environment.name_server(socket)?;
        }
        let mut command = Command::new(&python.program);
        environment.apply_to(&mut command);
        command.current_dir(self.build.folder_in(&self.workspace.project()));
        Ok(command)
    }

    /// Writes `hooks.py` and what it reads, and gives their paths and that of its answer.
    fn write_call(&self, hook: Hook, target: Target) -> Result<[PathBuf; 3]> {
        let folder = self.workspace.folder.join("hooks");
        crate::util::remove_folder(&folder)?;
        fs_err::create_dir_all(folder.join("out"))?;
        let paths = ["cukiln_hooks.py", "call.json", "answer.json"].map(|name| folder.join(name));
        let [script, question, answer] = &paths;
        fs_err::write(script, include_str!("hooks.py"))?;
        if let Some(recorder) = target.recorder {
            fs_err::write(folder.join("cukiln_recorder.py"), recorder.text)?;
        }
        let images = target.images.cloned().unwrap_or_default();
        let filled = |values: &Vec<String>| values.iter().map(|value| variables::with_archs(value, &images)).collect();
        let call = Call {
            hook,
            recorder: target.recorder,
            project: self.workspace.project(),
            backend: &self.build.backend,
            backend_path: &self.build.backend_path,
            config_settings: self
                .build
                .wrap
                .config_settings
                .iter()
                .map(|(key, values)| (key, filled(values)))
                .collect(),
            out: folder.join("out"),
            answer: answer.clone(),
        };
        fs_err::write(question, json(&call)?)?;
        Ok(paths)
    }

    /// Calls a hook in the copy of the project as it stands.
    pub fn call(&self, hook: Hook, python: &BuildPython, target: Target) -> Result<Answer> {
        let [script, question, answer] = self.write_call(hook, target)?;
        let mut command = self.command(python, target)?;
        let log = fs_err::File::create(self.workspace.log())?.into_file();
        command.arg("-u").arg(script).arg(question).stdout(log.try_clone()?).stderr(log);
        let status = block_in_place(|| self.machine.processes.spawn("python", &mut command)?.wait())?;
        if status.success() && answer.is_file() {
            return Ok(serde_json::from_slice(&fs_err::read(answer)?)?);
        }
        let printed = String::from_utf8_lossy(&fs_err::read(self.workspace.log())?).into_owned();
        // The copy's files are the project's.
        let printed = printed.replace(&format!("{}/", self.workspace.project().display()), "");
        // The link to the packages goes with the workspace.
        let link = self.workspace.folder.join(SITE_LINK);
        let printed = printed.replace(&*link.to_string_lossy(), &python.packages.to_string_lossy());
        let paths = short_paths(python, target.tools);
        let shown = excerpt(&paths.shorten(&printed));
        let way_out = way_out(&shown).map(|way_out| way_out + "; ").unwrap_or_default();
        let message = format!("{BUILD_FAILS} for {} ({status})", target.identity.name);
        let help = format!("{way_out}all that it printed is in `{}`", self.workspace.log().display());
        Err(Diagnostic::new(message).detail(paths.with_legend(&shown)).help(help).failed())
    }
}

/// What was learnt while a variant's packages were installed.
pub(crate) struct Packages {
    /// The exact version of torch.
    pub torch: String,
    /// What the backend required beyond the declared packages.
    pub asked: Vec<String>,
    pub warnings: Vec<Diagnostic>,
}
