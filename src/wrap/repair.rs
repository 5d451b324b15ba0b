//! Makes the libraries of a project's own wheel load on a user's machine, or says why they cannot.
//!
//! A library is changed only if it looks for others on this machine, or would not find one that it needs.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::libraries::{Provider, Surroundings, finding, needed_by, unreadable};
use crate::abi;
use crate::config::Component;
use crate::digest::Digest;
use crate::error::{Diagnostic, Error, ErrorKind, Result};
use crate::plan::Identity;
use crate::process::Processes;
use crate::util::{files_below, map};

/// What a repair has found and done.
#[derive(Default)]
pub(super) struct Repaired {
    /// The wheel's libraries and programs, by their paths in it. Those that were added come last.
    pub libraries: Vec<String>,
    /// What pip must install for them beside torch.
    pub requires: BTreeSet<String>,
    /// Where each added library came from, by its path in the wheel.
    pub bundled: BTreeMap<String, PathBuf>,
}

/// One wheel's repair.
pub(super) struct Repair<'a> {
    pub surroundings: &'a Surroundings,
    pub variant: &'a Identity,
    /// The wheel's folder for the libraries that it is given.
    pub bundled_folder: String,
    /// The words of Python's limited API, if the wheel says that it keeps to that.
    pub limited_api: Option<HashSet<String>>,
    pub patchelf: PathBuf,
    pub processes: &'a Processes,
}

/// The folder of a wheel's file in `site-packages`. `None` for a script or a data file, which is installed elsewhere.
fn installed_folder(file: &str) -> Option<&Path> {
    let path = match file.split_once('/') {
        Some((top, rest)) if top.ends_with(".data") => {
            rest.strip_prefix("platlib/").or(rest.strip_prefix("purelib/"))?
        }
        _ => file,
    };
    Path::new(path).parent()
}

/// The name of the installed package that has a file.
fn package_with(site_packages: &Path, file: &Path) -> Result<Option<String>> {
    let row = format!("{},", file.display());
    for entry in fs_err::read_dir(site_packages)? {
        let entry = entry?;
        let record = fs_err::read_to_string(entry.path().join("RECORD")).unwrap_or_default();
        if record.lines().any(|line| line.starts_with(&row)) {
            return Ok(entry.file_name().to_string_lossy().split('-').next().map(|name| name.replace('_', "-")));
        }
    }
    Ok(None)
}

/// What one library needs changed.
#[derive(Default)]
struct Changes {
    /// The folders in `site-packages` of all that it needs.
    folders: Vec<PathBuf>,
    /// Whether it cannot do without an RPATH to one of them.
    must_search: bool,
    /// The new names of the libraries that were added for it, by their old ones.
    renamed: BTreeMap<String, String>,
}

