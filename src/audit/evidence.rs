//! Reads a linked library: which images it holds for each source, and what it would lack when it is loaded.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::missing_kernels::{HostKernels, MissingKernels};
use super::optimised_link;
use super::symbols::{Imports, Providers};
use crate::abi;
use crate::digest::Digest;
use crate::error::{Diagnostic, Error, Result};
use crate::event::Label;
use crate::fatbin::{Depth, Module, read_bytes};
use crate::frontend::Toolset;
use crate::link::{DEVICE_RUNTIME, Link, LinkLibraries, Objects, cuda_libraries};
use crate::manifest::{Found, Source, Unclaimed, attribute, prebuilt};
use crate::nvcc::Compilers;
use crate::plan::SectionOf;
use crate::run::{Blob, Cache, Computation, Key, NodeContext, Step};
use crate::toolchain::Role;
use crate::util::{map, strings};

/// The name of the output that holds an [`Evidence`].
const EVIDENCE: &str = "evidence";
const PYTHON_API: &str = "python.ii";

/// What a library holds and lacks.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Evidence {
    /// The images found for each source, in the order of the sources.
    pub found: Vec<Found>,
    /// The kernels that each source relies on and lacks, in the same order.
    pub(super) missing_kernels: Vec<MissingKernels>,
    /// The device code of the archives that were linked in, and of the shared libraries that it brings along.
    pub prebuilt: Vec<SectionOf<Source>>,
    pub imports: Imports,
    pub(super) rpaths: Vec<String>,
    /// The Python modules that it can be imported as.
    pub(super) modules: Vec<String>,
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
        Diagnostic::new(format!("cannot vouch for the library of {}: {why}", self.toolset.compilers.name)).failed()
    }

    /// Traces the rest of a library's device code to the archives that it came from, the device runtime among them.
    fn linked_in(&self, unclaimed: &mut Unclaimed, links: &[&Module], cache: &Cache) -> Result<Vec<SectionOf<Source>>> {
        let mut sections = Vec::new();
        if unclaimed.is_empty() {
            return Ok(sections);
        }
        let mut claim = |name: &str, bytes: &[u8]| {
            // A file that a flag names may be anything, such as a version script.
            let offered = read_bytes(bytes, Depth::Digests).unwrap_or_default();
            let copy_of =
                |member: Module| Some(Module { file: member.file.clone(), ..unclaimed.claim(&member)?.clone() });
            sections.extend(prebuilt::of_archive(name, offered.into_iter().filter_map(copy_of).collect(), links));
        };
        for (name, content) in self.libraries.linked_in() {
            claim(&name, &cache.bytes(content)?);
        }
        for path in cuda_libraries(&self.toolset, &[DEVICE_RUNTIME]) {
            claim(DEVICE_RUNTIME, &map(&self.toolset.compilers.mounts.real(&path))?);
        }
        Ok(sections)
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
        let mut unclaimed = Unclaimed::of(&shipped);
        let mut found = attribute(&modules, &self.objects.device_links, &mut unclaimed);
        let registered: Vec<_> = host_kernels.iter().map(|kernels| &kernels.registered[..]).collect();
        optimised_link::credit(&mut found, &self.objects.device_links, &registered);
        let links: Vec<_> = shipped.iter().filter(|module| module.device_link).collect();
        let mut prebuilt = self.linked_in(&mut unclaimed, &links, cache)?;
        unclaimed.finish().map_err(bad)?;
        let missing_kernels =
            host_kernels.into_iter().zip(&found).map(|(kernels, found)| kernels.missing_from(&found.images)).collect();

        let symbols = abi::symbols(&library).map_err(bad)?;
        let python_api = cache.text(self.python_api)?;
        let providers =
            Providers { toolset: &self.toolset, libraries: &self.libraries, python_api: &python_api, cache };
        let imports = providers.resolve(&symbols, abi::dependencies(&library).map_err(bad)?.needed)?;
        for library in self.libraries.shared.iter().filter(|library| imports.needed.contains(&library.soname)) {
            let modules = read_bytes(&cache.bytes(library.content)?, Depth::Kernels);
            let modules = modules.map_err(|why| bad(format!("`{}`: {why}", library.soname)))?;
            prebuilt.extend(prebuilt::of_library(&library.soname, &modules));
        }
        let exported = symbols.iter().filter(|symbol| symbol.defined);
        let modules = strings(exported.filter_map(|symbol| symbol.name.strip_prefix("PyInit_")));
        Ok(Evidence {
            found,
            missing_kernels,
            prebuilt,
            imports,
            modules,
            rpaths: abi::absolute_rpaths(&library).map_err(bad)?,
        })
    }
}

/// Python.h as preprocessed under the limited API. What it declares then is what that API has.
fn limited_api_step(compilers: &Compilers, limited_api: Option<&str>) -> Step {
    let include = Role::Python.mount();
    let define = limited_api.map_or("-UPy_LIMITED_API".to_owned(), |limited_api| format!("-D{limited_api}"));
    let command = [&*compilers.gcc.program, "-E", "-P", "-x", "c", &define, "-I", &include, "api.c", "-o", PYTHON_API];
    let mut step = compilers.step("query", "Python's limited API", strings(command), &[PYTHON_API]);
    step.action.tools.push(format!("{include}/patchlevel.h"));
    step.with_input("api.c", "#include <Python.h>\n#include <structmember.h>\n")
}

/// Reads a library, and gives its [`Evidence`] as JSON.
pub(crate) async fn read_evidence(context: &NodeContext, toolset: &Arc<Toolset>, link: Link) -> Result<Blob> {
    let Link { library, objects, libraries } = link;
    let compilers = &toolset.compilers;
    let python_api = context.run(limited_api_step(compilers, libraries.limited_api)).await?.file(PYTHON_API)?;
    let files = [library, python_api].into_iter().chain(objects.blobs.iter().copied());
    let files = files.chain(libraries.shared.iter().map(|shared| shared.content));
    let (names, contents): (Vec<_>, Vec<_>) = libraries.linked_in().into_iter().unzip();
    let files = files.chain(contents);
    let key = Key::of_own_work("read")
        .with("the variant", Digest::of(&compilers.name))
        .with("the limited API", Digest::of(libraries.limited_api.unwrap_or_default()))
        .with("the names of the archives", Digest::of_parts(names))
        .with("the device links", Digest::of(format!("{:?}", objects.device_links)))
        .with("the library", Digest::of_parts(files.map(|blob| blob.digest)));
    let providers = [libraries.of_framework(), libraries.nvidia.clone()].concat();
    let key = context.runner.results.with_tools(key, &compilers.mounts, &providers)?;
    let label = Label { kind: "read", group: compilers.name.clone(), subject: "the library".to_owned() };
    let examination = Examination { toolset: toolset.clone(), library, objects, libraries, python_api };
    let work =
        move |cache: &Cache| Ok(BTreeMap::from([(EVIDENCE.to_owned(), cache.put_json(&examination.examine(cache)?)?)]));
    context
        .compute(Computation { label, key, inputs: vec![library], memory: 3 * library.size, work })
        .await?
        .file(EVIDENCE)
}
