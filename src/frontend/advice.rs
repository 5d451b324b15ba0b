//! Turns what a compiler refuses into the edit to the project that mends it.

use super::spec::SourceSpec;
use crate::capability::{Capability, toolkit_of};
use crate::config::{Availability, Component};
use crate::error::{Diagnostic, Error, ErrorKind, Refusal, Result};
use crate::nvcc::{InstructionRequirement, KnownError, NvccFlag, NvccOption, TranslationUnit, is_long_option_of_gcc};
use crate::run::Mounts;
use crate::util::{join, strings};

/// Options that nvcc takes without listing them.
const UNLISTED_OPTIONS: [&str; 2] = ["ftemplate-backtrace-limit", "static-libstdc++"];

/// nvcc forwards an option that it does not know to gcc, whose complaint would name neither the toolkit nor the way out.
pub(super) fn check_flags(spec: &SourceSpec, unit: &TranslationUnit) -> Result<()> {
    let Some(cuda) = &unit.compilers.cuda else { return Ok(()) };
    for flag in NvccFlag::parse(unit.flags()) {
        let name = flag.name();
        // An unknown option with one dash is most likely meant for gcc.
        let is_for_nvcc = flag.spelling().starts_with("--") && !is_long_option_of_gcc(flag.spelling())
            || flag.is(NvccOption::CompressMode);
        let is_listed = || cuda.help.contains(&format!("--{name} ")) || cuda.help.contains(&format!("(-{name})"));
        if !is_for_nvcc || is_listed() || UNLISTED_OPTIONS.contains(&name) {
            continue;
        }
        let message = format!(
            "section `{}` passes `{}`, which nvcc {} of {} lacks",
            spec.settings.sections[0],
            flag.spelling(),
            cuda.release,
            unit.compilers.name
        );
        let help = if flag.is(NvccOption::CompressMode) {
            "it needs CUDA 12.8: remove it or `policy.compression`, or set `cuda-minver = \"12.8\"`"
        } else {
            "remove it, set `cuda-minver` to a toolkit that has it, or pass it on with `-Xcompiler`"
        };
        return Err(Diagnostic::new(message).help(help).input());
    }
    Ok(())
}

/// A dry run compiles nothing, so if nvcc refuses it, the flags are to blame.
pub(super) fn on_dry_run(error: Error) -> Error {
    if !error.is_refusal() {
        return error;
    }
    Error { kind: ErrorKind::Input, ..error.map(|found| found.help("check the section's `cuda-flags`")) }
}

/// The architecture in the name of the temporary file that a plain nvcc call failed on.
fn architecture_named(printed: &str) -> Option<Capability> {
    printed.split_once(".compute_")?.1.split('.').next()?.parse().ok()
}

/// The change to a section's capabilities that leaves out those which lack the instructions.
fn capabilities_edit(needs: &InstructionRequirement, spec: &SourceSpec, failed: Option<Capability>) -> String {
    let is_too_low = |capability: Capability| match needs.capability {
        Some(needed) => capability.device < needed.device,
        None => Some(capability) == failed,
    };
    let mut list = strings(spec.release_images.entries().filter(|entry| !is_too_low(entry.capability)));
    if list.is_empty() {
        let Some(needed) = needs.capability else { return "run `cukiln probe` to see where it compiles".to_owned() };
        list.push(needed.to_string());
    }
    format!("write `cuda-capabilities = [\"{}\"]` in [kernel.{}]", list.join("\", \""), spec.settings.sections[0])
}

fn instruction_help(needs: &InstructionRequirement, spec: &SourceSpec, failed: Option<Capability>) -> String {
    let instructions = join(needs.instructions.iter().map(|name| format!("`{name}`")), ", ");
    let way_out = format!("{}, or guard it with `__CUDA_ARCH__`", capabilities_edit(needs, spec, failed));
    let failed = failed.map_or("this architecture".to_owned(), |capability| capability.to_string());
    match (needs.capability, needs.isa) {
        (Some(needed), _) => format!("{instructions} needs capability {needed} or higher, not {failed}: {way_out}"),
        (None, Some(isa)) => {
            let cuda = toolkit_of(isa).map_or("a newer toolkit".to_owned(), |cuda| format!("\"{cuda}\""));
            let section = &spec.settings.sections[0];
            format!("{instructions} needs PTX ISA {isa}: set `cuda-minver` to {cuda} in [kernel.{section}]")
        }
        (None, None) => format!("{failed} has no {instructions}, which may need an `a` capability: {way_out}"),
    }
}

/// The way out of an instruction that ptxas refused, if it refused one.
fn on_instructions(refusal: &Refusal, spec: &SourceSpec) -> Option<String> {
    let needs = InstructionRequirement::read(&refusal.stderr)?;
    let of_step = refusal.architecture.as_ref().and_then(|architecture| architecture.parse().ok());
    let first = spec.images.entries().next().map(|entry| entry.capability);
    Some(instruction_help(&needs, spec, of_step.or(architecture_named(&refusal.stderr)).or(first)))
}

/// The name in gcc's `fatal error: nccl.h: No such file or directory`.
fn missing_header(printed: &str) -> Option<&str> {
    printed.lines().find_map(|line| line.split_once("fatal error: ")?.1.strip_suffix(": No such file or directory"))
}

/// The line that fetches a missing header of NVIDIA's, unless its component is among the `mounts` and just lacks it.
fn on_missing_header(refusal: &Refusal, mounts: &Mounts) -> Option<String> {
    let component = Component::with_header(missing_header(&refusal.stderr)?)?;
    let mut help = format!("write `libraries = [\"{}\"]` under `[link]` in cukiln.toml", component.name);
    if component.supply == Availability::OnDemand {
        help += ", or run `cukiln lock` if a note above says that it is not pinned";
    }
    (!mounts.tools.contains_key(&component.name)).then_some(help)
}

/// The way out where an extension that keeps to Python's limited API has included pybind11, which cannot.
fn on_pybind11(refusal: &Refusal, spec: &SourceSpec) -> Option<String> {
    let module = spec.settings.extension.as_ref()?;
    let is_limited = spec.settings.defines.iter().any(|define| define.starts_with("Py_LIMITED_API"));
    (is_limited && refusal.stderr.contains("/pybind11/")).then(|| {
        format!(
            "it includes pybind11, as `torch/extension.h` does. Write `bindings = \"pybind11\"` for `{module}`; or, if \
             that only registers ops, `load = \"path\"`"
        )
    })
}

/// Adds the way out to the error of a compile, where one is known.
pub(super) fn on_compile(error: Error, spec: &SourceSpec, mounts: &Mounts) -> Error {
    let way_out = |refusal: &Refusal| {
        on_missing_header(refusal, mounts)
            .or_else(|| on_instructions(refusal, spec))
            .or_else(|| on_pybind11(refusal, spec))
            .or_else(|| KnownError::read(&refusal.stderr).map(KnownError::help_for_project))
    };
    error.map(|found| match found.refusal.as_deref().and_then(way_out) {
        Some(help) => found.help(help),
        None => found,
    })
}
