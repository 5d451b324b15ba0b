//! The flags for other machines. Each has a variable, which counts as unset where it is empty, as a missing secret is.

use std::time::Duration;

use clap::Parser;

use crate::error::{Diagnostic, Result};
use crate::run::RemoteOptions;

const HEADING: &str = "Other machines";

// Values are kept as text, since clap would quote one that it refuses, and it may hold a secret.
#[derive(Clone, Parser)]
pub(in crate::cli) struct Remote {
    /// A cache behind the local one: file:///folder, s3://bucket/prefix, https://… or grpcs://host/instance
    #[arg(long, value_name = "URL", env = "CUKILN_REMOTE_CACHE", hide_env_values = true, help_heading = HEADING)]
    remote_cache: Option<String>,
    /// Whether to write to that cache too [default: read]
    #[arg(long, value_name = "read|write", env = "CUKILN_REMOTE_CACHE_MODE", hide_env_values = true, help_heading = HEADING)]
    remote_cache_mode: Option<String>,
    /// Run the device compilers on a server of Bazel's Remote Execution API: grpcs://host/instance
    #[arg(long, value_name = "URL", env = "CUKILN_REMOTE_EXECUTOR", hide_env_values = true, help_heading = HEADING)]
    remote_executor: Option<String>,
    /// How many steps run there at once, apart from --jobs [default: 200]
    #[arg(long, value_name = "N", env = "CUKILN_REMOTE_JOBS", hide_env_values = true, help_heading = HEADING)]
    remote_jobs: Option<String>,
    /// A header for the one server in use; may be repeated, or given one a line
    #[arg(long, value_name = "NAME=VALUE", env = "CUKILN_REMOTE_HEADER", hide_env_values = true, help_heading = HEADING)]
    remote_header: Vec<String>,
    /// A header for the cache alone; likewise
    #[arg(long, value_name = "NAME=VALUE", env = "CUKILN_REMOTE_CACHE_HEADER", hide_env_values = true, help_heading = HEADING)]
    remote_cache_header: Vec<String>,
    /// A header for the executor alone; likewise
    #[arg(long, value_name = "NAME=VALUE", env = "CUKILN_REMOTE_EXECUTOR_HEADER", hide_env_values = true, help_heading = HEADING)]
    remote_executor_header: Vec<String>,
    /// Send credentials to another machine without TLS
    #[arg(long, value_name = "true|false", env = "CUKILN_REMOTE_INSECURE", hide_env_values = true, help_heading = HEADING)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    remote_insecure: Option<String>,
    /// A platform property that a worker must have; may be repeated, or given one a line
    #[arg(long, value_name = "NAME=VALUE", env = "CUKILN_REMOTE_PROPERTY", hide_env_values = true, help_heading = HEADING)]
    remote_property: Vec<String>,
    /// How long a server may be silent [default: 20]
    #[arg(long, value_name = "SECONDS", env = "CUKILN_REMOTE_TIMEOUT", hide_env_values = true, help_heading = HEADING)]
    remote_timeout: Option<String>,
}

fn given(value: &Option<String>) -> Option<&str> {
    value.as_deref().map(str::trim).filter(|text| !text.is_empty())
}

fn lines(values: &[String]) -> Vec<String> {
    values.iter().flat_map(|value| value.lines()).filter(|line| !line.trim().is_empty()).map(String::from).collect()
}

fn number(value: &Option<String>, name: &str) -> Result<Option<u16>> {
    let Some(text) = given(value) else { return Ok(None) };
    match text.parse() {
        Ok(number @ 1..) => Ok(Some(number)),
        _ => Err(Diagnostic::new(format!("{name} is not a whole number from 1 to {}", u16::MAX)).input()),
    }
}

impl Remote {
    /// For a command without these flags.
    pub fn from_environment() -> Result<Self> {
        Self::try_parse_from(["cukiln"])
            .map_err(|_| Diagnostic::new("a CUKILN_REMOTE_… variable is not UTF-8 text").input())
    }

    pub fn options(&self) -> Result<RemoteOptions> {
        let writes_cache = match given(&self.remote_cache_mode).map(str::to_lowercase).as_deref() {
            None | Some("read") => false,
            Some("write") => true,
            Some(_) => {
                let message = "`--remote-cache-mode` (CUKILN_REMOTE_CACHE_MODE) is neither `read` nor `write`";
                return Err(Diagnostic::new(message).help("`write` also reads").input());
            }
        };
        let insecure = match given(&self.remote_insecure).map(str::to_lowercase).as_deref() {
            None | Some("false" | "0") => false,
            Some("true" | "1") => true,
            Some(_) => {
                let message = "`--remote-insecure` (CUKILN_REMOTE_INSECURE) is neither `true` nor `false`";
                return Err(Diagnostic::new(message).input());
            }
        };
        let seconds = number(&self.remote_timeout, "`--remote-timeout` (CUKILN_REMOTE_TIMEOUT)")?;
        Ok(RemoteOptions {
            cache: given(&self.remote_cache).map(String::from),
            writes_cache,
            executor: given(&self.remote_executor).map(String::from),
            jobs: number(&self.remote_jobs, "`--remote-jobs` (CUKILN_REMOTE_JOBS)")?.map(usize::from),
            headers: lines(&self.remote_header),
            cache_headers: lines(&self.remote_cache_header),
            executor_headers: lines(&self.remote_executor_header),
            insecure,
            properties: lines(&self.remote_property),
            timeout: seconds.map(|seconds| Duration::from_secs(seconds.into())),
        })
    }
}
