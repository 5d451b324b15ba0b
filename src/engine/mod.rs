//! Leads a build through the other stages. It also holds `cukiln lock`, `cukiln probe` and `build --check`.
//!
//! Start at `build`. It makes a `PlannedBuild` from the options and a `BuildContext` from that, and has `graph` build it.

mod build;
pub(crate) mod compile_nodes;
mod compile_report;
mod context;
mod graph;
mod local_variant;
mod lock;
mod machine;
mod options;
mod output;
mod partial;
mod planned;
mod probe;
mod reproducibility;
mod settings;
mod time_traces;
mod variant;

pub use build::build;
pub(crate) use build::failure;
pub(crate) use compile_report::{CompileReport, seconds_in_heavy_headers};
pub(crate) use context::BuildContext;
pub(crate) use local_variant::local_identity;
pub(crate) use lock::lock;
pub(crate) use machine::Machine;
pub(crate) use options::Install;
pub use options::{Options, Reused, Summary, TimedSource};
pub(crate) use output::write_output;
pub(crate) use planned::{ExtraFlags, PlannedBuild};
pub(crate) use probe::{Probe, probe};
pub(crate) use reproducibility::build_twice;
