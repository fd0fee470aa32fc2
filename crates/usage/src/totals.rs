//! The calls of one day, added up.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use indexmap::{Equivalent, IndexMap};
use portico_telemetry::call_stats::{bucket_of, middle_of};
use serde::{Deserialize, Serialize};

/// Stands for the names that found no room.
pub const OTHER: &str = "(other)";
/// Stands for the callers who have been forgotten.
pub const FORGOTTEN: &str = "(forgotten)";
/// The upstream of a call whose name is unknown.
pub const UNROUTED: &str = "(unrouted)";

/// With this many rows, new ones do without their tool. With twice as many, they do without every name.
const MAX_DETAILED_ROWS: usize = 5000;
const MAX_NAME_BYTES: usize = 256;

/// What the calls of one row have in common. The names are the journal's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Labels<Text> {
    /// Who called.
    pub caller: Text,
    /// Where the call went.
    pub upstream: Text,
    /// The tool, or the method of a call that has none. An [`UNROUTED`] call has neither.
    pub tool: Option<Text>,
    /// Whether the call worked.
    pub is_ok: bool,
}

impl<Text: AsRef<str>> Labels<Text> {
    fn map<'a, New>(&'a self, convert: impl Fn(&'a str) -> New) -> Labels<New> {
        Labels {
            caller: convert(self.caller.as_ref()),
            upstream: convert(self.upstream.as_ref()),
            tool: self.tool.as_ref().map(|tool| convert(tool.as_ref())),
            is_ok: self.is_ok,
        }
    }
}

/// This lets a call find its row without copying its names.
impl Equivalent<Labels<String>> for Labels<&str> {
    fn equivalent(&self, key: &Labels<String>) -> bool {
        *self == key.map(|name| name)
    }
}

fn shortened(name: &str) -> &str {
    &name[..name.floor_char_boundary(MAX_NAME_BYTES)]
}

/// The journal cuts times off at the millisecond. Uncut, the totals would seem to begin after their own first call.
fn as_journalled(time: SystemTime) -> SystemTime {
    let nanos = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().subsec_nanos();
    time - Duration::from_nanos((nanos % 1_000_000).into())
}

/// How many calls took how long.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Durations(BTreeMap<u8, u64>);

impl Durations {
    /// Each duration, to within 5%, with its number of calls.
    pub fn iter(&self) -> impl Iterator<Item = (Duration, u64)> {
        self.0.iter().map(|(bucket, count)| (middle_of(*bucket), *count))
    }

    fn add(&mut self, bucket: u8, count: u64) {
        let total = self.0.entry(bucket).or_default();
        *total = total.saturating_add(count);
    }
}

/// Calls, in a bounded number of rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Totals {
    /// When the first of them ended. No call from before then is counted here.
    pub began: SystemTime,
    #[serde(with = "indexmap::map::serde_seq")]
    rows: IndexMap<Labels<String>, Durations>,
}

impl Totals {
    pub(crate) fn new(began: SystemTime) -> Self {
        Self { began: as_journalled(began), rows: IndexMap::new() }
    }

    /// Every row.
    pub fn rows(&self) -> impl Iterator<Item = (Labels<&str>, &Durations)> {
        self.rows.iter().map(|(labels, durations)| (labels.map(|name| name), durations))
    }

    /// How many calls there are.
    pub fn calls(&self) -> u64 {
        self.rows.values().flat_map(|durations| durations.0.values()).sum()
    }

    pub(crate) fn count(&mut self, labels: Labels<&str>, ended: SystemTime, duration: Duration) {
        self.began = self.began.min(as_journalled(ended));
        // Callers can make up names without end, which would crowd out the real ones.
        let labels = Labels { tool: labels.tool.filter(|_| labels.upstream != UNROUTED), ..labels };
        self.row(labels.map(shortened)).add(bucket_of(duration), 1);
    }

    /// Adds the calls of `other`, without the names of the callers in `forgotten`.
    pub(crate) fn add(&mut self, other: &Self, forgotten: &[&str]) {
        self.began = self.began.min(other.began);
        for (labels, durations) in other.rows() {
            let is_forgotten = forgotten.iter().any(|name| shortened(name) == labels.caller);
            let row = self.row(if is_forgotten { Labels { caller: FORGOTTEN, ..labels } } else { labels });
            durations.0.iter().for_each(|(bucket, count)| row.add(*bucket, *count));
        }
    }

    /// Takes a caller's name off their calls, and says whether there were any.
    pub(crate) fn forget(&mut self, caller: &str) -> bool {
        let has_calls = self.rows.keys().any(|labels| labels.caller == shortened(caller));
        if has_calls {
            let named = std::mem::replace(self, Self::new(self.began));
            self.add(&named, &[caller]);
        }
        has_calls
    }

    fn row(&mut self, labels: Labels<&str>) -> &mut Durations {
        if let Some(index) = self.rows.get_index_of(&labels) {
            return &mut self.rows[index];
        }
        let without_tool = Labels { tool: Some(OTHER), ..labels };
        let labels = match self.rows.len() / MAX_DETAILED_ROWS {
            0 => labels,
            1 => without_tool,
            _ if self.rows.contains_key(&without_tool) => without_tool,
            _ => Labels { caller: OTHER, upstream: OTHER, ..without_tool },
        };
        self.rows.entry(labels.map(str::to_owned)).or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_are_bounded_and_every_call_is_still_counted() {
        let now = SystemTime::now();
        let mut totals = Totals::new(now);
        let mut count = |caller: &str, upstream, tool: &str| {
            totals.count(Labels { caller, upstream, tool: Some(tool), is_ok: true }, now, Duration::ZERO);
        };
        let names: Vec<_> = (0..3 * MAX_DETAILED_ROWS).map(|number| number.to_string()).collect();
        names.iter().for_each(|name| count("ada", UNROUTED, name));
        names.iter().for_each(|name| count("ada", "up", name));
        names.iter().for_each(|name| count(name, "up", "tool"));

        let labels: Vec<_> = totals.rows().map(|(labels, _)| (labels.caller, labels.tool)).collect();
        assert_eq!(labels[..2], [("ada", None), ("ada", Some("0"))]);
        assert_eq!(labels[MAX_DETAILED_ROWS], ("ada", Some(OTHER)));
        assert_eq!(labels[2 * MAX_DETAILED_ROWS..], [(OTHER, Some(OTHER))]);
        assert_eq!(totals.calls(), 3 * names.len() as u64);
    }
}
