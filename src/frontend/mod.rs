//! Turns a project into compiles. Each kind of project has a front end that knows its default flags.

pub(crate) mod compile_commands;
pub(crate) mod groups;
pub(crate) mod hub;
mod ignored_settings;
pub(crate) mod package;
mod registration;
mod toolset;

pub(crate) use groups::LIMITED_API;
pub(crate) use ignored_settings::IgnoredSettings;
pub(crate) use registration::Registration;
pub(crate) use toolset::{Toolset, compile_target};
