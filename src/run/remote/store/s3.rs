//! Objects in a bucket of S3, or of a store that speaks its protocol. OpenDAL finds the credentials and signs.

use std::error::Error as _;

use async_trait::async_trait;
use bytes::Bytes;
use futures::TryStreamExt;
use opendal::{ErrorKind, HttpTransporter, OperationContext, Operator};
use opendal_http_transport_reqwest::ReqwestTransport;
use reqsign_aws_v4::{Credential, DefaultCredentialProvider};
use reqsign_core::{Context, ProvideCredential, ProvideCredentialChain, StaticEnv};
use reqwest::header::HeaderMap;
use url::Url;

use super::aws_settings::AwsSettings;
use super::http;
use super::objects::ObjectStore;
use crate::error::{Diagnostic, Result};
use crate::run::remote::exchange::Exchange;
use crate::run::remote::fault::{Answer, Fault, FaultKind};
use crate::run::remote::options::{RemoteOptions, plain_path};
use crate::run::remote::remote_store::IfPresent;
use crate::util::{causes, env};

/// A larger object goes in parts of this size. S3 takes none below 5 MiB but the last.
const PART_BYTES: usize = 8 << 20;

pub(super) struct Bucket(Operator);

/// Of a refusal, only S3's code for it is quoted. The rest may repeat the request, with its credentials.
impl From<opendal::Error> for Fault {
    fn from(error: opendal::Error) -> Self {
        let code = error.message().strip_prefix("S3Error { code: \"").and_then(|rest| rest.split('"').next());
        let message = match (error.source(), code) {
            (Some(source), _) => causes(source),
            (None, Some("AccessDenied")) => "it answered AccessDenied; even a reader needs `s3:ListBucket`".to_owned(),
            (None, Some(code)) => format!("it answered {code}"),
            (None, None) => format!("it refused the request ({})", error.kind()),
        };
        let kind = match error.kind() {
            ErrorKind::NotFound => FaultKind::Missing,
            ErrorKind::PermissionDenied => FaultKind::Credentials,
            ErrorKind::RateLimited => FaultKind::Busy,
            _ if error.is_temporary() => FaultKind::Transient,
            _ => FaultKind::Unusable,
        };
        kind.because(message)
    }
}

/// The fault of a write. An answer that OpenDAL has no name for, such as a full store's, may concern only that object.
fn write_fault(error: opendal::Error) -> Fault {
    let is_unnamed = error.kind() == ErrorKind::Unexpected && !error.is_temporary();
    let fault = Fault::from(error);
    if is_unnamed { Fault { kind: FaultKind::Rejected, ..fault } } else { fault }
}

/// Looks for credentials in AWS's usual places. An empty variable, which is what a missing secret gives, counts as unset.
#[derive(Debug)]
struct UsualCredentials(DefaultCredentialProvider);

impl ProvideCredential for UsualCredentials {
    type Credential = Credential;

    async fn provide_credential(&self, context: &Context) -> reqsign_core::Result<Option<Credential>> {
        let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        let envs = names.filter_map(|name| env(&name).map(|value| (name, value))).collect();
        let context = context.clone().with_env(StaticEnv { home_dir: context.home_dir(), envs });
        self.0.provide_credential(&context).await
    }
}

impl Bucket {
    pub fn new(url: &Url, options: &RemoteOptions) -> Result<Self> {
        let AwsSettings { region, endpoint } = AwsSettings::read()?;
        // Each request names the key, and carries a session's token as it is.
        options.check_private(&endpoint)?;
        let credentials = UsualCredentials(DefaultCredentialProvider::new());
        let bucket = opendal::services::S3::default()
            .bucket(url.host_str().unwrap_or_default())
            .root(&plain_path(url))
            .region(&region)
            .endpoint(endpoint.as_str())
            .credential_provider_chain(ProvideCredentialChain::new().push(credentials));
        let operator = Operator::new(bucket).map_err(|error| {
            Diagnostic::new(format!("cannot set up S3: {}", error.message()))
                .help("check the bucket's name, AWS_REGION and AWS_ENDPOINT_URL")
                .input()
        })?;
        let transport = HttpTransporter::new(ReqwestTransport::new(http::client(&endpoint, &HeaderMap::new())?));
        Ok(Self(operator.with_context(OperationContext::new().with_http_transport(transport))))
    }

    async fn put_in_parts(&self, name: &str, bytes: Bytes, exchange: &Exchange) -> opendal::Result<()> {
        let mut writer = self.0.writer(name).await?;
        for part in bytes.chunks(PART_BYTES) {
            exchange.sending(part.len());
            writer.write(bytes.slice_ref(part)).await?;
        }
        // The writer holds each part back until it has the next.
        exchange.allow_for(2 * PART_BYTES);
        writer.close().await?;
        Ok(())
    }
}

#[async_trait]
impl ObjectStore for Bucket {
    async fn get(&self, name: &str, limit: u64, exchange: &Exchange) -> Answer<Bytes> {
        let chunks = self.0.reader(name).await?.into_stream(..).await?;
        exchange.receive(chunks.map_ok(|buffer| buffer.to_bytes()).err_into(), limit).await
    }

    async fn head(&self, name: &str) -> Answer<()> {
        self.0.stat(name).await?;
        Ok(())
    }

    async fn put(&self, name: &str, bytes: Bytes, if_present: IfPresent, exchange: &Exchange) -> Answer<()> {
        if bytes.len() > PART_BYTES {
            return self.put_in_parts(name, bytes, exchange).await.map_err(write_fault);
        }
        exchange.sending(bytes.len());
        if if_present == IfPresent::Keep {
            match self.0.write_with(name, bytes.clone()).if_not_exists(true).await {
                // Some stores have no conditional write.
                Err(error) if error.message().contains("NotImplemented") => {}
                Err(error) if error.kind() != ErrorKind::ConditionNotMatch => return Err(write_fault(error)),
                _ => return Ok(()),
            }
        }
        self.0.write(name, bytes).await.map_err(write_fault)?;
        Ok(())
    }
}
