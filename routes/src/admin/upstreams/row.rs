//! An upstream as a page shows it: what the file says of it, and what the supervisor reports.

use std::time::SystemTime;

use portico_config::{
    Launch,
    edit::{Form, Kind},
};
use portico_upstream::{UpstreamState, UpstreamStatus};

use crate::admin::{Admin, editor::File, words};

pub struct Row {
    pub name: String,
    /// Its title, if it has one, and what it is for.
    pub description: String,
    pub written: Option<Form>,
    /// With its last failure redacted.
    pub status: Option<UpstreamStatus>,
    /// Whether it runs with other settings than the file now has.
    pub differs: bool,
}

impl Row {
    pub fn of(admin: &Admin, mut status: UpstreamStatus) -> Self {
        // Waiting for a sign-in is all that is wrong with such a one, whatever was before.
        status.last_failure.take_if(|_| status.state == UpstreamState::NeedsSignIn);
        if let Some((_, cause)) = &mut status.last_failure {
            *cause = admin.redacted(cause);
        }
        Self {
            name: status.upstream.name.clone(),
            description: admin.redacted(status.upstream.description.as_deref().unwrap_or_default()),
            written: None,
            status: Some(status),
            differs: false,
        }
    }

    fn running(admin: &Admin) -> Vec<Self> {
        admin.supervisor.statuses().into_iter().map(|status| Self::of(admin, status)).collect()
    }

    /// Those of the file, in its order, and then any that still run without being in it.
    pub fn all(admin: &Admin, file: &File) -> Vec<Self> {
        let mut running = Self::running(admin);
        let written = file.upstreams.iter().map(|form| Self {
            name: form.name.clone(),
            description: form.caption(),
            differs: false,
            written: Some(form.clone()),
            status: running.extract_if(.., |row| row.name == form.name).next().and_then(|row| row.status),
        });
        let mut rows: Vec<_> = written.collect();
        rows.extend(running);
        for row in &mut rows {
            row.differs = row.status.as_ref().is_some_and(|status| file.differs_from(&status.upstream));
        }
        rows
    }

    pub fn path(&self) -> String {
        format!("/upstreams/{}", words::escaped(&self.name))
    }

    pub fn condition(&self) -> Option<UpstreamState> {
        self.status.as_ref().map(|status| status.state)
    }

    pub fn is_enabled(&self) -> bool {
        self.written.as_ref().is_none_or(|form| form.enabled)
    }

    pub fn is_up(&self) -> bool {
        self.condition() == Some(UpstreamState::Up)
    }

    pub fn needs_attention(&self) -> bool {
        // One that keeps failing would otherwise change places at each attempt.
        !self.is_up() && self.failure().is_some() || self.condition() == Some(UpstreamState::NeedsSignIn)
    }

    /// A badge's class and its word.
    pub fn state(&self) -> (&'static str, &'static str) {
        match self.condition() {
            Some(UpstreamState::Up) => ("good", "Up"),
            Some(UpstreamState::Starting) => ("busy", "Starting"),
            Some(UpstreamState::NeedsSignIn) => ("warn", "Needs sign-in"),
            Some(UpstreamState::Down) => ("bad", "Down"),
            Some(UpstreamState::GivenUp) => ("bad", "Failed"),
            None if self.is_enabled() => ("warn", "Not loaded"),
            None => ("", "Off"),
        }
    }

    pub fn transport(&self) -> &'static str {
        let status = self.status.as_ref();
        let launch = status.map(|status| &status.upstream.launch);
        let written = self.written.as_ref().map(|form| &form.kind);
        match (status.and_then(|status| status.transport), launch, written) {
            (Some(spoken), ..) => spoken,
            (_, Some(Launch::Command(_)), _) | (.., Some(Kind::Stdio)) => "stdio",
            (.., Some(Kind::Http)) => "http",
            (.., Some(Kind::Sse)) => "sse",
            _ => "–",
        }
    }

    pub fn revisions(&self) -> String {
        let spoken = self.status.iter().flat_map(|status| &status.revisions);
        spoken.map(ToString::to_string).reduce(|one, other| format!("{one}, {other}")).unwrap_or("–".into())
    }

    pub fn tools(&self) -> usize {
        self.status.as_ref().map_or(0, |status| status.counts[0])
    }

    /// What it lists, in words.
    pub fn offer(&self) -> String {
        let counts = self.status.as_ref().map(|status| status.counts).unwrap_or_default();
        let nouns = counts.into_iter().zip(["tool", "prompt", "resource", "template"]);
        let listed = nouns.filter(|&(count, noun)| count > 0 || noun == "tool");
        listed.map(|(count, noun)| words::counted(count, noun)).collect::<Vec<_>>().join(", ")
    }

    pub fn restarts(&self) -> u64 {
        self.status.as_ref().map_or(0, |status| status.restarts)
    }

    pub fn failure(&self) -> Option<&(SystemTime, String)> {
        self.status.as_ref()?.last_failure.as_ref()
    }

    /// Its command line or its URL, as written.
    pub fn target(&self) -> String {
        match &self.written {
            Some(form) if form.kind == Kind::Stdio => {
                let is_one_word = |word: &str| !word.is_empty() && !word.contains(char::is_whitespace);
                let shown =
                    |word: &String| if is_one_word(word) { word.clone() } else { format!("\"{word}\"") };
                [&form.command].into_iter().chain(&form.args).map(shown).collect::<Vec<_>>().join(" ")
            }
            Some(form) => form.url.clone(),
            None => String::new(),
        }
    }
}
