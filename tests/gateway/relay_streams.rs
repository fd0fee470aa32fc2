//! The life of a relayed exchange: streaming, its slot, its end and its journal line.

use std::{io, time::Duration};

use axum::{body::Body, response::IntoResponse};
use futures_util::stream;
use http::{StatusCode, Version};
use http_body_util::BodyExt;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use serde_json::json;
use tokio::{net::TcpStream, sync::oneshot};

use crate::{
    fixture::{Authority, BodyWriter, RelayTarget, RelayedRequest},
    harness::{
        Launch, Relay, VERSIONS, assert_has, assert_mentions, assert_omits, piece, sample, whole, within,
    },
};

/// An exchange in which both bodies are still open.
struct Duplex {
    client: BodyWriter,
    uploaded: Body,
    target: BodyWriter,
    downloaded: Body,
}

impl Duplex {
    async fn open(relay: &Relay, version: Version) -> Self {
        let (client, upload) = BodyWriter::open();
        let (target, download) = BodyWriter::open();
        let serving = async {
            let RelayedRequest { body, reply, .. } = relay.target.next().await;
            reply.send(download);
            body
        };
        let (uploaded, response) =
            tokio::join!(serving, relay.send(Relay::request("POST", "/").version(version), upload));
        Self { client, uploaded, target, downloaded: response.into_body() }
    }
}

