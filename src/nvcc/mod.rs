//! Turns a compile request into an object. It knows no project, plan or framework.
//!
//! Start at [`compile`]. A CUDA file goes on to `split`, which holds its way through nvcc's steps.

mod clang;
mod command_line;
mod compile;
mod compilers;
mod huge_pages;
mod instructions;
mod missing_header;
mod options;
mod pipeline;
mod recipe;
mod request;
mod reuse;
mod split;
mod steps;
mod trim;
mod unit;

pub(crate) use compile::{CompileMode, Compiled, Strategy, compile, compile_device_code};
pub(crate) use compilers::{CompileTarget, Compilers, CudaProgram, RELATIVE_PATHS, mounted, python_include};
pub(crate) use instructions::InstructionRequirement;
pub(crate) use options::*;
pub(crate) use pipeline::OBJECT;
pub(crate) use recipe::Recipe;
pub(crate) use request::{Arguments, CompileRequest, CudaFlags, GENERATED, IncludeFolder, LanguageFlags, module_id};
pub use reuse::Reuse;
pub(crate) use unit::TranslationUnit;

#[cfg(test)]
#[path = "../../tests/data/mutate.rs"]
mod mutate;
