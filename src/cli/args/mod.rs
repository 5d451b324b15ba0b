//! The commands and their flags. Their names are a contract with users' scripts.

mod binaries;
mod exec;
mod release;
mod remote;
mod work;

use std::path::PathBuf;

pub(super) use binaries::{Check, Diff, Inspect};
use clap::{Args, Parser, Subcommand};
pub(super) use exec::Exec;
pub(super) use release::{Backend, Hook, Init, Merge, Nix, Packing, Report, Sdist, Wheel};
pub(super) use remote::Remote;
pub(super) use work::Work;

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
    after_help = "Examples:\n  cukiln exec -- pip install --no-build-isolation .\n  cukiln nvcc -c kernel.cu\n  cukiln init my-kernel\n  cukiln build my-kernel\n  cukiln check my-kernel/build --gpu H100\n\nExit status: 0 done, 1 a build or check failed, 2 bad input, 3 stopped by --deadline, 130 interrupted."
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
    /// Run any build, such as pip, CMake, meson or Make, with cukiln as its nvcc
    #[command(
        after_help = "Examples:\n  cukiln exec -- pip install --no-build-isolation flash-attn\n  cukiln exec --cuda 13.0 --require H100 -- make -j\n\nThe exit status is the command's. For one call alone, write `cukiln nvcc ARGS` or `cukiln /path/to/nvcc ARGS`."
    )]
    Exec(Exec),
    /// List the images in any binary, archive, wheel or build folder
    #[command(after_help = "Examples:\n  cukiln inspect build\n  cukiln inspect libtorch_cuda.so --kernels")]
    Inspect(Inspect),
    /// Say whether a build or a binary runs on a GPU
    #[command(after_help = "Examples:\n  cukiln check build --gpu B300 --driver 570\n  cukiln check kernel.so")]
    Check(Check),
    /// Compare two builds, manifests or binaries, by image and by kernel
    #[command(
        after_help = "Examples:\n  cukiln diff old/manifest.json build\n  cukiln diff --subset local-build build\n  cukiln diff --markdown old/manifest.json build > comment.md"
    )]
    Diff(Diff),
    /// Find out which capabilities each section really compiles for
    #[command(after_help = "Examples:\n  cukiln probe --variant '*cu128*'")]
    Probe(Probe),
    /// Say what would make the build quicker and its wheels smaller
    #[command(
        after_help = "Examples:\n  cukiln advise\n  cukiln advise --patch lighter.patch && git apply lighter.patch"
    )]
    Advise(Advise),
    /// Install each variant beside its own torch, import it, and run the project's tests
    #[command(
        after_help = "Examples:\n  cukiln test\n  cukiln test --variant '*cu130*' -- -x -k matmul\n  cukiln test --from build --with scipy"
    )]
    Test(Test),
    /// Build what is needed and pack it into release wheels
    #[command(
        after_help = "Examples:\n  cukiln wheel\n  cukiln wheel --bundle --version 1.2.0\n  cukiln wheel --index --out public"
    )]
    Wheel(Wheel),
    /// Write a source archive that builds, submodules included
    #[command(after_help = "Examples:\n  cukiln sdist\n  cukiln sdist --out public")]
    Sdist(Sdist),
    /// Join the output folders of several jobs into one manifest, bundle and index
    #[command(
        after_help = "Examples:\n  cukiln merge jobs/* --out build\n  cukiln merge jobs/* --out build --bundle --index"
    )]
    Merge(Merge),
    /// Write default.nix and flake.nix, with an attribute for each variant
    #[command(after_help = "Examples:\n  cukiln nix --out nix && nix-build nix -A all")]
    Nix(Nix),
    /// Write one HTML page on a build: coverage, sizes, omissions and toolchain
    #[command(
        after_help = "Examples:\n  cukiln report build --out report.html\n  cukiln report build --markdown >> notes.md"
    )]
    Report(Report),
    /// Make a small project that builds as it is, or convert one
    #[command(
        after_help = "Examples:\n  cukiln init my-kernel\n  cukiln init my-package --pybind11\n  cukiln init --from setup.py\n  cukiln init --from out/compile_commands.json"
    )]
    Init(Init),
    /// Show this machine's GPUs, driver, torch, toolkits, Nix and caches
    #[command(after_help = "Examples:\n  cukiln doctor --python .venv")]
    Doctor(Doctor),
    /// Show, prune or clear the cache
    #[command(
        after_help = "Examples:\n  cukiln cache\n  cukiln cache prune --max-size 5G\n  cukiln cache clear --toolchains"
    )]
    Cache(CacheCommand),
    /// Print completions for a shell
    #[command(after_help = "Examples:\n  source <(cukiln completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Runs one hook of the build backend
    #[command(hide = true)]
    Backend(Backend),
    /// Does the job of one Nix derivation
    #[command(hide = true)]
    NixStep,
    /// Pin the toolchains in cukiln.lock, without building
    #[command(after_help = "Examples:\n  cukiln lock\n  cukiln lock --update\n  cukiln lock --locked --fetch")]
    Lock(Lock),
}

