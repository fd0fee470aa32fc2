//! The files of each client, served as they are and after an import.

use serde_json::{Value, json};

use super::{project, served_and_imported, server, servers};
use crate::{
    fixture::{Fixture, Script},
    harness::{Launch, Profile, assert_mentions, binary, merged},
};

async fn assert_lists(launch: &Launch, file: &str, expected: &[&str]) {
    for launch in served_and_imported(launch, file).await {
        let (_gateway, client) = launch.connect(Profile::LEGACY).await;
        assert_eq!(client.tools().await, expected, "{}", launch.read(file));
    }
}

async fn child() -> Fixture {
    Script::child("up").tools(&["read", "wipe"]).start().await
}

#[tokio::test]
async fn every_list_of_tools_in_an_entry_holds() {
    let up = child().await;
    let restrictions = [
        json!({"disabledTools": ["wipe"]}),
        json!({"type": "local", "tools": ["read"]}),
        json!({"tools": "read"}),
        json!({"includeTools": ["read"]}),
        json!({"excludeTools": [], "disabled_tools": ["wipe"]}),
        json!({"enabled_tools": ["read", "wipe"], "allowedTools": ["read"]}),
        json!({"tools": {"deny": ["wi*"]}}),
        json!({"tools": {"wipe": {"enabled": false}}}),
    ];
    let numbered =
        restrictions.iter().enumerate().map(|(at, keys)| (format!("s{at}"), server(&up, keys.clone())));
    let file = merged(
        numbered.collect(),
        json!({"all": server(&up, json!({"tools": ["*"]})), "none": server(&up, json!({"tools": []}))}),
    );
    let launch = project().file("mcp.json", servers(file));
    let mut expected: Vec<_> = (0..restrictions.len()).map(|at| format!("s{at}__read")).collect();
    expected.extend(["all__read".into(), "all__wipe".into()]);
    for launch in served_and_imported(&launch, "mcp.json").await {
        let (_gateway, client) = launch.connect(Profile::LEGACY).await;
        assert_eq!(client.tools().await, expected);
        assert_eq!(client.run("s0__wipe", &[]).await.error().await["code"], -32602);
    }
    assert!(up.got("tools/call").is_empty());
}

#[tokio::test]
async fn every_list_outside_the_entries_holds() {
    let up = child().await;
    let both = json!({"a": server(&up, json!({})), "b": server(&up, json!({}))});
    let only_a = ["a__read", "a__wipe"];
    let no_wipe = ["a__read", "b__read"];
    for (file, beside, lists, expected) in [
        (".gemini/settings.json", None, json!({"mcp": {"allowed": ["a"]}}), only_a),
        (".gemini/settings.json", None, json!({"mcp": {"excluded": ["b"]}}), only_a),
        (".gemini/settings.json", None, json!({"tools": {"exclude": ["mcp_a_wipe", "b__wipe"]}}), no_wipe),
        (
            ".gemini/settings.json",
            Some("home/.gemini/mcp-server-enablement.json"),
            json!({"b": {"enabled": false}}),
            only_a,
        ),
        ("mcp.json", None, json!({"disabledMcpServers": ["b"]}), only_a),
        ("mcp.json", None, json!({"disabledServers": ["b"]}), only_a),
        (
            "mcp.json",
            None,
            json!({"disallowedTools": ["mcp__a__wipe"], "tools": {"b__wipe": {"enabled": false}}}),
            no_wipe,
        ),
        (".mcp.json", Some(".claude/settings.local.json"), json!({"disabledMcpjsonServers": ["b"]}), only_a),
        (
            ".mcp.json",
            Some(".claude/settings.json"),
            json!({"allowedMcpServers": [{"serverName": "a"}]}),
            only_a,
        ),
        (
            ".mcp.json",
            Some("home/.claude/settings.json"),
            json!({"permissions": {"deny": ["Bash(rm *)", "mcp__a__wipe", "mcp__b__w*"]}}),
            no_wipe,
        ),
    ] {
        let launch = match beside {
            Some(beside) => project().file(file, servers(both.clone())).file(beside, lists.to_string()),
            None => project().file(file, merged(lists, json!({"mcpServers": both})).to_string()),
        };
        assert_lists(&launch, file, &expected).await;
    }
}

#[tokio::test]
async fn a_restriction_that_cannot_be_kept_stops_what_it_restricts() {
    let up = child().await;
    let file = servers(json!({
        "sandboxed": server(&up, json!({"sandboxEnabled": true})),
        "nested": server(&up, json!({"options": {"toolFilter": {"mode": "block", "list": ["wipe"]}}})),
        "malformed": server(&up, json!({"disabledTools": {"wipe": true}})),
        "misspelt": server(&up, json!({"disbledTools": ["wipe"]})),
        "prompts": server(&up, json!({"disabled_prompts": ["greet"]})),
        "inactive": server(&up, json!({"isActive": false})),
        "fine": server(&up, json!({"alwaysAllow": ["read"], "sandboxEnabled": false, "icon": "x"})),
    }));
    assert_lists(&project().file("mcp.json", file), "mcp.json", &["fine__read", "fine__wipe"]).await;

    for (file, contents, cause) in [
        ("mcp.json", json!({"auth_token": "a-token"}), "more open than the file says"),
        (
            "mcp.json",
            json!({"mcpProxy": {"options": {"authTokens": ["a-token"]}}}),
            "`mcpProxy.options.authTokens`",
        ),
        ("mcp.json", json!({"rate_limit": {"per_minute": 1}}), "`rate_limit` is not read"),
        ("mcp.json", json!({"mcp": {"excluded": "up"}}), "`excluded` must be a list"),
        ("tool_config.json", json!({"up__wipe": {"enabled": false}}), "would hide nothing"),
        ("tool_config.json", json!({"tools": {"up.wipe": {"enabled": false}}}), "would hide nothing"),
    ] {
        let entries = json!({"mcpServers": {"up": server(&up, json!({}))}});
        let contents = if file == "mcp.json" { merged(contents, entries.clone()) } else { contents };
        let launch = project().file("mcp.json", entries.to_string()).file(file, contents.to_string());
        for command in [&["doctor", "-c", "mcp.json"][..], &["import", "mcp.json"]] {
            assert_mentions(launch.clone().args(command).failure().await, cause);
        }
    }
}

