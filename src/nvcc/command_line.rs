//! Turns a request's arguments into what nvcc or gcc is given: cukiln's own flags, joined with the project's.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::compilers::{Compilers, RELATIVE_PATHS};
use super::options::NamedFiles;
use super::options::{NvccFlag, NvccOption};
use super::request::{Arguments, CudaFlags, IncludeFolder, LanguageFlags};
use crate::capability::CudaVersion;
use crate::digest::Digest;
use crate::error::Result;
use crate::run::Reads;
use crate::util::{join, strings};

/// gcc reads the include path and awkward defines from this file, so nvcc's shell never sees them.
pub(super) const RESPONSE_FILE: &str = ".cukiln.args";
/// Where the preprocessor lists what it read.
pub(super) const DEPFILE: &str = ".cukiln.d";

const FIRST_WITH_STATIC_STUBS: CudaVersion = CudaVersion::new(12, 8);
const NVCC_DEFAULTS: [&str; 2] = ["-forward-unknown-to-host-compiler", "-Wno-deprecated-gpu-targets"];

/// What all sources with the same arguments and compilers are compiled with.
pub(super) struct CommandLine {
    /// For nvcc or for gcc, by the language.
    pub flags: Vec<String>,
    /// The text of [`RESPONSE_FILE`].
    pub response_file: Arc<str>,
    pub reads: Arc<Reads>,
}

