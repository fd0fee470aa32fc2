//! Variables, `.env` files and the settings that they carry.

use serde_json::json;

use super::{server, servers};
use crate::{
    fixture::{Fixture, Script},
    harness::{Launch, Profile, assert_has, assert_mentions, assert_omits},
};

const TOKEN: &str = "the-value-of-the-token";

#[tokio::test]
async fn a_credential_without_braces_is_its_variable_and_never_its_text() {
    let launch =
        Launch::new(json!({"auth_token": "$GATE", "clients": [{"name": "ci", "token": "$ci_token"}]}));
    assert_mentions(launch.failure().await, "needs the variable GATE");
    let gateway = launch.file(".env", format!("GATE={TOKEN}\nci_token=that-of-ci")).start().await;
    for (token, status) in [(TOKEN, 200), ("that-of-ci", 200), ("$GATE", 401), ("$ci_token", 401)] {
        assert_eq!(gateway.endpoint("/mcp").with_bearer(token).initialize_status().await, status, "{token}");
    }
}

#[tokio::test]
async fn a_header_without_braces_gets_its_variable_or_is_not_sent() {
    let remote = Script::remote("remote").start().await;
    let headers = json!({"Authorization": "Bearer $SET", "X-Api-Key": "$UNSET", "X-Plain": "pa$WORD"});
    let gateway = Launch::new(json!({"upstreams": [remote.with(json!({"headers": headers}))]}))
        .env("SET", TOKEN)
        .start()
        .await;
    let headers = remote.wait_for(1, "tools/list").await.headers;
    assert_eq!(headers["authorization"], format!("Bearer {TOKEN}"));
    assert_eq!(headers["x-plain"], "pa$WORD");
    assert!(!headers.contains_key("x-api-key"));
    gateway.logged("uses the variable UNSET").await;
}

#[tokio::test]
async fn env_gets_its_variables_while_scripts_passwords_and_hashes_keep_their_dollars() {
    let child = Script::child("child").start().await;
    let kept = json!({"HASH": "$2b$10$ABC", "ARGON": "$argon2id$v=19$M", "PASSWORD": "pa$$WORD$X", "PIN": "ab-$UNSET"});
    let mut env = kept.clone();
    env["API_KEY"] = "$SET".into();
    env["DSN"] = "db://app:$SET@host".into();
    env["PREFIXED"] = "sk-$SET".into();
    env["OTHER_KEY"] = "$UNSET".into();
    let script = r#"OWN_TOKEN=own; export FROM_SCRIPT=$OWN_TOKEN; exec "$0" "$1""#;
    let upstream = json!({
        "name": "child", "command": "sh", "args": ["-c", script, Fixture::program(), child.address], "env": env,
    });
    let _gateway = Launch::new(json!({"upstreams": [upstream]})).env("SET", TOKEN).start().await;
    let env = child.process(1).await.env;
    assert_has(&env, kept);
    assert_has(
        &env,
        json!({"API_KEY": TOKEN, "DSN": format!("db://app:{TOKEN}@host"), "PREFIXED": format!("sk-{TOKEN}"), "OTHER_KEY": "", "FROM_SCRIPT": "own"}),
    );
}

#[tokio::test]
async fn a_credential_among_the_arguments_needs_its_variable() {
    let child = Script::child("child").start().await;
    let upstream = child.with(json!({"args": [child.address, "--api-key", "$UNSET"]}));
    let launch =
        Launch::command(&["doctor"]).file("portico.yaml", json!({"upstreams": [upstream]}).to_string());
    assert_mentions(launch.failure().await, "needs the variable UNSET");
}

#[tokio::test]
async fn a_placeholder_that_arrives_as_a_credential_is_refused() {
    for line in [
        "PORTICO_AUTH_TOKEN=$TOKEN",
        "ALLOWED_TOKENS=a,${TOKEN}",
        "PORTICO_SECRET_KEY=$(THE_SECRET_KEY)",
        "ALLOWED_KEYS=$env:TOKEN",
    ] {
        let launch = Launch::command(&["client-config"]).file("portico.yaml", "").file(".env", line);
        assert_mentions(launch.failure().await, "placeholder");
    }
}

