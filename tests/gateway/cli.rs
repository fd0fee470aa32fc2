//! First runs, with the demo or a file that a client already has.

use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::{
    fixture::{Fixture, Script, ServerTransport},
    harness::{Era, Launch, Profile, Transport, assert_mentions, curl, within},
};

#[tokio::test]
async fn the_demo_prints_a_curl_line_that_works() {
    let mut gateway = Launch::command(&["serve", "--demo"]).listening().await;
    let mut lines = BufReader::new(gateway.pipes().0).lines();
    let line = loop {
        let line = within("the curl line", lines.next_line()).await.unwrap().unwrap();
        if line.trim().starts_with("curl ") {
            break line;
        }
    };
    assert_mentions(&line, &gateway.url("/mcp"));
    let reply = curl(&line, &[]).await;
    assert_eq!(reply["result"]["content"][0]["text"], "hello");
}

#[tokio::test]
async fn the_demo_on_stdio_writes_only_protocol() {
    for profile in Profile::BOTH {
        let (_gateway, client) =
            Launch::command(&["serve", "--demo"]).connect(profile.over(Transport::Stdio)).await;
        let sum =
            client.result("tools/call", json!({"name": "demo__add", "arguments": {"a": 2, "b": 3}})).await;
        assert_eq!(sum["content"][0]["text"], "5");
    }
}

#[tokio::test]
async fn an_mcp_servers_file_is_served_as_it_is() {
    let child = Script::child("child").start().await;
    let old = Script::new("old", ServerTransport::Sse, &[Era::Legacy]).start().await;
    let servers = json!({
        "io.example/child": {"command": Fixture::program(), "args": [child.address], "env": {"KEY": "${KEY}"}},
        "old": {"url": old.upstream()["url"]},
        "off": {"command": "none", "disabled": true},
    });
    let file = format!("// Mine\n{{\"theme\": \"dark\", \"mcpServers\": {servers},}}");
    let launch = Launch::command(&["serve", "-c", "mcp.json"])
        .file("mcp.json", file)
        .file(".env", "KEY=from-the-file");
    let (_gateway, client) = launch.connect(Profile::LEGACY).await;
    assert_eq!(client.tools().await, ["io-example-child__run", "old__run"]);
    assert_eq!(child.process(1).await.env["KEY"], "from-the-file");
}
