//! The files of a finished build, which a user may name by its folder, its manifest, a wheel or a folder of wheels.

use std::collections::btree_map::{BTreeMap, Entry};
use std::path::{Path, PathBuf};

use memmap2::Mmap;
use tempfile::TempDir;

use super::python_layout::path_in_wheel;
use super::variant_folder::{is_variant_folder, unlisted_file};
use super::wheel::bundle;
use crate::error::{Diagnostic, Result};
use crate::listing::VARIANT_MARK;
use crate::manifest::rewritten::Record;
use crate::manifest::{self, Manifest, PackedManifest, WheelFile, is_wheel};
use crate::plan::VariantName;
use crate::util::{map, write_atomic, write_atomic_with};

/// A build whose files are on disk.
pub(crate) struct Built {
    /// As the user named it.
    pub given: PathBuf,
    /// A build folder, or the folder of its one variant.
    pub folder: PathBuf,
    pub variants: Vec<VariantName>,
    /// The wheel that each variant came in, if the user named wheels.
    pub wheels: BTreeMap<VariantName, GivenWheel>,
    /// Keeps the unpacked wheels.
    _temporary: Option<TempDir>,
}

/// A wheel that the user named.
#[derive(Clone)]
pub(crate) struct GivenWheel {
    pub path: PathBuf,
    /// If it is a bundle, its package that holds the variants and chooses among them.
    pub bundle_package: Option<String>,
}

/// Where a variant lies in a build folder, which may be that variant's own.
pub(crate) fn folder_of_variant(build: &Path, variant: &VariantName) -> PathBuf {
    if is_variant_folder(build) { build.to_owned() } else { build.join(variant.as_str()) }
}

/// Unpacks a library through a file, since it may be larger than memory.
fn mapped(wheel: &mut WheelFile, name: &str) -> Result<Mmap> {
    let mut copy = tempfile::NamedTempFile::new()?;
    std::io::copy(&mut wheel.member(name)?, &mut copy)?;
    Ok(map(copy.path())?)
}

/// A wheel that gives its libraries back as they were linked.
struct Unpacker {
    wheel: WheelFile,
    rewritten: Record,
    /// The data libraries that have been unpacked, by their paths in the wheel.
    data_libraries: BTreeMap<String, Mmap>,
}

impl Unpacker {
    fn write(&mut self, name: &str, target: &Path) -> Result<()> {
        let Some(entry) = self.rewritten.get(name) else {
            let mut member = self.wheel.member(name)?;
            return Ok(write_atomic_with(target, |target| std::io::copy(&mut member, target).map(drop))?);
        };
        let data_library: &[u8] = match entry.moved.as_ref().map(|moved| &moved.data_library) {
            Some(path) => match self.data_libraries.entry(path.clone()) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(mapped(&mut self.wheel, path)?),
            },
            None => &[],
        };
        let packed = mapped(&mut self.wheel, name)?;
        write_atomic_with(target, |target| entry.restore(&packed, data_library, target)).map_err(|error| {
            Diagnostic::new(format!("cannot unpack the wheel's `{name}`: {error}")).help("pack it again").input()
        })
    }
}

/// Writes each variant of a wheel into a folder of its name, as it was built.
fn unpack(path: &Path, build: &Path) -> Result<GivenWheel> {
    let mut given = GivenWheel { path: std::path::absolute(path)?, bundle_package: None };
    let mut wheel = WheelFile::open(path)?;
    let (manifests, rewritten) = (wheel.variant_manifests()?, wheel.rewritten()?);
    let mut unpacker = Unpacker { wheel, rewritten, data_libraries: BTreeMap::new() };
    for PackedManifest { folder, manifest } in manifests {
        for variant in &manifest.variants {
            let place = bundle::Place::find(&mut unpacker.wheel, &folder, &variant.identity.name)?;
            given.bundle_package = place.as_ref().map(|place| place.package.clone());
            for file in variant.files.keys().map(String::as_str).chain([manifest::FILE, unlisted_file(variant)]) {
                let target = build.join(variant.identity.name.as_str()).join(file);
                if file == VARIANT_MARK {
                    write_atomic(&target, "")?;
                    continue;
                }
                let name = match &place {
                    Some(place) => place.member(&manifest.name, variant, file),
                    None if variant.wrapped.is_some() && file != manifest::FILE => file.to_owned(),
                    None if variant.wrapped.is_some() => format!("{folder}/{file}"),
                    None if !variant.extensions.is_empty() => path_in_wheel(&manifest.name, variant, file, None),
                    None => format!("{folder}/{file}"),
                };
                unpacker.write(&name, &target)?;
            }
        }
    }
    Ok(given)
}

