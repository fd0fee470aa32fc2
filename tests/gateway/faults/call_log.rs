//! Compares what the client, the upstream and the journal each say of every call.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap},
};

use serde_json::Value;

use super::plan::{Plan, RETRY_SUFFIX};
use crate::harness::Era;

/// What a client did about its call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientAction {
    Awaited,
    /// The client cancelled or hung up, perhaps before the gateway had read the request.
    Abandoned,
    /// The client hung up in the middle of sending the request.
    Unsent,
    /// The call was a subscription, and the client was told whether it was granted.
    Subscribed {
        is_granted: bool,
    },
}

#[derive(Debug, Default)]
struct CallRecord {
    action: Option<ClientAction>,
    caller: &'static str,
    may_repeat: bool,
    asks: bool,
    /// A modern upstream takes a client's retry as a new call. At a legacy one the retry resumes the
    /// first call.
    is_each_retry_a_call: bool,
    /// How often a modern client called again with an answer.
    retries: usize,
    /// `ok`, or the kind of error that the client got.
    outcome: Option<String>,
    is_retryable: bool,
    runs: u32,
    /// How often the upstream resumed the call after its question was answered.
    resumptions: u32,
    /// For each journal line, the number of its retry (0 for the first request) and its `ok` field.
    lines: Vec<(usize, bool)>,
}

#[derive(Default)]
pub struct CallLog {
    entries: RefCell<HashMap<String, CallRecord>>,
    violations: RefCell<Vec<String>>,
}

impl CallLog {
    pub fn report_violation(&self, what: String) {
        self.violations.borrow_mut().push(format!("{what:.400}"));
    }

    /// Records an upstream's note that it has begun a call, or resumed one.
    pub fn record_run(&self, note: String) {
        let mut entries = self.entries.borrow_mut();
        match note.strip_suffix(RETRY_SUFFIX) {
            Some(tag) => entries.entry(tag.to_owned()).or_default().resumptions += 1,
            None => entries.entry(note).or_default().runs += 1,
        }
    }

    pub fn record_retries(&self, plan: &Plan, retries: usize) {
        self.entries.borrow_mut().entry(plan.tag.clone()).or_default().retries = retries;
    }

    pub fn record_subscription(&self, plan: &Plan, is_granted: bool) {
        self.record_outcome(plan, ClientAction::Subscribed { is_granted }, 0, &[]);
    }

    /// Checks that a notification or a question belongs to the call that received it.
    pub fn check_recipient(&self, plan: &Plan, message: &Value) {
        let is_anothers = match message["method"].as_str() {
            Some("notifications/progress") => {
                ["progressToken", "message"].iter().any(|key| message["params"][key] != plan.tag)
            }
            Some("elicitation/create") => message["params"]["message"] != plan.caller,
            _ => false,
        };
        if is_anothers {
            self.report_violation(format!("{} got another's message: {message}", plan.tag));
        }
    }

    /// Records and checks all the responses that a call's client got.
    pub fn record_outcome(&self, plan: &Plan, action: ClientAction, id: u64, responses: &[Value]) {
        if responses.len() > 1 || responses.is_empty() && action == ClientAction::Awaited {
            self.report_violation(format!("{} had {} outcomes", plan.tag, responses.len()));
        }
        let mut entries = self.entries.borrow_mut();
        let entry = entries.entry(plan.tag.clone()).or_default();
        entry.action = Some(action);
        entry.caller = plan.caller;
        entry.may_repeat = plan.tool == "read";
        entry.asks = plan.asks();
        entry.is_each_retry_a_call = plan.upstream_era() == Era::Modern;
        let Some(response) = responses.first() else { return };
        let error = &response["error"];
        let refusal = &response["result"]["_meta"]["portico/refusal"]["reason"];
        let reason = error["data"]["reason"].as_str().or(refusal.as_str());
        let (outcome, words) = match (error["code"].as_i64(), reason) {
            (None, None) => ("ok", Some(&response["result"]["content"][0]["text"])),
            (Some(7), _) => ("the upstream's error", Some(&error["message"])),
            (_, Some(reason)) => (reason, None),
            _ => {
                return self
                    .report_violation(format!("{} got an error that no fault explains: {error}", plan.tag));
            }
        };
        let is_own =
            |words: &Value| words.as_str().and_then(|words| words.split(' ').next()) == Some(&plan.tag);
        if response["id"] != id || !words.is_none_or(is_own) {
            self.report_violation(format!("{} got another's reply: {response}", plan.tag));
        }
        entry.outcome = Some(outcome.into());
        entry.is_retryable = error["data"]["retryable"] == true;
    }

