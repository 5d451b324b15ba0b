//! Starts an action on a server, and follows its operation to the end.
//!
//! An action may run for an hour without a word. So after each silence the server is asked for the operation's state.
//! The API says that it gives that at once, but buildbox-casd does not. Any other answer then tells a long action from a
//! server that hangs.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use bazel_remote_apis::build::bazel::remote::execution::v2::execution_client::ExecutionClient;
use bazel_remote_apis::build::bazel::remote::execution::v2::execution_stage::Value as Stage;
use bazel_remote_apis::build::bazel::remote::execution::v2::{
    ExecuteOperationMetadata, ExecuteRequest, ExecuteResponse, WaitExecutionRequest,
};
use bazel_remote_apis::google::longrunning::operations_client::OperationsClient;
use bazel_remote_apis::google::longrunning::{CancelOperationRequest, Operation, operation};
use futures::future::join_all;
use futures::stream::BoxStream;
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use prost::Message;
use tokio::time::{Duration, Instant, sleep, timeout};
use tonic::{Code, Response};

use super::connection::Transport;
use super::{Connection, status};
use crate::run::remote::content::CasDigest;
use crate::run::remote::fault::{Answer, Fault, FaultKind};
use crate::run::remote::service::Service;
use crate::util::locked;

/// Servers commonly allow 100 streams on a connection, and an operation takes up to two.
const OPERATIONS_PER_CONNECTION: usize = 50;
/// If no operation of this build has been on a worker for so many timeouts, no worker is coming.
const TIMEOUTS_IN_QUEUE: u32 = 15;
/// No operation is awaited for longer than so many timeouts.
const TIMEOUTS_IN_ALL: u32 = 360;
/// The part of the timeout that passes before a broken stream is opened again.
const PAUSE_AFTER_BREAK: f64 = 0.05;
/// How often in a row an operation's stream may break without a word.
const MOST_BREAKS: u32 = 5;

/// The states of an operation, as the server gives them.
type Updates = BoxStream<'static, Answer<Operation>>;

/// Opens another stream for an operation, once it is polled.
fn wait_for(name: &str, transport: &Transport) -> Updates {
    let request = WaitExecutionRequest { name: name.to_owned() };
    let mut client = ExecutionClient::new(transport.clone());
    let open = async move { client.wait_execution(request).await.map(Response::into_inner) };
    open.try_flatten_stream().err_into().boxed()
}

/// The operations of one command.
pub(in crate::run::remote) struct Operations {
    connection: Arc<Connection>,
    /// Each operation holds a clone of one, so their counts say how busy each is.
    transports: Mutex<Vec<Arc<Transport>>>,
    /// The names of those that have not been seen to end.
    unfinished: Mutex<BTreeSet<String>>,
    /// When any was last seen outside the queue.
    last_sign_of_a_worker: Mutex<Instant>,
}

fn is_queued(operation: &Operation) -> bool {
    let metadata = operation.metadata.as_ref().and_then(|any| ExecuteOperationMetadata::decode(&*any.value).ok());
    !operation.done && metadata.is_some_and(|metadata| matches!(metadata.stage(), Stage::Queued | Stage::CacheCheck))
}

fn postponed() -> Fault {
    FaultKind::Postponed.because("it is busy")
}

/// What an operation that is done has come to.
fn response(operation: Operation) -> Answer<ExecuteResponse> {
    let unreadable = || FaultKind::Damaged.because("it gave a result that cannot be read");
    let response = match operation.result.ok_or_else(unreadable)? {
        operation::Result::Response(any) => ExecuteResponse::decode(&*any.value).map_err(|_| unreadable())?,
        // No server should use this field, but some do.
        operation::Result::Error(status) => ExecuteResponse { status: Some(status), ..Default::default() },
    };
    // The action would take as long again, so this is no fault to retry.
    if response.status.as_ref().is_some_and(|status| Code::from(status.code) == Code::DeadlineExceeded) {
        return Err(FaultKind::Rejected.because("a step passed its time limit for actions"));
    }
    status::check(response.status.as_ref())?;
    Ok(response)
}

/// Makes a request, and has fewer steps sent at once if the server is too busy for it.
async fn throttled<T>(service: &Service, request: impl Future<Output = Answer<T>>) -> Answer<T> {
    let sent = Instant::now();
    let answer = request.await;
    if answer.as_ref().is_err_and(|fault| fault.kind == FaultKind::Busy) {
        service.throttle().narrow(sent);
    }
    answer
}

impl Operations {
    pub fn new(connection: Arc<Connection>) -> Self {
        Self {
            connection,
            transports: Mutex::default(),
            unfinished: Mutex::default(),
            last_sign_of_a_worker: Mutex::new(Instant::now()),
        }
    }

    fn transport_with_room(&self) -> Arc<Transport> {
        let mut transports = locked(&self.transports);
        if let Some(transport) = transports.iter().find(|used| Arc::strong_count(used) <= OPERATIONS_PER_CONNECTION) {
            return transport.clone();
        }
        let transport = Arc::new(self.connection.another_transport());
        transports.push(transport.clone());
        transport
    }

    /// Runs an action whose inputs the server has. `skip_cache_lookup` also replaces a result that it has kept.
    pub async fn execute(
        &self,
        service: &Service,
        action: CasDigest,
        skip_cache_lookup: bool,
    ) -> Answer<ExecuteResponse> {
        let transport = self.transport_with_room();
        let request = ExecuteRequest {
            instance_name: self.connection.instance.clone(),
            action_digest: Some(action.into()),
            skip_cache_lookup,
            ..Default::default()
        };
        let throttle = service.throttle();
        let open = || async {
            let mut stream = ExecutionClient::new((*transport).clone()).execute(request.clone()).await?.into_inner();
            let first = stream.message().await?.ok_or_else(|| FaultKind::Transient.because("it gave no operation"))?;
            Ok((first, stream.err_into().boxed()))
        };
        let start =
            |_| async { if throttle.is_exceeded() { Err(postponed()) } else { throttled(service, open()).await } };
        let (first, updates) = service.call(start).await?;
        let _accepted = throttle.accepted();
        let name = first.name.clone();
        locked(&self.unfinished).insert(name.clone());
        let done = self.follow(service, &transport, first, updates).await?;
        locked(&self.unfinished).remove(&name);
        throttled(service, async { response(done) }).await.inspect(|_| throttle.widen())
    }

