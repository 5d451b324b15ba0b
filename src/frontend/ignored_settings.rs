//! Finds what a project declares and a build would ignore.

use crate::config::{Flag, FrameworkKind, Language, Project, Section, is_built};
use crate::error::{Diagnostic, Result};
use crate::nvcc::{NamedFiles, NvccFlag, NvccOption, Tool};
use crate::util::if_present;

/// The extensions of files that only a linker could use.
const FOR_THE_LINKER: [&str; 3] = ["a", "o", "so"];
/// Those of sources that no compiler is run for. `.CU` and `.CPP` are not `.cu` and `.cpp` to nvcc or gcc either.
const NOT_COMPILED: [&str; 6] = ["s", "S", "CU", "CPP", "CC", "CXX"];

/// What a `flake.nix` may set that changes what kernel-builder builds.
const FLAKE_OVERRIDES: [&str; 2] = ["torchVersions", "ptxasVersion"];

/// What has no effect.
#[derive(Default)]
pub(crate) struct IgnoredSettings {
    /// Things that the project most likely relies on.
    pub warnings: Vec<Diagnostic>,
    /// Things that are merely left over.
    pub notes: Vec<String>,
}

/// The way to say a flag in `[link]`, if it is one for the linker.
fn as_link_setting(flag: &NvccFlag) -> Option<String> {
    let value = flag.value().unwrap_or_default();
    match flag.option() {
        Some(NvccOption::Library) => Some(format!("libraries = [\"{value}\"]")),
        Some(NvccOption::LibraryPath) => Some(format!("search = [\"{value}\"]")),
        Some(NvccOption::PassOn(Tool::Linker)) => Some(format!("flags = [\"-Wl,{}\"]", value.replace(' ', ","))),
        Some(NvccOption::PassOn(Tool::HostCompiler)) => as_link_setting(&NvccFlag::parse_for_gcc([value])[0]),
        _ => flag.spelling().starts_with("-Wl,").then(|| format!("flags = [\"{}\"]", flag.spelling())),
    }
}

impl IgnoredSettings {
    pub fn of(project: &Project) -> Result<Self> {
        let mut findings = Self::default();
        for section in project.all_sections().filter(|section| section.backend.is_none_or(is_built)) {
            findings.check_sources(section);
            let texts = |flags: &[Flag]| Vec::from_iter(flags.iter().map(|flag| flag.text.clone()));
            let for_nvcc = (&section.cuda_flags, NvccFlag::parse(texts(&section.cuda_flags)));
            let for_gcc = (&section.cxx_flags, NvccFlag::parse_for_gcc(texts(&section.cxx_flags)));
            for (flags, grouped) in [for_nvcc, for_gcc] {
                findings.check_link_flags(flags, grouped);
                findings.check_outside_paths(project, flags)?;
            }
            let has = |language| section.src.iter().any(|path| Language::of(path) == Some(language));
            let is_used = has(Language::Cxx) || project.kind.is_package() && has(Language::C);
            if !section.cxx_flags.is_empty() && !is_used {
                findings.notes.push(format!(
                    "the `cxx-flags` of section `{}` have no effect: it has no C++ source",
                    section.name
                ));
            }
        }
        findings.check_flake(project)?;
        findings.check_variants(project);
        let link = &project.settings.link;
        for folder in &link.search {
            let is_in_folder = |path: &str| path.rsplit_once('/').map_or(".", |(parent, _)| parent) == folder.text;
            if !project.links().flat_map(|link| &link.libraries).filter_map(|library| library.file()).any(is_in_folder)
            {
                let warning =
                    Diagnostic::new(format!("no library is taken from `{}`", folder.text)).at(&folder.span, "");
                findings.warnings.push(warning.help("name its libraries in `libraries`, or remove it"));
            }
        }
        findings.warnings.dedup();
        Ok(findings)
    }

    /// kernel-builder takes some of a build's settings from `flake.nix`.
    fn check_flake(&mut self, project: &Project) -> Result<()> {
        let bytes = if_present(fs_err::read(project.root.join("flake.nix")))?.unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        let code = || text.lines().filter(|line| !line.trim_start().starts_with('#'));
        let overrides: Vec<_> =
            FLAKE_OVERRIDES.into_iter().filter(|name| code().any(|line| line.contains(name))).collect();
        if !overrides.is_empty() {
            self.notes.push(format!(
                "flake.nix is not read, so its `{}` has no effect; list the variants in cukiln.toml",
                overrides.join("`, `")
            ));
        }
        Ok(())
    }

