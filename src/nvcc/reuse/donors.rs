//! Remembers which passes were compiled in full, and judges by their times and sizes whether comparing pays.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tokio::sync::OwnedMutexGuard;

use super::setting::Setting;
use crate::capability::Capability;
use crate::digest::Digest;
use crate::error::Result;
use crate::nvcc::pipeline::{PREPROCESSED, PTX};
use crate::nvcc::steps::Steps;
use crate::run::{Blob, Key, NodeContext, Output};

/// A family keeps this many of its newest donors.
const MOST_DONORS: usize = 24;
/// What the optimiser is guessed to take for each megabyte of PTX. Only its ratio to the front end's guess counts, and that
/// is set so that it fits layer-norm, whose 17 MB of PTX take nine times as long as its 10 MB of text.
const OPTIMISER_SECONDS_PER_MEGABYTE: f32 = 5.0;
/// Writing the IR takes about this many times as long as the front end alone.
const IR_PER_FRONT_END: f32 = 1.3;
/// About what the padding, the self-test and the further steps add to a comparison.
const OVERHEAD_SECONDS: f32 = 0.3;

/// Another build system's pass is compared unless that is expected to take this much longer than compiling it.
const SECONDS_RISKED_FOR_A_CALLER: f32 = 2.0;

/// A pass that was compiled in full.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Donor {
    pub text: Blob,
    pub setting: Setting,
    pub ptx: Blob,
    /// The servers that the PTX came from.
    pub servers: BTreeSet<Digest>,
    /// What `cicc` took.
    seconds: f32,
    /// See [`Family::variant`].
    variant: Digest,
    /// See [`Family::sources`].
    sources: Digest,
}

/// The passes that have one `cicc` command, as one of them sees the others.
///
/// The command holds the file's path, the architecture and the flags, so only the text and the [`Setting`] tell these
/// passes apart.
pub(super) struct Family<'a> {
    context: &'a NodeContext,
    /// It tells this pass from those of other variants. A caller's are known by their paths and the framework's headers.
    variant: Digest,
    is_callers: bool,
    key: Key,
    /// This pass's own.
    pub text: Blob,
    pub setting: Setting,
    /// A hash of the files that this pass read, but for the framework's. After an edit, no older donor is likely to serve.
    sources: Digest,
    /// What the front end is guessed to take, by the size of the text.
    front_end_seconds: f32,
}

impl<'a> Family<'a> {
    pub fn of(
        context: &'a NodeContext,
        steps: Steps<'a>,
        capability: Capability,
        preprocessed: &Output,
    ) -> Result<Self> {
        let results = &context.runner.results;
        let (compilers, is_callers) = (&steps.unit.compilers, steps.unit.is_callers());
        let setting = Setting::of(steps);
        let toolkit = compilers.cuda.as_ref().map(|cuda| &*cuda.home);

        let (mut own_hashes, mut foreign_hashes) = (Vec::new(), Vec::new());
        for path in results.files_read([&preprocessed.provenance].into_iter(), &compilers.mounts)? {
            // Which headers of an installed toolchain are read depends on the framework's version.
            let hashes = if setting.is_own(&path, toolkit) { &mut own_hashes } else { &mut foreign_hashes };
            hashes.extend(results.hash_source(&compilers.mounts.real(&path))?);
        }
        own_hashes.sort();
        let sources = Digest::of_parts(own_hashes);

        // A caller's module id may change with its folder, so its family goes by the sources instead. Where the id
        // reaches the PTX, it shows in the IR too.
        let module_id = if is_callers { sources.short() } else { setting.module_id.clone() };
        let cicc = steps.cicc_for(capability, &setting.source, &module_id);
        let variant = if is_callers {
            Digest::of(format!("{setting:?}{}", Digest::of_parts(foreign_hashes)))
        } else {
            Digest::of(&compilers.name)
        };
        let text = preprocessed.file(PREPROCESSED)?;
        Ok(Self {
            context,
            variant,
            is_callers,
            key: Key::of_own_work("family").with("cicc", results.key(&cicc.action)?.digest()),
            text,
            setting,
            sources,
            front_end_seconds: cicc.with_input(PREPROCESSED, text).guessed_seconds(),
        })
    }

    /// Waits until no other pass with the same sources is being made a donor, and keeps them waiting until it is dropped.
    pub async fn turn(&self) -> OwnedMutexGuard<()> {
        self.context.runner.exclusive(&self.key.clone().with("the sources", self.sources)).await
    }