#[tokio::test]
async fn both_directions_stream_before_either_ends_and_the_slot_is_held_to_the_last_byte() {
    for version in VERSIONS {
        let relay = Relay::start(json!({"max_concurrent": 1})).await;
        let Duplex { client, mut uploaded, target, mut downloaded } = Duplex::open(&relay, version).await;
        for _ in 0..3 {
            client.write("ping").await;
            assert_eq!(piece(&mut uploaded).await.unwrap(), "ping");
            target.write("pong!").await;
            assert_eq!(piece(&mut downloaded).await.unwrap(), "pong!");
        }
        drop(client);
        assert_eq!(whole(uploaded).await, "");
        assert_eq!(relay.refusal(Relay::request("GET", "/")).await.0, 429);
        drop(target);
        assert_eq!(whole(downloaded).await, "");
        assert_eq!(relay.answered(()).await.status(), 200);
        assert_has(
            &relay.gateway.journaled(2).await,
            json!({"ok": true, "request_bytes": 12, "result_bytes": 15}),
        );
        let metrics = relay.gateway.metrics("ada").await;
        let bytes = |way| {
            sample(&metrics, &format!(r#"portico_relay_bytes_total{{upstream="up",direction="{way}"}}"#))
        };
        assert_eq!([bytes("request"), bytes("response")], [12.0, 15.0]);
    }
}

#[tokio::test]
async fn hanging_up_before_or_during_the_response_frees_the_slot_and_the_target() {
    for version in VERSIONS {
        let mut relay = Relay::start(json!({"max_concurrent": 1})).await;
        let request = || Relay::request("GET", "/").version(version);
        let arrival = tokio::select! {
            arrival = relay.target.next() => arrival,
            response = relay.send(request(), ()) => panic!("{response:?}"),
        };
        arrival.reply.abandoned().await;
        relay.gateway.journaled(1).await;

        let (target, body) = BodyWriter::open();
        drop(tokio::join!(async { relay.target.next().await.reply.send(body) }, relay.send(request(), ())));
        target.abandoned().await;
        relay.gateway.journaled(2).await;

        assert_eq!(relay.answered(()).await.status(), 200);
        let errors: Vec<_> =
            relay.gateway.final_calls().await.iter().map(|line| line["error"].clone()).collect();
        assert_eq!(json!(errors), json!(["The call was cancelled", "The call was cancelled", null]));
    }
}

#[tokio::test]
async fn a_body_that_breaks_off_is_not_passed_on_as_whole() {
    for version in VERSIONS {
        let relay = Relay::start(json!({})).await;
        let mut duplex = Duplex::open(&relay, version).await;
        duplex.target.break_off().await;
        assert_eq!(piece(&mut duplex.downloaded).await, None);
        assert_mentions(&relay.gateway.journaled(1).await["error"], "dropped the connection");

        let mut duplex = Duplex::open(&relay, version).await;
        duplex.client.break_off().await;
        assert_eq!(piece(&mut duplex.uploaded).await, None);
        assert_eq!(relay.gateway.journaled(2).await["error"], "The call was cancelled", "{version:?}");
    }
}

#[tokio::test]
async fn silence_is_504_before_the_response_and_breaks_the_connection_during_it() {
    let relay = Relay::start(json!({"relay_idle_timeout": "2s"})).await;
    let (status, text) = relay.refusal(Relay::request("GET", "/")).await;
    assert!(status == 504 && text.contains("relay_idle_timeout"), "{status} {text}");
    relay.target.next().await.reply.abandoned().await;

    let mut duplex = Duplex::open(&relay, Version::HTTP_11).await;
    assert_eq!(piece(&mut duplex.downloaded).await, None);
    assert_eq!(piece(&mut duplex.uploaded).await, None);
    assert_mentions(&relay.gateway.journaled(2).await["error"], "relay_idle_timeout");
}

#[tokio::test]
async fn a_client_that_pings_but_does_not_read_loses_its_slot_and_the_target() {
    let relay = Relay::start(json!({"relay_idle_timeout": "2s", "max_concurrent": 1})).await;
    let socket = TokioIo::new(TcpStream::connect(&relay.gateway.address).await.unwrap());
    let mut builder = http2::Builder::new(TokioExecutor::new());
    builder.timer(TokioTimer::new()).keep_alive_interval(Duration::from_secs(1));
    let (mut sender, connection) = builder.handshake(socket).await.unwrap();
    tokio::spawn(connection);

    let (held, released) = oneshot::channel::<()>();
    let endless = Body::from_stream(stream::repeat_with(move || {
        let _held = &held;
        io::Result::Ok(vec![0; 1 << 16])
    }));
    let request = Relay::request("GET", "").uri(relay.gateway.url("/up/http/")).body(Body::empty()).unwrap();
    let (_, unread) =
        tokio::join!(async { relay.target.next().await.reply.send(endless) }, sender.send_request(request));
    within("the target to be dropped", released).await.unwrap_err();
    assert_eq!(relay.gateway.journaled(1).await["error"], "The call was cancelled");
    assert_eq!(relay.answered(()).await.status(), 200);
    assert!(within("the body to break off", unread.unwrap().collect()).await.is_err());
}

/// A body that comes in this piece, with its end in another.
async fn unsized_body(text: &'static str) -> Body {
    let (writer, body) = BodyWriter::open();
    writer.write(text).await;
    body
}

#[tokio::test]
async fn every_shape_of_exchange_is_one_journal_line_with_its_status_and_sizes() {
    let mut relay = Relay::start(json!({})).await;
    let mut expected = Vec::new();
    for version in VERSIONS {
        for (method, upload, answer, sizes) in [
            ("PUT", Body::from("abc"), "sized".into_response(), [3, 5]),
            ("PUT", unsized_body("abcd").await, unsized_body("chunked").await.into_response(), [4, 7]),
            ("GET", Body::empty(), "x".repeat(3 << 20).into_response(), [0, 3 << 20]),
            ("GET", Body::empty(), ().into_response(), [0, 0]),
            ("HEAD", Body::empty(), "unsent".into_response(), [0, 0]),
            ("DELETE", Body::empty(), StatusCode::NO_CONTENT.into_response(), [0, 0]),
            ("GET", Body::empty(), StatusCode::NOT_MODIFIED.into_response(), [0, 0]),
            ("GET", Body::empty(), (StatusCode::NOT_FOUND, "no").into_response(), [0, 2]),
        ] {
            let status = answer.status().as_u16();
            let (_, response) =
                relay.exchange(Relay::request(method, "/private").version(version), upload, answer).await;
            assert_eq!((response.status().as_u16(), response.body().len()), (status, sizes[1]));
            assert!(method != "HEAD" || response.headers()["content-length"] == "6");
            expected.push(json!({
                "request_id": response.headers()["x-request-id"].to_str().unwrap(),
                "via": "relay", "caller": "ada", "upstream": "up",
                "status": status, "ok": status < 400, "request_bytes": sizes[0], "result_bytes": sizes[1],
            }));
        }
    }
    let lines = relay.gateway.final_calls().await;
    assert_eq!(lines.len(), expected.len());
    for (line, expected) in lines.iter().zip(expected) {
        assert_has(line, expected);
        assert_omits(line, "private");
    }
}

#[tokio::test]
async fn an_http2_target_has_answered_once_it_has_sent_the_length_that_it_promised() {
    let authority = Authority::new();
    let target = RelayTarget::start(Some(authority.acceptor("127.0.0.1", "h2"))).await;
    let relay = Relay::to(target, json!({}), |config| Launch::new(config).trusting(&authority)).await;
    // The frame that ends the stream is held back.
    let (writer, body) = BodyWriter::open();
    writer.write("whole").await;
    let answer = ([("content-length", "5")], body);
    let (got, response) = relay.exchange(Relay::request("POST", "/"), unsized_body("up").await, answer).await;
    assert_eq!((got.version(), &**got.body(), &**response.body()), (Version::HTTP_2, "up", "whole"));
    assert_has(&relay.gateway.journaled(1).await, json!({"ok": true, "status": 200, "result_bytes": 5}));
}
