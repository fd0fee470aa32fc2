use std::os::unix::fs::PermissionsExt;

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::printed::Printed;
use crate::{
    fixture::{Fixture, Script, Step},
    harness::{Gateway, Launch, Profile, assert_has, assert_mentions, assert_omits, entry},
    upstream_oauth::rig::Rig,
};

const SECRET: &str = "hunter2 '$HOME' \"#x";

/// Adds a fixture as a child, with these flags.
pub async fn add(launch: &Launch, name: &str, fixture: &Fixture, flags: &[&str]) -> Printed {
    let command = ["--", &Fixture::program().display().to_string(), &fixture.address.to_string()];
    Printed::by(&launch.instead(&["add", name]).args(flags).args(&command)).await
}

#[tokio::test]
async fn it_makes_private_files_that_serve_with_the_secret_in_the_env_file() {
    let up = Script::child("up").start().await;
    let launch = Launch::command(&["serve"]).env("REGION", "eu");
    let printed = add(&launch, "up", &up, &["-e", &format!("API_KEY={SECRET}"), "--env", "REGION"]).await;
    assert_eq!(
        printed.success(),
        "Added up to [folder]/portico.yaml, with 1 tool\nIts secrets are in [folder]/.env, as UPSTREAM_UP_API_KEY\n"
    );
    assert_mentions(&printed.stderr, "No gateway is running");
    assert_omits(launch.read("portico.yaml"), "hunter2");
    assert_mentions(launch.read("portico.yaml"), "REGION: eu");
    assert_eq!(launch.path(".env").metadata().unwrap().permissions().mode() & 0o077, 0);

    let gateway = launch.start().await;
    assert_eq!(gateway.client(Profile::LEGACY).await.tools().await, ["up__run"]);
    for start in [1, 2] {
        assert_has(&up.process(start).await.env, json!({"API_KEY": SECRET, "REGION": "eu"}));
    }
}

#[tokio::test]
async fn a_running_gateway_gets_a_remote_server_and_both_files_keep_what_they_had() {
    let crm = Script::remote("crm").start().await;
    let launch = Launch::command(&["serve"])
        .file("portico.yaml", "# Ours.\r\nupstreams: []\r\n")
        .file(".env", "# Keys.\r\nUPSTREAM_CRM_AUTHORIZATION=taken");
    let gateway = launch.start().await;
    let url = format!("http://{}/mcp", crm.address);
    let flags = ["add", "crm", "--url", &url, "-H", "Authorization: Bearer hunter2-hunter2", "--json"];
    let report = Printed::beside(&launch, &flags).await.json();
    assert_has(&report, json!({"name": "crm", "tools": 1, "variables": ["UPSTREAM_CRM_AUTHORIZATION_2"]}));
    assert_mentions(&report["gateways"][0]["message"], "started crm");

    gateway.client(Profile::LEGACY).await.call("crm__run").await;
    assert_eq!(crm.wait_for(1, "tools/call").await.headers["authorization"], "Bearer hunter2-hunter2");
    assert!(launch.read("portico.yaml").starts_with("# Ours.\r\nupstreams:\r\n"));
    assert_eq!(
        launch.read(".env"),
        "# Keys.\r\nUPSTREAM_CRM_AUTHORIZATION=taken\r\nUPSTREAM_CRM_AUTHORIZATION_2='hunter2-hunter2'\r\n"
    );
}

#[tokio::test]
async fn a_gateway_with_an_env_file_of_its_own_gets_the_secret_there_or_says_that_it_lacks_it() {
    let up = Script::child("up").start().await;
    let launch = Launch::new(json!({"upstreams": []})).file("keys", "").args(&["--env-file", "keys"]);
    let _gateway = launch.start().await;
    let printed = add(&launch, "a", &up, &["-e", "TOKEN=hunter2-hunter2", "--env-file", "keys"]).await;
    assert_omits(printed.success(), "no value");
    assert_eq!(launch.read("keys"), "UPSTREAM_A_TOKEN='hunter2-hunter2'\n");
    let printed = add(&launch, "b", &up, &["-e", "TOKEN=hunter2-hunter2"]).await;
    assert_mentions(printed.success(), "it has no value for UPSTREAM_B_TOKEN");
}

#[tokio::test]
async fn a_server_that_does_not_start_is_saved_only_on_request() {
    let launch = Launch::command(&["add", "db", "-e", "DB_PASSWORD=hunter2-hunter2"]);
    let command = ["--", "sh", "-c", r"printenv DB_PASSWORD >&2; printf '\033[2J' >&2; exit 3"];
    let printed = Printed::by(&launch.clone().args(&command)).await;
    printed.assert_fails(1, "db exited (exit status: 3)");
    assert_omits(&printed, "hunter2");
    assert_omits(&printed, "\x1b");
    assert!(!launch.path("portico.yaml").exists() && !launch.path(".env").exists());

    Printed::by(&launch.clone().args(&["--no-check"]).args(&command)).await.success();
    assert_mentions(launch.read("portico.yaml"), "name: db");
}

