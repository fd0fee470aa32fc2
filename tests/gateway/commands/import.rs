use std::{fs, os::unix::fs::PermissionsExt};

use insta::assert_snapshot;
use serde_json::{Value, json};

use super::printed::{Printed, with_stable_paths};
use crate::{
    fixture::{Fixture, Script},
    harness::{Launch, Profile, assert_mentions, assert_omits, column},
};

const ONE: &str = r#"{"mcpServers": {"a": {"command": "x", "env": {"TOKEN": "hunter2"}}}}"#;
const APPLICATIONS: &str =
    if cfg!(target_os = "macos") { "home/Library/Application Support" } else { "home/.config" };

fn import(arguments: &[&str]) -> Launch {
    let launch = Launch::command(&["import"]).args(arguments);
    let home = launch.path("home");
    launch.env("HOME", home)
}

fn read(launch: &Launch, name: &str) -> String {
    with_stable_paths(launch, &launch.read(name))
}

/// The upstreams that an import wrote, and its warnings.
async fn imported(launch: &Launch) -> (Value, String) {
    let printed = Printed::by(launch).await;
    printed.success();
    let yaml = read(launch, "portico.yaml").replace("[folder]", "/folder");
    let mut config: Value = serde_saphyr::from_str(&yaml).unwrap();
    (config["upstreams"].take(), printed.stderr)
}

fn servers(servers: Value) -> String {
    Value::from_iter([("mcpServers", servers)]).to_string()
}

fn folder(launch: &Launch) -> String {
    launch.folder().to_str().unwrap().to_owned()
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
    let yaml = read(&launch, "portico.yaml");
    let dotenv = read(&launch, ".env");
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
    let child = Script::child("child").start().await;
    let secret = "it's \"pa$$\" ${x} # \\n\nend";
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

#[tokio::test]
async fn a_secret_is_cut_out_of_json_a_connection_string_and_the_path_of_a_url() {
    let hex = "0123456789abcdef0123456789abcdef";
    for (value, secret) in [
        (r#"{"Authorization": "Bearer <>"}"#, hex),
        (r#"{"apiKey": "<>"}"#, hex),
        (r#"{"apiKey": "<>", "home": "${HOME}"}"#, hex),
        (r#"{"password": "<>"}"#, r#"pa\"ss"#),
        ("root:<>@tcp(host)/db", "password"),
        ("mysql://u:<>@h/db", "pa/ss"),
        ("https://example.com/<>/mcp", hex),
        ("https://example.com/mcp/<>?v=1", "01234567-89ab-cdef-0123-456789abcdef"),
    ] {
        let written = value.replace("<>", secret);
        let file = servers(json!({"a": {"command": "x", "env": {"V": written}}}));
        let launch = import(&["a.json"]).file("a.json", file);
        let (upstreams, _) = imported(&launch).await;
        assert_eq!(upstreams[0]["env"]["V"], value.replace("<>", "${UPSTREAM_A_V}"));
        assert_mentions(read(&launch, ".env"), secret);
    }
    let digest = format!("image@sha256:{hex}");
    let file = servers(json!({
        "a": {"url": format!("https://example.com/{hex}/mcp")},
        "b": {"command": "x", "env": {"V": digest}},
    }));
    let (upstreams, _) = imported(&import(&["a.json"]).file("a.json", file)).await;
    assert_eq!(upstreams[0]["url"], "https://example.com/${UPSTREAM_A_SECRET}/mcp");
    assert_eq!(upstreams[1]["env"]["V"], digest, "a digest is no secret");
}

#[tokio::test]
async fn one_command_in_two_projects_is_two_servers() {
    let entry = json!({"a": {"command": "python3", "args": ["server.py"]}});
    for files in [
        &[".mcp.json", "p2/.mcp.json"][..],
        &["user.json", ".mcp.json", "p2/.mcp.json", "p2/../.mcp.json"],
        &["home/.claude.json", "p2/.mcp.json"],
    ] {
        let launch = ["user.json", ".mcp.json", "p2/.mcp.json"]
            .into_iter()
            .fold(import(files), |launch, name| launch.file(name, servers(entry.clone())));
        let private = json!({"projects": {folder(&launch): {"mcpServers": entry}}});
        let (upstreams, _) = imported(&launch.file("home/.claude.json", private.to_string())).await;
        let expected = json!([
            {"name": "a", "command": "python3", "args": ["server.py"]},
            {"name": "a-2", "command": "python3", "args": ["server.py"], "cwd": "/folder/p2"},
        ]);
        assert_eq!(upstreams, expected, "{files:?}");
    }
}

#[tokio::test]
async fn the_lists_of_claude_code_switch_servers_off() {
    let each = |names: &[&str]| names.iter().map(|name| (*name, json!({"command": name}))).collect::<Value>();
    for (files, expected) in [(&[][..], &["d", "f"][..]), (&[".mcp.json"], &["d"])] {
        let launch = import(files);
        let user = json!({"mcpServers": each(&["e", "f"]), "projects": {
            folder(&launch): {"disabledMcpServers": ["a", "e"], "disabledMcpjsonServers": ["b", "f"]},
            "/elsewhere": {"disabledMcpServers": ["d", "f"]},
        }});
        let launch = launch
            .file("home/.claude.json", user.to_string())
            .file(".claude/settings.local.json", r#"{"disabledMcpjsonServers": ["c"]}"#)
            .file(".mcp.json", servers(each(&["a", "b", "c", "d"])));
        let (mut upstreams, _) = imported(&launch).await;
        upstreams.as_array_mut().unwrap().retain(|upstream| upstream["enabled"] != false);
        assert_eq!(column(&upstreams, "name"), expected);
    }
}

#[tokio::test]
async fn an_entry_that_is_on_replaces_a_duplicate_that_is_off_with_a_warning() {
    for files in [[".mcp.json", "user.json"], ["user.json", ".mcp.json"]] {
        let launch = import(&files)
            .file(
                ".mcp.json",
                servers(json!({"old": {"command": "x", "disabled": true, "includeTools": ["a"]}})),
            )
            .file("user.json", servers(json!({"new": {"command": "x"}})));
        let (upstreams, warnings) = imported(&launch).await;
        assert_eq!(upstreams, json!([{"name": "new", "command": "x"}]));
        assert_mentions(warnings, "`old` is switched off, but the same server is on at [folder]/user.json");
    }
}

#[tokio::test]
async fn a_bridge_to_the_gateway_is_skipped() {
    let file = servers(json!({
        "bridge": {"command": "npx", "args": ["mcp-remote", "http://127.0.0.1:3500/mcp"]},
        "flag": {"command": "x", "args": ["--url=http://localhost:3500/mcp"]},
        "other": {"command": "npx", "args": ["mcp-remote", "http://127.0.0.1:3501/mcp"]},
    }));
    let (upstreams, warnings) = imported(&import(&["a.json"]).file("a.json", file)).await;
    assert_eq!(column(&upstreams, "name"), ["other"]);
    assert_mentions(warnings, "`bridge` is Portico itself");
}

#[tokio::test]
async fn an_output_that_would_not_load_is_refused() {
    for (output, advice) in [
        ("gw.json", "use --output gw.yaml"),
        ("gw.jsonc", "use --output gw.yaml"),
        ("new/", "such as new/portico.yaml"),
        ("old", "such as old/portico.yaml"),
        (".env", "another name"),
    ] {
        let launch = import(&["old/a.json", "-o", output]).file("old/a.json", ONE);
        Printed::by(&launch).await.assert_fails(1, advice);
        assert!(!launch.path(output).is_file() && !launch.path(".env").exists());
    }
}
