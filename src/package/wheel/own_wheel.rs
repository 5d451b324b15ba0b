//! The wheel that a wrapped project's own build wrote, and the few lines of its metadata that cukiln changes.

use std::collections::BTreeMap;
use std::path::Path;

use pep440_rs::Version;

use super::PLATFORM;
use super::metadata::public_version;
use super::requirements::{excludes, fitting, parse};
use crate::digest::Digest;
use crate::error::{Diagnostic, Error, Result};
use crate::listing::VARIANT_MARK;
use crate::manifest::{self, Variant};
use crate::package::{Content, VariantFolder};
use crate::plan::Identity;
use crate::util::{files_below, join};

const INFO: &str = ".dist-info";
/// The list of the files' hashes and its signatures, which any change makes void.
const RECORDS: [&str; 3] = ["RECORD", "RECORD.jws", "RECORD.p7s"];

fn not_a_wheel(why: &str) -> Error {
    Diagnostic::new(format!("the project's build wrote no valid wheel: {why}")).failed()
}

/// A `METADATA` or a `WHEEL` file. The lines that are not changed stay as they are.
struct Fields {
    /// The lines before the first empty one.
    lines: Vec<String>,
    body: String,
}

impl Fields {
    fn read(content: Option<&Content>, name: &str) -> Result<Self> {
        let content = content.ok_or_else(|| not_a_wheel(&format!("it has no {name}")))?;
        let text =
            std::io::read_to_string(content.open()?).map_err(|error| not_a_wheel(&format!("{name}: {error}")))?;
        let mut all = text.split_inclusive('\n').peekable();
        let is_field = |line: &&str| !line.trim_end_matches(['\r', '\n']).is_empty();
        let lines = std::iter::from_fn(|| all.next_if(is_field)).map(|line| line.trim_end_matches('\n').to_owned());
        Ok(Self { lines: lines.collect(), body: all.collect() })
    }

    fn value_of<'a>(line: &'a str, field: &str) -> Option<&'a str> {
        line.split_once(':').filter(|(name, _)| name.eq_ignore_ascii_case(field)).map(|(_, value)| value.trim())
    }

    fn values(&self, field: &str) -> Vec<String> {
        self.lines.iter().filter_map(|line| Self::value_of(line, field)).map(String::from).collect()
    }

    fn required(&self, field: &str) -> Result<String> {
        self.values(field).pop().ok_or_else(|| not_a_wheel(&format!("its metadata has no `{field}`")))
    }

    /// Gives a field these values, where it stood or else at the end.
    fn set(&mut self, field: &str, values: impl IntoIterator<Item = String>) {
        let is_field = |line: &String| Self::value_of(line, field).is_some();
        let at = self.lines.iter().position(is_field).unwrap_or(self.lines.len());
        self.lines.retain(|line| !is_field(line));
        self.lines.splice(at..at, values.into_iter().map(|value| format!("{field}: {value}")));
    }

    fn content(&self) -> Content {
        format!("{}\n{}", join(&self.lines, "\n"), self.body).into()
    }
}

/// A wheel's files, by their paths in it.
pub(crate) struct OwnWheel {
    /// Such as `demo-1.0`, which begins the names of its `.dist-info` and `.data` folders.
    stem: String,
    metadata: Fields,
    wheel: Fields,
    /// All but those two files and the records.
    files: BTreeMap<String, Content>,
}

impl OwnWheel {
    fn new(mut files: BTreeMap<String, Content>) -> Result<Self> {
        let stem_of = |path: &String| Some(path.split_once('/')?.0.strip_suffix(INFO)?.to_owned());
        let stem = files.keys().find_map(stem_of).ok_or_else(|| not_a_wheel("it has no .dist-info folder"))?;
        let mut take = |name: &str| files.remove(&format!("{stem}{INFO}/{name}"));
        for name in RECORDS {
            take(name);
        }
        let metadata = Fields::read(take("METADATA").as_ref(), "METADATA")?;
        let wheel = Fields::read(take("WHEEL").as_ref(), "WHEEL")?;
        Ok(Self { stem, metadata, wheel, files })
    }

    /// Reads an unpacked wheel.
    pub fn read(folder: &Path) -> Result<Self> {
        let files: BTreeMap<_, _> =
            files_below(folder)?.into_iter().map(|path| (path.clone(), Content::File(folder.join(path)))).collect();
        if files.contains_key(manifest::FILE) {
            let message = format!("the wheel's `{}` has the name of a file that cukiln writes", manifest::FILE);
            return Err(Diagnostic::new(message).help("put it into a package").input());
        }
        Self::new(files)
    }

    /// Its name as a file name spells it.
    pub fn name(&self) -> Result<String> {
        let name = self.metadata.required("Name")?.parse::<pep508_rs::PackageName>();
        Ok(name.map_err(|error| not_a_wheel(&error.to_string()))?.as_dist_info_name().into_owned())
    }

    pub fn version(&self) -> Result<Version> {
        self.metadata.required("Version")?.parse::<Version>().map_err(|error| not_a_wheel(&error.to_string()))
    }

    /// The Python and ABI parts of its tags, such as `cp39` and `abi3`.
    pub fn interpreters(&self) -> Vec<(String, String)> {
        let parts =
            |tag: &String| tag.rsplit_once('-')?.0.split_once('-').map(|(python, abi)| (python.into(), abi.into()));
        self.wheel.values("Tag").iter().filter_map(parts).collect()
    }

