//! `urls` and `balance`.

use std::sync::Arc;

use axum::response::IntoResponse;
use http::StatusCode;
use serde_json::{Value, json};

use crate::{
    admin::{Browser, with_admin},
    fixture::{Fixture, Script, ServerTransport, Step, closed_port},
    harness::{Client, Era, Gateway, Profile, assert_has, assert_mentions, entry, merged, text_of, until},
};

async fn copies(era: Era) -> [Fixture; 2] {
    let start = || Script::new("up", ServerTransport::Json, &[era]).start();
    [start().await, start().await]
}

fn upstream(copies: &[Fixture], settings: Value) -> Value {
    let urls = Vec::from_iter(copies.iter().map(|copy| copy.upstream()["url"].take()));
    merged(json!({"name": "up", "urls": urls}), settings)
}

async fn start(copies: &[Fixture], settings: Value) -> Gateway {
    let clients = ["ada", "bob", "eve", "joe"].map(|name| entry(name, json!({})));
    let restart = json!({"initial_backoff": "10ms", "max_backoff": "50ms"});
    Gateway::start(json!({"clients": clients, "restart": restart, "upstreams": [upstream(copies, settings)]}))
        .await
}

/// Makes a call, and returns which copy got it.
async fn taker(client: &Client, copies: &[Fixture]) -> usize {
    copies.iter().for_each(|copy| drop(copy.received.drain()));
    client.call("up__run").await;
    copies.iter().position(|copy| !copy.got("tools/call").is_empty()).unwrap()
}

async fn until_both_take_calls(client: &Client, copies: &[Fixture]) {
    for position in [0, 1] {
        until("a call at each", async || taker(client, copies).await == position).await;
    }
}

/// Has a copy answer as a proxy does whose server is gone.
fn set_down(copy: &Fixture, is_down: bool) {
    let refusal = |_: &_, _: &_| Some(StatusCode::BAD_GATEWAY.into_response());
    copy.script.lock().intercept = is_down.then(|| Arc::new(refusal) as _);
}

#[tokio::test]
async fn round_robin_takes_turns_with_calls_that_need_no_session() {
    let copies = copies(Era::Modern).await;
    let gateway = start(&copies, json!({"balance": "round_robin"})).await;
    for profile in Profile::BOTH {
        let client = gateway.caller("ada", profile).await;
        until_both_take_calls(&client, &copies).await;
        for expected in [0, 1, 0, 1] {
            assert_eq!(taker(&client, &copies).await, expected);
        }
    }
}

#[tokio::test]
async fn failover_goes_to_the_next_url_and_comes_back_and_an_ordinary_call_is_not_sent_twice() {
    let copies = copies(Era::Modern).await;
    let gateway = start(&copies, json!({})).await;
    let client = gateway.caller("ada", Profile::MODERN).await;
    for _ in 0..3 {
        assert_eq!(taker(&client, &copies).await, 0);
    }

    set_down(&copies[0], true);
    let error = client.error("tools/call", Step::call("up__run", &[])).await;
    assert_has(&error["data"], json!({"reason": "upstream_unavailable", "retryable": false}));
    assert!(copies[1].got("tools/call").is_empty());
    let event = gateway.reported("upstream_lost", "/mcp answered HTTP 502").await;
    assert_eq!(event["subject"], copies[0].upstream()["url"]);
    until("the second to take over", async || {
        client.invoke("up__run", json!({})).await["result"].is_object()
    })
    .await;

    set_down(&copies[0], false);
    until("the first to be back", async || taker(&client, &copies).await == 0).await;
}

#[tokio::test]
async fn a_call_that_is_safe_to_repeat_moves_to_the_next_url() {
    let start_copy =
        || Script::new("up", ServerTransport::Json, &[Era::Modern]).with_hint("readOnlyHint").start();
    let copies = [start_copy().await, start_copy().await];
    let gateway = start(&copies, json!({"balance": "round_robin"})).await;
    let client = gateway.caller("ada", Profile::LEGACY).await;
    until_both_take_calls(&client, &copies).await;
    set_down(&copies[0], true);
    client.call("up__run").await;
    assert_eq!(copies[0].got("tools/call").len(), 1);
}

