//! The tests that need several toolkits or torch versions, or the first example built for all of its own.

mod binaries;
mod build;
mod capabilities;
mod cross;
mod image_kinds;
mod instructions;
mod lost_kernels;
mod manual;
mod nvcc_options;
mod nvidia_wheels;
mod own_release;
mod parsers;
mod pybind11;
mod pythons;
mod report;
mod resources;
mod several_toolkits;
#[path = "../support/mod.rs"]
mod support;
mod time_traces;
mod toolchains;
mod variant_sets;
