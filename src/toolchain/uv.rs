//! Runs uv with pip's index settings, which uv does not read by itself.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use crate::error::{Diagnostic, Result};
use crate::process::Processes;
use crate::util::{env, join, redact};

/// The variables by which uv is told where packages are.
const SOURCE_VARIABLES: [&str; 5] =
    ["UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS"];

/// Where an installation looks for packages.
#[derive(Clone, Copy)]
pub(crate) enum Indexes<'a> {
    /// Where pip would.
    Usual,
    /// There, and in one more index.
    UsualAnd(&'a str),
    /// In one index alone.
    Only(&'a str),
}

/// What `pip install` would go by, by the names of its options.
struct PipSettings(BTreeMap<String, String>);

impl PipSettings {
    /// Reads the output of `pip config list`, whose lines are like `global.index-url='…'`.
    fn parse(listing: &str) -> Self {
        let mut settings = BTreeMap::new();
        // Each overrides those before it.
        for section in ["global.", "install.", ":env:."] {
            for (name, quoted) in listing.lines().filter_map(|line| line.strip_prefix(section)?.split_once('=')) {
                let value = quoted.trim_matches(['\'', '"']).replace("\\n", " ");
                if !value.trim().is_empty() {
                    settings.insert(name.to_owned(), value.trim().to_owned());
                }
            }
        }
        Self(settings)
    }

    fn forbids_indexes(&self) -> bool {
        let is_true = |value: &String| ["1", "true", "t", "yes", "y", "on"].contains(&&*value.to_lowercase());
        self.0.get("no-index").is_some_and(is_true)
    }

    /// The same settings as uv's variables. Unlike arguments, those keep credentials out of the list of processes.
    fn variables(&self) -> BTreeMap<&'static str, String> {
        let same = [
            ("index-url", "UV_DEFAULT_INDEX"),
            ("extra-index-url", "UV_EXTRA_INDEX_URL"),
            ("trusted-host", "UV_INSECURE_HOST"),
            ("cert", "SSL_CERT_FILE"),
            ("client-cert", "SSL_CLIENT_CERT"),
            ("proxy", "HTTP_PROXY"),
            ("proxy", "HTTPS_PROXY"),
        ];
        let mut variables = BTreeMap::new();
        for (option, variable) in same {
            if let Some(value) = self.0.get(option) {
                variables.insert(variable, value.clone());
            }
        }
        let timeout = self.0.get("timeout").or(self.0.get("default-timeout"));
        if let Some(seconds) = timeout.and_then(|text| text.parse::<f32>().ok()) {
            variables.insert("UV_HTTP_TIMEOUT", (seconds.ceil() as u32).to_string());
        }
        let links = self.0.get("find-links").into_iter().flat_map(|list| list.split_whitespace());
        let links = join(links.filter_map(usable_link), ",");
        if !links.is_empty() {
            variables.insert("UV_FIND_LINKS", links);
        }
        variables
    }
}

/// A place of `find-links` as uv needs it: it runs in another folder, and unlike pip fails on a missing one.
fn usable_link(link: &str) -> Option<String> {
    if link.contains("://") {
        return Some(link.to_owned());
    }
    let path = match link.strip_prefix("~/") {
        Some(below_home) => dirs::home_dir()?.join(below_home),
        None => Path::new(link).to_owned(),
    };
    Some(fs_err::canonicalize(path).ok()?.display().to_string())
}

/// The program, and how it is to reach packages.
pub(crate) struct Uv {
    program: PathBuf,
    /// pip's settings, less those that the user also gave to uv.
    variables: BTreeMap<&'static str, String>,
    no_index: bool,
    offline: bool,
    processes: Arc<Processes>,
}

impl Uv {
    /// `pip_settings` is the output of `pip config list`.
    pub(super) fn new(program: PathBuf, pip_settings: &str, offline: bool, processes: Arc<Processes>) -> Self {
        let settings = PipSettings::parse(pip_settings);
        let mut variables = settings.variables();
        variables.retain(|name, _| env(name).is_none());
        if env("UV_INDEX_URL").is_some() {
            variables.remove("UV_DEFAULT_INDEX");
        }
        Self { program, variables, no_index: settings.forbids_indexes(), offline, processes }
    }

    /// uv with some first arguments. It runs outside any project, whose `[tool.uv]` would otherwise count.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command.args(arguments).args(["--color=never", "--no-python-downloads"]).envs(&self.variables).current_dir("/");
        if self.offline {
            command.arg("--offline");
        }
        command
    }

    /// `uv pip install` into the environment of an interpreter, for the caller to add requirements to.
    pub fn install(&self, python: &Path, indexes: Indexes) -> Command {
        self.pip("install", python, indexes)
    }

    /// A subcommand of `uv pip` that looks for packages.
    pub(super) fn pip(&self, subcommand: &str, python: &Path, indexes: Indexes) -> Command {
        let mut command = self.command(&["pip", subcommand]);
        command.arg("--python").arg(python);
        let mut extra = Vec::from_iter(self.variables.get("UV_EXTRA_INDEX_URL").cloned());
        match indexes {
            Indexes::Only(index) => {
                for variable in SOURCE_VARIABLES {
                    command.env_remove(variable);
                }
                // As `UV_INDEX` too, it comes before any index in the user's uv.toml.
                command.env("UV_DEFAULT_INDEX", index).env("UV_INDEX", index);
                return command;
            }
            Indexes::UsualAnd(index) => {
                extra.extend(env("UV_EXTRA_INDEX_URL"));
                extra.push(index.to_owned());
            }
            Indexes::Usual => {}
        }
        if !extra.is_empty() {
            command.env("UV_EXTRA_INDEX_URL", join(extra, " "));
            // This is pip's way: the best version of all indexes, and not that of the first which has the name.
            command.env("UV_INDEX_STRATEGY", env("UV_INDEX_STRATEGY").unwrap_or("unsafe-best-match".to_owned()));
        }
        if self.no_index {
            command.arg("--no-index");
        }
        command
    }

    /// Runs a command to its end, and gives what it printed. An error says that uv cannot `task`.
    pub fn run(&self, command: &mut Command, task: &str, help: &str) -> Result<String> {
        let finished = self.processes.run("uv", command)?;
        if finished.status.success() {
            return Ok(finished.stdout);
        }
        let help = if self.offline { "run once without `--offline`, so that uv's cache has it" } else { help };
        Err(Diagnostic::new(format!("uv cannot {task}")).detail(redact(&finished.stderr)).help(help).failed())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pips_settings_become_uvs_variables_in_pips_order() {
        let listing = ":env:.index-url='https://env.example/simple'\n:env:.cert=''\n:env:.default-timeout='0.5'\n\
            global.index-url='https://global.example'\nglobal.cert='/ca.pem'\nglobal.no-index='On'\n\
            global.extra-index-url='https://global.example'\ndownload.proxy='https://other.example'\n\
            install.extra-index-url='\\nhttps://a.example\\nhttps://b.example'\n\
            global.find-links='/nonexistent / https://links.example'\n";
        let settings = PipSettings::parse(listing);
        let variables: Vec<_> = settings.variables().iter().map(|(name, value)| format!("{name}={value}")).collect();
        let expected = [
            "SSL_CERT_FILE=/ca.pem",
            "UV_DEFAULT_INDEX=https://env.example/simple",
            "UV_EXTRA_INDEX_URL=https://a.example https://b.example",
            "UV_FIND_LINKS=/,https://links.example",
            "UV_HTTP_TIMEOUT=1",
        ];
        assert_eq!(variables, expected);
        assert!(settings.forbids_indexes());
    }
}
