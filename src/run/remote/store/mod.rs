//! Where a remote cache keeps its bytes. Each has the two parts of Bazel's cache: content by its hash, and records.

mod aws_settings;
mod folder;
mod http;
mod objects;
mod s3;

use std::sync::Arc;

use async_trait::async_trait;
use bazel_remote_apis::build::bazel::remote::execution::v2::ActionResult;
use reqwest::header::HeaderMap;
use url::{Position, Url};

use super::content::{CasDigest, Content};
use super::exchange::Exchange;
use super::fault::Answer;
use super::grpc::{Connection, GrpcCache};
use super::options::{RemoteOptions, plain_path};
use crate::digest::Digest;
use crate::error::Result;
use objects::Objects;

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

/// The store at a URL of one of the known schemes. Nothing is sent yet.
pub(super) fn open(url: &Url, headers: &HeaderMap, options: &RemoteOptions) -> Result<Arc<dyn RemoteStore>> {
    Ok(match url.scheme() {
        "file" => Arc::new(Objects(folder::Folder::new(url, options.writes_cache)?)),
        "s3" => Arc::new(Objects(s3::Bucket::new(url, options)?)),
        "http" | "https" => Arc::new(Objects(http::HttpStore::new(url, headers)?)),
        _ => Arc::new(GrpcCache::new(Connection::new(url, headers)?)),
    })
}

/// Tells a cache or an executor from all others, whatever the credentials are.
pub(super) fn server_id(url: &Url) -> Result<Digest> {
    let place = |url: &Url| {
        format!("{}://{}/{}", url.scheme(), &url[Position::BeforeHost..Position::AfterPort], plain_path(url))
    };
    // Each store of S3's protocol has its own names for buckets.
    let endpoint =
        if url.scheme() == "s3" { place(&aws_settings::AwsSettings::read()?.endpoint) } else { String::new() };
    Ok(Digest::of_parts([place(url), endpoint]))
}
