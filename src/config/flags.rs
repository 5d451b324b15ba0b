//! nvcc flags as users give them: options files are read in, and flags that would falsify the plan are refused.

use std::path::Path;

use super::values::{Flag, project_path};
use crate::error::Diagnostic;
use crate::nvcc::{NvccFlag, NvccOption, awaits_value, expand_options_files, names_lto_ir, read_options_file};
use crate::util::join;

const SHELL_SYNTAX: &str = "$`;|&<>()'\"\\\n*?#";

/// Why a flag is not allowed, as the way out.
fn refusal(flag: &NvccFlag) -> Option<&'static str> {
    let has_shell_syntax = flag.words().any(|word| word.contains(|c| SHELL_SYNTAX.contains(c)));
    match flag.option() {
        _ if names_lto_ir(flag) => Some("write `-dlto`, and name the capabilities in `cuda-capabilities`"),
        _ if flag.chooses_images() => {
            Some("it would ship images that the plan does not know; name them in `cuda-capabilities`, or pass `--arch`")
        }
        Some(NvccOption::HostCompiler) => Some("choose the host compiler with a variant's `gcc` in cukiln.toml"),
        _ if has_shell_syntax && !flag.can_bypass_nvcc() => Some(
            "nvcc would pass it through a shell; write it without shell syntax, one flag for each item of the list",
        ),
        _ => None,
    }
}

/// The words of an item, which may hold an option and its value, as `-Xptxas -v` does.
fn words_of(item: String) -> Vec<String> {
    match item.split_once(' ') {
        // An option that cukiln only passes on stays as it was typed: `"-Werror -Wall"` is two options for gcc.
        Some((name, value)) if awaits_value(name) && !NvccFlag::parse([name])[0].is(NvccOption::Other) => {
            vec![name.to_owned(), value.trim().to_owned()]
        }
        _ => vec![item],
    }
}

/// The flag that starts with `item`. Its value is in the same item, or in the next of the `rest`.
fn flag_at(item: String, rest: &mut impl Iterator<Item = String>) -> NvccFlag {
    let value = if awaits_value(&item) { rest.next() } else { None };
    NvccFlag::parse(words_of(item).into_iter().chain(value)).remove(0)
}

/// The words of an options file, in which each counts as an item.
fn words_in_file(path: &Path) -> Result<Vec<String>, String> {
    let mut items = read_options_file(path)?.into_iter();
    let flags: Vec<_> = std::iter::from_fn(|| Some(flag_at(items.next()?, &mut items))).collect();
    Ok(NvccFlag::command_line(&flags))
}

/// Gives the flags one word to an item, with each options file replaced by its content.
///
/// Adds the options files to `read`, and refused flags to `mistakes`.
pub(super) fn checked(
    items: Vec<Flag>,
    root: &Path,
    read: &mut Vec<String>,
    mistakes: &mut Vec<Diagnostic>,
) -> Vec<Flag> {
    let mut items = items.into_iter();
    let mut done = Vec::new();
    while let Some(item) = items.next() {
        let mut report = |message, help| mistakes.push(Diagnostic::new(message).at(&item.span, "").help(help));
        let read_file = |path: &str| {
            read.extend(project_path(path));
            words_in_file(&root.join(path))
        };
        let flag = flag_at(item.text.clone(), &mut items.by_ref().map(|next| next.text));
        let flags = expand_options_files(vec![flag], read_file).unwrap_or_else(|error| {
            report(error.to_string(), "its path starts at the folder of build.toml");
            Vec::new()
        });
        for flag in flags {
            if let Some(help) = refusal(&flag) {
                report(format!("the nvcc flag `{}` is not allowed", join(flag.words(), " ")), help);
            }
            done.extend(flag.words().map(|word| Flag { text: word.to_owned(), ..item.clone() }));
        }
    }
    done
}
