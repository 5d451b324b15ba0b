//! The report as one HTML page, which has no script and loads nothing.

use super::chart::{Colours, chart};
use super::coverage::{Cell, Coverage, Row, omissions};
use super::findings::{ALL_CLEAR, Finding, MOST_NAMED, findings};
use crate::capability::{Gpu, Verdict};
use crate::error::Result;
use crate::manifest::{Check, Manifest, Variant};
use crate::util::{count, escape_html, join};

/// Further findings are folded away, so that the grid is not pushed out of sight.
const MOST_UNFOLDED: usize = 10;

/// What each verdict means, for the key below the grid.
const MEANINGS: [(Verdict, &str); 5] = [
    (Verdict::Native, "runs its own machine code"),
    (Verdict::Jit, "the driver compiles PTX"),
    (Verdict::Unguaranteed, "may load, with no promise from NVIDIA"),
    (Verdict::Unknown, "cukiln cannot tell"),
    (Verdict::None, "a section has no image that loads"),
];

/// Escapes a sentence, and sets what it has between backticks as code.
fn prose(text: &str) -> String {
    let escaped = escape_html(text);
    if escaped.matches('`').count() % 2 == 1 {
        return escaped;
    }
    let part = |(index, part)| if index % 2 == 1 { format!("<code>{part}</code>") } else { String::from(part) };
    escaped.split('`').enumerate().map(part).collect()
}

fn link(coverage: &Coverage, variant: &Variant) -> String {
    let name = escape_html(variant.identity.name.as_str());
    format!("<a href=\"#{name}\" title=\"{name}\">{}</a>", escape_html(&coverage.short_name(variant)))
}

/// A list in a line of text. With a summary, it shows only when that is clicked.
fn inline_list(items: impl Iterator<Item = String>, summary: Option<String>) -> String {
    let items = join(items, ", ");
    match summary {
        Some(summary) => format!("<details><summary>{summary}</summary> {items}</details>"),
        None => items,
    }
}

fn finding_item(coverage: &Coverage, finding: &Finding) -> String {
    let Finding { is_grave, text, sections, variants } = finding;
    let names = sections.iter().map(|name| format!("<code>{}</code>", escape_html(name)));
    let sections = inline_list(names, (sections.len() > MOST_NAMED).then(|| count(sections.len(), "section")));
    let variants = inline_list(variants.iter().map(|own| link(coverage, own)), finding.counted_variants(coverage));
    let (class, word) = if *is_grave { ("problem", "Problem") } else { ("note", "Note") };
    let place = if sections.is_empty() { variants } else { format!("{sections} in {variants}") };
    format!("<li><b class=\"{class}\">{word}</b><div>{}.</div><div class=\"place\">{place}</div></li>\n", prose(text))
}

fn attention(coverage: &Coverage) -> String {
    let items: Vec<_> = findings(coverage).iter().map(|finding| finding_item(coverage, finding)).collect();
    let list = |items: &[String]| format!("<ul class=\"findings\">\n{}</ul>", items.concat());
    match items.split_at(items.len().min(MOST_UNFOLDED)) {
        ([], _) => format!("<p class=\"clear\">{ALL_CLEAR}</p>"),
        (all, []) => list(all),
        (first, rest) => {
            format!("{}<details><summary>{} more</summary>{}</details>", list(first), rest.len(), list(rest))
        }
    }
}

fn grid_cell(cell: Option<&Cell>) -> String {
    let Some(Cell { verdict, reason, fraction, .. }) = cell else {
        return "<td class=\"absent\">–</td>".to_owned();
    };
    let gap = if *verdict == Verdict::None && fraction.is_some() { " gap" } else { "" };
    let fraction = fraction.map(|(running, all)| format!(" <small>{running}/{all}</small>")).unwrap_or_default();
    format!("<td class=\"{verdict}{gap}\" title=\"{}\">{verdict}{fraction}</td>", escape_html(reason))
}

fn grid_row(coverage: &Coverage, row: &Row) -> String {
    let cells = match row.judged().next() {
        Some(_) => row.cells.iter().map(|cell| grid_cell(cell.as_ref())).collect(),
        None => format!("<td class=\"hostonly\" colspan=\"{}\">no device code</td>", row.cells.len()),
    };
    format!("<tr><th scope=\"row\">{}</th>{cells}</tr>\n", link(coverage, row.variant))
}

