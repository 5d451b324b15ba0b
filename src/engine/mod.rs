//! Drives the stages: plan, toolchains, the variant × section graph, verification and output.
//!
//! Start at `direct`. It makes a `BuildRequest` from the options, a `BuildContext` from that, and has `matrix` build it.

mod choice;
mod compile_report;
mod compiles;
mod context;
mod direct;
mod editor;
mod evidence;
mod expect;
mod generated;
mod hub_requests;
mod library;
mod link;
mod link_libraries;
mod local;
mod lock;
mod lost;
mod machine;
mod matrix;
mod nix;
mod no_effect;
mod options;
mod portable;
mod probe;
mod publish;
mod python_requests;
mod reach;
mod registration;
mod request;
mod requests;
mod settings;
mod size;
mod sources;
mod stamps;
mod stand_in;
mod symbols;
pub(crate) mod testing;
mod toolset;
mod twice;

pub use direct::build;
pub(crate) use local::local_identity;
pub use lock::lock;
pub use nix::{build_with_nix, write_nix};
pub(crate) use nix::{enter_root, run_step};
pub(crate) use options::Install;
pub use options::{Options, Reused, Summary, TimedSource};
pub use probe::{Probe, probe};
pub(crate) use sources::{files_to_archive, searched_sources_hash};
pub use twice::build_twice;

pub use crate::nvcc::Reuse;
pub use crate::run::{Count, RemoteOptions, TimedStep, Transferred};
