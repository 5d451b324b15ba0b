//! Reads a linked library: which images it holds for each source, and what it would lack when it is loaded.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::link::Objects;
use super::link_libraries::LinkLibraries;
use super::lost::{HostKernels, LostKernels};
use super::requests::LIMITED_API;
use super::symbols::{Imports, Providers};
use super::toolset::Toolset;
use crate::config::{Extension, Project};
use crate::digest::Digest;
use crate::error::{Diagnostic, Error, ErrorKind, Result};
use crate::event::Label;
use crate::fatbin::{Depth, demangle, read_bytes};
use crate::framework::Conventions;
use crate::manifest::{Found, attribute};
use crate::nvcc::{Compilers, python_include};
use crate::package::abi;
use crate::plan::{VariantName, VariantPlan};
use crate::run::{Blob, Cache, Computation, Key, NodeContext, Step};
use crate::util::{count, join, strings};

/// The name of the output that holds an [`Evidence`].
const EVIDENCE: &str = "evidence";
const PYTHON_API: &str = "python.ii";

/// What a library holds and lacks.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Evidence {
    /// For each unit.
    pub found: Vec<Found>,
    /// For each unit.
    pub lost: Vec<LostKernels>,
    pub imports: Imports,
    rpaths: Vec<String>,
    /// The Python modules that it can be imported as.
    modules: Vec<String>,
}

/// How a package gets at its library.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Loading {
    Import,
    Path,
    Either,
}

/// What a variant's evidence is read from.
struct Examination {
    toolset: Arc<Toolset>,
    library: Blob,
    objects: Objects,
    libraries: LinkLibraries,
    /// Python.h under the limited API.
    python_api: Blob,
}

impl Examination {
    fn unreadable(&self, why: String) -> Error {
        Diagnostic::new(format!("cannot vouch for the library of {}: {why}", self.toolset.compilers.variant)).failed()
    }

    fn examine(&self, cache: &Cache) -> Result<Evidence> {
        let bad = |why| self.unreadable(why);
        let library = cache.bytes(self.library)?;
        let mut modules = Vec::new();
        let mut host_kernels = Vec::new();
        for object in &self.objects.blobs {
            let object = cache.bytes(*object)?;
            let found = read_bytes(&object, Depth::Kernels).map_err(bad)?;
            host_kernels.push(if found.is_empty() {
                HostKernels::default()
            } else {
                HostKernels::read(&object).map_err(bad)?
            });
            modules.push(found);
        }
        let shipped = read_bytes(&library, Depth::Kernels).map_err(bad)?;
        let found = attribute(&modules, &self.objects.device_links, &shipped).map_err(bad)?;
        let lost = host_kernels.into_iter().zip(&found).map(|(kernels, found)| kernels.lost(&found.images)).collect();

        let symbols = abi::symbols(&library).map_err(bad)?;
        let python_api = cache.text(self.python_api)?;
        let providers =
            Providers { toolset: &self.toolset, libraries: &self.libraries, python_api: &python_api, cache };
        let imports = providers.resolve(&symbols, abi::dependencies(&library).map_err(bad)?.needed)?;
        let exported = symbols.iter().filter(|symbol| symbol.defined);
        let modules = strings(exported.filter_map(|symbol| symbol.name.strip_prefix("PyInit_")));
        Ok(Evidence { found, lost, imports, modules, rpaths: abi::absolute_rpaths(&library).map_err(bad)? })
    }
}

/// Python.h as preprocessed under the limited API. What it declares then is what that API has.
fn limited_api_step(compilers: &Compilers) -> Step {
    let include = python_include();
    let define = format!("-D{LIMITED_API}");
    let command = [&*compilers.gcc.program, "-E", "-P", "-x", "c", &define, "-I", &include, "api.c", "-o", PYTHON_API];
    let mut step = compilers.step("query", "Python's limited API", strings(command), &[PYTHON_API]);
    step.action.tools.push(format!("{include}/patchlevel.h"));
    step.with_input("api.c", "#include <Python.h>\n#include <structmember.h>\n")
}

