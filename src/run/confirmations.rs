//! The checks that fetched [directives](super::directives) must pass before any command of their runner starts.

use std::sync::Mutex;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};

use crate::error::Result;
use crate::util::locked;

/// There is one for each fetched result. None starts before a command has to run.
#[derive(Default)]
pub(super) struct Confirmations(Mutex<Vec<Shared<BoxFuture<'static, Result<()>>>>>);

impl Confirmations {
    pub fn add(&self, check: impl Future<Output = Result<()>> + Send + 'static) {
        locked(&self.0).push(check.boxed().shared());
    }

    /// Fails unless all directives that have been fetched are this machine's own.
    pub async fn all(&self) -> Result<()> {
        let confirmations = locked(&self.0).clone();
        for confirmation in confirmations {
            confirmation.await?;
        }
        Ok(())
    }
}