    /// A variant's keys for one framework do nothing in a project for the other.
    fn check_variants(&mut self, project: &Project) {
        // Beside a free-threaded Python, a usual one asks for the library that serves all usual ones.
        let has_free_threaded = project.variants.iter().filter_map(|spec| spec.python).any(|it| it.is_free_threaded);
        for spec in &project.variants {
            let message = match project.framework.kind {
                FrameworkKind::TvmFfi if spec.torch_home.is_some() || spec.torch_index.is_some() => {
                    "`torch-home` and `torch-index` have no effect: the project is for tvm-ffi"
                }
                FrameworkKind::Torch if spec.tvm_ffi.is_some() => "`tvm-ffi` has no effect: the project is for torch",
                _ if spec.python.is_some() && project.kind.is_hub() && !has_free_threaded => {
                    "`python` has no effect: a Hub project's library serves every Python with a GIL"
                }
                _ => continue,
            };
            self.warnings.push(Diagnostic::new(message).at(&spec.span, "").help("remove it from this variant"));
        }
    }

    fn check_sources(&mut self, section: &Section) {
        for path in &section.src {
            let extension = path.rsplit_once('.').map_or("", |(_, extension)| extension);
            let help = if FOR_THE_LINKER.contains(&extension) || path.contains(".so.") {
                "name it in `[link]` of cukiln.toml, with `libraries` and `search`; an object must be put into an archive first"
            } else if NOT_COMPILED.contains(&extension) {
                "only .cu, .c, .cc, .cpp and .cxx files are compiled; rename it, or include it from one of them"
            } else if extension == "cu" && section.backend == Some("cpu") {
                "move it to a section with `backend = \"cuda\"`"
            } else {
                continue;
            };
            let message = format!("`{path}` in section `{}` is neither compiled nor linked", section.name);
            self.warnings.push(Diagnostic::new(message).at(&section.span, "").help(help));
        }
    }

    /// `grouped` has the words of `flags`, with each option and its value together.
    fn check_link_flags(&mut self, flags: &[Flag], grouped: Vec<NvccFlag>) {
        let mut items = flags.iter();
        for flag in grouped {
            let item = items.nth(flag.words().count() - 1);
            let Some(setting) = as_link_setting(&flag) else { continue };
            let words: Vec<_> = flag.words().collect();
            let message =
                format!("`{}` has no effect: a section's flags reach its compiles, and not the link", words.join(" "));
            let warning = Diagnostic::new(message).at(item.and_then(|item| item.span.as_ref()), "");
            self.warnings.push(warning.help(format!("write `{setting}` under `[link]` in cukiln.toml")));
        }
    }

    /// A step runs in a folder of its own, from which a leading `..` leads nowhere.
    fn check_outside_paths(&mut self, project: &Project, flags: &[Flag]) -> Result<()> {
        let named = NamedFiles::of(&project.root, &Vec::from_iter(flags.iter().map(|flag| flag.text.clone())))?;
        for path in named.include_folders().iter().chain(&named.files) {
            if !path.trim_start_matches("./").starts_with("../") && path != ".." {
                continue;
            }
            let span = flags.iter().find(|flag| flag.text.contains(path)).and_then(|flag| flag.span.as_ref());
            let name = path.trim_end_matches('/').rsplit('/').next().filter(|name| *name != "..").unwrap_or("outside");
            let message = format!("`{path}` is outside the project, so no compiler finds it");
            let help = format!(
                "link to it with `ln -s {path} {name}` in the project's folder, and write `{name}` in its place"
            );
            self.warnings.push(Diagnostic::new(message).at(span, "").help(help));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_library_folder_belongs_in_search() {
        for line in ["-Llib", "-L lib", "-L=lib", "--library-path=lib", "--library-path lib", "-Xcompiler=-Llib"] {
            let settings: Vec<_> = NvccFlag::parse(line.split(' ')).iter().filter_map(as_link_setting).collect();
            assert_eq!(settings, ["search = [\"lib\"]"], "{line}");
        }
    }
}
