//! A server's content-addressable storage: small content in batches, and the rest as streams.

use std::collections::HashSet;
use std::sync::Arc;

use bazel_remote_apis::build::bazel::remote::execution::v2::content_addressable_storage_client::ContentAddressableStorageClient;
use bazel_remote_apis::build::bazel::remote::execution::v2::{
    BatchUpdateBlobsRequest, FindMissingBlobsRequest, batch_update_blobs_request, compressor,
};
use bazel_remote_apis::google::bytestream::byte_stream_client::ByteStreamClient;
use bazel_remote_apis::google::bytestream::{ReadRequest, WriteRequest};
use bytes::Bytes;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use tokio::task::spawn_blocking;

use super::{Connection, status};
use crate::run::remote::content::{CasDigest, Content};
use crate::run::remote::exchange::Exchange;
use crate::run::remote::fault::{Answer, FaultKind};
use crate::util::bytes;

/// Larger content is streamed, which can be compressed and shows its progress.
const LARGEST_IN_BATCH: u64 = 64 << 10;
/// Whatever a server states, its gRPC library may refuse a message of 4 MB.
const LARGEST_BATCH: u64 = 1 << 20;
/// More than a digest and its framing take in a batch. Some servers count those towards their limit.
const BYTES_PER_ITEM: u64 = 128;
/// How many calls one upload makes at once. Servers limit those that are open.
const CALLS_AT_ONCE: usize = 8;
/// The committed size of a compressed upload that another client has finished first.
const ALREADY_COMMITTED: i64 = -1;

/// Whether content is compressed on the wire.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::run::remote) enum Compression {
    /// With zstd, if the server offers that.
    Offered,
    /// For content that is compressed already.
    Never,
}

pub(in crate::run::remote) struct Cas {
    pub connection: Arc<Connection>,
    pub compression: Compression,
}

/// Content that has been fetched and verified.
pub(in crate::run::remote) struct Download {
    pub content: Content,
    /// The same as it arrived, if that was compressed.
    pub as_zstd: Option<Bytes>,
}

/// Content by how it travels.
#[derive(Default)]
struct Shipment<'a> {
    batches: Vec<Vec<&'a Content>>,
    streams: Vec<&'a Content>,
}

impl<'a> Shipment<'a> {
    /// `stated_limit` is the server's on a batch. It is 0 if there is none.
    fn of(contents: &'a [Content], stated_limit: i64) -> Self {
        let limit = if stated_limit > 0 { LARGEST_BATCH.min(stated_limit as u64) } else { LARGEST_BATCH };
        let mut shipment = Self::default();
        let mut room = 0;
        for content in contents {
            let size = content.digest.size + BYTES_PER_ITEM;
            if size > limit.min(LARGEST_IN_BATCH) {
                shipment.streams.push(content);
            } else if size <= room
                && let Some(batch) = shipment.batches.last_mut()
            {
                batch.push(content);
                room -= size;
            } else {
                shipment.batches.push(vec![content]);
                room = limit - size;
            }
        }
        shipment
    }
}

impl Cas {
    async fn uses_zstd(&self) -> Answer<bool> {
        let offered = &self.connection.capabilities().await?.cache.supported_compressors;
        Ok(self.compression == Compression::Offered && offered.contains(&compressor::Value::Zstd.into()))
    }

    /// `infix` is what an upload has after the instance.
    fn resource_name(&self, infix: &str, digest: CasDigest, is_compressed: bool) -> String {
        let form = if is_compressed { "compressed-blobs/zstd" } else { "blobs" };
        let name = format!("{}/{infix}{form}/{}/{}", self.connection.instance, digest.sha256, digest.size);
        name.trim_start_matches('/').to_owned()
    }

    pub async fn download(&self, digest: CasDigest, exchange: Exchange) -> Answer<Download> {
        if digest.size == 0 {
            return Ok(Download { content: Content::verified(Bytes::new(), digest).await?, as_zstd: None });
        }
        let is_compressed = self.uses_zstd().await?;
        let request =
            ReadRequest { resource_name: self.resource_name("", digest, is_compressed), ..Default::default() };
        let responses = ByteStreamClient::new(self.connection.transport.clone()).read(request).await?.into_inner();
        let chunks = responses.map_ok(|response| Bytes::from(response.data)).err_into();
        // Content that does not compress grows a little, and more where a server ends a frame with each message.
        let mut bytes = exchange.receive(chunks, 2 * digest.size + LARGEST_IN_BATCH).await?;
        let as_zstd = is_compressed.then(|| bytes.clone());
        if is_compressed {
            bytes = spawn_blocking(move || exchange.scratch().decompress(&bytes, digest.size)).await??;
        }
        Ok(Download { content: Content::verified(bytes, digest).await?, as_zstd })
    }

