//! Finds what will provide each library and symbol that the libraries of a project's own wheel ask for.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};
use std::path::{Path, PathBuf};

use crate::abi::{self, Symbol, is_on_every_system, is_pythons};
use crate::config::Component;
use crate::error::{Diagnostic, Result};
use crate::fatbin::demangle;
use crate::util::{count, listed, map};

/// The driver brings these.
const DRIVER_LIBRARIES: [&str; 2] = ["libcuda.so.1", "libnvidia-ml.so.1"];
/// What `import torch` loads, with all that these need.
const LOADED_BY_TORCH: [&str; 2] = ["libtorch_global_deps.so", "libtorch_python.so"];

/// Where a library comes from on a user's machine.
#[derive(Clone, Debug)]
pub(super) enum Provider {
    /// The system or the driver has it.
    System,
    /// It lies in the wheel, at this path.
    Wheel(String),
    /// Another package has it, at this path in `site-packages`.
    Installed { path: PathBuf, is_loaded_by_torch: bool },
    /// It is in one of NVIDIA's wheels, which the build's environment lacks.
    Nvidia(&'static Component),
    /// Only this machine has it, at this path.
    ThisMachine(PathBuf),
}

/// The places in which a wheel's libraries, and those that they need, are found.
pub(super) struct Surroundings {
    /// The unpacked wheel.
    pub wheel: PathBuf,
    pub site_packages: PathBuf,
    /// Each of these has shared libraries by their file names.
    in_wheel: BTreeMap<String, PathBuf>,
    installed: BTreeMap<String, PathBuf>,
    built: BTreeMap<String, PathBuf>,
    /// The folders of the toolkit, of the compiler and of this machine.
    folders: Vec<PathBuf>,
    loaded_by_torch: BTreeSet<String>,
}

/// The shared libraries below a folder, by their file names. Of two with one name, that with the shorter path counts.
fn libraries_below(folder: &Path) -> BTreeMap<String, PathBuf> {
    let mut found = BTreeMap::<_, PathBuf>::new();
    for entry in walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        let is_nearer =
            found.get(&name).is_none_or(|other| other.components().count() > entry.path().components().count());
        if name.contains(".so") && is_nearer && entry.path().is_file() {
            found.insert(name, entry.into_path());
        }
    }
    found
}

pub(super) fn unreadable(path: &Path) -> impl Fn(String) -> crate::Error {
    move |why| Diagnostic::new(format!("cannot read `{}`: {why}", path.display())).failed()
}

/// The names by which a library asks for others. A file that is no library asks for none.
pub(super) fn needed_by(path: &Path) -> Result<Vec<String>> {
    Ok(abi::dependencies(&map(path)?).map(|found| found.needed).unwrap_or_default())
}

impl Surroundings {
    /// `copy` is where the project was built, and `folders` are searched last.
    pub fn new(wheel: &Path, site_packages: &Path, copy: &Path, mut folders: Vec<PathBuf>) -> Result<Self> {
        let multiarch = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
        folders.extend(["/usr/local/lib", &multiarch, "/usr/lib64", "/usr/lib"].map(PathBuf::from));
        let installed = libraries_below(site_packages);
        let mut loaded_by_torch = BTreeSet::new();
        let mut unvisited = crate::util::strings(LOADED_BY_TORCH);
        while let Some(name) = unvisited.pop() {
            if loaded_by_torch.insert(name.clone())
                && let Some(path) = installed.get(&name)
            {
                unvisited.extend(needed_by(path)?);
            }
        }
        let (in_wheel, built) = (libraries_below(wheel), libraries_below(copy));
        Ok(Self {
            wheel: wheel.to_owned(),
            site_packages: site_packages.to_owned(),
            in_wheel,
            installed,
            built,
            folders,
            loaded_by_torch,
        })
    }

