//! How many calls end, and how fast, for the admin UI's charts. A call costs one atomic addition.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

/// The buckets begin at a microsecond. With this many, a bucket's middle is within 5% of every duration in it.
const BUCKETS_PER_DOUBLING: f64 = 8.0;
const BUCKETS: usize = 256;

/// The bucket of a duration. The daily totals are stored by it, so the scale must not change.
pub fn bucket_of(duration: Duration) -> u8 {
    // The cast saturates, so the first and the last bucket take all that is out of range.
    ((duration.as_secs_f64() * 1e6).log2() * BUCKETS_PER_DOUBLING) as u8
}

/// The duration that stands for all in a bucket.
pub fn middle_of(bucket: u8) -> Duration {
    Duration::from_secs_f64(((f64::from(bucket) + 0.5) / BUCKETS_PER_DOUBLING).exp2() / 1e6)
}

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
        self.durations[usize::from(bucket_of(duration))].fetch_add(1, Relaxed);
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

impl Default for CallSample {
    fn default() -> Self {
        Self { durations: [0; BUCKETS], errors: 0 }
    }
}

impl CallSample {
    /// Adds this many calls that each took `duration`.
    pub fn add(&mut self, count: u64, duration: Duration, is_ok: bool) {
        self.durations[usize::from(bucket_of(duration))] += count;
        self.errors += if is_ok { 0 } else { count };
    }

    /// The calls between an earlier reading and this one.
    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            durations: std::array::from_fn(|at| self.durations[at].saturating_sub(earlier.durations[at])),
            errors: self.errors.saturating_sub(earlier.errors),
        }
    }

    /// How many calls there are.
    pub fn calls(&self) -> u64 {
        self.durations.iter().sum()
    }

    /// The time within which this share of them ended, if there are any.
    pub fn quantile(&self, share: f64) -> Option<Duration> {
        let rank = (self.calls() as f64 * share).ceil().max(1.0) as u64;
        let mut seen = 0;
        let bucket = self.durations.iter().position(|count| {
            seen += count;
            seen >= rank
        })?;
        u8::try_from(bucket).ok().map(middle_of)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_readings_give_the_calls_between_them_and_their_quantiles_within_a_twentieth() {
        let stats = CallStats::default();
        [Duration::ZERO, Duration::MAX].into_iter().for_each(|extreme| stats.record(extreme, false));
        let before = stats.read();
        (1..=100).for_each(|millis| stats.record(Duration::from_millis(millis), millis > 3));
        let sample = stats.read().since(&before);
        assert_eq!((sample.calls(), sample.errors, before.since(&before).quantile(0.5)), (100, 3, None));
        for share in [0.5, 0.95] {
            let error = sample.quantile(share).unwrap().as_secs_f64() / (share / 10.0) - 1.0;
            assert!(error.abs() < 0.05, "{share}: {error}");
        }
    }
}
