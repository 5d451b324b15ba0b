//! `cukiln test`.

use std::path::PathBuf;

use serde_json::json;
use tempfile::TempDir;

use super::terminal::{heading, say, table};
use super::{Context, args};
use crate::config::Project;
use crate::engine::Options;
use crate::error::{Diagnostic, Error, ErrorKind, Result};
use crate::manifest::{Manifest, Variant};
use crate::package::{Built, belonging};
use crate::plan::{Request, Skipped, VariantName};
use crate::testing::{TestCounts, TestOptions, Tester, VariantResult, why_untestable};
use crate::util::{count, join};
use crate::{release, sources};

/// A build folder, and what is to be tested of it.
#[derive(Default)]
struct Candidates {
    folder: PathBuf,
    variants: Vec<Variant>,
    /// The variants that did not build, and in `diagnostics` why.
    failed: Vec<VariantName>,
    diagnostics: Vec<Diagnostic>,
    skipped: Vec<Skipped>,
    /// Keeps the folder, if it is a temporary one.
    scratch: Option<TempDir>,
}

impl Candidates {
    /// The chosen variants of an earlier build, which must be of the project's sources.
    fn read(project: &Project, built: &Built, request: &Request) -> Result<Self> {
        let picked = request.pick(built.variants.clone())?;
        belonging::check_sources(project, sources::searched_sources_hash(project)?, built, &picked)?;
        belonging::check_plan(project, request, built, &picked)?;
        let mut variants = Vec::new();
        for name in &picked {
            variants.extend(Manifest::read(&built.folder_of(name))?.variants);
        }
        Ok(Self { folder: built.folder.clone(), variants, ..Self::default() })
    }

    async fn build(project: &Project, arguments: &args::Test, context: &Context) -> Result<Self> {
        let scratch = release::scratch_folder(project)?;
        let out = scratch.as_ref().map(|folder| folder.path().to_owned());
        let options =
            Options { keep_going: true, out, ..super::build::options(&arguments.matrix, &arguments.work, context)? };
        let summary = release::build(project, &options, &context.processes, &context.events).await?;
        let mut variants = summary.manifest.map(|manifest| manifest.variants).unwrap_or_default();
        variants.retain(|variant| summary.built.contains(&variant.identity.name));
        let diagnostics = summary.error.map(|error| error.diagnostics).unwrap_or_default();
        Ok(Self {
            folder: summary.out,
            variants,
            failed: summary.failed,
            diagnostics,
            skipped: summary.skipped,
            scratch,
        })
    }

    /// Sets aside the variants that this machine cannot test. It is an error if that leaves no row.
    fn skip_untestable(&mut self) -> Result<()> {
        for variant in std::mem::take(&mut self.variants) {
            match why_untestable(&variant) {
                Some(reason) => self.skipped.push(Skipped { name: variant.identity.name.to_string(), reason }),
                None => self.variants.push(variant),
            }
        }
        if self.variants.is_empty() && self.failed.is_empty() {
            let error = Diagnostic::new("there is no variant that this machine can test");
            let help = "choose other variants, or test on a machine of their system";
            return Err(error.detail(skipped_text(&self.skipped)).help(help).input());
        }
        Ok(())
    }
}

fn skipped_text(skipped: &[Skipped]) -> String {
    let row = |skipped: &Skipped| vec!["Not tested:".to_owned(), format!("{}: {}", skipped.name, skipped.reason)];
    table(0, &skipped.iter().map(row).collect::<Vec<_>>())
}

/// Such as "3 passed, 2 need a GPU".
fn tests_text(counts: TestCounts) -> String {
    let need_gpu = if counts.need_gpu == 1 { "needs a GPU" } else { "need a GPU" };
    let kinds = [
        (counts.failed, "failed"),
        (counts.passed, "passed"),
        (counts.need_gpu, need_gpu),
        (counts.skipped, "skipped"),
    ];
    let parts = kinds.iter().filter(|(number, _)| *number > 0).map(|(number, kind)| format!("{number} {kind}"));
    if counts == TestCounts::default() { "no tests".to_owned() } else { join(parts, ", ") }
}

