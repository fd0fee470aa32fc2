//! Results, errors and progress that mean something else, or nothing, on the client's side of the gateway.

use serde_json::{Value, json};

use crate::{
    fixture::{Script, ServerTransport, Step, tool},
    harness::{Era, Gateway, Profile, assert_has, merged},
};

fn failing(code: i64) -> [Step; 1] {
    [Step::Fail(json!({"code": code, "message": "No"}))]
}

/// The HTTP status and the error that a modern client gets.
async fn modern_error(gateway: &Gateway, method: &str, params: Value) -> (u16, Value) {
    let request = Profile::MODERN.declaring("{}").request(1, method, params);
    let (status, mut reply) = gateway.endpoint("/mcp").mirroring(&request).exchange(&request).await;
    (status, reply["error"].take())
}

#[tokio::test]
async fn a_read_is_public_only_where_anyone_may_make_it() {
    let read = [Step::Return(json!({"contents": [], "ttlMs": 5000, "cacheScope": "public"}))];
    let params = json!({"uri": "up://readme"});
    for era in [Era::Legacy, Era::Modern] {
        let up =
            Script::new("up", ServerTransport::Stdio, &[era]).before("resources/read", &read).start().await;
        let (guarded, open) =
            tokio::join!(Gateway::shared(up.upstream()), async { Gateway::of(&[&up]).await });
        let result =
            guarded.caller("ada", Profile::MODERN).await.result("resources/read", params.clone()).await;
        assert_has(&result, json!({"ttlMs": 5000, "cacheScope": "private"}));
        let result = open.client(Profile::MODERN).await.result("resources/read", params.clone()).await;
        assert_eq!(result["cacheScope"], "public");
    }
}

#[tokio::test]
async fn a_legacy_upstreams_results_get_the_members_that_a_modern_client_needs() {
    let read = [Step::Return(json!({"contents": [], "ttlMs": -1, "cacheScope": null}))];
    let up = Script::child("up").before("resources/read", &read).start().await;
    let gateway = Gateway::of(&[&up]).await;
    let client = gateway.client(Profile::MODERN).await;
    let result = client.result("resources/read", json!({"uri": "up://readme"})).await;
    assert_has(&result, json!({"ttlMs": 0, "cacheScope": "private"}));
    let structured = [Step::Return(json!({"structuredContent": {}}))];
    assert_eq!(client.run("up__run", &structured).await.result().await["content"], json!([]));
}

#[tokio::test]
async fn a_legacy_upstreams_codes_do_not_take_on_their_modern_meanings() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::of(&[&up]).await;
    let legacy = gateway.client(Profile::LEGACY).await;
    let reserved = [-32020, -32021, -32022, -32042, -32099].map(|code| (code, -32603));
    for (code, expected) in reserved.into_iter().chain([(-32601, -32602), (-32019, -32019), (-32100, -32100)])
    {
        let answer = modern_error(&gateway, "tools/call", Step::call("up__run", &failing(code))).await;
        assert_eq!(answer, (200, json!({"code": expected, "message": "No"})), "{code}");
        assert_eq!(legacy.run("up__run", &failing(code)).await.error().await["code"], code);
    }
}

#[tokio::test]
async fn an_upstream_without_resources_or_completions_has_none_rather_than_no_such_method() {
    let mut script = Script { capabilities: json!({"tools": {}, "prompts": {}}), ..Script::child("up") };
    for method in ["resources/read", "resources/subscribe", "completion/complete"] {
        script = script.before(method, &failing(-32601));
    }
    let up = script.start().await;
    let gateway = Gateway::of(&[&up]).await;
    let legacy = gateway.client(Profile::LEGACY).await;
    let uri = json!({"uri": "x://y"});
    for method in ["resources/read", "resources/subscribe"] {
        assert_has(&legacy.error(method, uri.clone()).await, json!({"code": -32002, "data": uri}));
    }
    let (status, error) = modern_error(&gateway, "resources/read", uri).await;
    assert_eq!((status, &error["code"]), (200, &json!(-32602)));

    let params =
        json!({"ref": {"type": "ref/prompt", "name": "up__greet"}, "argument": {"name": "a", "value": ""}});
    let completion = gateway.client(Profile::MODERN).await.result("completion/complete", params).await;
    assert_eq!(completion["completion"], json!({"values": []}));
}

