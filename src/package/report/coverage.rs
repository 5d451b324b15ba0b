//! Where each variant runs: the verdicts of its sections for each GPU, and the one verdict that stands for them.

use std::collections::BTreeSet;

use crate::capability::{Device, Gpu, Verdict};
use crate::config::{Section, System};
use crate::error::Result;
use crate::manifest::{Check, Manifest, Source, Subject, Variant, check};
use crate::plan::{Action, SectionOf};
use crate::util::join;

/// The grid of a build.
pub(super) struct Coverage<'a> {
    /// The columns.
    pub gpus: Vec<Gpu>,
    pub rows: Vec<Row<'a>>,
    /// The system of all variants, if they have one and the same.
    pub system: Option<System>,
}

/// One variant in the grid.
pub(super) struct Row<'a> {
    pub variant: &'a Variant,
    /// One for each column. There is none for a GPU that no machine of the variant's system has, or without device code.
    pub cells: Vec<Option<Cell>>,
}

/// How one variant runs on one GPU.
pub(super) struct Cell {
    pub gpu: Gpu,
    /// One for each section that has device code.
    pub checks: Vec<Check>,
    pub verdict: Verdict,
    /// The section that the verdict comes from, and why.
    pub reason: String,
    /// How many sections run there and how many there are, if some run and others do not.
    pub fraction: Option<(usize, usize)>,
}

/// The sections of a variant's own backend that it does not build, each with the reason.
pub(super) fn skipped(variant: &Variant) -> impl Iterator<Item = (&SectionOf<Source>, &str)> {
    let with_reasons = variant.sections.iter().filter_map(|section| Some((section, section.reason.as_deref()?)));
    with_reasons.filter(|(_, reason)| !Section::is_reason_of_backend(reason))
}

/// Whether the manifest says that a section must run on a GPU.
///
/// It has each section's own `require`. Of the policy's, it has only the GPUs that a toolkit could not target.
pub(super) fn requires(section: &SectionOf<Source>, gpu: &Gpu) -> bool {
    let own = section.require.iter().flatten().map(|listed| listed.device);
    let unchecked = section.notes.iter().filter(|note| note.action == Action::Unchecked);
    own.chain(unchecked.map(|note| note.capability.device)).any(|device| device.canonical() == gpu.device.canonical())
}

/// Each section that was skipped and each note, as a line of text after the name of its section.
pub(super) fn omissions(variant: &Variant) -> Vec<(&str, String)> {
    let mut lines = Vec::new();
    for section in &variant.sections {
        lines.extend(section.reason.iter().map(|reason| (&*section.name, format!("skipped: {reason}"))));
        lines.extend(section.notes.iter().map(|note| (&*section.name, note.to_string())));
    }
    lines
}

/// The known GPUs, and any further ones that a section requires or has an image for.
fn all_gpus(manifest: &Manifest) -> Vec<Gpu> {
    let sections = manifest.variants.iter().flat_map(Variant::all_sections);
    let mut devices = BTreeSet::<Device>::new();
    for section in sections {
        devices.extend(section.require.iter().flatten().map(|gpu| gpu.device.canonical()));
        let entries = section.sources.iter().flat_map(|source| source.shipped.entries());
        devices.extend(entries.map(|entry| entry.capability.device.canonical()));
    }
    let mut gpus = Gpu::known();
    devices.retain(|device| gpus.iter().all(|gpu| gpu.device != *device));
    gpus.extend(devices.into_iter().map(|device| Gpu { device, name: device.to_string() }));
    gpus.sort();
    gpus
}

impl Cell {
    fn new(variant: &Variant, gpu: &Gpu, checks: Vec<Check>) -> Option<Self> {
        if gpu.is_arm_only() && variant.identity.system != Some(System::Aarch64) {
            return None;
        }
        // Where every section leaves the GPU out, all of them count, or else nothing would be proved.
        let is_asked_for = checks.iter().any(|check| check.required);
        let worst = checks.iter().filter(|check| check.required || !is_asked_for).min_by_key(|check| check.verdict)?;
        let (verdict, reason) = match skipped(variant).find(|(section, _)| requires(section, gpu)) {
            Some((section, why)) => (Verdict::None, format!("{}: skipped: {why}", section.name)),
            None => (worst.verdict, format!("{}: {}", section_of(worst), worst.reason)),
        };
        let running = checks.iter().filter(|check| check.verdict > Verdict::Unknown).count();
        let all = checks.len() + skipped(variant).count();
        let fraction = (1..all).contains(&running).then_some((running, all));
        Some(Self { gpu: gpu.clone(), checks, verdict, reason, fraction })
    }

