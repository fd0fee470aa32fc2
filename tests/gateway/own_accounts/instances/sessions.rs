//! Remote upstreams.

use std::{collections::HashMap, sync::Arc};

use axum::response::IntoResponse;
use http::StatusCode;
use serde_json::json;

use super::{USUAL, guarded, header, is_up, key_of, keyed, refusal, team};
use crate::{
    fixture::{Fixture, Issuer, Script, ServerTransport, Step, closed_port},
    harness::{Era, Gateway, Profile, assert_mentions, until},
};

fn answer_all(up: &Fixture, status: StatusCode) {
    up.script.lock().intercept = Some(Arc::new(move |_, _| Some(status.into_response())));
}

#[tokio::test]
async fn every_request_of_either_era_has_its_own_callers_headers() {
    let servers: [(_, &[_]); 4] = [
        (ServerTransport::Json, &[Era::Legacy]),
        (ServerTransport::Events, &[Era::Modern]),
        (ServerTransport::Events, &[Era::Legacy, Era::Modern]),
        (ServerTransport::Sse, &[Era::Legacy]),
    ];
    for (transport, eras) in servers {
        let up = Script::new("up", transport, eras).start().await;
        let mut gateway = Gateway::start(team(USUAL, keyed(&up, json!({})))).await;
        // Only the probe has been there so far.
        assert!(up.received.all().iter().all(|got| header(got, "key").is_empty()));
        for (name, profile) in [("ada", Profile::LEGACY), ("bob", Profile::MODERN), ("ada", Profile::MODERN)]
        {
            let client = gateway.caller(name, profile).await;
            let mut call = client.run("up__run", &[Step::form()]).await;
            let question = call.question().await;
            call.answer(&question, &json!({"action": "accept"})).await;
            call.result().await;
            client.result("prompts/get", json!({"name": "up__greet"})).await;
            client.result("resources/read", json!({"uri": "up://readme"})).await;
            let completion = json!({"ref": {"type": "ref/prompt", "name": "up__greet"}, "argument": {"name": "a", "value": ""}});
            client.result("completion/complete", completion).await;
            for method in ["tools/call", "prompts/get", "resources/read", "completion/complete"] {
                assert_eq!(header(up.got(method).last().unwrap(), "who"), name, "{method}");
            }
        }
        gateway.stop().await;

        let mut owners = HashMap::new();
        for got in up.received.all() {
            let who = header(&got, "who");
            assert_eq!(header(&got, "key"), if who.is_empty() { String::new() } else { key_of(&who) });
            assert!(!who.is_empty() || got.message.get("result").is_none(), "an answer went out as nobody");
            if let Some(session) = got.headers.get("mcp-session-id") {
                assert_eq!(*owners.entry(session.clone()).or_insert(who.clone()), who);
            }
        }
        if transport == ServerTransport::Json {
            for (verb, name) in [("GET", "ada"), ("DELETE", "ada"), ("DELETE", "bob")] {
                assert_ne!(
                    up.received.matching(|got| got.verb == verb && header(got, "who") == name).len(),
                    0
                );
            }
        }
    }
}

#[tokio::test]
async fn each_call_has_the_claims_of_its_own_token_and_a_missing_one_refuses_it() {
    let issuer = Issuer::start().await;
    let up = Script::remote("up").start().await;
    let upstream = up.with(json!({"headers": {"Team": "${caller.claims.team}"}}));
    let gateway = issuer.trusted(json!({}), json!({"upstreams": [upstream]})).start().await;
    let client = async |claims| {
        gateway.client_with_token(&issuer.token(claims), Profile::MODERN.declaring("{}")).await
    };
    for team in ["red", "blue", "red"] {
        client(json!({"team": team})).await.call("up__run").await;
        assert_eq!(header(up.got("tools/call").last().unwrap(), "team"), team);
    }
    assert_eq!(refusal(&client(json!({})).await, "up__run").await, "needs_identity");
    let sessions: Vec<_> = up.got("tools/call").iter().map(|got| header(got, "mcp-session-id")).collect();
    assert_eq!(sessions, [&*sessions[0]; 3]);
}