fn grid(coverage: &Coverage) -> String {
    if coverage.gpus.is_empty() {
        return "<p>No variant has device code.</p>".to_owned();
    }
    let heading = |gpu: &Gpu| {
        let number = gpu.device.to_string();
        let product = if gpu.name == number { String::new() } else { escape_html(&gpu.name) };
        format!("<th scope=\"col\">{product} <small>{number}</small></th>")
    };
    let head: String = coverage.gpus.iter().map(heading).collect();
    let rows: String = coverage.rows.iter().map(|row| grid_row(coverage, row)).collect();
    let occurs = |verdict: &Verdict| coverage.rows.iter().flat_map(Row::judged).any(|cell| cell.verdict == *verdict);
    let key = MEANINGS.iter().filter(|(verdict, _)| occurs(verdict));
    let key = key.map(|(verdict, meaning)| format!("<span><b class=\"{verdict}\">{verdict}</b> {meaning}</span>"));
    format!(
        "<div class=\"grid\" tabindex=\"0\" role=\"region\" aria-label=\"Variants and GPUs\"><table>\n\
         <thead><tr><th scope=\"col\">Variant</th>{head}</tr></thead>\n<tbody>\n{rows}</tbody></table></div>\n\
         <p class=\"key\">{}</p><p class=\"aside\">{}</p>",
        join(key, " "),
        prose(&coverage.explanation())
    )
}

/// A row for each GPU and a column for each section, with the reason for each verdict.
fn verdicts(row: &Row) -> String {
    if row.judged().next().is_none() {
        return "<p>It has no device code.</p>".to_owned();
    }
    let head: String = row.sections().iter().map(|name| format!("<th>{}</th>", escape_html(name))).collect();
    let verdict = |check: &Check| {
        let excuse = if check.verdict <= Verdict::Unknown && !check.required { " (not required)" } else { "" };
        format!("<td class=\"{0}\"><b>{0}</b> {1}{excuse}</td>", check.verdict, escape_html(&check.reason))
    };
    let line = |cell: &Cell| {
        format!(
            "<tr><th>{}</th>{}</tr>\n",
            escape_html(&cell.gpu.describe()),
            join(cell.checks.iter().map(verdict), "")
        )
    };
    let lines = join(row.judged().map(line), "");
    format!("<div class=\"verdicts\"><table><tr><th>GPU</th>{head}</tr>\n{lines}</table></div>")
}

fn definitions<'a>(title: &str, rows: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let row = |(name, text): (&str, String)| {
        format!("<tr><th>{}</th><td>{}</td></tr>", escape_html(name), escape_html(&text))
    };
    let rows = join(rows.into_iter().map(row), "\n");
    if rows.is_empty() { rows } else { format!("<h3>{title}</h3><table class=\"facts\">{rows}</table>") }
}

fn toolchain(variant: &Variant) -> String {
    let drivers = [("driver for SASS", variant.min_driver), ("driver for PTX", variant.min_driver_ptx)]
        .into_iter()
        .filter_map(|(what, driver)| Some((what, format!("{} or newer", driver?))));
    let tools = variant.toolchain.iter().map(|(tool, version)| (&**tool, version.clone()));
    let backend = variant.wrapped.iter().map(|wrapped| ("build backend", wrapped.backend.clone()));
    definitions("Toolchain", tools.chain(backend).chain(drivers))
}

/// One variant, folded. The target of its links lies inside the fold, which makes a browser open that.
fn details(row: &Row, colours: &Colours, is_open: bool) -> String {
    let variant = row.variant;
    let name = escape_html(variant.identity.name.as_str());
    let driver = variant.min_driver.map(|driver| format!(" <small>driver {driver}+</small>")).unwrap_or_default();
    let omitted = definitions("What was left out, and why", omissions(variant));
    format!(
        "<details class=\"variant\"{}><summary><code>{name}</code>{driver}</summary>\n\
         <section id=\"{name}\"><div><h3>Where it runs</h3>{}</div><div>{}{omitted}{}</div></section></details>\n",
        if is_open { " open" } else { "" },
        verdicts(row),
        chart(variant, colours),
        toolchain(variant)
    )
}

/// The HTML page.
pub fn html(manifest: &Manifest) -> Result<String> {
    let (coverage, colours) = (Coverage::of(manifest)?, Colours::of(manifest));
    let name = escape_html(&manifest.name);
    let system = coverage.system.map(|system| format!(" for {system}")).unwrap_or_default();
    let variants = count(manifest.variants.len(), "variant");
    let about = format!("{variants}{system}, read from the libraries. Sources {}.", manifest.sources_hash.short());
    let details: String = coverage.rows.iter().map(|row| details(row, &colours, coverage.rows.len() == 1)).collect();
    Ok(format!(
        "<!DOCTYPE html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <title>What {name} shipped</title><style>\n{}</style></head>\n\
         <body><h1>What {name} shipped</h1><p class=\"aside\">{about}</p>\n\
         <h2>What needs attention</h2>\n{}\n<h2>Where each variant runs</h2>\n{}\n\
         <h2>Each variant in detail</h2>\n{details}</body></html>\n",
        include_str!("page.css"),
        attention(&coverage),
        grid(&coverage)
    ))
}
