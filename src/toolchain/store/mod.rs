//! The toolchain folder: downloads the packages of a pin, and unpacks them once.

mod environment;
mod pinning;
mod supplies;
mod uv;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;

use super::lock::Lock;
use super::pip::Pip;
use super::{Need, Package, Pin, Tree, conda, download, git, nvidia_wheels, pip, unpack};
use crate::config::{BuiltInSet, LOCK_FILE, Origin, Platform, Project, System};
use crate::digest::Digest;
use crate::error::{Diagnostic, Result};
use crate::event::{Event, Events};
use crate::process::Processes;
use crate::util::{cache_folder, folder_size, lock_file, locked, redact, remove_folder};

/// Changes whenever more of torch's wheel is unpacked, so that a folder which lacks those files is not used.
const TORCH_UNPACKING: &str = "with libtorch_python";
/// The same for NVIDIA's wheels.
const NVIDIA_UNPACKING: &str = "whole, with links";
const PARALLEL_DOWNLOADS: usize = 6;
/// pip reports no progress, so its folder is measured this often.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

/// What a command may do to get a toolchain.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Access {
    /// Fail rather than change `cukiln.lock`.
    pub locked: bool,
    /// Fail rather than use the network.
    pub offline: bool,
    /// Pin the newest packages, whatever was pinned before.
    pub update: bool,
}

/// The toolchains on this machine, as one project pins them.
pub struct ToolchainStore {
    root: PathBuf,
    /// The folder that holds `cukiln.lock`.
    project: PathBuf,
    access: Access,
    /// The pins of `cukiln.lock`, and the new ones.
    lock: Mutex<Lock>,
    /// The pins that [`Self::save`] has yet to write.
    new_pins: Mutex<Vec<Pin>>,
    /// The set that it has yet to record.
    new_set: Mutex<Option<BuiltInSet>>,
    pip: OnceCell<Pip>,
    client: OnceCell<reqwest::Client>,
    processes: Arc<Processes>,
    events: Events,
    /// A shared lock that [`Self::clear`] respects. A read-only folder may have no file for it.
    _in_use: Option<fs_err::File>,
}

/// An empty folder to fill and then rename, which no other process uses meanwhile.
struct Workplace {
    path: PathBuf,
    _lock: fs_err::File,
}

impl ToolchainStore {
    /// `CUKILN_TOOLCHAIN_DIR`, or its default, with the layout's version.
    pub fn default_root() -> PathBuf {
        cache_folder("CUKILN_TOOLCHAIN_DIR", "toolchains").join("toolchains-v1")
    }

    /// The names of the installed toolchains, such as `cuda-13.0`.
    pub(crate) fn installed() -> std::collections::BTreeSet<String> {
        let folders = fs_err::read_dir(Self::default_root().join("installed")).into_iter().flatten().flatten();
        let system = format!("-{}", System::host());
        let name = |folder: &str| {
            let (pin_name, _identity) = folder.rsplit_once('-')?;
            Some(pin_name.trim_end_matches(&system).to_owned())
        };
        folders.filter_map(|entry| name(entry.file_name().to_str()?)).collect()
    }

    fn use_lock() -> std::io::Result<fs_err::File> {
        let path = Self::default_root().with_added_extension("lock");
        // Another user's folder can be locked without the right to write.
        lock_file(&path).or_else(|error| fs_err::File::open(&path).map_err(|_| error))
    }

    /// Removes every toolchain. The folder is moved aside first, so that an interruption leaves no half of one in use.
    pub(crate) fn clear() -> Result<()> {
        let lock = Self::use_lock()?;
        if lock.try_lock().is_err() {
            return Err(Diagnostic::new("a build is using the toolchains")
                .help("try again when it has ended")
                .failed());
        }
        let root = Self::default_root();
        let aside = Self::default_root().with_added_extension("removed");
        remove_folder(&aside)?;
        if root.exists() {
            fs_err::rename(root, &aside)?;
        }
        Ok(remove_folder(&aside)?)
    }

    /// Reads the pins of the project in a folder. Nothing is fetched until it is needed.
    pub fn open(project: &Path, access: Access, processes: Arc<Processes>, events: Events) -> Result<Self> {
        let lock = if access.update { Lock::default() } else { Lock::read(&project.join(LOCK_FILE))? };
        Ok(Self {
            project: project.to_owned(),
            lock: Mutex::new(lock),
            ..Self::without_project(access, processes, events)
        })
    }

    /// Like [`Self::open`], for a project's variants. Their set is recorded with the pins, and a note says if it is outdated.
    pub(crate) fn for_variants_of(
        project: &Project,
        access: Access,
        processes: &Arc<Processes>,
        events: &Events,
    ) -> Result<Self> {
        let store = Self::open(&project.lock_folder, access, processes.clone(), events.clone())?;
        if let Some(note) = project.set_note() {
            events(Event::Note(note));
        }
        let new_set = project.set.clone().filter(|set| !access.locked && !locked(&store.lock).has_set(set.name));
        Ok(Self { new_set: Mutex::new(new_set), ..store })
    }

