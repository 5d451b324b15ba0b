//! Edits a project's files, so that each source has the headers of its weight.
//!
//! A header of the project gets what the lightest of its readers need. A reader that needs more includes that itself.

use std::collections::{BTreeMap, BTreeSet};

use memchr::memmem;

use super::headers::{self, CUDA_CONTEXT, CUDA_STREAM, FACTORIES, PER_OPERATOR, Weight, is_umbrella, weight_of};
use super::names::{Names, without_aliases};
use super::reading::header_name;
use super::source::Source;
use crate::advise::project_files::ProjectFiles;
use crate::advise::workbench::Edits;
use crate::run::c_directives;

/// What becomes of the `#include` lines of one file.
#[derive(Default)]
struct Change {
    /// The headers whose lines go.
    dropped: BTreeSet<String>,
    /// The headers that take the place of those.
    replacements: BTreeSet<String>,
    /// Further headers, and the one before whose line they go.
    additions: Option<(String, Vec<String>)>,
}

/// Whether a header belongs in the place of `ATen/cuda/CUDAContext.h`, which may stand in an `#ifdef` for CUDA.
fn is_for_cuda(header: &str) -> bool {
    [CUDA_CONTEXT, CUDA_STREAM].contains(&header)
}

/// The headers that a file includes, as some sources have seen it.
fn included_in<'a>(file: &str, sources: &[&'a Source]) -> BTreeSet<&'a String> {
    let includes = sources.iter().flat_map(|source| &source.includes);
    includes.filter(|(including, _)| including == file).map(|(_, header)| header).collect()
}

/// The change that serves the `lightest` of a file's readers, which all have one weight.
fn change_for(file: &str, text: &[u8], lightest: &[&Source]) -> Change {
    let included = included_in(file, lightest);
    let mut needed: BTreeSet<_> = lightest.iter().flat_map(|source| source.needed_headers()).collect();
    let goes = |header: &&&String| weight_of(header).is_some() && !needed.contains(**header);
    let dropped: BTreeSet<_> = included.iter().filter(goes).map(|header| (*header).clone()).collect();

    let has_general_place = dropped.iter().any(|header| is_umbrella(header))
        || !dropped.is_empty() && lightest.iter().all(|source| !source.has_umbrella());
    let is_source = lightest.iter().any(|source| source.path == file);
    let uses_python = || is_source || headers::for_python(&Names::of(text)).is_some();
    needed.retain(|header| {
        let has_place = if is_for_cuda(header) { dropped.contains(CUDA_CONTEXT) } else { has_general_place };
        has_place && !included.contains(header) && (!headers::is_for_python(header) || uses_python())
    });
    Change { dropped, replacements: needed, additions: None }
}

/// The lines that include some headers.
fn lines_of(headers: &[&String]) -> Vec<String> {
    let definition = |header: &str| (header == FACTORIES).then(|| format!("#define {PER_OPERATOR} 1"));
    headers.iter().flat_map(|header| definition(header).into_iter().chain([format!("#include <{header}>")])).collect()
}

/// Applies a change to a text. Its line ends, its comments and all other bytes stay.
fn apply(text: &[u8], change: &Change) -> Vec<u8> {
    let line_end = if memmem::find(text, b"\r\n").is_some() { "\r\n" } else { "\n" };
    let has_umbrella = change.dropped.iter().any(|header| is_umbrella(header));
    // An assertion in a kernel holds its line's number, so there the lines had better not move.
    let keeps_lines = Names::of(text).words.iter().any(|word| word.to_lowercase().contains("assert"));
    let (mut edited, mut copied) = (Vec::new(), 0);
    let (mut waiting, mut additions) = (Vec::from_iter(&change.replacements), change.additions.as_ref());
    for directive in c_directives(text) {
        let (name, rest) = directive.parts();
        // Another branch of an `#if` needs the replacements again.
        if name.starts_with("el") || name == "endif" {
            waiting = Vec::from_iter(&change.replacements);
        }
        let Some(header) = header_name(rest).filter(|_| name == "include") else { continue };
        edited.extend(&text[copied..directive.span.start]);
        copied = directive.span.start;
        if let Some((_, added)) = additions.take_if(|(before, _)| before == header) {
            edited.extend((lines_of(&Vec::from_iter(added)).join(line_end) + line_end).bytes());
        }
        let line = &text[directive.span.clone()];
        let place =
            memmem::find(line, header.as_bytes()).and_then(|at| Some((memchr::memrchr(b'#', &line[..at])?, at)));
        let Some((start, name_start)) = place.filter(|_| change.dropped.contains(header)) else { continue };
        let belongs = |new: &mut &String| !has_umbrella || is_for_cuda(new) == is_for_cuda(header);
        let new_lines = lines_of(&Vec::from_iter(waiting.extract_if(.., belongs))).join(line_end);
        let after = line.get(name_start + header.len() + 1..).unwrap_or_default();
        let new = [&line[..start], new_lines.as_bytes(), after].concat();
        if keeps_lines || !new.trim_ascii().is_empty() {
            edited.extend(new);
        }
        copied = directive.span.end;
    }
    edited.extend(&text[copied..]);
    edited
}

