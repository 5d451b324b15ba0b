//! What the compilers make of one argument that holds several flags, such as `"-O3 --use_fast_math"`.

use super::flag::NvccFlag;
use super::table::NvccOption;

/// How the options begin that take the rest of the argument as a name or a path, without complaint.
const GREEDY: [&str; 9] = ["-D", "-U", "-I", "-L", "-l", "-isystem", "-iquote", "-idirafter", "-B"];
/// How the options begin whose mistakes gcc ignores when it compiles.
const IGNORED_BY_GCC: [&str; 2] = ["-Wno-", "-Wl,"];
/// The options with two dashes that projects let nvcc forward to gcc.
const LONG_FOR_GCC: [&str; 4] = ["--param", "--pedantic", "--coverage", "--sysroot"];

/// What becomes of an argument with several flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    Refused,
    /// It compiles, but the later flags have no effect.
    Swallowed,
}

fn starts_with_any(word: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| word.starts_with(prefix))
}

/// Whether a word after the first is an option, and not the `-` of `-DX=a - b` or the `-1` of `-DX=a -1`.
fn has_later_option(words: &[String]) -> bool {
    let is_option =
        |word: &String| word.starts_with('-') && word.trim_start_matches('-').starts_with(char::is_alphabetic);
    words.iter().skip(1).any(is_option)
}

/// A macro's value may hold anything, so only a word that is unmistakably a flag counts there.
fn define_fate(words: &[String]) -> Option<Fate> {
    let is_list_of_flags = words[0].contains("=-");
    let is_flag = |word: &String| starts_with_any(word, &["-D", "-U", "-I", "-O", "-W", "-X", "--"]);
    let has_flag = !words[0].contains('=') || words[1..].iter().any(is_flag);
    (has_flag && !is_list_of_flags).then_some(Fate::Swallowed)
}

/// What gcc makes of an argument with these words, if it is not what was meant.
pub(crate) fn fate_in_gcc(words: &[String]) -> Option<Fate> {
    let first = &words[0];
    if !has_later_option(words) {
        None
    } else if first.starts_with("-D") {
        define_fate(words)
    } else if starts_with_any(first, &GREEDY) || starts_with_any(first, &IGNORED_BY_GCC) {
        Some(Fate::Swallowed)
    } else {
        Some(Fate::Refused)
    }
}

/// Whether a word with two dashes is an option of gcc's, and so is not expected among nvcc's.
pub(crate) fn is_long_option_of_gcc(word: &str) -> bool {
    starts_with_any(word, &LONG_FOR_GCC)
}

fn is_for_nvcc_alone(word: &str) -> bool {
    if word.starts_with("--") { !is_long_option_of_gcc(word) } else { NvccFlag::parse([word])[0].is_refused_by_gcc() }
}

/// Like [`fate_in_gcc`]. nvcc hands an argument that it does not know to gcc through a shell, so `"-Wall -Wextra"` works.
pub(crate) fn fate_in_nvcc(words: &[String]) -> Option<Fate> {
    use NvccOption::{Define, IncludePath, PassOn, PreInclude, SystemInclude, Undefine};
    let first = NvccFlag::parse([&words[0]]).remove(0);
    // The value of these is itself a command line.
    if matches!(first.option(), Some(PassOn(_))) || first.name().starts_with('X') || first.name().ends_with("-options")
    {
        return None;
    }
    if !has_later_option(words) {
        let is_passed_as_typed = matches!(first.option(), None | Some(NvccOption::Other)) && !words[0].contains('=');
        return (is_passed_as_typed && (first.takes_value() || is_for_nvcc_alone(&words[0]))).then_some(Fate::Refused);
    }
    if first.is(Define) {
        return define_fate(words);
    }
    let takes_any_text = matches!(first.option(), Some(Undefine | IncludePath | SystemInclude | PreInclude));
    if takes_any_text || starts_with_any(&words[0], &GREEDY) || first.is_decided_by_cukiln() {
        return Some(Fate::Swallowed);
    }
    // nvcc forwards the argument if it cannot be one of its own, and gcc has many of the options that cukiln only passes on.
    let is_nvccs = first.is(NvccOption::Packing) || first.takes_value() && !first.is(NvccOption::Other);
    (is_nvccs || words.iter().any(|word| is_for_nvcc_alone(word))).then_some(Fate::Refused)
}
