//! What gRPC's status codes mean for a build.

use std::error::Error as _;
use std::time::Duration;

use bazel_remote_apis::google::{protobuf, rpc};
use prost::Message;
use tonic::{Code, Status};

use crate::run::remote::fault::{Answer, Fault, FaultKind};
use crate::util::causes;

/// `google.rpc.RetryInfo`, which the crate of the API lacks.
#[derive(Message)]
struct RetryInfo {
    #[prost(message, optional, tag = "1")]
    retry_delay: Option<protobuf::Duration>,
}

fn retry_after(details: &[protobuf::Any]) -> Option<Duration> {
    let detail = details.iter().find(|detail| detail.type_url.ends_with("/google.rpc.RetryInfo"))?;
    let delay = RetryInfo::decode(&*detail.value).ok()?.retry_delay?;
    Duration::try_from_secs_f64(delay.seconds as f64 + f64::from(delay.nanos) / 1e9).ok()
}

fn fault(code: Code, message: &str, details: &[protobuf::Any]) -> Fault {
    let kind = match code {
        Code::Unauthenticated | Code::PermissionDenied => FaultKind::Credentials,
        Code::Unimplemented => FaultKind::Unusable,
        // The second is how an execution says that an input has been evicted.
        Code::NotFound | Code::FailedPrecondition => FaultKind::Missing,
        Code::ResourceExhausted => FaultKind::Busy,
        Code::DataLoss => FaultKind::Damaged,
        Code::InvalidArgument | Code::OutOfRange | Code::AlreadyExists => FaultKind::Rejected,
        _ => FaultKind::Transient,
    };
    Fault { retry_after: retry_after(details), ..kind.because(format!("it answered {code:?}: {message}")) }
}

impl From<Status> for Fault {
    fn from(status: Status) -> Self {
        // Only a failure of the connection has a source.
        if let Some(source) = status.source() {
            return FaultKind::Transient.because(causes(source));
        }
        let details = rpc::Status::decode(status.details()).unwrap_or_default().details;
        fault(status.code(), status.message(), &details)
    }
}

/// Fails unless a status inside a message is OK. An absent one is.
pub(super) fn check(status: Option<&rpc::Status>) -> Answer<()> {
    match status {
        Some(status) if Code::from(status.code) != Code::Ok => {
            Err(fault(status.code.into(), &status.message, &status.details))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_may_say_when_to_come_back() {
        let delay = RetryInfo { retry_delay: Some(protobuf::Duration { seconds: 2, nanos: 500_000_000 }) };
        let detail = protobuf::Any { type_url: "any/google.rpc.RetryInfo".to_owned(), value: delay.encode_to_vec() };
        let details = rpc::Status { details: vec![detail], ..Default::default() }.encode_to_vec();
        let fault = Fault::from(Status::with_details(Code::ResourceExhausted, "busy", details.into()));
        assert_eq!((fault.kind, fault.retry_after), (FaultKind::Busy, Some(Duration::from_millis(2500))));
    }
}
