//! Where a remote cache keeps its bytes. The scheme of its URL chooses.

mod aws_settings;
mod folder;
mod http;
mod objects;
mod s3;

use std::sync::Arc;

use reqwest::header::HeaderMap;
use url::{Position, Url};

use super::grpc::{Connection, GrpcCache};
use super::options::{RemoteOptions, plain_path};
use super::remote_store::RemoteStore;
use crate::digest::Digest;
use crate::error::Result;
use objects::Objects;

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
