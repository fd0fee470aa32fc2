use insta::assert_snapshot;
use serde_json::{Value, json};

use super::printed::Printed;
use crate::harness::{Launch, assert_mentions, assert_omits, column};

fn client_config(config: &str) -> Launch {
    Launch::command(&["client-config"]).file("portico.yaml", config).env("PORTICO_LISTEN_ADDR", "")
}

#[tokio::test]
async fn over_http_each_client_refers_to_the_token_in_its_own_way() {
    let launch = client_config("auth_token: hunter2-hunter2");
    let printed = Printed::by(&launch).await;
    assert_omits(&printed, "hunter2");
    assert_snapshot!("http", printed);
    let records = Printed::by(&launch.args(&["--json"])).await.json();
    assert_omits(&records, "hunter2");
    assert_eq!(
        column(&records, "client"),
        ["claude-code", "claude-desktop", "claude-ai", "cursor", "vscode", "codex"]
    );
}

#[tokio::test]
async fn over_stdio_paths_are_absolute_and_variables_are_warned_of() {
    assert_snapshot!("stdio", Printed::by(&client_config("transport: stdio")).await);
}

#[tokio::test]
async fn the_dotenv_in_use_is_named_where_the_client_would_miss_it() {
    let found = Launch::command(&["client-config", "--stdio", "--client", "cursor"])
        .file("config/mcp-servers.json", "{}")
        .file(".env", "")
        .file("other.env", "");
    for (launch, dotenv) in [(found.clone(), ".env"), (found.args(&["--env-file", "other.env"]), "other.env")]
    {
        assert_eq!(
            Printed::by(&launch).await.json()["mcpServers"]["portico"]["args"],
            json!([
                "serve",
                "--stdio",
                "--config",
                "[folder]/config/mcp-servers.json",
                "--env-file",
                format!("[folder]/{dotenv}")
            ])
        );
    }
}

#[tokio::test]
async fn serving_a_file_that_may_be_the_clients_own_is_warned_of() {
    let launch = Launch::command(&["client-config", "--stdio", "-c", "mcp.json"]).file("mcp.json", "{}");
    assert_mentions(Printed::by(&launch).await.stderr, "its own upstream");
}

#[tokio::test]
async fn the_url_is_one_that_a_client_can_reach() {
    for (config, url) in [
        ("", "http://127.0.0.1:3500/mcp"),
        ("listen_addr: 0.0.0.0:81\ntls: {cert_file: c, key_file: k}", "https://127.0.0.1:81/mcp"),
        ("listen_addr: '[::1]:82'", "http://[::1]:82/mcp"),
        ("public_url: https://gw.example.com/a/mcp", "https://gw.example.com/a/mcp"),
    ] {
        let launch =
            client_config(&format!("allow_unauthenticated: true\n{config}")).args(&["--client", "cursor"]);
        let file: Value = Printed::by(&launch).await.json();
        assert_eq!(file, json!({"mcpServers": {"portico": {"url": url}}}));
    }
    assert_mentions(Printed::by(&client_config("listen_addr: 127.0.0.1:0")).await.stderr, "port 0");
}

#[tokio::test]
async fn claude_ai_gets_a_public_url_and_a_header_if_it_cannot_sign_in() {
    let public = |rest| {
        client_config(&format!("public_url: https://gw.example.com\n{rest}")).args(&["--client", "claude-ai"])
    };
    let printed = Printed::by(&public("oauth: {issuer: 'https://id.example.com'}")).await;
    assert_eq!(printed.success(), "https://gw.example.com/mcp\n");
    let printed = Printed::by(&public("auth_token: hunter2-hunter2")).await;
    assert!(printed.code == 0 && printed.stdout.starts_with("https://gw.example.com/mcp\n"), "{printed}");
    assert_mentions(&printed.stdout, "Request headers: Authorization: Bearer <");
    assert_omits(printed, "hunter2");
    Printed::by(&client_config("").args(&["--client", "claude-ai"])).await.assert_fails(1, "`public_url`");
    Printed::by(&client_config("").args(&["--client", "emacs"])).await.assert_fails(2, "claude-desktop");
}

#[tokio::test]
async fn a_url_replaces_the_configs_and_needs_none() {
    let bare = Launch::command(&["client-config", "--client", "cursor", "--url"]);
    let servers = async |launch: &Launch, flags: &[&str]| {
        Printed::by(&launch.clone().args(flags)).await.json()["mcpServers"].take()
    };
    for (typed, url) in [
        ("https://gw.example.com", "https://gw.example.com/mcp"),
        ("https://example.com/gw/", "https://example.com/gw/mcp"),
        ("https://gw.example.com/mcp/time", "https://gw.example.com/mcp/time"),
    ] {
        assert_eq!(servers(&bare, &[typed]).await["portico"], json!({"url": url}));
    }
    let profile =
        servers(&bare, &["https://gw.example.com/mcp", "--profile", "support", "--with-token"]).await;
    assert_eq!(profile["portico-support"]["url"], "https://gw.example.com/mcp/support");
    assert_mentions(profile, "PORTICO_TOKEN");
    Printed::by(&bare.clone().args(&["gw.example.com"])).await.assert_fails(2, "expected a URL");

    let configured = bare.file("portico.yaml", "auth_token: hunter2-hunter2");
    assert_mentions(servers(&configured, &["https://gw.example.com"]).await, "PORTICO_TOKEN");
}
