//! Dates in UTC.

use std::{
    fmt,
    time::{Duration, SystemTime},
};

/// How many days' totals are kept: a year, and enough to compare a month with the same month a year before.
pub const KEPT_DAYS: u32 = 400;
const SECONDS_PER_DAY: u64 = 86_400;
/// The last day of the year 9999, after which a date cannot be written.
const LAST_DAY: u64 = 2_932_896;

/// A date in UTC. It is shown as `2026-01-31`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Day(u32);

impl Day {
    /// The day on which this moment falls.
    pub fn of(time: SystemTime) -> Self {
        let seconds = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
        Self((seconds / SECONDS_PER_DAY).min(LAST_DAY) as u32)
    }

    /// This many days up to today, the oldest first.
    pub fn latest(count: u32) -> impl DoubleEndedIterator<Item = Self> {
        let tomorrow = Self::of(SystemTime::now()).0 + 1;
        (tomorrow.saturating_sub(count)..tomorrow).map(Self)
    }

    /// Its first moment.
    pub fn start(self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(u64::from(self.0) * SECONDS_PER_DAY)
    }

    /// The first moment of the next day.
    pub fn end(self) -> SystemTime {
        Self(self.0 + 1).start()
    }

    /// When its totals are no longer kept.
    pub(crate) fn expiry(self) -> SystemTime {
        Self(self.0 + KEPT_DAYS).start()
    }
}

impl fmt::Display for Day {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.10}", humantime::format_rfc3339_seconds(self.start()).to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_is_kept_for_as_long_as_it_is_among_the_latest() {
        let day = Day::of(humantime::parse_rfc3339("2026-01-31T23:59:59Z").unwrap());
        assert_eq!([day, Day::of(day.end())].map(|day| day.to_string()), ["2026-01-31", "2026-02-01"]);
        let kept: Vec<_> = Day::latest(KEPT_DAYS).collect();
        assert_eq!((kept.len(), kept[0].expiry()), (400, kept[399].end()));
    }
}
