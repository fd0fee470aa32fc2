use insta::assert_snapshot;
use serde_json::{Value, json};

use super::{one_shot::configured, printed::Printed};
use crate::{
    fixture::{Script, Step},
    harness::{MARKER, assert_mentions, text_of},
};

/// Calls a child's tool, which takes this step.
async fn call(step: Step, flags: &[&str], settings: Value) -> Printed {
    let up = Script::child("up").start().await;
    let launch = configured(&["call", "up__run", "-"], json!({"upstreams": [up.with(settings)]})).args(flags);
    Printed::given(&launch, &format!("{:#}\n", json!({"steps": [step]}))).await
}

#[tokio::test]
async fn only_the_upstreams_that_could_have_the_name_are_started() {
    for (name, answerer, started) in
        [("one__run", "one", [1, 0, 0]), ("go", "two", [0, 1, 0]), ("rare", "three", [1, 1, 1])]
    {
        let one = Script::child("one").start().await;
        let two = Script::child("two").start().await;
        let three = Script::child("three").tools(&["rare"]).start().await;
        let upstreams =
            [one.upstream(), two.with(json!({"tools": {"rename": {"run": "go"}}})), three.upstream()];
        let launch = configured(&["call", name, "--json"], json!({"upstreams": upstreams}));
        assert_eq!(Printed::by(&launch).await.json()["structuredContent"]["upstream"], answerer);
        assert_eq!([one, two, three].map(|fixture| fixture.processes.all().len()), started);
    }
}

#[tokio::test]
async fn arguments_and_the_result_pass_byte_for_byte() {
    let up = Script::child("up").start().await;
    let result = r#"{"content":[],"structuredContent":{"n":1.10}}"#;
    let reply = Step::raw_result(result);
    let arguments =
        format!(r#"{{"big":123456789012345678901234567890,"steps":{}}}"#, json!([reply, Step::hang()]));
    let launch = configured(&["call", "run", &arguments], json!({"upstreams": [up.upstream()]}));
    assert_eq!(Printed::by(&launch).await.success(), "{\"n\":1.10}\n");
    assert_eq!(Printed::by(&launch.args(&["--json"])).await.success().trim(), result);
    assert_mentions(&up.got("tools/call")[0].text, &arguments);
}

#[tokio::test]
async fn text_keeps_its_lines_but_cannot_drive_the_terminal_and_other_blocks_are_named() {
    let result = json!({"content": [
        {"type": "text", "text": "one\ttwo\r\n\x1b]0;title\x07three\u{9b}\u{7f}"},
        {"type": "image", "mimeType": "image/png", "data": "AAAA"},
        {"type": "resource", "resource": {"uri": "up://a", "text": "embedded"}},
        {"type": "resource_link", "uri": "up://b", "name": "b"},
    ]});
    assert_snapshot!("blocks", call(Step::Return(result.clone()), &[], json!({})).await);
    let printed = call(Step::Return(result.clone()), &["--json"], json!({})).await;
    assert!(printed.stdout.is_ascii());
    assert_eq!(printed.json(), result);
}

#[tokio::test]
async fn the_layers_redact_truncate_and_time_the_call() {
    let secret = json!({"env": {"API_KEY": "hunter2-hunter2"}});
    assert_eq!(call(Step::say("is hunter2-hunter2"), &[], secret).await.success(), format!("is {MARKER}\n"));
    let cut = call(Step::Bulk(100_000), &["--json"], json!({"max_result_bytes": 2000})).await.json();
    assert_mentions(text_of(&cut), "[truncated by portico");
    call(Step::hang(), &[], json!({"call_timeout": "50ms"})).await.assert_fails(1, "call_timeout");
}

#[tokio::test]
async fn an_error_and_an_error_result_both_exit_with_1() {
    let result = json!({"isError": true, "content": [{"type": "text", "text": "no such row"}]});
    assert_snapshot!("is_error", call(Step::Return(result), &[], json!({})).await);
    let error = json!({"code": -32000, "message": "no\nway"});
    assert_snapshot!("error_as_json", call(Step::Fail(error), &["--json"], json!({})).await);
}

#[tokio::test]
async fn an_unknown_name_gets_near_ones_but_never_a_hidden_one() {
    let one = Script::child("one").tools(&["get_issue", "get_issues", "run"]).start().await;
    let two = Script::child("two").start().await;
    let upstreams = [one.with(json!({"tools": {"deny": ["get_issues"]}})), two.upstream()];
    for (name, words) in [
        ("one__get_isue", "Unknown tool: one__get_isue; did you mean one__get_issue?"),
        ("get_issues", "did you mean one__get_issue?"),
        ("run", "did you mean one__run or two__run?"),
        ("zzz", "portico catalog"),
    ] {
        Printed::by(&configured(&["call", name], json!({"upstreams": upstreams})))
            .await
            .assert_fails(1, words);
    }
}

#[tokio::test]
async fn arguments_that_are_no_json_object_are_refused() {
    for arguments in ["{a: 1}", "[]"] {
        Printed::by(&configured(&["call", "run", arguments], json!({}))).await.assert_fails(2, "JSON object");
        let piped = Printed::given(&configured(&["call", "run", "-"], json!({})), arguments).await;
        piped.assert_fails(1, "standard input");
    }
}
