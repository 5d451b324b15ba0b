//! The files that compiler flags name, which a tool may read without listing them.
//!
//! No table could know every option of nvcc's tools, gcc and the assembler. So any part of a flag that is the path of
//! an existing file counts, and so does each file in a folder that an unknown option names. One too many costs a
//! rerun at worst.

use std::collections::{BTreeSet, HashMap};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::options_file::split_options;
use super::table::{NvccOption, Row, TABLE, Tool};
use crate::error::Result;
use crate::util::{files_below, if_present, strings};

/// gcc's options that name a folder from which programs, profiles or plug-ins are read.
const GCC_TOOL_FOLDERS: [&str; 6] =
    ["-B", "--prefix", "-fprofile-use", "-fprofile-dir", "-fauto-profile", "-iplugindir"];
/// What names a file of more options to gcc, on its command line and in a specs file.
const GCC_OPTIONS_FILES: [&str; 4] = ["@", "-specs", "--specs", "%include"];
/// gcc's options for the include path that nvcc lacks.
const GCC_INCLUDE_FOLDERS: [&str; 4] = ["-iquote", "-idirafter", "--include-directory-after", "--include-directory"];
/// gcc's long options whose folder holds nothing that is read without being listed.
const GCC_LISTED_FOLDERS: [&str; 3] = ["--sysroot", "--include-directory", "--include-directory-after"];

/// How the names of the specs, profiles and libraries in such a tool folder end.
const TOOL_FILE_ENDINGS: [&str; 5] = ["specs", ".gcda", ".afdo", ".so", ".bc"];
/// The execute bits of a file's mode.
const EXECUTABLE: u32 = 0o111;

/// Both spellings of each option of nvcc's that has one of some meanings.
fn spellings(meanings: &[NvccOption]) -> impl Iterator<Item = String> {
    let rows = TABLE.iter().filter(|row| meanings.contains(&row.option));
    rows.flat_map(|row| [format!("-{}", row.short), format!("--{}", row.long)])
}

/// What a word means, if it is an option of nvcc's without a value.
fn meaning(word: &str) -> Option<NvccOption> {
    Some(Row::named(word.trim_start_matches('-'))?.option)
}

/// Whether a word is the option by which nvcc hands the next one to gcc.
fn passes_on_to_gcc(word: &str) -> bool {
    meaning(word) == Some(NvccOption::PassOn(Tool::HostCompiler))
}

/// What some flags name.
#[derive(Debug, Default)]
pub(crate) struct NamedFiles {
    /// The paths are spelt as in the flags: from the working folder, or absolute.
    pub files: BTreeSet<String>,
    /// The flags, then the words of the files among them that hold options.
    words: Vec<String>,
}

/// A part of a flag that may be a path, and the option before it.
struct Part<'a> {
    option: &'a str,
    path: &'a str,
}

/// The paths that an unknown option may hold: the items of a list such as `a:b`, and what follows the letters of `-Ta.txt`.
fn further_spellings(piece: &str) -> impl Iterator<Item = &str> {
    let items = piece.split(':').filter(move |item| *item != piece);
    let letters = piece.strip_prefix('-').map_or(0, |name| name.bytes().take_while(u8::is_ascii_alphabetic).count());
    // Without a dot or a slash, it is more likely the rest of the option's name.
    items.chain((2..letters + 2).map(|at| &piece[at..]).filter(|path| path.contains(['.', '/'])))
}

/// Whether an option may make a tool read any file in the folder that it names.
fn is_unknown(option: &str) -> bool {
    option.starts_with("--") && meaning(option).is_none() && !GCC_LISTED_FOLDERS.contains(&option)
}

