//! Lets a new gcc link a library that loads on manylinux_2_28.
//!
//! The link sees stand-ins for libstdc++ and libgcc_s that export only the symbols which such a system has. The few
//! newer ones that the code needs then come from gcc's static archives and stay hidden in the library. All state, such
//! as streams, locales and exceptions in flight, stays in the one shared libstdc++ that the framework uses too.

use super::stand_in::stand_in;
use crate::error::Result;
use crate::nvcc::Compilers;
use crate::run::{Blob, NodeContext, STDOUT, Step};
use crate::util::strings;

/// The libraries that get a stand-in: its file's name, and the soname.
const LIBRARIES: [(&str, &str); 2] = [("libstdc++.so", "libstdc++.so.6"), ("libgcc_s.so.1", "libgcc_s.so.1")];
/// What `-lgcc_s` finds. Like gcc's own, it adds the archive, which alone has Arm's atomics.
const LIBGCC_SCRIPT: &str = "GROUP ( portable/libgcc_s.so.1 -lgcc )\n";

/// `<iostream>` refers to this only so that an old libstdc++ is refused. The framework has set up the streams already.
const SHIM: &str = "namespace std { __attribute__((visibility(\"hidden\"), weak)) void ios_base_library_init() {} }\n";

/// Gives a link the stand-ins and the archive behind them. With an installed gcc it stays as it is.
pub(super) async fn prepare_link(context: &NodeContext, compilers: &Compilers, mut link: Step) -> Result<Step> {
    let Some(layout) = &compilers.gcc.fetched else { return Ok(link) };
    let folder = &layout.libraries;
    for (name, soname) in LIBRARIES {
        let library = stand_in(context, compilers, layout.shared_library(soname), soname).await?;
        link = link.with_input(&format!("portable/{name}"), library);
    }
    let archive = format!("{folder}/libstdc++.a");
    link.action.command.extend(strings(["shim.cpp", "-Lportable", &archive]));
    link.action.tools.extend([archive, format!("{}/lib64/libc.so.6", layout.sysroot)]);
    Ok(link.with_input("shim.cpp", SHIM).with_input("portable/libgcc_s.so", LIBGCC_SCRIPT))
}

/// Like [`SHIM`], for what may be a program of its own. An older libstdc++ sets its streams up only when it is asked to.
const SHIM_WITH_STREAMS: &str =
    "#include <ios>\nstatic std::ios_base::Init streams __attribute__((init_priority(101)));\n";

/// These specs make a library that is compiled for this machine's processor say which level of x86-64 it needs. Packing,
/// auditwheel and the loader all read that.
const MARK_NATIVE: &str = "*self_spec:\n+ %{march=native:-mneeded}\n\n";
const FIRST_WITH_MNEEDED: u32 = 11;

/// The files that do the same for another build system's links, once they replace the fetched gcc's own, by their names.
pub(crate) async fn portable_runtime(context: &NodeContext, compilers: &Compilers) -> Result<Vec<(String, Blob)>> {
    let Some(layout) = &compilers.gcc.fetched else { return Ok(Vec::new()) };
    let mut files = Vec::new();
    for (_, soname) in LIBRARIES {
        let library = stand_in(context, compilers, layout.shared_library(soname), soname).await?;
        files.push((soname.to_owned(), library));
    }
    let command = strings([&*compilers.gcc.program, "-c", "-O2", "-fPIC", "shim.cpp", "-o", "shim.o"]);
    let shim = compilers.step("stand-in", "shim.cpp", command, &["shim.o"]);
    let shim = context.run(shim.with_input("shim.cpp", &*[SHIM_WITH_STREAMS, SHIM].concat())).await?.file("shim.o")?;
    let script = context.cache().put(b"GROUP ( libstdc++.so.6 cukiln-shim.o libstdc++.a )\n")?;
    let mut specs = context.cache().text(builtin_specs(context, compilers).await?)?;
    let major = compilers.gcc.version.split('.').next().and_then(|major| major.parse().ok());
    if compilers.gcc.triple.starts_with("x86_64") && major >= Some(FIRST_WITH_MNEEDED) {
        specs += MARK_NATIVE;
    }
    let specs = context.cache().put(specs.as_bytes())?;
    files.extend(
        [("cukiln-shim.o", shim), ("libstdc++.so", script), ("specs", specs)]
            .map(|(name, blob)| (name.to_owned(), blob)),
    );
    Ok(files)
}

/// conda-forge's gcc adds its own folder as an RPATH through its specs file, so links use the built-in specs instead.
pub(super) async fn builtin_specs(context: &NodeContext, compilers: &Compilers) -> Result<Blob> {
    let step = compilers.step("query", "g++ -dumpspecs", strings([&*compilers.gcc.program, "-dumpspecs"]), &[STDOUT]);
    context.runner.run_for_directives(step).await?.file(STDOUT)
}
