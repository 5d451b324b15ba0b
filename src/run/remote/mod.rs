//! Other machines: a cache behind the local one, and workers beside the local processes.
//!
//! Both only ever save time. After any fault the work is done on this machine, as if there were no server.

mod backlog;
mod cache;
mod content;
mod entry;
mod exchange;
mod executor;
mod fault;
mod grpc;
mod header_tree;
mod input_root;
mod loader;
mod luggage;
mod options;
mod remote_store;
mod service;
mod store;
#[cfg(test)]
mod tests;
mod throttle;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc;

use cache::RemoteCache;
use content::Scratch;
use exchange::Transfers;
use executor::{CANCELLING_TIME, RemoteExecutor};
pub(super) use executor::{Outcome, RemoteExecution};
use grpc::Connection;
pub(super) use luggage::Luggage;
pub use options::RemoteOptions;
use serde::Serialize;
use service::{Purpose, Server, Service};
use throttle::Throttle;

use crate::digest::Digest;
use crate::error::Result;
use crate::event::{Event, Events};
use crate::process::Processes;

/// The bytes that went to and from remote caches and executors, as they were on the wire but for the protocols' own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Transferred {
    /// What came from them.
    pub fetched: u64,
    /// What went to them.
    pub sent: u64,
}

/// A remote executor, with a queue of its own.
pub(super) struct Farm {
    /// Marks the results that it gives.
    pub id: Digest,
    pub executor: RemoteExecutor,
    pub throttle: Arc<Throttle>,
}

/// The servers of one command. The default is none.
#[derive(Clone, Default)]
pub(crate) struct Remote {
    pub(super) cache: Option<Arc<RemoteCache>>,
    pub(super) farm: Option<Arc<Farm>>,
    /// The servers that the command names. A result from any other is not used, even if the local cache has it.
    pub(super) trusted: BTreeSet<Digest>,
    transfers: Option<Arc<Transfers>>,
}

/// Makes Ctrl-C stop the workers along with the local processes.
fn cancel_after_stop(farm: &Arc<Farm>, processes: &Processes) {
    let farm = Arc::downgrade(farm);
    let runtime = tokio::runtime::Handle::current();
    processes.after_stop(move || {
        let Some(farm) = farm.upgrade() else { return };
        let (done, wait) = mpsc::channel::<()>();
        runtime.spawn(async move {
            farm.executor.shut_down().await;
            drop(done);
        });
        let _ = wait.recv_timeout(CANCELLING_TIME);
    });
}

impl Remote {
    /// Checks the options. No server is contacted before a step needs it. Large transfers wait in `scratch`.
    pub fn open(options: &RemoteOptions, scratch: &Path, processes: &Arc<Processes>, events: &Events) -> Result<Self> {
        for flag in options.idle_flags() {
            events(Event::Note(format!("{flag} has no effect, since no server that it is for is in use")));
        }
        if !options.is_used() {
            return Ok(Self::default());
        }
        let transfers = Transfers::new(options.longest_silence(), Scratch::new(scratch)?);
        let mut remote = Self { transfers: Some(transfers.clone()), ..Self::default() };

        let mut cache_server = None;
        if let Some(url) = options.cache_url()? {
            let headers = options.headers_for_cache(&url)?;
            let server = Server::new(&url, &headers, options.most_jobs(), events);
            let store = store::open(&url, &headers, options)?;
            let reading = Service::new(&server, Purpose::Read, &transfers);
            let writing = options.writes_cache.then(|| Service::new(&server, Purpose::Write, &transfers));
            remote.cache = Some(Arc::new(RemoteCache::new(store::server_id(&url)?, store, reading, writing)));
            cache_server = Some((server, url, headers));
        }
        if let Some(url) = options.executor_url()? {
            let headers = options.headers_for_executor(&url)?;
            let server = match cache_server {
                Some((server, of_cache, same)) if of_cache.authority() == url.authority() && same == headers => server,
                _ => Server::new(&url, &headers, options.most_jobs(), events),
            };
            let service = Service::new(&server, Purpose::Execute, &transfers);
            let connection = Connection::new(&url, &headers)?;
            let executor = RemoteExecutor::new(service, connection, options.sorted_properties()?, processes);
            let farm = Arc::new(Farm { id: store::server_id(&url)?, executor, throttle: server.throttle.clone() });
            cancel_after_stop(&farm, processes);
            remote.farm = Some(farm);
        }
        Ok(remote)
    }

    /// Accepts what the servers in `options` have given before, whether or not they are reached now.
    pub fn trusting(self, options: &RemoteOptions) -> Result<Self> {
        let urls = [options.cache_url()?, options.executor_url()?];
        Ok(Self { trusted: urls.iter().flatten().map(store::server_id).collect::<Result<_>>()?, ..self })
    }

    /// Ends a command's use of the servers: cancels the actions that nobody waits for, and completes the uploads.
    pub async fn finish(&self) {
        if let Some(farm) = &self.farm {
            let _ = tokio::time::timeout(CANCELLING_TIME, farm.executor.shut_down()).await;
        }
        if let Some(cache) = &self.cache {
            cache.finish().await;
        }
    }

    pub fn transferred(&self) -> Transferred {
        let Some(transfers) = &self.transfers else { return Transferred::default() };
        Transferred {
            fetched: transfers.bytes_fetched.load(Ordering::Relaxed),
            sent: transfers.bytes_sent.load(Ordering::Relaxed),
        }
    }
}
