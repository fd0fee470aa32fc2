//! Clients that come, call in their own way, and go.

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
    CALLERS, UPSTREAMS,
    conversation::Conversation,
    departures::{Departures, Leftover},
    ledger::{Fate, Ledger},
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
    Profile { transport: Transport::Sse, ..Profile::MODERN },
    Profile::MODERN,
    Profile::MODERN,
];

/// One client after another. The first is of the kind that `seat` says and vanishes, so that even a short
/// run on a slow machine has every kind of departure.
pub async fn come_and_go(
    gateway: &Gateway,
    seat: usize,
    departures: &Departures,
    ledger: &Ledger,
    mut rng: Rng,
    end: Instant,
) {
    let site = gateway.endpoint("");
    let (mut profile, mut vanishes) = (PROFILES[seat % PROFILES.len()], true);
    while Instant::now() < end {
        let caller = rng.choice(CALLERS).unwrap();
        let site = site.bearing(&token(caller));
        let abandons_session =
            vanishes && profile.era() == Era::Legacy && profile.transport == Transport::Http;
        if abandons_session {
            // A question that it had been sent would keep its call going for ten minutes.
            profile = profile.declaring("{}");
        }
        let client = Client::over_http(at(&site, profile.path()), profile).await;
        let mut subscription = None;
        if vanishes || rng.bool() {
            let plan = Plan::of(caller, rng.choice(UPSTREAMS).unwrap().0, |_| Vec::new());
            let topic = if abandons_session { Topic::Common } else { Topic::Own };
            subscription = Some(subscribe(&client, &plan, topic, ledger).await);
        }
        // Every client counts from one, so that the same ids are in flight all over.
        let mut ids = 1..;
        for _ in (0..rng.u32(1..20)).take_while(|_| Instant::now() < end) {
            let calls = ids.by_ref().take(rng.usize(1..4));
            join_all(calls.map(|id| one_call(&site, &client, caller, id, ledger, rng.fork()))).await;
        }
        check_for_strays(&client, caller, ledger);
        if vanishes {
            if subscription.as_ref().is_some_and(|subscription| subscription.is_granted) {
                departures.count(if profile.era() == Era::Legacy {
                    Leftover::Subscription
                } else {
                    Leftover::Listen
                });
            }
            departures.vanish(client, caller, ids, ledger, &mut rng).await;
        } else if client.endpoint().headers.contains_key("mcp-session-id") {
            client.endpoint().send(Method::DELETE).await;
        }
        (profile, vanishes) = (rng.choice(PROFILES).unwrap(), rng.u32(..3) == 0);
    }
}

/// Each call has taken its own progress and response from the inbox, so any that are left went astray.
fn check_for_strays(client: &Client, caller: &str, ledger: &Ledger) {
    for message in client.inbox.drain() {
        let is_stray = match message["method"].as_str() {
            None => message["id"] != 0,
            Some("notifications/progress") => true,
            Some("elicitation/create") => message["params"]["message"] != caller,
            Some(_) => false,
        };
        if is_stray {
            ledger.breach(format!("{caller} got a message that no call was waiting for: {message}"));
        }
    }
}

fn at(site: &Endpoint, path: &str) -> Endpoint {
    let mut endpoint = site.clone();
    endpoint.url += path;
    endpoint
}

pub async fn is_served(client: &Client, ledger: &Ledger, upstream: &'static str) -> bool {
    let mut call = Conversation::new(Plan::of(CALLERS[0], upstream, |_| Vec::new()), 1);
    let responses = call.finish(client, ledger).await;
    call.settle(ledger, Fate::Awaited, &responses);
    responses.iter().any(|response| response["result"].is_object())
}

async fn one_call(
    site: &Endpoint,
    client: &Client,
    caller: &'static str,
    id: u64,
    ledger: &Ledger,
    mut rng: Rng,
) {
    let (mut plan, moment) = (Plan::draw(caller, &mut rng), Duration::from_millis(rng.u64(..30)));
    let (bare, profile) = (|path: &str| at(site, path), client.profile);
    let (fate, responses) = match rng.u32(..100) {
        0..8 => {
            let endpoint = bare(&format!("/{}/tools/{}", plan.upstream, plan.tool));
            let (status, body) = endpoint.with("x-request-id", &plan.mark).exchange(&plan.arguments).await;
            (
                Fate::Awaited,
                vec![merged(json!({"id": id}), if status == 200 { json!({"result": body}) } else { body })],
            )
        }
        8..14 => {
            let (endpoint, request) = on_its_own(bare("/mcp"), profile, id, &plan);
            let is_whole = rng.u32(..4) > 0;
            let mut socket = endpoint.announce(request.len() + usize::from(!is_whole)).await;
            socket.write_all(request.as_bytes()).await.unwrap();
            sleep(moment).await;
            (if is_whole { Fate::Abandoned } else { Fate::Unsent }, Vec::new())
        }
        14 => {
            plan =
                Plan::of(caller, rng.choice(UPSTREAMS).unwrap().0, |mark| vec![plan::large(mark, &mut rng)]);
            let (endpoint, request) = on_its_own(bare("/mcp"), profile, id, &plan);
            let (mut socket, mut read) = (endpoint.post_unread(request).await, Vec::new());
            while within("a reply", (&mut socket).take(20_000).read_to_end(&mut read)).await.unwrap() > 0 {
                sleep(moment * 3).await;
            }
            (Fate::Awaited, vec![merged(json!({"id": id}), response_on(&read[..]).await.1)])
        }
        15..20 if profile.era() == Era::Legacy && profile.transport == Transport::Http => {
            let cancel = async {
                sleep(moment).await;
                client.notify("notifications/cancelled", json!({"requestId": id})).await;
            };
            let mut call = Conversation::new(plan, id);
            let (responses, ()) = tokio::join!(call.finish(client, ledger), cancel);
            return call.settle(ledger, Fate::Abandoned, &responses);
        }
        _ => {
            let mut call = Conversation::new(plan, id);
            let responses = call.finish(client, ledger).await;
            return call.settle(ledger, Fate::Awaited, &responses);
        }
    };
    ledger.settle(&plan, fate, id, &responses);
}

/// A request with no session, from a client that can be asked nothing.
fn on_its_own(endpoint: Endpoint, profile: Profile, id: u64, plan: &Plan) -> (Endpoint, String) {
    let request = profile.declaring("{}").request(id, "tools/call", plan.params());
    (endpoint.mirroring(&request).with("x-request-id", &plan.mark), request.to_string())
}