fn row(result: &VariantResult) -> Vec<String> {
    let mut parts = Vec::new();
    if let Some(ops) = &result.ops {
        parts.push(if ops.is_empty() { "no ops".to_owned() } else { count(ops.len(), "op") });
    }
    if let Some(counts) = result.tests.filter(|counts| result.ok || *counts != TestCounts::default()) {
        parts.push(tests_text(counts));
    }
    let is_told_by_counts = result.tests.is_some_and(|counts| counts.failed > 0);
    if !is_told_by_counts {
        parts.extend(result.failure.clone());
    }
    let verdict = if result.ok { "ok" } else { "FAILED" };
    vec![heading(&result.name), verdict.to_owned(), join(parts, ", ")]
}

/// What a row that says `ok` has not proved.
fn caveats(result: &VariantResult) -> Vec<String> {
    let name = &result.name;
    let mut caveats = Vec::new();
    if result.ops.as_ref().is_some_and(Vec::is_empty) {
        caveats.push(format!("{name} registers no op in its namespace"));
    }
    if let Some(ops) = result.unimplemented.as_ref().filter(|ops| !ops.is_empty()) {
        caveats.push(format!("{name} has a `def` and no `impl` for {}", join(ops, ", ")));
    }
    let need_gpu = result.tests.map_or(0, |counts| counts.need_gpu);
    if let Some(reason) = result.no_gpu.as_ref().filter(|_| need_gpu > 0) {
        caveats.push(format!("{name} skipped {} for lack of a GPU: {reason}", count(need_gpu, "test")));
    }
    caveats
}

pub(super) async fn run(arguments: args::Test, context: &Context) -> Result<()> {
    let project = arguments.matrix.project()?;
    let from = arguments.from.as_deref().map(Built::open).transpose()?;
    let mut candidates = match &from {
        Some(built) => Candidates::read(&project, built, &arguments.matrix.request())?,
        None => Candidates::build(&project, &arguments, context).await?,
    };
    candidates.skip_untestable()?;
    let Candidates { folder, variants, failed, mut diagnostics, skipped, scratch: _scratch } = candidates;
    // Whoever passes arguments to pytest wants to see what they do.
    let shows_all_output = !arguments.pytest_arguments.is_empty() && !context.progress.quiet;
    let options = TestOptions {
        build: folder,
        wheels: from.as_ref().map(|built| built.wheels.clone()).unwrap_or_default(),
        offline: arguments.matrix.offline,
        python: arguments.python,
        requirements: arguments.with,
        pytest_arguments: arguments.pytest_arguments,
    };
    let mut results = Vec::new();
    if !variants.is_empty() {
        let tester = Tester::new(project, options, &variants, &context.processes, &context.events).await?;
        let test_all = move || variants.iter().map(|variant| tester.test(variant)).collect();
        results = tokio::task::spawn_blocking(test_all).await?;
    }
    results.extend(failed.into_iter().map(VariantResult::unbuilt));

    context.progress.finish();
    for result in &mut results {
        if let Some(output) = result.output.as_ref().filter(|_| shows_all_output || !result.ok) {
            say(&format!("pytest for {}:\n{output}", result.name));
        }
        diagnostics.append(&mut result.diagnostics);
    }
    let ok = results.iter().all(|result| result.ok);
    context.report(&json!({"ok": ok, "variants": results, "skipped": skipped}), || {
        let rows: Vec<_> = results.iter().map(row).collect();
        table(0, &rows) + &skipped_text(&skipped)
    })?;
    if !context.progress.quiet {
        for caveat in results.iter().flat_map(caveats) {
            say(&format!("note: {caveat}"));
        }
    }
    if ok { Ok(()) } else { Err(Error::new(ErrorKind::Failed, diagnostics)) }
}