/// The edits for the weights that the sources have now. The `frozen` files stay as they are.
pub(super) fn edits(
    files: &ProjectFiles,
    sources: &BTreeMap<String, Source>,
    aliases: &BTreeSet<String>,
    frozen: &BTreeMap<String, String>,
) -> Edits {
    let mut readers = BTreeMap::<&String, Vec<&Source>>::new();
    for source in sources.values() {
        source.files.iter().for_each(|file| readers.entry(file).or_default().push(source));
    }
    let (mut changes, mut respelt) = (BTreeMap::new(), BTreeSet::new());
    for (file, mut lightest) in readers.into_iter().filter(|(file, _)| !frozen.contains_key(*file)) {
        let weight = lightest.iter().map(|source| source.weight).min().unwrap_or(Weight::Unchanged);
        lightest.retain(|source| source.weight == weight);
        respelt.extend((weight < Weight::Types).then_some(file));
        changes.insert(file, change_for(file, &files.texts[file], &lightest));
    }
    for source in sources.values() {
        let is_kept =
            |(file, header): &&(String, String)| changes.get(file).is_none_or(|own| !own.dropped.contains(header));
        let mut provided: BTreeSet<_> = source.includes.iter().filter(is_kept).map(|(_, header)| header).collect();
        provided
            .extend(source.files.iter().filter_map(|file| changes.get(file)).flat_map(|change| &change.replacements));
        let mut missing = source.needed_headers();
        missing.retain(|header| !provided.contains(header));
        if let Some(change) = changes.get_mut(&source.path).filter(|_| !missing.is_empty()) {
            change.additions = source.way_to_heavy.clone().map(|before| (before, missing));
        }
    }

    let mut edits = Edits::new();
    for (file, change) in changes {
        let mut text = files.texts[file].clone();
        if !change.dropped.is_empty() || change.additions.is_some() {
            text = apply(&text, &change);
        }
        if respelt.contains(file) && memmem::find(&text, b"torch").is_some() {
            text = without_aliases(&text, aliases);
        }
        edits.extend((text != files.texts[file]).then(|| (file.clone(), text)));
    }
    edits
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::strings;

    #[test]
    fn only_the_heavy_lines_change() {
        let change = Change {
            dropped: strings(["torch/all.h", "ATen/ATen.h", CUDA_CONTEXT]).into_iter().collect(),
            replacements: strings(["a.h", "b.h", CUDA_STREAM]).into_iter().collect(),
            additions: Some(("own.h".to_owned(), strings(["c.h"]))),
        };
        for (text, expected) in [
            (
                "\u{feff}#include \"torch/all.h\" // why\r\n#include <ATen/ATen.h>\r\nint a;",
                "\u{feff}#include <a.h>\r\n#include <b.h> // why\r\nint a;",
            ),
            (
                "#if A\n#  include <ATen/cuda/CUDAContext.h>\n#endif\n/* #include <torch/all.h> */\n#include <torch/all.h>",
                "#if A\n#include <c10/cuda/CUDAStream.h>\n#endif\n/* #include <torch/all.h> */\n#include <a.h>\n#include <b.h>",
            ),
            (
                "#include \"own.h\"\n#include <torch/all.h>\n#include <ATen/ATen.h>\nassert(a);\n",
                "#include <c.h>\n#include \"own.h\"\n#include <a.h>\n#include <b.h>\n\nassert(a);\n",
            ),
        ] {
            assert_eq!(String::from_utf8_lossy(&apply(text.as_bytes(), &change)), expected);
        }
    }
}
