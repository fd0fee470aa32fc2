//! What balancers do: pin sessions with cookies, redirect, retire connections, shed load and cut streams.

use std::{
    io,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::Request,
    response::{IntoResponse, Response},
};
use http::{StatusCode, Uri};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    answer, assert_works, call_error, is_call,
    middlebox::{Middlebox, Socket},
};
use crate::{
    fixture::{Authority, Fixture, Received, Script, ServerTransport, host},
    harness::{
        Client, Era, Gateway, Launch, Profile, Record, assert_mentions, assert_omits, entry, http_client,
        text_of, token,
    },
};

/// Sends a request to the server that its cookie names. One without a cookie goes to a server that nobody
/// has had yet, and gets the cookie for it. The record has each new cookie's number.
async fn sticky(server_transport: ServerTransport) -> (String, Record<usize>, AbortOnDropHandle<()>) {
    let servers = Arc::new(tokio::sync::Mutex::new(Vec::<Fixture>::new()));
    let pins = Record::default();
    let record = pins.clone();
    let router = Router::new().fallback(async move |request: Request| {
        let (head, body) = request.into_parts();
        let cookies = head.headers.get("cookie").map_or("", |value| value.to_str().unwrap());
        let pinned = cookies.split("; ").find_map(|pair| pair.strip_prefix("server=")?.parse::<usize>().ok());
        assert!(cookies.starts_with("own=1"), "the configured cookie is missing from {cookies:?}");
        let mut servers = servers.lock().await;
        let number = pinned.unwrap_or(servers.len());
        if pinned.is_none() {
            servers.push(Script::new("up", server_transport, &[Era::Legacy, Era::Modern]).start().await);
            record.push(number);
        }
        let url = format!("http://{}{}", servers[number].address, head.uri);
        drop(servers);
        let request = http_client().request(head.method, url).headers(head.headers);
        let response = request.body(to_bytes(body, usize::MAX).await.unwrap()).send().await.unwrap();
        let cookie = [("set-cookie", format!("server={number}; Path=/; HttpOnly"))];
        (cookie, http::Response::from(response).map(Body::new)).into_response()
    });
    let (url, serving) = host(router).await;
    (format!("{url}/mcp"), pins, serving)
}

#[tokio::test]
async fn a_balancers_cookie_keeps_each_era_and_transport_at_its_own_server() {
    for (server_transport, kind, sessions) in
        [(ServerTransport::Json, "http", 2), (ServerTransport::Sse, "sse", 1)]
    {
        let (url, pins, _serving) = sticky(server_transport).await;
        let upstream = json!({"name": "up", "url": url, "kind": kind, "headers": {"Cookie": "own=1"}});
        let gateway = Gateway::start(json!({"upstreams": [upstream]})).await;
        for profile in Profile::BOTH {
            assert_eq!(gateway.client(profile).await.call("up__run").await["upstream"], "up");
        }
        assert_eq!(pins.all().len(), sessions);
    }
}

#[tokio::test]
async fn a_cookie_goes_back_only_from_the_instance_that_got_it() {
    let echoing = Script::remote("up").intercepting(|_, got| {
        let sent = got.headers.get("cookie").map_or("", |value| value.to_str().unwrap());
        let cookie = format!("user={}", got.message["params"]["arguments"]["user"].as_str()?);
        Some(([("set-cookie", cookie)], answer(&got.message, sent)).into_response())
    });
    let up = echoing.start().await;
    let upstreams = [up.with(json!({"instance": "per_caller"})), up.with(json!({"name": "twin"}))];
    let clients = [entry("ada", json!({})), entry("bob", json!({}))];
    let gateway = Gateway::start(json!({"clients": clients, "upstreams": upstreams})).await;
    for (user, tool, expected) in [
        ("ada", "up__run", ""),
        ("ada", "up__run", "user=ada"),
        ("bob", "up__run", ""),
        ("bob", "twin__run", ""),
        ("ada", "up__run", "user=ada"),
    ] {
        let client =
            Client::over_http(gateway.endpoint("/mcp").with_bearer(&token(user)), Profile::LEGACY).await;
        assert_eq!(
            text_of(&client.invoke(tool, json!({"user": user})).await["result"]),
            expected,
            "{user} {tool}"
        );
    }
}

fn redirect(status: u16, location: &str) -> Response {
    (StatusCode::from_u16(status).unwrap(), [("location", location)]).into_response()
}

