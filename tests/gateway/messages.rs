//! Messages arrive exactly, and at the call that they belong to.

use futures_util::StreamExt;
use serde_json::json;

use crate::{
    fixture::{Script, ServerTransport, Step},
    harness::{Era, Gateway, Profile, Transport, assert_mentions, messages},
};

const DIGITS: &str = r#"{"big":9007199254740993,"small":0.6,"long":1.10000000000000000001,"huge":1e400}"#;

fn raw_result(result: &str) -> [Step; 2] {
    [Step::raw_result(result), Step::hang()]
}

#[tokio::test]
async fn numbers_and_unknown_fields_keep_their_spelling_in_arguments_results_and_schemas() {
    let numbers = DIGITS.replace("1e400", "1E+30");
    let schema = format!(
        r##""inputSchema":{{"type":"object","properties":{{"a":{{"$ref":"#/definitions/a"}}}},"definitions":{{"a":{{"const":{DIGITS}}}}}}},"x-unknown":1.50"##
    );
    let result = format!(r#""content":[],"structuredContent":{DIGITS},"x-unknown":1.50"#);
    for (server_transport, era) in
        [(ServerTransport::Stdio, Era::Legacy), (ServerTransport::Events, Era::Modern)]
    {
        let up = Script::new("up", server_transport, &[era])
            .before("tools/list", &raw_result(&format!(r#"{{"tools":[{{"name":"run",{schema}}}]}}"#)))
            .before("tools/call", &raw_result(&format!("{{{result}}}")))
            .start()
            .await;
        let gateway = Gateway::of(&[&up]).await;
        for profile in Profile::BOTH {
            let text_of = async |method, params| {
                let request = profile.request(1, method, params);
                let body = request.to_string().replace(r#""NUMBERS""#, &numbers);
                gateway.endpoint("/mcp").mirroring(&request).post(body).await.text().await.unwrap()
            };
            assert_mentions(text_of("tools/list", json!({})).await, &schema);
            let params = json!({"name": "up__run", "arguments": "NUMBERS", "x-unknown": 1, "_meta": {"traceparent": "t"}});
            assert_mentions(text_of("tools/call", params).await, &result);
            let sent = up.got("tools/call").pop().unwrap();
            assert_mentions(&sent.text, &format!(r#""arguments":{numbers},"x-unknown":1"#));
            assert_eq!(sent.message["params"]["_meta"]["traceparent"], "t");
        }
    }
}

#[tokio::test]
async fn two_overlapping_posts_with_one_id_each_get_their_own_reply() {
    let up = Script::child("up").tools(&["slow", "quick"]).start().await;
    let gateway = Gateway::of(&[&up]).await;
    let client = gateway.client(Profile::LEGACY).await;
    let answered_by = async |tool, steps: &[Step]| {
        let request = Profile::LEGACY.request(1, "tools/call", Step::call(tool, steps));
        client.endpoint().exchange(request).await.1["result"]["structuredContent"]["tool"].take()
    };
    let waiting = [Step::wait("go")];
    let (slow, ()) = tokio::join!(answered_by("up__slow", &waiting), async {
        up.wait_for(1, "tools/call").await;
        assert_eq!(answered_by("up__quick", &[]).await, "quick");
        up.open("go");
    });
    assert_eq!(slow, "slow");
}

#[tokio::test]
async fn clients_with_the_same_id_and_progress_token_each_see_only_their_own() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::of(&[&up]).await;
    let first = gateway.client(Profile::LEGACY).await;
    let second = gateway.client(Profile::MODERN).await;
    let calls = [
        first.run("up__run", &[Step::wait("go"), Step::Progress(1)]).await,
        second.run("up__run", &[Step::wait("go"), Step::Progress(2)]).await,
    ];
    up.wait_for(2, "tools/call").await;
    up.open("go");
    for call in calls {
        call.result().await;
    }
    assert_eq!(first.notified_values("notifications/progress", "progress"), [1]);
    assert_eq!(second.notified_values("notifications/progress", "progress"), [2]);
}

#[tokio::test]
async fn a_reply_is_plain_json_unless_it_has_something_to_stream() {
    let up = Script::new("up", ServerTransport::Events, &[Era::Legacy]).start().await;
    let gateway = Gateway::of(&[&up]).await;
    let both = gateway.endpoint("/mcp");
    let json_only = gateway.endpoint("/mcp").with("accept", "application/json");
    let logs = [Step::log("error")];
    for (endpoint, steps, kind, count) in [
        (&both, &[][..], "application/json", 1),
        (&both, &logs, "text/event-stream; charset=utf-8", 2),
        (&json_only, &logs, "application/json", 1),
    ] {
        let response =
            endpoint.post(Profile::LEGACY.request(1, "tools/call", Step::call("up__run", steps))).await;
        assert_eq!(response.headers()["content-type"], kind);
        assert_eq!(messages(response).count().await, count);
    }
}

#[tokio::test]
async fn a_legacy_client_that_hangs_up_in_mid_reply_cancels_nothing() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::of(&[&up]).await;
    let client = gateway.client(Profile::LEGACY).await;
    let call = client
        .run("up__run", &[Step::Progress(1), Step::wait("go"), Step::Stderr("finished".into(), 1)])
        .await;
    client.notified("notifications/progress").await;
    drop(call);
    client.call("up__run").await;
    up.open("go");
    gateway.logged("finished").await;
    assert!(up.got("notifications/cancelled").is_empty());
}

#[tokio::test]
async fn closing_an_sse_stream_cancels_its_calls_and_forgets_its_address() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::of(&[&up]).await;
    let client = gateway.client(Profile::LEGACY.over(Transport::Sse)).await;
    let address = client.endpoint().clone();
    client.run("up__run", &[Step::hang()]).await;
    up.wait_for(1, "tools/call").await;
    drop(client);
    up.wait_for_cancellation("tools/call").await;
    assert_eq!(address.initialize_status().await, 404);
}

#[tokio::test]
async fn an_upstream_socket_that_closes_in_mid_reply_fails_only_that_call() {
    for era in [Era::Legacy, Era::Modern] {
        let up = Script::new("up", ServerTransport::Events, &[era]).start().await;
        let gateway = Gateway::of(&[&up]).await;
        let client = gateway.client(Profile::LEGACY).await;
        let spared = client.run("up__run", &[Step::wait("go")]).await;
        let error = client.run("up__run", &[Step::Progress(1), Step::Crash]).await.error().await;
        assert_eq!(error["data"], json!({"reason": "upstream_disconnected", "retryable": false}));
        up.open("go");
        spared.result().await;
        assert_eq!(up.got("tools/call").len(), 2);
    }
}

#[tokio::test]
async fn an_upstreams_ping_is_answered_without_troubling_a_client() {
    for server_transport in [ServerTransport::Stdio, ServerTransport::Json, ServerTransport::Sse] {
        let up = Script::new("up", server_transport, &[Era::Legacy]).start().await;
        let gateway = Gateway::of(&[&up]).await;
        let client = gateway.client(Profile::MODERN).await;
        let call_info =
            client.run("up__run", &[Step::Ask(json!({"method": "ping"}))]).await.call_info().await;
        assert_eq!(call_info["answers"], json!([{}]));
    }
}

#[tokio::test]
async fn a_reply_whose_id_has_become_a_float_finds_its_call() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::of(&[&up]).await;
    let steps = [Step::Raw(r#"{"jsonrpc":"2.0","id":$ID.0,"result":{"content":[]}}"#.into()), Step::hang()];
    let client = gateway.client(Profile::LEGACY).await;
    assert_eq!(client.run("up__run", &steps).await.result().await, json!({"content": []}));
}

#[tokio::test]
async fn a_call_that_its_modern_upstream_cancels_is_an_error() {
    let up = Script::new("up", ServerTransport::Stdio, &[Era::Modern]).start().await;
    let gateway = Gateway::of(&[&up]).await;
    let client = gateway.client(Profile::LEGACY).await;
    let call = client.run("up__run", &[Step::cancellation("$ID"), Step::hang()]).await;
    assert_mentions(call.error().await, "cancelled the request");
}

#[tokio::test]
async fn a_stalled_subscription_holds_up_no_other() {
    let up = Script::child("up").before("resources/subscribe", &[Step::hang()]).start().await;
    let gateway = Gateway::start(json!({"call_timeout": "1h", "upstreams": [up.upstream()]})).await;
    let stalled = gateway.client(Profile::LEGACY).await;
    let other = gateway.client(Profile::LEGACY).await;
    let _pending = stalled.begin("resources/subscribe", json!({"uri": "up://items/1"})).await;
    up.wait_for(1, "resources/subscribe").await;
    // The fixture has read its script once it has answered something later.
    other.call("up__run").await;
    up.script.lock().preludes.clear();
    assert_eq!(other.result("resources/subscribe", json!({"uri": "up://readme"})).await, json!({}));
}
