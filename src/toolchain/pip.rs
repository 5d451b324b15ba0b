//! Wheels, fetched by pip so that the user's index and mirror settings hold, and unpacked here.

use std::io::{BufReader, BufWriter, Write};
use std::path::{Component, Path, PathBuf};
use std::process::Command;

use super::{Need, Package, nvidia_wheels};
use crate::config::{Origin, System, library_includes};
use crate::digest::Digest;
use crate::error::{Diagnostic, Result};
use crate::framework::{torch, tvm_ffi};
use crate::process::Processes;
use crate::util::{at_path, env, redact};

/// The newest glibc 2.x that a wheel may need.
const NEWEST_GLIBC: u32 = 28;
/// The older names for kinds of wheel.
const LEGACY_TAGS: [&str; 4] = ["manylinux2014", "manylinux2010", "manylinux1", "linux"];
const UNPACK_BUFFER_BYTES: usize = 1 << 18;

/// The kinds of wheel that are accepted, the best first. pip does not take one as standing for the older ones.
fn platform_tags(system: System) -> impl Iterator<Item = String> {
    let by_glibc = (5..=NEWEST_GLIBC).rev().map(|minor| format!("manylinux_2_{minor}"));
    by_glibc.chain(LEGACY_TAGS.map(String::from)).map(move |tag| format!("{tag}_{}", system.machine()))
}

/// The line of a requirements file for the wheel of `need`: the pinned one, or else the newest.
fn requirement(need: &Need, pinned: Option<&Package>) -> Result<String> {
    if let Some(package) = pinned {
        return Ok(format!("{}=={} --hash=sha256:{}", package.name, package.version, package.sha256));
    }
    match need {
        Need::Torch { version, .. } => Ok(format!("torch=={version}.*")),
        Need::CudaRuntime(version) if version.major < 13 => {
            Ok(format!("nvidia-cuda-runtime-cu{}=={version}.*", version.major))
        }
        Need::CudaRuntime(version) => Ok(format!("nvidia-cuda-runtime=={version}.*")),
        // Some releases exist only with a suffix such as `.post2`.
        Need::TvmFfi(version) => Ok(format!("{}=={version}.*", tvm_ffi::CONVENTIONS.distribution)),
        Need::Library { origin: Origin::Wheel { version }, .. } => Ok(format!("nvidia-cutlass=={version}")),
        _ => match nvidia_wheels::requirement(need) {
            Some((_, requirement)) => Ok(requirement),
            None => Err(Diagnostic::new(format!("{need} is not a wheel")).failed()),
        },
    }
}

/// A Python that has pip.
#[derive(Clone)]
pub(super) struct Pip {
    python: PathBuf,
    /// The folder that holds pip, where that Python would not find it by itself.
    site: Option<PathBuf>,
}

impl Pip {
    /// The user's own, whose virtual environment may hold index settings.
    pub fn of_user(processes: &Processes) -> Option<Self> {
        let pip = Self { python: which::which("python3").ok()?, site: None };
        let finished = processes.run("pip", pip.command().arg("--version")).ok()?;
        if finished.status.success() { Some(pip) } else { None }
    }

    /// The one in conda-forge's Python.
    pub fn in_prefix(prefix: &Path) -> Self {
        Self { python: prefix.join("bin/python3"), site: Some(prefix.join("site-packages")) }
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.python);
        command.args(["-m", "pip", "--disable-pip-version-check", "--no-input"]).env("PIP_REQUIRE_VIRTUALENV", "0");
        if let Some(site) = &self.site {
            command.env("PYTHONPATH", site).env("PYTHONDONTWRITEBYTECODE", "1");
        }
        command
    }

    /// Runs a pip subcommand on the wheel of `need`: the pinned one, or else the newest.
    fn on_wheel(
        &self,
        processes: &Processes,
        mut command: Command,
        need: &Need,
        system: System,
        pinned: Option<&Package>,
        folder: &Path,
    ) -> Result<String> {
        let list = folder.join("requirements.txt");
        fs_err::write(&list, requirement(need, pinned)?)?;
        // NVIDIA's metapackage is nothing but its dependencies.
        if pinned.is_some() || need.is_wheel() {
            command.arg("--no-deps");
        }
        // Any one Python version will do, since neither the headers nor the C++ libraries depend on it.
        command.args([
            "--only-binary=:all:",
            "--python-version=3.12",
            "--implementation=cp",
            "--no-cache-dir",
            "--progress-bar=off",
        ]);
        command.args(platform_tags(system).map(|tag| format!("--platform={tag}")));
        command.arg("--requirement").arg(&list).env("TMPDIR", folder);
        if let Need::Torch { index: Some((_, url)), .. } = need
            && !url.is_empty()
        {
            command.env("PIP_INDEX_URL", url).env("PIP_EXTRA_INDEX_URL", url);
        }
        let finished = processes.run("pip", &mut command)?;
        if !finished.status.success() {
            let help = if finished.stderr.contains("HASHES") {
                "the index or cukiln.lock is damaged; if you trust the index, run `cukiln lock --update`"
            } else if let Need::Torch { .. } = need {
                "check the version and pip's index settings; `torch-index` names another index, and `torch-home` an installed torch"
            } else if pinned.is_none() && !need.is_wheel() {
                "conda-forge lacks it too; check the version and pip's index settings, or name an installed toolkit with `cuda-home`"
            } else {
                "check the version and pip's index settings"
            };
            return Err(Diagnostic::new(format!("pip cannot fetch {need} for {system}"))
                .detail(redact(&finished.stderr))
                .help(help)
                .failed());
        }
        Ok(finished.stdout)
    }

    /// Downloads the wheels of `need` into an empty folder: the pinned one, or else the newest.
    pub fn download(
        &self,
        processes: &Processes,
        need: &Need,
        system: System,
        pinned: Option<&Package>,
        folder: &Path,
    ) -> Result<Vec<Package>> {
        let mut command = self.command();
        command.args(["download", "--dest"]).arg(folder);
        self.on_wheel(processes, command, need, system, pinned, folder)?;
        let names = fs_err::read_dir(folder)?.flatten().map(|entry| entry.file_name().to_string_lossy().into_owned());
        let mut packages = Vec::new();
        for file in names.filter(|name| name.ends_with(".whl") && !name.starts_with(nvidia_wheels::METAPACKAGE)) {
            let mut parts = file.split('-').map(String::from);
            let name = parts.next().unwrap_or_default();
            let version = parts.next().unwrap_or_default();
            let sha256 = Digest::sha256_of_file(&folder.join(&file))?;
            packages.push(Package { name, version, subdir: None, sha256, file });
        }
        if packages.is_empty() {
            return Err(Diagnostic::new(format!("pip left no wheel for {need}")).failed());
        }
        packages.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(packages)
    }

    /// Where pip would download a pinned wheel from, without credentials.
    pub fn url(
        &self,
        processes: &Processes,
        need: &Need,
        system: System,
        pinned: &Package,
        folder: &Path,
    ) -> Result<String> {
        let mut command = self.command();
        command
            .args(["install", "--dry-run", "--ignore-installed", "--quiet", "--report=-", "--target"])
            .arg(folder.join("unused"));
        let printed = self.on_wheel(processes, command, need, system, Some(pinned), folder)?;
        let report: serde_json::Value = serde_json::from_str(&printed)?;
        let url = report["install"][0]["download_info"]["url"].as_str();
        url.map(redact).ok_or_else(|| {
            Diagnostic::new(format!("pip's report has no address for {need}")).help("upgrade pip").failed()
        })
    }
}

