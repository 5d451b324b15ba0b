//! Decides which steps of gcc's may run on a remote worker, and says what they need there.

use std::sync::Arc;

use super::unit::TranslationUnit;
use crate::run::{HeaderScan, NodeContext, Provenance, Shipping, Step};

/// With an option that starts so, gcc reads or runs what no depfile lists, or asks the machine that it runs on.
const BOUND_OPTIONS: [&str; 21] = [
    "-B",
    "--prefix",
    "-specs",
    "--specs",
    "-wrapper",
    "-pipe",
    "-fplugin",
    "-iplugindir",
    "-fprofile",
    "-fauto-profile",
    "-fbranch-probabilities",
    "-fmodule",
    "-fpch",
    "-fcompare-debug",
    "-finput-charset",
    "-fexec-charset",
    "-fwide-exec-charset",
    "-foffload",
    "-gsplit-dwarf",
    "-MM",
    "-MG",
];
/// These bind a command to its machine wherever they stand in it.
const BOUND_WORDS: [&str; 2] = ["=native", "__TIMESTAMP__"];

fn is_bound_to_machine(word: &str) -> bool {
    BOUND_WORDS.iter().any(|bound| word.contains(bound))
        || word.split(',').any(|piece| BOUND_OPTIONS.iter().any(|option| piece.starts_with(option)))
}

/// The scan for a step's headers: its own command, made to stop once it has written the depfile.
///
/// The step's messages may quote the files that `earlier` steps have read.
pub(super) fn scan_of(step: &Step, earlier: &Provenance) -> Arc<HeaderScan> {
    let only_listing = |word: &String| if word == "-MD" { "-M".to_owned() } else { word.clone() };
    HeaderScan::new(step.action.command.iter().map(only_listing).collect(), earlier.lists())
}

/// What a step of gcc's does.
pub(super) enum GccWork<'a> {
    /// It preprocesses one pass of a file. All passes share one scan.
    Preprocess(&'a Arc<HeaderScan>),
    /// It compiles to assembly a text that was made from what some steps read.
    Compile(&'a Provenance),
    /// It takes a source to its object.
    CompileAndAssemble,
}

/// Lets a step of gcc's run on a worker, if there is a farm and a worker would give the same. Its key stays as it is.
pub(super) fn offered_to_workers(
    context: &NodeContext,
    unit: &TranslationUnit,
    mut step: Step,
    work: &GccWork<'_>,
) -> Step {
    // An installed gcc finds its headers by absolute paths, which no action can give a worker.
    let Some(layout) = unit.compilers.gcc.fetched.as_ref().filter(|_| context.has_farm()) else { return step };
    let command = &step.action.command;
    let mut words = command.iter().chain(&unit.command_line.additions.quoted_flags);
    if !unit.command_line.reads.named_files.is_empty() || words.any(|word| is_bound_to_machine(word)) {
        return step;
    }
    let is_c = command.windows(2).any(|pair| pair == ["-x", "c"]);
    let mut programs = vec![format!("{}/{}", layout.programs, if is_c { "cc1" } else { "cc1plus" })];
    let scan = match work {
        GccWork::Preprocess(scan) => Arc::clone(scan),
        GccWork::Compile(earlier) => scan_of(&step, earlier),
        GccWork::CompileAndAssemble => {
            programs.push(layout.assembler.clone());
            scan_of(&step, &Provenance::default())
        }
    };
    let mut driver_files = layout.specs_files().to_vec();
    driver_files.retain(|path| unit.compilers.mounts.real(path).is_file());
    let is_short = matches!(work, GccWork::Preprocess(_));
    step.action.shipping = Some(Shipping { programs, driver_files, scan, is_own_scan: !is_short, is_short });
    step
}

#[cfg(test)]
mod tests {
    #[test]
    fn options_that_read_unlisted_files_or_ask_the_machine_are_known() {
        for word in ["-march=native", "-fprofile-use", "-fplugin=a", "-Wp,-MMD,a.d", "-DT=__TIMESTAMP__", "-Btools"] {
            assert!(super::is_bound_to_machine(word), "{word}");
        }
        for word in ["-march=x86-64-v3", "-g", "-fopenmp", "-MD", "-Ia-B", "-DNATIVE"] {
            assert!(!super::is_bound_to_machine(word), "{word}");
        }
    }
}
