//! Finds the `packages`, `exclude` and `extra-files` with which cukiln ships the files that setuptools does.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::conversion::Differences;
use crate::config::Project;
use crate::digest::Digest;
use crate::error::Result;
use crate::listing::some_of;
use crate::util::write_atomic;

/// Below this many files with one ending, each is excluded by its own name.
const FEWEST_FOR_A_GLOB: usize = 3;

/// The project's folder for the files that its script makes for the wheel.
pub(super) const GENERATED: &str = "cukiln-generated";

/// The keys that say which files ship.
#[derive(Default)]
pub(super) struct Shipping {
    pub packages: Vec<String>,
    pub exclude: Vec<String>,
    /// By their paths in the wheel.
    pub extra_files: BTreeMap<String, String>,
}

/// The files of a script's wheel, and those of the project that they may be copies of.
pub(super) struct Files<'a> {
    pub root: &'a Path,
    /// The SHA-256 of each file in the wheel but for its libraries and metadata.
    pub wanted: BTreeMap<&'a str, Digest>,
    /// The paths of the project's files.
    pub own: BTreeSet<String>,
}

/// A path and the folders above it, outermost first.
fn with_folders(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('/').map(|(end, _)| &path[..end]).chain([path])
}

fn is_below(path: &str, folder: &str) -> bool {
    Path::new(path).starts_with(folder)
}

/// How many names two paths share at their ends.
fn shared_end(one: &str, other: &str) -> usize {
    one.rsplit('/').zip(other.rsplit('/')).take_while(|(one, other)| one == other).count()
}

