//! Runs a `setup.py` for real, in a copy of its project, with one toolkit after another.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::conversion::Conversion;
use super::extensions;
use super::recording::{Question, Recording};
use super::run::{Survey, compiled_by};
use crate::capability::{CudaVersion, Images, PythonVersion, Toolkit, TorchVersion};
use crate::config::VariantSpec;
use crate::error::{Diagnostic, Error, Result};
use crate::event::Event;
use crate::framework::torch::InstalledTorch;
use crate::plan::Identity;
use crate::run::ShortPaths;
use crate::toolchain::{Access, Python, unpack_wheel};
use crate::util::join;
use crate::wrap::{BUILD_FAILS, Backend, BuildPython, Hook, Recorder, Target, Tools, steering};

/// The toolkits that scripts tell apart, oldest first.
const TOOLKITS: [CudaVersion; 4] =
    [CudaVersion::new(12, 6), CudaVersion::new(12, 8), CudaVersion::new(12, 9), CudaVersion::new(13, 0)];
/// The torch that a script is run with, and that torch's own toolkit, unless the user names a Python.
pub(super) const USUAL: (TorchVersion, CudaVersion) = (TorchVersion::new(2, 12), CudaVersion::new(13, 0));

/// One run, as the recorder gives it.
struct Recorded {
    spec: VariantSpec,
    tools: Tools,
    recording: Recording,
    /// The variables that the script read.
    variables: Vec<String>,
    /// The wheel that it made, which goes with the next run.
    wheel: PathBuf,
}

impl Recorded {
    fn reads_arch_list(&self) -> bool {
        self.variables.iter().any(|name| name == "TORCH_CUDA_ARCH_LIST")
    }
}

/// A script, and what it is run with.
pub(super) struct Script<'a> {
    pub backend: &'a Backend<'a>,
    torch: TorchVersion,
    cuda: CudaVersion,
    /// `None` until it is installed.
    python: Option<BuildPython>,
    /// The capabilities that the user has asked for.
    wanted: Option<Images>,
    /// Whether the script is given each toolkit's default list, where the user has asked for nothing.
    gets_default_list: bool,
}

/// The last line of what a failed run has printed.
fn cause(error: &Error) -> String {
    let printed = error.diagnostics.first().map_or("", |first| first.detail_text());
    printed.lines().rfind(|line| !ShortPaths::is_legend(line)).map_or(error.summary(), String::from)
}

impl<'a> Script<'a> {
    /// `python` names the user's environment, which is used in place of one that cukiln makes.
    pub fn new(backend: &'a Backend<'a>, python: Option<&Path>, wanted: Option<Images>) -> Result<Self> {
        let mut script =
            Self { backend, torch: USUAL.0, cuda: USUAL.1, python: None, wanted, gets_default_list: false };
        let Some(given) = python else { return Ok(script) };
        let found = Python::find(Some(given), &backend.machine.processes)?;
        let torch = found.torch.as_deref().map(InstalledTorch::read).transpose()?;
        let Some((version, cuda)) = torch.and_then(|torch| Some((torch.version, torch.cuda?))) else {
            let error = Diagnostic::new(format!("`{}` has no torch for CUDA", given.display()));
            return Err(error.help("install one there, or leave out `--python`").input());
        };
        (script.torch, script.cuda) = (version, cuda);
        script.python = Some(BuildPython { program: found.executable, packages: found.site_packages });
        Ok(script)
    }

    /// Runs the script in a new copy, which stays until the next run.
    async fn record(&mut self, cuda: CudaVersion) -> Result<Recorded> {
        let backend = self.backend;
        let spec = VariantSpec { python: Some(PythonVersion::OWN), ..VariantSpec::new(self.torch, Some(cuda)) };
        let identity = Identity::of_own_build(&spec);
        let tools = Tools::install(&spec, &identity, &[], backend.store, Access::default(), backend.machine).await?;
        let list = self
            .wanted
            .as_ref()
            .map_or(Toolkit::from_table(cuda).default_list_for_torch(), |wanted| compiled_by(wanted, cuda));
        let mut gpus: Vec<_> =
            list.entries().map(|entry| [entry.capability.device.major, entry.capability.device.minor]).collect();
        // A script that asks for one GPU alone gets the first, and most refuse one before Ampere.
        gpus.sort_by_key(|[major, _]| *major < 8);
        let recorder = Recorder { text: include_str!("recorder.py"), settings: json!({"cuda": cuda, "gpus": gpus}) };
        let images = (self.wanted.is_some() || self.gets_default_list).then_some(&list);
        let target = Target { identity: &identity, tools: &tools, images, recorder: Some(&recorder) };
        (backend.machine.events)(Event::Status(format!(
            "Running the script with torch {} and CUDA {cuda}",
            self.torch
        )));
        backend.copy_project()?;
        let python = match self.python.take() {
            Some(python) => python,
            None => {
                let (python, packages) = backend.install_packages(&spec, target).await?;
                packages.warnings.into_iter().for_each(|warning| (backend.machine.events)(Event::Warning(warning)));
                python
            }
        };
        let answer = backend.call(Hook::Wheel, self.python.insert(python), target)?;
        Ok(Recorded {
            spec,
            tools,
            recording: serde_json::from_value(answer.recording)?,
            variables: answer.variables,
            wheel: answer.wheel,
        })
    }

