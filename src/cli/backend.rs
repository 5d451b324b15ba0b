//! `cukiln backend`: the hooks of the build backend in `python/cukiln`. Each prints the name of what it wrote.

use std::path::Path;

use super::args::{self, Hook};
use super::{Context, terminal};
use crate::config::Project;
use crate::engine::{Install, Options};
use crate::error::{Diagnostic, Result, suggest};
use crate::release::{self, BUILD_ENVIRONMENT, InstallRequest, Installer};
use crate::util::env;

const SETTINGS: [&str; 10] =
    ["arch", "cuda", "gpu", "jobs", "locked", "no-slice", "offline", "python", "torch", "verify"];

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

/// Takes in one of `config_settings`.
fn set(request: &mut InstallRequest, install: &mut Install, key: &str, value: &str) -> Result<(), String> {
    let options = &mut request.options;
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
        request.torch_is_out_of_sight = false;
    }
    Ok(())
}

fn request_of(arguments: &args::Backend, project: &Project) -> Result<InstallRequest> {
    let mut options = Options { local: true, python: Some(arguments.python.clone()), ..Options::default() };
    // These are no settings, since a project's own pyproject.toml can give those to uv.
    options.remote = args::Remote::from_environment()?.options()?;
    let max_jobs = env("MAX_JOBS").as_deref().map(jobs).transpose();
    options.jobs = max_jobs.map_err(|why| Diagnostic::new(format!("MAX_JOBS: {why}")).input())?;
    let mut request = InstallRequest {
        options,
        torch_is_out_of_sight: arguments.isolated,
        installer: Installer::detect(&project.root),
    };
    let mut install = Install { is_editable: arguments.hook == Hook::Editable, ..Install::default() };
    for setting in &arguments.setting {
        let (key, value) = setting.split_once('=').unwrap_or((setting, ""));
        let key = key.trim_start_matches('-');
        set(&mut request, &mut install, key, value)
            .map_err(|why| Diagnostic::new(format!("the setting `{key}`: {why}")).input())?;
    }
    if install.cuda.is_some() && install.torch.is_none() {
        let error = Diagnostic::new("the setting `cuda` says which CUDA a named torch is for, and none is named");
        return Err(error.help("name it too, as with `-C torch=2.12`").input());
    }
    request.options.install = Some(install);
    Ok(request)
}

pub(super) async fn run(arguments: args::Backend, context: &Context) -> Result<()> {
    let project = Project::load(Path::new("."), None)?;
    let request = request_of(&arguments, &project)?;
    let (folder, processes, events) = (&arguments.folder, &context.processes, &context.events);
    let name = match arguments.hook {
        Hook::Metadata => release::install_metadata(&project, request, folder, processes, events).await?,
        Hook::Wheel | Hook::Editable => release::install_wheel(project, request, folder, processes, events).await?,
        Hook::Sdist => {
            let path = release::write_sdist(&project, None, folder, events)?;
            path.file_name().unwrap_or_default().to_string_lossy().into_owned()
        }
    };
    context.progress.finish();
    terminal::print(&format!("{name}\n"))
}
