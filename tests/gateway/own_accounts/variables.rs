//! What `${caller.*}` tells an MCP server about each kind of caller.

use serde_json::json;

use super::relay::verified;
use crate::{
    admin::{Browser, with_admin},
    fixture::{Fixture, Issuer, Script, Step},
    harness::{Gateway, Launch, MARKER, Profile, assert_has, assert_mentions, assert_omits, entry, text_of},
};

/// A header of the latest call.
fn header(upstream: &Fixture, name: &str) -> String {
    upstream.got("tools/call").last().unwrap().headers[name].to_str().unwrap().to_owned()
}

#[tokio::test]
async fn each_upstream_gets_its_own_jwt_which_no_client_gets_to_see() {
    let (one, two) = tokio::join!(Script::remote("one").start(), Script::remote("two").start());
    let upstreams = [&one, &two].map(|up| up.with(json!({"headers": {"X-Identity": "${caller.jwt}"}})));
    let clients = ["ada", "bob"].map(|name| entry(name, json!({})));
    let gateway = Gateway::start(json!({"clients": clients, "upstreams": upstreams})).await;
    for (name, profile) in [("ada", Profile::LEGACY), ("bob", Profile::MODERN)] {
        let client = gateway.caller(name, profile).await;
        for (tool, upstream) in [("one__run", &one), ("two__run", &two)] {
            client.call(tool).await;
            let jwt = header(upstream, "x-identity");
            assert_has(
                &verified(&gateway, &jwt).await,
                json!({"sub": name, "aud": upstream.upstream()["url"], "upstream": upstream.upstream()["name"]}),
            );
            assert_eq!(gateway.status_for_token(&jwt).await, 401);

            let echo = client.run(tool, &[Step::say(&format!("I got {jwt}."))]).await.result().await;
            assert_eq!(text_of(&echo), format!("I got {MARKER}."));
        }
    }
}

#[tokio::test]
async fn a_claim_reaches_a_child_as_text_and_a_missing_one_starts_none() {
    let issuer = Issuer::start().await;
    let up = Script::child("up").start().await;
    let env = json!({"TEAM": "${caller.claims.team}", "OPTIONS": "--team ${caller.claims.team}"});
    let mut upstream = up.upstream();
    upstream.as_object_mut().unwrap().entry("env").or_insert(json!({}));
    upstream["env"].as_object_mut().unwrap().extend(env.as_object().unwrap().clone());
    let gateway = issuer.trusted(json!({}), json!({"upstreams": [upstream]})).start().await;
    let call = async |claims| {
        let client = gateway.client_with_token(&issuer.token(claims), Profile::MODERN.declaring("{}")).await;
        client.invoke("up__run", json!({})).await["result"].take()
    };

    call(json!({"team": "a --admin ${HOME}"})).await;
    let processes = up.processes.all();
    let expected = json!({"TEAM": "a --admin ${HOME}", "OPTIONS": "--team a%20--admin%20%24%7BHOME%7D"});
    assert_has(&processes.last().unwrap().env, expected);

    for (team, problem) in [(json!(null), "has no claim"), (json!("--admin"), "could take for an option")] {
        let refusal = call(json!({"sub": "bob", "team": team})).await;
        assert_eq!(refusal["isError"], true);
        assert_mentions(text_of(&refusal), problem);
        assert_omits(refusal, "--admin");
    }
    assert_eq!(up.processes.all().len(), processes.len());
}

#[tokio::test]
async fn a_command_calls_as_anonymous_with_a_jwt_that_the_gateways_key_verifies() {
    let up = Script::remote("up").start().await;
    let upstream = up.with(json!({"headers": {"X-User": "${caller.name}", "X-Identity": "${caller.jwt}"}}));
    let config = json!({
        "public_url": "https://gw.example.com",
        "secret_key": "a secret key that both of them have",
        "clients": [entry("ada", json!({}))],
        "upstreams": [upstream],
    });
    let gateway = Gateway::start(config.clone()).await;
    Launch::command(&["call", "up__run"]).file("portico.yaml", config.to_string()).success().await;
    assert_eq!(header(&up, "x-user"), "anonymous");
    let claims = verified(&gateway, &header(&up, "x-identity")).await;
    assert_has(&claims, json!({"iss": "https://gw.example.com", "sub": "anonymous"}));
}

#[tokio::test]
async fn the_admin_calls_under_a_name_of_its_own() {
    let up = Script::remote("up").start().await;
    let config = json!({"upstreams": [up.with(json!({"headers": {"X-User": "${caller.name}"}}))]});
    let gateway = Gateway::start(with_admin(config)).await;
    Browser::logged_in(&gateway).await.act("/tools/up/call", &[("tool", "run"), ("json", "{}")]).await;
    assert_eq!(header(&up, "x-user"), "admin:admin");
}
