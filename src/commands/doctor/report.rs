//! What the doctor has found, in the form in which it is printed.

use std::{
    fmt::{self, Display},
    time::Duration,
};

use portico_config::Launch;
use portico_sandbox::Summary;
use portico_upstream::{UpstreamState, UpstreamStatus};
use serde::Serialize;

use crate::{
    one_shot::{OneShotGateway, failed_starts},
    output::{BAD, DOUBTFUL, GOOD, styled},
    render::{self, counted},
};

/// The text names this many of a finding's tools, and JSON all of them.
const NAMED_TOOLS: usize = 10;

/// Something that deserves a warning, or that would keep the gateway from working.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    /// A name for scripts to go by.
    check: &'static str,
    message: String,
    /// The tools that it is about.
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
    /// What children are kept from, unless a warning says it.
    #[serde(skip_serializing_if = "Option::is_none")]
    confinement: Option<String>,
    /// The state of the certificate from `tls.acme`, unless a finding says it.
    #[serde(skip_serializing_if = "Option::is_none")]
    certificate: Option<String>,
    #[serde(skip)]
    pub failed_starts: Vec<String>,
}

#[derive(Serialize)]
struct Upstream {
    name: String,
    #[serde(skip)]
    state: UpstreamState,
    ok: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    needs_sign_in: bool,
    /// Whether each caller gets an instance of its own.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    per_caller: bool,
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
    pub fn new(
        gateway: &OneShotGateway,
        statuses: &[UpstreamStatus],
        mut findings: Vec<Finding>,
        mut confinement: Option<Summary>,
        certificate: Option<String>,
    ) -> Self {
        let gaps = confinement.take_if(|summary| summary.is_warning);
        findings.extend(gaps.map(|summary| Finding::new("confinement", summary.message)));
        for Finding { message, tools, .. } in &mut findings {
            tools.iter_mut().chain([message]).for_each(|text| *text = gateway.shown(text));
        }
        let (failures, warnings) = findings.into_iter().partition(|finding| finding.is_failure);
        Self {
            upstreams: statuses.iter().map(Upstream::new).collect(),
            failed_starts: failed_starts(statuses),
            failures,
            warnings,
            certificate,
            confinement: confinement.map(|summary| gateway.shown(&summary.message)),
            secrets: gateway.config.secrets.names().into_iter().map(|name| gateway.shown(name)).collect(),
        }
    }
}

impl Upstream {
    fn new(status: &UpstreamStatus) -> Self {
        let [tools, prompts, resources, templates] = status.counts;
        // A URL with no `transport` is tried as Streamable HTTP first.
        let is_remote = matches!(status.upstream.launch, Launch::Remote(_));
        Self {
            name: status.upstream.name.clone(),
            state: status.state,
            ok: status.is_up(),
            needs_sign_in: status.state == UpstreamState::NeedsSignIn,
            per_caller: status.is_up() && status.instances.is_some(),
            transport: status.transport_name().or(is_remote.then_some("http")),
            revisions: if status.is_up() { status.revision_names() } else { Vec::new() },
            counts: status.is_up().then_some(Counts { tools, prompts, resources, templates }),
            start_ms: status.first_start.unwrap_or_default().as_millis().try_into().unwrap_or(u64::MAX),
            error: status.error.clone(),
        }
    }

    fn row(&self) -> [String; 8] {
        let count =
            |of: fn(&Counts) -> usize| self.counts.as_ref().map_or("-".into(), |all| of(all).to_string());
        let style = match self.state {
            state if state.is_up() => GOOD,
            UpstreamState::NeedsSignIn => DOUBTFUL,
            _ => BAD,
        };
        [
            self.name.clone(),
            styled(style, self.state.names().verdict).to_string(),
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
        let separate = self.upstreams.iter().filter(|upstream| upstream.per_caller);
        let separate: Vec<_> = separate.map(|upstream| upstream.name.as_str()).collect();
        if !separate.is_empty() {
            writeln!(
                f,
                "One instance for each caller, unless `instance: shared`: {}\n",
                separate.join(", ")
            )?;
        }
        if !self.secrets.is_empty() {
            writeln!(f, "Redacted as secrets: {}\n", self.secrets.join(", "))?;
        }
        if let Some(confinement) = &self.confinement {
            writeln!(f, "Confinement: {confinement}\n")?;
        }
        if let Some(certificate) = &self.certificate {
            writeln!(f, "Certificate: {certificate}\n")?;
        }
        for message in self.failed_starts.iter().chain(self.failures.iter().map(|finding| &finding.message)) {
            writeln!(f, "{} {message}", styled(BAD, "FAIL"))?;
        }
        for Finding { message, tools, .. } in &self.warnings {
            writeln!(f, "{} {message}", styled(DOUBTFUL, "WARN"))?;
            tools.iter().take(NAMED_TOOLS).try_for_each(|tool| writeln!(f, "       {tool}"))?;
            if tools.len() > NAMED_TOOLS {
                writeln!(f, "       and {} more, which --json lists", tools.len() - NAMED_TOOLS)?;
            }
        }
        let started = self.upstreams.len() - self.failed_starts.len();
        let failed = self.failed_starts.len() + self.failures.len();
        if failed + self.warnings.len() > 0 {
            writeln!(f)?;
        }
        write!(f, "{started} OK, {failed} failed, {}", counted(self.warnings.len(), "warning"))
    }
}
