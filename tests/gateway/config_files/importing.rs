//! An import keeps all that serving the same file would have done.

use serde_json::{Value, json};

use super::{project, served_and_imported, server, servers};
use crate::{
    fixture::Script,
    harness::{Client, Launch, Profile, assert_has, assert_mentions, assert_omits},
};

/// What an import said, and the upstreams that it wrote.
async fn import(launch: &Launch, files: &[&str]) -> (String, Value) {
    let said = launch.clone().args(&["import"]).args(files).success().await;
    let mut config: Value = serde_saphyr::from_str(&launch.read("portico.yaml")).unwrap();
    (said, config["upstreams"].take())
}

#[tokio::test]
async fn routes_tool_config_retries_and_the_dotenv_survive() {
    let up = Script::child("up").tools(&["read", "wipe"]).start().await;
    let env = json!({"MCP_SERVER_ROUTE": "/files", "EXPOSE_AT_AGENT_STARTUP": "yes", "MCP_HTTP_RELAY_PORT": 1, "WORD": "${WORD}"});
    let file = json!({
        "proxy": {"stdioToolCallMaxRetries": 7},
        "mcpServers": {"up": server(&up, json!({"env": env})), "unrouted": server(&up, json!({}))},
    });
    let tools = json!({"tools": {
        "up__wipe": {"enabled": false},
        "up__read": {"exposedName": "look", "displayName": "Look", "exposedDescription": "Costs ${5} or ${MORE}."},
    }});
    let launch = project()
        .file("config/mcp-servers.json", file.to_string())
        .file("config/tool_config.json", tools.to_string())
        .file("config/.env", "ALLOWED_TOKENS=the-gateways-token\nWORD=kept\nUNRELATED=1");
    let mut lists = Vec::new();
    for (count, launch) in (1..).zip(served_and_imported(&launch, "config/mcp-servers.json").await) {
        let gateway = launch.start().await;
        assert_eq!(gateway.status_of("/files/tools").await, 401);
        let with_token = |path| gateway.endpoint(path).with_bearer("the-gateways-token");
        assert_mentions(with_token("/files/tools").page().await, "Costs ${5} or ${MORE}.");
        let client = Client::over_http(with_token("/mcp"), Profile::LEGACY).await;
        lists.push(client.result("tools/list", json!({})).await);
        assert_eq!(up.process(count).await.env["WORD"], "kept");
    }
    assert_eq!(lists[0], lists[1]);
    assert_mentions(&lists[1], r#""title":"Look""#);
    assert_omits(&lists[1], "wipe");
    let config: Value = serde_saphyr::from_str(&launch.read("imported/portico.yaml")).unwrap();
    assert_has(
        &config["upstreams"][0],
        json!({"relay_port": 1, "retry": {"max_retries": 7, "base_delay": "300ms"}}),
    );
    assert_omits(launch.read("imported/.env"), "UNRELATED");
}

#[tokio::test]
async fn a_placeholder_is_named_as_unset_and_a_script_stays() {
    let script = "API_KEY=$(op read op://vault/key) OTHER_TOKEN=`cat key` exec server --token $MINE";
    let file = servers(json!({
        "a": {"command": "x", "env": {"API_TOKEN": "${user_config.TOKEN}"}},
        "b": {"command": "sh", "args": ["-c", script]},
        "c": {"command": "sh", "args": ["-c", "API_KEY=hunter2-hunter2 exec server"]},
    }));
    for name in ["mcp.json", "claude_desktop_config.json"] {
        let launch = project().file(name, &file);
        let (said, upstreams) = import(&launch, &[name]).await;
        assert_mentions(said, "the variable user_config.TOKEN, which is not set");
        assert_eq!(upstreams[0]["env"]["API_TOKEN"], "${user_config.TOKEN}");
        assert_eq!(upstreams[1]["args"][1], script);
        assert_eq!(upstreams[2]["args"][1], "API_KEY=${UPSTREAM_C_SECRET} exec server");
        assert_eq!(
            launch.read(".env").lines().skip(1).collect::<Vec<_>>(),
            ["UPSTREAM_C_SECRET='hunter2-hunter2'"]
        );
    }
}

#[tokio::test]
async fn duplicates_keep_the_restrictions_of_both() {
    let entry =
        |allow, deny| servers(json!({"a": {"command": "x", "includeTools": allow, "excludeTools": [deny]}}));
    let launch = project().file("1.json", entry(["p", "q"], "r")).file("2.json", entry(["q", "s"], "t"));
    let (_, upstreams) = import(&launch, &["1.json", "2.json"]).await;
    assert_eq!(upstreams[0]["tools"], json!({"allow": ["q"], "deny": ["r", "t"]}));
}

#[tokio::test]
async fn each_clients_oauth_settings_are_kept() {
    let url = "https://mcp.example.com/mcp";
    let file = servers(json!({
        "claude": {"url": url, "oauth": {"clientId": "id", "callbackPort": 8976, "scopes": "read write"}},
        "cursor": {"url": url, "auth": {"CLIENT_ID": "id", "scopes": ["read"]}},
    }));
    let (_, upstreams) = import(&project().file("mcp.json", file), &["mcp.json"]).await;
    assert_eq!(
        upstreams[0]["oauth"],
        json!({"client_id": "id", "redirect_uri": "http://localhost:8976/callback", "scopes": ["read", "write"]})
    );
    assert_eq!(upstreams[1]["oauth"], json!({"client_id": "id", "scopes": ["read"]}));
}

#[tokio::test]
async fn the_tokens_of_a_dotenv_are_never_lost() {
    let file = servers(json!({"a": {"command": "x"}}));
    let broken =
        project().file("config/mcp-servers.json", &file).file("config/.env", "ALLOWED_TOKENS=a\nstray");
    let said = broken.args(&["import", "config/mcp-servers.json"]).failure().await;
    assert_mentions(said, ".env:2: expected NAME=value");

    let launch = project().file("app/.mcp.json", &file).file("app/.env", "ALLOWED_TOKENS=a\nPORT=3000");
    import(&launch, &["app/.mcp.json"]).await;
    assert_eq!(launch.read(".env").lines().skip(1).collect::<Vec<_>>(), ["ALLOWED_TOKENS='a'"]);
}
