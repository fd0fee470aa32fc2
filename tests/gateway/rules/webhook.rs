//! `webhook`: an outside service is asked.

use axum::response::{IntoResponse, Redirect};
use http::StatusCode;
use serde_json::{Value, json};

use super::{assert_ran, plain, run, service::Service, start, stopped};
use crate::{
    fixture::{Script, closed_port},
    harness::{assert_has, assert_mentions, assert_omits, merged, token},
};

const SECRET: &str = "the-key-of-the-webhook";

fn rules(url: &str, settings: Value) -> Value {
    json!([merged(
        json!({"name": "scan", "action": "webhook", "url": url, "secret": SECRET, "timeout": "60s"}),
        settings
    )])
}

#[tokio::test]
async fn the_service_gets_a_signed_request_with_the_exact_arguments_and_decides() {
    let service = Service::start(|body, _| {
        let reason = format!("It holds a card number.\u{1b}[2J {SECRET}");
        Some(json!({"allow": body["args"]["card"].is_null(), "reason": reason}).to_string().into_response())
    });
    let (service, up) = tokio::join!(service, Script::child("up").start());
    let mut gateway = start(&up, rules(&service.url, json!({})), json!({})).await;
    let arguments = r#"{"id": 18446744073709551617}"#;
    assert_ran(&gateway.endpoint("/up/tools/run").with_bearer(&token("ada")).exchange(arguments).await.1);
    let asked = service.nth(0).await;
    asked.assert_signed(SECRET.as_bytes());
    assert_mentions(&asked.text, arguments);
    let tool = json!({"upstream": "up", "name": "run", "read_only": false, "destructive": true});
    assert_has(&asked.body, json!({"rule": "scan", "caller": {"name": "ada"}, "tool": tool}));

    let refused = run(&gateway.caller("ada", plain()).await, json!({"card": 4111})).await;
    assert_mentions(stopped(&refused), r"It holds a card number.\u{1b}[2J ***");
    assert_eq!(up.got("tools/call").len(), 1);
    let lines = gateway.final_calls().await;
    assert_has(
        &lines[0],
        json!({"rule": "scan", "decision": "allowed", "request_id": asked.body["request_id"]}),
    );
    assert_has(&lines[1], json!({"rule": "scan", "decision": "denied"}));
    assert!(!lines[1].to_string().contains("card"), "{}", lines[1]);
}

#[tokio::test]
async fn anything_but_a_clear_answer_in_time_refuses_the_call() {
    let yes = r#"{"allow": true}"#;
    let (elsewhere, up) =
        tokio::join!(Service::start(move |_, _| Some(yes.into_response())), Script::child("up").start());
    let target = elsewhere.url.clone();
    let service = Service::start(move |body, _| {
        Some(match body["args"]["case"].as_u64()? {
            0 => (StatusCode::INTERNAL_SERVER_ERROR, yes).into_response(),
            1 => Redirect::temporary(&target).into_response(),
            2 => ().into_response(),
            3 => "{}".into_response(),
            4 => r#"{"allow": "true"}"#.into_response(),
            5 => "[true, null]".into_response(),
            6 => r#"{"allow": false, "allow": true}"#.into_response(),
            _ => format!("{yes}{}", " ".repeat(100_000)).into_response(),
        })
    });
    let service = service.await;
    let (closed, _socket) = closed_port();
    let cases: Vec<_> = (0..8).map(|case| json!({"case": case})).collect();
    for (url, timeout, calls) in [
        (service.url.clone(), "60s", cases),
        (service.url.clone(), "100ms", vec![json!({})]),
        (format!("http://{closed}/"), "60s", vec![json!({})]),
    ] {
        let gateway = start(&up, rules(&url, json!({"timeout": timeout})), json!({})).await;
        let ada = gateway.caller("ada", plain()).await;
        for arguments in calls {
            let result = run(&ada, arguments).await;
            assert_mentions(stopped(&result), "gave no usable answer");
            assert_omits(result, "127.0.0.1");
        }
        assert_eq!(gateway.journaled(1).await["decision"], "failed");
        assert_omits(gateway.logged("its rule's webhook failed").await, "T0KEN");
    }
    assert!(up.got("tools/call").is_empty() && elsewhere.posted.all().is_empty());
}
