//! The flags that tie host code to some processors, which a wheel's tag cannot say.

use std::collections::BTreeSet;

use crate::config::{Flag, Project, VariantSpec, flags_for};
use crate::error::{Diagnostic, Error, ErrorKind, Result};
use crate::util::join;

/// How gcc's options begin that choose a processor, or add instructions that the oldest lacks.
const OPTIONS: [&str; 10] =
    ["-march=", "-mcpu=", "-mamx", "-mavx", "-mbmi", "-mf16c", "-mfma", "-msse3", "-msse4", "-mssse3"];
/// Those that every processor of a system meets.
const BASELINES: [&str; 3] = ["-march=x86-64", "-march=armv8-a", "-mcpu=generic"];

/// The project's variants that it builds.
fn built_variants(project: &Project) -> Vec<&VariantSpec> {
    project.variants.iter().filter(|spec| project.general.backends.contains(&spec.backend())).collect()
}

/// Each such option that one of some variants gets, also in a list for `-Xcompiler`, with the item that holds it.
fn options<'a>(project: &'a Project, variants: &[&VariantSpec]) -> impl Iterator<Item = (&'a str, &'a Flag)> + use<'a> {
    let skipped: Vec<_> = variants.iter().map(|spec| (spec, project.skipped_by(spec))).collect();
    let is_used = |section, flag: &Flag| {
        skipped.iter().any(|(spec, why_skipped)| why_skipped(section).is_none() && !flags_for([flag], spec).is_empty())
    };
    let mut of_sections = Vec::new();
    for section in &project.sections {
        let own = section.cxx_flags.iter().chain(&section.cuda_flags);
        of_sections
            .extend(own.filter(|flag| OPTIONS.iter().any(|start| flag.text.contains(start)) && is_used(section, flag)));
    }
    let flags = of_sections.into_iter().chain(project.links().flat_map(|link| &link.flags));
    let pieces = flags.flat_map(|flag| flag.text.split([',', ' ']).map(move |piece| (piece, flag)));
    pieces.filter_map(|(piece, flag)| {
        let piece =
            piece.trim_start_matches("-Xcompiler=").trim_start_matches("--compiler-options=").trim_matches(['"', '\'']);
        let is_one = OPTIONS.iter().any(|start| piece.starts_with(start)) && !BASELINES.contains(&piece);
        is_one.then_some((piece, flag))
    })
}

/// One finding for each flag that compiles for the processor of whichever machine builds.
pub(crate) fn native_flags(project: &Project, variants: &[&VariantSpec]) -> Vec<Diagnostic> {
    let finding = |(option, flag): (&str, &Flag)| {
        let message = format!("`{option}` compiles for this machine's processor, so the library would crash on others");
        Diagnostic::new(message)
            .at(&flag.span, "")
            .help("remove it, or name the oldest that you support, as with `-march=x86-64-v3`")
    };
    options(project, variants).filter(|(option, _)| option.contains("=native")).map(finding).collect()
}

/// Refuses to pack such a library as a release.
pub(super) fn refuse_native(project: &Project) -> Result<()> {
    let with_way_out = |finding: Diagnostic| finding.detail("`--allow-non-release` packs it all the same");
    Error::unless_empty(
        ErrorKind::Input,
        native_flags(project, &built_variants(project)).into_iter().map(with_way_out).collect(),
    )
}

/// Names the processors that the project has chosen itself. Its code may well check for them before it uses them.
pub(super) fn note(project: &Project) -> Option<String> {
    let chosen: BTreeSet<_> = options(project, &built_variants(project)).map(|(option, _)| option).collect();
    let what = "and installers do not check that a processor has those instructions";
    (!chosen.is_empty()).then(|| format!("host code is compiled with `{}`, {what}", join(chosen, "`, `")))
}
