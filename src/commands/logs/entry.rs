//! One line of the journal.

use std::{
    borrow::Cow,
    fmt,
    time::{Duration, SystemTime},
};

use portico_protocol::printable;
use serde::Deserialize;

use crate::{
    output::{BAD, DOUBTFUL, GOOD, styled},
    render,
};

const LONGEST_NAME: usize = 200;
const LONGEST_DETAIL: usize = 5000;

/// A call or an event.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Entry<'a> {
    #[serde(skip)]
    pub line: &'a str,
    #[serde(borrow)]
    time: Cow<'a, str>,
    pub upstream: Option<String>,

    /// Only a call has this.
    pub ok: Option<bool>,
    #[serde(borrow)]
    method: Cow<'a, str>,
    pub tool: Option<String>,
    pub caller: Option<String>,
    duration_ns: u64,
    error: Option<String>,

    /// Only an event has this.
    pub event: Option<String>,
    subject: Option<String>,
    detail: Option<String>,
    count: Option<u64>,
}

impl<'a> Entry<'a> {
    /// `None` for a line that is torn, or is neither a call nor an event.
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let line = str::from_utf8(line).ok().map(str::trim_ascii).filter(|line| line.starts_with('{'))?;
        let entry = Self { line, ..serde_json::from_str(line).ok()? };
        (entry.ok.is_some() != entry.event.is_some()).then_some(entry)
    }

    pub fn time(&self) -> Option<SystemTime> {
        humantime::parse_rfc3339(&self.time).ok()
    }

    pub fn duration(&self) -> Duration {
        Duration::from_nanos(self.duration_ns)
    }

    /// How many occurrences an event's line stands for.
    pub fn count(&self) -> u64 {
        self.count.unwrap_or(1)
    }

    /// A call's tool, or its method if it has none.
    pub fn action(&self) -> &str {
        self.tool.as_deref().unwrap_or(&self.method)
    }
}

/// A name from the journal, fit to be shown.
pub fn name(text: Option<&str>) -> String {
    printable(text.unwrap_or("-"), LONGEST_NAME).to_string()
}

impl fmt::Display for Entry<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (status, measure, what, whose, detail) = match &self.event {
            Some(event) => {
                let repeats = if self.count() == 1 { String::new() } else { format!("x{}", self.count()) };
                (styled(DOUBTFUL, "EVT"), repeats, &**event, &self.subject, &self.detail)
            }
            None => {
                let status = if self.ok == Some(true) { styled(GOOD, "OK") } else { styled(BAD, "ERR") };
                (status, render::duration(self.duration()), self.action(), &self.caller, &self.error)
            }
        };
        let [time, upstream, what, whose] =
            [Some(&*self.time), self.upstream.as_deref(), Some(what), whose.as_deref()].map(name);
        let detail = printable(detail.as_deref().unwrap_or_default(), LONGEST_DETAIL);
        // The widths are fixed, since a line that is followed cannot wait for the ones to come.
        let line =
            format!("{time}  {status:<3} {measure:>7}  {upstream:<12}  {what:<24}  {whose:<10}  {detail}");
        f.write_str(line.trim_end())
    }
}
