//! Who used what, from the daily totals of every replica.

use std::{cmp::Reverse, collections::BTreeMap};

use askama::Template;
use axum::{extract::Query, response::Response};
use portico_telemetry::call_stats::CallSample;
use portico_usage::{Day, History, KEPT_DAYS, Labels, OTHER};
use serde::Deserialize;

use super::{
    AdminError, AdminState, Page, Result,
    charts::{self, Chart},
    html, words,
};

/// The periods that the page offers, in days.
const PERIODS: [u32; 4] = [7, 30, 90, KEPT_DAYS];
const DEFAULT_PERIOD: u32 = 30;
const SHOWN_ROWS: usize = 15;
/// Each row has a histogram of 2 KiB, and callers come and go. Further names share one row.
const MAX_ROWS: usize = 10_000;

#[derive(Deserialize)]
pub struct Choice {
    days: Option<String>,
}

#[derive(Template)]
#[template(path = "admin/usage.html")]
struct UsagePage {
    page: Page,
    days: u32,
    is_behind: bool,
    calls: u64,
    charts: [Chart; 3],
    rankings: [Ranking; 3],
}

/// Calls by a name, and by the upstream that qualifies it, if any.
#[derive(Default)]
struct Groups(BTreeMap<(String, String), CallSample>);

/// The busiest groups of one kind.
struct Ranking {
    kind: &'static str,
    rows: Vec<Row>,
    /// How many more there are.
    left_out: usize,
}

struct Row {
    name: String,
    upstream: String,
    sample: CallSample,
}

impl UsagePage {
    fn share(&self, row: &Row) -> String {
        words::percentage(row.sample.calls(), self.calls)
    }
}

impl Row {
    fn error_rate(&self) -> String {
        words::percentage(self.sample.errors, self.sample.calls())
    }
}

impl Groups {
    fn of(&mut self, name: &str, upstream: &str) -> &mut CallSample {
        let key = (name.to_owned(), upstream.to_owned());
        let has_room = self.0.len() < MAX_ROWS || self.0.contains_key(&key);
        self.0.entry(if has_room { key } else { (OTHER.into(), String::new()) }).or_default()
    }

    fn ranked(self, kind: &'static str) -> Ranking {
        let rows = self.0.into_iter().map(|((name, upstream), sample)| Row { name, upstream, sample });
        let mut rows: Vec<_> = rows.collect();
        rows.sort_by_cached_key(|row| Reverse(row.sample.calls()));
        let left_out = rows.len().saturating_sub(SHOWN_ROWS);
        rows.truncate(SHOWN_ROWS);
        Ranking { kind, rows, left_out }
    }
}

pub async fn show(admin: AdminState, page: Page, Query(choice): Query<Choice>) -> Result<Response> {
    let days = choice.days.map_or(Some(DEFAULT_PERIOD), |days| days.parse().ok());
    let days = days.filter(|days| (1..=KEPT_DAYS).contains(days));
    let days = days.ok_or_else(|| AdminError::invalid(format_args!("Choose from 1 to {KEPT_DAYS} days.")))?;
    let history = History::new(&admin.gateway.store);
    // Someone who has just made a call expects to see it.
    let is_behind = admin.usage.save(&history).await.is_err();

    let mut by_day = Vec::new();
    let mut whole = CallSample::default();
    let [mut callers, mut upstreams, mut tools]: [Groups; 3] = Default::default();
    for day in Day::latest(days) {
        let mut of_day = CallSample::default();
        let totals = history.read(day).await?;
        for (Labels { caller, upstream, tool, is_ok }, durations) in totals.iter().flat_map(|it| it.rows()) {
            let tool = tools.of(tool.unwrap_or("–"), upstream);
            for sample in [&mut whole, &mut of_day, callers.of(caller, ""), upstreams.of(upstream, ""), tool]
            {
                durations.iter().for_each(|(duration, count)| sample.add(count, duration, is_ok));
            }
        }
        by_day.push((day.to_string(), of_day));
    }
    let rankings = [callers.ranked("Caller"), upstreams.ranked("Upstream"), tools.ranked("Tool")];
    let charts = charts::of_days(by_day, &whole);
    Ok(html(&UsagePage { page, days, is_behind, calls: whole.calls(), charts, rankings }))
}
