//! Which variants a project has, and their names.

use std::collections::{BTreeSet, HashSet};
use std::fmt;
use std::str::FromStr;

use super::{Identity, Plan, Request, Skipped, VariantPlan};
use crate::capability::{CudaVersion, PythonVersion, TorchVersion};
use crate::config::{Bindings, Bounds, FrameworkKind, Project, System, VariantSpec, is_built};
use crate::error::{Diagnostic, Error, ErrorKind, Result, suggest};
use crate::framework::{Conventions, tvm_ffi};
use crate::util::{join, string_form};

/// For a pybind11 extension or a wrapped project, where a variant names none.
const DEFAULT_PYTHON: PythonVersion = PythonVersion::new(3, 12);

/// A variant's name on the Hub, which is also its folder's name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct VariantName(String);

pub(super) fn backend_tag(backend: &str, cuda: Option<CudaVersion>) -> String {
    cuda.map_or(backend.to_owned(), |cuda| format!("cu{}", cuda.compact()))
}

impl VariantName {
    /// The empty name, for the work of another build system, which has no variants.
    pub(crate) fn none() -> Self {
        Self(String::new())
    }

    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for VariantName {
    type Err = String;

    /// Names come back from manifests and are joined to paths, so nothing else passes.
    fn from_str(text: &str) -> Result<Self, String> {
        if Conventions::begins_variant_name(text) && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        {
            return Ok(Self(text.to_owned()));
        }
        Err(format!("`{text}` is not a variant's name"))
    }
}

impl fmt::Display for VariantName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

string_form!(VariantName);

/// Why a version of torch or CUDA is outside the project's bounds, if it is.
fn why_outside<T: Ord + Copy + fmt::Display>(bounds: Bounds<T>, version: T, what: &str) -> Option<String> {
    if let Some(min) = bounds.min
        && version < min
    {
        return Some(format!("the project needs {what} {min} or newer"));
    }
    if let Some(max) = bounds.max
        && version > max
    {
        return Some(format!("the project needs {what} {max} or older"));
    }
    None
}

fn why_no_library(project: &Project, spec: &VariantSpec) -> Option<&'static str> {
    if project.kind.is_wrapped() {
        return spec.cuda.is_none().then_some("a wrapped project is built for CUDA alone");
    }
    project.extensions_to_link(spec).is_empty().then_some("no extension is built for it")
}

fn why_skipped(project: &Project, spec: &VariantSpec, stable_abi: Option<TorchVersion>) -> Option<String> {
    let too_old = stable_abi.filter(|abi| spec.torch < *abi);
    why_outside(project.framework.torch, spec.torch, "torch")
        .or_else(|| why_outside(project.general.cuda, spec.cuda?, "CUDA"))
        .or_else(|| why_no_library(project, spec).map(String::from))
        .or_else(|| too_old.map(|abi| format!("torch {} is older than the stable ABI {abi}", spec.torch)))
}

/// Notes each of the project's backends that gets no variant.
fn skip_backends(project: &Project, plan: &mut Plan) {
    for backend in &project.general.backends {
        let reason = if !is_built(backend) {
            "cukiln compiles for CUDA and the CPU only"
        } else if !project.variants.iter().any(|spec| spec.backend() == *backend) {
            "the variant set has none for this backend"
        } else {
            continue;
        };
        plan.skipped.push(Skipped { name: (*backend).to_owned(), reason: reason.to_owned() });
    }
}

/// An identity with the name that its framework gives it.
fn named(identity: Identity) -> Identity {
    let mut name = identity.framework().variant_name(&identity.backend_tag(), identity.system);
    if let Some(python) = identity.python {
        name += &format!("-cp{}", python.abi_version());
    }
    Identity { name: VariantName(name), ..identity }
}

/// All that a noarch variant has, but for its name.
fn unnamed(backend: &str) -> Identity {
    let name = VariantName(String::new());
    Identity {
        name,
        backend: backend.to_owned(),
        torch: None,
        tvm_ffi: None,
        cuda: None,
        system: None,
        python: None,
        stable_abi: None,
    }
}

