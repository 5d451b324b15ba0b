//! The device link, which joins the device code of the sources and archives that were compiled with `-rdc`.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::libraries::{Archive, DEVICE_RUNTIME, cuda_libraries};
use super::optimisation::optimising;
use crate::abi;
use crate::capability::Images;
use crate::error::{Diagnostic, Result};
use crate::frontend::ProjectSource;
use crate::nvcc::{OBJECT, RELATIVE_PATHS, gencodes};
use crate::run::{Blob, NodeContext, Step};
use crate::util::{listed, strings};

/// How the function begins that a relocatable object calls at start-up, and that its device link defines.
const REGISTER_LINKED: &str = "__cudaRegisterLinkedBinary";

/// A variant's objects.
pub(crate) struct Objects {
    /// One for each source, then one for each device link.
    pub blobs: Vec<Blob>,
    /// For each source that is relocatable, the place in `blobs` of its device link.
    pub device_links: Vec<Option<usize>>,
}

/// The name under which a link sees its object at an index.
pub(super) fn object_name(index: usize) -> String {
    format!("{index}.o")
}

/// The device link of some objects for a set of images. It takes its other settings from `source`.
fn device_link_step(
    source: &ProjectSource,
    images: &Images,
    objects: impl Iterator<Item = Blob>,
    archives: &[&Archive],
) -> Step {
    let toolset = &source.toolset;
    let compilers = &toolset.compilers;
    let host_flags = format!("-Xcompiler=-fPIC,{}", RELATIVE_PATHS.join(","));
    let mut command = toolset.nvcc_command();
    // `--keep` gives the temporary files names without the process id.
    command.extend(strings(["-dlink", "--keep", "-Wno-deprecated-gpu-targets", &host_flags, "-o", OBJECT]));
    command.extend(source.packing_flags());
    let device_runtime = cuda_libraries(toolset, &[DEVICE_RUNTIME]);
    if toolset.platform.is_cross() {
        // nvcc would take the host's.
        command.push("--cudadevrt=none".to_owned());
        command.extend(device_runtime.clone());
    }
    command.extend(gencodes(images));
    let mut step = compilers.step("dlink", &format!("the device link for {images}"), command, &[OBJECT]);
    step.action.tools = [compilers.nvcc_files(), device_runtime].concat();
    for (index, object) in objects.enumerate() {
        step.action.command.push(object_name(index));
        step = step.with_input(&object_name(index), object);
    }
    for archive in archives {
        step.action.command.push(archive.path());
        step = step.with_input(&archive.path(), archive.content);
    }
    source.unit.seeing_named_files(step)
}

/// Runs a device link for each set of images among the relocatable sources. Only those that share one can call each other.
///
/// A link takes all relocatable members of the `archives`, and registers them, which only one may do.
pub(super) async fn device_link(
    context: &NodeContext,
    sources: &[Arc<ProjectSource>],
    mut blobs: Vec<Blob>,
    archives: &[&Archive],
) -> Result<Objects> {
    let mut groups = BTreeMap::<String, Vec<usize>>::new();
    for (index, source) in sources.iter().enumerate().filter(|(_, source)| source.is_relocatable()) {
        groups.entry(source.spec.images.to_string()).or_default().push(index);
    }
    if let Some(archive) = archives.first().filter(|_| groups.len() > 1) {
        let group =
            |(images, members): (&String, &Vec<usize>)| format!("{images}, for {}", sources[members[0]].spec.path);
        let message = format!(
            "`{}` can join only one device link, and the `-rdc` sources of {} need one for each list of capabilities",
            archive.file_name(),
            sources[0].variant()
        );
        let error = Diagnostic::new(message).detail(listed(groups.iter().map(group)));
        return Err(error.help("give their sections the same `cuda-capabilities`").input());
    }
    let step_for = |members: &Vec<usize>| {
        let first = &sources[members[0]];
        let step = device_link_step(first, &first.spec.images, members.iter().map(|index| blobs[*index]), archives);
        optimising(step, members.iter().map(|index| &*sources[*index]))
    };
    let steps = groups.values().map(step_for).collect::<Result<Vec<_>>>()?;
    let outputs = context.all(steps.into_iter().map(|step| context.run(step)).collect()).await?;
    // Under link-time optimisation, this is where ptxas says what `-v` asks for.
    let optimised =
        groups.values().zip(&outputs).filter(|(members, _)| members.iter().any(|at| sources[*at].unit.makes_lto_ir()));
    for message in optimised.flat_map(|(_, output)| output.provenance.printed()) {
        context.tell_printed(&sources[0].toolset.compilers.mounts, message);
    }
    let mut device_links = vec![None; sources.len()];
    for (members, output) in groups.values().zip(outputs) {
        for index in members {
            device_links[*index] = Some(blobs.len());
        }
        blobs.push(output.file(OBJECT)?);
    }
    Ok(Objects { blobs, device_links })
}

/// Gives the device link that some archives need, if the host link of `library` has taken a relocatable member of theirs
/// that no device link has seen. It is for the images of all CUDA sources.
pub(super) async fn link_archives_alone(
    context: &NodeContext,
    sources: &[Arc<ProjectSource>],
    archives: &[&Archive],
    library: Blob,
) -> Result<Option<Blob>> {
    let Some(archive) = archives.first().filter(|_| !sources.iter().any(|source| source.is_relocatable())) else {
        return Ok(None);
    };
    let symbols = abi::symbols(&context.cache().bytes(library)?).unwrap_or_default();
    if !symbols.iter().any(|symbol| !symbol.defined && symbol.name.starts_with(REGISTER_LINKED)) {
        return Ok(None);
    }
    let Some(model) = sources.iter().find(|source| source.is_cuda()) else {
        let message = format!("`{}` needs a device link, and the library has no CUDA source", archive.file_name());
        return Err(Diagnostic::new(message)
            .help("add one, which may be empty, to a section with the capabilities to link for")
            .input());
    };
    let images = sources.iter().fold(Images::default(), |all, source| all.union(&source.spec.images));
    context.run(device_link_step(model, &images, std::iter::empty(), archives)).await?.file(OBJECT).map(Some)
}
