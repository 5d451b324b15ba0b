//! The output folder. A variant appears in it whole or not at all, and only what cukiln wrote is ever removed.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use serde_json::Value;

use super::variant_folder::{METADATA, VariantFolder, is_variant_folder};
use crate::digest::Digest;
use crate::error::{Diagnostic, Result};
use crate::manifest::{self, Manifest, Variant};
use crate::plan::VariantName;
use crate::util::{at_path, files_below, is_taken, json, lock_folder, map, remove_folder, write_if_changed};

const STAGING: &str = ".cukiln-staging";

/// An output folder, locked against other builds.
pub(crate) struct OutputFolder {
    path: PathBuf,
    staged: Vec<VariantName>,
    written: Vec<Variant>,
    _lock: fs_err::File,
}

/// Swaps two folders in one step where the file system can, and else in three.
fn exchange(first: &Path, second: &Path) -> std::io::Result<()> {
    if renameat_with(CWD, first, CWD, second, RenameFlags::EXCHANGE).is_ok() {
        return Ok(());
    }
    let aside = first.with_added_extension("old");
    fs_err::rename(second, &aside)?;
    fs_err::rename(first, second)?;
    fs_err::rename(aside, first)
}

/// Whether something that cukiln did not write stands in a variant's place.
fn is_foreign_folder(folder: &Path) -> bool {
    let ours = is_variant_folder(folder)
        || Manifest::read(folder).is_ok()
        || fs_err::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none());
    folder.is_symlink() || folder.exists() && !ours
}

/// Whether `other` has each key that `value` has, at any depth.
fn has_keys_of(other: &Value, value: &Value) -> bool {
    match value {
        Value::Object(fields) => {
            fields.iter().all(|(key, field)| other.get(key).is_some_and(|own| has_keys_of(own, field)))
        }
        Value::Array(items) => items.iter().enumerate().all(|(index, item)| has_keys_of(&other[index], item)),
        _ => true,
    }
}

/// Whether a file is empty, or a manifest that holds nothing but what cukiln writes into one.
fn is_own_manifest(path: &Path) -> Result<bool> {
    if !path.symlink_metadata()?.is_file() {
        return Ok(false);
    }
    let bytes = map(path)?;
    let Ok(manifest) = serde_json::from_slice::<Manifest>(&bytes) else { return Ok(bytes.is_empty()) };
    Ok(json(&manifest)?.as_bytes() == &bytes[..]
        || has_keys_of(&serde_json::to_value(manifest)?, &serde_json::from_slice(&bytes)?))
}

/// The top manifest of an output folder, if replacing it would lose what someone else wrote.
fn foreign_manifest(output: &Path) -> Option<PathBuf> {
    Some(output.join(manifest::FILE)).filter(|top| is_taken(top) && !is_own_manifest(top).unwrap_or(false))
}

fn not_ours(path: &Path) -> crate::Error {
    Diagnostic::new(format!("`{}` exists, and cukiln did not write it", path.display()))
        .help("move it away, or choose another `--out`")
        .input()
}

impl OutputFolder {
    /// Refuses to replace what cukiln did not write.
    pub fn check(path: &Path, variants: impl IntoIterator<Item = VariantName>) -> Result<()> {
        let mut places = variants.into_iter().map(|name| path.join(name.as_str()));
        match places.find(|place| is_foreign_folder(place)).or_else(|| foreign_manifest(path)) {
            Some(found) => Err(not_ours(&found)),
            None => Ok(()),
        }
    }

    /// Waits for the lock, and clears what an interrupted build had staged.
    pub fn open(path: &Path) -> Result<Self> {
        let lock = lock_folder(path)?;
        Self::check(path, [])?;
        remove_folder(&path.join(STAGING))?;
        Ok(Self { path: path.to_owned(), staged: Vec::new(), written: Vec::new(), _lock: lock })
    }

