//! Asking an upstream whether it still answers, and what it may be busy with if it does not.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::future::{FutureExt, select_ok};
use portico_protocol::{CallError, Era, FailureReason, ListKind, Object, UpstreamFailure};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{Link, switchboard::Workload};
use crate::transport::{Transport, TransportError};

const PROBE_RETRIES: u32 = 5;

impl Link {
    /// Resolves once the upstream answers, or with the reason why it cannot be asked. It never times out.
    ///
    /// A failure counts only if it lasts for `grace`. To reconnect would end a session that outlasts a brief outage.
    pub async fn probe(self: &Arc<Self>, grace: Duration) -> Result<(), UpstreamFailure> {
        let deadline = Instant::now() + grace;
        loop {
            match self.probe_once(grace).await {
                Err(_) if Instant::now() < deadline => sleep(grace / PROBE_RETRIES).await,
                outcome => return outcome,
            }
        }
    }

    /// Some servers ignore a ping. So after `second_try` it is also asked for its tools, which it has listed before.
    async fn probe_once(self: &Arc<Self>, second_try: Duration) -> Result<(), UpstreamFailure> {
        let started = Instant::now();
        self.board.lock().begin_check();
        let method = if self.era() == Era::Modern { "server/discover" } else { "ping" };
        let mut ping = self.any_answer_to(method).boxed();
        let list = self.any_answer_to(ListKind::Tools.method()).boxed();
        match timeout(second_try, &mut ping).await {
            Ok(Ok(())) => {}
            Ok(Err(_)) => list.await?,
            Err(_) => drop(select_ok([ping, list]).await?),
        }
        self.board.lock().pass_check(started);
        Ok(())
    }

    /// An error is an answer too, and so is a refusal for its rate or its credentials.
    async fn any_answer_to(self: &Arc<Self>, method: &'static str) -> Result<(), UpstreamFailure> {
        match self.ask(method, Object::new()).await {
            // A pipe fails only when it is full or closed. The first is silence, and the supervisor hears of the second.
            Err(CallError::Failed(_)) if matches!(self.wire, Transport::Pipe(_)) => {
                std::future::pending().await
            }
            Err(CallError::Failed(
                failure @ UpstreamFailure {
                    reason:
                        FailureReason::Unavailable | FailureReason::Disconnected | FailureReason::BadResponse,
                    ..
                },
            )) => Err(failure),
            _ => Ok(()),
        }
    }

    /// Resolves once a call that was given up on since the last check has had all of its time.
    pub async fn call_timed_out(&self, call_timeout: Duration) {
        loop {
            let first_abandoned = self.board.lock().first_abandoned();
            match first_abandoned {
                None => self.abandonment.notified().await,
                Some(active_at) => tokio::select! {
                    () = sleep_until(active_at + call_timeout) => return,
                    () = self.abandonment.notified() => {}
                },
            }
        }
    }

    /// How many responses have come, to any request.
    pub fn response_count(&self) -> u64 {
        self.responses.load(Relaxed)
    }

    /// Whether a call has ended without its response since the last check that was answered.
    pub fn has_abandoned_calls(&self) -> bool {
        self.board.lock().has_abandoned_calls()
    }

    /// The calls that the upstream may be working on at this moment.
    pub fn workload(&self) -> Workload {
        self.board.lock().workload()
    }

    /// Whether a client still waits for any call of an earlier workload.
    pub fn has_calls_of(&self, workload: &Workload) -> bool {
        self.board.lock().has_calls_up_to(workload.last_id)
    }

    /// Closes the link and fails its calls, since no answer will come.
    pub fn close_as_unresponsive(&self, cause: &str) {
        self.close(TransportError::sent(FailureReason::Disconnected, cause));
        self.hang_up();
    }
}
