//! A build that writes to a remote cache which is slower than the build.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bazel_remote_apis::build::bazel::remote::execution::v2::ActionResult;
use reqwest::header::HeaderMap;
use tokio::time::{Instant, sleep};

use super::content::{CasDigest, Content};
use super::exchange::Exchange;
use super::fault::{Answer, FaultKind};
use super::remote_store::{IfPresent, RemoteStore};
use super::{Purpose, Remote, RemoteCache, Scratch, Server, Service, Transfers};
use crate::digest::Digest;
use crate::event::Events;
use crate::run::store::MemoryStore;
use crate::run::tests::fake::{Build, step};

const TIMEOUT: Duration = Duration::from_secs(20);

/// Has nothing, and takes a while to say so.
struct SlowStore(Duration);

#[async_trait]
impl RemoteStore for SlowStore {
    async fn record(&self, _: Digest, _: Exchange) -> Answer<ActionResult> {
        sleep(self.0).await;
        Err(FaultKind::Missing.because("it is empty"))
    }

    async fn put_record(&self, _: Digest, _: &ActionResult, _: IfPresent, _: Exchange) -> Answer<()> {
        Ok(())
    }

    async fn download(&self, _: CasDigest, _: Exchange) -> Answer<Content> {
        Err(FaultKind::Missing.because("it is empty"))
    }

    async fn check_present(&self, _: &[CasDigest]) -> Answer<()> {
        Err(FaultKind::Missing.because("it is empty"))
    }

    async fn upload(&self, _: &[Content], _: IfPresent, _: Exchange) -> Answer<()> {
        Ok(())
    }
}

fn remote(delay: Duration) -> Remote {
    let events: Events = Arc::new(|_| ());
    let server = Server::new(&"file:///cache".parse().unwrap(), &HeaderMap::new(), 1, &events);
    let transfers = Transfers::new(TIMEOUT, Scratch::new(&std::env::temp_dir()).unwrap());
    let reading = Service::new(&server, Purpose::Read, &transfers);
    let writing = Service::new(&server, Purpose::Write, &transfers);
    let cache = RemoteCache::new(Digest::of("slow"), Arc::new(SlowStore(delay)), reading, Some(writing));
    Remote { cache: Some(Arc::new(cache)), ..Remote::default() }
}

/// How long a source waits to begin, on the paused clock, after a step has left ten bytes to upload.
async fn wait_of_the_next_source(capacity: u64, delay: Duration) -> Duration {
    let store = Arc::new(MemoryStore::default());
    store.contents().capacity = Some(capacity);
    let build = Build::on(store, remote(delay), 1);
    let mut first = step("ten bytes.", 1.0);
    // Such a result is written to a remote cache without being asked for there first.
    first.portability = crate::run::Portability::Directives;
    let output = build.runner.run_now(first).await.unwrap();

    let start = Instant::now();
    let mut graph = build.graph();
    let source =
        graph.add("variant", 1.0, (), |context, ()| async move { context.scoped(|_| async { Ok(output) }).await });
    graph.run(false).await.require(source).unwrap();
    start.elapsed()
}

#[tokio::test(start_paused = true)]
async fn a_source_waits_while_uploads_hold_over_a_quarter_of_the_cache() {
    let delay = Duration::from_secs(5);
    assert_eq!(wait_of_the_next_source(40, delay).await.as_secs(), 0);
    assert_eq!(wait_of_the_next_source(39, delay).await.as_secs(), delay.as_secs());
}

#[tokio::test(start_paused = true)]
async fn a_cache_that_hangs_holds_it_up_only_until_that_is_given_up() {
    let waited = wait_of_the_next_source(39, 1000 * TIMEOUT).await;
    assert_eq!(waited.as_secs(), 2 * TIMEOUT.as_secs());
}
