//! Which rule decides.

use serde_json::json;

use super::{assert_ran, config, plain, run, start, stopped};
use crate::{
    fixture::{Issuer, Script},
    harness::{Launch, Profile, assert_has, assert_mentions, assert_omits, merged},
    sign_in::flow::{self, App},
};

#[tokio::test]
async fn the_first_rule_that_matches_decides_and_with_none_the_call_goes_on() {
    let up = Script::child("up").tools(&["run", "other"]).start().await;
    let rules = json!([
        {"name": "bob-may", "clients": ["bob"], "action": "allow"},
        {"name": "own-folder", "tools": ["up/r*"], "when": "!within(args.path, '/srv')", "action": "deny", "message": "Stay in /srv."},
    ]);
    let mut gateway = start(&up, rules, json!({})).await;
    let (ada, bob) = gateway.ada_and_bob(Profile::MODERN).await;
    let outside = json!({"path": "/srv/../etc/shadow"});
    let expected = "The gateway's rule own-folder does not allow this call. Stay in /srv.";
    assert_eq!(stopped(&run(&ada, outside.clone()).await), expected);
    assert_ran(&run(&ada, json!({"path": "/srv/a"})).await);
    assert_ran(&run(&bob, outside.clone()).await);
    assert_ran(&ada.invoke("up__other", outside).await["result"]);
    assert_eq!(ada.result("prompts/get", json!({"name": "up__greet"})).await["isError"], json!(null));
    assert_eq!(up.got("tools/call").len(), 3);

    let lines = gateway.final_calls().await;
    assert_has(
        &lines[0],
        json!({"rule": "own-folder", "decision": "denied", "refusal": "rule", "ok": false}),
    );
    assert_has(&lines[1], json!({"rule": null, "decision": null, "ok": true}));
    assert_has(&lines[2], json!({"rule": "bob-may", "decision": "allowed", "ok": true}));
}

#[tokio::test]
async fn a_rule_that_cannot_be_evaluated_refuses_the_call_and_records_no_value() {
    let up = Script::child("up").start().await;
    let rules = json!([
        {"name": "small", "when": "args.amount <= 100 && args.items.all(a, args.items.all(b, a == b))", "action": "allow"},
        {"name": "rest", "action": "allow"},
    ]);
    let mut gateway = start(&up, rules, json!({})).await;
    let ada = gateway.caller("ada", plain()).await;
    for (arguments, why) in [
        (json!({"items": []}), "`amount` is missing"),
        (json!({"amount": "hunter2", "items": []}), "not of the type"),
        (json!({"amount": 1, "items": vec![0; 200]}), "over 10000 elements"),
        (json!({"amount": 1, "items": vec![0; 100_000]}), "over 100000 values"),
    ] {
        assert_mentions(stopped(&run(&ada, arguments).await), why);
    }
    assert!(up.got("tools/call").is_empty());
    assert_ran(&run(&ada, json!({"amount": 1, "items": [], "unread": vec![0; 200_000]})).await);
    assert_has(&gateway.final_calls().await[1], json!({"rule": "small", "decision": "failed"}));
    assert_omits(gateway.launch.read("state/calls.jsonl") + &gateway.whole_log().await, "hunter2");
}

#[tokio::test]
async fn a_tool_is_destructive_unless_it_says_otherwise_and_the_gateways_own_tools_have_no_rule() {
    let tool = |name, hints| json!({"name": name, "inputSchema": {"type": "object"}, "annotations": hints});
    let tools = vec![
        tool("silent", json!({})),
        tool("reads", json!({"readOnlyHint": true})),
        tool("adds", json!({"destructiveHint": false})),
    ];
    let up = Script { tools, ..Script::child("up") }.start().await;
    let rules = json!([{"name": "safe", "when": "tool.destructive", "action": "deny"}]);
    let gateway = start(&up, rules, json!({"catalog_mode": "lazy"})).await;
    let ada = gateway.caller("ada", plain()).await;
    let call = async |name| ada.invoke("gate_call", json!({"name": name})).await["result"].take();
    stopped(&call("up__silent").await);
    assert_ran(&call("up__reads").await);
    assert_ran(&call("up__adds").await);
    assert_mentions(ada.invoke("gate_search_tools", json!({"query": "silent"})).await, "up__silent");
}

