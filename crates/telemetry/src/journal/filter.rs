//! Which of the journal's lines are wanted.

use std::{
    io,
    ops::ControlFlow,
    time::{Duration, Instant, SystemTime},
};

use portico_protocol::glob;

use super::{Reader, entry::Entry};

/// The events whose subject is a caller or the admin. Other events' subjects are tools, variables and the like.
const EVENTS_OF_CALLERS: &[&str] = &[
    "account_connected",
    "account_disconnected",
    "admin_action",
    "auth_failed",
    "grant_revoked",
    "signed_in",
    "upstream_start_failed",
    "upstream_lost",
    "upstream_unresponsive",
    "upstream_gave_up",
];

/// Gives the name that clients see, from an upstream's name and its own name for a tool.
type MergedName = dyn Fn(&str, &str) -> String + Send;

/// The conditions that a line must meet. One that is `None` or `false` admits every line.
pub struct Filter {
    /// A call to this upstream, or an event about it.
    pub upstream: Option<Name>,
    /// A call of this tool, by the name that clients see or by its upstream's own.
    pub tool: Option<Name>,
    /// A call by this caller, or an event about them.
    pub caller: Option<Name>,
    /// A call that ended this way.
    pub ok: Option<bool>,
    /// A line that is no older than this.
    pub since: Option<SystemTime>,
    /// A line that is older than this.
    pub until: Option<SystemTime>,
    /// An event, and not a call.
    pub events: bool,
    /// The journal has only an upstream's own name for a tool, so this finds the name that clients see.
    pub merged_name: Box<MergedName>,
}

/// A name as someone has typed it.
pub enum Name {
    /// A whole name, in which `*` stands for any text.
    Whole(String),
    /// A whole name that is known to exist, and so is never taken for a part.
    Known(String),
    /// Part of a name, in lower case.
    Part(String),
}

impl Name {
    fn matches(&self, name: Option<&str>) -> bool {
        name.is_some_and(|name| match self {
            Self::Whole(pattern) => glob::matches(pattern, name),
            Self::Known(known) => known == name,
            Self::Part(part) => name.to_lowercase().contains(part),
        })
    }

    /// The name's text, if that could be meant either as a whole name or as a part.
    fn plain(&self) -> Option<&str> {
        match self {
            Self::Whole(text) if !text.contains('*') => Some(text),
            _ => None,
        }
    }
}

impl Filter {
    /// Reads a value for `since` or `until`: a duration, or a date or time in UTC.
    pub fn moment(text: &str) -> Result<SystemTime, &'static str> {
        let ago = humantime::parse_duration(text).ok().and_then(|age| SystemTime::now().checked_sub(age));
        let time = |text: &str| humantime::parse_rfc3339_weak(text).ok();
        let moment = ago.or_else(|| time(text)).or_else(|| time(&format!("{text} 00:00:00")));
        moment.ok_or("expected a duration such as 15m, a date such as 2026-01-31, or a time such as 2026-01-31T09:00:00Z")
    }

    /// Keeps the names that this call has in full from being taken for parts, though the journal may lack them.
    pub fn note_names(&mut self, call: &Entry) {
        let is_matched =
            [self.has_upstream(call.upstream.as_deref()), self.has_tool(call), self.has_caller(call)];
        self.reinterpret(is_matched, |text| Name::Known(text.to_owned()));
    }

    /// Gives a new meaning to those of the upstream's, the tool's and the caller's name that are chosen and plain.
    fn reinterpret(&mut self, chosen: [bool; 3], meaning: impl Fn(&str) -> Name) {
        for (name, is_chosen) in
            [&mut self.upstream, &mut self.tool, &mut self.caller].into_iter().zip(chosen)
        {
            if let Some(text) = name.as_ref().and_then(Name::plain).filter(|_| is_chosen) {
                *name = Some(meaning(text));
            }
        }
    }

    /// Takes each name that the journal does not have in full for part of a name. So `ali` finds `user:Alice`,
    /// while `git` does not also find `github`. The search ends after `limit`.
    pub fn allow_partial_names<'a>(
        &mut self,
        journal: &Reader,
        mut configured_upstreams: impl Iterator<Item = &'a str>,
        limit: Duration,
    ) -> io::Result<()> {
        let mut is_unmatched = [&self.upstream, &self.tool, &self.caller]
            .map(|name| name.as_ref().and_then(Name::plain).is_some());
        is_unmatched[0] &= !configured_upstreams.any(|upstream| self.has_upstream(Some(upstream)));

        let began = Instant::now();
        journal.read_back(|entry| {
            // The admin's events have the subject `admin`, which must not hide the calls of `admin:admin`.
            let is_call = entry.ok.is_some();
            is_unmatched[0] &= !self.has_upstream(entry.upstream.as_deref());
            is_unmatched[1] &= !self.has_tool(entry);
            is_unmatched[2] &= !(is_call && self.has_caller(entry));
            let is_done =
                !is_unmatched.contains(&true) || self.admits_nothing_before(entry) || began.elapsed() > limit;
            if is_done { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        self.reinterpret(is_unmatched, |text| Name::Part(text.to_lowercase()));
        Ok(())
    }

    /// Whether a line is wanted.
    pub fn admits(&self, entry: &Entry) -> bool {
        self.admits_at_any_time(entry)
            && self.since.is_none_or(|since| entry.time() >= Some(since))
            && self.until.is_none_or(|until| entry.time().is_some_and(|time| time < until))
    }

    /// Whether a line is wanted, leaving `since` and `until` aside.
    pub fn admits_at_any_time(&self, entry: &Entry) -> bool {
        let is_of_its_kind = match entry.ok {
            Some(ok) => !self.events && self.ok.is_none_or(|wanted| ok == wanted),
            None => self.ok.is_none(),
        };
        is_of_its_kind
            && self.has_upstream(entry.upstream.as_deref())
            && self.has_caller(entry)
            && self.has_tool(entry)
    }

    fn has_upstream(&self, upstream: Option<&str>) -> bool {
        self.upstream.as_ref().is_none_or(|name| name.matches(upstream))
    }

    fn has_tool(&self, entry: &Entry) -> bool {
        // `(unrouted)` and `(gateway)` are no upstreams, and their lines have the client's name already.
        let merged = || {
            let upstream = entry.upstream.as_deref().filter(|upstream| !upstream.starts_with('('))?;
            Some((self.merged_name)(upstream, entry.tool.as_deref()?))
        };
        let Some(name) = &self.tool else { return true };
        name.matches(entry.tool.as_deref()) || name.matches(merged().as_deref())
    }

    fn has_caller(&self, entry: &Entry) -> bool {
        let caller = match entry.event.as_deref() {
            None => entry.caller.as_deref(),
            Some(event) => entry.subject.as_deref().filter(|_| EVENTS_OF_CALLERS.contains(&event)),
        };
        self.caller.as_ref().is_none_or(|name| name.matches(caller))
    }

    /// Whether this entry is so old that no earlier line can be wanted.
    pub fn admits_nothing_before(&self, entry: &Entry) -> bool {
        self.since.is_some_and(|since| entry.is_well_before(since))
    }
}
