//! Responses in every shape that curl, undici and httpx read.

use std::{io, sync::Arc};

use async_compression::tokio::write::{BrotliEncoder, DeflateEncoder, GzipEncoder, ZlibEncoder};
use axum::response::IntoResponse;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{
    answer, assert_works, is_call,
    middlebox::{Middlebox, header, pass_on, read_head},
};
use crate::{
    fixture::{Authority, Fixture, Script},
    harness::{Client, Gateway, Launch, Profile, assert_mentions, text_of},
};

const OK: &str = "HTTP/1.1 200 OK\r\n";
const JSON: &str = "content-type: application/json\r\n";
const EVENTS: &str = "content-type: text/event-stream\r\n";

/// The bytes that answer a call, and what then becomes of the connection.
#[derive(Clone, Default)]
struct Raw {
    /// The status line and the headers.
    head: String,
    /// `{}` stands for the JSON-RPC response.
    body: String,
    coding: &'static str,
    has_length: bool,
    stays_open: bool,
}

impl Raw {
    /// A body that ends when the connection does.
    fn new(head: &[&str], body: &str) -> Self {
        Self { head: head.concat(), body: body.into(), ..Self::default() }
    }

    fn with_length(head: &[&str], body: &str) -> Self {
        Self { has_length: true, ..Self::new(head, body) }
    }

    fn coded(self, coding: &'static str) -> Self {
        let name = coding.trim_start_matches("raw ");
        Self { head: format!("{}content-encoding: {name}\r\n", self.head), coding, ..self }
    }

    async fn bytes(&self, request: &Value) -> io::Result<Vec<u8>> {
        let text = self.body.replace("{}", &answer(request, "héllo"));
        let mut body = Vec::new();
        let mut writer: Box<dyn tokio::io::AsyncWrite + Send + Unpin> = match self.coding {
            "gzip" | "X-GZIP" => Box::new(GzipEncoder::new(&mut body)),
            "deflate" => Box::new(ZlibEncoder::new(&mut body)),
            "raw deflate" => Box::new(DeflateEncoder::new(&mut body)),
            "br" => Box::new(BrotliEncoder::new(&mut body)),
            _ => Box::new(&mut body),
        };
        writer.write_all(text.as_bytes()).await?;
        if self.stays_open {
            writer.flush().await?
        } else {
            writer.shutdown().await?
        }
        drop(writer);
        let length =
            if self.has_length { format!("content-length: {}\r\n", body.len()) } else { String::new() };
        Ok([format!("{}{length}connection: close\r\n\r\n", self.head).into_bytes(), body].concat())
    }
}

/// A gateway whose upstream answers calls byte for byte as the test says.
struct Rig {
    next: Arc<Mutex<Raw>>,
    client: Client,
    _running: (Gateway, Middlebox, Fixture),
}

impl Rig {
    async fn start(is_secure: bool) -> Self {
        let authority = Authority::new();
        let up = Script::remote("up").start().await;
        let next = Arc::default();
        let address = up.address;
        let shared = Arc::<Mutex<Raw>>::clone(&next);
        let middlebox = Middlebox::start(
            is_secure.then(|| authority.acceptor("127.0.0.1", "http/1.1")),
            move |mut socket| {
                let shared = Arc::clone(&shared);
                async move {
                    let head = read_head(&mut socket).await?;
                    let mut body =
                        vec![0; header(&head, "content-length").map_or(0, |it| it.parse().unwrap())];
                    socket.read_exact(&mut body).await?;
                    let body = String::from_utf8(body).unwrap();
                    if !body.contains("tools/call") {
                        return pass_on(socket, format!("{head}connection: close\r\n\r\n{body}"), address)
                            .await;
                    }
                    let raw = shared.lock().clone();
                    socket.write_all(&raw.bytes(&serde_json::from_str(&body).unwrap()).await?).await?;
                    socket.flush().await?;
                    if raw.stays_open {
                        socket.read_to_end(&mut Vec::new()).await?;
                    }
                    Ok(())
                }
            },
        )
        .await;
        let config =
            json!({"message_limit": "256KiB", "upstreams": [{"name": "up", "url": middlebox.url("/mcp")}]});
        let gateway = Launch::new(config).trusting(&authority).start().await;
        Self { next, client: gateway.client(Profile::LEGACY).await, _running: (gateway, middlebox, up) }
    }

