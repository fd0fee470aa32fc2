//! The stall: how long another caller's small call waits while the gateway does something.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use serde_json::{Value, json};
use tokio::{runtime, sync::oneshot, task::spawn_blocking, time::sleep};
use tokio_util::sync::CancellationToken;

use super::upstream;
use crate::{
    client::{Client, Era},
    figures::{Samples, millis},
    gateway::{Running, SECOND_TOKEN, TOKEN},
};

const ROUNDS: usize = 3;
const CALL_INTERVAL: Duration = Duration::from_millis(1);

/// A configuration with these upstreams and clients, and with the other caller and the upstream that it calls.
pub fn config(mut upstreams: Vec<Value>, mut clients: Vec<Value>) -> Result<Value> {
    upstreams.push(upstream::settings("quiet", 1, true)?);
    clients.push(json!({"name": "other", "token": SECOND_TOKEN, "allow": ["quiet"]}));
    Ok(json!({"auth_token": TOKEN, "upstreams": upstreams, "clients": clients}))
}

/// The stall of `work` in milliseconds, as the median of a few rounds. The gateway must have a [`config`].
pub async fn of(gateway: &Arc<Running>, mut work: impl AsyncFnMut() -> Result<()>) -> Result<f64> {
    let mut stalls = Samples::default();
    for _ in 0..ROUNDS {
        let (ready, is_ready) = oneshot::channel();
        let done = CancellationToken::new();
        let calling = slowest_call(Arc::clone(gateway), ready, done.clone());
        // The other caller has a thread of its own, so that reading a large reply here does not count as a stall.
        let slowest =
            spawn_blocking(|| runtime::Builder::new_current_thread().enable_all().build()?.block_on(calling));
        let outcome = if is_ready.await.is_ok() { work().await } else { Ok(()) };
        done.cancel();
        stalls.add(millis(slowest.await??));
        outcome?;
    }
    Ok(stalls.median())
}

async fn slowest_call(
    gateway: Arc<Running>,
    ready: oneshot::Sender<()>,
    done: CancellationToken,
) -> Result<Duration> {
    let mut client = Client::connect_with(&gateway, Era::Modern, Some(SECOND_TOKEN)).await?;
    client.echo("quiet__echo", None).await?;
    _ = ready.send(());
    let mut slowest = Duration::ZERO;
    while !done.is_cancelled() {
        slowest = slowest.max(client.echo("quiet__echo", None).await?);
        sleep(CALL_INTERVAL).await;
    }
    Ok(slowest)
}