impl Repair<'_> {
    /// Copies a library of this machine into the wheel, and gives its name there.
    ///
    /// The name has its hash, since a process keeps one library for each name, and another wheel may bring another.
    fn bundle(&self, from: &Path, repaired: &mut Repaired) -> Result<String> {
        let old = from.file_name().unwrap_or_default().to_string_lossy();
        let (stem, ending) = old.split_once('.').unwrap_or((&old, "so"));
        let name = format!("{stem}-{}.{ending}", &Digest::of_file(from)?.short()[..8]);
        let path = format!("{}/{name}", self.bundled_folder);
        if repaired.bundled.insert(path.clone(), from.to_owned()).is_none() {
            crate::util::write_atomic(&self.surroundings.wheel.join(&path), &*map(from)?)?;
            repaired.libraries.push(path);
        }
        Ok(name)
    }

    /// Sees to each library that one asks for. `original` is where that one was found. Gives the names that nothing provides.
    fn provide(&self, original: &Path, changes: &mut Changes, repaired: &mut Repaired) -> Result<Vec<String>> {
        let mut unprovided = Vec::new();
        for name in needed_by(original)? {
            let component = Component::with_soname(&name).filter(|component| component.comes_from_pip());
            match self.surroundings.provider(&name, original)? {
                None => unprovided.push(name),
                Some(Provider::System) => {}
                Some(Provider::Wheel(file)) => changes.folders.extend(installed_folder(&file).map(Path::to_owned)),
                Some(Provider::Installed { path, is_loaded_by_torch }) => {
                    if let Some(component) = component {
                        repaired.requires.extend(self.variant.requirement_for(component));
                    } else if !is_loaded_by_torch && !path.starts_with("torch") {
                        repaired.requires.extend(package_with(&self.surroundings.site_packages, &path)?);
                    }
                    changes.must_search |= !is_loaded_by_torch;
                    changes.folders.extend(path.parent().map(Path::to_owned));
                }
                Some(Provider::Nvidia(component)) => {
                    repaired.requires.extend(self.variant.requirement_for(component));
                    changes.must_search = true;
                    changes.folders.extend(self.variant.cuda.map(|cuda| component.folder_in_wheel(cuda)));
                }
                Some(Provider::ThisMachine(path)) => {
                    changes.renamed.insert(name, self.bundle(&path, repaired)?);
                    changes.must_search = true;
                    changes.folders.push(PathBuf::from(&self.bundled_folder));
                }
            }
        }
        Ok(unprovided)
    }

    fn patch(&self, file: &str, arguments: &[&str]) -> Result<()> {
        let mut command = Command::new(&self.patchelf);
        let finished =
            self.processes.run("patchelf", command.args(arguments).arg(self.surroundings.wheel.join(file)))?;
        if finished.status.success() {
            return Ok(());
        }
        Err(Diagnostic::new(format!("patchelf cannot change `{file}`")).detail(finished.stderr).failed())
    }

    fn apply(&self, file: &str, changes: &Changes, is_bundled: bool) -> Result<()> {
        let path = self.surroundings.wheel.join(file);
        let old = abi::rpaths(&map(&path)?).map_err(unreadable(&path))?;
        // An added library has moved, so none of its folders holds any longer.
        let mut new: Vec<_> = old.iter().filter(|folder| folder.starts_with('$') && !is_bundled).cloned().collect();
        if is_bundled {
            self.patch(file, &["--set-soname", file.rsplit('/').next().unwrap_or(file)])?;
        }
        for (from, to) in &changes.renamed {
            self.patch(file, &["--replace-needed", from, to])?;
        }
        if new.len() == old.len() && !changes.must_search {
            return Ok(());
        }
        match installed_folder(file) {
            Some(own) => {
                for entry in changes.folders.iter().map(|folder| abi::from_origin(own, folder)) {
                    if !new.contains(&entry) {
                        new.push(entry);
                    }
                }
            }
            None if changes.must_search => {
                let message =
                    format!("`{file}` is installed outside site-packages, and would not find its libraries there");
                return Err(Diagnostic::new(message).help("put it into a package, or link it statically").failed());
            }
            None => {}
        }
        // This step also wipes the old text, which names folders of this machine.
        self.patch(file, &["--remove-rpath"])?;
        if new.is_empty() { Ok(()) } else { self.patch(file, &["--force-rpath", "--set-rpath", &new.join(":")]) }
    }

    /// What in a library's symbols would keep it from loading.
    fn symbol_faults(&self, file: &str, original: &Path) -> Result<Vec<Diagnostic>> {
        let symbols = abi::symbols(&map(original)?).map_err(unreadable(original))?;
        let undefined = self.surroundings.undefined(original, &symbols)?.into_iter().collect();
        let of_python = symbols.iter().filter(|symbol| !symbol.defined && abi::is_pythons(&symbol.name));
        let is_beyond = |name: &String| self.limited_api.as_ref().is_some_and(|words| !words.contains(name));
        let beyond_limited_api = of_python.map(|symbol| symbol.name.clone()).filter(is_beyond).collect();
        let faults = [
            finding(
                file,
                undefined,
                "needs {} that nothing defines",
                "the project's build must compile the source that defines them with that very signature, or link their library",
            ),
            finding(
                file,
                abi::beyond_manylinux(&symbols),
                "needs {} newer than manylinux_2_28",
                "have it built by the gcc that cukiln fetches, or on manylinux_2_28",
            ),
            finding(
                file,
                beyond_limited_api,
                "uses {} outside Python's limited API",
                "the wheel's tag says `abi3`, and so promises every later Python; the project must not ask for that tag",
            ),
        ];
        Ok(faults.into_iter().flatten().collect())
    }

    /// Repairs the unpacked wheel in place.
    pub fn run(&self) -> Result<Repaired> {
        let wheel = &self.surroundings.wheel;
        let mut repaired = Repaired::default();
        for file in files_below(wheel)? {
            if abi::is_loadable_here(&map(&wheel.join(&file))?) {
                repaired.libraries.push(file);
            }
        }
        let mut faults = Vec::new();
        let mut all_changes = Vec::new();
        // The list grows by each library that is added. None is changed before all are read.
        while let Some(file) = repaired.libraries.get(all_changes.len()).cloned() {
            let original = repaired.bundled.get(&file).cloned().unwrap_or(wheel.join(&file));
            let mut changes = Changes::default();
            let unprovided = self.provide(&original, &mut changes, &mut repaired)?;
            if unprovided.is_empty() {
                faults.extend(self.symbol_faults(&file, &original)?);
            } else {
                let message = format!("`{file}` needs {}, which a user's machine would lack", unprovided.join(", "));
                faults.push(Diagnostic::new(message).help(
                    "name its folder in LD_LIBRARY_PATH, in `env` of `[wrap]`; libpython must not be linked at all",
                ));
            }
            all_changes.push(changes);
        }
        Error::unless_empty(ErrorKind::Failed, faults)?;
        for (file, changes) in repaired.libraries.iter().zip(&all_changes) {
            self.apply(file, changes, repaired.bundled.contains_key(file))?;
        }
        Ok(repaired)
    }
}
