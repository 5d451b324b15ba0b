//! What can go wrong with a server. No fault fails a build: the work is then done on this machine.

use std::io;
use std::time::Duration;

use crate::error::Error;
use crate::util::causes;

/// The result of asking a server.
pub(super) type Answer<T> = Result<T, Fault>;

/// What a fault means for the next request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FaultKind {
    /// The server is down or has dropped the connection. The same request may yet succeed.
    Transient,
    /// It lives, and has no room for the request at the moment.
    Busy,
    /// The step has left a busy server's queue, and is to be sent again in its turn.
    Postponed,
    /// It has not answered in time.
    Silent,
    /// It does not accept the credentials.
    Credentials,
    /// It cannot serve cukiln at all.
    Unusable,
    /// It does not have what was asked for.
    Missing,
    /// It gave something else than what was asked for.
    Damaged,
    /// This piece of work cannot be done there, but others may.
    Rejected,
}

#[derive(Clone, Debug)]
pub(super) struct Fault {
    pub kind: FaultKind,
    /// It may quote the server, and so hold anything.
    pub message: String,
    /// How long the server asks to be left alone.
    pub retry_after: Option<Duration>,
}

impl FaultKind {
    pub fn because(self, message: impl Into<String>) -> Fault {
        Fault { kind: self, message: message.into(), retry_after: None }
    }
}

impl Fault {
    /// Whether one stored thing is gone or wrong, and the server is otherwise well.
    pub fn is_loss(&self) -> bool {
        matches!(self.kind, FaultKind::Missing | FaultKind::Damaged)
    }
}

/// Makes `None` of what a server does not have.
pub(super) fn unless_missing<T>(answer: Answer<T>) -> Answer<Option<T>> {
    match answer {
        Err(fault) if fault.kind == FaultKind::Missing => Ok(None),
        answer => answer.map(Some),
    }
}

/// A failure on this machine. If it lasts, the local work meets it again and reports it.
impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        FaultKind::Rejected.because(error.summary())
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        FaultKind::Rejected.because(causes(&error))
    }
}

impl From<tokio::task::JoinError> for Fault {
    fn from(error: tokio::task::JoinError) -> Self {
        Error::from(error).into()
    }
}
