//! Rate limits and concurrency caps. The layers' own tests check their arithmetic on paused time.

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::{
    fixture::{Script, Step},
    harness::{Client, Gateway, Profile, Transport, assert_has, assert_mentions, entry, until},
};

/// A rate limit of this many tokens, which refills too slowly to matter in a test.
fn tokens(burst: u32) -> Value {
    json!({"rps": 0.0001, "burst": burst})
}

async fn refusal(client: &Client, tool: &str) -> Value {
    client.run(tool, &[]).await.error().await
}

#[tokio::test]
async fn a_refusal_has_its_eras_code_says_when_to_retry_and_never_reached_the_upstream() {
    let rated = Script::child("rated").start().await;
    let capped = Script::child("capped").start().await;
    let upstreams = [rated.with(json!({"rate_limit": tokens(1)})), capped.with(json!({"max_concurrent": 1}))];
    let gateway = Gateway::start(json!({"queue_timeout": "50ms", "upstreams": upstreams})).await;
    let first = gateway.client(Profile::LEGACY).await;
    first.call("rated__run").await;
    let _holding = first.run("capped__run", &[Step::hang()]).await;
    capped.wait_for(1, "tools/call").await;
    for (profile, code) in [(Profile::LEGACY, -32029), (Profile::MODERN, 429)] {
        let client = gateway.client(profile).await;
        for (name, reason) in [("rated", "rate_limit"), ("capped", "concurrency_limit")] {
            let error = refusal(&client, &format!("{name}__run")).await;
            let wait = error["data"]["retryAfterMs"].as_u64().filter(|wait| *wait > 0).unwrap();
            let data = json!({"retryable": true, "reason": reason, "retryAfterMs": wait});
            assert_has(&error, json!({"code": code, "data": data}));
            assert_mentions(&error["message"], &format!("upstream {name}"));
        }
        let read = client.error("resources/read", json!({"uri": "rated://readme"})).await;
        assert_eq!(read["code"], code);
        assert_eq!(client.tools().await.len(), 2);
    }
    assert_eq!([rated.got("tools/call").len(), capped.got("tools/call").len()], [1, 1]);
}

#[tokio::test]
async fn each_upstream_has_its_own_bucket_and_zero_turns_it_off() {
    let [a, b, free] = [
        Script::child("a").start().await,
        Script::child("b").start().await,
        Script::child("free").start().await,
    ];
    let upstreams = [a.upstream(), b.upstream(), free.with(json!({"rate_limit": {"rps": 0}}))];
    let gateway = Gateway::start(json!({"rate_limit": tokens(2), "upstreams": upstreams})).await;
    let client = gateway.client(Profile::MODERN).await;
    for (tool, expected) in [("a__run", 2), ("b__run", 2), ("free__run", 5)] {
        let responses = join_all([(); 5].map(|()| client.invoke(tool, json!({})))).await;
        assert_eq!(responses.iter().filter(|response| response["result"].is_object()).count(), expected);
    }
}

#[tokio::test]
async fn calls_wait_in_line_for_a_token_and_a_slot() {
    let up = Script::child("up").start().await;
    let settings = json!({"rate_limit": {"rps": 50, "burst": 1}, "max_concurrent": 1, "queue_timeout": "2m"});
    let gateway = Gateway::start(json!({"upstreams": [up.with(settings)]})).await;
    let client = gateway.client(Profile::MODERN).await;
    let call_infos = join_all([(); 10].map(|()| client.call("up__run"))).await;
    assert!(call_infos.iter().all(|call_info| call_info["tool"] == "run"));
}

