//! Saving tools' files on the agent's machine.

use std::{fs, os::unix::fs::PermissionsExt};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::rig::{Rig, TOKEN, assert_fails, declaring, upstream};
use crate::harness::{Launch, MARKER, Profile, assert_mentions, assert_omits, text_of};

const PARAMETERS: [&str; 3] = ["to_path", "to_relay", "to_overwrite"];

/// A tool that returns the blocks in its `content` argument.
async fn start(parameters: &[&str], settings: Value) -> (Rig, Launch) {
    let script = upstream(declaring(parameters, &[]), |given| Some(json!({"content": given["content"]})));
    let rig = Rig::start(script, settings).await;
    let machine = rig.machine().file("out/old.txt", "old").env("GATEWAY_INLINE_WRITE_ROOTS", "out");
    (rig, machine)
}

fn file(name: &str, contents: &str) -> Value {
    json!({"type": "resource", "resource": {"uri": "up://f", "name": name, "blob": BASE64_STANDARD.encode(contents)}})
}

#[tokio::test]
async fn blobs_are_written_to_a_new_folder_and_replaced_by_an_account() {
    let (rig, machine) = start(&PARAMETERS, json!({})).await;
    let bridge = machine.bridge().await;
    assert_eq!(bridge.shown().await["inputSchema"]["properties"], json!({"to_path": {}, "to_overwrite": {}}));
    let content = json!([file("a.txt", "one"), {"type": "text", "text": "kept"}, file("b é.txt", "two")]);
    let arguments =
        json!({"to_path": "out/new/er", "to_relay": false, "to_overwrite": true, "content": content});
    for result in bridge.call_both_ways(arguments).await {
        assert_eq!(
            text_of(&result),
            format!("The bridge wrote {} (3 bytes).", machine.path("out/new/er/a.txt").display())
        );
        assert_eq!((&result["content"][1], &result["isError"]), (&content[1], &Value::Null));
        assert_omits(&result, "blob");
    }
    assert_eq!(rig.sent(), vec![json!({"to_overwrite": true, "content": content, "to_relay": true}); 2]);
    assert_eq!(machine.names_in("out/new/er"), ["a.txt", "b é.txt"]);
    assert_eq!(machine.read("out/new/er/b é.txt"), "two");
    assert_mentions(bridge.process.logged("wrote ").await, "a.txt (3 bytes) for run on /up");
}

#[tokio::test]
async fn a_resource_with_no_name_is_named_by_its_uri_under_the_same_checks() {
    let (_rig, machine) = start(&PARAMETERS, json!({})).await;
    let bridge = machine.clone().env("GATEWAY_INLINE_WRITE_EXTENSIONS", "txt").bridge().await;
    let save = async |uri: &str| {
        let block = json!({"type": "resource", "resource": {"uri": uri, "blob": "b25l"}});
        bridge.call(json!({"to_path": "out", "content": [block]})).await
    };
    for uri in ["file:///far/away/q3%20report.txt?v=1/2#top", "attachment://a.txt", "mail:b.txt"] {
        assert_mentions(text_of(&save(uri).await), "The bridge wrote");
    }
    for uri in ["up://f/..%2Fc.txt", "up://f/c%0A.txt", "up://f/c.sh", "up://f/", "up://f/old.txt"] {
        assert_fails(&save(uri).await, "did not write");
    }
    let unnamed =
        json!({"type": "resource", "resource": {"uri": "up://f/d.txt", "name": "", "blob": "b25l"}});
    bridge.call(json!({"to_path": "out", "content": [unnamed]})).await;
    assert_eq!(machine.names_in("out"), ["a.txt", "b.txt", "d.txt", "old.txt", "q3 report.txt"]);
    assert_eq!([machine.read("out/a.txt"), machine.read("out/old.txt")], ["one", "old"]);
}

#[tokio::test]
async fn without_a_path_the_result_passes_as_it_is() {
    let (rig, machine) = start(&PARAMETERS, json!({})).await;
    let content = json!([file("a.txt", "one")]);
    let result = machine.bridge().await.call(json!({"to_relay": true, "content": content})).await;
    assert_eq!(result, json!({"content": content}));
    assert_eq!(rig.sent(), [result]);
}

