//! Makes a device link compile the LTO IR of its objects, with the options that their sources were given.

use crate::error::{Diagnostic, Result};
use crate::frontend::ProjectSource;
use crate::nvcc::NvccFlag;
use crate::run::{Cost, Step};
use crate::util::listed;

/// What `nvlink` loads to compile LTO IR, from the toolkit's folder.
const OPTIMISER: &str = "nvvm/lib64/libnvvm.so";
const COST: Cost = Cost { seconds: 2.0, growth: 10.0, memory: 1 << 30, memory_per_byte: 100 };
/// The options for the tools that only the link runs.
const FOR_THE_LINK: [&str; 4] = ["Xptxas", "ptxas-options", "Xnvlink", "nvlink-options"];
/// The options for floating-point arithmetic, which each object records.
const FOR_ARITHMETIC: [&str; 5] = ["fmad", "ftz", "prec-div", "prec-sqrt", "use_fast_math"];
/// `nvlink` obeys those records only if it has some option for the optimiser. This one is the optimiser's default.
const OBEY_RECORDS: &str = "-Xnvlink=-Xnvvm=-opt=3";

fn flags_named(source: &ProjectSource, names: &[&str]) -> Vec<String> {
    NvccFlag::command_line(NvccFlag::parse(source.unit.flags()).iter().filter(|flag| names.contains(&flag.name())))
}

/// The flags that must be the same for all sources of a link, since it compiles them as one.
fn shared_flags(source: &ProjectSource) -> Vec<String> {
    [flags_named(source, &FOR_THE_LINK), flags_named(source, &FOR_ARITHMETIC)].concat()
}

/// Completes the device link of some sources. It stays as it is if none of them has LTO IR.
pub(super) fn optimising<'a>(mut link: Step, members: impl Iterator<Item = &'a ProjectSource>) -> Result<Step> {
    let mut members = members.filter(|source| source.unit.makes_lto_ir());
    let Some(first) = members.next() else { return Ok(link) };
    let (compilers, variant) = (&first.toolset.compilers, first.variant());
    if compilers.other_ptxas().is_some() {
        let message = format!("{variant} sets `ptxas`, which the device link of {} would ignore", first.spec.path);
        return Err(Diagnostic::new(message).help("remove `ptxas`, or `-dlto`").input());
    }
    if let Some(other) = members.find(|source| shared_flags(source) != shared_flags(first)) {
        let line = |source: &ProjectSource| format!("{}: `{}`", source.spec.path, shared_flags(source).join(" "));
        let error =
            Diagnostic::new(format!("`-dlto` compiles two sources of {variant} as one, and their flags differ"));
        let help = "give their sections the same flags for ptxas, nvlink and floating-point arithmetic";
        return Err(error.detail(listed([first, other].map(line))).help(help).input());
    }
    if let Some(cuda) = &compilers.cuda {
        let optimiser = format!("{}/{OPTIMISER}", cuda.home);
        if !compilers.mounts.real(&optimiser).is_file() {
            let error = Diagnostic::new(format!("`-dlto` needs `{OPTIMISER}`, which the toolkit of {variant} lacks"));
            return Err(error
                .help("link `lib/libnvvm.so.4` of `cuda-home` there, or let cukiln fetch the toolkit")
                .input());
        }
        link.action.tools.push(optimiser);
    }
    let command = &mut link.action.command;
    command.push("-dlto".to_owned());
    let own = flags_named(first, &FOR_THE_LINK);
    if !flags_named(first, &FOR_ARITHMETIC).is_empty() && !own.iter().any(|word| word.contains("Xnvvm")) {
        command.push(OBEY_RECORDS.to_owned());
    }
    command.extend(own);
    Ok(link.with_cost(COST))
}
