use portico_config::{CatalogMode, RemoteKind};

use crate::{Machine, child_env, command, headers, names, remote};

#[test]
fn servers_are_found_under_any_wrapper_or_none() {
    let servers = r#"{ "io.github.x/y": { "command": "x" }, /* why */ "b": { "url": "http://h" }, }"#;
    for wrapper in
        [r#"{"mcpServers": @, "theme": 1}"#, r#"{"servers": @}"#, r#"{"mcp": {"servers": @}}"#, "@"]
    {
        let machine = Machine::json(&wrapper.replace('@', servers));
        assert_eq!(names(&machine.load().config), ["io-github-x-y", "b"]);
        machine.warns_of(&[]);
    }
}

#[test]
fn a_command_keeps_its_spelling_and_the_working_directory_of_the_gateway() {
    let machine =
        Machine::json(r#"{"a": {"command": "sh", "args": [1.10, "$A"], "env": {"N": true, "O": null}}}"#);
    let a = &machine.load().config.upstreams[0];
    assert_eq!(command(a).args, ["1.10", "$A"]);
    assert_eq!(command(a).cwd, None);
    assert_eq!(child_env(a), ["N=true"]);
}

#[test]
fn type_decides_which_fields_count() {
    let http = Some(RemoteKind::Http);
    let sse = Some(RemoteKind::Sse);
    for (name, kind) in [("http", http), ("streamable-http", http), ("streamableHttp", http), ("sse", sse)] {
        let text =
            format!(r#"{{"a": {{"type": "{name}", "url": "http://h", "command": "x", "env": {{}}}}}}"#);
        assert_eq!(remote(&Machine::json(&text).load().config.upstreams[0]).kind, kind);
    }
}

#[test]
fn every_switch_turns_a_server_off() {
    for switch in [r#""active": false"#, r#""active": "false""#, r#""disabled": true"#, r#""enabled": false"#]
    {
        let machine =
            Machine::json(&format!(r#"{{"a": {{"url": "${{U}}", {switch}}}, "b": {{"command": "x"}}}}"#));
        assert_eq!(names(&machine.load().config), ["b"]);
        machine.warns_of(&[]);
    }
}

#[test]
fn a_bearer_token_wins_over_an_api_key_unless_it_is_empty() {
    let machine = Machine::json(r#"{"a": {"url": "https://h", "apiKey": "k", "bearerToken": "${T}"}}"#);
    assert_eq!(headers(&machine.load().config.upstreams[0]), ["x-api-key: k"]);
    machine.warns_of(&["variable T"]);
    assert_eq!(headers(&machine.var("T", "t").load().config.upstreams[0]), ["authorization: Bearer t"]);
}

#[test]
fn a_bad_entry_or_a_foreign_key_costs_only_a_warning() {
    let machine = Machine::json(
        r#"{"log_level": "debug", "mcpServers": {
            "a": 1,
            "b": {"type": "websocket", "url": "ws://h"},
            "c": {"command": "x", "args": "y"},
            "d": {"command": "x", "disabled": "maybe"},
            "e": {"command": "x", "autoApprove": [], "env": {"MCP_HTTP_RELAY_PORT": 1}}}}"#,
    );
    assert_eq!(names(&machine.load().config), ["e"]);
    machine.warns_of(&[
        "`log_level` is ignored",
        "upstream `a`: skipped",
        "mcp.json:3: `type` must be one of",
        "`args` must be a list",
        "`disabled` must be true or false",
        "ignores `autoApprove`",
    ]);
}

#[test]
fn a_route_directive_selects_discovery_mode() {
    let machine = Machine::json(
        r#"{"a": {"command": "x", "env": {"MCP_SERVER_ROUTE": "git/", "EXPOSE_AT_AGENT_STARTUP": "yes"}},
            "b": {"url": "http://h", "env": {"MCP_SERVER_ROUTE": "/b", "EXPOSE_AT_AGENT_STARTUP": "sure"}},
            "c": {"command": "x"},
            "d": {"command": "x", "env": {"MCP_SERVER_ROUTE": "/git"}}}"#,
    );
    let config = machine.load().config;
    assert_eq!(config.catalog_mode, CatalogMode::Discovery);
    let routes: Vec<_> =
        config.upstreams.iter().map(|upstream| (&*upstream.route, upstream.expose)).collect();
    assert_eq!(routes, [("/git", true), ("/b", false)]);
    assert_eq!(child_env(&config.upstreams[0]), ["EXPOSE_AT_AGENT_STARTUP=yes", "MCP_SERVER_ROUTE=git/"]);
    machine.warns_of(&["so it is off", "no MCP_SERVER_ROUTE", "already has this route"]);
}

#[test]
fn tool_config_adjusts_the_tools_of_the_longest_matching_server() {
    let machine = Machine::json(r#"{"a": {"command": "x"}, "a__b.c": {"command": "x"}}"#).file(
        "etc/tool_config.json",
        r#"{"tools": {
            "a__b.c__t": {"enabled": false, "exposedName": "not valid"},
            "a__t": {"exposedName": "u", "displayName": "T", "description": "old", "exposedDescription": "new"},
            "z__t": {}}}"#,
    );
    let config = machine.load().config;
    let a = &config.upstreams[0].tools;
    let other = &config.upstreams[1].tools;
    assert_eq!([&a.rename["t"], &a.title["t"], &a.describe["t"]], ["u", "T", "new"]);
    assert_eq!((a.shows("t"), other.shows("t"), other.rename.len()), (true, false, 0));
    machine.warns_of(&["keeps its name", "belongs to no server"]);
}

#[test]
fn a_broken_tool_config_stops_the_start() {
    Machine::json("{}")
        .file("etc/tool_config.json", "{\n\"tools\": {")
        .fails_with("tool_config.json:2: invalid");
}

#[test]
fn the_last_of_a_repeated_key_counts() {
    let machine = Machine::json(r#"{"a": {"command": "x"}, "a": {"command": "y"}}"#);
    assert_eq!(command(&machine.load().config.upstreams[0]).program.to_str(), Some("y"));
    machine.warns_of(&["`a` is repeated"]);
}

#[test]
fn extreme_nesting_is_an_error_or_ignored() {
    let nested = |depth| format!(r#"{{"a": {}1{}}}"#, r#"{"a":"#.repeat(depth), "}".repeat(depth));
    Machine::json(&nested(500)).warns_of(&["no upstream"]);
    Machine::json(&nested(100_000)).fails_with("nesting");
}

#[test]
fn a_file_as_an_editor_has_it_gives_what_its_author_meant() {
    let text = r#"{"editor.fontSize": 12, "servers": {
        "db": {"command": "sh", "env": {"PORT": 5432, "KEY": "${input:db-key}"},
               "args": ["-c", "exec db $PORT", "${workspaceFolder}", "${userHome}", "postgres://app:hunter2@db/main"]},
        "old": {"url": "https://h/sse", "headers": {"Authorization": "${TOKEN:-}"}}}}"#;
    let machine = Machine::new()
        .file("app/.vscode/mcp.json", text)
        .config("app/.vscode/mcp.json")
        .var("INPUT_DB_KEY", "k");
    machine.warns_of(&[]);
    let config = machine.load().config;
    let db = &config.upstreams[0];
    let old = &config.upstreams[1];
    let [app, home] = ["app", "home"].map(|name| machine.path(name).display().to_string());
    assert_eq!(command(db).args, ["-c", "exec db $PORT", &app, &home, "postgres://app:hunter2@db/main"]);
    assert_eq!(child_env(db), ["KEY=k", "PORT=5432"]);
    assert!(config.secrets.values.contains(&"hunter2".to_owned()));
    assert_eq!((remote(old).kind, headers(old).len()), (None, 0));
}
