use std::{fs, os::unix::fs::PermissionsExt};

use insta::assert_snapshot;
use serde_json::json;

use super::printed::{Printed, steady};
use crate::{
    fixture::{Fixture, Script},
    harness::{Launch, Profile, assert_mentions, assert_omits, column},
};

const ONE: &str = r#"{"mcpServers": {"a": {"command": "x", "env": {"TOKEN": "hunter2"}}}}"#;
const APPLICATIONS: &str =
    if cfg!(target_os = "macos") { "home/Library/Application Support" } else { "home/.config" };

fn import(arguments: &[&str]) -> Launch {
    let launch = Launch::command(&["import"]).args(arguments);
    let home = launch.path("").canonicalize().unwrap().join("home");
    launch.env("HOME", home)
}

fn read(launch: &Launch, name: &str) -> String {
    steady(launch, &fs::read_to_string(launch.path(name)).unwrap())
}

#[tokio::test]
async fn every_client_is_found_in_its_usual_place_and_read_in_its_own_dialect() {
    let cline = "Code/User/globalStorage/saoudrizwan.claude-dev/settings/cline_mcp_settings.json";
    let launch = import(&[])
        .file(
            &format!("{APPLICATIONS}/Claude/claude_desktop_config.json"),
            include_str!("clients/claude-desktop.json"),
        )
        .file(&format!("{APPLICATIONS}/{cline}"), include_str!("clients/cline.json"))
        .file(".vscode/mcp.json", include_str!("clients/vscode.json"))
        .file("home/.claude.json", include_str!("clients/claude-code.json"))
        .file("home/.cursor/mcp.json", include_str!("clients/cursor.json"))
        .file("home/.codeium/windsurf/mcp_config.json", include_str!("clients/windsurf.json"))
        .file("home/.gemini/settings.json", include_str!("clients/gemini.json"))
        .file("home/.codex/config.toml", include_str!("clients/codex.toml"));
    let printed = Printed::by(&launch).await;
    let (yaml, dotenv) = (read(&launch, "portico.yaml"), read(&launch, ".env"));
    assert_omits(format!("{printed}{yaml}"), "hunter");
    assert_snapshot!("report", printed.to_string().replace("Library/Application Support", ".config"));
    assert_snapshot!("files", format!("{yaml}\n{dotenv}"));
    assert_eq!(fs::metadata(launch.path(".env")).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(read(&launch, "home/.codex/config.toml"), include_str!("clients/codex.toml"));
    let loading = Launch::command(&["client-config", "-c", launch.path("portico.yaml").to_str().unwrap()]);
    Printed::by(&loading).await.success();
}

#[tokio::test]
async fn what_is_imported_serves_the_same_child_with_the_same_secret() {
    let (child, secret) = (Script::child("child").start().await, "it's \"pa$$\" ${x} # \\n\nend");
    let server = json!({"command": Fixture::program(), "args": [child.address], "env": {"API_KEY": secret}});
    let launch = import(&["--from", "claude-desktop", "copy.json"])
        .file("copy.json", json!({"my child": server}).to_string());
    Printed::by(&launch).await.success();
    let serving = Launch::command(&["serve", "-c", launch.path("portico.yaml").to_str().unwrap()]);
    let (_gateway, client) = serving.connect(Profile::LEGACY).await;
    assert_eq!(client.tools().await, ["my-child__run"]);
    assert_eq!(child.process(1).await.env["API_KEY"], secret);
}

#[tokio::test]
async fn nothing_is_written_if_either_file_is_in_the_way() {
    for (present, absent) in [("portico.yaml", ".env"), (".env", "portico.yaml")] {
        let launch = import(&["a.json"]).file("a.json", ONE).file(present, "mine");
        Printed::by(&launch).await.assert_fails(1, &format!("{present} already exists"));
        assert_eq!((&*read(&launch, present), launch.path(absent).exists()), ("mine", false));
        Printed::by(&launch.clone().args(&["-o", "new/gateway.yaml"])).await.success();
        assert_mentions(read(&launch, "new/.env"), "hunter2");
    }
}

#[tokio::test]
async fn an_existing_dotenv_is_left_alone_when_there_are_no_secrets() {
    let launch = import(&["a.json"]).file("a.json", r#"{"a": {"command": "x"}}"#).file(".env", "mine");
    Printed::by(&launch).await.success();
    assert_eq!(read(&launch, ".env"), "mine");
}

#[tokio::test]
async fn a_dry_run_reports_and_writes_nothing() {
    let launch = import(&["a.json", "--dry-run", "--json"]).file("a.json", ONE);
    assert_snapshot!("dry_run", Printed::by(&launch).await);
    assert!(!launch.path("portico.yaml").exists() && !launch.path(".env").exists());
    let in_the_way = Printed::by(&launch.file(".env", "mine")).await;
    assert_eq!(in_the_way.json()["written"], false);
    assert_mentions(in_the_way.stderr, ".env already exists");
}

#[tokio::test]
async fn a_broken_file_stops_the_import_only_if_it_was_named_and_is_never_quoted() {
    let launch = import(&["--json"]).file(".codex/config.toml", "\ntoken = hunter2").file(".mcp.json", ONE);
    let named = Printed::by(&launch.clone().args(&[".codex/config.toml"])).await;
    named.assert_fails(1, "config.toml:2: invalid TOML");
    let found = Printed::by(&launch).await;
    assert_eq!(column(&found.json()["upstreams"], "name"), ["a"]);
    assert_mentions(&found.stderr, "config.toml:2: invalid TOML");
    assert_omits(format!("{named}{found}"), "hunter2");
}

#[tokio::test]
async fn finding_nothing_fails_and_says_where_it_looked() {
    Printed::by(&import(&[])).await.assert_fails(1, ".gemini/settings.json");
    Printed::by(&import(&["--from", "gemini"])).await.assert_fails(2, "FILE");
}