    /// The newest donor of any variant and any version of the sources, whose figures are the best guess for the next.
    pub fn last_donor(&self) -> Result<Option<Donor>> {
        Ok(self.context.runner.results.list(&self.key)?.into_iter().next())
    }

    /// The donors that other variants made of the same sources and that the cache still has, newest first.
    pub fn donors(&self) -> Result<Vec<Donor>> {
        let cache = self.context.cache();
        let mut donors = Vec::new();
        for donor in self.context.runner.results.list::<Donor>(&self.key)? {
            let is_candidate = donor.sources == self.sources
                && donor.variant != self.variant
                && self.context.runner.results.trusts(&donor.servers);
            if is_candidate && cache.contains(donor.text)? && cache.contains(donor.ptx)? {
                donors.push(donor);
            }
        }
        Ok(donors)
    }

    /// Enters what `cicc` gave for this pass's text.
    pub fn add_donor(&self, cicc: &Output) -> Result<()> {
        let donor = Donor {
            text: self.text,
            setting: self.setting.clone(),
            ptx: cicc.file(PTX)?,
            servers: cicc.provenance.servers.clone(),
            seconds: cicc.provenance.seconds(),
            variant: self.variant,
            sources: self.sources,
        };
        let is_same = |a: &Donor, b: &Donor| a.text == b.text && a.variant == b.variant;
        self.context.runner.results.add_to_list(&self.key, donor, MOST_DONORS, is_same).map(drop)
    }

    fn ir_seconds_key(&self) -> Key {
        self.key.clone().with("the seconds of the IR", self.sources)
    }

    /// Notes how long it took to write the IR of this pass's text.
    pub fn record_ir(&self, ir: &Output) -> Result<()> {
        let seconds = ir.provenance.seconds();
        self.context.runner.results.add_to_list(&self.ir_seconds_key(), seconds, 1, |_, _| true).map(drop)
    }

    /// Whether comparing is expected to take less than a compile like the donor's. `siblings` share the donor's IR.
    pub fn comparing_pays(&self, donor: &Donor, siblings: usize) -> Result<bool> {
        // A caller's donor serves every later build in another folder, so its IR is soon paid for.
        let (siblings, risked) =
            if self.is_callers { (usize::MAX, SECONDS_RISKED_FOR_A_CALLER) } else { (siblings, 0.0) };
        let seconds = match self.context.runner.results.list::<f32>(&self.ir_seconds_key())?.first() {
            // A pass with these sources has been compared, so a donor's IR is in the cache.
            Some(recorded) => *recorded,
            None => guessed_seconds(donor.seconds, donor.ptx.size, self.front_end_seconds, siblings),
        };
        Ok(seconds + OVERHEAD_SECONDS < donor.seconds + risked)
    }
}

/// What the first comparison costs each of the passes that take part: its own IR, and its share of the donor's.
///
/// The sizes of the text and of the PTX say how the full compile's seconds divide between front end and optimiser.
fn guessed_seconds(full_seconds: f32, ptx_bytes: u64, front_end_guess: f32, siblings: usize) -> f32 {
    let optimiser_guess = OPTIMISER_SECONDS_PER_MEGABYTE * ptx_bytes as f32 / 1e6;
    let ir_seconds = IR_PER_FRONT_END * full_seconds * front_end_guess / (front_end_guess + optimiser_guess);
    ir_seconds + ir_seconds / siblings.max(1) as f32
}

#[cfg(test)]
mod tests {
    use super::guessed_seconds;

    #[test]
    fn comparing_pays_only_where_the_optimiser_is_a_large_part() {
        for (full_seconds, ptx_bytes, front_end_seconds, siblings, pays) in [
            // A small kernel that includes `torch/all.h` is all front end, however many variants there are.
            (45.0, 5_000, 30.0, 8, false),
            (0.5, 1_000, 0.6, 1, false),
            (37.0, 17_000_000, 10.0, 0, true),
            // A faster machine comes to the same answer.
            (9.0, 17_000_000, 10.0, 0, true),
            // Where half is front end, it takes several variants to make up for the donor's IR.
            (100.0, 3_000_000, 15.0, 1, false),
            (100.0, 3_000_000, 15.0, 4, true),
        ] {
            let seconds = guessed_seconds(full_seconds, ptx_bytes, front_end_seconds, siblings);
            assert_eq!(seconds < full_seconds, pays, "{full_seconds} s, {ptx_bytes} bytes, {siblings} siblings");
        }
    }
}