    /// Gives it a public version with the variant's local one.
    fn set_version(&mut self, public: &Version, variant: &Identity) -> Result<()> {
        let version = format!("{public}+{}", variant.framework().local_version(&variant.backend_tag()));
        let stem = format!("{}-{version}", self.name()?);
        let renamed = |(path, content): (String, Content)| {
            let rest = path
                .strip_prefix(&self.stem)
                .filter(|rest| rest.starts_with(".dist-info/") || rest.starts_with(".data/"));
            (rest.map_or(path.clone(), |rest| format!("{stem}{rest}")), content)
        };
        self.files = std::mem::take(&mut self.files).into_iter().map(renamed).collect();
        self.stem = stem;
        self.metadata.set("Version", [version]);
        Ok(())
    }

    fn set_tags(&mut self, variant: &Variant) {
        let identity = &variant.identity;
        let mut interpreters = self.interpreters();
        // A build that copies its library into the package by itself may call the wheel one for every Python.
        let names_no_abi = interpreters.iter().all(|(_, abi)| abi == "none");
        let is_for_one_python = variant.extensions.iter().any(|library| {
            library.file.contains(".cpython-") || names_no_abi && library.importable && !library.file.contains(".abi3.")
        });
        if let Some(python) = identity.python.filter(|_| is_for_one_python || interpreters.is_empty()) {
            interpreters = vec![python.wheel_tags()];
        }
        interpreters.sort();
        interpreters.dedup();
        let platform = format!("{PLATFORM}_{}", identity.platform().target.machine());
        self.wheel.set("Tag", interpreters.iter().map(|(python, abi)| format!("{python}-{abi}-{platform}")));
        self.wheel.set("Root-Is-Purelib", ["false".to_owned()]);
    }

    /// Adds what the variant requires. Gives a warning for each of the project's requirements that excludes its torch.
    fn add_requirements(&mut self, variant: &Variant) -> Result<Vec<Diagnostic>> {
        let torch = fitting(&[variant]);
        let mut required = vec![torch.clone()];
        let mut warnings = Vec::new();
        for own in self.metadata.values("Requires-Dist") {
            if parse(&own).ok().map(|parsed| excludes(&parsed, &torch)).transpose()? == Some(true) {
                let message =
                    format!("{} needs `{torch}`, which the project's `{own}` excludes", variant.identity.name);
                warnings.push(
                    Diagnostic::new(message)
                        .help("leave that variant out; until then its wheel ignores the project's range"),
                );
            } else {
                required.push(own);
            }
        }
        required.extend(variant.requires.iter().cloned());
        self.metadata.set("Requires-Dist", required);
        Ok(warnings)
    }

    fn all_files(&self) -> BTreeMap<String, Content> {
        let mut files = self.files.clone();
        files.insert(format!("{}{INFO}/METADATA", self.stem), self.metadata.content());
        files.insert(format!("{}{INFO}/WHEEL", self.stem), self.wheel.content());
        files
    }

    /// The folder of a variant, whose libraries move with the `.data` folder if that is renamed.
    fn folder(&mut self, mut variant: Variant, public: &Version, sources_hash: Digest) -> Result<VariantFolder> {
        let old = format!("{}.data/", self.stem);
        self.set_version(public, &variant.identity)?;
        for library in &mut variant.extensions {
            if let Some(rest) = library.file.strip_prefix(&old) {
                library.file = format!("{}.data/{rest}", self.stem);
            }
        }
        VariantFolder::new(&self.name()?.replace('_', "-"), sources_hash, variant, self.all_files())
    }

    /// Makes it the variant's wheel, and gives that as the variant's folder, with any warnings.
    pub fn into_variant(mut self, variant: Variant, sources_hash: Digest) -> Result<(VariantFolder, Vec<Diagnostic>)> {
        self.set_tags(&variant);
        let warnings = self.add_requirements(&variant)?;
        let mut folder = self.folder(variant, &self.version()?.without_local(), sources_hash)?;
        folder.files.insert(VARIANT_MARK.to_owned(), "".into());
        Ok((folder, warnings))
    }

    /// The wheel that a variant's folder holds, with its manifest. `version` replaces the project's own.
    pub(super) fn of_variant(folder: &VariantFolder, version: Option<&str>) -> Result<Self> {
        let mut files = folder.files.clone();
        files.retain(|path, _| folder.variant().files.contains_key(path));
        let mut wheel = Self::new(files)?;
        let public = version.map_or_else(|| Ok(wheel.version()?.without_local()), public_version)?;
        let mut renamed = wheel.folder(folder.variant().clone(), &public, folder.manifest.sources_hash)?;
        let path = format!("{}{INFO}/{}", wheel.stem, manifest::FILE);
        wheel.files.extend(renamed.files.remove(manifest::FILE).map(|manifest| (path, manifest)));
        Ok(wheel)
    }

    pub(super) fn file_name(&self) -> Result<String> {
        let tags = self.wheel.values("Tag");
        // A file name gives each part of the tags as a set, with dots between its members.
        let part = |index| {
            let all = tags.iter().filter_map(|tag| tag.split('-').nth(index));
            join(all.collect::<std::collections::BTreeSet<_>>(), ".")
        };
        let build = self.wheel.values("Build").pop().map(|build| format!("{build}-")).unwrap_or_default();
        let name = format!("{}-{build}{}-{}-{}.whl", self.stem, part(0), part(1), part(2));
        if name.contains('/') { Err(not_a_wheel(&format!("`{name}` is no file name"))) } else { Ok(name) }
    }

    /// Its `.dist-info` folder, and its files with those of that folder last.
    pub(super) fn into_files(self) -> (String, Vec<(String, Content)>) {
        let info = format!("{}{INFO}", self.stem);
        let mut files = Vec::from_iter(self.all_files());
        files.sort_by_key(|(path, _)| path.starts_with(&info));
        (info, files)
    }
}