/// `-Wa,@a b` has the parts `-Wa`, `@a b` and `a b`. `previous` is the word before it.
fn parts<'a>(previous: &'a str, flag: &'a str) -> Vec<Part<'a>> {
    let mut parts = Vec::new();
    let mut option = previous;
    let values = flag.match_indices('=').map(|(at, _)| &flag[at + 1..]);
    parts.extend(values.chain([flag]).map(|path| Part { option: "", path }));
    for piece in flag.split(['=', ',']) {
        let mut paths = vec![piece];
        if piece.contains(' ') {
            paths.extend(piece.split(' '));
        }
        for path in paths {
            parts.push(Part { option, path });
            parts.extend(further_spellings(path).map(|path| Part { option, path }));
            for joined_option in ["@", "-B"] {
                if let Some(path) = path.strip_prefix(joined_option) {
                    parts.push(Part { option: joined_option, path });
                }
            }
            // nvcc's way to pass on an option and its value is `-Xcompiler -B -Xcompiler tools`.
            if path.starts_with(['-', '%']) && !path.starts_with("-X") {
                option = path;
            }
        }
    }
    parts.retain(|part| !part.path.is_empty());
    parts
}

/// The programs, specs, profiles and libraries directly in a folder. Its other files may be anything, a build's own too.
fn tool_files(folder: &Path) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs_err::read_dir(folder)? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        let Some(meta) = if_present(fs_err::metadata(folder.join(&name)))?.filter(|meta| meta.is_file()) else {
            continue;
        };
        let is_program = meta.permissions().mode() & EXECUTABLE != 0;
        if is_program || TOOL_FILE_ENDINGS.iter().any(|end| name.ends_with(end)) {
            names.push(name);
        }
    }
    Ok(names)
}

/// The words of an options file or a specs file.
fn options_in(file: &Path) -> Result<Vec<String>> {
    let bytes = fs_err::read(file)?;
    // A specs file names another as `%include <name>`.
    let text = String::from_utf8_lossy(&bytes).replace(['<', '>'], " ");
    // Words with unpaired quotes are no options, and the tool will say so.
    Ok(split_options(&text).unwrap_or_default())
}

impl NamedFiles {
    /// Looks for each path from `root`, and follows the files that hold more options.
    pub fn of(root: &Path, flags: &[String]) -> Result<Self> {
        let mut named = Self { files: BTreeSet::new(), words: flags.to_vec() };
        let mut kinds = HashMap::new();
        let mut expanded = BTreeSet::new();
        let mut previous = String::new();
        let mut next = 0;
        while let Some(flag) = named.words.get(next).cloned() {
            next += 1;
            // A macro's value is no file that a tool opens by itself.
            let parts = if flag.starts_with("-D") { Vec::new() } else { parts(&previous, &flag) };
            for Part { option, path } in parts {
                let real = root.join(path);
                // Most parts are no paths, and many occur several times.
                let Some(kind) =
                    *kinds.entry(path.to_owned()).or_insert_with(|| Some(real.metadata().ok()?.file_type()))
                else {
                    continue;
                };
                let is_tool_folder =
                    || meaning(option) == Some(NvccOption::LibdeviceFolder) || GCC_TOOL_FOLDERS.contains(&option);
                if kind.is_dir() && (is_tool_folder() || is_unknown(option)) {
                    let files = if is_tool_folder() { tool_files(&real)? } else { files_below(&real)? };
                    let folder = path.trim_end_matches('/');
                    named.files.extend(files.iter().map(|file| format!("{folder}/{file}")));
                } else if kind.is_file() {
                    named.files.insert(path.to_owned());
                    let holds_options =
                        meaning(option) == Some(NvccOption::OptionsFile) || GCC_OPTIONS_FILES.contains(&option);
                    if holds_options && expanded.insert(path.to_owned()) {
                        named.words.extend(options_in(&real)?);
                    }
                }
            }
            if !flag.starts_with("-X") || flag.contains('=') {
                previous = flag.rsplit(['=', ',']).next().unwrap_or_default().to_owned();
            }
        }
        Ok(named)
    }

