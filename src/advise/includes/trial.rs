//! Compiles an edited source, and holds the result against the source as it was.
//!
//! That it compiles is not enough. Without a header, an `#ifdef` may take its other branch, `abs` may round, pybind11 may no
//! longer know a tensor, and an inline function may be left without its body. Each of these shows only when the library is used.

use std::sync::Arc;

use super::headers::weight_of;
use super::reading::Reading;
use crate::advise::baseline::Built;
use crate::advise::workbench::{Compile, Edits, Workbench};
use crate::error::Result;
use crate::event::Event;
use crate::fatbin::demangle;
use crate::manifest::{Subject, diff};
use crate::run::NodeContext;

/// A change must leave at most this share of the preprocessed lines, unless it frees the source from Python.
///
/// A few lines can be much of the time: `torch/types.h` has nine tenths of those of `torch/all.h`, and takes half as long.
const MOST_LINES_LEFT: f32 = 0.97;
/// Why a change is refused that leaves more.
pub(super) const NO_GAIN: &str = "what it needs of torch is nearly all that it includes";
/// The namespaces of torch, as mangled names spell them.
const MANGLED_NAMESPACES: [&str; 4] = ["2at", "3c10", "5torch", "6caffe2"];
/// How much of a compiler's message is quoted.
const MOST_QUOTED_CHARACTERS: usize = 200;

/// A compile of the project as it stands.
pub(super) struct Before {
    pub built: Arc<Built>,
    pub reading: Reading,
}

async fn read(context: &NodeContext, compile: &Compile) -> Result<Option<Reading>> {
    let Some(partial) = compile.partial() else {
        let source = &compile.source;
        context.tell(Event::Note(format!("the includes of {source} are not tried, since it is one whole nvcc call")));
        return Ok(None);
    };
    let text = context.cache().bytes(partial.text_with_includes(context).await?)?;
    Ok(Some(Reading::of(&text, compile)))
}

impl Before {
    /// It leaves out the compiles that are one whole nvcc call.
    pub async fn read_all(bench: &Workbench<'_>, baseline: &[Arc<Built>]) -> Result<Vec<Arc<Self>>> {
        let work = |context, compile: Arc<Compile>, built| async move {
            Ok(read(&context, &compile).await?.map(|reading| Arc::new(Self { built, reading })))
        };
        let jobs: Vec<_> = baseline.iter().map(|built| (built.compile.clone(), built.clone())).collect();
        Ok(bench.run(&Edits::new(), &jobs, work).await?.iter().filter_map(|before| (**before).clone()).collect())
    }
}

/// How far a trial goes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Thoroughness {
    /// As far as is needed to find most errors.
    FrontEnd,
    /// To the object, for every architecture.
    Whole,
}

#[derive(Clone)]
pub(super) struct Task {
    pub before: Arc<Before>,
    pub thoroughness: Thoroughness,
    /// Whether the edits are for this source's sake.
    pub must_gain: bool,
}

/// What a whole trial has measured.
#[derive(Clone)]
pub(super) struct Measured {
    pub source: String,
    pub seconds: f32,
    pub lines: usize,
    pub has_python: bool,
}

fn is_lighter(before: &Reading, after: &Reading) -> bool {
    after.lines as f32 <= before.lines as f32 * MOST_LINES_LEFT || before.has_python && !after.has_python
}

/// Why the preprocessed text after an edit is not as good as that before it, if it is not.
fn fault_in_text(before: &Reading, after: &Reading) -> Option<&'static str> {
    if !before.own_code.equals(&after.own_code) {
        Some("with lighter headers, a macro or an `#if` gives it other code")
    } else if !before.needed_overloading.is_subset(&after.overloading) {
        Some("with lighter headers, a function such as `abs` would lose its overloads")
    } else if !after.with_type_casters.is_empty() && !before.with_type_casters.is_subset(&after.with_type_casters) {
        Some("with lighter headers, pybind11 would not know all of torch's types")
    } else {
        None
    }
}

/// Why the object after an edit is not as good as that before it, if it is not.
fn fault_in_object(before: &Built, after: &Built) -> Option<String> {
    let subject = |built: &Built| Subject::Binary { name: String::new(), modules: built.modules.clone() };
    if let Some(difference) = diff(&subject(before), &subject(after), false).first() {
        let place = difference.kernels.keys().next().map(|name| format!(", in `{name}`")).unwrap_or_default();
        return Some(format!("with lighter headers, its device code changes{place}"));
    }
    let is_torchs = |name: &&String| MANGLED_NAMESPACES.iter().any(|namespace| name.contains(namespace));
    let mut new_references = after.references.difference(&before.references).filter(is_torchs);
    let symbol = before.definitions.symmetric_difference(&after.definitions).next().or(new_references.next())?;
    Some(format!("with lighter headers, its object differs in the symbol `{}`", demangle(symbol)))
}

async fn attempt(
    context: &NodeContext,
    compile: Arc<Compile>,
    task: &Task,
) -> Result<Result<Option<Measured>, String>> {
    let (Some(partial), Some(after)) = (compile.partial(), read(context, &compile).await?) else { return Ok(Ok(None)) };
    let before = &task.before;
    // A variant may not obey the heavy `#include` that another does.
    let is_heavy = before.reading.includes.iter().any(|(_, header)| weight_of(header).is_some());
    if task.must_gain && is_heavy && !is_lighter(&before.reading, &after) {
        return Ok(Err(NO_GAIN.to_owned()));
    }
    // This comes first, since a macro that is no longer known also gives other code, and the compiler names it.
    partial.run_front_end(context).await?;
    if let Some(fault) = fault_in_text(&before.reading, &after) {
        return Ok(Err(fault.to_owned()));
    }
    if task.thoroughness == Thoroughness::FrontEnd && partial.is_cuda() {
        return Ok(Ok(None));
    }
    let built = Built::of(context, compile.clone()).await?;
    let (source, seconds) = (compile.source.clone(), built.seconds);
    let measured = Measured { source, seconds, lines: after.lines, has_python: after.has_python };
    Ok(fault_in_object(&before.built, &built).map_or(Ok(Some(measured)), Err))
}

/// The first error among a compiler's messages, without its place.
fn first_error(printed: &str) -> String {
    let message = printed.lines().find_map(|line| line.split_once("error: ")).map(|(_, message)| message);
    message.or(printed.lines().next()).unwrap_or_default().chars().take(MOST_QUOTED_CHARACTERS).collect()
}

/// Tries a compile on the copy as it stands. The inner error says why the edits do not hold for it.
pub(super) async fn run(
    context: NodeContext,
    compile: Arc<Compile>,
    task: Task,
) -> Result<Result<Option<Measured>, String>> {
    match attempt(&context, compile, &task).await {
        Err(error) if error.is_refusal() => {
            Ok(Err(format!("with lighter headers, it does not compile: {}", first_error(&error.compilers_output()))))
        }
        result => result,
    }
}
