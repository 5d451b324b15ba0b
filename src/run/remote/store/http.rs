//! Objects on a server that takes GET, HEAD and PUT.

use std::convert::Infallible;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{TryStreamExt, stream};
use reqwest::header::{CONTENT_LENGTH, HeaderMap, IF_NONE_MATCH, RETRY_AFTER};
use reqwest::{Body, Client, Response, StatusCode, redirect};
use url::Url;

use super::objects::ObjectStore;
use crate::error::{Diagnostic, Result};
use crate::run::remote::exchange::Exchange;
use crate::run::remote::fault::{Answer, Fault, FaultKind};
use crate::run::remote::options::is_loopback;
use crate::run::remote::remote_store::IfPresent;
use crate::util::causes;

pub(super) struct HttpStore {
    client: Client,
    /// Its user, password and query go with each request.
    base: Url,
}

/// It follows no redirect, which would take the credentials to a host that the user did not name.
pub(super) fn client(server: &Url, headers: &HeaderMap) -> Result<Client> {
    let mut builder = Client::builder()
        .user_agent(concat!("cukiln/", env!("CARGO_PKG_VERSION")))
        .default_headers(headers.clone())
        .redirect(redirect::Policy::none());
    // A proxy would take credentials that are meant for this machine to another, perhaps without TLS.
    if is_loopback(server) {
        builder = builder.no_proxy();
    }
    builder.build().map_err(|error| Diagnostic::new(format!("cannot set up HTTP: {}", causes(&error))).failed())
}

impl From<reqwest::Error> for Fault {
    fn from(error: reqwest::Error) -> Self {
        FaultKind::Transient.because(causes(&error.without_url()))
    }
}

/// The body of a refusal is never quoted, since it may repeat the request.
fn successful(response: Response) -> Answer<Response> {
    let status = response.status();
    let kind = match status {
        _ if status.is_success() => return Ok(response),
        StatusCode::NOT_FOUND | StatusCode::GONE => FaultKind::Missing,
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => FaultKind::Credentials,
        StatusCode::PAYLOAD_TOO_LARGE => FaultKind::Rejected,
        StatusCode::NOT_IMPLEMENTED => FaultKind::Unusable,
        StatusCode::TOO_MANY_REQUESTS | StatusCode::INSUFFICIENT_STORAGE => FaultKind::Busy,
        StatusCode::REQUEST_TIMEOUT => FaultKind::Transient,
        _ if status.is_server_error() => FaultKind::Transient,
        _ => FaultKind::Unusable,
    };
    let seconds = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    Err(Fault { retry_after: seconds.map(Duration::from_secs), ..kind.because(format!("it answered {status}")) })
}

impl HttpStore {
    pub fn new(url: &Url, headers: &HeaderMap) -> Result<Self> {
        Ok(Self { client: client(url, headers)?, base: url.clone() })
    }

    fn url(&self, name: &str) -> Url {
        let mut url = self.base.clone();
        url.set_path(&format!("{}/{name}", self.base.path().trim_end_matches('/')));
        url
    }
}

#[async_trait]
impl ObjectStore for HttpStore {
    async fn get(&self, name: &str, limit: u64, exchange: &Exchange) -> Answer<Bytes> {
        let response = successful(self.client.get(self.url(name)).send().await?)?;
        exchange.receive(response.bytes_stream().err_into(), limit).await
    }

    async fn head(&self, name: &str) -> Answer<()> {
        let response = self.client.head(self.url(name)).send().await?;
        // Without HEAD, content is just sent again.
        if matches!(response.status(), StatusCode::METHOD_NOT_ALLOWED | StatusCode::NOT_IMPLEMENTED) {
            return Err(FaultKind::Missing.because("it takes no HEAD"));
        }
        successful(response).map(drop)
    }

    async fn put(&self, name: &str, bytes: Bytes, if_present: IfPresent, exchange: &Exchange) -> Answer<()> {
        let mut request = self.client.put(self.url(name)).header(CONTENT_LENGTH, bytes.len());
        if if_present == IfPresent::Keep {
            request = request.header(IF_NONE_MATCH, "*");
        }
        let body = Body::wrap_stream(stream::iter(exchange.chunks(bytes).map(Ok::<_, Infallible>)));
        let response = request.body(body).send().await?;
        match response.status() {
            StatusCode::PRECONDITION_FAILED | StatusCode::CONFLICT if if_present == IfPresent::Keep => Ok(()),
            StatusCode::NOT_FOUND => Err(FaultKind::Unusable.because("it has no such folder to write to")),
            // These are about one object, and say nothing of the next.
            status @ (StatusCode::BAD_REQUEST
            | StatusCode::CONFLICT
            | StatusCode::UNSUPPORTED_MEDIA_TYPE
            | StatusCode::UNPROCESSABLE_ENTITY
            | StatusCode::LOCKED) => Err(FaultKind::Rejected.because(format!("it answered {status}"))),
            _ => successful(response).map(drop),
        }
    }
}
