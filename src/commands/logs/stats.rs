//! Statistics for any number of journal lines, in a fixed amount of memory.

use std::{cmp::Reverse, fmt};

use portico_telemetry::journal::Entry;
use portico_usage::{Rows, UNROUTED};
use serde::{Serialize, Serializer};

use super::{
    line::name,
    usage::{Grouping, Labels, Report, Usage},
};
use crate::render;

pub struct Stats {
    pub usage: Usage,
    /// The key is an upstream and an event.
    events: Rows<u64>,
}

impl Stats {
    pub fn new(by: Grouping) -> Self {
        Self { usage: Usage::new(by), events: Rows::default() }
    }

    pub fn add(&mut self, entry: &Entry) {
        let upstream = entry.upstream.as_deref();
        if let Some(event) = &entry.event {
            let count = self.events.get_mut(vec![name(upstream), name(Some(event))]);
            *count = count.saturating_add(entry.count());
            return;
        }
        let labels = Labels {
            caller: entry.caller.as_deref(),
            upstream,
            // Callers can make up names without end, which would crowd out the real ones.
            tool: (upstream != Some(UNROUTED)).then(|| entry.action()),
            day: entry.time.split_once('T').map(|(day, _)| day),
        };
        self.usage.row(&labels).add_calls(1, entry.duration(), entry.ok == Some(true));
    }

    pub fn summary(self) -> Summary {
        let events = self.events.into_iter().filter_map(|(key, count)| {
            let [upstream, event] = key.try_into().ok()?;
            Some(Event { event, upstream, count })
        });
        let mut events: Vec<_> = events.collect();
        events.sort_by_key(|event| Reverse(event.count));
        Summary { tools: self.usage.report(), events }
    }
}

/// Both lists have the most frequent first.
#[derive(Serialize)]
pub struct Summary {
    #[serde(serialize_with = "rows_alone")]
    tools: Report,
    events: Vec<Event>,
}

fn rows_alone<S: Serializer>(report: &Report, serializer: S) -> Result<S::Ok, S::Error> {
    report.rows.serialize(serializer)
}

#[derive(Serialize)]
struct Event {
    event: String,
    upstream: String,
    count: u64,
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cells = |row: &Event| [row.upstream.clone(), row.event.clone(), row.count.to_string()];
        let events = render::table(["UPSTREAM", "EVENT", "COUNT"], 2.., self.events.iter().map(cells));
        let tools = &self.tools;
        match (tools.rows.is_empty(), self.events.is_empty()) {
            (true, true) => f.write_str("No line matches."),
            (false, true) => tools.fmt(f),
            (true, false) => f.write_str(&events),
            (false, false) => write!(f, "{tools}\n\n{events}"),
        }
    }
}