/// The wheel that a path names, or those in a folder that is no build folder.
fn wheels_at(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(Vec::from_iter(is_wheel(path).then(|| path.to_owned())));
    }
    if path.join(manifest::FILE).exists() {
        return Ok(Vec::new());
    }
    let mut wheels = fs_err::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    wheels.retain(|file| is_wheel(file));
    wheels.sort();
    Ok(wheels)
}

fn variants_in(manifest: Manifest) -> Vec<VariantName> {
    manifest.variants.into_iter().map(|variant| variant.identity.name).collect()
}

/// The manifest of each wheel. No variant may be in two of them.
fn manifests_of_wheels(paths: &[PathBuf]) -> Result<Vec<Manifest>> {
    let manifests = paths.iter().map(|path| Manifest::read(path)).collect::<Result<Vec<_>>>()?;
    let mut holders = BTreeMap::new();
    for (path, manifest) in paths.iter().zip(&manifests) {
        for name in manifest.variants.iter().map(|variant| &variant.identity.name) {
            if let Some(other) = holders.insert(name, path) {
                let message = format!("`{}` and `{}` both hold {name}", other.display(), path.display());
                return Err(Diagnostic::new(message).help("remove the older one, or name one wheel").input());
            }
        }
    }
    Ok(manifests)
}

/// One manifest of all that a user has named, with nothing unpacked. A build folder's files must be those that it lists.
pub(crate) fn manifest_of_build(given: &Path) -> Result<Manifest> {
    let paths = wheels_at(given)?;
    let manifests = manifests_of_wheels(&paths)?;
    let Some(first) = manifests.first() else { return Manifest::read_checked(given) };
    if let Some((other, _)) = paths.iter().zip(&manifests).find(|(_, other)| other.sources_hash != first.sources_hash) {
        let message = format!("`{}` and `{}` were built from different sources", paths[0].display(), other.display());
        return Err(Diagnostic::new(message).help("remove the older one, or name one wheel").input());
    }
    let variants = manifests.iter().flat_map(|manifest| manifest.variants.clone()).collect();
    Ok(Manifest::new(&first.name, first.sources_hash, variants))
}

impl Built {
    /// Wheels are unpacked into a temporary folder. A manifest stands for the folder that holds it.
    pub fn open(given: &Path) -> Result<Self> {
        let wheels = wheels_at(given)?;
        if !wheels.is_empty() {
            return Self::of_wheels(given, &wheels);
        }
        let variants = variants_in(Manifest::read(given)?);
        let mut folder = given.to_owned();
        if !given.is_dir() {
            folder.pop();
            if folder.as_os_str().is_empty() {
                folder.push(".");
            }
        }
        if let Some(absent) = variants.iter().find(|name| !folder_of_variant(&folder, name).is_dir()) {
            let message = format!("`{}` lists {absent}, but its files are not there", given.display());
            return Err(Diagnostic::new(message).help("name the whole build folder, or a wheel").input());
        }
        Ok(Self { given: given.to_owned(), folder, variants, wheels: BTreeMap::new(), _temporary: None })
    }

    fn of_wheels(given: &Path, paths: &[PathBuf]) -> Result<Self> {
        let unpacked = tempfile::Builder::new().prefix("cukiln-wheel").tempdir()?;
        let (mut variants, mut wheels) = (Vec::new(), BTreeMap::new());
        for (path, manifest) in paths.iter().zip(manifests_of_wheels(paths)?) {
            let own = variants_in(manifest);
            let wheel = unpack(path, unpacked.path())?;
            wheels.extend(own.iter().map(|variant| (variant.clone(), wheel.clone())));
            variants.extend(own);
        }
        let folder = unpacked.path().to_owned();
        Ok(Self { given: given.to_owned(), folder, variants, wheels, _temporary: Some(unpacked) })
    }

    /// The folder of one of its variants.
    pub fn folder_of(&self, variant: &VariantName) -> PathBuf {
        folder_of_variant(&self.folder, variant)
    }
}
