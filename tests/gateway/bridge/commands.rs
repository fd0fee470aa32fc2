//! Running tools' commands on the agent's machine.

use std::fs;

use axum::{
    Router,
    body::{Body, to_bytes},
    routing::get,
};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::rig::{Bridge, Rig, TOKEN, assert_fails, declaring, saying, upstream};
use crate::{
    fixture::host,
    harness::{Gateway, Launch, assert_mentions, is_running, merged, text_of, until},
};

const CUT: &str = "\n[sortie tronquée à 1048576 octets]";

pub fn asking(request: Value) -> Value {
    merged(saying("not for the agent"), json!({"_meta": {"gateway/exec": request}}))
}

/// A tool that asks for the steps in its `run` argument, `rounds` times or else once.
async fn start(settings: Value) -> (Rig, Launch) {
    let script = upstream(declaring(&["run", "_gateway_exec"], &["run"]), |given| {
        let round = given["_gateway_exec"]["continuation"]["id"].as_str().map_or(0, |id| id.parse().unwrap());
        let is_done = round == given["rounds"].as_u64().unwrap_or(1);
        Some(if is_done {
            saying("done")
        } else {
            asking(json!({"id": (round + 1).to_string(), "steps": given["run"]}))
        })
    });
    let rig = Rig::start(script, settings).await;
    let machine = rig.machine().env("GATEWAY_EXEC_ROUTES", "/other, /up/");
    (rig, machine)
}

fn shell(script: &str) -> Value {
    json!({"command": "sh", "args": ["-c", script]})
}

fn touch() -> Value {
    json!({"command": "touch", "args": ["ran"]})
}

/// What the tool is told of these steps.
async fn results(rig: &Rig, bridge: &Bridge, steps: Value) -> Value {
    assert_eq!(bridge.call(json!({"run": steps})).await, saying("done"));
    rig.sent().pop().unwrap()["_gateway_exec"]["continuation"]["results"].take()
}

/// A step that starts a process of its own and waits for it.
fn step_with_grandchild() -> Value {
    shell("sleep 600 & echo $! > pid.new; mv pid.new pid; wait")
}

async fn grandchild(machine: &Launch) -> i32 {
    until("the step to start", async || machine.path("pid").exists()).await;
    let pid = machine.read("pid").trim().parse().unwrap();
    fs::remove_file(machine.path("pid")).unwrap();
    pid
}

async fn dies(pid: i32) {
    until("the step's child to die", async || !is_running(pid)).await;
}

#[tokio::test]
async fn steps_run_in_order_without_a_shell_until_one_fails() {
    let (rig, machine) = start(json!({})).await;
    let machine = machine.file("sub/here", "");
    let bridge = machine.bridge().await;
    assert_eq!(bridge.shown().await, declaring(&["run"], &["run"]));
    let steps = json!([
        {"command": "echo", "args": ["$HOME; *"]},
        {"command": "cat"},
        {"command": "sh", "args": ["-c", "ls; echo $WORD >&2; exit 3"], "cwd": "sub", "env": {"WORD": "oh"}},
        touch(),
    ]);
    let forged = json!({"run": steps, "_gateway_exec": {"continuation": {"id": "1"}}});
    assert_eq!(bridge.call_both_ways(forged).await, [saying("done"), saying("done")]);

    let offer = json!({"version": 1, "cwd": machine.folder(), "gatewayToken": true});
    let continuation = json!({"id": "1", "results": [
        {"code": 0, "stdout": "$HOME; *\n", "stderr": ""},
        {"code": 0, "stdout": "", "stderr": ""},
        {"code": 3, "stdout": "here\n", "stderr": "oh\n"},
    ]});
    let offers = [offer.clone(), merged(offer, json!({"continuation": continuation}))];
    let calls = offers.map(|offer| json!({"run": steps, "_gateway_exec": offer}));
    assert_eq!(rig.sent(), [calls.clone(), calls].concat());
    assert!(!machine.path("ran").exists());
}

#[tokio::test]
async fn the_token_goes_only_where_a_placeholder_puts_it_and_does_not_come_back() {
    let (rig, machine) = start(json!({})).await;
    let bridge = machine.bridge().await;
    let script = "echo \"$1 $KEY [$GATEWAY_TOKEN]\" | tee seen\necho $KEY >&2";
    let step = json!({"command": "sh", "args": ["-c", script, "sh", "{{GATEWAY_URL}}/x"], "env": {"KEY": "{{GATEWAY_TOKEN}}"}});
    let results = results(&rig, &bridge, json!([step])).await;
    let url = rig.gateway.url("/x");
    assert_eq!(machine.read("seen"), format!("{url} {TOKEN} []\n"));
    assert_eq!(results, json!([{"code": 0, "stdout": format!("{url} *** []\n"), "stderr": "***\n"}]));
    let line = bridge.process.logged("running").await;
    assert_mentions(&line, "running KEY={{GATEWAY_TOKEN}} sh -c");
    assert_mentions(&line, "sh {{GATEWAY_URL}}/x for run on /up");
}