impl Identity {
    /// Of a variant that a project's own build is run for.
    pub(crate) fn of_own_build(spec: &VariantSpec) -> Self {
        let (torch, system, python) =
            (Some(spec.torch), Some(spec.system), Some(spec.python.unwrap_or(DEFAULT_PYTHON)));
        named(Self { torch, cuda: spec.cuda, system, python, ..unnamed(spec.backend()) })
    }
}

fn identity(project: &Project, spec: &VariantSpec) -> Result<Identity> {
    let mut identity = Identity { cuda: spec.cuda, system: Some(spec.system), ..unnamed(spec.backend()) };
    let has_pybind11 = project.extensions().iter().any(|extension| extension.bindings == Bindings::Pybind11);
    let is_free_threaded = spec.python.is_some_and(|python| python.is_free_threaded);
    if has_pybind11 || is_free_threaded || project.kind.is_wrapped() {
        identity.python = Some(spec.python.unwrap_or(DEFAULT_PYTHON));
    }
    if project.framework.kind == FrameworkKind::TvmFfi {
        identity.tvm_ffi = Some(spec.tvm_ffi.unwrap_or(tvm_ffi::DEFAULT_VERSION));
    } else if spec.names_torch() {
        identity.torch = Some(spec.torch);
        identity.stable_abi = project.framework.stable_abi(spec.backend());
    } else {
        let error = Diagnostic::new("the project is for torch, but this variant names none").at(&spec.span, "");
        return Err(error.help("add a line like `torch = \"2.12\"`").input());
    }
    Ok(named(identity))
}

/// Adds the variants of a project that has code to compile.
fn add_compiled_variants(project: &Project, plan: &mut Plan) -> Result<()> {
    for spec in project.variants.iter().filter(|spec| project.general.backends.contains(&spec.backend())) {
        let identity = identity(project, spec)?;
        if let Some(reason) = why_skipped(project, spec, identity.stable_abi) {
            plan.skipped.push(Skipped { name: identity.name.to_string(), reason });
            continue;
        }
        let torch_of = |variant: &VariantPlan| variant.spec.as_ref().map(|spec| spec.torch);
        let variant = VariantPlan { identity, sections: Vec::new(), spec: Some(spec.clone()) };
        let python_of = |variant: &VariantPlan| variant.spec.as_ref().and_then(|spec| spec.python);
        match plan.variants.iter_mut().find(|old| old.identity.name == variant.identity.name) {
            None => plan.variants.push(variant),
            Some(old) if torch_of(old) == torch_of(&variant) && python_of(old) == python_of(&variant) => {
                let message = format!("variant {} is listed twice", variant.identity.name);
                return Err(Diagnostic::new(message)
                    .at(&spec.span, "")
                    .help("list each pair of torch and CUDA once")
                    .input());
            }
            // A stable-ABI or tvm-ffi variant is built once for each toolkit, by the table with the newest torch.
            Some(old) if torch_of(old) < torch_of(&variant) => *old = variant,
            Some(_) => {}
        }
    }
    // Stable-ABI variants share names. One that is built is not also skipped, and none is skipped twice.
    let mut seen: HashSet<_> = plan.variants.iter().map(|variant| variant.identity.name.to_string()).collect();
    plan.skipped.retain(|skipped| seen.insert(skipped.name.clone()));
    Ok(())
}

fn noarch(backend: &str) -> VariantPlan {
    VariantPlan { identity: named(unnamed(backend)), sections: Vec::new(), spec: None }
}

fn glob(pattern: &str) -> Result<globset::GlobMatcher> {
    let glob = globset::Glob::new(pattern).map_err(|error| Diagnostic::new(format!("--variant: {error}")).input())?;
    Ok(glob.compile_matcher())
}

impl Request {
    /// Those of some built variants that the globs match. Each glob must match one.
    pub(crate) fn pick(&self, mut names: Vec<VariantName>) -> Result<Vec<VariantName>> {
        let globs = self.variants.iter().map(|pattern| glob(pattern)).collect::<Result<Vec<_>>>()?;
        let known: Vec<_> = names.iter().map(VariantName::as_str).collect();
        if let Some(unmatched) = globs.iter().find(|glob| !known.iter().any(|name| glob.is_match(name))) {
            let pattern = unmatched.glob().glob();
            let error = Diagnostic::new(format!("no built variant matches `{pattern}`"));
            return Err(error.help(suggest(pattern, &known)).input());
        }
        names.retain(|name| globs.is_empty() || globs.iter().any(|glob| glob.is_match(name.as_str())));
        Ok(names)
    }
}

