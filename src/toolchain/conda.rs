//! Compilers and headers from conda-forge, solved and unpacked by rattler.

use std::path::Path;
use std::str::FromStr;

use rattler_conda_types::{
    Channel, ChannelConfig, GenericVirtualPackage, MatchSpec, ParseStrictness, RepoDataRecord, Subdir,
};
use rattler_repodata_gateway::Gateway;
use rattler_solve::{SolverImpl, SolverTask, resolvo};
use url::Url;

use super::{Need, Package, component_builds};
use crate::capability::PythonVersion;
use crate::config::{Component, Platform, System};
use crate::digest::Digest;
use crate::error::{Diagnostic, Error, Result};
use crate::util::{causes, env, remove_folder, strings};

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
            let mut specs = strings(["cuda-nvcc-impl", "cuda-cuobjdump", "cuda-nvdisasm", "cuda-driver-dev"]);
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

/// Picks the newest packages that make up a toolchain.
pub(super) async fn solve(
    need: &Need,
    platform: Platform,
    client: reqwest::Client,
    cache: &Path,
) -> Result<Vec<Package>> {
    let system = need.system(platform);
    let failed = |error: &dyn std::error::Error| -> Error {
        let help = "check the version and the network; CUKILN_CONDA_MIRROR names a mirror, and `cuda-home` and `gcc` name installed tools";
        let wanted_for = if let Need::Gcc(_) = need { platform.target } else { system };
        Diagnostic::new(format!("cannot find {need} for {wanted_for} on conda-forge"))
            .detail(causes(error))
            .help(help)
            .failed()
    };
    let specs = specs(need, platform).into_iter().map(|spec| MatchSpec::from_str(&spec, ParseStrictness::Lenient));
    let specs = specs.collect::<Result<Vec<_>, _>>().map_err(|error| failed(&error))?;
    let gateway = Gateway::builder().with_client(client).with_cache_dir(cache).finish();
    let query = gateway.query([Channel::from_url(channel_url()?)], [subdir(system), Subdir::NoArch], specs.clone());
    if let Need::Component { name, cuda } = need {
        let repodata = query.recursive(false).await.map_err(|error| failed(&error))?;
        let records: Vec<_> = repodata.iter().flat_map(|channel| channel.iter()).collect();
        let is_exact = Component::named(name).is_some_and(|component| component.exact);
        let Some(chosen) = component_builds::choose(&records, &specs, *cuda, is_exact) else {
            let error = Diagnostic::new(format!("the conda channel has no {need}"));
            return Err(error.help("name a toolkit that has it with `cuda-home`").input());
        };
        return chosen.into_iter().map(pinned).collect();
    }
    let repodata = query.recursive(true).await.map_err(|error| failed(&error))?;
    let task = SolverTask { specs, virtual_packages: virtual_packages(), ..SolverTask::from_iter(repodata.iter()) };
    let solution = resolvo::Solver.solve(task).map_err(|error| failed(&error))?;
    let mut packages = Vec::new();
    for record in &solution.records {
        let name = record.package_record.name.as_normalized();
        let is_used = !MATH.contains(&name) && !UNUSED.iter().any(|unused| name.starts_with(unused));
        if is_used || matches!(need, Need::WholeLibrary { .. }) {
            packages.push(pinned(record)?);
        }
    }
    packages.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(packages)
}

/// Unpacks a package into a prefix. No path is patched in, so the prefix works wherever it is moved.
pub(super) fn unpack(archive: &Path, prefix: &Path) -> Result<()> {
    rattler_package_streaming::fs::extract(archive, prefix).map_err(|error| {
        let message = format!("cannot unpack `{}` into `{}`: {}", archive.display(), prefix.display(), causes(&error));
        Diagnostic::new(message).failed()
    })?;
    Ok(remove_folder(&prefix.join("info"))?)
}
