//! The flags of `cukiln exec`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::Args;

use super::work::Work;
use crate::capability::{CudaVersion, Gpu};

#[derive(Args)]
pub(in crate::cli) struct Exec {
    /// Fetch this toolkit, and gcc unless CC or CXX is set, and point the build at them
    #[arg(long, value_name = "VERSION", help_heading = "Toolkit")]
    pub cuda: Option<CudaVersion>,
    /// Fetch this library of NVIDIA's whole, such as cublas or nccl; may be repeated
    #[arg(long, value_name = "LIBRARY", value_delimiter = ',', requires = "cuda", help_heading = "Toolkit")]
    pub with: Vec<String>,
    /// Fail rather than use the network for a toolkit or a remote cache
    #[arg(long, help_heading = "Toolkit")]
    pub offline: bool,
    /// Fail if a file that this run compiles cannot run on this GPU; may be repeated
    #[arg(long, value_name = "GPU", value_delimiter = ',', help_heading = "Results")]
    pub require: Vec<Gpu>,
    /// Write each object's source and images as JSON
    #[arg(long, value_name = "FILE", help_heading = "Results")]
    pub manifest: Option<PathBuf>,
    /// Write the counts of calls and steps as JSON
    #[arg(long, value_name = "FILE", help_heading = "Results")]
    pub summary: Option<PathBuf>,
    /// Write a Chrome trace of the steps [default: .cukiln/timings.json]
    #[arg(long, value_name = "FILE", num_args = 0..=1, help_heading = "Results")]
    pub trace: Option<Option<PathBuf>>,
    #[command(flatten)]
    pub work: Work,
    /// The build's program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}