/// The system of a variant that the request leaves out because it is not this host's.
fn foreign_system(variant: &VariantPlan, request: &Request) -> Option<System> {
    variant.identity.system.filter(|system| request.host_only && *system != System::host())
}

/// Fails unless a glob matches a variant that can be built.
fn check_matches(glob: &globset::GlobMatcher, plan: &Plan, request: &Request) -> Result<()> {
    let matched: Vec<_> =
        plan.variants.iter().filter(|variant| glob.is_match(variant.identity.name.as_str())).collect();
    if matched.iter().any(|variant| foreign_system(variant, request).is_none()) {
        return Ok(());
    }
    let pattern = glob.glob().glob();
    let help = if let Some(foreign) = matched.first() {
        format!("{} is for another system; pass `--cross`, or build it there", foreign.identity.name)
    } else if let Some(skipped) = plan.skipped.iter().find(|skipped| glob.is_match(&skipped.name)) {
        format!("{} is skipped: {}", skipped.name, skipped.reason)
    } else {
        let names: Vec<_> = plan.variants.iter().map(|variant| variant.identity.name.as_str()).collect();
        suggest(pattern, &names)
    };
    Err(Diagnostic::new(format!("no variant to build matches `{pattern}`")).help(help).input())
}

/// Keeps the variants that the globs match. Each glob must match one that can be built.
fn keep_named(plan: &mut Plan, request: &Request) -> Result<()> {
    let mut globs = Vec::new();
    for pattern in &request.variants {
        let glob = glob(pattern)?;
        check_matches(&glob, plan, request)?;
        globs.push(glob);
    }
    if !globs.is_empty() {
        plan.skipped.clear();
        plan.variants.retain(|variant| globs.iter().any(|glob| glob.is_match(variant.identity.name.as_str())));
    }
    for variant in std::mem::take(&mut plan.variants) {
        if let Some(system) = foreign_system(&variant, request) {
            let name = variant.identity.name.to_string();
            plan.skipped.push(Skipped { name, reason: format!("it is built on {system}, or with `--cross`") });
        } else {
            plan.variants.push(variant);
        }
    }
    Ok(())
}

/// The mistake of a variant whose torch has no wheel for its Python. The facts speak only for pip's default index.
fn torch_lacks_python(variant: &VariantPlan) -> Option<Diagnostic> {
    let spec = variant.spec.as_ref().filter(|spec| spec.torch_home.is_none() && spec.torch_index.is_none())?;
    let (torch, python) = variant.identity.torch.zip(variant.identity.python)?;
    let pythons = torch.pythons().filter(|pythons| !pythons.contains(&python))?;
    let help = format!(
        "give torch {torch} a table of its own with some of {}; or set `torch-index` to an index that has such a wheel",
        join(pythons, ", ")
    );
    Some(Diagnostic::new(format!("torch {torch} has no wheel for Python {python}")).at(&spec.span, "").help(help))
}

fn check_pythons(plan: &Plan) -> Result<()> {
    // The variants of one table may differ only in their toolkit or system.
    let mut seen = HashSet::new();
    let mistakes = plan.variants.iter().filter_map(torch_lacks_python).filter(|mistake| seen.insert(mistake.clone()));
    Error::unless_empty(ErrorKind::Input, mistakes.collect())
}

/// Names the variants that a request selects, without resolving their sections.
pub(crate) fn select(project: &Project, request: &Request) -> Result<Plan> {
    let mut plan = Plan::empty();
    if project.framework.kind == FrameworkKind::Mlx {
        plan.skipped
            .push(Skipped { name: "mlx".to_owned(), reason: "cukiln builds for torch and tvm-ffi only".to_owned() });
    } else if project.is_compiled() {
        skip_backends(project, &mut plan);
        add_compiled_variants(project, &mut plan)?;
    } else {
        let backends: BTreeSet<_> = project.general.backends.iter().collect();
        plan.variants = backends.into_iter().map(|backend| noarch(backend)).collect();
    }
    keep_named(&mut plan, request)?;
    check_pythons(&plan)?;
    Ok(plan)
}