/// Where an entry of a wheel goes, if a build needs it.
fn destination(entry: &Path) -> Option<&Path> {
    let is_header = |path: &&Path| library_includes().iter().any(|folder| path.starts_with(folder));
    let of_cutlass = entry.strip_prefix("cutlass_library/source").ok().filter(is_header);
    of_cutlass.or(torch::needed_file(entry)).or(tvm_ffi::needed_file(entry))
}

/// Unpacks the headers and libraries of a wheel.
pub(super) fn unpack(wheel: &Path, folder: &Path) -> Result<()> {
    unpack_some(wheel, folder, destination)
}

/// Unpacks each entry of a wheel that `destination` gives a path for.
pub(super) fn unpack_some(wheel: &Path, folder: &Path, destination: fn(&Path) -> Option<&Path>) -> Result<()> {
    let damaged =
        |why: &dyn std::fmt::Display| Diagnostic::new(format!("cannot unpack `{}`: {why}", wheel.display())).failed();
    let reader = BufReader::new(fs_err::File::open(wheel)?);
    let mut archive = zip::ZipArchive::new(reader).map_err(|error| damaged(&error))?;
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index).map_err(|error| damaged(&error))?;
        let inside =
            entry.enclosed_name().filter(|path| path.components().all(|part| matches!(part, Component::Normal(_))));
        let name = inside.ok_or_else(|| damaged(&"an entry's path leaves the archive's folder"))?;
        if entry.is_file()
            && let Some(path) = destination(&name)
        {
            let path = folder.join(path);
            fs_err::create_dir_all(path.parent().unwrap_or(folder))?;
            let mut file = BufWriter::with_capacity(UNPACK_BUFFER_BYTES, fs_err::File::create(&path)?);
            std::io::copy(&mut entry, &mut file).map_err(at_path(wheel))?;
            file.flush().map_err(at_path(wheel))?;
        }
    }
    Ok(())
}

/// The variables and files that decide which index pip uses.
fn setting_texts() -> impl Iterator<Item = String> {
    let variables = ["PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS", "PIP_NO_INDEX", "PIP_PRE"];
    let files = [
        Some("/etc/pip.conf".into()),
        Some("/etc/xdg/pip/pip.conf".into()),
        dirs::config_dir().map(|dir| dir.join("pip/pip.conf")),
        dirs::home_dir().map(|dir| dir.join(".pip/pip.conf")),
        env("VIRTUAL_ENV").or(env("CONDA_PREFIX")).map(|prefix| Path::new(&prefix).join("pip.conf")),
        env("PIP_CONFIG_FILE").map(PathBuf::from),
    ];
    let files = files.map(|file| file.and_then(|file| fs_err::read_to_string(file).ok()));
    variables.map(env).into_iter().chain(files).map(Option::unwrap_or_default)
}

/// A hash of what decides which index pip uses.
pub(super) fn settings(need: &Need) -> Digest {
    Digest::of_parts(setting_texts().chain([need.source().to_string()]))
}

/// Whether pip's own settings name one of PyTorch's indexes for CUDA, whose addresses end like `/cu128`.
pub(super) fn has_index_for_cuda() -> bool {
    setting_texts().any(|text| text.contains("/cu1"))
}
