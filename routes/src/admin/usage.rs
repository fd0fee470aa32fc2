//! Who used what, from the daily totals of every replica.

use std::cmp::Reverse;

use askama::Template;
use axum::{extract::Query, response::Response};
use portico_telemetry::call_stats::CallSample;
use portico_usage::{Day, History, KEPT_DAYS, Labels, Rows};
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

impl Ranking {
    /// Each group has a name, and then the upstream that qualifies it, if any.
    fn new(kind: &'static str, groups: Rows<CallSample>) -> Self {
        let rows = groups.into_iter().map(|(names, sample)| {
            let mut names = names.into_iter();
            Row { name: names.next().unwrap_or_default(), upstream: names.next().unwrap_or_default(), sample }
        });
        let mut rows: Vec<_> = rows.collect();
        rows.sort_by_cached_key(|row| Reverse(row.sample.calls()));
        let left_out = rows.len().saturating_sub(SHOWN_ROWS);
        rows.truncate(SHOWN_ROWS);
        Self { kind, rows, left_out }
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
    let [mut callers, mut upstreams, mut tools]: [Rows<CallSample>; 3] = Default::default();
    for day in Day::latest(days) {
        let mut of_day = CallSample::default();
        let totals = history.read(day).await?;
        for (Labels { caller, upstream, tool, is_ok }, durations) in totals.iter().flat_map(|it| it.rows()) {
            let caller = callers.get_mut(vec![caller.into()]);
            let tool = tools.get_mut(vec![tool.unwrap_or("–").into(), upstream.into()]);
            let upstream = upstreams.get_mut(vec![upstream.into()]);
            for sample in [&mut whole, &mut of_day, caller, upstream, tool] {
                durations.iter().for_each(|(duration, count)| sample.add(count, duration, is_ok));
            }
        }
        by_day.push((day.to_string(), of_day));
    }
    let rankings =
        [Ranking::new("Caller", callers), Ranking::new("Upstream", upstreams), Ranking::new("Tool", tools)];
    let charts = charts::of_days(by_day, &whole);
    Ok(html(&UsagePage { page, days, is_behind, calls: whole.calls(), charts, rankings }))
}
