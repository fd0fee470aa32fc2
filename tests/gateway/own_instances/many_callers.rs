//! Many callers at one remote upstream.

use std::{
    collections::HashSet,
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
use tokio_util::task::AbortOnDropHandle;

use crate::{
    fixture::{Issuer, host, tool},
    harness::{Endpoint, Gateway, Profile, merged, sample, text_of, until},
};

const PARALLEL_CALLS: usize = 32;
const MAX_LINGERING_STREAMS: usize = 128;

/// What the server has seen. It records no more than this, since the scripted fixture is too slow for so many.
#[derive(Default)]
struct Counts {
    has_streams: bool,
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
        if !counts.has_streams {
            return StatusCode::METHOD_NOT_ALLOWED.into_response();
        }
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

struct Setup {
    gateway: Gateway,
    endpoint: Endpoint,
    issuer: Issuer,
    counts: Arc<Counts>,
    _serving: AbortOnDropHandle<()>,
}

impl Setup {
    async fn start(has_streams: bool, settings: Value) -> Self {
        let counts = Arc::new(Counts { has_streams, ..Counts::default() });
        let (url, _serving) = host(Router::new().fallback(serve).with_state(Arc::clone(&counts))).await;
        let issuer = Issuer::start().await;
        let upstream = merged(json!({"name": "up", "url": url}), settings);
        let gateway = issuer.trusted(json!({}), json!({"upstreams": [upstream]})).start().await;
        Self { endpoint: gateway.endpoint("/mcp"), gateway, issuer, counts, _serving }
    }

    fn token(&self, caller: usize) -> String {
        self.issuer.token(json!({"sub": caller.to_string()}))
    }

    /// Makes a call as this caller, and returns the session in which it arrived.
    async fn session(&self, caller: usize) -> String {
        let request = Profile::MODERN.request(1, "tools/call", json!({"name": "up__run"}));
        let endpoint = self.endpoint.mirroring(&request).with_bearer(&self.token(caller));
        text_of(&endpoint.exchange(&request).await.1["result"]).to_owned()
    }

    /// The sessions of the first so many callers.
    async fn sessions(&self, callers: usize) -> Vec<String> {
        stream::iter(0..callers).map(|caller| self.session(caller)).buffered(PARALLEL_CALLS).collect().await
    }
}

#[tokio::test]
async fn ten_thousand_callers_each_keep_a_session_that_costs_only_its_handshake() {
    const CALLERS: usize = 10_000;
    let setup = Setup::start(false, json!({})).await;
    let sessions = setup.sessions(CALLERS).await;
    assert_eq!(HashSet::<_>::from_iter(&sessions).len(), CALLERS);
    assert_eq!(setup.sessions(10).await, sessions[..10]);

    let metrics = setup.gateway.endpoint("/metrics").with_bearer(&setup.token(0)).page().await;
    assert_eq!(sample(&metrics, r#"portico_upstream_instances{upstream="up",state="up"}"#), CALLERS as f64);
    let Counts { sessions, lists, .. } = &*setup.counts;
    assert_eq!([sessions, lists].map(|count| count.load(Relaxed)), [CALLERS + 1, 1]);
}

#[tokio::test]
async fn few_idle_sessions_keep_their_streams_and_a_call_opens_one_again() {
    const CALLERS: usize = 2 * MAX_LINGERING_STREAMS;
    let setup = Setup::start(true, json!({})).await;
    let sessions = setup.sessions(CALLERS).await;
    let Counts { gets, streams, .. } = &*setup.counts;
    // The common session has a stream too, and `Counts` itself holds a reference.
    until("idle sessions to close their streams", async || {
        Arc::strong_count(streams) <= MAX_LINGERING_STREAMS + 2
    })
    .await;
    let earlier = gets.load(Relaxed);
    assert_eq!(setup.sessions(CALLERS).await, sessions);
    until("the streams to open again", async || gets.load(Relaxed) > earlier).await;
}

#[tokio::test]
async fn among_many_sessions_one_that_is_used_just_before_its_turn_is_not_evicted() {
    const CALLERS: usize = 200;
    let setup = Setup::start(false, json!({"max_instances": CALLERS})).await;
    let sessions: Vec<_> = stream::iter(0..CALLERS).then(|caller| setup.session(caller)).collect().await;
    setup.session(CALLERS).await;
    setup.session(1).await;
    setup.session(CALLERS + 1).await;
    for (caller, is_kept) in [(1, true), (3, true), (0, false), (2, false)] {
        assert_eq!(setup.session(caller).await == sessions[caller], is_kept, "caller {caller}");
    }
}
