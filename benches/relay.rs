//! What a large transfer through the relay costs the gateway in memory. Linux only, since it reads `/proc`.

use std::{
    convert::Infallible,
    fs,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use axum::{Router, body::Body, extract::Path, routing::get};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use serde_json::json;
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::TcpListener,
    process::{Child, Command},
};

const MIB: usize = 1 << 20;
const SIZE: usize = 1024 * MIB;
const MAX_RISE: usize = 20 * MIB;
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

async fn serve_target(listener: TcpListener) {
    let upload = async |Path(pause), body: Body| consume(body.into_data_stream(), pause).await.to_string();
    let router = Router::new().route("/{pause}", get(async || Body::from_stream(payload())).put(upload));
    while let Ok((socket, _)) = listener.accept().await {
        let service = TowerToHyperService::new(router.clone());
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
    }
}

struct Gateway {
    url: String,
    process: Child,
    _folder: TempDir,
}

impl Gateway {
    async fn start(relay_port: u16) -> Result<Self> {
        let (program, folder) = (env!("CARGO_BIN_EXE_portico"), TempDir::new()?);
        let upstream =
            json!({"name": "bench", "command": program, "args": ["demo-upstream"], "relay_port": relay_port});
        let config = json!({"listen_addr": "127.0.0.1:0", "state_dir": "state", "upstreams": [upstream]});
        fs::write(folder.path().join("portico.yaml"), config.to_string())?;
        let mut command = Command::new(program);
        command.arg("serve").current_dir(&folder).env_clear().stderr(Stdio::piped()).kill_on_drop(true);
        let mut process = command.spawn()?;
        let mut log = BufReader::new(process.stderr.take().context("no stderr")?).lines();
        let address = loop {
            let line = log.next_line().await?.context("the gateway did not start")?;
            if let Some(address) = line.split('/').nth(2).filter(|_| line.contains("listening on")) {
                break address.to_owned();
            }
        };
        tokio::spawn(async move { while let Ok(Some(_)) = log.next_line().await {} });
        Ok(Self { url: format!("http://{address}/bench/http"), process, _folder: folder })
    }

    /// A figure of `/proc/PID/status`, in bytes.
    fn memory(&self, name: &str) -> Result<usize> {
        let status =
            fs::read_to_string(format!("/proc/{}/status", self.process.id().context("it has exited")?))?;
        let kibibytes = status.split_whitespace().skip_while(|word| *word != name).nth(1);
        Ok(kibibytes.context("no such figure")?.parse::<usize>()? << 10)
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let (port, client) = (listener.local_addr()?.port(), reqwest::Client::builder().no_proxy().build()?);
    tokio::spawn(serve_target(listener));

    println!("| 1 GiB | Reader | MiB a second | Rise in peak memory, MiB |");
    println!("|---|---|---|---|");
    let mut worst = 0;
    for direction in ["down", "up"] {
        for (reader, pause) in [("fast", 0), ("slow", SLOW_MILLIS)] {
            // A gateway of its own, so that no transfer hides under another's peak.
            let gateway = Gateway::start(port).await?;
            let url = format!("{}/{pause}", gateway.url);
            // An empty exchange first, so that the start's memory is not counted.
            client.put(&url).send().await?.error_for_status()?;
            let (before, started) = (gateway.memory("VmRSS:")?, Instant::now());
            let moved = match direction {
                "down" => consume(client.get(url).send().await?.bytes_stream(), pause).await,
                _ => client.put(url).body(reqwest::Body::wrap_stream(payload())).send().await?.json().await?,
            };
            ensure!(moved == SIZE, "only {moved} bytes went {direction}");
            let rise = gateway.memory("VmHWM:")?.saturating_sub(before);
            let speed = (SIZE / MIB) as f64 / started.elapsed().as_secs_f64();
            println!("| {direction} | {reader} | {speed:.0} | {:.1} |", rise as f64 / MIB as f64);
            worst = worst.max(rise);
        }
    }
    ensure!(worst < MAX_RISE, "the gateway's memory rose by {} MiB or more", MAX_RISE / MIB);
    Ok(())
}
