//! Finds, for each symbol and library that a variant's library asks for, what will provide it at import.

use std::collections::{BTreeSet, HashSet};

use serde::{Deserialize, Serialize};

use crate::abi::{self, Symbol, is_on_every_system};
use crate::config::Component;
use crate::error::{Diagnostic, Result};
use crate::frontend::Toolset;
use crate::link::{LinkLibraries, SharedLibrary, shared_runtime};
use crate::run::Cache;
use crate::util::map;

/// How the sonames of the libraries begin that give each of their symbols a version.
const WITH_VERSIONS: [&str; 10] = [
    "ld-linux",
    "libc.so",
    "libcudart.so",
    "libdl.so",
    "libgcc_s.so",
    "libgomp.so",
    "libm.so",
    "libpthread.so",
    "librt.so",
    "libstdc++.so",
];

/// What a library asks for, and what is amiss with that.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Imports {
    /// The sonames that it and the libraries that it brings along ask for.
    pub needed: BTreeSet<String>,
    /// Those among them that nothing provides, each with the library that asks for it.
    pub unprovided: Vec<String>,
    pub undefined: Vec<String>,
    /// Symbols that seem to be NVIDIA's, from a library that the variant has no copy of.
    pub unchecked: Vec<String>,
    pub beyond_limited_api: Vec<String>,
    pub beyond_stable_abi: Vec<String>,
    pub beyond_manylinux: Vec<String>,
}

/// What may provide symbols.
pub(super) struct Providers<'a> {
    pub toolset: &'a Toolset,
    pub libraries: &'a LinkLibraries,
    /// Python.h under the limited API.
    pub python_api: &'a str,
    pub cache: &'a Cache,
}

fn symbols_of(name: &str, library: &[u8]) -> Result<Vec<Symbol>> {
    abi::symbols(library).map_err(|why| Diagnostic::new(format!("cannot read `{name}`: {why}")).failed())
}

/// Takes the symbols that a library defines out of `open`, and returns them.
fn take_defined(open: &mut BTreeSet<&str>, offered: Vec<Symbol>) -> Vec<String> {
    let defined = offered.into_iter().filter(|symbol| symbol.defined).map(|symbol| symbol.name);
    defined.filter(|name| open.remove(&**name)).collect()
}

fn is_drivers(symbol: &str) -> bool {
    symbol.strip_prefix("cu").is_some_and(|rest| rest.starts_with(char::is_uppercase))
}

impl Providers<'_> {
    /// `symbols` and `needed` are those of the variant's library.
    pub fn resolve(&self, symbols: &[Symbol], needed: Vec<String>) -> Result<Imports> {
        let (compilers, framework) = (&self.toolset.compilers, &self.libraries.framework);
        let mut imports = Imports {
            needed: needed.into_iter().collect(),
            beyond_manylinux: abi::beyond_manylinux(symbols),
            ..Imports::default()
        };
        // A symbol with a version was found by the linker, in the library that the version belongs to.
        let is_open = |symbol: &&Symbol| !symbol.defined && !symbol.weak && symbol.version.is_none();
        let bundled = self.own_libraries(&mut imports)?;
        let symbols_at = |path: &str| symbols_of(path, &map(&compilers.mounts.real(path))?);
        let checked = bundled.iter().filter(|(library, _)| self.knows_providers_of(library));
        let mut open: BTreeSet<_> =
            checked.flat_map(|(_, symbols)| symbols).filter(is_open).map(|symbol| &*symbol.name).collect();
        // Such a library may use what the process has without naming it.
        take_defined(&mut open, symbols.to_vec());
        for path in compilers.gcc.runtime_libraries().into_iter().chain(shared_runtime(self.toolset)) {
            if !open.is_empty() {
                take_defined(&mut open, symbols_at(&path).unwrap_or_default());
            }
        }
        open.extend(symbols.iter().filter(is_open).map(|symbol| &*symbol.name));

        for path in self.libraries.of_framework() {
            let taken = take_defined(&mut open, symbols_at(&path)?);
            imports.beyond_stable_abi.extend(taken.into_iter().filter(|name| !framework.allows(name)));
        }
        for path in &self.libraries.nvidia {
            take_defined(&mut open, symbols_at(path)?);
        }
        for (_, symbols) in &bundled {
            take_defined(&mut open, symbols.clone());
        }

        let limited_api: HashSet<_> = abi::header_words(self.python_api).collect();
        for name in open {
            let list = if abi::is_pythons(name) {
                if self.libraries.limited_api.is_none() || limited_api.contains(name) {
                    continue;
                }
                &mut imports.beyond_limited_api
            } else if self.cannot_check(name) {
                &mut imports.unchecked
            } else {
                &mut imports.undefined
            };
            list.push(name.to_owned());
        }
        Ok(imports)
    }

    /// Whether a symbol looks like one of a library that the process will have, and that the link was not offered.
    fn cannot_check(&self, symbol: &str) -> bool {
        if self.toolset.compilers.cuda.is_none() {
            return false;
        }
        match Component::loaded_with_symbol(symbol) {
            Some(component) => {
                self.libraries.framework.conventions().brings_cuda
                    && !self.libraries.components.contains(&*component.name)
            }
            None => is_drivers(symbol) && !self.libraries.nvidia.iter().any(|path| path.contains("/libcuda.so")),
        }
    }

    /// Whether the link was given every library from which one of the project's may take a symbol without a version.
    fn knows_providers_of(&self, library: &SharedLibrary) -> bool {
        let is_known = |soname: &String| {
            let is_own = self.libraries.shared.iter().any(|other| other.soname == *soname);
            is_own || WITH_VERSIONS.iter().any(|start| soname.starts_with(start))
        };
        !is_on_every_system(&library.soname) && library.needed.iter().all(is_known)
    }

    /// The project's shared libraries that the link recorded, with their symbols. What they ask for goes to `imports`.
    fn own_libraries(&self, imports: &mut Imports) -> Result<Vec<(&SharedLibrary, Vec<Symbol>)>> {
        let recorded = imports.needed.clone();
        let mut found = Vec::new();
        for library in self.libraries.shared.iter().filter(|library| recorded.contains(&library.soname)) {
            let symbols = symbols_of(&library.soname, &self.cache.bytes(library.content)?)?;
            if !is_on_every_system(&library.soname) {
                let too_new = abi::beyond_manylinux(&symbols).into_iter();
                imports.beyond_manylinux.extend(too_new.map(|symbol| format!("{symbol}, in {}", library.soname)));
            }
            found.push((library, symbols));
            for soname in &library.needed {
                if !abi::is_at_hand(soname) && !recorded.contains(soname) && Component::with_soname(soname).is_none() {
                    imports.unprovided.push(format!("{soname}, for {}", library.soname));
                }
                imports.needed.insert(soname.clone());
            }
        }
        Ok(found)
    }
}
