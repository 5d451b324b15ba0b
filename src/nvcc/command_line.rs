//! The flags that some sources share, and what a compile with them may read.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::compilers::Compilers;
use super::options::{Dialect, NamedFiles, NvccFlag, NvccOption};
use crate::digest::Digest;
use crate::error::Result;
use crate::run::{LazyDefine, Reads};
use crate::util::join;

/// A file of gcc's options that each compile is given. It holds what [`Additions`] has for gcc.
pub(crate) const RESPONSE_FILE: &str = ".cukiln.args";
/// Where the preprocessor lists what it read.
pub(super) const DEPFILE: &str = ".cukiln.d";

/// A folder of the include path, as steps see it.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub(crate) struct IncludeFolder {
    pub path: String,
    /// Whether its headers are no part of the project, so that their warnings are not shown.
    pub is_system: bool,
}

/// What a caller gives a compile beside its command line. Another build system's call has none of it.
#[derive(Debug, Default)]
pub(crate) struct Additions {
    /// It reaches gcc in [`RESPONSE_FILE`], so calls that differ only in it share their dry run.
    pub include_path: Vec<IncludeFolder>,
    /// Further options in that file, which nvcc's shell would change if they were on the command line.
    pub quoted_flags: Vec<String>,
    pub lazy_define: Option<LazyDefine>,
    /// The texts of headers that exist only for the compile, by their names.
    pub generated_headers: Vec<(String, String)>,
}

/// What all sources with the same flags and compilers are compiled with.
pub(super) struct CommandLine {
    /// They name no source, no output and no architecture.
    pub flags: Vec<String>,
    pub additions: Arc<Additions>,
    /// The text of [`RESPONSE_FILE`].
    pub response_file: Arc<str>,
    pub reads: Arc<Reads>,
}

/// Whether nvcc can put a word on a shell line.
pub(crate) fn is_shell_safe(word: &str) -> bool {
    word.chars().all(|c| c.is_ascii_alphanumeric() || "_-+=.,:/@%".contains(c))
}

/// A word of a gcc response file.
fn escaped(word: &str) -> String {
    let mut escaped = String::new();
    for c in word.chars() {
        if !c.is_alphanumeric() && !"-_./=".contains(c) {
            escaped.push('\\');
        }
        escaped.push(c);
    }
    escaped
}

/// What `native` means depends on the machine. This macro, which nothing reads, puts its processor into the key.
fn processor_macro() -> String {
    let about = fs_err::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let describes =
        |line: &&str| ["model name", "flags", "Features", "CPU part"].iter().any(|key| line.starts_with(key));
    let lines: BTreeSet<_> = about.lines().filter(describes).collect();
    format!("-DCUKILN_PROCESSOR_{}", Digest::of_parts(lines).short())
}

/// The words among some flags that may name a file which a tool reads. The compilers are keyed by themselves.
fn words_naming_files(flags: &[String]) -> Vec<String> {
    let flags = NvccFlag::parse(flags);
    NvccFlag::command_line(
        flags.iter().filter(|flag| !flag.is(NvccOption::HostCompiler) && !flag.is(NvccOption::TargetFolder)),
    )
}

impl CommandLine {
    pub fn new(
        dialect: Dialect,
        mut flags: Vec<String>,
        additions: Arc<Additions>,
        compilers: &Compilers,
    ) -> Result<Self> {
        let words = [words_naming_files(&flags), additions.quoted_flags.clone()].concat();
        let named = NamedFiles::of(&compilers.mounts.folder, &words)?;
        if compilers.gcc.is_native || named.words().any(|word| word.contains("=native")) {
            // nvcc gives its own `-D` only to the preprocessor, and not to the compile of the host code.
            let to_gcc = if dialect == Dialect::Nvcc { "-Xcompiler=" } else { "" };
            flags.push(format!("{to_gcc}{}", processor_macro()));
        }

        let mut search: Vec<_> = additions.include_path.iter().map(|folder| folder.path.clone()).collect();
        search.extend(named.include_folders());
        search.extend(compilers.gcc.include_path.clone());
        let as_directive = |definition: &str| format!("#define {}\n", definition.replacen('=', " ", 1));
        let reads = Reads {
            depfile: Some(DEPFILE),
            assembler_depfile: None,
            search,
            definitions: named.definitions().into_iter().map(as_directive).collect(),
            named_files: named.files.into_iter().collect(),
            lazy_define: additions.lazy_define.clone(),
            is_keyed_by_text: false,
        };

        let option =
            |folder: &IncludeFolder| format!("{}{}", if folder.is_system { "-isystem" } else { "-I" }, folder.path);
        let for_gcc = additions.include_path.iter().map(option).chain(additions.quoted_flags.clone());
        let response_file = join(for_gcc.map(|word| escaped(&word)), "\n").into();
        Ok(Self { flags, additions, response_file, reads: Arc::new(reads) })
    }
}
