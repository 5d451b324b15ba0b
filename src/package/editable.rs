//! Makes a Python import a local build, with the package's own `.py` files read where they are edited.
//!
//! It holds copies of what was built, so that a later release in the same output folder leaves it alone. It also holds
//! a record of the compiled sources, and refuses to load once they have changed.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use fs_err::os::unix::fs::symlink;

use super::SourceRecord;
use super::library::BUNDLED;
use crate::capability::PythonVersion;
use crate::config::{OPS, PackageProject, Project, ProjectKind};
use crate::error::{Diagnostic, Result};
use crate::framework::Conventions;
use crate::listing::GUARD;
use crate::manifest::Variant;
use crate::util::{if_present, json, remove_folder, write_atomic, write_atomic_with};
use crate::written::work_folder;

/// The file that names the kind of environment which an install is for.
const ENVIRONMENT: &str = "environment";

/// The `.pth` file that makes Python find the install.
#[derive(Clone, Debug)]
pub(crate) struct PathFile {
    pub name: String,
    pub text: String,
}

/// The editable install of one local build.
pub(crate) struct Editable<'a> {
    project: &'a Project,
    variant: &'a Variant,
    /// The variant's folder in the output.
    built: PathBuf,
    /// Such as `torch2.12-cu130-py3.11`. Unlike the variant's name, it does not depend on the project's settings.
    environment: String,
    /// The folder that holds the install.
    root: PathBuf,
}

impl<'a> Editable<'a> {
    /// The first kind of environment gets the folder with the plain name, and each further one a folder of its own.
    pub fn of(project: &'a Project, variant: &'a Variant, out: &Path, python: PythonVersion) -> Self {
        let identity = &variant.identity;
        let torch = identity.torch.map_or(String::new(), |torch| torch.to_string());
        let environment = format!("{}{torch}-{}-py{python}", Conventions::of(project).name, identity.backend_tag());
        let first = project.root.join(".cukiln/editable");
        let own = first.with_file_name(format!("editable-{environment}"));
        let is_taken = fs_err::read_to_string(first.join(ENVIRONMENT)).is_ok_and(|installed| installed != environment);
        let root = if is_taken || own.is_dir() { own } else { first };
        Self { project, variant, built: out.join(identity.name.as_str()), environment, root }
    }

    /// Whether such an environment has been given an install before.
    pub fn exists(&self) -> bool {
        self.root.is_dir()
    }

    /// Copies those files of the variant that `is_wanted` accepts.
    fn copy(&self, to: &Path, is_wanted: impl Fn(&str) -> bool) -> Result<()> {
        for path in self.variant.files.keys().filter(|path| is_wanted(path)) {
            let mut source = fs_err::File::open(self.built.join(path))?;
            write_atomic_with(&to.join(path), |copy| io::copy(&mut source, copy))?;
        }
        Ok(())
    }

