//! What runs inside a derivation: the same compiles, link and checks as in any build.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use memchr::memmem;

use super::job::{ALL, CompileJob, HEADERS, Job, LinkJob, OBJECT, Pins, SOURCE, object_key};
use super::source_files::UNMENTIONED;
use crate::config::{Project, VariantSpec};
use crate::engine::{BuildContext, Machine, Options, PlannedBuild, compile_nodes, write_output};
use crate::error::{Diagnostic, Result};
use crate::event::Events;
use crate::framework::torch;
use crate::frontend::{ProjectSource, Toolset};
use crate::manifest::Manifest;
use crate::nvcc::Compiled;
use crate::package::{WheelOptions, merge, pack};
use crate::plan::Request;
use crate::process::Processes;
use crate::run::Graph;
use crate::toolchain::{ByRole, Tree, unpack};
use crate::util::env;

fn variable(name: &str) -> Result<String> {
    let unset = || format!("`{name}` is not set; this command runs only inside the derivations of `cukiln nix`");
    env(name).ok_or_else(|| Diagnostic::new(unset()).input())
}

pub(super) fn inputs() -> Result<BTreeMap<String, PathBuf>> {
    Ok(serde_json::from_slice(&fs_err::read(variable("inputsPath")?)?)?)
}

/// The derivation that this process is the builder of.
struct Builder<'a> {
    inputs: BTreeMap<String, PathBuf>,
    out: PathBuf,
    processes: &'a Arc<Processes>,
    events: &'a Events,
}

