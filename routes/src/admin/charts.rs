//! Calls, errors and latency drawn as bars, for the last ten minutes or day by day.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use parking_lot::Mutex;
use portico_telemetry::call_stats::{CallSample, CallStats};

use super::words::{counted, grouped, latency, percentage};

const BAR_INTERVAL: Duration = Duration::from_secs(10);
const BARS: usize = 60;
const BARS_PER_MINUTE: usize = 6;

/// The counts of calls at the start of each bar's interval, the oldest first.
pub struct History {
    stats: Arc<CallStats>,
    readings: Mutex<VecDeque<CallSample>>,
}

pub struct Chart {
    pub title: &'static str,
    pub tone: &'static str,
    pub figure: String,
    pub caption: String,
    /// What the top of the chart stands for.
    pub peak: String,
    /// How far back it goes, such as `10 minutes`.
    pub period: String,
    /// How many bars there is room for.
    pub width: usize,
    /// SVG paths in a box of `width` by 100.
    pub front: String,
    pub behind: String,
    /// The position and the tooltip of each bar that has calls.
    pub hints: Vec<(usize, String)>,
}

/// What a chart's bars stand for.
struct Timeline {
    period: String,
    width: usize,
    /// The time of one bar, such as `10s`.
    step: String,
    /// The calls of each bar, the oldest first.
    samples: Vec<CallSample>,
    /// The name of each bar, if they have names.
    names: Vec<String>,
}

impl History {
    pub fn start(stats: Arc<CallStats>) -> Arc<Self> {
        let history = Arc::new(Self { readings: Mutex::new([stats.read()].into()), stats });
        tokio::spawn(Arc::clone(&history).record());
        history
    }

    async fn record(self: Arc<Self>) {
        loop {
            tokio::time::sleep(BAR_INTERVAL).await;
            let mut readings = self.readings.lock();
            if readings.len() == BARS {
                readings.pop_front();
            }
            readings.push_back(self.stats.read());
        }
    }

    pub fn charts(&self) -> [Chart; 3] {
        let mut readings = Vec::from(self.readings.lock().clone());
        let now = self.stats.read();
        let whole = now.since(&readings[0]);
        let minute = now.since(&readings[readings.len().saturating_sub(BARS_PER_MINUTE)]);
        readings.push(now);
        let timeline = Timeline {
            period: counted(BARS / BARS_PER_MINUTE, "minute"),
            width: BARS,
            step: format!("{BAR_INTERVAL:?}"),
            samples: readings.windows(2).map(|pair| pair[1].since(&pair[0])).collect(),
            names: Vec::new(),
        };
        let describe_peak = |peak| format!("peak {:.1}/s", peak as f64 / BAR_INTERVAL.as_secs_f64());
        let calls = timeline.calls(&minute, "in the last minute".into(), describe_peak);
        [Chart { title: "Call rate", ..calls }, timeline.errors(&whole), timeline.durations(&whole)]
    }
}

/// Charts with a bar for each of these dates. `whole` is their sum.
pub fn of_days(days: Vec<(String, CallSample)>, whole: &CallSample) -> [Chart; 3] {
    let width = days.len();
    let (names, samples) = days.into_iter().unzip();
    let timeline = Timeline { period: counted(width, "day"), width, step: "a day".into(), samples, names };
    let describe_peak = |peak| format!("peak {} in a day", grouped(peak));
    let calls = timeline.calls(whole, format!("in {}", timeline.period), describe_peak);
    [calls, timeline.errors(whole), timeline.durations(whole)]
}

impl Timeline {
    fn calls(&self, headline: &CallSample, caption: String, describe_peak: impl Fn(u64) -> String) -> Chart {
        let peak = self.samples.iter().map(CallSample::calls).max().unwrap_or_default();
        Chart {
            title: "Calls",
            tone: "busy",
            figure: grouped(headline.calls()),
            caption,
            peak: if peak == 0 { "no calls".into() } else { describe_peak(peak) },
            period: self.period.clone(),
            width: self.width,
            front: self.bars(peak as f64, |sample| sample.calls() as f64),
            behind: String::new(),
            hints: self.hints(|sample| counted(sample.calls(), "call")),
        }
    }

    fn errors(&self, whole: &CallSample) -> Chart {
        let peak = self.samples.iter().map(|sample| sample.errors).max().unwrap_or_default();
        Chart {
            title: "Errors",
            tone: "bad",
            figure: percentage(whole.errors, whole.calls()),
            caption: format!("{} of {}", grouped(whole.errors), counted(whole.calls(), "call")),
            peak: if peak == 0 {
                "no errors".into()
            } else {
                format!("peak {} in {}", grouped(peak), self.step)
            },
            period: self.period.clone(),
            width: self.width,
            front: self.bars(peak as f64, |sample| sample.errors as f64),
            behind: String::new(),
            hints: self.hints(|sample| counted(sample.errors, "error")),
        }
    }

    fn durations(&self, whole: &CallSample) -> Chart {
        let peak = self.samples.iter().filter_map(|sample| sample.quantile(0.95)).max();
        let shown = |sample: &CallSample, share| sample.quantile(share).map_or("–".into(), latency);
        let bars = |share| {
            // On a linear scale, one slow call would flatten all the others.
            let height =
                |duration: Option<Duration>| (duration.unwrap_or_default().as_secs_f64() * 2000.0).ln_1p();
            self.bars(height(peak), |sample| height(sample.quantile(share)))
        };
        Chart {
            title: "Latency",
            tone: "good",
            figure: shown(whole, 0.5),
            caption: whole
                .quantile(0.95)
                .map_or("median".into(), |tail| format!("median, p95 {}", latency(tail))),
            peak: peak.map_or("no calls".into(), |peak| format!("peak {}, log scale", latency(peak))),
            period: self.period.clone(),
            width: self.width,
            front: bars(0.5),
            behind: bars(0.95),
            hints: self.hints(|sample| format!("median {}, p95 {}", shown(sample, 0.5), shown(sample, 0.95))),
        }
    }

    /// Gives each sample its bar's position, with the latest at the right edge.
    fn positioned(&self) -> impl Iterator<Item = (usize, &CallSample)> {
        (self.width - self.samples.len()..).zip(&self.samples)
    }

    fn bars(&self, peak: f64, value: impl Fn(&CallSample) -> f64) -> String {
        let values = self.positioned().map(|(position, sample)| (position, value(sample)));
        let bars = values.filter(|(_, value)| *value > 0.0).map(|(position, value)| {
            // The least height keeps a small value visible beside a high peak.
            format!("M{position}.15 100v-{:.1}h.7V100z", (100.0 * value / peak).max(2.5))
        });
        bars.collect()
    }

    fn hints(&self, describe: impl Fn(&CallSample) -> String) -> Vec<(usize, String)> {
        let with_calls = self.positioned().filter(|(_, sample)| sample.calls() > 0);
        let hint = |at: usize, text| self.names.get(at).map(|name| format!("{name}: {text}")).unwrap_or(text);
        with_calls.map(|(at, sample)| (at, hint(at, describe(sample)))).collect()
    }
}
