//! A variant's compilers and headers: fetched, locked and cached, or found on this machine.

mod component_builds;
mod conda;
mod download;
mod driver;
mod git;
mod installed;
mod lock;
mod nvidia_wheels;
mod pip;
mod role;
mod store;
mod uv;

use std::fmt;
use std::path::{Path, PathBuf};

pub(crate) use driver::Driver;
pub(crate) use installed::{Python, installed_toolkits, missing_header};
pub use lock::{Package, Pin};
pub(crate) use role::{ByRole, DEFAULT_GCC, Role, Supply, gcc_supply, needs, torch_index_from_environment};
pub use store::{Access, ToolchainStore};
pub(crate) use uv::{Indexes, Uv};

use crate::capability::{CudaVersion, PythonVersion, TorchVersion, TvmFfiVersion};
pub(crate) use crate::config::LOCK_FILE;
use crate::config::{Origin, Platform, System};
use crate::digest::Digest;
use crate::error::{Diagnostic, Result};
use crate::util::redact;

/// The length of a full git commit id.
const COMMIT_DIGITS: usize = 40;

/// A toolchain that cukiln fetches.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Need {
    /// A CUDA toolkit.
    Cuda(CudaVersion),
    /// The CUDA runtime's libraries, for a target that is not the toolkit's own.
    CudaRuntime(CudaVersion),
    /// gcc, binutils and the glibc 2.28 sysroot.
    Gcc(u32),
    /// Python's headers, and a pip for machines without one.
    Python,
    /// Another Python than that one, for its headers.
    OtherPython(PythonVersion),
    /// The `/bin/sh` that nvcc needs inside Nix's sandbox.
    Shell,
    /// torch's headers and libraries.
    Torch {
        /// The newest release of this version is fetched.
        version: TorchVersion,
        /// A name such as `cu126` and the address of its index, where that is not pip's usual one. An empty address
        /// leaves the index to pip.
        index: Option<(String, String)>,
    },
    /// tvm-ffi's headers and library.
    TvmFfi(TvmFfiVersion),
    /// One of NVIDIA's libraries or sets of headers that a fetched toolkit lacks, such as `nvtx` or `nccl`.
    Component {
        /// As `[link] libraries` names it.
        name: String,
        /// The toolkit that it is used with.
        cuda: CudaVersion,
    },
    /// One of NVIDIA's libraries with its code and the libraries that it loads, where a build needs only its stub.
    WholeLibrary {
        /// As `[link] libraries` names it.
        name: String,
        /// The toolkit that it is part of.
        cuda: CudaVersion,
    },
    /// patchelf, which changes where a wrapped project's libraries look for others.
    Patchelf,
    /// The Python packages that a wrapped project's build runs in.
    Packages(PackageRequest),
    /// A header library.
    Library {
        /// As `depends` names it.
        name: String,
        /// Where it is fetched from.
        origin: Origin,
    },
}

/// What uv is asked to choose packages for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PackageRequest {
    /// Names it for people, as `torch-2.12-cu130` does.
    pub(crate) label: String,
    pub(crate) python: PythonVersion,
    pub(crate) requirements: Vec<String>,
    /// The packages that were chosen earlier. They keep their versions, and are not pinned again.
    pub(crate) earlier: Vec<Package>,
    /// An index to use beside pip's own.
    pub(crate) index: Option<String>,
}

impl Need {
    /// The Python of a variant, which may serve every one.
    pub(crate) fn python(version: Option<PythonVersion>) -> Self {
        version.filter(|version| *version != PythonVersion::OWN).map_or(Self::Python, Self::OtherPython)
    }

    /// The system whose packages it is made of. What runs during a build is the host's.
    pub(crate) fn system(&self, platform: Platform) -> System {
        match self {
            Self::Cuda(_)
            | Self::Gcc(_)
            | Self::Shell
            | Self::Patchelf
            | Self::Packages(_)
            | Self::Component { .. }
            | Self::WholeLibrary { .. }
            | Self::Library { .. } => platform.host,
            Self::CudaRuntime(_) | Self::Python | Self::OtherPython(_) | Self::Torch { .. } | Self::TvmFfi(_) => {
                platform.target
            }
        }
    }

    /// Its name in `cukiln.lock`.
    pub(crate) fn name(&self, platform: Platform) -> String {
        let system = self.system(platform);
        match self {
            Self::Cuda(version) => format!("cuda-{version}-{system}"),
            Self::CudaRuntime(version) => format!("cuda-runtime-{version}-{system}"),
            Self::Gcc(major) if platform.is_cross() => {
                format!("gcc-{major}-for-{}-{system}", platform.target.machine())
            }
            Self::Gcc(major) => format!("gcc-{major}-{system}"),
            Self::Component { name, cuda } => format!("{name}-for-cuda-{cuda}-{system}"),
            Self::WholeLibrary { name, cuda } => format!("whole-{name}-for-cuda-{cuda}-{system}"),
            Self::Python => format!("python-{system}"),
            Self::OtherPython(version) => format!("python-{version}-{system}"),
            Self::Shell => format!("shell-{system}"),
            Self::Patchelf => format!("patchelf-{system}"),
            Self::Packages(PackageRequest { label, python, requirements, earlier, .. }) => {
                let earlier = earlier.iter().map(|package| &package.file);
                let asked = Digest::of_parts(requirements.iter().chain(earlier)).short();
                format!("packages-{label}-python-{python}-{asked}-{system}")
            }
            Self::Torch { version, index: None } => format!("torch-{version}-{system}"),
            Self::Torch { version, index: Some((flavour, _)) } => format!("torch-{version}-{flavour}-{system}"),
            Self::TvmFfi(version) => format!("tvm-ffi-{version}-{system}"),
            // A branch or a tag means something else in another repository. A folder's path would tie the lock to this machine.
            Self::Library { name, origin: Origin::Git { git, rev } } if self.can_move() && !Path::new(git).is_dir() => {
                format!("{name}-git-{}", Digest::of_parts([&redact(git), rev]).short())
            }
            Self::Library { name, origin: Origin::Git { rev, .. } } => {
                format!("{name}-git-{}", Digest::of(rev).short())
            }
            Self::Library { name, .. } => name.clone(),
        }
    }

