//! The command that makes clang read a file as the build does, for `compile_commands.json`.

use super::source::ProjectSource;
use crate::run::TOOLS;
use crate::util::strings;

/// Whether a flag of gcc's or nvcc's means the same to clang, and changes how a file reads.
fn is_understood(flag: &str) -> bool {
    let has_known_prefix = ["-D", "-U", "-std=", "-m", "-fopenmp"].iter().any(|prefix| flag.starts_with(prefix));
    has_known_prefix && flag.len() > 2 && !flag.starts_with("-max")
}

pub(super) fn clang_command(source: &ProjectSource) -> Vec<String> {
    let (compilers, cuda_include) = (&source.toolset.compilers, source.toolset.cuda_folders.include.as_deref());
    let real = |path: &str| compilers.mounts.real(path).display().to_string();
    let mut command = vec![real(&compilers.gcc.program)];
    command.extend(source.unit.flags().iter().filter(|flag| is_understood(flag)).cloned());
    let define = &source.settings().lazy_define;
    command.push(format!("-D{}={}", define.name, define.value));

    let mut folders = source.unit.include_path().to_vec();
    folders.extend(cuda_include.map(|include| format!("{include}/cccl")));
    folders.extend(compilers.gcc.fetched.iter().flat_map(|layout| layout.standard_includes.clone()));
    for folder in folders {
        let option = if folder.starts_with(TOOLS) { "-isystem" } else { "-I" };
        command.push(format!("{option}{}", real(&folder)));
    }
    if let Some(layout) = &compilers.gcc.fetched {
        command.push(format!("--sysroot={}", real(&layout.sysroot)));
    }
    if source.is_cuda()
        && let Some(include) = cuda_include
        && let Some(home) = compilers.mounts.real(include).parent()
    {
        command.extend(strings(["-xcuda", "--cuda-host-only", "-nocudalib", "-Wno-unknown-cuda-version"]));
        command.push(format!("--cuda-path={}", home.display()));
    }
    command.extend(strings(["-c", &source.unit.source]));
    command
}
