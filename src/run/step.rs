//! A step: an action, with what people and the scheduler need to know of it.

use super::{Action, Blob, Input};
use crate::event::Label;

/// What a step is expected to take until it has been measured.
#[derive(Clone, Copy, Debug)]
pub struct Cost {
    pub seconds: f32,
    /// Added to `seconds` for each square of its inputs' megabytes, which is about how a C++ front end slows down.
    pub growth: f32,
    pub memory: u64,
    /// Added to `memory` for each byte of its inputs.
    pub memory_per_byte: u64,
}

impl Cost {
    pub const SMALL: Self = Self { seconds: 0.1, growth: 0.0, memory: 128 << 20, memory_per_byte: 4 };
}

/// What of a step may leave this machine. A step of gcc's travels by its [`Action::shipping`] instead of [`Self::Command`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Portability {
    /// Nothing. Its result is quicker to make than to fetch, or may depend on the machine.
    Nothing,
    /// Its result may be kept in a remote cache, but no command obeys one from there: see [`super::directives`].
    Directives,
    /// Its result may be kept in a remote cache.
    Outputs,
    /// It may also run on a remote worker: its program starts no other, and reads only its tools and inputs.
    Command,
}

/// One action of a build.
#[derive(Clone, Debug)]
pub struct Step {
    pub label: Label,
    /// Completes "… failed for", such as "section `main` of VARIANT, architecture 9.0".
    pub description: String,
    pub cost: Cost,
    pub portability: Portability,
    pub action: Action,
}

impl Step {
    /// Puts a file into its folder.
    pub fn with_input(mut self, name: &str, input: impl Into<Input>) -> Self {
        self.action.inputs.push((name.to_owned(), input.into()));
        self
    }

    pub fn with_cost(self, cost: Cost) -> Self {
        Self { cost, ..self }
    }

    pub fn with_portability(self, portability: Portability) -> Self {
        Self { portability, ..self }
    }

    /// The inputs that other steps gave it so far.
    pub(super) fn input_blobs(&self) -> impl Iterator<Item = Blob> {
        self.action
            .inputs
            .iter()
            .filter_map(|(_, input)| if let Input::Blob(blob) = input { Some(*blob) } else { None })
    }

    fn input_bytes(&self) -> u64 {
        self.input_blobs().map(|blob| blob.size).sum()
    }

    /// What it is expected to take by the size of its inputs alone.
    pub fn guessed_seconds(&self) -> f32 {
        self.cost.seconds + self.cost.growth * (self.input_bytes() as f32 / 1e6).powi(2)
    }

    pub(super) fn guessed_memory(&self) -> u64 {
        self.cost.memory + self.cost.memory_per_byte * self.input_bytes()
    }
}
