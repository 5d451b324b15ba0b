//! Objects as files in a shared folder.

use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream;
use tokio::task::spawn_blocking;
use url::Url;

use super::objects::ObjectStore;
use crate::error::{Diagnostic, Result};
use crate::run::remote::exchange::Exchange;
use crate::run::remote::fault::{Answer, Fault, FaultKind};
use crate::run::remote::remote_store::IfPresent;
use crate::util::{at_path, causes};

const READ_BYTES: u64 = 1 << 20;

/// Each access is on a thread of its own, so that a mount which hangs can be left behind.
#[derive(Clone)]
pub(super) struct Folder {
    root: PathBuf,
    /// A writer makes the folder. For a reader, its absence is a mistyped or unmounted share.
    must_exist: bool,
}

fn write(path: &Path, chunks: impl Iterator<Item = Bytes>, if_present: IfPresent) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs_err::create_dir_all(folder)?;
    // Unlike a usual temporary file, it may be read by all whom the umask allows.
    let mut file =
        tempfile::Builder::new().prefix(".cukiln-tmp").make_in(folder, |path| fs_err::File::create_new(path))?;
    for chunk in chunks {
        file.as_file_mut().write_all(&chunk)?;
    }
    let renamed = match if_present {
        IfPresent::Keep => file.persist_noclobber(path),
        IfPresent::Replace => file.persist(path),
    };
    match renamed {
        Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(at_path(path)(failure.error)),
        _ => Ok(()),
    }
}

impl Folder {
    pub fn new(url: &Url, will_write: bool) -> Result<Self> {
        let root =
            url.to_file_path().map_err(|()| Diagnostic::new("the remote cache's URL names no folder").input())?;
        Ok(Self { root, must_exist: !will_write })
    }

    fn fault(&self, error: io::Error) -> Fault {
        let kind = match error.kind() {
            ErrorKind::NotFound if self.must_exist && !self.root.is_dir() => {
                return FaultKind::Unusable.because("there is no such folder");
            }
            ErrorKind::NotFound => FaultKind::Missing,
            ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => FaultKind::Credentials,
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => FaultKind::Rejected,
            ErrorKind::NotADirectory => FaultKind::Unusable,
            _ => FaultKind::Transient,
        };
        kind.because(causes(&error))
    }

    async fn access<T: Send + 'static>(&self, work: impl FnOnce() -> io::Result<T> + Send + 'static) -> Answer<T> {
        let folder = self.clone();
        spawn_blocking(move || work().map_err(|error| folder.fault(error))).await?
    }
}

#[async_trait]
impl ObjectStore for Folder {
    async fn get(&self, name: &str, limit: u64, exchange: &Exchange) -> Answer<Bytes> {
        let path = self.root.join(name);
        let file = self.access(|| fs_err::File::open(path)).await?;
        let next_chunk = |mut file: fs_err::File| {
            self.access(move || {
                let mut chunk = Vec::new();
                (&mut file).take(READ_BYTES).read_to_end(&mut chunk)?;
                Ok((!chunk.is_empty()).then(|| (Bytes::from(chunk), file)))
            })
        };
        exchange.receive(stream::try_unfold(file, next_chunk), limit).await
    }

    async fn head(&self, name: &str) -> Answer<()> {
        let path = self.root.join(name);
        self.access(|| fs_err::metadata(path).map(drop)).await
    }

    async fn put(&self, name: &str, bytes: Bytes, if_present: IfPresent, exchange: &Exchange) -> Answer<()> {
        let path = self.root.join(name);
        let chunks = exchange.chunks(bytes);
        self.access(move || write(&path, chunks, if_present)).await
    }
}