/// Reads a library, and gives its [`Evidence`] as JSON.
pub(super) async fn gather(
    context: &NodeContext,
    toolset: &Arc<Toolset>,
    library: Blob,
    objects: Objects,
    libraries: LinkLibraries,
) -> Result<Blob> {
    let compilers = &toolset.compilers;
    let python_api = context.run(limited_api_step(compilers)).await?.file(PYTHON_API)?;
    let files = [library, python_api].into_iter().chain(objects.blobs.iter().copied());
    let files = files.chain(libraries.shared.iter().map(|shared| shared.content));
    let key = Key::of_own_work("read")
        .with("the variant", Digest::of(&compilers.variant))
        .with("the device links", Digest::of(format!("{:?}", objects.device_links)))
        .with("the library", Digest::of_parts(files.map(|blob| blob.digest)));
    let providers = [toolset.framework_libraries(&libraries), libraries.nvidia.clone()].concat();
    let key = context.runner.results.with_tools(key, &compilers.mounts, &providers)?;
    let label = Label { kind: "read", group: compilers.variant.clone(), subject: "the library".to_owned() };
    let examination = Examination { toolset: toolset.clone(), library, objects, libraries, python_api };
    let work =
        move |cache: &Cache| Ok(BTreeMap::from([(EVIDENCE.to_owned(), cache.put_json(&examination.examine(cache)?)?)]));
    context
        .compute(Computation { label, key, inputs: vec![library], memory: 3 * library.size, work })
        .await?
        .file(EVIDENCE)
}

/// How many names a message lists.
const MOST_LISTED: usize = 20;

/// The first [`MOST_LISTED`] of some names, a line each.
pub(super) fn listed(names: impl IntoIterator<Item = String>) -> String {
    let mut lines: Vec<_> = names.into_iter().collect();
    if lines.len() > MOST_LISTED {
        let more = lines.len() - MOST_LISTED;
        lines.truncate(MOST_LISTED);
        lines.push(format!("and {more} more"));
    }
    join(lines.iter().map(|line| format!("  {line}")), "\n")
}

/// `f`, for `void space::f<int>(int)`.
fn unqualified(demangled: &str) -> String {
    let name = demangled.replace("(anonymous namespace)", "");
    let qualified = name.split(['(', '<', '[']).next().unwrap_or_default();
    qualified.rsplit([':', ' ']).next().unwrap_or_default().to_owned()
}

/// A symbol, with the skipped section whose sources name it.
fn with_likely_home(symbol: &str, project: &Project, plan: &VariantPlan) -> String {
    let name = demangle(symbol);
    let Some(spec) = &plan.spec else { return name };
    let word = unqualified(&name);
    let names_it = |path: &String| {
        let Ok(text) = fs_err::read_to_string(project.root.join(path)) else { return false };
        text.split(|c: char| !c.is_alphanumeric() && c != '_').any(|found| found == word)
    };
    let why_skipped = project.skipped_by(spec);
    let skipped = project.sections.iter().filter_map(|section| Some((section, why_skipped(section)?)));
    let home = skipped
        .filter(|(section, _)| section.src.iter().any(names_it))
        .max_by_key(|(section, _)| section.backend == Some(&plan.identity.backend));
    let Some((section, reason)) = home else { return name };
    format!("{name}\n    probably in section `{}`, which is skipped: {reason}", section.name)
}

impl Evidence {
    /// Whether the library is to be imported as an extension's module. It fails if it must be, and cannot.
    pub fn check_extension(&self, extension: &Extension, variant: &VariantName, loading: Loading) -> Result<bool> {
        let name = extension.short_name();
        let is_importable = self.modules.iter().any(|module| module == name);
        if is_importable || loading != Loading::Import {
            return Ok(is_importable && loading != Loading::Path);
        }
        let mut message =
            format!("`{}` of {variant} has no PyInit_{name}, so Python cannot import it", extension.module);
        if !self.modules.is_empty() {
            message += &format!("; it defines the module `{}`", self.modules.join("`, `"));
        }
        let help =
            "name the extension after its module, or define one, as with `PYBIND11_MODULE(TORCH_EXTENSION_NAME, m)`";
        Err(Diagnostic::new(message).help(help).failed())
    }

