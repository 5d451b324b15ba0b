//! The flags that all commands which compile share.

use std::time::Duration;

use clap::Args;

use super::remote::Remote;
use crate::util::parse_size;

/// No build is given longer. A moment much further ahead could not be represented.
const LONGEST_DEADLINE: Duration = Duration::from_secs(365 * 24 * 60 * 60);

fn parse_deadline(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(duration) if !duration.is_zero() && duration <= LONGEST_DEADLINE => Ok(duration),
        Ok(_) => Err("it must be more than zero, and at most a year".to_owned()),
        Err(error) => Err(format!("{error}; write a duration like `5h30m`, `90m` or `45s`")),
    }
}

/// How to run the steps.
#[derive(Args)]
pub(in crate::cli) struct Work {
    /// How many steps run at once [default: the CPUs that the cgroup allows]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    pub jobs: Option<u16>,
    /// The memory for all steps together, such as 16G [default: 90% of what is free]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub memory: Option<u64>,
    /// Stop after this time, such as 5h30m, with all finished steps cached and the exit status 3
    #[arg(long, value_name = "DURATION", value_parser = parse_deadline)]
    pub deadline: Option<Duration>,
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
