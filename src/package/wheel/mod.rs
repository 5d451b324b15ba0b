//! Packs built variants into wheels, with no Python tooling.

mod archive;
mod binaries;
pub(super) mod bundle;
mod entry_points;
mod header;
mod index;
mod license;
mod metadata;
mod own_wheel;
mod people;
mod processor;
mod pypi;
mod pyproject;
mod readme;
mod requirements;
mod sharing;
mod staging;
mod tags;
mod version;
mod warnings;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub(super) use archive::source_date;
use binaries::Objections;
pub(super) use license::is_key_or_backup;
pub(crate) use metadata::Distribution;
pub(crate) use own_wheel::OwnWheel;
pub(crate) use processor::native_flags;
pub(super) use requirements::is_from_index;
pub(crate) use requirements::{excludes, parse as parse_requirement};
use serde::Serialize;
use staging::{Staging, staged_path};
use tags::Tags;
pub(crate) use version::read as read_version;

use super::built::folder_of_variant;
use super::editable::PathFile;
use super::variant_folder::VariantFolder;
use super::{Content, belonging, python_layout};
use crate::config::{Project, ProjectKind};
use crate::digest::Digest;
use crate::error::{Diagnostic, Error, ErrorKind, Result};
use crate::listing::{VARIANT_MARK, left_out_note};
use crate::manifest::{self, Variant};
use crate::plan::VariantName;
use crate::util::{bytes, join};

/// The platform tag of a release, but for the processor.
const PLATFORM: &str = "manylinux_2_28";

/// Which wheels to make.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct WheelOptions {
    /// One wheel for each system, with every variant and no local version.
    pub bundle: bool,
    /// With `bundle`, that wheel serves every Python of the variants. Otherwise each Python has its own.
    pub all_pythons: bool,
    /// A wheel for each variant, and a static index of them.
    pub index: bool,
    /// The folder for that index and its wheels. The default is the output folder, or with `bundle` one beside it.
    pub index_out: Option<PathBuf>,
    /// In place of the project's own.
    pub version: Option<String>,
    /// Pack variants that are no releases too.
    pub allow_non_release: bool,
    /// Fail on warnings, as the project's `policy.strict` also does.
    pub strict: bool,
}

impl WheelOptions {
    /// Where the variants' own wheels go. PyPI refuses them, so they do not lie with a bundle.
    fn variants_folder(&self, out: &Path) -> Result<PathBuf> {
        match &self.index_out {
            Some(given) if self.index => Ok(given.clone()),
            None if self.index && self.bundle => index::folder_beside(out),
            _ => Ok(out.to_owned()),
        }
    }
}

/// A wheel that was written.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Wheel {
    /// Its file name.
    pub file: String,
    /// Where it lies.
    #[serde(serialize_with = "lossy")]
    pub path: PathBuf,
    /// Its size.
    pub bytes: u64,
    /// Its hash.
    pub sha256: Digest,
    /// The variants in it.
    pub variants: Vec<VariantName>,
}

/// A path need not be UTF-8, but JSON must.
fn lossy<S: serde::Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}

/// What packing wrote.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Packed {
    /// In the order in which they were written.
    pub wheels: Vec<Wheel>,
    /// The folders to give pip as `--index-url`.
    pub indexes: Vec<PathBuf>,
    /// What the project declares that the wheels could not keep as it is.
    #[serde(skip)]
    pub warnings: Vec<Diagnostic>,
    /// What is worth knowing about the wheels, and needs no action.
    #[serde(skip)]
    pub notes: Vec<String>,
}

/// Refuses a variant that has not earned a release wheel's tag.
fn refusals(folder: &VariantFolder, project: &Project, options: &WheelOptions) -> Result<Vec<Diagnostic>> {
    let variant = folder.variant();
    if variant.release {
        Ok(manifest::unserved(variant, &project.settings))
    } else if options.allow_non_release {
        Ok(Vec::new())
    } else {
        Err(super::not_a_release(&variant.identity.name))
    }
}

