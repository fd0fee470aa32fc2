//! `portico logs --stats` with `--by`, `--until` and `--csv`.

use serde_json::{Value, json};

use super::{
    logs::{call, logs, sample},
    printed::Printed,
};
use crate::harness::{assert_has, assert_mentions, column};

async fn rows(flags: &[&str]) -> Value {
    Printed::by(&logs(sample()).args(&["--stats", "--json"]).args(flags)).await.json()["rows"].take()
}

#[tokio::test]
async fn calls_are_added_up_by_each_label() {
    for (by, names) in [
        ("caller", ["ada", "ci"]),
        ("upstream", ["time", "github"]),
        ("tool", ["now", "get_issue"]),
        ("day", ["2026-01-31", "2026-02-01"]),
    ] {
        let rows = rows(&["--by", by]).await;
        assert_eq!(column(&rows, by), names);
        assert_has(&rows[0], json!({"calls": 2, "errors": 0}));
        assert_has(&rows[1], json!({"calls": 1, "errors": 1}));
    }
    let table = Printed::by(&logs(sample()).args(&["--stats", "--by", "caller"])).await;
    assert_mentions(table.success(), "CALLER  CALLS  ERRORS");
}

#[tokio::test]
async fn until_is_the_first_moment_that_is_left_out() {
    for (until, days) in [("2026-02-01", 1), ("2026-02-01T10:00:01Z", 1), ("2026-02-01T10:00:02Z", 2)] {
        assert_eq!(column(&rows(&["--by", "day", "--until", until]).await, "day").len(), days, "{until}");
    }
    let empty = logs(sample()).args(&["--since", "2026-02-01", "--until", "2026-02-01"]);
    Printed::by(&empty).await.assert_fails(1, "later than --since");
}

#[tokio::test]
async fn in_csv_names_stay_text_and_days_stay_dates() {
    let callers = ["+1", "007", "=SUM(A1)", "@home", "a, \"b\"\n"];
    let launch =
        logs(callers.map(|caller| call(1, json!({"caller": caller}))).concat()).args(&["--stats", "--csv"]);
    let printed = Printed::by(&launch.clone().args(&["--by", "caller"])).await;
    let (heading, lines) = printed.success().split_once('\n').unwrap();
    assert_eq!(heading, "caller,calls,errors,error_rate,p50_ms,p95_ms,p99_ms");
    let cells: Vec<_> = lines.lines().map(|line| line.split_once(",1,0,0.0000,").unwrap().0).collect();
    assert_eq!(cells, [r#""'+1""#, r#""'007""#, r#""'=SUM(A1)""#, r#""'@home""#, r#""a, ""b""\n""#]);
    assert_mentions(Printed::by(&launch.args(&["--by", "day"])).await.success(), "\n2026-01-31,5,0,");
}
