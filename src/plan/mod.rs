//! Resolves each variant × section to the images that it ships, with a reason for every other entry.
//!
//! Planning is pure. A build plans twice: with the toolkit table, then with what each real nvcc reports.

mod matrix;
mod resolve;
mod sections;
mod served;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

pub use matrix::VariantName;
pub(crate) use matrix::select;
use schemars::JsonSchema;
pub(crate) use sections::unserved;
use serde::{Deserialize, Serialize};
pub(crate) use served::partition_targets;

use crate::capability::{
    Capability, CudaVersion, Gpu, Images, PythonVersion, Targets, Toolkit, TorchVersion, TvmFfiVersion,
};
use crate::config::{Component, JoinedFlags, Platform, Project, System, VariantSpec};
use crate::error::{Diagnostic, Error, ErrorKind, Result};
use crate::framework::Framework;
use crate::framework::torch::Torch;
use crate::framework::tvm_ffi::TvmFfi;

/// The version of the JSON in plans and manifests.
pub const SCHEMA: u32 = 1;

/// What the command line changes about a plan.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Request {
    /// Globs over variant names; none means all.
    pub variants: Vec<String>,
    /// `--arch`: a target list that replaces the variants' own.
    pub arch: Option<Targets>,
    /// `--gpu`: keeps only the images that these GPUs need.
    pub gpus: Vec<Gpu>,
    /// Whether warnings are errors.
    pub strict: bool,
    /// `--cross`: this machine also builds the variants of other systems.
    pub cross: bool,
    /// Leaves out the variants of other systems.
    pub(crate) host_only: bool,
}

impl Request {
    /// Whether `--arch` or `--gpu` replaces or narrows what a release would ship.
    pub(crate) fn changes_images(&self) -> bool {
        self.arch.is_some() || !self.gpus.is_empty()
    }
}

/// The matrix.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Plan {
    /// Always [`SCHEMA`].
    pub schema: u32,
    /// The variants that are built.
    pub variants: Vec<VariantPlan>,
    /// Variants and backends that are not built.
    pub skipped: Vec<Skipped>,
    /// What is doubtful in the project, but does not stop a build.
    #[serde(skip)]
    pub warnings: Vec<Diagnostic>,
}

impl Plan {
    pub(crate) fn empty() -> Self {
        Self { schema: SCHEMA, variants: Vec::new(), skipped: Vec::new(), warnings: Vec::new() }
    }
}

/// A variant or a backend that is not built, and why.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Skipped {
    /// The variant's or the backend's name.
    pub name: String,
    /// Why it is not built.
    pub reason: String,
}

/// What names a variant, in plans and in manifests.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Identity {
    /// Its name on the Hub, which is also the name of its folder.
    pub name: VariantName,
    /// Its backend as `build.toml` spells it, such as `cuda` or `cpu`.
    pub backend: String,
    /// The torch that it is built with; null for a noarch or a tvm-ffi variant.
    pub torch: Option<TorchVersion>,
    /// The tvm-ffi that it is built with, if that is its framework.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tvm_ffi: Option<TvmFfiVersion>,
    /// The CUDA toolkit that it is built with; null for a CPU or noarch variant.
    pub cuda: Option<CudaVersion>,
    /// The processor and operating system that it runs on; null for a noarch variant.
    pub system: Option<System>,
    /// The one Python that it runs on, if it has a pybind11 extension or is of a wrapped project.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub python: Option<PythonVersion>,
    /// The oldest torch that a stable-ABI variant runs on.
    pub stable_abi: Option<TorchVersion>,
}

impl Identity {
    pub(crate) fn as_torch(&self) -> Torch {
        Torch { version: self.torch, cuda: self.cuda, stable_abi: self.stable_abi }
    }

