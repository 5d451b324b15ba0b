//! Compilers and headers from conda-forge, solved and unpacked by rattler.

use std::path::Path;
use std::str::FromStr;

use rattler_conda_types::{
    Channel, ChannelConfig, GenericVirtualPackage, MatchSpec, Matches, ParseStrictness, RepoDataRecord, Subdir,
};
use rattler_repodata_gateway::{Gateway, RepoData};
use rattler_solve::{SolverImpl, SolverTask, resolvo};
use url::Url;

use super::{Need, Package, component_builds};
use crate::capability::{CudaVersion, PythonVersion};
use crate::config::{Component, Platform, System};
use crate::digest::Digest;
use crate::error::{Diagnostic, Error, Result};
use crate::util::{causes, env, remove_folder, strings};

const COMPILER: &str = "cuda-nvcc-impl";
/// Only their headers are used. Their libraries, gigabytes that torch brings at run time, stay behind.
const MATH: [&str; 5] = ["libcublas", "libcusparse", "libcusolver", "libcurand", "cuda-nvrtc"];
/// How the names of dependencies that no build uses begin.
const UNUSED: &[&str] = &["libnvjitlink", "libnvptxcompiler-dev", "libsanitizer", "tzdata"];

/// The channel's address, with any credentials that the user put in it.
pub(super) fn channel_url() -> Result<Url> {
    let text = env("CUKILN_CONDA_MIRROR").unwrap_or_else(|| {
        let default = || ChannelConfig::default_with_root_dir("/".into()).channel_alias.to_string();
        let alias = env("CONDA_CHANNEL_ALIAS").unwrap_or_else(default);
        format!("{}/conda-forge", alias.trim_end_matches('/'))
    });
    Url::parse(&format!("{}/", text.trim_end_matches('/'))).map_err(|error| {
        let help = "set CUKILN_CONDA_MIRROR to a URL like `https://mirror.example/conda-forge`";
        Diagnostic::new(format!("the conda mirror's address is not a URL: {error}")).help(help).input()
    })
}

pub(super) fn package_url(package: &Package) -> Result<Url> {
    let path = format!("{}/{}", package.subdir.as_deref().unwrap_or_default(), package.file);
    channel_url()?
        .join(&path)
        .map_err(|error| Diagnostic::new(format!("`{path}` is not part of a URL: {error}")).input())
}

fn subdir(system: System) -> Subdir {
    if system == System::X86_64 { Subdir::Linux64 } else { Subdir::LinuxAarch64 }
}

/// What the solver is asked for.
fn specs(need: &Need, platform: Platform) -> Vec<String> {
    match need {
        Need::Cuda(version) => {
            let mut specs = strings([COMPILER, "cuda-cuobjdump", "cuda-nvdisasm", "cuda-driver-dev"]);
            specs.extend(MATH.map(|name| format!("{name}-dev")));
            specs.push(format!("cuda-version {version}.*"));
            specs
        }
        Need::Gcc(major) => {
            let target = subdir(platform.target);
            let mut specs = vec![format!("gxx_impl_{target} {major}.*"), format!("sysroot_{target} 2.28.*")];
            // In Nix's sandbox, the compilers themselves run on the host's.
            if platform.is_cross() {
                specs.push(format!("sysroot_{} 2.28.*", subdir(platform.host)));
            }
            specs
        }
        Need::Component { name, .. } => Component::named(name).map(|row| row.packages.clone()).unwrap_or_default(),
        Need::WholeLibrary { name, cuda } => {
            let runtime = Component::named(name).and_then(|row| row.runtime.as_ref());
            runtime
                .map(|package| format!("{package}-dev"))
                .into_iter()
                .chain([format!("cuda-version {cuda}.*")])
                .collect()
        }
        // From 3.13 a build's name tells the usual Python from the free-threaded one.
        Need::OtherPython(version) if *version >= PythonVersion::FIRST_WITH_FREE_THREADING => {
            vec![format!("python {}.* *_cp{}", version.with_gil(), version.abi_version())]
        }
        Need::OtherPython(version) => vec![format!("python {version}.* *_cpython")],
        Need::Shell => strings(["bash"]),
        Need::Patchelf => strings(["patchelf >=0.17"]),
        _ => strings(["python 3.11.* *_cpython", "pip"]),
    }
}

/// The oldest system supported, not this one, so that every machine gets the same answer.
fn virtual_packages() -> Vec<GenericVirtualPackage> {
    let package = |(name, version): (&str, &str)| {
        Some(GenericVirtualPackage {
            name: name.parse().ok()?,
            version: FromStr::from_str(version).ok()?,
            build_string: "0".parse().ok()?,
        })
    };
    [("__unix", "0"), ("__linux", "4.18"), ("__glibc", "2.28")].into_iter().filter_map(package).collect()
}

/// A package as the lock holds it.
fn pinned(record: &RepoDataRecord) -> Result<Package> {
    let file = record.identifier.to_string();
    let package = &record.package_record;
    let unhashed = || Diagnostic::new(format!("the channel gives no SHA-256 for {file}")).failed();
    let sha256 = Digest(package.sha256.ok_or_else(unhashed)?.into());
    let name = package.name.as_normalized().to_owned();
    Ok(Package { name, version: package.version.to_string(), subdir: Some(package.subdir.clone()), file, sha256 })
}