    /// Fails if the framework imports the library as the module `id`, and Python cannot.
    pub fn check_module(&self, id: &str, variant: &VariantName, conventions: &Conventions) -> Result<()> {
        let Conventions { registration: Some(registration), name_macro, .. } = conventions else { return Ok(()) };
        if self.modules.iter().any(|module| module == id) {
            return Ok(());
        }
        let mut message = format!("the library of {variant} has no PyInit_{id}, so Python cannot import it");
        if !self.modules.is_empty() {
            message += &format!("; it defines the module `{}`", self.modules.join("`, `"));
        }
        let help = format!("end the binding with `REGISTER_EXTENSION({name_macro})`, from \"{}\"", registration.name);
        Err(Diagnostic::new(message).help(help).failed())
    }

    /// Fails for what would break the import. What only limits where the library loads comes back as warnings.
    pub fn judge(&self, project: &Project, plan: &VariantPlan, release: bool) -> Result<Vec<Diagnostic>> {
        let name = &plan.identity.name;
        // `{}` in `what` stands for the number of symbols.
        let finding = |lines: Vec<String>, what: &str, help: &str| {
            if lines.is_empty() {
                return None;
            }
            let what = what.replace("{}", &count(lines.len(), "symbol"));
            Some(Diagnostic::new(format!("the library of {name} {what}")).detail(listed(lines)).help(help))
        };
        let mut undefined = self.imports.undefined.clone();
        // Finding a home reads sources, so only the symbols that are shown get one.
        for symbol in undefined.iter_mut().take(MOST_LISTED) {
            *symbol = with_likely_home(symbol, project, plan);
        }
        let failures = [
            finding(
                undefined,
                "needs {} that nothing defines",
                "list the source that defines it, name its library in `[link]` of cukiln.toml, or guard its use, as with `#if CUDART_VERSION >= 12080`",
            ),
            finding(
                self.imports.beyond_limited_api.clone(),
                "uses {} outside Python's limited API of 3.9",
                if project.python.is_some() {
                    "write `bindings = \"pybind11\"` for its extension"
                } else {
                    "register ops with torch's library macros, not with pybind11"
                },
            ),
            finding(
                self.imports.beyond_stable_abi.iter().map(|symbol| demangle(symbol)).collect(),
                "uses {} outside torch's stable ABI",
                "use only torch/csrc/stable and torch/headeronly, or remove `stable-abi`",
            ),
            finding(
                self.imports.unprovided.clone(),
                "brings along a library that needs others, which nothing provides",
                "name those in `[link] libraries` too, and put them into a folder of `search`",
            ),
            finding(
                self.rpaths.clone(),
                "has an RPATH into this machine",
                "remove `-rpath` from `[link] flags`, or use a gcc that adds none, such as the one that cukiln fetches",
            ),
        ];
        Error::unless_empty(ErrorKind::Failed, failures.into_iter().flatten().collect())?;
        let unchecked = finding(
            self.imports.unchecked.clone(),
            "uses {} from a library of NVIDIA's that it was not linked against, so nothing vouches for the import",
            "name that library in `[link] libraries` of cukiln.toml, or install it into `cuda-home`",
        );
        let too_new = finding(
            self.imports.beyond_manylinux.clone(),
            "needs {} newer than manylinux_2_28",
            "neither the Hub nor a wheel takes it; use the gcc that cukiln fetches",
        );
        let mut warnings = Vec::from_iter(unchecked);
        if release {
            warnings.extend(too_new);
        }
        Ok(warnings)
    }
}