#[tokio::test]
async fn a_file_is_overwritten_only_by_a_switch_that_is_declared_and_true() {
    let replacing =
        |switch| json!({"to_path": "out", "to_overwrite": switch, "content": [file("old.txt", "new")]});
    let (_rig, machine) = start(&PARAMETERS[..2], json!({})).await;
    assert_fails(&machine.bridge().await.call(replacing(json!(true))).await, "exists already");
    assert_eq!(machine.read("out/old.txt"), "old");

    let (_rig, machine) = start(&PARAMETERS, json!({})).await;
    let bridge = machine.bridge().await;
    let path = machine.path("out/old.txt");
    for switch in [json!(null), json!(false), json!("true")] {
        assert_fails(&bridge.call(replacing(switch)).await, "exists already");
    }
    fs::set_permissions(&path, PermissionsExt::from_mode(0o600)).unwrap();
    bridge.call(replacing(json!(true))).await;
    assert_eq!(machine.read("out/old.txt"), "new");
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(machine.names_in("out"), ["old.txt"]);
}

#[tokio::test]
async fn a_redacted_file_is_announced_as_such_and_overwrites_nothing() {
    let (_rig, machine) = start(&PARAMETERS, json!({})).await;
    let bridge = machine.bridge().await;
    let saving = |name, text| json!({"to_path": "out", "to_overwrite": true, "content": [file(name, &format!("KEY={text}"))]});
    assert_mentions(text_of(&bridge.call(saving("new.txt", TOKEN)).await), "in the place of a secret");
    assert_eq!(machine.read("out/new.txt"), format!("KEY={MARKER}"));
    assert_fails(&bridge.call(saving("old.txt", TOKEN)).await, "the gateway took a secret out");
    assert_eq!(machine.read("out/old.txt"), "old");
}

#[tokio::test]
async fn a_folder_that_is_not_allowed_fails_the_call_before_it_is_sent() {
    let (rig, machine) = start(&["to_path", "to_relay", "also_path", "also_relay"], json!({})).await;
    let machine = machine.file("other/a", "a").link("out/door", "other").link("out/dangling", "other/new");
    let bridge = machine.bridge().await;
    for path in ["other/new", "out/../other/new", "out/new/../../other/new", "out/door/new"] {
        assert_fails(&bridge.call(json!({"to_path": path})).await, "outside GATEWAY_INLINE_WRITE_ROOTS");
    }
    for path in ["out/dangling", "out/old.txt"] {
        assert_fails(&bridge.call(json!({"to_path": path})).await, "Cannot write to");
    }
    assert_fails(&bridge.call(json!({"to_path": "out", "also_path": "out"})).await, "not both");

    let reading_only = machine.clone().unset("GATEWAY_INLINE_WRITE_ROOTS").env("GATEWAY_INLINE_ROOTS", "out");
    for result in reading_only.bridge().await.call_both_ways(json!({"to_path": "out"})).await {
        assert_fails(&result, "GATEWAY_INLINE_WRITE_ROOTS is not set");
    }
    assert!(rig.sent().is_empty());
    assert_eq!(machine.names_in("other"), ["a"]);
}

#[tokio::test]
async fn a_blob_that_cannot_be_written_is_still_taken_out_and_the_next_is_written() {
    let (_rig, machine) = start(&PARAMETERS, json!({})).await;
    let machine =
        (machine.file("secret.txt", "kept").link("out/link.txt", "secret.txt").fifo("out/pipe.txt"))
            .env("GATEWAY_INLINE_EXTENSIONS", "sh")
            .env("GATEWAY_INLINE_WRITE_EXTENSIONS", "txt")
            .env("GATEWAY_INLINE_MAX_BYTES", "4");
    let bridge = machine.bridge().await;
    let garbled = json!({"type": "resource", "resource": {"uri": "up://f", "name": "a.txt", "blob": "%"}});
    for (block, why) in [
        (file("../secret.txt", "x"), "not a bare file name"),
        (file(machine.path("secret.txt").to_str().unwrap(), "x"), "not a bare file name"),
        (file("a\nportico: b.txt", "x"), "not a bare file name"),
        (file("run.sh", "x"), "GATEWAY_INLINE_WRITE_EXTENSIONS"),
        (file("big.txt", "12345"), "GATEWAY_INLINE_MAX_BYTES"),
        (file("link.txt", "x"), "not a regular file"),
        (file("pipe.txt", "x"), "not a regular file"),
        (garbled, "not base64"),
    ] {
        let content = [block, file("fine.txt", "1234")];
        let result = bridge.call(json!({"to_path": "out", "to_overwrite": true, "content": content})).await;
        assert_fails(&result, why);
        assert_mentions(&result["content"][1], "The bridge wrote");
        assert_omits(&result, "\"blob\"");
    }
    assert_eq!(machine.names_in("out"), ["fine.txt", "link.txt", "old.txt", "pipe.txt"]);
    assert_eq!(machine.read("secret.txt"), "kept");
}