/// The channel's list of packages, as it is asked for one platform.
pub(super) struct Repository {
    gateway: Gateway,
    platform: Platform,
}

impl Repository {
    pub fn new(client: reqwest::Client, cache: &Path, platform: Platform) -> Self {
        Self { gateway: Gateway::builder().with_client(client).with_cache_dir(cache).finish(), platform }
    }

    fn not_found(&self, need: &Need, cause: &dyn std::error::Error) -> Error {
        let help = "check the version and the network; CUKILN_CONDA_MIRROR names a mirror, and `cuda-home` and `gcc` name installed tools";
        let wanted_for = if let Need::Gcc(_) = need { self.platform.target } else { need.system(self.platform) };
        Diagnostic::new(format!("cannot find {need} for {wanted_for} on conda-forge"))
            .detail(causes(cause))
            .help(help)
            .failed()
    }

    /// Reads some specs, and gives them with the builds that they name. With `recursive`, those of their dependencies too.
    async fn query(&self, need: &Need, specs: &[String], recursive: bool) -> Result<(Vec<MatchSpec>, Vec<RepoData>)> {
        let specs = specs.iter().map(|spec| MatchSpec::from_str(spec, ParseStrictness::Lenient));
        let specs = specs.collect::<Result<Vec<_>, _>>().map_err(|error| self.not_found(need, &error))?;
        let subdirs = [subdir(need.system(self.platform)), Subdir::NoArch];
        let query = self.gateway.query([Channel::from_url(channel_url()?)], subdirs, specs.clone());
        let repodata = query.recursive(recursive).await.map_err(|error| self.not_found(need, &error))?;
        Ok((specs, repodata.iter().cloned().collect()))
    }

    /// The build of each spec for a toolkit or the nearest one, without dependencies.
    async fn nearest(&self, need: &Need, specs: &[String], cuda: CudaVersion, is_exact: bool) -> Result<Vec<Package>> {
        let (specs, repodata) = self.query(need, specs, false).await?;
        let records: Vec<_> = repodata.iter().flat_map(|channel| channel.iter()).collect();
        let Some(chosen) = component_builds::choose(&records, &specs, cuda, is_exact) else {
            let error = Diagnostic::new(format!("the conda channel has no {need}"));
            return Err(error.help("name a toolkit that has it with `cuda-home`").input());
        };
        chosen.into_iter().map(pinned).collect()
    }

    /// Whether the channel has a toolkit's compiler.
    pub async fn has_toolkit(&self, cuda: CudaVersion) -> Result<bool> {
        let (specs, repodata) = self.query(&Need::Cuda(cuda), &[format!("{COMPILER} {cuda}.*")], false).await?;
        Ok(repodata
            .iter()
            .flat_map(|channel| channel.iter())
            .any(|record| specs.iter().all(|spec| spec.matches(record))))
    }

    /// The package with the stub of the driver's library, from the toolkit nearest to one that the channel lacks.
    pub async fn driver_stub(&self, cuda: CudaVersion) -> Result<Vec<Package>> {
        let need = Need::Component { name: "stub of libcuda".to_owned(), cuda };
        self.nearest(&need, &[format!("cuda-driver-dev_{}", subdir(self.platform.host))], cuda, false).await
    }

    /// Picks the newest packages that make up a toolchain. The inner error says that the solver found no such packages.
    pub async fn packages(&self, need: &Need) -> Result<Result<Vec<Package>>> {
        if let Need::Component { name, cuda } = need {
            let is_exact = Component::named(name).is_some_and(|component| component.exact);
            return self.nearest(need, &specs(need, self.platform), *cuda, is_exact).await.map(Ok);
        }
        let (specs, repodata) = self.query(need, &specs(need, self.platform), true).await?;
        let task = SolverTask { specs, virtual_packages: virtual_packages(), ..SolverTask::from_iter(repodata.iter()) };
        let solution = match resolvo::Solver.solve(task) {
            Ok(solution) => solution,
            Err(error) => return Ok(Err(self.not_found(need, &error))),
        };
        let mut packages = Vec::new();
        for record in &solution.records {
            let name = record.package_record.name.as_normalized();
            let is_used = !MATH.contains(&name) && !UNUSED.iter().any(|unused| name.starts_with(unused));
            if is_used || matches!(need, Need::WholeLibrary { .. }) {
                packages.push(pinned(record)?);
            }
        }
        packages.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Ok(packages))
    }
}

/// Unpacks a package into a prefix. No path is patched in, so the prefix works wherever it is moved.
pub(super) fn unpack(archive: &Path, prefix: &Path) -> Result<()> {
    rattler_package_streaming::fs::extract(archive, prefix).map_err(|error| {
        let message = format!("cannot unpack `{}` into `{}`: {}", archive.display(), prefix.display(), causes(&error));
        Diagnostic::new(message).failed()
    })?;
    Ok(remove_folder(&prefix.join("info"))?)
}
