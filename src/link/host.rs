//! The host link, in which gcc makes a shared library of a variant's objects.

use std::sync::Arc;

use super::device::object_name;
use super::libraries::{DEVICE_RUNTIME, LinkLibraries, cuda_libraries, shared_runtime};
use super::manylinux;
use crate::error::{Diagnostic, Result};
use crate::event::Event;
use crate::frontend::{ProjectSource, Toolset};
use crate::nvcc::RELATIVE_PATHS;
use crate::run::{Blob, Cost, NodeContext, Output, Step};
use crate::util::{join, strings};

pub(super) const LIBRARY: &str = "library.so";
const STATIC_RUNTIME: &str = "libcudart_static.a";
const LINK_COST: Cost = Cost { seconds: 1.0, growth: 0.0, memory: 512 << 20, memory_per_byte: 2 };

/// The CUDA runtime: the shared one where the framework loads that, and else the archive. A CPU variant has none.
fn cuda_runtime(toolset: &Toolset, libraries: &LinkLibraries) -> Result<Option<String>> {
    let compilers = &toolset.compilers;
    if compilers.cuda.is_none() {
        return Ok(None);
    }
    if libraries.framework.conventions().brings_cuda {
        return Ok(shared_runtime(toolset));
    }
    let Some(archive) = cuda_libraries(toolset, &[STATIC_RUNTIME]).pop() else {
        let message = format!("{} links the CUDA runtime in, but its toolkit has no {STATIC_RUNTIME}", compilers.name);
        let help = if toolset.platform.is_cross() {
            "NVIDIA's wheels have it from CUDA 13; build this variant on a machine of its own system"
        } else {
            "name a toolkit that has it with `cuda-home`"
        };
        return Err(Diagnostic::new(message).help(help).input());
    };
    Ok(Some(archive))
}

/// Puts libraries on a link's command line, and their contents into its key.
fn add_libraries(link: &mut Step, libraries: impl IntoIterator<Item = String>) {
    for library in libraries {
        link.action.command.push(library.clone());
        link.action.tools.push(library);
    }
}

/// The note for an item of `[link] libraries` that did nothing for a variant.
pub(crate) fn unused_library(name: &str, variant: &str) -> Event {
    Event::Note(format!("`{name}` in `[link] libraries` is not linked into {variant}, which uses nothing of it"))
}

/// Links the objects. [`finish`] takes the library from the output.
pub(super) async fn link(
    context: &NodeContext,
    toolset: &Toolset,
    sources: &[Arc<ProjectSource>],
    objects: &[Blob],
    libraries: &LinkLibraries,
) -> Result<Output> {
    let compilers = &toolset.compilers;
    let mut command =
        strings([&*compilers.gcc.program, "-shared", "-fPIC", "-specs=./builtin.specs", "-o", LIBRARY, "@objects"]);
    command.push("-Wl,--gc-sections,--exclude-libs=ALL,-z,noexecstack".to_owned());
    // Otherwise another version of the project, loaded with RTLD_GLOBAL, would stand in for this one's own symbols.
    command.push("-Wl,-Bsymbolic".to_owned());
    command.extend(strings(RELATIVE_PATHS));
    if sources.iter().any(|source| source.uses_openmp()) {
        command.push("-fopenmp".to_owned());
    }
    // Otherwise the members of gcc's archives would add a megabyte of debug information.
    if !sources.iter().any(|source| source.has_debug_information()) {
        command.push("-Wl,--strip-debug".to_owned());
    }

    let mut link = compilers
        .step("link", "the library", command, &[LIBRARY])
        .with_cost(LINK_COST)
        .with_input("builtin.specs", manylinux::builtin_specs(context, compilers).await?)
        .with_input("objects", &*join((0..objects.len()).map(object_name), "\n"));
    for (index, object) in objects.iter().enumerate() {
        link = link.with_input(&object_name(index), *object);
    }
    link = libraries.add_archives(link);
    // The C++ library comes first among the shared ones: the framework exports its own copies of newer functions, which its next version need not have.
    link.action.command.extend(strings(["-Wl,--no-as-needed", "-lstdc++", "-Wl,--as-needed"]));
    link = manylinux::prepare_link(context, compilers, link).await?;

    link.action.command.push("-Wl,--no-as-needed".to_owned());
    add_libraries(&mut link, libraries.of_framework());
    add_libraries(&mut link, cuda_runtime(toolset, libraries)?);
    link.action.command.push("-Wl,--as-needed".to_owned());
    link = libraries.add_shared(link);
    add_libraries(&mut link, cuda_libraries(toolset, &[DEVICE_RUNTIME]));
    // Before glibc 2.34, and so in the sysroot, these parts of the C library are files of their own.
    link.action.command.extend(strings(["-ldl", "-lpthread", "-lrt", "-lutil"]));
    link.action.tools.extend(compilers.gcc.link_files.clone());
    // The linker's trace of the archives would bury its error.
    let without_trace = |found: Diagnostic| match found.refusal.as_deref() {
        Some(refusal) if !refusal.stderr.is_empty() => {
            let printed = compilers.mounts.readable(&refusal.stderr);
            found.detail(printed)
        }
        _ => found,
    };
    context.run(link).await.map_err(|error| error.map(without_trace))
}

/// Shows what the last link of a library has to say, and gives the library.
pub(super) fn finish(
    context: &NodeContext,
    toolset: &Toolset,
    libraries: &LinkLibraries,
    output: &Output,
) -> Result<Blob> {
    let compilers = &toolset.compilers;
    let printed = join(output.provenance.printed(), "");
    for warning in printed.lines().filter(|line| line.contains(": warning: ")) {
        context.tell_printed(&compilers.mounts, warning);
    }
    for name in libraries.unused_archives(&printed) {
        context.tell(unused_library(&name, &compilers.name));
    }
    output.file(LIBRARY)
}
