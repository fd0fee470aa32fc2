//! The HTTP upstream: MCP, an issuer's keys, a git repository and bulk transfers, in a process of its own.

use std::{
    env, fs,
    io::{self, BufRead, BufReader},
    net::SocketAddr,
    path::PathBuf,
    process::{Command, Stdio},
    sync::Arc,
};

use anyhow::{Context, Result};
use axum::body::Body;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Method, Request, Response, StatusCode, header};
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use rustls::{ServerConfig, crypto::aws_lc_rs};
use tempfile::TempDir;
use tokio::{io::AsyncWriteExt, net::TcpListener, task::JoinSet};
use tokio_rustls::TlsAcceptor;
use tokio_util::io::ReaderStream;

use crate::{echo, gateway::Upstream, issuer, process::Process, relay};

pub const SERVE: &str = "--serve-http";
/// The path of an upstream that has many tools.
pub const MANY_TOOLS_PATH: &str = "/many-tools";
/// The path of an upstream that keeps sessions.
pub const SESSIONS_PATH: &str = "/sessions";
/// How many ports the process listens on. Each looks like a server of its own.
pub const PORTS: usize = 100;
pub const REPOSITORY: &str = "repository";
const CERTIFICATE: &str = "certificate.pem";

pub struct HttpUpstream {
    /// The addresses that answer in JSON and have no TLS.
    pub addresses: Vec<SocketAddr>,
    sse: SocketAddr,
    tls: SocketAddr,
    _process: Process,
    folder: TempDir,
}

impl HttpUpstream {
    pub fn start() -> Result<Self> {
        let folder = TempDir::new()?;
        let mut process = Process(
            Command::new(env::current_exe()?)
                .arg(SERVE)
                .current_dir(&folder)
                .stdout(Stdio::piped())
                .spawn()?,
        );
        let mut lines = BufReader::new(process.0.stdout.take().context("no output")?).lines();
        let mut next = || Ok(lines.next().context("the upstream did not start")??.parse()?);
        let sse = next()?;
        let tls = next()?;
        let addresses = (0..PORTS).map(|_| next()).collect::<Result<_>>()?;
        Ok(Self { addresses, sse, tls, _process: process, folder })
    }

    /// The scheme and the address that serve this kind of upstream.
    pub fn origin(&self, upstream: Upstream) -> (&'static str, SocketAddr) {
        match upstream {
            Upstream::Sse => ("http", self.sse),
            Upstream::Tls => ("https", self.tls),
            Upstream::Http | Upstream::Stdio => ("http", self.addresses[0]),
        }
    }

    pub fn certificate(&self) -> PathBuf {
        self.folder.path().join(CERTIFICATE)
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
    let tls = acceptor()?;
    let mut ports = JoinSet::new();
    for upstream in [Upstream::Sse, Upstream::Tls].into_iter().chain([Upstream::Http; PORTS]) {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        println!("{}", listener.local_addr()?);
        ports.spawn(listen(listener, upstream, tls.clone()));
    }
    ports.join_next().await.context("no ports")??
}

/// Makes a TLS acceptor that offers HTTP/2, as hosted servers do.
fn acceptor() -> Result<TlsAcceptor> {
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    fs::write(CERTIFICATE, own.cert.pem())?;
    let builder = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions()?.with_no_client_auth();
    let mut config = builder.with_single_cert(vec![own.cert.into()], own.signing_key.into())?;
    config.alpn_protocols = vec!["h2".into(), "http/1.1".into()];
    Ok(Arc::new(config).into())
}

async fn listen(listener: TcpListener, upstream: Upstream, tls: TlsAcceptor) -> Result<()> {
    let service = service_fn(move |request| respond(request, upstream));
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        if upstream == Upstream::Tls {
            let handshake = tls.accept(stream);
            let builder = auto::Builder::new(TokioExecutor::new());
            tokio::spawn(
                async move { builder.serve_connection(TokioIo::new(handshake.await?), service).await },
            );
        } else {
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    }
}

async fn respond(request: Request<Incoming>, upstream: Upstream) -> Result<Response<Body>> {
    if request.uri().path() == relay::BULK {
        return relay::respond(request).await;
    }
    let (head, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    let response = Response::builder();
    let json = || {
        let json = Response::builder().header(header::CONTENT_TYPE, "application/json");
        let opens_session = head.uri.path() == SESSIONS_PATH && !head.headers.contains_key("mcp-session-id");
        if opens_session { json.header("mcp-session-id", fastrand::u64(..)) } else { json }
    };
    Ok(match (head.method, head.uri.path()) {
        (_, "/keys") => json().body(issuer::keys()?.to_string().into())?,
        (method, path) if path.contains(REPOSITORY) => upload_pack(method == Method::GET, &body).await?,
        (Method::POST, path) => match echo::answer(&body, path == MANY_TOOLS_PATH)? {
            pieces if pieces.is_empty() => response.status(StatusCode::ACCEPTED).body(Body::empty())?,
            pieces if upstream == Upstream::Sse => {
                response.header(header::CONTENT_TYPE, "text/event-stream").body(streamed(
                    [vec!["event: message\ndata: ".into()], pieces, vec!["\n\n".into()]].concat(),
                ))?
            }
            pieces => json()
                .header(header::CONTENT_LENGTH, pieces.iter().map(Bytes::len).sum::<usize>())
                .body(streamed(pieces))?,
        },
        _ => response.status(StatusCode::METHOD_NOT_ALLOWED).body(Body::empty())?,
    })
}

fn streamed(pieces: Vec<Bytes>) -> Body {
    Body::from_stream(stream::iter(pieces).map(io::Result::Ok))
}

/// Version 2 of git's protocol, which needs no more of a server than this.
async fn upload_pack(is_advertisement: bool, request: &[u8]) -> Result<Response<Body>> {
    let mut git = tokio::process::Command::new("git");
    git.args(["upload-pack", "--stateless-rpc"])
        .args(is_advertisement.then_some("--advertise-refs"))
        .arg(REPOSITORY);
    let mut git =
        git.env("GIT_PROTOCOL", "version=2").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    git.stdin.take().context("no input")?.write_all(request).await?;
    let kind = format!(
        "application/x-git-upload-pack-{}",
        if is_advertisement { "advertisement" } else { "result" }
    );
    let output = ReaderStream::with_capacity(git.stdout.take().context("no output")?, 1 << 16);
    Ok(Response::builder().header(header::CONTENT_TYPE, kind).body(Body::from_stream(output))?)
}
