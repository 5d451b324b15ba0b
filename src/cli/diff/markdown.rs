//! `diff --markdown`: a comment for a pull request, which has first what a reviewer needs first.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::{image_name, variant_summary, word};
use crate::cli::figures::changed_figures;
use crate::fatbin::Resources;
use crate::manifest::{Change, Difference, LostGpu, Regression, ResourceChange};
use crate::util::{count, join, strings};

/// GitHub refuses a comment of more than 65,536 characters. This leaves room for a workflow's own lines.
const MOST_BYTES: usize = 60_000;
const MOST_ROWS: usize = 30;
/// The name of a template's instance can fill a screen.
const MOST_NAME_CHARS: usize = 160;
/// How many sources or variants a cell names, before it only counts them.
const MOST_NAMES: usize = 2;

/// The heading of each table of kernels, in their order.
const KERNEL_TABLES: [(Regression, &str); 5] = [
    (Regression::StartsToSpill, "Kernels that start to spill"),
    (Regression::SpillsMore, "Kernels that spill more"),
    (Regression::Spills, "Kernels that spill, and are new or have no earlier figure"),
    (Regression::MoreRegisters, "Kernels that take more registers"),
    (Regression::MoreMemory, "Kernels that take more stack or shared memory"),
];

/// A user's text as a code span for a table's cell, in which nothing is markup, a link or a mention.
fn code(text: &str) -> String {
    let mut chars: Vec<_> =
        text.chars().map(|c| if c.is_control() { char::REPLACEMENT_CHARACTER } else { c }).collect();
    if chars.len() > MOST_NAME_CHARS {
        chars.splice(MOST_NAME_CHARS / 2..chars.len() - MOST_NAME_CHARS / 2, ['…']);
    }
    // Renderers disagree on whether a backslash before an escaped bar undoes the escape.
    let text = String::from_iter(chars).replace("\\|", "\\ |").replace('|', "\\|");
    let fence = "`".repeat(text.split(|c| c != '`').map(str::len).max().unwrap_or(0) + 1);
    let padding = if text.is_empty() || text.contains('`') { " " } else { "" };
    format!("{fence}{padding}{text}{padding}{fence}")
}

/// The sources, sections or variants that share a row.
#[derive(Default)]
struct Names<'a>(BTreeSet<&'a str>);

impl<'a> Names<'a> {
    fn add(&mut self, name: Option<&'a String>) {
        self.0.extend(name.map(String::as_str));
    }

    fn cell(&self) -> String {
        let named = join(self.0.iter().take(MOST_NAMES).map(|name| code(name)), ", ");
        match self.0.len().saturating_sub(MOST_NAMES) {
            0 => named,
            more => format!("{named} and {more} more"),
        }
    }
}

struct Table {
    heading: &'static str,
    columns: &'static [&'static str],
    rows: Vec<Vec<String>>,
}

impl Table {
    /// The table without its empty columns, and with as many rows as fit into `most_bytes`.
    fn text(&self, most_bytes: usize) -> String {
        let is_filled = |column: &usize| self.rows.iter().any(|row| !row[*column].is_empty());
        let shown: Vec<_> = (0..self.columns.len()).filter(is_filled).collect();
        let line = |cells: &[String]| format!("| {} |\n", join(shown.iter().map(|column| &cells[*column]), " | "));
        let rule = "|---".repeat(shown.len());
        let mut text = format!("\n#### {}\n\n{}{rule}|\n", self.heading, line(&strings(self.columns)));
        for (index, row) in self.rows.iter().map(|row| line(row)).enumerate() {
            if index == MOST_ROWS || text.len() + row.len() > most_bytes {
                let left_out = count(self.rows.len() - index, "more row");
                return format!("{text}\nThis leaves out {left_out}. `cukiln diff --json` has all.\n");
            }
            text += &row;
        }
        text
    }
}

