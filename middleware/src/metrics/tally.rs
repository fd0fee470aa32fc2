//! The counts and durations of calls, and their text for Prometheus.
//!
//! The recorder would keep every duration until its next upkeep, behind several pointers. Here a call adds to
//! three numbers.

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

use super::Ending;
use crate::audit::UNROUTED;

const CALLS: &str = "portico_calls_total";
const DURATIONS: &str = "portico_call_duration_seconds";
/// The upper bounds of the buckets, in seconds.
const BOUNDS: [f64; 18] = [
    0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0,
    300.0,
];
/// An upstream that keeps inventing tools must not grow the metrics without end.
const MAX_TOOLS: usize = 10_000;

/// Every series, by upstream and then by `method as usize`. No client chooses a key, so the hashes need not
/// stand up to one.
#[derive(Debug, Default)]
pub struct Tally(DashMap<Arc<str>, [Tools; Method::ALL.len()], RandomState>);

/// The calls of one method at one upstream. A histogram for each tool would multiply the series by twenty.
#[derive(Debug, Default)]
struct Tools {
    by_name: HashMap<String, Arc<Series>>,
    durations: Option<Arc<Durations>>,
}

#[derive(Debug)]
pub(super) struct Series {
    /// By `ending as usize`.
    calls: [AtomicU64; Ending::NAMES.len()],
    durations: Arc<Durations>,
}

#[derive(Debug, Default)]
struct Durations {
    /// In nanoseconds it would wrap after a few weeks of many long calls.
    microseconds: AtomicU64,
    /// Each call is in one. The last is for those past every bound.
    buckets: [AtomicU64; BOUNDS.len() + 1],
}

impl Series {
    pub(super) fn record(&self, ending: Ending, duration: Duration) {
        let (Durations { microseconds, buckets }, seconds) = (&*self.durations, duration.as_secs_f64());
        self.calls[ending as usize].fetch_add(1, Relaxed);
        buckets[BOUNDS.partition_point(|bound| *bound < seconds)].fetch_add(1, Relaxed);
        microseconds.fetch_add((seconds * 1e6).round() as u64, Relaxed);
    }
}

impl Tally {
    pub(super) fn series_of(&self, call: &Call) -> Arc<Series> {
        let (upstream, tool) = (call.upstream(), call.listed_name().unwrap_or_default());
        let known = self.0.get(upstream.map_or(UNROUTED, |upstream| upstream));
        if let Some(series) =
            known.and_then(|methods| methods[call.method as usize].by_name.get(tool).cloned())
        {
            return series;
        }
        let mut methods = self.0.entry(upstream.map_or_else(|| UNROUTED.into(), Arc::clone)).or_default();
        let Tools { by_name, durations } = &mut methods[call.method as usize];
        let tool = if by_name.len() < MAX_TOOLS { tool } else { "(other)" };
        let new = || {
            Arc::new(Series {
                calls: Default::default(),
                durations: Arc::clone(durations.get_or_insert_default()),
            })
        };
        Arc::clone(by_name.entry(tool.to_owned()).or_insert_with(new))
    }

    /// Gives `write` the labels and the series of each method of each upstream.
    fn each(&self, mut write: impl FnMut(&str, &Tools) -> fmt::Result) -> fmt::Result {
        self.0.iter().try_for_each(|methods| {
            let upstream = escaped(methods.key());
            Method::ALL.iter().zip(methods.value()).try_for_each(|(method, tools)| {
                write(&format!(r#"upstream="{upstream}",method="{}""#, method.name()), tools)
            })
        })
    }
}

/// In Prometheus's text format.
impl Display for Tally {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "# HELP {CALLS} Calls that have ended.\n# TYPE {CALLS} counter")?;
        self.each(|labels, tools| {
            for (tool, series) in &tools.by_name {
                let counts = Ending::NAMES.iter().zip(series.calls.iter().map(|count| count.load(Relaxed)));
                for (outcome, count) in counts.filter(|(_, count)| *count > 0) {
                    writeln!(
                        f,
                        r#"{CALLS}{{{labels},tool="{}",outcome="{outcome}"}} {count}"#,
                        escaped(tool)
                    )?;
                }
            }
            Ok(())
        })?;
        writeln!(f, "\n# HELP {DURATIONS} Time from taking a call in to its last message.")?;
        writeln!(f, "# TYPE {DURATIONS} histogram")?;
        self.each(|labels, tools| {
            let (Some(durations), mut count) = (&tools.durations, 0) else { return Ok(()) };
            let bounds = BOUNDS.iter().map(f64::to_string).chain(["+Inf".into()]);
            for (bound, bucket) in bounds.zip(&durations.buckets) {
                count += bucket.load(Relaxed);
                writeln!(f, r#"{DURATIONS}_bucket{{{labels},le="{bound}"}} {count}"#)?;
            }
            let sum = durations.microseconds.load(Relaxed) as f64 / 1e6;
            writeln!(f, "{DURATIONS}_sum{{{labels}}} {sum}\n{DURATIONS}_count{{{labels}}} {count}")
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

    fn lines(tally: &Tally, start: &str) -> Vec<String> {
        let text = tally.to_string();
        let mut lines: Vec<_> =
            text.lines().filter_map(|line| line.strip_prefix(start)).map(str::to_owned).collect();
        lines.sort();
        lines
    }

    #[test]
    fn the_tools_of_an_upstream_share_buckets_that_each_hold_all_up_to_their_bound() {
        let tally = Tally::default();
        for (tool, micros) in [("a", 500), ("b", 501), ("a", 301_000_000)] {
            tally.series_of(&Call::example("up", tool)).record(Ending::Ok, Duration::from_micros(micros));
        }
        let value = |part, bound| {
            lines(&tally, &format!(r#"{DURATIONS}_{part}{{upstream="up",method="tools/call"{bound}}} "#))
                .concat()
        };
        let buckets =
            ["0.0005", "0.001", "1", "300", "+Inf"].map(|le| value("bucket", format!(r#",le="{le}""#)));
        assert_eq!(buckets, ["1", "2", "2", "2", "3"]);
        assert_eq!(["sum", "count"].map(|part| value(part, String::new())), ["301.001001", "3"]);
    }

    #[test]
    fn every_name_has_a_label_of_its_own_until_there_are_too_many() {
        let tally = Tally::default();
        let odd = ["a\\", "a\\\\", "a\\\"\n"].map(str::to_owned);
        for tool in odd.into_iter().chain((0..MAX_TOOLS).map(|number| format!("t{number}"))) {
            tally.series_of(&Call::example("up", &tool)).record(Ending::Timeout, Duration::ZERO);
        }
        let lines = lines(&tally, r#"portico_calls_total{upstream="up",method="tools/call",tool="#);
        let first: Vec<_> =
            lines[..4].iter().map(|line| line.replace(r#",outcome="timeout"}"#, "")).collect();
        assert_eq!(first, [r#""(other)" 3"#, r#""a\\" 1"#, r#""a\\\"\n" 1"#, r#""a\\\\" 1"#]);
        assert_eq!(lines.len(), MAX_TOOLS + 1);
    }
}
