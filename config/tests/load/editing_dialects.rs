//! Editing the files of each client, and pasting from them.

use portico_config::edit::{Edit, FormKind};

use crate::{Machine, editing::child, names};

fn switch_on(tool: &str) -> Edit {
    let offered = ["read", "write", "wipe"].map(String::from).into();
    Edit::SwitchTool { upstream: "a".into(), tool: tool.into(), on: true, offered }
}

fn shown(machine: &Machine, upstream: usize) -> [bool; 3] {
    ["read", "write", "wipe"].map(|tool| machine.load().config.upstreams[upstream].tools.shows(tool))
}

#[test]
fn an_address_is_changed_under_the_key_that_it_has() {
    for key in ["httpUrl", "serverUrl", "url"] {
        for text in [
            format!(r#"{{"mcp_servers": {{"a": {{"{key}": "http://127.0.0.1:1/old"}}}}}}"#),
            format!(r#"{{"a": {{"{key}": "http://127.0.0.1:1/old"}}}}"#),
        ] {
            let machine = Machine::json(&text);
            let moved = machine.change("a", |form| form.url = form.url.replace("old", "new"));
            assert_eq!(machine.save(&moved), text.replace("old", "new"));
            let local =
                machine.change("a", |form| (form.kind, form.command) = (FormKind::Stdio, "run".into()));
            assert!(!machine.save(&local).contains(key));
        }
    }
}

#[test]
fn the_servers_of_claude_codes_project_are_edited_where_they_are() {
    let machine = Machine::json("{}");
    let project = serde_json::Value::from(machine.sources.process.working_dir.to_str().unwrap());
    let text = format!(r#"{{"projects": {{{project}: {{"mcpServers": {{"a": {{"command": "old"}}}}}}}}}}"#);
    std::fs::write(machine.files().path(), &text).unwrap();
    assert_eq!(
        machine.save(&machine.change("a", |form| form.command = "new".into())),
        text.replace("\"old", "\"new")
    );
    machine.save(&Edit::Add(child("b")));
    assert_eq!(names(&machine.load().config), ["a", "b"]);
}

#[test]
fn a_tool_that_an_entrys_own_list_hides_is_switched_on_there() {
    for (lists, expected) in [
        (r#""disabledTools": ["write", "wipe"]"#, r#""disabledTools": ["wipe"]"#),
        (r#""tools": ["read"]"#, r#""tools": ["read", "write"]"#),
    ] {
        let file = |lists| format!(r#"{{"a": {{"command": "x", {lists}}}}}"#);
        let machine = Machine::json(&file(lists));
        let tree = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
        assert_eq!(tree(&machine.save(&switch_on("write"))), tree(&file(expected)));
        assert_eq!(shown(&machine, 0), [true, true, false]);
    }
    let machine = Machine::json(r#"{"a": {"command": "x"}}"#)
        .file("etc/tool_config.json", r#"{"tools": {"a__write": {"disabled": true}}}"#);
    machine.save(&switch_on("write"));
    assert_eq!(shown(&machine, 0), [true; 3]);
}

#[test]
fn a_rule_that_no_edit_reaches_is_neither_escaped_nor_said_to_be_changed() {
    let machine = Machine::json(
        r#"{"permissions": {"deny": ["mcp__a__wipe"]},
            "mcpServers": {"a": {"command": "x", "tools": {"rename": {"read": "get"}}}}}"#,
    );
    machine.refuses(&switch_on("wipe"), "Change it there");
    machine.refuses(&machine.change("a", |form| form.name = "z".into()), "would show tools");
    let cleared = Edit::PresentTool {
        upstream: "a".into(),
        tool: "read".into(),
        name: String::new(),
        description: String::new(),
    };
    machine.refuses(&cleared, "Change it there");
}

#[test]
fn a_paste_keeps_every_restriction_or_is_refused() {
    for (snippet, expected) in [
        (r#""b": {"command": "x", "disabledTools": ["wipe"]}"#, [true, true, false]),
        (r#""b": {"type": "local", "command": "x", "tools": ["read"]}"#, [true, false, false]),
        (r#""b": {"httpUrl": "http://127.0.0.1:1", "includeTools": []}"#, [false; 3]),
        (r#""mcpServers": {"b": {"command": "x"}}, "excludeTools": ["write"]"#, [true, false, true]),
    ] {
        for machine in
            [Machine::yaml("upstreams: [{name: a, command: x}]"), Machine::json(r#"{"a": {"command": "x"}}"#)]
        {
            machine.refuses(
                &Edit::Paste(r#""b": {"command": "x", "readOnly": true}"#.into()),
                "seems to restrict",
            );
            machine.save(&Edit::Paste(snippet.into()));
            assert_eq!(shown(&machine, 1), expected, "{snippet}");
        }
    }
}

#[test]
fn a_pasted_entrys_name_is_kept_in_either_kind_of_file() {
    for machine in [Machine::yaml(""), Machine::json("{}")] {
        machine.save(&Edit::Paste(r#""b": {"command": "x", "name": "Bee", "description": "Hums"}"#.into()));
        assert_eq!(machine.files().upstreams()[0].caption(), "Bee: Hums");
    }
}

#[test]
fn pasted_toml_is_named_as_such() {
    Machine::yaml("")
        .refuses(&Edit::Paste("[mcp_servers.a]\ncommand = 'x'".into()), "only JSON can be pasted");
}
