//! An upstream as a page shows it: what the file says of it, and what the supervisor reports.

use std::time::SystemTime;

use portico_config::edit::{Form, FormKind};
use portico_upstream::{UpstreamState, UpstreamStatus};

use crate::admin::{Admin, editor::File, words};

#[derive(Default)]
pub struct Row {
    pub name: String,
    /// The upstream's title, if it has one, and its description.
    pub description: String,
    /// The upstream's entry in the file, with secrets masked.
    pub written: Option<Form>,
    /// The redacted status, or `None` if the upstream is not running.
    pub status: Option<UpstreamStatus>,
    /// Whether the upstream runs with other settings than the file now has.
    pub differs: bool,
}

impl Row {
    pub fn of(admin: &Admin, mut status: UpstreamStatus) -> Self {
        // An earlier failure is beside the point while it waits for a sign-in.
        status.last_failure.take_if(|_| status.state == UpstreamState::NeedsSignIn);
        Self {
            name: status.upstream.name.clone(),
            description: admin.redacted(status.upstream.description.as_deref().unwrap_or_default()),
            status: Some(status.redacted(|cause| admin.redacted(cause))),
            ..Self::default()
        }
    }

    /// The upstreams of the file, in its order, and then any that still run without being in it.
    pub fn all(admin: &Admin, file: &File) -> Vec<Self> {
        let row = |status: UpstreamStatus| Self {
            differs: file.differs_from(&status.upstream),
            ..Self::of(admin, status)
        };
        let mut running: Vec<_> = admin.supervisor.statuses().into_iter().map(row).collect();
        let written = file.upstreams.iter().map(|form| {
            let row = running.extract_if(.., |row| row.name == form.name).next().unwrap_or_default();
            Self { name: form.name.clone(), description: form.caption(), written: Some(form.clone()), ..row }
        });
        let mut rows: Vec<_> = written.collect();
        rows.extend(running);
        rows
    }

    pub fn path(&self) -> String {
        super::path(&self.name)
    }

    fn state(&self) -> Option<UpstreamState> {
        self.status.as_ref().map(|status| status.state)
    }

    pub fn is_enabled(&self) -> bool {
        self.written.as_ref().is_none_or(|form| form.enabled)
    }

    pub fn is_up(&self) -> bool {
        self.state().is_some_and(UpstreamState::is_up)
    }

    pub fn needs_attention(&self) -> bool {
        // This goes by the last failure, or an upstream that keeps failing would move in the list at each attempt.
        !self.is_up() && self.failure().is_some() || self.state() == Some(UpstreamState::NeedsSignIn)
    }

    /// The class and the text of its badge.
    pub fn badge(&self) -> (&'static str, &'static str) {
        match self.state() {
            Some(state) if state.is_up() => ("good", state.names().label),
            Some(state @ UpstreamState::Starting) => ("busy", state.names().label),
            Some(state @ UpstreamState::NeedsSignIn) => ("warn", state.names().label),
            Some(state) => ("bad", state.names().label),
            None if self.is_enabled() => ("warn", "Not loaded"),
            None => ("", "Off"),
        }
    }

    pub fn transport(&self) -> &'static str {
        let written = match self.written.as_ref().map(|form| &form.kind) {
            Some(FormKind::Stdio) => "stdio",
            Some(FormKind::Http) => "http",
            Some(FormKind::Sse) => "sse",
            _ => "–",
        };
        self.status.as_ref().and_then(UpstreamStatus::transport_name).unwrap_or(written)
    }

    pub fn revisions(&self) -> String {
        let names = self.status.as_ref().map(UpstreamStatus::revision_names).unwrap_or_default();
        if names.is_empty() { "–".into() } else { names.join(", ") }
    }

    pub fn tools(&self) -> usize {
        self.status.as_ref().map_or(0, |status| status.counts[0])
    }

    /// How much it lists, as in `2 tools, 1 prompt`.
    pub fn counts(&self) -> String {
        let counts = self.status.as_ref().map(|status| status.counts).unwrap_or_default();
        let nouns = counts.into_iter().zip(["tool", "prompt", "resource", "template"]);
        let listed = nouns.filter(|&(count, noun)| count > 0 || noun == "tool");
        listed.map(|(count, noun)| words::counted(count, noun)).collect::<Vec<_>>().join(", ")
    }

    /// Whether callers share it, and if not, how their instances are doing.
    pub fn instances(&self) -> String {
        match self.status.as_ref().and_then(|status| status.instances) {
            Some(counts) => format!(
                "One for each caller: {} up, {} failed",
                words::grouped(counts.up),
                words::grouped(counts.failed)
            ),
            None => "One for all callers".into(),
        }
    }

    pub fn restarts(&self) -> u64 {
        self.status.as_ref().map_or(0, |status| status.restarts)
    }

    pub fn failure(&self) -> Option<&(SystemTime, String)> {
        self.status.as_ref()?.last_failure.as_ref()
    }

    /// The upstream's command line or URL, as the file has it.
    pub fn target(&self) -> String {
        match &self.written {
            Some(form) if form.kind == FormKind::Stdio => {
                let is_one_word = |word: &str| !word.is_empty() && !word.contains(char::is_whitespace);
                let shown =
                    |word: &String| if is_one_word(word) { word.clone() } else { format!("\"{word}\"") };
                [&form.command].into_iter().chain(&form.args).map(shown).collect::<Vec<_>>().join(" ")
            }
            Some(form) if form.url.is_empty() => form.other_address.clone(),
            Some(form) => form.url.clone(),
            None => String::new(),
        }
    }
}
