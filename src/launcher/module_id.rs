//! Makes up the module id of another build system's source.
//!
//! The id goes into global symbols, such as those of a kernel in an unnamed namespace, so it must tell each compile from
//! all others in a process. It is made from the paths of the source and the object, less the parts that an installer
//! chooses anew for each build.

use std::path::{Path, PathBuf};

use crate::digest::Digest;
use crate::nvcc::{self, Call, Invocation};

/// The files that make a folder a Python project.
const PROJECT_FILES: [&str; 2] = ["pyproject.toml", "setup.py"];

/// The folders that hold temporary ones.
fn temporary_roots(invocation: &Invocation) -> Vec<&Path> {
    let named = invocation.environment.get("TMPDIR").map(String::as_str).filter(|name| name.starts_with('/'));
    named.into_iter().chain(["/tmp", "/var/tmp"]).map(Path::new).collect()
}

/// The folder of the Python project that holds a source, if an installer has unpacked or cloned it for this one build.
fn passing_project(source: &Path, temporary: &[&Path]) -> Option<PathBuf> {
    let is_passing = |folder: &&Path| {
        let is_temporary = temporary.iter().any(|above| folder.starts_with(above) && folder != above);
        let is_project = PROJECT_FILES.iter().any(|name| folder.join(name).is_file());
        is_project && (is_temporary || folder.join("PKG-INFO").is_file())
    };
    // The outermost counts, since a project may hold copies of others.
    source.ancestors().skip(1).filter(is_passing).last().map(Path::to_owned)
}

/// An object's path, less what setuptools or an installer calls otherwise for each Python or each build.
fn lasting_output<'a>(output: &'a Path, project: Option<&Path>, temporary: &[&Path]) -> &'a Path {
    let is_passing = |folder: &&Path| {
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        let is_from_mkdtemp =
            name.starts_with("tmp") && folder.parent().is_some_and(|above| temporary.contains(&above));
        name.starts_with("temp.linux-") || name.ends_with(".build-temp") || Some(*folder) == project || is_from_mkdtemp
    };
    let start = output.ancestors().skip(1).find(is_passing);
    start.and_then(|start| output.strip_prefix(start).ok()).unwrap_or(output)
}

/// The id for a call in `folder`. A library may hold one source twice, so the object's path counts too.
pub(super) fn of_call(call: &Call, folder: &Path, invocation: &Invocation) -> String {
    let (source, output) = (folder.join(&call.source), folder.join(&call.output));
    let temporary = temporary_roots(invocation);
    let project = passing_project(&source, &temporary);
    let output = lasting_output(&output, project.as_deref(), &temporary).to_string_lossy();
    let Some(project) = project else { return nvcc::module_id(&output, &source.to_string_lossy()) };
    let identity = Digest::of_parts(PROJECT_FILES.map(|name| fs_err::read(project.join(name)).unwrap_or_default()));
    nvcc::module_id(
        &format!("{identity} {output}"),
        &source.strip_prefix(&project).unwrap_or(&source).to_string_lossy(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_objects_path_loses_only_what_passes() {
        for (output, lasting) in [
            ("/tmp/pip-1/build/temp.linux-x86_64-cpython-311/a/k.o", "a/k.o"),
            ("/tmp/tmpx7.build-temp/a/k.o", "a/k.o"),
            ("/tmp/tmpx7/build/CMakeFiles/a.dir/k.o", "build/CMakeFiles/a.dir/k.o"),
            ("/tmp/pip-1/a/k.o", "a/k.o"),
            ("/tmp/build/a/k.o", "/tmp/build/a/k.o"),
            ("/home/tmp1/k.o", "/home/tmp1/k.o"),
        ] {
            let found = lasting_output(Path::new(output), Some(Path::new("/tmp/pip-1")), &[Path::new("/tmp")]);
            assert_eq!(found, Path::new(lasting));
        }
    }
}
