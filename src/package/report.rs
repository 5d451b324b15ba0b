//! A build's manifest as one self-contained HTML page, or as Markdown.

use std::collections::BTreeMap;

use crate::capability::{Gpu, Verdict};
use crate::error::Result;
use crate::manifest::{Check, Manifest, Subject, Variant, check};
use crate::util::{bytes, count, escape_html, join};

const COLOURS: [&str; 8] = ["#3b6ea5", "#d9822b", "#4f9d69", "#b0489b", "#7a6fd0", "#b8a11f", "#2ba3ad", "#8a8f98"];

/// The verdicts of one variant: a row for each GPU, with a cell for each section.
fn grid(manifest: &Manifest, variant: &Variant) -> Result<Vec<Vec<Check>>> {
    let subject = Subject::Build(Manifest::new(&manifest.name, manifest.sources_hash, vec![variant.clone()]));
    let mut rows =
        Gpu::known().into_iter().map(|gpu| check(&subject, &[gpu], None, &[])).collect::<Result<Vec<_>>>()?;
    // GPUs older than anything that was built for would only lengthen the grid.
    let first = rows.iter().position(|row| row.iter().any(|cell| cell.verdict != Verdict::None)).unwrap_or(rows.len());
    Ok(rows.split_off(first.saturating_sub(1)).into_iter().filter(|row| !row.is_empty()).collect())
}

/// Each section that was skipped and each note, as a line of text after the name of its section.
fn omissions(variant: &Variant) -> Vec<(&str, String)> {
    let mut lines = Vec::new();
    for section in &variant.sections {
        if let Some(reason) = &section.reason {
            lines.push((&*section.name, format!("skipped: {reason}")));
        }
        for note in &section.notes {
            lines.push((&*section.name, note.to_string()));
        }
    }
    lines
}

fn coverage(rows: &[Vec<Check>]) -> String {
    let Some(first) = rows.first() else { return "<p>It has no device code.</p>".to_owned() };
    let heading = |cell: &Check| format!("<th>{}</th>", escape_html(cell.section.as_deref().unwrap_or_default()));
    let head: String = first.iter().map(heading).collect();
    let cell = |cell: &Check| format!("<td class=\"{0}\"><b>{0}</b> {1}</td>", cell.verdict, escape_html(&cell.reason));
    let row = |row: &Vec<Check>| {
        format!("<tr><th>{}</th>{}</tr>\n", escape_html(&row[0].gpu.describe()), join(row.iter().map(cell), ""))
    };
    format!("<table class=\"grid\"><tr><th>GPU</th>{head}</tr>\n{}</table>", join(rows.iter().map(row), ""))
}

/// A bar for each architecture, divided by section.
fn chart(variant: &Variant) -> String {
    let sections: Vec<_> = variant.all_sections().filter(|section| !section.sources.is_empty()).collect();
    let mut sizes = BTreeMap::<_, BTreeMap<usize, u64>>::new();
    for (index, section) in sections.iter().enumerate() {
        for image in section.sources.iter().flat_map(|source| &source.images) {
            let by_section = sizes.entry((image.kind, image.arch)).or_default();
            *by_section.entry(index).or_default() += image.bytes;
        }
    }
    let Some(widest) = sizes.values().map(|parts| parts.values().sum::<u64>().max(1)).max() else {
        return String::new();
    };
    let piece = |(index, size): (&usize, &u64)| {
        let width = *size as f64 * 100.0 / widest as f64;
        let colour = COLOURS[index % COLOURS.len()];
        format!(
            "<i style=\"width:{width:.2}%;background:{colour}\" title=\"{}: {}\"></i>",
            escape_html(&sections[*index].name),
            bytes(*size)
        )
    };
    let bars = sizes.iter().map(|((kind, arch), parts)| {
        format!(
            "<span>{kind} {arch}</span><div>{}</div><span>{}</span>\n",
            join(parts.iter().map(piece), ""),
            bytes(parts.values().sum())
        )
    });
    let legend = sections.iter().enumerate().map(|(index, section)| {
        format!("<i style=\"background:{}\"></i>{}", COLOURS[index % COLOURS.len()], escape_html(&section.name))
    });
    format!(
        "<h3>Size of the device code</h3><p class=\"legend\">{}</p><div class=\"chart\">{}</div>",
        join(legend, " "),
        join(bars, "")
    )
}