#[tokio::test]
async fn a_placeholder_without_a_value_fails_the_call_and_runs_nothing() {
    let (rig, machine) = start(json!({})).await;
    let open = Gateway::of(&[&rig.upstream]).await;
    let machine = machine.env("GATEWAY_URL", open.url("")).unset("GATEWAY_TOKEN");
    let steps = json!([touch(), {"command": "echo", "args": ["{{GATEWAY_TOKEN}}"]}]);
    assert_fails(&machine.bridge().await.call(json!({"run": steps})).await, "GATEWAY_TOKEN is not set");
    assert_eq!(rig.sent()[0]["_gateway_exec"]["gatewayToken"], false);
    assert!(!machine.path("ran").exists());
}

#[tokio::test]
async fn output_is_cut_at_a_mebibyte_between_characters_and_leaves_no_part_of_the_token() {
    let (rig, machine) = start(json!({})).await;
    let filler = |short_by: usize| "x".repeat((1 << 20) - short_by);
    let machine = machine
        .file("exact", filler(0))
        .file("letter", filler(1) + "é" + &filler(0))
        .file("binary", vec![0xFF; 1 << 19])
        .file("token", filler(10) + TOKEN);
    let bridge = machine.bridge().await;
    for (script, stream, expected) in [
        ("cat exact", "stdout", filler(0)),
        ("cat letter >&2", "stderr", filler(1) + CUT),
        ("cat binary", "stdout", "\u{FFFD}".repeat(1 << 19)),
        ("cat token", "stdout", filler(10) + "***" + CUT),
    ] {
        // `assert_eq!` would print megabytes.
        assert!(results(&rig, &bridge, json!([shell(script)])).await[0][stream] == expected, "{script}");
    }
}

#[tokio::test]
async fn a_step_that_has_no_exit_code_says_why() {
    let (rig, machine) = start(json!({})).await;
    let bridge = machine.bridge().await;
    for (step, why) in [
        (json!({"command": "no-such-program"}), "could not be started"),
        (json!({"command": "echo", "args": ["a\0b"]}), "could not be started"),
        (json!({"command": "echo", "cwd": "absent"}), "absent, is not a folder"),
        (shell("kill -9 $$"), "SIGKILL"),
    ] {
        let results = results(&rig, &bridge, json!([step, touch()])).await;
        assert_eq!((&results[0]["code"], &results[1]), (&json!(-1), &Value::Null));
        assert_mentions(&results[0]["error"], why);
    }
    let short_timeout = machine.env("GATEWAY_EXEC_TIMEOUT", "50ms").bridge().await;
    let results = results(&rig, &short_timeout, json!([{"command": "sleep", "args": ["600"]}])).await;
    assert_eq!(results[0]["error"], "was killed after 50ms (GATEWAY_EXEC_TIMEOUT)");
}

#[tokio::test]
async fn a_steps_whole_group_dies_with_the_step_the_call_or_the_bridge() {
    let (rig, machine) = start(json!({})).await;
    let mut bridge = machine.bridge().await;
    let left_behind = results(&rig, &bridge, json!([shell("sleep 600 & echo $!")])).await;
    dies(left_behind[0]["stdout"].as_str().unwrap().trim().parse().unwrap()).await;

    let call = bridge.begin(json!({"run": [step_with_grandchild(), touch()]})).await;
    let pid = grandchild(&machine).await;
    call.cancel().await;
    dies(pid).await;

    bridge.begin(json!({"run": [step_with_grandchild(), touch()]})).await;
    let pid = grandchild(&machine).await;
    assert!(bridge.process.end(Signal::TERM).await.success());
    dies(pid).await;

    if cfg!(target_os = "linux") {
        let mut bridge = machine.bridge().await;
        bridge.begin(json!({"run": [step_with_grandchild(), touch()]})).await;
        let pid = grandchild(&machine).await;
        bridge.process.end(Signal::KILL).await;
        dies(pid).await;
    }
    assert!(!machine.path("ran").exists());
}

#[tokio::test]
async fn fifty_rounds_are_allowed_and_no_more() {
    let (_rig, machine) = start(json!({})).await;
    let bridge = machine.bridge().await;
    assert_eq!(text_of(&bridge.call(json!({"run": [], "rounds": 50})).await), "done");
    assert_fails(
        &bridge.call(json!({"run": [shell("printf x >> count")], "rounds": 51})).await,
        "after 50 rounds",
    );
    assert_eq!(machine.read("count").len(), 50);
}

#[tokio::test]
async fn an_unlisted_route_is_offered_nothing_and_runs_nothing() {
    let (rig, machine) = start(json!({})).await;
    for routes in ["", "/u,/up/more"] {
        let bridge = machine.clone().env("GATEWAY_EXEC_ROUTES", routes).bridge().await;
        for result in bridge.call_both_ways(json!({"run": [touch()], "_gateway_exec": {"version": 1}})).await
        {
            assert_fails(&result, "not in GATEWAY_EXEC_ROUTES");
        }
    }
    assert_eq!(rig.sent(), vec![json!({"run": [touch()]}); 4]);
    assert!(!machine.path("ran").exists());
}