    /// What it is built against.
    pub(crate) fn framework(&self) -> Box<dyn Framework> {
        match self.tvm_ffi {
            Some(version) => Box::new(TvmFfi { version, has_cuda: self.cuda.is_some() }),
            None => Box::new(self.as_torch()),
        }
    }

    /// Whether it is for a Python without the global interpreter lock, which has no limited API.
    pub(crate) fn is_free_threaded(&self) -> bool {
        self.python.is_some_and(|python| python.is_free_threaded)
    }

    /// How the file name ends of a module that is not bound to one Python by pybind11.
    pub(crate) fn module_suffix(&self) -> String {
        match self.python.zip(self.system).filter(|_| self.is_free_threaded()) {
            Some((python, system)) => format!(".cpython-{}-{system}-gnu.so", python.abi_version()),
            None => ".abi3.so".to_owned(),
        }
    }

    /// How this machine would build it.
    pub(crate) fn platform(&self) -> Platform {
        Platform::for_target(self.system.unwrap_or(System::host()))
    }

    /// What pip must install beside its framework for one of NVIDIA's libraries, if anything.
    pub(crate) fn requirement_for(&self, component: &Component) -> Option<String> {
        // A stable-ABI variant also runs on releases to come.
        let newest_torch = self.torch.filter(|_| self.stable_abi.is_none());
        if self.framework().conventions().brings_cuda && component.comes_with_torch(newest_torch) {
            return None;
        }
        component.requirement(self.cuda?)
    }

    /// Its backend as names spell it, such as `cu130` or `cpu`.
    pub(crate) fn backend_tag(&self) -> String {
        matrix::backend_tag(&self.backend, self.cuda)
    }
}

/// One variant, resolved.
#[derive(Clone, Debug, Serialize)]
pub struct VariantPlan {
    /// Its name, and what it is built with.
    #[serde(flatten)]
    pub identity: Identity,
    /// What becomes of each section in this variant.
    pub sections: Vec<SectionOf<SourcePlan>>,
    /// The tools to build it with; `None` for a noarch variant.
    #[serde(skip)]
    pub(crate) spec: Option<VariantSpec>,
}

/// One section of one variant. A plan and a manifest differ in what they know of a source.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Section")]
#[non_exhaustive]
pub struct SectionOf<Source> {
    /// The section's name in `build.toml`.
    pub name: String,
    /// Whether this variant builds it.
    pub built: bool,
    /// Why it is not built.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// What every one of its CUDA sources has.
    #[serde(flatten)]
    pub images: Images,
    /// The section's own `require`, which replaces the policy's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub require: Option<Vec<Gpu>>,
    /// What became of the capabilities that do not ship as they were declared.
    pub notes: Vec<Note>,
    /// Its CUDA sources.
    pub sources: Vec<Source>,
}

/// The images of one CUDA source. Most sources have those of their section, so they share them, and the variants share
/// the path.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SourcePlan {
    /// Its path in the project.
    pub path: Arc<str>,
    /// What it is compiled to.
    #[serde(flatten)]
    pub images: Arc<Images>,
    /// Its images before `--gpu` narrowed them, which set `__CUDA_ARCH_LIST__`.
    #[serde(skip)]
    pub(crate) release: Arc<Images>,
}

/// What became of a capability that does not ship as it was declared.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Note {
    /// The capability that it is about.
    pub capability: Capability,
    /// What became of it.
    pub action: Action,
    /// Why, in words for the user.
    pub reason: String,
    /// The file, where the note is about its `add-capabilities`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
}

/// The kinds of note.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Action {
    /// This toolkit has another number for the same GPU.
    Renamed,
    /// The toolkit cannot compile it, or it lies below `min-capability`.
    Dropped,
    /// The `f` SASS of the same number replaces it, since nvcc refuses both in one file.
    Merged,
    /// A target list or `--gpu` does not need it.
    Narrowed,
    /// It runs on none of the targets, and stays because the binding needs the host code.
    LinkOnly,
    /// A GPU in `require` that this toolkit cannot target.
    Unchecked,
}

