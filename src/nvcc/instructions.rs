//! Reads what ptxas says when it refuses an instruction.

use std::collections::BTreeSet;
use std::str::FromStr;

use crate::capability::{Capability, PtxIsa};

/// What ptxas said that some instructions need.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct InstructionRequirement {
    pub instructions: BTreeSet<String>,
    /// The lowest capability that has them all, if ptxas named one.
    pub capability: Option<Capability>,
    /// Likewise, the lowest version of PTX.
    pub isa: Option<PtxIsa>,
}

/// The word that follows some text in a message.
fn word_after<T: FromStr>(message: &str, start: &str) -> Option<T> {
    message.split_once(start)?.1.split(' ').next()?.parse().ok()
}

impl InstructionRequirement {
    /// `None` if the text refuses no instruction.
    pub fn read(printed: &str) -> Option<Self> {
        let mut all = Self::default();
        for message in printed.lines().filter_map(|line| Some(line.split_once("error   : ")?.1)) {
            let capability = word_after(message, "requires .target sm_");
            let isa = word_after(message, "requires PTX ISA .version ");
            if capability.is_some() || isa.is_some() || message.contains("not supported on .target") {
                let name = message.split('\'').nth(1).or(message.split(" requires").next());
                all.instructions.extend(name.map(String::from));
                all.capability = all.capability.max(capability);
                all.isa = all.isa.max(isa);
            }
        }
        (!all.instructions.is_empty()).then_some(all)
    }
}
