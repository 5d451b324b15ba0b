//! Turns one compile into its steps, with their inputs and outputs.

mod compile;
mod device;
mod floors;
mod pipeline;
mod recipe;
mod slice;
mod tools;
mod unit;

pub use compile::Slicing;
pub(crate) use compile::{Compiler, OBJECT};
pub(crate) use floors::Floor;
pub(crate) use recipe::gencodes;
pub(crate) use tools::Tools;
pub use unit::Mode;
pub(crate) use unit::{REGISTRATION, Unit, first_torch_with_same_standard};

#[cfg(test)]
#[path = "../../tests/data/mutate.rs"]
mod mutate;
