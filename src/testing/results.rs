//! What the stages of a test report, and what that makes of a variant.

use std::process::ExitStatus;

use serde::{Deserialize, Serialize};

use crate::error::{Diagnostic, Error, Result};
use crate::plan::VariantName;
use crate::util::join;

/// pytest's exit status when it has collected no test.
const NO_TESTS: i32 = 5;

/// What `probe.py` found.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Import {
    /// The words of the import guard, if it refused this machine. Nothing else is then known.
    pub refusal: Option<String>,
    /// `None` for a tvm-ffi variant.
    pub torch: Option<String>,
    /// Why the tests have no GPU, if they have none.
    pub no_gpu: Option<String>,
    /// The schemas in the variant's namespace, or the names of a tvm-ffi variant's functions.
    pub ops: Vec<String>,
    /// The ops that have an implementation and no schema.
    pub undefined: Vec<String>,
    /// The ops that have a schema and no implementation.
    pub unimplemented: Vec<String>,
}

/// How the tests ended. Each counts once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct TestCounts {
    pub passed: usize,
    /// Errors in fixtures and in collecting count too.
    pub failed: usize,
    /// Those that needed a GPU and had none.
    pub need_gpu: usize,
    /// Those skipped for another reason, and expected failures.
    pub skipped: usize,
}

/// A run of pytest.
pub(super) struct PytestRun {
    pub status: ExitStatus,
    /// `None` if it ended before it could tell.
    pub counts: Option<TestCounts>,
    pub output: String,
}

/// One row of `cukiln test`. What a stage would tell is null if that stage was not reached.
#[derive(Serialize)]
pub(crate) struct VariantResult {
    pub name: VariantName,
    /// Whether nothing failed.
    pub ok: bool,
    /// The torch that it was imported beside; null for a tvm-ffi variant.
    pub torch: Option<String>,
    pub imported: bool,
    /// The schemas of its ops, without the namespace.
    pub ops: Option<Vec<String>>,
    /// Those of them that had no implementation for any device after the import.
    pub unimplemented: Option<Vec<String>>,
    /// Why the tests had no GPU, if they had none.
    pub no_gpu: Option<String>,
    pub tests: Option<TestCounts>,
    /// What failed, in a line.
    pub failure: Option<String>,
    /// What pytest printed.
    pub output: Option<String>,
    /// The failure in full.
    #[serde(skip)]
    pub diagnostics: Vec<Diagnostic>,
}

impl VariantResult {
    pub fn new(name: VariantName) -> Self {
        Self {
            name,
            ok: true,
            torch: None,
            imported: false,
            ops: None,
            unimplemented: None,
            no_gpu: None,
            tests: None,
            failure: None,
            output: None,
            diagnostics: Vec::new(),
        }
    }

    /// The row of a variant that did not build.
    pub fn unbuilt(name: VariantName) -> Self {
        Self { ok: false, failure: Some("it did not build".to_owned()), ..Self::new(name) }
    }

    pub(super) fn fail(&mut self, error: Error) {
        self.ok = false;
        self.failure = error.diagnostics.first().map(|first| crate::util::redact(&first.message));
        self.diagnostics = error.diagnostics;
        for diagnostic in &mut self.diagnostics {
            diagnostic.message = format!("{}: {}", self.name, diagnostic.message);
        }
    }

    /// Fails if an op cannot be called.
    pub(super) fn record_import(&mut self, import: Import) -> Result<()> {
        self.imported = true;
        self.torch = import.torch;
        self.ops = Some(import.ops);
        self.unimplemented = Some(import.unimplemented);
        self.no_gpu = import.no_gpu;
        if import.undefined.is_empty() {
            return Ok(());
        }
        let names = join(import.undefined.iter().map(|name| format!("`{name}`")), ", ");
        let help = "give each `impl` of the binding a `def` of the same name";
        Err(Diagnostic::new(format!("it implements {names} without a schema")).help(help).failed())
    }

    /// Fails if pytest did. A project may have no tests, but arguments that select none are a mistake.
    pub(super) fn record_tests(&mut self, run: PytestRun, has_arguments: bool) -> Result<()> {
        self.tests = run.counts;
        self.output = Some(run.output);
        let message = match (run.counts, run.status.code()) {
            (Some(counts), _) if counts.failed > 0 => "its tests failed".to_owned(),
            (Some(_), Some(0)) => return Ok(()),
            (Some(counts), Some(NO_TESTS)) if has_arguments && counts == TestCounts::default() => {
                "the arguments for pytest select no test".to_owned()
            }
            (Some(_), Some(NO_TESTS)) => return Ok(()),
            _ => format!("pytest did not finish ({})", run.status),
        };
        Err(Diagnostic::new(message).failed())
    }
}
