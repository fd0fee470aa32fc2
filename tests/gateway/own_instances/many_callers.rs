//! Ten thousand callers at one remote upstream, with default settings.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use axum::{
    Router,
    body::Body,
    extract::State,
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, stream};
use http::{HeaderMap, Method, StatusCode};
use serde_json::{Value, json};

use crate::{
    fixture::{Issuer, host, tool},
    harness::{Endpoint, Profile, sample, text_of, until},
};

const CALLERS: usize = 10_000;
const PARALLEL_CALLS: usize = 32;
const MAX_LINGERING_STREAMS: usize = 128;

/// What the server has seen. It records no more than this, since the scripted fixture is too slow for so many.
#[derive(Default)]
struct Counts {
    sessions: AtomicUsize,
    lists: AtomicUsize,
    gets: AtomicUsize,
    /// Each open stream holds a reference.
    streams: Arc<()>,
}

/// Answers a call with the id of its session.
async fn serve(
    State(counts): State<Arc<Counts>>,
    verb: Method,
    headers: HeaderMap,
    body: String,
) -> Response {
    if verb == Method::GET {
        counts.gets.fetch_add(1, Relaxed);
        let open = Arc::clone(&counts.streams);
        let silence = stream::pending::<Result<String, Infallible>>().inspect(move |_| _ = &open);
        return ([("content-type", "text/event-stream")], Body::from_stream(silence)).into_response();
    }
    let message: Value = serde_json::from_str(&body).unwrap_or_default();
    let mut session = headers.get("mcp-session-id").map_or("", |id| id.to_str().unwrap()).to_owned();
    let result = match message["method"].as_str() {
        Some("initialize") => {
            session = counts.sessions.fetch_add(1, Relaxed).to_string();
            json!({"protocolVersion": "2025-11-25", "capabilities": {"tools": {"listChanged": true}}})
        }
        Some("server/discover") => return StatusCode::BAD_REQUEST.into_response(),
        Some("tools/list") => {
            counts.lists.fetch_add(1, Relaxed);
            json!({"tools": [tool("run")]})
        }
        Some("tools/call" | "ping") => json!({"content": [{"type": "text", "text": session}]}),
        _ => return StatusCode::ACCEPTED.into_response(),
    };
    let reply = json!({"jsonrpc": "2.0", "id": message["id"], "result": result});
    ([("content-type", "application/json"), ("mcp-session-id", &session)], reply.to_string()).into_response()
}

#[tokio::test]
async fn ten_thousand_callers_each_keep_a_session_and_few_keep_a_connection() {
    let counts = Arc::<Counts>::default();
    let (url, _serving) = host(Router::new().fallback(serve).with_state(Arc::clone(&counts))).await;
    let issuer = Issuer::start().await;
    let gateway = issuer.trusted(json!({}), json!({"upstreams": [{"name": "up", "url": url}]})).start().await;
    let request = Profile::MODERN.request(1, "tools/call", json!({"name": "up__run"}));
    let signed_in = |endpoint: &Endpoint, caller: usize| {
        endpoint.with_bearer(&issuer.token(json!({"sub": caller.to_string()})))
    };
    let endpoint = gateway.endpoint("/mcp").mirroring(&request);
    let session_of =
        async |caller| text_of(&signed_in(&endpoint, caller).exchange(&request).await.1["result"]).to_owned();

    let mut sessions: Vec<_> =
        stream::iter(0..CALLERS).map(&session_of).buffered(PARALLEL_CALLS).collect().await;
    let open_streams = || Arc::strong_count(&counts.streams) - 1;
    until("idle sessions to close their streams", async || open_streams() <= MAX_LINGERING_STREAMS + 1).await;
    let gets = counts.gets.load(Relaxed);
    for caller in (0..CALLERS).step_by(CALLERS / MAX_LINGERING_STREAMS) {
        assert_eq!(session_of(caller).await, sessions[caller]);
    }
    until("a call to open its stream again", async || counts.gets.load(Relaxed) > gets).await;

    let metrics = signed_in(&gateway.endpoint("/metrics"), 0).page().await;
    assert_eq!(sample(&metrics, r#"portico_upstream_instances{upstream="up",state="up"}"#), CALLERS as f64);
    assert_eq!(counts.sessions.load(Relaxed), CALLERS + 1);
    assert!(counts.lists.load(Relaxed) < CALLERS / 10, "only a stream that opens late has lists read again");
    sessions.sort();
    sessions.dedup();
    assert_eq!(sessions.len(), CALLERS);
}
