//! A remote cache on a server's action cache and its content-addressable storage.

use std::sync::Arc;

use async_trait::async_trait;
use bazel_remote_apis::build::bazel::remote::execution::v2::action_cache_client::ActionCacheClient;
use bazel_remote_apis::build::bazel::remote::execution::v2::{
    Action, ActionResult, Command, Directory, GetActionResultRequest, UpdateActionResultRequest,
};

use super::{Cas, Compression, Connection};
use crate::digest::Digest;
use crate::run::remote::content::{CasDigest, Content};
use crate::run::remote::exchange::Exchange;
use crate::run::remote::fault::{Answer, FaultKind};
use crate::run::remote::remote_store::{IfPresent, RemoteStore};

pub(in crate::run::remote) struct GrpcCache(Cas);

/// The API keeps results under actions, which a writer must upload. This one stands for an address, and is never run.
struct NamingAction {
    action: Content,
    command: Content,
}

impl NamingAction {
    fn of(address: Digest) -> Self {
        let arguments = vec!["cukiln-record".to_owned(), address.to_string()];
        let command = Content::of_message(&Command { arguments, ..Default::default() });
        let action = Content::of_message(&Action {
            command_digest: Some(command.digest.into()),
            // It is empty content, which every server has.
            input_root_digest: Some(Content::of_message(&Directory::default()).digest.into()),
            ..Default::default()
        });
        Self { action, command }
    }
}

impl GrpcCache {
    pub fn new(connection: Arc<Connection>) -> Self {
        Self(Cas { connection, compression: Compression::Never })
    }

    /// Nothing is uploaded to a server that would refuse the record.
    async fn check_writable(&self) -> Answer<()> {
        let stated = &self.0.connection.capabilities().await?.cache.action_cache_update_capabilities;
        if stated.is_some_and(|updates| !updates.update_enabled) {
            return Err(FaultKind::Credentials.because("it does not let this client write results"));
        }
        Ok(())
    }
}

#[async_trait]
impl RemoteStore for GrpcCache {
    async fn record(&self, address: Digest, exchange: Exchange) -> Answer<ActionResult> {
        let connection = &self.0.connection;
        connection.capabilities().await?;
        exchange.progress();
        let request = GetActionResultRequest {
            instance_name: connection.instance.clone(),
            action_digest: Some(NamingAction::of(address).action.digest.into()),
            ..Default::default()
        };
        Ok(ActionCacheClient::new(connection.transport.clone()).get_action_result(request).await?.into_inner())
    }

    /// The API has no conditional write.
    async fn put_record(&self, address: Digest, record: &ActionResult, _: IfPresent, exchange: Exchange) -> Answer<()> {
        let connection = &self.0.connection;
        let NamingAction { action, command } = NamingAction::of(address);
        let request = UpdateActionResultRequest {
            instance_name: connection.instance.clone(),
            action_digest: Some(action.digest.into()),
            action_result: Some(record.clone()),
            ..Default::default()
        };
        self.0.upload(&[action, command], exchange.clone()).await?;
        exchange.progress();
        ActionCacheClient::new(connection.transport.clone()).update_action_result(request).await?;
        Ok(())
    }

    async fn download(&self, digest: CasDigest, exchange: Exchange) -> Answer<Content> {
        Ok(self.0.download(digest, exchange).await?.content)
    }

    async fn check_present(&self, digests: &[CasDigest]) -> Answer<()> {
        let missing = self.0.find_missing(digests).await?;
        if missing.is_empty() { Ok(()) } else { Err(FaultKind::Missing.because("it has lost a file")) }
    }

    async fn upload(&self, contents: &[Content], if_present: IfPresent, exchange: Exchange) -> Answer<()> {
        self.check_writable().await?;
        match if_present {
            IfPresent::Keep => self.0.upload_missing(contents, exchange).await,
            IfPresent::Replace => self.0.upload(contents, exchange).await,
        }
    }
}