#[tokio::test]
async fn a_modern_client_is_told_which_capability_it_lacks() {
    let steps = [vec![Step::sample()], failing(-32603).to_vec()].concat();
    for era in [Era::Modern, Era::Legacy] {
        let up = Script::new("up", ServerTransport::Stdio, &[era]).start().await;
        let gateway = Gateway::of(&[&up]).await;
        let (status, error) = modern_error(&gateway, "tools/call", Step::call("up__run", &steps)).await;
        assert_eq!(status, 400);
        assert_has(&error, json!({"code": -32021, "data": {"requiredCapabilities": {"sampling": {}}}}));
    }
}

#[tokio::test]
async fn null_as_structured_content_is_left_out_or_wrapped_for_a_legacy_client() {
    let tools =
        vec![tool("plain"), merged(tool("nullable"), json!({"outputSchema": {"type": ["string", "null"]}}))];
    let up = Script { tools, ..Script::new("up", ServerTransport::Stdio, &[Era::Modern]) }.start().await;
    let gateway = Gateway::of(&[&up]).await;
    let null = [Step::Return(json!({"content": [], "structuredContent": null}))];
    for (profile, tool, expected) in [
        (Profile::LEGACY, "plain", None),
        (Profile::LEGACY, "nullable", Some(json!({"result": null}))),
        (Profile::MODERN, "plain", Some(Value::Null)),
    ] {
        let result = gateway.client(profile).await.run(tool, &null).await.result().await;
        assert_eq!(result.get("structuredContent"), expected.as_ref(), "{tool}");
    }
}

#[tokio::test]
async fn the_other_members_that_such_a_server_writes_as_null_are_left_out_too() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::of(&[&up]).await;
    let client = gateway.client(Profile::LEGACY).await;
    let block = |resource| json!({"type": "resource", "resource": resource, "own": null});
    let written = block(json!({"uri": "a:b", "text": "t", "mimeType": null}));
    let written = merged(written, json!({"annotations": {"priority": null}}));
    let expected = merged(block(json!({"uri": "a:b", "text": "t"})), json!({"annotations": {}}));
    for (given, content) in [
        (
            json!({"content": [written], "structuredContent": null, "isError": null, "_meta": null}),
            json!([expected]),
        ),
        (json!({"content": null}), json!([])),
    ] {
        let result = client.run("up__run", &[Step::Return(given)]).await.result().await;
        assert_eq!(result, json!({"content": content}));
    }
}

#[tokio::test]
async fn progress_only_rises_across_the_rounds_of_a_call() {
    let up = Script::new("up", ServerTransport::Stdio, &[Era::Modern]).start().await;
    let gateway = Gateway::of(&[&up]).await;
    let client = gateway.client(Profile::LEGACY).await;
    let rounds = [[1, 2], [1, 2], [0, 1], [10, 20]].map(|round| round.map(Step::Progress).to_vec());
    let mut call = client.run("up__run", &rounds.join(&Step::form())).await;
    for _ in 1..rounds.len() {
        let question = call.question().await;
        call.answer(&question, &json!({"action": "accept"})).await;
    }
    call.result().await;
    assert_eq!(client.notified_values("notifications/progress", "progress"), [1, 2, 3, 4, 5, 6, 10, 20]);
}

#[tokio::test]
async fn a_sampling_message_of_several_blocks_is_split_for_a_client_that_takes_one() {
    let up = Script::new("up", ServerTransport::Stdio, &[Era::Modern]).start().await;
    let gateway = Gateway::of(&[&up]).await;
    let blocks = ["a", "b"].map(|text| json!({"type": "text", "text": text}));
    let whole = json!([{"role": "user", "content": blocks}]);
    let split = json!(blocks.map(|block| json!({"role": "user", "content": block})));
    let ask = [Step::Ask(
        json!({"method": "sampling/createMessage", "params": {"messages": whole, "maxTokens": 5}}),
    )];
    for (revision, expected) in [("2025-06-18", split), ("2025-11-25", whole)] {
        let client = gateway.client(Profile { revision, ..Profile::LEGACY }).await;
        assert_eq!(client.run("up__run", &ask).await.question().await["params"]["messages"], expected);
    }
}