    /// Writes a variant beside its place, unless its place already holds the same. Returns the user's files that it kept.
    pub fn stage(&mut self, mut folder: VariantFolder) -> Result<Vec<String>> {
        let name = folder.variant().identity.name.clone();
        let place = self.path.join(name.as_str());
        if is_foreign_folder(&place) {
            return Err(not_ours(&place));
        }
        let stage = self.path.join(STAGING).join(name.as_str());
        let mut kept = Vec::new();
        let is_unchanged: Vec<_> =
            folder.files.iter().map(|(path, content)| content.is_at(&place.join(path))).collect();
        if is_unchanged.contains(&false) {
            for ((path, content), is_unchanged) in folder.files.iter().zip(is_unchanged) {
                let file = stage.join(path);
                fs_err::create_dir_all(file.parent().unwrap_or(&stage))?;
                // A file system without hard links gets a copy.
                if is_unchanged && fs_err::hard_link(place.join(path), &file).is_ok() {
                    continue;
                }
                std::io::copy(&mut content.open()?, &mut fs_err::File::create(&file)?)?;
                let mode = if path.ends_with(".so") { 0o755 } else { 0o644 };
                fs_err::set_permissions(&file, PermissionsExt::from_mode(mode))?;
            }
            let old = Manifest::read(&place).ok();
            let was_ours = |path: &str| match &old {
                Some(old) => old.variants.iter().any(|variant| variant.files.contains_key(path)),
                None => path.ends_with(".abi3.so"),
            };
            kept = if place.is_dir() { files_below(&place)? } else { Vec::new() };
            kept.retain(|path| !folder.files.contains_key(path) && path != METADATA && !was_ours(path));
            for path in &kept {
                fs_err::create_dir_all(stage.join(path).parent().unwrap_or(&stage))?;
                fs_err::copy(place.join(path), stage.join(path))?;
            }
            self.staged.push(name);
        }
        self.written.append(&mut folder.manifest.variants);
        Ok(kept)
    }

    /// Removes the variants that are no releases, unless a new one takes their place or the user has touched them.
    /// Returns their names.
    pub fn remove_non_releases(&self) -> Result<Vec<VariantName>> {
        let mut removed = Vec::new();
        for (name, path) in self.other_variants()? {
            let is_release = Manifest::read(&path).is_ok_and(|manifest| manifest.release);
            if is_release || path.is_symlink() {
                continue;
            }
            let Ok(folder) = VariantFolder::read(&path) else { continue };
            if files_below(&path)?.iter().all(|file| folder.files.contains_key(file)) {
                remove_folder(&path)?;
                removed.push(name);
            }
        }
        Ok(removed)
    }

    /// The variants' folders that this build does not write, in the order of their names.
    fn other_variants(&self) -> Result<BTreeMap<VariantName, PathBuf>> {
        let mut others = BTreeMap::new();
        for entry in fs_err::read_dir(&self.path)? {
            let entry = entry?;
            let name = entry.file_name().to_str().and_then(|name| name.parse::<VariantName>().ok());
            let is_written = |name: &VariantName| self.written.iter().any(|variant| variant.identity.name == *name);
            if let Some(name) = name.filter(|name| !is_written(name) && is_variant_folder(&entry.path())) {
                others.insert(name, entry.path());
            }
        }
        Ok(others)
    }

    /// Moves the staged variants into place and writes the top manifest. Also returns the variants of other sources.
    pub fn commit(mut self, name: &str, sources_hash: Digest) -> Result<(Manifest, Vec<VariantName>)> {
        for variant in &self.staged {
            let stage = self.path.join(STAGING).join(variant.as_str());
            let place = self.path.join(variant.as_str());
            if place.exists() {
                exchange(&stage, &place).map_err(at_path(&place))?
            } else {
                fs_err::rename(stage, place)?
            }
        }
        let others = self.other_variants()?;
        let mut variants = std::mem::take(&mut self.written);
        let mut older = Vec::new();
        for (found, path) in others {
            match VariantFolder::read(&path) {
                Ok(folder)
                    if folder.manifest.sources_hash == sources_hash && folder.variant().identity.name == found =>
                {
                    variants.extend(folder.manifest.variants)
                }
                _ => older.push(found),
            }
        }
        let manifest = Manifest::new(name, sources_hash, variants);
        write_if_changed(&self.path.join(manifest::FILE), json(&manifest)?)?;
        Ok((manifest, older))
    }
}

impl Drop for OutputFolder {
    fn drop(&mut self) {
        let _ = remove_folder(&self.path.join(STAGING));
    }
}
