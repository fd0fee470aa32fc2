//! Clients that connect, make calls of every kind, and leave.

use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use http::Method;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::{Instant, sleep},
};

use super::{
    CALLERS, MODERN, UPSTREAMS,
    call_log::{CallLog, ClientAction},
    conversation::Conversation,
    disconnects::{Disconnects, Leftover},
    plan::{self, Plan},
    subscriptions::{Topic, subscribe},
};
use crate::harness::{
    Client, Endpoint, Era, Gateway, Profile, Transport, merged, response_on, token, within,
};

const PROFILES: [Profile; 6] = [
    Profile::LEGACY,
    Profile { revision: "2025-03-26", ..Profile::LEGACY },
    Profile { transport: Transport::Sse, ..Profile::LEGACY },
    Profile { transport: Transport::Sse, ..MODERN },
    MODERN,
    MODERN,
];

/// Runs one client after another. The first has the profile at `index` and disconnects abruptly, so that
/// even a short run on a slow machine has every kind of disconnect.
pub async fn run_clients(
    gateway: &Gateway,
    index: usize,
    disconnects: &Disconnects,
    call_log: &CallLog,
    mut rng: Rng,
    end: Instant,
) {
    let root = gateway.endpoint("");
    let mut profile = PROFILES[index % PROFILES.len()];
    let mut will_disconnect = true;
    while Instant::now() < end {
        let caller = rng.choice(CALLERS).unwrap();
        let root = root.with_bearer(&token(caller));
        let abandons_session =
            will_disconnect && profile.era() == Era::Legacy && profile.transport == Transport::Http;
        if abandons_session {
            // An unanswered question would keep its call going for ten minutes, so this client takes none.
            profile = profile.declaring("{}");
        }
        let client = Client::over_http(at(&root, profile.path()), profile).await;
        let mut subscription = None;
        if will_disconnect || rng.bool() {
            let plan = Plan::of(caller, rng.choice(UPSTREAMS).unwrap().0, |_| Vec::new());
            let topic = if abandons_session { Topic::Common } else { Topic::Own };
            subscription = Some(subscribe(&client, &plan, topic, call_log).await);
        }
        // Every client counts from one, so that many clients have the same ids in flight.
        let mut ids = 1..;
        for _ in (0..rng.u32(1..20)).take_while(|_| Instant::now() < end) {
            let calls = ids.by_ref().take(rng.usize(1..4));
            join_all(calls.map(|id| one_call(&root, &client, caller, id, call_log, rng.fork()))).await;
        }
        check_for_strays(&client, caller, call_log);
        if will_disconnect {
            if subscription.as_ref().is_some_and(|subscription| subscription.is_granted) {
                disconnects.lasting_subscriptions.update(|count| count + usize::from(abandons_session));
                disconnects.count(if profile.era() == Era::Legacy {
                    Leftover::Subscription
                } else {
                    Leftover::Listen
                });
            }
            disconnects.disconnect(client, caller, ids, call_log, &mut rng).await;
        } else if client.endpoint().headers.contains_key("mcp-session-id") {
            client.endpoint().send(Method::DELETE).await;
        }
        profile = rng.choice(PROFILES).unwrap();
        will_disconnect = rng.u32(..3) == 0;
    }
}

/// Each call has taken its own progress and response from the inbox, so any that are left were misrouted.
fn check_for_strays(client: &Client, caller: &str, call_log: &CallLog) {
    for message in client.inbox.drain() {
        let is_stray = match message["method"].as_str() {
            None => message["id"] != 0,
            Some("notifications/progress") => true,
            Some("elicitation/create") => message["params"]["message"] != caller,
            Some(_) => false,
        };
        if is_stray {
            call_log
                .report_violation(format!("{caller} got a message that no call was waiting for: {message}"));
        }
    }
}

fn at(root: &Endpoint, path: &str) -> Endpoint {
    let mut endpoint = root.clone();
    endpoint.url += path;
    endpoint
}

pub async fn is_served(
    client: &Client,
    caller: &'static str,
    call_log: &CallLog,
    upstream: &'static str,
) -> bool {
    let mut call = Conversation::new(Plan::of(caller, upstream, |_| Vec::new()), 1);
    let responses = call.finish(client, call_log).await;
    call.record_outcome(call_log, ClientAction::Awaited, &responses);
    responses.iter().any(|response| response["result"].is_object() && response["result"]["isError"] != true)
}

async fn one_call(
    root: &Endpoint,
    client: &Client,
    caller: &'static str,
    id: u64,
    call_log: &CallLog,
    mut rng: Rng,
) {
    let mut plan = Plan::random(caller, &mut rng);
    let delay = Duration::from_millis(rng.u64(..30));
    let bare = |path: &str| at(root, path);
    let profile = client.profile;
    let (action, responses) = match rng.u32(..100) {
        0..8 => {
            let endpoint = bare(&format!("/{}/tools/{}", plan.upstream, plan.tool));
            let (status, body) = endpoint.with("x-request-id", &plan.tag).exchange(&plan.arguments).await;
            (
                ClientAction::Awaited,
                vec![merged(json!({"id": id}), if status == 200 { json!({"result": body}) } else { body })],
            )
        }
        8..14 => {
            let (endpoint, request) = sessionless_request(bare("/mcp"), profile, id, &plan);
            let is_whole = rng.u32(..4) > 0;
            let mut socket = endpoint.announce(request.len() + usize::from(!is_whole)).await;
            socket.write_all(request.as_bytes()).await.unwrap();
            sleep(delay).await;
            (if is_whole { ClientAction::Abandoned } else { ClientAction::Unsent }, Vec::new())
        }
        14 => {
            plan = Plan::of(caller, rng.choice(UPSTREAMS).unwrap().0, |tag| vec![plan::large(tag, &mut rng)]);
            let (endpoint, request) = sessionless_request(bare("/mcp"), profile, id, &plan);
            let mut socket = endpoint.post_unread(request).await;
            let mut read = Vec::new();
            while within("a reply", (&mut socket).take(20_000).read_to_end(&mut read)).await.unwrap() > 0 {
                sleep(delay * 3).await;
            }
            (ClientAction::Awaited, vec![merged(json!({"id": id}), response_on(&read[..]).await.1)])
        }
        15..20 if profile.era() == Era::Legacy && profile.transport == Transport::Http => {
            let cancel = async {
                sleep(delay).await;
                client.notify("notifications/cancelled", json!({"requestId": id})).await;
            };
            let mut call = Conversation::new(plan, id);
            let (responses, ()) = tokio::join!(call.finish(client, call_log), cancel);
            return call.record_outcome(call_log, ClientAction::Abandoned, &responses);
        }
        _ => {
            let mut call = Conversation::new(plan, id);
            let responses = call.finish(client, call_log).await;
            return call.record_outcome(call_log, ClientAction::Awaited, &responses);
        }
    };
    call_log.record_outcome(&plan, action, id, &responses);
}

/// Builds a request with no session, from a client that declares no capabilities.
fn sessionless_request(endpoint: Endpoint, profile: Profile, id: u64, plan: &Plan) -> (Endpoint, String) {
    let request = profile.declaring("{}").request(id, "tools/call", plan.params());
    (endpoint.mirroring(&request).with("x-request-id", &plan.tag), request.to_string())
}