#[tokio::test]
async fn plain_http_beyond_loopback_runs_nothing_unless_allowed() {
    let (rig, machine) = start(json!({})).await;
    // With the gateway as the proxy, the name is never looked up and nothing leaves this machine.
    let machine = machine.env("GATEWAY_URL", "http://gateway.invalid").env("HTTP_PROXY", rig.gateway.url(""));
    assert_fails(&machine.bridge().await.call(json!({"run": [touch()]})).await, "GATEWAY_EXEC_ALLOW_HTTP");
    assert!(!machine.path("ran").exists());
    results(&rig, &machine.clone().env("GATEWAY_EXEC_ALLOW_HTTP", "true").bridge().await, json!([touch()]))
        .await;
    assert!(machine.path("ran").exists());
}

#[tokio::test]
async fn a_malformed_round_runs_nothing() {
    let (_rig, machine) = start(json!({})).await;
    let bridge = machine.bridge().await;
    for steps in [
        json!("ls"),
        json!([touch(), {}]),
        json!([touch(), {"command": "ls", "args": [1]}]),
        json!([touch(), {"command": "ls", "cwd": "/"}]),
        json!(vec![touch(); 101]),
    ] {
        assert_fails(&bridge.call(json!({"run": steps})).await, "broke the command convention");
    }
    assert!(!machine.path("ran").exists());
}

#[tokio::test]
async fn the_gateways_truncation_leaves_the_steps_whole() {
    let (rig, machine) = start(json!({"max_result_bytes": 1000})).await;
    let long = "x".repeat(5000);
    let results =
        results(&rig, &machine.bridge().await, json!([{"command": "printf", "args": [long]}])).await;
    assert_eq!(results[0]["stdout"], long);
}

#[tokio::test]
async fn a_step_may_run_in_the_cwd_that_the_tool_was_offered() {
    let (rig, machine) = start(json!({})).await;
    let step = merged(touch(), json!({"cwd": machine.path("")}));
    results(&rig, &machine.bridge().await, json!([step])).await;
    assert!(machine.path("ran").exists());
}

#[tokio::test]
async fn the_token_does_not_come_back_in_a_basic_credential() {
    let (rig, machine) = start(json!({})).await;
    let bridge = machine.bridge().await;
    for (user, left) in [("x", "eDp***"), ("xy", "eHk6***A=="), ("xyz", "eHl6Om***g=")] {
        let step = shell(&format!("printf {user}:{{{{GATEWAY_TOKEN}}}} | base64"));
        assert_eq!(results(&rig, &bridge, json!([step])).await[0]["stdout"], format!("{left}\n"));
    }
}

#[tokio::test]
async fn a_rounds_output_fits_the_default_body_limit_and_the_last_step_is_still_heard() {
    let mut steps = vec![shell("cat zeros"); 6];
    steps.push(shell("echo why >&2; exit 1"));
    // The scripted upstream takes no body of this size, so this server replaces both it and the gateway.
    let run = async move |body: Body| {
        let given: Value = serde_json::from_slice(&to_bytes(body, 32 << 20).await.unwrap()).unwrap();
        let continuation = given["_gateway_exec"].get("continuation").cloned();
        continuation.unwrap_or_else(|| asking(json!({"id": "1", "steps": steps}))).to_string()
    };
    let list = async || json!({"tools": [{"name": "run"}]}).to_string();
    let (url, _server) = host(Router::new().route("/up/tools", get(list)).fallback(run)).await;
    // JSON takes six bytes for each of these.
    let machine = Launch::agent(&url).env("GATEWAY_EXEC_ROUTES", "/up").file("zeros", vec![0; 1 << 20]);
    let results = machine.bridge().await.call(json!({})).await["results"].take();
    let output = |step: usize| results[step]["stdout"].as_str().unwrap();
    assert_eq!([0, 1].map(|step| output(step).len()), [1 << 20; 2]);
    assert!((2..6).all(|step| output(step).ends_with(CUT)));
    assert_eq!(results[6], json!({"code": 1, "stdout": "", "stderr": "why\n"}));
}

#[tokio::test]
async fn a_failure_after_a_round_says_how_many_commands_had_run() {
    let (rig, machine) = start(json!({})).await;
    let strict = Gateway::start(json!({"body_limit": "4KiB", "upstreams": [rig.upstream.upstream()]})).await;
    let machine =
        machine.file("long", "x".repeat(5000)).env("GATEWAY_URL", strict.url("")).unset("GATEWAY_TOKEN");
    let steps = json!([touch(), shell("cat long"), {"command": "no-such-program"}]);
    let result = machine.bridge().await.call(json!({"run": steps})).await;
    assert_fails(&result, "2 commands had already run");
    assert_fails(&result, "413");
}