    /// Whether any source may run there.
    pub fn has_code(&self) -> bool {
        self.checks.iter().flat_map(|check| check.modules.keys()).any(|verdict| *verdict != Verdict::None)
    }
}

/// The name of the section that a check of a build is about.
pub(super) fn section_of(check: &Check) -> &str {
    check.section.as_deref().unwrap_or_default()
}

impl<'a> Row<'a> {
    fn new(manifest: &Manifest, variant: &'a Variant, gpus: &[Gpu]) -> Result<Self> {
        let subject = Subject::Build(Manifest::new(&manifest.name, manifest.sources_hash, vec![variant.clone()]));
        let cell = |gpu| Ok(Cell::new(variant, gpu, check(&subject, std::slice::from_ref(gpu), None, &[])?));
        Ok(Self { variant, cells: gpus.iter().map(cell).collect::<Result<_>>()? })
    }

    /// The cells that it has, from the oldest GPU on.
    pub fn judged(&self) -> impl Iterator<Item = &Cell> {
        self.cells.iter().flatten()
    }

    /// The names of its sections that have device code, in the order of each cell's checks.
    pub fn sections(&self) -> Vec<&str> {
        self.judged().take(1).flat_map(|cell| &cell.checks).map(section_of).collect()
    }

    /// Whether a column tells anything of it but that the GPU is too old.
    fn needs_column(&self, column: usize) -> bool {
        let is_required = |gpu| self.variant.sections.iter().any(|section| requires(section, gpu));
        self.cells[column].as_ref().is_some_and(|cell| cell.has_code() || is_required(&cell.gpu))
    }
}

impl<'a> Coverage<'a> {
    pub fn of(manifest: &'a Manifest) -> Result<Self> {
        let gpus = all_gpus(manifest);
        let mut rows =
            manifest.variants.iter().map(|variant| Row::new(manifest, variant, &gpus)).collect::<Result<Vec<_>>>()?;
        let mut columns: Vec<_> =
            (0..gpus.len()).filter(|at| rows.iter().any(|row| row.cells[*at].is_some())).collect();
        // Of the GPUs older than anything that was built for, one is enough to show where the coverage ends.
        let first = columns.iter().position(|at| rows.iter().any(|row| row.needs_column(*at)));
        columns.drain(..first.unwrap_or(0).saturating_sub(1));
        for row in &mut rows {
            row.cells = columns.iter().map(|at| row.cells[*at].take()).collect();
        }
        let first_system = manifest.variants.first().and_then(|variant| variant.identity.system);
        let system =
            first_system.filter(|_| manifest.variants.iter().all(|other| other.identity.system == first_system));
        Ok(Self { gpus: columns.iter().map(|at| gpus[*at].clone()).collect(), rows, system })
    }

    /// A variant's name without the parts that tell it from no other.
    pub fn short_name(&self, variant: &Variant) -> String {
        let name = variant.identity.name.as_str();
        let name = self.system.map_or(name.to_owned(), |system| name.replace(&format!("-{system}"), ""));
        join(name.split('-').filter(|part| !["cxx11", "linux"].contains(part)), "-")
    }

    /// How to read the cells, for the text below the grid.
    pub fn explanation(&self) -> String {
        let mut text =
            "A cell is the worst verdict of the variant's sections, without those whose own `require` leaves \
            that GPU out, unless all do."
                .to_owned();
        if self.rows.iter().flat_map(Row::judged).any(|cell| cell.fraction.is_some()) {
            text += " A fraction such as 2/3 says that two of its three sections run there.";
        }
        if self.rows.iter().any(|row| row.cells.iter().any(Option::is_none)) {
            text += " A dash stands where a variant has no device code, or where only Arm machines have the GPU.";
        }
        text
    }
}
