//! The commands and their flags. Their names are a contract with users' scripts.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

use crate::capability::{Gpu, Targets};
use crate::config::Project;
use crate::error::Result;
use crate::plan::Request;
use crate::toolchain::Access;
use crate::util::parse_size;

/// Builds PyTorch CUDA kernels for every torch and CUDA variant, and proves from the binaries what each one shipped.
#[derive(Parser)]
#[command(
    name = "cukiln",
    version,
    after_help = "Examples:\n  cukiln init my-kernel\n  cukiln build my-kernel\n  cukiln check my-kernel/build --gpu H100\n\nExit status: 0 done, 1 a build or check failed, 2 bad input, 130 interrupted."
)]
pub(super) struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// Print the result as JSON
    #[arg(long, global = true, help_heading = "Output")]
    pub json: bool,
    /// Log each command; twice, the libraries' logs too. RUST_LOG overrides it
    #[arg(short, long, global = true, action = clap::ArgAction::Count, help_heading = "Output")]
    pub verbose: u8,
    /// Show no progress and no notes
    #[arg(short, long, global = true, help_heading = "Output")]
    pub quiet: bool,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Show what each variant would ship, and why not the rest
    #[command(
        after_help = "Examples:\n  cukiln plan\n  cukiln plan --variants hub --json\n  cukiln plan --dot | dot -Tsvg > plan.svg"
    )]
    Plan(Plan),
    /// Build every variant, with a manifest read from the binaries
    #[command(
        after_help = "Examples:\n  cukiln build\n  cukiln build --variant '*cu130*' --jobs 8\n  cukiln build --local --editable"
    )]
    Build(Build),
    /// List the images in any binary, archive, wheel or build folder
    #[command(after_help = "Examples:\n  cukiln inspect build\n  cukiln inspect libtorch_cuda.so --kernels")]
    Inspect(Inspect),
    /// Say whether a build or a binary runs on a GPU
    #[command(after_help = "Examples:\n  cukiln check build --gpu B300 --driver 570\n  cukiln check kernel.so")]
    Check(Check),
    /// Compare two builds, manifests or binaries, by image and by kernel
    #[command(
        after_help = "Examples:\n  cukiln diff old/manifest.json build\n  cukiln diff --subset local-build build"
    )]
    Diff(Diff),
    /// Find out which capabilities each section really compiles for
    #[command(after_help = "Examples:\n  cukiln probe --variant '*cu128*'")]
    Probe(Probe),
    /// Pin the toolchains in cukiln.lock, without building
    #[command(after_help = "Examples:\n  cukiln lock\n  cukiln lock --update")]
    Lock(Lock),
}

/// Which project, and which part of its matrix.
#[derive(Args)]
pub(super) struct Matrix {
    /// The folder that holds build.toml
    #[arg(default_value = ".")]
    pub dir: PathBuf,
    /// A built-in variant set (default, hub, pypi) or a file of variants
    #[arg(long, value_name = "SET", help_heading = "Matrix")]
    pub variants: Option<String>,
    /// Only the variants whose names match; may be repeated
    #[arg(long, value_name = "GLOB", help_heading = "Matrix")]
    pub variant: Vec<String>,
    /// A target list, such as "8.0 9.0+PTX" or Blackwell
    #[arg(long, value_name = "LIST", help_heading = "Matrix")]
    pub arch: Option<Targets>,
    /// Only the images that this GPU would run; may be repeated
    #[arg(long, value_name = "GPU", value_delimiter = ',', help_heading = "Matrix")]
    pub gpu: Vec<Gpu>,
    /// Fail on warnings
    #[arg(long, help_heading = "Matrix")]
    pub strict: bool,
    /// Fail rather than change cukiln.lock
    #[arg(long, help_heading = "Matrix")]
    pub locked: bool,
    /// Fail rather than use the network
    #[arg(long, help_heading = "Matrix")]
    pub offline: bool,
}

