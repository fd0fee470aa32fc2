//! Reloads that would take keys away, or let anyone do more.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{server, servers};
use crate::{
    fixture::Script,
    harness::{Gateway, Launch, Profile, assert_mentions, assert_omits, entry, merged},
};

#[tokio::test]
async fn a_file_that_is_caught_in_a_save_is_refused_with_the_cause() {
    let up = Script::child("up").tools(&["read", "wipe"]).start().await;
    let launch = Launch::command(&["serve", "-c", "mcp.json"])
        .file("mcp.json", servers(json!({"up": server(&up, json!({"env": {"KEY": "${KEY}"}}))})))
        .file(".env", "FIRST=1\nKEY=the-key-of-up")
        .file("tool_config.json", r#"{"tools": {"up__wipe": {"enabled": false}}}"#);
    let gateway = launch.start().await;
    let client = gateway.client(Profile::LEGACY).await;
    let reload = async || {
        gateway.signal(Signal::HUP);
        gateway.reload_outcome().await
    };
    for (file, contents, cause) in [
        (".env", Some(""), ".env is empty"),
        (".env", None, ".env is gone"),
        (".env", Some("FIRST=1\n"), "KEY is gone from .env"),
        ("tool_config.json", None, "tool_config.json is gone"),
        ("tool_config.json", Some(""), "holds no JSON"),
    ] {
        let path = launch.path(file);
        let whole = launch.read(file);
        contents.map_or_else(|| fs::remove_file(&path), |contents| fs::write(&path, contents)).unwrap();
        // A second try must not take the broken state for the running one.
        for _ in 0..2 {
            let reload_line = reload().await;
            assert!(reload_line.contains("config_rejected") && reload_line.contains(cause), "{reload_line}");
        }
        assert_eq!(client.tools().await, ["up__read"]);
        fs::write(path, whole).unwrap();
    }
    assert_eq!(up.processes.all().len(), 1);

    fs::write(launch.path("tool_config.json"), "{}").unwrap();
    assert_mentions(reload().await, "it widens access: upstream `up` shows more tools");
    assert_eq!(client.tools().await, ["up__read", "up__wipe"]);
}

#[tokio::test]
async fn a_reload_says_when_it_widens_access_and_only_then() {
    let up = Script::child("up").start().await;
    let config = |ada: Value, tools: Value| json!({"clients": [entry("ada", ada)], "upstreams": [up.with(json!({"tools": tools}))]});
    let rules = json!({"allow": ["up/get_*"], "deny": ["up/get_key"]});
    let tools = json!({"allow": ["get_*"]});
    let narrow = config(rules.clone(), tools.clone());
    let gateway = Gateway::start(narrow.clone()).await;
    for (wider, cause) in [
        (
            config(json!({"allow": ["up"], "deny": ["up/get_key"]}), tools.clone()),
            "caller `ada` may use more",
        ),
        (config(json!({"allow": ["up/get_*"]}), tools), "caller `ada` may use more"),
        (config(rules.clone(), json!({"allow": ["get_*", "wipe"]})), "upstream `up` shows more tools"),
        (config(rules, json!({})), "upstream `up` shows more tools"),
        (merged(narrow.clone(), json!({"auth_token": "one-more-token"})), "caller `default` is new"),
        (merged(narrow.clone(), json!({"allowed_origins": ["https://a.example"]})), "`allowed_origins`"),
    ] {
        assert_mentions(gateway.reload(wider).await, &format!("it widens access: {cause}"));
        let narrowed = gateway.reload(&narrow).await;
        assert_mentions(&narrowed, "config_reloaded");
        assert_omits(narrowed, "widens");
    }
    gateway.reported("config_reloaded", "it widens access").await;
}
