//! What needs attention in a build. One finding stands for all GPUs, sections and variants that it holds for.

use std::collections::{BTreeMap, BTreeSet};

use super::coverage::{Cell, Coverage, Row, requires, section_of, skipped};
use crate::capability::{Device, Gpu, Verdict};
use crate::manifest::{Check, Variant, hollow_kernels};
use crate::plan::{Action, Note};
use crate::util::{count, join};

/// What a report says in place of findings.
pub(super) const ALL_CLEAR: &str = "Nothing needs attention.";
/// How many variants or sections a finding names. More are counted.
pub(super) const MOST_NAMED: usize = 4;

/// What may be the matter, the gravest first.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Matter {
    RequiredGpu,
    /// Holds the whole sentence.
    HollowKernel(String),
    NoRelease,
    /// A section does not run on a GPU that the rest of its variant runs on.
    Gap,
    /// Holds the file.
    NotCompiledHere(String),
    /// Holds the images that a wrapped project's build was asked for and left out.
    LeftOut(String),
    /// It may only call libraries such as cuBLAS.
    NoDeviceCode,
    UnknownVerdict,
    Unguaranteed,
    /// Holds the reason, as the next two do.
    Skipped(String),
    Dropped(String),
    LinkOnly(String),
    OnlyPtx,
}

/// A GPU or a capability that a matter concerns, as it is sorted and as it is named.
type Target = (Device, String);

/// One matter in one variant.
struct Fact<'a> {
    matter: Matter,
    section: Option<&'a str>,
    target: Option<Target>,
}

/// One line of the list.
pub(super) struct Finding<'a> {
    /// Whether code is missing where a user would expect it, or the build must not be published.
    pub is_grave: bool,
    /// A sentence without its full stop. Names stand between backticks.
    pub text: String,
    pub sections: Vec<&'a str>,
    pub variants: Vec<&'a Variant>,
}

impl Matter {
    fn is_grave(&self) -> bool {
        *self <= Self::Gap
    }

    fn text(&self, targets: &BTreeSet<Target>) -> String {
        let targets = join(targets.iter().map(|(_, name)| name), ", ");
        match self {
            Self::RequiredGpu => format!("Cannot run on the required {targets}"),
            Self::HollowKernel(sentence) => format!("The {sentence}"),
            Self::NoDeviceCode => "A CUDA variant has no device code".to_owned(),
            Self::NoRelease => {
                "Not a release: `--gpu`, `--arch`, `--local` or further flags changed the build".to_owned()
            }
            Self::Gap => format!("Cannot run on {targets}, where other code of the variant runs"),
            Self::NotCompiledHere(file) => format!("No compile of this build made the device code of `{file}`"),
            Self::LeftOut(images) => format!("The project's own build left out {images}"),
            Self::UnknownVerdict => format!("It is unknown whether any image runs on {targets}"),
            Self::Unguaranteed => format!("NVIDIA does not promise that the images run on {targets}"),
            Self::Skipped(reason) => format!("Skipped: {reason}"),
            Self::Dropped(reason) => format!("Dropped {targets}: {reason}"),
            Self::LinkOnly(reason) => format!("Built for {targets} only so that the library links: {reason}"),
            Self::OnlyPtx => format!("Only PTX serves {targets}, so the driver compiles it at first use"),
        }
    }
}

fn target_of(gpu: &Gpu) -> Option<Target> {
    Some((gpu.device, gpu.describe()))
}

/// What is the matter with one section on one GPU.
fn matter_of(variant: &Variant, cell: &Cell, check: &Check) -> Option<Matter> {
    let is_required = variant.all_sections().any(|own| own.name == section_of(check) && requires(own, &cell.gpu));
    let runs_in_part = || check.modules.len() > 1 || cell.checks.iter().any(|other| other.verdict > Verdict::Unknown);
    match check.verdict {
        _ if !check.required => None,
        Verdict::None if is_required => Some(Matter::RequiredGpu),
        Verdict::None => runs_in_part().then_some(Matter::Gap),
        Verdict::Unknown => Some(Matter::UnknownVerdict),
        Verdict::Unguaranteed => Some(Matter::Unguaranteed),
        Verdict::Jit => Some(Matter::OnlyPtx),
        Verdict::Native => None,
    }
}

fn facts_of_cell<'a>(variant: &'a Variant, cell: &'a Cell) -> impl Iterator<Item = Fact<'a>> {
    let built = cell.checks.iter().filter_map(|check| Some((matter_of(variant, cell, check)?, section_of(check))));
    let unbuilt = skipped(variant).filter(|(section, _)| requires(section, &cell.gpu));
    let matters = built.chain(unbuilt.map(|(section, _)| (Matter::RequiredGpu, &*section.name)));
    matters.map(|(matter, section)| Fact { matter, section: Some(section), target: target_of(&cell.gpu) })
}

