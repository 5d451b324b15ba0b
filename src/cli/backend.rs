//! `cukiln backend`: the hooks of the build backend in `python/cukiln`. Each prints the name of what it wrote.

use std::path::Path;

use super::args::{self, Hook};
use super::{Context, terminal};
use crate::config::{FrameworkKind, Project};
use crate::engine::{Install, Options};
use crate::error::{Diagnostic, Result, suggest};
use crate::release;
use crate::util::env;

const SETTINGS: [&str; 10] =
    ["arch", "cuda", "gpu", "jobs", "locked", "no-slice", "offline", "python", "torch", "verify"];
/// The value of `torch` that stands for the one in the build's own environment.
const BUILD_ENVIRONMENT: &str = "build-env";

/// What the caller of a hook asks for.
struct HookRequest {
    options: Options,
    /// Whether the torch that the Python has, if any, is not the one to build for.
    torch_is_out_of_sight: bool,
}

fn jobs(text: &str) -> Result<usize, String> {
    text.trim()
        .parse()
        .ok()
        .filter(|jobs| *jobs > 0)
        .ok_or_else(|| format!("`{text}` is not a number of jobs, like `8`"))
}

fn switch(text: &str) -> Result<bool, String> {
    match &*text.to_ascii_lowercase() {
        "" | "true" | "1" => Ok(true),
        "false" | "0" => Ok(false),
        _ => Err(format!("`{text}` is neither `true` nor `false`")),
    }
}

impl HookRequest {
    /// Takes in one of `config_settings`.
    fn set(&mut self, install: &mut Install, key: &str, value: &str) -> Result<(), String> {
        let options = &mut self.options;
        match key {
            "torch" if value == BUILD_ENVIRONMENT => {}
            "torch" => install.torch = Some(value.parse()?),
            "python" => options.python = Some(value.into()),
            "cuda" if value.eq_ignore_ascii_case("cpu") => install.cuda = Some(None),
            "cuda" => install.cuda = Some(Some(value.parse()?)),
            "gpu" => options.request.gpus.extend(value.split(',').map(str::parse).collect::<Result<Vec<_>, _>>()?),
            "arch" => options.request.arch = Some(value.parse()?),
            "jobs" => options.jobs = Some(jobs(value)?),
            "locked" => options.access.locked = switch(value)?,
            "offline" => options.access.offline = switch(value)?,
            "no-slice" => options.no_slice = switch(value)?,
            "verify" => options.verify = switch(value)?,
            _ => return Err(format!("there is no such setting; {}", suggest(key, &SETTINGS))),
        }
        if key == "torch" || key == "python" {
            self.torch_is_out_of_sight = false;
        }
        Ok(())
    }

    fn of(arguments: &args::Backend) -> Result<Self> {
        let mut options = Options { local: true, python: Some(arguments.python.clone()), ..Options::default() };
        // These are no settings, since a project's own pyproject.toml can give those to uv.
        options.remote = args::Remote::from_environment()?.options()?;
        let max_jobs = env("MAX_JOBS").as_deref().map(jobs).transpose();
        options.jobs = max_jobs.map_err(|why| Diagnostic::new(format!("MAX_JOBS: {why}")).input())?;
        let mut request = Self { options, torch_is_out_of_sight: arguments.isolated };
        let mut install = Install { is_editable: arguments.hook == Hook::Editable, ..Install::default() };
        for setting in &arguments.setting {
            let (key, value) = setting.split_once('=').unwrap_or((setting, ""));
            let key = key.trim_start_matches('-');
            request
                .set(&mut install, key, value)
                .map_err(|why| Diagnostic::new(format!("the setting `{key}`: {why}")).input())?;
        }
        if install.cuda.is_some() && install.torch.is_none() {
            let error = Diagnostic::new("the setting `cuda` says which CUDA a named torch is for, and none is named");
            return Err(error.help("name it too, as with `-C torch=2.12`").input());
        }
        request.options.install = Some(install);
        Ok(request)
    }

    /// The options of a build, if it is known what to build for.
    fn options(self, project: &Project) -> Result<Options> {
        if !self.torch_is_out_of_sight || project.framework.kind == FrameworkKind::TvmFfi {
            return Ok(self.options);
        }
        let help = format!(
            "name it with `-C torch=2.12`, and `-C cuda=12.8` if it is not that of pip's default index; or name its \
             environment with `-C python=.venv`; or turn build isolation off. `-C torch={BUILD_ENVIRONMENT}` takes the \
             build environment's own"
        );
        Err(Diagnostic::new("this build is isolated, so the torch to build for is out of sight").help(help).input())
    }
}

pub(super) async fn run(arguments: args::Backend, context: &Context) -> Result<()> {
    let project = Project::load(Path::new("."), None)?;
    let request = HookRequest::of(&arguments)?;
    let (folder, processes, events) = (&arguments.folder, &context.processes, &context.events);
    let name = match arguments.hook {
        Hook::Metadata => {
            release::install_metadata(&project, request.options(&project).ok().as_ref(), folder, processes)?
        }
        Hook::Wheel | Hook::Editable => {
            release::install_wheel(&project, request.options(&project)?, folder, processes, events).await?
        }
        Hook::Sdist => {
            let path = release::write_sdist(&project, None, folder, events)?;
            path.file_name().unwrap_or_default().to_string_lossy().into_owned()
        }
    };
    context.progress.finish();
    terminal::print(&format!("{name}\n"))
}
