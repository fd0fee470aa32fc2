use insta::assert_snapshot;
use serde_json::json;

use super::{one_shot::configured, printed::Printed};
use crate::{
    fixture::Script,
    harness::{Gateway, Profile, assert_has, column},
};

#[tokio::test]
async fn it_weighs_each_upstream_and_the_heaviest_tools_and_says_what_is_missing() {
    let mut script = Script::child("files").tools(&["read", "write", "evil\x1b[2J-hunter2"]);
    script.tools[1]["description"] = "x".repeat(1000).into();
    let files = script.start().await;
    let time = Script::remote("time").start().await;
    let upstreams =
        [files.with(json!({"prefix": ""})), time.upstream(), json!({"name": "unset", "command": "${UNSET}"})];
    let config = json!({"redact": {"values": ["hunter2"]}, "upstreams": upstreams});
    assert_snapshot!("weights", Printed::by(&configured(&["catalog", "--top", "3"], config)).await);
}

#[tokio::test]
async fn the_listed_bytes_are_those_that_a_client_is_sent_in_any_mode() {
    let up = Script::child("up").tools(&["a", "b"]).start().await;
    for mode in ["normal", "lazy"] {
        let config = json!({"catalog_mode": mode, "upstreams": [up.upstream()]});
        let report = Printed::by(&configured(&["catalog", "--json"], config.clone())).await.json();
        let gateway = Gateway::start(config).await;
        let list = gateway.client(Profile::LEGACY).await.result("tools/list", json!({})).await;
        let tools = list["tools"].as_array().unwrap();
        let bytes: usize = tools.iter().map(|tool| tool.to_string().len()).sum();
        assert_has(
            &report["listed"],
            json!({"tools": tools.len(), "bytes": bytes, "tokens": bytes.div_ceil(4)}),
        );
        assert_eq!(report["total"]["tools"], 2);
    }
}

#[tokio::test]
async fn as_a_client_it_counts_and_starts_only_what_that_entry_allows() {
    let open = Script::child("open").tools(&["get_a", "get_secret", "put"]).start().await;
    let closed = Script::child("closed").start().await;
    let config = json!({
        "clients": [{"name": "ci", "token": "${UNSET}", "allow": ["open/get_*"], "deny": ["open/get_secret"]}],
        "upstreams": [open.upstream(), closed.upstream()],
    });
    let report = Printed::by(&configured(&["catalog", "--as", "ci", "--json"], config.clone())).await.json();
    assert_eq!(column(&report["upstreams"], "name"), ["open"]);
    assert_eq!(column(&report["heaviest"], "name"), ["open__get_a"]);
    assert!(closed.processes.all().is_empty());
    Printed::by(&configured(&["catalog", "--as", "cd"], config)).await.assert_fails(1, "name one of: ci");
}
