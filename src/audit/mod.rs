//! What is checked in a linked library: its images, its kernels, its instructions and the symbols that it needs.

mod evidence;
pub(crate) mod expect_sass;
mod findings;
mod loadability;
mod missing_kernels;
mod optimised_link;
mod symbols;

pub(crate) use evidence::{Evidence, read_evidence};
pub(crate) use findings::{AuditedLibrary, Findings};
