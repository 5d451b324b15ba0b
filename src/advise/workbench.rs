//! A scratch copy of a project with all of its compiles, any of which can be repeated after an edit.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use tempfile::TempDir;

use super::project_files::{ProjectFiles, is_source};
use crate::config::Project;
use crate::engine::{BuildContext, Machine, Options};
use crate::error::{Diagnostic, Result};
use crate::event::Event;
use crate::launcher;
use crate::nvcc::{self, CompileMode, Compiled, Partial, Recipe, TranslationUnit};
use crate::plan::Identity;
use crate::run::{Graph, NodeContext, Runner, TOOLS};
use crate::sources::generated;
use crate::util::{locked, real_path};
use crate::wrap::{Rehearsal, RehearsedVariant};

/// The new texts of some of the project's files, by their paths.
pub(super) type Edits = BTreeMap<String, Vec<u8>>;

/// One source, as one variant compiles it.
pub(super) struct Compile {
    pub variant: Identity,
    /// Its path in the project. A source that lies elsewhere has the path of its command line.
    pub source: String,
    unit: Arc<TranslationUnit>,
    recipe: Option<Arc<Recipe>>,
    mode: CompileMode,
    /// How many other variants compile the source with the same toolkit.
    siblings: usize,
    pub files: Arc<ProjectFiles>,
    copy: PathBuf,
}

impl Compile {
    pub async fn run(&self, context: &NodeContext) -> Result<Compiled> {
        nvcc::compile(context, &self.unit, self.recipe.as_deref(), self.mode, self.siblings).await
    }

    pub fn partial(&self) -> Option<Partial<'_>> {
        Partial::of(&self.unit, self.recipe.as_deref())
    }

    /// Where a path leads that its compiler has printed.
    pub fn real(&self, path: &str) -> PathBuf {
        self.unit.compilers.mounts.real(path)
    }

    /// The path in the project that such a path leads to. A toolchain does not count, wherever it is installed.
    pub fn in_project(&self, path: &str) -> Option<String> {
        (!path.starts_with(TOOLS)).then(|| self.files.locate(&self.real(path), &self.copy)).flatten()
    }
}

/// Where the copy is.
enum Place<'a> {
    /// All variants of a declared project share one mirror. The context keeps their toolchains installed.
    Mirror { _folder: TempDir, _context: Box<BuildContext> },
    /// Each variant of a wrapped project has the folder that its build has left.
    Workspace(&'a Rehearsal),
}

pub(super) struct Workbench<'a> {
    pub files: Arc<ProjectFiles>,
    /// Those of one variant follow each other.
    pub compiles: Vec<Arc<Compile>>,
    /// The sources of the compiles that cannot be repeated.
    pub left_out: BTreeSet<String>,
    pub machine: &'a Machine,
    place: Place<'a>,
    copy: PathBuf,
    mode: CompileMode,
    /// The files that have been edited in any copy so far.
    touched: Mutex<BTreeSet<String>>,
}

impl<'a> Workbench<'a> {
    fn new(files: ProjectFiles, place: Place<'a>, copy: PathBuf, options: &Options, machine: &'a Machine) -> Self {
        let (files, mode) = (Arc::new(files), options.compile_mode());
        Self {
            files,
            compiles: Vec::new(),
            left_out: BTreeSet::new(),
            machine,
            place,
            copy,
            mode,
            touched: Mutex::default(),
        }
    }

    pub async fn of_declared(project: &Project, options: &Options, machine: &'a Machine) -> Result<Self> {
        generated::update(project, options.access, &machine.runner, &machine.processes).await?;
        let mut context = BuildContext::open(machine.plan(project.clone(), options)?, options.access, machine).await?;
        let (files, folder) = (ProjectFiles::of(project)?, tempfile::Builder::new().prefix("cukiln-advise").tempdir()?);
        let copy = real_path(folder.path())?;
        files.mirror_in(&copy)?;
        context.compile_in(&copy).await?;
        let mut units = Vec::new();
        for (variant, sources) in context.planned.plan.variants.iter().zip(context.sources()?) {
            let sources = sources.into_iter().filter_map(Arc::into_inner);
            units.extend(sources.map(|source| (variant.identity.clone(), source.unit)));
        }

        let place = Place::Mirror { _folder: folder, _context: Box::new(context) };
        let mut bench = Self::new(files, place, copy, options, machine);
        let mut variants_with = BTreeMap::<_, usize>::new();
        for (variant, unit) in &units {
            *variants_with.entry((unit.source.clone(), variant.cuda)).or_default() += 1;
        }
        for (variant, unit) in units {
            let siblings = variants_with[&(unit.source.clone(), variant.cuda)] - 1;
            let compile = bench.prepare(&machine.runner, variant, unit, siblings).await?;
            bench.compiles.push(compile);
        }
        Ok(bench)
    }

