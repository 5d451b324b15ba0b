//! `cukiln backend`: the hooks of the build backend in `python/cukiln`. Each prints the name of what it wrote.

use std::path::Path;

use super::args::{self, Hook};
use super::{Context, release, terminal};
use crate::config::{FrameworkKind, Project};
use crate::engine::{self, Install, Options};
use crate::error::{Diagnostic, Result, suggest};
use crate::event::Event;
use crate::manifest::Variant;
use crate::package::{self, Distribution};
use crate::util::{env, write_atomic_with};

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

/// Where the variant is not known yet, the metadata lacks its range of torch, and the build will say why.
fn write_metadata(project: &Project, request: HookRequest, folder: &Path, context: &Context) -> Result<String> {
    let identity = request
        .options(project)
        .and_then(|options| engine::local_identity(project.clone(), &options, &context.processes));
    let variant = identity.ok().flatten().map(Variant::unbuilt);
    let distribution = Distribution::read(project, None)?;
    let version = distribution.version.to_string();
    for (path, content) in distribution.info_files(project, &version, &Vec::from_iter(&variant))? {
        let mut source = content.open()?;
        write_atomic_with(&folder.join(path), |file| std::io::copy(&mut source, file))?;
    }
    Ok(distribution.info_folder(&version))
}

async fn build_wheel(
    project: &Project,
    request: HookRequest,
    arguments: &args::Backend,
    context: &Context,
) -> Result<String> {
    // It is read first, since a pin that the build adds would change a version from git.
    let distribution = Distribution::read(project, None)?;
    for warning in &distribution.warnings {
        (context.events)(Event::Warning(warning.clone()));
    }
    let out = tempfile::Builder::new().prefix("cukiln-build").tempdir()?;
    let options = Options { out: Some(out.path().to_owned()), ..request.options(project)? };
    let summary = engine::build(project.clone(), &options, &context.processes, &context.events).await?;
    let Some(variant) = summary.manifest.as_ref().and_then(|manifest| manifest.variants.first()) else {
        return Err(Diagnostic::new("the project has no variant for this machine")
            .help("`cukiln plan` says why")
            .input());
    };
    let build = out.path().join(variant.identity.name.as_str());
    Ok(package::pack_for_install(project, &distribution, &build, summary.path_file, &arguments.folder)?.file)
}

pub(super) async fn run(arguments: args::Backend, context: &Context) -> Result<()> {
    let project = Project::load(Path::new("."), None)?;
    let request = HookRequest::of(&arguments)?;
    let name = match arguments.hook {
        Hook::Metadata => write_metadata(&project, request, &arguments.folder, context)?,
        Hook::Wheel | Hook::Editable => build_wheel(&project, request, &arguments, context).await?,
        Hook::Sdist => {
            let path = release::write_sdist(&project, None, &arguments.folder, context)?;
            path.file_name().unwrap_or_default().to_string_lossy().into_owned()
        }
    };
    context.progress.finish();
    terminal::print(&format!("{name}\n"))
}