    /// The folders that the flags put on the include path, in any of gcc's and nvcc's spellings.
    pub fn include_folders(&self) -> Vec<String> {
        let of_nvcc = spellings(&[NvccOption::IncludePath, NvccOption::SystemInclude]);
        let options: Vec<_> = of_nvcc.chain(strings(GCC_INCLUDE_FOLDERS)).collect();
        let mut folders = Vec::new();
        // A space is part of a folder's name, or it parts the options that nvcc hands to gcc.
        for separators in [&['=', ','][..], &['=', ',', ' ']] {
            let pieces = self.words.iter().flat_map(|word| word.split(separators));
            let mut pieces = pieces.filter(|piece| !passes_on_to_gcc(piece));
            while let Some(piece) = pieces.next() {
                let value_of = |rest| Some(rest).filter(|rest: &&str| !rest.is_empty());
                let folder = if let Some(rest) = options.iter().find_map(|option| piece.strip_prefix(option)) {
                    value_of(rest).or_else(|| pieces.next()).map(String::from)
                } else if let Some(rest) = piece.strip_prefix("-B") {
                    // gcc searches this folder, and prints it, only once it exists.
                    value_of(rest)
                        .or_else(|| pieces.next())
                        .map(|tools| format!("{}/include", tools.trim_end_matches('/')))
                } else {
                    None
                };
                folders.extend(folder.filter(|folder| !folders.contains(folder)));
            }
        }
        folders
    }

    /// The flags, and those in their options files.
    pub fn words(&self) -> impl Iterator<Item = &String> {
        self.words.iter()
    }

    /// The macros that the flags define, as `NAME` or `NAME=VALUE`, in any of gcc's and nvcc's spellings.
    ///
    /// A comma parts two definitions for nvcc and not for gcc, so a word with one is given both ways.
    pub fn definitions(&self) -> Vec<&str> {
        let mut definitions = Vec::new();
        let mut words = self.words.iter().filter(|word| !passes_on_to_gcc(word));
        while let Some(word) = words.next() {
            let starts = word.match_indices('-').filter(|(at, _)| *at == 0 || word[..*at].ends_with(['=', ',', ' ']));
            let mut options = starts.map(|(at, _)| &word[at..]);
            let list = match options.find_map(|rest| rest.strip_prefix("-D").or(rest.strip_prefix("--define-macro"))) {
                Some("") => words.next().map(|next| next.trim_start_matches("-Xcompiler=")),
                joined => joined.map(|list| list.trim_start_matches(['=', ',', ' '])),
            };
            definitions.extend(list);
            let later = list.into_iter().flat_map(|list| list.split([',', ' ']).skip(1));
            definitions.extend(later.map(|definition| definition.trim_start_matches("-D")));
        }
        definitions
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::{join, write_atomic};

    #[test]
    fn every_spelling_of_a_definition_counts() {
        let flags =
            ["-DA=1,B", "-D", "C", "--define-macro=E", "-Xcompiler=-O2,-DF", "-Xcompiler", "-D", "-Xcompiler", "G"];
        let named = NamedFiles::of(Path::new("/nonexistent"), &strings(flags)).unwrap();
        assert_eq!(named.definitions(), ["A=1,B", "B", "C", "E", "F", "G"]);
    }

    #[test]
    fn every_spelling_of_a_path_counts() {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [
            ("a b", ""),
            ("c,d", ""),
            ("tools/specs", ""),
            ("tools/notes.txt", ""),
            ("outer", "-O1 @outer '@inner'"),
            ("inner", "-Btools"),
        ] {
            write_atomic(&root.path().join(path), text).unwrap();
        }
        for (flags, files) in [
            (&["-Wa,@a b"][..], "a b"),
            (&["-fplugin=c,d"], "c,d"),
            (&["-Xcompiler=@outer"], "inner outer tools/specs"),
            (&["-Xptxas=--options-file=inner"], "inner tools/specs"),
            (&["-Xptxas", "-v -optf inner"], "inner tools/specs"),
            (&["-Xcompiler", "-B", "-Xcompiler", "tools/"], "tools/specs"),
            (&["-Xcompiler=-B", "-Xcompiler=tools"], "tools/specs"),
            (&["-fprofile-use=tools"], "tools/specs"),
            (&["--apply-controls", "inner"], "inner"),
            (&["-Xptxas=-Ttools/specs", "--new=a b:inner"], "a b inner tools/specs"),
            (&["--new-folder", "tools"], "tools/notes.txt tools/specs"),
            (&["--keep-dir=tools", "-march=tools", "--sysroot=tools", "-Winner"], ""),
            (&["-include", "inner", "-I", "tools", "-DNAME=outer"], "inner"),
        ] {
            assert_eq!(join(NamedFiles::of(root.path(), &strings(flags)).unwrap().files, " "), files, "{flags:?}");
        }
    }
}