    pub async fn of_wrapped(
        project: &Project,
        rehearsal: &'a Rehearsal,
        options: &Options,
        machine: &'a Machine,
    ) -> Result<Self> {
        let (mut files, copy) = (ProjectFiles::of(project)?, rehearsal.copy());
        for variant in &rehearsal.variants {
            // A patch would not hold for a file that the build rewrites, or that its copy lacks.
            let forget_rewritten = async {
                files.texts.retain(|path, text| fs_err::read(copy.join(path)).is_ok_and(|copied| copied == *text));
                Ok(())
            };
            rehearsal.visit(&variant.identity, forget_rewritten).await?;
        }
        let mut bench = Self::new(files, Place::Workspace(rehearsal), copy, options, machine);
        for variant in &rehearsal.variants {
            rehearsal.visit(&variant.identity, bench.add_compiles_of(variant)).await?;
        }
        for source in &bench.left_out {
            let note = format!("{source} is left out, since cukiln cannot repeat a call that it passes through");
            (machine.events)(Event::Note(note));
        }
        Ok(bench)
    }

    /// Adds the compiles among a variant's calls.
    async fn add_compiles_of(&mut self, variant: &RehearsedVariant) -> Result<()> {
        let runner = self.new_runner();
        let mut units = Vec::new();
        for (source, call) in &variant.nvcc_calls {
            match launcher::unit_of(&runner, call).await {
                Some(unit) => units.push(unit),
                None => self.left_out.extend(self.files.locate(source, &self.copy).filter(|path| is_source(path))),
            }
        }
        for call in &variant.cxx_calls {
            units.extend(launcher::unit_of_gcc(&runner, call).await);
        }
        for unit in units {
            self.compiles.push(self.prepare(&runner, variant.identity.clone(), unit, 0).await?);
        }
        Ok(())
    }

    async fn prepare(
        &self,
        runner: &Arc<Runner>,
        variant: Identity,
        unit: TranslationUnit,
        siblings: usize,
    ) -> Result<Arc<Compile>> {
        let unit = Arc::new(unit);
        let recipe = Recipe::of_unit(runner, &unit).await?;
        let real = unit.compilers.mounts.real(&unit.source);
        let source = self.files.locate(&real, &self.copy).unwrap_or(unit.source.clone());
        let (files, copy) = (self.files.clone(), self.copy.clone());
        Ok(Arc::new(Compile { variant, source, unit, recipe, mode: self.mode, siblings, files, copy }))
    }

    /// Whether its compiles are repeated from a build that has ended, and which may have removed files that they read.
    pub fn is_wrapped(&self) -> bool {
        matches!(self.place, Place::Workspace(_))
    }

    /// A runner hashes each file once, so each state of the copy needs a new one.
    fn new_runner(&self) -> Arc<Runner> {
        Runner::new(&self.machine.pool, self.machine.events.clone())
    }

    /// Makes the copy that is in use hold these edits and no others.
    fn write(&self, edits: &Edits) -> Result<()> {
        let mut touched = locked(&self.touched);
        touched.extend(edits.keys().cloned());
        for path in &*touched {
            let (file, text) = (self.copy.join(path), edits.get(path).unwrap_or(&self.files.texts[path]));
            if fs_err::read(&file)? == *text {
                continue;
            }
            // The file may be a link to the user's own, which must never be written through.
            if !real_path(file.parent().unwrap_or(&file))?.starts_with(&self.copy) {
                return Err(Diagnostic::new(format!("the scratch copy of `{path}` lies behind a link")).failed());
            }
            fs_err::remove_file(&file)?;
            fs_err::write(&file, text)?;
        }
        Ok(())
    }

    /// Leaves a wrapped project's copies as its build has left them.
    pub async fn undo_edits(&self) -> Result<()> {
        let Place::Workspace(rehearsal) = &self.place else { return Ok(()) };
        for variant in &rehearsal.variants {
            rehearsal.visit(&variant.identity, async { self.write(&Edits::new()) }).await?;
        }
        Ok(())
    }

    /// Does some work for each job while the copy holds `edits`, and gives the results in the same order.
    pub async fn run<J, T, F>(
        &self,
        edits: &Edits,
        jobs: &[(Arc<Compile>, J)],
        work: fn(NodeContext, Arc<Compile>, J) -> F,
    ) -> Result<Vec<Arc<T>>>
    where
        J: Clone + Send + 'static,
        T: Send + Sync + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let mut results = Vec::new();
        for jobs in jobs.chunk_by(|(a, _), (b, _)| !self.is_wrapped() || a.variant.name == b.variant.name) {
            let run_together = async {
                self.write(edits)?;
                let mut graph = Graph::new(&self.new_runner());
                let mut nodes = Vec::new();
                for (compile, job) in jobs.iter().cloned() {
                    let variant = compile.variant.name.clone();
                    nodes.push(graph.add(variant.as_str(), 0.0, (), move |context, ()| work(context, compile, job)));
                }
                graph.run(false).await.require(nodes)
            };
            results.extend(match &self.place {
                Place::Mirror { .. } => run_together.await?,
                Place::Workspace(rehearsal) => rehearsal.visit(&jobs[0].0.variant, run_together).await?,
            });
        }
        Ok(results)
    }
}