fn too_large(wheel: &Wheel, limit: u64, variants: &[&Variant]) -> Error {
    let mut sizes = BTreeMap::<_, u64>::new();
    for section in variants.iter().flat_map(|variant| variant.all_sections()) {
        for image in section.sources.iter().flat_map(|source| &source.images) {
            *sizes.entry((&section.name, image.kind, image.arch)).or_default() += image.bytes;
        }
    }
    let lines =
        sizes.iter().map(|((section, kind, arch), size)| format!("  {size:>12} bytes  {section} {kind} {arch}"));
    Diagnostic::new(format!(
        "{} takes {} ({} bytes), over `policy.max-wheel-size` of {}",
        wheel.file,
        bytes(wheel.bytes),
        wheel.bytes,
        bytes(limit)
    ))
    .detail(format!("its device code, before the wheel's own compression:\n{}", join(lines, "\n")))
    .help("drop capabilities, set `policy.compression = \"size\"`, or raise the limit")
    .failed()
}

/// What goes into one wheel.
enum Contents<'a> {
    Variant(&'a VariantFolder),
    /// All variants of one system, and of one Python or all.
    Bundle(Vec<&'a VariantFolder>),
}

impl<'a> Contents<'a> {
    /// Of each wheel that the options ask for.
    fn all(folders: &'a [VariantFolder], options: &WheelOptions) -> Vec<Self> {
        let mut all = Vec::new();
        if options.index || !options.bundle {
            all.extend(folders.iter().map(Self::Variant));
        }
        if options.bundle {
            let mut by_tag = BTreeMap::<_, Vec<_>>::new();
            for folder in folders {
                let identity = &folder.variant().identity;
                // A wheel for the limited API serves Pythons that no list names, so it stays apart.
                let python = identity.python.map(|python| (!options.all_pythons).then_some(python));
                by_tag.entry((identity.system, python)).or_default().push(folder);
            }
            all.extend(by_tag.into_values().map(Self::Bundle));
        }
        all
    }

    /// There is at least one.
    fn variants(&self) -> Vec<&'a Variant> {
        match self {
            Self::Variant(folder) => vec![folder.variant()],
            Self::Bundle(folders) => folders.iter().map(|folder| folder.variant()).collect(),
        }
    }

    fn version(&self, distribution: &Distribution) -> String {
        let Self::Variant(folder) = self else { return distribution.version.to_string() };
        let identity = &folder.variant().identity;
        format!("{}+{}", distribution.version, identity.framework().local_version(&identity.backend_tag()))
    }
}

/// The files of one variant's own wheel, by their paths in it.
fn files_of_variant(project: &Project, folder: &VariantFolder) -> BTreeMap<String, Content> {
    let path = |file: &String| match project.kind {
        ProjectKind::Package(_) | ProjectKind::Wrapped(_) => {
            python_layout::path_in_wheel(&project.general.name, folder.variant(), file, None)
        }
        ProjectKind::Hub => format!("{}/{file}", project.general.python_name()),
    };
    let files = folder.files.iter().filter(|(file, _)| *file != VARIANT_MARK);
    files.map(|(file, content)| (path(file), content.clone())).collect()
}

/// A wheel that is yet to be written.
struct Unwritten<'a> {
    version: String,
    /// Its platform tag, but for the processor.
    platform: &'static str,
    /// There is at least one.
    variants: Vec<&'a Variant>,
    /// All but its metadata, by their paths in it.
    files: BTreeMap<String, Content>,
}

impl<'a> Unwritten<'a> {
    /// Adds its metadata.
    fn complete(self, project: &Project, distribution: &Distribution) -> Result<Archive<'a>> {
        let Self { version, platform, variants, files } = self;
        let tags = Tags::of(&variants, platform);
        let info = distribution.info_folder(&version);
        let mut files = Vec::from_iter(files);
        files.extend(distribution.info_files(project, &version, &variants)?);
        let generator = concat!("cukiln ", env!("CARGO_PKG_VERSION"));
        let is_pure = variants[0].identity.system.is_none();
        let about = format!("Wheel-Version: 1.0\nGenerator: {generator}\nRoot-Is-Purelib: {is_pure}\n{}", tags.lines());
        files.push((format!("{info}/WHEEL"), about.into()));
        Ok(Archive { file: format!("{}-{version}-{tags}.whl", distribution.name), info, files, variants })
    }
}

