//! How many calls end, and how fast, for the admin UI's charts. A call costs one atomic addition.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

/// Eight to each doubling from a microsecond on, so that a bucket's middle is within 5% of all in it.
const PER_OCTAVE: f64 = 8.0;
const BUCKETS: usize = 256;

/// Running counts of calls.
#[derive(Debug)]
pub struct CallStats {
    durations: [AtomicU64; BUCKETS],
    errors: AtomicU64,
}

/// The calls of some stretch of time.
#[derive(Clone, Debug)]
pub struct CallSample {
    durations: [u64; BUCKETS],
    /// How many of them failed.
    pub errors: u64,
}

impl Default for CallStats {
    fn default() -> Self {
        Self { durations: std::array::from_fn(|_| AtomicU64::new(0)), errors: AtomicU64::new(0) }
    }
}

impl CallStats {
    /// Counts a call that has ended.
    pub fn record(&self, duration: Duration, is_ok: bool) {
        let bucket = ((duration.as_secs_f64() * 1e6).log2() * PER_OCTAVE) as usize;
        self.durations[bucket.min(BUCKETS - 1)].fetch_add(1, Relaxed);
        if !is_ok {
            self.errors.fetch_add(1, Relaxed);
        }
    }

    /// All the calls so far.
    pub fn read(&self) -> CallSample {
        let errors = self.errors.load(Relaxed);
        CallSample { durations: self.durations.each_ref().map(|count| count.load(Relaxed)), errors }
    }
}

impl CallSample {
    /// The calls between an earlier reading and this one.
    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            durations: std::array::from_fn(|at| self.durations[at].saturating_sub(earlier.durations[at])),
            errors: self.errors.saturating_sub(earlier.errors),
        }
    }

    /// How many there are.
    pub fn calls(&self) -> u64 {
        self.durations.iter().sum()
    }

    /// The time within which this share of them ended, if there are any.
    pub fn quantile(&self, share: f64) -> Option<Duration> {
        let (rank, mut seen) = ((self.calls() as f64 * share).ceil().max(1.0) as u64, 0);
        let bucket = self.durations.iter().position(|count| {
            seen += count;
            seen >= rank
        })?;
        Some(Duration::from_secs_f64(((bucket as f64 + 0.5) / PER_OCTAVE).exp2() / 1e6))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_readings_give_the_calls_between_them_and_their_quantiles_within_a_twentieth() {
        let pulse = CallStats::default();
        [Duration::ZERO, Duration::MAX].into_iter().for_each(|extreme| pulse.record(extreme, false));
        let before = pulse.read();
        (1..=100).for_each(|millis| pulse.record(Duration::from_millis(millis), millis > 3));
        let beat = pulse.read().since(&before);
        assert_eq!((beat.calls(), beat.errors, before.since(&before).quantile(0.5)), (100, 3, None));
        for share in [0.5, 0.95] {
            let error = beat.quantile(share).unwrap().as_secs_f64() / (share / 10.0) - 1.0;
            assert!(error.abs() < 0.05, "{share}: {error}");
        }
    }
}