#[tokio::test]
async fn a_rule_reads_the_claims_and_the_verified_address_of_a_token() {
    let (issuer, up) = tokio::join!(Issuer::start(), Script::child("up").start());
    let when = "'finance' in caller.claims.groups && caller.email.endsWith('@example.com')";
    let rules =
        json!([{"name": "finance", "when": when, "action": "allow"}, {"name": "rest", "action": "deny"}]);
    let gateway =
        issuer.trusted(json!({}), json!({"rules": rules, "upstreams": [up.upstream()]})).start().await;
    let call = async |changes| {
        let claims = merged(
            json!({"groups": ["finance"], "email": "ada@example.com", "email_verified": true}),
            changes,
        );
        run(&gateway.client_with_token(&issuer.token(claims), plain()).await, json!({})).await
    };
    assert_ran(&call(json!({})).await);
    assert_mentions(stopped(&call(json!({"groups": ["sales"]})).await), "rule rest does not allow");
    assert_mentions(stopped(&call(json!({"email_verified": false})).await), "`email` is missing");
}

#[tokio::test]
async fn a_reload_that_adds_a_rule_on_a_claim_applies_to_those_who_have_signed_in() {
    let up = Script::child("up").start().await;
    let users = [("ada", "finance"), ("bob", "sales")]
        .map(|(name, group)| flow::user(name, json!({"claims": {"groups": group}})));
    let settings = flow::config(json!({"login": {"users": users}, "upstreams": [up.upstream()]}));
    let gateway = Launch::new(settings.clone()).start().await;
    let app = App::new(&gateway).await;
    let tokens = [app.sign_in("ada").await.access, app.sign_in("bob").await.access];
    let call = async |token| run(&gateway.client_with_token(token, plain()).await, json!({})).await;
    assert_ran(&call(&tokens[0]).await);

    let rule = json!({"name": "finance", "when": "!('finance' in caller.claims.groups)", "action": "deny"});
    gateway.reload(merged(settings, json!({"rules": [rule]}))).await;
    assert_ran(&call(&tokens[0]).await);
    assert_mentions(stopped(&call(&tokens[1]).await), "does not allow");
}

#[tokio::test]
async fn a_reload_keeps_the_running_rules_if_one_is_broken_and_says_when_they_stop_less() {
    let up = Script::child("up").start().await;
    let deny = |when: &str| json!([{"name": "big", "when": when, "action": "deny"}]);
    let gateway = start(&up, deny("args.n > 1"), json!({})).await;
    let ada = gateway.caller("ada", plain()).await;
    assert_mentions(gateway.reload(config(&up, deny("args.n >"))).await, "`when` is not valid CEL");
    stopped(&run(&ada, json!({"n": 2})).await);
    assert_mentions(
        gateway.reload(config(&up, deny("args.n > 2"))).await,
        "`rules` may let more calls through",
    );
    assert_ran(&run(&ada, json!({"n": 2})).await);
}

#[tokio::test]
async fn a_stopped_call_uses_none_of_its_upstreams_rate_limit() {
    let up = Script::child("up").start().await;
    let rules = json!([{"name": "big", "when": "args.n > 1", "action": "deny"}]);
    let gateway = start(&up, rules, json!({"rate_limit": {"rps": 0.0001}})).await;
    let ada = gateway.caller("ada", plain()).await;
    stopped(&run(&ada, json!({"n": 2})).await);
    assert_ran(&run(&ada, json!({"n": 1})).await);
}
