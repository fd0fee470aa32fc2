//! Sending the agent's files to tools.

use serde_json::{Value, json};

use super::rig::{Rig, TOKEN, assert_fails, declaring};
use crate::{
    fixture::{Script, tool},
    harness::{assert_mentions, text_of, until},
};

fn upload() -> Value {
    declaring(&["doc_path", "doc_content", "doc_name", "note"], &["doc_content", "note"])
}

#[tokio::test]
async fn the_file_goes_in_place_of_its_path_and_of_whatever_the_agent_made_up() {
    let rig = Rig::of(upload()).await;
    let machine = rig.machine().file("in/a.bin", [0, 255, 16]).env("GATEWAY_INLINE_ROOTS", "absent:in");
    let bridge = machine.bridge().await;
    assert_eq!(bridge.shown().await, declaring(&["doc_path", "note"], &["note"]));
    bridge
        .call_both_ways(
            json!({"doc_path": "in/a.bin", "doc_content": "x", "DOC_NAME": "x", "DOC_PATH": "x", "note": 1}),
        )
        .await;
    assert_eq!(rig.sent(), vec![json!({"note": 1, "doc_content": "AP8Q", "doc_name": "a.bin"}); 2]);
    assert_mentions(bridge.process.logged("read ").await, "in/a.bin (3 bytes) for run on /up");
}

#[tokio::test]
async fn each_pair_is_filled_and_only_with_what_the_tool_declares() {
    let rig = Rig::of(declaring(&["a_path", "a_content", "b_path", "b_content", "lone_path"], &[])).await;
    let machine = rig.machine().file("in/a.TXT", "a").link("in/b.tar.gz", "in/a.TXT").link("root", "in");
    let machine =
        machine.env("GATEWAY_INLINE_ROOTS", "~/root").env("GATEWAY_INLINE_EXTENSIONS", "txt, .tar.gz");
    let arguments =
        json!({"a_path": machine.path("in/a.TXT"), "b_path": "in/../root/b.tar.gz", "lone_path": "kept"});
    machine.env("GATEWAY_INLINE_MAX_BYTES", "1").bridge().await.call(arguments).await;
    assert_eq!(rig.sent(), [json!({"lone_path": "kept", "a_content": "YQ==", "b_content": "YQ=="})]);
}

#[tokio::test]
async fn a_call_without_a_path_passes_unless_the_tool_requires_one() {
    let rig = Rig::of(upload()).await;
    let bridge = rig.machine().bridge().await;
    bridge.call(json!({"note": 1})).await;
    bridge.call(json!({"note": 1, "doc_path": null, "doc_content": "x"})).await;
    assert_eq!(rig.sent(), vec![json!({"note": 1}); 2]);

    let strict = Rig::of(declaring(&["doc_path", "doc_content"], &["doc_path"])).await;
    assert_fails(&strict.machine().bridge().await.call(json!({})).await, "doc_path is required");
}

#[tokio::test]
async fn with_no_roots_the_call_fails_and_names_the_variable() {
    let rig = Rig::of(upload()).await;
    let machine = rig.machine().file("a.txt", "a").env("GATEWAY_INLINE_WRITE_ROOTS", ".");
    for machine in [machine.clone(), machine.env("GATEWAY_INLINE_ROOTS", ":")] {
        for result in machine.bridge().await.call_both_ways(json!({"doc_path": "a.txt"})).await {
            assert_fails(&result, "GATEWAY_INLINE_ROOTS is not set");
        }
    }
    assert!(rig.sent().is_empty());
}

#[tokio::test]
async fn a_file_that_is_not_allowed_is_not_sent() {
    let rig = Rig::of(upload()).await;
    let machine =
        (rig.machine().file("in/big.txt", "12345").file("in/key.pem", "k").file("inner/secret.txt", "s"))
            .file("in/folder.txt/a", "a")
            .link("in/out.txt", "inner/secret.txt")
            .link("in/door", "inner")
            .link("in/key.txt", "in/key.pem")
            .fifo("in/pipe.txt")
            .env("GATEWAY_INLINE_ROOTS", "in")
            .env("GATEWAY_INLINE_EXTENSIONS", "txt")
            .env("GATEWAY_INLINE_MAX_BYTES", "4");
    let bridge = machine.bridge().await;
    let outside = "outside GATEWAY_INLINE_ROOTS";
    for (path, why) in [
        (json!("inner/secret.txt"), outside),
        (json!("inner/absent.txt"), outside),
        (json!("in/../inner/secret.txt"), outside),
        (json!("in/out.txt"), outside),
        (json!("in/door/secret.txt"), outside),
        (json!("in/key.pem"), "GATEWAY_INLINE_EXTENSIONS"),
        (json!("in/key.txt"), "GATEWAY_INLINE_EXTENSIONS"),
        (json!("in/big.txt"), "GATEWAY_INLINE_MAX_BYTES"),
        (json!("in/pipe.txt"), "not a regular file"),
        (json!("in/folder.txt"), "not a regular file"),
        (json!("in/absent.txt"), "No such file"),
        (json!(7), "must be a string"),
    ] {
        assert_fails(&bridge.call(json!({"doc_path": path})).await, why);
    }
    assert!(rig.sent().is_empty());
}

#[tokio::test]
async fn the_default_limit_is_eight_mebibytes() {
    let rig = Rig::of(upload()).await;
    let machine = rig.machine().file("big", vec![0; (8 << 20) + 1]).env("GATEWAY_INLINE_ROOTS", ".");
    assert_fails(&machine.bridge().await.call(json!({"doc_path": "big"})).await, "(8388608 bytes)");
}

#[tokio::test]
async fn a_definition_that_changed_since_it_was_listed_is_the_one_that_counts() {
    let rig = Rig::start(Script::child("up"), json!({})).await;
    let machine = rig.machine().file("a", "a").env("GATEWAY_INLINE_ROOTS", ".");
    let bridge = machine.bridge().await;
    let onlooker = machine.bridge().await;
    assert_eq!(bridge.shown().await, tool("run"));

    rig.upstream.script.lock().tools = vec![upload()];
    rig.upstream.announce("notifications/tools/list_changed", json!({}));
    let listed = async || onlooker.tool("list_tools", json!({"route": "/up"})).await;
    until("the new definition", async || text_of(&listed().await).contains("doc_path")).await;
    bridge.call_both_ways(json!({"doc_path": "a"})).await;
    assert_eq!(rig.sent(), vec![json!({"doc_content": "YQ==", "doc_name": "a"}); 2]);
    bridge.client.notified("notifications/tools/list_changed").await;
}

#[tokio::test]
async fn a_file_that_holds_a_token_is_not_sent() {
    let rig = Rig::of(upload()).await;
    let machine = (rig.machine().env("GATEWAY_INLINE_ROOTS", "."))
        .file("bridge.env", [b"\xff\nGATEWAY_TOKEN=", TOKEN.as_bytes()].concat())
        .file("portico-watch-other.0.json", "{}");
    let bridge = machine.bridge().await;
    assert_fails(&bridge.call(json!({"doc_path": "bridge.env"})).await, "holds the gateway's token");
    assert_fails(&bridge.call(json!({"doc_path": "portico-watch-other.0.json"})).await, "a watch file");
    assert!(rig.sent().is_empty());
}