#[tokio::test]
async fn secrets_in_arguments_and_urls_are_moved_and_references_stay() {
    let launch = Launch::command(&[]).file("mcp.json", r#"{"mcpServers": {}}"#);
    for server in [
        &[
            "db",
            "-e",
            "TOKEN=${MY_TOKEN}",
            "--",
            "db",
            "--api-key",
            "hunter2-a",
            "postgres://u:hunter2-b@db/x",
        ][..],
        &["-t", "sse", "web", "https://web.example.com/sse?token=hunter2-c"],
    ] {
        Printed::by(&launch.instead(&["add", "--no-check", "-c", "mcp.json"]).args(server)).await.success();
    }
    let file: Value = serde_json::from_str(&launch.read("mcp.json")).unwrap();
    let args = ["--api-key", "${UPSTREAM_DB_API_KEY}", "postgres://u:${UPSTREAM_DB_SECRET}@db/x"];
    assert_has(&file["mcpServers"]["db"], json!({"args": args, "env": {"TOKEN": "${MY_TOKEN}"}}));
    let url = "https://web.example.com/sse?token=${UPSTREAM_WEB_SECRET}";
    assert_has(&file["mcpServers"]["web"], json!({"type": "sse", "url": url}));
    assert_eq!(launch.read(".env").matches("hunter2").count(), 3);
}

#[tokio::test]
async fn a_mistake_is_named_without_its_value_and_changes_nothing() {
    let config = "upstreams:\n  - { name: db, command: db }\n";
    let launch = Launch::command(&["add", "--no-check"]).file("portico.yaml", config);
    for (arguments, code, words) in [
        (&["db", "-e", "TOKEN=hunter2", "--", "db"][..], 1, "already an upstream named `db`"),
        (&["two words", "--", "db"], 1, "A name must be"),
        (&["new", "--url", "hunter2"], 1, "url"),
        (&["new"], 2, "COMMAND"),
        (&["new", "-e", "hunter2", "--", "db"], 2, "NAME=VALUE"),
        (&["new", "--url", "https://example.com", "-H", "hunter2"], 2, "a name and a value"),
        (&["new", "--url", "https://example.com", "-e", "TOKEN=hunter2"], 2, "a URL takes --header"),
    ] {
        let printed = Printed::by(&launch.clone().args(arguments)).await;
        printed.assert_fails(code, words);
        assert_omits(printed, "hunter2");
    }
    assert_eq!(launch.read("portico.yaml"), config);
    assert!(!launch.path(".env").exists());
}

#[tokio::test]
async fn a_relative_path_keeps_its_meaning_in_a_config_elsewhere() {
    let up = Script::child("up").start().await;
    let script = format!("exec {} {}", Fixture::program().display(), up.address);
    let launch = Launch::command(&["add", "up", "-c", "new/portico.yaml", "--", "sh", "server.sh"]);
    assert_mentions(Printed::by(&launch.file("server.sh", script)).await.success(), "with 1 tool");
}

#[tokio::test]
async fn a_server_that_waits_for_a_sign_in_is_saved() {
    let rig = Rig::start().await;
    let url = format!("http://{}/mcp", rig.upstream.address);
    let printed = Printed::beside(&rig.portico, &["add", "notes", "--url", &url, "--oauth"]).await;
    assert_mentions(printed.success(), "portico login notes");
}

#[tokio::test]
async fn a_registered_clients_secret_goes_from_the_shell_to_the_env_file() {
    let launch = Launch::command(&["add", "notes", "--url", "https://notes.example.com/mcp", "--no-check"])
        .args(&["--client-id", "ours", "--client-secret"]);
    Printed::by(&launch).await.assert_fails(2, "MCP_CLIENT_SECRET");
    Printed::by(&launch.clone().env("MCP_CLIENT_SECRET", "hunter2-hunter2")).await.success();
    assert_mentions(launch.read("portico.yaml"), "client_secret: ${UPSTREAM_NOTES_SECRET}");
    assert_mentions(launch.read(".env"), "UPSTREAM_NOTES_SECRET='hunter2-hunter2'");
}

#[tokio::test]
async fn commands_at_the_same_time_lose_none_of_each_others_edits() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::of(&[]).await;
    let adding =
        ["a", "b", "c", "d"].map(|name| add(&gateway.launch, name, &up, &["-e", "TOKEN=hunter2-hunter2"]));
    join_all(adding).await.iter().for_each(|printed| _ = printed.success());
    assert_eq!(gateway.client(Profile::LEGACY).await.tools().await.len(), 4);
    assert_eq!(gateway.launch.read(".env").matches("hunter2-hunter2").count(), 4);
}

#[tokio::test]
async fn it_names_the_file_of_a_gateway_that_runs_with_another() {
    let up = Script::child("up").start().await;
    let launch = Launch::command(&["serve", "-c", "other.yaml"]).file("other.yaml", "upstreams: []");
    let _gateway = launch.start().await;
    let printed = add(&launch, "up", &up, &[]).await;
    assert_mentions(printed.success(), "Added up to [folder]/portico.yaml");
    assert_mentions(&printed.stderr, "([folder]/other.yaml)");
}

#[tokio::test]
async fn a_variable_in_the_commands_place_is_refused_without_being_shown() {
    let launch =
        Launch::command(&["add", "up", "--no-check", "-e", "A=1", "API_KEY=hunter2", "--", "server"]);
    let printed = Printed::by(&launch).await;
    printed.assert_fails(2, "an --env of its own");
    assert_omits(&printed.stderr, "hunter2");
    assert!(!launch.path("portico.yaml").exists());
}

#[tokio::test]
async fn with_two_callers_it_reports_the_outcome_of_its_own_trial() {
    let up = Script::child("up").start().await;
    let clients = [entry("ada", json!({})), entry("bob", json!({}))];
    let launch = Launch::new(json!({"clients": clients, "upstreams": []}));
    assert_mentions(add(&launch, "up", &up, &[]).await.success(), "with 1 tool");
    up.script.lock().preludes.insert("initialize", vec![Step::Crash]);
    add(&launch, "broken", &up, &[]).await.assert_fails(1, "exit status: 3");
}