#[tokio::test]
async fn a_start_passes_over_a_url_that_is_closed_or_silent() {
    let (closed, _socket) = closed_port();
    let silent = Script::remote("up").before("initialize", &[Step::hang()]).start().await;
    let up = Script::remote("up").start().await;
    let urls = json!([format!("http://{closed}/mcp"), silent.upstream()["url"], up.upstream()["url"]]);
    let upstream = json!({"name": "up", "urls": urls, "health": {"timeout": "200ms", "interval": "0"}});
    let gateway = Gateway::start(json!({"upstreams": [upstream]})).await;
    gateway.client(Profile::LEGACY).await.call("up__run").await;
    gateway.reported("upstream_start_failed", &format!("up at http://{closed}/mcp cannot be reached")).await;
}

#[tokio::test]
async fn a_url_that_stops_answering_is_taken_out_by_its_health_check() {
    let copies = copies(Era::Modern).await;
    let health = json!({"interval": "50ms", "timeout": "2s"});
    let gateway = start(&copies, json!({"balance": "round_robin", "health": health})).await;
    let client = gateway.caller("ada", Profile::MODERN).await;
    until_both_take_calls(&client, &copies).await;
    for method in ["server/discover", "tools/list"] {
        copies[1].script.lock().preludes.insert(method, vec![Step::hang()]);
    }
    gateway.reported("upstream_unresponsive", &copies[1].address.to_string()).await;
    for _ in 0..3 {
        assert_eq!(taker(&client, &copies).await, 0);
    }
}

#[tokio::test]
async fn each_callers_session_stays_with_its_url_and_new_ones_take_turns() {
    let copies = copies(Era::Legacy).await;
    let gateway = start(&copies, json!({"balance": "round_robin"})).await;
    // Each URL has the gateway's own session for its health, and the first also one for the lists.
    let has_streams = |copy: &Fixture, count| copy.received.matching(|it| it.verb == "GET").len() >= count;
    until("both to be up", async || has_streams(&copies[0], 2) && has_streams(&copies[1], 1)).await;
    let mut takers = Vec::new();
    for name in ["ada", "bob", "eve", "joe"] {
        let client = gateway.caller(name, Profile::LEGACY).await;
        let first = taker(&client, &copies).await;
        assert_eq!([taker(&client, &copies).await, taker(&client, &copies).await], [first; 2]);
        takers.push(first);
    }
    assert!(takers.contains(&0) && takers.contains(&1), "{takers:?}");
}

#[tokio::test]
async fn the_answer_to_a_question_goes_to_the_url_that_asked_it() {
    let copies = copies(Era::Modern).await;
    let gateway = start(&copies, json!({"balance": "round_robin"})).await;
    for profile in Profile::BOTH {
        let client = gateway.caller("ada", profile).await;
        until_both_take_calls(&client, &copies).await;
        copies.iter().for_each(|copy| drop(copy.received.drain()));
        let mut call = client.run("up__run", &[Step::form(), Step::form(), Step::say("done")]).await;
        for _ in 0..2 {
            call.answer(&call.question().await, &json!({"action": "accept", "content": {}})).await;
        }
        assert_eq!(text_of(&call.result().await), "done");
        assert_eq!(copies.each_ref().map(|copy| copy.got("tools/call").len()), [3, 0]);
    }
}

#[tokio::test]
async fn the_admins_form_saves_an_upstream_that_has_urls_or_only_a_relay() {
    let copies = copies(Era::Modern).await;
    let relay = json!({"name": "forge", "relay_url": "http://127.0.0.1:1"});
    let gateway =
        Gateway::start(with_admin(json!({"upstreams": [upstream(&copies, json!({})), relay]}))).await;
    let admin = Browser::logged_in(&gateway).await;
    for (name, key) in [("up", "urls"), ("forge", "relay_url")] {
        assert_mentions(admin.page(&format!("/upstreams/{name}")).await, &format!("set by `{key}`"));
        let fields = [("name", name), ("kind", "remote"), ("description", &format!("About {name}"))];
        admin.act(&format!("/upstreams/{name}/edit"), &fields).await;
        let file = gateway.launch.read("portico.yaml");
        assert!(file.contains(&format!("About {name}")) && file.contains(key), "{file}");
    }
}
