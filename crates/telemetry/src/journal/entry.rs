//! One line of the journal.

use std::{
    borrow::Cow,
    time::{Duration, SystemTime},
};

use serde::Deserialize;

/// How far out of order lines may be, when several gateways share a journal.
const MAX_DISORDER: Duration = Duration::from_secs(300);

/// A call or an event. Its text comes from outside, and must be escaped before it is shown.
#[derive(Default, Deserialize)]
#[serde(default)]
#[expect(missing_docs, reason = "the manual describes each field of a line")]
pub struct Entry<'a> {
    #[serde(skip)]
    pub line: &'a str,
    #[serde(borrow)]
    pub time: Cow<'a, str>,
    pub upstream: Option<String>,

    /// Only a call has this.
    pub ok: Option<bool>,
    #[serde(borrow)]
    method: Cow<'a, str>,
    pub tool: Option<String>,
    pub caller: Option<String>,
    pub client: Option<String>,
    #[serde(borrow)]
    pub via: Cow<'a, str>,
    duration_ns: u64,
    pub error: Option<String>,

    /// Only an event has this.
    pub event: Option<String>,
    pub subject: Option<String>,
    pub detail: Option<String>,
    count: Option<u64>,
}

impl<'a> Entry<'a> {
    /// `None` for a line that is torn, or is neither a call nor an event.
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let line = str::from_utf8(line).ok().map(str::trim_ascii).filter(|line| line.starts_with('{'))?;
        let entry = Self { line, ..serde_json::from_str(line).ok()? };
        (entry.ok.is_some() != entry.event.is_some()).then_some(entry)
    }

    /// A call that is known from elsewhere than the journal, for a filter to judge.
    pub fn call(caller: &str, upstream: &str, tool: Option<&str>, is_ok: bool) -> Self {
        let [caller, upstream, tool] =
            [Some(caller), Some(upstream), tool].map(|name| name.map(str::to_owned));
        Self { caller, upstream, tool, ok: Some(is_ok), ..Self::default() }
    }

    /// Whether it is so old that no line before it can be from `moment` or later.
    pub fn is_well_before(&self, moment: SystemTime) -> bool {
        self.time().and_then(|time| moment.duration_since(time).ok()) > Some(MAX_DISORDER)
    }

    /// When it was written.
    pub fn time(&self) -> Option<SystemTime> {
        humantime::parse_rfc3339(&self.time).ok()
    }

    /// How long a call took.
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
