//! Formatting numbers, times and names for a person.

use std::{
    fmt::Display,
    time::{Duration, SystemTime},
};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// Groups a number's digits, as in `12,345`.
pub fn grouped(number: impl Display) -> String {
    let digits = number.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// A count with its noun, as in `1 tool` and `2 tools`.
pub fn counted(count: impl Display, noun: &str) -> String {
    let count = grouped(count);
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

/// A share as in `12.5%`, or a dash if there is no whole.
pub fn percentage(part: u64, whole: u64) -> String {
    if whole == 0 { "–".into() } else { format!("{:.1}%", 100.0 * part as f64 / whole as f64) }
}

/// A duration as in `0.4 ms`, `12 ms` or `1.5 s`.
pub fn latency(duration: Duration) -> String {
    match duration.as_secs_f64() * 1000.0 {
        millis @ ..9.95 => format!("{millis:.1} ms"),
        millis @ ..999.5 => format!("{millis:.0} ms"),
        millis => format!("{:.1} s", millis / 1000.0),
    }
}

/// A time as a `<time>` element takes it.
pub fn timestamp(time: &SystemTime) -> String {
    humantime::format_rfc3339_seconds(*time).to_string()
}

/// A time relative to now, as in `5 min ago` and `in 3 days`.
pub fn relative(time: &SystemTime) -> String {
    let span = |span: Duration| match span.as_secs() {
        seconds @ ..60 => format!("{seconds} s"),
        seconds @ ..3600 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    };
    time.elapsed().map_or_else(|ahead| format!("in {}", span(ahead.duration())), |past| span(past) + " ago")
}

/// Gives a phrase a capital letter and a full stop.
pub fn sentence(phrase: &str) -> String {
    let mut letters = phrase.trim_end_matches('.').chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).chain(['.']).collect()
}

/// Percent-encodes a name for one segment of a path, or one value of a query.
pub fn escaped(name: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
    utf8_percent_encode(name, ESCAPED).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digits_are_grouped_from_the_right() {
        assert_eq!([0, 999, 1000, 1_234_567].map(grouped), ["0", "999", "1,000", "1,234,567"]);
    }
}
