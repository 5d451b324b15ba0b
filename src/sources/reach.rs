//! Finds what sources can read, without compiling them.
//!
//! It follows every `#include` and `.incbin`, whatever `#if` they stand in, so the answer is the same for each variant.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use crate::config::{Availability, Component, Origin, Project, Section, library_includes, project_path};
use crate::error::Result;
use crate::framework::Conventions;
use crate::listing::{ENVIRONMENT_MARK, GUARD, NIX_MARK};
use crate::nvcc::NamedFiles;
use crate::run::{Conditions, TOOLS};
use crate::toolchain::Role;
use crate::util::if_present;

/// kernel-builder puts this folder on every include path, after the section's own and its libraries'.
pub(crate) const COMMON_INCLUDE: &str = "csrc";
pub(crate) const HEADER_EXTENSIONS: [&str; 10] = ["h", "hh", "hpp", "hxx", "cuh", "inc", "inl", "ipp", "tpp", "def"];
/// Output folders at the top of a project.
const OUTPUT_FOLDERS: [&str; 3] = ["build", "dist", "_cmake_build"];
/// What marks a folder as an environment, a cache or cukiln's output.
const FOREIGN_MARKS: [&str; 5] = [ENVIRONMENT_MARK, "CACHEDIR.TAG", "conda-meta", GUARD, NIX_MARK];

/// Whether a folder holds output, an environment or another tool's state.
pub(crate) fn is_foreign(folder: &Path, root: &Path) -> bool {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    let has_output_name = OUTPUT_FOLDERS.contains(&&*name) || name.starts_with("result");
    let is_output = folder.parent() == Some(root) && has_output_name;
    is_output || name.starts_with('.') || FOREIGN_MARKS.iter().any(|mark| folder.join(mark).exists())
}

/// Whether a folder lies below one of some others. The project's own is `.`.
fn is_nested(folder: &str, others: &BTreeSet<&str>) -> bool {
    if folder == "." {
        return false;
    }
    Path::new(folder).ancestors().skip(1).any(|above| {
        let above = above.to_str().filter(|above| !above.is_empty()).unwrap_or(".");
        others.contains(above)
    })
}

/// The headers in and below some folders.
fn headers_below(root: &Path, folders: BTreeSet<&str>) -> Vec<String> {
    let outermost = folders.iter().filter(|folder| !is_nested(folder, &folders));
    let walk = |folder: &&str| {
        let walk = walkdir::WalkDir::new(root.join(folder)).follow_links(true).into_iter();
        walk.filter_entry(|entry| entry.depth() == 0 || !entry.file_type().is_dir() || !is_foreign(entry.path(), root))
            .flatten()
    };
    let is_header = |entry: &walkdir::DirEntry| {
        entry.file_type().is_file()
            && entry
                .path()
                .extension()
                .is_some_and(|extension| HEADER_EXTENSIONS.iter().any(|known| extension == *known))
    };
    let relative = |entry: walkdir::DirEntry| {
        let path: PathBuf = entry.path().strip_prefix(root).ok()?.components().collect();
        path.to_str().map(String::from)
    };
    outermost.flat_map(walk).filter(is_header).filter_map(relative).collect()
}

/// The headers in the folders of some sections.
fn near(project: &Project, sections: &[&Section]) -> Vec<String> {
    let beside = sections.iter().flat_map(|section| &section.src).map(|path| folder_of(path));
    let included = sections.iter().flat_map(|section| &section.include).map(String::as_str);
    headers_below(&project.root, included.chain(beside).chain([COMMON_INCLUDE]).collect())
}

fn folder_of(path: &str) -> &str {
    path.rsplit_once('/').map_or(".", |(folder, _)| folder)
}

