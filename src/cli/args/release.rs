//! The flags of the commands that start a project, and that put a build into the forms that ship.

use std::path::{Path, PathBuf};

use clap::{ArgGroup, Args};

use super::{Matrix, Work};
use crate::capability::Targets;
use crate::error::{Diagnostic, Result};
use crate::package::builder::Builder;

/// Which wheels to make.
#[derive(Args)]
pub(in crate::cli) struct Packing {
    /// Make one wheel with every variant and no local version, as PyPI requires
    #[arg(long, help_heading = "Wheels")]
    pub bundle: bool,
    /// Make one bundle for all of the variants' Pythons, in place of one for each
    #[arg(long, requires = "bundle", help_heading = "Wheels")]
    pub all_pythons: bool,
    /// Write a static index of the variants' wheels, for pip and uv
    #[arg(long, help_heading = "Wheels")]
    pub index: bool,
    /// The folder for the index and its wheels [default: the wheels' own; with --bundle, that name plus -index]
    #[arg(long, value_name = "FOLDER", requires = "index", help_heading = "Wheels")]
    pub index_out: Option<PathBuf>,
    /// The version, in place of the one in pyproject.toml or build.toml
    #[arg(long, help_heading = "Wheels")]
    pub version: Option<String>,
    /// Accept a build that --gpu, --arch, --local or debug flags changed
    #[arg(long, help_heading = "Wheels")]
    pub allow_non_release: bool,
}

#[derive(Args)]
pub(in crate::cli) struct Wheel {
    #[command(flatten)]
    pub matrix: Matrix,
    /// The folder for the wheels [default: DIR/dist]
    #[arg(long)]
    pub out: Option<PathBuf>,
    /// Pack this build and build nothing: a build folder, its manifest, a wheel or a folder of wheels
    #[arg(long, value_name = "FOLDER")]
    pub from: Option<PathBuf>,
    #[command(flatten)]
    pub work: Work,
    #[command(flatten)]
    pub packing: Packing,
}

#[derive(Args)]
#[command(group(ArgGroup::new("wheels").args(["bundle", "index"]).multiple(true)))]
pub(in crate::cli) struct Merge {
    /// Build folders, single variants' folders, the manifests in them, wheels, or folders of wheels
    #[arg(required = true)]
    pub folders: Vec<PathBuf>,
    /// The merged build folder
    #[arg(long)]
    pub out: PathBuf,
    /// The project, which names the wheels
    #[arg(long, value_name = "DIR", default_value = ".", help_heading = "Wheels")]
    pub project: PathBuf,
    /// A wrapped project's settings, in place of its cukiln.toml
    #[arg(long, value_name = "FILE", requires = "wheels", help_heading = "Wheels")]
    pub config: Option<PathBuf>,
    /// The folder for the wheels [default: the project's dist]
    #[arg(long, value_name = "FOLDER", help_heading = "Wheels")]
    pub dist: Option<PathBuf>,
    /// The variant set that the jobs built, where it is not the project's own
    #[arg(long, value_name = "SET", requires = "wheels", help_heading = "Wheels")]
    pub variants: Option<String>,
    /// Pack only the variants whose names match; may be repeated
    #[arg(long, value_name = "GLOB", requires = "wheels", help_heading = "Wheels")]
    pub variant: Vec<String>,
    /// Fail on warnings, such as that of a missing variant
    #[arg(long, requires = "wheels", help_heading = "Wheels")]
    pub strict: bool,
    #[command(flatten)]
    pub packing: Packing,
}

#[derive(Args)]
pub(in crate::cli) struct Sdist {
    /// The folder that holds build.toml or pyproject.toml
    #[arg(default_value = ".")]
    pub dir: PathBuf,
    /// The folder for the archive [default: DIR/dist]
    #[arg(long)]
    pub out: Option<PathBuf>,
    #[command(flatten)]
    pub builder: BuilderFlag,
}

