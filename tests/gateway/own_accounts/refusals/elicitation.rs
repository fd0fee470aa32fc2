//! Clients that declare URL elicitation.

use serde_json::{Value, json};

use super::{gateway_of, guarded, link_in, store_key};
use crate::{
    fixture::Script,
    harness::{Profile, Transport, assert_mentions, merged, sample},
};

const COMPLETE: &str = "notifications/elicitation/complete";

fn call_of(tool: &str) -> Value {
    json!({"name": tool, "arguments": {}})
}

#[tokio::test]
async fn a_legacy_client_is_sent_to_the_link_and_told_when_its_own_person_has_connected() {
    for transport in [Transport::Http, Transport::Sse] {
        let up = Script::remote("up").start().await;
        let gateway = gateway_of(&up, json!({})).await;
        let (ada, bob) = gateway.ada_and_bob(Profile::LEGACY.over(transport)).await;
        let mut ids = Vec::new();
        for client in [&ada, &bob] {
            let error = client.error("tools/call", call_of("up__run")).await;
            let [visit] = &error["data"]["elicitations"].as_array().unwrap()[..] else { panic!("{error}") };
            assert_eq!((&error["code"], &visit["mode"]), (&json!(-32042), &json!("url")));
            assert_mentions(&visit["url"], &gateway.url("/account/connect/up?for="));
            assert_mentions(&visit["message"], "needs your own key");
            ids.push(visit["elicitationId"].as_str().unwrap().to_owned());
        }
        assert_ne!(ids[0], ids[1]);

        store_key(&gateway, "ada").await;
        assert_eq!(ada.notified(COMPLETE).await["elicitationId"], ids[0]);
        assert_eq!(ada.call("up__run").await["tool"], "run");
        assert!(bob.notified_values(COMPLETE, "elicitationId").is_empty());
    }
}

#[tokio::test]
async fn a_modern_call_waits_for_the_person_without_a_slot_and_then_runs() {
    let up = Script::remote("up").start().await;
    let gateway = gateway_of(&up, json!({"max_calls": 1, "log_level": "debug"})).await;
    let (ada, bob) = gateway.ada_and_bob(Profile::MODERN).await;
    let mut call = ada.begin("tools/call", call_of("up__run")).await;
    let question = call.question().await;
    assert_eq!([&question["method"], &question["params"]["mode"]], ["elicitation/create", "url"]);
    assert_mentions(&question["params"]["url"], &gateway.url("/account/connect/up?for="));
    let accept = json!({"action": "accept"});
    let retry = call.retry(&question, &accept).await;
    assert_mentions(bob.error("tools/call", retry).await, "requestState is altered");

    call.answer(&question, &accept).await;
    gateway.logged("waiting for the person to connect").await;
    assert_eq!(sample(&gateway.metrics("ada").await, "portico_calls_in_flight"), 0.0);
    store_key(&gateway, "bob").await;
    assert_eq!(bob.call("up__run").await["tool"], "run");

    store_key(&gateway, "ada").await;
    assert_eq!(call.call_info().await["tool"], "run");
    let sent = up.got("tools/call").pop().unwrap().message;
    assert!(sent["params"].get("requestState").or(sent["params"].get("inputResponses")).is_none(), "{sent}");
}

#[tokio::test]
async fn a_person_who_declines_is_not_asked_again_and_one_who_has_connected_does_not_wait() {
    // No tool is known here, so the name does not even resolve.
    let up = guarded(Script::remote("up")).start().await;
    let gateway = gateway_of(&up, json!({})).await;
    let ada = gateway.caller("ada", Profile::MODERN).await;
    let call = ada.begin("tools/call", call_of("up__run")).await;
    let question = call.question().await;
    let declined = ada.result("tools/call", call.retry(&question, &json!({"action": "decline"})).await).await;
    assert_eq!(link_in(&declined), question["params"]["url"]);

    store_key(&gateway, "ada").await;
    let accepted = ada.result("tools/call", call.retry(&question, &json!({"action": "accept"})).await).await;
    assert_eq!(accepted["structuredContent"]["tool"], "run");
}

#[tokio::test]
async fn a_gateway_that_stops_has_a_waiting_client_call_again() {
    let up = Script::remote("up").start().await;
    let mut gateway = gateway_of(&up, json!({"log_level": "debug"})).await;
    let ada = gateway.caller("ada", Profile::MODERN).await;
    let mut call = ada.begin("prompts/get", json!({"name": "up__greet"})).await;
    call.answer(&call.question().await, &json!({"action": "accept"})).await;
    gateway.logged("waiting for the person to connect").await;
    gateway.stop().await;
    let result = call.result().await;
    assert_eq!(result["resultType"], "input_required");
    assert!(result["requestState"].is_string() && result.get("inputRequests").is_none(), "{result}");
}

#[tokio::test]
async fn no_dialog_opens_for_a_completion_nor_in_a_client_that_has_only_forms() {
    let up = Script::remote("up").start().await;
    let gateway = gateway_of(&up, json!({})).await;
    for profile in Profile::BOTH {
        let reference = json!({"ref": {"type": "ref/prompt", "name": "up__greet"}});
        let params = merged(reference, json!({"argument": {"name": "a", "value": ""}}));
        assert_eq!(
            gateway.caller("ada", profile).await.error("completion/complete", params).await["code"],
            403
        );
    }
    let forms_only = Profile::BOTH.map(|profile| profile.declaring(r#"{"elicitation":{}}"#));
    for profile in forms_only.into_iter().chain([Profile { revision: "2025-06-18", ..Profile::LEGACY }]) {
        link_in(&gateway.caller("ada", profile).await.result("tools/call", call_of("up__run")).await);
    }
}
