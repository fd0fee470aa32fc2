//! The bridge as an MCP server.

use rmcp::{
    ClientLifecycleMode, ClientServiceExt,
    model::{ClientConfig, ProtocolVersion},
};
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use super::rig::{Bridge, Rig, assert_fails, declaring, saying, upstream};
use crate::{
    fixture::{Script, Step, tool},
    harness::{Profile, assert_mentions, column, text_of},
};

#[tokio::test]
async fn every_revision_lists_and_calls_and_gets_only_blocks_that_it_knows() {
    let link = json!({"content": [{"type": "resource_link", "name": "a", "uri": "up://a"}]});
    let rig = Rig::start(upstream(tool("run"), move |_| Some(link.clone())), json!({})).await;
    for (revision, block) in [
        ("2024-11-05", "text"),
        ("2025-03-26", "text"),
        ("2025-06-18", "resource_link"),
        ("2025-11-25", "resource_link"),
        ("2026-07-28", "resource_link"),
    ] {
        let bridge = rig.machine().portico(&["--mcp"]).connect(Profile { revision, ..Profile::LEGACY }).await;
        let server = &bridge.client.server;
        let is_modern = revision == "2026-07-28";
        assert_eq!(
            if is_modern { &server["supportedVersions"][0] } else { &server["protocolVersion"] },
            revision
        );
        let list = bridge.client.result("tools/list", json!({})).await;
        assert_eq!(column(&list["tools"], "name"), ["list_mcps", "list_tools", "call_tool", "up__run"]);
        assert_eq!(list.get("ttlMs").is_some(), is_modern);
        for result in bridge.call_both_ways(json!({})).await {
            assert_eq!(result["content"][0]["type"], block);
            assert_eq!(result.get("resultType").is_some(), is_modern);
        }
    }
}