    /// A store that goes by this machine's own pins, and is never saved.
    pub(crate) fn without_project(access: Access, processes: Arc<Processes>, events: Events) -> Self {
        Self {
            root: Self::default_root(),
            project: PathBuf::new(),
            access,
            lock: Mutex::default(),
            new_pins: Mutex::default(),
            new_set: Mutex::default(),
            pip: OnceCell::new(),
            client: OnceCell::new(),
            processes,
            events,
            _in_use: Self::use_lock().ok().filter(|lock| lock.lock_shared().is_ok()),
        }
    }

    /// Where a package is kept once it is downloaded.
    fn archive(&self, package: &Package) -> PathBuf {
        self.root.join("downloads").join(package.sha256.short()).join(&package.file)
    }

    /// Where a toolchain is once it is installed.
    fn folder(&self, pin: &Pin) -> PathBuf {
        let mut identity = pin.identity();
        if pin.version_of("torch").is_some() {
            identity = Digest::of_parts([&*identity.to_string(), TORCH_UNPACKING]);
        } else if pin.packages.iter().any(|package| nvidia_wheels::is_part(&package.name)) {
            identity = Digest::of_parts([&*identity.to_string(), NVIDIA_UNPACKING]);
        }
        self.root.join("installed").join(format!("{}-{}", pin.name, identity.short()))
    }

    /// Waits until no other process works under this name.
    async fn workplace(&self, name: &str) -> Result<Workplace> {
        let path = self.root.join("partial").join(name);
        spawn_blocking(move || {
            let lock = lock_file(&path.with_added_extension("lock"))?;
            lock.lock()?;
            remove_folder(&path)?;
            fs_err::create_dir_all(&path)?;
            Ok(Workplace { path, _lock: lock })
        })
        .await?
    }

    /// Says what is about to use the network, or fails under `--offline`.
    fn go_online(&self, need: &Need, doing: &str) -> Result<()> {
        if self.access.offline {
            let message = format!("`{}` lacks {need}, and `--offline` forbids fetching it", self.root.display());
            return Err(Diagnostic::new(message)
                .help(
                    "run once without `--offline`; `cukiln lock --fetch` gets what a project needs without building it",
                )
                .failed());
        }
        (self.events)(Event::Status(format!("{doing} {need}")));
        Ok(())
    }

    async fn client(&self) -> Result<&reqwest::Client> {
        self.client.get_or_try_init(|| async { download::client() }).await
    }

    /// The user's pip, or else one that is fetched.
    async fn pip(&self) -> Result<Pip> {
        let find = || async {
            let processes = self.processes.clone();
            match spawn_blocking(move || Pip::of_user(&processes)).await? {
                Some(pip) => Ok(pip),
                None => Box::pin(self.install(&Need::Python)).await.map(|tree| Pip::in_prefix(&tree.path)),
            }
        };
        self.pip.get_or_try_init(find).await.cloned()
    }

    /// Has pip fetch one pinned wheel, or else the newest of a toolchain, and moves them to the downloads.
    async fn download_wheels(
        &self,
        need: &Need,
        system: System,
        pinned: Option<&Package>,
        folder: &Path,
    ) -> Result<Vec<Package>> {
        self.go_online(need, "Downloading")?;
        let pip = self.pip().await?;
        let processes = self.processes.clone();
        let mut task = {
            let need = need.clone();
            let pinned = pinned.cloned();
            let folder = folder.to_owned();
            spawn_blocking(move || pip.download(&processes, &need, system, pinned.as_ref(), &folder))
        };
        let packages = loop {
            tokio::select! {
                done = &mut task => break done?,
                () = tokio::time::sleep(PROGRESS_INTERVAL) => {
                    (self.events)(Event::Download { name: need.to_string(), bytes: folder_size(folder), total: None });
                }
            }
        };
        (self.events)(Event::Downloaded { name: need.to_string() });
        let packages = packages?;
        for package in &packages {
            let archive = self.archive(pinned.unwrap_or(package));
            fs_err::create_dir_all(archive.parent().unwrap_or(folder))?;
            fs_err::rename(folder.join(&package.file), archive)?;
        }
        Ok(packages)
    }

    async fn fetch_git(&self, need: &Need, url: &str, revision: &str, folder: &Path) -> Result<String> {
        if !Path::new(url).is_dir() {
            self.go_online(need, "Fetching")?;
        }
        let processes = self.processes.clone();
        let url = url.to_owned();
        let revision = revision.to_owned();
        let folder = folder.to_owned();
        spawn_blocking(move || git::fetch(&processes, &url, &revision, &folder)).await?
    }