/// How to run the steps.
#[derive(Args)]
pub(super) struct Work {
    /// How many steps run at once [default: the CPUs that the cgroup allows]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    pub jobs: Option<u16>,
    /// The memory for all steps together, such as 16G [default: 90% of what is free]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub memory: Option<u64>,
    /// Make one ordinary nvcc call for each file
    #[arg(long)]
    pub plain: bool,
    /// Compile every architecture from the whole file
    #[arg(long)]
    pub no_slice: bool,
    /// Say why each step ran
    #[arg(long)]
    pub explain: bool,
}

#[derive(Args)]
pub(super) struct Plan {
    #[command(flatten)]
    pub matrix: Matrix,
    /// Print the variant and section graph for Graphviz
    #[arg(long)]
    pub dot: bool,
}

#[derive(Args)]
pub(super) struct Build {
    #[command(flatten)]
    pub matrix: Matrix,
    /// The output folder [default: DIR/build]
    #[arg(long)]
    pub out: Option<PathBuf>,
    #[command(flatten)]
    pub work: Work,
    /// Build the other variants when one fails
    #[arg(short, long)]
    pub keep_going: bool,
    /// Write a Chrome trace of the steps [default: DIR/.cukiln/timings.json]
    #[arg(long, value_name = "FILE", num_args = 0..=1)]
    pub timings: Option<Option<PathBuf>>,
    /// Build one variant, for the active Python's torch and this machine's GPUs
    #[arg(long, help_heading = "Daily work")]
    pub local: bool,
    /// The Python for --local, which it implies
    #[arg(long, value_name = "PATH", help_heading = "Daily work")]
    pub python: Option<PathBuf>,
    /// Make that Python import the local build, with its .py files live; implies --local
    #[arg(long, conflicts_with_all = ["section", "source"], help_heading = "Daily work")]
    pub editable: bool,
    /// Compile only this section, without linking; may be repeated
    #[arg(long, value_name = "NAME", help_heading = "Daily work")]
    pub section: Vec<String>,
    /// Compile only this file, without linking; may be repeated
    #[arg(long, value_name = "PATH", help_heading = "Daily work")]
    pub source: Vec<String>,
    /// Add line numbers to the device code, for profilers
    #[arg(long, conflicts_with = "debug", help_heading = "Daily work")]
    pub lineinfo: bool,
    /// Build host and device code for a debugger
    #[arg(long, help_heading = "Daily work")]
    pub debug: bool,
    /// Add an nvcc flag to every section; may be repeated
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true, help_heading = "Daily work")]
    pub cuda_flag: Vec<String>,
}

#[derive(Args)]
pub(super) struct Probe {
    #[command(flatten)]
    pub matrix: Matrix,
    #[command(flatten)]
    pub work: Work,
    /// Only this section; may be repeated
    #[arg(long, value_name = "NAME")]
    pub section: Vec<String>,
}

#[derive(Args)]
pub(super) struct Lock {
    #[command(flatten)]
    pub matrix: Matrix,
    /// Pin the newest packages, whatever was pinned before
    #[arg(long, conflicts_with_all = ["locked", "offline"])]
    pub update: bool,
}

#[derive(Args)]
pub(super) struct Inspect {
    /// A library, object, archive, executable, fatbin, cubin, PTX file, wheel or folder
    pub path: PathBuf,
    /// List each kernel, with its code size, registers and shared memory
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
pub(super) struct Check {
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
pub(super) struct Diff {
    /// A build folder, a manifest, a wheel or any binary
    pub a: PathBuf,
    /// Another
    pub b: PathBuf,
    /// Ask only whether everything in A is also in B
    #[arg(long)]
    pub subset: bool,
}

impl Matrix {
    pub fn project(&self) -> Result<Project> {
        Project::load(&self.dir, self.variants.as_deref())
    }

    pub fn request(&self) -> Request {
        Request {
            variants: self.variant.clone(),
            arch: self.arch.clone(),
            gpus: self.gpu.clone(),
            strict: self.strict,
            host_only: false,
        }
    }

    pub fn access(&self) -> Access {
        Access { locked: self.locked, offline: self.offline, update: false }
    }
}
