//! Statistics for any number of journal lines, in a fixed amount of memory.

use std::{cmp::Reverse, collections::BTreeMap, fmt, time::Duration};

use hdrhistogram::Histogram;
use portico_telemetry::journal::Entry;
use serde::Serialize;

use super::line::name;
use crate::render;

/// Callers choose names, so the rows are limited. Any further names share the row `(other)`.
const MAX_ROWS: usize = 2000;
const OTHER: &str = "(other)";
const UNROUTED: &str = "(unrouted)";

/// The key is an upstream, and a tool or an event.
type Rows<T> = BTreeMap<[String; 2], T>;

#[derive(Default)]
pub struct Stats {
    calls: Rows<Calls>,
    events: Rows<u64>,
}

struct Calls {
    errors: u64,
    micros: Histogram<u64>,
}

impl Default for Calls {
    fn default() -> Self {
        // Two significant digits keep the error within 1%, and the histogram within 50 KiB.
        Self { errors: 0, micros: Histogram::new(2).expect("up to five digits are supported") }
    }
}

fn row<'a, T: Default>(rows: &'a mut Rows<T>, upstream: Option<&str>, what: &str) -> &'a mut T {
    let key = [upstream, Some(what)].map(name);
    let has_room = rows.len() < MAX_ROWS || rows.contains_key(&key);
    rows.entry(if has_room { key } else { [OTHER; 2].map(String::from) }).or_default()
}

impl Stats {
    pub fn add(&mut self, entry: &Entry) {
        let upstream = entry.upstream.as_deref();
        if let Some(event) = &entry.event {
            let count = row(&mut self.events, upstream, event);
            *count = count.saturating_add(entry.count());
            return;
        }
        // Callers can make up names without end, which would crowd out the real ones.
        let calls =
            row(&mut self.calls, upstream, if upstream == Some(UNROUTED) { "-" } else { entry.action() });
        calls.errors += u64::from(entry.ok == Some(false));
        // This cannot fail, since the histogram grows to take any duration that the journal can express.
        _ = calls.micros.record(entry.duration().as_micros() as u64);
    }

    pub fn summary(self) -> Summary {
        let tools = self.calls.into_iter().map(|([upstream, tool], Calls { errors, micros })| {
            let [p50_ms, p95_ms, p99_ms] = [0.5, 0.95, 0.99]
                .map(|quantile| micros.median_equivalent(micros.value_at_quantile(quantile)) as f64 / 1000.0);
            let calls = micros.len();
            let error_rate = errors as f64 / calls as f64;
            Tool { upstream, tool, calls, errors, error_rate, p50_ms, p95_ms, p99_ms }
        });
        let events =
            self.events.into_iter().map(|([upstream, event], count)| Event { event, upstream, count });
        let mut summary = Summary { tools: tools.collect(), events: events.collect() };
        summary.tools.sort_by_key(|tool| Reverse(tool.calls));
        summary.events.sort_by_key(|event| Reverse(event.count));
        summary
    }
}

/// Both lists have the most frequent first.
#[derive(Serialize)]
pub struct Summary {
    tools: Vec<Tool>,
    events: Vec<Event>,
}

#[derive(Serialize)]
struct Tool {
    upstream: String,
    tool: String,
    calls: u64,
    errors: u64,
    error_rate: f64,
    p50_ms: f64,
    p95_ms: f64,
    p99_ms: f64,
}

#[derive(Serialize)]
struct Event {
    event: String,
    upstream: String,
    count: u64,
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tools = self.tools.iter().map(|tool| {
            let [p50, p95, p99] = [tool.p50_ms, tool.p95_ms, tool.p99_ms]
                .map(|millis| render::duration(Duration::from_secs_f64(millis / 1000.0)));
            let errors = format!("{:.1}%", 100.0 * tool.error_rate);
            [tool.upstream.clone(), tool.tool.clone(), tool.calls.to_string(), errors, p50, p95, p99]
        });
        let cells = |row: &Event| [row.upstream.clone(), row.event.clone(), row.count.to_string()];
        let events = self.events.iter().map(cells);
        let tools = render::table(["UPSTREAM", "TOOL", "CALLS", "ERRORS", "P50", "P95", "P99"], 2.., tools);
        let events = render::table(["UPSTREAM", "EVENT", "COUNT"], 2.., events);
        match (self.tools.is_empty(), self.events.is_empty()) {
            (true, true) => f.write_str("No line matches."),
            (false, true) => f.write_str(&tools),
            (true, false) => f.write_str(&events),
            (false, false) => write!(f, "{tools}\n\n{events}"),
        }
    }
}
