//! The Nix store of a build. Only Nix knows where its files lie, so they go in and out by Nix's own commands.

use std::collections::BTreeSet;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use nix_archive::nar::{CaseHack, restore_reader};
use tokio::task::block_in_place;

use super::expression::{StorePaths, store_name};
use crate::error::{Diagnostic, Error, Result};
use crate::event::{Event, Events};
use crate::process::Processes;
use crate::util::{count, redact};

/// What Nix printed when it failed, with the way out where that is known.
pub(super) fn failure(text: &str) -> Error {
    let mut error = Diagnostic::new("the Nix build failed").detail(redact(text));
    if text.contains("hash mismatch") {
        error = error.help("the mirror or cukiln.lock is damaged; if you trust the mirror, run `cukiln lock --update`");
    } else if text.contains("namespace") && !text.contains("= help:") {
        let help = "Nix's sandbox needs user namespaces: allow them (sysctl user.max_user_namespaces), or build without `--nix`";
        error = error.help(help);
    } else if text.contains("/nix") && text.contains("Permission denied") && !text.contains("= help:") {
        error = error.help("without root or a Nix daemon, keep the store in a folder of yours with `--store DIR`");
    }
    error.failed()
}

pub(super) struct NixStore<'a> {
    /// As Nix takes it. `None` leaves it to Nix's settings.
    address: Option<&'a str>,
    processes: &'a Processes,
}

impl<'a> NixStore<'a> {
    /// The one that `nix-build` uses with these arguments.
    pub fn of(arguments: &'a [String], processes: &'a Processes) -> Self {
        let named = arguments.windows(2).rev().find(|pair| pair[0] == "--store" || pair[0] == "store");
        Self { address: named.map(|pair| pair[1].as_str()), processes }
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        if let Some(address) = self.address {
            command.args(["--store", address]);
        }
        command
    }

    fn run(&self, command: &mut Command) -> Result<String> {
        let finished = block_in_place(|| self.processes.run("nix", command))?;
        if finished.status.success() { Ok(finished.stdout) } else { Err(failure(&finished.stderr)) }
    }

    /// Those of some store paths that it lacks.
    pub fn missing<'p>(&self, paths: impl IntoIterator<Item = &'p String>) -> Result<BTreeSet<String>> {
        let printed = self.run(self.command("nix-store").args(["--check-validity", "--print-invalid"]).args(paths))?;
        Ok(printed.lines().map(String::from).collect())
    }

    /// Adds the downloads that it lacks. A file that is added under its hash has the path that its download would have.
    pub fn add(&self, downloads: &[PathBuf], paths: &StorePaths, events: &Events) -> Result<()> {
        let mut fetches = Vec::new();
        for file in downloads {
            let name = store_name(&file.file_name().unwrap_or_default().to_string_lossy());
            // Nix names what it adds after the file, and follows no link to it.
            if let Some(fetch) = paths.derivations.iter().find(|fetch| fetch.name == name && file.ends_with(&name)) {
                fetches.push((&fetch.out, file));
            }
        }
        let missing = self.missing(fetches.iter().map(|(out, _)| *out))?;
        fetches.retain(|(out, _)| missing.contains(*out));
        if fetches.is_empty() {
            return Ok(());
        }
        events(Event::Status(format!("Adding {} to the Nix store", count(fetches.len(), "package"))));
        let files = fetches.into_iter().map(|(_, file)| file);
        self.run(self.command("nix-store").args(["--add-fixed", "sha256"]).args(files)).map(drop)
    }

    /// Copies a store path to a place that does not exist yet.
    pub fn copy_out(&self, path: &str, destination: &Path) -> Result<()> {
        let mut command = self.command("nix");
        command.args(["--extra-experimental-features", "nix-command", "store", "dump-path", path]);
        let mut child = self.processes.spawn("nix", command.stdout(Stdio::piped()).stderr(Stdio::piped()))?;
        let restore = |archive| restore_reader(&mut BufReader::new(archive), destination, CaseHack::Disabled);
        let restored = block_in_place(|| child.stdout.take().map(restore));
        let mut printed = String::new();
        if let Some(mut stderr) = child.stderr.take() {
            stderr.read_to_string(&mut printed)?;
        }
        let status = child.wait()?;
        match restored {
            Some(Ok(())) if status.success() => Ok(()),
            Some(Err(error)) => Err(failure(&format!("{printed}cannot copy {path} from the store: {error}"))),
            _ => Err(failure(&printed)),
        }
    }
}