    async fn response(&self, raw: Raw) -> Value {
        *self.next.lock() = raw;
        self.client.run("up__run", &[]).await.response().await
    }
}

/// Checks that each gives the result, with and without TLS.
async fn assert_read(responses: impl IntoIterator<Item = Raw> + Clone) {
    for is_secure in [false, true] {
        let rig = Rig::start(is_secure).await;
        for raw in responses.clone() {
            let response = rig.response(raw.clone()).await;
            assert_eq!(response["error"], Value::Null, "{:.200}", raw.head);
            assert_eq!(text_of(&response["result"]), "héllo");
        }
    }
}

#[tokio::test]
async fn compressed_bodies_are_read_and_compressed_events_as_they_come() {
    let codings = ["gzip", "X-GZIP", "deflate", "raw deflate", "br", "identity"];
    let stream = Raw { stays_open: true, ..Raw::new(&[OK, EVENTS], "data: {}\n\n") };
    assert_read(codings.map(|coding| Raw::with_length(&[OK, JSON], "{}").coded(coding))).await;
    assert_read(codings.map(|coding| stream.clone().coded(coding))).await;
}

#[tokio::test]
async fn what_a_body_expands_to_counts_against_message_limit() {
    let rig = Rig::start(false).await;
    let padding = " ".repeat(300 << 10);
    for (kind, body) in [(JSON, format!("{padding}{{}}")), (EVENTS, format!("data: {padding}{{}}\n\n"))] {
        // The response never ends, so only the limit can end the call.
        let raw = Raw { stays_open: true, ..Raw::new(&[OK, kind], &body) };
        assert_eq!(rig.response(raw.coded("gzip")).await["error"]["data"]["reason"], "message_too_large");
    }
}

#[tokio::test]
async fn a_body_may_end_with_its_connection() {
    assert_read([Raw::new(&[OK, JSON], "{}"), Raw::new(&["HTTP/1.0 200 OK\r\n", EVENTS], "data: {}\n\n")])
        .await;
}

#[tokio::test]
async fn a_body_that_is_cut_short_of_its_length_is_a_lost_connection() {
    for is_secure in [false, true] {
        let raw = Raw::new(&[OK, JSON, "content-length: 1000\r\n"], "{}");
        let response = Rig::start(is_secure).await.response(raw).await;
        assert_eq!(response["error"]["data"], json!({"reason": "upstream_disconnected", "retryable": false}));
    }
}

#[tokio::test]
async fn a_head_may_be_long_folded_loosely_spelt_or_follow_informational_ones() {
    let many: String = (0..300).map(|number| format!("x-{number}: 1\r\n")).collect();
    let large = format!("content-security-policy: {}\r\n", "x".repeat(60_000));
    let early = "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 102 Processing\r\n\r\nHTTP/1.1 103 Early Hints\r\nlink: </a>\r\n\r\n";
    assert_read(
        [
            [early, OK, JSON],
            [OK, &large, JSON],
            ["HTTP/1.1 200\r\n", "", "Content-Type: Application/JSON;charset=UTF-8\r\n"],
            [OK, "", ""],
            [OK, &many, JSON],
            [OK, "x-folded: a\r\n b\r\n", JSON],
            [OK, "x-spaced : a\r\n", JSON],
        ]
        .map(|head| Raw::with_length(&head, "{}")),
    )
    .await;
}

