//! Compiles one nvcc invocation, or one C or C++ source, in steps that are scheduled and cached. It knows no project.
//!
//! A [`Call`] is read from an [`Invocation`]. With its [`Compilers`] it becomes a [`TranslationUnit`], which
//! [`compile`] takes to its object. A CUDA file goes on to `split`, which holds its whole way through nvcc's steps.

mod call;
mod command_line;
mod compile;
mod compilers;
mod dependency_file;
mod huge_pages;
mod instructions;
mod invocation;
mod known_errors;
mod line_information;
mod line_marker;
mod mode;
mod on_workers;
mod options;
mod partial;
mod pipeline;
mod recipe;
mod reuse;
mod split;
mod steps;
mod time_trace;
mod transcript;
mod trim;
mod unit;
mod whole;

pub(crate) use call::{Call, Way, device_outputs, passes_at_once};
pub(crate) use command_line::{Additions, IncludeFolder, RESPONSE_FILE, is_shell_safe};
pub(crate) use compile::{Compiled, compile, compile_device_code};
pub(crate) use compilers::{Compilers, Gcc, Programs, RELATIVE_PATHS, find_programs_and_set_ccbin};
pub(crate) use instructions::InstructionRequirement;
pub use invocation::Invocation;
pub(crate) use known_errors::KnownError;
pub(crate) use line_marker::LineMarker;
pub(crate) use mode::{CompileMode, Strategy};
pub(crate) use options::{
    Fate, NamedFiles, NvccFlag, NvccOption, Product, Tool, awaits_value, expand_options_files, fate_in_gcc,
    fate_in_nvcc, gencodes, images_of, is_long_option_of_gcc, lto_gencodes, names_lto_ir, read_options_file,
};
pub(crate) use partial::{Partial, PassReport};
pub(crate) use pipeline::OBJECT;
pub(crate) use recipe::Recipe;
pub use reuse::Reuse;
pub(crate) use time_trace::{TracePlaces, record_time_traces};
pub(crate) use unit::{GENERATED, Naming, TranslationUnit, UnitMaker, module_id};
pub(crate) use whole::WHOLE_CALL_MEMORY;

#[cfg(test)]
#[path = "../../tests/data/mutate.rs"]
mod mutate;