#[tokio::test]
async fn only_a_permanent_redirect_is_remembered() {
    for (statuses, first_asked) in
        [([307, 307], "/mcp"), ([307, 308], "/mcp"), ([308, 307], "/b"), ([308, 308], "/c")]
    {
        let paths = Record::default();
        let record = paths.clone();
        let script = Script::remote("up").intercepting(move |uri, got| {
            if is_call(got) {
                record.push(uri.path().to_owned());
            }
            match uri.path() {
                "/mcp" => Some(redirect(statuses[0], "/b")),
                "/b" => Some(redirect(statuses[1], "c")),
                _ => None,
            }
        });
        let up = script.start().await;
        assert_works(&Gateway::of(&[&up]).await).await;
        assert_eq!(paths.all()[0], first_asked, "{statuses:?}");
    }
}

#[tokio::test]
async fn http_sse_follows_any_redirect_of_its_stream_and_a_307_of_its_posts() {
    for status in [301, 302, 303] {
        let script = Script::new("up", ServerTransport::Sse, &[Era::Legacy]).intercepting(move |uri, _| {
            match uri.path() {
                "/mcp" => Some(redirect(status, "/sse")),
                "/messages" => Some(redirect(307, &format!("/messages/?{}", uri.query()?))),
                _ => None,
            }
        });
        let up = script.start().await;
        assert_works(&Gateway::of(&[&up]).await).await;
    }
}

#[tokio::test]
async fn a_redirect_that_cannot_be_followed_says_where_it_leads_without_its_query() {
    for (status, location, said) in [
        (302, "/login?code=hunter2", "/login"),
        (307, "https://other.invalid/mcp?key=hunter2", "https://other.invalid/mcp"),
        (307, "/mcp", "loop"),
    ] {
        let up =
            Script::remote("up").intercepting(move |_, got| is_call(got).then(|| redirect(status, location)));
        let up = up.start().await;
        let gateway =
            Gateway::start(json!({"retry": {"max_retries": 0}, "upstreams": [up.upstream()]})).await;
        let error = call_error(&gateway).await;
        assert_mentions(&error, said);
        assert_omits(error, "hunter2");
    }
}

/// Passes HTTP/2 on, but answers the first tool call with the frame that `refusal` makes from its
/// stream's id.
async fn refuse_one_call(
    socket: Socket,
    target: TcpStream,
    is_first: Arc<AtomicBool>,
    refusal: fn(u32) -> Vec<u8>,
) -> io::Result<()> {
    async fn frame(from: &mut (impl AsyncReadExt + Unpin)) -> io::Result<Vec<u8>> {
        let mut frame = vec![0; 9];
        from.read_exact(&mut frame).await?;
        frame.resize(9 + u32::from_be_bytes([0, frame[0], frame[1], frame[2]]) as usize, 0);
        from.read_exact(&mut frame[9..]).await?;
        Ok(frame)
    }
    let (mut from_gateway, to_gateway) = tokio::io::split(socket);
    let (mut from_server, mut to_server) = target.into_split();
    let to_gateway = tokio::sync::Mutex::new(to_gateway);
    let requests = async {
        let mut preface = [0; 24];
        from_gateway.read_exact(&mut preface).await?;
        to_server.write_all(&preface).await?;
        loop {
            let frame = frame(&mut from_gateway).await?;
            if String::from_utf8_lossy(&frame).contains("tools/call") && is_first.swap(false, Relaxed) {
                let stream = u32::from_be_bytes(frame[5..9].try_into().unwrap());
                to_gateway.lock().await.write_all(&refusal(stream)).await?;
            } else {
                to_server.write_all(&frame).await?;
            }
        }
    };
    let responses = async {
        loop {
            let frame = frame(&mut from_server).await?;
            to_gateway.lock().await.write_all(&frame).await?;
        }
    };
    tokio::select! { ended = requests => ended, ended = responses => ended }
}