/// All that a wheel's file holds, but for its `RECORD`.
struct Archive<'a> {
    file: String,
    /// Its `.dist-info` folder.
    info: String,
    files: Vec<(String, Content)>,
    variants: Vec<&'a Variant>,
}

impl Archive<'_> {
    /// Stages it for the folder `into`.
    fn write(self, project: &Project, into: &Path) -> Result<Wheel> {
        let Self { file, info, files, variants } = self;
        let path = into.join(&file);
        let staged = staged_path(&path);
        archive::write(&mut fs_err::File::create(&staged)?, &files, &format!("{info}/RECORD"))?;
        let wheel = Wheel {
            file,
            path,
            bytes: fs_err::metadata(&staged)?.len(),
            sha256: Digest::sha256_of_file(&staged)?,
            variants: variants.iter().map(|variant| variant.identity.name.clone()).collect(),
        };
        match project.settings.policy.max_wheel_size {
            Some(limit) if wheel.bytes > limit => Err(too_large(&wheel, limit, &variants)),
            _ => Ok(wheel),
        }
    }
}

/// The wheels that one command is to write.
#[derive(Default)]
struct Release<'a> {
    of_variants: Vec<Archive<'a>>,
    bundles: Vec<Archive<'a>>,
    warnings: Vec<Diagnostic>,
    notes: Vec<String>,
    /// The folders of the files that were made for the bundles.
    scratch: Vec<tempfile::TempDir>,
}

/// Tells of the extras that bundles have for their backends.
fn extras_notes(project: &Project, distribution: &Distribution, all: &[Contents]) -> Result<Vec<String>> {
    let mut notes = Vec::new();
    for contents in all {
        for (extra, needs) in requirements::backend_extras(project, &contents.variants())? {
            let name = &distribution.name;
            notes.push(format!("only some variants need {}; `{name}[{extra}]` installs that", join(needs, ", ")));
        }
    }
    notes.sort();
    notes.dedup();
    Ok(notes)
}

impl<'a> Release<'a> {
    /// Of a project whose wheels cukiln lays out itself.
    fn declared(project: &Project, folders: &'a [VariantFolder], options: &WheelOptions) -> Result<Self> {
        let distribution = Distribution::read(project, options.version.as_deref())?;
        let mut release = Self { warnings: distribution.warnings_for(options.bundle), ..Self::default() };
        for folder in folders {
            release.warnings.extend(distribution.requirements.conflict(folder.variant())?);
        }
        let all = Contents::all(folders, options);
        release.notes = extras_notes(project, &distribution, &all)?;
        release.notes.extend(processor::note(project));
        release.notes.extend(left_out_note(&distribution.ignored));
        for contents in &all {
            let version = contents.version(&distribution);
            let (list, files) = match contents {
                Contents::Variant(folder) => (&mut release.of_variants, files_of_variant(project, folder)),
                Contents::Bundle(folders) => {
                    let (files, notes) = bundle::lay_out(project, folders)?;
                    release.notes.extend(notes);
                    release.scratch.push(files.scratch);
                    (&mut release.bundles, files.contents)
                }
            };
            let wheel = Unwritten { version, platform: PLATFORM, variants: contents.variants(), files };
            list.push(wheel.complete(project, &distribution)?);
        }
        Ok(release)
    }

    /// Of a wrapped project, each of whose variants is a whole wheel already.
    fn wrapped(folders: &'a [VariantFolder], options: &WheelOptions) -> Result<Self> {
        let mut release = Self::default();
        let mut oldest_first: Vec<_> = folders.iter().collect();
        oldest_first.sort_by_key(|folder| folder.variant().identity.python);
        for folder in oldest_first {
            let (wheel, name) =
                (OwnWheel::of_variant(folder, options.version.as_deref())?, &folder.variant().identity.name);
            let file = wheel.file_name()?;
            if release.of_variants.iter().any(|other| other.file == file) {
                release.notes.push(format!("{name} gets no wheel of its own, since `{file}` serves its Python too"));
                continue;
            }
            let (info, files) = wheel.into_files();
            release.of_variants.push(Archive { file, info, files, variants: vec![folder.variant()] });
        }
        Ok(release)
    }
}

