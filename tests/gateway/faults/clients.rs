//! Clients that come, call in their own way, and go.

use std::time::Duration;

use fastrand::Rng;
use futures_util::{StreamExt, future::join_all};
use http::Method;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::{Instant, sleep},
};

use super::{
    CALLERS, UPSTREAMS,
    ledger::{Fate, Ledger},
    plan::{self, Plan},
};
use crate::harness::{
    Client, Endpoint, Era, Gateway, Profile, Transport, merged, messages, response_on, token, within,
};

pub async fn come_and_go(gateway: &Gateway, ledger: &Ledger, mut rng: Rng, end: Instant) {
    let site = gateway.endpoint("");
    while Instant::now() < end {
        let caller = rng.choice(CALLERS).unwrap();
        let older = Profile { revision: "2025-03-26", ..Profile::LEGACY };
        let profiles =
            [Profile::LEGACY, older, Profile::LEGACY.over(Transport::Sse), Profile::MODERN, Profile::MODERN];
        let (site, profile) = (site.bearing(&token(caller)), rng.choice(profiles).unwrap());
        let client = Client::over_http(at(&site, profile.path()), profile).await;
        // Every client counts from one, so that the same ids are in flight all over.
        let mut ids = 1..;
        for _ in (0..rng.u32(1..20)).take_while(|_| Instant::now() < end) {
            let calls = ids.by_ref().take(rng.usize(1..4));
            join_all(calls.map(|id| one_call(&site, &client, caller, id, ledger, rng.fork()))).await;
        }
        for stray in client.inbox.matching(|message| message["method"].is_null() && message["id"] != 0) {
            ledger.breach(format!("{caller} got a response that no call was waiting for: {stray}"));
        }
        if client.endpoint().headers.contains_key("mcp-session-id") {
            client.endpoint().send(Method::DELETE).await;
        }
    }
}

fn at(site: &Endpoint, path: &str) -> Endpoint {
    let mut endpoint = site.clone();
    endpoint.url += path;
    endpoint
}

pub async fn is_served(client: &Client, ledger: &Ledger, upstream: &'static str) -> bool {
    let plan = Plan::of(CALLERS[0], upstream, |_| Vec::new());
    let responses = converse(client, &plan, 1, ledger).await;
    let is_served = responses.iter().any(|response| response["result"].is_object());
    ledger.settle(&plan, Fate::Awaited, 1, &responses);
    is_served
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
            (Fate::Abandoned, tokio::join!(converse(client, &plan, id, ledger), cancel).0)
        }
        _ => (Fate::Awaited, converse(client, &plan, id, ledger).await),
    };
    ledger.settle(&plan, fate, id, &responses);
}

/// A request with no session, from a client that can be asked nothing.
fn on_its_own(endpoint: Endpoint, profile: Profile, id: u64, plan: &Plan) -> (Endpoint, String) {
    let request = profile.declaring("{}").request(id, "tools/call", plan.params());
    (endpoint.mirroring(&request).with("x-request-id", &plan.mark), request.to_string())
}

/// Makes a call, answers what it is asked, and returns every response that it got.
async fn converse(client: &Client, plan: &Plan, id: u64, ledger: &Ledger) -> Vec<Value> {
    let (mut params, mut request_id) = (plan.params(), plan.mark.clone());
    let answer = json!({"action": "accept", "content": {"name": plan.caller}});
    let hear = async |message: Value| {
        ledger.overhear(plan, &message);
        if message["method"] == "elicitation/create" {
            client.send(json!({"jsonrpc": "2.0", "id": message["id"], "result": answer})).await;
        }
        message["method"].is_null().then_some(message)
    };
    loop {
        let request = client.profile.request(id, "tools/call", params.clone());
        let endpoint = client.endpoint().with("x-request-id", &request_id).mirroring(&request);
        let (response, mut responses) = (endpoint.post(request).await, Vec::new());
        if response.status() == 202 {
            // On this transport a question may be any call's, and whichever is waiting answers it.
            let is_next = |message: &Value| match message["method"].is_null() {
                true => message["id"] == id,
                false => !message["id"].is_null() || message["params"]["progressToken"] == plan.mark,
            };
            while responses.is_empty() {
                responses.extend(
                    hear(client.inbox.take(&format!("the outcome of {}", plan.mark), is_next).await).await,
                );
            }
            return responses;
        }
        // An error that could not wait for the request's body has no id.
        let (is_early, mut replies) = (response.status() == 429, messages(response));
        let reading = async {
            while let Some(message) = replies.next().await {
                responses
                    .extend(hear(if is_early { merged(message, json!({"id": id})) } else { message }).await);
            }
        };
        within(&format!("the outcome of {}", plan.mark), reading).await;
        // That a later round did not run says nothing of the first.
        if request_id != plan.mark {
            let claims =
                responses.iter_mut().filter_map(|response| response.pointer_mut("/error/data/retryable"));
            claims.for_each(|is_retryable| *is_retryable = false.into());
        }
        let [Value::Object(only)] = &responses[..] else { return responses };
        let Some(asked) = only.get("result").and_then(|result| result["inputRequests"].as_object()) else {
            return responses;
        };
        for (key, question) in asked {
            ledger.overhear(plan, question);
            params["inputResponses"] = json!({key: answer});
        }
        params["requestState"] = only["result"]["requestState"].clone();
        request_id += ".again";
    }
}
