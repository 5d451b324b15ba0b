//! Makes a command line of a source's settings: cukiln's own flags, joined with the project's.

use std::collections::BTreeMap;

use super::spec::{CompileSettings, CudaFlags, LanguageFlags, SourceSpec};
use super::toolset::Toolset;
use crate::capability::CudaVersion;
use crate::nvcc::{
    Additions, IncludeFolder, Invocation, NvccFlag, NvccOption, OBJECT, RELATIVE_PATHS, RESPONSE_FILE, gencodes,
    is_shell_safe, lto_gencodes,
};
use crate::util::strings;

const FIRST_WITH_STATIC_STUBS: CudaVersion = CudaVersion::new(12, 8);
const NVCC_DEFAULTS: [&str; 2] = ["-forward-unknown-to-host-compiler", "-Wno-deprecated-gpu-targets"];

/// How a source is compiled.
pub(super) enum Command {
    Nvcc(Invocation),
    Gcc { source: String, flags: Vec<String> },
}

fn defines(settings: &CompileSettings) -> impl Iterator<Item = String> {
    settings.defines.iter().map(|define| format!("-D{define}"))
}

/// gcc's flags: the `first` two, which choose the language, then cukiln's defaults, and then the project's `own`.
fn with_gcc_defaults(first: [&str; 2], own: &[String], settings: &CompileSettings) -> Vec<String> {
    let mut flags = strings(first);
    flags.extend(strings(["-O3", "-fPIC"]));
    flags.extend(strings(RELATIVE_PATHS));
    flags.extend(defines(settings));
    flags.extend_from_slice(own);
    if settings.debug {
        flags.extend(strings(["-O0", "-g"]));
    }
    flags
}

/// Whether a flag of the project's goes to gcc in the response file, since a shell would change it.
fn goes_by_file(flag: &NvccFlag) -> bool {
    flag.can_bypass_nvcc() && !flag.words().all(is_shell_safe)
}

/// Whether a flag of the project's goes to nvcc as it is.
fn is_passed_on(flag: &NvccFlag, cuda: Option<CudaVersion>) -> bool {
    match flag.option() {
        // nvcc warns of a second standard or level, so the last is passed in place of cukiln's own.
        Some(NvccOption::Standard | NvccOption::Optimize) => false,
        // nvcc refuses it beside `-gencode`, which asks for the same.
        Some(NvccOption::LinkTimeOptimization) => false,
        Some(NvccOption::StaticGlobalTemplateStub) => cuda >= Some(FIRST_WITH_STATIC_STUBS),
        // cukiln chooses the steps, and its scheduler owns the parallelism.
        _ => !flag.is_decided_by_cukiln() && !goes_by_file(flag),
    }
}

/// cukiln's defaults for nvcc, joined with the project's `own` flags.
fn nvcc_flags(own: &CudaFlags, settings: &CompileSettings, toolset: &Toolset) -> Vec<String> {
    let own_flags = NvccFlag::parse(&own.flags);
    let standard = NvccFlag::last_value(&own_flags, NvccOption::Standard).unwrap_or(&settings.standard);
    let mut flags = vec![format!("-std={standard}")];
    if settings.debug {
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
    flags.extend(defines(settings));
    let cuda = toolset.compilers.cuda.as_ref().map(|cuda| cuda.toolkit.version);
    flags.extend(NvccFlag::command_line(own_flags.iter().filter(|flag| is_passed_on(flag, cuda))));
    if own.relocatable {
        flags.push("-rdc=true".to_owned());
    }
    flags
}

/// The command for a source. That of a CUDA source names all of its release images, whichever are to be made.
pub(super) fn command(spec: &SourceSpec, toolset: &Toolset) -> Command {
    let settings = &*spec.settings;
    // The path must not look like an option.
    let source = if spec.path.starts_with(['-', '@']) { format!("./{}", spec.path) } else { spec.path.clone() };
    match &settings.flags {
        LanguageFlags::C(own) => Command::Gcc { source, flags: with_gcc_defaults(["-x", "c"], own, settings) },
        LanguageFlags::Cxx(own) => {
            let standard = format!("-std={}", settings.standard.replace("c++", "gnu++"));
            Command::Gcc { source, flags: with_gcc_defaults([&standard, "-fno-gnu-unique"], own, settings) }
        }
        LanguageFlags::Cuda(own) => {
            let mut arguments = toolset.nvcc_command();
            let program = arguments.remove(0);
            arguments.extend(nvcc_flags(own, settings, toolset));
            let is_optimised_later = NvccFlag::include(&NvccFlag::parse(&own.flags), NvccOption::LinkTimeOptimization);
            // With debug information nothing is optimised, at the link or before it.
            let options = if is_optimised_later && !settings.debug { lto_gencodes } else { gencodes };
            arguments.extend(options(&spec.release_images));
            arguments.extend(strings(["-c", &source, "-o", OBJECT]));
            let folder = toolset.compilers.mounts.folder.clone();
            Command::Nvcc(Invocation { program, folder, arguments, environment: BTreeMap::new() })
        }
    }
}

/// All that a source is compiled with, as one command line without the compiler and the toolkit's folders.
pub(crate) fn arguments(spec: &SourceSpec, toolset: &Toolset) -> Vec<String> {
    let settings = &*spec.settings;
    let mut words = match command(spec, toolset) {
        Command::Nvcc(invocation) => invocation.arguments,
        Command::Gcc { flags, .. } => flags,
    };
    words.extend(additions(settings, toolset).quoted_flags);
    words.push(format!("-D{}={}", settings.lazy_define.name, settings.lazy_define.value));
    words.extend(settings.include_path.iter().map(|folder| format!("-I{}", folder.path)));
    words
}

/// The include path of some settings, and then the folders of the toolkit and its components.
fn include_path(settings: &CompileSettings, toolset: &Toolset) -> Vec<IncludeFolder> {
    let mut folders = settings.include_path.clone();
    if let Some(include) = &toolset.cuda_folders.include {
        folders.push(IncludeFolder { path: include.clone(), is_system: false });
        // nvcc adds CCCL's folder itself.
        if !matches!(settings.flags, LanguageFlags::Cuda(_)) {
            folders.push(IncludeFolder { path: format!("{include}/cccl"), is_system: false });
        }
    }
    let components = toolset.cuda_folders.component_includes.iter();
    folders.extend(components.map(|path| IncludeFolder { path: path.clone(), is_system: true }));
    folders
}

/// What sources with these settings are given beside their command.
pub(super) fn additions(settings: &CompileSettings, toolset: &Toolset) -> Additions {
    let for_nvcc =
        if let LanguageFlags::Cuda(own) = &settings.flags { NvccFlag::parse(&own.flags) } else { Vec::new() };
    let mut quoted_flags = if settings.uses_pybind11 { toolset.pybind11_flags() } else { Vec::new() };
    quoted_flags.extend(NvccFlag::command_line(for_nvcc.iter().filter(|flag| goes_by_file(flag))));
    Additions {
        include_path: include_path(settings, toolset),
        quoted_flags,
        lazy_define: Some(settings.lazy_define.clone()),
        generated_headers: settings.generated_headers.clone(),
    }
}
