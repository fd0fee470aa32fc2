//! The steps that were taken, in the form in which they are printed.

use std::fmt::{self, Display};

use portico_protocol::{printable, redact::Redactor};
use reqwest::Url;
use serde::Serialize;

use crate::output::{BAD, DOUBTFUL, GOOD, STRONG, styled};

/// A line is cut at this length, since a server may have chosen much of it.
const MAX_LINE_CHARS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    Warn,
    Fail,
}

#[derive(Debug, Serialize)]
pub struct Step {
    /// A name for scripts to go by.
    pub check: &'static str,
    pub status: Status,
    pub detail: String,
    pub fix: Option<String>,
}

impl Step {
    pub fn ok(check: &'static str, detail: impl Display) -> Self {
        Self { check, status: Status::Ok, detail: detail.to_string(), fix: None }
    }

    pub fn warn(check: &'static str, detail: impl Display, fix: impl Display) -> Self {
        Self { status: Status::Warn, ..Self::fail(check, detail, fix) }
    }

    pub fn fail(check: &'static str, detail: impl Display, fix: impl Display) -> Self {
        Self { check, status: Status::Fail, detail: detail.to_string(), fix: Some(fix.to_string()) }
    }

    /// The step for a request that failed. A timeout is reported as the step `time`, whichever step made the request.
    pub fn unanswered(check: &'static str, error: &portico_oauth::FetchError, fix: impl Display) -> Self {
        if !error.is_timeout {
            return Self::fail(check, error, fix);
        }
        let fix = "Look for a firewall that drops the request, a proxy that holds the answer back, or a host that \
                   sleeps when idle.";
        Self::fail("time", format_args!("{} did not answer within 10 s", error.url), fix)
    }
}

#[derive(Serialize)]
pub struct Report {
    url: String,
    ok: bool,
    /// Whether a failure kept later steps from being tried.
    stopped: bool,
    /// Whether nobody can sign in, so that a connector has to send a token of its own.
    pub needs_static_token: bool,
    steps: Vec<Step>,
    #[serde(skip)]
    redactor: Redactor,
}

impl Report {
    pub fn new(url: &Url, redactor: Option<Redactor>) -> Self {
        let redactor = redactor.unwrap_or_default();
        let url = redactor.text(url.as_str()).into();
        Self { url, ok: true, stopped: false, needs_static_token: false, steps: Vec::new(), redactor }
    }

    pub fn add(&mut self, mut step: Step) {
        for text in step.fix.iter_mut().chain([&mut step.detail]) {
            *text = printable(&self.redactor.text(&std::mem::take(text)), MAX_LINE_CHARS).to_string();
        }
        self.ok &= step.status != Status::Fail;
        self.steps.push(step);
    }

    /// Adds the last step that can be taken.
    pub fn stop(&mut self, step: Step) {
        self.stopped = true;
        self.add(step);
    }

    pub fn finish(&mut self) {
        if !self.stopped && self.steps.iter().all(|step| step.check != "time") {
            self.add(Step::ok("time", "each answer came within 10 s"));
        }
    }

    pub fn failures(&self) -> impl Iterator<Item = &'static str> {
        self.steps.iter().filter(|step| step.status == Status::Fail).map(|step| step.check)
    }

    fn conclusion(&self) -> &'static str {
        let is_only_private =
            self.failures().all(|check| matches!(check, "tls" | "address" | "issuer_address"));
        if self.ok && self.needs_static_token {
            "Seen from this machine, Claude.ai can connect with a static token in a request header."
        } else if self.ok {
            "Seen from this machine, nothing keeps Claude.ai from signing in."
        } else if self.stopped {
            "Claude.ai cannot sign in. The remaining steps of signing in could not be tried."
        } else if !is_only_private {
            "Claude.ai cannot connect."
        } else if self.needs_static_token {
            "Claude.ai cannot reach this gateway. A client on this machine can connect with a token."
        } else {
            "Claude.ai cannot reach this gateway. The other steps pass, so a client on this machine can sign in."
        }
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self.steps.iter().map(|step| step.check.len()).max().unwrap_or_default();
        for Step { check, status, detail, fix } in &self.steps {
            let status = match status {
                Status::Ok => styled(GOOD, "OK"),
                Status::Warn => styled(DOUBTFUL, "WARN"),
                Status::Fail => styled(BAD, "FAIL"),
            };
            writeln!(f, "{status:4}  {check:width$}  {detail}")?;
            if let Some(fix) = fix {
                writeln!(f, "{:4}  {:width$}  {} {fix}", "", "", styled(STRONG, "Fix:"))?;
            }
        }
        write!(f, "\n{}", self.conclusion())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_warning_is_no_failure_and_the_first_failure_is_the_one_named() {
        let mut report = Report::new(&"https://gw.example.com/mcp".parse().unwrap(), None);
        report.add(Step::ok("tls", "fine"));
        report.add(Step::warn("refresh", "doubtful", "Look."));
        assert_eq!((report.ok, report.failures().next()), (true, None));
        assert!(report.to_string().ends_with("nothing keeps Claude.ai from signing in."));

        report.add(Step::fail("pkce", "wrong", "Mend."));
        report.add(Step::fail("registration", "wrong", "Mend."));
        assert_eq!((report.ok, report.failures().next()), (false, Some("pkce")));
    }
}