/// The GPUs on which nothing runs any more come first.
fn gpu_table(lost: &[LostGpu]) -> Table {
    let mut groups = BTreeMap::<_, Names>::new();
    for loss in lost {
        groups.entry((loss.after, &loss.gpu, loss.before, &loss.section)).or_default().add(loss.variant.as_ref());
    }
    let rows = groups.into_iter().map(|((after, gpu, before, section), variants)| {
        let section = section.as_deref().map(code).unwrap_or_default();
        vec![gpu.describe(), format!("{before} → **{after}**"), section, variants.cell()]
    });
    Table { heading: "GPUs that are lost", columns: &["GPU", "verdict", "section", "variant"], rows: rows.collect() }
}

/// How much dearer a kernel has become, in the figure that its regression is about.
fn rise(change: &ResourceChange) -> u64 {
    let figure = |resources: Resources| match change.regression {
        Some(Regression::MoreRegisters) => resources.registers.map_or(0, u64::from),
        Some(Regression::MoreMemory) => {
            resources.stack_bytes.unwrap_or(0).saturating_add(resources.static_shared_bytes.unwrap_or(0))
        }
        _ => resources.spills.map_or(0, |spills| spills.bytes()),
    };
    figure(change.after).saturating_sub(change.before.map_or(0, figure))
}

/// The kernels with one kind of regression, the largest first. A row stands for all images that have its figures.
fn kernel_table(differences: &[Difference], regression: Regression, heading: &'static str) -> Table {
    let mut groups = BTreeMap::<_, (BTreeSet<_>, Names, Names)>::new();
    for difference in differences {
        for (name, change) in difference.resources.iter().filter(|(_, change)| change.regression == Some(regression)) {
            let (archs, sources, variants) = groups.entry((Reverse(rise(change)), name, change)).or_default();
            archs.extend(difference.arch);
            sources.add(difference.source.as_ref());
            variants.add(difference.variant.as_ref());
        }
    }
    let rows = groups.into_iter().map(|((_, name, change), (archs, sources, variants))| {
        let figures = changed_figures(change.before.as_ref(), &change.after, "→");
        [code(name), join(archs, " ")].into_iter().chain(figures).chain([sources.cell(), variants.cell()]).collect()
    });
    let columns = &["kernel", "SASS", "registers", "spills", "stack", "shared", "source", "variant"];
    Table { heading, columns, rows: rows.collect() }
}

/// The variants and images that only one side has, the lost ones first.
fn image_table(differences: &[Difference]) -> Table {
    let mut groups = BTreeMap::<_, (Names, Names)>::new();
    for difference in differences.iter().filter(|difference| difference.change != Change::Changed) {
        let key = (Reverse(difference.change), difference.kind, difference.arch);
        let (sources, variants) = groups.entry((key, image_name(difference))).or_default();
        sources.add(difference.source.as_ref());
        variants.add(difference.variant.as_ref());
    }
    let rows = groups.into_iter().map(|(((Reverse(change), ..), image), (sources, variants))| {
        let what = image.unwrap_or_else(|| "the whole variant".to_owned());
        vec![word(change).to_owned(), what, sources.cell(), variants.cell()]
    });
    let columns = &["change", "image", "source", "variant"];
    Table { heading: "Images that are lost or gained", columns, rows: rows.collect() }
}

/// All else that differs in the images that both sides have, with what is lost first.
fn other_table(differences: &[Difference]) -> Table {
    let mut groups = BTreeMap::<_, (BTreeSet<_>, BTreeSet<_>)>::new();
    for difference in differences {
        let is_listed = |name: &String| difference.resources.get(name).is_some_and(|found| found.regression.is_some());
        for (name, change) in difference.kernels.iter().filter(|(name, _)| !is_listed(name)) {
            let (images, aspects) = groups.entry((*change != Change::Lost, *change, name)).or_default();
            images.extend(image_name(difference));
            aspects.extend(difference.aspects.get(name).into_iter().flatten());
        }
    }
    let rows = groups.into_iter().map(|((_, change, name), (images, aspects))| {
        // A manifest supplies the aspects' names, so they are no more to be trusted than a kernel's.
        let aspects = if aspects.is_empty() { String::new() } else { code(&join(aspects, ", ")) };
        vec![word(change).to_owned(), code(name), join(images, ", "), aspects]
    });
    Table { heading: "Other differences", columns: &["change", "name", "image", "what differs"], rows: rows.collect() }
}

