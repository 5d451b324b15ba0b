//! The tests that need only CUDA 13.0, gcc, Python and one torch's headers and libraries.

mod advice;
mod cache;
mod config;
mod converting;
mod device_links;
mod differences;
mod exec;
mod exec_safety;
mod faults;
mod formats;
mod known_errors;
mod launcher;
mod limits;
mod moved_projects;
mod own_files;
mod portability;
mod reuse;
mod slips;
#[path = "../support/mod.rs"]
mod support;
