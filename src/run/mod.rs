//! Runs a graph of steps through a scheduler and a content-addressed cache. It knows nothing of CUDA.

mod cache;
mod fingerprint;
mod gate;
mod graph;
mod history;
mod limits;
mod reads;
mod runner;
mod sandbox;
mod step;

pub(crate) use cache::Blob;
pub use cache::{Cache, Usage};
pub(crate) use graph::{Graph, Node, Outcome, Turn};
pub use limits::Limits;
pub use runner::Count;
pub(crate) use runner::{Runner, Value};
pub(crate) use step::{Cost, Input, Key, Mount, Mounts, Reads, STDOUT, Step, TOOLS};