/// Whether nvcc can put a word on a shell line.
pub(super) fn shell_safe(word: &str) -> bool {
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

fn defines(arguments: &Arguments) -> impl Iterator<Item = String> {
    arguments.defines.iter().map(|define| format!("-D{define}"))
}

/// `first` chooses the language, and `own` are the project's.
fn gcc_flags(first: [&str; 2], own: &[String], arguments: &Arguments) -> Vec<String> {
    let mut flags = strings(first);
    flags.extend(strings(["-O3", "-fPIC"]));
    flags.extend(strings(RELATIVE_PATHS));
    flags.extend(defines(arguments));
    flags.extend_from_slice(own);
    if arguments.debug {
        flags.extend(strings(["-O0", "-g"]));
    }
    flags
}

/// Whether a flag of the project's goes to gcc in the response file, since a shell would change it.
fn goes_by_file(flag: &NvccFlag) -> bool {
    flag.can_bypass_nvcc() && !flag.words().all(shell_safe)
}

/// Whether a flag of the project's goes to nvcc as it is.
fn is_passed_on(flag: &NvccFlag, cuda: Option<CudaVersion>) -> bool {
    match flag.option() {
        // nvcc warns of a second standard or level, so the last is passed in place of cukiln's own.
        Some(NvccOption::Standard | NvccOption::Optimize) => false,
        Some(NvccOption::StaticGlobalTemplateStub) => cuda >= Some(FIRST_WITH_STATIC_STUBS),
        // cukiln chooses the steps, and its scheduler owns the parallelism.
        _ => !flag.steers_driver() && !goes_by_file(flag),
    }
}

fn nvcc_flags(own: &CudaFlags, arguments: &Arguments, compilers: &Compilers) -> Vec<String> {
    let own_flags = NvccFlag::parse(&own.flags);
    let standard = NvccFlag::last_value(&own_flags, NvccOption::Standard).unwrap_or(&arguments.standard);
    let mut flags = vec![format!("-std={standard}")];
    if arguments.debug {
        flags.extend(strings(["-O0", "-g", "-G"]));
    } else {
        flags.push(format!("-O{}", NvccFlag::last_value(&own_flags, NvccOption::Optimize).unwrap_or("3")));
    }
    flags.extend(strings(NVCC_DEFAULTS));
    flags.push(format!("-Xcompiler=-fPIC,-fno-gnu-unique,{},@{RESPONSE_FILE}", RELATIVE_PATHS.join(",")));
    if let Some(mode) = &own.compression {
        flags.push(format!("--compress-mode={mode}"));
        // Without this, no toolkit before 13.1 compresses a cubin, whatever the mode.
        if mode != "none" && mode != "default" {
            flags.push("-Xfatbin=-compress-all".to_owned());
        }
    }
    flags.extend(defines(arguments));
    let cuda = compilers.cuda.as_ref().map(|cuda| cuda.toolkit.version);
    flags.extend(NvccFlag::command_line(own_flags.iter().filter(|flag| is_passed_on(flag, cuda))));
    if own.relocatable {
        flags.push("-rdc=true".to_owned());
    }
    flags
}

/// What `native` means depends on the machine. This macro, which nothing reads, puts its processor into the key.
fn processor_macro() -> String {
    let about = fs_err::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let describes =
        |line: &&str| ["model name", "flags", "Features", "CPU part"].iter().any(|key| line.starts_with(key));
    let lines: BTreeSet<_> = about.lines().filter(describes).collect();
    format!("-DCUKILN_PROCESSOR_{}", Digest::of_parts(lines).short())
}

/// The request's include path, and then those of the toolkit and its components.
fn include_path(arguments: &Arguments, compilers: &Compilers) -> Vec<IncludeFolder> {
    let mut folders = arguments.include_path.clone();
    if let Some(include) = compilers.cuda_include() {
        folders.push(IncludeFolder { path: include.to_owned(), is_system: false });
        // nvcc adds CCCL's folder itself.
        if !matches!(arguments.flags, LanguageFlags::Cuda(_)) {
            folders.push(IncludeFolder { path: format!("{include}/cccl"), is_system: false });
        }
    }
    let components = compilers.cuda.iter().flat_map(|cuda| &cuda.component_includes);
    folders.extend(components.map(|path| IncludeFolder { path: path.clone(), is_system: true }));
    folders
}

impl CommandLine {
    pub fn new(arguments: &Arguments, compilers: &Compilers) -> Result<Self> {
        let folders = include_path(arguments, compilers);
        let option =
            |folder: &IncludeFolder| format!("{}{}", if folder.is_system { "-isystem" } else { "-I" }, folder.path);
        let mut by_file: Vec<_> = folders.iter().map(option).collect();

        let own_words;
        let mut flags;
        match &arguments.flags {
            LanguageFlags::C(own) => {
                own_words = own.clone();
                flags = gcc_flags(["-x", "c"], own, arguments);
            }
            LanguageFlags::Cxx(own) => {
                own_words = own.clone();
                let standard = format!("-std={}", arguments.standard.replace("c++", "gnu++"));
                flags = gcc_flags([&standard, "-fno-gnu-unique"], own, arguments);
            }
            LanguageFlags::Cuda(own) => {
                own_words = own.flags.clone();
                flags = nvcc_flags(own, arguments, compilers);
                by_file.extend(NvccFlag::command_line(
                    NvccFlag::parse(&own.flags).iter().filter(|flag| goes_by_file(flag)),
                ));
            }
        }
        let named = NamedFiles::of(&compilers.mounts.project, &own_words)?;
        if compilers.gcc.is_native || named.words().any(|word| word.contains("=native")) {
            // nvcc gives its own `-D` only to the preprocessor, and not to the compile of the host code.
            let to_gcc = if matches!(arguments.flags, LanguageFlags::Cuda(_)) { "-Xcompiler=" } else { "" };
            flags.push(format!("{to_gcc}{}", processor_macro()));
        }

        let mut search: Vec<_> = folders.into_iter().map(|folder| folder.path).collect();
        search.extend(named.include_folders());
        search.extend(compilers.gcc.include_path.clone());
        let definitions = arguments.defines.iter().map(String::as_str).chain(named.definitions());
        let definitions =
            definitions.map(|definition| format!("#define {}\n", definition.replacen('=', " ", 1))).collect();
        let reads = Reads {
            depfile: Some(DEPFILE),
            assembler_depfile: None,
            search,
            named_files: named.files.into_iter().collect(),
            lazy_define: Some(arguments.lazy_define.clone()),
            definitions,
            is_keyed_by_text: false,
        };
        let response_file = join(by_file.iter().map(|word| escaped(word)), "\n").into();
        Ok(Self { flags, response_file, reads: Arc::new(reads) })
    }

    /// Its flags, with the lists that are passed on to other tools taken apart.
    pub fn pieces(&self) -> impl Iterator<Item = &str> {
        self.flags.iter().flat_map(|flag| flag.split(['=', ',']))
    }
}
