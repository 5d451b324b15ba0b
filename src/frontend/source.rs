//! One source of a project, ready to be compiled for one variant.

use std::collections::HashMap;
use std::sync::Arc;

use super::advice;
use super::invocation::{Command, additions, command};
use super::spec::{CompileSettings, CudaFlags, LanguageFlags, SourceSpec};
use super::toolset::Toolset;
use crate::capability::Images;
use crate::error::{Diagnostic, Result};
use crate::nvcc::{
    self, Call, CompileMode, Compiled, Naming, NvccFlag, NvccOption, Recipe, TranslationUnit, UnitMaker,
};
use crate::run::NodeContext;

/// A source's translation unit, with what the project says of it.
pub(crate) struct ProjectSource {
    pub spec: SourceSpec,
    pub toolset: Arc<Toolset>,
    pub unit: TranslationUnit,
    /// Whether its flags have `--fdevice-time-trace`. Its unit is compiled without that.
    pub wants_time_trace: bool,
}

impl ProjectSource {
    /// Makes a source of each spec, in the same order.
    pub fn all(specs: Vec<SourceSpec>, toolset: &Arc<Toolset>) -> Result<Vec<Arc<Self>>> {
        let mut maker = UnitMaker::new(&toolset.compilers);
        let mut shared_additions = HashMap::new();
        let mut sources = Vec::new();
        for spec in specs {
            let settings = &spec.settings;
            let additions =
                shared_additions.entry(Arc::as_ptr(settings)).or_insert_with(|| Arc::new(additions(settings, toolset)));
            let owner = format!("section `{}`", settings.sections.join("`, `"));
            let naming = Naming { label: spec.path.clone(), owner, module_id: spec.module_id.clone() };
            let mut wants_time_trace = false;
            let unit = match command(&spec, toolset) {
                Command::Gcc { source, flags } => {
                    maker.for_gcc(source, flags, settings.expected_seconds, additions, naming)?
                }
                Command::Nvcc(invocation) => {
                    let unreadable = |why| Diagnostic::new(format!("cannot compile {}: {why}", spec.path)).input();
                    // A build needs only the object, so it also compiles a call that the launcher would pass through.
                    let call = Call::read(&invocation).map_err(unreadable)?;
                    wants_time_trace = call.wants_time_trace;
                    maker.for_nvcc(&call, additions, naming)?.narrowed_to(spec.images.clone())
                }
            };
            sources.push(Arc::new(Self { spec, toolset: toolset.clone(), unit, wants_time_trace }));
        }
        Ok(sources)
    }

    /// The same file, built for other images. They are made at once, even if the project leaves that to the device link.
    pub fn with_images(&self, images: Images) -> Result<Arc<Self>> {
        let mut spec = SourceSpec { release_images: images.clone(), images, ..self.spec.clone() };
        if self.unit.makes_lto_ir()
            && let LanguageFlags::Cuda(own) = &mut Arc::make_mut(&mut spec.settings).flags
        {
            let flags = NvccFlag::parse(&own.flags);
            own.flags = NvccFlag::command_line(flags.iter().filter(|flag| !flag.is(NvccOption::LinkTimeOptimization)));
        }
        Ok(Self::all(vec![spec], &self.toolset)?.remove(0))
    }

    pub fn settings(&self) -> &CompileSettings {
        &self.spec.settings
    }

    /// The sections that list it.
    pub fn sections(&self) -> &[String] {
        &self.settings().sections
    }

    /// The name of its variant.
    pub fn variant(&self) -> &str {
        &self.toolset.compilers.name
    }

    pub fn is_cuda(&self) -> bool {
        matches!(self.settings().flags, LanguageFlags::Cuda(_))
    }

    /// Whether its device code needs a device link.
    pub fn is_relocatable(&self) -> bool {
        matches!(self.settings().flags, LanguageFlags::Cuda(CudaFlags { relocatable: true, .. }))
    }

    /// Its flags, with the lists that are passed on to other tools taken apart.
    fn flag_pieces(&self) -> impl Iterator<Item = &str> {
        self.unit.flags().iter().flat_map(|flag| flag.split(['=', ',']))
    }

    pub fn uses_openmp(&self) -> bool {
        self.flag_pieces().any(|piece| piece == "-fopenmp")
    }

    pub fn has_debug_information(&self) -> bool {
        self.flag_pieces().any(|piece| piece.starts_with("-g") || ["-G", "--debug"].contains(&piece))
    }

    /// The flags that say how its fatbin is compressed.
    pub fn packing_flags(&self) -> Vec<String> {
        NvccFlag::command_line(NvccFlag::parse(self.unit.flags()).iter().filter(|flag| flag.steers_packing()))
    }

    /// Runs nvcc's dry run for this source. Fails for flags that the toolkit refuses.
    pub async fn recipe(&self, context: &NodeContext) -> Result<Recipe> {
        advice::check_flags(&self.spec, &self.unit)?;
        Recipe::from_dry_run(context, &self.unit).await.map_err(advice::on_dry_run)
    }

    /// Compiles it, and shows the compilers' warnings. See [`nvcc::compile`] for the arguments.
    pub async fn compile(
        &self,
        context: &NodeContext,
        recipe: Option<&Recipe>,
        mode: CompileMode,
        siblings: usize,
    ) -> Result<Compiled> {
        let mounts = &self.toolset.compilers.mounts;
        let compiled = nvcc::compile(context, &self.unit, recipe, mode, siblings).await;
        let compiled = compiled.map_err(|error| advice::on_compile(error, &self.spec, mounts))?;
        for message in compiled.provenance.printed() {
            context.tell_printed(mounts, message);
        }
        Ok(compiled)
    }
}