#[tokio::test]
async fn a_call_that_http2_turns_away_unprocessed_is_sent_again_and_no_other_is() {
    fn reset(stream: u32, code: u8) -> Vec<u8> {
        [&[0, 0, 4, 3, 0][..], &stream.to_be_bytes(), &[0, 0, 0, code]].concat()
    }
    let go_away: fn(u32) -> Vec<u8> = |stream| {
        [&[0, 0, 8, 7, 0, 0, 0, 0, 0][..], &stream.saturating_sub(2).to_be_bytes(), &[0; 4]].concat()
    };
    let (refused_stream, internal_error): (fn(_) -> _, fn(_) -> _) = (|id| reset(id, 7), |id| reset(id, 2));
    for (refusal, is_sent_again) in [(go_away, true), (refused_stream, true), (internal_error, false)] {
        let authority = Authority::new();
        let up = Script::remote("up").start().await;
        let address = up.address;
        let is_first = Arc::new(AtomicBool::new(true));
        let middlebox =
            Middlebox::start(Some(authority.acceptor("127.0.0.1", "h2")), move |socket| {
                let is_first = Arc::clone(&is_first);
                async move {
                    refuse_one_call(socket, TcpStream::connect(address).await?, is_first, refusal).await
                }
            })
            .await;
        let launch = Launch::new(json!({"upstreams": [{"name": "up", "url": middlebox.url("/mcp")}]}));
        let gateway = launch.trusting(&authority).start().await;
        match is_sent_again {
            true => assert_works(&gateway).await,
            false => assert_mentions(call_error(&gateway).await, "dropped the connection"),
        }
        assert_eq!(up.got("tools/call").len(), usize::from(is_sent_again));
    }
}

#[tokio::test]
async fn a_host_header_is_sent_as_the_only_name_of_the_host() {
    let authority = Authority::new();
    let mut tls = (**authority.acceptor("127.0.0.1", "h2").config()).clone();
    tls.alpn_protocols.push("http/1.1".into());
    let strict = |uri: &Uri, got: &Received| {
        let is_at_odds = uri.authority().is_some_and(|authority| got.headers["host"] != authority.as_str());
        is_at_odds.then(|| StatusCode::BAD_REQUEST.into_response())
    };
    let up =
        Script { tls: Some(Arc::new(tls).into()), ..Script::remote("up") }.intercepting(strict).start().await;
    let launch = Launch::new(json!({"upstreams": [up.with(json!({"headers": {"Host": "mcp.invalid"}}))]}));
    assert_works(&launch.trusting(&authority).start().await).await;
}

#[tokio::test]
async fn a_wait_that_the_server_asks_for_is_reported_and_not_cut_short() {
    for (status, wait, said) in [
        (503, "30", "try again in 30 s"),
        (429, "30", "try again in 30 s"),
        (503, "Fri, 01 Jan 2100 00:00:00 GMT", "try again in"),
    ] {
        let busy = move || (StatusCode::from_u16(status).unwrap(), [("retry-after", wait)]).into_response();
        let up = Script::remote("up")
            .with_hint("readOnlyHint")
            .intercepting(move |_, got| is_call(got).then(busy));
        let up = up.start().await;
        assert_mentions(call_error(&Gateway::of(&[&up]).await).await, said);
        assert_eq!(up.got("tools/call").len(), 1);
    }
}

#[tokio::test]
async fn a_status_that_blames_the_connection_is_retried() {
    for status in [StatusCode::REQUEST_TIMEOUT, StatusCode::MISDIRECTED_REQUEST] {
        let is_first = AtomicBool::new(true);
        let up = Script::remote("up").intercepting(move |_, got| {
            (is_call(got) && is_first.swap(false, Relaxed)).then(|| status.into_response())
        });
        let up = up.start().await;
        assert_works(
            &Gateway::start(json!({"retry": {"base_delay": "1ms"}, "upstreams": [up.upstream()]})).await,
        )
        .await;
    }
}

#[tokio::test]
async fn a_reply_that_is_cut_off_is_resumed_even_if_the_first_try_fails() {
    let request = OnceLock::new();
    let resumes = AtomicUsize::new(0);
    let script = Script::remote("up").intercepting(move |_, got| {
        let body = if is_call(got) {
            request.set(got.message.clone()).unwrap();
            "id: first\nretry: 1\ndata:\n\n".to_owned()
        } else if got.headers.contains_key("last-event-id").then(|| resumes.fetch_add(1, Relaxed))? == 0 {
            return Some(StatusCode::BAD_GATEWAY.into_response());
        } else {
            format!("data: {}\n\n", answer(request.get()?, "resumed"))
        };
        Some(([("content-type", "text/event-stream")], body).into_response())
    });
    let up = script.start().await;
    let gateway = Gateway::of(&[&up]).await;
    assert_eq!(
        text_of(&gateway.client(Profile::LEGACY).await.invoke("up__run", json!({})).await["result"]),
        "resumed"
    );
}
