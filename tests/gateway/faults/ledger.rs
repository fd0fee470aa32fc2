//! What became of each call, as its client, its upstream and the journal have it.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap},
};

use serde_json::Value;

use super::plan::{AGAIN, Plan};
use crate::harness::Era;

/// What a client did about its call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Awaited,
    /// It cancelled or hung up, perhaps before the gateway had read the request.
    Abandoned,
    /// It hung up in the middle of the request.
    Unsent,
    /// It was a subscription, and the client heard whether it was granted.
    Subscribed {
        is_granted: bool,
    },
}

#[derive(Debug, Default)]
struct Entry {
    fate: Option<Fate>,
    caller: &'static str,
    may_repeat: bool,
    asks: bool,
    /// A modern upstream takes a client's retry as a call of its own. At a legacy one it resumes the first.
    is_each_retry_a_call: bool,
    /// How often a modern client called again with an answer.
    retries: usize,
    /// `ok`, or what kind of error it was.
    outcome: Option<String>,
    is_retryable: bool,
    runs: u32,
    /// How often its upstream went on after its question.
    resumptions: u32,
    /// For each journal line, the retry that it is of (0 for the first request) and its `ok`.
    lines: Vec<(usize, bool)>,
}

#[derive(Default)]
pub struct Ledger {
    entries: RefCell<HashMap<String, Entry>>,
    breaches: RefCell<Vec<String>>,
}

impl Ledger {
    pub fn breach(&self, what: String) {
        self.breaches.borrow_mut().push(format!("{what:.400}"));
    }

    /// Takes an upstream's note that it has begun on a call, or gone on with one.
    pub fn ran(&self, note: String) {
        let mut entries = self.entries.borrow_mut();
        match note.strip_suffix(AGAIN) {
            Some(mark) => entries.entry(mark.to_owned()).or_default().resumptions += 1,
            None => entries.entry(note).or_default().runs += 1,
        }
    }

    pub fn retried(&self, plan: &Plan, retries: usize) {
        self.entries.borrow_mut().entry(plan.mark.clone()).or_default().retries = retries;
    }

    pub fn subscribed(&self, plan: &Plan, is_granted: bool) {
        self.settle(plan, Fate::Subscribed { is_granted }, 0, &[]);
    }

    /// Checks that a notification or a question is for the one who got it.
    pub fn overhear(&self, plan: &Plan, message: &Value) {
        let is_anothers = match message["method"].as_str() {
            Some("notifications/progress") => {
                ["progressToken", "message"].iter().any(|key| message["params"][key] != plan.mark)
            }
            Some("elicitation/create") => message["params"]["message"] != plan.caller,
            _ => false,
        };
        if is_anothers {
            self.breach(format!("{} got another's message: {message}", plan.mark));
        }
    }

    /// Notes all the responses that a call's client got.
    pub fn settle(&self, plan: &Plan, fate: Fate, id: u64, responses: &[Value]) {
        if responses.len() > 1 || responses.is_empty() && fate == Fate::Awaited {
            self.breach(format!("{} had {} outcomes", plan.mark, responses.len()));
        }
        let mut entries = self.entries.borrow_mut();
        let entry = entries.entry(plan.mark.clone()).or_default();
        (entry.fate, entry.caller, entry.may_repeat) = (Some(fate), plan.caller, plan.tool == "read");
        (entry.asks, entry.is_each_retry_a_call) = (plan.asks(), plan.upstream_era() == Era::Modern);
        let Some(response) = responses.first() else { return };
        let error = &response["error"];
        let (outcome, words) = match (error["code"].as_i64(), error["data"]["reason"].as_str()) {
            (None, _) => ("ok", Some(&response["result"]["content"][0]["text"])),
            (Some(7), _) => ("the upstream's error", Some(&error["message"])),
            (_, Some(reason)) => (reason, None),
            _ => return self.breach(format!("{} got an error that no fault explains: {error}", plan.mark)),
        };
        let is_own =
            |words: &Value| words.as_str().and_then(|words| words.split(' ').next()) == Some(&plan.mark);
        if response["id"] != id || !words.is_none_or(is_own) {
            self.breach(format!("{} got another's reply: {response}", plan.mark));
        }
        (entry.outcome, entry.is_retryable) = (Some(outcome.into()), error["data"]["retryable"] == true);
    }

    /// All that went wrong, once the journal is complete.
    pub fn breaches(self, journal: &[Value]) -> Vec<String> {
        let (mut entries, mut breaches) = (self.entries.take(), self.breaches.take());
        for line in journal {
            let id = line["request_id"].as_str().unwrap();
            let entry = entries.entry(id.trim_end_matches(AGAIN).to_owned()).or_default();
            entry.lines.push((id.matches(AGAIN).count(), line["ok"] == true));
            if line["caller"] != entry.caller {
                breaches.push(format!("a journal line is of no call of its caller: {line}"));
            }
        }
        let mut outcomes = BTreeMap::<&str, usize>::new();
        for (mark, entry) in &mut entries {
            entry.lines.sort_unstable();
            if !matches!(entry.fate, Some(Fate::Subscribed { .. })) {
                *outcomes.entry(entry.outcome.as_deref().unwrap_or("none")).or_default() += 1;
            }
            breaches.extend(entry.flaw().map(|flaw| format!("{mark} {flaw}: {entry:?}")));
        }
        let calls: usize = outcomes.values().sum();
        println!("{calls} calls: {outcomes:?}");
        // A gateway that failed every call would break none of the rules.
        if outcomes.get("ok").is_none_or(|served| *served < calls / 2) {
            breaches.push("fewer than half of the calls were served".into());
        }
        breaches
    }
}

impl Entry {
    /// The retry whose journal line tells how the call ended.
    fn last_call(&self) -> usize {
        if self.is_each_retry_a_call { self.retries } else { 0 }
    }

    fn has_right_lines(&self) -> bool {
        let is_one_each = self.lines.iter().map(|(retry, _)| *retry).eq(0..=self.last_call());
        match self.fate {
            Some(Fate::Abandoned) if self.runs == 0 && self.outcome.is_none() => {
                is_one_each || self.lines.is_empty()
            }
            Some(Fate::Unsent) => self.lines.is_empty(),
            _ => is_one_each,
        }
    }

    fn flaw(&self) -> Option<&'static str> {
        let is_ok = match self.fate {
            Some(Fate::Subscribed { is_granted }) => Some(is_granted),
            _ => self.outcome.as_ref().map(|outcome| outcome == "ok"),
        };
        // That a retry did not run says nothing of the call before it.
        let last_runs = if self.last_call() == 0 { self.runs } else { self.resumptions };
        if !self.has_right_lines() {
            Some("has the wrong number of journal lines")
        } else if is_ok.is_some() && is_ok != self.lines.last().map(|(_, is_ok)| *is_ok) {
            Some("ended one way for its client and another in the journal")
        } else if self.runs.max(self.resumptions) > 1 && !self.may_repeat {
            Some("ran more than once")
        } else if last_runs > 0 && (self.is_retryable && !self.may_repeat || self.fate == Some(Fate::Unsent))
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
