//! A caller who lacks an account is refused on every way in, and nothing is sent for it.

use serde_json::json;

use super::{USUAL, keyed, refusal, team, tools};
use crate::{
    admin::{Browser, with_admin},
    fixture::{Fixture, Script},
    harness::{Gateway, Launch, Profile, Transport, assert_mentions, token},
    upstream_oauth::rig::Rig,
};

const NEEDS_KEY: &str = "needs your own key";

#[track_caller]
fn assert_only_listed(up: &Fixture) {
    for got in up.received.all() {
        let method = got.message["method"].as_str().unwrap_or("initialize");
        let is_for_lists = ["initialize", "notifications/initialized", "server/discover"].contains(&method);
        assert!(is_for_lists || method.ends_with("/list"), "{method} was sent");
    }
}

#[tokio::test]
async fn the_tools_stay_listed_and_no_kind_of_call_is_sent() {
    for script in [Script::remote("up"), Script::child("up")] {
        let up = script.start().await;
        let mut config = team(USUAL, keyed(&up, json!({})));
        let gateway = Gateway::start(config.clone()).await;
        for profile in Profile::BOTH {
            let eve = gateway.caller("eve", profile.declaring("{}")).await;
            assert_eq!(tools(&eve).await, ["up__run"]);
            assert_eq!(refusal(&eve, "up__run").await, "needs_account");
            let completion = json!({"ref": {"type": "ref/prompt", "name": "up__greet"}, "argument": {"name": "a", "value": ""}});
            for (method, params) in [
                ("prompts/get", json!({"name": "up__greet"})),
                ("resources/read", json!({"uri": "up://readme"})),
                ("completion/complete", completion),
            ] {
                assert_mentions(eve.error(method, params).await, NEEDS_KEY);
            }
        }
        let eve = gateway.caller("eve", Profile::LEGACY.declaring("{}")).await;
        assert_mentions(eve.error("resources/subscribe", json!({"uri": "up://readme"})).await, NEEDS_KEY);
        let rest = gateway.endpoint("/up/tools/run").with_bearer(&token("eve"));
        assert_mentions(rest.exchange(json!({})).await.1, NEEDS_KEY);
        config["catalog_mode"] = "lazy".into();
        gateway.reload(config).await;
        assert_mentions(eve.invoke("gate_call", json!({"name": "up__run"})).await, NEEDS_KEY);
        assert_only_listed(&up);
    }
}

#[tokio::test]
async fn the_only_caller_over_stdio_or_on_the_command_line_is_no_exception() {
    for script in [Script::remote("up"), Script::child("up")] {
        let up = script.start().await;
        let config = json!({"upstreams": [keyed(&up, json!({}))]});
        let profile = Profile::LEGACY.declaring("{}").over(Transport::Stdio);
        let (_gateway, client) = Launch::new(config.clone()).connect(profile).await;
        assert_eq!(refusal(&client, "up__run").await, "needs_account");
        let command = Launch::command(&["call", "up__run"]).file("portico.yaml", config.to_string());
        assert_mentions(command.failure().await, NEEDS_KEY);
        assert_only_listed(&up);
    }
}

#[tokio::test]
async fn the_admin_does_not_get_the_key_of_the_only_caller() {
    let up = Script::child("up").start().await;
    let mut config = team(USUAL, keyed(&up, json!({})));
    config["clients"].as_array_mut().unwrap().truncate(1);
    let gateway = Gateway::start(with_admin(config)).await;
    assert_eq!(tools(&gateway.caller("ada", Profile::MODERN).await).await, ["up__run"]);
    let browser = Browser::logged_in(&gateway).await;
    assert_mentions(browser.act("/tools/up/call", &[("tool", "run"), ("json", "{}")]).await, NEEDS_KEY);
    assert_only_listed(&up);
}

#[tokio::test]
async fn the_only_caller_over_stdio_is_named_to_the_upstream() {
    let up = Script::remote("up").start().await;
    let config = json!({"upstreams": [up.with(json!({"headers": {"Who": "${caller.name}"}}))]});
    let (_gateway, client) = Launch::new(config).connect(Profile::MODERN.over(Transport::Stdio)).await;
    client.call("up__run").await;
    assert_eq!(up.got("tools/call")[0].headers["who"], "anonymous");
}

#[tokio::test]
async fn the_operators_sign_in_reads_the_lists_and_does_nothing_else() {
    let rig = Rig::with(Script::remote("vault"), json!({"per_caller": true})).await;
    let gateway = rig.command(&["serve"]).start().await;
    let client = gateway.client(Profile::LEGACY.declaring("{}")).await;
    assert!(!client.tools().await.contains(&"vault__run".into()));
    assert!(gateway.launch.events("upstream_needs_sign_in").is_empty());

    rig.sign_in().await;
    client.notified(super::TOOLS_CHANGED).await;
    assert_eq!(client.tools().await, ["vault__run"]);
    assert_eq!(refusal(&client, "vault__run").await, "needs_account");
    assert_only_listed(&rig.upstream);
}