#[tokio::test]
async fn the_gateways_truncation_leaves_a_blob_whole() {
    let (_rig, machine) = start(&PARAMETERS, json!({"max_result_bytes": 1000})).await;
    let long = "x".repeat(50_000);
    let content = json!([{"type": "text", "text": long}, file("a.txt", &long)]);
    let result = machine.bridge().await.call(json!({"to_path": "out", "content": content})).await;
    assert_mentions(text_of(&result), "[truncated by portico");
    assert_eq!(machine.read("out/a.txt"), long);
}

#[tokio::test]
async fn a_path_that_the_tool_requires_must_be_given() {
    let rig = Rig::of(declaring(&PARAMETERS, &["to_path"])).await;
    assert_fails(&rig.machine().bridge().await.call(json!({})).await, "to_path is required");
    assert!(rig.sent().is_empty());
}

#[tokio::test]
async fn a_root_that_is_missing_is_named_as_the_cause() {
    let (_rig, machine) = start(&PARAMETERS, json!({})).await;
    let bridge = machine.env("GATEWAY_INLINE_WRITE_ROOTS", "absent:out/new:out").bridge().await;
    let why = "absent in GATEWAY_INLINE_WRITE_ROOTS cannot be opened: No such file";
    assert_fails(&bridge.call(json!({"to_path": "absent/sub"})).await, why);
    let result = bridge.call(json!({"to_path": "out/new", "content": [file("a", "a")]})).await;
    assert_mentions(text_of(&result), "The bridge wrote");
}

#[tokio::test]
async fn the_watch_folder_and_the_env_file_are_not_written() {
    let (_rig, machine) = start(&PARAMETERS, json!({})).await;
    let machine =
        machine.file("out/e.env", "A=1").link("out/door", "out").env("GATEWAY_WATCH_DIR", "out/watch");
    let bridge = machine.portico(&["bridge", "--env-file", "out/e.env"]).connect(Profile::LEGACY).await;
    for (folder, name) in
        [("out/watch", "a"), ("out/door/watch", "a"), ("out", "e.env"), ("out/door", "e.env")]
    {
        let arguments = json!({"to_path": folder, "to_overwrite": true, "content": [file(name, "x")]});
        assert_fails(&bridge.call(arguments).await, "closed to tools");
    }
    assert_eq!(machine.names_in("out"), ["door", "e.env", "old.txt"]);
    assert_eq!(machine.read("out/e.env"), "A=1");
}

/// A bridge that may write in its launch folder, to a tool that returns this.
async fn returning(result: Value) -> (Rig, Launch) {
    let tool = declaring(&["to_path", "to_relay", "_gateway_watch"], &[]);
    let rig = Rig::start(upstream(tool, move |_| Some(result.clone())), json!({})).await;
    let machine = rig.machine().env("GATEWAY_INLINE_WRITE_ROOTS", ".");
    (rig, machine)
}

#[tokio::test]
async fn a_blob_may_be_wrapped_or_unpadded_and_leaves_the_structured_content_too() {
    for blob in ["Zm91\r\ncg==\n", "Zm91cg"] {
        let block = json!({"type": "resource", "resource": {"uri": "up://f", "name": "a", "blob": blob}});
        let structured = |data: &str| json!({"files": [{"data": data, "name": "a", "size": 4}]});
        let (_rig, machine) =
            returning(json!({"content": [block], "structuredContent": structured(blob)})).await;
        let result = machine.bridge().await.call(json!({"to_path": "out"})).await;
        assert_eq!(machine.read("out/a"), "four");
        assert_eq!(result["structuredContent"], structured(text_of(&result)));
    }
}

#[tokio::test]
async fn files_that_come_with_a_watch_are_kept() {
    let result = json!({"content": [file("a", "one")], "_meta": {"gateway/watch": {"tool": "run"}}});
    let (_rig, machine) = returning(result).await;
    let bridge = machine.bridge().await;
    let result = bridge.call(json!({"to_path": "out"})).await;
    assert_mentions(text_of(&result), "Monitor");
    assert_mentions(&result["content"][1], "The bridge wrote");
    assert_eq!(machine.read("out/a"), "one");
    assert_eq!(bridge.call(json!({})).await["content"][1], file("a", "one"));
}