/// What some sources can read.
#[derive(Default)]
pub(crate) struct Reach {
    /// The project's files, by their paths in it.
    pub files: BTreeSet<String>,
    /// The headers that are not among them since git ignores them, although a macro might name them.
    pub ignored_guesses: BTreeSet<String>,
    /// The paths at which a search found nothing. A new file there might be read.
    pub absent: Vec<PathBuf>,
    /// The files outside the project, such as those of a `path` dependency, in the order in which they were found.
    pub outside: Vec<PathBuf>,
    /// The folders of their include path that the project has.
    pub folders: Vec<String>,
    /// The include folders outside the project that flags or dependencies name.
    outside_folders: Vec<PathBuf>,
    /// Whether they include a header of the framework.
    pub uses_framework: bool,
    /// The components that are fetched on demand, and whose headers they mention and the project lacks.
    pub components: BTreeSet<&'static str>,
    /// Whether they mention the macro that holds the module's name.
    pub uses_name_macro: bool,
    /// The paths by which they include the registration header where kernel-builder leaves it.
    pub registration_spellings: BTreeSet<String>,
    /// Where kernel-builder leaves its own copy of the registration header, which is no source.
    generated: Option<String>,
    /// The name of the framework's toolchain.
    framework: &'static str,
}

/// Between the first pair of quotes or angle brackets on a line.
fn quoted_name(rest: &str) -> Option<&str> {
    rest.lines().next()?.split(['<', '>', '"']).nth(1).map(|name| name.trim_end_matches('\\'))
}

/// A [`Reach`] in the making.
struct Search<'a> {
    project: &'a Project,
    sections: &'a [&'a Section],
    conventions: &'static Conventions,
    reach: Reach,
    /// The include path. Like all paths here, they start at the project's folder unless they are absolute.
    include_path: Vec<PathBuf>,
    /// The paths that were looked at, whether or not a file was there.
    tried: HashSet<PathBuf>,
    /// Files whose directives have not been followed yet.
    unread: Vec<PathBuf>,
    /// What macros are defined as, where that could be a file's name.
    macro_values: BTreeSet<String>,
    /// Whether a macro names a file that the project includes.
    is_computed: bool,
}

