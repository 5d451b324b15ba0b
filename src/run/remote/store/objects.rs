//! A remote cache on anything that stores bytes by name, laid out as Bazel's HTTP cache is: `cas/HASH` and `ac/HASH`.

use async_trait::async_trait;
use bazel_remote_apis::build::bazel::remote::execution::v2::ActionResult;
use bytes::Bytes;
use futures::future::{join_all, try_join_all};
use prost::Message;

use crate::digest::Digest;
use crate::run::remote::content::{CasDigest, Content};
use crate::run::remote::exchange::Exchange;
use crate::run::remote::fault::{Answer, FaultKind, unless_missing};
use crate::run::remote::remote_store::{IfPresent, RemoteStore};

const LARGEST_RECORD: u64 = 1 << 20;

/// What it does not have is a `Missing` fault.
#[async_trait]
pub(super) trait ObjectStore: Send + Sync {
    /// Fails for an object of more than `limit` bytes.
    async fn get(&self, name: &str, limit: u64, exchange: &Exchange) -> Answer<Bytes>;

    /// Succeeds if the object is there.
    async fn head(&self, name: &str) -> Answer<()>;

    async fn put(&self, name: &str, bytes: Bytes, if_present: IfPresent, exchange: &Exchange) -> Answer<()>;
}

pub(super) struct Objects<S>(pub S);

fn record_name(address: Digest) -> String {
    format!("ac/{address}")
}

fn content_name(digest: CasDigest) -> String {
    format!("cas/{}", digest.sha256)
}

#[async_trait]
impl<S: ObjectStore> RemoteStore for Objects<S> {
    async fn record(&self, address: Digest, exchange: Exchange) -> Answer<ActionResult> {
        let bytes = self.0.get(&record_name(address), LARGEST_RECORD, &exchange).await?;
        ActionResult::decode(bytes).map_err(|_| FaultKind::Damaged.because("it gave a record that cannot be read"))
    }

    async fn put_record(
        &self,
        address: Digest,
        record: &ActionResult,
        if_present: IfPresent,
        exchange: Exchange,
    ) -> Answer<()> {
        self.0.put(&record_name(address), record.encode_to_vec().into(), if_present, &exchange).await
    }

    async fn download(&self, digest: CasDigest, exchange: Exchange) -> Answer<Content> {
        Content::verified(self.0.get(&content_name(digest), digest.size, &exchange).await?, digest).await
    }

    async fn check_present(&self, digests: &[CasDigest]) -> Answer<()> {
        let names: Vec<_> = digests.iter().copied().map(content_name).collect();
        let questions: Vec<_> = names.iter().map(|name| self.0.head(name)).collect();
        try_join_all(questions).await.map(drop)
    }

    async fn upload(&self, contents: &[Content], if_present: IfPresent, exchange: Exchange) -> Answer<()> {
        let upload = async |content: &Content| {
            let name = content_name(content.digest);
            if if_present == IfPresent::Keep && unless_missing(self.0.head(&name).await)?.is_some() {
                return Ok(());
            }
            // All writers of this name write the same bytes.
            self.0.put(&name, content.bytes.clone(), IfPresent::Replace, &exchange).await
        };
        let uploads: Vec<_> = contents.iter().map(upload).collect();
        // One that fails leaves the others to end, so that a retry has less to send.
        join_all(uploads).await.into_iter().collect()
    }
}
