//! What the doctor has found, in the form in which it is printed.

use std::{
    fmt::{self, Display},
    time::Duration,
};

use portico_config::{Launch, Remote, RemoteKind};
use portico_upstream::{UpstreamState, UpstreamStatus};
use serde::Serialize;

use crate::{
    output::{BAD, DOUBTFUL, GOOD, styled},
    render::{self, counted},
    trial::OneShotGateway,
};

/// The text names this many of a finding's tools, and JSON all of them.
const NAMED_TOOLS: usize = 10;

/// Something that deserves a warning, or that would keep the gateway from working.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    /// A name for scripts to go by.
    check: &'static str,
    message: String,
    /// The tools that clients would lose.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<String>,
    #[serde(skip)]
    is_failure: bool,
}

impl Finding {
    pub fn new(check: &'static str, message: impl Display) -> Self {
        Self { check, message: message.to_string(), tools: Vec::new(), is_failure: false }
    }

    pub fn failure(check: &'static str, message: impl Display) -> Self {
        Self { is_failure: true, ..Self::new(check, message) }
    }
}

#[derive(Serialize)]
pub struct Report {
    upstreams: Vec<Upstream>,
    pub failures: Vec<Finding>,
    warnings: Vec<Finding>,
    /// The names whose values are redacted.
    secrets: Vec<String>,
}

#[derive(Serialize)]
struct Upstream {
    name: String,
    ok: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    needs_sign_in: bool,
    transport: Option<&'static str>,
    revisions: Vec<&'static str>,
    #[serde(flatten)]
    counts: Option<Counts>,
    start_ms: u64,
    error: Option<String>,
}

#[derive(Serialize)]
struct Counts {
    tools: usize,
    prompts: usize,
    resources: usize,
    templates: usize,
}

impl Report {
    pub fn new(trial: &OneShotGateway, starts: &[UpstreamStatus], mut findings: Vec<Finding>) -> Self {
        for Finding { message, tools, .. } in &mut findings {
            tools.iter_mut().chain([message]).for_each(|text| *text = trial.shown(text));
        }
        let (failures, warnings) = findings.into_iter().partition(|finding| finding.is_failure);
        Self {
            upstreams: starts.iter().map(|start| Upstream::new(trial, start)).collect(),
            failures,
            warnings,
            secrets: trial.config.secrets.names().into_iter().map(|name| trial.shown(name)).collect(),
        }
    }
}

impl Upstream {
    fn new(trial: &OneShotGateway, start: &UpstreamStatus) -> Self {
        let up = Some(start).filter(|start| start.is_up());
        let configured = match start.upstream.launch {
            Launch::Command(_) => Some("stdio"),
            Launch::Remote(Remote { kind: Some(RemoteKind::Sse), .. }) => Some("sse"),
            Launch::Remote(_) => Some("http"),
            Launch::Blocked(_) => None,
        };
        Self {
            name: start.upstream.name.clone(),
            ok: up.is_some(),
            needs_sign_in: start.state == UpstreamState::NeedsSignIn,
            transport: up.and_then(|up| up.transport).or(configured),
            revisions: up.iter().flat_map(|up| &up.revisions).map(|revision| revision.name()).collect(),
            counts: up.map(|up| {
                let [tools, prompts, resources, templates] = up.counts;
                Counts { tools, prompts, resources, templates }
            }),
            start_ms: start.first_start.unwrap_or_default().as_millis().try_into().unwrap_or(u64::MAX),
            error: trial.cause(start),
        }
    }

    fn row(&self) -> [String; 8] {
        let count =
            |of: fn(&Counts) -> usize| self.counts.as_ref().map_or("-".into(), |all| of(all).to_string());
        [
            self.name.clone(),
            match (self.ok, self.needs_sign_in) {
                (true, _) => styled(GOOD, "OK"),
                (false, true) => styled(DOUBTFUL, "needs sign-in"),
                (false, false) => styled(BAD, "FAIL"),
            }
            .to_string(),
            self.transport.unwrap_or("-").into(),
            if self.ok { self.revisions.join(", ") } else { "-".into() },
            count(|counts| counts.tools),
            count(|counts| counts.prompts),
            count(|counts| counts.resources + counts.templates),
            render::duration(Duration::from_millis(self.start_ms)),
        ]
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let headings =
            ["UPSTREAM", "STATUS", "TRANSPORT", "REVISION", "TOOLS", "PROMPTS", "RESOURCES", "START"];
        writeln!(f, "{}\n", render::table(headings, 4.., self.upstreams.iter().map(Upstream::row)))?;
        if !self.secrets.is_empty() {
            writeln!(f, "Redacted as secrets: {}\n", self.secrets.join(", "))?;
        }
        for Upstream { name, error, .. } in &self.upstreams {
            if let Some(cause) = error {
                writeln!(f, "{} {name} {cause}", styled(BAD, "FAIL"))?;
            }
        }
        for Finding { message, .. } in &self.failures {
            writeln!(f, "{} {message}", styled(BAD, "FAIL"))?;
        }
        for Finding { message, tools, .. } in &self.warnings {
            writeln!(f, "{} {message}", styled(DOUBTFUL, "WARN"))?;
            tools.iter().take(NAMED_TOOLS).try_for_each(|tool| writeln!(f, "       {tool}"))?;
            if tools.len() > NAMED_TOOLS {
                writeln!(f, "       and {} more, which --json lists", tools.len() - NAMED_TOOLS)?;
            }
        }
        let started = self.upstreams.iter().filter(|upstream| upstream.ok).count();
        let failed = self.upstreams.len() - started + self.failures.len();
        if failed + self.warnings.len() > 0 {
            writeln!(f)?;
        }
        write!(f, "{started} OK, {failed} failed, {}", counted(self.warnings.len(), "warning"))
    }
}