#[tokio::test]
async fn every_spelling_of_a_remote_server_is_served() {
    let remote = Script::remote("remote").start().await;
    let url = &remote.upstream()["url"];
    let file = json!({"a": {"httpUrl": url}, "b": {"serverUrl": url}, "c": {"url": url, "trust": true}});
    assert_lists(&project().file("mcp.json", file.to_string()), "mcp.json", &["a__run", "b__run", "c__run"])
        .await;
}

#[tokio::test]
async fn the_toml_of_codex_is_served() {
    let up = child().await;
    let remote = Script::remote("remote").start().await;
    let toml = format!(
        "model = 'any'\n[mcp_servers.up]\ncommand = {}\nargs = ['{}']\ndisabled_tools = ['wipe']\n\
         env = {{ TEXT = '${{HOME}}' }}\n[mcp_servers.remote]\nurl = {}\nbearer_token_env_var = 'KEY'\n",
        json!(Fixture::program()),
        up.address,
        remote.upstream()["url"],
    );
    let launch = project().file("config.toml", toml).env("KEY", "the-remote-key");
    assert_lists(&launch, "config.toml", &["up__read", "remote__run"]).await;
    assert!(up.processes.all().iter().all(|process| process.env["TEXT"] == "${HOME}"));
    assert!(
        remote.got("tools/list").iter().all(|got| got.headers["authorization"] == "Bearer the-remote-key")
    );
}

#[tokio::test]
async fn an_env_file_reaches_the_child_as_it_is_written() {
    let up = child().await;
    let file = json!({"servers": {"up": server(&up, json!({"envFile": "${workspaceFolder}/up.env"}))}});
    let launch = project().file(".vscode/mcp.json", file.to_string()).file("up.env", "WORD='$HOME'");
    assert_lists(&launch, ".vscode/mcp.json", &["up__read", "up__wipe"]).await;
    let words: Vec<Value> = up.processes.all().iter().map(|process| process.env["WORD"].clone()).collect();
    assert_eq!(words, ["$HOME", "$HOME"]);
}

#[tokio::test]
async fn a_server_is_installed_where_it_starts() {
    let up = child().await;
    let install = format!("mkdir up && echo 'exec {} {}' > up/run", Fixture::program().display(), up.address);
    let file = "config/mcp_server.json";
    for directory in [json!({}), json!({"installDirectory": "tools/up"})] {
        let entry = merged(
            directory,
            json!({"command": "sh", "args": ["tools/up/run"], "installCommands": [install]}),
        );
        let launch = project().file(file, servers(json!({"up": entry})));
        launch.clone().args(&["install", "up"]).success().await;
        assert!(launch.path("tools/up/run").is_file() && !launch.path("config/tools").exists());
        assert_lists(&launch, file, &["up__read", "up__wipe"]).await;
    }
}

#[tokio::test]
async fn doctor_fails_when_no_upstream_is_left() {
    let launch = project().file("mcp.json", servers(json!({"a": {"type": "ws", "url": "ws://127.0.0.1:1"}})));
    assert_mentions(launch.args(&["doctor", "-c", "mcp.json"]).failure().await, "FAIL there is no upstream");
}

#[tokio::test]
async fn doctor_fails_for_an_entry_that_cannot_be_used_and_not_for_one_that_is_off() {
    let up = child().await;
    let doctor = |keys| {
        let file = servers(json!({"good": server(&up, json!({})), "bad": server(&up, keys)}));
        project().file("mcp.json", file).args(&["doctor", "-c", "mcp.json"])
    };
    assert_mentions(doctor(json!({"readOnly": true})).failure().await, "FAIL upstream `bad`: skipped");
    doctor(json!({"readOnly": true, "disabled": true})).success().await;
}

#[tokio::test]
async fn the_gateways_own_entry_in_a_served_file_is_skipped() {
    let up = child().await;
    // The unknown flag ends the second gateway at once, should it ever be started.
    let own = json!({"command": binary(), "args": ["serve", "--stdio", "--config", "mcp.json", "--unknown"]});
    let launch = project().file("mcp.json", servers(json!({"gateway": own, "up": server(&up, json!({}))})));
    assert_mentions(launch.args(&["doctor", "-c", "mcp.json"]).success().await, "cannot be its own upstream");
}

#[tokio::test]
async fn a_slip_in_pasting_is_named_in_every_form() {
    for (file, text, cause) in [
        ("a.json", "```json\n{}\n```", "line 1 is a Markdown fence"),
        ("a.yaml", "```yaml\nupstreams: []\n```", "line 1 is a Markdown fence"),
        ("a.toml", "\nmodel =\u{a0}'x'", "line 2 holds a no-break space"),
    ] {
        assert_mentions(project().file(file, text).args(&["doctor", "-c", file]).failure().await, cause);
    }
}
