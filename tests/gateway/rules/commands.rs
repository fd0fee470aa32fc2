//! What `doctor` and `call --dry-run` say of rules.

use serde_json::{Value, json};

use crate::{
    commands::printed::Printed,
    fixture::{Fixture, Script},
    harness::{Launch, assert_has, assert_mentions, column, entry},
    sign_in::flow,
};

async fn files() -> Fixture {
    let tool =
        |name, properties| json!({"name": name, "inputSchema": {"type": "object", "properties": properties}});
    let tools = vec![tool("write", json!({"path": {}, "force": {}})), tool("move", json!({"source": {}}))];
    Script { tools, ..Script::child("files") }.start().await
}

async fn printed(config: &Value, arguments: &[&str]) -> Printed {
    Printed::by(&Launch::command(arguments).file("portico.yaml", config.to_string())).await
}

#[tokio::test]
async fn the_doctor_warns_of_a_rule_that_matches_no_tool_or_names_an_argument_that_its_schema_lacks() {
    let files = files().await;
    let rules = json!([
        {"name": "sound", "tools": ["files/write"], "when": "within(args.path, '/srv')", "action": "allow"},
        {"name": "guarded", "tools": ["files"], "when": "has(args.force) && args.force", "action": "deny"},
        {"name": "prefixed", "tools": ["files/files__write"], "action": "deny"},
        {"name": "misspelt", "when": "has(args.froce)", "action": "deny"},
        {"name": "too-wide", "tools": ["files/*"], "when": "args.path == '/'", "action": "deny"},
    ]);
    let config =
        json!({"rules": rules, "upstreams": [files.with(json!({"relay_url": "https://forge.example.com"}))]});
    let mut warnings = printed(&config, &["doctor", "--json"]).await.json()["warnings"].take();
    warnings.as_array_mut().unwrap().retain(|warning| warning["check"] != "confinement");
    assert_eq!(
        column(&warnings, "check"),
        ["unmatched_rule", "unknown_argument", "unknown_argument", "unruled_relay"]
    );
    assert_mentions(
        &warnings[0]["message"],
        "rule `prefixed`: `files/files__write` in `tools` matches no tool",
    );
    assert_mentions(&warnings[1]["message"], "rule `misspelt` reads `args.froce`");
    assert_eq!(
        [&warnings[1]["tools"], &warnings[2]["tools"]],
        [&json!(["files/write", "files/move"]), &json!(["files/move"])]
    );
}

#[tokio::test]
async fn a_dry_run_shows_which_rule_decides_for_a_caller_and_calls_nothing() {
    let files = files().await;
    let rules = json!([
        {"name": "own-folder", "clients": ["ci"], "when": "!within(args.path, '/srv')", "action": "deny", "message": "Stay in /srv."},
        {"name": "senior", "clients": ["staff"], "when": "caller.claims.level == 'senior'", "action": "allow"},
        {"name": "others", "clients": ["staff"], "action": "approve", "approvers": ["staff"]},
    ]);
    let user = flow::user("ada", json!({"claims": {"groups": "staff", "level": "senior"}}));
    let clients = json!([entry("ci", json!({"deny": ["files/move"]})), {"name": "staff", "claims": {"groups": "staff"}}]);
    let config = flow::config(
        json!({"login": {"users": [user]}, "clients": clients, "rules": rules, "upstreams": [files.upstream()]}),
    );
    let dry_run = async |tool, path: &str, flags: &[&str]| {
        printed(&config, &[&["call", tool, &json!({"path": path}).to_string(), "--dry-run"], flags].concat())
            .await
    };
    let expected = "Caller:   ci\nTool:     files/write\nRule:     own-folder\nDecision: deny\n\nThe call would be refused. Stay in /srv.\n";
    assert_eq!(dry_run("files__write", "/etc", &["--as", "ci"]).await.success(), expected);
    for (tool, path, flags, rule, decision) in [
        ("files__write", "/srv/a", &["--as", "ci"][..], None, "allow"),
        ("files__write", "a", &["--as", "ci"], Some("own-folder"), "failed"),
        ("files__move", "/srv/a", &["--as", "ci"], None, "forbidden"),
        ("files__write", "/etc", &[], None, "allow"),
        ("files__write", "/etc", &["--as", "ada"], Some("senior"), "allow"),
        (
            "files__write",
            "/etc",
            &["--as", "staff", "--claims", r#"{"level": "new"}"#],
            Some("others"),
            "approve",
        ),
    ] {
        let report = dry_run(tool, path, &[flags, &["--json"]].concat()).await.json();
        assert_has(&report, json!({"rule": rule, "decision": decision}));
    }
    dry_run("files__write", "/", &["--as", "nobody"]).await.assert_fails(1, "the entries are: ci, staff");
    dry_run("files__writ", "/", &[]).await.assert_fails(1, "did you mean files__write");
    printed(&config, &["call", "files__write", "--as", "ci"]).await.assert_fails(2, "--dry-run");
    assert!(files.got("tools/call").is_empty());
}