    /// Makes sure that a package is in the downloads, with the right hash.
    async fn download(&self, need: &Need, system: System, package: &Package) -> Result<PathBuf> {
        let archive = self.archive(package);
        let workplace = self.workplace(&package.sha256.short()).await?;
        let check = {
            let package = package.clone();
            let archive = archive.clone();
            spawn_blocking(move || download::check_hash(&package, &archive))
        };
        if check.await?.is_ok() {
            return Ok(archive);
        }
        let is_wheel = package.subdir.is_none();
        if is_wheel {
            if let Err(error) = self.download_wheels(need, system, Some(package), &workplace.path).await {
                // The file may have been pinned from pip's own index, and its hash is checked in any case.
                let Some(usual) = need.without_index() else { return Err(error) };
                self.download_wheels(&usual, system, Some(package), &workplace.path).await.map_err(|_| error)?;
            }
            download::check_hash(package, &archive)?;
        } else {
            if self.access.offline {
                self.go_online(need, "Downloading")?;
            }
            fs_err::create_dir_all(archive.parent().unwrap_or(&self.root))?;
            let client = self.client().await?;
            let url = conda::package_url(package)?;
            download::fetch(client, &url, package, &archive, &self.events).await?;
        }
        Ok(archive)
    }

    /// A package in the downloads. One that is there already is not read again.
    pub(crate) async fn downloaded(&self, need: &Need, system: System, package: &Package) -> Result<PathBuf> {
        let archive = self.archive(package);
        if archive.is_file() { Ok(archive) } else { self.download(need, system, package).await }
    }

    /// Fetches and unpacks what a pin names into an empty folder.
    async fn fill(&self, need: &Need, system: System, pin: &Pin, folder: &Path) -> Result<()> {
        if let Need::Library { origin: Origin::Git { git, .. }, .. } = need
            && let Some(commit) = &pin.commit
        {
            self.fetch_git(need, git, commit, folder).await?;
        }
        let downloads = futures::stream::iter(&pin.packages).map(|package| self.download(need, system, package));
        let archives: Vec<_> = downloads.buffered(PARALLEL_DOWNLOADS).try_collect().await?;
        let folder = folder.to_owned();
        spawn_blocking(move || unpack(&archives, &folder)).await?
    }

    /// A toolchain for this host, ready to use.
    pub async fn install(&self, need: &Need) -> Result<Tree> {
        self.install_for(need, Platform::native()).await
    }

    /// A toolchain for building on a platform, ready to use.
    pub(crate) async fn install_for(&self, need: &Need, platform: Platform) -> Result<Tree> {
        let pin = self.pin(need, platform).await?;
        let path = self.folder(&pin);
        let fill = async |folder: &Path| {
            (self.events)(Event::Status(format!("Installing {need}")));
            self.fill(need, need.system(platform), &pin, folder).await
        };
        self.make_once(&path, &pin.name, fill).await?;
        Ok(Tree { path, pin: Some(pin) })
    }

    /// A folder that is made once of installed toolchains. `fill` is given an empty one, and the path that it will get.
    pub(crate) async fn assemble(
        &self,
        name: &str,
        fill: impl AsyncFnOnce(&Path, &Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let path = self.root.join("assembled").join(name);
        self.make_once(&path, name, async |folder: &Path| fill(folder, &path).await).await?;
        Ok(path)
    }

    /// Makes the folder at `path` unless it is there. It is filled in the workplace `name`, and appears only when whole.
    async fn make_once(&self, path: &Path, name: &str, fill: impl AsyncFnOnce(&Path) -> Result<()>) -> Result<()> {
        if path.is_dir() {
            return Ok(());
        }
        let workplace = self.workplace(name).await?;
        // Another process may have made it during that wait.
        if !path.is_dir() {
            fill(&workplace.path).await?;
            fs_err::create_dir_all(path.parent().unwrap_or(path))?;
            fs_err::rename(&workplace.path, path)?;
        }
        Ok(())
    }

    /// The address of a package by the user's conda and pip settings, without credentials.
    pub(crate) async fn url(&self, need: &Need, system: System, package: &Package) -> Result<String> {
        if package.subdir.is_some() {
            return Ok(redact(conda::package_url(package)?.as_str()));
        }
        // pip downloads a wheel to name its address, so the answer is kept for as long as pip's settings stay.
        let memory = self.archive(package).with_file_name(format!("url-{}", pip::settings(need).short()));
        if let Ok(url) = fs_err::read_to_string(&memory) {
            return Ok(url);
        }
        self.go_online(need, "Locating")?;
        let workplace = self.workplace(&package.sha256.short()).await?;
        let pip = self.pip().await?;
        let processes = self.processes.clone();
        let need = need.clone();
        let package = package.clone();
        let task = spawn_blocking(move || {
            let url = pip.url(&processes, &need, system, &package, &workplace.path);
            remove_folder(&workplace.path)?;
            url
        });
        let url = task.await??;
        crate::util::write_atomic(&memory, &url)?;
        Ok(url)
    }
}
