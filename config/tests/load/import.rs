use portico_config::{Config, import::Importer};
use serde_json::json;

use crate::{Machine, child_env, command, headers, names, remote};

pub struct Outcome {
    pub config: Config,
    yaml: String,
    warnings: String,
}

/// Imports these files into another folder, and loads what comes of it.
fn import(machine: Machine, files: &[&str]) -> Outcome {
    let destination = machine.path("out");
    let mut importer = Importer::new(&machine.sources.process, &destination);
    files.iter().for_each(|file| importer.read(file.as_ref(), None).unwrap());
    let warnings = importer.warnings.iter().map(|warning| format!("{warning}\n")).collect();
    let import = importer.finish();
    let machine =
        machine.file("out/portico.yaml", &import.yaml).file("out/.env", import.dotenv).config("out");
    machine.warns_of(&[]);
    Outcome { config: machine.load().config, yaml: import.yaml, warnings }
}

pub fn one(file: &str, server: serde_json::Value) -> Outcome {
    import(
        Machine::new().var("SET", "set").file(file, json!({"mcpServers": {"a": server}}).to_string()),
        &[file],
    )
}

#[test]
fn any_text_comes_back_as_it_was_whether_or_not_it_is_a_secret() {
    let awkward = "|-|- a|--|---|null|~|007|1.10|a: b|a:|a #b| a |*a|&a|!a|[a]|{a}|@a|%a|'|\"|\\|C:\\new|$a|$$|${A}\
                   |it's ${A} \\$|a\nb|a\r\nb|a\n|\t|é天|e\u{301}|\u{a0}|\u{85}|\u{2028}|\u{feff}|\x1b[2J|\x7f|? a|<<|=";
    for text in awkward.split('|') {
        let secret = format!("x{text}hunter");
        let server = json!({"command": "x", "args": [text, "--token", secret], "env": {"PLAIN": text, "TOKEN": secret}});
        let Outcome { config, yaml, .. } = one("claude_desktop_config.json", server);
        assert_eq!(command(&config.upstreams[0]).args, [text, "--token", &secret], "{yaml}");
        assert_eq!(child_env(&config.upstreams[0]), [format!("PLAIN={text}"), format!("TOKEN={secret}")]);
        assert!(!yaml.contains("hunter"), "{yaml}");
    }
}

#[test]
fn secrets_leave_every_kind_of_argument() {
    let args = [
        "postgres://hunter:hunter@db/hunter",
        "mysql://app:hunter%40x@db",
        "--api-key=hunter",
        "API_TOKEN=hunter",
        "Authorization: Bearer hunter",
        "Server=db;Password=hunter;Token=hunter2",
        "serve --token hunter && echo $HOME",
        r#"{"apiKey": "hunter", "region": "eu"}"#,
        r#"{"Authorization":"Bearer hunter"}"#,
        "https://example.com/s/hunterA1b2C3d4E5f6G7h8/mcp",
    ];
    let Outcome { config, yaml, .. } = one("mcp.json", json!({"command": "x", "args": args}));
    assert_eq!(command(&config.upstreams[0]).args, args);
    assert!(!yaml.contains("hunter"), "{yaml}");
}

#[test]
fn secrets_leave_urls_headers_and_defaults_while_references_stay() {
    let server = json!({
        "url": "https://u:hunter@${SET}/mcp?token=hunter2",
        "headers": {"X-Api-Key": "${UNSET:-hunter3}", "X-Token": "Bearer ${env:SET}"},
    });
    let Outcome { config, yaml, .. } = one("mcp.json", server);
    assert_eq!(remote(&config.upstreams[0]).url.as_str(), "https://set/mcp?token=hunter2");
    assert_eq!(
        headers(&config.upstreams[0]),
        ["x-api-key: hunter3", "x-token: Bearer set", "authorization: Basic dTpodW50ZXI="]
    );
    assert!(!yaml.contains("hunter") && yaml.contains("Bearer ${SET}"), "{yaml}");
}

#[test]
fn a_bare_variable_expands_for_gemini_alone() {
    let server = json!({"command": "x", "args": ["$SET/${SET}", "pa$$WORD$x"]});
    for (file, first) in [
        (".gemini/settings.json", "set/set"),
        ("mcp.json", "$SET/set"),
        ("claude_desktop_config.json", "$SET/set"),
    ] {
        assert_eq!(command(&one(file, server.clone()).config.upstreams[0]).args, [first, "pa$$WORD$x"]);
    }
}

#[test]
fn toml_saved_on_windows_is_read() {
    let machine = Machine::new().file("CONFIG.TOML", "\u{feff}[mcp_servers.a]\r\ncommand = 'x'\r\n");
    assert_eq!(names(&import(machine, &["CONFIG.TOML"]).config), ["a"]);
}

