//! Decides which packages or which commit a toolchain is made of, and records that in `cukiln.lock`.

use std::path::Path;

use super::ToolchainStore;
use crate::config::{LOCK_FILE, Origin, Platform};
use crate::error::{Diagnostic, Result};
use crate::event::Event;
use crate::framework::torch;
use crate::plan::Identity;
use crate::toolchain::lock::Lock;
use crate::toolchain::{Need, Package, Pin, conda, nvidia_wheels, pip};
use crate::util::{lock_folder, locked};

impl ToolchainStore {
    /// The lock file's pin; else the one that this machine made last; else a new one.
    pub(crate) async fn pin(&self, need: &Need, platform: Platform) -> Result<Pin> {
        if let Some(pin) = locked(&self.lock).get(&need.name(platform)) {
            return Ok(pin.clone());
        }
        if self.access.locked {
            // A hash identifies a file, wherever it comes from. So one from pip's own index serves with a mirror too.
            if let Some(usual) = need.without_index()
                && let Some(pin) = locked(&self.lock).get(&usual.name(platform))
            {
                return Ok(pin.clone());
            }
            let system = need.system(platform);
            let message = format!("cukiln.lock does not pin {need} for {system}, and `--locked` forbids changing it");
            let flag = if platform.is_cross() { " --cross" } else { "" };
            let help = format!("run `cukiln lock{flag}` with the same variants, and commit cukiln.lock");
            return Err(Diagnostic::new(message).help(help).input());
        }
        let pin = self.machine_pin(need, platform).await?;
        locked(&self.lock).insert(pin.clone());
        locked(&self.new_pins).push(pin.clone());
        Ok(pin)
    }

    /// The pin that this machine made last, for any project and with the same settings of pip; else a new one, which it then remembers.
    async fn machine_pin(&self, need: &Need, platform: Platform) -> Result<Pin> {
        let name = need.name(platform);
        let source = if need.is_wheel() { pip::settings(need) } else { need.source() };
        let memory = self.root.join("pins").join(format!("{name}-{}.toml", source.short()));
        let remembered = || {
            if self.access.update || need.can_move() {
                return None;
            }
            Lock::read(&memory).ok()?.get(&name).cloned()
        };
        if let Some(pin) = remembered() {
            return Ok(pin);
        }
        let workplace = self.workplace(&name).await?;
        // Another process may have pinned it during that wait.
        let pin = match remembered() {
            Some(pin) => pin,
            None => self.resolve(need, platform, &workplace.path).await?,
        };
        Lock::of_pin(pin.clone()).write(&memory)?;
        Ok(pin)
    }

    /// Asks the registry for the newest contents of a toolchain.
    async fn resolve(&self, need: &Need, platform: Platform, folder: &Path) -> Result<Pin> {
        let mut pin = Pin { name: need.name(platform), commit: None, packages: Vec::new() };
        match need {
            Need::Library { origin: Origin::Git { git, rev }, .. } => {
                pin.commit = Some(self.fetch_git(need, git, rev, folder).await?);
                if !self.folder(&pin).is_dir() {
                    fs_err::create_dir_all(self.root.join("installed"))?;
                    fs_err::rename(folder, self.folder(&pin))?;
                }
            }
            Need::Packages(request) => {
                self.go_online(need, "Resolving")?;
                pin.packages = Box::pin(self.choose_packages(request, need.system(platform), folder)).await?;
            }
            _ if need.is_wheel() => {
                pin.packages = self.download_wheels(need, need.system(platform), None, folder).await?
            }
            _ => pin.packages = Box::pin(self.resolve_in_channel(need, platform, folder)).await?,
        }
        Ok(pin)
    }

    /// conda's packages for a toolchain, or NVIDIA's wheels if it belongs to a toolkit that the channel lacks.
    ///
    /// A channel that cannot be reached is an error, so that a fault of the network never decides what is pinned.
    async fn resolve_in_channel(&self, need: &Need, platform: Platform, folder: &Path) -> Result<Vec<Package>> {
        self.go_online(need, "Resolving")?;
        let channel = conda::Repository::new(self.client().await?.clone(), &self.root.join("repodata"), platform);
        let Some((cuda, _)) = nvidia_wheels::requirement(need) else { return channel.packages(need).await? };
        // The packages of a new toolkit arrive one by one, so the compiler may be there without the others.
        if channel.has_toolkit(cuda).await?
            && let Ok(packages) = channel.packages(need).await?
        {
            return Ok(packages);
        }
        let mut packages = self.download_wheels(need, need.system(platform), None, folder).await?;
        if let Need::Cuda(_) = need {
            packages.extend(channel.driver_stub(cuda).await?);
        }
        Ok(packages)
    }

    /// Refuses a pinned wheel of a framework that a build of the variant would refuse.
    ///
    /// One that is not on this machine is not fetched for this. It was checked where it was pinned.
    pub(crate) fn check_framework(&self, pin: &Pin, variant: &Identity) -> Result<()> {
        let Some(wheel) = pin.packages.first().map(|package| self.archive(package)).filter(|wheel| wheel.is_file())
        else {
            return Ok(());
        };
        let home = tempfile::tempdir()?;
        pip::unpack_some(&wheel, home.path(), torch::describing_file)?;
        variant.framework().check_installed(home.path(), variant.name.as_str()).map(drop)
    }

    /// Like [`Self::save`], for a command that can go on without the lock, as in a project that is read-only.
    pub(crate) fn save_or_warn(&self) {
        if let Err(error) = self.save() {
            (self.events)(Event::Warning(Diagnostic::new("cukiln.lock was not written").detail(error.summary())));
        }
    }

    /// Adds the new pins, and the set that they are for, to `cukiln.lock`.
    pub(crate) fn save(&self) -> Result<()> {
        let new_pins = std::mem::take(&mut *locked(&self.new_pins));
        // A project that needs no toolchain gets no lock for its set alone.
        let new_set = locked(&self.new_set).take().filter(|_| !locked(&self.lock).pins.is_empty());
        if new_pins.is_empty() && new_set.is_none() {
            return Ok(());
        }
        let path = self.project.join(LOCK_FILE);
        let _guard = lock_folder(&self.project)?;
        let mut lock = match Lock::read(&path) {
            Ok(lock) => lock,
            Err(_) if self.access.update => Lock::default(),
            Err(error) => return Err(error),
        };
        for pin in new_pins {
            lock.insert(pin);
        }
        if let Some(set) = new_set {
            lock.insert_set(&set);
        }
        Ok(lock.write(&path)?)
    }
}
