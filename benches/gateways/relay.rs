//! What a large transfer through the relay costs the gateway in memory.

use std::{
    convert::Infallible,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use axum::body::Body;
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use http::{Method, Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;

use crate::{
    Bench,
    client::{Client, Era},
    figures::heading,
    gateway::{GatewayKind::Portico, Upstream},
    payload::MIB,
};

/// The upstream's path for transfers. The query is the reader's pause after each MiB, in milliseconds.
pub const BULK: &str = "/bulk";
const SIZE: usize = 1024 * MIB;
const MAX_RISE_MIB: f64 = 20.0;
/// A slow reader's pause after each MiB, which leaves the writer several times as fast.
const SLOW_MILLIS: u64 = 10;

static CHUNK: [u8; 64 << 10] = [b'x'; 64 << 10];

fn payload() -> impl Stream<Item = Result<Bytes, Infallible>> {
    stream::repeat(Ok(Bytes::from_static(&CHUNK))).take(SIZE / CHUNK.len())
}

/// How many bytes came before the end or an error.
async fn consume<E>(mut body: impl Stream<Item = Result<Bytes, E>> + Unpin, pause_millis: u64) -> usize {
    let mut total = 0;
    while let Some(Ok(chunk)) = body.next().await.map(|chunk| chunk.map_err(drop)) {
        let before = total / MIB;
        total += chunk.len();
        if pause_millis > 0 && total / MIB > before {
            tokio::time::sleep(Duration::from_millis(pause_millis)).await;
        }
    }
    total
}

/// The upstream's end of a transfer.
pub async fn respond(request: Request<Incoming>) -> Result<Response<Body>> {
    let pause = request.uri().query().context("no pause")?.parse()?;
    Ok(Response::new(match *request.method() {
        Method::GET => Body::from_stream(payload()),
        _ => consume(request.into_body().into_data_stream(), pause).await.to_string().into(),
    }))
}

pub async fn run(bench: &Bench) -> Result<()> {
    let client = reqwest::Client::builder().no_proxy().build()?;
    let mut worst = 0.0;
    heading(&["Direction", "Reader", "MiB a second", "Rise in peak memory, MiB"]);
    for (direction, method) in [("down", Method::GET), ("up", Method::PUT)] {
        for (reader, pause) in [("fast", 0), ("slow", SLOW_MILLIS)] {
            // Each transfer gets a new gateway, so that an earlier peak of memory cannot hide its own.
            let gateway = Portico.start(Upstream::Http, &bench.http_upstream)?;
            Client::when_ready(&gateway, Era::Legacy, "echo").await?;
            let url = format!("http://{}/bench/http{BULK}?{pause}", gateway.address);
            let request = |method| {
                client.request(method, &url).bearer_auth(gateway.token.as_deref().unwrap_or_default())
            };
            // An empty exchange comes first, so that the memory for starting is not counted.
            request(Method::PUT).send().await?.error_for_status()?;
            let request = request(method.clone());
            let before = gateway.process.memory()?;
            let started = Instant::now();
            let moved = match method {
                Method::GET => consume(request.send().await?.bytes_stream(), pause).await,
                _ => request.body(reqwest::Body::wrap_stream(payload())).send().await?.json().await?,
            };
            ensure!(moved == SIZE, "only {moved} bytes went {direction}");
            let speed = (SIZE / MIB) as f64 / started.elapsed().as_secs_f64();
            let rise = (gateway.process.peak_memory()? - before) / MIB as f64;
            println!("| {direction} | {reader} | {speed:.0} | {rise:.1} |");
            worst = rise.max(worst);
        }
    }
    ensure!(worst < MAX_RISE_MIB, "the gateway's memory rose by {MAX_RISE_MIB} MiB or more");
    Ok(())
}