#[test]
fn an_empty_allow_list_still_allows_nothing_and_approvals_hide_nothing() {
    let shows = |server| one("copy.json", server).config.upstreams[0].tools.shows("t");
    assert!(!shows(json!({"command": "x", "includeTools": []})));
    assert!(shows(json!({"command": "x", "autoApprove": ["other"]})));
}

#[test]
fn a_server_of_a_project_keeps_its_folder_and_its_env_file() {
    let server = r#"{"servers": {"a": {"command": "bin/x", "args": ["${workspaceFolder}"], "envFile": "${workspaceFolder}/.env"}}}"#;
    let machine = Machine::new().file("app/.vscode/mcp.json", server).file("app/.env", "TOKEN=hunter");
    let app = machine.path("app");
    let Outcome { config, yaml, .. } = import(machine, &["app/.vscode/mcp.json"]);
    let a = command(&config.upstreams[0]);
    assert_eq!((&a.program, a.cwd.as_ref(), &*a.args[0]), (&app.join("bin/x"), Some(&app), app.as_os_str()));
    assert_eq!(child_env(&config.upstreams[0]), ["TOKEN=hunter"]);
    assert!(!yaml.contains("hunter"));
}

#[test]
fn a_reference_that_only_the_client_can_fill_in_earns_a_warning() {
    let server = json!({"command": "x", "env": {"API_KEY": "${file:/run/key}"}, "disabled": true});
    let file = json!({"a": server, "b": {"command": "y"}}).to_string();
    let Outcome { warnings, .. } = import(Machine::new().file("a.json", file), &["a.json"]);
    assert!(warnings.contains("`API_KEY` has a `${file:...}`"), "{warnings}");
}

#[test]
fn the_private_servers_of_claude_code_are_those_of_the_working_directory() {
    let machine = Machine::new();
    let file =
        json!({"projects": {machine.root.path().to_str().unwrap(): {"mcpServers": {"a": {"command": "x"}}}}});
    assert_eq!(
        names(&import(machine.file("home/.claude.json", file.to_string()), &["~/.claude.json"]).config),
        ["a"]
    );
}

#[test]
fn duplicates_merge_while_servers_with_other_secrets_stay_apart() {
    let server = |token, deny| json!({"command": "x", "env": {"TOKEN": token}, "disabledTools": [deny]});
    let machine = Machine::new()
        .var("UPSTREAM_A_TOKEN", "of the shell")
        .file("1.json", json!({"a": server("one", "t")}).to_string())
        .file("2.json", json!({"same": server("one", "u"), "a": server("two", "t")}).to_string());
    let Outcome { config, warnings, .. } = import(machine, &["1.json", "2.json"]);
    assert_eq!(names(&config), ["a", "a-2"]);
    assert_eq!(
        [child_env(&config.upstreams[0]), child_env(&config.upstreams[1])],
        [["TOKEN=one"], ["TOKEN=two"]]
    );
    assert!(warnings.contains("a tool that either hides is hidden"), "{warnings}");
}

#[test]
fn the_gateway_itself_and_entries_that_would_not_load_are_skipped() {
    let servers = json!({
        "portico": {"url": "https://gw.example.com/mcp"},
        "local": {"url": "http://localhost:3500/mcp"},
        "windows": {"command": r"C:\bin\portico.exe"},
        "ftp": {"url": "ftp://h"},
        "spaced": {"command": "x", "args": "a b"},
        "good": {"command": "x"},
    });
    let Outcome { config, warnings, .. } =
        import(Machine::new().file("a.json", servers.to_string()), &["a.json"]);
    assert_eq!((names(&config), warnings.matches("is skipped").count()), (vec!["good"], 5));
}

#[test]
fn oauth_is_carried_over_without_its_secret_or_else_earns_a_warning() {
    let with = |oauth| one("mcp.json", json!({"url": "https://example.com/mcp", "oauth": oauth}));
    let Outcome { config, yaml, warnings } = with(
        json!({"clientId": "${SET}", "clientSecret": "hunter", "scopes": ["read"], "tokenParamName": "t"}),
    );
    let oauth = remote(&config.upstreams[0]).oauth.as_ref().unwrap();
    assert_eq!((oauth.client_id.as_deref(), oauth.client_secret.as_deref()), (Some("set"), Some("hunter")));
    assert!(!yaml.contains("hunter") && yaml.contains("- read"), "{yaml}");
    assert!(warnings.contains("`tokenParamName`") && !warnings.contains("is not imported"), "{warnings}");

    assert!(remote(&with(json!({"enabled": true})).config.upstreams[0]).oauth.is_some());
    let Outcome { config, warnings, .. } = with(json!({"enabled": false}));
    assert!(
        remote(&config.upstreams[0]).oauth.is_none() && warnings.contains("is not imported"),
        "{warnings}"
    );
}