impl Search<'_> {
    /// A file's plainest path in the project, if it is one of the project's. `real` is where it is on this machine.
    fn path_in_project(&self, path: &Path, real: &Path) -> Result<Option<String>> {
        if path.is_absolute() {
            return Ok(None);
        }
        let Some(plain) = path.to_str().and_then(|path| project_path(path).ok()) else { return Ok(None) };
        // After a symbolic link, `..` leads to where that link's target is.
        if Path::new(&plain) != path {
            let plain_target = if_present(fs_err::canonicalize(self.project.root.join(&plain)))?;
            if plain_target != Some(fs_err::canonicalize(real)?) {
                return Ok(None);
            }
        }
        Ok(Some(plain))
    }

    /// Adds the file at a path if there is one, and returns its plainest path if it is new.
    fn add(&mut self, path: PathBuf) -> Result<Option<PathBuf>> {
        let real = self.project.root.join(&path);
        // A step runs in a folder of its own, from which a leading `..` leads nowhere.
        if path.starts_with("..") || !self.tried.insert(path.clone()) {
            return Ok(None);
        }
        if !real.is_file() {
            self.reach.absent.push(path);
            return Ok(None);
        }
        if let Some(own) = self.path_in_project(&path, &real)? {
            if self.reach.is_generated(&own) {
                return Ok(None);
            }
            let is_new = self.reach.files.insert(own.clone());
            return Ok(is_new.then(|| own.into()));
        }
        let folder = fs_err::canonicalize(real.parent().unwrap_or(&real))?;
        let plain = folder.join(real.file_name().unwrap_or_default());
        if self.reach.outside.contains(&plain) {
            return Ok(None);
        }
        self.reach.outside.push(plain.clone());
        Ok(Some(plain))
    }

    /// Adds the file at a path if there is one, and queues it to be read if it is new.
    fn follow(&mut self, path: PathBuf) -> Result<()> {
        if let Some(new) = self.add(path)? {
            self.unread.push(new);
        }
        Ok(())
    }

    /// Where a search for a name looks: in a folder, and then on the include path.
    fn candidates(&self, folder: &Path, name: &str) -> Vec<PathBuf> {
        let mut paths = vec![folder.join(name)];
        paths.extend(self.include_path.iter().map(|folder| folder.join(name)));
        paths
    }

    /// Adds each file that a search for a name could find.
    fn search(&mut self, folder: &Path, name: &str) -> Result<Vec<PathBuf>> {
        self.candidates(folder, name).into_iter().filter_map(|path| self.add(path).transpose()).collect()
    }

    fn include(&mut self, folder: &Path, name: &str) -> Result<()> {
        self.reach.uses_framework |= self.conventions.header_prefixes.iter().any(|prefix| name.starts_with(prefix));
        if let Some(component) = Component::with_header(name)
            && component.supply == Availability::OnDemand
            && !self.candidates(folder, name).iter().any(|path| self.project.root.join(path).is_file())
        {
            self.reach.components.insert(&component.name);
        }
        if self.conventions.registration.as_ref().is_some_and(|header| name.ends_with(header.name)) {
            let plain = |path: &PathBuf| project_path(path.to_str()?).ok();
            if self.candidates(folder, name).iter().filter_map(plain).any(|path| self.reach.is_generated(&path)) {
                self.reach.registration_spellings.insert(name.to_owned());
            }
        }
        let found = self.search(folder, name)?;
        self.unread.extend(found);
        Ok(())
    }

    fn read(&mut self, path: &Path) -> Result<()> {
        let bytes = if_present(fs_err::read(self.project.root.join(path)))?.unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        self.reach.uses_name_macro |= text.contains(self.conventions.name_macro);
        let folder = path.parent().unwrap_or(path);
        let lines = text.lines().map(|line| line.trim_start_matches(['\u{feff}', ' ', '\t']));
        let directives: Vec<_> = lines.filter_map(|line| line.strip_prefix('#')).map(str::trim_start).collect();
        let after = |word: &'static str| directives.iter().filter_map(move |directive| directive.strip_prefix(word));
        for rest in after("include").chain(after("embed")).chain(text.split("__has_include(").skip(1)) {
            match quoted_name(rest) {
                Some(name) => self.include(folder, name)?,
                None => self.is_computed |= path.is_relative(),
            }
        }
        // A file that is only asked for decides the code too, and the macro that asks may be a library's.
        for name in Conditions::read(&bytes).spelt_names() {
            let found = self.search(folder, name)?;
            self.unread.extend(found);
        }
        self.macro_values.extend(after("define").filter_map(quoted_name).map(String::from));
        // The assembler starts at the project's folder.
        for name in text.split(".include ").skip(1).filter_map(quoted_name) {
            self.include(Path::new(""), name)?;
        }
        for name in text.split(".incbin").skip(1).filter_map(quoted_name) {
            self.search(Path::new(""), name)?;
        }
        Ok(())
    }

    fn read_all(&mut self) -> Result<()> {
        while let Some(path) = self.unread.pop() {
            self.read(&path)?;
        }
        Ok(())
    }

    /// Where a macro names a file, it could be any that is listed, or any header nearby.
    fn guess_computed_includes(&mut self) -> Result<()> {
        self.reach.uses_framework = true;
        let (listing, generated) = (self.project.listing(), self.project.generated_files());
        let mut public: Vec<_> = self.sections.iter().flat_map(|section| section.src.clone()).collect();
        let mut ignored = Vec::new();
        for path in near(self.project, self.sections) {
            let is_ignored = !generated.contains(path.as_str()) && listing.is_ignored(&path)?;
            if is_ignored { &mut ignored } else { &mut public }.push(path);
        }
        self.guess(public)?;
        // A guess is no reason to put an ignored file into an archive or a Nix store. Such files are read only for what
        // they need of the toolchain.
        let (files, outside) = (self.reach.files.clone(), self.reach.outside.clone());
        self.guess(ignored)?;
        self.reach.ignored_guesses = &self.reach.files - &files;
        (self.reach.files, self.reach.outside) = (files, outside);
        Ok(())
    }

    /// Adds some files, and any that a macro spells out.
    fn guess(&mut self, paths: Vec<String>) -> Result<()> {
        for path in paths {
            self.follow(path.into())?;
        }
        self.read_all()?;
        let folders: BTreeSet<_> = self.reach.files.iter().map(|path| PathBuf::from(folder_of(path))).collect();
        for name in std::mem::take(&mut self.macro_values) {
            for folder in &folders {
                self.include(folder, &name)?;
            }
        }
        self.read_all()
    }
}

