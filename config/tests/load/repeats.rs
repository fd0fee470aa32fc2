//! Keys that a JSON file repeats. In each case the first copy is on line 1 and the second on line 2.

use portico_config::{edit::Edit, import::Importer};

use crate::Machine;

fn in_entry(first: &str, second: &str) -> String {
    format!("{{\"mcpServers\": {{\"a\": {{\"command\": \"x\", {first},\n{second}}}}}}}")
}

fn at_top(first: &str, second: &str) -> String {
    format!("{{{first},\n{second}, \"servers\": {{\"z\": {{\"command\": \"x\"}}}}}}")
}

#[track_caller]
fn assert_names_both_lines(error: &str, file: &str) {
    let parts = [&format!("{file}:2: `"), "is repeated", &format!("{file}:1 could widen access")];
    assert!(parts.iter().all(|part| error.contains(part)), "{error}");
}

#[test]
fn a_repeat_that_could_widen_access_is_refused_when_served_imported_or_pasted() {
    let in_entries = [
        (r#""disabledTools": ["echo"]"#, r#""disabledTools": ["other"]"#),
        (r#""disabledTools": ["echo"]"#, r#""disabledTools": null"#),
        (r#""includeTools": []"#, r#""includeTools": ["echo"]"#),
        (r#""tools": ["read"]"#, r#""tools": ["*"]"#),
        (r#""tools": {"deny": ["echo"]}"#, r#""tools": {}"#),
        (r#""tools": {"deny": ["echo"]"#, r#""deny": []}"#),
        (r#""tools": {"allow": null"#, r#""allow": ["*"]}"#),
        (r#""tools": {"echo": false"#, r#""echo": true}"#),
        (r#""tools": {"echo": {"enabled": false"#, r#""enabled": true}}"#),
        (r#""disabled": true"#, r#""disabled": false"#),
        (r#""active": "${ON}""#, r#""active": true"#),
        (r#""readOnly": true"#, r#""readOnly": false"#),
        (r#""options": {"toolFilter": ["a"]}"#, r#""options": {}"#),
        (r#""instance": "per_caller""#, r#""instance": "shared""#),
        (r#""rate_limit": {"rps": 1"#, r#""rps": 0}"#),
        (r#""oauth": {"scopes": ["read"]}"#, r#""oauth": {}"#),
        (r#""bearerToken": "reader""#, r#""bearerToken": "writer""#),
        (r#""env": {"READ_ONLY": "1"}"#, r#""env": {"OTHER": "1"}"#),
        (r#""args": ["--read-only"]"#, r#""args": []"#),
    ];
    let at_tops = [
        (r#""mcpServers": {"a": {"command": "x", "disabled": true}"#, r#""a": {"command": "x"}}"#),
        (r#""mcpServers": {"a": {"includeTools": ["b"]}"#, r#""a": {"command": "x"}}"#),
        (r#""mcpServers": {"a": {"command": "x", "tools": []}}"#, r#""mcpServers": {"a": {"command": "x"}}"#),
        (
            r#""mcpServers": {"a": {"command": "x", "tools": []}}, "mcpServers": {}"#,
            r#""mcpServers": {"a": {"command": "x"}}"#,
        ),
        (r#""mcp": {"excluded": ["z"]}"#, r#""mcp": {}"#),
        (r#""allowedMcpServers": []"#, r#""allowedMcpServers": ["z"]"#),
        (r#""permissions": {"deny": ["mcp__z"]"#, r#""deny": []}"#),
        (r#""tools": {"z__echo": false}"#, r#""tools": {}"#),
        (r#""clients": [{"name": "c", "token": "t"}]"#, r#""clients": null"#),
        (r#""auth_token": "t""#, r#""auth_token": null"#),
        (r#""gateway": {"apiKey": "t"}"#, r#""gateway": {}"#),
    ];
    let texts = in_entries.iter().map(|(first, second)| in_entry(first, second));
    for text in texts.chain(at_tops.iter().map(|(first, second)| at_top(first, second))) {
        let machine = Machine::json(&text);
        let served = portico_config::load(&machine.sources).expect_err(&text);
        assert_names_both_lines(&served.to_string(), "mcp.json");

        let mut importer = Importer::new(&machine.sources.process, machine.root.path());
        assert_eq!(importer.read(&machine.path("etc/mcp.json"), None), Err(served));

        let pasted = Machine::yaml("").draft(&Edit::Paste(text)).err().unwrap();
        assert_names_both_lines(&pasted.to_string(), "the snippet");
    }
}

#[test]
fn a_repeat_that_could_widen_access_is_refused_in_the_files_beside_the_servers_too() {
    for (file, text) in [
        (
            "tool_config.json",
            "{\"tools\": {\"a__t\": {\"enabled\": false},\n\"a__t\": {\"exposedName\": \"u\"}}}",
        ),
        (".claude/settings.json", "{\"permissions\": {\"deny\": [\"mcp__a\"]},\n\"permissions\": {}}"),
    ] {
        let machine = Machine::new().file(".mcp.json", r#"{"a": {"command": "x"}}"#).file(file, text);
        let machine = machine.config(".mcp.json");
        assert_names_both_lines(&portico_config::load(&machine.sources).unwrap_err().to_string(), file);
    }
}

#[test]
fn a_harmless_repeat_costs_only_a_warning() {
    for text in [
        in_entry(r#""description": "one""#, r#""description": "two""#),
        in_entry(r#""args": ["--verbose"]"#, r#""args": []"#),
        in_entry(r#""env": {"API_KEY": "1""#, r#""API_KEY": "2"}"#),
        in_entry(r#""disabled": false"#, r#""disabled": true"#)
            .replace("{\"a\"", "{\"b\": {\"command\": \"x\"}, \"a\""),
        in_entry(r#""tools": {"deny": ["a"]}"#, r#""tools": {"deny": ["a"]}"#),
        in_entry(r#""disabledTools": ["a"]"#, r#""disabledTools": ["b", "a"]"#),
        in_entry(r#""includeTools": ["a", "b"]"#, r#""includeTools": ["a"]"#),
        at_top(r#""mcpServers": {"blockchain": {"command": "x"}"#, r#""blockchain": {"command": "y"}}"#),
        at_top(r#""mcpServers": {"a": {"command": "x", "tools": []}}"#, r#""mcpServers": {}"#),
        at_top(r#""files.exclude": {"a": true}"#, r#""files.exclude": {}"#),
        at_top(r#""permissions": {"allow": ["a"]}"#, r#""permissions": {"allow": ["b"]}"#),
    ] {
        Machine::json(&text).warns_of(&["is repeated; the last one counts"]);
    }
}