fn definitions<'a>(title: &str, rows: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let row = |(name, text): (&str, String)| {
        format!("<tr><th>{}</th><td>{}</td></tr>", escape_html(name), escape_html(&text))
    };
    let rows = join(rows.into_iter().map(row), "\n");
    if rows.is_empty() { rows } else { format!("<h3>{title}</h3><table>{rows}</table>") }
}

/// The HTML page.
pub fn html(manifest: &Manifest) -> Result<String> {
    let mut body = String::new();
    for variant in &manifest.variants {
        let name = &variant.identity.name;
        let drivers = [("driver for SASS", variant.min_driver), ("driver for PTX", variant.min_driver_ptx)]
            .into_iter()
            .filter_map(|(what, driver)| Some((what, format!("{} or newer", driver?))));
        let tools = variant.toolchain.iter().map(|(tool, version)| (&**tool, version.clone()));
        let toolchain = definitions("Toolchain", tools.chain(drivers));
        let coverage = coverage(&grid(manifest, variant)?);
        let omitted = definitions("What was left out, and why", omissions(variant));
        body += &format!(
            "<section id=\"{name}\"><h2>{name}</h2><div><h3>Where it runs</h3>{coverage}</div><div>{}{omitted}{toolchain}</div></section>\n",
            chart(variant)
        );
    }
    let links =
        join(manifest.variants.iter().map(|variant| format!("<a href=\"#{0}\">{0}</a>", variant.identity.name)), " ");
    let name = escape_html(&manifest.name);
    let style = include_str!("report.css");
    let about = format!(
        "{}, read from the libraries. Sources {}.{}",
        count(manifest.variants.len(), "variant"),
        manifest.sources_hash.short(),
        if manifest.release { "" } else { " Not a release." }
    );
    Ok(format!(
        "<!DOCTYPE html>\n<html lang=\"en\"><head><meta charset=\"utf-8\"><meta name=\"viewport\" content=\"width=device-width\">\n\
         <title>What {name} shipped</title><style>\n{style}</style></head>\n<body><h1>What {name} shipped</h1><p>{about}</p><nav>{links}</nav>\n{body}</body></html>\n"
    ))
}

/// Makes text safe in one cell of a Markdown table.
fn escape_markdown(text: &str) -> String {
    let mut escaped = String::new();
    for c in text.replace('\n', " ").chars() {
        if "\\`*_[]<>|&#".contains(c) {
            escaped.push('\\');
        }
        escaped.push(c);
    }
    escaped
}

fn markdown_coverage(rows: &[Vec<Check>]) -> String {
    let Some(first) = rows.first() else { return "It has no device code.\n".to_owned() };
    let sections = first.iter().map(|cell| escape_markdown(cell.section.as_deref().unwrap_or_default()));
    let mut text = format!("| GPU | {} |\n|---|{}\n", join(sections, " | "), "---|".repeat(first.len()));
    for row in rows {
        let verdicts = join(row.iter().map(|cell| cell.verdict), " | ");
        text += &format!("| {} | {verdicts} |\n", row[0].gpu.describe());
    }
    text
}

/// The coverage grids, for release notes or a CI summary.
pub fn markdown(manifest: &Manifest) -> Result<String> {
    let mut text = String::new();
    for variant in &manifest.variants {
        text += &format!("### `{}`\n\n", variant.identity.name);
        text += &markdown_coverage(&grid(manifest, variant)?);
        text += "\n";
        for (section, line) in omissions(variant) {
            text += &format!("- {}: {}\n", escape_markdown(section), escape_markdown(&line));
        }
        text += "\n";
    }
    Ok(text)
}