impl Reach {
    fn is_generated(&self, path: &str) -> bool {
        self.generated.as_deref() == Some(path)
    }

    /// Whether a file that a step read is a source, by the step's path for it. The others are the toolchain's.
    pub fn counts(&self, path: &str) -> bool {
        let is_toolchain = [Role::Cuda.name(), Role::Python.name(), self.framework]
            .iter()
            .any(|role| path.starts_with(&format!("{TOOLS}/{role}/")));
        if path.starts_with('/') {
            self.outside_folders.iter().any(|folder| Path::new(path).starts_with(folder))
        } else {
            !is_toolchain && !project_path(path).is_ok_and(|own| self.is_generated(&own))
        }
    }

    /// What `sources` can read, with the flags and include paths of `sections`, and every section's libraries.
    pub fn of(project: &Project, sections: &[&Section], sources: Vec<String>) -> Result<Self> {
        let flags = sections.iter().flat_map(|section| section.cuda_flags.iter().chain(&section.cxx_flags));
        let flags: Vec<_> = flags.map(|flag| flag.text.clone()).collect();
        let named = NamedFiles::of(&project.root, &flags)?;
        let declared = sections.iter().flat_map(|section| section.include.clone());
        let declared = declared.chain(project.kind.is_hub().then(|| COMMON_INCLUDE.to_owned()));
        let conventions = Conventions::of(project);
        let folder = project.framework.kind.project_folder();
        let registration = conventions.registration.as_ref().filter(|_| project.kind.is_hub());
        let generated = registration.map(|header| format!("{folder}/{}", header.name));
        let files = sources.into_iter().filter(|path| Some(path) != generated.as_ref()).collect();
        let mut reach = Self { files, generated, framework: conventions.name, ..Self::default() };
        for folder in declared.chain(named.include_folders()).filter(|folder| project.root.join(folder).is_dir()) {
            match project_path(&folder) {
                Ok(own) => reach.folders.push(own),
                Err(_) if folder.starts_with("..") => {}
                Err(_) => reach.outside_folders.push(project.root.join(folder)),
            }
        }
        let libraries: BTreeSet<_> = project.all_sections().flat_map(|section| &section.libraries).collect();
        for library in libraries {
            if let Some(Origin::Path { path }) = project.origin(library) {
                reach.outside_folders.extend(library_includes().iter().map(|folder| path.join(folder)));
            }
        }
        let values = named.definitions().into_iter().filter_map(|definition| Some(definition.split_once('=')?.1));
        let macro_values = values.map(|value| value.trim_matches(['"', '<', '>']).to_owned()).collect();
        let mut search = Search {
            project,
            sections,
            conventions,
            include_path: reach.folders.iter().map(PathBuf::from).chain(reach.outside_folders.clone()).collect(),
            tried: HashSet::new(),
            unread: reach.files.iter().map(PathBuf::from).collect(),
            macro_values,
            is_computed: false,
            reach,
        };
        for path in &named.files {
            search.follow(path.into())?;
        }
        search.read_all()?;
        if search.is_computed {
            search.guess_computed_includes()?;
        }
        Ok(search.reach)
    }
}