    /// Links each library that is loaded by its path into its package among the sources, where the package looks for it.
    ///
    /// Gives the links by their paths in the project, each with its library's path in the install.
    fn link_libraries(&self, package: &PackageProject) -> Result<BTreeMap<PathBuf, &str>> {
        let root = &self.project.root;
        let mut links = BTreeMap::new();
        for library in &self.variant.extensions {
            let file = Path::new(&library.file);
            let top = package.packages.iter().map(Path::new).find(|top| top.file_name() == file.iter().next());
            let Some(link) = top.and_then(Path::parent).map(|above| above.join(file)) else { continue };
            let folder = link.parent().unwrap_or(&link);
            let start = format!("{}.", library.module.rsplit('.').next().unwrap_or_default());
            for entry in if_present(fs_err::read_dir(root.join(folder)))?.into_iter().flatten() {
                let (name, path) =
                    entry.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path()))?;
                if !name.starts_with(&start) || !name.ends_with(".so") {
                    continue;
                }
                if fs_err::read_link(&path).is_ok_and(|target| target.iter().any(|part| part == ".cukiln")) {
                    fs_err::remove_file(path)?;
                } else if !library.importable {
                    let message = format!("the package would load `{}`, which cukiln did not write", path.display());
                    return Err(Diagnostic::new(message)
                        .help("an earlier build in place has left it; delete it")
                        .input());
                }
            }
            if !library.importable {
                fs_err::create_dir_all(root.join(folder))?;
                symlink(self.root.join(file), root.join(&link))?;
                links.insert(link, library.file.as_str());
            }
        }
        Ok(links)
    }

    /// Writes the module that finds an ordinary project's packages among its sources, and its extensions here.
    fn write_finder(&self, package: &PackageProject, module: &str) -> Result<()> {
        let mut folders = BTreeMap::new();
        for package in package.packages.iter().map(Path::new) {
            let name = package.file_stem().unwrap_or_default().to_string_lossy().into_owned();
            folders.insert(name, Path::new("../..").join(package.parent().unwrap_or(package)));
        }
        for extension in &package.extensions {
            let stem = PathBuf::from(extension.path_stem());
            folders.insert(extension.module.clone(), stem.parent().unwrap_or(&stem).to_owned());
        }
        write_atomic(&self.root.join("links.json"), json(&self.link_libraries(package)?)?)?;
        self.copy(&self.root, |path| !self.project.contents.files.contains_key(path))?;
        write_atomic(&self.root.join("folders.json"), json(&folders)?)?;
        Ok(write_atomic(&self.root.join(format!("{module}.py")), include_str!("python/finder.py"))?)
    }

    /// Writes the package that stands in for a Hub project's own.
    fn write_package(&self) -> Result<()> {
        let project = self.project;
        let package = self.root.join(project.general.python_name());
        let loader = Conventions::of(project).loader.name;
        let library = self.variant.library();
        self.copy(&package, |path| {
            [OPS, GUARD, loader].contains(&path)
                || Some(path) == library.as_deref()
                || Path::new(path).starts_with(BUNDLED)
        })?;
        if has_live_package(project) {
            symlink(project.root.join(project.package_folder()), package.join("sources"))?;
        } else {
            self.copy(&package.join("sources"), |path| !path.contains(".so"))?;
        }
        Ok(write_atomic(&package.join("__init__.py"), include_str!("python/editable.py"))?)
    }

    /// Makes all of the install anew, but for its `.pth` file. A running Python keeps the library that it has mapped.
    pub fn prepare(&self, sources: &SourceRecord) -> Result<PathFile> {
        work_folder(&self.project.root)?;
        remove_folder(&self.root)?;
        write_atomic(&self.root.join(ENVIRONMENT), &self.environment)?;
        write_atomic(&self.root.join("sources.json"), serde_json::to_vec(sources)?)?;
        write_atomic(&self.root.join("_cukiln_freshness.py"), include_str!("python/freshness.py"))?;

        let name = self.project.general.python_name();
        // A line of a .pth file is read in the locale's encoding, so the path is spelled in ASCII. It goes first, to win over an installed wheel.
        let hex = hex::encode(self.root.as_os_str().as_encoded_bytes());
        let mut text = format!("import os, sys; sys.path.insert(0, os.fsdecode(bytes.fromhex('{hex}')))");
        if let ProjectKind::Package(package) = &self.project.kind {
            let finder = format!("_cukiln_editable_{name}");
            self.write_finder(package, &finder)?;
            // The install may outlive the project's folder.
            text += &format!("; os.path.isfile(sys.path[0] + '/{finder}.py') and __import__('{finder}')");
        } else {
            self.write_package()?;
        }
        Ok(PathFile { name: format!("__editable__.cukiln_{name}.pth"), text: text + "\n" })
    }
}

/// Whether an install reads the package's files where they are. A Hub package without an `__init__.py` gets one from
/// the build, and is copied.
pub(crate) fn has_live_package(project: &Project) -> bool {
    project.kind.is_package() || project.root.join(project.package_folder()).join("__init__.py").is_file()
}
