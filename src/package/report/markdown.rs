//! The report as GitHub's Markdown, for release notes or a CI summary. It leaves out the sizes and the toolchains.

use super::coverage::{Cell, Coverage, Row, omissions};
use super::findings::{ALL_CLEAR, Finding, findings};
use crate::capability::Gpu;
use crate::error::Result;
use crate::manifest::Manifest;
use crate::util::{escape_html, join};

/// Makes text safe in one cell of a table.
fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for c in text.replace(['\n', '\r'], " ").chars() {
        if "\\`*_[]<>|&#~$".contains(c) {
            escaped.push('\\');
        }
        escaped.push(c);
        // GitHub ignores a backslash before a mention, but not a joiner after its sign.
        if c == '@' {
            escaped.push('\u{2060}');
        }
    }
    escaped
}

/// Escapes a sentence, and keeps as code what it has between backticks.
fn prose(text: &str) -> String {
    if text.matches('`').count() % 2 == 1 || text.contains("``") {
        return escape(text);
    }
    let part =
        |(index, part): (usize, &str)| if index % 2 == 1 { part.replace(['\n', '\r'], " ") } else { escape(part) };
    join(text.split('`').enumerate().map(part), "`")
}

/// A table of cells that are already escaped.
fn table(head: Vec<String>, rows: impl Iterator<Item = Vec<String>>) -> String {
    let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
    let rule = "---|".repeat(head.len());
    format!("{}|{rule}\n{}", line(head), join(rows.map(line), ""))
}

/// The cells of one row of a table.
fn cells(first: &str, others: impl IntoIterator<Item = String>) -> Vec<String> {
    [escape(first)].into_iter().chain(others).collect()
}

fn finding_item(coverage: &Coverage, finding: &Finding) -> String {
    let named = || join(finding.variants.iter().map(|variant| escape(&coverage.short_name(variant))), ", ");
    let variants = finding.counted_variants(coverage).unwrap_or_else(named);
    let sections = join(finding.sections.iter().map(|name| escape(name)), ", ");
    let place = if sections.is_empty() { variants } else { format!("{sections} in {variants}") };
    let word = if finding.is_grave { "**Problem:**" } else { "Note:" };
    format!("- {word} {} ({place}).\n", prose(&finding.text))
}

fn grid(coverage: &Coverage) -> String {
    if coverage.gpus.is_empty() {
        return "No variant has device code.\n".to_owned();
    }
    let cell = |cell: &Option<Cell>| match cell {
        Some(Cell { verdict, fraction: Some((running, all)), .. }) => format!("{verdict} {running}/{all}"),
        Some(Cell { verdict, .. }) => verdict.to_string(),
        None => "–".to_owned(),
    };
    let rows = coverage.rows.iter().map(|row| cells(&coverage.short_name(row.variant), row.cells.iter().map(cell)));
    format!("{}\n{}\n", table(cells("Variant", coverage.gpus.iter().map(Gpu::describe)), rows), coverage.explanation())
}

fn details(row: &Row) -> String {
    let line = |cell: &Cell| cells(&cell.gpu.describe(), cell.checks.iter().map(|check| check.verdict.to_string()));
    let verdicts = match row.judged().next() {
        Some(_) => table(cells("GPU", row.sections().into_iter().map(escape)), row.judged().map(line)),
        None => "It has no device code.\n".to_owned(),
    };
    let omitted =
        omissions(row.variant).into_iter().map(|(name, why)| format!("- {}: {}\n", escape(name), escape(&why)));
    let name = escape_html(row.variant.identity.name.as_str());
    let body = format!("{verdicts}\n{}", join(omitted, ""));
    format!("<details><summary><code>{name}</code></summary>\n\n{}\n\n</details>\n", body.trim_end())
}

/// The findings, the grid and each variant's verdicts.
pub fn markdown(manifest: &Manifest) -> Result<String> {
    let coverage = Coverage::of(manifest)?;
    let items = join(findings(&coverage).iter().map(|finding| finding_item(&coverage, finding)), "");
    let attention = if items.is_empty() { ALL_CLEAR } else { items.trim_end() };
    let details = join(coverage.rows.iter().map(details), "");
    Ok(format!(
        "### What needs attention\n\n{attention}\n\n### Where each variant runs\n\n{}\n{details}",
        grid(&coverage)
    ))
}
