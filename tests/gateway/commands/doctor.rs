use std::{fs, os::unix::fs::PermissionsExt};

use insta::assert_snapshot;
use serde_json::{Value, json};

use super::{one_shot::configured, printed::Printed};
use crate::{
    fixture::{Script, ServerTransport, Step, tool},
    harness::{Era, Launch, assert_has, assert_mentions, assert_omits, column, is_running, until},
};

/// The output without the table's last column, which is how long each start took.
fn without_timings(printed: &Printed) -> String {
    let (table, rest) = printed.stdout.split_once("\n\n").unwrap();
    let rows: Vec<_> = table.lines().map(|row| row.rsplit_once(' ').unwrap().0.trim_end()).collect();
    printed.to_string().replace(&printed.stdout, &format!("{}\n\n{rest}", rows.join("\n")))
}

async fn warnings(launch: &Launch) -> Value {
    Printed::by(&launch.clone().args(&["--json"])).await.json()["warnings"].take()
}

#[tokio::test]
async fn each_upstream_is_shown_as_ok_or_with_the_cause_of_its_failure() {
    let crash = [Step::Stderr("no database".into(), 1), Step::Crash];
    let (child, both, old, broken) = tokio::join!(
        Script::child("child").tools(&["a", "b"]).start(),
        Script::new("both", ServerTransport::Json, &[Era::Legacy, Era::Modern]).start(),
        Script::new("old", ServerTransport::Sse, &[Era::Legacy]).start(),
        Script::child("broken").before("initialize", &crash).start(),
    );
    let upstreams = json!([
        child.upstream(), both.upstream(), old.upstream(), broken.upstream(),
        {"name": "unset", "command": "${NO_SUCH_VARIABLE}"},
        {"name": "off", "command": "none", "enabled": false},
    ]);
    let launch = configured(&["doctor"], json!({"upstreams": upstreams}));
    assert_snapshot!("mixed", without_timings(&Printed::by(&launch).await));

    let printed = Printed::by(&launch.args(&["--json"])).await;
    let report: Value = serde_json::from_str(&printed.stdout).unwrap();
    assert_eq!(printed.code, 1);
    assert_has(&report["upstreams"][0], json!({"ok": true, "transport": "stdio", "tools": 2, "error": null}));
    assert!(report["upstreams"][0]["start_ms"].is_u64());
    assert_mentions(&report["upstreams"][3]["error"], "no database");
}

#[tokio::test]
async fn upstreams_start_side_by_side_and_each_has_its_own_startup_timeout() {
    let late = Script::child("late").before("initialize", &[Step::wait("go")]).start().await;
    let silent = Script::child("silent").before("initialize", &[Step::hang()]).start().await;
    let refusal = Step::Fail(json!({"code": -32603, "message": "not today"}));
    let remote = Script::remote("remote").before("initialize", &[refusal]).start().await;
    let upstreams = [
        late.with(json!({"startup_timeout": "10m"})),
        // This is longer than a list request waits for an upstream that is still starting.
        silent.with(json!({"startup_timeout": "6s"})),
        remote.with(json!({"protocol": "legacy"})),
    ];
    let launch =
        configured(&["doctor"], json!({"restart": {"initial_backoff": "1ms"}, "upstreams": upstreams}));
    let (printed, ()) = tokio::join!(Printed::by(&launch), async {
        let pid = silent.process(1).await.pid;
        until("the silent child to be stopped", async || !is_running(pid)).await;
        late.open("go");
    });
    assert_mentions(&printed, "FAIL silent did not start within startup_timeout (6s)");
    assert_mentions(&printed, "1 OK, 2 failed");
    assert_eq!([silent, remote].map(|fixture| fixture.got("initialize").len()), [1, 1]);
}

#[tokio::test]
async fn rules_that_match_nothing_and_tools_that_are_left_out_earn_warnings() {
    let mut script = Script::child("up").tools(&["run", "drop"]);
    script.tools.push(json!({"name": "odd\x1b", "inputSchema": {"type": "string"}}));
    let up = script.start().await;
    let tools = json!({"deny": ["drop", "dorp", "delete_*"], "rename": {"up__run": "go"}});
    let client =
        json!({"name": "ci", "token": "${T}", "allow": ["up/r*", "pu"], "deny": ["up/drop", "up/dorp"]});
    let config = json!({"clients": [client], "upstreams": [up.with(json!({"tools": tools}))]});
    let launch = configured(&["doctor"], config).env("T", "a-token-of-some-length");
    assert_snapshot!("rules", without_timings(&Printed::by(&launch).await));
}

#[tokio::test]
async fn secrets_that_are_readable_short_or_sent_in_the_clear_earn_warnings() {
    let up = Script::child("up").start().await;
    // The doctor never contacts a relay's target.
    let upstream = up.with(json!({
        "env": {"API_KEY": "${KEY}"},
        "relay_url": "http://relay.invalid", "relay_headers": {"Authorization": "${KEY}"},
    }));
    let launch = configured(&["doctor"], json!({"upstreams": [upstream]})).file(".env", "KEY=hunter2");
    let set_mode = |mode| fs::set_permissions(launch.path(".env"), fs::Permissions::from_mode(mode)).unwrap();
    set_mode(0o644);
    let printed = Printed::by(&launch).await;
    assert_omits(&printed, "hunter2");
    assert_snapshot!("secrets", without_timings(&printed));
    set_mode(0o600);
    assert_eq!(column(&warnings(&launch).await, "check"), ["config", "short_secret"]);
}

#[tokio::test]
async fn the_tools_that_clients_would_lose_are_listed_until_the_advice_is_taken() {
    let mut script = Script::child("up");
    script.tools = (0..255).map(|number| tool(&format!("t{number}"))).collect();
    script.tools.push(tool(&"n".repeat(50)));
    script.tools.push(json!({"name": "vast", "inputSchema": {"description": "x".repeat(16 << 10)}}));
    let up = script.start().await;
    let launch = configured(&["doctor"], json!({"page_size": 255, "upstreams": [up.upstream()]}));
    assert_snapshot!("lost", without_timings(&Printed::by(&launch).await));
    assert_eq!(warnings(&launch).await[2]["tools"].as_array().unwrap().len(), 257 - 128);

    let lazy = configured(&["doctor"], json!({"catalog_mode": "lazy", "upstreams": [up.upstream()]}));
    assert_eq!(warnings(&lazy).await, json!([]));
}