/// The other notes tell of what was asked for, or of what a verdict says better.
fn fact_of_note<'a>(section: &'a str, note: &Note) -> Option<Fact<'a>> {
    let of_source = note.source.as_ref().map(|source| format!(" (only in `{source}`)")).unwrap_or_default();
    let matter = match note.action {
        Action::Dropped => Matter::Dropped(format!("{}{of_source}", note.reason)),
        Action::LinkOnly => Matter::LinkOnly(note.reason.clone()),
        Action::Renamed | Action::Merged | Action::Narrowed | Action::Unchecked => return None,
    };
    Some(Fact { matter, section: Some(section), target: Some((note.capability.device, note.capability.to_string())) })
}

fn facts<'a>(row: &'a Row) -> Vec<Fact<'a>> {
    let variant = row.variant;
    let mut matters: Vec<_> =
        hollow_kernels(variant).into_iter().map(|warning| (Matter::HollowKernel(warning.message), None)).collect();
    if !variant.release {
        matters.push((Matter::NoRelease, None));
    }
    if variant.identity.cuda.is_some() && row.judged().next().is_none() {
        matters.push((Matter::NoDeviceCode, None));
    }
    matters.extend(skipped(variant).map(|(section, why)| (Matter::Skipped(why.to_owned()), Some(&*section.name))));
    if let Some(wrapped) = &variant.wrapped {
        matters.extend(wrapped.not_compiled_here.iter().map(|file| (Matter::NotCompiledHere(file.clone()), None)));
        for section in &variant.sections {
            let left_out = wrapped.asked.without(&section.images);
            matters
                .extend((!left_out.is_empty()).then(|| (Matter::LeftOut(left_out.to_string()), Some(&*section.name))));
        }
    }
    let mut facts: Vec<_> =
        matters.into_iter().map(|(matter, section)| Fact { matter, section, target: None }).collect();
    for section in &variant.sections {
        facts.extend(section.notes.iter().filter_map(|note| fact_of_note(&section.name, note)));
    }
    facts.extend(row.judged().flat_map(|cell| facts_of_cell(variant, cell)));
    facts
}

/// All findings, the gravest first.
pub(super) fn findings<'a>(coverage: &'a Coverage) -> Vec<Finding<'a>> {
    // Each step joins the entries that differ in one thing alone: the variant, then the target, then the section.
    let mut rows_of = BTreeMap::<_, BTreeSet<usize>>::new();
    for (index, row) in coverage.rows.iter().enumerate() {
        for Fact { matter, section, target } in facts(row) {
            rows_of.entry((matter, section, target)).or_default().insert(index);
        }
    }
    let mut targets_of = BTreeMap::<_, BTreeSet<Target>>::new();
    for ((matter, section, target), rows) in rows_of {
        targets_of.entry((matter, section, rows)).or_default().extend(target);
    }
    let mut sections_of = BTreeMap::<_, Vec<&str>>::new();
    for ((matter, section, rows), targets) in targets_of {
        sections_of.entry((matter, targets, rows)).or_default().extend(section);
    }
    let finding = |((matter, targets, rows), sections): ((Matter, _, BTreeSet<usize>), _)| Finding {
        is_grave: matter.is_grave(),
        text: matter.text(&targets),
        sections,
        variants: rows.into_iter().map(|index| coverage.rows[index].variant).collect(),
    };
    sections_of.into_iter().map(finding).collect()
}

impl Finding<'_> {
    /// Its variants in a few words, if they are too many to name. It says so where they are all that have some toolkits.
    pub fn counted_variants(&self, coverage: &Coverage) -> Option<String> {
        let number = self.variants.len();
        let variants = count(number, "variant");
        if number == coverage.rows.len() && number > 2 {
            return Some(format!("all {variants}"));
        }
        let toolkits: BTreeSet<_> = self.variants.iter().map(|variant| variant.identity.cuda).collect();
        let with_toolkits = coverage.rows.iter().filter(|row| toolkits.contains(&row.variant.identity.cuda));
        (number > MOST_NAMED).then(|| match toolkits.iter().copied().collect::<Option<Vec<_>>>() {
            Some(versions) if with_toolkits.count() == number => {
                format!("all {variants} with CUDA {}", join(versions, ", "))
            }
            _ => variants,
        })
    }
}
