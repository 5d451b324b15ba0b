//! Makes a Python import a local build, with the package's own `.py` files read where they are edited.
//!
//! It holds copies of what was built, so that a later release in the same output folder leaves it alone.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use fs_err::os::unix::fs::symlink;

use super::hub::{BUNDLED, GUARD, OPS, package_folder};
use crate::config::{Project, PythonProject};
use crate::error::{Diagnostic, Result};
use crate::framework::Conventions;
use crate::manifest::Variant;
use crate::util::{json, remove_folder, write_atomic, write_atomic_with};

/// Holds the name of the variant that was installed.
const INSTALLED_VARIANT: &str = "variant";

/// The first variant that is installed gets the plain name, and each further one a folder of its own.
fn root(project: &Project, variant: &Variant) -> PathBuf {
    let name = variant.identity.name.as_str();
    let first = project.root.join(".cukiln/editable");
    let is_taken = fs_err::read_to_string(first.join(INSTALLED_VARIANT)).is_ok_and(|installed| installed != name);
    if is_taken { first.with_file_name(format!("editable-{name}")) } else { first }
}

/// Replaces each file by a new one, so that a running Python keeps the library that it has mapped.
fn copy<'a>(paths: impl Iterator<Item = &'a String>, from: &Path, to: &Path) -> Result<()> {
    for path in paths {
        let mut source = fs_err::File::open(from.join(path))?;
        write_atomic_with(&to.join(path), |copy| io::copy(&mut source, copy))?;
    }
    Ok(())
}

fn copy_generated(project: &Project, variant: &Variant, out: &Path) -> Result<()> {
    let built = out.join(variant.identity.name.as_str());
    if project.python.is_some() {
        let paths = variant.files.keys().filter(|path| !project.contents.files.contains_key(*path));
        return copy(paths, &built, &root(project, variant));
    }
    let package = root(project, variant).join(project.general.python_name());
    let loader = Conventions::of(project).loader.name;
    let library = variant.library();
    let is_generated = |path: &&String| {
        [OPS, GUARD, loader].contains(&path.as_str())
            || Some(*path) == library.as_ref()
            || Path::new(path).starts_with(BUNDLED)
    };
    copy(variant.files.keys().filter(is_generated), &built, &package)
}

/// Gives an earlier install the new local build of its variant.
pub(crate) fn refresh(project: &Project, variant: &Variant, out: &Path) -> Result<()> {
    let installed = fs_err::read_to_string(root(project, variant).join(INSTALLED_VARIANT));
    if installed.is_ok_and(|name| name == variant.identity.name.as_str()) {
        copy_generated(project, variant, out)?;
    }
    Ok(())
}

/// The `.pth` file that makes Python find the install.
pub(crate) struct PathFile {
    pub name: String,
    pub text: String,
}

/// Writes the module that finds an ordinary project's packages among its sources, and its extensions here.
fn write_finder(project: &Project, python: &PythonProject, variant: &Variant, module: &str) -> Result<()> {
    if let Some(by_path) = variant.extensions.iter().find(|extension| !extension.importable) {
        let message = format!("`{}` is loaded by its path, which an editable install does not have", by_path.module);
        return Err(Diagnostic::new(message).help("give it a Python module, or install without `--editable`").input());
    }
    let mut folders = BTreeMap::new();
    for package in python.packages.iter().map(Path::new) {
        let name = package.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        folders.insert(name, Path::new("../..").join(package.parent().unwrap_or(package)));
    }
    for extension in &python.extensions {
        let stem = PathBuf::from(extension.path_stem());
        folders.insert(extension.module.clone(), stem.parent().unwrap_or(&stem).to_owned());
    }
    write_atomic(&root(project, variant).join("folders.json"), json(&folders)?)?;
    Ok(write_atomic(&root(project, variant).join(format!("{module}.py")), include_str!("python/finder.py"))?)
}

/// Writes the package that stands in for a Hub project's own.
fn write_package(project: &Project, variant: &Variant, out: &Path) -> Result<()> {
    let package = root(project, variant).join(project.general.python_name());
    write_atomic(&package.join("__init__.py"), include_str!("python/editable.py"))?;
    let sources = project.root.join(package_folder(project));
    if sources.join("__init__.py").is_file() {
        symlink(sources, package.join("sources"))?;
    } else {
        // The build gave the package an `__init__.py`. Its other files are taken as they are now.
        let built = out.join(variant.identity.name.as_str());
        for path in variant.files.keys().filter(|path| !path.contains(".so")) {
            write_atomic(&package.join("sources").join(path), fs_err::read(built.join(path))?)?;
        }
    }
    Ok(())
}

/// Makes all of an install but its `.pth` file.
pub(crate) fn prepare(project: &Project, variant: &Variant, out: &Path) -> Result<PathFile> {
    crate::written::work_folder(&project.root)?;
    let name = project.general.python_name();
    let root = root(project, variant);
    remove_folder(&root)?;
    // A line of a .pth file is read in the locale's encoding, so the path is spelled in ASCII. It goes first, to win over an installed wheel.
    let hex = hex::encode(root.as_os_str().as_encoded_bytes());
    let mut text = format!("import os, sys; sys.path.insert(0, os.fsdecode(bytes.fromhex('{hex}')))");
    if let Some(python) = &project.python {
        let finder = format!("_cukiln_editable_{name}");
        write_finder(project, python, variant, &finder)?;
        // The install may outlive the project's folder.
        text += &format!("; os.path.isfile(sys.path[0] + '/{finder}.py') and __import__('{finder}')");
    } else {
        write_package(project, variant, out)?;
    }
    copy_generated(project, variant, out)?;
    write_atomic(&root.join(INSTALLED_VARIANT), variant.identity.name.as_str())?;
    Ok(PathFile { name: format!("__editable__.cukiln_{name}.pth"), text: text + "\n" })
}

/// Returns the `.pth` file that it put in `site_packages`.
pub(crate) fn install(project: &Project, variant: &Variant, out: &Path, site_packages: &Path) -> Result<PathBuf> {
    let PathFile { name, text } = prepare(project, variant, out)?;
    let path = site_packages.join(name);
    write_atomic(&path, text)?;
    Ok(path)
}