// The value is kept as text, since clap would quote one that it refuses, and it may hold a secret.
#[derive(Args)]
pub(in crate::cli) struct BuilderFlag {
    /// Where the written files have pip get cukiln: a wheel, or a URL like git+https://host/cukiln@COMMIT
    #[arg(long, value_name = "WHEEL|URL")]
    builder: Option<String>,
}

impl BuilderFlag {
    pub fn parse(&self) -> Result<Option<Builder>> {
        let builder = self.builder.as_deref().map(str::parse).transpose();
        builder.map_err(|why| Diagnostic::new(format!("`--builder` {why}")).input())
    }
}

#[derive(Args)]
pub(in crate::cli) struct Nix {
    #[command(flatten)]
    pub matrix: Matrix,
    /// The folder for the expression and all that it reads
    #[arg(long)]
    pub out: PathBuf,
}

#[derive(Args)]
pub(in crate::cli) struct Report {
    /// A build folder, a manifest, a wheel or a folder of wheels
    pub path: PathBuf,
    /// The file to write
    #[arg(long, value_name = "FILE", required_unless_present = "markdown")]
    pub out: Option<PathBuf>,
    /// Give the coverage grids as Markdown, on stdout unless --out is given
    #[arg(long)]
    pub markdown: bool,
}

#[derive(Args)]
pub(in crate::cli) struct Init {
    /// The new project's folder [default with --workflow or --from: ., or the folder of setup.py]
    #[arg(required_unless_present_any = ["workflow", "from"])]
    pub dir: Option<PathBuf>,
    /// Write [tool.cukiln] from a setup.py, which is run, or from CMake's compile_commands.json
    #[arg(long, value_name = "FILE", conflicts_with = "workflow")]
    pub from: Option<PathBuf>,
    /// The kernel's name [default: the folder's]
    #[arg(long)]
    pub name: Option<String>,
    /// Make a Python package with a pybind11 extension, in place of a Hub kernel on torch's stable ABI
    #[arg(long, conflicts_with = "from")]
    pub pybind11: bool,
    /// Write a GitHub workflow that builds, tests and packs every variant; in an existing project, only that
    #[arg(long)]
    pub workflow: bool,
    /// The capabilities to ask the script for [default: TORCH_CUDA_ARCH_LIST, or else the script's own choice]
    #[arg(long, value_name = "LIST", requires = "from", help_heading = "Converting")]
    pub arch: Option<Targets>,
    /// Run the script in this environment, which has torch, and not in one that cukiln makes
    #[arg(long, value_name = "PYTHON", requires = "from", help_heading = "Converting")]
    pub python: Option<PathBuf>,
    /// Also make cukiln the build backend that pip uses; --builder implies it
    #[arg(long, requires = "from", help_heading = "Converting")]
    pub backend: bool,
    /// Convert again, and replace what an earlier conversion wrote
    #[arg(long, requires = "from", help_heading = "Converting")]
    pub update: bool,
    /// Fail and write nothing if there is a harmful difference, or with --update if the tables would change
    #[arg(long, requires = "from", help_heading = "Converting")]
    pub strict: bool,
    #[command(flatten)]
    pub builder: BuilderFlag,
}

/// What a hook of the build backend writes.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(in crate::cli) enum Hook {
    Metadata,
    Wheel,
    Editable,
    Sdist,
}

#[derive(Args)]
pub(in crate::cli) struct Backend {
    pub hook: Hook,
    /// The folder to write into
    pub folder: PathBuf,
    /// The interpreter that runs the backend
    #[arg(long)]
    pub python: PathBuf,
    /// Its environment was made for this build
    #[arg(long)]
    pub isolated: bool,
    /// One of `config_settings`, as KEY=VALUE
    #[arg(long)]
    pub setting: Vec<String>,
}

impl Init {
    pub fn folder(&self) -> &Path {
        let script = self.from.as_deref().filter(|file| file.extension().is_some_and(|ending| ending == "py"));
        let beside_script = script.and_then(Path::parent).filter(|folder| !folder.as_os_str().is_empty());
        self.dir.as_deref().or(beside_script).unwrap_or(Path::new("."))
    }
}
