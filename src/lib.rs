//! cukiln builds a CUDA kernel project for every torch × CUDA variant, and proves from the binaries what each shipped.
//!
//! The modules are stages, and each imports only those before it: [`capability`], [`config`], `framework`,
//! [`plan`], [`toolchain`],
//! `run`, `nvcc`, [`fatbin`], [`manifest`], [`package`], `engine`, whose public part is [`build`], and [`cli`].

#![warn(missing_docs, unnameable_types)]

mod audit;
pub mod capability;
pub mod cli;
pub mod config;
mod convert;
mod digest;
mod engine;
mod error;
mod event;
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
pub mod toolchain;
mod util;
mod written;

/// Builds, probes and locks a project.
pub mod build {
    pub use crate::engine::{
        Count, Options, Probe, RemoteOptions, Reuse, Reused, Summary, TimedSource, TimedStep, Transferred, build,
        build_twice, lock, probe,
    };
    pub use crate::nix::{build_with_nix, write_nix};
}

pub use digest::Digest;
pub use error::{Diagnostic, Error, ErrorKind, Result};
pub use event::{Event, Events, Label};
pub use process::Processes;