    /// Runs it with torch's own toolkit. One that chooses its extensions by an unset list gets the default list, if it
    /// then has more of them.
    async fn record_first(&mut self) -> Result<Recorded> {
        let first = self.record(self.cuda).await?;
        if self.wanted.is_some() || !first.reads_arch_list() {
            return Ok(first);
        }
        self.gets_default_list = true;
        match self.record(self.cuda).await {
            Ok(wide) if wide.recording.extensions.len() > first.recording.extensions.len() => Ok(wide),
            _ => {
                self.gets_default_list = false;
                self.record(self.cuda).await
            }
        }
    }

    /// Says what the script has asked that the tables fix as it was answered.
    fn note_questions(&self, conversion: &mut Conversion, recorded: &Recorded) {
        let Recorded { recording, variables, .. } = recorded;
        let differences = &mut conversion.differences;
        let steering = steering(variables);
        if !steering.is_empty() {
            differences.harmless(format!(
                "the script reads these variables, which count as they are now: {}",
                join(steering, ", ")
            ));
        }
        if self.wanted.is_none() && (recorded.reads_arch_list() || recording.asked.contains(&Question::Gpu)) {
            let shown = if self.gets_default_list { "TORCH_CUDA_ARCH_LIST" } else { "a GPU" };
            differences.harmful(format!(
                "the script chooses by TORCH_CUDA_ARCH_LIST or by the GPUs, and was shown {shown} for each default capability; \
                 say which you ship with `--arch`"
            ));
        }
        for (question, answer) in [
            (Question::Torch, format!("torch {}", self.torch)),
            (Question::Processor, std::env::consts::ARCH.to_owned()),
        ] {
            if recording.asked.contains(&question) {
                differences.harmless(format!("the script asks what it builds for, and the tables hold what it does for {answer}; `only` and `when` can say more"));
            }
        }
    }

    /// Runs the script, with further toolkits if it asks which it has.
    pub async fn survey(&mut self, conversion: &mut Conversion) -> Result<Survey> {
        if self.wanted.as_ref().is_some_and(|wanted| compiled_by(wanted, self.cuda).is_empty()) {
            let error =
                Diagnostic::new(format!("CUDA {} compiles none of the capabilities that are asked for", self.cuda));
            return Err(error.help("name others, or with `--python` a torch for another toolkit").input());
        }
        let recorded = self.record_first().await.map_err(with_way_out)?;
        self.note_questions(conversion, &recorded);
        let Recorded { spec, tools, recording, variables, wheel } = recorded;
        let unpacked = tempfile::Builder::new().prefix("cukiln-wheel").tempdir()?;
        unpack_wheel(&wheel, unpacked.path())?;
        let mut first = extensions::read(conversion, self.backend, spec, &tools, &recording, self.wanted.as_ref())?;
        if first.extensions.iter().all(|extension| extension.groups.is_empty()) {
            let error = Diagnostic::new("the script gives `setup` no extension with sources");
            let help = "set the variables that make it build them, or leave it a wrapped project, which `cukiln wheel` builds as it is";
            return Err(error.detail(format!("it reads the variables: {}", variables.join(", "))).help(help).input());
        }
        extensions::read_modules(conversion, self.backend, &tools, &recording, &mut first.extensions)?;

        let mut by_toolkit = vec![(self.cuda, first.extensions.clone())];
        let mut builds = vec![first];
        for cuda in TOOLKITS.into_iter().filter(|cuda| *cuda != self.cuda).collect::<Vec<_>>() {
            let mut built = builds[0].extensions.clone();
            let has_nothing_to_build = self.wanted.as_ref().is_some_and(|wanted| compiled_by(wanted, cuda).is_empty());
            if has_nothing_to_build {
                built.clear();
            } else if recording.asked.contains(&Question::Toolkit) {
                match self.record(cuda).await {
                    Ok(Recorded { spec, tools, recording: other, .. }) => {
                        let build =
                            extensions::read(conversion, self.backend, spec, &tools, &other, self.wanted.as_ref())?;
                        built = build.extensions.clone();
                        builds.push(build);
                    }
                    Err(error) if !is_of_script(&error) => return Err(error),
                    Err(error) => {
                        conversion.differences.harmful(format!("the script fails for CUDA {cuda}: {}", cause(&error)));
                        built.clear();
                    }
                }
            }
            let can_be_built = |images: &Images| images.is_empty() || !compiled_by(images, cuda).is_empty();
            built.retain(|extension| extension.groups.iter().all(|group| can_be_built(&group.images)));
            by_toolkit.push((cuda, built));
        }
        by_toolkit.sort_by_key(|(cuda, _)| *cuda);
        let libraries = recording.extensions.into_iter().map(|extension| (extension.module, extension.file)).collect();
        Ok(Survey { builds, by_toolkit, wheel: recording.wheel, unpacked, libraries })
    }
}

/// Whether the script has failed, and not the fetching of what it runs with.
fn is_of_script(error: &Error) -> bool {
    error.diagnostics.first().is_some_and(|first| first.message.starts_with(BUILD_FAILS))
}

/// A script that fails is bad input. One that hands its work to another tool has a way out of its own.
fn with_way_out(error: Error) -> Error {
    if !is_of_script(&error) {
        return error;
    }
    let error = error.map(|found| {
        if !found.detail_text().contains("cukiln cannot record") {
            return found.with_message("the script fails".to_owned());
        }
        let help = "leave it a wrapped project, which `cukiln wheel` builds as it is; or convert CMake's compile_commands.json";
        found.with_message("the script has another tool build its libraries".to_owned()).help(help)
    });
    Error { kind: crate::error::ErrorKind::Input, ..error }
}
