//! Asking an upstream whether it still answers, and what it may be busy with if it does not.

use std::{sync::Arc, time::Duration};

use futures_util::future::{FutureExt, select_ok};
use portico_protocol::{CallError, Era, FailureReason, ListKind, Object, UpstreamFailure};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{Link, Workload};
use crate::transport::Transport;

const PROBE_RETRIES: u32 = 5;

/// What a health check needs from a link.
#[derive(Clone, Copy)]
pub struct Health<'a>(pub(super) &'a Arc<Link>);

impl Health<'_> {
    /// Resolves once the upstream answers, or with the reason why it cannot be asked. It never times out.
    ///
    /// A failure counts only if it lasts for `grace`, since reconnecting would end a session that can outlast it.
    pub async fn probe(self, grace: Duration) -> Result<(), UpstreamFailure> {
        let deadline = Instant::now() + grace;
        loop {
            match self.probe_once(grace).await {
                Err(_) if Instant::now() < deadline => sleep(grace / PROBE_RETRIES).await,
                outcome => return outcome,
            }
        }
    }

    /// Some servers ignore a ping, so after `list_delay` the upstream is asked for its tools as well.
    async fn probe_once(self, list_delay: Duration) -> Result<(), UpstreamFailure> {
        let started = Instant::now();
        self.0.pending.lock().first_abandoned = None;
        let method = if self.0.era() == Era::Modern { "server/discover" } else { "ping" };
        let mut ping = self.any_answer_to(method).boxed();
        let list = self.any_answer_to(ListKind::Tools.method()).boxed();
        match timeout(list_delay, &mut ping).await {
            Ok(Ok(())) => {}
            Ok(Err(_)) => list.await?,
            Err(_) => drop(select_ok([ping, list]).await?),
        }
        // No call that was abandoned before the check began is blocking the server any longer.
        self.0.pending.lock().last_abandoned.take_if(|active_at| *active_at < started);
        Ok(())
    }

    /// A JSON-RPC error counts as an answer, and so does a refusal of the gateway's rate or credentials.
    async fn any_answer_to(self, method: &'static str) -> Result<(), UpstreamFailure> {
        let Err(CallError::Failed(failure)) = self.0.request(method, Object::new()).await else {
            return Ok(());
        };
        match failure.reason {
            // A pipe fails only when it is full, which counts as silence, or closed, which the supervisor sees itself.
            _ if matches!(self.0.transport, Transport::Pipe(_)) => std::future::pending().await,
            FailureReason::Unavailable | FailureReason::Disconnected | FailureReason::BadResponse => {
                Err(failure)
            }
            _ => Ok(()),
        }
    }

    /// Resolves once a call that was abandoned since the last check has had all of its time.
    pub async fn call_timed_out(self, call_timeout: Duration) {
        loop {
            let first_abandoned = self.0.pending.lock().first_abandoned;
            match first_abandoned {
                None => self.0.call_abandoned.notified().await,
                Some(active_at) => tokio::select! {
                    () = sleep_until(active_at + call_timeout) => return,
                    () = self.0.call_abandoned.notified() => {}
                },
            }
        }
    }

    /// How many responses have come, to any request.
    pub fn response_count(self) -> u64 {
        self.0.pending.lock().responses
    }

    /// Whether a call has ended without its response since the last check that was answered.
    pub fn has_abandoned_calls(self) -> bool {
        self.0.pending.lock().last_abandoned.is_some()
    }

    /// The calls that the upstream may be working on at this moment.
    pub fn workload(self) -> Workload {
        self.0.pending.lock().workload()
    }

    /// Whether a client still waits for any call of an earlier workload.
    pub fn has_calls_of(self, workload: &Workload) -> bool {
        self.0.pending.lock().has_calls_up_to(workload.last_id)
    }
}