/// Which project, and which part of its matrix.
#[derive(Args)]
pub(super) struct Matrix {
    /// The folder that holds build.toml, pyproject.toml or setup.py
    #[arg(default_value = ".")]
    pub dir: PathBuf,
    /// A wrapped project's settings, in place of its cukiln.toml. cukiln.lock lies beside them
    #[arg(long, value_name = "FILE", help_heading = "Matrix")]
    pub config: Option<PathBuf>,
    /// A built-in variant set (default, hub, pypi) or a file of variants
    #[arg(long, value_name = "SET", help_heading = "Matrix")]
    pub variants: Option<String>,
    /// Only the variants whose names match; may be repeated
    #[arg(long, value_name = "GLOB", help_heading = "Matrix")]
    pub variant: Vec<String>,
    /// Build the variants of other systems too, such as aarch64 on x86_64
    #[arg(long, help_heading = "Matrix")]
    pub cross: bool,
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
    #[arg(long = "trace", value_name = "FILE", num_args = 0..=1)]
    pub trace: Option<Option<PathBuf>>,
    /// Build twice from cold, in different folders, and fail if the bytes differ
    #[arg(long, conflicts_with_all = ["nix", "section", "source", "editable", "deadline"])]
    pub check: bool,
    /// Build in Nix's sandbox
    #[arg(long, conflicts_with_all = ["local", "python", "editable", "section", "source", "memory"], help_heading = "Nix")]
    pub nix: bool,
    /// Nix's remote builders, such as "ssh://big-machine x86_64-linux"
    #[arg(long, value_name = "SPEC", requires = "nix", help_heading = "Nix")]
    pub builders: Option<String>,
    /// Keep Nix's store in this folder, which needs neither root nor /nix
    #[arg(long, value_name = "DIR", requires = "nix", help_heading = "Nix")]
    pub store: Option<PathBuf>,
    /// Options for nix-build
    #[arg(last = true, value_name = "NIX_OPTIONS", requires = "nix", help_heading = "Nix")]
    pub nix_options: Vec<String>,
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
pub(super) struct Advise {
    #[command(flatten)]
    pub matrix: Matrix,
    #[command(flatten)]
    pub work: Work,
    /// Write the changes of includes to this file, for `git apply` or `patch -p1` in DIR
    #[arg(long, value_name = "FILE")]
    pub patch: Option<PathBuf>,
}

#[derive(Args)]
pub(super) struct Test {
    #[command(flatten)]
    pub matrix: Matrix,
    /// Test this build folder, manifest, wheel or folder of wheels, and build nothing
    #[arg(long, value_name = "BUILD", conflicts_with_all = ["arch", "gpu"])]
    pub from: Option<PathBuf>,
    #[command(flatten)]
    pub work: Work,
    /// The environments' Python, by path or version [default: the one that cukiln fetches]
    #[arg(long, value_name = "PYTHON", help_heading = "Tests")]
    pub python: Option<PathBuf>,
    /// Install this for the tests too; may be repeated
    #[arg(long, value_name = "REQUIREMENT", help_heading = "Tests")]
    pub with: Vec<String>,
    /// Arguments for pytest, which runs in DIR
    #[arg(last = true, value_name = "PYTEST_ARGS", help_heading = "Tests")]
    pub pytest_arguments: Vec<String>,
}

#[derive(Args)]
pub(super) struct Lock {
    #[command(flatten)]
    pub matrix: Matrix,
    /// Pin the newest packages, whatever was pinned before
    #[arg(long, conflicts_with_all = ["locked", "offline"])]
    pub update: bool,
    /// Also download and unpack what this machine builds with, so that builds can be --offline
    #[arg(long)]
    pub fetch: bool,
}

#[derive(Args)]
pub(super) struct Doctor {
    /// The Python to look at [default: the active one]
    #[arg(long, value_name = "PATH")]
    pub python: Option<PathBuf>,
}

#[derive(Args)]
pub(super) struct CacheCommand {
    #[command(subcommand)]
    pub action: Option<CacheAction>,
}

#[derive(Subcommand)]
pub(super) enum CacheAction {
    /// Show where the cache and the toolchains are, and their sizes
    Show,
    /// Remove the least recently used steps until the cache fits its limit
    Prune {
        /// The limit [default: CUKILN_CACHE_SIZE, or 20G]
        #[arg(long, value_name = "SIZE", value_parser = parse_size)]
        max_size: Option<u64>,
    },
    /// Remove every cached step
    Clear {
        /// Remove the toolchains too
        #[arg(long)]
        toolchains: bool,
    },
}

impl Command {
    /// How it is to run its steps, if it compiles.
    pub fn work(&self) -> Option<&Work> {
        match self {
            Self::Build(Build { work, .. })
            | Self::Advise(Advise { work, .. })
            | Self::Exec(Exec { work, .. })
            | Self::Probe(Probe { work, .. })
            | Self::Test(Test { work, .. })
            | Self::Wheel(Wheel { work, .. }) => Some(work),
            _ => None,
        }
    }
}

impl Matrix {
    pub fn project(&self) -> Result<Project> {
        Project::load_with_config(&self.dir, self.variants.as_deref(), self.config.as_deref())
    }

    pub fn request(&self) -> Request {
        Request {
            variants: self.variant.clone(),
            arch: self.arch.clone(),
            gpus: self.gpu.clone(),
            strict: self.strict,
            cross: self.cross,
            host_only: false,
        }
    }

    pub fn access(&self) -> Access {
        Access { locked: self.locked, offline: self.offline, update: false }
    }
}
