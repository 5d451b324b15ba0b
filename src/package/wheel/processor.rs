//! The flags that tie host code to some processors, which a wheel's tag cannot say.

use std::collections::BTreeSet;

use crate::config::{Flag, Project};
use crate::error::{Diagnostic, Error, ErrorKind, Result};
use crate::util::join;

/// How gcc's options begin that choose a processor, or add instructions that the oldest lacks.
const OPTIONS: [&str; 10] =
    ["-march=", "-mcpu=", "-mamx", "-mavx", "-mbmi", "-mf16c", "-mfma", "-msse3", "-msse4", "-mssse3"];
/// Those that every processor of a system meets.
const BASELINES: [&str; 3] = ["-march=x86-64", "-march=armv8-a", "-mcpu=generic"];

/// Each such option, also in a list for `-Xcompiler`, with the item that holds it.
fn options(project: &Project) -> impl Iterator<Item = (&str, &Flag)> {
    let of_sections = project.sections.iter().flat_map(|section| section.cxx_flags.iter().chain(&section.cuda_flags));
    let flags = of_sections.chain(project.links().flat_map(|link| &link.flags));
    let pieces = flags.flat_map(|flag| flag.text.split([',', ' ']).map(move |piece| (piece, flag)));
    pieces.filter_map(|(piece, flag)| {
        let piece =
            piece.trim_start_matches("-Xcompiler=").trim_start_matches("--compiler-options=").trim_matches(['"', '\'']);
        let is_one = OPTIONS.iter().any(|start| piece.starts_with(start)) && !BASELINES.contains(&piece);
        is_one.then_some((piece, flag))
    })
}

/// One finding for each flag that compiles for the processor of whichever machine builds.
pub(crate) fn native_flags(project: &Project) -> Vec<Diagnostic> {
    let finding = |(option, flag): (&str, &Flag)| {
        let message = format!("`{option}` compiles for this machine's processor, so the library would crash on others");
        Diagnostic::new(message)
            .at(&flag.span, "")
            .help("remove it, or name the oldest that you support, as with `-march=x86-64-v3`")
    };
    options(project).filter(|(option, _)| option.contains("=native")).map(finding).collect()
}

/// Refuses to pack such a library as a release.
pub(super) fn refuse_native(project: &Project) -> Result<()> {
    let with_way_out = |finding: Diagnostic| finding.detail("`--allow-non-release` packs it all the same");
    Error::unless_empty(ErrorKind::Input, native_flags(project).into_iter().map(with_way_out).collect())
}

/// Names the processors that the project has chosen itself. Its code may well check for them before it uses them.
pub(super) fn note(project: &Project) -> Option<String> {
    let chosen: BTreeSet<_> = options(project).map(|(option, _)| option).collect();
    let what = "and installers do not check that a processor has those instructions";
    (!chosen.is_empty()).then(|| format!("host code is compiled with `{}`, {what}", join(chosen, "`, `")))
}
