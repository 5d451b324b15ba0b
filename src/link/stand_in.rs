//! Makes a library to link against that has another's name and symbols, and no code.
//!
//! It has only the symbols that manylinux_2_28 allows, and is for the compilers' target.

use std::collections::BTreeMap;

use crate::abi::{Symbol, rank, symbols};
use crate::error::{Diagnostic, Result};
use crate::event::Label;
use crate::nvcc::Compilers;
use crate::run::{Blob, Cache, Computation, Cost, Key, NodeContext};
use crate::util::{map, strings};

const ASSEMBLY: &str = "stand-in.s";
const VERSION_SCRIPT: &str = "versions";
/// Older linkers export these from every library.
const LINKERS_OWN: [&str; 5] = ["_init", "_fini", "_end", "_edata", "__bss_start"];

/// A symbol at one of its versions.
struct Versioned<'a> {
    symbol: &'a Symbol,
    /// The driver's library has no versions.
    version: Option<&'a str>,
    numbers: Vec<u32>,
}

/// Each symbol that manylinux_2_28 allows, at its newest allowed version, by name.
fn allowed(all: &[Symbol]) -> BTreeMap<&str, Versioned<'_>> {
    let mut newest = BTreeMap::<&str, Versioned>::new();
    for symbol in all.iter().filter(|symbol| symbol.defined && !LINKERS_OWN.contains(&&*symbol.name)) {
        let version = symbol.version.as_deref();
        let (numbers, is_allowed) = rank(version.unwrap_or_default());
        if is_allowed && newest.get(&*symbol.name).is_none_or(|known| known.numbers < numbers) {
            newest.insert(&symbol.name, Versioned { symbol, version, numbers });
        }
    }
    newest
}

/// Assembly that defines a symbol with its kind and size, and no content.
fn definition(symbol: &Symbol) -> String {
    let (section, kind) = match symbol {
        Symbol { thread_local: true, .. } => (".section .tbss,\"awT\",%nobits", "tls_object"),
        Symbol { size: Some(_), .. } => (".bss", "object"),
        Symbol { size: None, .. } => (".text", "function"),
    };
    let name = &symbol.name;
    let size = symbol.size.unwrap_or(4).max(1);
    format!("{section}\n.balign 16\n.globl {name}\n.type {name},%{kind}\n.size {name},{size}\n{name}: .zero {size}\n")
}

fn version_script(symbols: &BTreeMap<&str, Versioned>) -> String {
    let mut versions = BTreeMap::<&str, String>::new();
    for (name, symbol) in symbols {
        if let Some(version) = symbol.version {
            *versions.entry(version).or_default() += &format!("{name};");
        }
    }
    if versions.is_empty() {
        return "{ global: *; };\n".to_owned();
    }
    versions.iter().map(|(version, names)| format!("{version} {{ {names} }};\n")).collect()
}

/// Builds the stand-in for a library, which is named by its path as steps see it.
pub(super) async fn stand_in(
    context: &NodeContext,
    compilers: &Compilers,
    library: String,
    soname: &str,
) -> Result<Blob> {
    let mut command = strings([&*compilers.gcc.program, "-shared", "-nostdlib", ASSEMBLY]);
    command.push(format!("-Wl,-z,noexecstack,--version-script={VERSION_SCRIPT}"));
    command.extend(strings([&*format!("-Wl,-soname={soname}"), "-o", soname]));
    let step = compilers.step("stand-in", soname, command, &[soname]);

    let path = compilers.mounts.real(&library);
    let write_sources = move |cache: &Cache| {
        let unreadable = |why| Diagnostic::new(format!("cannot read `{}`: {why}", path.display())).failed();
        let all = symbols(&map(&path)?).map_err(unreadable)?;
        let allowed = allowed(&all);
        let assembly: String = allowed.values().map(|versioned| definition(versioned.symbol)).collect();
        Ok(BTreeMap::from([
            (ASSEMBLY.to_owned(), cache.put(assembly.as_bytes())?),
            (VERSION_SCRIPT.to_owned(), cache.put(version_script(&allowed).as_bytes())?),
        ]))
    };
    let computation = Computation {
        label: Label { kind: "read", ..step.label.clone() },
        key: context.runner.results.with_tools(Key::of_own_work("stand-in"), &compilers.mounts, &[library])?,
        inputs: Vec::new(),
        memory: Cost::SMALL.memory,
        work: write_sources,
    };
    let sources = context.compute(computation).await?;
    let step =
        step.with_input(ASSEMBLY, sources.file(ASSEMBLY)?).with_input(VERSION_SCRIPT, sources.file(VERSION_SCRIPT)?);
    context.run(step).await?.file(soname)
}
