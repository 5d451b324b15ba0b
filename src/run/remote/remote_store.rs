//! What a remote cache must offer. These are the two parts of Bazel's cache: content by its hash, and records.

use async_trait::async_trait;
use bazel_remote_apis::build::bazel::remote::execution::v2::ActionResult;

use super::content::{CasDigest, Content};
use super::exchange::Exchange;
use super::fault::Answer;
use crate::digest::Digest;

/// What a write does where something is already stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum IfPresent {
    /// The write succeeds, and leaves it. A store that cannot tell replaces it.
    Keep,
    Replace,
}

/// Each method makes one attempt. What the store does not have is a `Missing` fault.
#[async_trait]
pub(super) trait RemoteStore: Send + Sync {
    async fn record(&self, address: Digest, exchange: Exchange) -> Answer<ActionResult>;

    async fn put_record(
        &self,
        address: Digest,
        record: &ActionResult,
        if_present: IfPresent,
        exchange: Exchange,
    ) -> Answer<()>;

    /// Content that has been verified.
    async fn download(&self, digest: CasDigest, exchange: Exchange) -> Answer<Content>;

    /// Succeeds if it has all of some content.
    async fn check_present(&self, digests: &[CasDigest]) -> Answer<()>;

    async fn upload(&self, contents: &[Content], if_present: IfPresent, exchange: Exchange) -> Answer<()>;
}
