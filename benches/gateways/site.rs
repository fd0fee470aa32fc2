//! The HTTP upstream: MCP, an issuer's keys, a git repository and bulk transfers, in a process of its own.

use std::{
    env,
    io::{self, BufRead, BufReader},
    net::SocketAddr,
    path::PathBuf,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use axum::body::Body;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Method, Request, Response, StatusCode, header};
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tempfile::TempDir;
use tokio::{io::AsyncWriteExt, net::TcpListener, task::JoinSet};
use tokio_util::io::ReaderStream;

use crate::{echo, issuer, process::Process, relay};

pub const SERVE: &str = "--serve-http";
/// The path of an upstream that has many tools.
pub const CROWD: &str = "/crowd";
/// It listens on so many ports, each of which looks like a server of its own.
pub const PORTS: usize = 100;
pub const REPOSITORY: &str = "repository";

pub struct Site {
    pub addresses: Vec<SocketAddr>,
    _process: Process,
    folder: TempDir,
}

impl Site {
    pub fn start() -> Result<Self> {
        let folder = TempDir::new()?;
        let mut process = Process(
            Command::new(env::current_exe()?)
                .arg(SERVE)
                .current_dir(&folder)
                .stdout(Stdio::piped())
                .spawn()?,
        );
        let lines = BufReader::new(process.0.stdout.take().context("no output")?).lines().take(PORTS);
        let addresses: Vec<_> = lines.map(|line| Ok(line?.parse()?)).collect::<Result<_>>()?;
        ensure!(addresses.len() == PORTS, "the upstream did not start");
        Ok(Self { addresses, _process: process, folder })
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.addresses[0])
    }

    /// Where the repository that it serves has to be made.
    pub fn repository(&self) -> PathBuf {
        self.folder.path().join(REPOSITORY)
    }
}

pub async fn serve() -> Result<()> {
    let mut ports: JoinSet<_> = (0..PORTS).map(|_| listen()).collect();
    ports.join_next().await.context("no ports")??
}

async fn listen() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("{}", listener.local_addr()?);
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service_fn(respond)));
    }
}

async fn respond(request: Request<Incoming>) -> Result<Response<Body>> {
    if request.uri().path() == relay::BULK {
        return relay::respond(request).await;
    }
    let (head, body) = request.into_parts();
    let (body, response) = (body.collect().await?.to_bytes(), Response::builder());
    let json = || Response::builder().header(header::CONTENT_TYPE, "application/json");
    Ok(match (head.method, head.uri.path()) {
        (_, "/keys") => json().body(issuer::keys()?.to_string().into())?,
        (method, path) if path.contains(REPOSITORY) => upload_pack(method == Method::GET, &body).await?,
        (Method::POST, path) => match echo::answer(&body, path == CROWD)? {
            pieces if pieces.is_empty() => response.status(StatusCode::ACCEPTED).body(Body::empty())?,
            pieces => json()
                .header(header::CONTENT_LENGTH, pieces.iter().map(Bytes::len).sum::<usize>())
                .body(Body::from_stream(stream::iter(pieces).map(io::Result::Ok)))?,
        },
        _ => response.status(StatusCode::METHOD_NOT_ALLOWED).body(Body::empty())?,
    })
}

/// Version 2 of git's protocol, which needs no more of a server than this.
async fn upload_pack(is_greeting: bool, request: &[u8]) -> Result<Response<Body>> {
    let mut git = tokio::process::Command::new("git");
    git.args(["upload-pack", "--stateless-rpc"])
        .args(is_greeting.then_some("--advertise-refs"))
        .arg(REPOSITORY);
    let mut git =
        git.env("GIT_PROTOCOL", "version=2").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    git.stdin.take().context("no input")?.write_all(request).await?;
    let kind =
        format!("application/x-git-upload-pack-{}", if is_greeting { "advertisement" } else { "result" });
    let output = ReaderStream::with_capacity(git.stdout.take().context("no output")?, 1 << 16);
    Ok(Response::builder().header(header::CONTENT_TYPE, kind).body(Body::from_stream(output))?)
}