impl std::fmt::Display for Note {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let action = match self.action {
            Action::Renamed => "renamed",
            Action::Dropped => "dropped",
            Action::Merged => "merged",
            Action::Narrowed => "narrowed",
            Action::LinkOnly => "link-only",
            Action::Unchecked => "unchecked",
        };
        let source = self.source.as_ref().map(|path| format!(" in {path}")).unwrap_or_default();
        write!(f, "{} {action}{source}: {}", self.capability, self.reason)
    }
}

/// Resolves the matrix. A variant that is not in `toolkits` uses the toolkit table.
pub fn plan(project: &Project, request: &Request, toolkits: &BTreeMap<VariantName, Toolkit>) -> Result<Plan> {
    let selected = select(project, request)?;
    resolve_selected(project, request, toolkits, selected)
}

/// Gives the mistakes in the flags of the sections that are built, and adds their warnings to the plan.
fn check_flags(project: &Project, plan: &mut Plan) -> Vec<Diagnostic> {
    let specs: Vec<_> = plan.variants.iter().filter_map(|variant| variant.spec.as_ref()).collect();
    let mut mistakes = Vec::new();
    for section in project.all_sections().filter(|section| specs.iter().any(|spec| section.builds_for(spec))) {
        let found = JoinedFlags::of(section);
        mistakes.extend(found.mistakes);
        plan.warnings.extend(found.warnings);
    }
    // A flag from the command line is in every section.
    mistakes.dedup();
    mistakes
}

/// Resolves the sections of variants that [`select`] gave.
pub(crate) fn resolve_selected(
    project: &Project,
    request: &Request,
    toolkits: &BTreeMap<VariantName, Toolkit>,
    mut plan: Plan,
) -> Result<Plan> {
    plan.warnings.extend(project.general.loader_warnings.iter().cloned());
    let mut mistakes = check_flags(project, &mut plan);
    let mut failures = Vec::new();
    let sources = sections::CudaSources::of(project);
    for variant in &mut plan.variants {
        let Some(spec) = &variant.spec else { continue };
        let name = &variant.identity.name;
        let toolkit = spec.cuda.map(|cuda| toolkits.get(name).cloned().unwrap_or_else(|| Toolkit::from_table(cuda)));
        match sections::resolve(project, &sources, request, name, spec, toolkit.as_ref(), &mut plan.warnings) {
            Ok(sections) => variant.sections = sections,
            Err(error) if error.kind == ErrorKind::Input => mistakes.extend(error.diagnostics),
            Err(error) => failures.extend(error.diagnostics),
        }
    }
    // Several variants may give one warning.
    let mut seen = HashSet::new();
    plan.warnings.retain(|warning| seen.insert(warning.clone()));
    if let Err(error) = project.fail_if_strict(request.strict, &plan.warnings) {
        mistakes.extend(error.diagnostics);
    }
    let kind = if mistakes.is_empty() { ErrorKind::Failed } else { ErrorKind::Input };
    Error::unless_empty(kind, [mistakes, failures].concat())?;
    Ok(plan)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn curand_is_required_wherever_torch_may_come_without_it() {
        let required = |name: &str, torch: &str, stable_abi: Option<&str>| {
            let fields =
                json!({"name": "torch", "backend": "cuda", "torch": torch, "cuda": "13.0", "stable_abi": stable_abi});
            let variant: Identity = serde_json::from_value(fields).unwrap();
            variant.requirement_for(Component::named(name).unwrap())
        };
        let curand = Some("cuda-toolkit[curand]>=13,<14".to_owned());
        assert_eq!(required("curand", "2.14", None), None);
        assert_eq!(required("curand", "2.15", None), curand);
        assert_eq!(required("curand", "2.12", Some("2.10")), curand);
        assert_eq!(required("cublas", "2.16", Some("2.10")), None);
    }
}
