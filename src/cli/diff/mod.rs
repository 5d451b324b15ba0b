//! `cukiln diff`, which needs no project and no CUDA.

mod markdown;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::figures::{FIGURE_NAMES, changed_figures};
use super::terminal::{heading, table};
use super::{Context, args, failure};
use crate::error::Result;
use crate::manifest::{self, Change, Difference, Regression, ResourceChange, Subject};
use crate::util::{bytes, count, join};

/// A longer list of differences opens with a summary.
const MOST_LINES_WITHOUT_SUMMARY: usize = 20;

fn word(change: Change) -> &'static str {
    match change {
        Change::Gained => "gained",
        Change::Lost => "lost",
        Change::Changed => "changed",
    }
}

/// Such as "SASS 9.0". It is `None` where a whole variant differs.
fn image_name(difference: &Difference) -> Option<String> {
    difference.kind.map(|kind| match difference.arch {
        Some(arch) => format!("{kind} {arch}"),
        None => "images of an unknown kind".to_owned(),
    })
}

/// The line under a kernel that gives its figures. A kernel that has kept them all gets none.
fn figures_line(change: &ResourceChange) -> String {
    if change.before == Some(change.after) {
        return String::new();
    }
    let figures = FIGURE_NAMES.iter().zip(changed_figures(change.before.as_ref(), &change.after, "->"));
    let alarm = if change.regression == Some(Regression::StartsToSpill) { "starts to spill: " } else { "" };
    format!("                {alarm}{}\n", join(figures.map(|(name, figure)| format!("{name} {figure}")), ", "))
}

fn difference_text(difference: &Difference, subset: bool) -> String {
    let image = image_name(difference);
    let place = join([&image, &difference.source, &difference.variant].into_iter().flatten(), " of ");
    let mut text = format!(
        "{:<8}{place}: {} -> {}\n",
        word(difference.change),
        bytes(difference.bytes[0]),
        bytes(difference.bytes[1])
    );
    if let Some(old) = difference.replaces {
        let differing = if difference.kernels.is_empty() {
            "no instruction differs".to_owned()
        } else {
            format!("{} differing", count(difference.kernels.len(), "kernel"))
        };
        text += &format!("        against {old}: {differing}\n");
    }
    for (name, change) in &difference.kernels {
        let aspects =
            difference.aspects.get(name).map(|aspects| format!(": {}", aspects.join(", "))).unwrap_or_default();
        text += &match change {
            Change::Gained if subset => format!("        the first lacks {name}\n"),
            _ => format!("        {:<8}{name}{aspects}\n", word(*change)),
        };
        text.extend(difference.resources.get(name).map(figures_line));
    }
    for (name, change) in difference.resources.iter().filter(|(name, _)| !difference.kernels.contains_key(*name)) {
        text += &format!("        spills  {name}\n{}", figures_line(change));
    }
    text
}

/// Such as "2 gained, 1 changed".
fn tally(changes: impl IntoIterator<Item = Change>) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    for change in changes {
        *counts.entry(change).or_default() += 1;
    }
    join(counts.into_iter().map(|(change, number)| format!("{number} {}", word(change))), ", ")
}

/// What the differences of one variant come to. A kernel counts once, in however many images it differs.
fn variant_summary(differences: &[Difference]) -> String {
    let before = bytes(differences.iter().map(|difference| difference.bytes[0]).sum());
    let after = bytes(differences.iter().map(|difference| difference.bytes[1]).sum());
    if let [whole] = differences
        && whole.kind.is_none()
    {
        return format!("{} as a whole: {before} -> {after}", word(whole.change));
    }
    let images = tally(differences.iter().map(|difference| difference.change));
    let mut text = format!("images: {images} ({before} -> {after})");
    let kernels: BTreeSet<_> = differences.iter().flat_map(|difference| &difference.kernels).collect();
    if !kernels.is_empty() {
        text += &format!("; kernels: {}", tally(kernels.into_iter().map(|(_, change)| *change)));
    }
    let figures = differences.iter().flat_map(|difference| &difference.resources);
    let spilling = figures.filter(|(_, change)| change.regression == Some(Regression::StartsToSpill));
    match spilling.map(|(name, _)| name).collect::<BTreeSet<_>>().len() {
        0 => {}
        number => text += &format!("; new spills in {}", count(number, "kernel")),
    }
    text
}

fn differences_text(differences: &[Difference], subset: bool) -> String {
    let list: String = differences.iter().map(|difference| difference_text(difference, subset)).collect();
    if list.lines().count() <= MOST_LINES_WITHOUT_SUMMARY {
        return list;
    }
    let mut summary = format!("{}: {}\n", heading("Summary"), count(differences.len(), "difference"));
    for of_variant in differences.chunk_by(|a, b| a.variant == b.variant) {
        let mut indent = 2;
        if let Some(name) = &of_variant[0].variant {
            summary += &format!("  {name}\n");
            indent = 4;
        }
        summary += &table(indent, &[vec![variant_summary(of_variant)]]);
    }
    format!("{summary}\n{list}")
}

pub(super) fn diff(arguments: args::Diff, context: &Context) -> Result<()> {
    let first = Subject::read(&arguments.a)?;
    let second = Subject::read(&arguments.b)?;
    let differences = manifest::diff(&first, &second, arguments.subset);
    let same = if arguments.subset {
        "All device code of the first is in the second.\n"
    } else {
        "The device code is the same.\n"
    };
    let lost = if differences.is_empty() { Vec::new() } else { manifest::lost_gpus(&first, &second)? };
    let mut value = json!({"equal": differences.is_empty(), "differences": differences, "lost_gpus": lost});
    let comment = arguments.markdown.then(|| markdown::comment(&differences, &lost, same));
    if let Some(comment) = &comment {
        value["markdown"] = json!(comment);
    }
    context.report(&value, || match comment {
        Some(comment) => comment,
        None if differences.is_empty() => same.to_owned(),
        None => differences_text(&differences, arguments.subset),
    })?;
    if differences.is_empty() { Ok(()) } else { Err(failure()) }
}
