//! The last ten minutes of calls, drawn as bars.

use std::{
    collections::VecDeque,
    fmt::Write,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use portico_telemetry::call_stats::{CallSample, CallStats};

use super::words::{counted, grouped, latency};

const STEP: Duration = Duration::from_secs(10);
const BARS: usize = 60;
const BARS_PER_MINUTE: usize = 6;

/// A reading of the pulse from the start of each step, the oldest first.
pub struct History {
    pulse: Arc<CallStats>,
    readings: Mutex<VecDeque<CallSample>>,
}

pub struct Chart {
    pub title: &'static str,
    pub tone: &'static str,
    pub figure: String,
    pub caption: String,
    /// What the top of it stands for.
    pub peak: String,
    /// SVG paths in a box of 60 by 100.
    pub front: String,
    pub behind: String,
    /// Each bar that has calls, by position, in words.
    pub hints: Vec<(usize, String)>,
}

impl History {
    /// A history that is kept for as long as it is held.
    pub fn start(pulse: Arc<CallStats>) -> Arc<Self> {
        let history = Arc::new(Self { readings: Mutex::new([pulse.read()].into()), pulse });
        tokio::spawn(Self::keep(Arc::downgrade(&history)));
        history
    }

    async fn keep(history: Weak<Self>) {
        loop {
            tokio::time::sleep(STEP).await;
            let Some(history) = history.upgrade() else { return };
            let mut readings = history.readings.lock();
            if readings.len() == BARS {
                readings.pop_front();
            }
            readings.push_back(history.pulse.read());
        }
    }

    pub fn charts(&self) -> [Chart; 3] {
        let mut readings = Vec::from(self.readings.lock().clone());
        let now = self.pulse.read();
        let (whole, minute) =
            [0, readings.len().saturating_sub(BARS_PER_MINUTE)].map(|at| now.since(&readings[at])).into();
        readings.push(now);
        let beats: Vec<_> = readings.windows(2).map(|pair| pair[1].since(&pair[0])).collect();
        [calls(&beats, &minute), errors(&beats, &whole), durations(&beats, &whole)]
    }
}

fn calls(beats: &[CallSample], minute: &CallSample) -> Chart {
    let peak = beats.iter().map(CallSample::calls).max().unwrap_or_default();
    Chart {
        title: "Call rate",
        tone: "busy",
        figure: grouped(minute.calls()),
        caption: "in the last minute".into(),
        peak: if peak == 0 {
            "no calls".into()
        } else {
            format!("peak {:.1}/s", peak as f64 / STEP.as_secs_f64())
        },
        front: bars(beats, peak as f64, |beat| beat.calls() as f64),
        behind: String::new(),
        hints: hints(beats, |beat| counted(beat.calls(), "call")),
    }
}

fn errors(beats: &[CallSample], whole: &CallSample) -> Chart {
    let peak = beats.iter().map(|beat| beat.errors).max().unwrap_or_default();
    Chart {
        title: "Errors",
        tone: "bad",
        figure: match whole.calls() {
            0 => "–".into(),
            calls => format!("{:.1}%", 100.0 * whole.errors as f64 / calls as f64),
        },
        caption: format!("{} of {}", grouped(whole.errors), counted(whole.calls(), "call")),
        peak: if peak == 0 { "no errors".into() } else { format!("peak {} in {STEP:?}", grouped(peak)) },
        front: bars(beats, peak as f64, |beat| beat.errors as f64),
        behind: String::new(),
        hints: hints(beats, |beat| counted(beat.errors, "error")),
    }
}

fn durations(beats: &[CallSample], whole: &CallSample) -> Chart {
    let peak = beats.iter().filter_map(|beat| beat.quantile(0.95)).max();
    let shown = |beat: &CallSample, share| beat.quantile(share).map_or("–".into(), latency);
    let bars = |share| {
        // On a linear scale, one slow call would flatten all the others.
        let height =
            |duration: Option<Duration>| (duration.unwrap_or_default().as_secs_f64() * 2000.0).ln_1p();
        bars(beats, height(peak), |beat| height(beat.quantile(share)))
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
        hints: hints(beats, |beat| format!("median {}, p95 {}", shown(beat, 0.5), shown(beat, 0.95))),
    }
}

/// The latest stands at the right edge.
fn placed(beats: &[CallSample]) -> impl Iterator<Item = (usize, &CallSample)> {
    (BARS - beats.len()..).zip(beats)
}

fn bars(beats: &[CallSample], peak: f64, value: impl Fn(&CallSample) -> f64) -> String {
    let mut path = String::new();
    for (position, value) in
        placed(beats).map(|(at, beat)| (at, value(beat))).filter(|(_, value)| *value > 0.0)
    {
        // However small beside the peak, something must not look like nothing.
        _ = write!(path, "M{position}.15 100v-{:.1}h.7V100z", (100.0 * value / peak).max(2.5));
    }
    path
}

fn hints(beats: &[CallSample], words: impl Fn(&CallSample) -> String) -> Vec<(usize, String)> {
    placed(beats).filter(|(_, beat)| beat.calls() > 0).map(|(at, beat)| (at, words(beat))).collect()
}