#[tokio::test]
async fn a_file_has_the_same_dotenv_whether_it_is_found_or_named() {
    let file = "config/mcp-servers.json";
    for dotenv in [".env", "config/.env"] {
        for arguments in [&[][..], &["-c", file], &["-c", "."], &["-c", "config"]] {
            let launch = Launch::command(&["serve"]).args(arguments).file(file, "{}");
            let gateway = launch.file(dotenv, format!("ALLOWED_TOKENS={TOKEN}")).start().await;
            assert_eq!(gateway.status_of("/mcps").await, 401, "{dotenv} {arguments:?}");
        }
    }
}

#[tokio::test]
async fn a_file_elsewhere_has_its_own_dotenv_and_not_that_of_the_working_directory() {
    let project = Launch::command(&[]).file("config/mcp-servers.json", "{}");
    let file = project.path("config/mcp-servers.json");
    let elsewhere =
        Launch::command(&["serve", "-c", file.to_str().unwrap()]).file(".env", "ALLOWED_TOKENS=stray");
    assert_mentions(elsewhere.failure().await, "name it with --env-file");
    let gateway = elsewhere.clone().env("PORTICO_ALLOW_UNAUTHENTICATED", "true").start().await;
    assert_eq!(gateway.status_of("/mcps").await, 200);

    let _project = project.file(".env", format!("ALLOWED_TOKENS={TOKEN}"));
    let gateway = elsewhere.start().await;
    for (token, status) in [(TOKEN, 200), ("stray", 401)] {
        assert_eq!(gateway.endpoint("/mcp").with_bearer(token).initialize_status().await, status);
    }
}

#[tokio::test]
async fn an_empty_restriction_stops_the_start_and_says_what_to_write() {
    let upstream = "upstreams:\n- name: a\n  command: a\n  ";
    for (text, advice) in [
        (
            format!("{upstream}tools: {{allow: []}}"),
            r#"`allow: ["*"]` for all tools, or `deny: ["*"]` for none"#,
        ),
        (format!("{upstream}tools:\n    allow:\n    # - read"), "`allow` is empty"),
        (format!("{upstream}client_capabilities:\n  # - roots"), "`[]` for none"),
        ("clients:\n# - name: ci".into(), "`clients` is empty"),
    ] {
        let launch = Launch::command(&["client-config"]).file("portico.yaml", text);
        assert_mentions(launch.failure().await, advice);
    }
}

#[tokio::test]
async fn the_address_of_a_kubernetes_service_is_not_taken_for_a_port() {
    let launch = Launch::new(json!({"listen_addr": "127.0.0.1:0"})).unset("PORTICO_LISTEN_ADDR");
    let gateway = launch.env("GATEWAY_PORT", "tcp://127.0.0.1:80").start().await;
    assert_eq!(gateway.status_of("/healthz").await, 200);
}

#[tokio::test]
async fn variables_set_the_keys_that_json_has_no_place_for() {
    let child = Script::child("child").start().await;
    let gateway = Launch::command(&["serve", "-c", "mcp.json"])
        .file("mcp.json", servers(json!({"child": server(&child, json!({}))})))
        .env("PORTICO_SESSIONS", "off")
        .env("PORTICO_ENV_ISOLATION", "inherit")
        .env("PORTICO_ALLOWED_HOSTS", "one.example, two.example")
        .env("PORTICO_ALLOW_UNAUTHENTICATED", "1")
        .env("INHERITED", "yes")
        .start()
        .await;
    assert_eq!(child.process(1).await.env["INHERITED"], "yes");
    let greeting =
        gateway.endpoint("/mcp").with("host", "two.example").post(Profile::LEGACY.opening_request()).await;
    assert_eq!(greeting.status(), 200);
    assert!(!greeting.headers().contains_key("mcp-session-id"));
}

#[tokio::test]
async fn a_variable_sets_one_member_of_a_map_and_leaves_the_rest() {
    let config = json!({"admin": {"enabled": true, "password": "a long password"}, "upstreams": [{"name": "a", "enabled": false}]});
    let gateway = Launch::new(config.clone()).start().await;
    let _launch = gateway.launch.clone().file(".env", "PORTICO_ADMIN_TERMINAL=true");
    assert_mentions(gateway.reload(config).await, "the admin UI's terminal is on");
}

#[tokio::test]
async fn a_pipe_with_no_transport_gets_a_line_that_names_the_flag() {
    let mut gateway = Launch::new(json!({})).start().await;
    gateway.stop().await;
    assert_mentions(gateway.whole_log().await, "--stdio");
    let mut gateway = Launch::new(json!({"transport": "http"})).start().await;
    gateway.stop().await;
    assert_omits(gateway.whole_log().await, "--stdio");
}