    /// Whether it always comes from pip's indexes.
    fn is_wheel(&self) -> bool {
        match self {
            Self::CudaRuntime(_) | Self::Torch { .. } | Self::TvmFfi(_) | Self::Packages(_) => true,
            Self::Library { origin, .. } => matches!(origin, Origin::Wheel { .. }),
            Self::Cuda(_)
            | Self::Gcc(_)
            | Self::Python
            | Self::OtherPython(_)
            | Self::Shell
            | Self::Patchelf
            | Self::Component { .. }
            | Self::WholeLibrary { .. } => false,
        }
    }

    /// The same from pip's own index, if it names another.
    fn without_index(&self) -> Option<Self> {
        let Self::Torch { version, index: Some(_) } = self else { return None };
        Some(Self::Torch { version: *version, index: None })
    }

    /// Whether it names a branch or a tag, and no commit.
    fn can_move(&self) -> bool {
        let Self::Library { origin: Origin::Git { rev, .. }, .. } = self else { return false };
        let is_commit = rev.len() >= COMMIT_DIGITS && rev.bytes().all(|byte| byte.is_ascii_hexdigit());
        !is_commit
    }

    /// A hash of the address that the user gave for it. Two addresses may hold different things under one name.
    fn source(&self) -> Digest {
        let address = match self {
            Self::Torch { index: Some((_, url)), .. } | Self::Packages(PackageRequest { index: Some(url), .. }) => {
                redact(url)
            }
            Self::Library { origin: Origin::Git { git, .. }, .. } => redact(git),
            _ => String::new(),
        };
        Digest::of(address)
    }
}

impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cuda(version) => write!(f, "CUDA {version}"),
            Self::CudaRuntime(version) => write!(f, "the runtime of CUDA {version}"),
            Self::Gcc(major) => write!(f, "gcc {major}"),
            Self::Component { name, cuda } | Self::WholeLibrary { name, cuda } => write!(f, "{name} for CUDA {cuda}"),
            Self::Python => write!(f, "Python"),
            Self::OtherPython(version) => write!(f, "Python {version}"),
            Self::Shell => write!(f, "bash"),
            Self::Patchelf => write!(f, "patchelf"),
            Self::Packages(request) => {
                write!(f, "the build's packages for {} and Python {}", request.label, request.python)
            }
            Self::Torch { version, .. } => write!(f, "torch {version}"),
            Self::TvmFfi(version) => write!(f, "tvm-ffi {version}"),
            Self::Library { name, .. } => write!(f, "{name}"),
        }
    }
}

/// A folder of tools or headers. One with a pin was unpacked by cukiln and never changes.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Tree {
    /// Where it lies on this machine.
    pub path: PathBuf,
    /// What was unpacked there.
    pub pin: Option<Pin>,
}

/// Refuses a gcc that a toolkit does not accept.
pub(crate) fn check_gcc(major: u32, newest: u32, cuda: CudaVersion) -> Result<()> {
    if major <= newest {
        return Ok(());
    }
    let message = format!("gcc {major} is too new for CUDA {cuda}, which accepts up to gcc {newest}");
    Err(Diagnostic::new(message).help(format!("set the variant's `gcc` to {newest} or older, or leave it out")).input())
}

/// Unpacks conda packages and wheels into one folder.
pub(crate) fn unpack(archives: &[PathBuf], folder: &Path) -> Result<()> {
    let is_nvidias = |wheel: &Path| nvidia_wheels::is_part(&wheel.file_name().unwrap_or_default().to_string_lossy());
    let is_of_nvidias_wheels = archives.iter().any(|archive| is_nvidias(archive));
    for archive in archives {
        let is_wheel = archive.extension().is_some_and(|extension| extension == "whl");
        match (is_wheel, is_of_nvidias_wheels) {
            (true, true) => pip::unpack_some(archive, folder, nvidia_wheels::destination)?,
            (true, false) => pip::unpack(archive, folder)?,
            (false, true) => {
                let prefix = tempfile::tempdir()?;
                conda::unpack(archive, prefix.path())?;
                nvidia_wheels::add_stubs(prefix.path(), folder)?;
            }
            (false, false) => conda::unpack(archive, folder)?,
        }
    }
    if is_of_nvidias_wheels { nvidia_wheels::complete(folder) } else { Ok(()) }
}

/// Unpacks every file of a wheel.
pub(crate) fn unpack_wheel(wheel: &Path, folder: &Path) -> Result<()> {
    pip::unpack_some(wheel, folder, |path| Some(path))
}

/// Where a toolkit may keep its `include` or `lib`: conda-forge, NVIDIA's installer and NVIDIA's wheels differ.
pub(crate) fn toolkit_folders(home: &Path, name: &str, platform: Platform) -> Vec<PathBuf> {
    // An installation that cross-compiles has the other processor's folder too.
    let in_targets = platform.cuda_targets().iter().map(|target| home.join("targets").join(target).join(name));
    in_targets.chain([home.join(format!("{name}64")), home.join(name)]).filter(|folder| folder.is_dir()).collect()
}
