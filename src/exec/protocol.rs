//! What a client and the server say to each other. Each message is one line of JSON.
//!
//! The client sends a [`Request`], and gets an [`Answer`]. If that has it start the real nvcc, it then sends [`Ended`],
//! and waits until the server hangs up. So the server can hold a place in its budget, and read what nvcc wrote.

use std::io;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use crate::launcher::{Effort, Invocation, Outcome};
use crate::nvcc::CompileMode;

/// The variable that holds the path of the server's socket.
pub(super) const SOCKET: &str = "CUKILN_EXEC_SOCKET";

#[derive(Serialize, Deserialize)]
pub(super) struct Request {
    pub invocation: Invocation,
    /// An inner `cukiln exec` that was given `--plain`, `--no-slice` or `--verify` sets it.
    pub mode: Option<CompileMode>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Answer {
    pub outcome: Outcome,
    pub effort: Effort,
}

/// The real nvcc has ended.
#[derive(Serialize, Deserialize)]
pub(super) struct Ended {
    pub has_succeeded: bool,
}

/// The socket of the `cukiln exec` that this process runs under, if any.
pub(super) fn outer_socket() -> Option<PathBuf> {
    std::env::var_os(SOCKET).map(PathBuf::from).filter(|socket| socket.exists())
}

/// A connection between two processes of one user.
pub(super) struct Connection(BufReader<UnixStream>);

impl Connection {
    /// Fails if the other end is another user's. Once a server has gone, anybody could make a socket at its path.
    pub fn of(stream: UnixStream) -> io::Result<Self> {
        if stream.peer_cred()?.uid() != rustix::process::geteuid().as_raw() {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        Ok(Self(BufReader::new(stream)))
    }

    pub async fn to(socket: &Path) -> io::Result<Self> {
        Self::of(UnixStream::connect(socket).await?)
    }

    pub async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        self.0.write_all(&line).await
    }

    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let mut line = Vec::new();
        self.0.read_until(b'\n', &mut line).await?;
        Ok(serde_json::from_slice(&line)?)
    }

    /// Ends when the other end hangs up. It is for the times at which that end has nothing to say.
    pub async fn hung_up(&mut self) {
        let _ = self.0.fill_buf().await;
    }

    /// Sends a request, and waits for its answer.
    pub async fn ask(socket: &Path, request: &Request) -> io::Result<(Self, Answer)> {
        let mut connection = Self::to(socket).await?;
        connection.send(request).await?;
        let answer = connection.receive().await?;
        Ok((connection, answer))
    }

    /// Says that the real nvcc has ended, and waits until the server has read its output.
    pub async fn report_end(mut self, ended: &Ended) {
        if self.send(ended).await.is_ok() {
            self.hung_up().await;
        }
    }
}
