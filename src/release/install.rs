//! The wheel that pip installs on this machine, and its metadata.

use std::path::Path;
use std::sync::Arc;

use crate::config::Project;
use crate::engine::{self, Options};
use crate::error::{Diagnostic, Result};
use crate::event::{Event, Events};
use crate::manifest::Variant;
use crate::package::{self, Distribution};
use crate::process::Processes;
use crate::util::write_atomic_with;

/// Writes the `.dist-info` of that wheel into a folder without building, and gives its name.
///
/// If no variant can be chosen, the metadata lacks the torch requirement. The later build reports why.
pub(crate) fn install_metadata(
    project: &Project,
    options: Option<&Options>,
    folder: &Path,
    processes: &Processes,
) -> Result<String> {
    let identity = options.and_then(|options| engine::local_identity(project.clone(), options, processes).ok()?);
    let variant = identity.map(Variant::unbuilt);
    let distribution = Distribution::read(project, None)?;
    let version = distribution.version.to_string();
    for (path, content) in distribution.info_files(project, &version, &Vec::from_iter(&variant))? {
        let mut source = content.open()?;
        write_atomic_with(&folder.join(path), |file| std::io::copy(&mut source, file))?;
    }
    Ok(distribution.info_folder(&version))
}

/// Builds for this machine, writes the wheel into a folder, and gives its file name.
pub(crate) async fn install_wheel(
    project: &Project,
    options: Options,
    folder: &Path,
    processes: &Arc<Processes>,
    events: &Events,
) -> Result<String> {
    // It is read first, since a pin that the build adds would change a version from git.
    let distribution = Distribution::read(project, None)?;
    for warning in &distribution.warnings {
        events(Event::Warning(warning.clone()));
    }
    let out = tempfile::Builder::new().prefix("cukiln-build").tempdir()?;
    let options = Options { out: Some(out.path().to_owned()), ..options };
    let summary = engine::build(project.clone(), &options, processes, events).await?;
    let Some(variant) = summary.manifest.as_ref().and_then(|manifest| manifest.variants.first()) else {
        return Err(Diagnostic::new("the project has no variant for this machine")
            .help("`cukiln plan` says why")
            .input());
    };
    let build = out.path().join(variant.identity.name.as_str());
    Ok(package::pack_for_install(project, &distribution, &build, summary.path_file, folder)?.file)
}