    /// A library on this machine, as the one at `asking` would find it or as its link did.
    fn on_this_machine(&self, name: &str, asking: &Path) -> Result<Option<PathBuf>> {
        let origin = asking.parent().unwrap_or(asking).to_string_lossy();
        let own = abi::rpaths(&map(asking)?).unwrap_or_default();
        let own = own
            .iter()
            .map(|folder| Path::new(&folder.replace("${ORIGIN}", &origin).replace("$ORIGIN", &origin)).join(name));
        let file_name = name.rsplit('/').next().unwrap_or(name);
        let by_path = name.starts_with('/').then(|| PathBuf::from(name));
        let others = self.folders.iter().map(|folder| folder.join(name));
        Ok(by_path
            .into_iter()
            .chain(own)
            .chain(self.built.get(file_name).cloned())
            .chain(others)
            .find(|path| path.is_file()))
    }

    /// What provides the library that the one at `asking` asks for by this name. `None` if nothing does.
    pub fn provider(&self, name: &str, asking: &Path) -> Result<Option<Provider>> {
        if is_on_every_system(name) || name.starts_with("ld-linux") || DRIVER_LIBRARIES.contains(&name) {
            return Ok(Some(Provider::System));
        }
        let within = |folder: &Path, path: &PathBuf| path.strip_prefix(folder).unwrap_or(path).to_owned();
        if let Some(path) = self.in_wheel.get(name) {
            return Ok(Some(Provider::Wheel(within(&self.wheel, path).display().to_string())));
        }
        if let Some(path) = self.installed.get(name) {
            let is_loaded_by_torch = self.loaded_by_torch.contains(name);
            return Ok(Some(Provider::Installed { path: within(&self.site_packages, path), is_loaded_by_torch }));
        }
        if let Some(component) = Component::with_soname(name).filter(|component| component.comes_from_pip()) {
            return Ok(Some(Provider::Nvidia(component)));
        }
        // A second copy of Python in one process would end it.
        if name.starts_with("libpython") {
            return Ok(None);
        }
        Ok(self.on_this_machine(name, asking)?.map(Provider::ThisMachine))
    }

    /// The symbols that a library needs and that nothing defines, of those which its link has not found.
    ///
    /// What torch loads counts, and so do the wheel's other libraries, which the package may load first.
    pub fn undefined(&self, library: &Path, symbols: &[Symbol]) -> Result<BTreeSet<String>> {
        let is_open = |symbol: &&Symbol| !symbol.defined && !symbol.weak && symbol.version.is_none();
        let mut open: BTreeSet<_> = symbols.iter().filter(is_open).map(|symbol| symbol.name.clone()).collect();
        open.retain(|name| !is_pythons(name));
        let loaded = LOADED_BY_TORCH.iter().filter_map(|name| self.installed.get(*name));
        let mut unvisited: VecDeque<_> =
            [library.to_owned()].into_iter().chain(loaded.chain(self.in_wheel.values()).cloned()).collect();
        let mut visited = HashSet::new();
        while let Some(path) = unvisited.pop_front().filter(|_| !open.is_empty()) {
            if !visited.insert(path.clone()) {
                continue;
            }
            for symbol in abi::symbols(&map(&path)?).unwrap_or_default().iter().filter(|symbol| symbol.defined) {
                open.remove(&symbol.name);
            }
            for name in needed_by(&path)? {
                let packaged = self.in_wheel.get(&name).or(self.installed.get(&name)).cloned();
                unvisited.extend(packaged.map_or_else(|| self.on_this_machine(&name, &path), |path| Ok(Some(path)))?);
            }
        }
        Ok(open)
    }
}

/// An error that lists symbols of a library, if there are any. `{}` in `what` stands for their number.
pub(super) fn finding(library: &str, symbols: Vec<String>, what: &str, help: &str) -> Option<Diagnostic> {
    let what = what.replace("{}", &count(symbols.len(), "symbol"));
    let lines = symbols.iter().map(|symbol| demangle(symbol));
    (!symbols.is_empty()).then(|| Diagnostic::new(format!("`{library}` {what}")).detail(listed(lines)).help(help))
}