impl Files<'_> {
    fn is_copy(&self, in_wheel: &str, own: &str) -> bool {
        Digest::sha256_of_file(&self.root.join(own)).ok().is_some_and(|hash| self.wanted.get(in_wheel) == Some(&hash))
    }

    /// For each name at the top of the wheel, the folder or module of that name which has most of its files.
    pub fn packages(&self) -> Vec<String> {
        let tops: BTreeSet<_> = self.wanted.keys().filter_map(|path| with_folders(path).next()).collect();
        let places: BTreeSet<_> = self.own.iter().flat_map(|path| with_folders(path)).collect();
        let best_place = |top: &str| {
            let copies = |place: &str| {
                let within = self.wanted.keys().filter(|path| is_below(path, top));
                within.filter(|path| self.is_copy(path, &format!("{place}{}", &path[top.len()..]))).count()
            };
            let is_importable = |place: &&&str| top.ends_with(".py") || self.root.join(place).is_dir();
            let named = places.iter().filter(|place| shared_end(place, top) == 1).filter(is_importable);
            let best = named.map(|place| (copies(place), std::cmp::Reverse(place.len()), *place)).max()?;
            (best.0 > 0).then(|| best.2.to_owned())
        };
        tops.into_iter().filter_map(best_place).collect()
    }

    /// Few patterns that cover the files of the packages that the script's wheel lacks, and no others.
    fn exclusions(&self, project: &Project, packages: &[String]) -> Vec<String> {
        let (kept, unwanted): (Vec<_>, Vec<_>) =
            project.contents.files.iter().partition(|(path, _)| self.wanted.contains_key(path.as_str()));
        let kept_folders: BTreeSet<_> = kept.iter().flat_map(|(_, own)| with_folders(own)).collect();
        let outermost =
            unwanted.iter().filter_map(|(_, own)| with_folders(own).find(|place| !kept_folders.contains(place)));
        let mut places: BTreeSet<_> = outermost.collect();
        let mut patterns = Vec::new();
        let endings: BTreeSet<_> = places.iter().filter_map(|place| Some(place.rsplit_once('.')?.1)).collect();
        for (package, ending) in packages.iter().flat_map(|package| endings.iter().map(move |ending| (package, ending)))
        {
            let matches = |path: &str| is_below(path, package) && path.ends_with(&format!(".{ending}"));
            let is_plain = ending.chars().all(char::is_alphanumeric);
            if is_plain
                && places.iter().filter(|place| matches(place)).count() >= FEWEST_FOR_A_GLOB
                && !kept_folders.iter().any(|kept| matches(kept))
            {
                places.retain(|place| !matches(place));
                patterns.push(format!("{}/**/*.{ending}", globset::escape(package)));
            }
        }
        // The globs come last, since they could leave nothing for a folder to exclude, which is a mistake.
        places.into_iter().map(globset::escape).chain(patterns).collect()
    }

    /// The project's file that a file of the wheel is a copy of.
    fn original(&self, in_wheel: &str) -> Option<&String> {
        let mut alike: Vec<_> = self.own.iter().filter(|own| shared_end(own, in_wheel) > 0).collect();
        alike.sort_by_key(|own| (std::cmp::Reverse(shared_end(own, in_wheel)), own.len()));
        alike.into_iter().find(|own| self.is_copy(in_wheel, own))
    }

    /// Gives the project a copy of each file that the script has made, from its `unpacked` wheel. Gives those by their
    /// paths in the project.
    pub fn keep_generated(&mut self, project: &Project, unpacked: &Path) -> Result<BTreeMap<String, Vec<u8>>> {
        let is_made = |path: &&str| {
            !project.contents.files.contains_key(*path)
                && !is_installed_elsewhere(path)
                && self.original(path).is_none()
        };
        let mut generated = BTreeMap::new();
        for path in self.wanted.keys().copied().filter(is_made) {
            generated.insert(format!("{GENERATED}/{path}"), fs_err::read(unpacked.join(path))?);
        }
        for (path, content) in &generated {
            write_atomic(&self.root.join(path), content)?;
            self.own.insert(path.clone());
        }
        Ok(generated)
    }

    /// The files that the packages do not give, with whole folders in place of their files where those match.
    fn extra_files(&self, project: &Project) -> BTreeMap<String, String> {
        let is_missing = |path: &&&str| !project.contents.files.contains_key(**path) && !is_installed_elsewhere(path);
        let single: BTreeMap<_, _> =
            self.wanted.keys().filter(is_missing).filter_map(|path| Some((*path, self.original(path)?))).collect();
        let listing = project.listing();
        let mut extra = BTreeMap::<String, String>::new();
        let mut covered = BTreeSet::new();
        for (path, own) in &single {
            if covered.contains(*path) {
                continue;
            }
            let whole_folder = with_folders(path).filter(|to| to != path).find_map(|to| {
                let from = own.strip_suffix(&path[to.len()..])?;
                let entries = listing.files_at(from).ok()?.into_iter().filter(|entry| entry.ignored_as.is_none());
                let placed: Vec<_> = entries.map(|entry| format!("{to}{}", &entry.path[from.len()..])).collect();
                let is_exact = placed
                    .iter()
                    .all(|file| single.contains_key(file.as_str()) && self.is_copy(file, &file.replacen(to, from, 1)));
                (is_exact && placed.len() > 1 && placed.iter().any(|file| file == path)).then_some((to, from, placed))
            });
            let (to, from, placed) = whole_folder.unwrap_or((path, own, Vec::new()));
            extra.insert(to.to_owned(), from.to_owned());
            covered.extend(placed);
        }
        extra
    }

    /// Completes the keys. `project` is as they make it with `packages` alone.
    pub fn complete(&self, project: &Project, shipping: &mut Shipping) {
        shipping.exclude = self.exclusions(project, &shipping.packages);
        shipping.extra_files = self.extra_files(project);
    }

    /// Holds the files that a project ships against the script's.
    pub fn compare(&self, project: &Project, differences: &mut Differences) {
        let shipped = &project.contents.files;
        let lost = self.wanted.keys().copied().filter(|path| !shipped.contains_key(*path));
        let (elsewhere, made): (Vec<_>, Vec<_>) = lost.partition(|path| is_installed_elsewhere(path));
        let changed =
            shipped.iter().filter(|(path, own)| self.wanted.contains_key(path.as_str()) && !self.is_copy(path, own));
        let added = shipped.keys().filter(|path| !self.wanted.contains_key(path.as_str()));
        let without_top = |path: &'_ str| path.split_once('/').map_or(path, |(_, rest)| rest).to_owned();
        for (paths, what) in [
            (crate::util::strings(made), "the wheel lacks these files"),
            (
                elsewhere.into_iter().map(without_top).collect(),
                "the wheel lacks the `scripts` and `data_files`, which are installed outside the packages",
            ),
            (
                changed.map(|(path, _)| path.clone()).collect(),
                "the script changes these files as it packs them, and the wheel has them as they are",
            ),
            (added.cloned().collect(), "the wheel has files that the script's has not"),
        ] {
            if !paths.is_empty() {
                differences.harmful(format!("{what}: {}", some_of(paths)));
            }
        }
    }
}

/// Whether a file lies in a wheel's `.data` folder.
fn is_installed_elsewhere(path: &str) -> bool {
    path.split_once('/').is_some_and(|(top, _)| top.ends_with(".data"))
}
