//! `notify`: events are posted to a URL.

use axum::response::IntoResponse;
use http::StatusCode;
use serde_json::json;

use super::{config, plain, request_in, run, service::Service, start};
use crate::{
    fixture::{Script, tool},
    harness::{Gateway, assert_has, assert_mentions, assert_omits, merged, sample, until},
};

async fn accepting() -> Service {
    Service::start(|_, _| Some("ok".into_response())).await
}

#[tokio::test]
async fn the_chosen_events_are_posted_signed_and_without_arguments_also_by_a_command() {
    let (service, up) = tokio::join!(accepting(), Script::child("up").start());
    // This is "a key in bytes" in base64.
    let notify = json!({"url": service.url, "secret": "whsec_YSBrZXkgaW4gYnl0ZXM=", "events": ["approval_requested", "approval_decided"]});
    let settings = json!({"notify": notify, "public_url": "https://gw.example.com/tools"});
    let gateway = start(&up, json!([{"name": "all", "action": "approve"}]), settings).await;
    assert_eq!(gateway.status_for_token("wrong").await, 401);
    let result = run(&gateway.caller("ada", plain()).await, json!({"note": "a private note"})).await;
    let id = request_in(&result, "needs_approval");

    let requested = service.nth(0).await;
    requested.assert_signed(b"a key in bytes");
    assert_has(&requested.body, json!({"event": "approval_requested", "upstream": "up", "subject": "run"}));
    let link = format!("https://gw.example.com/tools/account/requests/{id}");
    let text = format!(
        "Portico: approval_requested (up/run): a call of ada needs approval under the rule all (request {id}): {link}"
    );
    assert_eq!(requested.body["text"], text);

    gateway.launch.instead(&["approvals", &id, "--approve"]).success().await;
    assert_eq!(service.nth(1).await.body["event"], "approval_decided");
    service.posted.all().iter().for_each(|posted| assert_omits(&posted.text, "private"));
}

#[tokio::test]
async fn an_upstreams_text_stays_text_in_slack() {
    let (service, up) = tokio::join!(accepting(), Script::child("up").start());
    let gateway = Gateway::start(json!({"notify": {"url": service.url}, "upstreams": [up.upstream()]})).await;
    up.script.lock().tools.push(tool("<!channel>&<https://evil.test|click>"));
    up.announce("notifications/tools/list_changed", json!({}));
    gateway.reported("tool_changed", "new").await;
    let posted = service.nth(0).await;
    assert_mentions(&posted.body["text"], "&lt;!channel&gt;&amp;&lt;https://evil.test|click&gt;");
    assert!(
        !posted.body["text"].as_str().unwrap().contains('<')
            && !posted.headers.contains_key("webhook-signature")
    );
}

#[tokio::test]
async fn a_post_is_tried_again_under_its_id_unless_it_is_refused_for_good() {
    let statuses = [StatusCode::SERVICE_UNAVAILABLE, StatusCode::OK, StatusCode::NOT_FOUND, StatusCode::OK];
    let service = Service::start(move |_, count| Some(statuses[count].into_response())).await;
    let up = Script::child("up").start().await;
    let mut gateway =
        start(&up, json!([{"name": "all", "action": "approve"}]), json!({"notify": {"url": service.url}}))
            .await;
    let ada = gateway.caller("ada", plain()).await;
    for number in 0..3 {
        run(&ada, json!({"n": number})).await;
    }
    let sent = r#"portico_notifications_total{outcome="sent"} 2"#;
    until("the last post", async || gateway.metrics("ada").await.contains(sent)).await;
    assert_eq!(
        sample(&gateway.metrics("ada").await, r#"portico_notifications_total{outcome="failed"}"#),
        1.0
    );
    let posted = service.posted.all();
    let is_repeat =
        |index: usize| posted[index].header("webhook-id") == posted[index - 1].header("webhook-id");
    assert_eq!([1, 2, 3].map(is_repeat), [true, false, false]);
    gateway.stop().await;
    let log = gateway.whole_log().await;
    assert_mentions(&log, "was not posted to `notify.url`: it answers HTTP 404");
    assert_omits(log, "T0KEN");
}

#[tokio::test]
async fn a_service_that_hangs_holds_up_no_call_and_no_stop_and_a_reload_moves_to_another() {
    let (hanging, service, up) =
        tokio::join!(Service::start(|_, _| None), accepting(), Script::child("up").start());
    let rules = json!([{"name": "all", "action": "approve"}]);
    let mut gateway = start(&up, rules.clone(), json!({"notify": {"url": service.url}})).await;
    gateway.reload(merged(config(&up, rules), json!({"notify": {"url": hanging.url}}))).await;
    let ada = gateway.caller("ada", plain()).await;
    run(&ada, json!({"n": 1})).await;
    hanging.nth(0).await;
    request_in(&run(&ada, json!({"n": 2})).await, "needs_approval");
    gateway.stop().await;
    assert!(service.posted.all().is_empty());
}
