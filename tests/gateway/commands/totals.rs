//! The daily totals in the store, as `logs --stats` and `forget` use them.

use std::{fs, time::Duration};

use portico_usage::Day;
use serde_json::{Value, json};

use super::{logs::call, printed::Printed};
use crate::{
    fixture::{Fixture, Script},
    harness::{Gateway, Launch, Profile, assert_has, assert_mentions, assert_omits, merged, until},
};

const JOURNAL: &str = "state/calls.jsonl";

/// A gateway that, unless `settings` say otherwise, saves its totals only when it stops.
async fn gateway_with(settings: Value) -> (Launch, Fixture) {
    let up = Script::child("up").start().await;
    let config = json!({"usage_save_interval": "1h", "upstreams": [up.upstream()]});
    (Launch::new(merged(config, settings)), up)
}

async fn after_calls(launch: &Launch, count: usize) -> Gateway {
    let (gateway, client) = launch.connect(Profile::LEGACY).await;
    for _ in 0..count {
        client.call("up__run").await;
    }
    gateway
}

async fn stats(launch: &Launch, by: &str, flags: &[&str]) -> Printed {
    Printed::beside(launch, &[&["logs", "--stats", "--json", "--by", by], flags].concat()).await
}

fn rows(printed: &Printed) -> Value {
    assert_eq!(printed.code, 0, "{}", printed.stderr);
    serde_json::from_str::<Value>(&printed.stdout).unwrap()["rows"].take()
}

/// Stores a day as this release writes it, which later ones must be able to read. Its calls began at noon, and each
/// row has ten of about a second.
fn store_day(launch: &Launch, day: Day, rows: &[(&str, &str, bool)]) {
    let noon = day.start().duration_since(std::time::UNIX_EPOCH).unwrap().as_secs() + 12 * 3600;
    let row = |(caller, tool, is_ok): &(&str, &str, bool)| json!([{"caller": caller, "upstream": "up", "tool": tool, "is_ok": is_ok}, {"159": 10}]);
    let began = json!({"secs_since_epoch": noon, "nanos_since_epoch": 0});
    let record =
        json!({"totals": {"began": began, "rows": Vec::from_iter(rows.iter().map(row))}, "writers": []});
    let database = rusqlite::Connection::open(launch.path("state/state.db")).unwrap();
    let values = (day.to_string(), record.to_string().into_bytes(), i64::MAX);
    database.execute("INSERT INTO records VALUES ('usage', ?, ?, ?)", values).unwrap();
}

#[tokio::test]
async fn they_outlive_restarts_and_the_journals_rotation_and_count_no_call_twice() {
    let (launch, _up) = gateway_with(json!({"log_max_bytes": "4KiB"})).await;
    after_calls(&launch, 3).await.stop().await;
    let printed = stats(&launch, "tool", &[]).await;
    assert_has(&rows(&printed)[0], json!({"upstream": "up", "tool": "run", "calls": 3}));
    assert_eq!(printed.stderr, "");

    after_calls(&launch, 200).await.stop().await;
    let journalled = rows(&stats(&launch, "tool", &["--tail", "1000"]).await)[0]["calls"].as_u64().unwrap();
    assert!(journalled < 200);
    let printed = stats(&launch, "tool", &[]).await;
    assert_has(&rows(&printed)[0], json!({"tool": "run", "calls": 203, "errors": 0}));
    assert_mentions(&printed.stderr, "Used the daily totals");
}

#[tokio::test]
async fn they_are_saved_while_it_runs_and_wait_for_a_store_that_fails() {
    let (launch, _up) = gateway_with(json!({"usage_save_interval": "100ms", "log_file": "-"})).await;
    let in_the_way = launch.path("state/state.db");
    fs::create_dir_all(&in_the_way).unwrap();
    let mut gateway = after_calls(&launch, 5).await;
    gateway.logged("the daily totals wait in memory").await;
    assert_mentions(stats(&launch, "tool", &[]).await.stderr, "the daily totals cannot be read");

    fs::remove_dir(&in_the_way).unwrap();
    let is_saved = async || {
        let printed = stats(&launch, "tool", &[]).await;
        printed.code == 0 && rows(&printed)[0]["calls"] == 5
    };
    until("the totals", is_saved).await;
    gateway.stop().await;
    assert!(is_saved().await);
}

#[tokio::test]
async fn filters_apply_to_them_and_what_is_only_in_the_journal_is_added() {
    let (launch, _up) = gateway_with(json!({})).await;
    after_calls(&launch, 1).await.stop().await;
    let days: Vec<_> = Day::latest(400).collect();
    let [oldest, day, next] = [days[1], days[390], days[391]];
    store_day(&launch, oldest, &[("ada", "old", true)]);
    store_day(&launch, day, &[("ada", "run", true), ("ada", "run", false), ("adam", "run", true)]);
    // The first is from before that day's totals began, and the second is among them.
    let at = |hour: u64| {
        let time = humantime::format_rfc3339(day.start() + Duration::from_secs(hour * 3600)).to_string();
        call(hour, json!({"time": time, "caller": "adam"}))
    };
    fs::write(launch.path(JOURNAL), at(9) + &at(13) + &launch.read(JOURNAL)).unwrap();

    let calls = async |by, flags: &[&str]| {
        let rows = rows(&stats(&launch, by, flags).await);
        Value::from_iter(rows.as_array().unwrap().iter().map(|row| row["calls"].clone()))
    };
    let [day, next] = [day, next].map(|day| day.to_string());
    assert_eq!(calls("day", &[]).await, json!([10, 31, 1]));
    assert_eq!(calls("caller", &["--since", &day, "--until", &next]).await, json!([20, 11]));
    assert_eq!(calls("caller", &["--caller", "ada"]).await, json!([30]));
    assert_eq!(calls("caller", &["--caller", "ADA"]).await, json!([30, 11]));
    assert_eq!(calls("tool", &["--status", "err"]).await, json!([10]));
    let slow = rows(&stats(&launch, "tool", &["--tool", "up__old"]).await)[0]["p95_ms"].as_f64().unwrap();
    assert!((950.0..1050.0).contains(&slow), "{slow}");

    let split = stats(&launch, "day", &["--since", &format!("{day}T12:30:00Z"), "--until", &next]).await;
    assert_eq!(rows(&split)[0]["calls"], 1);
    assert_mentions(&split.stderr, &format!("the journal lacks 29 calls of {day}"));
}

#[tokio::test]
async fn forget_takes_a_name_off_saved_and_unsaved_calls_and_keeps_the_sums() {
    let (launch, _up) = gateway_with(json!({"log_file": "-"})).await;
    after_calls(&launch, 2).await.stop().await;
    store_day(&launch, Day::latest(9).next().unwrap(), &[("anonymous", "run", true), ("ada", "run", true)]);
    let mut gateway = after_calls(&launch, 3).await;

    let forgotten = Printed::beside(&launch, &["forget", "anonymous"]).await;
    assert_mentions(forgotten.success(), "Took the name off the totals of");
    gateway.stop().await;
    let printed = stats(&launch, "caller", &[]).await;
    assert_has(&rows(&printed)[0], json!({"caller": "(forgotten)", "calls": 15}));
    assert_has(&rows(&printed)[1], json!({"caller": "ada", "calls": 10}));
    assert_omits(printed.stdout, "anonymous");
}