    /// Those that the server lacks. Asking also makes it keep the rest for longer.
    pub async fn find_missing(&self, digests: &[CasDigest]) -> Answer<HashSet<CasDigest>> {
        let request = FindMissingBlobsRequest {
            instance_name: self.connection.instance.clone(),
            blob_digests: digests.iter().copied().map(Into::into).collect(),
            ..Default::default()
        };
        let mut client = ContentAddressableStorageClient::new(self.connection.transport.clone());
        let missing = client.find_missing_blobs(request).await?.into_inner().missing_blob_digests;
        missing.iter().map(|digest| CasDigest::parse(Some(digest))).collect()
    }

    /// Uploads what the server lacks.
    pub async fn upload_missing(&self, contents: &[Content], exchange: Exchange) -> Answer<()> {
        let digests: Vec<_> = contents.iter().map(|content| content.digest).collect();
        let mut missing = self.find_missing(&digests).await?;
        exchange.progress();
        let wanted: Vec<_> = contents.iter().filter(|content| missing.remove(&content.digest)).cloned().collect();
        self.upload(&wanted, exchange).await
    }

    pub async fn upload(&self, contents: &[Content], exchange: Exchange) -> Answer<()> {
        let stated = &self.connection.capabilities().await?.cache;
        let largest = contents.iter().map(|content| content.digest.size).max().unwrap_or_default();
        if stated.max_cas_blob_size_bytes > 0 && largest > stated.max_cas_blob_size_bytes as u64 {
            let limit = bytes(stated.max_cas_blob_size_bytes as u64);
            return Err(
                FaultKind::Rejected.because(format!("it takes no file over {limit}, and one has {}", bytes(largest)))
            );
        }
        let shipment = Shipment::of(contents, stated.max_batch_total_size_bytes);
        let mut calls: Vec<_> =
            shipment.batches.iter().map(|batch| self.send_batch(batch, &exchange).boxed()).collect();
        calls.extend(shipment.streams.iter().map(|content| self.send_stream(content, &exchange).boxed()));
        // One that fails leaves the others to end, so that a retry has less to send.
        let answers = stream::iter(calls).buffer_unordered(CALLS_AT_ONCE).collect::<Vec<_>>().boxed().await;
        answers.into_iter().collect()
    }

    async fn send_batch(&self, batch: &[&Content], exchange: &Exchange) -> Answer<()> {
        let item = |content: &&Content| batch_update_blobs_request::Request {
            digest: Some(content.digest.into()),
            data: content.bytes.to_vec(),
            ..Default::default()
        };
        let request = BatchUpdateBlobsRequest {
            instance_name: self.connection.instance.clone(),
            requests: batch.iter().map(item).collect(),
            ..Default::default()
        };
        exchange.sending(batch.iter().map(|content| content.bytes.len()).sum());
        let mut client = ContentAddressableStorageClient::new(self.connection.transport.clone());
        let responses = client.batch_update_blobs(request).await?.into_inner().responses;
        responses.iter().try_for_each(|response| status::check(response.status.as_ref()))
    }

    async fn send_stream(&self, content: &Content, exchange: &Exchange) -> Answer<()> {
        // Servers must act as if they had it.
        if content.bytes.is_empty() {
            return Ok(());
        }
        let is_compressed = self.uses_zstd().await?;
        let mut bytes = content.bytes.clone();
        if is_compressed {
            let scratch = exchange.scratch();
            bytes = spawn_blocking(move || scratch.compress(&*bytes)).await??;
        }
        let length = bytes.len() as i64;
        // A name of its own keeps a retry, and another upload of the same content, from meeting this one.
        let mut name = self.resource_name(&format!("uploads/{}/", uuid::Uuid::new_v4()), content.digest, is_compressed);
        let mut offset = 0;
        let requests = exchange.chunks(bytes).map(move |chunk| {
            let write_offset = offset;
            offset += chunk.len() as i64;
            WriteRequest {
                // Only the first must have it.
                resource_name: std::mem::take(&mut name),
                write_offset,
                finish_write: offset == length,
                data: chunk.to_vec(),
            }
        });
        let response = ByteStreamClient::new(self.connection.transport.clone()).write(stream::iter(requests)).await?;
        // For a compressed upload, servers differ in which of the two sizes they give.
        if [length, content.digest.size as i64, ALREADY_COMMITTED].contains(&response.get_ref().committed_size) {
            Ok(())
        } else {
            Err(FaultKind::Transient.because("it took only a part of an upload"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_batch_is_over_the_servers_limit_or_a_messages() {
        let contents = |sizes: &[usize]| sizes.iter().map(|size| Content::new(vec![0; *size])).collect::<Vec<_>>();
        let shape = |sizes: &[usize], limit| {
            let contents = contents(sizes);
            let shipment = Shipment::of(&contents, limit);
            (shipment.batches.iter().map(Vec::len).collect::<Vec<_>>(), shipment.streams.len())
        };
        assert_eq!(shape(&[300, 300, 900, 300, 10], 1000), (vec![2, 2], 1));
        assert_eq!(shape(&[60_000; 20], 0), (vec![17, 3], 0));
        assert_eq!(shape(&[70_000, 10], 1 << 30), (vec![1], 1));
    }
}
