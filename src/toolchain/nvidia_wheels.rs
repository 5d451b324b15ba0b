//! A toolkit and its components from NVIDIA's own wheels, which appear months before conda-forge has the same release.
//!
//! NVIDIA's metapackage `cuda-toolkit` says which wheels make up a release, and each of its extras names one part.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::Need;
use crate::capability::CudaVersion;
use crate::config::{Availability, Component};
use crate::error::Result;
use crate::util::{files_below, if_present, join, link_if_free};

/// As the file names of wheels spell it. It holds no files.
pub(super) const METAPACKAGE: &str = "cuda_toolkit";
/// The wheels for CUDA 12 have no nvcc.
const FIRST_MAJOR: u32 = 13;
/// The extras with a toolkit's programs, and with the headers and archives that those use.
const COMPILER: [&str; 6] = ["nvcc", "cccl", "culibos", "cuobjdump", "nvdisasm", "tileiras"];

/// The toolkit that a toolchain is part of, and the requirement for its wheels, if those can stand in for conda's packages.
///
/// A component that is linked by a stub stays with conda's nearest build, since its wheel has only the whole library.
pub(super) fn requirement(need: &Need) -> Option<(CudaVersion, String)> {
    let (cuda, extras) = match need {
        Need::Cuda(cuda) => {
            let included = Component::all().filter(|component| component.supply == Availability::Toolkit);
            (cuda, join(COMPILER.into_iter().chain(included.filter_map(|component| component.extra.as_deref())), ","))
        }
        Need::Component { name, cuda } => {
            (cuda, Component::named(name).filter(|component| component.runtime.is_none())?.extra.clone()?)
        }
        Need::WholeLibrary { name, cuda } => (cuda, Component::named(name)?.extra.clone()?),
        _ => return None,
    };
    (cuda.major >= FIRST_MAJOR).then(|| (*cuda, format!("cuda-toolkit[{extras}]=={cuda}.*")))
}

/// Whether a wheel is a part of a toolkit, by its name or that of its file.
pub(super) fn is_part(name: &str) -> bool {
    name.starts_with("nvidia_") && !name.starts_with("nvidia_cutlass")
}

/// Where an entry of such a wheel goes. They lie below `nvidia/cu13`, or for CUDA 12 a folder like `nvidia/cuda_runtime`.
pub(super) fn destination(entry: &Path) -> Option<&Path> {
    let mut parts = entry.strip_prefix("nvidia").ok()?.components();
    parts.next()?;
    Some(parts.as_path()).filter(|path| !path.ends_with("__init__.py") && *path != Path::new(""))
}

/// Takes the stubs from a prefix of conda's packages. No wheel has the one of the driver's library.
pub(super) fn add_stubs(prefix: &Path, folder: &Path) -> Result<()> {
    let stubs = folder.join("lib/stubs");
    fs_err::create_dir_all(&stubs)?;
    for path in files_below(prefix)?.iter().map(|path| prefix.join(path)) {
        if let Some(name) = path.file_name().filter(|_| path.parent().is_some_and(|above| above.ends_with("stubs"))) {
            fs_err::copy(&path, stubs.join(name))?;
        }
    }
    Ok(())
}

/// Gives unpacked wheels what an installed toolkit has: programs that can run, and the links that `-lcudart` looks for.
pub(super) fn complete(folder: &Path) -> Result<()> {
    let entries = |name: &str| if_present(fs_err::read_dir(folder.join(name))).map(|found| found.into_iter().flatten());
    for program in entries("bin")?.chain(entries("nvvm/bin")?) {
        let path = program?.path();
        if path.extension().is_none() {
            fs_err::set_permissions(path, Permissions::from_mode(0o755))?;
        }
    }
    for library in entries("lib")? {
        let name = library?.file_name().to_string_lossy().into_owned();
        if let Some((stem, _)) = name.split_once(".so.") {
            link_if_free(Path::new(&name), &folder.join(format!("lib/{stem}.so")))?;
        }
    }
    // nvlink looks for the optimiser there.
    if folder.join("lib/libnvvm.so").is_file() {
        fs_err::create_dir_all(folder.join("nvvm/lib64"))?;
        link_if_free(Path::new("../../lib/libnvvm.so"), &folder.join("nvvm/lib64/libnvvm.so"))?;
    }
    Ok(())
}
