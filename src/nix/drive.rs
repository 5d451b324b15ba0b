//! `build --nix`: writes the expression, runs Nix on it, and copies the result to the output folder.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;

use tokio::task::block_in_place;
use which::which;

use super::generate::{Generated, Packages, generate, plan_by_table};
use super::job::ALL;
use super::log::Log;
use super::store::{NixStore, failure};
use crate::config::Project;
use crate::engine::{Options, Summary, write_output};
use crate::error::{Diagnostic, Result};
use crate::event::{Event, Events};
use crate::package::{OutputFolder, VariantFolder};
use crate::plan::VariantName;
use crate::process::Processes;
use crate::run::Count;
use crate::util::{at_path, lock_folder};
use crate::written::work_folder;

/// Runs `nix-build` on an expression, and returns how many derivations it built.
fn nix_build(
    expression: &Path,
    options: &Options,
    arguments: &[String],
    mut log: Log,
    processes: &Processes,
) -> Result<usize> {
    let mut command = Command::new("nix-build");
    command.arg(expression).args(["--attr", ALL]);
    if options.keep_going {
        command.arg("--keep-going");
    }
    if let Some(jobs) = options.jobs {
        command.args(["--max-jobs", &jobs.to_string()]);
    }
    command.args(arguments).args(["--no-out-link", "--log-format", "internal-json"]);
    let mut child = processes.spawn("nix", command.stdout(Stdio::null()).stderr(Stdio::piped()))?;
    if let Some(stderr) = child.stderr.take() {
        for line in BufReader::new(stderr).split(b'\n').map_while(Result::ok) {
            log.read_line(&String::from_utf8_lossy(&line));
        }
    }
    log.finish(child.wait()?.success()).map_err(|text| failure(&text))
}

/// Builds every variant in Nix's sandbox. `arguments` go to `nix-build` as they are.
pub async fn build_with_nix(
    project: Project,
    options: &Options,
    arguments: &[String],
    processes: &Arc<Processes>,
    events: &Events,
) -> Result<Summary> {
    super::generate::check_kind(&project)?;
    if ["nix", "nix-build", "nix-store"].iter().any(|program| which(program).is_err()) {
        return Err(Diagnostic::new("`--nix` needs nix, nix-build and nix-store, which are not on PATH")
            .help("install Nix (Debian's package is `nix-bin`), or build without `--nix`")
            .failed());
    }
    if options.remote.is_used() {
        events(Event::Note("`--nix` uses Nix's own caches and builders, and no remote cache or executor".to_owned()));
    }
    let out = options.out_folder(&project);
    project.check_output_folder(&out)?;
    let mut planned = plan_by_table(project, options, processes, events).await?;
    OutputFolder::check(&out, planned.variant_names())?;
    let Generated { expression, downloads } =
        generate(&planned, options, Packages::Downloaded, processes, events).await?;
    let work = work_folder(&planned.project.root)?.join("nix");
    let _lock = lock_folder(&work)?;
    let written = work.join("expression");
    let paths = expression.write(&written)?;
    // Nix builds the copies in the expression, so later edits do no harm.
    std::mem::take(&mut planned.stamps).check_all()?;
    let store = NixStore::of(arguments, processes);
    store.add(&downloads, &paths, events)?;

    let log = Log::new(planned.project.general.name.clone(), events);
    let outcome = block_in_place(|| nix_build(&written, options, arguments, log, processes));
    let store_path = |name: &VariantName| &paths.attributes[name.as_str()].out;
    let mut missing = BTreeSet::new();
    if outcome.is_err() && options.keep_going {
        missing = store.missing(planned.variant_names().map(|name| store_path(&name)))?;
    }
    let (failed, built): (Vec<_>, Vec<_>) =
        planned.variant_names().partition(|name| missing.contains(store_path(name)));
    let (run, error) = match outcome {
        Err(error) if !options.keep_going || built.is_empty() => return Err(error),
        Err(error) => (0, Some(error)),
        Ok(run) => (run, None),
    };
    let copies = tempfile::tempdir_in(&work).map_err(at_path(&work))?;
    let mut folders = Vec::new();
    for name in &built {
        let copy = copies.path().join(name.as_str());
        store.copy_out(store_path(name), &copy)?;
        folders.push(VariantFolder::read(&copy.join(name.as_str()))?);
    }
    let manifest = write_output(&planned, &out, folders, events)?;

    let mut steps = BTreeMap::new();
    for (kind, run) in processes.started() {
        steps.insert(kind.to_owned(), Count { run, ..Count::default() });
    }
    // Neither the downloads nor `wheels` are asked for.
    let wanted = paths.derivations.len() - downloads.len() - 1;
    steps.insert("derivation".to_owned(), Count { run, cached: wanted.saturating_sub(run), ..Count::default() });
    let skipped = planned.plan.skipped;
    Ok(Summary { steps, built, failed, skipped, out, manifest, error, ..Summary::default() })
}
