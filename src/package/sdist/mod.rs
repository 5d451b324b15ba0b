//! A source archive that builds, with the same bytes every time.

mod files;

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use files::Selection;
use flate2::Compression;
use flate2::write::GzEncoder;

use super::builder::{Builder, HOOKS, fill_build_system};
use super::wheel::{is_from_index, source_date};
use super::{Content, Distribution, card, python_checks};
use crate::config::{PYPROJECT, Project, project_path};
use crate::error::{Diagnostic, Result};
use crate::listing::{Listing, PKG_INFO, some_of};
use crate::text_file::read_text;
use crate::util::{real_path, write_atomic_with};

/// 1980, the earliest that a wheel made from it can hold.
const DEFAULT_TIME: u64 = 315_532_800;

/// An archive that was written.
pub(crate) struct SourceArchive {
    pub path: PathBuf,
    pub warnings: Vec<Diagnostic>,
    pub notes: Vec<String>,
}

fn write_archive(to: impl std::io::Write, folder: &str, files: &BTreeMap<String, Content>) -> Result<()> {
    let time = source_date()?.map_or(DEFAULT_TIME, |time| time.unix_timestamp().max(0) as u64);
    let mut archive = tar::Builder::new(GzEncoder::new(to, Compression::default()));
    for (path, content) in files {
        let is_program = match content {
            Content::File(path) => fs_err::metadata(path)?.permissions().mode() & 0o100 != 0,
            _ => false,
        };
        let mut header = tar::Header::new_gnu();
        header.set_size(content.size()?);
        header.set_mode(if is_program { 0o755 } else { 0o644 });
        header.set_mtime(time);
        header.set_uid(0);
        header.set_gid(0);
        archive.append_data(&mut header, format!("{folder}/{path}"), content.open()?)?;
    }
    archive.into_inner()?.finish()?;
    Ok(())
}

/// An archive that lacks a file which the build reads would build something else, and an ignored file may be private.
fn check_none_is_ignored(project: &Project, listing: &Listing, read: &BTreeSet<String>) -> Result<()> {
    let in_wheel: BTreeSet<_> = project.contents.files.values().collect();
    let mut ignored = Vec::new();
    for path in read {
        if !in_wheel.contains(path) && listing.is_ignored(path)? {
            ignored.push(path);
        }
    }
    if ignored.is_empty() {
        return Ok(());
    }
    let message = format!("the archive needs files that git ignores, since the build reads them: {}", some_of(ignored));
    let help =
        "name them or their folder in `include` of `[tool.cukiln]` to publish them; move away one that is private";
    Err(Diagnostic::new(message).help(help).input())
}

/// Writes the archive into `out`. `read` are the project's files that a build reads, which it holds in any case.
pub(crate) fn write(
    project: &Project,
    read: BTreeSet<String>,
    builder: Option<&Builder>,
    out: &Path,
) -> Result<SourceArchive> {
    project.check_output_folder(out)?;
    python_checks::check_ignored_imports(project)?;
    let distribution = Distribution::read(project, None)?;
    let generated = project.generated_files();
    let mut needed: BTreeSet<_> = read.into_iter().filter(|path| !generated.contains(path.as_str())).collect();
    let is_present = |path: &String| project.root.join(path).is_file();
    let variant_set = project.settings.variants.as_ref().and_then(|(name, _)| project_path(name).ok());
    needed.extend(variant_set.into_iter().chain([HOOKS.0.to_owned()]).filter(is_present));
    let listing = project.listing();
    check_none_is_ignored(project, &listing, &needed)?;
    needed.extend(Distribution::files(project)?);
    needed.extend(project.contents.included.iter().cloned());
    let card = project.kind.is_hub().then(|| card::FILE.to_owned());
    for optional in card.into_iter().chain(["cukiln.lock".to_owned()]).filter(is_present) {
        if !listing.is_ignored(&optional)? {
            needed.insert(optional);
        }
    }

    let Selection { mut paths, mut warnings, mut notes } = Selection::of(project, &listing, needed)?;
    warnings.extend(distribution.warnings.clone());
    let out_in_project = real_path(out)?.strip_prefix(&project.root).map(Path::to_owned).unwrap_or_default();
    paths.retain(|path| !(path.ends_with(".tar.gz") && Path::new(path).parent() == Some(&out_in_project)));
    let mut files: BTreeMap<_, _> =
        paths.into_iter().map(|path| (path.clone(), Content::File(project.root.join(path)))).collect();

    if files.contains_key(PYPROJECT) {
        warnings.extend(build_system_warning(&read_text(&project.root.join(PYPROJECT))?.text));
        let is_idle = "`--builder` has no effect, since the project's own pyproject.toml says how it is built";
        notes.extend(builder.map(|_| is_idle.to_owned()));
    } else {
        let mut document = toml_edit::DocumentMut::new();
        fill_build_system(document.entry("build-system").or_insert(toml_edit::table()), builder);
        files.insert(PYPROJECT.to_owned(), document.to_string().into());
        if builder.is_none() {
            files.insert(HOOKS.0.to_owned(), HOOKS.1.into());
        }
    }
    let version = distribution.version.to_string();
    // Each wheel requires the torch of its own variant.
    let dynamic = "\nDynamic: Requires-Dist\nDynamic: Provides-Extra\n";
    files.insert(PKG_INFO.to_owned(), distribution.metadata(project, &version, &[])?.replacen('\n', dynamic, 1).into());

    let folder = format!("{}-{version}", distribution.name);
    let path = out.join(format!("{folder}.tar.gz"));
    write_atomic_with(&path, |file| write_archive(file, &folder, &files))?;
    Ok(SourceArchive { path, warnings, notes })
}

/// What is wrong with the way in which a `pyproject.toml` has pip get cukiln.
fn build_system_warning(pyproject: &str) -> Option<Diagnostic> {
    let top = pyproject.parse::<toml::Table>().unwrap_or_default();
    let setting = |key: &str| top.get("build-system")?.get(key);
    let requires = setting("requires").and_then(toml::Value::as_array).into_iter().flatten();
    let message = if requires.filter_map(toml::Value::as_str).any(|text| is_from_index(text, "cukiln")) {
        format!("{PYPROJECT} has pip ask an index for `cukiln`, where anyone could register that name")
    } else if setting("build-backend").and_then(toml::Value::as_str) != Some("cukiln") {
        format!("pip will not build the archive with cukiln, since {PYPROJECT} does not say so")
    } else {
        return None;
    };
    let lines = "[build-system]\nrequires = [\"cukiln @ URL\"]\nbuild-backend = \"cukiln\"";
    Some(
        Diagnostic::new(message)
            .help(format!("write this, with the URL of a wheel of cukiln or of its git repository:\n{lines}")),
    )
}
