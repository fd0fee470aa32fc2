//! Which of the journal's lines are wanted.

use std::time::{Duration, SystemTime};

use portico_config::glob;

use super::entry::Entry;

/// How far out of order lines may be, when several gateways share a journal.
const DISORDER: Duration = Duration::from_secs(300);

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct Filter {
    /// Only this upstream's lines; * stands for any text, here and in --tool and --caller
    #[arg(long, value_name = "NAME")]
    upstream: Option<String>,
    /// Only calls of this tool, by its upstream's own name for it
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,
    /// Leave out the calls of other callers
    #[arg(long, value_name = "NAME")]
    caller: Option<String>,
    /// Only calls that ended this way
    #[arg(long)]
    status: Option<Status>,
    /// Only lines this recent: a duration such as 15m, or a date or time in UTC
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    since: Option<SystemTime>,
    /// Only events
    #[arg(long, conflicts_with_all = ["tool", "caller", "status"])]
    events: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Status {
    Ok,
    Err,
}

fn moment(text: &str) -> Result<SystemTime, &'static str> {
    let ago = humantime::parse_duration(text).ok().and_then(|age| SystemTime::now().checked_sub(age));
    ago.or_else(|| humantime::parse_rfc3339_weak(text).ok())
        .or_else(|| humantime::parse_rfc3339_weak(&format!("{text} 00:00:00")).ok())
        .ok_or("expected a duration such as 15m, a date such as 2026-01-31, or a time such as 2026-01-31T09:00:00Z")
}

impl Filter {
    pub fn admits(&self, entry: &Entry) -> bool {
        let fits = |pattern: &Option<String>, name: &Option<String>| {
            pattern
                .as_ref()
                .is_none_or(|pattern| name.as_ref().is_some_and(|name| glob::matches(pattern, name)))
        };
        let is_wanted = match entry.ok {
            Some(ok) => {
                !self.events
                    && fits(&self.tool, &entry.tool)
                    && fits(&self.caller, &entry.caller)
                    && self.status.is_none_or(|status| ok == (status == Status::Ok))
            }
            None => self.tool.is_none() && self.status.is_none(),
        };
        is_wanted
            && fits(&self.upstream, &entry.upstream)
            && self.since.is_none_or(|since| entry.time() >= Some(since))
    }

    /// Whether it is no use to read further back.
    pub fn admits_nothing_before(&self, entry: &Entry) -> bool {
        let age = self.since.and_then(|since| since.duration_since(entry.time()?).ok());
        age > Some(DISORDER)
    }
}