    /// Fails unless the server still answers. One that says that it is busy does.
    async fn check_alive(&self, service: &Service) -> Answer<()> {
        let ping = |_| async {
            match throttled(service, self.connection.ping()).await {
                Err(fault) if fault.kind == FaultKind::Busy => Ok(()),
                answer => answer,
            }
        };
        service.call(ping).await
    }

    async fn follow(
        &self,
        service: &Service,
        transport: &Transport,
        first: Operation,
        mut updates: Updates,
    ) -> Answer<Operation> {
        let silence = service.transfers.timeout;
        let start = Instant::now();
        let name = first.name.clone();
        let mut latest = first;
        let mut breaks = 0;
        let mut refused_since = None;
        loop {
            self.check_progress(&latest, start, silence)?;
            if latest.done {
                return Ok(latest);
            }
            // The first stream stays open during a question, since some servers take its end for a cancellation.
            tokio::select! {
                biased;
                update = updates.next() => match update {
                    Some(Ok(update)) => {
                        latest = update;
                        refused_since = None;
                        breaks = 0;
                    }
                    Some(Err(fault)) if fault.kind == FaultKind::Busy => {
                        let since = *refused_since.get_or_insert_with(Instant::now);
                        service.throttle().narrow(since);
                        if since.elapsed() > silence * TIMEOUTS_IN_QUEUE {
                            return Err(FaultKind::Rejected.because("it stays too busy to say what became of a step"));
                        }
                        sleep(silence.mul_f64(PAUSE_AFTER_BREAK)).await;
                        updates = wait_for(&name, transport);
                    }
                    Some(Err(fault)) if fault.kind != FaultKind::Transient => return Err(fault),
                    _ if breaks == MOST_BREAKS => return Err(FaultKind::Transient.because("it keeps dropping a step's stream")),
                    _ => {
                        breaks += 1;
                        sleep(silence.mul_f64(PAUSE_AFTER_BREAK)).await;
                        self.check_alive(service).await?;
                        updates = wait_for(&name, transport);
                    }
                },
                // Its stream may hold the very place that a worker needs to call the server.
                () = service.throttle().exceeded(), if is_queued(&latest) => return Err(postponed()),
                state = self.state_after_silence(service, transport, &name) => {
                    latest = state?.unwrap_or(latest);
                    breaks = 0;
                }
            }
        }
    }

    /// `None` from a server that lives, and does not say.
    async fn state_after_silence(
        &self,
        service: &Service,
        transport: &Transport,
        name: &str,
    ) -> Answer<Option<Operation>> {
        let silence = service.transfers.timeout;
        sleep(silence).await;
        match timeout(silence, wait_for(name, transport).next()).await {
            Ok(Some(Ok(state))) => Ok(Some(state)),
            Ok(Some(Err(fault))) if fault.kind == FaultKind::Missing => {
                // It may just have ended the operation. If the first stream still says nothing, it has lost it.
                sleep(silence).await;
                Err(fault)
            }
            _ => self.check_alive(service).await.map(|()| None),
        }
    }

    /// Fails for an operation that is not worth waiting for any longer.
    fn check_progress(&self, operation: &Operation, start: Instant, silence: Duration) -> Answer<()> {
        let mut last_sign = locked(&self.last_sign_of_a_worker);
        if !is_queued(operation) {
            *last_sign = Instant::now();
        }
        let stalled = start.max(*last_sign).elapsed();
        if stalled > silence * TIMEOUTS_IN_QUEUE {
            let message =
                format!("no worker took a step in {} s; is there one with these properties?", stalled.as_secs());
            return Err(FaultKind::Unusable.because(message));
        }
        if !operation.done && start.elapsed() > silence * TIMEOUTS_IN_ALL {
            return Err(FaultKind::Silent.because(format!("a step has not ended in {} s", start.elapsed().as_secs())));
        }
        Ok(())
    }

    /// Asks the server to stop what nobody waits for. It need not offer that, so its answers do not matter.
    pub async fn cancel_unfinished(&self) {
        let cancel = |name| async {
            let mut client = OperationsClient::new(self.connection.transport.clone());
            drop(client.cancel_operation(CancelOperationRequest { name }).await);
        };
        let names = locked(&self.unfinished).clone();
        join_all(names.into_iter().map(cancel)).await;
    }
}

#[cfg(test)]
mod tests {
    use bazel_remote_apis::google::{protobuf, rpc};

    use super::*;

    fn fault_of(code: Code) -> FaultKind {
        let status = rpc::Status { code: code.into(), ..Default::default() };
        let value = ExecuteResponse { status: Some(status), ..Default::default() }.encode_to_vec();
        let result = operation::Result::Response(protobuf::Any { value, ..Default::default() });
        response(Operation { done: true, result: Some(result), ..Default::default() }).unwrap_err().kind
    }

    #[test]
    fn a_lost_worker_is_worth_a_retry_and_a_step_that_took_too_long_is_not() {
        assert_eq!(fault_of(Code::Unavailable), FaultKind::Transient);
        assert_eq!(fault_of(Code::DeadlineExceeded), FaultKind::Rejected);
    }
}
