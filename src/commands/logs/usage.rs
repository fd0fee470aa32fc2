//! Calls added up by caller, upstream, tool or day.
//!
//! [`Usage`] knows nothing of where its figures come from. A source finds a row by its [`Labels`], and adds to it.

use std::{cmp::Reverse, fmt, time::Duration};

use hdrhistogram::Histogram;
use portico_usage::Rows;
use serde::Serialize;

use super::{csv, line::name};
use crate::render;

/// What a row stands for.
#[derive(Clone, Copy, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Grouping {
    Caller,
    Upstream,
    Tool,
    Day,
}

/// All that calls can be grouped by.
pub struct Labels<'a> {
    pub caller: Option<&'a str>,
    pub upstream: Option<&'a str>,
    pub tool: Option<&'a str>,
    /// A date in UTC, such as `2026-01-31`.
    pub day: Option<&'a str>,
}

impl Grouping {
    fn columns(self) -> &'static [&'static str] {
        match self {
            Self::Caller => &["caller"],
            Self::Upstream => &["upstream"],
            Self::Tool => &["upstream", "tool"],
            Self::Day => &["day"],
        }
    }

    fn key(self, labels: &Labels<'_>) -> Vec<String> {
        match self {
            Self::Caller => vec![name(labels.caller)],
            Self::Upstream => vec![name(labels.upstream)],
            Self::Tool => vec![name(labels.upstream), name(labels.tool)],
            Self::Day => vec![name(labels.day)],
        }
    }
}

/// The calls of one row.
pub struct Totals {
    calls: u64,
    errors: u64,
    micros: Histogram<u64>,
}

impl Default for Totals {
    fn default() -> Self {
        // Two significant digits keep the error within 1%, and the histogram within 50 KiB.
        Self { calls: 0, errors: 0, micros: Histogram::new(2).expect("up to five digits are supported") }
    }
}

impl Totals {
    pub fn add_calls(&mut self, count: u64, duration: Duration, is_ok: bool) {
        self.calls += count;
        self.errors += if is_ok { 0 } else { count };
        // This cannot fail, since the histogram grows to take any duration that the journal can express.
        _ = self.micros.record_n(duration.as_micros() as u64, count);
    }
}

pub struct Usage {
    by: Grouping,
    rows: Rows<Totals>,
}

impl Usage {
    pub fn new(by: Grouping) -> Self {
        Self { by, rows: Rows::default() }
    }

    pub fn row(&mut self, labels: &Labels<'_>) -> &mut Totals {
        self.rows.get_mut(self.by.key(labels))
    }

    /// Days are in their order, and anything else has the most calls first.
    pub fn report(self) -> Report {
        let rows = self.rows.into_iter().map(|(key, Totals { calls, errors, micros })| {
            let [p50_ms, p95_ms, p99_ms] = [0.5, 0.95, 0.99]
                .map(|quantile| micros.median_equivalent(micros.value_at_quantile(quantile)) as f64 / 1000.0);
            let names = self.by.columns().iter().copied().zip(key).collect();
            Row { names, calls, errors, error_rate: errors as f64 / calls as f64, p50_ms, p95_ms, p99_ms }
        });
        let mut rows: Vec<_> = rows.collect();
        if self.by != Grouping::Day {
            rows.sort_by_key(|row| Reverse(row.calls));
        }
        Report { by: self.by, rows }
    }
}

#[derive(Serialize)]
pub struct Report {
    by: Grouping,
    pub rows: Vec<Row>,
}

#[derive(Serialize)]
pub struct Row {
    /// Each of the grouping's columns, with its value.
    #[serde(flatten, serialize_with = "as_members")]
    names: Vec<(&'static str, String)>,
    calls: u64,
    errors: u64,
    error_rate: f64,
    p50_ms: f64,
    p95_ms: f64,
    p99_ms: f64,
}

fn as_members<S: serde::Serializer>(names: &[(&str, String)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(names.iter().map(|(column, name)| (column, name)))
}

impl Report {
    pub fn csv(&self) -> String {
        let mut lines = vec![self.by.columns().join(",") + ",calls,errors,error_rate,p50_ms,p95_ms,p99_ms"];
        for Row { names, calls, errors, error_rate, p50_ms, p95_ms, p99_ms } in &self.rows {
            let cell = if self.by == Grouping::Day { csv::date } else { csv::text };
            let names = names.iter().map(|(_, name)| cell(name)).collect::<Vec<_>>().join(",");
            lines.push(format!("{names},{calls},{errors},{error_rate:.4},{p50_ms},{p95_ms},{p99_ms}"));
        }
        lines.join("\n")
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.rows.is_empty() {
            return f.write_str("No call matches.");
        }
        let columns = self.by.columns();
        let figures = ["CALLS", "ERRORS", "P50", "P95", "P99"].map(String::from);
        let headings = columns.iter().map(|column| column.to_uppercase()).chain(figures);
        let rows = self.rows.iter().map(|row| {
            let counts = [row.calls.to_string(), format!("{:.1}%", 100.0 * row.error_rate)];
            let latencies = [row.p50_ms, row.p95_ms, row.p99_ms]
                .map(|millis| render::duration(Duration::from_secs_f64(millis / 1000.0)));
            row.names.iter().map(|(_, name)| name.clone()).chain(counts).chain(latencies).collect::<Vec<_>>()
        });
        f.write_str(&render::table_of_any_width(headings, columns.len().., rows))
    }
}
