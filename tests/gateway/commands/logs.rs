use std::{fs, io::Write};

use insta::assert_snapshot;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    process::{Child, ChildStdout},
};

use super::{one_shot::configured, printed::Printed};
use crate::{
    fixture::Script,
    harness::{Launch, Profile, assert_has, assert_mentions, merged, within},
};

pub fn call(id: u64, fields: Value) -> String {
    let usual = json!({
        "id": id, "time": "2026-01-31T09:00:00.000Z", "upstream": "time", "method": "tools/call",
        "tool": "now", "caller": "ada", "duration_ns": 2_000_000, "ok": true,
    });
    format!("{}\n", merged(usual, fields))
}

fn calls(ids: impl IntoIterator<Item = u64>) -> String {
    ids.into_iter().map(|id| call(id, json!({}))).collect()
}

pub fn sample() -> String {
    let event = json!({
        "id": 3, "time": "2026-02-01T10:00:00.000Z", "kind": "event", "event": "upstream_lost",
        "upstream": "github", "detail": "github exited", "count": 3,
    });
    let failure = json!({
        "time": "2026-02-01T10:00:01.000Z", "upstream": "github", "tool": "get_issue", "caller": "ci",
        "duration_ns": 1_500_000_000, "ok": false, "error": "no\n\x1b[2Jway",
    });
    format!("{}{event}\n{}", calls(1..=2), call(4, failure))
}

pub fn logs(journal: impl AsRef<[u8]>) -> Launch {
    Launch::command(&["logs", "--file", "j"]).file("j", journal)
}

fn id(line: &str) -> u64 {
    serde_json::from_str::<Value>(line).unwrap()["id"].as_u64().unwrap()
}

async fn ids(launch: &Launch, flags: &[&str]) -> Vec<u64> {
    Printed::by(&launch.clone().args(flags).args(&["--json"])).await.success().lines().map(id).collect()
}

