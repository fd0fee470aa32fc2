//! The last ten minutes of calls, drawn as bars.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use parking_lot::Mutex;
use portico_telemetry::call_stats::{CallSample, CallStats};

use super::words::{counted, grouped, latency};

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
    /// SVG paths in a box of 60 by 100.
    pub front: String,
    pub behind: String,
    /// The position and the tooltip of each bar that has calls.
    pub hints: Vec<(usize, String)>,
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
        let samples: Vec<_> = readings.windows(2).map(|pair| pair[1].since(&pair[0])).collect();
        [calls(&samples, &minute), errors(&samples, &whole), durations(&samples, &whole)]
    }
}

fn calls(samples: &[CallSample], minute: &CallSample) -> Chart {
    let peak = samples.iter().map(CallSample::calls).max().unwrap_or_default();
    let peak_rate = peak as f64 / BAR_INTERVAL.as_secs_f64();
    Chart {
        title: "Call rate",
        tone: "busy",
        figure: grouped(minute.calls()),
        caption: "in the last minute".into(),
        peak: if peak == 0 { "no calls".into() } else { format!("peak {peak_rate:.1}/s") },
        front: bars(samples, peak as f64, |sample| sample.calls() as f64),
        behind: String::new(),
        hints: hints(samples, |sample| counted(sample.calls(), "call")),
    }
}

fn errors(samples: &[CallSample], whole: &CallSample) -> Chart {
    let peak = samples.iter().map(|sample| sample.errors).max().unwrap_or_default();
    Chart {
        title: "Errors",
        tone: "bad",
        figure: match whole.calls() {
            0 => "–".into(),
            calls => format!("{:.1}%", 100.0 * whole.errors as f64 / calls as f64),
        },
        caption: format!("{} of {}", grouped(whole.errors), counted(whole.calls(), "call")),
        peak: if peak == 0 {
            "no errors".into()
        } else {
            format!("peak {} in {BAR_INTERVAL:?}", grouped(peak))
        },
        front: bars(samples, peak as f64, |sample| sample.errors as f64),
        behind: String::new(),
        hints: hints(samples, |sample| counted(sample.errors, "error")),
    }
}

fn durations(samples: &[CallSample], whole: &CallSample) -> Chart {
    let peak = samples.iter().filter_map(|sample| sample.quantile(0.95)).max();
    let shown = |sample: &CallSample, share| sample.quantile(share).map_or("–".into(), latency);
    let bars = |share| {
        // On a linear scale, one slow call would flatten all the others.
        let height =
            |duration: Option<Duration>| (duration.unwrap_or_default().as_secs_f64() * 2000.0).ln_1p();
        bars(samples, height(peak), |sample| height(sample.quantile(share)))
    };
    Chart {
        title: "Latency",
        tone: "good",
        figure: shown(whole, 0.5),
        caption: whole
            .quantile(0.95)
            .map_or("median".into(), |tail| format!("median, p95 {}", latency(tail))),
        peak: peak.map_or("no calls".into(), |peak| format!("peak {}, log scale", latency(peak))),
        front: bars(0.5),
        behind: bars(0.95),
        hints: hints(samples, |sample| format!("median {}, p95 {}", shown(sample, 0.5), shown(sample, 0.95))),
    }
}

/// Gives each sample its bar's position, with the latest at the right edge.
fn positioned(samples: &[CallSample]) -> impl Iterator<Item = (usize, &CallSample)> {
    (BARS - samples.len()..).zip(samples)
}

fn bars(samples: &[CallSample], peak: f64, value: impl Fn(&CallSample) -> f64) -> String {
    let values = positioned(samples).map(|(position, sample)| (position, value(sample)));
    let bars = values.filter(|(_, value)| *value > 0.0).map(|(position, value)| {
        // The least height keeps a small value visible beside a high peak.
        format!("M{position}.15 100v-{:.1}h.7V100z", (100.0 * value / peak).max(2.5))
    });
    bars.collect()
}

fn hints(samples: &[CallSample], describe: impl Fn(&CallSample) -> String) -> Vec<(usize, String)> {
    let with_calls = positioned(samples).filter(|(_, sample)| sample.calls() > 0);
    with_calls.map(|(at, sample)| (at, describe(sample))).collect()
}
