//! Asking an upstream whether it still answers.

use std::{sync::Arc, time::Duration};

use futures_util::future::{FutureExt, select_ok};
use portico_protocol::{CallError, Era, FailureReason, ListKind, Object, UpstreamFailure};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::Link;
use crate::transport::Transport;

const PROBE_RETRIES: u32 = 5;

/// Resolves once the upstream answers, or with the reason why it cannot be asked. It never times out.
///
/// A failure counts only if it lasts for `grace`, since reconnecting would end a session that can outlast it.
pub async fn probe(link: &Arc<Link>, grace: Duration) -> Result<(), UpstreamFailure> {
    let deadline = Instant::now() + grace;
    loop {
        match probe_once(link, grace).await {
            Err(_) if Instant::now() < deadline => sleep(grace / PROBE_RETRIES).await,
            outcome => return outcome,
        }
    }
}

/// Some servers ignore a ping, so after `list_delay` the upstream is asked for its tools as well.
async fn probe_once(link: &Arc<Link>, list_delay: Duration) -> Result<(), UpstreamFailure> {
    let started = Instant::now();
    link.pending.lock().first_abandoned = None;
    let method = if link.era() == Era::Modern { "server/discover" } else { "ping" };
    let mut ping = any_answer_to(link, method).boxed();
    // The gateway has a REST API's tools itself, so listing them says nothing.
    if link.transport.rest_api().is_some() {
        return ping.await;
    }
    let list = any_answer_to(link, ListKind::Tools.method()).boxed();
    match timeout(list_delay, &mut ping).await {
        Ok(Ok(())) => {}
        Ok(Err(_)) => list.await?,
        Err(_) => drop(select_ok([ping, list]).await?),
    }
    // No call that was abandoned before the check began is blocking the server any longer.
    link.pending.lock().last_abandoned.take_if(|active_at| *active_at < started);
    Ok(())
}

/// A JSON-RPC error counts as an answer, and so does a refusal of the gateway's rate or credentials.
async fn any_answer_to(link: &Arc<Link>, method: &'static str) -> Result<(), UpstreamFailure> {
    let Err(CallError::Failed(failure)) = link.request(method, Object::new()).await else {
        return Ok(());
    };
    match failure.reason {
        // A pipe fails only when it is full, which counts as silence, or closed, which the supervisor sees itself.
        _ if matches!(link.transport, Transport::Pipe(_)) => std::future::pending().await,
        FailureReason::Unavailable | FailureReason::Disconnected | FailureReason::BadResponse => Err(failure),
        _ => Ok(()),
    }
}

/// Resolves once a call that was abandoned since the last check has had all of its time.
pub async fn call_timed_out(link: &Arc<Link>, call_timeout: Duration) {
    loop {
        let first_abandoned = link.pending.lock().first_abandoned;
        match first_abandoned {
            None => link.call_abandoned.notified().await,
            Some(active_at) => tokio::select! {
                () = sleep_until(active_at + call_timeout) => return,
                () = link.call_abandoned.notified() => {}
            },
        }
    }
}
