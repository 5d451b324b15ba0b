//! `cukiln plan`: what ships where, and why not.

use std::collections::BTreeMap;

use super::terminal::{heading, print, table};
use super::{Context, args};
use crate::capability::Images;
use crate::error::Result;
use crate::event::Event;
use crate::plan::{self, Action, Identity, Plan, SectionOf, Skipped};
use crate::util::join;

/// A variant's name, and what its name does not say.
pub(super) fn title(identity: &Identity) -> String {
    let torch =
        identity.stable_abi.and(identity.torch).map(|torch| format!(" (built with torch {torch})")).unwrap_or_default();
    format!("{}{torch}", heading(&identity.name))
}

/// A row for each section, then one for each of its notes and for each source that has more than the section.
pub(super) fn section_rows<S>(sections: &[SectionOf<S>], source: impl Fn(&S) -> (&str, &Images)) -> Vec<Vec<String>> {
    let mut rows = Vec::new();
    for section in sections {
        let ships = match &section.reason {
            Some(reason) => console::style(format!("skipped: {reason}")).dim().to_string(),
            None if section.sources.is_empty() && section.images.is_empty() => "host code only".to_owned(),
            None if section.images.is_empty() => "no image that all its sources have".to_owned(),
            None => section.images.to_string(),
        };
        rows.push(vec![section.name.clone(), ships]);
        // Sources that share their images are compared once.
        let runs = section.sources.chunk_by(|a, b| std::ptr::eq(source(a).1, source(b).1));
        let extras = runs.filter(|run| *source(&run[0]).1 != section.images).flatten().map(&source);
        let mut lines: Vec<_> =
            extras.map(|(path, images)| format!("{path} also has {}", images.without(&section.images))).collect();
        // Notes that differ only in their capability share a line.
        let mut alike = BTreeMap::<(Action, &str, &Option<String>), Vec<_>>::new();
        for note in &section.notes {
            alike.entry((note.action, &note.reason, &note.source)).or_default().push(note);
        }
        for notes in alike.values() {
            let Some((last, others)) = notes.split_last() else { continue };
            let capabilities: String = others.iter().map(|note| format!("{} ", note.capability)).collect();
            lines.push(format!("{capabilities}{last}"));
        }
        rows.extend(lines.into_iter().map(|line| vec![String::new(), line]));
    }
    rows
}

pub(super) fn skipped_text(skipped: &[Skipped]) -> String {
    let mut by_reason = BTreeMap::<_, Vec<_>>::new();
    for variant in skipped {
        by_reason.entry(&variant.reason).or_default().push(&variant.name);
    }
    let row = |(reason, names)| vec!["Not built:".to_owned(), format!("{}: {reason}", join(names, ", "))];
    let rows: Vec<_> = by_reason.into_iter().map(row).collect();
    table(0, &rows)
}

fn text(plan: &Plan) -> String {
    let variant = |variant: &plan::VariantPlan| {
        let rows = if variant.spec.is_none() {
            vec![vec!["Python only".to_owned()]]
        } else {
            section_rows(&variant.sections, |source| (&*source.path, &*source.images))
        };
        format!("{}\n{}", title(&variant.identity), table(2, &rows))
    };
    let empty = if plan.variants.is_empty() { "There is nothing to build.\n" } else { "" };
    format!("{empty}{}{}", join(plan.variants.iter().map(variant), ""), skipped_text(&plan.skipped))
}

fn dot(plan: &Plan) -> String {
    let quoted = |text: &str| {
        format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;").replace('\n', "\\n"))
    };
    let mut lines = vec!["digraph plan {".to_owned(), "  rankdir=LR;".to_owned(), "  node [shape=box];".to_owned()];
    for (v, variant) in plan.variants.iter().enumerate() {
        lines.push(format!("  v{v} [label={}, style=bold];", quoted(variant.identity.name.as_str())));
        for (s, section) in variant.sections.iter().enumerate() {
            let ships = section.reason.clone().unwrap_or_else(|| section.images.to_string());
            let notes = section.notes.iter().map(ToString::to_string);
            let label = join([section.name.clone(), ships].into_iter().chain(notes), "\n");
            let style = if section.built { "solid" } else { "dashed" };
            lines.push(format!(
                "  v{v}s{s} [label={}, style={style}];\n  v{v} -> v{v}s{s} [style={style}];",
                quoted(&label)
            ));
        }
    }
    lines.join("\n") + "\n}\n"
}

pub(super) fn run(arguments: args::Plan, context: &Context) -> Result<()> {
    let project = arguments.matrix.project()?;
    if let Some(note) = project.set_note() {
        (context.events)(Event::Note(note));
    }
    let plan = plan::plan(&project, &arguments.matrix.request(), &BTreeMap::new())?;
    for note in super::plan_notes::notes(&project, &plan)? {
        (context.events)(Event::Note(note));
    }
    for warning in &plan.warnings {
        (context.events)(Event::Warning(warning.clone()));
    }
    if arguments.dot { print(&dot(&plan)) } else { context.report(&plan, || text(&plan)) }
}
