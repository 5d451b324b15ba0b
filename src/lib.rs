//! cukiln builds a CUDA kernel project for every torch × CUDA variant, and proves from the binaries what each shipped.
//!
//! Load a [`config::Project`], and give it to [`plan::plan`], [`build::build`] or [`package::pack`]. [`fatbin`] and
//! [`manifest`] read the results, and [`launcher`] runs another build system's nvcc invocations.
//! `examples/build_wheels.rs` shows the way from a project to its wheels, and `docs/architecture.md` the private modules.

#![warn(missing_docs, unnameable_types)]

mod abi;
mod advise;
mod audit;
pub mod capability;
mod cli;
pub mod config;
mod convert;
mod digest;
mod engine;
mod error;
mod event;
mod exec;
pub mod fatbin;
mod framework;
mod frontend;
pub mod launcher;
mod link;
mod listing;
pub mod manifest;
mod nix;
mod nvcc;
pub mod package;
pub mod plan;
mod process;
mod release;
mod run;
mod sources;
mod testing;
mod text_file;
mod toolchain;
mod util;
mod wrap;
mod written;

/// Builds a project.
pub mod build {
    pub use crate::engine::{Options, Reused, Summary, TimedSource, build};
    pub use crate::nvcc::Reuse;
    pub use crate::run::{Count, RemoteOptions, TimedStep, Transferred};
    pub use crate::toolchain::Access;
}

/// What cukiln's own binary and tests need. It is no part of the API, and changes freely.
#[doc(hidden)]
pub mod internals {
    pub use crate::cli::{command, main};
    pub use crate::toolchain::{Need, Package, PackageRequest, Pin, ToolchainStore, Tree};
}

pub use digest::Digest;
pub use error::{Diagnostic, Error, ErrorKind, Result};
pub use event::{Event, Events, Label};
pub use process::Processes;
