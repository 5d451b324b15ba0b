//! Finds or fetches uv. It shapes no build, so `cukiln.lock` does not pin it.

use std::path::{Path, PathBuf};

use tokio::task::spawn_blocking;

use super::ToolchainStore;
use crate::error::{Diagnostic, Result};
use crate::event::Event;
use crate::toolchain::Uv;
use crate::util::redact;

/// The releases that have every option which cukiln passes.
const REQUIREMENT: &str = "uv>=0.7,<1";

impl ToolchainStore {
    /// The uv on `PATH`, or else one that is fetched, set to use pip's indexes.
    pub(crate) async fn uv(&self) -> Result<Uv> {
        let program = match which::which("uv") {
            Ok(program) => std::path::absolute(program)?,
            Err(_) => self.fetched_uv().await?,
        };
        let mut command = self.pip().await?.command();
        command.args(["config", "list"]);
        let processes = self.processes.clone();
        let listed = spawn_blocking(move || processes.run("pip", &mut command)).await??;
        if !listed.status.success() {
            let error = Diagnostic::new("pip cannot read its settings").detail(redact(&listed.stderr));
            return Err(error.help("mend them until `pip config list` works").failed());
        }
        Ok(Uv::new(program, &listed.stdout, self.access.offline, self.processes.clone()))
    }

    async fn fetched_uv(&self) -> Result<PathBuf> {
        let folder = self.root.join("uv");
        self.make_once(&folder, "uv", async |workplace: &Path| self.install_uv(workplace).await).await?;
        Ok(folder.join("bin/uv"))
    }

    async fn install_uv(&self, folder: &Path) -> Result<()> {
        if self.access.offline {
            let error = Diagnostic::new("there is no uv on PATH, and `--offline` forbids fetching it");
            return Err(error.help("install uv, or run once without `--offline`").failed());
        }
        (self.events)(Event::Status("Installing uv".to_owned()));
        let mut command = self.pip().await?.command();
        command.args(["install", "--no-deps", "--no-user", "--only-binary=:all:", REQUIREMENT, "--target"]);
        command.arg(folder);
        let processes = self.processes.clone();
        let finished = spawn_blocking(move || processes.run("pip", &mut command)).await??;
        if !finished.status.success() {
            let error = Diagnostic::new("pip cannot fetch uv").detail(redact(&finished.stderr));
            return Err(error.help("check pip's index settings, or put a `uv` on PATH").failed());
        }
        Ok(())
    }
}
