//! Optimises a file's device code once, for all variants in which `cicc` makes the same IR of it.
//!
//! A file that includes torch's or Python's headers has another text for each of their versions, but most often the same
//! device code. The first variant compiles a pass in full, and becomes a [donor](donors::Donor). A later one has `cicc`
//! write the unoptimised IR of both texts, and takes the donor's PTX if the two are the same byte for byte.
//!
//! That comparison alone decides whether PTX is shared. The rest of this module only decides whether to make it.

mod donors;
mod ir;
mod padding;
mod relocation;
mod self_test;
mod setting;

use std::sync::Mutex;

use serde::{Deserialize, Serialize};

use self::donors::{Donor, Family};
use super::pipeline::{PREPROCESSED, PTX};
use super::steps::{IR, Steps};
use crate::capability::Capability;
use crate::error::Result;
use crate::run::{Key, NodeContext, Output, Step};
use crate::util::{env, locked};

/// If this variable is `always`, passes are compared even where that does not pay, so that tiny kernels can test reuse.
const COMPARE: &str = "CUKILN_COMPARE";

/// What became of the optimised code that other variants had made of one file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Reuse {
    /// How many architectures took their PTX from another compile with the same IR.
    pub reused: usize,
    /// How many architectures the file has.
    pub architectures: usize,
    /// Why one was optimised again after all.
    pub recompiled: Option<String>,
}

/// Whether `cicc`'s output for a pass has its PTX from a donor.
pub(super) fn is_reused(output: &Output) -> bool {
    output.files.contains_key(IR)
}

/// One run of `cicc` that is needed.
struct Pass<'a> {
    /// It gives the pass's steps their priority.
    context: &'a NodeContext,
    capability: Capability,
    /// The step that compiles it in full.
    cicc: Step,
    family: Family<'a>,
}

impl Pass<'_> {
    /// Compiles it in full, and offers the result to other variants.
    async fn donate(&self) -> Result<Output> {
        let output = self.context.run(self.cicc.clone()).await?;
        self.family.add_donor(&output)?;
        Ok(output)
    }
}

/// Runs `cicc` for the passes of one file, or gets their PTX from other variants.
pub(super) struct Reuser<'a> {
    steps: Steps<'a>,
    /// How many other variants of this build compile the file with the same toolkit.
    siblings: usize,
    /// Whether the first pass to compare found a donor. The others wait for it, and compare only if it did.
    first_has_matched: tokio::sync::Mutex<Option<bool>>,
    /// Why a pass was optimised again.
    recompiled: Mutex<Option<&'static str>>,
}

impl<'a> Reuser<'a> {
    pub fn new(steps: Steps<'a>, siblings: usize) -> Self {
        Self { steps, siblings, first_has_matched: Default::default(), recompiled: Mutex::default() }
    }

    /// Gives the PTX and the launch stubs of a pass, from what its preprocessor gave.
    pub async fn cicc(&self, context: &NodeContext, capability: Capability, preprocessed: &Output) -> Result<Output> {
        let runner = &context.runner;
        let cicc = self.steps.cicc(capability).with_input(PREPROCESSED, preprocessed.file(PREPROCESSED)?);
        // A file that a flag names is in no key of a family, and may steer the optimiser.
        if cicc.action.reads.is_some() {
            return context.run(cicc).await;
        }
        let reused_key = Key::of_own_work("reused").with("cicc", runner.results.key(&cicc.action)?.digest());
        // Other variants with the same text wait here, and then find this one's result.
        let _same_text = runner.exclusive(&reused_key).await;
        if let Some(output) = context.recall(&reused_key, &cicc.action.mounts, None)? {
            return Ok(output);
        }

        let family = Family::of(context, self.steps, capability, preprocessed)?;
        let pass = Pass { context, capability, cicc, family };
        // Until the file has been compiled once, nothing says whether it is worth waiting for another variant.
        if let Some(last) = pass.family.last_donor()?
            && !self.pays(&pass, &last)?
        {
            return pass.donate().await;
        }
        let donor = {
            let _turn = pass.family.turn().await;
            match pass.family.donors()?.into_iter().next() {
                Some(donor) => donor,
                None => return pass.donate().await,
            }
        };
        if !self.pays(&pass, &donor)? {
            return pass.donate().await;
        }
        if let Some(output) = context.recall_step(&pass.cicc).await? {
            return Ok(output);
        }
        if !self_test::passes(context, self.steps, capability, !pass.family.setting.relocation.is_empty()).await? {
            *locked(&self.recompiled) = Some("`cicc` failed the self-test with this file's flags");
            return pass.donate().await;
        }
        let output = self.reuse_or_donate(&pass, &donor).await?;
        if is_reused(&output) { runner.results.insert(&reused_key, output) } else { Ok(output) }
    }

    /// What came of reuse for the `outputs` of all passes. It is `None` where no pass had a donor worth trying.
    pub fn report(&self, outputs: &[Output]) -> Option<Reuse> {
        let reused = outputs.iter().filter(|output| is_reused(output)).count();
        let recompiled = locked(&self.recompiled).map(String::from);
        (reused > 0 || recompiled.is_some()).then_some(Reuse { reused, architectures: outputs.len(), recompiled })
    }

    fn pays(&self, pass: &Pass<'_>, donor: &Donor) -> Result<bool> {
        Ok(env(COMPARE).as_deref() == Some("always") || pass.family.comparing_pays(donor, self.siblings)?)
    }

    /// Compares a pass with its family's donors, of which `newest` is one, and compiles it in full if none serves.
    async fn reuse_or_donate(&self, pass: &Pass<'_>, newest: &Donor) -> Result<Output> {
        let mut as_first = Some(self.first_has_matched.lock().await);
        let first_has_matched = as_first.as_deref().copied().flatten();
        if first_has_matched.is_some() {
            as_first = None;
        }

        let mut own = None;
        if first_has_matched != Some(false) {
            let ir_of = |text, setting| ir::of_text(pass.context, self.steps, pass.capability, text, setting);
            let own_ir = ir_of(pass.family.text, &pass.family.setting);
            (own, _) = pass.context.both(own_ir, ir_of(newest.text, &newest.setting)).await?;
        }
        // A variant that has just found no donor is being compiled, and this one may have its IR.
        let _turn = pass.family.turn().await;
        let mut reused = None;
        if let Some(own) = own {
            pass.family.record_ir(&own)?;
            reused = self.with_donors_ptx(pass, own).await?;
        }
        if let Some(mut first_has_matched) = as_first {
            *first_has_matched = Some(reused.is_some());
        }
        match reused {
            Some(output) => Ok(output),
            None => {
                *locked(&self.recompiled) = Some("its IR is not that of another variant");
                pass.donate().await
            }
        }
    }

    /// Adds to a pass's `own` [`IR`] and launch stubs the [`PTX`] of a donor with the same IR, if there is one.
    async fn with_donors_ptx(&self, pass: &Pass<'_>, mut own: Output) -> Result<Option<Output>> {
        for donor in pass.family.donors()? {
            if let Some(theirs) =
                ir::of_text(pass.context, self.steps, pass.capability, donor.text, &donor.setting).await?
                && theirs.file(IR)? == own.file(IR)?
            {
                own.files.insert(PTX.to_owned(), donor.ptx);
                own.provenance.servers.extend(donor.servers.union(&theirs.provenance.servers));
                return ir::with_real_folders(pass.context.cache(), own, &pass.family.setting).map(Some);
            }
        }
        Ok(None)
    }
}
