//! The counts and durations of calls, and their text for Prometheus.
//!
//! These bypass the `metrics` recorder, which would store every duration until its next upkeep. Here a call only adds
//! to four counters.

use std::{
    fmt::{self, Display, Formatter},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use dashmap::DashMap;
use foldhash::{HashMap, fast::RandomState};
use portico_protocol::{Call, Method};

use crate::common::outcome::OutcomeKind;

const CALLS: &str = "portico_calls_total";
const DURATIONS: &str = "portico_call_duration_seconds";
const TOOL_DURATIONS: &str = "portico_tool_duration_seconds";
/// The upper bounds of the buckets, in seconds.
const BUCKET_BOUNDS: [f64; 18] = [
    0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0,
    300.0,
];
/// These calls never ran, and would make a slow tool look fast.
const TURNED_AWAY: [OutcomeKind; 3] = [OutcomeKind::Invalid, OutcomeKind::Refused, OutcomeKind::NeedsAccount];
/// An upstream that keeps inventing tools must not grow the metrics without end.
const MAX_TOOLS: usize = 10_000;

/// Every series, by upstream and then by `method as usize`. No client chooses a key, so the hasher need not
/// resist collisions that are made on purpose.
#[derive(Debug, Default)]
pub struct CallSeries(DashMap<Arc<str>, [MethodSeries; Method::ALL.len()], RandomState>);

/// The calls of one method at one upstream. A histogram for each tool would multiply the series by twenty, so
/// a tool has only a sum and a count, which give its mean.
#[derive(Debug, Default)]
struct MethodSeries {
    by_name: HashMap<String, Arc<ToolSeries>>,
    durations: Option<Arc<Histogram>>,
}

#[derive(Debug)]
pub(super) struct ToolSeries {
    /// Indexed by `OutcomeKind as usize`.
    calls: [AtomicU64; OutcomeKind::NAMES.len()],
    /// The time of the calls that were not turned away.
    microseconds: AtomicU64,
    durations: Arc<Histogram>,
}

#[derive(Debug, Default)]
struct Histogram {
    /// The sum of all durations. In nanoseconds it would wrap after a few weeks of many long calls.
    microseconds: AtomicU64,
    /// Each call is counted in one bucket only. The last is for those past every bound.
    buckets: [AtomicU64; BUCKET_BOUNDS.len() + 1],
}

impl ToolSeries {
    pub(super) fn record(&self, kind: OutcomeKind, duration: Duration) {
        let Histogram { microseconds, buckets } = &*self.durations;
        let seconds = duration.as_secs_f64();
        self.calls[kind as usize].fetch_add(1, Relaxed);
        buckets[BUCKET_BOUNDS.partition_point(|bound| *bound < seconds)].fetch_add(1, Relaxed);
        let elapsed = (seconds * 1e6).round() as u64;
        microseconds.fetch_add(elapsed, Relaxed);
        if !TURNED_AWAY.contains(&kind) {
            self.microseconds.fetch_add(elapsed, Relaxed);
        }
    }

    fn timed_calls(&self) -> u64 {
        let is_timed = |(index, _): &(usize, _)| TURNED_AWAY.iter().all(|kind| *kind as usize != *index);
        self.calls.iter().enumerate().filter(is_timed).map(|(_, count)| count.load(Relaxed)).sum()
    }
}

impl CallSeries {
    pub(super) fn of(&self, call: &Call) -> Arc<ToolSeries> {
        let tool = call.listed_name().unwrap_or_default();
        let known = self.0.get(call.upstream_label());
        if let Some(series) =
            known.and_then(|methods| methods[call.method as usize].by_name.get(tool).cloned())
        {
            return series;
        }
        let mut methods = self.0.entry(call.upstream_label().into()).or_default();
        let MethodSeries { by_name, durations } = &mut methods[call.method as usize];
        let tool = if by_name.len() < MAX_TOOLS { tool } else { "(other)" };
        let durations = Arc::clone(durations.get_or_insert_default());
        let new = || Arc::new(ToolSeries { calls: Default::default(), microseconds: 0.into(), durations });
        Arc::clone(by_name.entry(tool.to_owned()).or_insert_with(new))
    }

    /// Gives `write` the labels and the series of each method of each upstream.
    fn for_each_method(&self, mut write: impl FnMut(&str, &MethodSeries) -> fmt::Result) -> fmt::Result {
        self.0.iter().try_for_each(|methods| {
            let upstream = escaped(methods.key());
            Method::ALL.iter().zip(methods.value()).try_for_each(|(method, tools)| {
                write(&format!(r#"upstream="{upstream}",method="{}""#, method.name()), tools)
            })
        })
    }
}

/// Writes Prometheus's text format.
impl Display for CallSeries {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "# HELP {CALLS} Calls that have ended.\n# TYPE {CALLS} counter")?;
        self.for_each_method(|labels, tools| {
            for (tool, series) in &tools.by_name {
                let tool = escaped(tool);
                let counts =
                    OutcomeKind::NAMES.iter().zip(series.calls.iter().map(|count| count.load(Relaxed)));
                for (outcome, count) in counts.filter(|(_, count)| *count > 0) {
                    writeln!(f, r#"{CALLS}{{{labels},tool="{tool}",outcome="{outcome}"}} {count}"#)?;
                }
            }
            Ok(())
        })?;
        writeln!(f, "\n# HELP {DURATIONS} Time from taking a call in to its last message.")?;
        writeln!(f, "# TYPE {DURATIONS} histogram")?;
        self.for_each_method(|labels, tools| {
            let Some(durations) = &tools.durations else { return Ok(()) };
            let mut count = 0;
            let bounds = BUCKET_BOUNDS.iter().map(f64::to_string).chain(["+Inf".into()]);
            for (bound, bucket) in bounds.zip(&durations.buckets) {
                count += bucket.load(Relaxed);
                writeln!(f, r#"{DURATIONS}_bucket{{{labels},le="{bound}"}} {count}"#)?;
            }
            let sum = durations.microseconds.load(Relaxed) as f64 / 1e6;
            writeln!(f, "{DURATIONS}_sum{{{labels}}} {sum}\n{DURATIONS}_count{{{labels}}} {count}")
        })?;
        writeln!(f, "\n# HELP {TOOL_DURATIONS} Time of the calls that were not turned away, for each tool.")?;
        writeln!(f, "# TYPE {TOOL_DURATIONS} summary")?;
        self.for_each_method(|labels, tools| {
            for (tool, series) in tools.by_name.iter().filter(|(tool, _)| !tool.is_empty()) {
                let labels = format!(r#"{labels},tool="{}""#, escaped(tool));
                let sum = series.microseconds.load(Relaxed) as f64 / 1e6;
                writeln!(f, "{TOOL_DURATIONS}_sum{{{labels}}} {sum}")?;
                writeln!(f, "{TOOL_DURATIONS}_count{{{labels}}} {}", series.timed_calls())?;
            }
            Ok(())
        })?;
        writeln!(f)
    }
}

/// The exporter's own function leaves a doubled backslash as it is, which gives two names one label.
fn escaped(label: &str) -> String {
    label.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(all: &CallSeries, start: &str) -> Vec<String> {
        let text = all.to_string();
        let mut lines: Vec<_> =
            text.lines().filter_map(|line| line.strip_prefix(start)).map(str::to_owned).collect();
        lines.sort();
        lines
    }

    #[test]
    fn the_tools_of_an_upstream_share_buckets_that_each_hold_all_up_to_their_bound() {
        let all = CallSeries::default();
        for (tool, micros) in [("a", 500), ("b", 501), ("a", 301_000_000)] {
            all.of(&Call::example("up", tool)).record(OutcomeKind::Ok, Duration::from_micros(micros));
        }
        let value = |part, bound| {
            lines(&all, &format!(r#"{DURATIONS}_{part}{{upstream="up",method="tools/call"{bound}}} "#))
                .concat()
        };
        let buckets =
            ["0.0005", "0.001", "1", "300", "+Inf"].map(|le| value("bucket", format!(r#",le="{le}""#)));
        assert_eq!(buckets, ["1", "2", "2", "2", "3"]);
        assert_eq!(["sum", "count"].map(|part| value(part, String::new())), ["301.001001", "3"]);
    }

    #[test]
    fn every_name_has_a_label_of_its_own_until_there_are_too_many() {
        let all = CallSeries::default();
        let odd = ["a\\", "a\\\\", "a\\\"\n"].map(str::to_owned);
        for tool in odd.into_iter().chain((0..MAX_TOOLS).map(|number| format!("t{number}"))) {
            all.of(&Call::example("up", &tool)).record(OutcomeKind::Timeout, Duration::ZERO);
        }
        let lines = lines(&all, r#"portico_calls_total{upstream="up",method="tools/call",tool="#);
        let first: Vec<_> =
            lines[..4].iter().map(|line| line.replace(r#",outcome="timeout"}"#, "")).collect();
        assert_eq!(first, [r#""(other)" 3"#, r#""a\\" 1"#, r#""a\\\"\n" 1"#, r#""a\\\\" 1"#]);
        assert_eq!(lines.len(), MAX_TOOLS + 1);
    }
}