/// Refuses options that the project's wheels cannot follow. This need not wait for a build.
pub(crate) fn check_options(project: &Project, options: &WheelOptions) -> Result<()> {
    if options.bundle {
        project.refuse_if_wrapped("`--bundle`", "its package does not know how to choose among several libraries")?;
    }
    if !options.allow_non_release {
        processor::refuse_native(project)?;
    }
    options.version.as_deref().map_or(Ok(()), |given| metadata::public_version(given).map(drop))
}

/// Packs variants of a build folder into `out`. No wheel appears there unless all of them pass.
pub fn pack(
    project: &Project,
    build: &Path,
    variants: &[VariantName],
    out: &Path,
    options: &WheelOptions,
) -> Result<Packed> {
    check_options(project, options)?;
    let folders =
        variants.iter().map(|name| VariantFolder::read(&folder_of_variant(build, name))).collect::<Result<Vec<_>>>()?;
    if folders.is_empty() {
        return Err(Diagnostic::new("there is no variant to pack").help("`cukiln plan` says why").input());
    }
    let mut objections = Objections::default();
    for folder in &folders {
        belonging::check_name(project, &folder.manifest, build)?;
        objections.refusals.extend(refusals(folder, project, options)?);
        objections.add(folder, options.allow_non_release)?;
    }
    Error::unless_empty(ErrorKind::Failed, objections.refusals)?;
    let Release { of_variants, bundles, mut warnings, mut notes, scratch: _scratch } = if project.kind.is_wrapped() {
        Release::wrapped(&folders, options)?
    } else {
        Release::declared(project, &folders, options)?
    };
    warnings.extend(objections.warnings);
    notes.extend(objections.notes);
    project.fail_if_strict(options.strict, &warnings)?;

    let variants_folder = options.variants_folder(out)?;
    project.check_output_folder(out)?;
    project.check_output_folder(&variants_folder)?;
    let targets = of_variants.iter().map(|_| variants_folder.as_path()).chain(bundles.iter().map(|_| out));
    let _staging = Staging::open(targets)?;
    let mut wheels =
        of_variants.into_iter().map(|archive| archive.write(project, &variants_folder)).collect::<Result<Vec<_>>>()?;
    for archive in bundles {
        let unpacked_size = archive.files.iter().map(|(_, content)| content.size()).sum::<std::io::Result<_>>()?;
        let wheel = archive.write(project, out)?;
        let has_own_limit = project.settings.policy.max_wheel_size.is_some();
        let objections = pypi::of_size(&wheel.file, wheel.bytes, unpacked_size, has_own_limit);
        project.fail_if_strict(options.strict, &objections)?;
        warnings.extend(objections);
        wheels.push(wheel);
    }
    let index = options.index.then(|| index::Index::of(&variants_folder, &wheels)).transpose()?;
    for wheel in &wheels {
        fs_err::rename(staged_path(&wheel.path), &wheel.path)?;
    }
    let indexes = index.map(index::Index::write).transpose()?.unwrap_or_default();
    if options.bundle && variants_folder != out {
        notes.extend(index::leftovers_note(out, &variants_folder)?);
    }
    Ok(Packed { wheels, indexes, warnings, notes })
}

/// Packs a local build for pip to install on this machine. With a `.pth` file, the wheel holds only that.
pub(crate) fn pack_for_install(
    project: &Project,
    distribution: &Distribution,
    build: &Path,
    editable: Option<PathFile>,
    out: &Path,
) -> Result<Wheel> {
    let folder = VariantFolder::read(build)?;
    let files = match editable {
        Some(PathFile { name, text }) => BTreeMap::from([(name, text.into())]),
        None => files_of_variant(project, &folder),
    };
    let _staging = Staging::open([out])?;
    let version = distribution.version.to_string();
    let wheel = Unwritten { version, platform: "linux", variants: vec![folder.variant()], files };
    let wheel = wheel.complete(project, distribution)?.write(project, out)?;
    fs_err::rename(staged_path(&wheel.path), &wheel.path)?;
    Ok(wheel)
}
