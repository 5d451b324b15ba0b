//! Sorts another tool's command line into include folders, capabilities and what stays a flag.

use std::path::Path;

use super::conversion::{Conversion, Group};
use crate::config::Language;
use crate::frontend::TORCH_NVCC_FLAGS;
use crate::nvcc::{NvccFlag, NvccOption, Product, Tool, images_of, names_lto_ir};
use crate::util::join;

/// How the flags begin that cukiln gives by itself, or that only steer the other tool's output.
const SUPPLIED: [&str; 11] = [
    "-DTORCH_EXTENSION_NAME",
    "-DTORCH_API_INCLUDE_EXTENSION_H",
    "-D_GLIBCXX_USE_CXX11_ABI=1",
    "-DPYBIND11_BUILD_ABI=",
    "-DPYBIND11_COMPILER_TYPE=",
    "-DPYBIND11_STDLIB=",
    "-MMD",
    "-fPIC",
    "-pthread",
    "-forward-unknown-to-host-compiler",
    "-fdiagnostics-color",
];

/// Whether an include folder outside the project is one that cukiln supplies, or one that holds nothing.
fn is_supplied_folder(path: &Path) -> bool {
    let markers = ["Python.h", "cuda_runtime.h", "ATen", "torch/all.h", "cuda/std"];
    let is_empty = fs_err::read_dir(path).is_ok_and(|mut entries| entries.next().is_none());
    // torch names the `include` of a virtual environment, which seldom exists.
    let is_of_environment = !path.exists() && path.with_file_name("pyvenv.cfg").is_file();
    is_empty || is_of_environment || markers.iter().any(|marker| path.join(marker).exists())
}

pub(super) fn parse(words: &[String], is_cuda: bool) -> Vec<NvccFlag> {
    if is_cuda { NvccFlag::parse(words) } else { NvccFlag::parse_for_gcc(words) }
}

/// The folder that a flag puts on the include path, if it does.
pub(super) fn include_folder(flag: &NvccFlag) -> Option<&str> {
    match flag.option() {
        Some(NvccOption::IncludePath | NvccOption::SystemInclude) => flag.value(),
        // nvcc forwards gcc's spelling, which has no space.
        None => flag.spelling().strip_prefix("-isystem"),
        Some(_) => None,
    }
}

/// Whether a flag only says how a tool names its files and runs its jobs, or is one that every compile here has.
pub(super) fn is_plumbing(flag: &NvccFlag) -> bool {
    use NvccOption::*;
    match flag.option() {
        Some(Makes(Product::Object) | Output | Language | Threads) => true,
        Some(Dependencies | DependencyFile | DependencyTarget) => true,
        Some(PassOn(_)) if flag.value().is_some_and(|value| value.trim_matches('\'') == "-fPIC") => true,
        _ => SUPPLIED.iter().any(|start| join(flag.words(), "").starts_with(start)),
    }
}

/// Takes out the flags that torch gives nvcc, as cukiln does too, and undoes each of its macros that is not among them.
fn without_torchs_flags(words: &[String]) -> Vec<String> {
    let mut own = words.to_vec();
    for flag in TORCH_NVCC_FLAGS {
        let undoing = flag.strip_prefix("-D").map(|name| format!("-U{name}"));
        match own.iter().position(|word| word == flag) {
            // Where it follows its own undoing, it must stay.
            Some(at) if undoing.as_ref().is_some_and(|undoing| own[..at].contains(undoing)) => {}
            Some(at) => _ = own.remove(at),
            None => own.extend(undoing.filter(|undoing| !words.contains(undoing))),
        }
    }
    own
}

impl Conversion {
    fn add_include(&mut self, group: &mut Group, base: &Path, folder: &str) {
        let own = self.own_path(base, folder);
        // An environment may lie inside the project.
        if (own.is_none() || folder.contains("site-packages")) && is_supplied_folder(&base.join(folder)) {
            return;
        }
        match own {
            Some(own) if group.include.contains(&own) => {}
            Some(own) => group.include.push(own),
            None => {
                let installed = folder.rsplit_once("/site-packages/").map(|(_, rest)| format!("site-packages/{rest}"));
                let shown = installed.unwrap_or_else(|| folder.to_owned());
                self.differences
                    .harmful(format!("the include folder `{shown}` lies outside the project; link to it from there"))
            }
        }
    }

    /// The group of one source. `words` are its compiler's arguments but for the source, and their paths start at `base`.
    pub(super) fn group(&mut self, source: String, language: Language, base: &Path, words: &[String]) -> Group {
        let mut group = Group { is_cuda: language == Language::Cuda, sources: vec![source], ..Group::default() };
        let flags = if group.is_cuda { parse(&without_torchs_flags(words), true) } else { parse(words, false) };
        let (architectures, others): (Vec<_>, Vec<_>) = flags.into_iter().partition(NvccFlag::chooses_images);
        self.add_images(&mut group, architectures);
        for flag in others.iter().filter(|flag| !is_plumbing(flag)) {
            self.add_flag(&mut group, base, flag);
        }
        group
    }

    fn add_images(&mut self, group: &mut Group, flags: Vec<NvccFlag>) {
        if flags.iter().any(names_lto_ir) {
            group.flags.push(vec!["-dlto".to_owned()]);
        }
        let (known, unknown): (Vec<_>, Vec<_>) =
            flags.into_iter().partition(|flag| images_of(std::slice::from_ref(flag)).is_some());
        group.images = images_of(&known).filter(|_| !known.is_empty()).unwrap_or_default();
        for flag in unknown {
            let line = join(flag.words(), " ");
            self.differences.harmful(format!("`{line}` names no capability; list them in `cuda-capabilities`"));
        }
    }

    /// A flag's words, with the paths in them starting at the project's folder.
    pub(super) fn own_words(&self, flag: &NvccFlag) -> Vec<String> {
        let root = format!("{}/", self.root.display());
        flag.words().map(|word| word.replace(&root, "")).collect()
    }

    fn add_flag(&mut self, group: &mut Group, base: &Path, flag: &NvccFlag) {
        use NvccOption::*;
        if let Some(folder) = include_folder(flag) {
            return self.add_include(group, base, folder);
        }
        let words = self.own_words(flag);
        let line = words.join(" ");
        match flag.option() {
            Some(DeviceCompile) => group.flags.push(vec!["-rdc=true".to_owned()]),
            Some(HostCompiler) => {
                self.differences.harmless("the choice of a host compiler is left to a variant's `gcc`".to_owned())
            }
            // A compile does nothing with them.
            Some(Library | LibraryPath | PassOn(Tool::Linker)) => {
                self.differences.harmless(format!(
                    "`{line}` among a compiler's flags is left out; a link takes `libraries` and `link-flags`"
                ));
            }
            _ => group.flags.push(words),
        }
    }
}
