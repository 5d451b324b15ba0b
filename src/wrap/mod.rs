//! Builds a wrapped project: its own build backend runs once for each variant, in a copy, with cukiln as its nvcc.
//!
//! ```text
//! tools and packages ─► the backend's wheel ─► its libraries, checked and repaired ─► manifest ─► the variant's folder
//! ```

mod backend;
mod build;
mod device_code;
mod libraries;
mod lock;
mod packages;
mod rehearsal;
mod repair;
mod tools;
mod variables;
mod variant;
mod workspace;

pub(crate) use backend::{BUILD_FAILS, Backend, BuildPython, Hook, Recorder, Target};
pub(crate) use build::build;
pub(crate) use device_code::steering;
pub(crate) use lock::lock;
pub(crate) use rehearsal::{Rehearsal, RehearsedVariant};
pub(crate) use tools::Tools;