    /// Returns every violation of the rules. The journal must be complete.
    pub fn violations(self, journal: &[Value]) -> Vec<String> {
        let mut entries = self.entries.take();
        let mut violations = self.violations.take();
        for line in journal {
            let id = line["request_id"].as_str().unwrap();
            let entry = entries.entry(id.trim_end_matches(RETRY_SUFFIX).to_owned()).or_default();
            entry.lines.push((id.matches(RETRY_SUFFIX).count(), line["ok"] == true));
            if line["caller"] != entry.caller {
                violations.push(format!("a journal line is of no call of its caller: {line}"));
            }
        }
        let mut outcomes = BTreeMap::<&str, usize>::new();
        for (tag, entry) in &mut entries {
            entry.lines.sort_unstable();
            if !matches!(entry.action, Some(ClientAction::Subscribed { .. })) {
                *outcomes.entry(entry.outcome.as_deref().unwrap_or("none")).or_default() += 1;
            }
            violations.extend(entry.violation().map(|violation| format!("{tag} {violation}: {entry:?}")));
        }
        let calls: usize = outcomes.values().sum();
        println!("{calls} calls: {outcomes:?}");
        // A gateway that failed every call would break none of the rules.
        if outcomes.get("ok").is_none_or(|served| *served < calls / 2) {
            violations.push("fewer than half of the calls were served".into());
        }
        violations
    }
}

impl CallRecord {
    /// The retry whose journal line tells how the call ended.
    fn last_call(&self) -> usize {
        if self.is_each_retry_a_call { self.retries } else { 0 }
    }

    fn has_right_lines(&self) -> bool {
        let is_one_each = self.lines.iter().map(|(retry, _)| *retry).eq(0..=self.last_call());
        match self.action {
            Some(ClientAction::Abandoned) if self.runs == 0 && self.outcome.is_none() => {
                is_one_each || self.lines.is_empty()
            }
            Some(ClientAction::Unsent) => self.lines.is_empty(),
            _ => is_one_each,
        }
    }

    fn violation(&self) -> Option<&'static str> {
        let is_ok = match self.action {
            Some(ClientAction::Subscribed { is_granted }) => Some(is_granted),
            _ => self.outcome.as_ref().map(|outcome| outcome == "ok"),
        };
        // If the last retry did not run, the request before it may still have run.
        let last_runs = if self.last_call() == 0 { self.runs } else { self.resumptions };
        if !self.has_right_lines() {
            Some("has the wrong number of journal lines")
        } else if is_ok.is_some() && is_ok != self.lines.last().map(|(_, is_ok)| *is_ok) {
            Some("ended one way for its client and another in the journal")
        } else if self.runs.max(self.resumptions) > 1 && !self.may_repeat {
            Some("ran more than once")
        } else if last_runs > 0
            && (self.is_retryable && !self.may_repeat || self.action == Some(ClientAction::Unsent))
        {
            Some("ran, although its client has reason to think that it did not")
        } else if self.outcome.as_deref() == Some("ok")
            && (self.runs == 0 || self.asks && self.resumptions == 0)
        {
            Some("has a result, but never ran to its end")
        } else {
            None
        }
    }
}
