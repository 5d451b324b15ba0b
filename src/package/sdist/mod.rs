//! A source archive that builds, with the same bytes every time.

mod files;

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use files::Selection;
use flate2::Compression;
use flate2::write::GzEncoder;

use super::wheel::source_date;
use super::{Content, Distribution, card, python_checks};
use crate::config::{PKG_INFO, PYPROJECT, Project, project_path, read_text};
use crate::error::{Diagnostic, Result};
use crate::util::{real_path, write_atomic_with};

/// 1980, the earliest that a wheel made from it can hold.
const DEFAULT_TIME: u64 = 315_532_800;
const BUILD_SYSTEM: &str = "[build-system]\nrequires = [\"cukiln\"]\nbuild-backend = \"cukiln\"\n";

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

/// Writes the archive into `out`. `read` are the project's files that a build reads, which it holds in any case.
pub(crate) fn write(project: &Project, read: BTreeSet<String>, out: &Path) -> Result<SourceArchive> {
    project.check_output_folder(out)?;
    python_checks::check_ignored_imports(project)?;
    let distribution = Distribution::read(project, None)?;
    let generated = project.generated_files();
    let mut needed: BTreeSet<_> = read.into_iter().filter(|path| !generated.contains(path.as_str())).collect();
    needed.extend(Distribution::files(project)?);
    needed.extend(project.contents.included.iter().cloned());
    let variant_set = project.settings.variants.as_ref().and_then(|(name, _)| project_path(name).ok());
    let card = project.python.is_none().then(|| card::FILE.to_owned());
    let optional = [Some("cukiln.lock".to_owned()), card, variant_set].into_iter().flatten();
    needed.extend(optional.filter(|path| project.root.join(path).is_file()));

    let Selection { mut paths, mut warnings, notes } = Selection::of(project, needed)?;
    warnings.extend(distribution.warnings.clone());
    let out_in_project = real_path(out)?.strip_prefix(&project.root).map(Path::to_owned).unwrap_or_default();
    paths.retain(|path| !(path.ends_with(".tar.gz") && Path::new(path).parent() == Some(&out_in_project)));
    let mut files: BTreeMap<_, _> =
        paths.into_iter().map(|path| (path.clone(), Content::File(project.root.join(path)))).collect();

    if !files.contains_key(PYPROJECT) {
        files.insert(PYPROJECT.to_owned(), BUILD_SYSTEM.into());
    } else if !names_cukiln_as_backend(&read_text(&project.root.join(PYPROJECT))?.text) {
        let warning =
            Diagnostic::new(format!("pip will not build the archive with cukiln, since {PYPROJECT} does not say so"));
        warnings.push(warning.help(format!("add these lines:\n{BUILD_SYSTEM}")));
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

fn names_cukiln_as_backend(pyproject: &str) -> bool {
    let top = pyproject.parse::<toml::Table>().unwrap_or_default();
    top.get("build-system").and_then(|table| table.get("build-backend")?.as_str()) == Some("cukiln")
}
