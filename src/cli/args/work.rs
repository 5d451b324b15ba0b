//! The flags that all commands which compile share.

use clap::Args;

use super::remote::Remote;
use crate::util::parse_size;

/// How to run the steps.
#[derive(Args)]
pub(in crate::cli) struct Work {
    /// How many steps run at once [default: the CPUs that the cgroup allows]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    pub jobs: Option<u16>,
    /// The memory for all steps together, such as 16G [default: 90% of what is free]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub memory: Option<u64>,
    /// Make one ordinary nvcc call for each file
    #[arg(long)]
    pub plain: bool,
    /// Take no shortcut: run each of nvcc's steps on the files that nvcc would give it
    #[arg(long)]
    pub no_slice: bool,
    /// Also compile each shortcut the long way, and fail if the two differ
    #[arg(long)]
    pub verify: bool,
    /// Say why each step ran
    #[arg(long)]
    pub explain: bool,
    #[command(flatten)]
    pub remote: Remote,
}