#[tokio::test]
async fn a_tool_that_is_not_exposed_is_found_and_called_by_route_whatever_its_name() {
    let settings = json!({"expose": false, "route": "/a/b", "description": "Things"});
    let rig = Rig::start(Script::remote("up").tools(&["odd/name ?%41"]), settings).await;
    let bridge = rig.machine().bridge().await;
    assert_eq!(bridge.client.tools().await, ["list_mcps", "list_tools", "call_tool"]);
    assert_mentions(
        text_of(&bridge.tool("list_mcps", json!({})).await),
        r#""route":"/a/b","description":"Things""#,
    );
    assert_mentions(text_of(&bridge.tool("list_tools", json!({"route": "a/b/"})).await), "odd/name ?%41");
    let call = json!({"route": "/a/b", "tool_name": "odd/name ?%41", "arguments": r#"{"as":"text"}"#});
    assert_eq!(bridge.tool("call_tool", call).await["structuredContent"]["tool"], "odd/name ?%41");
    assert_eq!(rig.sent(), [json!({"as": "text"})]);
}

#[tokio::test]
async fn numbers_keep_their_spelling_both_ways() {
    let numbers = r#"{"n":[9007199254740993,0.60,1E2,123456789012345678901234567890]}"#;
    let rig = Rig::of(declaring(&["a_path", "a_content"], &[])).await;
    let reply = Step::raw_result(&format!(r#"{{"content":[],"_meta":{numbers}}}"#));
    let arguments = format!(r#"{{"numbers":{numbers},"steps":{}}}"#, json!([reply]));
    let request = format!(
        r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{"name":"up__run","arguments":{arguments}}}}}"#
    );

    let mut process = rig.machine().portico(&["bridge"]);
    let printed = process.printed();
    let mut input = process.child.stdin.take().unwrap();
    input.write_all((request + "\n").as_bytes()).await.unwrap();
    assert_mentions(printed.nth(0, "the response", |_| true).await, numbers);
    assert_mentions(rig.upstream.wait_for(1, "tools/call").await.text, &arguments);
}

#[tokio::test]
async fn a_cancelled_call_is_dropped_upstream_while_others_go_on() {
    let rig = Rig::of(tool("run")).await;
    for (profile, calls) in Profile::BOTH.into_iter().zip([1, 3]) {
        let bridge = rig.machine().portico(&["bridge"]).connect(profile).await;
        let stuck = bridge.begin(json!({"steps": [Step::hang()]})).await;
        let id = stuck.request["id"].clone();
        rig.upstream.wait_for(calls, "tools/call").await;
        assert_eq!(bridge.client.call("up__run").await["tool"], "run");
        stuck.cancel().await;
        rig.upstream.wait_for_cancellation("tools/call").await;
        bridge.client.tools().await;
        assert_eq!(bridge.client.inbox.matching(|message| message["id"] == id), [] as [Value; 0]);
    }
}

#[tokio::test]
async fn a_truncated_result_can_be_read_on() {
    let rig = Rig::start(Script::remote("up"), json!({"max_result_bytes": 2000})).await;
    let bridge = rig.machine().bridge().await;
    assert_eq!(bridge.client.tools().await[3], "gate_read_result");
    let whole = "x".repeat(2500) + "the end";
    let first = bridge.call(json!({"steps": [Step::Return(saying(&whole))]})).await;
    let (start, notice) = text_of(&first).split_once('\n').unwrap();
    let read_on = json!({"handle": notice.split('"').nth(1), "offset": start.len()});
    assert_eq!([start, text_of(&bridge.tool("gate_read_result", read_on).await)].concat(), whole);
}

#[tokio::test]
async fn wrong_arguments_are_explained_and_reach_no_tool() {
    let rig = Rig::of(tool("run")).await;
    let bridge = rig.machine().bridge().await;
    for (name, arguments, why) in [
        ("list_tools", json!({}), "\"route\" is required"),
        ("list_tools", json!({"route": "/none"}), "404"),
        ("call_tool", json!({"route": "/other/../up", "tool_name": "run"}), "Unknown route"),
        ("call_tool", json!({"route": "/up?", "tool_name": "run"}), "Unknown route"),
        ("call_tool", json!({"route": "/up", "tool_name": "none"}), "Unknown tool"),
        ("call_tool", json!({"route": "/up", "tool_name": "run", "arguments": [1]}), "must be an object"),
        ("gate_read_result", json!({"handle": ".."}), "cannot be part of a URL"),
        ("gate_read_result", json!({"handle": "h", "offset": -1}), "whole number"),
    ] {
        assert_fails(&bridge.tool(name, arguments).await, why);
    }
    assert_eq!(bridge.client.error("tools/call", json!({"name": "none"})).await["code"], -32602);
    assert!(rig.sent().is_empty());
}

#[tokio::test]
async fn messages_that_break_the_protocol_get_its_errors() {
    let rig = Rig::of(tool("run")).await;
    let bridge = rig.machine().bridge().await;
    let stuck = bridge.begin(json!({"steps": [Step::hang()]})).await;
    let request = |method, params| json!({"jsonrpc": "2.0", "id": 99, "method": method, "params": params});
    let speaking = |revision| json!({"_meta": {"io.modelcontextprotocol/protocolVersion": revision}});
    for (message, code) in [
        ("{".to_owned(), -32700),
        (stuck.request.to_string(), -32600),
        (json!([request("ping", json!({}))]).to_string(), -32600),
        (request("prompts/list", json!({})).to_string(), -32601),
        (request("server/discover", json!({})).to_string(), -32602),
        (request("tools/list", speaking("2026-07-28")).to_string(), -32602),
        (request("tools/list", speaking("2099-01-01")).to_string(), -32022),
    ] {
        bridge.client.send(&message).await;
        let response = bridge.client.inbox.take("an error", |message| message["error"].is_object()).await;
        assert_eq!(response["error"]["code"], code, "{message}");
    }
}

#[tokio::test]
async fn a_batch_is_answered_as_one_in_the_revision_that_has_them() {
    let rig = Rig::of(tool("run")).await;
    let profile = Profile { revision: "2025-03-26", ..Profile::LEGACY };
    let bridge = rig.machine().portico(&["bridge"]).connect(profile).await;
    let batch =
        [profile.request(7, "tools/call", json!({"name": "up__run"})), profile.request(8, "ping", json!({}))];
    bridge.client.send(json!(batch)).await;
    let responses = bridge.client.inbox.take("the batch", Value::is_array).await;
    assert_eq!(responses[0]["result"]["structuredContent"]["tool"], "run");
    assert_eq!(responses[1], json!({"jsonrpc": "2.0", "id": 8, "result": {}}));
}

#[tokio::test]
async fn requests_beyond_the_cap_are_refused() {
    let rig = Rig::of(tool("run")).await;
    let bridge = rig.machine().portico(&["bridge"]).connect(Profile::MODERN).await;
    for _ in 0..256 {
        bridge.client.watch(&[]).await;
    }
    assert_mentions(bridge.client.error("tools/list", json!({})).await, "in flight already");
}

#[tokio::test]
async fn closed_input_and_sigterm_end_it_cleanly_and_drop_its_calls() {
    let rig = Rig::of(tool("run")).await;
    for (signal, calls) in [(None, 1), (Some(Signal::TERM), 2)] {
        let bridge = rig.machine().bridge().await;
        bridge.begin(json!({"steps": [Step::hang()]})).await;
        rig.upstream.wait_for(calls, "tools/call").await;
        let Bridge { client, mut process } = bridge;
        let status = match signal {
            Some(signal) => process.end(signal).await,
            None => {
                drop(client);
                process.exited().await
            }
        };
        assert!(status.success(), "{status}");
        rig.upstream.wait_for_cancellation("tools/call").await;
    }
}

#[tokio::test]
async fn a_request_that_is_piped_in_is_answered_before_the_end() {
    let rig = Rig::of(tool("run")).await;
    let mut process = rig.machine().portico(&["bridge"]);
    let printed = process.printed();
    let request = Profile::LEGACY.opening_request().to_string();
    process.child.stdin.take().unwrap().write_all(request.as_bytes()).await.unwrap();
    assert!(process.exited().await.success());
    assert_mentions(printed.nth(0, "the response", |_| true).await, "serverInfo");
}

#[tokio::test]
async fn the_rust_sdk_uses_it_in_both_eras() {
    let rig = Rig::of(tool("run")).await;
    let modern = ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::V_2026_07_28] };
    for lifecycle in [ClientLifecycleMode::Initialize, modern] {
        let mut process = rig.machine().portico(&["bridge"]);
        let sdk = ClientConfig::default().serve_with_lifecycle(process.pipes(), lifecycle).await.unwrap();
        assert_eq!(sdk.list_all_tools().await.unwrap()[3].name, "up__run");
        let result = sdk.call_tool(serde_json::from_value(Step::call("up__run", &[])).unwrap()).await;
        assert_eq!(result.unwrap().structured_content.unwrap()["tool"], "run");
        sdk.cancel().await.unwrap();
        assert!(process.exited().await.success());
    }
}