fn summary_table(differences: &[Difference]) -> Table {
    let row = |of_variant: &[Difference]| {
        let variant = of_variant[0].variant.as_deref().map(code).unwrap_or_default();
        vec![variant, variant_summary(of_variant).replace("->", "→")]
    };
    let rows = differences.chunk_by(|a, b| a.variant == b.variant).map(row).collect();
    Table { heading: "Summary", columns: &["variant", "differences"], rows }
}

/// The whole comment. `same` is what it says if nothing differs.
pub(super) fn comment(differences: &[Difference], lost: &[LostGpu], same: &str) -> String {
    let mut text = "### Device code\n".to_owned();
    if differences.is_empty() {
        return format!("{text}\n{same}");
    }
    let of_kernels = KERNEL_TABLES.map(|(regression, heading)| kernel_table(differences, regression, heading));
    let has_regressions = of_kernels.iter().any(|table| !table.rows.is_empty());
    if has_regressions {
        text += "\nSizes are in bytes. Spills are stores/loads, as `ptxas -v` counts them.\n";
    } else if lost.is_empty() {
        text += "\nThe figures that both sides have show no kernel that takes more registers, spills, stack or shared memory.\n";
    }
    let rest = [image_table, other_table, summary_table].map(|table| table(differences));
    let all = [gpu_table(lost)].into_iter().chain(of_kernels).chain(rest);
    let tables: Vec<_> = all.filter(|table| !table.rows.is_empty()).collect();
    // Each table may take an equal share of the room that is left, so that a long one crowds out none of the others.
    for (index, table) in tables.iter().enumerate() {
        text += &table.text(MOST_BYTES.saturating_sub(text.len()) / (tables.len() - index));
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::capability::Kind;

    #[test]
    fn a_name_stays_text_in_its_cell() {
        for (name, cell) in [
            ("k<a, b>(@team *x*)", "`k<a, b>(@team *x*)`"),
            ("operator|", "`operator\\|`"),
            ("a\\|b", "`a\\ \\|b`"),
            ("`a``", "``` `a`` ```"),
            ("a\n# b", "`a\u{fffd}# b`"),
            ("", "`  `"),
        ] {
            assert_eq!(code(name), cell);
        }
        assert_eq!(code(&format!("a{}z", "é".repeat(999))), format!("`a{0}…{0}z`", "é".repeat(79)));
    }

    #[test]
    fn a_comment_on_thousands_of_long_names_fits_and_has_every_table() {
        let after = Resources { spills: None, registers: Some(255), stack_bytes: None, static_shared_bytes: None };
        let difference = |number: usize| {
            let name = format!("{number}{}", "`𝕜|".repeat(200));
            let change = ResourceChange { before: None, after, regression: Some(KERNEL_TABLES[number % 5].0) };
            Difference {
                variant: Some(name.clone()),
                source: Some(name.clone()),
                kind: Some(Kind::Sass),
                arch: "9.0".parse().ok(),
                change: Change::Changed,
                replaces: None,
                bytes: [1, 2],
                kernels: [(format!("lost{name}"), Change::Lost)].into(),
                aspects: BTreeMap::new(),
                resources: [(name, change)].into(),
            }
        };
        let text = comment(&Vec::from_iter((0..2000).map(difference)), &[], "");
        assert!((50_000..65_536).contains(&text.len()), "{}", text.len());
        assert_eq!([text.matches("\n#### ").count(), text.matches("This leaves out").count()], [7, 7]);
    }
}
