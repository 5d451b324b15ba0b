//! The virtual environments in which projects' own builds run. uv chooses their packages, and installs them by hash.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use serde::Deserialize;
use tokio::task::block_in_place;

use super::ToolchainStore;
use crate::config::System;
use crate::digest::Digest;
use crate::error::{Diagnostic, Result};
use crate::event::Event;
use crate::toolchain::lock::plain_word;
use crate::toolchain::{Indexes, Need, Package, PackageRequest, Pin};
use crate::util::join;

/// What is read of a lock file in the format of PEP 751.
#[derive(Deserialize)]
struct PyLock {
    #[serde(default)]
    packages: Vec<LockedPackage>,
}

#[derive(Deserialize)]
struct LockedPackage {
    name: String,
    #[serde(default)]
    version: String,
    #[serde(default)]
    wheels: Vec<LockedFile>,
    sdist: Option<LockedFile>,
}

#[derive(Deserialize)]
struct LockedFile {
    url: Option<String>,
    /// From the folder of the lock file.
    path: Option<PathBuf>,
    #[serde(default)]
    hashes: BTreeMap<String, String>,
}

impl LockedFile {
    fn name(&self) -> Option<String> {
        let address = self.url.as_deref().or_else(|| self.path.as_deref()?.to_str());
        let last = address?.split(['?', '#']).next()?.rsplit('/').next()?;
        Some(percent_decode_str(last).decode_utf8_lossy().into_owned())
    }

    /// A file in a folder of `find-links` has no index that would give its hash.
    fn sha256(&self, folder: &Path) -> Option<Digest> {
        let local = || {
            let by_url =
                || url::Url::parse(self.url.as_ref()?).ok().filter(|url| url.scheme() == "file")?.to_file_path().ok();
            Digest::sha256_of_file(&folder.join(self.path.clone().or_else(by_url)?)).ok()
        };
        self.hashes.get("sha256").and_then(|text| text.parse().ok()).or_else(local)
    }
}

impl LockedPackage {
    /// Its wheels for the platform, or its source archive if it has none.
    fn pinned(self, folder: &Path) -> Result<Vec<Package>> {
        let Self { name, version, wheels, sdist } = self;
        let files = if wheels.is_empty() { Vec::from_iter(sdist) } else { wheels };
        let pinned = |locked: &LockedFile| {
            let file = locked.name().filter(|file| plain_word(file))?;
            Some(Package {
                name: name.clone(),
                version: version.clone(),
                subdir: None,
                file,
                sha256: locked.sha256(folder)?,
            })
        };
        let packages: Option<Vec<_>> = files.iter().map(pinned).collect();
        packages.filter(|packages| !packages.is_empty()).ok_or_else(|| {
            let help = "put a wheel of it into a folder, and name that in PIP_FIND_LINKS";
            Diagnostic::new(format!("`{name}` cannot be pinned, since its index gives no SHA-256 for it"))
                .help(help)
                .failed()
        })
    }
}

fn indexes(index: Option<&str>) -> Indexes<'_> {
    index.map_or(Indexes::Usual, Indexes::UsualAnd)
}

/// A requirements file that allows only the pinned files.
fn hashed_requirements(pins: &[Pin]) -> String {
    let mut lines = BTreeMap::<_, String>::new();
    for package in pins.iter().flat_map(|pin| &pin.packages) {
        let line = lines.entry(&package.name).or_insert(format!("{}=={}", package.name, package.version));
        *line += &format!(" --hash=sha256:{}", package.sha256);
    }
    join(lines.into_values(), "\n")
}

impl ToolchainStore {
    /// Has uv choose the newest packages for a request, as on the oldest system that is supported.
    pub(super) async fn choose_packages(
        &self,
        request: &PackageRequest,
        system: System,
        folder: &Path,
    ) -> Result<Vec<Package>> {
        let python = self.install(&Need::python(Some(request.python))).await?.path.join("bin/python3");
        let uv = self.uv().await?;
        let earlier = request.earlier.iter().map(|package| format!("{}=={}", package.name, package.version));
        let (list, lock) = (folder.join("requirements.in"), folder.join("pylock.toml"));
        fs_err::write(&list, join(request.requirements.iter().cloned().chain(earlier), "\n"))?;
        let mut command = uv.pip("compile", &python, indexes(request.index.as_deref()));
        command.arg(format!("--python-platform={}-manylinux_2_28", system.machine()));
        // uv learns from the interpreter whether it is free-threaded.
        command.arg(format!("--python-version={}", request.python.with_gil()));
        command.args(["--format=pylock.toml", "--quiet", "--output-file"]).arg(&lock).arg(list);
        let task = format!("choose the build's packages for {} and Python {}", request.label, request.python);
        let help = "check that this torch exists for this Python, and the project's build requirements";
        block_in_place(|| uv.run(&mut command, &task, help))?;

        let chosen: PyLock = toml::from_str(&fs_err::read_to_string(&lock)?)
            .map_err(|error| Diagnostic::new(format!("cannot read uv's answer: {error}")).failed())?;
        let mut packages = Vec::new();
        for package in chosen.packages {
            if !request.earlier.iter().any(|earlier| earlier.name == package.name) {
                packages.extend(package.pinned(folder)?);
            }
        }
        Ok(packages)
    }

    /// The virtual environment of an interpreter that has the packages of some pins, and no others.
    pub(crate) async fn environment(&self, python: &Path, pins: &[Pin], index: Option<&str>) -> Result<PathBuf> {
        let requirements = hashed_requirements(pins);
        let identity = Digest::of_parts([&*python.to_string_lossy(), &requirements]);
        let fill = async |folder: &Path, _: &Path| {
            (self.events)(Event::Status("Installing torch and the build's requirements".to_owned()));
            let uv = self.uv().await?;
            let mut create = uv.command(&["venv", "--no-project", "--relocatable"]);
            create.arg("--python").arg(python).arg(folder);
            let list = folder.join("requirements.txt");
            let mut install = uv.install(&folder.join("bin/python"), indexes(index));
            install.args(["--no-deps", "--require-hashes", "--requirement"]).arg(&list);
            let help = "check pip's index settings; if the index has changed, run `cukiln lock --update`";
            block_in_place(|| {
                uv.run(&mut create, "make an environment", "check uv's settings")?;
                fs_err::write(&list, &requirements)?;
                uv.run(&mut install, "install the packages that cukiln.lock pins", help).map(drop)
            })
        };
        self.assemble(&format!("environment-{}", identity.short()), fill).await
    }
}
