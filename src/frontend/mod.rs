//! Turns a project into invocations of nvcc and gcc. All of cukiln's default flags are chosen here.
//!
//! `variant_sources` asks `hub` or `package`, by the kind of project, for the [`CompileSettings`] of each source. With a
//! variant's [`Toolset`], `invocation` makes a command line of those, and `source` a [`ProjectSource`] that can be compiled.

mod advice;
mod clang;
pub(crate) mod compile_commands;
mod groups;
mod hub;
mod ignored_settings;
mod invocation;
mod package;
mod registration;
mod source;
mod spec;
mod toolset;
mod variant_sources;

pub(crate) use ignored_settings::IgnoredSettings;
pub(crate) use invocation::arguments;
pub(crate) use package::NVCC_FLAGS as TORCH_NVCC_FLAGS;
pub(crate) use source::ProjectSource;
pub(crate) use spec::{CompileSettings, SourceSpec};
pub(crate) use toolset::{Toolset, ToolsetSpec, toolchain_versions};
pub(crate) use variant_sources::source_specs;