impl Builder<'_> {
    fn machine(&self) -> Result<Machine> {
        let jobs = env("NIX_BUILD_CORES").and_then(|cores| cores.parse().ok()).filter(|cores| *cores > 0);
        let cache = Some(std::env::current_dir()?.join("cache"));
        Machine::open(&Options { cache, jobs, ..Options::default() }, self.processes, self.events)
    }

    fn toolchains(&self, pins: Pins) -> ByRole<Tree> {
        let mut toolchains = ByRole::new();
        for (role, pin) in pins {
            let path = self.inputs[role.name()].clone();
            toolchains.insert(role, Tree { path, pin });
        }
        toolchains
    }

    /// The variants come from the job, so a set that `cukiln.toml` names is not read.
    fn project(&self) -> Result<Project> {
        Project::load(&self.inputs[SOURCE], Some("default"))
    }

    /// Puts a source and its headers into one folder, as they lie in the project.
    fn join_sources(&self) -> Result<PathBuf> {
        let project = std::env::current_dir()?.join("project");
        for input in [&self.inputs[SOURCE], &self.inputs[HEADERS]] {
            for entry in walkdir::WalkDir::new(input) {
                let entry = entry.map_err(std::io::Error::from)?;
                let copy = project.join(entry.path().strip_prefix(input).unwrap_or(entry.path()));
                if entry.file_type().is_dir() {
                    fs_err::create_dir_all(copy)?;
                } else {
                    fs_err::copy(entry.path(), copy)?;
                }
            }
        }
        Ok(project)
    }

    async fn compile(&self, job: CompileJob) -> Result<()> {
        let runner = self.machine()?.runner;
        let toolset = Toolset::new(&runner, &self.join_sources()?, &job.target, &self.toolchains(job.pins)).await?;
        let sources = ProjectSource::all(vec![job.spec], &toolset)?;
        let mut graph = Graph::new(&runner);
        let nodes = compile_nodes::add(&mut graph, std::slice::from_ref(&sources), job.mode, false).concat();
        let compiles = graph.run(false).await.require(nodes)?;

        let object = runner.cache.bytes(compiles[0].object)?;
        if memmem::find(&object, UNMENTIONED.as_bytes()).is_some() {
            let message = format!(
                "{} uses {}, though none of the project's files that it includes spells it out",
                sources[0].spec.path,
                sources[0].settings().lazy_define.name
            );
            return Err(Diagnostic::new(message).help("mention the macro in that file; a comment will do").failed());
        }
        fs_err::create_dir(&self.out)?;
        Ok(fs_err::write(self.out.join(OBJECT), object)?)
    }

    /// The build that was planned outside, for the job's variant alone.
    fn plan(&self, job: &LinkJob, machine: &Machine) -> Result<PlannedBuild> {
        let mut project = self.project()?;
        project.variants.clear();
        if let Some(system) = job.variant.system {
            let spec = match job.variant.torch {
                Some(torch) => VariantSpec::new(torch, job.variant.cuda),
                None => VariantSpec::for_tvm_ffi(job.variant.tvm_ffi, job.variant.cuda),
            };
            project.variants.push(VariantSpec {
                system,
                python: job.variant.python,
                torch_home: self.inputs.get(torch::CONVENTIONS.name).cloned(),
                capabilities: job.capabilities.clone(),
                ..spec
            });
        }
        project.add_cuda_flags(&job.extra_flags.before, &job.extra_flags.after)?;
        let selection = Request {
            variants: vec![job.variant.name.to_string()],
            arch: job.arch.clone(),
            gpus: job.gpus.clone(),
            strict: job.strict,
            cross: true,
            host_only: false,
        };
        let options = Options { request: selection, debug: job.debug, ..Options::default() };
        let mut planned = machine.plan(project, &options)?;
        planned.is_release = job.is_release;
        planned.sources_hash = job.sources_hash;
        planned.searched_sources_hash = job.sources_hash;
        planned.revision = job.revision.clone();
        planned.card = job.card.clone();
        Ok(planned)
    }

    async fn link(&self, job: LinkJob) -> Result<()> {
        let machine = self.machine()?;
        let planned = self.plan(&job, &machine)?;
        let context = BuildContext::with_toolchains(planned, &machine, vec![self.toolchains(job.pins)]).await?;
        let plan = &context.planned.plan.variants[0];
        let sources = context.sources_of(plan)?;

        let mut graph = Graph::new(&machine.runner);
        let mut compiles = Vec::new();
        for source in &sources {
            let object = machine
                .runner
                .cache
                .put_file(&self.inputs[&job.objects[&object_key(&source.spec.path, source.settings())]].join(OBJECT))?;
            let compiled = Compiled::of(object);
            compiles.push(graph.add("", 0.0, (), |_, ()| async { Ok(compiled) }));
        }
        let libraries = context.add_libraries(&mut graph, plan, &sources, &compiles)?;
        let linked = graph.run(false).await.require(libraries)?;
        let folder = context.check_and_lay_out(plan, &linked)?;
        write_output(&context.planned, &self.out, vec![folder], self.events).map(drop)
    }

    /// Store paths do not keep a package's file name, by which its format is known.
    fn unpack(&self, files: &[String]) -> Result<()> {
        for file in files {
            fs_err::os::unix::fs::symlink(&self.inputs[file], file)?;
        }
        unpack(&Vec::from_iter(files.iter().map(PathBuf::from)), &self.out)
    }

    fn merge(&self) -> Result<()> {
        let builds: Vec<_> = self.inputs.values().cloned().collect();
        merge(&builds, &self.out, true).map(drop)
    }

    fn wheels(&self, version: Option<String>) -> Result<()> {
        let all = &self.inputs[ALL];
        let variants: Vec<_> = Manifest::read(all)?.variants.into_iter().map(|variant| variant.identity.name).collect();
        pack(&self.project()?, all, &variants, &self.out, &WheelOptions { version, ..WheelOptions::default() })
            .map(drop)
    }
}

/// Does the job that the derivation's environment describes.
pub(crate) async fn run_step(processes: &Arc<Processes>, events: &Events) -> Result<()> {
    let builder = Builder { inputs: inputs()?, out: variable("out")?.into(), processes, events };
    match serde_json::from_slice(&fs_err::read(variable("jobPath")?)?)? {
        Job::Unpack(files) => builder.unpack(&files),
        Job::Compile(job) => builder.compile(*job).await,
        Job::Link(job) => builder.link(*job).await,
        Job::Merge => builder.merge(),
        Job::Wheels(version) => builder.wheels(version),
    }
}
