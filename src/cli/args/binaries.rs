//! The flags of the commands that read binaries.

use std::path::PathBuf;

use clap::Args;

use crate::capability::Gpu;

#[derive(Args)]
pub(in crate::cli) struct Inspect {
    /// A library, object, archive, executable, fatbin, cubin, PTX file, wheel, folder or manifest
    pub path: PathBuf,
    /// List each kernel, with its code size, registers, spills, stack and shared memory
    #[arg(long)]
    pub kernels: bool,
}

fn driver_branch(text: &str) -> Result<u32, String> {
    text.split('.')
        .next()
        .and_then(|branch| branch.parse().ok())
        .filter(|branch| *branch >= 100)
        .ok_or_else(|| "write a driver's version, like `570` or `570.86.15`".to_owned())
}

#[derive(Args)]
pub(in crate::cli) struct Check {
    /// A build folder, a manifest, a wheel or any binary
    pub path: PathBuf,
    /// Product names or capabilities [default: a table of all known GPUs]
    #[arg(long, value_name = "GPU", num_args = 1.., value_delimiter = ',')]
    pub gpu: Vec<Gpu>,
    /// The driver's version, such as 570
    #[arg(long, value_name = "N", value_parser = driver_branch)]
    pub driver: Option<u32>,
    /// Only this section; may be repeated
    #[arg(long, value_name = "NAME")]
    pub section: Vec<String>,
}

#[derive(Args)]
pub(in crate::cli) struct Diff {
    /// A build folder, a manifest, a wheel or any binary
    pub a: PathBuf,
    /// Another
    pub b: PathBuf,
    /// Ask only whether A is B with fewer variants, sources or images
    #[arg(long)]
    pub subset: bool,
    /// Write a comment for a pull request, with lost GPUs, new spills and more registers first
    #[arg(long, conflicts_with = "subset")]
    pub markdown: bool,
}