#[tokio::test]
async fn an_http2_head_may_be_large() {
    let authority = Authority::new();
    let script = Script { tls: Some(authority.acceptor("127.0.0.1", "h2")), ..Script::remote("up") };
    let large = || [("content-security-policy", "x".repeat(40_000))];
    let up = script.intercepting(move |_, got| {
        is_call(got).then(|| (large(), answer(&got.message, "read")).into_response())
    });
    let up = up.start().await;
    let gateway = Launch::new(json!({"upstreams": [up.upstream()]})).trusting(&authority).start().await;
    assert_eq!(
        text_of(&gateway.client(Profile::LEGACY).await.invoke("up__run", json!({})).await["result"]),
        "read"
    );
}

#[tokio::test]
async fn a_byte_order_mark_and_a_proxys_comments_are_ignored() {
    let loose = "Content-Type: Text/Event-Stream ; charset=UTF-8\r\n";
    assert_read([
        Raw::with_length(&[OK, loose], "\u{feff}data:{}\r\r"),
        Raw::with_length(&[OK, EVENTS], ": ping\n\nevent: ping\ndata: 1\n\ndata: {}\n\n"),
        Raw::with_length(&[OK, JSON], "\u{feff}{}\r\n"),
    ])
    .await;
}

#[tokio::test]
async fn a_response_that_cannot_be_used_is_described() {
    let rig = Rig::start(false).await;
    let page = |status, title| {
        let body =
            format!("<!DOCTYPE html>\n<html><head><TITLE>{title}</TITLE></head><body>...</body></html>");
        Raw::with_length(&[status, "content-type: text/html\r\n"], &body)
    };
    for (raw, said) in [
        (page(OK, "Sign in"), "a web page (Sign in)"),
        (
            page("HTTP/1.1 502 Bad Gateway\r\n", "Tunnel is down").coded("gzip"),
            "502 Bad Gateway: Tunnel is down",
        ),
        (Raw::with_length(&[OK, JSON], "{}").coded("zstd"), "compressed its reply with zstd"),
        (Raw::with_length(&[OK, JSON, "content-encoding: gzip\r\n"], "{}"), "cannot be decompressed"),
    ] {
        assert_mentions(&rig.response(raw).await["error"]["message"], said);
    }
}

#[tokio::test]
async fn every_request_names_the_program_unless_headers_say_otherwise() {
    for (headers, expected) in [(json!({}), "portico/"), (json!({"User-Agent": "mine/1"}), "mine/1")] {
        let up = Script::remote("up").start().await;
        assert_works(&Gateway::start(json!({"upstreams": [up.with(json!({"headers": headers}))]})).await)
            .await;
        for received in up.received.all() {
            assert_mentions(received.headers["user-agent"].to_str().unwrap(), expected);
        }
    }
}

#[tokio::test]
async fn an_issuers_documents_may_be_compressed_or_end_with_the_connection() {
    for (coding, has_length) in [("gzip", true), ("identity", false)] {
        let authority = Authority::new();
        let issuer = crate::fixture::Issuer::start().await;
        let keys = issuer.published.lock().keys.clone();
        let middlebox =
            Middlebox::start(Some(authority.acceptor("127.0.0.1", "http/1.1")), move |mut socket| {
                let keys = keys.clone();
                async move {
                    let name = format!("https://{}", header(&read_head(&mut socket).await?, "host").unwrap());
                    let document = json!({"issuer": name, "jwks_uri": format!("{name}/keys"), "keys": keys});
                    let raw =
                        Raw { has_length, ..Raw::new(&[OK, JSON], &document.to_string()) }.coded(coding);
                    socket.write_all(&raw.bytes(&Value::Null).await?).await?;
                    socket.flush().await
                }
            })
            .await;
        let gateway = issuer
            .trusted(json!({"issuer": middlebox.url("")}), json!({}))
            .trusting(&authority)
            .start()
            .await;
        assert_eq!(
            gateway.status_for_token(&issuer.token(json!({"iss": middlebox.url("")}))).await,
            200,
            "{coding}"
        );
    }
}