#[tokio::test]
async fn a_callers_limits_follow_it_across_sessions_and_spare_other_callers() {
    for (limits, reason) in [
        (json!({"rate_limit": tokens(1)}), "rate_limit"),
        (json!({"max_concurrent": 1}), "concurrency_limit"),
    ] {
        let up = Script::child("up").start().await;
        let gateway = Gateway::start(json!({
            "queue_timeout": "0s",
            "clients": [entry("ada", limits.clone()), entry("bob", limits)],
            "upstreams": [up.with(json!({"max_concurrent": 2, "rate_limit": tokens(2)}))],
        }))
        .await;
        let (ada, bob) = gateway.ada_and_bob(Profile::LEGACY).await;
        let _holding = ada.run("up__run", &[Step::hang()]).await;
        up.wait_for(1, "tools/call").await;
        let again = gateway.caller("ada", Profile::LEGACY.over(Transport::Sse)).await;
        for error in join_all([(); 20].map(|()| refusal(&again, "up__run"))).await {
            assert_eq!(error["data"]["reason"], reason);
            assert_mentions(&error["message"], "this caller");
        }
        assert_eq!(bob.call("up__run").await["tool"], "run");
    }
}

#[tokio::test]
async fn a_flood_does_not_keep_another_caller_waiting_behind_it() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::shared(up.with(json!({"max_concurrent": 1, "queue_timeout": "2m"}))).await;
    let (ada, bob) = gateway.ada_and_bob(Profile::MODERN).await;
    let mut flood = Vec::new();
    for gate in ["first"].into_iter().chain(["next"; 29]) {
        flood.push(ada.run("up__run", &[Step::wait(gate)]).await);
        up.wait_for(1, "tools/call").await;
    }
    gateway.has_in_flight("ada", 30).await;
    let bobs = bob.run("up__run", &[Step::Progress(7)]).await;
    gateway.has_in_flight("ada", 31).await;
    up.open("next");
    up.open("first");
    bobs.call_info().await;
    let position = up.got("tools/call").iter().position(|call| call.text.contains("Progress")).unwrap();
    assert!(position <= 2, "he was behind {position} calls");
}

#[tokio::test]
async fn a_slot_is_held_past_the_first_message_and_freed_by_cancelling() {
    for profile in [Profile::LEGACY, Profile::MODERN, Profile::LEGACY.over(Transport::Sse)] {
        let up = Script::child("up").start().await;
        let gateway = Gateway::shared(up.with(json!({"max_concurrent": 1, "queue_timeout": "0s"}))).await;
        let (ada, bob) = gateway.ada_and_bob(profile).await;
        let holding = ada.run("up__run", &[Step::Progress(1), Step::hang()]).await;
        ada.notified("notifications/progress").await;
        assert_eq!(refusal(&bob, "up__run").await["data"]["reason"], "concurrency_limit");
        holding.cancel().await;
        until("the slot", async || bob.invoke("up__run", json!({})).await["result"].is_object()).await;
    }
}

#[tokio::test]
async fn a_parked_call_costs_one_slot_one_token_and_one_journal_line() {
    let up = Script::child("up").start().await;
    let settings = json!({"rate_limit": tokens(3), "max_concurrent": 1, "queue_timeout": "0s"});
    let mut gateway = Gateway::start(json!({"upstreams": [up.with(settings)]})).await;
    let client = gateway.client(Profile::MODERN).await;
    let mut call = client.run("up__run", &[Step::form(), Step::form()]).await;
    let mut question = call.question().await;
    assert_eq!(refusal(&client, "up__run").await["data"]["reason"], "concurrency_limit");
    call.answer(&question, &json!({"action": "accept"})).await;
    question = call.question().await;
    call.answer(&question, &json!({"action": "accept"})).await;
    assert_eq!(call.call_info().await["answers"].as_array().unwrap().len(), 2);

    // The parked call took one token and the refused one another, which leaves exactly one.
    client.call("up__run").await;
    assert_eq!(refusal(&client, "up__run").await["data"]["reason"], "rate_limit");
    let endings: Vec<_> = gateway.final_calls().await.iter().map(|line| line["ok"].clone()).collect();
    assert_eq!(endings, [false, true, true, false]);
}