#[tokio::test]
async fn a_key_that_the_server_refuses_is_its_callers_affair_alone() {
    let up = guarded().start().await;
    let gateway = Gateway::start(team(&[("ada", "ada"), ("bob", "revoked")], keyed(&up, json!({})))).await;
    let (ada, bob) = gateway.ada_and_bob(Profile::LEGACY.declaring("{}")).await;
    ada.call("up__ada").await;
    assert_eq!(refusal(&bob, "up__revoked").await, "needs_account");
    ada.call("up__ada").await;
    let [first, second] = &up.got("tools/call")[..] else { panic!("ada alone has called") };
    assert_eq!(header(first, "mcp-session-id"), header(second, "mcp-session-id"));
    assert!(is_up(&gateway).await);

    // The same holds for a key that is revoked in the middle of a session.
    answer_all(&up, StatusCode::UNAUTHORIZED);
    assert_eq!(refusal(&ada, "up__ada").await, "needs_account");
}

#[tokio::test]
async fn losing_the_key_or_the_upstream_ends_the_session_with_its_subscriptions() {
    let up = Script::remote("up").start().await;
    let gateway = Gateway::start(team(USUAL, keyed(&up, json!({})))).await;
    let (ada, bob) = gateway.ada_and_bob(Profile::LEGACY.declaring("{}")).await;
    for (client, name) in [(&ada, "ada"), (&bob, "bob")] {
        client.watch(&["up://readme"]).await;
        assert_eq!(header(up.got("resources/subscribe").last().unwrap(), "key"), key_of(name));
    }
    let ended = async |name| {
        up.received.nth(0, "a DELETE", |got| got.verb == "DELETE" && header(got, "who") == name).await;
    };
    let mut config = team(&[("bob", "bob")], keyed(&up, json!({})));
    gateway.reload(&config).await;
    ended("ada").await;
    up.announce("notifications/resources/updated", json!({"uri": "up://readme"}));
    bob.notified("notifications/resources/updated").await;
    assert_eq!(refusal(&ada, "up__run").await, "needs_account");
    assert!(ada.notified_values("notifications/resources/updated", "uri").is_empty());

    config["clients"][1]["deny"] = json!(["up"]);
    gateway.reload(&config).await;
    ended("bob").await;
}

#[tokio::test]
async fn a_server_that_cannot_be_reached_is_down() {
    let up = Script::remote("up").start().await;
    let (address, _socket) = closed_port();
    let gateway = Gateway::start(team(USUAL, keyed(&up, json!({})))).await;
    assert!(is_up(&gateway).await);
    gateway.reload(team(USUAL, keyed(&up, json!({"url": format!("http://{address}/mcp")})))).await;
    gateway.reported("upstream_start_failed", "cannot be reached").await;
    assert!(!is_up(&gateway).await);
    let ada = gateway.caller("ada", Profile::MODERN).await;
    assert_mentions(ada.invoke("up__run", json!({})).await, "cannot be reached");
}

#[tokio::test]
async fn a_server_that_goes_away_is_found_down_by_a_call() {
    let up = Script::remote("up").start().await;
    let gateway = Gateway::start(team(USUAL, keyed(&up, json!({})))).await;
    let ada = gateway.caller("ada", Profile::MODERN).await;
    ada.call("up__run").await;
    // A balancer answers for it, so that its port stays this test's.
    answer_all(&up, StatusCode::BAD_GATEWAY);
    ada.run("up__run", &[]).await.error().await;
    until("it to be down", async || !is_up(&gateway).await).await;
    up.script.lock().intercept = None;
    until("it to be up", async || is_up(&gateway).await).await;
}