struct Follower {
    process: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Follower {
    fn of(launch: &Launch) -> Self {
        let mut process = launch.clone().args(&["--follow", "--json"]).process();
        Self { lines: BufReader::new(process.stdout.take().unwrap()).lines(), process }
    }

    async fn next(&mut self) -> String {
        within("a followed line", self.lines.next_line()).await.unwrap().unwrap()
    }
}

#[tokio::test]
async fn events_show_among_calls_and_stats_have_a_table_for_each() {
    assert_snapshot!("lines", Printed::by(&logs(sample())).await);
    assert_snapshot!("stats", Printed::by(&logs(sample()).args(&["--stats"])).await);
}

#[tokio::test]
async fn each_filter_keeps_its_lines() {
    let launch = logs(sample());
    for (flags, expected) in [
        (&["--upstream", "git*"][..], &[3, 4][..]),
        (&["--tool", "now"], &[1, 2]),
        (&["--caller", "ci"], &[4]),
        (&["--status", "ok", "--tail", "1"], &[2]),
        (&["--status", "err"], &[4]),
        (&["--events"], &[3]),
        (&["--since", "2026-02-01"], &[3, 4]),
        (&["--since", "2026-02-01T10:00:01Z"], &[4]),
        (&["--tail", "0"], &[]),
    ] {
        assert_eq!(ids(&launch, flags).await, expected, "{flags:?}");
    }
    let aged =
        call(1, json!({"time": "1999-01-01T00:00:00Z"})) + &call(2, json!({"time": "9999-01-01T00:00:00Z"}));
    assert_eq!(ids(&logs(aged), &["--since", "1h"]).await, [2]);
}

#[tokio::test]
async fn a_tool_is_found_by_the_name_that_clients_see() {
    let journal =
        call(1, json!({})) + &call(2, json!({"tool": "convert"})) + &call(3, json!({"upstream": "other"}));
    assert_eq!(ids(&logs(&journal), &["--tool", "time__now"]).await, [1]);

    let upstream =
        json!({"name": "time", "command": "x", "prefix": "clock", "tools": {"rename": {"convert": "shift"}}});
    let launch = configured(&["logs"], json!({"log_file": "j", "upstreams": [upstream]})).file("j", journal);
    for (name, expected) in [
        ("clock__now", &[1][..]),
        ("shift", &[2]),
        ("clock__*", &[1]),
        ("other__now", &[3]),
        ("now", &[1, 3]),
    ] {
        assert_eq!(ids(&launch, &["--tool", name]).await, expected, "{name}");
    }
}

#[tokio::test]
async fn a_name_that_no_line_has_in_full_is_taken_for_part_of_one() {
    let event = |id: u64, event: &str, subject: &str| {
        format!("{}\n", json!({"id": id, "time": "2026-01-31T09:00:00Z", "event": event, "subject": subject}))
    };
    let journal = [
        call(1, json!({"caller": "ci", "upstream": "git"})),
        call(2, json!({"caller": "user:Lucie", "upstream": "github", "tool": "now_in_zone"})),
        event(3, "signed_in", "user:Lucie"),
        event(4, "signed_in", "user:bob"),
        event(5, "tool_withheld", "lucid_dream"),
    ];
    let launch = logs(journal.concat());
    for (flags, expected) in [
        (&["--caller", "luci"][..], &[2, 3][..]),
        (&["--caller", "luci", "--events"], &[3]),
        (&["--caller", "ci"], &[1]),
        (&["--caller", "*ci*"], &[1, 2, 3]),
        (&["--upstream", "git"], &[1]),
        (&["--upstream", "hub"], &[2]),
        (&["--tool", "now"], &[1]),
        (&["--tool", "ZONE"], &[2]),
    ] {
        assert_eq!(ids(&launch, flags).await, expected, "{flags:?}");
    }
}

#[tokio::test]
async fn the_tail_is_fifty_lines_and_continues_into_rotated_files() {
    let launch = logs(calls(59..=60)).file("j.1", calls(31..=58)).file("j.2", calls(1..=30));
    assert_eq!(ids(&launch, &[]).await, Vec::from_iter(11..=60));
    assert_eq!(ids(&launch, &["--tail", "1000"]).await, Vec::from_iter(1..=60));
}

#[tokio::test]
async fn the_tail_does_not_read_what_lies_before_it() {
    let launch = logs("");
    let mut file = fs::File::options().append(true).open(launch.path("j")).unwrap();
    // A sparse terabyte, which no test could wait for.
    file.set_len(1 << 40).unwrap();
    write!(file, "\n{}", calls(1..=2)).unwrap();
    assert_eq!(ids(&launch, &["--tail", "2"]).await, [1, 2]);
}

#[tokio::test]
async fn torn_huge_and_foreign_lines_do_no_harm_read_back_or_followed() {
    let rubbish = format!("{{\"time\":\"20\n\n[1]\n{{\"level\":\"info\"}}\n{}\n", "x".repeat(3 << 20));
    let odd = call(2, json!({"new": {"field": []}, "duration_ns": u64::MAX}));
    let journal =
        [calls([1]).as_bytes(), rubbish.as_bytes(), b"\xff\n", odd.as_bytes(), b"{\"ok\":tr"].concat();
    let launch = logs(&journal);
    assert_eq!(ids(&launch, &[]).await, [1, 2]);
    assert_eq!(Printed::by(&launch.args(&["--stats", "--json"])).await.json()["tools"][0]["calls"], 2);

    let launch = logs(calls([0]));
    let mut follower = Follower::of(&launch);
    assert_eq!(id(&follower.next().await), 0);
    fs::File::options().append(true).open(launch.path("j")).unwrap().write_all(&journal).unwrap();
    assert_eq!([id(&follower.next().await), id(&follower.next().await)], [1, 2]);
}

#[tokio::test]
async fn following_finishes_a_half_written_line_and_loses_none_to_rotations() {
    let second = calls([2]);
    let (begun, rest) = second.split_at(20);
    let launch = logs(calls([1]) + begun);
    let mut follower = Follower::of(&launch);
    assert_eq!(id(&follower.next().await), 1);

    fs::File::options().append(true).open(launch.path("j")).unwrap().write_all(rest.as_bytes()).unwrap();
    fs::rename(launch.path("j"), launch.path("j.2")).unwrap();
    let _launch = launch.file("j.1", calls([3])).file("j", calls([4]));
    for expected in 2..=4 {
        assert_eq!(id(&follower.next().await), expected);
    }

    drop(follower.lines);
    let output = within("the command to end", follower.process.wait_with_output()).await.unwrap();
    assert_eq!((output.status.code(), &*output.stderr), (Some(0), &[][..]));
}

#[tokio::test]
async fn it_follows_the_configs_journal_while_a_gateway_begins_and_rotates_it() {
    let up = Script::child("up").start().await;
    let serve = Launch::new(json!({"log_max_bytes": "4KiB", "upstreams": [up.upstream()]}));
    let config = json!({"log_file": serve.path("state/calls.jsonl"), "auth_token": "${UNSET}"});
    let reader = configured(&["logs", "--tail", "100", "--tool", "run"], config);
    let mut follower = Follower::of(&reader);
    let (_gateway, client) = serve.connect(Profile::LEGACY).await;
    for _ in 0..60 {
        client.call("up__run").await;
    }
    let mut lines = std::collections::HashSet::new();
    for _ in 0..60 {
        assert!(lines.insert(follower.next().await));
    }
    assert!(serve.path("state/calls.jsonl.2").exists());
    assert_eq!(Printed::by(&reader).await.success().lines().count(), 60);
}

#[tokio::test]
async fn stats_cover_the_whole_journal_with_percentiles_within_one_percent() {
    let line = |id: u64| call(id, json!({"duration_ns": id * 1_000_000, "ok": !id.is_multiple_of(4)}));
    let launch =
        logs((501..=1000).map(line).collect::<String>()).file("j.1", (1..=500).map(line).collect::<String>());
    let row = Printed::by(&launch.args(&["--stats", "--json"])).await.json()["tools"][0].take();
    assert_has(&row, json!({"upstream": "time", "tool": "now", "calls": 1000, "error_rate": 0.25}));
    for (key, exact) in [("p50_ms", 500.0), ("p95_ms", 950.0), ("p99_ms", 990.0)] {
        assert!((row[key].as_f64().unwrap() / exact - 1.0).abs() < 0.01, "{row}");
    }
}

#[tokio::test]
async fn endless_names_make_a_bounded_number_of_rows_and_are_all_counted() {
    let lines =
        |upstream| (0..10_500).map(move |id| call(id, json!({"upstream": upstream, "tool": id.to_string()})));
    let launch = logs(lines("time").chain(lines("(unrouted)")).collect::<String>());
    let rows = Printed::by(&launch.args(&["--stats", "--json"])).await.json()["tools"].take();
    assert_eq!(rows.as_array().unwrap().len(), 10_001);
    assert_has(&rows[0], json!({"upstream": "(unrouted)", "calls": 10_500}));
    assert_has(&rows[1], json!({"tool": "(other)", "calls": 501}));
}

#[tokio::test]
async fn what_cannot_be_read_or_makes_no_sense_is_explained() {
    for (launch, code, words) in [
        (configured(&["logs"], json!({})), 1, "no journal at [folder]/state/calls.jsonl"),
        (configured(&["logs"], json!({"log_file": "-"})), 1, "--file"),
        (Launch::command(&["logs", "--file", "."]), 1, "not a regular file"),
        (logs("").args(&["--stats", "--follow"]), 2, "--follow"),
        (logs("").args(&["--events", "--status", "ok"]), 2, "--status"),
        (logs("").args(&["--since", "yesterday"]), 2, "15m"),
    ] {
        Printed::by(&launch).await.assert_fails(code, words);
    }
    assert_mentions(Printed::by(&logs("")).await.stderr, "No line matches");
}

#[tokio::test]
async fn without_a_config_the_journal_is_looked_for_in_the_state_dir() {
    let launch = Launch::command(&["logs"]);
    Printed::by(&launch).await.assert_fails(1, "no journal at [folder]/state/calls.jsonl; no config file");
    let launch = launch.file("state/calls.jsonl", calls(1..=2));
    assert_eq!(ids(&launch, &[]).await, [1, 2]);
    Printed::by(&launch.args(&["-c", "absent.yaml"])).await.assert_fails(1, "absent.yaml");
}

#[tokio::test]
async fn a_mistake_in_the_config_does_not_hide_the_journal() {
    let up = Script::child("up").start().await;
    let mut gateway = Launch::new(json!({"upstreams": [up.upstream()]})).start().await;
    let launch = gateway.launch.clone();
    gateway.client(Profile::LEGACY).await.call("up__run").await;
    gateway.stop().await;
    let launch = launch.file("portico.yaml", "upstreams: [");
    let printed = Printed::beside(&launch, &["logs", "--tool", "run"]).await;
    assert_mentions(printed.success(), "OK");
    assert_mentions(&printed.stderr, "portico.yaml");
    Printed::beside(&launch, &["logs", "-c", "absent.yaml"]).await.assert_fails(1, "absent.yaml");

    let without_journal = Launch::command(&["logs"]).file("portico.yaml", "upstreams: [");
    Printed::by(&without_journal).await.assert_fails(1, "name the journal with --file");
}
